//! Compares the rows of one table between two values of its leading integer, or without one all of them.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;

use tiderace_common::rows::RowBatch;
use tiderace_common::schema::TableSchema;
use tiderace_common::{RawChange, Result, Ts};
use tiderace_sink::unstable::readback::{Downstream, Record, Rows, Target};

use super::allowance::Allowance;
use super::interim::Interim;
use super::ranges::key_ranges;
use super::sorter::{Entry, Sorted, Sorter};
use super::suspects::{State, Suspect};
use super::upstream::Upstream;

/// For each side, and for the changes in between.
pub(super) const SORT_MEMORY: usize = 16 << 20;

/// A table that is being compared.
pub(super) struct Subject {
    pub(super) target: Target,
    pub(super) allowance: Allowance,
    /// Keyed at random, so that no choice of values makes two rows look alike.
    hashers: [RandomState; 2],
}

/// Both sides of a range, sorted by key.
pub(super) struct Comparison {
    /// The upstream's.
    pub(super) rows: u64,
    pub(super) downstream_rows: usize,
    /// If it is set, it has the first word on each difference.
    pub(super) interim: Option<Interim>,
    at: Ts,
    upstream: Sorted,
    downstream: Sorted,
    ahead: Option<(Vec<u8>, Suspect)>,
}

impl Subject {
    pub(super) fn new(target: Target, allowance: Allowance) -> Self {
        Self { target, allowance, hashers: Default::default() }
    }

    pub(super) fn schema(&self) -> &Arc<TableSchema> {
        self.target.schema()
    }

    /// A row without a key is known by all its values, so that only the number of its copies can differ.
    pub(super) fn entry(&self, record: &Record, handle: &[u8]) -> Entry {
        let digest = self.hashers[0].hash_one(record);
        let whole = || [digest, self.hashers[1].hash_one(record)].map(u64::to_be_bytes).concat();
        Entry { key: self.target.key(record).unwrap_or_else(whole), digest, handle: handle.to_vec() }
    }

    /// Those of a change's rows before and after.
    pub(super) fn entries(&self, change: &RawChange) -> Result<[Option<Entry>; 2]> {
        let (before, after) = change.images();
        if before.or(after).is_none() {
            return Ok([None, None]);
        }
        let mut rows = RowBatch::new(self.schema().clone(), self.schema().id());
        // The ts fills a column that reads the clock, and has to be the same wherever a row is decoded.
        rows.push_encoded(self.schema().version(), change.start_ts, &change.key, before, after)?;
        let images = rows.last().map_or([None; 2], |row| [row.before(), row.after()]);
        Ok(images.map(|row| row.map(|row| self.entry(&self.target.record(row), &change.key))))
    }

    /// Reads the upstream at `at`, and the downstream meanwhile.
    pub(super) async fn compare(
        &self,
        (upstream, downstream): (&Upstream, &Downstream),
        (from, to): (Option<i128>, Option<i128>),
        at: Ts,
        temp_dir: &Path,
    ) -> Result<Comparison> {
        let [mut above, mut below] = [(); 2].map(|()| Sorter::new(temp_dir, SORT_MEMORY));
        let (mut rows, mut downstream_rows) = (0, 0);
        let read_upstream = async {
            for range in key_ranges(self.schema(), from, to) {
                let scan = upstream.scan(self.schema(), range, at, async |handle, row| {
                    rows += 1;
                    above.push(self.entry(&self.target.record(row), handle)).await
                });
                scan.await?;
            }
            Ok(())
        };
        let take = async |record| {
            downstream_rows += 1;
            below.push(self.entry(&record, &[])).await
        };
        tokio::try_join!(read_upstream, downstream.read(&self.target, Rows::Between(from, to), take))?;
        let (upstream, downstream) = (above.finish()?, below.finish()?);
        Ok(Comparison { rows, downstream_rows, interim: None, at, upstream, downstream, ahead: None })
    }
}

impl Comparison {
    /// Whether the sides disagree on any key that is still to come.
    pub(super) async fn differs(&mut self) -> Result<bool> {
        if self.ahead.is_none() {
            self.ahead = self.next_difference().await?;
        }
        Ok(self.ahead.is_some())
    }

    /// The next key on which the sides disagree, and not because it was written while they were read.
    pub(super) async fn next_suspect(&mut self) -> Result<Option<(Vec<u8>, Suspect)>> {
        while self.differs().await? {
            let Some((key, suspect)) = self.ahead.take() else { break };
            let Some(interim) = &mut self.interim else { return Ok(Some((key, suspect))) };
            if let Some(suspect) = interim.update(&key, suspect)? {
                return Ok(Some((key, suspect)));
            }
        }
        Ok(None)
    }

    async fn next_difference(&mut self) -> Result<Option<(Vec<u8>, Suspect)>> {
        while let Some(key) = self.upstream.key().into_iter().chain(self.downstream.key()).min().map(<[u8]>::to_vec) {
            let (mut expected, mut found, mut handle) = (State::default(), State::default(), Vec::new());
            while let Some(entry) = self.upstream.next_with(&key)? {
                expected.add(entry.digest);
                handle = entry.handle;
            }
            while let Some(entry) = self.downstream.next_with(&key)? {
                found.add(entry.digest);
            }
            tokio::task::coop::consume_budget().await;
            if expected != found {
                return Ok(Some((key, Suspect::new(self.at, expected, handle, found))));
            }
        }
        Ok(None)
    }
}
