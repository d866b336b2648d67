//! The change feed, through everything that happens to regions and streams.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{BlockerKind, ErrorKind, KeyRange, Span, Subscription, SubscriptionId, TableId};
use tiderace_testbed::unstable::cluster::{ClusterOptions, Mutation, RegionFault};
use tiderace_tikv::{Options, Setback};

use crate::rig::{HOUR, Recorder, Rig, cluster_options, key, puts, span, timeouts, until, value};

fn impatient(options: Options) -> Options {
    let mut timeouts = timeouts();
    (timeouts.silence, timeouts.initial_scan) = (Duration::from_millis(400), Duration::from_millis(400));
    options.with_timeouts(timeouts)
}

#[tokio::test]
async fn history_above_the_start_and_live_changes_arrive_with_old_values() {
    let mut rig = Rig::new().await;
    let from = rig.commit(puts(1, 0..4, "before")).await;
    rig.commit(puts(1, 2..6, "scanned")).await;
    rig.cluster.commit(puts(2, 0..4, "another table")).await.unwrap();
    rig.subscribe_from(from, [1]).await;
    rig.verify().await;
    rig.commit(vec![Mutation::delete(key(1, 0)), Mutation::put(key(1, 1), "short")]).await;
    rig.verify().await;
}

#[tokio::test]
async fn open_transaction_survives_splits_merges_leader_moves_and_dropped_streams() {
    let mut rig = Rig::new().await;
    rig.subscribe([1, 2]).await;
    let upheavals: [fn(&Rig); 7] = [
        |rig| rig.cluster.split_at(key(1, 5)),
        |rig| rig.cluster.split_at(key(2, 5)),
        |rig| assert_ne!(rig.cluster.move_leader(key(1, 7)), 0),
        |rig| assert_ne!((1..=3).map(|store| rig.cluster.drop_streams(store)).sum::<usize>(), 0),
        |rig| rig.cluster.regress_resolved_ts(),
        |rig| assert!(rig.cluster.merge_at(key(1, 5))),
        |rig| assert!(rig.cluster.merge_at(key(2, 5))),
    ];
    for (round, upheaval) in upheavals.into_iter().enumerate() {
        let mutations = [1, 2].map(|table| puts(table, 0..10, &round.to_string())).concat();
        let mut open = rig.cluster.begin().with_ttl(HOUR);
        open.prewrite(&mutations).unwrap();
        rig.blocked_by(1, BlockerKind::Lock, &open.start_ts().to_string()).await;
        upheaval(&rig);
        rig.expect(open.commit().unwrap(), &mutations);
        rig.verify().await;
    }
    rig.await_registrations(2).await;
}

#[tokio::test]
async fn any_history_of_splits_and_merges_across_tables_leaves_them_covered() {
    let mut rig = Rig::new().await;
    rig.subscribe(1..=4).await;
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..60 {
        let table = random.u64(1..=4);
        let bounds = span(table).range();
        let place = [bounds.start.slice(..9), bounds.start, key(table, 2), bounds.end][random.usize(..4)].clone();
        if random.bool() {
            rig.cluster.split_at(place);
        } else {
            rig.cluster.merge_at(place);
        }
        rig.commit((1..=4).flat_map(|table| puts(table, 0..4, &round.to_string())).collect()).await;
        if random.u8(..4) == 0 {
            rig.verify().await;
        }
    }
    while rig.cluster.merge_at(key(4, 9)) {}
    rig.verify().await;
    rig.await_registrations(4).await;
}

#[tokio::test]
async fn resolved_ts_stays_when_a_merge_or_a_new_leader_reports_an_older_lock() {
    let upheavals: [fn(&Rig); 2] =
        [|rig| assert!(rig.cluster.merge_at(key(1, 5))), |rig| assert_ne!(rig.cluster.move_leader(key(1, 5)), 0)];
    for upheaval in upheavals {
        let mut rig = Rig::new().await;
        rig.cluster.split_at(key(1, 5));
        rig.subscribe([1]).await;
        let mut old = rig.cluster.begin().with_ttl(HOUR);
        rig.verify().await;
        assert!(old.start_ts() < rig.resolved(1));
        let late = puts(1, 5..8, "begun long ago");
        old.prewrite(&late).unwrap();
        upheaval(&rig);
        rig.blocked_by(1, BlockerKind::Lock, &old.start_ts().to_string()).await;
        rig.expect(old.commit().unwrap(), &late);
        rig.verify().await;
        assert_eq!(rig.recorder.delivered.lock().regressions, 0);
    }
}

#[tokio::test]
async fn every_passing_region_error_is_ridden_out() {
    let mut rig = Rig::new().await;
    rig.subscribe([1]).await;
    rig.verify().await;
    for fault in RegionFault::RETRYABLE.into_iter().chain([RegionFault::DuplicateRequest]) {
        assert_eq!(rig.cluster.fail_subscriptions(key(1, 0), fault), 1);
        rig.commit(puts(1, 0..3, &format!("{fault:?}"))).await;
        rig.verify().await;
        rig.await_registrations(1).await;
    }
    let counted: Vec<_> = rig.client.setbacks().into_iter().filter(|(_, count)| *count > 0).collect();
    let expected = {
        use Setback::*;
        [
            (NotLeader, 2),
            (EpochNotMatch, 1),
            (RegionNotFound, 2),
            (DuplicateRequest, 1),
            (Busy, 1),
            (Congested, 1),
            (Other, 1),
        ]
    };
    assert_eq!(counted, expected);
}

#[tokio::test]
async fn lasting_refusal_fails_the_subscription_once_and_ends_all_its_regions() {
    for fault in [RegionFault::Compatibility, RegionFault::ClusterIdMismatch] {
        let mut rig = Rig::new().await;
        rig.cluster.split_at(key(1, 5));
        rig.subscribe([1]).await;
        rig.verify().await;
        rig.cluster.fail_subscriptions(key(1, 0), fault);
        rig.await_registrations(0).await;
        assert_eq!(rig.feed.blocker(SubscriptionId(1)).await, None);
        let failures = rig.recorder.delivered.lock().failures.clone();
        assert!(matches!(&failures[..], [(SubscriptionId(1), error)] if !error.is_retryable()), "{failures:?}");
    }
}

#[tokio::test]
async fn commits_and_rollbacks_that_overtake_the_scan_are_matched() {
    let mut rig = Rig::new().await;
    let (mut kept, mut undone) = (rig.cluster.begin().with_ttl(HOUR), rig.cluster.begin().with_ttl(HOUR));
    kept.flush(&puts(1, 0..4, "first flush")).unwrap();
    undone.prewrite(&puts(1, 4..8, "undone")).unwrap();
    rig.cluster.hold_scans(true);
    rig.subscribe([1]).await;
    rig.await_registrations(1).await;
    rig.blocked_by(1, BlockerKind::Region, "to finish its scan").await;

    let last = [puts(1, 0..2, "second flush"), vec![Mutation::delete(key(1, 2))]].concat();
    kept.flush(&last).unwrap();
    rig.expect(kept.commit().unwrap(), &[last, puts(1, 3..4, "first flush")].concat());
    undone.rollback().unwrap();
    rig.cluster.hold_scans(false);
    rig.verify().await;
}

#[tokio::test]
async fn silent_region_is_subscribed_again_while_its_neighbours_advance() {
    let mut rig = Rig::with(ClusterOptions { stores: 1, ..cluster_options() }, impatient).await;
    rig.cluster.split_at(key(1, 5));
    rig.subscribe([1]).await;
    rig.verify().await;
    assert_eq!(rig.cluster.silence(key(1, 0)), 1);
    rig.commit(puts(1, 0..10, "unheard")).await;
    rig.verify().await;
    rig.await_registrations(2).await;
}

#[tokio::test]
async fn scans_are_capped_per_store_and_all_get_their_turn() {
    let one_store = ClusterOptions { stores: 1, ..cluster_options() };
    let mut rig = Rig::with(one_store, |options| options.with_scans_per_store(NonZeroUsize::new(3).unwrap())).await;
    rig.cluster.hold_scans(true);
    rig.subscribe(1..=2000).await;
    rig.blocked_by(2000, BlockerKind::Region, "on store 1 to start its scan").await;
    rig.await_registrations(3).await;
    rig.commit(puts(2000, 0..2, "last in line")).await;
    rig.cluster.hold_scans(false);
    rig.verify().await;
}

#[tokio::test]
async fn known_regions_need_no_pd() {
    let mut rig = Rig::new().await;
    rig.subscribe([1]).await;
    rig.verify().await;
    rig.cluster.depose_pd_leader();
    rig.subscribe(2..=100).await;
    rig.await_registrations(100).await;
}

#[tokio::test]
async fn hole_and_leaderless_region_in_pd_are_named_and_waited_out() {
    let mut rig = Rig::new().await;
    rig.subscribe([1]).await;
    rig.verify().await;
    rig.cluster.pause_heartbeats();
    rig.cluster.split_at(key(1, 5));
    rig.cluster.heartbeat(key(1, 5));
    rig.commit(puts(1, 0..10, "in a hole")).await;
    rig.blocked_by(1, BlockerKind::Pd, "no region at key").await;
    rig.cluster.resume_heartbeats();
    rig.verify().await;

    rig.cluster.forget_leader(key(1, 0));
    rig.cluster.fail_subscriptions(key(1, 0), RegionFault::NotLeaderWithoutHint);
    rig.blocked_by(1, BlockerKind::Pd, "no leader of region").await;
    rig.cluster.resume_heartbeats();
    rig.verify().await;
}

#[tokio::test]
async fn message_above_grpcs_default_limit_arrives() {
    let mut rig = Rig::new().await;
    rig.subscribe([1]).await;
    rig.verify().await;
    rig.commit(vec![Mutation::put(key(1, 0), vec![7; 20 << 20])]).await;
    rig.verify().await;
}

#[tokio::test]
async fn waiting_consumer_is_named_and_holds_up_only_its_own_feed() {
    let mut rig = Rig::new().await;
    let held = Arc::new(Recorder::default());
    let _closed = held.gate.write().await;
    let other = rig.client.change_source().open(held.clone());
    other.subscribe(vec![Subscription::new(SubscriptionId(1), span(1), rig.cluster.now())]).await.unwrap();
    rig.subscribe([1]).await;
    rig.commit(puts(1, 0..3, "both")).await;
    until("the consumer named", async || {
        other.blocker(SubscriptionId(1)).await.filter(|blocker| blocker.kind == BlockerKind::Backlog)
    })
    .await;
    rig.verify().await;
}

#[tokio::test]
async fn part_of_a_table_with_the_loop_filter_gets_only_its_own_rows() {
    let mut rig = Rig::new().await;
    let part = Span::part(TableId(1), KeyRange::new(key(1, 2), key(1, 4)));
    let mut subscription = Subscription::new(SubscriptionId(1), part, rig.cluster.now());
    subscription.filter_loop = true;
    rig.feed.subscribe(vec![subscription]).await.unwrap();
    rig.expect(rig.cluster.commit(puts(1, 0..6, "local")).await.unwrap(), &puts(1, 2..4, "local"));
    let replicated = rig.cluster.begin().with_source(1).commit_one_phase(&puts(1, 2..4, "looped")).unwrap();
    until("the part catch up", async || (rig.resolved(1) >= replicated).then_some(())).await;
    rig.verify().await;
}

#[tokio::test]
async fn unsubscribing_and_dropping_the_feed_release_the_stores() {
    let mut rig = Rig::new().await;
    rig.subscribe(1..=3).await;
    rig.await_registrations(3).await;
    let again = Subscription::new(SubscriptionId(3), span(3), rig.cluster.now());
    assert_eq!(rig.feed.subscribe(vec![again]).await.unwrap_err().kind(), ErrorKind::Invalid);
    rig.feed.unsubscribe(vec![SubscriptionId(2), SubscriptionId(99)]).await;
    rig.await_registrations(2).await;
    rig.feed = rig.client.change_source().open(rig.recorder.clone());
    rig.await_registrations(0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn hostile_cluster_loses_nothing() {
    for seed in 0..2 {
        let hostile = ClusterOptions { chaos: Some(seed), chaos_tick: Duration::from_millis(20), ..cluster_options() };
        // The second run spills every row that waits.
        let memory = tiderace_common::MemoryBudget::new(if seed == 0 { 256 << 20 } else { 0 });
        let mut rig = Rig::with(hostile, |options| impatient(options).with_memory(memory)).await;
        let from = rig.cluster.now();
        assert!(rig.client.pd().update_service_safe_point("test", HOUR, from).await.unwrap() <= from);
        rig.subscribe_from(from, 1..=4).await;
        let mut random = fastrand::Rng::with_seed(seed);
        for round in 0..600 {
            let (table, first) = (random.u64(1..=4), random.u32(..200));
            let change = |row| Mutation { key: key(table, row), value: (random.u8(..5) > 0).then(|| value(round)) };
            rig.commit((first..first + 4).map(change).collect()).await;
            if round % 30 == 0 {
                rig.verify().await;
            }
        }
        rig.verify().await;
    }
}
