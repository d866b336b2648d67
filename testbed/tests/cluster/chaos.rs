//! Follows a few keys through the hostile mode, checking every promise of the feed on the way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use tiderace_common::Ts;
use tiderace_testbed::unstable::cluster::{ChaosKind, ClusterOptions, Mutation};
use tiderace_tikv::unstable::proto::cdcpb::ChangeDataRequest;
use tiderace_tikv::unstable::proto::cdcpb::event::row::OpType;
use tiderace_tikv::unstable::proto::cdcpb::event::{LogType, Row};
use tiderace_tikv::unstable::proto::{kvrpcpb as kv, pdpb};

use crate::wire::{Bed, Seen, mc, put, soon, until};

const KEYS: u8 = 4;
/// After this long without progress the follower resolves locks and subscribes again.
const PATIENCE: Duration = Duration::from_millis(150);

/// The value and the old value of one key, by commit ts.
type Versions = BTreeMap<u64, (Option<Bytes>, Bytes)>;

fn key(number: u8) -> Bytes {
    vec![b't', 0x80, 0, 0, number].into()
}

/// Gives up at the first error, since the follower comes back.
async fn resolve_locks(bed: &Bed, near: &Bytes) -> Option<()> {
    let (mut client, context) = bed.kv(near);
    let current_ts = bed.cluster.now().0;
    let request = kv::ScanLockRequest { context: context.clone(), max_version: current_ts, ..Default::default() };
    for lock in client.kv_scan_lock(request).await.ok()?.into_inner().locks {
        let start_version = lock.lock_version;
        let (mut at_primary, primary_context) = bed.kv(&lock.primary_lock);
        let request = kv::CheckTxnStatusRequest {
            context: primary_context,
            primary_key: lock.primary_lock,
            lock_ts: start_version,
            current_ts,
            ..Default::default()
        };
        let status = at_primary.kv_check_txn_status(request).await.ok()?.into_inner();
        let commit_version = match status.lock_info {
            _ if status.region_error.is_some() || status.error.is_some() => continue,
            None => status.commit_version,
            // The cluster writes all locks of an async commit at once and with one ts.
            Some(primary) if primary.use_async_commit => primary.min_commit_ts,
            Some(_) => continue,
        };
        let request =
            kv::ResolveLockRequest { context: context.clone(), start_version, commit_version, ..Default::default() };
        client.kv_resolve_lock(request).await.ok()?;
    }
    Some(())
}

struct Follower {
    number: u8,
    resolved: Arc<AtomicU64>,
    versions: Versions,
}

impl Follower {
    fn emit(&mut self, commit: &Row, prewrite: &Row) {
        assert_eq!(commit.key, key(self.number), "junk was committed");
        let value = (commit.op_type() == OpType::Put).then(|| prewrite.value.clone());
        let version = (value, prewrite.old_value.clone());
        let before = self.versions.insert(commit.commit_ts, version.clone());
        assert!(before.is_some() || commit.commit_ts > self.resolved.load(SeqCst), "a row came after its resolved ts");
        assert!(before.is_none_or(|before| before == version));
    }

    /// One subscription, until it fails, stalls or reaches `target`.
    async fn subscribe(&mut self, bed: &Bed, target: &AtomicU64) {
        let own = key(self.number);
        let mut feed = bed.open(bed.cluster.region_at(&own).leader);
        let request = bed.request(&own, Ts(self.resolved.load(SeqCst)));
        feed.send(ChangeDataRequest { start_key: mc(&own), end_key: mc(key(self.number + 1)), ..request });
        let mut prewrites = BTreeMap::<(u64, Bytes), Row>::new();
        let mut held = Some(Vec::new());
        let mut deadline = tokio::time::Instant::now() + PATIENCE;
        while self.resolved.load(SeqCst) < target.load(SeqCst) {
            let Ok(seen) = tokio::time::timeout_at(deadline, feed.next()).await else { return };
            let row = match seen {
                Seen::Row(row) => row,
                Seen::Resolved(resolved) => {
                    assert!(held.is_none(), "a resolved ts came before INITIALIZED");
                    if self.resolved.fetch_max(resolved.ts, SeqCst) < resolved.ts {
                        deadline = tokio::time::Instant::now() + PATIENCE;
                    }
                    continue;
                }
                _ => return,
            };
            let commits = match (row.r#type(), &mut held) {
                (LogType::Prewrite, _) => {
                    let id = (row.start_ts, row.key.clone());
                    if prewrites.get(&id).is_none_or(|known| known.generation <= row.generation) {
                        prewrites.insert(id, row);
                    }
                    continue;
                }
                (LogType::Committed, _) => {
                    self.emit(&row, &row);
                    continue;
                }
                (LogType::Commit, Some(held)) => {
                    held.push(row);
                    continue;
                }
                (LogType::Commit, None) => vec![row],
                (LogType::Initialized, _) => held.take().unwrap(),
                (LogType::Rollback | LogType::Unknown, _) => continue,
            };
            for commit in commits {
                self.emit(&commit, &prewrites.remove(&(commit.start_ts, commit.key.clone())).unwrap());
            }
        }
    }
}

async fn hold_gc(bed: &Bed, safe_point: u64) {
    for member in &bed.members {
        let request = pdpb::UpdateServiceGcSafePointRequest {
            header: bed.header(),
            service_id: "test".into(),
            ttl: 3600,
            safe_point,
        };
        if let Ok(answer) = member.clone().update_service_gc_safe_point(request).await {
            assert!(answer.into_inner().min_safe_point <= safe_point);
        }
    }
}

#[tokio::test]
async fn every_fault_happens_and_a_careful_client_misses_nothing() {
    let bed = Bed::with(ClusterOptions {
        chaos: Some(7),
        chaos_tick: Duration::from_millis(2),
        resolved_ts_interval: Duration::from_millis(4),
        ..Default::default()
    })
    .await;
    let target = Arc::new(AtomicU64::new(u64::MAX));
    let progress: Vec<_> = (0..KEYS).map(|_| Arc::new(AtomicU64::new(0))).collect();
    let followers = (0..).zip(&progress).map(|(number, resolved)| {
        let (bed, target) = (bed.clone(), Arc::clone(&target));
        let mut follower = Follower { number, resolved: Arc::clone(resolved), versions: Versions::new() };
        tokio::spawn(async move {
            while follower.resolved.load(SeqCst) < target.load(SeqCst) {
                follower.subscribe(&bed, &target).await;
                resolve_locks(&bed, &key(number)).await;
            }
            follower.versions
        })
    });
    let followers: Vec<_> = followers.collect();

    let mut rng = fastrand::Rng::with_seed(1);
    let mut model = vec![Versions::new(); KEYS.into()];
    let mut last = Ts::ZERO;
    let write_until_all_happened = async {
        while bed.cluster.chaos_counts().values().any(|&count| count == 0)
            && !followers.iter().any(|task| task.is_finished())
        {
            for _ in 0..3 {
                let numbers = rng.choose_multiple(0..KEYS, 2);
                let mut value = || (rng.u8(..4) > 0).then(|| vec![rng.u8(..); rng.usize(1..400)].into());
                let mutations: Vec<_> =
                    numbers.iter().map(|&number| Mutation { key: key(number), value: value() }).collect();
                let commit_ts = bed.commit(&mutations).await;
                assert!(commit_ts >= std::mem::replace(&mut last, commit_ts));
                for (number, Mutation { key, value }) in numbers.into_iter().zip(mutations) {
                    assert_eq!(bed.cluster.get(key), value);
                    let versions = &mut model[usize::from(number)];
                    let old = versions.values().next_back().and_then(|(value, _)| value.clone());
                    assert_eq!(versions.insert(commit_ts.0, (value, old.unwrap_or_default())), None);
                }
            }
            hold_gc(&bed, progress.iter().map(|resolved| resolved.load(SeqCst)).min().unwrap()).await;
        }
    };
    let finished = tokio::time::timeout(Duration::from_secs(300), write_until_all_happened).await;
    assert!(finished.is_ok(), "{:?}", bed.cluster.chaos_counts());
    target.store(last.0, SeqCst);
    for (follower, expected) in followers.into_iter().zip(model) {
        assert!(soon(follower).await.unwrap() == expected);
    }
}

#[tokio::test]
async fn junk_does_not_conflict_with_a_transaction_under_way() {
    let chaos_tick = Duration::from_millis(1);
    let bed = Bed::with(ClusterOptions { chaos: Some(7), chaos_tick, ..Bed::options() }).await;
    // Faults aim at written keys.
    bed.commit(&[put("a", "1")]).await;
    let mut txn = bed.cluster.begin();
    until(|| bed.cluster.chaos_counts()[&ChaosKind::Rollback] >= 3).await;
    txn.prewrite(&[put("a", "2")]).unwrap();
}
