use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::task::yield_now;

use crate::contract::sink::SCENARIOS;
use crate::contract::{Clause, Contract, Durable, Record, SinkHarness};
use crate::mock::{FakeSink, row_texts};
use crate::rows::RowChange;
use crate::schema::TableName;
use crate::{
    ActionType, DdlEvent, Error, ErrorKind, MaintainerEpoch, Position, Result, RowWrite, Scope, Sink, SnapshotTargets,
    TableId, Ts,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    CloseHangs,
    FlushesOnClose,
    ReversesBatches,
    DeletesLast,
    WritesOneSpan,
    SharesABuffer,
    IgnoresDdl,
    RefusesEmptyDdl,
    ResumesAtTheLastRow,
    AnswersForOneTable,
    SkipsRepeatedCalls,
    RefusesRepeatedRows,
    RefusesRepeatedDdl,
    RefusesRepeatedSyncpoint,
    NotesRowsBeforeWriting,
    PreparesOnce,
    KeepsItsLedger,
    LedgerLacksSyncpoints,
    RepeatsRows,
    NoFence,
    FencedAfterWriting,
    SwallowsErrors,
}

/// Keeps a log of each table, a ledger and a fence, and leaves out the rows that it has.
#[derive(Clone, Default)]
struct Downstream {
    flaw: Option<Flaw>,
    /// Whether it is read as [`Durable::Rows`].
    is_applied: bool,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    logs: BTreeMap<TableName, Vec<Record>>,
    written: BTreeSet<Written>,
    ledger: BTreeMap<TableId, Position>,
    seen: BTreeSet<Position>,
    epoch: MaintainerEpoch,
    is_out: bool,
}

/// A table, a commit ts, a key, and whether a row is left.
type Written = (TableId, Ts, Vec<u8>, bool);

struct ModelSink {
    downstream: Downstream,
    epoch: MaintainerEpoch,
    is_busy: AtomicBool,
    unflushed: Mutex<Vec<RowWrite>>,
}

fn record(change: RowChange<'_>) -> Record {
    let deleted = || Record::Delete(row_texts(change.before().unwrap()).remove(0));
    change.after().map_or_else(deleted, |row| Record::Put(row_texts(row)))
}

fn written(change: RowChange<'_>) -> Written {
    (change.table(), change.commit_ts(), change.key().to_vec(), change.after().is_some())
}

impl ModelSink {
    fn has(&self, flaw: Flaw) -> bool {
        self.downstream.flaw == Some(flaw)
    }

    fn refuse_if(&self, flaw: Flaw, is_due: bool) -> Result<()> {
        if self.has(flaw) && is_due { Err(Error::invalid(format_args!("{flaw:?}"))) } else { Ok(()) }
    }

    fn refuse_second(&self, flaw: Flaw, position: Position) -> Result<()> {
        self.refuse_if(flaw, !self.downstream.state.lock().seen.insert(position))
    }

    fn append(&self, writes: &[RowWrite]) -> Result<()> {
        let mut state = self.downstream.state.lock();
        for write in writes {
            let mut changes: Vec<_> = write.rows.iter().collect();
            if self.has(Flaw::DeletesLast) {
                changes.sort_by_key(|change| change.after().is_none());
            }
            for change in changes {
                let is_new = state.written.insert(written(change));
                self.refuse_if(Flaw::RefusesRepeatedRows, !is_new)?;
                if is_new || self.has(Flaw::RepeatsRows) || self.has(Flaw::NotesRowsBeforeWriting) {
                    state.logs.entry(write.rows.schema().name().clone()).or_default().push(record(change));
                }
                if self.has(Flaw::ResumesAtTheLastRow) {
                    state.ledger.insert(change.table(), Position::dml(change.commit_ts()));
                }
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for ModelSink {
    async fn prepare_snapshot(&self, snapshot: &SnapshotTargets) -> Result<()> {
        self.refuse_second(Flaw::PreparesOnce, Position::ddl(snapshot.ts))
    }

    async fn write_rows(&self, rows: &[RowWrite]) -> Result<()> {
        let mut rows = rows.to_vec();
        let first = rows[0].rows.table();
        match self.downstream.flaw {
            Some(Flaw::FlushesOnClose) => self.unflushed.lock().append(&mut rows),
            Some(Flaw::ReversesBatches) => rows.reverse(),
            Some(Flaw::WritesOneSpan) => rows.retain(|write| write.rows.table() == first),
            Some(Flaw::SkipsRepeatedCalls) => rows.retain(|write| !write.may_repeat),
            Some(Flaw::SharesABuffer) if self.is_busy.swap(true, Ordering::SeqCst) => rows.clear(),
            Some(Flaw::NotesRowsBeforeWriting) => {
                let mut state = self.downstream.state.lock();
                rows.retain(|write| state.written.insert(written(write.rows.last().unwrap())));
            }
            _ => {}
        }
        yield_now().await;
        self.is_busy.store(false, Ordering::SeqCst);
        let (is_out, is_fenced) = {
            let state = self.downstream.state.lock();
            (state.is_out, state.epoch > self.epoch && !self.has(Flaw::NoFence))
        };
        if is_out {
            return if self.has(Flaw::SwallowsErrors) { Ok(()) } else { Err(Error::unavailable("it is out")) };
        }
        if !is_fenced || self.has(Flaw::FencedAfterWriting) {
            self.append(&rows)?;
        }
        if is_fenced { Err(Error::new(ErrorKind::Fenced, "the term is over")) } else { Ok(()) }
    }

    async fn write_ddl(&self, ddl: &DdlEvent) -> Result<()> {
        self.refuse_if(Flaw::RefusesEmptyDdl, ddl.statements.is_empty())?;
        self.refuse_second(Flaw::RefusesRepeatedDdl, ddl.position())?;
        let mut state = self.downstream.state.lock();
        for statement in ddl.statements.iter().filter(|_| !self.has(Flaw::IgnoresDdl)) {
            state.logs.entry(statement.name.clone()).or_default().push(Record::Ddl(statement.query.clone()));
        }
        let Scope::Tables(tables) = &ddl.scope else { panic!("{ddl:?}") };
        state.ledger.extend(tables.iter().chain(&ddl.added).map(|table| (*table, ddl.position())));
        Ok(())
    }

    async fn write_syncpoint(&self, ts: Ts) -> Result<()> {
        self.refuse_second(Flaw::RefusesRepeatedSyncpoint, Position::syncpoint(ts))?;
        if !self.has(Flaw::LedgerLacksSyncpoints) {
            self.downstream.state.lock().ledger.values_mut().for_each(|position| *position = Position::syncpoint(ts));
        }
        Ok(())
    }

    async fn resume_positions(&self, tables: &[TableId]) -> Result<Vec<Option<Position>>> {
        let state = self.downstream.state.lock();
        let positions = tables.iter().map(|table| state.ledger.get(table).copied());
        Ok(match self.downstream.flaw {
            Some(Flaw::AnswersForOneTable) => positions.take(1).collect(),
            Some(Flaw::RefusesRepeatedDdl | Flaw::RefusesRepeatedSyncpoint) => vec![None; tables.len()],
            _ => positions.collect(),
        })
    }

    async fn clear_ledger(&self) -> Result<()> {
        if !self.has(Flaw::KeepsItsLedger) {
            self.downstream.state.lock().ledger.clear();
        }
        Ok(())
    }

    async fn close(&self) {
        if self.has(Flaw::CloseHangs) {
            std::future::pending::<()>().await;
        }
        self.append(&self.unflushed.lock()).unwrap();
    }
}

#[async_trait]
impl SinkHarness for Downstream {
    async fn open(&self, epoch: MaintainerEpoch) -> Result<Arc<dyn Sink>> {
        let mut state = self.state.lock();
        state.epoch = state.epoch.max(epoch);
        Ok(Arc::new(ModelSink { downstream: self.clone(), epoch, is_busy: false.into(), unflushed: Mutex::default() }))
    }

    async fn durable(&self, table: &TableName) -> Result<Durable> {
        let log = self.state.lock().logs.get(table).cloned().unwrap_or_default();
        if !self.is_applied {
            return Ok(Durable::Log(log));
        }
        let mut rows = BTreeMap::new();
        for record in log {
            match record {
                Record::Put(row) => _ = rows.insert(row[0].clone(), row),
                Record::Delete(id) => _ = rows.remove(&id),
                Record::Ddl(_) => rows.values_mut().for_each(|row: &mut Vec<String>| row.resize(4, "7".into())),
            }
        }
        Ok(Durable::Rows(rows.into_values().collect()))
    }

    async fn set_outage(&self, is_out: bool) -> Result<()> {
        self.state.lock().is_out = is_out;
        Ok(())
    }
}

/// Rows cannot show what came twice.
fn contract(is_applied: bool) -> Contract {
    let all = Clause::OPTIONAL.into_iter().fold(Contract::new(), Contract::with);
    if is_applied { all.without(Clause::ExactlyOnce) } else { all }
}

#[tokio::test(start_paused = true)]
async fn sound_sink_keeps_every_clause_that_is_asked_for() {
    for (is_applied, count) in [(false, SCENARIOS.len()), (true, SCENARIOS.len() - 1)] {
        let kept = contract(is_applied).check_sink(&Downstream { is_applied, ..Default::default() }).await.unwrap();
        assert_eq!(kept.len(), count);
    }
}

#[tokio::test(start_paused = true)]
async fn each_flaw_of_a_sink_is_found_and_named_in_a_log_and_in_rows() {
    let flaws = [
        (Flaw::CloseHangs, Clause::Lifecycle),
        (Flaw::FlushesOnClose, Clause::Durability),
        (Flaw::ReversesBatches, Clause::Order),
        (Flaw::DeletesLast, Clause::Order),
        (Flaw::WritesOneSpan, Clause::Spans),
        (Flaw::SharesABuffer, Clause::Concurrency),
        (Flaw::IgnoresDdl, Clause::Ddl),
        (Flaw::RefusesEmptyDdl, Clause::Ddl),
        (Flaw::ResumesAtTheLastRow, Clause::ResumePositions),
        (Flaw::AnswersForOneTable, Clause::ResumePositions),
        (Flaw::SkipsRepeatedCalls, Clause::RepeatedRows),
        (Flaw::RefusesRepeatedRows, Clause::RepeatedRows),
        (Flaw::RefusesRepeatedDdl, Clause::RepeatedDdl),
        (Flaw::RefusesRepeatedSyncpoint, Clause::Syncpoints),
        (Flaw::NotesRowsBeforeWriting, Clause::DroppedCall),
        (Flaw::PreparesOnce, Clause::Snapshot),
        (Flaw::KeepsItsLedger, Clause::ClearLedger),
        (Flaw::LedgerLacksSyncpoints, Clause::Ledger),
        (Flaw::RepeatsRows, Clause::ExactlyOnce),
        (Flaw::NoFence, Clause::Fence),
        (Flaw::FencedAfterWriting, Clause::Fence),
        (Flaw::SwallowsErrors, Clause::Outage),
    ];
    assert!(SCENARIOS.iter().all(|(clause, _)| flaws.iter().any(|(_, broken)| broken == clause)));
    for (flaw, clause) in flaws {
        for is_applied in [false, true] {
            let downstream = Downstream { flaw: Some(flaw), is_applied, ..Default::default() };
            let outcome = contract(is_applied).check_sink(&downstream).await;
            let expected = (!is_applied || clause != Clause::ExactlyOnce).then_some(clause);
            assert_eq!(outcome.as_ref().err().map(|it| it.clause), expected, "{flaw:?} {is_applied}: {outcome:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn violation_names_the_call_that_missed_its_deadline() {
    let downstream = Downstream { flaw: Some(Flaw::CloseHangs), ..Default::default() };
    let violation = Contract::new().with_deadline(std::time::Duration::from_secs(2)).check_sink(&downstream).await;
    assert_eq!(violation.unwrap_err().to_string(), "the clause Lifecycle is broken: close did not end within 2s");
}

#[async_trait]
impl SinkHarness for FakeSink {
    async fn open(&self, _: MaintainerEpoch) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(self.clone()))
    }

    /// It keeps rows and DDL apart, so a DDL is put before the first row that was committed after it.
    async fn durable(&self, table: &TableName) -> Result<Durable> {
        let rows = self.rows();
        let rows = rows.iter().filter(|write| write.rows.schema().name() == table).flat_map(|write| write.rows.iter());
        let mut log: Vec<_> = rows.map(|change| (change.commit_ts(), record(change))).collect();
        for ddl in self.ddls().iter().filter(|ddl| ddl.action == ActionType::ADD_COLUMN) {
            let place = log.iter().position(|(ts, _)| *ts > ddl.commit_ts).unwrap_or(log.len());
            log.insert(place, (ddl.commit_ts, Record::Ddl(ddl.statements[0].query.clone())));
        }
        Ok(Durable::Log(log.into_iter().map(|(_, record)| record).collect()))
    }
}

#[tokio::test]
async fn fake_sink_keeps_the_contract_also_on_a_task_of_its_own() {
    let check = tokio::spawn(async { Contract::new().check_sink(&FakeSink::default()).await });
    assert_eq!(check.await.unwrap().unwrap().len(), SCENARIOS.len() - Clause::OPTIONAL.len());
}
