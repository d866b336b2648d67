//! Calls a sink as a changefeed does.

use std::sync::Arc;

use super::SinkHarness;
use super::table::{DATABASE, Table};
use crate::contract::verdict::{Deadline, Verdict, same};
use crate::schema::TableName;
use crate::{ActionType, DdlEvent, DdlStatement, MaintainerEpoch, Position, RowWrite, Scope, Sink, TableId, Ts};

/// Leaves room for start timestamps, and for the DDL that precedes a snapshot.
const TICK: u64 = 10;

/// All clauses share one downstream, so each gets tables of its own, and timestamps and epochs only rise.
pub(in crate::contract) struct Feed<'a> {
    pub(super) harness: &'a dyn SinkHarness,
    pub(super) deadline: Deadline,
    pub(super) epoch: MaintainerEpoch,
    clock: Ts,
    tables: i64,
}

/// An open sink. Dropping it is a crash.
pub(super) struct Term {
    pub(super) sink: Arc<dyn Sink>,
    deadline: Deadline,
}

/// Something that a restart can bring again.
pub(super) enum Event {
    Rows(RowWrite),
    Ddl(DdlEvent),
    Syncpoint(Ts),
}

impl<'a> Feed<'a> {
    pub(in crate::contract) fn new(harness: &'a dyn SinkHarness, deadline: Deadline) -> Self {
        Self { harness, deadline, epoch: MaintainerEpoch(0), clock: Ts::from_parts(1_700_000_000_000, 0), tables: 100 }
    }

    pub(super) fn tick(&mut self) -> Ts {
        self.clock.0 += TICK;
        self.clock
    }

    /// A table that no sink has heard of.
    pub(super) fn table(&mut self) -> Table {
        self.tables += 1;
        Table::new(self.tables, self.tick())
    }

    /// Opens the sink of the next epoch, and tells it nothing.
    pub(super) async fn connect(&mut self) -> Verdict<Term> {
        self.epoch.0 += 1;
        let sink = self.deadline.succeeds("the harness's open", self.harness.open(self.epoch)).await?;
        Ok(Term { sink, deadline: self.deadline })
    }

    /// Begins a term whose checkpoint has `tables`.
    pub(super) async fn open(&mut self, tables: &[&Table]) -> Verdict<Term> {
        let term = self.connect().await?;
        term.tables(tables).await?;
        Ok(term)
    }

    /// Begins a term, and creates tables in it.
    pub(super) async fn begin<const N: usize>(&mut self) -> Verdict<(Term, [Table; N])> {
        let term = self.open(&[]).await?;
        let mut database = DdlEvent::new(self.tick(), ActionType::CREATE_SCHEMA, Scope::of([TableId::TRIGGER]));
        let query = format!("CREATE DATABASE IF NOT EXISTS `{DATABASE}`");
        database.statements.push(DdlStatement::new(TableName::new(DATABASE, ""), query));
        term.ddl(&database).await?;
        let tables = [(); N].map(|()| self.table());
        for table in &tables {
            term.ddl(&table.creation()).await?;
        }
        Ok((term, tables))
    }

    /// Restarts from a checkpoint at which `table` was as given, and which `events` follow.
    pub(super) async fn resume(&mut self, table: &Table, events: &[Event]) -> Verdict<Term> {
        let term = self.open(&[table]).await?;
        let [start] = term.positions([table]).await?;
        for event in events.iter().filter(|event| event.position() > start) {
            term.write(event, true).await?;
        }
        Ok(term)
    }

    pub(super) async fn durable(&self, table: &Table) -> Verdict<super::Durable> {
        self.deadline.succeeds("the harness's durable", self.harness.durable(table.name())).await
    }

    pub(super) async fn verify(&self, table: &Table) -> Verdict {
        table.check(self.durable(table).await?)
    }

    pub(super) async fn finish(&self, term: Term, tables: &[&Table]) -> Verdict {
        for table in tables {
            self.verify(table).await?;
        }
        term.close().await
    }
}

impl Term {
    pub(super) async fn tables(&self, tables: &[&Table]) -> Verdict {
        if !self.sink.wants_tables() {
            return Ok(());
        }
        let schemas: Vec<_> = tables.iter().map(|table| table.schema.clone()).collect();
        self.deadline.succeeds("write_tables", self.sink.write_tables(&schemas)).await
    }

    pub(super) async fn rows(&self, rows: &[RowWrite]) -> Verdict {
        self.deadline.succeeds("write_rows", self.sink.write_rows(rows)).await
    }

    pub(super) async fn ddl(&self, ddl: &DdlEvent) -> Verdict {
        self.deadline.succeeds("write_ddl", self.sink.write_ddl(ddl)).await
    }

    /// Writes `events` for the first time, a call for each.
    pub(super) async fn events(&self, events: &[Event]) -> Verdict {
        for event in events {
            self.write(event, false).await?;
        }
        Ok(())
    }

    pub(super) async fn positions<const N: usize>(&self, tables: [&Table; N]) -> Verdict<[Option<Position>; N]> {
        let ids = tables.map(Table::id);
        let positions = self.deadline.succeeds("resume_positions", self.sink.resume_positions(&ids)).await?;
        same("the number of resume positions", positions.len(), N)?;
        Ok(std::array::from_fn(|index| positions[index]))
    }

    pub(super) async fn close(self) -> Verdict {
        self.deadline.ends("close", self.sink.close()).await
    }

    async fn write(&self, event: &Event, may_repeat: bool) -> Verdict {
        match event {
            Event::Rows(write) => self.rows(&[RowWrite { may_repeat, ..write.clone() }]).await,
            Event::Ddl(ddl) => self.ddl(ddl).await,
            Event::Syncpoint(ts) => self.deadline.succeeds("write_syncpoint", self.sink.write_syncpoint(*ts)).await,
        }
    }
}

impl Event {
    fn position(&self) -> Option<Position> {
        match self {
            Self::Rows(write) => write.rows.last().map(|change| Position::dml(change.commit_ts())),
            Self::Ddl(ddl) => Some(ddl.position()),
            Self::Syncpoint(ts) => Some(Position::syncpoint(*ts)),
        }
    }
}
