//! No Done for a stale or mismatched block action. Done for a barrier is a status that has flushed it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tiderace_common::*;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::rig::{EPOCH, Rig, TABLE, ddl, rows, start, status};

const DDL: Position = Position::ddl(Ts(20));
const SYNCPOINT: Position = Position::syncpoint(Ts(20));

fn barrier(position: Position) -> Barrier {
    Barrier::new(position, Scope::All)
}

/// Counts the warnings and errors logged on this thread.
#[derive(Clone, Default)]
struct Complaints(Arc<AtomicUsize>);

impl<S: tracing::Subscriber> Layer<S> for Complaints {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        self.0.fetch_add(usize::from(*event.metadata().level() <= tracing::Level::WARN), Ordering::Relaxed);
    }
}

impl Complaints {
    fn listen() -> (Self, DefaultGuard) {
        let complaints = Self::default();
        (complaints.clone(), tracing::subscriber::set_default(tracing_subscriber::registry().with(complaints)))
    }
}

/// Each action draws the unchanged status, and nothing else happens.
async fn assert_ignored(rig: &mut Rig, barriers: &[Position], unchanged: Status) {
    let (complaints, _listening) = Complaints::listen();
    let writes = rig.sink.writes();
    for action in barriers.iter().flat_map(|at| [Order::Pass(*at), Order::Write(*at)]) {
        assert_eq!(rig.order(action.clone()).await, std::slice::from_ref(&unchanged), "{action:?}");
    }
    assert_eq!(rig.sink.writes(), writes);
    assert_eq!(complaints.0.load(Ordering::Relaxed), 0);
}

async fn waiting_at_the_ddl() -> Rig {
    let mut rig = Rig::running().await;
    assert_eq!(rig.emit(ddl(20, Scope::All)).await, [status(DDL.prev(), Stage::Waiting(barrier(DDL)))]);
    rig
}

#[tokio::test(start_paused = true)]
async fn late_pass_or_second_write_while_writing_is_no_done_and_done_comes_once() {
    let mut rig = waiting_at_the_ddl().await;
    let writing = status(DDL.prev(), Stage::Writing(barrier(DDL)));
    assert_eq!(rig.order(Order::Write(DDL)).await, std::slice::from_ref(&writing));
    assert_ignored(&mut rig, &[DDL], writing).await;

    assert_eq!(rig.end_write(Ok(())).await, [status(DDL, Stage::Running)]);
    assert_eq!(rig.sink.writes(), ["ddl 20"]);
}

#[tokio::test(start_paused = true)]
async fn action_for_a_cleared_barrier_draws_the_unchanged_status_so_a_lost_done_is_recovered() {
    let mut rig = waiting_at_the_ddl().await;
    assert_eq!(rig.order(Order::Pass(DDL)).await, [status(DDL, Stage::Running)]);
    assert_ignored(&mut rig, &[DDL, Position::ddl(Ts(5))], status(DDL, Stage::Running)).await;

    let next = Position::ddl(Ts(30));
    rig.emit(ddl(30, Scope::All)).await;
    assert_ignored(&mut rig, &[DDL], status(next.prev(), Stage::Waiting(barrier(next)))).await;
}

#[tokio::test(start_paused = true)]
async fn action_for_a_future_barrier_is_not_kept() {
    let mut rig = Rig::running().await;
    assert_ignored(&mut rig, &[DDL], status(Position::ddl(Ts(1)), Stage::Running)).await;
    let waiting = status(DDL.prev(), Stage::Waiting(barrier(DDL)));
    assert_eq!(rig.emit(ddl(20, Scope::All)).await, std::slice::from_ref(&waiting));
    assert_ignored(&mut rig, &[SYNCPOINT, Position::ddl(Ts(30))], waiting).await;
}

#[tokio::test(start_paused = true)]
async fn action_for_a_ddl_does_not_release_the_syncpoint_at_the_same_ts() {
    let mut rig = waiting_at_the_ddl().await;
    rig.order(Order::Pass(DDL)).await;
    rig.emit(Event::Syncpoint(Ts(20))).await;
    assert_ignored(&mut rig, &[DDL], status(DDL, Stage::Waiting(barrier(SYNCPOINT)))).await;

    rig.order(Order::Write(SYNCPOINT)).await;
    assert_eq!(rig.end_write(Ok(())).await, [status(SYNCPOINT, Stage::Running)]);
    assert_eq!(rig.sink.writes(), ["syncpoint 20"]);
}

#[tokio::test(start_paused = true)]
async fn barrier_is_not_reached_until_earlier_rows_are_durable() {
    let mut rig = Rig::running().await;
    rig.emit(rows(20)).await;
    assert_eq!(rig.emit(ddl(20, Scope::All)).await, []);
    assert_ignored(&mut rig, &[DDL], status(Position::ddl(Ts(1)), Stage::Running)).await;
    assert_eq!(rig.end_write(Ok(())).await, [status(DDL.prev(), Stage::Waiting(barrier(DDL)))]);
}

#[tokio::test(start_paused = true)]
async fn successor_rejoins_a_barrier_that_was_begun_and_asks_for_no_row_before_it() {
    let mut rig = Rig::new();
    *rig.sink.ledger.lock().unwrap() = Some(DDL.prev());
    rig.order(start()).await;
    rig.emit(Event::Ready(Registration(7))).await;
    let reset = Request::reset(Registration(7), StreamEpoch(1), DDL.prev().into());
    assert_eq!(rig.requests().pop(), Some(reset));
    rig.epoch = 1;
    rig.emit(Event::Handshake(None)).await;
    assert_eq!(rig.emit(ddl(20, Scope::All)).await, [status(DDL.prev(), Stage::Waiting(barrier(DDL)))]);
}

#[tokio::test(start_paused = true)]
async fn action_of_another_maintainer_draws_nothing() {
    let mut rig = waiting_at_the_ddl().await;
    assert_eq!(rig.order_as(MaintainerEpoch(EPOCH.0 - 1), DispatcherId(0), Order::Write(DDL)).await, []);
    assert!(rig.sink.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn waiting_is_said_again_unasked() {
    let mut rig = waiting_at_the_ddl().await;
    tokio::time::advance(Duration::from_secs(1)).await;
    rig.statuses().await;
    tokio::time::advance(Duration::from_secs(1)).await;
    assert_eq!(rig.statuses().await, [status(DDL.prev(), Stage::Waiting(barrier(DDL)))]);
}

#[tokio::test(start_paused = true)]
async fn ddl_on_one_table_needs_no_order() {
    let mut rig = Rig::running().await;
    rig.emit(ddl(20, Scope::of([TABLE]))).await;
    assert_eq!(rig.explanation().await, "the sink to write the DDL at 20");
    assert_eq!(rig.end_write(Ok(())).await, [status(DDL, Stage::Running)]);
    assert_eq!(rig.requests().pop(), Some(Request::heartbeat(StreamEpoch(1), DDL)));
}

#[tokio::test(start_paused = true)]
async fn refused_ddl_stops_the_changefeed_before_it() {
    let mut rig = Rig::running().await;
    let mut refused = DdlEvent::new(Ts(20), job::ActionType(99), Scope::of([TABLE]));
    refused.refusal = Some(Error::new(ErrorKind::Unsupported, "job 7 is of an unknown type"));
    let statuses = rig.emit(Event::Ddl(Arc::new(refused.clone()))).await;
    assert!(statuses.iter().all(|status| status.flushed < DDL) && rig.sink.writes().is_empty());
    assert_eq!(rig.failure(), refused.refusal);
}
