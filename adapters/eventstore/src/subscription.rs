//! One upstream subscription and the readers that share it.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use tiderace_common::{Error, ReadProgress, Reader, ReaderId, Span, StoreListener, SubscriptionId, Ts};

use crate::held::Held;
use crate::record::Commits;

pub(crate) struct Subscription {
    pub(crate) id: SubscriptionId,
    pub(crate) span: Span,
    pub(crate) filter_loop: bool,
    /// What lies at or below this may be gone. It follows the slowest reader.
    pub(crate) floor: Ts,
    pub(crate) resolved: Ts,
    /// The highest commit ts that was taken in, resolved or not.
    pub(crate) last_commit: Ts,
    /// No segment has a change of this subscription above this.
    pub(crate) spilled: Ts,
    /// Absent while nothing is in memory, which keeps an idle subscription small.
    pub(crate) held: Option<Box<Held>>,
    pub(crate) readers: Vec<Attached>,
    /// Once set, the subscription holds nothing and only waits for its readers to leave.
    pub(crate) failure: Option<Box<Error>>,
}

pub(crate) struct Attached {
    pub(crate) id: ReaderId,
    pub(crate) from: Ts,
    pub(crate) released: Ts,
    pub(crate) listener: Arc<dyn StoreListener>,
}

/// Equal for all readers that could share a subscription.
pub(crate) fn sharing_hash(span: &Span, filter_loop: bool) -> u64 {
    FxBuildHasher.hash_one((span, filter_loop))
}

impl Subscription {
    pub(crate) fn new(id: SubscriptionId, reader: &Reader) -> Self {
        Self {
            id,
            span: reader.span.clone(),
            filter_loop: reader.filter_loop,
            floor: reader.from,
            resolved: reader.from,
            last_commit: reader.from,
            spilled: Ts::ZERO,
            held: None,
            readers: Vec::with_capacity(1),
            failure: None,
        }
    }

    pub(crate) fn can_serve(&self, reader: &Reader) -> bool {
        self.failure.is_none()
            && self.floor <= reader.from
            && self.filter_loop == reader.filter_loop
            && self.span == reader.span
    }

    /// Whether a change committed at `ts` is neither a repeat of something resolved nor of use to nobody.
    pub(crate) fn wants(&self, ts: Ts) -> bool {
        ts > self.resolved && ts > self.floor && self.failure.is_none()
    }

    pub(crate) fn progress(&self, reader: &Attached) -> ReadProgress {
        ReadProgress {
            reader: reader.id,
            resolved: self.resolved.max(reader.from),
            last_commit: self.last_commit.min(self.resolved),
        }
    }

    /// The commit timestamps that a reader may still want from disk, if any.
    pub(crate) fn needs_from_disk(&self) -> Option<Commits> {
        (self.failure.is_none() && self.spilled > self.floor)
            .then(|| Commits { min: self.floor.next(), max: self.spilled })
    }

    pub(crate) fn memory(&self) -> usize {
        self.held.as_ref().map_or(0, |held| held.memory())
    }

    pub(crate) fn release(&mut self, reader: ReaderId, ts: Ts) {
        if let Some(attached) = self.readers.iter_mut().find(|attached| attached.id == reader) {
            attached.released = attached.released.max(ts);
            self.follow_readers();
        }
    }

    /// Raises the floor to the slowest reader, and frees the memory below it.
    pub(crate) fn follow_readers(&mut self) {
        let slowest = self.readers.iter().map(|reader| reader.released).min();
        if let Some(floor) = slowest.filter(|floor| *floor > self.floor) {
            self.floor = floor;
            if let Some(held) = &mut self.held {
                held.release(floor);
            }
        }
    }
}
