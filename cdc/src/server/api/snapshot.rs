//! The routes that show a changefeed's snapshot, and have one table copied again.

use axum::Json;
use axum::http::StatusCode;
use serde::Serialize;
use tiderace_common::schema::{TableName, TableSchema};
use tiderace_common::{NodeId, Result, Ts};
use tiderace_maintainer::unstable::{Record, definitions};

use super::error::{ApiError, Reply};
use super::request::{Fields, Id, Ready, Version};
use crate::server::Joined;

/// A snapshot as it was last saved.
#[derive(Serialize)]
pub(super) struct Shown {
    state: &'static str,
    ts: Ts,
    #[serde(skip_serializing_if = "Option::is_none")]
    schema: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    table: Option<String>,
    tables_done: u64,
    tables_total: u64,
    ranges_done: u64,
    ranges_total: u64,
    rows: u64,
    percent: u8,
    seconds_left: Option<u64>,
    nodes: Vec<NodeId>,
}

impl Shown {
    pub(super) fn new(record: &Record) -> Result<Self> {
        let snapshot = record.snapshot()?;
        let state = snapshot.as_ref().map_or("none", |snapshot| if snapshot.is_done() { "done" } else { "copying" });
        let snapshot = snapshot.unwrap_or_default();
        let seconds_left = snapshot.seconds_left.filter(|_| record.info.state.runs() || snapshot.is_done());
        let (schema, table) = snapshot.table.unzip();
        Ok(Self {
            state,
            ts: snapshot.ts,
            schema,
            table,
            tables_done: snapshot.tables_done,
            tables_total: snapshot.tables_total,
            ranges_done: snapshot.ranges_done,
            ranges_total: snapshot.ranges_total,
            rows: snapshot.rows,
            percent: snapshot.percent,
            seconds_left,
            nodes: snapshot.nodes,
        })
    }
}

pub(super) async fn show(Id(id): Id, Ready(joined): Ready) -> Reply<Json<Shown>> {
    Ok(Json(Shown::new(&joined.directory.changefeed(&id).await?)?))
}

pub(super) async fn copy_table(Id(id): Id, Ready(joined): Ready, fields: Fields) -> Reply {
    let given = |name| fields.text(name)?.ok_or_else(|| ApiError::invalid(format_args!("{name} is missing")));
    let (asked, record) = (TableName::new(given("schema")?, given("table")?), joined.directory.changefeed(&id).await?);
    let name = joined.with_schema(find(&joined, &record, &asked)).await?.ok_or_else(|| {
        let cause = format_args!("the changefeed replicates no table {asked} at its checkpoint {}", record.checkpoint);
        ApiError::new("ErrTableIsNotFounded", cause).with_status(StatusCode::BAD_REQUEST)
    })?;
    joined.directory.copy_table(&id, &name).await?;
    tracing::warn!(changefeed = %id, table = %name, "a table is to be emptied in the sink, and copied again");
    Ok(Version::V2.done())
}

/// The table's name as the upstream spells it.
async fn find(joined: &Joined, record: &Record, name: &TableName) -> Result<Option<TableName>> {
    let (filter, stores) = (joined.host.resolve_stored(record)?.changefeed.filter, &joined.host.stores);
    let tables = stores.tables(&filter, record.checkpoint).await?;
    let tables = definitions(&*stores.schemas, &filter, &tables, record.checkpoint).await?;
    let folded = |name: &TableName| (name.schema.to_lowercase(), name.table.to_lowercase());
    let (mut names, wanted) = (tables.iter().map(|table| TableSchema::source_name(table)), folded(name));
    Ok(names.find(|name| folded(name) == wanted).cloned())
}
