//! What the store, its feed and its background tasks share, and the rules of the memory budget.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tiderace_common::{Blocker, BlockerKind, MemoryBudget, SubscriptionId};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::disk::Disk;
use crate::options::Sizes;
use crate::shard::{SHARDS, Shard, shard_of};

/// How often a wait for memory looks again. Not every release announces itself: the budget can have other users.
const RECHECK: Duration = Duration::from_millis(50);

pub(crate) struct Shared {
    pub(crate) shards: [Shard; SHARDS],
    pub(crate) budget: MemoryBudget,
    pub(crate) sizes: Sizes,
    pub(crate) disk: Arc<Disk>,
    pub(crate) memory_freed: Notify,
    pub(crate) closed: CancellationToken,
    /// When each current wait for memory began.
    waits: Mutex<Vec<Instant>>,
}

impl Shared {
    pub(crate) fn new(budget: MemoryBudget, disk: Disk) -> Self {
        Self {
            shards: std::array::from_fn(|index| Shard::new(index, &budget)),
            sizes: Sizes::for_budget(budget.limit()),
            budget,
            disk: Arc::new(disk),
            memory_freed: Notify::new(),
            closed: CancellationToken::new(),
            waits: Mutex::default(),
        }
    }

    pub(crate) fn shard(&self, id: SubscriptionId) -> &Shard {
        &self.shards[shard_of(id)]
    }

    fn buffered(&self) -> usize {
        self.shards.iter().map(Shard::buffered).sum()
    }

    /// Whether more than `bytes` are in use and a spill would help. One run's worth of changes is always let in,
    /// so that what cannot be spilled never stops the feed.
    fn is_over(&self, bytes: usize) -> bool {
        self.budget.used() > bytes && self.buffered() >= self.sizes.run
    }

    /// The last quarter is left to scans, spills and merges, which free memory and so must never wait for it.
    pub(crate) fn has_room(&self) -> bool {
        !self.is_over(self.budget.limit() - self.budget.limit() / 4)
    }

    /// Only shards with at least an average share spill, which keeps segments large.
    pub(crate) fn should_spill(&self, shard: &Shard) -> bool {
        self.is_over(self.budget.limit() / 2) && shard.buffered() >= self.buffered() / SHARDS
    }

    pub(crate) fn start_spills(&self) {
        for shard in self.shards.iter().filter(|shard| self.should_spill(shard)) {
            shard.spill_due.notify_one();
        }
    }

    /// Waits until there is room, `is_needed` turns false, or the store closes.
    pub(crate) async fn wait_for_room(&self, is_needed: impl Fn() -> bool) {
        let _wait = Wait::begin(&self.waits);
        loop {
            let freed = self.memory_freed.notified();
            if self.has_room() || self.closed.is_cancelled() || !is_needed() {
                return;
            }
            self.start_spills();
            timeout(RECHECK, freed).await.ok();
        }
    }

    pub(crate) fn spill_error(&self) -> Option<(Instant, String)> {
        self.shards.iter().filter_map(|shard| shard.spill_error.lock().clone()).min()
    }

    /// Why the store is holding up its feed, if it is.
    pub(crate) fn blocker(&self) -> Option<Blocker> {
        let waited = self.waits.lock().iter().min()?.elapsed();
        Some(match self.spill_error() {
            Some((since, error)) => {
                let what = format_args!("disk space for the event store ({error})");
                Blocker::new(BlockerKind::Disk, what, since.elapsed())
            }
            None => Blocker::new(BlockerKind::Memory, "the event store to spill to disk", waited),
        })
    }
}

/// An entry of [`Shared::waits`], removed also if the wait is cancelled.
struct Wait<'a> {
    waits: &'a Mutex<Vec<Instant>>,
    since: Instant,
}

impl<'a> Wait<'a> {
    fn begin(waits: &'a Mutex<Vec<Instant>>) -> Self {
        let since = Instant::now();
        waits.lock().push(since);
        Self { waits, since }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let mut waits = self.waits.lock();
        if let Some(index) = waits.iter().position(|since| *since == self.since) {
            waits.swap_remove(index);
        }
    }
}
