//! The version of what is stored, and what a newer release has left in etcd.

use serde_json::{Value, json};
use tiderace_common::schema::TableName;
use tiderace_common::*;

use crate::rig::{GC_SERVICE, Rig, id, pass, until};

const INFO: &str = "/tidb/cdc/default/default/changefeed/info/feed";
const STATUS: &str = "/tidb/cdc/default/default/changefeed/status/feed";
const NODE: &str = "/tidb/cdc/default/__cdc_meta__/capture/later";
const SEAT: &str = "/tidb/cdc_new/default/tiderace/seat/feed/later";

/// Each in a shape that this release could not read.
fn newer_values() -> [(&'static str, Value); 5] {
    let newer = json!({"tiderace-format": 2, "state": [], "checkpoint-ts": [], "epoch": [], "id": []});
    let snapshot = json!({"tiderace-format": 1, "checkpoint-ts": 500, "tiderace-snapshot": {"version": 2}});
    [(INFO, newer.clone()), (STATUS, newer.clone()), (STATUS, snapshot), (NODE, newer.clone()), (SEAT, newer)]
}

fn assert_refused<T>(outcome: Result<T>, key: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("{key} is accepted"));
    let names_both = error.to_string().contains("is in format 2, and this release reads only format 1");
    assert!(names_both && error.to_string().contains(key) && !error.is_retryable(), "{error}");
}

async fn stored(rig: &Rig) -> Vec<Entry> {
    rig.store.list("/").await.unwrap().1
}

async fn end_of(rig: &mut Rig, node: &str) -> Result<()> {
    until("it has left", async || rig.nodes[node].task.is_finished()).await;
    rig.nodes.remove(node).unwrap().task.await.unwrap()
}

async fn with_paused_changefeed() -> Rig {
    let rig = Rig::new();
    rig.create("feed", |info| info.start_ts = Ts(500)).await.unwrap();
    rig.directory.pause(&id("feed")).await.unwrap();
    rig
}

#[tokio::test(start_paused = true)]
async fn every_value_but_the_elections_has_its_version() {
    let rig = Rig::with(&["a"]).await;
    rig.create("feed", |_| {}).await.unwrap();
    rig.moves("feed").await;
    let keys: Vec<_> = stored(&rig).await.into_iter().map(|it| it.key).filter(|key| !key.contains("/owner/")).collect();
    let (node, seat) = (NODE.replace("later", "a"), SEAT.replace("later", "a"));
    assert_eq!(keys, [&*node, INFO, STATUS, &*seat, "/topology/ticdc/ticdc-default-7/a:8300"]);
    for key in keys {
        assert_eq!(rig.read(&key).await["tiderace-format"], 1, "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn node_does_not_join_beside_a_newer_value_and_changes_nothing() {
    for (key, value) in newer_values() {
        let mut rig = with_paused_changefeed().await;
        rig.put(key, value).await;
        let before = (stored(&rig).await, rig.pd.services());
        rig.start("a");
        assert_refused(end_of(&mut rig, "a").await, key);
        assert_refused(rig.directory.reset().await, key);
        assert_eq!((stored(&rig).await, rig.pd.services()), before);
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_leave_when_a_newer_value_appears_and_gc_stays_held() {
    for (key, value) in newer_values() {
        let mut rig = Rig::with(&["a", "b"]).await;
        rig.create("feed", |_| {}).await.unwrap();
        rig.moves("feed").await;
        let checkpoint = rig.record("feed").await.checkpoint;
        rig.put(key, &value).await;
        for node in ["a", "b"] {
            assert_refused(end_of(&mut rig, node).await, key);
        }
        assert_eq!(rig.read(key).await, value);
        assert!(rig.pd.services()[GC_SERVICE] < checkpoint && rig.world.lock().writers.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn newer_changefeed_is_neither_listed_nor_changed_nor_removed() {
    for (key, value) in newer_values().into_iter().filter(|(key, _)| [INFO, STATUS].contains(key)) {
        let rig = with_paused_changefeed().await;
        rig.put(key, value).await;
        let (before, directory, feed) = (stored(&rig).await, &rig.directory, id("feed"));
        assert_refused(directory.changefeeds().await, key);
        assert_refused(rig.create("feed", |_| {}).await, key);
        assert_refused(directory.pause(&feed).await, key);
        assert_refused(directory.resume(&feed, Some(Ts(900)), pass()).await, key);
        assert_refused(directory.update(&feed, |_| Ok(())).await, key);
        assert_refused(directory.copy_table(&feed, &TableName::new("d", "t1")).await, key);
        assert_refused(directory.remove(&feed).await, key);
        assert_eq!(stored(&rig).await, before);
    }
}

#[tokio::test(start_paused = true)]
async fn newer_release_under_another_cluster_id_is_no_concern() {
    let rig = Rig::with(&["a"]).await;
    for (key, value) in newer_values() {
        rig.put(&key.replacen("default", "default-2", 1), value).await;
    }
    rig.create("feed", |_| {}).await.unwrap();
    rig.moves("feed").await;
    assert!(!rig.nodes["a"].task.is_finished());
}
