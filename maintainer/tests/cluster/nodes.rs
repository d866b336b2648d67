//! Nodes coming and going. The rig checks throughout that no term opens a sink while another may write.

use std::time::Duration;

use tiderace_common::*;
use tiderace_maintainer::unstable::State;

use crate::rig::{Rig, TABLES, id, until};

async fn never_warned(rig: &Rig, name: &str) {
    rig.moves(name).await;
    let info = rig.record(name).await.info;
    assert_eq!((info.state, info.warning), (State::Normal, None));
}

/// Each table and the trigger has one dispatcher.
fn assert_covered_once(rig: &Rig) {
    let mut spans: Vec<_> = rig.world.lock().writers.values().map(|(_, span)| span.clone()).collect();
    spans.sort();
    let first = 1 + i64::from(rig.world.lock().truncation.is_some());
    let tables = [0].into_iter().chain(first..first + TABLES);
    assert!(spans.iter().cloned().eq(tables.map(|table| Span::whole(TableId(table)))), "{spans:?}");
}

#[tokio::test(start_paused = true)]
async fn joining_node_takes_its_share_of_spans_within_the_term_and_of_maintainers() {
    let mut rig = Rig::with(&["a"]).await;
    rig.create("feed0", |_| {}).await.unwrap();
    rig.moves("feed0").await;
    rig.join("b").await;
    until("it has half", async || rig.tables_on("b") == 3).await;
    assert!(rig.world.lock().openings.is_sorted_by(|one, next| one.1 == next.1));

    for number in 1..6 {
        rig.create(&format!("feed{number}"), |_| {}).await.unwrap();
    }
    rig.moves("feed5").await;
    rig.join("c").await;
    until("each has two", async || rig.nodes.values().all(|node| node.member.maintainers().len() == 2)).await;
    for number in 0..6 {
        never_warned(&rig, &format!("feed{number}")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn changefeeds_that_are_paused_make_another_move_only_after_a_minute() {
    let rig = Rig::with(&["a", "b"]).await;
    for name in ["one", "two", "three", "four"] {
        rig.create(name, |_| {}).await.unwrap();
        rig.moves(name).await;
    }
    for changefeed in rig.nodes["b"].member.maintainers().keys() {
        rig.directory.pause(changefeed).await.unwrap();
    }
    let waited = until("one has moved", async || rig.nodes["b"].member.maintainers().len() == 1).await;
    assert!((59..=65).contains(&waited.as_secs()), "{waited:?}");
}

#[tokio::test(start_paused = true)]
async fn rolling_restart_gives_no_warning_and_waits_for_no_lease() {
    let mut rig = Rig::with(&["a", "b", "c"]).await;
    rig.create("feed", |_| {}).await.unwrap();
    rig.moves("feed").await;
    for (old, new) in [("a", "a2"), ("b", "b2"), ("c", "c2")] {
        let refusal = rig.directory.drain(&old.into()).await.unwrap_err().to_string();
        assert!(refusal.contains("ErrSchedulerRequestFailed"), "{refusal}");
        rig.directory.resign().await.unwrap();
        let took = until("it is drained", async || rig.directory.drain(&old.into()).await == Ok(0)).await;
        assert!(took < Duration::from_secs(5) && rig.tables_on(old) == 0, "{took:?}");
        let node = rig.nodes.remove(old).unwrap();
        node.stop.cancel();
        node.task.await.unwrap().unwrap();
        assert!(rig.directory.drain(&old.into()).await.unwrap_err().to_string().contains("ErrCaptureNotExist"));
        rig.join(new).await;
        never_warned(&rig, "feed").await;
    }
}

#[tokio::test(start_paused = true)]
async fn node_that_is_stopped_hands_over_its_spans_without_ending_the_term() {
    let mut rig = Rig::with(&["a", "b"]).await;
    rig.create("feed", |_| {}).await.unwrap();
    rig.moves("feed").await;
    let node = rig.nodes.remove("b").unwrap();
    node.stop.cancel();
    node.task.await.unwrap().unwrap();
    never_warned(&rig, "feed").await;
    assert_eq!((rig.tables_on("a"), rig.world.lock().openings.len()), (6, 2));
}

#[tokio::test(start_paused = true)]
async fn changefeed_moves_again_within_two_leases_whichever_node_is_killed() {
    for victim in ["a", "b"] {
        let mut rig = Rig::with(&["a", "b", "c"]).await;
        rig.create("feed", |_| {}).await.unwrap();
        rig.moves("feed").await;
        rig.kill(victim);
        assert!(rig.moves("feed").await < 2 * rig.options.lease);
        never_warned(&rig, "feed").await;
        assert_covered_once(&rig);
    }
}

#[tokio::test(start_paused = true)]
async fn successor_waits_for_a_node_that_may_yet_obey_the_old_maintainer() {
    let mut rig = Rig::with(&["a", "b", "c"]).await;
    rig.create("feed", |_| {}).await.unwrap();
    rig.moves("feed").await;
    rig.world.lock().deaf.insert("b".into());
    // One table waits for its stop, and another for its start.
    let maintainer = rig.nodes["a"].member.maintainer(&id("feed")).unwrap();
    for (from, to) in [("b", "c"), ("c", "b")] {
        let spans = maintainer.spans().await.unwrap();
        let table = spans.iter().find(|span| span.node == Some(from.into())).unwrap().span.table();
        maintainer.move_table(table, to.into()).await.unwrap();
    }
    rig.kill("a");
    until("only the deaf one is left", async || {
        rig.directory.nodes().await.unwrap().0.len() == 2 && rig.tables_on("c") == 0
    })
    .await;
    assert_eq!(rig.world.lock().openings.len(), 3);
    rig.world.lock().deaf.clear();
    rig.moves("feed").await;
    assert_covered_once(&rig);
}

#[tokio::test(start_paused = true)]
async fn every_operation_that_was_half_done_leaves_each_live_table_covered_once() {
    let mut rig = Rig::with(&["a", "b", "c"]).await;
    rig.create("feed", |_| {}).await.unwrap();
    rig.moves("feed").await;
    let maintainer = rig.nodes["a"].member.maintainer(&id("feed")).unwrap();
    let running = async || maintainer.spans().await.unwrap().iter().filter(|span| span.node.is_some()).count();
    maintainer.split_table(TableId(2)).await.unwrap();
    until("it is split", async || running().await == 8).await;

    rig.world.lock().loses_orders = true;
    maintainer.merge_table(TableId(2)).await.unwrap();
    maintainer.split_table(TableId(3)).await.unwrap();
    let elsewhere =
        maintainer.spans().await.unwrap().into_iter().find(|it| it.span.table() == TableId(5)).unwrap().node;
    maintainer.move_table(TableId(4), elsewhere.unwrap()).await.unwrap();
    let truncation = rig.pd.now().await.unwrap();
    rig.world.lock().truncation = Some(truncation);
    until("only the trigger and two tables are left alone", async || running().await == 3).await;

    rig.kill("a");
    rig.world.lock().loses_orders = false;
    rig.moves("feed").await;
    assert_covered_once(&rig);
}

#[tokio::test(start_paused = true)]
async fn node_whose_lease_has_gone_drops_its_work_and_joins_again() {
    let rig = Rig::with(&["a"]).await;
    rig.create("feed", |_| {}).await.unwrap();
    rig.moves("feed").await;
    let lease = rig.store.get("/tidb/cdc/default/__cdc_meta__/capture/a").await.unwrap().unwrap().lease.unwrap();
    rig.store.revoke(lease).await.unwrap();
    until("a term begins", async || rig.world.lock().openings.len() == 2).await;
    never_warned(&rig, "feed").await;
    assert_covered_once(&rig);
}
