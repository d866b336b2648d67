use serde_json::Value::Null;
use serde_json::{Value, json};
use tiderace_common::KeyValueStore;

use super::{Rig, feed};

const INVALID: &str = "ErrAPIInvalidParam";
const REFUSED: &str = "ErrChangefeedUpdateRefused";

#[tokio::test]
async fn create_makes_its_checks_in_order_and_leaves_nothing_behind() {
    let rig = Rig::new().await;
    let (cluster, collected) = (rig.tidb.cluster(), rig.tidb.cluster().now());
    cluster.advance_gc(cluster.now());
    rig.create_table("keyless", false).await;
    let node = rig.node().await;
    let mut taken = feed("taken");
    taken["replica_config"] = json!({"ignore_ineligible_table": true});
    node.ok("POST changefeeds", taken).await;

    // Each step mends what the one before was refused for.
    let mut body = json!({
        "changefeed_id": "not ok", "start_ts": u64::MAX, "target_ts": 1, "replica_config": {"filter": {"rules": ["a"]}},
    });
    for (code, mended, value) in [
        (INVALID, "changefeed_id", json!("taken")),
        ("ErrChangeFeedAlreadyExists", "changefeed_id", json!("new")),
        ("ErrSinkURIInvalid", "sink_uri", json!("blackhole://")),
        (INVALID, "start_ts", json!(collected.prev())),
        ("ErrStartTsBeforeGC", "start_ts", json!(0)),
        ("ErrTargetTsBeforeStartTs", "target_ts", Null),
        ("ErrFilterRuleInvalid", "replica_config", Null),
        ("ErrTableIneligible", "replica_config", json!({"force_replicate": true})),
    ] {
        node.refused("POST changefeeds", body.clone(), 400, code).await;
        assert!(cluster.service_safe_points().iter().all(|held| !held.service_id.ends_with("new")), "{code}");
        body[mended] = value;
    }
    assert_eq!(node.ok("POST changefeeds", body).await["state"], "normal");

    let tables = node.ok("POST verify_table", json!({"replica_config": {"force_replicate": true}})).await;
    let names = ["ineligible_tables", "eligible_tables"].map(|list| tables[list][0]["table_name"].clone());
    assert_eq!((names, tables["all_tables"].as_array().unwrap().len()), ([json!("keyless"), json!("items")], 2));
    let message = node.refused("POST tso", json!({"pd_addrs": ["http://elsewhere:2379"]}), 400, INVALID).await;
    assert!(message.contains("pd_addrs"), "{message}");
    node.ok("POST tso", json!({"pd_addrs": [cluster.pd_url()]})).await;
}

#[tokio::test]
async fn secrets_are_shown_nowhere_and_survive_an_update() {
    let rig = Rig::new().await;
    let node = rig.node().await;
    let config = json!({"sink": {"kafka_config": {"sasl_password": "hunter2"}}, "filter": {"rules": ["shop.*"]}});
    let body = json!({"changefeed_id": "a", "sink_uri": "blackhole://me:hunter2@h/", "replica_config": config});
    let info = node.ok("POST changefeeds", body).await;
    node.refused("PUT changefeeds/a", json!({}), 400, REFUSED).await;
    node.ok("POST changefeeds/a/pause", Null).await;
    let uri = format!("{}?more=1", info["sink_uri"].as_str().unwrap());
    let updated = node.ok("PUT changefeeds/a", json!({"sink_uri": uri, "replica_config": info["config"]})).await;
    let in_v1 = node.ok("PUT /api/v1/changefeeds/a", json!({"force_replicate": true})).await;
    assert_eq!(
        (&in_v1["config"]["force_replicate"], &in_v1["config"]["filter"]["rules"][0]),
        (&json!(true), &json!("shop.*"))
    );

    let stored = rig.store.get("/tidb/cdc/default/default/changefeed/info/a").await.unwrap().unwrap();
    let stored: Value = serde_json::from_slice(&stored.value).unwrap();
    assert_eq!(stored["sink-uri"], "blackhole://me:hunter2@h/?more=1");
    assert_eq!(stored["config"]["sink"]["kafka-config"]["sasl-password"], "hunter2");

    let toml = node.request("GET changefeeds/a").header("accept", "application/toml").send().await.unwrap();
    let toml = toml.text().await.unwrap();
    assert_eq!(toml.parse::<toml::Table>().unwrap()["config"]["force-replicate"].as_bool(), Some(true));
    let mut shown = format!("{info}{updated}{in_v1}{toml}");
    for line in ["GET changefeeds", "GET unsafe/metadata", "GET /debug/info", "GET /config", "GET changefeeds/a/why"] {
        shown += &node.ok(line, Null).await.to_string();
    }
    for body in [json!("hunter2"), json!({"start_ts": "hunter2"}), json!({"sink_uri": ["hunter2"]})] {
        shown += &node.refused("POST changefeeds", body, 400, INVALID).await;
    }
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[tokio::test]
async fn new_sink_uri_neither_gets_the_old_password_nor_lays_it_bare() {
    let (rig, uri) = (Rig::new().await, "blackhole://me:hunter2@h/");
    let config = json!({"sink": {"kafka-config": {"sasl-password": "hunter2"}}});
    let error = json!({"code": "CDC:ErrSinkURIInvalid", "message": format!("cannot open {uri}")});
    let start = rig.tidb.cluster().now();
    let info = json!({"sink-uri": uri, "start-ts": start, "state": "failed", "config": config, "error": error});
    rig.put("default/changefeed/info/a", info).await;
    let (node, moved) = (rig.node().await, json!({"sink_uri": "kafka://127.0.0.1:1/t", "force_replicate": true}));
    for line in ["PUT changefeeds/a", "PUT /api/v1/changefeeds/a"] {
        let refusal = node.refused(line, moved.clone(), 400, INVALID).await;
        assert!(refusal.contains("sasl-password"), "{refusal}");
    }

    node.ok("PUT changefeeds/a", json!({"sink_uri": "blackhole://elsewhere/"})).await;
    let shown = node.ok("GET changefeeds/a", Null).await.to_string();
    assert!(shown.contains("cannot open") && !shown.contains("hunter2"), "{shown}");
}

#[tokio::test]
async fn changefeed_is_resumed_from_where_it_is_told_and_finishes() {
    let rig = Rig::new().await;
    let (node, cluster) = (rig.node().await, rig.tidb.cluster());
    node.ok("POST changefeeds", feed("a")).await;
    node.refused("POST changefeeds/a/resume", Null, 400, REFUSED).await;
    node.until("GET changefeeds/a/synced", Null, |it| it["synced"] == true).await;
    node.ok("POST changefeeds/a/pause", Null).await;
    assert_eq!(node.ok("GET changefeeds/a/why", Null).await["kind"], "stopped");
    node.refused("GET changefeeds/a/tables", Null, 500, "ErrMaintainerNotFounded").await;

    let (overwrite, target) = (cluster.now(), cluster.now());
    node.refused("PUT changefeeds/a", json!({"start_ts": 1}), 400, INVALID).await;
    node.ok("PUT changefeeds/a", json!({"target_ts": target})).await;
    node.refused("POST changefeeds/a/resume", json!({"overwrite_checkpoint_ts": u64::MAX}), 400, INVALID).await;
    let resumed = node.call("POST /api/v1/changefeeds/a/resume", json!({"overwrite_checkpoint_ts": overwrite})).await;
    assert_eq!(resumed, (202, json!({})));
    let status = node.until("GET changefeeds/a/status", Null, |it| it["state"] == "finished").await;
    assert_eq!(status["checkpoint_ts"], target.0);
    assert_eq!(node.ok("GET /api/v1/changefeeds", Null).await, json!([]));
    assert_eq!(node.ok("GET changefeeds?state=all", Null).await["total"], 1);
    assert_eq!(
        [node.ok("DELETE changefeeds/a", Null).await, node.ok("DELETE changefeeds/a", Null).await],
        [json!({}), Null]
    );
    node.refused("GET changefeeds/a", Null, 400, "ErrChangeFeedNotExists").await;
}

#[tokio::test]
async fn skip_names_a_ddl_that_lies_ahead() {
    let rig = Rig::new().await;
    let node = rig.node().await;
    let start = node.ok("POST changefeeds", feed("a")).await["start_ts"].clone();
    let skip = |kind: &str, ts: Value| json!({"kind": kind, "commit_ts": ts});
    node.refused("POST changefeeds/a/skip", skip("ddl", start.clone()), 400, REFUSED).await;
    node.ok("POST changefeeds/a/pause", Null).await;
    let (ddl, later) = (json!(rig.create_table("more", true).await), json!(rig.tidb.cluster().now()));
    for (body, cause) in [
        (skip("ddl", later.clone()), "no DDL"),
        (skip("transaction", start), "checkpoint"),
        (skip("transaction", json!(u64::MAX)), "larger than"),
        (skip("row", ddl.clone()), "ddl or transaction"),
    ] {
        let message = node.refused("POST changefeeds/a/skip", body, 400, INVALID).await;
        assert!(message.contains(cause), "{message}");
    }
    node.ok("POST changefeeds/a/skip", skip("ddl", ddl.clone())).await;
    node.ok("POST changefeeds/a/skip", skip("transaction", later.clone())).await;
    let info = node.ok("GET changefeeds/a", Null).await;
    assert_eq!(
        [&info["state"], &info["skips"][0]["commit_ts"], &info["skips"][1]["commit_ts"]],
        [&json!("stopped"), &ddl, &later]
    );
}

#[tokio::test]
async fn inherited_changefeed_that_cannot_run_fails_by_name() {
    let rig = Rig::new().await;
    let (start, own) = (rig.tidb.cluster().now(), rig.tidb.cluster().cluster_id());
    let redo = json!({"consistent": {"level": "eventual", "storage": "file:///redo"}});
    let cases = [
        ("foreign", own + 1, "blackhole://", json!({}), "upstream-id"),
        ("pulsar", own, "pulsar://p:6650/t", json!({}), "Pulsar"),
        ("redo", own, "blackhole://", redo, "redo"),
    ];
    for (id, upstream, uri, config, _) in &cases {
        let info =
            json!({"upstream-id": upstream, "sink-uri": uri, "start-ts": start, "state": "normal", "config": config});
        rig.put(&format!("default/changefeed/info/{id}"), info).await;
    }
    let node = rig.node().await;
    for (id, .., named) in cases {
        let why = node.until(&format!("GET changefeeds/{id}/why"), Null, |it| it["kind"] == "failed").await;
        assert!(why["cause"].as_str().unwrap().contains(named) && why["checkpoint_ts"] == start.0, "{why}");
    }
}

async fn inherit_stopped(rig: &Rig, config: Value) {
    let (start, upstream) = (rig.tidb.cluster().now(), rig.tidb.cluster().cluster_id());
    let info = json!({
        "upstream-id": upstream, "sink-uri": "blackhole://", "start-ts": start, "state": "stopped", "config": config,
    });
    rig.put("default/changefeed/info/a", info).await;
}

#[tokio::test]
async fn request_names_no_file_of_rules_but_an_inherited_one() {
    const CODE: &str = "ErrFilterRuleInvalid";
    let (rig, dir) = (Rig::new().await, tempfile::tempdir().unwrap());
    let [inherited, other] = [("inherited", "shop.*"), ("other", "hunter2")].map(|(name, text)| {
        std::fs::write(dir.path().join(name), text).unwrap();
        json!([format!(" @{}", dir.path().join(name).display())])
    });
    inherit_stopped(&rig, json!({"filter": {"rules": inherited}})).await;
    let (node, mut shown) = (rig.node().await, String::new());
    for (key, config) in [
        ("filter.rules", json!({"Filter": {"RULES": other}})),
        ("filter.event-filters", json!({"filter": {"event_filters": [{"matcher": other}]}})),
        ("sink.dispatchers", json!({"sink": {"dispatchers": [{"matcher": other, "target-schema": "b"}]}})),
        ("sink.column-selectors", json!({"sink": {"column_selectors": [{"matcher": other, "columns": ["*"]}]}})),
    ] {
        for line in ["POST get_all_tables", "POST verify_table", "POST changefeeds", "PUT changefeeds/a"] {
            let body = json!({"sink_uri": "blackhole://", "replica_config": config});
            let message = node.refused(line, body, 400, CODE).await;
            assert!(message.contains(key) && message.contains("reads no file"), "{message}");
            shown += &message;
        }
    }
    for line in ["POST /api/v1/changefeeds", "PUT /api/v1/changefeeds/a"] {
        shown += &node.refused(line, json!({"sink_uri": "blackhole://", "filter_rules": other}), 400, CODE).await;
    }
    assert!(!shown.contains("hunter2"), "{shown}");

    let info = node.ok("PUT /api/v1/changefeeds/a", json!({"force_replicate": true})).await;
    let info = node.ok("PUT changefeeds/a", json!({"replica_config": info["config"]})).await;
    assert_eq!(info["config"]["filter"]["rules"], inherited);
    node.ok("POST changefeeds/a/resume", Null).await;
}

#[tokio::test]
async fn config_that_cannot_be_read_is_only_replaced_whole() {
    let rig = Rig::new().await;
    inherit_stopped(&rig, json!({"memory-quota": "much", "filter": {"rules": ["shop.items"]}})).await;
    let node = rig.node().await;
    for line in ["PUT /api/v1/changefeeds/a", "PUT changefeeds/a"] {
        let message = node.refused(line, json!({"force_replicate": true}), 400, REFUSED).await;
        assert!(message.contains("memory-quota"), "{message}");
    }
    assert_eq!(node.ok("GET changefeeds/a", Null).await["config"], Null);
    let info = node.ok("PUT changefeeds/a", json!({"replica_config": {"memory_quota": 1 << 26}})).await;
    assert_eq!(info["config"]["memory_quota"], 1 << 26);
}
