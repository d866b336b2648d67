use futures::StreamExt;
use prost::Message;
use tiderace_common::Ts;
use tiderace_testbed::unstable::cluster::{ClusterOptions, Mutation};
use tiderace_tikv::unstable::proto::cdcpb::ChangeDataRequest;
use tiderace_tikv::unstable::proto::cdcpb::event::LogType;

use crate::wire::{Bed, mc, put, show, soon, until};

#[tokio::test]
async fn scan_goes_by_key_with_the_lock_and_then_the_newest_version_first() {
    let bed = Bed::new().await;
    let checkpoint = bed.commit(&[put("a", "1"), put("b", "1"), put("c", "1")]).await;
    bed.commit(&[put("a", "2"), Mutation::delete("b")]).await;
    bed.commit(&[put("a", "3")]).await;
    bed.cluster.begin().prewrite(&[put("a", "4")]).unwrap();
    let mut feed = bed.open(1);
    feed.send(bed.request("a", checkpoint));
    let expected = ["Prewrite Put a=4/3", "Committed Put a=3/2", "Committed Put a=2/1", "Committed Delete b=/1"];
    assert_eq!(show(&feed.scan().await), expected);
}

#[tokio::test]
async fn one_bad_bound_selects_the_whole_region() {
    let bed = Bed::new().await;
    bed.commit(&[put("a", "1"), put("b", "1"), put("c", "1")]).await;
    let mut feed = bed.open(1);
    for (request_id, end_key, rows) in [(1, mc("c"), 1), (2, "".into(), 3), (3, "c".into(), 3), (4, mc("a"), 0)] {
        feed.send(ChangeDataRequest { request_id, start_key: mc("b"), end_key, ..bed.request("a", Ts::ZERO) });
        assert_eq!(feed.scan().await.len(), rows);
    }
}

#[tokio::test]
async fn commit_can_overtake_its_prewrite_but_resolved_ts_waits() {
    let bed = Bed::new().await;
    let mut txn = bed.cluster.begin();
    txn.prewrite(&[put("a", "1")]).unwrap();
    bed.cluster.hold_scans(true);
    let mut feed = bed.open(1);
    feed.send(bed.request("a", Ts::ZERO));
    until(|| bed.cluster.subscriptions() == 1).await;
    bed.cluster.advance_resolved_ts();
    txn.commit().unwrap();
    assert_eq!(feed.row().await.r#type(), LogType::Commit);
    bed.cluster.hold_scans(false);
    assert_eq!(show(&feed.scan().await), ["Prewrite Put a=1/"]);
}

#[tokio::test]
async fn too_many_scans_make_the_store_busy() {
    let bed = Bed::with(ClusterOptions { scan_limit: 10, ..Bed::options() }).await;
    bed.cluster.hold_scans(true);
    let mut feed = bed.open(1);
    (0..11).for_each(|request_id| feed.send(ChangeDataRequest { request_id, ..bed.request("a", Ts::ZERO) }));
    assert!(feed.error().await.server_is_busy.is_some());
    // Six have their snapshot and see this live. The other four find it in theirs.
    bed.commit(&[put("a", "1")]).await;
    for expected in [[LogType::Prewrite; 6], [LogType::Commit; 6]].concat() {
        assert_eq!(feed.row().await.r#type(), expected);
    }
    bed.cluster.hold_scans(false);
    for rows in [0, 0, 0, 0, 0, 0, 1, 1, 1, 1] {
        assert_eq!(feed.scan().await.len(), rows);
    }
}

#[tokio::test]
async fn long_scan_is_cut_up_and_paced_by_the_reader() {
    let bed = Bed::with(ClusterOptions { memory_quota: 1 << 20, ..Bed::options() }).await;
    let value = bytes::Bytes::from(vec![7; 4 << 10]);
    for _ in 0..50 {
        bed.commit(&(0..100).map(|key| Mutation::put(vec![key], value.clone())).collect::<Vec<_>>()).await;
    }
    let mut feed = bed.open(1);
    feed.send(bed.request("a", Ts::ZERO));
    let first = soon(feed.messages.next()).await.unwrap().unwrap();
    assert!(first.events.len() <= 64 && first.events.iter().all(|event| event.encoded_len() < 48 << 10));
    // The scan of 40 MiB is still under way, so this row gets ahead of most of it.
    let live = bed.cluster.begin().commit_one_phase(&[put("live", "1")]).unwrap();
    let mut rows = feed.scan().await;
    assert!(rows.remove(rows.iter().position(|row| row.key == "live").unwrap()).commit_ts == live.0);
    assert!(rows.is_sorted_by(|a, b| (&a.key, b.commit_ts) < (&b.key, a.commit_ts)));
    let in_first = first.events.iter().map(|event| match &event.event {
        Some(tiderace_tikv::unstable::proto::cdcpb::event::Event::Entries(rows)) => rows.entries.len(),
        other => panic!("{other:?}"),
    });
    assert_eq!(in_first.sum::<usize>() + rows.len(), 5000);
}

#[tokio::test]
async fn row_reaches_only_its_own_among_many_subscriptions() {
    let bed = Bed::new().await;
    let mut feed = bed.open(1);
    let key = |table: u32| table.to_be_bytes();
    for table in 0..5000 {
        let (start_key, end_key) = (mc(key(table)), mc(key(table + 1)));
        feed.send(ChangeDataRequest { request_id: table.into(), start_key, end_key, ..bed.request("a", Ts::ZERO) });
    }
    for _ in 0..5000 {
        feed.scan().await;
    }
    bed.cluster.begin().commit_one_phase(&[Mutation::put(key(1234).to_vec(), "1")]).unwrap();
    let events = soon(feed.messages.next()).await.unwrap().unwrap().events;
    assert_eq!(events.iter().map(|event| event.request_id).collect::<Vec<_>>(), [1234]);
    assert!(feed.drain(&bed.cluster).await.is_empty());
}
