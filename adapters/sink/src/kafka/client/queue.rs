//! The batches of one partition. Their number is bounded by the outboxes that wait for them.
//!
//! Only the holder of a queue's one [`Turn`] can take a batch, and only once the batch before it is stored. So what a
//! partition holds is always a prefix of what was queued.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::batch::{Batch, Sequence};
use super::cluster::Address;
use super::producer::Receipt;
use super::record::Record;

/// How long a batch's size counts for the next, if the queue has rested since. So all partitions together reserve little
/// more than was sent in this time.
const SIZE_MEMORY: Duration = Duration::from_millis(100);

pub(in crate::kafka) struct Queue {
    pub(super) topic: Arc<str>,
    pub(super) partition: u32,
    /// The most bytes of a batch of several records.
    batch_bytes: usize,
    /// Its batches are read back by this client, which does not decompress.
    stays_uncompressed: bool,
    state: Mutex<State>,
}

struct State {
    batches: VecDeque<Batch>,
    /// Here while there is no turn.
    resting: Option<Route>,
    /// The memory of the batch that was taken last, which the next is likely to reach too, and when that was.
    last_taken: (usize, Instant),
}

/// How a partition's next batch is sent.
pub(super) struct Route {
    /// `None` if it has to be looked up.
    pub(super) leader: Option<Address>,
    /// When the leader was looked up.
    pub(super) found: Instant,
    /// `None` if the producer is not idempotent.
    pub(super) sequence: Option<Sequence>,
}

/// A partition's oldest batch, with the right to send it.
pub(super) struct Turn {
    pub(super) queue: Arc<Queue>,
    pub(super) route: Route,
    pub(super) batch: Batch,
    pub(super) began: Instant,
    /// Sendings and searches for the leader.
    pub(super) failures: u32,
    /// Whether the batch has been through the producer's codec, or is not to go through it.
    pub(super) is_compressed: bool,
}

/// The right to a [`Turn`]. Until it is taken, the oldest batch goes on filling.
pub(super) struct Claim {
    queue: Arc<Queue>,
    pub(super) route: Route,
}

impl Queue {
    pub(in crate::kafka) fn new(
        topic: Arc<str>,
        partition: u32,
        leader: Option<Address>,
        sequence: Option<Sequence>,
        batch_bytes: usize,
    ) -> Arc<Self> {
        Arc::new(Self::empty(topic, partition, leader, sequence, batch_bytes))
    }

    /// For the first partition of a topic that a [`Log`](super::Log) reads.
    pub(in crate::kafka) fn uncompressed(topic: Arc<str>, sequence: Sequence, batch_bytes: usize) -> Arc<Self> {
        Arc::new(Self { stays_uncompressed: true, ..Self::empty(topic, 0, None, Some(sequence), batch_bytes) })
    }

    fn empty(
        topic: Arc<str>,
        partition: u32,
        leader: Option<Address>,
        sequence: Option<Sequence>,
        batch_bytes: usize,
    ) -> Self {
        let state = State {
            batches: VecDeque::new(),
            resting: Some(Route { leader, found: Instant::now(), sequence }),
            last_taken: (0, Instant::now()),
        };
        Self { topic, partition, batch_bytes, stays_uncompressed: false, state: Mutex::new(state) }
    }

    /// Queues a copy of `record`, after all that came before it. Returns a claim if the queue was at rest.
    pub(super) fn push(self: &Arc<Self>, record: Record<'_>, receipt: &Arc<Receipt>) -> Option<Claim> {
        let state = &mut *self.state.lock();
        match state.batches.back_mut() {
            Some(batch) if batch.size_with(record) <= self.batch_bytes => batch.push(record, receipt),
            full => {
                let expected = full.map(|full| full.own_bytes()).unwrap_or_else(|| state.expected_bytes());
                let mut batch = Batch::with_capacity(self.batch_bytes.min(expected + expected / 4));
                batch.push(record, receipt);
                state.batches.push_back(batch);
            }
        }
        state.resting.take().map(|route| Claim { queue: self.clone(), route })
    }
}

impl State {
    fn expected_bytes(&self) -> usize {
        let (bytes, taken) = self.last_taken;
        if self.resting.is_none() || taken.elapsed() < SIZE_MEMORY { bytes } else { 0 }
    }
}

impl Claim {
    /// `None` if nothing is queued, which puts the queue at rest.
    pub(super) fn take(self) -> Option<Turn> {
        let Self { queue, route } = self;
        let mut state = queue.state.lock();
        let Some(batch) = state.batches.pop_front() else {
            (state.batches, state.resting) = (VecDeque::new(), Some(route));
            return None;
        };
        let began = Instant::now();
        state.last_taken = (batch.own_bytes(), began);
        drop(state);
        let is_compressed = queue.stays_uncompressed;
        Some(Turn { queue, route, batch, began, failures: 0, is_compressed })
    }
}

impl Turn {
    /// The broker has stored the batch.
    pub(super) fn finish(self) -> Claim {
        let Self { queue, mut route, batch, .. } = self;
        route.sequence = route.sequence.map(|sequence| sequence.after(&batch));
        batch.confirm();
        Claim { queue, route }
    }

    /// The batch has to be sent again, once the leader has been looked up.
    pub(super) fn lose_leader(&mut self) {
        (self.route.leader, self.failures) = (None, self.failures.saturating_add(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn size_of_a_batch_outlasts_only_a_short_rest() {
        let queue = Queue::new("t".into(), 0, None, None, 1 << 20);
        let record = Record { key: b"k", value: &[7; 5000], ending: None };
        let turn = queue.push(record, &Receipt::new(None)).unwrap().take().unwrap();
        assert!(turn.finish().take().is_none());
        assert!(queue.state.lock().expected_bytes() > record.value.len());
        tokio::time::advance(SIZE_MEMORY).await;
        assert_eq!(queue.state.lock().expected_bytes(), 0);
    }
}
