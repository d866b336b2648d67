//! Sequence numbers, resets and the flushed position.

use std::time::Duration;

use tiderace_common::*;

use crate::rig::{Rig, TABLE, ddl, rows, start, status};

fn reset(epoch: u64, from: Position) -> Request {
    Request::reset(Registration(7), StreamEpoch(epoch), from.into())
}

async fn requests_after(rig: &mut Rig, seconds: u64) -> Vec<Request> {
    for _ in 0..seconds {
        tokio::time::advance(Duration::from_secs(1)).await;
        rig.statuses().await;
    }
    rig.requests()
}

#[tokio::test(start_paused = true)]
async fn register_and_reset_are_resent_until_answered() {
    let (mut rig, from) = (Rig::new(), Position::ddl(Ts(1)));
    rig.order(start()).await;
    let register = Request::register(Span::whole(TABLE), from);
    assert_eq!(requests_after(&mut rig, 2).await, [register.clone(), register]);
    rig.emit(Event::Ready(Registration(7))).await;
    assert_eq!(requests_after(&mut rig, 2).await, [reset(1, from), reset(1, from)]);
}

#[tokio::test(start_paused = true)]
async fn flushed_stays_below_unwritten_rows_and_one_span_has_one_write_at_a_time() {
    let mut rig = Rig::running().await;
    for event in [rows(10), rows(11), rows(12), Event::Resolved(Ts(15))] {
        assert_eq!(rig.emit(event).await, []);
    }
    assert_eq!(rig.explanation().await, "the sink to write rows of `shop`.`item`");
    assert_eq!(rig.end_write(Ok(())).await, [status(Position::dml(Ts(10)), Stage::Running)]);
    assert_eq!(rig.end_write(Ok(())).await, [status(Position::ddl(Ts(15)), Stage::Running)]);
    assert_eq!(rig.sink.writes(), ["rows 10?", "rows 11 12"]);
}

#[tokio::test(start_paused = true)]
async fn resolved_ts_exposes_a_lost_tail_and_nothing_past_the_gap_counts() {
    let mut rig = Rig::running().await;
    rig.emit(rows(11)).await;
    rig.sequence += 1;
    for event in [Event::Resolved(Ts(15)), rows(16)] {
        rig.emit(event).await;
    }
    assert_eq!(rig.requests(), [reset(2, Position::dml(Ts(11)))]);
    assert_eq!(rig.end_write(Ok(())).await, [status(Position::dml(Ts(11)), Stage::Running)]);
    assert_eq!(rig.sink.writes(), ["rows 11"]);
}

#[tokio::test(start_paused = true)]
async fn repeated_event_is_dropped_without_a_reset() {
    let mut rig = Rig::running().await;
    rig.emit(rows(11)).await;
    rig.sequence -= 1;
    rig.emit(rows(11)).await;
    assert_eq!(rig.requests(), []);
    rig.end_write(Ok(())).await;
    assert_eq!(rig.sink.writes(), ["rows 11"]);
}

#[tokio::test(start_paused = true)]
async fn nothing_counts_before_the_handshake() {
    let (mut rig, from) = (Rig::new(), Position::ddl(Ts(1)));
    rig.order(start()).await;
    rig.emit(Event::Ready(Registration(7))).await;
    rig.requests();
    for epoch in [1, 2] {
        (rig.epoch, rig.sequence) = (epoch, epoch - 1);
        assert_eq!(rig.emit(Event::Resolved(Ts(15))).await, []);
        assert_eq!(rig.requests(), [reset(epoch + 1, from)]);
    }
    // A DDL below those watermarks still counts.
    (rig.epoch, rig.sequence) = (3, 0);
    rig.emit(Event::Handshake(None)).await;
    rig.emit(ddl(10, Scope::of([TABLE]))).await;
    assert_eq!(rig.end_write(Ok(())).await, [status(Position::ddl(Ts(10)), Stage::Running)]);
    assert_eq!(rig.sink.writes().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn forgotten_dispatcher_registers_again_and_resets_only_past_its_barrier() {
    let (mut rig, barrier) = (Rig::running().await, Position::ddl(Ts(20)));
    rig.emit(ddl(20, Scope::All)).await;
    rig.requests();
    let probe = Request::heartbeat(StreamEpoch(1), barrier.prev());
    assert_eq!(requests_after(&mut rig, 4).await, [probe]);
    rig.emit(Event::Unknown).await;
    rig.emit(Event::Ready(Registration(7))).await;
    assert_eq!(rig.requests(), [Request::register(Span::whole(TABLE), barrier.prev())]);
    rig.order(Order::Pass(barrier)).await;
    assert_eq!(rig.requests(), [reset(2, barrier)]);
}

#[tokio::test(start_paused = true)]
async fn explanations_do_not_put_off_the_probe_of_a_silent_stream() {
    let mut rig = Rig::running().await;
    let mut requests = Vec::new();
    for _ in 0..4 {
        rig.emit(Event::Blocked(Box::new(Blocker::new(BlockerKind::Region, "a region", Duration::ZERO)))).await;
        requests.extend(requests_after(&mut rig, 1).await);
    }
    assert_eq!(requests, [Request::heartbeat(StreamEpoch(1), Position::ddl(Ts(1)))]);
}

#[tokio::test(start_paused = true)]
async fn idle_stream_is_answered_now_and_then_but_flushed_rows_at_once() {
    let mut rig = Rig::running().await;
    let heartbeat = |flushed| Request::heartbeat(StreamEpoch(1), flushed);
    let mut requests = Vec::new();
    for ts in 2..=12 {
        rig.emit(Event::Resolved(Ts(ts))).await;
        requests.extend(requests_after(&mut rig, u64::from(ts < 12)).await);
    }
    assert_eq!(requests, [heartbeat(Position::ddl(Ts(2))), heartbeat(Position::ddl(Ts(11)))]);
    rig.emit(rows(20)).await;
    rig.end_write(Ok(())).await;
    assert_eq!(rig.requests(), [heartbeat(Position::dml(Ts(20)))]);
}
