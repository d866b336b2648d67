//! The route that names the tables which are furthest behind. It runs on the node that has the maintainer.

use std::time::Duration;

use axum::Extension;
use serde::Serialize;
use tiderace_common::schema::TableSchema;
use tiderace_common::{NodeId, SchemaStore, TableId};
use tiderace_maintainer::unstable::{MaintainerHandle, SpanStatus};
use tokio::time::timeout;

use super::error::Reply;
use super::request::{Ready, Version};

const MOST_TABLES: usize = 10;
const NAME_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Serialize)]
struct Table<'a> {
    table_id: TableId,
    /// The names are the upstream's. There are none if the table has been dropped, or its schema is not known.
    database_name: Option<&'a str>,
    table_name: Option<&'a str>,
    partition_name: Option<&'a str>,
    /// That of its slowest span.
    node_id: Option<&'a NodeId>,
    lag_seconds: f64,
}

pub(super) async fn tables(Ready(joined): Ready, Extension(maintainer): Extension<MaintainerHandle>) -> Reply {
    let slowest = slowest(maintainer.spans().await?);
    // A span on another node can be ahead of the schema that this one knows.
    let progress = maintainer.progress();
    let known = progress.resolved.max(progress.flushed);
    let wanted: Vec<_> = slowest.iter().map(|status| (status.span.table(), known)).collect();
    let schemas = timeout(NAME_PATIENCE, joined.host.stores.schemas.table_schemas(&wanted)).await;
    let (schemas, now) = (schemas.ok().and_then(Result::ok).unwrap_or_default(), joined.exporter.now().await);
    let tables = slowest.iter().enumerate().map(|(nth, status)| {
        let (table_id, schema) = (status.span.table(), schemas.get(nth).and_then(Option::as_deref));
        let name = schema.map(TableSchema::name);
        Table {
            table_id,
            database_name: name.map(|name| &*name.schema),
            table_name: name.map(|name| &*name.table),
            partition_name: schema.and_then(|schema| schema.partition_name(table_id)),
            node_id: status.node.as_ref(),
            lag_seconds: now.since(status.flushed.checkpoint()).as_secs_f64(),
        }
    });
    Ok(Version::V2.list(tables.collect()))
}

/// The slowest span of each of the slowest tables, in one pass over what may be a million.
fn slowest(spans: Vec<SpanStatus>) -> Vec<SpanStatus> {
    let (mut slowest, rank) = (Vec::<SpanStatus>::new(), |status: &SpanStatus| (status.flushed, status.span.table()));
    for status in spans.into_iter().filter(|status| status.span.table() != TableId::TRIGGER) {
        let at = slowest.partition_point(|slower| rank(slower) <= rank(&status));
        let is_of_its_table = |other: &SpanStatus| other.span.table() == status.span.table();
        if at < MOST_TABLES && !slowest[..at].iter().any(is_of_its_table) {
            slowest.retain(|other| !is_of_its_table(other));
            slowest.insert(at, status);
            slowest.truncate(MOST_TABLES);
        }
    }
    slowest
}
