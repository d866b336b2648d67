//! What the sink that holds the trigger is told at the two ends of a term.

use std::sync::Arc;
use std::time::Duration;

use tiderace_common::schema::TableSchema;
use tiderace_common::{ChangefeedId, Error, Result, SchemaStore, Sink, TableFilter, TableSet, Ts};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// The definitions of `tables` under their routed names, one for all partitions of a table.
pub async fn definitions(
    schemas: &dyn SchemaStore,
    filter: &TableFilter,
    tables: &TableSet,
    at: Ts,
) -> Result<Vec<Arc<TableSchema>>> {
    let wanted: Vec<_> = tables.replicated.iter().map(|table| (*table, at)).collect();
    let mut found: Vec<_> = schemas.table_schemas(&wanted).await?.into_iter().flatten().collect();
    found.sort_unstable_by_key(|table| table.id());
    found.dedup_by_key(|table| table.id());
    Ok(found.into_iter().map(|table| filter.routes.apply(table)).collect())
}

/// Closes a sink, after telling it the `checkpoint` that was saved once its dispatchers had gone, which consumers wait
/// for. After `stop` it gets only a few seconds for that, and a failure is only logged.
pub async fn close_sink(
    changefeed: &ChangefeedId,
    sink: &dyn Sink,
    checkpoint: Option<Ts>,
    stop: &CancellationToken,
) -> Result<()> {
    let given_up = async {
        stop.cancelled().await;
        sleep(CLOSE_TIMEOUT).await;
    };
    let written = match checkpoint {
        Some(checkpoint) => tokio::select! {
            biased;
            written = sink.write_checkpoint(checkpoint) => written,
            () = given_up => Err(Error::unavailable("the sink does not answer")),
        },
        None => Ok(()),
    };
    if timeout(CLOSE_TIMEOUT, sink.close()).await.is_err() {
        tracing::warn!(%changefeed, "the sink did not close in time");
    }
    match written {
        Err(error) if stop.is_cancelled() => {
            tracing::warn!(%changefeed, %error, "the sink lacks the last checkpoint");
            Ok(())
        }
        written => written,
    }
}
