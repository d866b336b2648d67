//! The routes that show, move, split and merge spans. They run on the node that has the maintainer.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::StatusCode;
use axum::{Extension, Json};
use serde_json::{Value, json};
use tiderace_common::{NodeId, Result, TableId};
use tiderace_maintainer::unstable::{MaintainerHandle, SpanStatus};
use tokio::time::{Instant, sleep};

use super::error::{ApiError, Reply};
use super::request::{Fields, Query, Version};

/// For a table to be ready for a change, and then for the change.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

type Maintainer = Extension<MaintainerHandle>;

enum Change {
    Move(NodeId),
    Split,
    Merge,
}

/// A table is listed once for each of its spans, and the trigger as table 0. A span that is on its way has no node.
pub(super) async fn tables(query: Query, Extension(maintainer): Maintainer) -> Reply {
    check_mode(&query)?;
    let mut nodes = BTreeMap::<String, Vec<TableId>>::new();
    for SpanStatus { span, node, .. } in maintainer.spans().await? {
        nodes.entry(node.map(|node| node.to_string()).unwrap_or_default()).or_default().push(span.table());
    }
    nodes.values_mut().for_each(|tables| tables.sort_unstable());
    Ok(Version::V2.list(nodes.iter().map(|(node, tables)| json!({"node_id": node, "table_ids": tables})).collect()))
}

pub(super) async fn count(query: Query, Extension(maintainer): Maintainer) -> Reply<Json<Value>> {
    check_mode(&query)?;
    Ok(Json(json!({"count": maintainer.spans().await?.len()})))
}

pub(super) async fn move_table(query: Query, Extension(maintainer): Maintainer) -> Reply {
    let waits = match query.get("wait").map(str::to_ascii_lowercase).as_deref() {
        None | Some("true" | "t" | "1") => true,
        Some("false" | "f" | "0") => false,
        Some(_) => return Err(ApiError::invalid("wait must be true or false")),
    };
    let (table, node) = (table_of(&query)?, query.get("targetNodeID").unwrap_or_default().into());
    Change::Move(node).make(&maintainer, table, waits).await.map(|()| Version::V2.done())
}

pub(super) async fn move_table_v1(Extension(maintainer): Maintainer, fields: Fields) -> Reply {
    let table = fields.get("table_id", "a whole number")?.ok_or_else(|| ApiError::invalid("table_id is missing"))?;
    let node = fields.text("capture_id")?.unwrap_or_default().as_str().into();
    Change::Move(node).make(&maintainer, table, true).await.map(|()| Version::V1.done())
}

/// Tables are balanced all the time.
pub(super) async fn rebalance() -> StatusCode {
    StatusCode::ACCEPTED
}

pub(super) async fn split(query: Query, Extension(maintainer): Maintainer) -> Reply {
    Change::Split.make(&maintainer, table_of(&query)?, true).await.map(|()| Version::V2.done())
}

pub(super) async fn merge(query: Query, Extension(maintainer): Maintainer) -> Reply {
    Change::Merge.make(&maintainer, table_of(&query)?, true).await.map(|()| Version::V2.done())
}

impl Change {
    async fn make(&self, maintainer: &MaintainerHandle, table: TableId, waits: bool) -> Reply<()> {
        let deadline = Instant::now() + PATIENCE;
        while let Err(error) = self.begin(maintainer, table).await {
            // A maintainer that has stopped gives no spans either.
            if !error.is_retryable() || Instant::now() >= deadline || maintainer.spans().await.is_err() {
                return Err(error.into());
            }
            sleep(POLL).await;
        }
        let deadline = Instant::now() + PATIENCE;
        while waits && !self.is_done(maintainer, table).await? {
            if Instant::now() >= deadline {
                let cause = format_args!("table {table} has not got there within {PATIENCE:?}; the change goes on");
                return Err(ApiError::new("ErrTimeout", cause));
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    async fn begin(&self, maintainer: &MaintainerHandle, table: TableId) -> Result<()> {
        match self {
            Self::Move(node) => maintainer.move_table(table, node.clone()).await,
            Self::Split => maintainer.split_table(table).await,
            Self::Merge => maintainer.merge_table(table).await,
        }
    }

    async fn is_done(&self, maintainer: &MaintainerHandle, table: TableId) -> Reply<bool> {
        let spans = maintainer.spans().await?.into_iter().filter(|status| status.span.table() == table);
        let Some(nodes) = spans.map(|status| status.node).collect::<Option<Vec<_>>>() else { return Ok(false) };
        if nodes.is_empty() {
            return Err(ApiError::new("ErrTableIsNotFounded", format_args!("table {table} was dropped meanwhile")));
        }
        Ok(match self {
            Self::Move(target) => nodes.iter().all(|node| node == target),
            Self::Split => nodes.len() > 1,
            Self::Merge => nodes.len() == 1,
        })
    }
}

fn table_of(query: &Query) -> Reply<TableId> {
    check_mode(query)?;
    let table = query.get("tableID").and_then(|table| table.parse().ok());
    table.map(TableId).ok_or_else(|| ApiError::invalid("tableID must be a whole number"))
}

fn check_mode(query: &Query) -> Reply<()> {
    match query.get("mode") {
        None | Some("0") => Ok(()),
        Some("1") => Err(ApiError::invalid("the redo log is not supported, and mode=1 asks for it")),
        Some(_) => Err(ApiError::invalid("mode must be 0")),
    }
}
