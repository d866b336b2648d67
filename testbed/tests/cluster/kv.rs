use std::time::Duration;

use tiderace_common::{KeyRange, Ts};
use tiderace_testbed::unstable::cluster::{Error, Mutation, RegionFault};
use tiderace_tikv::unstable::proto::kvrpcpb::{self as kv, Action, Op};

use crate::wire::{Bed, put};

async fn prewrite(
    bed: &Bed,
    key: &'static str,
    start: Ts,
    edit: impl FnOnce(&mut kv::PrewriteRequest),
) -> kv::PrewriteResponse {
    let (mut client, context) = bed.kv(key);
    let mut request = kv::PrewriteRequest {
        context,
        mutations: vec![kv::Mutation { op: Op::Put.into(), key: key.into(), value: "v".into() }],
        primary_lock: key.into(),
        start_version: start.0,
        lock_ttl: 600_000,
        ..Default::default()
    };
    edit(&mut request);
    client.kv_prewrite(request).await.unwrap().into_inner()
}

async fn commit(bed: &Bed, key: &'static str, start: Ts, commit: Ts) -> Option<kv::KeyError> {
    let (mut client, context) = bed.kv(key);
    let request =
        kv::CommitRequest { context, start_version: start.0, keys: vec![key.into()], commit_version: commit.0 };
    client.kv_commit(request).await.unwrap().into_inner().error
}

async fn status(
    bed: &Bed,
    key: &'static str,
    start: Ts,
    edit: impl FnOnce(&mut kv::CheckTxnStatusRequest),
) -> kv::CheckTxnStatusResponse {
    let (mut client, context) = bed.kv(key);
    let mut request = kv::CheckTxnStatusRequest {
        context,
        primary_key: key.into(),
        lock_ts: start.0,
        current_ts: bed.cluster.now().0,
        verify_is_primary: true,
        ..Default::default()
    };
    edit(&mut request);
    client.kv_check_txn_status(request).await.unwrap().into_inner()
}

async fn scan(bed: &Bed, start: &'static str, end: &'static str, limit: u32) -> kv::ScanResponse {
    let (mut client, context) = bed.kv(start);
    let version = bed.cluster.now().0;
    let request =
        kv::ScanRequest { context, start_key: start.into(), end_key: end.into(), limit, version, ..Default::default() };
    client.kv_scan(request).await.unwrap().into_inner()
}

async fn locks(bed: &Bed) -> Vec<bytes::Bytes> {
    let (mut client, context) = bed.kv("");
    let request = kv::ScanLockRequest { context, max_version: u64::MAX, ..Default::default() };
    client.kv_scan_lock(request).await.unwrap().into_inner().locks.into_iter().map(|lock| lock.key).collect()
}

#[tokio::test]
async fn requests_are_checked_against_the_region() {
    let bed = Bed::new().await;
    let (client, stale) = bed.kv("z");
    let error = async |context: &Option<kv::Context>, key: &'static str| {
        let request = kv::GetRequest { context: context.clone(), key: key.into(), version: 1 };
        client.clone().kv_get(request).await.unwrap().into_inner().region_error
    };
    assert!(error(&None, "z").await.unwrap().store_not_match.is_some());
    bed.cluster.split_at("m");
    assert_eq!(error(&stale, "z").await.unwrap().epoch_not_match.unwrap().current_regions.len(), 2);
    let (_, fresh) = bed.kv("z");
    assert!(error(&fresh, "a").await.unwrap().key_not_in_region.is_some());
    bed.cluster.fail_next_request("z", RegionFault::ServerIsBusy);
    assert!(error(&fresh, "z").await.unwrap().server_is_busy.is_some());
    assert_eq!(error(&fresh, "z").await, None);
    let leader = bed.cluster.move_leader("z");
    assert_eq!(error(&fresh, "z").await.unwrap().not_leader.unwrap().leader.unwrap().store_id, leader);
    bed.cluster.merge_at("z");
    assert!(error(&fresh, "z").await.unwrap().region_not_found.is_some());
}

#[tokio::test]
async fn two_phase_commit_isolates_snapshots_and_writers() {
    let bed = Bed::new().await;
    let (rival, start) = (bed.cluster.now(), bed.cluster.now());
    assert_eq!(prewrite(&bed, "a", start, |_| {}).await.errors, []);
    assert!(bed.get("a", rival).await.not_found);
    assert!(bed.get("a", bed.cluster.now()).await.error.unwrap().locked.is_some());
    assert!(prewrite(&bed, "a", rival, |_| {}).await.errors[0].locked.is_some());
    assert_ne!(commit(&bed, "a", start, start).await, None);
    let ts = bed.cluster.now();
    assert_eq!([commit(&bed, "a", start, ts).await, commit(&bed, "a", start, ts).await], [None, None]);
    assert!(bed.get("a", ts.prev()).await.not_found);
    assert_eq!(bed.get("a", ts).await.value, "v");
    assert!(prewrite(&bed, "a", rival, |_| {}).await.errors[0].conflict.is_some());
    let insert = prewrite(&bed, "a", bed.cluster.now(), |request| request.mutations[0].op = Op::Insert.into()).await;
    assert!(insert.errors[0].already_exist.is_some());
}

#[tokio::test]
async fn scan_serves_one_region_and_puts_locks_in_the_place_of_pairs() {
    let bed = Bed::new().await;
    bed.commit(&[put("a", "1"), put("c", "3"), put("x", "4")]).await;
    bed.cluster.split_at("m");
    bed.cluster.begin().prewrite(&[put("b", "2")]).unwrap();
    let pairs = scan(&bed, "a", "", 9).await.pairs;
    assert_eq!(pairs.iter().map(|pair| &pair.key).collect::<Vec<_>>(), ["a", "", "c"]);
    assert_eq!(pairs[1].error.clone().unwrap().locked.unwrap().key, "b");
    assert_eq!(scan(&bed, "a", "m", 2).await.pairs, pairs[..2]);
    assert_eq!(scan(&bed, "a", "m", 0).await.pairs, []);
    assert!(scan(&bed, "a", "n", 9).await.error.is_some());
}

#[tokio::test]
async fn expired_primary_is_rolled_back_for_good() {
    let bed = Bed::new().await;
    let start = bed.cluster.now();
    assert!(status(&bed, "a", start, |_| {}).await.error.unwrap().txn_not_found.is_some());
    prewrite(&bed, "a", start, |_| {}).await;
    prewrite(&bed, "b", start, |request| request.primary_lock = "a".into()).await;
    assert_eq!(status(&bed, "a", start, |_| {}).await.lock_ttl, 600_000);
    assert!(status(&bed, "b", start, |_| {}).await.error.unwrap().primary_mismatch.is_some());
    bed.cluster.advance_clock(Duration::from_secs(601));
    assert_eq!(status(&bed, "a", start, |_| {}).await.action(), Action::TtlExpireRollback);
    assert!(commit(&bed, "a", start, bed.cluster.now()).await.is_some());
    assert!(prewrite(&bed, "a", start, |_| {}).await.errors[0].conflict.is_some());
    assert_eq!(locks(&bed).await, ["b"]);
    let (mut client, context) = bed.kv("b");
    client
        .kv_resolve_lock(kv::ResolveLockRequest { context, start_version: start.0, ..Default::default() })
        .await
        .unwrap();
    assert!(locks(&bed).await.is_empty() && bed.cluster.get("b").is_none());
}

#[tokio::test]
async fn reader_pushes_a_live_lock_past_itself() {
    let bed = Bed::new().await;
    let [start, early, reader] = [(); 3].map(|()| bed.cluster.now());
    prewrite(&bed, "a", start, |request| request.min_commit_ts = start.0 + 1).await;
    let pushed = status(&bed, "a", start, |request| request.caller_start_ts = reader.0).await;
    assert_eq!(pushed.action(), Action::MinCommitTsPushed);
    assert!(bed.get("a", reader).await.not_found);
    assert!(commit(&bed, "a", start, early).await.unwrap().commit_ts_expired.is_some());
}

#[tokio::test]
async fn computed_commit_ts_lies_above_every_read() {
    let bed = Bed::new().await;
    let [first, second, third, read] = [(); 4].map(|()| bed.cluster.now());
    bed.get("z", read).await;
    assert_eq!(prewrite(&bed, "a", first, |request| request.try_one_pc = true).await.one_pc_commit_ts, read.0 + 1);
    assert_eq!(prewrite(&bed, "b", second, |request| request.use_async_commit = true).await.min_commit_ts, read.0 + 1);
    let late = prewrite(&bed, "c", third, |request| (request.try_one_pc, request.max_commit_ts) = (true, read.0)).await;
    assert_eq!(late, Default::default());
    assert_eq!(locks(&bed).await, ["b", "c"]);
}

#[tokio::test]
async fn async_commit_is_decided_by_its_secondaries() {
    let bed = Bed::new().await;
    let mut txn = bed.cluster.begin();
    let start = txn.start_ts();
    txn.prewrite_async(&[put("a", "1"), put("b", "2")], Ts::ZERO).unwrap();
    txn.abandon();
    bed.cluster.advance_clock(Duration::from_secs(60));
    assert_eq!(status(&bed, "a", start, |_| {}).await.lock_info.unwrap().secondaries, ["b"]);
    let check = async |key: &'static str| {
        let (mut client, context) = bed.kv(key);
        let request = kv::CheckSecondaryLocksRequest { context, keys: vec![key.into()], start_version: start.0 };
        client.kv_check_secondary_locks(request).await.unwrap().into_inner()
    };
    assert_eq!(check("b").await.locks.len(), 1);
    assert_eq!(check("c").await, Default::default());
    assert!(prewrite(&bed, "c", start, |_| {}).await.errors[0].conflict.is_some());
    assert_eq!(bed.cluster.get("b").unwrap(), "2");
}

#[tokio::test]
async fn expired_pessimistic_lock_goes_without_ending_its_transaction() {
    let bed = Bed::new().await;
    let mut txn = bed.cluster.begin();
    let start = txn.start_ts();
    txn.lock_pessimistic(&["a".into(), "b".into()]).unwrap();
    assert!(bed.get("a", bed.cluster.now()).await.not_found);
    bed.cluster.advance_clock(Duration::from_secs(60));
    let gone = status(&bed, "a", start, |request| request.resolving_pessimistic_lock = true).await;
    assert_eq!(gone.action(), Action::TtlExpirePessimisticRollback);
    let (mut client, context) = bed.kv("b");
    let request = kv::PessimisticRollbackRequest {
        context,
        start_version: start.0,
        for_update_ts: u64::MAX,
        keys: vec!["b".into()],
    };
    client.kv_pessimistic_rollback(request).await.unwrap();
    assert!(locks(&bed).await.is_empty());
    txn.prewrite(&[put("a", "1"), put("b", "2")]).unwrap();
    txn.commit().unwrap();
    assert_eq!(bed.cluster.get("b").unwrap(), "2");
}

#[tokio::test]
async fn writer_waits_for_a_live_lock_and_clears_a_dead_one() {
    let bed = Bed::new().await;
    bed.cluster.begin().with_ttl(Duration::from_secs(600)).prewrite(&[put("a", "junk")]).unwrap();
    assert!(matches!(bed.cluster.begin().prewrite(&[put("a", "1")]), Err(Error::Conflict { .. })));
    let mutations = [put("b", "1"), put("a", "1"), put("a", "2"), Mutation::delete("b")];
    let mut commit = std::pin::pin!(bed.commit(&mutations));
    assert!(futures::FutureExt::now_or_never(&mut commit).is_none());
    bed.cluster.advance_clock(Duration::from_secs(601));
    commit.await;
    assert_eq!(bed.cluster.scan(&KeyRange::default()), [("a".into(), "2".into())]);
}
