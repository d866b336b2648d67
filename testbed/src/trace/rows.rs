//! The row changes of a trace, each computed from its number.

use super::catalog::table_id;
use super::{ROWS_PER_TRANSACTION, Trace};
use crate::encode::{Datum, Handle, RowFormat, record_key, row_value};

/// Rows draw their values from this many, so that none is encoded during a replay.
const IMAGES: u64 = 4096;
const PAD_BYTES: usize = 59;

/// The columns of a row besides its id.
pub(super) struct Image {
    pub(super) k: String,
    pub(super) c: String,
    pub(super) pad: String,
    pub(super) encoded: Vec<u8>,
}

pub(super) struct Change<'a> {
    /// The position of its table.
    pub(super) table: u64,
    pub(super) id: u64,
    pub(super) before: Option<&'a Image>,
    pub(super) after: Option<&'a Image>,
}

pub(super) struct Rows {
    trace: Trace,
    /// Neighbours are the two sides of an update: of `k` in the first pair of every four, of `c` in the second.
    images: Vec<Image>,
}

impl Rows {
    pub(super) fn new(trace: &Trace) -> Self {
        let mut random = fastrand::Rng::with_seed(trace.seed);
        let mut images = Vec::new();
        for pair in 0..IMAGES / 2 {
            let (k, c) = (random.i64(1 << 16..1 << 30), digits(&mut random, trace.text_bytes));
            let pad = digits(&mut random, PAD_BYTES);
            images.push(Image::new(k, c.clone(), pad.clone()));
            images.push(match pair % 2 {
                0 => Image::new(k + 1, c, pad),
                _ => Image::new(k, digits(&mut random, trace.text_bytes), pad),
            });
        }
        Self { trace: trace.clone(), images }
    }

    /// The position of the batch's region among those of all tables.
    pub(super) fn region(&self, batch: u64) -> u64 {
        let Trace { seed, tables, write_every, regions_per_table, .. } = self.trace;
        let draw = fastrand::Rng::with_seed(seed ^ batch << 20).u64(..tables.div_ceil(write_every) * regions_per_table);
        draw / regions_per_table * write_every * regions_per_table + draw % regions_per_table
    }

    /// The lowest id that a row of this region can have.
    pub(super) fn first_id(&self, region: u64) -> u64 {
        region % self.trace.regions_per_table * self.trace.rows.max(1)
    }

    /// The number of the change that has this id.
    pub(super) fn number(&self, id: u64) -> Option<u64> {
        id.checked_rem(self.trace.rows)
    }

    pub(super) fn change(&self, number: u64) -> Change<'_> {
        let (batch, place) = (number / ROWS_PER_TRANSACTION, number % ROWS_PER_TRANSACTION);
        let region = self.region(batch);
        let four = fastrand::Rng::with_seed(self.trace.seed ^ number).u64(..IMAGES / 4) * 4;
        let image = |offset| Some(&self.images[(four + offset) as usize]);
        let (before, after) = match place {
            0 => (image(0), image(1)),
            1 => (image(2), image(3)),
            2 => (image(0), None),
            _ => (None, image(3)),
        };
        Change { table: region / self.trace.regions_per_table, id: self.first_id(region) + number, before, after }
    }

    pub(super) fn average_size(&self) -> u64 {
        let size = |change: Change<'_>| {
            let values = change.before.into_iter().chain(change.after).map(|image| image.encoded.len());
            (key(change.table, change.id).len() + values.sum::<usize>()) as u64
        };
        (0..ROWS_PER_TRANSACTION).map(|number| size(self.change(number))).sum::<u64>() / ROWS_PER_TRANSACTION
    }
}

pub(super) fn key(table: u64, id: u64) -> Vec<u8> {
    record_key(table_id(table), &Handle::int(id.cast_signed()))
}

impl Image {
    fn new(k: i64, c: String, pad: String) -> Self {
        let values = [Datum::from(k), c.as_str().into(), pad.as_str().into()];
        let encoded = row_value(RowFormat::V2, &Vec::from_iter((2..).zip(&values)), None);
        Self { k: k.to_string(), c, pad, encoded }
    }
}

/// Groups of eleven digits, as sysbench writes them.
fn digits(random: &mut fastrand::Rng, length: usize) -> String {
    (1..=length).map(|at| if at % 12 == 0 { '-' } else { random.digit(10) }).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_region_of_every_written_table_gets_rows() {
        let rows = Rows::new(&Trace { tables: 25, write_every: 10, regions_per_table: 2, ..Trace::default() });
        let regions: BTreeSet<_> = (0..200).map(|batch| rows.region(batch)).collect();
        assert_eq!(Vec::from_iter(regions), [0, 1, 20, 21, 40, 41]);
    }
}
