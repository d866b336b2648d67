//! Write when all have arrived, Pass when it is written.

use tiderace_common::*;

use crate::rig::{Rig, at, change, scope, start};

#[tokio::test(start_paused = true)]
async fn one_writer_is_chosen_when_all_wait_and_the_rest_pass_when_it_is_done() {
    let (mut rig, both) = (Rig::running(&[1, 2, 3], vec![]).await, scope(&[1, 2]));
    assert_eq!(rig.waits(2, at(20), &both).await, []);
    assert_eq!(rig.orders_after_a_tick().await, []);
    assert_eq!(rig.waits(1, at(20), &both).await, [(1, Order::Write(at(20)))]);
    let writing = Stage::Writing(Barrier::new(at(20), both.clone()));
    assert_eq!(rig.report(1, at(20).prev(), writing).await, []);
    assert_eq!(rig.orders_after_a_tick().await, [(1, Order::Write(at(20)))], "the resend draws a lost Done");

    assert_eq!(rig.flushed(1, at(20)).await, [(2, Order::Pass(at(20)))]);
    assert_eq!(rig.orders_after_a_tick().await, [(2, Order::Pass(at(20)))]);
    rig.flushed(2, at(20)).await;
    assert_eq!(rig.waits(2, at(20), &both).await, [], "a late status loses to the newer one");
    assert_eq!(rig.orders_after_a_tick().await, []);
}

#[tokio::test(start_paused = true)]
async fn global_barrier_waits_for_a_table_created_just_before_it() {
    let (mut rig, syncpoint) = (Rig::running(&[1], vec![change(20, &[2], &[])]).await, Position::syncpoint(Ts(20)));
    rig.waits(1, syncpoint, &Scope::All).await;
    assert_eq!(rig.waits(0, syncpoint, &Scope::All).await, [start(2, 20)]);
    assert_eq!(rig.waits(2, syncpoint, &Scope::All).await, [(0, Order::Write(syncpoint))]);
    assert_eq!(rig.flushed(0, syncpoint).await, [(1, Order::Pass(syncpoint)), (2, Order::Pass(syncpoint))]);
}

#[tokio::test(start_paused = true)]
async fn named_table_that_is_not_added_yet_has_not_arrived() {
    let (mut rig, both) = (Rig::running(&[1], vec![change(15, &[2], &[])]).await, scope(&[1, 2]));
    assert_eq!(rig.waits(1, at(20), &both).await, []);
    assert_eq!(rig.flushed(0, at(30)).await, [start(2, 15)]);
    assert_eq!(rig.waits(2, at(20), &both).await, [(1, Order::Write(at(20)))]);
}

#[tokio::test(start_paused = true)]
async fn participant_that_the_ledger_starts_past_a_barrier_proves_it_written() {
    let (mut rig, both) = (Rig::new(&[1, 2], vec![]), scope(&[1, 2]));
    rig.orders().await;
    rig.flushed(0, at(10)).await;
    rig.waits(1, at(20), &both).await;
    assert_eq!(rig.flushed(2, at(25)).await, [(1, Order::Pass(at(20)))]);
}

#[tokio::test(start_paused = true)]
async fn participant_that_has_been_dropped_since_proves_it_written() {
    let mut rig = Rig::new(&[1, 2], vec![change(30, &[], &[2])]);
    rig.orders().await;
    rig.flushed(0, at(30)).await;
    assert_eq!(rig.waits(1, at(20), &scope(&[1, 2])).await, [(1, Order::Pass(at(20)))]);
}
