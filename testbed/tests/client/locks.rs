//! Locks that hold the resolved ts: those of crashed writers are resolved, those of live ones are left alone.

use std::time::Duration;

use tiderace_common::{BlockerKind, Ts};
use tiderace_testbed::unstable::cluster::RegionFault;

use crate::rig::{HOUR, Rig, cluster_options, key, puts, timeouts, until};

/// Follows table 1, which has two regions. Table 9, in a third, is not followed.
async fn following() -> Rig {
    let mut rig = Rig::new().await;
    rig.cluster.split_at(key(1, 5));
    rig.cluster.split_at(key(9, 0));
    rig.subscribe([1]).await;
    rig.verify().await;
    rig
}

#[tokio::test]
async fn expired_transaction_is_rolled_back_and_not_before() {
    let rig = following().await;
    let mut crashed = rig.cluster.begin().with_ttl(HOUR);
    crashed.prewrite(&puts(1, 0..10, "never committed")).unwrap();
    let blocker = rig.blocked_by(1, BlockerKind::Lock, &crashed.start_ts().to_string()).await;
    assert!(blocker.what.contains("in region") && !blocker.waited.is_zero(), "{blocker}");
    assert!(rig.resolved(1) <= crashed.start_ts());
    rig.cluster.advance_clock(2 * HOUR);
    rig.verify().await;
    assert!(crashed.commit().is_err());
}

#[tokio::test]
async fn transaction_kept_alive_by_heartbeats_outlives_the_ttl_of_its_secondaries() {
    let mut rig = following().await;
    let mut slow = rig.cluster.begin().with_ttl(HOUR);
    slow.prewrite(&puts(9, 0..1, "primary")).unwrap();
    slow.heartbeat(10 * HOUR).unwrap();
    rig.cluster.advance_clock(2 * HOUR);
    slow.prewrite(&puts(1, 0..10, "slow")).unwrap();
    rig.blocked_by(1, BlockerKind::Lock, &slow.start_ts().to_string()).await;
    rig.expect(slow.commit().unwrap(), &puts(1, 0..10, "slow"));
    rig.verify().await;
}

#[tokio::test]
async fn secondaries_of_a_committed_primary_are_committed_however_many() {
    let mut rig = following().await;
    let mut crashed = rig.cluster.begin().with_ttl(HOUR);
    crashed.prewrite(&puts(9, 0..1, "primary")).unwrap();
    crashed.prewrite(&puts(1, 0..2500, "secondary")).unwrap();
    rig.expect(crashed.commit_primary().unwrap(), &puts(1, 0..2500, "secondary"));
    rig.verify().await;
}

#[tokio::test]
async fn dead_lock_behind_a_full_page_of_live_ones_is_found() {
    let mut rig = following().await;
    let (mut live, mut dead) = (rig.cluster.begin().with_ttl(HOUR), rig.cluster.begin());
    live.prewrite(&puts(1, 10..1100, "live")).unwrap();
    dead.prewrite(&[puts(9, [0], "primary"), puts(1, [2000], "dead")].concat()).unwrap();
    let commit_ts = dead.commit_primary().unwrap();
    rig.expect(commit_ts, &puts(1, [2000], "dead"));
    until("the dead lock go", async || rig.has_delivered(commit_ts, key(1, 2000)).then_some(())).await;
    rig.expect(live.commit().unwrap(), &puts(1, 10..1100, "live"));
    rig.verify().await;
}

#[tokio::test]
async fn fully_prewritten_async_commit_is_committed_once_it_expires() {
    let mut rig = following().await;
    let mut crashed = rig.cluster.begin().with_ttl(HOUR);
    let commit_ts = crashed.prewrite_async(&puts(1, 0..10, "async"), Ts::ZERO).unwrap();
    rig.expect(commit_ts, &puts(1, 0..10, "async"));
    rig.blocked_by(1, BlockerKind::Lock, &crashed.start_ts().to_string()).await;
    rig.cluster.advance_clock(2 * HOUR);
    rig.verify().await;
}

#[tokio::test]
async fn prewrite_under_a_pessimistic_primary_is_rolled_back() {
    let mut rig = following().await;
    let mut crashed = rig.cluster.begin().with_ttl(HOUR);
    crashed.lock_pessimistic(&[key(1, 0), key(1, 6), key(1, 7)]).unwrap();
    crashed.prewrite(&puts(1, 7..8, "never committed")).unwrap();
    rig.cluster.advance_clock(2 * HOUR);
    rig.verify().await;
    rig.commit(puts(1, 0..10, "afterwards")).await;
    rig.verify().await;
}

/// States that only a writer that crashed between two requests leaves behind.
mod half_written {
    use tiderace_tikv::unstable::proto::kvrpcpb::{Context, Mutation, PrewriteRequest};
    use tiderace_tikv::unstable::proto::pdpb::pd_client::PdClient;
    use tiderace_tikv::unstable::proto::pdpb::{GetRegionByIdRequest, GetStoreRequest, RequestHeader};
    use tiderace_tikv::unstable::proto::tikvpb::tikv_client::TikvClient;
    use tonic::transport::Endpoint;

    use super::*;

    /// Prewrites one row of table 1 under the primary of row 0. Returns the lock's lowest commit ts.
    async fn prewrite(rig: &Rig, start_ts: Ts, row: u32, use_async_commit: bool) -> Ts {
        let dial = |url: String| Endpoint::from_shared(url).unwrap().connect_lazy();
        let header = Some(RequestHeader { cluster_id: rig.cluster.cluster_id() });
        let mut pd = PdClient::new(dial(rig.cluster.pd_url()));
        let region_id = rig.cluster.region_at(key(1, row)).id;
        let found = pd.get_region_by_id(GetRegionByIdRequest { header, region_id }).await.unwrap().into_inner();
        let store_id = found.leader.unwrap().store_id;
        let store = pd.get_store(GetStoreRequest { header, store_id }).await.unwrap().into_inner().store.unwrap();
        let region_epoch = found.region.unwrap().region_epoch;
        let value = puts(1, [row], "half").remove(0).value.unwrap();
        let request = PrewriteRequest {
            context: Some(Context { region_id, region_epoch, peer: found.leader, ..Context::default() }),
            mutations: vec![Mutation { key: key(1, row), value, ..Mutation::default() }],
            primary_lock: key(1, 0),
            secondaries: if row == 0 { vec![key(1, 7)] } else { Vec::new() },
            start_version: start_ts.0,
            min_commit_ts: rig.cluster.now().0,
            lock_ttl: HOUR.as_millis() as u64,
            use_async_commit,
            ..PrewriteRequest::default()
        };
        let mut store = TikvClient::new(dial(format!("http://{}", store.address)));
        let answer = store.kv_prewrite(request).await.unwrap().into_inner();
        assert_eq!((answer.region_error, answer.errors), (None, Vec::new()));
        Ts(answer.min_commit_ts)
    }

    async fn is_rolled_back(prewrites: &[(u32, bool)]) {
        let rig = following().await;
        let start_ts = rig.cluster.now();
        for (row, use_async_commit) in prewrites {
            prewrite(&rig, start_ts, *row, *use_async_commit).await;
        }
        rig.blocked_by(1, BlockerKind::Lock, &start_ts.to_string()).await;
        rig.cluster.advance_clock(2 * HOUR);
        rig.verify().await;
    }

    #[tokio::test]
    async fn secondary_whose_primary_never_came_is_rolled_back() {
        is_rolled_back(&[(7, false)]).await;
    }

    #[tokio::test]
    async fn async_commit_that_lacks_a_secondary_is_rolled_back() {
        is_rolled_back(&[(0, true)]).await;
    }

    #[tokio::test]
    async fn async_commit_that_fell_back_to_two_phases_is_rolled_back() {
        is_rolled_back(&[(0, true), (7, false)]).await;
    }

    #[tokio::test]
    async fn async_commit_takes_the_highest_ts_of_its_locks() {
        let mut rig = following().await;
        let start_ts = rig.cluster.now();
        let (primary, secondary) = (prewrite(&rig, start_ts, 0, true).await, prewrite(&rig, start_ts, 7, true).await);
        assert!(primary < secondary);
        rig.expect(secondary, &puts(1, [0, 7], "half"));
        rig.cluster.advance_clock(2 * HOUR);
        rig.verify().await;
    }
}

#[tokio::test]
async fn dead_lock_is_resolved_in_a_region_that_never_stays_put_for_long() {
    let timeouts = timeouts().with_stuck_lock(Duration::from_secs(2));
    let mut rig = Rig::with(cluster_options(), |options| options.with_timeouts(timeouts)).await;
    rig.subscribe([1]).await;
    rig.verify().await;
    rig.cluster.begin().with_ttl(Duration::from_millis(1)).prewrite(&puts(1, 0..2, "abandoned")).unwrap();
    let unrest = async {
        loop {
            tokio::time::sleep(timeouts.stuck_lock / 3).await;
            rig.cluster.fail_subscriptions(key(1, 0), RegionFault::EpochNotMatch);
        }
    };
    tokio::select! {
        () = rig.verify() => {}
        () = unrest => {}
    }
}
