//! Time, regions and safe points.

use std::time::Duration;

use tiderace_common::{KeyRange, Ts};
use tiderace_testbed::unstable::cluster::{ClusterOptions, GcSemantics};

use crate::rig::{HOUR, Rig, cluster_options, key, span, timeouts};

#[tokio::test]
async fn time_rises_through_every_change_of_leader() {
    let rig = Rig::new().await;
    let pd = rig.client.pd();
    for _ in 0..4 {
        let before = rig.cluster.now();
        let (first, second) = tokio::try_join!(pd.now(), pd.now()).unwrap();
        assert!(before < first.min(second) && first != second && first.max(second) < rig.cluster.now());
        rig.cluster.change_pd_leader();
    }
}

#[tokio::test]
async fn callers_that_share_a_request_each_get_a_fresh_timestamp_of_their_own() {
    let rig = Rig::new().await;
    let (pd, before) = (rig.client.pd(), rig.cluster.now());
    let times = futures::future::try_join_all((0..3000).map(|_| pd.now())).await.unwrap();
    let distinct: std::collections::BTreeSet<_> = times.into_iter().collect();
    assert_eq!(distinct.range(before.next()..rig.cluster.now()).count(), 3000);
}

#[tokio::test]
async fn pd_without_a_leader_is_named_and_found_again() {
    let timeouts = timeouts().with_pd(Duration::from_secs(2));
    let rig = Rig::with(cluster_options(), |options| options.with_timeouts(timeouts)).await;
    rig.cluster.depose_pd_leader();
    let error = rig.client.pd().now().await.unwrap_err();
    assert!(error.is_retryable() && error.to_string().contains("no leader"), "{error}");
    rig.cluster.change_pd_leader();
    assert!(rig.cluster.now() < rig.client.pd().now().await.unwrap());
}

#[tokio::test]
async fn regions_are_paged_and_clipped() {
    let rig = Rig::new().await;
    let mut bounds: Vec<_> = (1..1500).map(|row| key(1, row)).collect();
    bounds.iter().for_each(|key| rig.cluster.split_at(key));
    bounds.insert(0, span(1).range().start);
    bounds.push(span(1).range().end);
    let expected: Vec<_> = bounds.windows(2).map(|pair| KeyRange::new(pair[0].clone(), pair[1].clone())).collect();
    assert_eq!(rig.client.pd().region_ranges(span(1).range()).await.unwrap(), expected);
    assert_eq!(rig.client.pd().region_ranges(KeyRange::default()).await.unwrap().len(), 1500);
}

#[tokio::test]
async fn hole_is_never_part_of_an_answer() {
    let timeouts = timeouts().with_pd(Duration::from_secs(2));
    let rig = Rig::with(cluster_options(), |options| options.with_timeouts(timeouts)).await;
    rig.cluster.pause_heartbeats();
    rig.cluster.split_at(key(1, 5));
    rig.cluster.heartbeat(key(1, 5));
    let error = rig.client.pd().region_ranges(span(1).range()).await.unwrap_err();
    assert!(error.to_string().contains("no region at key"), "{error}");
    rig.cluster.resume_heartbeats();
    assert_eq!(rig.client.pd().region_ranges(span(1).range()).await.unwrap().len(), 2);
}

#[tokio::test]
async fn service_safe_point_holds_gc_under_both_semantics() {
    for gc_semantics in [GcSemantics::Classic, GcSemantics::Barrier] {
        let rig = Rig::with(ClusterOptions { gc_semantics, ..cluster_options() }, |options| options).await;
        let pd = rig.client.pd();
        let (early, held, late) = (rig.cluster.now(), rig.cluster.now(), rig.cluster.now());
        assert!(pd.update_service_safe_point("feed", Duration::MAX, held).await.unwrap() <= held);
        assert_eq!(rig.cluster.advance_gc(late), held);
        assert_eq!(pd.update_service_safe_point("too-late", HOUR, early).await.unwrap(), held);
        pd.update_service_safe_point("feed", Duration::ZERO, Ts::ZERO).await.unwrap();
        assert_eq!(rig.cluster.advance_gc(late), late);
        assert_eq!(pd.update_service_safe_point("reader", Duration::ZERO, Ts::ZERO).await.unwrap(), late);
    }
}
