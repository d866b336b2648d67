//! The store as its readers see it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_common::{
    Blocker, ChangeFeed, ChangeKey, ChangePage, ChangeSource, Error, EventStore, IdMap, ReadProgress, Reader, ReaderId,
    Result, StoreListener, Subscription, SubscriptionId, Ts,
};
use tokio::runtime::Handle;

use crate::compact::keep_compacting;
use crate::disk::{Disk, DiskUsage};
use crate::merge::Source;
use crate::options::Options;
use crate::scan::{Scan, unknown_reader};
use crate::shard::{SHARDS, State};
use crate::shared::Shared;
use crate::spill::keep_spilling;
use crate::subscription::sharing_hash;

/// An [`EventStore`] that holds changes in memory, and in segment files once memory runs short.
///
/// While the disk is full, the source is kept waiting and [`EventStore::blocker`] says why.
///
/// Dropping it closes its feed, ends its background tasks and removes its files.
pub struct SegmentStore(Arc<Registry>);

/// Maps readers to subscriptions, and keeps the feed in step with them.
struct Registry {
    shared: Arc<Shared>,
    feed: Box<dyn ChangeFeed>,
    /// Divided by runs of reader ids. Such a lock is taken before a shard's, never after.
    readers: [Mutex<IdMap<ReaderId, SubscriptionId>>; SHARDS],
    runtime: Handle,
}

impl SegmentStore {
    /// Removes the segments of an earlier store from the directory, and opens one feed of `source`.
    ///
    /// Call it within a tokio runtime. It blocks while it clears the directory.
    pub fn open(source: Arc<dyn ChangeSource>, options: Options) -> Result<Self> {
        let runtime = Handle::try_current().map_err(Error::invalid)?;
        let Options { dir, memory, allowance } = options;
        let disk = Disk::open(dir.clone(), allowance)
            .map_err(|error| Error::invalid(format_args!("cannot keep events in {}: {error}", dir.display())))?;
        let shared = Arc::new(Shared::new(memory, disk));
        for index in 0..SHARDS {
            let closed = || shared.closed.clone();
            runtime.spawn(closed().run_until_cancelled_owned(keep_spilling(shared.clone(), index)));
            runtime.spawn(closed().run_until_cancelled_owned(keep_compacting(shared.clone(), index)));
        }
        let feed = source.open(shared.clone());
        Ok(Self(Arc::new(Registry { shared, feed, readers: Default::default(), runtime })))
    }

    /// What the store has on disk, and how much it has written and read.
    pub fn disk_usage(&self) -> DiskUsage {
        self.0.shared.disk.usage()
    }

    /// The bytes of all changes that the feed has delivered, as they are packed in memory.
    pub fn ingested_bytes(&self) -> u64 {
        self.0.shared.shards.iter().map(|shard| shard.with(|state| state.ingested)).sum()
    }

    /// The resolved ts of the subscription that is furthest behind, if there is any. It visits every one.
    pub fn lowest_resolved(&self) -> Option<Ts> {
        let lowest = |state: &mut State| state.subscriptions().map(|subscription| subscription.resolved).min();
        self.0.shared.shards.iter().filter_map(|shard| shard.with(lowest)).min()
    }
}

impl fmt::Debug for SegmentStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SegmentStore").field("disk_usage", &self.disk_usage()).finish_non_exhaustive()
    }
}

impl Drop for SegmentStore {
    fn drop(&mut self) {
        let Registry { shared, runtime, .. } = &*self.0;
        shared.closed.cancel();
        let shared = shared.clone();
        runtime.spawn_blocking(move || {
            for shard in &shared.shards {
                drop(shard.with(|state| std::mem::take(&mut state.segments)));
            }
        });
    }
}

impl Registry {
    fn readers_like(&self, reader: ReaderId) -> &Mutex<IdMap<ReaderId, SubscriptionId>> {
        &self.readers[reader.0 as usize / 64 % SHARDS]
    }

    fn subscription_of(&self, reader: ReaderId) -> Option<SubscriptionId> {
        self.readers_like(reader).lock().get(&reader).copied()
    }

    async fn register(
        self: Arc<Self>,
        readers: Vec<Reader>,
        listener: Arc<dyn StoreListener>,
    ) -> Result<Vec<ReadProgress>> {
        let (mut progress, mut new) = (Vec::with_capacity(readers.len()), Vec::new());
        let mut result = readers.into_iter().try_for_each(|reader| {
            progress.push(self.attach(reader, &listener, &mut new)?);
            Ok(())
        });
        let ids: Vec<_> = new.iter().map(|subscription| subscription.id).collect();
        if result.is_ok() && !new.is_empty() {
            result = self.feed.subscribe(new).await;
        }
        if let Err(error) = result {
            self.clone().unregister(progress.iter().map(|it| it.reader).collect()).await;
            // Readers of other calls may have joined the new subscriptions meanwhile.
            for id in ids {
                self.shared.shard(id).fail(id, &error);
            }
            return Err(error);
        }
        // An unsubscribe that overtook the subscribe was ignored.
        let is_gone = |id: &_| self.shared.shard(*id).with(|state| state.get(*id).is_none());
        self.unsubscribe(ids.into_iter().filter(is_gone).collect()).await;
        Ok(progress)
    }

    /// Adds a reader, and its subscription to `new` if it cannot share one.
    fn attach(
        &self,
        reader: Reader,
        listener: &Arc<dyn StoreListener>,
        new: &mut Vec<Subscription>,
    ) -> Result<ReadProgress> {
        let mut readers = self.readers_like(reader.id).lock();
        if readers.contains_key(&reader.id) {
            return Err(Error::invalid(format_args!("reader {} is registered already", reader.id)));
        }
        let shard = sharing_hash(&reader.span, reader.filter_loop) as usize % SHARDS;
        let attached = self.shared.shards[shard].with(|state| state.attach(&reader, listener.clone()));
        readers.insert(reader.id, attached.id);
        if attached.is_new {
            let mut subscription = Subscription::new(attached.id, reader.span, reader.from);
            subscription.filter_loop = reader.filter_loop;
            new.push(subscription);
        }
        Ok(attached.progress)
    }

    async fn unregister(self: Arc<Self>, readers: Vec<ReaderId>) {
        let unused = readers.into_iter().filter_map(|reader| {
            let id = self.readers_like(reader).lock().remove(&reader)?;
            self.shared.shard(id).with(|state| state.detach(id, reader)).then_some(id)
        });
        let unused = unused.collect();
        self.shared.memory_freed.notify_waiters();
        self.unsubscribe(unused).await;
    }

    /// Returns the reader's subscription if it has just left that for an older one, and nobody else reads it.
    fn release(&self, reader: ReaderId, ts: Ts) -> Option<SubscriptionId> {
        let mut readers = self.readers_like(reader).lock();
        let id = readers.get_mut(&reader)?;
        self.shared.shard(*id).with(|state| {
            state.update(*id, |subscription| subscription.release(reader, ts));
            let left = std::mem::replace(id, state.join_elder(*id, reader)?);
            state.detach(left, reader).then_some(left)
        })
    }

    /// Holds the reader's lock until the scan has its sources, since a reader can change its subscription.
    fn scan(&self, reader: ReaderId, after: ChangeKey, until: Ts, max_bytes: usize) -> Result<(Scan, Vec<Source>)> {
        let readers = self.readers_like(reader).lock();
        let subscription = *readers.get(&reader).ok_or_else(|| unknown_reader(reader))?;
        let scan = Scan { subscription, reader, after, until, max_bytes };
        let sources = self.shared.shard(subscription).with(|state| scan.sources(state))?;
        Ok((scan, sources))
    }

    async fn unsubscribe(&self, ids: Vec<SubscriptionId>) {
        if !ids.is_empty() {
            self.feed.unsubscribe(ids).await;
        }
    }
}

// Registering and unregistering run as tasks: a caller that gave up halfway would leave a subscription that the feed
// has never heard of, and whoever shared it later would wait for ever.
#[async_trait]
impl EventStore for SegmentStore {
    async fn register(&self, readers: Vec<Reader>, listener: Arc<dyn StoreListener>) -> Result<Vec<ReadProgress>> {
        let task = self.0.runtime.spawn(self.0.clone().register(readers, listener));
        task.await.map_err(Error::unavailable)?
    }

    async fn unregister(&self, readers: Vec<ReaderId>) {
        if let Err(error) = self.0.runtime.spawn(self.0.clone().unregister(readers)).await {
            tracing::warn!(%error, "cannot unregister readers of the event store");
        }
    }

    async fn release(&self, readers: Vec<(ReaderId, Ts)>) {
        let unused: Vec<_> = readers.into_iter().filter_map(|(reader, ts)| self.0.release(reader, ts)).collect();
        self.0.shared.memory_freed.notify_waiters();
        if !unused.is_empty() {
            let registry = self.0.clone();
            self.0.runtime.spawn(async move { registry.unsubscribe(unused).await });
        }
    }

    async fn scan(&self, reader: ReaderId, after: ChangeKey, until: Ts, max_bytes: usize) -> Result<ChangePage> {
        let (scan, sources) = self.0.scan(reader, after, until, max_bytes)?;
        scan.run(&self.0.shared, sources).await
    }

    async fn blocker(&self, reader: ReaderId) -> Option<Blocker> {
        let id = self.0.subscription_of(reader)?;
        match self.0.shared.blocker() {
            Some(blocker) => Some(blocker),
            None => self.0.feed.blocker(id).await,
        }
    }
}
