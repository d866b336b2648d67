//! Registering, sharing, scanning and releasing, in more detail than the trait promises.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use tiderace_common::mock::{FakeChangeSource, MockChangeFeed, MockChangeSource};
use tiderace_common::{
    Blocker, BlockerKind, ChangeKey, Error, ErrorKind, EventStore, RawChange, ReadProgress, ReaderId, Ts,
};
use tiderace_eventstore::{Options, SegmentStore};

use crate::rig::{Heard, KIB, MIB, Rig, eventually, idle, reader, row, rows};

fn progress(reader: u64, resolved: u64, last_commit: u64) -> ReadProgress {
    ReadProgress::new(ReaderId(reader), Ts(resolved), Ts(last_commit))
}

#[tokio::test(start_paused = true)]
async fn changes_come_once_by_commit_start_kind_and_key() {
    let rig = Rig::new(MIB);
    rig.register(1, 1, 0).await;
    let change = |commit_ts, start_ts, handle, value: &'static str, old_value: &'static str| {
        RawChange::new(Ts(commit_ts), Ts(start_ts), row(1, commit_ts, handle).key, value, old_value)
    };
    let sorted = vec![
        change(10, 2, 9, "new", ""),
        change(10, 9, 8, "", "old"),
        change(10, 9, 7, "new", "old"),
        row(1, 10, 1),
        row(1, 10, 256),
        change(256, 1, 0, "new", ""),
    ];
    rig.source.commit(sorted.iter().rev().chain(&sorted).cloned().collect()).await;
    rig.source.commit(rows(1, [301])).await;
    rig.source.resolve(Ts(300)).await;
    for page_size in [0, 300, usize::MAX] {
        assert_eq!(rig.read(1, 0, 300, page_size).await.unwrap(), sorted);
    }
    assert_eq!(rig.store.disk_usage().written, 0);
}

#[tokio::test(start_paused = true)]
async fn resolved_never_goes_back_and_what_it_covers_is_not_taken_again() {
    let rig = Rig::new(MIB);
    assert_eq!(rig.register(1, 1, 5).await, progress(1, 5, 5));
    rig.source.commit(rows(1, [10])).await;
    for ts in [100, 90, 100] {
        rig.source.resolve(Ts(ts)).await;
    }
    let used = rig.budget.used();
    rig.source.commit(rows(1, [10, 100])).await;
    assert_eq!(rig.budget.used(), used);
    assert_eq!(*rig.heard.calls.lock(), [[progress(1, 100, 10)]]);
    assert_eq!(rig.read(1, 5, 100, MIB).await.unwrap(), rows(1, [10]));
}

#[tokio::test(start_paused = true)]
async fn scan_outside_what_is_held_is_refused() {
    let rig = Rig::new(MIB);
    rig.register(1, 1, 0).await;
    rig.source.commit(rows(1, [10, 20])).await;
    rig.source.resolve(Ts(30)).await;
    rig.release(1, 10).await;
    rig.release(1, 5).await;
    assert_eq!(rig.read(1, 9, 30, MIB).await.unwrap_err().kind(), ErrorKind::Collected);
    assert_eq!(rig.read(1, 10, 31, MIB).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert!(rig.read(2, 10, 30, MIB).await.unwrap_err().is_retryable());
    assert_eq!(rig.read(1, 10, 30, MIB).await.unwrap(), rows(1, [20]));
}

#[tokio::test(start_paused = true)]
async fn slowest_reader_sets_retention_and_a_late_one_gets_its_own_subscription() {
    let rig = Rig::new(MIB);
    rig.register(1, 1, 0).await;
    rig.source.commit(rows(1, [10, 20, 30])).await;
    rig.source.resolve(Ts(40)).await;
    assert_eq!(rig.register(2, 1, 10).await, progress(2, 40, 30));
    rig.release(1, 40).await;
    assert_eq!(rig.source.subscriptions().len(), 1);
    assert_eq!(rig.read(2, 10, 40, MIB).await.unwrap(), rows(1, [20, 30]));

    rig.register(3, 1, 9).await;
    assert_eq!(rig.source.subscriptions().len(), 2);
    assert_eq!(rig.read(3, 9, 40, MIB).await.unwrap(), rows(1, [10, 20, 30]));

    rig.store.unregister(vec![ReaderId(2), ReaderId(3), ReaderId(99)]).await;
    assert_eq!((rig.source.subscriptions().len(), rig.budget.used()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn late_reader_of_an_idle_span_shares_its_subscription() {
    let rig = Rig::new(MIB);
    rig.register(1, 1, 5).await;
    rig.source.resolve(Ts(40)).await;
    rig.release(1, 40).await;
    assert_eq!(rig.register(2, 1, 5).await.resolved, Ts(40));
    assert_eq!(rig.source.subscriptions().len(), 1);
    rig.source.commit(rows(1, [50])).await;
    rig.source.resolve(Ts(60)).await;
    rig.release(1, 60).await;
    assert_eq!(rig.read(2, 5, 60, MIB).await.unwrap(), rows(1, [50]));

    // What was committed before the subscription began is not known.
    rig.register(3, 1, 4).await;
    assert_eq!(rig.source.subscriptions().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn span_does_not_count_as_idle_because_nobody_wanted_its_change() {
    let rig = Rig::new(MIB);
    rig.register(1, 1, 0).await;
    rig.register(2, 1, 100).await;
    rig.store.unregister(vec![ReaderId(1)]).await;
    rig.source.commit(rows(1, [50])).await;
    rig.source.resolve(Ts(120)).await;
    rig.register(3, 1, 20).await;
    assert_eq!(rig.read(3, 20, 120, MIB).await.unwrap(), rows(1, [50]));
}

#[tokio::test(start_paused = true)]
async fn late_reader_joins_the_older_subscription_once_it_has_caught_up() {
    let rig = Rig::new(MIB);
    rig.register(1, 1, 0).await;
    let older = rig.source.subscriptions();
    rig.source.commit(rows(1, [10, 20, 30])).await;
    rig.source.resolve(Ts(40)).await;
    rig.release(1, 20).await;
    rig.register(2, 1, 0).await;
    rig.release(2, 10).await;
    idle().await;
    assert_eq!(rig.source.subscriptions().len(), 2);

    rig.release(2, 20).await;
    eventually(async || rig.source.subscriptions() == older).await;
    rig.source.commit(rows(1, [50])).await;
    rig.source.resolve(Ts(60)).await;
    rig.release(1, 60).await;
    assert!(rig.heard.calls.lock().concat().contains(&progress(2, 60, 50)));
    assert_eq!(rig.read(2, 20, 60, MIB).await.unwrap(), rows(1, [30, 50]));
}

#[tokio::test(start_paused = true)]
async fn readers_that_differ_in_filter_loop_do_not_share() {
    let rig = Rig::new(MIB);
    let mut filtered = reader(2, 1, 0);
    filtered.filter_loop = true;
    rig.store.register(vec![reader(1, 1, 0), filtered], rig.heard.clone()).await.unwrap();
    let mut flags: Vec<_> = rig.source.subscriptions().iter().map(|it| it.filter_loop).collect();
    flags.sort();
    assert_eq!(flags, [false, true]);
}

#[tokio::test(start_paused = true)]
async fn batch_of_resolved_timestamps_is_one_call_for_each_listener() {
    let rig = Rig::new(MIB);
    let ids = rig.register_tables(10_000).await;
    let other = Arc::new(Heard::default());
    rig.store.register(vec![reader(10_000, 7, 0)], other.clone()).await.unwrap();
    rig.consumer.resolved(ids.iter().map(|id| (*id, Ts(9))).collect()).await;
    assert_eq!(rig.heard.calls.lock().iter().map(Vec::len).collect::<Vec<_>>(), [10_000]);
    assert_eq!(*other.calls.lock(), [[progress(10_000, 9, 0)]]);
}

#[tokio::test(start_paused = true)]
async fn late_delivery_for_an_ended_subscription_reaches_no_successor() {
    let rig = Rig::new(MIB);
    let ended = rig.register_tables(1).await[0];
    rig.store.unregister(vec![ReaderId(0)]).await;
    rig.register(1, 0, 0).await;
    rig.consumer.changes(vec![(ended, row(0, 5, 5))]).await;
    rig.consumer.resolved(vec![(ended, Ts(9))]).await;
    assert_eq!((rig.budget.used(), rig.heard.calls.lock().len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn repeated_reader_id_registers_none() {
    let rig = Rig::new(MIB);
    rig.register(1, 1, 0).await;
    let result = rig.store.register(vec![reader(2, 2, 0), reader(1, 3, 0)], rig.heard.clone()).await;
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(rig.source.subscriptions().len(), 1);
    assert!(rig.read(1, 0, 0, MIB).await.is_ok() && rig.read(2, 0, 0, MIB).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn refused_subscription_registers_none() {
    let mut feed = MockChangeFeed::new();
    let mut answers = vec![Ok(()), Err(Error::unavailable("refused"))];
    feed.expect_subscribe().times(2).returning(move |_| answers.pop().unwrap());
    feed.expect_unsubscribe().return_const(());
    let mut source = MockChangeSource::new();
    source.expect_open().return_once(|_| Box::new(feed));
    let dir = tempfile::tempdir().unwrap();
    let store = SegmentStore::open(Arc::new(source), Options::new(dir.path())).unwrap();
    let register = || store.register(vec![reader(1, 1, 0)], Arc::new(Heard::default()));
    assert_eq!(register().await, Err(Error::unavailable("refused")));
    assert_eq!(register().await, Ok(vec![progress(1, 0, 0)]));
}

#[tokio::test(start_paused = true)]
async fn abandoned_registration_still_subscribes() {
    let rig = Rig::new(MIB);
    let mut call = rig.store.register(vec![reader(1, 1, 0)], rig.heard.clone());
    assert!(call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    drop(call);
    eventually(async || rig.source.subscriptions().len() == 1).await;
}

#[tokio::test(start_paused = true)]
async fn upstream_failure_and_blocker_reach_the_reader() {
    let rig = Rig::new(MIB);
    rig.register(1, 1, 0).await;
    let blocker = Blocker::new(BlockerKind::Region, "region 7", Duration::ZERO);
    rig.source.set_blocker(Some(blocker.clone()));
    assert_eq!(rig.store.blocker(ReaderId(1)).await, Some(blocker));
    assert_eq!(rig.store.blocker(ReaderId(2)).await, None);

    let error = Error::new(ErrorKind::Collected, "behind GC");
    rig.source.fail(error.clone()).await;
    assert_eq!(rig.heard.failures.lock().get(&1), Some(&error));
    let after = ChangeKey::after_commit(Ts(0));
    assert_eq!(rig.store.scan(ReaderId(1), after, Ts(0), MIB).await, Err(error));
}

#[tokio::test(start_paused = true)]
async fn opening_removes_old_segments_and_nothing_else() {
    let rig = Rig::new(MIB);
    let [ours, theirs] = ["00000000000000ab.segment", "my.segment"].map(|it| rig.dir.path().join(it));
    for path in [&ours, &theirs] {
        std::fs::write(path, "x").unwrap();
    }
    let open = |dir| SegmentStore::open(Arc::new(FakeChangeSource::default()), Options::new(dir));
    open(rig.dir.path()).unwrap();
    assert!(!ours.exists() && theirs.exists());
    assert!(open(&theirs).err().unwrap().to_string().contains("my.segment"));
}

#[tokio::test(start_paused = true)]
async fn dropping_ends_the_feed_and_the_tasks_and_frees_everything() {
    let rig = Rig::new(64 * KIB);
    rig.register(1, 1, 0).await;
    rig.source.commit(rows(1, 1..1000)).await;
    assert!(!rig.files().is_empty());
    let Rig { store, consumer, source, budget, dir, .. } = rig;
    drop((store, consumer));
    assert!(source.subscriptions().is_empty());
    let metrics = tokio::runtime::Handle::current().metrics();
    eventually(async || {
        (metrics.num_alive_tasks(), budget.used(), dir.path().read_dir().unwrap().count()) == (0, 0, 0)
    })
    .await;
}

#[tokio::test]
async fn store_says_how_much_came_in_and_how_far_the_slowest_subscription_is() {
    let rig = Rig::new(MIB);
    assert_eq!((rig.store.ingested_bytes(), rig.store.lowest_resolved()), (0, None));
    let ids = rig.register_tables(2).await;
    rig.source.commit([rows(0, 2..7), rows(1, 2..7)].concat()).await;
    rig.consumer.resolved(vec![(ids[0], Ts(9)), (ids[1], Ts(7))]).await;
    let payload = 10 * row(0, 2, 2).payload_size() as u64;
    assert!((payload..payload * 3 / 2).contains(&rig.store.ingested_bytes()));
    assert_eq!(rig.store.lowest_resolved(), Some(Ts(7)));
    rig.store.unregister(vec![ReaderId(1)]).await;
    assert_eq!(rig.store.lowest_resolved(), Some(Ts(9)));
}
