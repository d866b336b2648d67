//! Everything that the upstream will commit, made up before the run begins.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use tiderace_common::codec::mock::encode_row;
use tiderace_common::codec::{Handle, record_key};
use tiderace_common::job::{ActionType as A, JOB_META_COLUMN, JOB_TABLE};
use tiderace_common::value::Value;
use tiderace_common::{RawChange, TableId, Ts};

use super::catalog::{Catalog, ID, Row, Table, UNIQUE};
use super::jobs::{Job, Owner, SCHEMAS};
use super::kind::{Kind, RESHAPING};
use super::plan::Filter;
use crate::sim::chaos::pick;

/// Commits fall on multiples of this many milliseconds, or just after. So do syncpoints.
pub(super) const BEAT: u64 = 250;
/// The handles that a table's rows can have.
pub(crate) const KEYS: i64 = 4;

pub(crate) struct History {
    pub steps: Vec<Step>,
    /// By physical table, in the order of their commits.
    pub(super) changes: BTreeMap<TableId, Vec<Change>>,
    /// The same as TiKV reports them, in the event store's order.
    pub stored: BTreeMap<TableId, Vec<RawChange>>,
}

/// What is committed at one timestamp: transactions, then perhaps a job.
pub(crate) struct Step {
    pub ts: Ts,
    pub job_row: Option<RawChange>,
    pub meta: Vec<(Bytes, Option<Bytes>)>,
    pub(super) job: Option<Job>,
    /// As it is afterwards.
    pub(super) catalog: Arc<Catalog>,
}

pub(super) struct Change {
    pub commit_ts: Ts,
    pub start_ts: Ts,
    pub key: i64,
    pub before: Option<Row>,
    pub after: Option<Row>,
}

struct Writer<'a> {
    rng: &'a mut Rng,
    history: History,
    owner: Owner,
    /// Every physical table that there has been.
    known: BTreeMap<TableId, Arc<Table>>,
    counter: i64,
}

impl History {
    /// Runs no job that one of `spared` would have to refuse.
    pub(super) fn new(rng: &mut Rng, spared: &[Filter]) -> Self {
        let history = Self { steps: Vec::new(), changes: BTreeMap::new(), stored: BTreeMap::new() };
        let (length, job_chance) = (rng.usize(8..32), pick(rng, &[0.2, 0.5, 0.8]));
        let opening = [A::CREATE_SCHEMA; SCHEMAS.len()].into_iter().chain([A::CREATE_TABLE; 3]);
        let mut opening = opening.map(Kind::Action);
        let kinds: Vec<_> = Kind::all().chain(RESHAPING.map(Kind::Action)).collect();
        let mut writer = Writer { rng, history, owner: Owner::default(), known: BTreeMap::new(), counter: 0 };
        let mut ts = Ts::from_parts(BEAT, 0);
        for _ in 0..length {
            let beats = pick(writer.rng, &[0, 1, 1, 2, 4]);
            ts = if beats == 0 { ts.next() } else { Ts::from_parts(ts.physical_ms() + beats * BEAT, 0) };
            for order in 0..pick(writer.rng, &[0, 1, 1, 2, 3]) {
                writer.transaction(ts, Ts(ts.0 - 10 + order));
            }
            let job = match opening.next() {
                Some(kind) => writer.job(&[kind], spared),
                None if writer.rng.f32() < job_chance => writer.job(&kinds, spared),
                None => None,
            };
            writer.finish_step(ts, job);
        }
        writer.history.stored.values_mut().for_each(|changes| changes.sort_by_key(RawChange::sort_key));
        writer.history
    }

    pub(crate) fn end(&self) -> Ts {
        self.steps.last().map_or(Ts::ZERO, |step| step.ts)
    }

    /// The rows of a physical table as of `ts`.
    pub(crate) fn rows_at(&self, table: TableId, ts: Ts) -> BTreeMap<i64, &Row> {
        let changes = self.changes.get(&table).into_iter().flatten().take_while(|change| change.commit_ts <= ts);
        let mut rows = BTreeMap::new();
        for change in changes {
            match &change.after {
                Some(row) => rows.insert(change.key, row),
                None => rows.remove(&change.key),
            };
        }
        rows
    }

    /// The definition of a physical table as of `ts`, if it exists then.
    pub(crate) fn table_at(&self, table: TableId, ts: Ts) -> Option<&Arc<Table>> {
        self.catalog_at(ts)?.owner_of(table)
    }

    pub(super) fn catalog_at(&self, ts: Ts) -> Option<&Catalog> {
        self.steps[..self.steps.partition_point(|step| step.ts <= ts)].last().map(|step| &*step.catalog)
    }
}

impl Step {
    pub(crate) fn describe_job(&self) -> Option<(Kind, &str)> {
        self.job.as_ref().map(|job| (job.kind, job.query.as_str()))
    }
}

impl Writer<'_> {
    fn transaction(&mut self, commit_ts: Ts, start_ts: Ts) {
        for _ in 0..self.rng.usize(1..3) {
            // Now and then a transaction commits to a table that has been dropped.
            let is_late = self.rng.u8(..10) == 0;
            let tables = self.known.iter().filter(|(id, _)| is_late || self.owner.catalog.owner_of(**id).is_some());
            if let Some((id, table)) = self.rng.choice(tables.collect::<Vec<_>>()) {
                self.write(*id, &table.clone(), commit_ts, start_ts);
            }
        }
    }

    fn write(&mut self, id: TableId, table: &Table, commit_ts: Ts, start_ts: Ts) {
        let rows = self.history.rows_at(id, commit_ts);
        // Transactions that share a commit ts ran at once, so they share no key.
        let taken = self.history.changes.get(&id).into_iter().flatten().filter(|it| it.commit_ts == commit_ts);
        let taken: BTreeSet<_> = taken.map(|change| change.key).collect();
        let keys = (0..KEYS).filter(|key| !taken.contains(key) && self.rng.bool());
        let written: Vec<_> = keys.map(|key| (key, rows.get(&key).copied().cloned())).collect();

        // The written rows keep their unique values or trade them, among themselves and for unused ones.
        let mut free: Vec<_> = (0..=KEYS).filter(|value| rows.values().all(|row| row.get(UNIQUE) != *value)).collect();
        let trades = self.rng.bool();
        free.extend(written.iter().filter(|_| trades).filter_map(|(_, row)| Some(row.as_ref()?.get(UNIQUE))));
        self.rng.shuffle(&mut free);
        for (key, before) in written {
            self.counter += 1;
            let unique = before.as_ref().filter(|_| !trades).map(|row| row.get(UNIQUE)).or_else(|| free.pop());
            let after = unique.filter(|_| self.rng.u8(..5) > 0).map(|unique| {
                let value = |column| match column {
                    ID => key,
                    UNIQUE => unique,
                    _ => self.counter,
                };
                Row(table.columns.iter().map(|column| (*column, value(*column))).collect())
            });
            let [old_value, value] =
                [&before, &after].map(|row| row.as_ref().map(|row| row.encode(table)).unwrap_or_default());
            let stored = RawChange::new(commit_ts, start_ts, row_key(id, key), value, old_value);
            self.history.stored.entry(id).or_default().push(stored);
            self.history.changes.entry(id).or_default().push(Change { commit_ts, start_ts, key, before, after });
        }
    }

    fn job(&mut self, kinds: &[Kind], spared: &[Filter]) -> Option<Job> {
        (0..10).find_map(|_| {
            let mut owner = self.owner.clone();
            let job = owner.run(pick(self.rng, kinds), self.rng)?;
            spared.iter().all(|filter| !filter.refuses(&job, &owner.catalog)).then(|| {
                self.owner = owner;
                job
            })
        })
    }

    fn finish_step(&mut self, ts: Ts, job: Option<Job>) {
        let before = self.history.steps.last().map(|step| step.catalog.clone()).unwrap_or_default();
        let catalog = if job.is_some() { Arc::new(self.owner.catalog.clone()) } else { before.clone() };
        for table in catalog.tables.values() {
            self.known.extend(table.physical_ids().map(|id| (id, table.clone())));
        }
        let job_row = job.as_ref().map(|job| {
            let value = encode_row(&[(JOB_META_COLUMN, Value::Binary(job.document().to_string().as_bytes()))]);
            RawChange::new(ts, ts.prev(), row_key(JOB_TABLE, job.id), value, Bytes::new())
        });
        self.history.steps.push(Step { ts, job_row, meta: catalog.meta_since(&before), job, catalog });
    }
}

pub(crate) fn row_key(table: TableId, handle: i64) -> Vec<u8> {
    record_key(table, Handle::Int(handle))
}
