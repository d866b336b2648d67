//! The checks that a changefeed has to pass before its first start.

use std::sync::Arc;

use tiderace_cluster::DataDir;
use tiderace_common::schema::TableName;
use tiderace_common::{Changefeed, Error, Result, TableSet, Ts};
use tiderace_eventservice::check_row_filters;
use tiderace_maintainer::Snapshot;
use tiderace_maintainer::unstable::definitions;
use tiderace_sink::SinkConfig;

use crate::feed::Feed;
use crate::stores::Stores;

/// Checks each new changefeed's tables, then fixes its start ts for good, and whether it `copies` a snapshot there.
pub(crate) async fn create(
    stores: &Stores,
    directory: &DataDir,
    feeds: impl Iterator<Item = &Arc<Feed>>,
    copies: bool,
) -> Result<()> {
    for feed in feeds {
        check_tables(stores, &feed.changefeed, feed.sink_config(), feed.start).await?;
        let snapshot = copies.then(|| Snapshot::initial(feed.start).to_document());
        directory.create(&feed.changefeed.id, feed.start, snapshot).await?;
    }
    Ok(())
}

/// Checks that the tables at `at` have keys, are routed apart and fit the rules.
pub(crate) async fn check_tables(stores: &Stores, changefeed: &Changefeed, sink: &SinkConfig, at: Ts) -> Result<()> {
    let tables = stores.tables(&changefeed.filter, at).await?;
    check_eligible(changefeed, &tables.ineligible)?;
    check_rules(stores, changefeed, Some(sink), &tables, at).await
}

/// Checks the filter's expressions, and the sink's dispatchers and column selectors.
pub(crate) async fn check_rules(
    stores: &Stores,
    changefeed: &Changefeed,
    sink: Option<&SinkConfig>,
    tables: &TableSet,
    at: Ts,
) -> Result<()> {
    let has_expressions = changefeed.filter.events.rules().iter().any(|rule| !rule.expressions.is_empty());
    if has_expressions || sink.is_some_and(SinkConfig::has_table_rules) {
        for table in definitions(&*stores.schemas, &changefeed.filter, tables, at).await? {
            check_row_filters(changefeed, &table)?;
            sink.map_or(Ok(()), |sink| sink.check_table(&table))?;
        }
    }
    Ok(())
}

fn check_eligible(changefeed: &Changefeed, ineligible: &[TableName]) -> Result<()> {
    if ineligible.is_empty() {
        return Ok(());
    }
    let named: Vec<_> = ineligible.iter().take(10).map(ToString::to_string).collect();
    let found = format!(
        "{} table(s) have no primary key or not-null unique key, such as {}",
        ineligible.len(),
        named.join(", ")
    );
    if !changefeed.filter.ignore_ineligible {
        return Err(Error::invalid(format_args!(
            "[CDC:ErrTableIneligible] {found}. In the config file, set force-replicate = true to replicate them, or \
             ignore-ineligible-table = true to leave them out"
        )));
    }
    tracing::warn!(changefeed = %changefeed.id, "{found}; they are left out");
    Ok(())
}
