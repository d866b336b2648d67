//! Settings that have to reach all the way to what a sink is given.

use std::fs;
use std::path::Path;

use serde_json::Value::Null;
use serde_json::json;
use tempfile::TempDir;
use tiderace_testbed::unstable::tidb::{TableName, Transaction};

use super::{Node, Rig};

/// Replicates from `start` until now, and returns what it wrote to the files whose names end with `ending`.
async fn output(rig: &Rig, node: &Node, (start, bdr_mode): (u64, bool), ending: &str) -> String {
    let (dir, id) = (TempDir::new().unwrap(), format!("bdr-{bdr_mode}"));
    let feed = json!({
        "changefeed_id": id,
        "sink_uri": format!("file://{}?protocol=csv", dir.path().display()),
        "start_ts": start,
        "target_ts": rig.tidb.cluster().now(),
        "replica_config": {"bdr_mode": bdr_mode},
    });
    node.ok("POST changefeeds", feed).await;
    node.until(&format!("GET changefeeds/{id}"), Null, |info| info["state"] == "finished").await;
    read(dir.path(), ending)
}

fn read(path: &Path, ending: &str) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| read(&entry.unwrap().path(), ending)).collect(),
        Err(_) if path.to_str().unwrap().ends_with(ending) => fs::read_to_string(path).unwrap(),
        Err(_) => String::new(),
    }
}

#[tokio::test]
async fn bdr_mode_leaves_out_what_another_changefeed_wrote_and_is_told_to_the_sink() {
    let (rig, items) = (Rig::new().await, TableName::new("shop", "items"));
    let (node, start) = (rig.node().await, rig.tidb.cluster().now().0);
    rig.tidb.commit(Transaction::default().insert(&items, vec![111.into()]).source(1)).await.unwrap();
    rig.tidb.commit(Transaction::default().insert(&items, vec![222.into()])).await.unwrap();
    for bdr_mode in [true, false] {
        let rows = output(&rig, &node, (start, bdr_mode), ".csv").await;
        assert_eq!((rows.contains("111"), rows.contains("222")), (!bdr_mode, true), "{rows}");
    }

    let joined = node.shared.joined().unwrap();
    let record = joined.directory.changefeed(&"bdr-true".parse().unwrap()).await.unwrap();
    assert!(joined.host.sink_context(&joined.host.resolve_stored(&record).unwrap()).await.unwrap().bdr_mode);
}

#[tokio::test]
async fn ddl_that_the_server_file_ignores_is_withheld() {
    let rig = Rig::new().await;
    let start = rig.tidb.cluster().now().0;
    let ignored = rig.create_table("ignored", true).await;
    rig.create_table("kept", true).await;
    let node = rig.node_with(|options| options.ignored_ddls = vec![ignored]).await;
    let schemas = output(&rig, &node, (start, false), ".json").await;
    assert!(schemas.contains("CREATE TABLE kept") && !schemas.contains("CREATE TABLE ignored"), "{schemas}");
}

#[tokio::test]
async fn changefeed_of_another_keyspace_is_shown_and_removed_without_touching_its_namesake() {
    let rig = Rig::new().await;
    let info = json!({"sink-uri": "blackhole://", "start-ts": rig.tidb.cluster().now(), "state": "normal"});
    rig.put("tenant/changefeed/info/a", info).await;
    let node = rig.node().await;
    node.ok("POST changefeeds", super::feed("a")).await;
    let foreign = node.until("GET changefeeds/a?keyspace=tenant", Null, |info| info["state"] == "failed").await;
    assert_eq!((&foreign["keyspace"], &foreign["maintainer_addr"]), (&json!("tenant"), &Null));
    node.ok("DELETE changefeeds/a?keyspace=tenant", Null).await;
    node.refused("DELETE changefeeds/a?keyspace=tenant", Null, 400, "ErrAPIInvalidParam").await;
    let left = node.ok("GET changefeeds", Null).await;
    assert_eq!((&left["total"], &left["items"][0]["keyspace"]), (&json!(1), &json!("default")));

    let feed = json!({"changefeed_id": "b", "sink_uri": "blackhole://", "keyspace": "tenant"});
    let refusal = node.refused("POST changefeeds", feed, 400, "ErrAPIInvalidParam").await;
    assert!(refusal.contains("keyspaces are not supported"), "{refusal}");
}
