use std::collections::BTreeSet;

use tiderace_common::{ActionType, BlockerKind};
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions, Mutation};
use tiderace_testbed::unstable::tidb::{self, Tidb, TidbOptions};

use super::*;
use crate::{ErrorKind, FeedState};

#[tokio::test]
async fn changes_of_a_table_come_typed_and_in_order_without_any_acknowledgement() {
    let Rig { testbed, item, .. } = &Rig::start().await;
    let dir = TempDir::new().unwrap();
    testbed.create_table(&table("unwanted")).await.unwrap();
    let options = Options::new([testbed.pd_url()], dir.path()).with_tables(["shop.item"]);
    let mut changes = Changes::start(options).await.unwrap();
    let (row, new) = (|id: i64, state: &str| [id.into(), state.into()], Transaction::new);
    let commits = [
        testbed.commit(new().insert(item, row(1, "new")).insert(&table("unwanted"), row(9, "new"))).await,
        testbed.commit(new().update(item, row(1, "new"), row(1, "paid"))).await,
        testbed.commit(new().update(item, row(1, "paid"), row(2, "paid"))).await,
        testbed.commit(new().delete(item, row(2, "paid"))).await,
        testbed.add_column(item, "extra", "int").await,
        testbed.truncate_table(item).await,
        testbed.commit(new().insert(item, [3.into(), "new".into(), 7.into()])).await,
    ];

    let taken = take(&mut changes, 8).await;
    let expected =
        ["+1 new", "1 new > 1 paid", "-1 paid", "+2 paid", "-2 paid", "ALTER TABLE", "TRUNCATE TABLE", "+3 new 7"];
    assert_eq!(taken.iter().map(describe).collect::<Vec<_>>(), expected);
    assert!(taken.iter().map(Change::commit_ts).eq([0, 1, 2, 2, 3, 4, 5, 6].map(|nth| commits[nth].clone().unwrap())));
    assert!(taken.iter().all(|change| change.table().to_string() == "`shop`.`item`"));
    assert!(matches!(taken[6].operation(), Operation::Ddl { action: ActionType::TRUNCATE_TABLE, .. }));
    assert_eq!(taken[1].before().unwrap().get("state"), Ok("new"));
}

#[tokio::test]
async fn restart_resumes_after_the_last_transaction_that_was_acknowledged_whole() {
    let rig = Rig::start().await;
    rig.testbed.create_table(&table("idle")).await.unwrap();
    let mut changes = rig.changes().await;
    rig.insert(&rig.item, [1]).await;
    let second = rig.insert(&rig.item, [2, 3]).await;
    rig.insert(&rig.item, [4]).await;
    take(&mut changes, 3).await[1].ack();
    assert_eq!(changes.close().await, Ok(second.prev()));

    let mut changes = rig.changes().await;
    let taken = take(&mut changes, 3).await;
    assert_eq!(ids(&taken), [2, 3, 4]);
    taken[2].ack();
    changes.close().await.unwrap();
    rig.insert(&rig.item, [5]).await;
    assert_eq!(ids(&take(&mut rig.changes().await, 1).await), [5]);
}

#[tokio::test]
async fn dropped_stream_saves_what_was_acknowledged_and_no_more() {
    let rig = Rig::start().await;
    let options = rig.options().with_checkpoint_interval(Duration::from_secs(3600));
    let mut changes = Changes::start(options).await.unwrap();
    rig.insert(&rig.item, [1]).await;
    rig.insert(&rig.item, [2]).await;
    take(&mut changes, 2).await[0].ack();
    drop(changes);
    for _ in 0..2 {
        assert_eq!(ids(&take(&mut rig.changes().await, 1).await), [2]);
    }
}

/// Takes changes until all that are `owed` have come, acknowledges five of those, and waits for that to be saved.
/// Returns the stream, still open, and the ids that it acknowledged.
async fn take_all_and_acknowledge_some(options: Options, owed: BTreeSet<i64>) -> (Changes, Vec<i64>) {
    let (mut changes, mut taken) = (Changes::start(options).await.unwrap(), Vec::new());
    while !owed.is_subset(&ids(&taken).into_iter().collect()) {
        taken.extend(take(&mut changes, 1).await);
    }
    let last = ids(&taken).iter().enumerate().filter(|(_, id)| owed.contains(id)).take(5).last().unwrap().0;
    taken[last].ack();
    if let Some(lowest) = taken[last + 1..].iter().map(Change::commit_ts).min() {
        until(|| changes.status().checkpoint >= lowest.prev()).await;
    }
    (changes, ids(&taken[..=last]))
}

#[tokio::test]
async fn crashes_lose_no_change_that_was_only_taken() {
    let (rig, other) = (Rig::start().await, table("other"));
    rig.testbed.create_table(&other).await.unwrap();
    let options = rig.options().with_start_ts(rig.testbed.now());
    for (first, table) in (0..24).step_by(2).zip([&rig.item, &other].into_iter().cycle()) {
        rig.insert(table, [first, first + 1]).await;
    }
    let mut owed: BTreeSet<i64> = (0..24).collect();
    while !owed.is_empty() {
        let life = take_all_and_acknowledge_some(options.clone(), owed.clone());
        // This runtime's tasks run only within `block_on`, so the stream gets no chance to wind down.
        let crash = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(life).1;
        let acknowledged = tokio::task::spawn_blocking(crash).await.unwrap();
        owed.retain(|id| !acknowledged.contains(id));
    }
}

#[tokio::test]
async fn batches_larger_than_the_quota_are_acknowledged_even_after_the_end() {
    let rig = Rig::start().await;
    let start = rig.testbed.now();
    for first in (0..5000).step_by(500) {
        rig.insert(&rig.item, first..first + 500).await;
    }
    let (end, config) = (rig.testbed.now(), "memory-quota = 16384".parse().unwrap());
    rig.insert(&rig.item, [5000]).await;
    let options = rig.options().with_start_ts(start).with_target_ts(end).with_config(config);
    let mut changes = Changes::start(options.clone()).await.unwrap();
    let (mut batches, mut seen) = (changes.by_ref().try_chunks(3000), Vec::new());
    while let Some(batch) = in_time(batches.try_next()).await.unwrap() {
        seen.extend(ids(&batch));
        batch.last().unwrap().ack();
    }
    assert!(seen.into_iter().eq(0..5000));
    assert_eq!(changes.status().state, FeedState::Finished);
    assert_eq!(changes.close().await, Ok(end));
    assert!(take(&mut Changes::start(options).await.unwrap(), 1).await.is_empty());
}

#[tokio::test]
async fn snapshot_is_repeated_until_it_is_acknowledged_and_then_never() {
    let rig = Rig::start().await;
    rig.insert(&rig.item, [1, 2]).await;
    let options = rig.options().with_initial_snapshot(true);
    Changes::start(options.clone()).await.unwrap().close().await.unwrap();
    rig.insert(&rig.item, [3]).await;
    let all = ["CREATE DATABASE", "CREATE TABLE", "=1 new", "=2 new", "+3 new"];
    // Each round takes all that is left, and acknowledges so many of it.
    for (expected, acknowledged) in [(&all[..], 0), (&all[..], 3), (&all[2..], 2), (&all[4..], 1)] {
        let mut changes = Changes::start(options.clone()).await.unwrap();
        let taken = take(&mut changes, expected.len()).await;
        assert_eq!(taken.iter().map(describe).collect::<Vec<_>>(), expected);
        taken[..acknowledged].iter().for_each(Change::ack);
        changes.close().await.unwrap();
    }
}

#[tokio::test]
async fn reader_that_does_not_acknowledge_is_named_until_it_does() {
    let rig = Rig::start().await;
    let mut changes = rig.changes().await;
    let commit = rig.insert(&rig.item, [1]).await;
    let taken = take(&mut changes, 1).await;
    until(|| changes.status().blocker.is_some_and(|blocker| blocker.kind == BlockerKind::Sink)).await;
    let status = changes.status();
    let what = format!("the stream's reader to take and acknowledge a change committed at {commit}");
    assert_eq!(status.blocker.unwrap().what, what);
    assert!(status.checkpoint < commit && status.lag > Duration::from_secs(4), "{:?}", status.lag);
    taken[0].ack();
    until(|| changes.status().checkpoint >= commit && changes.status().blocker.is_none()).await;
}

/// An upstream whose GC and stored bytes can be reached, with one row in `shop.item` after the returned ts.
async fn bare_upstream() -> (Tidb, Ts, Ts) {
    let cluster = Cluster::start(ClusterOptions { resolved_ts_interval: PACE, ..ClusterOptions::default() });
    let tidb = Tidb::bootstrap(cluster.await.unwrap(), TidbOptions::default()).await.unwrap();
    let (name, id) = (tidb::TableName::new("shop", "item"), tidb::Column::new("id", "bigint").unwrap());
    tidb.create_database("shop").await.unwrap();
    let create = tidb::Ddl::CreateTable(name.clone(), tidb::Table::new(vec![id]).with_primary_key(&["id"]));
    tidb.execute("CREATE TABLE item (id BIGINT PRIMARY KEY)", create).await.unwrap();
    let start = tidb.cluster().now();
    let commit = tidb.commit(tidb::Transaction::default().insert(&name, vec![1.into()])).await.unwrap();
    (tidb, start, commit)
}

#[tokio::test]
async fn gc_is_held_for_a_change_that_was_only_taken_even_at_the_target() {
    let ((tidb, start, commit), dir) = (bare_upstream().await, TempDir::new().unwrap());
    let options = Options::new([tidb.cluster().pd_url()], dir.path()).with_checkpoint_interval(PACE);
    let options = options.with_start_ts(start).with_target_ts(tidb.cluster().now());
    for acknowledges in [false, true] {
        let mut changes = Changes::start(options.clone()).await.unwrap();
        let taken = take(&mut changes, 2).await;
        assert_eq!(ids(&taken), [1]);
        taken.iter().filter(|_| acknowledges).for_each(Change::ack);
        changes.close().await.unwrap();
        assert_eq!(tidb.cluster().advance_gc(tidb.cluster().now()) > commit, acknowledges);
    }
}

#[tokio::test]
async fn failure_is_the_last_item() {
    let ((tidb, start, commit), dir) = (bare_upstream().await, TempDir::new().unwrap());
    let options = Options::new([tidb.cluster().pd_url()], dir.path()).with_checkpoint_interval(PACE);
    let mut changes = Changes::start(options.with_start_ts(start)).await.unwrap();
    take(&mut changes, 1).await[0].ack();
    until(|| changes.status().checkpoint >= commit).await;
    let table = tidb.table(&tidb::TableName::new("shop", "item")).await.unwrap().id;
    let key = tiderace_common::codec::record_key(table, tiderace_common::codec::Handle::Int(2));
    let broken = tidb.cluster().commit(vec![Mutation::put(key, vec![0x80, 0, 0xff, 0xff, 0, 0])]).await.unwrap();

    let error = in_time(changes.try_next()).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Corrupt && error.to_string().contains("`shop`.`item`"), "{error}");
    assert!(in_time(changes.next()).await.is_none());
    assert!(matches!(changes.status().state, FeedState::Failed(_)));
    assert!((commit..broken).contains(&changes.close().await.unwrap()));
}

#[tokio::test]
async fn wrong_options_are_refused_at_the_start() {
    let rig = Rig::start().await;
    for (options, words) in [
        (rig.options().with_tables([""; 0]), "tables has no rule"),
        (rig.options().with_tables(["shop"]), "ErrFilterRuleInvalid"),
        (rig.options().with_memory_budget(512), "at least 16 MiB"),
        (rig.options().with_gc_ttl(Duration::ZERO), "gc_ttl"),
        (rig.options().with_start_ts(Ts::MAX), "in the future"),
        (rig.options().with_target_ts(Ts(1)), "is not above the start ts"),
    ] {
        let error = Changes::start(options).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn snapshot_progress_of_a_newer_release_is_refused_and_left_as_it_is() {
    let rig = Rig::start().await;
    let directory = tiderace_cluster::DataDir::open(rig.dir.path()).unwrap();
    let newer = Some(serde_json::json!({"version": 2}));
    directory.create(&"stream".parse().unwrap(), rig.testbed.now(), newer).await.unwrap();
    drop(directory);
    let saved = || std::fs::read(rig.dir.path().join("checkpoint.json")).unwrap();
    let (before, error) = (saved(), Changes::start(rig.options()).await.unwrap_err().to_string());
    assert!(error.starts_with("changefeed stream: ") && error.contains("format 2"), "{error}");
    assert_eq!(saved(), before);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn stream_and_its_changes_move_between_tasks() {
    let rig = Rig::start().await;
    let changes = tokio::spawn(Changes::start(rig.options())).await.unwrap().unwrap();
    let commit = rig.insert(&rig.item, [1]).await;
    let (change, changes) = in_time(tokio::spawn(changes.into_future())).await.unwrap();
    tokio::spawn(async { change.unwrap().unwrap().ack() }).await.unwrap();
    assert!(tokio::spawn(changes.close()).await.unwrap().unwrap() >= commit);
}
