use std::time::Duration;

use tiderace_common::Ts;
use tiderace_testbed::unstable::cluster::{ClusterOptions, GcSemantics, Mutation};
use tiderace_tikv::unstable::proto::pdpb;
use tonic::{Code, Status};

use crate::wire::{Bed, mc, put};

async fn tso(bed: &Bed, member: usize, count: u32) -> Result<Ts, Status> {
    let request = tokio_stream::once(pdpb::TsoRequest { header: bed.header(), count });
    let answer = bed.members[member].clone().tso(request).await?.into_inner().message().await?;
    let last = answer.unwrap().timestamp.unwrap();
    assert!(last.logical >= i64::from(count) - 1);
    Ok(Ts::from_parts(last.physical as u64, last.logical as u64))
}

/// The start key and the leader's store of each region that PD lists.
async fn scan(bed: &Bed, start: &str, limit: i32) -> Vec<(bytes::Bytes, u64)> {
    let request = pdpb::ScanRegionsRequest { header: bed.header(), start_key: mc(start), limit, end_key: mc("x") };
    let regions = bed.pd().scan_regions(request).await.unwrap().into_inner().regions;
    regions.into_iter().map(|found| (found.region.unwrap().start_key, found.leader.unwrap().store_id)).collect()
}

async fn hold(bed: &Bed, id: &'static str, ttl: i64, ts: u64) -> (bytes::Bytes, u64) {
    let request =
        pdpb::UpdateServiceGcSafePointRequest { header: bed.header(), service_id: id.into(), ttl, safe_point: ts };
    let answer = bed.pd().update_service_gc_safe_point(request).await.unwrap().into_inner();
    (answer.service_id, answer.min_safe_point)
}

#[tokio::test]
async fn timestamp_batches_do_not_overlap() {
    let bed = Bed::new().await;
    let mut last = bed.cluster.now();
    for count in [1, 200_000, 200_000, 7] {
        let next = tso(&bed, 0, count).await.unwrap();
        assert!(next.0 - u64::from(count) >= last.0);
        last = next;
    }
    assert_eq!(tso(&bed, 0, 0).await.unwrap_err().code(), Code::Unknown);
}

#[tokio::test]
async fn only_the_leader_answers_but_anyone_names_it() {
    let bed = Bed::new().await;
    let leader = async || bed.pd().get_members(pdpb::GetMembersRequest::default()).await.unwrap().into_inner().leader;
    let refusal = async |header| bed.pd().get_gc_safe_point(pdpb::GetGcSafePointRequest { header }).await.unwrap_err();
    assert_eq!(refusal(None).await.code(), Code::FailedPrecondition);
    bed.cluster.depose_pd_leader();
    assert_eq!(leader().await, None);
    bed.cluster.change_pd_leader();
    assert_eq!(leader().await.unwrap().client_urls, bed.cluster.pd_urls()[1..2]);
    let refused = refusal(bed.header()).await;
    assert_eq!((refused.code(), refused.message()), (Code::Unavailable, "not leader"));
    assert_eq!(tso(&bed, 0, 1).await.unwrap_err().code(), Code::Unknown);
    tso(&bed, 1, 1).await.unwrap();
}

#[tokio::test]
async fn unknown_store_is_an_error_in_the_header() {
    let bed = Bed::new().await;
    let answer =
        bed.pd().get_store(pdpb::GetStoreRequest { header: bed.header(), store_id: 9 }).await.unwrap().into_inner();
    assert_eq!(answer.header.unwrap().error.unwrap().r#type(), pdpb::ErrorType::Unknown);
}

#[tokio::test]
async fn region_scan_follows_splits_and_merges() {
    let bed = Bed::new().await;
    ["b", "d", "f", "x"].iter().for_each(|key| bed.cluster.split_at(key));
    assert_eq!(scan(&bed, "c", 0).await, [(mc("b"), 3), (mc("d"), 1), (mc("f"), 2)]);
    assert_eq!(scan(&bed, "c", 1).await, [(mc("b"), 3)]);
    assert!(bed.cluster.merge_at("d") && bed.cluster.merge_at("a"));
    assert_eq!(scan(&bed, "c", 0).await, [("".into(), 3), (mc("f"), 2)]);
    assert!(bed.cluster.merge_at("f") && bed.cluster.merge_at("x") && !bed.cluster.merge_at("x"));
    assert_eq!(bed.cluster.region_at("q").range, Default::default());
}

#[tokio::test]
async fn late_heartbeats_give_stale_answers_then_holes() {
    let bed = Bed::new().await;
    bed.cluster.pause_heartbeats();
    bed.cluster.split_at("m");
    assert_eq!(scan(&bed, "a", 0).await, [("".into(), 1)]);
    bed.cluster.heartbeat("m");
    bed.cluster.forget_leader("m");
    assert_eq!(scan(&bed, "a", 0).await, [(mc("m"), 0)]);
    let request = pdpb::GetRegionRequest { header: bed.header(), region_key: mc("a") };
    assert_eq!(bed.pd().get_region(request).await.unwrap().into_inner().region, None);
    bed.cluster.resume_heartbeats();
    assert_eq!(scan(&bed, "a", 0).await, [("".into(), 2), (mc("m"), 1)]);
}

#[tokio::test]
async fn classic_pd_answers_with_the_callers_own_entry() {
    let bed = Bed::new().await;
    assert_eq!(hold(&bed, "keeper", 60, 10).await, ("gc_worker".into(), 0));
    assert_eq!(bed.cluster.advance_gc(Ts(50)), Ts(10));
    assert_eq!(hold(&bed, "keeper", 60, 11).await, ("keeper".into(), 11));
    assert_eq!(hold(&bed, "late", 60, 5).await, ("keeper".into(), 11));
    assert_eq!(bed.cluster.service_safe_points().len(), 2);
    bed.cluster.advance_clock(Duration::from_secs(62));
    assert_eq!(hold(&bed, "reader", 0, 0).await, ("gc_worker".into(), 50));
}

#[tokio::test]
async fn barrier_pd_answers_with_the_transaction_safe_point() {
    let bed = Bed::with(ClusterOptions { gc_semantics: GcSemantics::Barrier, ..Bed::options() }).await;
    hold(&bed, "keeper", 60, 10).await;
    assert_eq!(bed.cluster.advance_gc(Ts(50)), Ts(10));
    assert_eq!(hold(&bed, "keeper", 60, 11).await, ("gc_worker".into(), 10));
    assert_eq!(hold(&bed, "late", 60, 5).await, ("gc_worker".into(), 10));
    bed.cluster.advance_clock(Duration::from_secs(62));
    hold(&bed, "reader", 0, 0).await;
    assert_eq!(bed.cluster.service_safe_points().len(), 2);
    assert_eq!(bed.cluster.advance_gc(Ts(50)), Ts(50));
    assert_eq!(bed.cluster.service_safe_points().len(), 1);
}

#[tokio::test]
async fn reads_behind_gc_silently_miss_what_was_discarded() {
    let bed = Bed::new().await;
    let first = bed.commit(&[put("a", "1"), put("b", "1")]).await;
    let mut crashed = bed.cluster.begin();
    crashed.prewrite(&[Mutation::delete("b"), put("a", "2")]).unwrap();
    crashed.commit_primary().unwrap();
    crashed.abandon();
    assert_eq!(bed.get("a", first).await.value, "1");
    let safe_point = bed.cluster.advance_gc(bed.cluster.now());
    assert!(bed.get("a", first).await.not_found && bed.get("b", first).await.not_found);
    assert_eq!(bed.get("a", safe_point).await.value, "2");
}
