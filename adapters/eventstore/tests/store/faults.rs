//! Damaged segments and a full disk.

use std::fs;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use tiderace_common::{BlockerKind, EventStore, ReaderId, Ts};
use tokio::time::timeout;

use crate::rig::{KIB, MIB, Rig, eventually, idle, rows};

const LONG: Duration = Duration::from_secs(3);

fn edit(path: &Path, change: impl Fn(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

async fn backlog() -> Rig {
    let rig = Rig::new(64 * KIB);
    rig.register(1, 1, 0).await;
    rig.source.commit(rows(1, 1..=600)).await;
    rig.source.resolve(Ts(600)).await;
    idle().await;
    rig
}

#[tokio::test(start_paused = true)]
async fn damage_fails_those_concerned_and_a_new_reader_fetches_again() {
    let damages: [fn(&Path, &Path); 6] = [
        |file, _| fs::remove_file(file).unwrap(),
        |file, other| assert!(fs::copy(other, file).is_ok()),
        |file, _| edit(file, |bytes| bytes.truncate(bytes.len() / 2)),
        |file, _| edit(file, |bytes| bytes.fill(0)),
        |file, _| edit(file, |bytes| bytes[100] ^= 1),
        |file, _| edit(file, |bytes| *bytes.iter_mut().nth_back(9).unwrap() ^= 1),
    ];
    for damage in damages {
        let rig = backlog().await;
        rig.register(2, 1, 0).await;
        rig.register(3, 2, 600).await;
        let files = rig.files();
        damage(&files[0], &files[1]);
        let error = rig.read(1, 0, 600, KIB).await.unwrap_err();
        assert!(error.is_retryable() && error.to_string().contains(files[0].to_str().unwrap()));
        assert_eq!(*rig.heard.failures.lock(), [(1, error.clone()), (2, error)].into());

        rig.register(4, 1, 0).await;
        assert_eq!(rig.read(4, 0, 600, KIB).await.unwrap(), rows(1, 1..=600));
        rig.release(4, 600).await;
        eventually(async || rig.files().is_empty()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn damage_that_compaction_finds_fails_the_reader_too() {
    let rig = backlog().await;
    rig.files().iter().for_each(|file| edit(file, |bytes| bytes.fill(7)));
    // Some of these steps leave a segment more than half released, which gets it rewritten.
    for ts in (10..200).step_by(10) {
        rig.release(1, ts).await;
        tokio::time::sleep(Duration::from_secs(11)).await;
    }
    assert!(rig.heard.failures.lock()[&1].is_retryable());
    assert!(rig.read(1, 200, 600, MIB).await.unwrap_err().is_retryable());
    eventually(async || rig.files().is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn full_disk_holds_the_feed_until_a_reader_frees_space() {
    let rig = Rig::with_disk(64 * KIB, 256 * KIB as u64);
    rig.register(1, 1, 0).await;
    rig.source.commit(rows(1, 1..=600)).await;
    rig.source.resolve(Ts(600)).await;
    let mut commit = pin!(rig.source.commit(rows(1, 601..=1200)));
    assert!(timeout(LONG, &mut commit).await.is_err());
    let blocker = rig.store.blocker(ReaderId(1)).await.unwrap();
    assert_eq!((blocker.kind, blocker.waited), (BlockerKind::Disk, LONG));
    assert!(blocker.what.contains(rig.dir.path().to_str().unwrap()));
    assert!(rig.budget.used() <= rig.budget.limit());

    // Repeats need no space, so they do not wait for any.
    timeout(LONG, rig.source.commit(rows(1, 1..=600))).await.unwrap();
    assert_eq!(rig.read(1, 0, 600, KIB).await.unwrap(), rows(1, 1..=600));
    rig.release(1, 600).await;
    timeout(LONG, commit).await.unwrap();
    rig.source.resolve(Ts(1200)).await;
    assert_eq!(rig.read(1, 600, 1200, KIB).await.unwrap(), rows(1, 601..=1200));
    assert_eq!(rig.store.blocker(ReaderId(1)).await, None);
}

#[tokio::test(start_paused = true)]
async fn failing_disk_is_retried_and_loses_nothing() {
    let rig = Rig::new(64 * KIB);
    rig.register(1, 1, 0).await;
    fs::remove_dir(rig.dir.path()).unwrap();
    fs::write(rig.dir.path(), "in the way").unwrap();
    let mut commit = pin!(rig.source.commit(rows(1, 1..=600)));
    assert!(timeout(LONG, &mut commit).await.is_err());
    assert_eq!(rig.store.blocker(ReaderId(1)).await.unwrap().kind, BlockerKind::Disk);
    fs::remove_file(rig.dir.path()).unwrap();
    timeout(LONG, commit).await.unwrap();
    rig.source.resolve(Ts(600)).await;
    assert_eq!(rig.read(1, 0, 600, KIB).await.unwrap(), rows(1, 1..=600));
}

#[tokio::test(start_paused = true)]
async fn wait_for_a_full_disk_ends_with_the_reader_or_the_store() {
    let rig = Rig::with_disk(64 * KIB, 0);
    rig.register(1, 1, 0).await;
    let source = rig.source.clone();
    let mut commit = pin!(source.commit(rows(1, 1..=600)));
    assert!(timeout(LONG, &mut commit).await.is_err());
    rig.store.unregister(vec![ReaderId(1)]).await;
    timeout(LONG, commit).await.unwrap();

    rig.register(2, 2, 0).await;
    let mut commit = pin!(source.commit(rows(2, 1..=600)));
    assert!(timeout(LONG, &mut commit).await.is_err());
    drop(rig.store);
    timeout(LONG, commit).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn space_that_is_to_stay_free_counts_as_a_full_disk() {
    let rig = Rig::with(64 * KIB, |options| options.with_keep_free(u64::MAX));
    rig.register(1, 1, 0).await;
    let mut delivery = pin!(rig.source.commit(rows(1, 1..=600)));
    assert!(timeout(LONG, &mut delivery).await.is_err());
    let blocker = rig.store.blocker(ReaderId(1)).await.unwrap();
    assert!(blocker.kind == BlockerKind::Disk && blocker.what.contains("would stay free"), "{blocker}");
    assert!(rig.files().is_empty());
}
