//! Batches for the consumer, in an order that keeps the promise of a resolved ts.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tiderace_common::{Error, ErrorKind, RawChange, SubscriptionId, Ts, idle_pace};
use tokio::time::{Instant, timeout};

use crate::feed::Shared;
use crate::feed::progress::Piece;
use crate::feed::wire::PIECE_BYTES;

/// A consumer that takes longer is named as the blocker.
const SLOW_CONSUMER: Duration = Duration::from_millis(200);

/// Pieces that wait for their scan hold the checkpoint anyway, and get the CPU that idle tables would take.
const QUEUE_SLOWDOWN: u32 = 8;

pub(super) struct Delivery {
    shared: Arc<Shared>,
    store: u64,
    changes: Vec<(SubscriptionId, RawChange)>,
    bytes: usize,
    progress: Vec<(SubscriptionId, Ts)>,
    breach: Option<Error>,
    /// Read once for a whole message of resolved timestamps.
    now: Instant,
    idle_pace: Duration,
}

impl Delivery {
    pub(super) fn new(shared: Arc<Shared>, store: u64) -> Self {
        let (changes, progress, now, idle_pace) = (Vec::new(), Vec::new(), Instant::now(), Duration::ZERO);
        Self { shared, store, changes, bytes: 0, progress, breach: None, now, idle_pace }
    }

    /// Call it before each batch of [`Self::advance`].
    pub(super) fn begin_round(&mut self, has_queue: bool) {
        let pace = idle_pace(self.shared.subscription_count.load(Ordering::Relaxed));
        (self.now, self.idle_pace) = (Instant::now(), if has_queue { pace * QUEUE_SLOWDOWN } else { pace });
    }

    /// Takes the changes of `piece`. Call [`Self::take_breach`] afterwards.
    pub(super) fn taker(&mut self, piece: &Piece) -> impl FnMut(RawChange) + Send {
        let (id, resolved, wanted) = (piece.id(), piece.resolved(), !piece.has_ended());
        move |change| {
            if change.commit_ts <= resolved {
                let what = format!("a change committed at {} came after resolved ts {resolved}", change.commit_ts);
                self.breach = Some(Error::new(ErrorKind::Corrupt, what));
            } else if wanted {
                piece.note_commit(change.commit_ts);
                self.bytes += change.payload_size() + size_of::<RawChange>();
                self.changes.push((id, change));
            }
        }
    }

    /// Whether the store broke its promise. The consumer may have acted on it, so subscribing again mends nothing.
    pub(super) fn take_breach(&mut self) -> Option<Error> {
        self.breach.take()
    }

    pub(super) async fn advance(&mut self, piece: &mut Piece, resolved: Ts) {
        // First, because the task of another store may report the subscription as soon as this piece has moved.
        if !self.changes.is_empty() {
            self.flush().await;
        }
        if let Some(ts) = piece.advance(resolved, self.now, self.idle_pace).filter(|_| !piece.has_ended()) {
            self.progress.push((piece.id(), ts));
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= PIECE_BYTES
    }

    pub(super) async fn flush(&mut self) {
        let Self { shared, store, changes, progress, bytes, .. } = self;
        *bytes = 0;
        let mut calls = pin!(async {
            if !changes.is_empty() {
                let next = Vec::with_capacity(changes.len().min(1024));
                shared.consumer.changes(std::mem::replace(changes, next)).await;
            }
            if !progress.is_empty() {
                shared.consumer.resolved(std::mem::take(progress)).await;
            }
        });
        if timeout(SLOW_CONSUMER, &mut calls).await.is_err() {
            shared.held_by_consumer.lock().insert(*store);
            calls.await;
            shared.held_by_consumer.lock().remove(store);
        }
    }
}
