//! The key ranges of a snapshot.

use std::time::Duration;

use tiderace_common::*;
use tokio::time::sleep;

use crate::rig::{ID, PAGES, Rig, TABLE};

fn copy(serial: u64, rate_limit: u64) -> Order {
    let mut task = CopyTask::new(serial, Span::whole(TABLE), Ts(7));
    (task.may_repeat, task.rate_limit) = (true, rate_limit);
    Order::Copy(Box::new(task))
}

/// How many pages each write has had.
fn pages(rig: &Rig) -> Vec<usize> {
    rig.sink.writes().iter().map(|write| write.matches("7?").count()).collect()
}

#[tokio::test(start_paused = true)]
async fn pages_are_read_ahead_within_a_bound_and_reported_once_written() {
    let mut rig = Rig::new();
    rig.order(copy(1, 0)).await;
    rig.order(copy(1, 0)).await;
    assert!(rig.last_copy().is_writing && rig.last_copy().rows == 0);
    rig.end_write(Ok(())).await;
    assert_eq!((rig.last_copy().rows, rig.last_copy().rest), (4, Some(vec![4].into())));
    rig.end_write(Ok(())).await;
    rig.end_write(Ok(())).await;
    assert_eq!(pages(&rig), [4, 4, 2]);
    let done = CopyStatus::new(ID, 1, None, PAGES.into());
    assert_eq!(rig.last_copy(), done);
}

#[tokio::test(start_paused = true)]
async fn late_order_copies_nothing_again() {
    let mut rig = Rig::configured(Some(Gathering::new(Duration::from_secs(60), 1000)), |_| {});
    rig.order(copy(2, 0)).await;
    rig.end_write(Ok(())).await;
    for serial in [1, 2] {
        rig.order(copy(serial, 0)).await;
        assert_eq!((rig.last_copy().serial, rig.last_copy().rest), (2, None));
    }
    assert_eq!(pages(&rig), [usize::from(PAGES)], "a sink that gathers gets one write, without waiting");
}

#[tokio::test(start_paused = true)]
async fn rate_limit_allows_no_burst_and_follows_the_latest_order() {
    let mut rig = Rig::configured(Some(Gathering::new(Duration::from_secs(60), 1000)), |_| {});
    rig.order(copy(1, 1)).await;
    sleep(Duration::from_millis(4500)).await;
    rig.order(copy(1, 5)).await;
    sleep(Duration::from_millis(1400)).await;
    assert!(pages(&rig).is_empty());
    sleep(Duration::from_millis(200)).await;
    assert_eq!(pages(&rig), [usize::from(PAGES)]);
}

#[tokio::test(start_paused = true)]
async fn running_write_ends_after_a_stop_and_no_other_begins() {
    let mut rig = Rig::new();
    rig.order(copy(1, 0)).await;
    rig.stop.cancel();
    rig.statuses().await;
    rig.end_write(Ok(())).await;
    assert_eq!((pages(&rig), rig.last_copy().rows), (vec![4], 4));
}

#[tokio::test(start_paused = true)]
async fn failed_write_is_reported_and_counts_no_rows() {
    let mut rig = Rig::new();
    rig.order(copy(1, 0)).await;
    rig.end_write(Err(Error::unavailable("gone"))).await;
    assert_eq!((rig.failure(), rig.last_copy().rows), (Some(Error::unavailable("gone")), 0));
}
