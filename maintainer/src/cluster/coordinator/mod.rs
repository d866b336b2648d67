//! The coordinator: places maintainers, takes changefeeds through their states and holds the upstream's GC.
//!
//! It works from what is stored alone, so its successor needs no handover. Each of its commits is made only while it
//! is still the coordinator, and over the keys as it saw them.

mod board;
mod gc;
mod life;
mod renewal;

use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{Condition, Error};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use self::board::Board;
use super::keys::ROOT;
use super::member::Shared;
use super::store::{UPDATES_DEPTH, Update, commit_each, follow};

const TICK: Duration = Duration::from_secs(1);
/// The longest that scheduling waits for one call about GC, or to hear of its own commits.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

struct Coordinator<'a> {
    shared: &'a Shared,
    is_elected: Condition,
    elected_at: Instant,
    board: Board,
    updates: mpsc::Receiver<Update>,
    gc_due: Instant,
    /// Whether the cluster's service safe point may exist.
    may_hold_gc: bool,
}

/// Returns only to refuse a value in a newer format, on which it has not acted.
pub(super) async fn coordinate(shared: Arc<Shared>, is_elected: Condition) -> Error {
    let (sender, updates) = mpsc::channel(UPDATES_DEPTH);
    let board = Board::new(shared.directory.keys.clone(), shared.options.clone());
    let (elected_at, gc_due) = (Instant::now(), Instant::now());
    let coordinator =
        Coordinator { shared: &shared, is_elected, elected_at, board, updates, gc_due, may_hold_gc: true };
    tokio::select! {
        biased;
        // One watch, so that seats and changefeeds are seen as of one revision.
        refusal = follow(&*shared.directory.store, &shared.directory.keys, ROOT, &sender) => refusal,
        _ = coordinator.run() => Error::unavailable("its coordinator hears nothing from etcd"),
    }
}

impl Coordinator<'_> {
    async fn run(mut self) -> Option<()> {
        self.hear().await?;
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if !self.board.has_work() {
                tokio::select! {
                    biased;
                    _ = ticks.tick() => {
                        self.handle_tick().await;
                        // A slow PD must leave time to hear of lost nodes.
                        ticks.reset();
                    }
                    update = self.updates.recv() => self.board.handle_update(update?, Instant::now()),
                }
            }
            while let Ok(update) = self.updates.try_recv() {
                self.board.handle_update(update, Instant::now());
            }
            let steps = self.board.poll_steps(Instant::now());
            let outcomes = commit_each(&*self.shared.directory.store, Some(&self.is_elected), &steps).await;
            if let Some(error) = outcomes.iter().find_map(|outcome| outcome.as_ref().err()) {
                tracing::warn!(%error, "the coordinator cannot write to etcd");
            }
            // Deciding again before then would count nothing that it has just placed.
            let newest = outcomes.into_iter().filter_map(|outcome| outcome.ok().flatten()).max();
            let catch_up = async { while newest > Some(self.board.revision()) && self.hear().await.is_some() {} };
            _ = timeout(LONGEST_WAIT, catch_up).await;
            if self.gc_due + TICK <= Instant::now() {
                self.handle_tick().await;
            }
        }
    }

    async fn hear(&mut self) -> Option<()> {
        self.board.handle_update(self.updates.recv().await?, Instant::now());
        Some(())
    }

    async fn handle_tick(&mut self) {
        self.board.handle_tick(Instant::now());
        if self.gc_due <= Instant::now() || self.board.passing_holds().next().is_some() {
            if let Err(error) = self.hold_gc().await {
                tracing::warn!(%error, "cannot renew the GC safe point");
            }
            let options = &self.shared.options;
            self.gc_due = Instant::now() + options.gc_interval.min(options.gc_ttl / 3);
        }
    }
}
