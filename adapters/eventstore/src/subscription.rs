//! One upstream subscription and the readers that share it.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use tiderace_common::{Error, RawChange, ReadProgress, Reader, ReaderId, Span, StoreListener, SubscriptionId, Ts};

use crate::held::Held;
use crate::record::Commits;

pub(crate) struct Subscription {
    pub(crate) id: SubscriptionId,
    pub(crate) span: Span,
    pub(crate) filter_loop: bool,
    /// What lies at or below this may be gone. It follows the slowest reader.
    pub(crate) floor: Ts,
    pub(crate) resolved: Ts,
    /// The highest commit ts that the feed has offered, resolved or not, kept or not.
    pub(crate) last_commit: Ts,
    /// No segment has a change of this subscription above this.
    pub(crate) spilled: Ts,
    /// Absent while nothing is in memory, which keeps an idle subscription small.
    pub(crate) held: Option<Box<Held>>,
    /// Whether an older subscription had the same span when this one began.
    pub(crate) has_elder: bool,
    pub(crate) readers: Vec<Attached>,
    /// Once set, the subscription holds nothing and only waits for its readers to leave.
    pub(crate) failure: Option<Box<Error>>,
}

#[derive(Clone)]
pub(crate) struct Attached {
    pub(crate) id: ReaderId,
    pub(crate) from: Ts,
    pub(crate) released: Ts,
    pub(crate) listener: Arc<dyn StoreListener>,
}

/// Equal for all readers that could share a subscription. It rises with the table's id, as registrations do, so that
/// an ordered index of them is filled at its end.
pub(crate) fn sharing_hash(span: &Span, filter_loop: bool) -> u64 {
    (span.table().0.cast_unsigned() << 16) | (FxBuildHasher.hash_one((span, filter_loop)) & 0xffff)
}

impl Subscription {
    pub(crate) fn new(id: SubscriptionId, reader: &Reader, has_elder: bool) -> Self {
        Self {
            id,
            span: reader.span.clone(),
            filter_loop: reader.filter_loop,
            floor: reader.from,
            resolved: reader.from,
            last_commit: reader.from,
            spilled: Ts::ZERO,
            held: None,
            has_elder,
            readers: Vec::with_capacity(1),
            failure: None,
        }
    }

    /// Whether it has, or will get, every change of `span` above `from`.
    pub(crate) fn can_serve(&self, span: &Span, filter_loop: bool, from: Ts) -> bool {
        // The floor of an idle span moves on although nothing is let go.
        let has_lost_nothing = self.floor <= from || (self.last_commit <= from && self.floor <= self.resolved);
        self.failure.is_none() && has_lost_nothing && self.filter_loop == filter_loop && self.span == *span
    }

    /// Adds a reader that it [can serve](Self::can_serve).
    pub(crate) fn attach(&mut self, reader: Attached) {
        self.floor = self.floor.min(reader.released);
        self.readers.push(reader);
    }

    /// Copies the changes that it wants. Packed, all of them take `bytes`.
    pub(crate) fn take_in(&mut self, changes: &[(SubscriptionId, RawChange)], bytes: usize, run_size: usize) {
        let mut has_room = false;
        for (id, change) in changes {
            if self.offer(change.commit_ts) {
                let held = self.held.get_or_insert_default();
                if !std::mem::replace(&mut has_room, true) {
                    held.reserve(changes.len(), bytes, self.floor, run_size);
                }
                held.push(*id, change);
            }
        }
    }

    /// Notes a change committed at `ts`, and says whether to keep it: it is no repeat, and of use to some reader.
    pub(crate) fn offer(&mut self, ts: Ts) -> bool {
        if ts > self.resolved {
            self.last_commit = self.last_commit.max(ts);
        }
        ts > self.resolved && ts > self.floor && self.failure.is_none()
    }

    pub(crate) fn progress(&self, reader: &Attached) -> ReadProgress {
        ReadProgress::new(reader.id, self.resolved.max(reader.from), self.last_commit.min(self.resolved))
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
