//! Reports the suspects that were not cleared, from both sides' rows, and writes their repairs.

use futures::future::try_join_all;
use tiderace_common::rows::Row;
use tiderace_common::{Error, Result};
use tiderace_sink::unstable::readback::Record;

use super::allowance::Judgement;
use super::compare::Subject;
use super::settle::Group;
use super::suspects::{State, Suspect};
use super::upstream::{Upstream, only};
use super::verifier::Verifier;
use super::{Finding, FindingKind};

/// The upstream rows that are read at once.
const READS: usize = 16;

/// A suspect, and one of its rows downstream.
type Difference = (Suspect, Option<Record>);

impl Verifier<'_, '_> {
    pub(super) async fn report_group(&mut self, group: &mut Group) -> Result<()> {
        let (keys, downstream, mut batch) = (group.keys(), self.downstream, Vec::new());
        let (subject, suspects) = (&*group.subject, &mut group.suspects.by_key);
        let take = async |record| {
            let entry = subject.entry(&record, &[]);
            let Some(mut suspect) = suspects.remove(&entry.key) else { return Ok(()) };
            // Copies of a row are as they were last counted. A single one is as it is now.
            if suspect.found.rows <= 1 {
                suspect.found = State::default();
                suspect.found.add(entry.digest);
            }
            self.gather(subject, &mut batch, (suspect, Some(record))).await
        };
        Group::read(subject, &keys, downstream, take).await?;
        for mut suspect in std::mem::take(suspects).into_values() {
            suspect.found = State::default();
            self.gather(subject, &mut batch, (suspect, None)).await?;
        }
        self.report_batch(subject, &mut batch).await
    }

    async fn gather(&mut self, subject: &Subject, batch: &mut Vec<Difference>, difference: Difference) -> Result<()> {
        batch.extend(Some(difference).filter(|(suspect, _)| !suspect.accepts(suspect.found)));
        if batch.len() < READS { Ok(()) } else { self.report_batch(subject, batch).await }
    }

    async fn report_batch(&mut self, subject: &Subject, batch: &mut Vec<Difference>) -> Result<()> {
        let rows = try_join_all(batch.iter().map(|(suspect, _)| latest_row(self.upstream, subject, suspect))).await?;
        let mut pairs = batch.drain(..).zip(rows);
        pairs.try_for_each(|((suspect, found), expected)| self.report_row(subject, &suspect, expected, found))
    }

    fn report_row(
        &mut self,
        subject: &Subject,
        suspect: &Suspect,
        expected: Option<Record>,
        found: Option<Record>,
    ) -> Result<()> {
        let (target, table, (kind, rows)) = (&subject.target, subject.schema().name(), suspect.difference());
        let columns = match (kind, &expected, &found) {
            (FindingKind::Altered, Some(expected), Some(found)) => target.differing_columns(expected, found),
            _ => Vec::new(),
        };
        let row = if kind == FindingKind::Extra { found.as_ref() } else { expected.as_ref() };
        let doubt = match subject.allowance.judge(kind, &columns, || target.values(row?)) {
            Judgement::Filtered => {
                self.output.tally(table).filtered += rows;
                return Ok(());
            }
            Judgement::Doubtful(doubt) => Some(doubt.to_owned()),
            Judgement::Wrong => None,
        };
        let columns = columns.iter().map(|column| column.name().to_owned()).collect();
        let key = row.map(|row| target.show_key(row));
        let finding = Finding { key, columns, rows, doubt, ..Finding::new(kind, table) };
        self.output.report(&finding)?;
        if finding.doubt.is_some() {
            return Ok(());
        }
        if suspect.is_left_behind() {
            self.output.note_left_behind();
        }
        if !self.output.wants_repairs() {
            return Ok(());
        }
        // An earlier repair may have added the row. Otherwise the scan that a DELETE can take is spared.
        let stale = found.as_ref().or(expected.as_ref().filter(|_| self.is_repeating()));
        let delete = stale.map(|stale| target.delete_statement(stale));
        let insert = expected.map(|expected| target.insert_statement(&expected));
        self.output.repair_rows(delete.iter().chain(insert.iter().cycle().take(suspect.expected().rows as usize)))
    }
}

async fn latest_row(upstream: &Upstream, subject: &Subject, suspect: &Suspect) -> Result<Option<Record>> {
    if suspect.expected().rows == 0 {
        return Ok(None);
    }
    let ((handle, at), table, mut record) = (&suspect.place, subject.schema(), None);
    let take = async |_: &[u8], row: Row<'_>| {
        record = Some(subject.target.record(row));
        Ok(())
    };
    upstream.scan(table, only(handle), *at, take).await?;
    let vanished = || Error::unavailable(format_args!("a row that {} had at {at} has vanished", table.source_name()));
    record.map(Some).ok_or_else(vanished)
}
