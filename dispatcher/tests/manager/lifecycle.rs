//! Starting, stopping and failing.

use std::time::Duration;

use tiderace_common::*;

use crate::rig::{EPOCH, Rig, TABLE, rows, start, status};

#[tokio::test(start_paused = true)]
async fn ledger_raises_the_start_and_never_lowers_it() {
    for (ledger, from) in [(Position::dml(Ts(9)), Position::dml(Ts(9))), (Position::dml(Ts(1)), Position::ddl(Ts(1)))] {
        let mut rig = Rig::new();
        *rig.sink.ledger.lock().unwrap() = Some(ledger);
        assert_eq!(rig.order(start()).await, [status(from, Stage::Running)]);
        assert_eq!(rig.requests(), [Request::register(Span::whole(TABLE), from)]);
    }
}

#[tokio::test(start_paused = true)]
async fn stopped_is_said_only_when_no_write_runs_and_none_follows() {
    let mut rig = Rig::running().await;
    for event in [rows(11), rows(12), Event::Resolved(Ts(15))] {
        rig.emit(event).await;
    }
    assert_eq!(rig.order(Order::Stop).await, [status(Position::ddl(Ts(1)), Stage::Running)]);
    assert_eq!(rig.end_write(Ok(())).await, [status(Position::dml(Ts(11)), Stage::Stopped(None))]);
    assert_eq!(rig.sink.writes(), ["rows 11"]);
    assert_eq!(rig.requests().pop(), Some(Request::Remove));
}

#[tokio::test(start_paused = true)]
async fn sink_is_told_the_span_and_which_rows_are_the_first_after_a_handover() {
    let span = Span::whole(TABLE);
    let resume = Order::resume(span.clone(), Position::ddl(Ts(1)).into(), Ts(10));
    for (order, is_handover) in [(start(), false), (resume, true)] {
        let mut rig = Rig::new();
        rig.order(order).await;
        let mut rig = rig.open().await;
        for ts in [5, 6] {
            rig.emit(rows(ts)).await;
            rig.end_write(Ok(())).await;
        }
        assert_eq!(*rig.sink.origins.lock().unwrap(), [is_handover, false].map(|first| (Some(span.clone()), first)));
    }
}

#[tokio::test(start_paused = true)]
async fn start_that_arrives_after_its_stop_is_refused() {
    let mut rig = Rig::new();
    rig.order(Order::Stop).await;
    rig.order(Order::Forget).await;
    assert_eq!(rig.order(start()).await[0].stage, Stage::Stopped(None));
    rig.order_as(EPOCH, DispatcherId(2), Order::Forget).await;
    assert_eq!(rig.order(start()).await, []);
    assert_eq!(rig.requests(), []);
}

#[tokio::test(start_paused = true)]
async fn failed_write_moves_nothing_and_is_reported() {
    let mut rig = Rig::running().await;
    for event in [rows(11), rows(12)] {
        rig.emit(event).await;
    }
    assert_eq!(rig.end_write(Err(Error::unavailable("gone"))).await, []);
    assert_eq!((rig.failure(), rig.sink.writes()), (Some(Error::unavailable("gone")), vec!["rows 11".into()]));
}

#[tokio::test(start_paused = true)]
async fn running_write_ends_and_is_reported_when_the_manager_stops() {
    let mut rig = Rig::running().await;
    rig.emit(rows(11)).await;
    rig.stop.cancel();
    rig.statuses().await;
    assert_eq!(rig.end_write(Ok(())).await, [status(Position::dml(Ts(11)), Stage::Stopped(None))]);
    assert!(rig.orders.is_closed() && rig.failure().is_none());
}

#[tokio::test(start_paused = true)]
async fn census_follows_the_dispatchers_and_ends_with_the_manager() {
    let census = async |rig: &Rig| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        rig.monitor.census().map(|census| (census.spans, census.received, census.flushed))
    };
    let mut rig = Rig::running().await;
    for event in [rows(11), Event::Resolved(Ts(15))] {
        rig.emit(event).await;
    }
    assert_eq!(census(&rig).await, Some((1, Some(Ts(15)), Some(Ts(1)))));
    rig.end_write(Ok(())).await;
    assert_eq!(census(&rig).await, Some((1, Some(Ts(15)), Some(Ts(15)))));
    rig.order(Order::Stop).await;
    assert_eq!(census(&rig).await, Some((0, None, None)));
    rig.stop.cancel();
    assert_eq!(census(&rig).await, None);
}
