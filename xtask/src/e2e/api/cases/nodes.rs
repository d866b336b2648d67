//! What deployment tools ask of the nodes.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::BLACKHOLE;
use super::spans::placement;
use crate::e2e::api::Suite;
use crate::e2e::api::check::{array, has_fields, includes, items, mentions, number, same, text, until};
use crate::e2e::api::client::NO_BODY;
use crate::e2e::api::site::Site;

const DRAIN: &str = "PUT /api/v1/captures/drain";

pub(super) async fn every_node_describes_the_cluster(suite: &Suite<'_>) -> Result<()> {
    let site = suite.shared().await?;
    for (index, (api, node)) in site.apis.iter().zip(&site.nodes).enumerate() {
        let status = api.get("status").await?;
        has_fields(&status, "version git_hash id cluster_id pid is_owner liveness")?;
        let pid = node.process.as_ref().context("the node is down")?.id();
        includes(
            &status,
            json!({"version": tiderace::unstable::version::RELEASE, "pid": pid, "is_owner": index == 0, "liveness": 0}),
        )?;
        same([api.get("/status").await?, api.get("/api/v1/status").await?], [status.clone(), status.clone()])?;
        same([api.get("health").await?, api.get("/api/v1/health").await?], [json!({}), json!({})])?;

        let captures = api.get("captures").await?;
        let own =
            json!({"id": status["id"], "is_owner": index == 0, "address": node.address(), "cluster_id": "default"});
        ensure!(items(&captures)?.len() == 2 && items(&captures)?.contains(&own), "{own} is not one of {captures}");
        same(&api.get("/api/v1/captures").await?, &captures["items"])?;

        same(items(&api.get("processors").await?)?.len(), 0)?;
        same(api.get("/api/v1/processors").await?, json!([]))?;
        for prefix in ["", "/api/v1/"] {
            let processor = api.get(&format!("{prefix}processors/any/{}", text(&status["id"])?)).await?;
            same(processor, json!({"table_ids": null}))?;
        }

        let before = site.cluster.now().0;
        let tso = api.call("POST tso", json!({})).await?;
        has_fields(&tso, "timestamp logic_time")?;
        let ts = number(&tso["timestamp"])? << 18 | number(&tso["logic_time"])?;
        ensure!((before..site.cluster.now().0).contains(&ts), "{tso} is not PD's time");

        includes(
            &api.get("/config").await?,
            json!({"addr": node.address(), "gc-ttl": 86400, "cluster-id": "default"}),
        )?;
        mentions(api.send("GET /metrics", NO_BODY).await?.text, &["ticdc_server_build_info{", "go_goroutines"])?;
        mentions(api.send("GET /debug/info", NO_BODY).await?.text, &[text(&status["id"])?])?;
        ensure!(text(&api.get("openapi.json").await?["openapi"])?.starts_with("3."), "the document is not OpenAPI 3");
        same(api.request("GET nothing")?.send().await?.status(), 404)?;
    }
    Ok(())
}

fn is_owned_by(captures: &Value, id: &str) -> Result<()> {
    let owners = array(captures)?.iter().filter(|capture| capture["is_owner"] == true);
    same(owners.map(|owner| &owner["id"]).collect::<Vec<_>>(), [id])
}

pub(super) async fn resign_and_drain_as_tiup_does(suite: &Suite<'_>) -> Result<()> {
    let mut site = Site::start(suite, "drain", &[], "").await?;
    site.add_node(&[], "").await?;
    let (first, second) = (site.apis[0].clone(), site.apis[1].clone());
    let ids = [site.nodes[0].id().await?, site.nodes[1].id().await?];
    first.create("drain", BLACKHOLE, json!({})).await?;
    site.database("drain").await?;
    first.reaches("drain", site.table("drain", "other").await?).await?;
    let owner_becomes = async |id: &str| {
        until(async || second.get("/api/v1/captures").await, |captures| is_owned_by(captures, id)).await.map(drop)
    };

    // Either node passes the request on, in either version.
    second.post("owner/resign").await?;
    owner_becomes(&ids[1]).await?;
    second.post("owner/resign").await?;
    owner_becomes(&ids[0]).await?;
    second.refuses(DRAIN, json!({"capture_id": ids[0]}), "ErrSchedulerRequestFailed").await?;
    second.refuses(DRAIN, json!({"capture_id": "nobody"}), "ErrCaptureNotExist").await?;
    first.send("POST /api/v1/owner/resign", NO_BODY).await?.expect(202)?;
    owner_becomes(&ids[1]).await?;

    let drain = async || first.send(DRAIN, json!({"capture_id": ids[0]})).await?.expect(202);
    until(drain, |left| same(left, &json!({"current_table_count": 0}))).await?;
    ensure!(first.get("/api/v1/status").await?["liveness"] != 0, "a drained node reads as alive");
    let info = second.reaches("drain", site.cluster.now()).await?;
    same(&info["maintainer_addr"], site.nodes[1].address())?;
    same(placement(&second, "drain").await?.into_values().collect::<Vec<_>>(), [[ids[1].clone()], [ids[1].clone()]])?;

    site.nodes[0].terminate().await?;
    same(array(&second.get("/api/v1/captures").await?)?.len(), 1)?;
    site.nodes[0].start().await?;
    includes(&first.get("/api/v1/status").await?, json!({"liveness": 0, "is_owner": false}))?;
    first.reaches("drain", site.insert("drain", 1).await?).await?;
    has_fields(&first.get("changefeeds/drain/status").await?, "state resolved_ts checkpoint_ts")
}
