use std::time::Duration;

use tiderace_common::Ts;
use tiderace_testbed::unstable::cluster::{ClusterOptions, Mutation, RegionFault};
use tiderace_tikv::unstable::proto::cdcpb::ChangeDataRequest;
use tiderace_tikv::unstable::proto::cdcpb::change_data_request::{Deregister, KvApi, Request};
use tonic::Code;

use crate::wire::{Bed, Feed, Seen, mc, put, until};

fn with_version(mut request: ChangeDataRequest, version: &str) -> ChangeDataRequest {
    request.header.as_mut().unwrap().ticdc_version = version.into();
    request
}

/// Provokes an error, which must be the very next thing on the stream.
async fn assert_nothing_queued(bed: &Bed, feed: &mut Feed) {
    feed.send(ChangeDataRequest { kv_api: KvApi::TxnKv.into(), ..bed.request("a", Ts::ZERO) });
    assert!(feed.error().await.compatibility.is_some());
}

#[tokio::test]
async fn commit_has_no_old_value_and_only_a_short_value() {
    let bed = Bed::new().await;
    bed.commit(&[put("a", "old")]).await;
    let mut feed = bed.follow("a").await;
    bed.commit(&[put("a", "new")]).await;
    bed.commit(&[Mutation::delete("a")]).await;
    let expected = ["Prewrite Put a=new/old", "Commit Put a=new/", "Prewrite Delete a=/new", "Commit Delete a=/"];
    assert_eq!(feed.drain(&bed.cluster).await, expected);
    for (length, in_commit) in [(255, 255), (256, 0)] {
        bed.commit(&[Mutation::put("a", vec![1; length])]).await;
        assert_eq!([feed.row().await.value.len(), feed.row().await.value.len()], [length, in_commit]);
    }
}

#[tokio::test]
async fn each_kind_of_transaction_has_its_rows() {
    let bed = Bed::new().await;
    let mut feed = bed.follow("a").await;
    bed.cluster.begin().commit_one_phase(&[put("a", "1")]).unwrap();
    assert_eq!(feed.drain(&bed.cluster).await, ["Committed Put a=1/"]);

    let mut txn = bed.cluster.begin();
    txn.lock_pessimistic(&["a".into()]).unwrap();
    txn.prewrite(&[put("a", "2")]).unwrap();
    txn.heartbeat(Duration::from_secs(60)).unwrap();
    txn.rollback().unwrap();
    assert_eq!(feed.drain(&bed.cluster).await, ["Prewrite Put a=2/1", "Prewrite Put a=2/1", "Rollback Unknown a=/"]);

    let mut txn = bed.cluster.begin();
    txn.prewrite_lock_only(&["a".into()]).unwrap();
    txn.commit().unwrap();
    assert_eq!(feed.drain(&bed.cluster).await, ["Unknown Unknown =/"]);

    let mut txn = bed.cluster.begin();
    txn.flush(&[put("a", "3")]).unwrap();
    txn.flush(&[Mutation::delete("a")]).unwrap();
    txn.commit().unwrap();
    assert_eq!([feed.row().await.generation, feed.row().await.generation], [1, 2]);
    assert_eq!(feed.drain(&bed.cluster).await, ["Commit Delete a=/"]);
}

#[tokio::test]
async fn txn_source_filters_rows_but_not_snapshots() {
    let bed = Bed::new().await;
    let mut all = bed.follow("a").await;
    bed.cluster.backfill(vec![put("a", "filled")]).await.unwrap();
    bed.cluster.begin().with_source(1).commit_one_phase(&[put("b", "looped")]).unwrap();
    assert_eq!(all.drain(&bed.cluster).await, ["Committed Put b=looped/"]);
    assert_eq!(bed.get("a", bed.cluster.now()).await.value, "filled");
    let mut filtered = bed.open(1);
    filtered.send(ChangeDataRequest { filter_loop: true, ..bed.request("a", Ts::ZERO) });
    assert_eq!(filtered.scan().await, []);
    bed.cluster.begin().with_source(1).commit_one_phase(&[put("b", "again")]).unwrap();
    bed.cluster.begin().commit_one_phase(&[put("a", "user")]).unwrap();
    assert_eq!(filtered.drain(&bed.cluster).await, ["Committed Put a=user/filled"]);
}

#[tokio::test]
async fn only_data_locks_in_range_hold_the_resolved_ts() {
    let bed = Bed::new().await;
    let mut feed = bed.open(1);
    feed.send(ChangeDataRequest { start_key: mc("a"), end_key: mc("c"), ..bed.request("a", Ts::ZERO) });
    feed.scan().await;
    bed.cluster.begin().prewrite(&[put("c", "outside")]).unwrap();
    bed.cluster.begin().lock_pessimistic(&["a".into()]).unwrap();
    let mut txn = bed.cluster.begin();
    txn.prewrite(&[put("b", "1")]).unwrap();
    bed.cluster.advance_resolved_ts();
    assert_eq!(feed.row().await.key, "b");
    assert_eq!(feed.resolved().await.ts, txn.start_ts().0);
    let commit_ts = txn.commit().unwrap();
    bed.cluster.advance_resolved_ts();
    assert_eq!(feed.row().await.commit_ts, commit_ts.0);
    let resolved = feed.resolved().await.ts;
    assert!(resolved > commit_ts.0);
    bed.cluster.regress_resolved_ts();
    bed.cluster.advance_resolved_ts();
    assert!(feed.resolved().await.ts < resolved);
}

#[tokio::test]
async fn resolved_ts_comes_in_groups_that_report_their_minimum() {
    let bed = Bed::with(ClusterOptions { stores: 1, ..Bed::options() }).await;
    (1..50).for_each(|key| bed.cluster.split_at([key]));
    let mut txn = bed.cluster.begin();
    txn.prewrite(&[Mutation::put(vec![20], "1")]).unwrap();
    let mut feed = bed.open(1);
    for key in 0..50 {
        feed.send(bed.request([key], Ts::ZERO));
        feed.scan().await;
    }
    bed.cluster.advance_resolved_ts();
    for (size, held) in [(8, true), (32, false), (10, false)] {
        let group = feed.resolved().await;
        assert_eq!((group.regions.len(), group.ts == txn.start_ts().0, group.request_id), (size, held, 1));
    }
}

#[tokio::test]
async fn method_and_version_decide_the_form_of_resolved_ts() {
    let bed = Bed::new().await;
    let follow = async |features, version| {
        let mut feed = bed.open_with(1, features);
        feed.send(with_version(bed.request("a", Ts::ZERO), version));
        feed.scan().await;
        bed.cluster.advance_resolved_ts();
        feed
    };
    assert_eq!(follow(None, "4.0.8").await.resolved().await.request_id, 0);
    assert!(matches!(follow(None, "4.0.7").await.next().await, Seen::RegionResolved(1..)));
    assert_nothing_queued(&bed, &mut follow(Some("stream-multiplexing"), "v9.0.0").await).await;
    for features in ["", "stream-multiplexing,other"] {
        let ended = bed.open_with(1, Some(features)).next().await;
        assert!(matches!(ended, Seen::End(Some(status)) if status.code() == Code::Unimplemented));
    }
}

#[tokio::test]
async fn bad_registrations_are_refused() {
    let bed = Bed::new().await;
    let good = bed.request("z", Ts::ZERO);
    let mut follower = bed.open(2);
    follower.send(good.clone());
    assert_eq!(follower.error().await.not_leader.unwrap().leader.unwrap().store_id, 1);
    let mut feed = bed.follow("z").await;
    feed.send(good.clone());
    assert!(feed.error().await.duplicate_request.is_some());
    feed.send(ChangeDataRequest { request_id: 2, region_epoch: None, ..good.clone() });
    assert!(feed.error().await.epoch_not_match.is_some());
    feed.send(ChangeDataRequest { region_id: 999, ..good.clone() });
    assert!(feed.error().await.region_not_found.is_some());
    feed.send(ChangeDataRequest { header: None, ..good });
    assert!(feed.error().await.cluster_id_mismatch.is_some());
    assert_eq!(bed.cluster.subscriptions(), 1);
}

#[tokio::test]
async fn deregistering_answers_once_for_each_removed_region() {
    let bed = Bed::with(ClusterOptions { stores: 1, ..Bed::options() }).await;
    bed.cluster.split_at("m");
    let mut feed = bed.follow("a").await;
    for request_id in [1, 2] {
        feed.send(ChangeDataRequest { request_id, ..bed.request("z", Ts::ZERO) });
        feed.scan().await;
    }
    let all_of_one =
        ChangeDataRequest { request_id: 1, request: Some(Request::Deregister(Deregister {})), ..Default::default() };
    feed.send(all_of_one.clone());
    feed.send(all_of_one);
    assert!(feed.error().await.region_not_found.is_some() && feed.error().await.region_not_found.is_some());
    assert_nothing_queued(&bed, &mut feed).await;
    assert_eq!(bed.cluster.subscriptions(), 1);
    feed.requests = None;
    assert!(matches!(feed.next().await, Seen::End(None)));
    assert_eq!(bed.cluster.subscriptions(), 0);
}

#[tokio::test]
async fn region_changes_end_subscriptions() {
    let bed = Bed::new().await;
    let mut feed = bed.follow("a").await;
    bed.cluster.split_at("m");
    assert!(feed.error().await.epoch_not_match.is_some());
    let (mut left, mut right) = (bed.follow("a").await, bed.follow("z").await);
    bed.cluster.merge_at("m");
    assert_eq!(left.error().await.epoch_not_match.unwrap().current_regions, []);
    assert!(right.error().await.region_not_found.is_some());
    let mut feed = bed.follow("a").await;
    let leader = bed.cluster.move_leader("a");
    assert_eq!(feed.error().await.not_leader.unwrap().leader.unwrap().store_id, leader);
    for fault in RegionFault::RETRYABLE {
        let mut feed = bed.follow("a").await;
        assert_eq!(bed.cluster.fail_subscriptions("a", fault), 1);
        assert_eq!(feed.error().await == Default::default(), fault == RegionFault::Unknown);
    }
    let mut feed = bed.follow("a").await;
    bed.cluster.drop_streams(leader);
    assert!(matches!(feed.next().await, Seen::End(Some(status)) if status.code() == Code::Unavailable));
    assert_eq!(bed.cluster.subscriptions(), 0);
}

#[tokio::test]
async fn silent_subscription_gets_nothing_but_a_new_one_works() {
    let bed = Bed::new().await;
    let mut feed = bed.follow("a").await;
    assert_eq!(bed.cluster.silence("a"), 1);
    bed.commit(&[put("a", "1")]).await;
    bed.cluster.advance_resolved_ts();
    assert_nothing_queued(&bed, &mut feed).await;
    feed.send(ChangeDataRequest { request_id: 2, ..bed.request("a", Ts::ZERO) });
    assert_eq!(feed.scan().await.len(), 1);
    drop(feed);
    until(|| bed.cluster.subscriptions() == 0).await;
}

#[tokio::test]
async fn full_quota_gives_congested_and_recovers() {
    let bed = Bed::with(ClusterOptions { memory_quota: 1500, ..Bed::options() }).await;
    let mut feed = bed.follow("a").await;
    // Nothing awaits between the two, so the server has no chance to send the first.
    for key in ["a", "b"] {
        bed.cluster.begin().commit_one_phase(&[Mutation::put(key, vec![0; 1000])]).unwrap();
    }
    assert_eq!(feed.row().await.key, "a");
    assert!(feed.error().await.congested.is_some());
    feed.send(bed.request("a", Ts::ZERO));
    assert_eq!(feed.scan().await.len(), 2);
    bed.cluster.begin().commit_one_phase(&[Mutation::put("c", vec![0; 1000])]).unwrap();
    assert_eq!(feed.row().await.key, "c");
}
