//! What a changefeed made of a case's statements, and the same under the case's context.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tiderace_common::rows::{Row, RowBatch, RowChange};
use tiderace_common::schema::TableSchema;
use tiderace_common::value::Value;
use tiderace_common::{DdlEvent, Ts};

use super::case::Case;

#[derive(Default)]
pub(super) struct Output {
    pub(super) rows: Vec<Arc<RowBatch>>,
    pub(super) ddls: Vec<DdlEvent>,
    /// What is committed above this comes of the last statement.
    pub(super) before_last: Ts,
}

impl Output {
    /// The table that the last DDL left.
    pub(super) fn table(&self, case: &Case) -> Result<Arc<TableSchema>> {
        let statements = self.ddls.iter().flat_map(|ddl| &ddl.statements);
        let table = statements.rev().find_map(|statement| statement.after.as_ref()).context("there is no table")?;
        Ok(in_context(table, case, case.context.schema_version))
    }

    /// The DDL of the last statement.
    pub(super) fn ddl(&self, case: &Case) -> Result<DdlEvent> {
        let last = self.ddls.last().filter(|ddl| ddl.commit_ts > self.before_last);
        let mut ddl = last.context("the last statement gives no DDL")?.clone();
        ddl.commit_ts = case.context.commit_ts.unwrap_or(ddl.commit_ts);
        for statement in &mut ddl.statements {
            let stamp = |table: &Option<_>, version| table.as_ref().map(|table| in_context(table, case, version));
            statement.before = stamp(&statement.before, case.context.previous_schema_version);
            statement.after = stamp(&statement.after, case.context.schema_version);
        }
        Ok(ddl)
    }

    /// The one change that the last statement makes, as a batch.
    pub(super) fn change(&self, case: &Case) -> Result<RowBatch> {
        let all = self.rows.iter().flat_map(|batch| batch.iter().map(move |change| (batch, change)));
        let last: Vec<_> = all.filter(|(_, change)| change.commit_ts() > self.before_last).collect();
        let (batch, change, before) = match last[..] {
            [(batch, change)] => (batch, change, change.before()),
            // TiDB stores the update of a clustered key as a delete and an insert. A case that asks for whole updates
            // is about the message of that update.
            [(_, old), (batch, new)]
                if case.keeps_updates_whole() && old.after().is_none() && new.before().is_none() =>
            {
                (batch, new, old.before())
            }
            _ => bail!("the last statement makes {} changes, and a message holds one", last.len()),
        };
        let schema = in_context(batch.schema(), case, case.context.schema_version);
        let table = if schema.is_partitioned() { batch.table() } else { schema.id() };
        let commit_ts = case.context.commit_ts.unwrap_or(change.commit_ts());
        let start_ts = case.context.start_ts.unwrap_or(commit_ts.prev());
        let [before, after] = [before, change.after()].map(|image| image.as_ref().map(values));
        let mut rows = RowBatch::new(schema, table);
        rows.push_values(commit_ts, start_ts, change.key(), before.as_deref(), after.as_deref())?;
        Ok(rows)
    }
}

/// The only change of a batch.
pub(super) fn only(rows: &RowBatch) -> Result<RowChange<'_>> {
    rows.last().context("there is no row")
}

fn values<'a>(row: &Row<'a>) -> Vec<Value<'a>> {
    row.iter().collect()
}

fn in_context(table: &Arc<TableSchema>, case: &Case, version: Option<Ts>) -> Arc<TableSchema> {
    let table = table.with_id(case.context.table_id.unwrap_or(table.id()), version.unwrap_or(table.version()));
    Arc::new(table.with_updated_at(version.unwrap_or(table.updated_at())))
}
