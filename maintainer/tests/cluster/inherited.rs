//! What TiCDC has left in etcd.

use serde_json::{Value, json};
use tiderace_common::*;
use tiderace_maintainer::unstable::State;

use crate::rig::{Rig, id, until};

async fn put(rig: &Rig, key: &str, value: impl ToString) {
    rig.put(&format!("/tidb/cdc/default/{key}"), value).await;
}

async fn read(rig: &Rig, key: &str) -> Value {
    rig.read(&format!("/tidb/cdc/default/{key}")).await
}

#[tokio::test(start_paused = true)]
async fn changefeeds_carry_on_with_their_ledgers_and_keep_what_we_do_not_read() {
    let mut rig = Rig::new();
    let info = |state| json!({"sink-uri": "x://", "start-ts": 5, "state": state, "epoch": 77, "sort-engine": "unified", "id": {"id": {"low": u64::MAX}}});
    for (name, state, progress) in
        [("default/running", "pending", 1), ("default/going", "normal", 2), ("other/foreign", "normal", 1)]
    {
        let (keyspace, name) = name.split_once('/').unwrap();
        put(&rig, &format!("{keyspace}/changefeed/info/{name}"), info(state)).await;
        put(&rig, &format!("{keyspace}/changefeed/status/{name}"), json!({"checkpoint-ts": 9, "progress": progress}))
            .await;
    }
    rig.join("a").await;
    rig.reaches("running", State::Normal).await;
    let stored = read(&rig, "default/changefeed/info/running").await;
    assert_eq!(
        [&stored["epoch"], &stored["sort-engine"], &stored["id"]],
        [&json!(78), &json!("unified"), &info("")["id"]]
    );
    assert_eq!(rig.world.lock().cleared_ledgers, 0);

    let records = rig.directory.changefeeds().await.unwrap();
    let [foreign, _] = &records[..] else { panic!("{} changefeeds", records.len()) };
    assert_eq!((foreign.info.state, foreign.checkpoint), (State::Failed, Ts(9)));
    assert!(foreign.info.error.as_ref().unwrap().message.contains("keyspaces are not supported"));
}

#[tokio::test(start_paused = true)]
async fn damaged_changefeed_reads_as_failed_and_is_left_alone_until_it_is_removed() {
    let rig = Rig::with(&["a"]).await;
    put(&rig, "default/changefeed/status/bad", json!({"checkpoint-ts": "hunter2"})).await;
    put(&rig, "default/changefeed/info/bad", json!({"start-ts": 5, "state": "normal"})).await;
    rig.create("good", |_| {}).await.unwrap();
    rig.moves("good").await;
    let (record, stored) = (rig.record("bad").await, read(&rig, "default/changefeed/info/bad").await);
    let message = record.info.error.unwrap().message;
    assert!(message.contains("status/bad in etcd is damaged") && !message.contains("hunter2"), "{message}");
    assert_eq!(
        (record.info.state, &stored["state"], rig.world.lock().openings.len()),
        (State::Failed, &json!("normal"), 1)
    );
    assert!(rig.directory.resume(&id("bad"), None, async { Ok(()) }).await.is_err());
    rig.directory.remove(&id("bad")).await.unwrap();
    assert_eq!(rig.directory.changefeeds().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn no_node_starts_beside_one_of_ticdcs_or_stays_under_its_rule() {
    let mut rig = Rig::with(&["a"]).await;
    put(&rig, "__cdc_meta__/capture/go", json!({"id": "go", "address": "old:8300", "version": "v8.5.0"})).await;
    put(&rig, "__cdc_meta__/owner/ffff", "go").await;
    rig.start("b");
    let refusal = rig.nodes.remove("b").unwrap().task.await.unwrap().unwrap_err().to_string();
    assert!(refusal.contains("a TiCDC node (v8.5.0 at old:8300) is live"), "{refusal}");
    assert!(rig.nodes["a"].member.is_coordinator());

    rig.directory.resign().await.unwrap();
    until("it has left", async || rig.nodes["a"].task.is_finished()).await;
    assert_eq!(rig.nodes.remove("a").unwrap().task.await.unwrap().unwrap_err().to_string(), refusal);
}
