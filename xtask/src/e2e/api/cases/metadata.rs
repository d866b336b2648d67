//! etcd, as other programs read and write it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tiderace_common::{KeyValueStore, Ts};

use super::BLACKHOLE;
use crate::e2e::api::Suite;
use crate::e2e::api::check::{array, has_fields, includes, items, mentions, number, same, until};
use crate::e2e::api::client::NO_BODY;
use crate::e2e::api::site::{BASE, Site, refusal_to_start};

/// All that TiCDC's old architecture does not panic on.
const KNOWN_KEYS: [&str; 6] = [
    "/__cdc_meta__/capture/",
    "/__cdc_meta__/owner/",
    "/__cdc_meta__/meta/",
    "/default/changefeed/info/",
    "/default/changefeed/status/",
    "/default/upstream/",
];

fn keys(id: &str) -> [String; 2] {
    ["info", "status"].map(|kind| format!("{BASE}/default/changefeed/{kind}/{id}"))
}

pub(super) async fn etcd_holds_what_other_tools_read(suite: &Suite<'_>) -> Result<()> {
    let site = suite.shared().await?;
    let (api, [info, status]) = (site.api(), keys("stored"));
    let created = api.create("stored", &suite.sink_uri(), json!({})).await?;
    let passed = site.cluster.now();
    api.reaches("stored", passed).await?;

    // BR and Lightning.
    let stored = site.stored(&info).await?;
    includes(&stored, json!({"state": "normal", "start-ts": created["start_ts"], "sink-uri": suite.sink_uri()}))?;
    includes(
        &stored,
        json!({"upstream-id": site.cluster.cluster_id(), "config": {"filter": {"rules": ["stored.*"]}}}),
    )?;
    includes(&stored["id"], json!({"id": created["gid"], "display": {"name": "stored", "keyspace": "default"}}))?;
    ensure!(number(&site.stored(&status).await?["checkpoint-ts"])? >= passed.0, "the API is ahead of etcd");
    api.post("changefeeds/stored/pause").await?;
    same(&site.stored(&info).await?["state"], "stopped")?;

    // Dashboard.
    for node in &site.nodes {
        let id = node.id().await?;
        let described = json!({"id": id, "address": node.address(), "version": tiderace::unstable::version::RELEASE});
        let topology = format!("/topology/ticdc/{}/{}", site.gc_service(), node.address());
        for key in [format!("{BASE}/__cdc_meta__/capture/{id}"), topology] {
            includes(&site.stored(&key).await?, described.clone())?;
            ensure!(site.etcd.get(&key).await?.is_some_and(|entry| entry.lease.is_some()), "{key} has no lease");
        }
    }
    let (_, candidates) = site.etcd.list(&format!("{BASE}/__cdc_meta__/owner/")).await?;
    let owner = candidates.iter().min_by_key(|entry| entry.created).context("nobody stands for owner")?;
    same(&owner.value, &site.nodes[0].id().await?)?;
    ensure!(owner.lease.is_some_and(|lease| owner.key.ends_with(&format!("/{:x}", lease.0))), "{}", owner.key);
    for entry in site.etcd.list("/tidb/cdc/").await?.1 {
        let is_known = KNOWN_KEYS.iter().any(|known| entry.key.starts_with(&format!("{BASE}{known}")));
        ensure!(is_known, "{} is not a key of TiCDC's", entry.key);
    }

    let shown = api.get("unsafe/metadata").await?;
    array(&shown)?.iter().try_for_each(|entry| has_fields(entry, "key value"))?;
    mentions(shown, &[&info, &status])?;
    api.call("DELETE changefeeds/stored", NO_BODY).await?;
    same([site.stored(&info).await?, site.stored(&status).await?], [Value::Null, Value::Null])
}

/// A changefeed's document, with the fields that TiCDC writes for a MySQL sink.
fn ticdc_info(site: &Site, id: &str, low: u64, sink_uri: &str, start: Ts) -> Value {
    let sink = json!({
        "encoder-concurrency": 32, "terminator": "\r\n", "advance-timeout-in-sec": 150, "integrity": null,
        "send-bootstrap-interval-in-sec": 120, "send-bootstrap-in-msg-count": 10000,
        "send-bootstrap-to-all-partition": true, "send-all-bootstrap-at-start": false, "debezium-disable-schema": false,
        "open": {"output-old-value": true}, "debezium": {"output-old-value": true},
    });
    let consistent = json!({
        "level": "none", "max-log-size": 64, "flush-interval": 2000, "meta-flush-interval": 200, "storage": "",
        "encoding-worker-num": 16, "flush-worker-num": 8, "use-file-backend": false,
        "memory-usage": {"memory-quota-percentage": 50},
    });
    let scheduler = json!({
        "enable-table-across-nodes": false, "region-threshold": 10000, "region-count-per-span": 100,
        "region-count-refresh-interval": 300_000_000_000_u64, "write-key-threshold": 0,
        "enable-splittable-check": false, "force-split": false, "min-traffic-percentage": 0.8,
    });
    let config = json!({
        "memory-quota": 1_073_741_824, "case-sensitive": false, "force-replicate": false, "check-gc-safe-point": true,
        "enable-sync-point": false, "enable-table-monitor": false, "ignore-ineligible-table": false, "bdr-mode": false,
        "sync-point-interval": 600_000_000_000_u64, "sync-point-retention": 86_400_000_000_000_u64,
        "filter": {"rules": ["inherited.*"], "ignore-txn-start-ts": null, "event-filters": null},
        "mounter": {"worker-num": 16}, "sink": sink, "consistent": consistent, "scheduler": scheduler,
        "integrity": {"integrity-check-level": "none", "corruption-handle-level": "warn"},
        "changefeed-error-stuck-duration": 1_800_000_000_000_u64,
        "synced-status": {"synced-check-interval": 300, "checkpoint-interval": 15}, "sql-mode": "",
    });
    json!({
        "id": {"id": {"low": low, "high": u64::MAX}, "display": {"name": id, "keyspace": "default"}},
        "upstream-id": site.cluster.cluster_id(), "sink-uri": sink_uri,
        "create-time": "2025-03-04T05:06:07.123456789+08:00", "start-ts": start.0, "target-ts": 0,
        "admin-job-type": 0, "sort-engine": "", "sort-dir": "", "upstream-info": null, "config": config,
        "state": "normal", "error": null, "warning": null, "creator-version": "v8.5.4", "epoch": start.0,
        "keyspace-id": 0,
    })
}

pub(super) async fn changefeeds_left_by_ticdc_carry_on_or_fail_by_name(suite: &Suite<'_>) -> Result<()> {
    let mut site = Site::new(suite, "inherited", None).await?;
    let start = site.database("inherited").await?;
    let checkpoint = site.insert("inherited", 1).await?;
    let last = site.insert("inherited", 2).await?;
    // The first row is left out, so that it would show if it were written again.
    suite.sql("CREATE DATABASE inherited; CREATE TABLE inherited.t (id INT PRIMARY KEY)").await?;

    let running = ticdc_info(&site, "running", 1, &suite.sink_uri(), start);
    let mut paused = ticdc_info(&site, "paused", 2, BLACKHOLE, start);
    (paused["state"], paused["admin-job-type"]) = ("stopped".into(), 1.into());
    let mut redo = ticdc_info(&site, "redo", 3, BLACKHOLE, start);
    redo["config"]["consistent"]["level"] = "eventual".into();
    redo["config"]["consistent"]["storage"] = "blackhole://".into();
    for (id, info) in [("running", &running), ("paused", &paused), ("redo", &redo)] {
        let [info_key, status_key] = keys(id);
        let status =
            json!({"checkpoint-ts": checkpoint.0, "progress": 0, "min-table-barrier-ts": 0, "admin-job-type": 0});
        site.store(&info_key, info, None).await?;
        site.store(&status_key, status, None).await?;
    }
    // TiCDC was down for longer than its hold on GC lasted.
    let [info_key, status_key] = keys("lost");
    site.store(&info_key, ticdc_info(&site, "lost", 4, BLACKHOLE, site.collected), None).await?;
    site.store(&status_key, json!({"checkpoint-ts": site.collected.0, "progress": 0}), None).await?;
    site.store(&format!("{BASE}/__cdc_meta__/meta/meta-version"), 1, None).await?;
    site.add_node(&[], "").await?;
    let api = site.api();

    let info = api.reaches("running", last).await?;
    same(suite.ids("inherited").await?, "2")?;
    includes(&info, json!({"gid": running["id"]["id"], "creator_version": "v8.5.4", "start_ts": start.0}))?;
    includes(&api.info("paused").await?, json!({"state": "stopped", "checkpoint_ts": checkpoint.0}))?;
    let failed = api.reaches_state("redo", "failed").await?;
    mentions(&failed["error"]["message"], &["redo"])?;
    same(&failed["checkpoint_ts"], checkpoint.0)?;
    mentions(&api.reaches_state("lost", "failed").await?["error"], &["CDC:ErrSnapshotLostByGC"])?;
    mentions(&api.get("changefeeds/lost/why").await?["advice"], &["--overwrite-checkpoint-ts"])?;
    // TiCDC could take it back.
    includes(
        &site.stored(&keys("redo")[0]).await?,
        json!({"id": redo["id"], "config": {"consistent": redo["config"]["consistent"]}}),
    )?;
    api.post("changefeeds/paused/resume").await?;
    api.reaches("paused", last).await?;
    let held = async || Ok(site.safe_point(&site.gc_service()).map(|held| held.safe_point));
    until(held, |held| same(*held, Some(checkpoint.prev()))).await?;

    site.file("no-redo.toml", "[consistent]\nlevel = 'none'\n")?;
    site.cli().run("changefeed update -c redo --config no-redo.toml --no-confirm").await?;
    site.cli().run("changefeed resume -c redo").await?;
    api.reaches("redo", last).await.map(drop)
}

pub(super) async fn node_refuses_to_start_beside_ticdc(suite: &Suite<'_>) -> Result<()> {
    let mut site = Site::new(suite, "beside", None).await?;
    let ((_socket, address), id) = (super::creation::closed_port()?, "0e6b3f0c-57a1-4c5e-9d0b-3b1f6f1c2a77");
    let lease = site.etcd.grant(Duration::from_secs(600)).await?;
    let capture = json!({
        "id": id, "address": address, "version": "v8.5.4", "git-hash": "", "deploy-path": "/deploy/cdc/bin",
        "start-timestamp": 1_741_035_967, "is-new-arch": true,
    });
    site.store(&format!("{BASE}/__cdc_meta__/capture/{id}"), capture, Some(lease)).await?;
    site.store(&format!("{BASE}/__cdc_meta__/owner/{:x}", lease.0), id, Some(lease)).await?;

    let refusal = refusal_to_start(&mut site.node("refused", &[], "")?).await?;
    mentions(refusal, &["TiCDC", &address, "v8.5.4"])?;
    same(site.etcd.list(&format!("{BASE}/")).await?.1.len(), 2)?;

    // A cluster whose id merely begins alike is another one.
    site.add_node(&["--cluster-id", "default-2"], "").await?;
    includes(&items(&site.api().get("captures").await?)?[0], json!({"cluster_id": "default-2", "is_owner": true}))?;
    let through_pd = site.cli_with(&["--pd", &site.cluster.pd_url()]);
    mentions(through_pd.fails("capture list").await?, &["ErrMultipleCDCClustersExist", "--server"])?;
    site.etcd.revoke(lease).await?;
    site.add_node(&[], "").await?;
    same(items(&site.api().get("captures").await?)?.len(), 1)
}
