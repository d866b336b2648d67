//! Reads at a timestamp.

use std::time::Duration;

use bytes::Bytes;
use tiderace_common::{KeyRange, Ts};
use tiderace_testbed::unstable::cluster::{Mutation, RegionFault};

use crate::rig::{HOUR, Rig, cluster_options, key, puts, span, timeouts};

fn pairs(mutations: Vec<Mutation>) -> Vec<(Bytes, Bytes)> {
    mutations.into_iter().map(|put| (put.key, put.value.unwrap())).collect()
}

async fn read(rig: &Rig, range: KeyRange, ts: Ts, limit: usize) -> Vec<(Bytes, Bytes)> {
    rig.client.snapshot_reader().scan(range, ts, limit).await.unwrap()
}

#[tokio::test]
async fn scan_pages_across_regions_and_stops_at_its_limit_and_its_end() {
    let mut rig = Rig::new().await;
    let ts = rig.commit(puts(1, 0..900, "then")).await;
    rig.commit(puts(1, 0..1000, "later")).await;
    for row in [256, 300, 950] {
        rig.cluster.split_at(key(1, row));
    }
    assert_eq!(read(&rig, KeyRange::default(), ts, usize::MAX).await, pairs(puts(1, 0..900, "then")));
    assert_eq!(read(&rig, span(1).range(), ts, 301).await, pairs(puts(1, 0..301, "then")));
    let inner = KeyRange::new(key(1, 44), key(1, 300));
    assert_eq!(read(&rig, inner, ts, 999).await, pairs(puts(1, 44..300, "then")));
    assert_eq!(read(&rig, span(1).range(), ts, 0).await, []);
    assert_eq!(read(&rig, KeyRange::new(key(1, 9), key(1, 2)), ts, 9).await, []);
}

#[tokio::test]
async fn scan_follows_regions_that_changed_since_they_were_cached() {
    let mut rig = Rig::new().await;
    let ts = rig.commit(puts(1, 0..10, "row")).await;
    for (round, fault) in (1..).zip(RegionFault::RETRYABLE) {
        rig.cluster.split_at(key(1, round));
        rig.cluster.move_leader(key(1, 0));
        if round % 3 == 0 {
            rig.cluster.merge_at(key(1, round - 1));
        }
        rig.cluster.fail_next_request(key(1, 9), fault);
        assert_eq!(read(&rig, span(1).range(), ts, 99).await, pairs(puts(1, 0..10, "row")), "{fault:?}");
    }
}

#[tokio::test]
async fn scan_resolves_the_locks_of_crashed_writers() {
    let mut rig = Rig::new().await;
    rig.cluster.split_at(key(1, 2));
    rig.commit(puts(1, 0..8, "old")).await;
    let (mut committed, mut expired) = (rig.cluster.begin(), rig.cluster.begin());
    committed.prewrite(&puts(1, 0..4, "new")).unwrap();
    committed.commit_primary().unwrap();
    expired.prewrite(&puts(1, 4..12, "never")).unwrap();
    rig.cluster.advance_clock(HOUR);
    let expected = pairs([puts(1, 0..4, "new"), puts(1, 4..8, "old")].concat());
    assert_eq!(read(&rig, span(1).range(), rig.cluster.now(), 99).await, expected);
}

#[tokio::test]
async fn scan_waits_for_a_live_lock_and_names_it_at_the_deadline() {
    let timeouts = timeouts().with_read(Duration::from_secs(2));
    let rig = Rig::with(cluster_options(), |options| options.with_timeouts(timeouts)).await;
    let mut live = rig.cluster.begin().with_ttl(HOUR);
    live.prewrite_async(&puts(1, 0..3, "async"), Ts::ZERO).unwrap();
    let ts = rig.cluster.now();
    let error = rig.client.snapshot_reader().scan(span(1).range(), ts, 9).await.unwrap_err();
    assert!(error.is_retryable() && error.to_string().contains(&live.start_ts().to_string()), "{error}");
    live.commit().unwrap();
    assert_eq!(read(&rig, span(1).range(), ts, 9).await, pairs(puts(1, 0..3, "async")));
}
