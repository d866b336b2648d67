//! The routes that list the tables which a config selects.

use std::sync::Arc;

use axum::Json;
use serde::Serialize;
use tiderace_common::{Result, Routes, TableFilter, TableId, Ts};
use tiderace_maintainer::unstable::definitions;

use super::error::Reply;
use super::request::{Fields, Id, Ready};
use crate::ChangefeedConfig;
use crate::create::check_rules;
use crate::server::Joined;
use crate::stores::Stores;

#[derive(Serialize)]
pub(super) struct Tables {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ineligible_tables: Vec<Table>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    eligible_tables: Vec<Table>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    all_tables: Vec<Table>,
}

#[derive(Clone, Serialize)]
struct Table {
    database_name: Arc<str>,
    table_name: Arc<str>,
    table_id: TableId,
    is_partition: bool,
    #[serde(skip)]
    is_eligible: bool,
}

/// Also checks that the rules fit the tables. Those of the sink take its URI.
pub(super) async fn verify(Ready(joined): Ready, fields: Fields) -> Reply<Json<Tables>> {
    let ((config, at), id) = (read(&joined, &fields).await?, Id::parse("verify")?);
    let (changefeed, sink) = match fields.text("sink_uri")? {
        Some(uri) => {
            joined.admit(&id, &uri, &config).map(|(_, resolved)| (resolved.changefeed, Some(resolved.sink)))?
        }
        None => (config.changefeed(id)?, None),
    };
    let stores = &joined.host.stores;
    let checked = async {
        check_rules(stores, &changefeed, sink.as_ref(), &stores.tables(&changefeed.filter, at).await?, at).await?;
        survey(stores, changefeed.filter.clone(), at).await
    };
    Ok(Json(joined.with_schema(checked).await?))
}

pub(super) async fn all(Ready(joined): Ready, fields: Fields) -> Reply<Json<Tables>> {
    let (config, at) = read(&joined, &fields).await?;
    let filter = config.changefeed(Id::parse("verify")?)?.filter;
    Ok(Json(joined.with_schema(survey(&joined.host.stores, filter, at)).await?))
}

async fn read(joined: &Joined, fields: &Fields) -> Reply<(ChangefeedConfig, Ts)> {
    fields.check_upstream(joined)?;
    let config = fields.value("replica_config").map(ChangefeedConfig::from_api).transpose()?.unwrap_or_default();
    config.refuse_rule_files(&ChangefeedConfig::default())?;
    Ok((config, joined.past_ts("start-ts", fields.ts("start_ts")?).await?))
}

/// A table without a key is listed as ineligible even if it is replicated by force.
async fn survey(stores: &Stores, mut filter: TableFilter, at: Ts) -> Result<Tables> {
    (filter.force_replicate, filter.routes) = (true, Routes::default());
    let found = definitions(&*stores.schemas, &filter, &stores.tables(&filter, at).await?, at).await?;
    let listed = found.iter().map(|table| Table {
        database_name: table.name().schema.clone(),
        table_name: table.name().table.clone(),
        table_id: table.id(),
        is_partition: table.is_partitioned(),
        is_eligible: table.is_eligible(),
    });
    let all_tables: Vec<_> = listed.collect();
    let (eligible_tables, ineligible_tables) = all_tables.iter().cloned().partition(|table| table.is_eligible);
    Ok(Tables { ineligible_tables, eligible_tables, all_tables })
}
