//! The checkpoint, and what holds it.

use std::time::Duration;

use tiderace_common::*;

use crate::rig::{Rig, TARGET, at, change, scope};

#[tokio::test(start_paused = true)]
async fn new_table_holds_the_checkpoint_from_its_creation() {
    let mut rig = Rig::running(&[1], vec![change(150, &[2], &[])]).await;
    rig.flushed(1, at(200)).await;
    assert_eq!(rig.checkpoint(), 10);
    rig.flushed(0, at(200)).await;
    assert_eq!(rig.checkpoint(), 150);
    rig.flushed(2, Position::dml(Ts(160))).await;
    assert_eq!(rig.checkpoint(), 159);
    assert_eq!(rig.progress.borrow().tables, 2);
}

#[tokio::test(start_paused = true)]
async fn report_of_another_epoch_is_ignored() {
    let mut rig = Rig::running(&[], vec![]).await;
    let status = Status::new(rig.owners[&0], at(500), Stage::Running);
    rig.send(|reports| (reports.epoch, reports.statuses) = (MaintainerEpoch(4), vec![status])).await;
    assert_eq!(rig.checkpoint(), 10);
}

#[tokio::test(start_paused = true)]
async fn checkpoint_is_saved_on_a_stop_a_failure_and_the_target() {
    for (ending, flushed) in [("stop", 30), ("failure", 30), ("target", TARGET)] {
        let mut rig = Rig::running(&[], vec![]).await;
        rig.flushed(0, at(20)).await;
        rig.flushed(0, at(flushed)).await;
        let failure = (ending == "failure").then(|| Error::unavailable("gone"));
        match ending {
            "stop" => rig.stop.cancel(),
            "failure" => _ = rig.send(|reports| reports.failure = failure.clone()).await,
            _ => {}
        }
        assert_eq!(rig.task.await.unwrap().err(), failure);
        assert_eq!(*rig.saved.lock().unwrap(), [Ts(20), Ts(flushed)], "{ending}");
    }
}

#[tokio::test(start_paused = true)]
async fn stall_is_put_down_to_the_table_that_others_wait_for_until_it_ends() {
    let (mut rig, all) = (Rig::running(&[1, 2], vec![]).await, scope(&[0, 1, 2]));
    rig.waits(0, at(20), &all).await;
    rig.waits(1, at(20), &all).await;
    rig.flushed(2, at(20).prev()).await;
    let mut asked = Vec::new();
    while asked.is_empty() {
        assert_eq!(rig.progress.borrow().blocker, None);
        asked = rig.orders_after_a_tick().await;
    }
    assert_eq!(asked, [(2, Order::Explain)]);
    let (id, lock) = (rig.owners[&2], Blocker::new(BlockerKind::Lock, "a lock", Duration::from_secs(9)));
    rig.send(|reports| reports.blockers.push((id, lock.clone()))).await;
    assert_eq!(rig.progress.borrow().blocker, Some(lock));

    for table in [0, 1, 2] {
        rig.flushed(table, at(20)).await;
    }
    assert_eq!(rig.progress.borrow().blocker, None);
}

#[tokio::test(start_paused = true)]
async fn time_spent_taking_over_counts_towards_a_stall() {
    for (delay, kind) in [(0, BlockerKind::Startup), (4, BlockerKind::Startup), (20, BlockerKind::Pd)] {
        let mut rig = Rig::with_slow_pd(Duration::from_secs(delay), &[1], vec![]);
        let blocker = rig.progress.wait_for(|progress| progress.blocker.is_some());
        let blocker = tokio::time::timeout(Duration::from_millis(6500), blocker).await;
        let blocker = blocker.unwrap_or_else(|_| panic!("silent with a delay of {delay}s")).unwrap().blocker.clone();
        assert_eq!(blocker.map(|blocker| (blocker.kind, blocker.waited.as_secs() >= 5)), Some((kind, true)));
    }
}
