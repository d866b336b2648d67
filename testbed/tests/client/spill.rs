//! Transactions that are larger than the memory budget.

use tiderace_common::{BlockerKind, MemoryBudget};

use crate::rig::{HOUR, Rig, cluster_options, key, puts, until};

const LIMIT: usize = 256 << 10;

async fn small_memory(dir: &std::path::Path) -> (Rig, MemoryBudget) {
    let budget = MemoryBudget::new(LIMIT);
    let mut rig = Rig::with(cluster_options(), |options| options.with_memory(budget.clone()).with_spill_dir(dir)).await;
    rig.cluster.split_at(key(1, 3000));
    rig.subscribe([1]).await;
    rig.verify().await;
    (rig, budget)
}

#[tokio::test]
async fn large_transactions_wait_on_disk_and_only_the_committed_one_arrives() {
    let dir = tempfile::tempdir().unwrap();
    let (mut rig, budget) = small_memory(dir.path()).await;
    let (mut kept, mut undone) = (rig.cluster.begin().with_ttl(HOUR), rig.cluster.begin().with_ttl(HOUR));
    let mutations = puts(1, (0..10_000).step_by(2), "kept");
    kept.prewrite(&mutations).unwrap();
    undone.prewrite(&puts(1, (1..10_000).step_by(2), "undone")).unwrap();
    rig.blocked_by(1, BlockerKind::Lock, &kept.start_ts().to_string()).await;
    until("the prewrites leave memory", async || (budget.used() <= LIMIT).then_some(())).await;

    rig.commit(puts(1, 20_000..20_005, "small, in between")).await;
    rig.expect(kept.commit().unwrap(), &mutations);
    undone.rollback().unwrap();
    rig.verify().await;
    until("the budget come back", async || (budget.used() == 0).then_some(())).await;
    assert_eq!(std::fs::read_dir(&dir).unwrap().count(), 0);
}

#[tokio::test]
async fn failing_disk_is_named_and_nothing_is_lost() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("spill");
    let (mut rig, _) = small_memory(&dir).await;
    std::fs::remove_dir(&dir).unwrap();
    let mut large = rig.cluster.begin().with_ttl(HOUR);
    large.prewrite(&puts(1, 0..2000, "large")).unwrap();
    rig.blocked_by(1, BlockerKind::Disk, dir.to_str().unwrap()).await;
    std::fs::create_dir(&dir).unwrap();
    rig.blocked_by(1, BlockerKind::Lock, &large.start_ts().to_string()).await;
    rig.expect(large.commit().unwrap(), &puts(1, 0..2000, "large"));
    rig.verify().await;
}
