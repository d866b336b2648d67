//! The routes that the console reads.

use anyhow::Result;
use serde_json::{Value, json};

use super::BLACKHOLE;
use crate::e2e::api::Suite;
use crate::e2e::api::check::{array, includes, items, mentions, number, same, until};
use crate::e2e::api::client::NO_BODY;

pub(super) async fn every_node_shows_the_work_of_all(suite: &Suite<'_>) -> Result<()> {
    let site = suite.shared().await?;
    site.api().create("overview", BLACKHOLE, json!({})).await?;
    site.api().reaches("overview", site.database("overview").await?).await?;
    for api in &site.apis {
        let overview = until(
            async || api.get("overview?changefeed=overview").await,
            |overview| {
                includes(&overview["items"][0], json!({"id": "overview", "state": "normal", "tables": 1}))?;
                let spans = array(&overview["nodes"])?.iter().map(|node| number(&node["spans"]));
                same(spans.sum::<Result<u64>>()?, 1)
            },
        );
        includes(&overview.await?, json!({"total": 1, "states": {"normal": 1}}))?;
        until(
            async || api.send("GET changefeeds/overview/slowest_tables", NO_BODY).await,
            |reply| includes(items(&reply.json)?.first().unwrap_or(&NO_BODY), json!({"table_name": "t"})),
        )
        .await?;
        let has_both = |events: &Value| mentions(&events["ddls"], &["CREATE TABLE `t`", "CREATE DATABASE"]);
        until(async || api.get("events?changefeed=overview").await, has_both).await?;
        same(&api.get("load?changefeed=absent").await?["changefeeds"], &json!({}))?;
        same(&api.get("overview?search=OVERV&sort=lag").await?["total"], 1)?;
    }
    for query in ["limit=201", "offset=-1", "sort=colour", "changefeed=a_b"] {
        site.api().refuses(&format!("GET overview?{query}"), NO_BODY, "ErrAPIInvalidParam").await?;
    }
    site.api().call("DELETE changefeeds/overview", NO_BODY).await.map(drop)
}
