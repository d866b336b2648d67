//! Tables coming and going.

use tiderace_common::*;

use crate::rig::{Rig, at, change, scope, start};

#[tokio::test(start_paused = true)]
async fn trigger_starts_first_and_a_table_that_its_ledger_has_dropped_never_starts() {
    let mut rig = Rig::new(&[1, 2], vec![change(20, &[3], &[1])]);
    assert_eq!(rig.orders().await, [start(0, 10)]);
    assert_eq!(rig.orders_after_a_tick().await, [start(0, 10)]);
    assert_eq!(rig.flushed(0, at(20)).await, [start(2, 10), start(3, 20)]);
}

#[tokio::test(start_paused = true)]
async fn dropped_table_is_stopped_not_passed_and_its_id_returns_only_after_that() {
    let mut rig = Rig::running(&[1], vec![change(20, &[], &[1]), change(30, &[1], &[])]).await;
    rig.waits(1, at(20), &scope(&[0, 1])).await;
    assert_eq!(rig.waits(0, at(20), &scope(&[0, 1])).await, [(0, Order::Write(at(20)))]);
    assert_eq!(rig.checkpoint(), 19);
    assert_eq!(rig.flushed(0, at(40)).await, [(1, Order::Stop)]);
    assert_eq!(rig.waits(1, at(20), &scope(&[0, 1])).await, [], "a late report revives nothing");
    assert_eq!(rig.orders_after_a_tick().await, [(1, Order::Stop)]);
    assert_eq!(rig.checkpoint(), 30);

    let old = rig.owners[&1];
    assert_eq!(rig.report(1, at(20).prev(), Stage::Stopped(None)).await, [(1, Order::Forget), start(1, 30)]);
    assert!(rig.owners[&1] > old);
}

#[tokio::test(start_paused = true)]
async fn stray_dispatcher_is_stopped_and_counts_for_nothing() {
    let mut rig = Rig::running(&[], vec![]).await;
    let stray = Status::new(DispatcherId(77), at(500), Stage::Running);
    assert_eq!(rig.send(|reports| reports.statuses.push(stray)).await, [(-1, Order::Stop)]);
    assert_eq!(rig.checkpoint(), 10);
}

#[tokio::test(start_paused = true)]
async fn table_starts_at_its_creation_however_late_the_trigger_is_heard() {
    let mut rig = Rig::running(&[], vec![change(150, &[2], &[])]).await;
    assert_eq!(rig.flushed(0, at(900)).await, [start(2, 150)]);
    assert_eq!(rig.orders_after_a_tick().await, [start(2, 150)]);
}
