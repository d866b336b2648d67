//! A sink that can fail or crash at each point of a write, with a ledger like the MySQL sink's or with none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_common::{DdlEvent, Position, Result, RowWrite, Scope, Sink, TableId, Ts};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::sim::chaos::{Fault, injected};
use crate::sim::feed::Feed;
use crate::sim::judge::check;
use crate::sim::totals::Seen;

/// Longer than a lane waits for a write when it stops.
const SLOWEST_MS: u64 = 14_000;

/// The sink of one term.
pub(crate) struct ModelSink {
    feed: Arc<Feed>,
    crash: CancellationToken,
    /// The tables that a call is writing rows of.
    busy: Mutex<BTreeSet<TableId>>,
    /// The ledger's entries for dropped tables go once the checkpoint has passed the drop.
    dropped: Mutex<Vec<(Position, TableId)>>,
}

#[derive(Default)]
pub(crate) struct Ledger {
    tables: BTreeMap<TableId, Position>,
    every_table: Option<Position>,
}

impl Ledger {
    fn record(&mut self, ddl: Option<&DdlEvent>, position: Position) {
        match ddl.map(|ddl| (&ddl.scope, &ddl.added)) {
            Some((Scope::Tables(tables), added)) => {
                self.tables.extend(tables.iter().chain(added).map(|table| (*table, position)));
            }
            _ => self.every_table = Some(position),
        }
    }
}

impl ModelSink {
    /// It cancels `crash` to have its term crash.
    pub(crate) fn new(feed: Arc<Feed>, crash: CancellationToken) -> Self {
        Self { feed, crash, busy: Mutex::default(), dropped: Mutex::default() }
    }

    /// A point at which a call can take long, fail with `fault` or die.
    async fn hazard(&self, fault: Fault) -> Result<()> {
        let chaos = &self.feed.chaos;
        chaos.pause().await;
        if chaos.strikes(Fault::SinkSlow) {
            sleep(chaos.time_up_to(chaos.draw(|rng| if rng.u8(..8) == 0 { SLOWEST_MS } else { 1500 }))).await;
        }
        if chaos.strikes(Fault::TermCrashesInSink) {
            self.crash.cancel();
            return std::future::pending().await;
        }
        if chaos.strikes(fault) { Err(injected(fault)) } else { Ok(()) }
    }

    async fn write_block(&self, at: Position, ddl: Option<&DdlEvent>) -> Result<()> {
        self.hazard(Fault::SinkFailsBeforeBlock).await?;
        self.feed.trace(format_args!("sink begins the {at}"));
        self.feed.judge(|state| {
            // A syncpoint commits together with its record, so it has no intent.
            state.ledger.iter_mut().filter(|_| ddl.is_some()).for_each(|ledger| ledger.record(ddl, at.prev()));
            state.judge.begin_block(at, ddl)
        });
        if ddl.is_some() {
            self.hazard(Fault::SinkFailsInBlock).await?;
        }
        self.feed.trace(format_args!("sink has written the {at}"));
        {
            let mut state = self.feed.state.lock();
            state.ledger.iter_mut().for_each(|ledger| ledger.record(ddl, at));
            state.judge.finish_block(at);
        }
        self.hazard(Fault::SinkFailsAfterBlock).await
    }
}

#[async_trait]
impl Sink for ModelSink {
    async fn write_rows(&self, writes: &[RowWrite]) -> Result<()> {
        let tables: BTreeSet<_> = writes.iter().map(|write| write.rows.table()).collect();
        self.feed.judge(|state| {
            let mut busy = self.busy.lock();
            check!("one owner", busy.is_disjoint(&tables), "two calls at once write one of the tables {tables:?}");
            busy.extend(&tables);
            state.judge.check_call(writes)
        });
        // The rows become durable in two parts, and the call can end before, between or after them.
        let rows: Vec<_> = writes.iter().flat_map(|write| write.rows.iter().map(move |row| (write, row))).collect();
        let (first, second) = rows.split_at(self.feed.chaos.draw(|rng| rng.usize(..=rows.len())));
        for part in [first, second] {
            self.feed.chaos.pause().await;
            for (write, row) in part {
                self.feed.trace(format_args!("sink writes table {} {row:?}", write.rows.table()));
                self.feed.judge(|state| state.judge.write_row(&write.rows, *row, write.may_repeat));
            }
            self.hazard(Fault::SinkFailsInRows).await?;
        }
        self.busy.lock().retain(|table| !tables.contains(table));
        Ok(())
    }

    async fn write_ddl(&self, ddl: &DdlEvent) -> Result<()> {
        self.write_block(ddl.position(), Some(ddl)).await?;
        self.dropped.lock().extend(ddl.dropped.iter().map(|table| (ddl.position(), *table)));
        Ok(())
    }

    async fn write_syncpoint(&self, ts: Ts) -> Result<()> {
        self.write_block(Position::syncpoint(ts), None).await
    }

    async fn resume_positions(&self, tables: &[TableId]) -> Result<Vec<Option<Position>>> {
        self.hazard(Fault::LedgerUnreadable).await?;
        let state = self.feed.state.lock();
        let Some(ledger) = &state.ledger else { return Ok(vec![None; tables.len()]) };
        let positions: Vec<_> =
            tables.iter().map(|id| ledger.tables.get(id).copied().max(ledger.every_table)).collect();
        if tables == [TableId::TRIGGER] && positions[0] > Some(Position::ddl(state.saved.checkpoint)) {
            self.feed.chaos.count(|totals| totals.saw(Seen::StartRaisedByLedger));
        }
        Ok(positions)
    }

    async fn write_checkpoint(&self, ts: Ts) -> Result<()> {
        self.feed.judge(|state| {
            check!("checkpoint", ts <= state.saved.checkpoint, "the sink is told of {ts}, which is not saved");
            for (at, table) in self.dropped.lock().extract_if(.., |(at, _)| at.ts <= ts) {
                state.ledger.iter_mut().for_each(|ledger| ledger.tables.retain(|id, last| (*id, *last) != (table, at)));
            }
            Ok(())
        });
        Ok(())
    }
}
