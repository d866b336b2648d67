//! The entry point, and what all connections share.
//!
//! Each connection is served by one task, a *session*, which owns its streams and never decodes a row. Decoding
//! happens in *scans*, which run on their own tasks, as many at once as the broker has scan workers. "Needs
//! attention" is state on the stream plus a list that holds it at most once, so no work can be dropped and
//! scheduling it cannot block.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_common::{
    Changefeed, Error, EventConnection, EventService, EventStore, Registration, Result, SchemaStore, SnapshotReader,
    SnapshotScan, Span, Ts,
};
use tokio::sync::{Semaphore, mpsc};

use crate::session::Session;
use crate::shares::{Share, Shares};
use crate::snapshot::SpanScan;
use crate::status::{ChangefeedStatus, Load};

/// The batches that can wait in each direction of a connection.
const QUEUE_DEPTH: usize = 16;

/// Tuning for an [`EventBroker`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BrokerOptions {
    /// How many scans run at once, over all changefeeds: from 1 to 1,024, and 8 by default.
    pub scan_workers: usize,
    /// The stored bytes after which a scan stops and gives other streams their turn. About 500 KiB by default.
    pub scan_bytes: usize,
    /// The bytes of decoded rows of all changefeeds together. Each gets an equal share, or its quota if that is less.
    /// By default only the quotas count.
    pub memory_bytes: usize,
}

impl Default for BrokerOptions {
    fn default() -> Self {
        // A scan ends just past its size. Past a power of two, an allocator would round each batch up by a quarter.
        Self { scan_workers: 8, scan_bytes: 496 << 10, memory_bytes: usize::MAX }
    }
}

impl BrokerOptions {
    /// Sets [`scan_workers`](Self::scan_workers).
    #[must_use]
    pub fn with_scan_workers(self, scan_workers: usize) -> Self {
        Self { scan_workers, ..self }
    }

    /// Sets [`scan_bytes`](Self::scan_bytes).
    #[must_use]
    pub fn with_scan_bytes(self, scan_bytes: usize) -> Self {
        Self { scan_bytes, ..self }
    }

    /// Sets [`memory_bytes`](Self::memory_bytes).
    #[must_use]
    pub fn with_memory_bytes(self, memory_bytes: usize) -> Self {
        Self { memory_bytes, ..self }
    }
}

/// Serves the event streams of any number of changefeeds. It must be its event store's only user.
pub struct EventBroker {
    shared: Arc<Shared>,
    changefeeds: Mutex<Vec<Weak<ChangefeedStatus>>>,
    shares: Arc<Mutex<Shares>>,
    snapshots: Option<Arc<dyn SnapshotReader>>,
}

pub(crate) struct Shared {
    pub store: Arc<dyn EventStore>,
    pub schemas: Arc<dyn SchemaStore>,
    pub options: BrokerOptions,
    pub scan_workers: Semaphore,
    registrations: AtomicU64,
}

impl EventBroker {
    /// A broker with no connections. It starts a task for each one, which ends when the connection is dropped.
    pub fn new(store: Arc<dyn EventStore>, schemas: Arc<dyn SchemaStore>, mut options: BrokerOptions) -> Self {
        options.scan_workers = options.scan_workers.clamp(1, 1024);
        let (scan_workers, shares) = (Semaphore::new(options.scan_workers), Shares::new(options.memory_bytes));
        let shared = Shared { store, schemas, options, scan_workers, registrations: AtomicU64::new(1) };
        Self { shared: Arc::new(shared), changefeeds: Mutex::default(), shares, snapshots: None }
    }

    /// Lets it [read snapshots](EventService::read_snapshot).
    #[must_use]
    pub fn with_snapshots(self, reader: Arc<dyn SnapshotReader>) -> Self {
        Self { snapshots: Some(reader), ..self }
    }

    /// One for each changefeed that has a connection. A name comes twice while connections under older settings linger.
    #[doc(hidden)]
    pub fn loads(&self) -> Vec<Load> {
        self.changefeeds.lock().iter().filter_map(Weak::upgrade).map(|status| status.load()).collect()
    }

    /// Matches on all settings, not the id: a changefeed can be recreated while its old connections linger.
    pub(crate) fn status_of(&self, changefeed: Arc<Changefeed>) -> Arc<ChangefeedStatus> {
        let mut statuses = self.changefeeds.lock();
        statuses.retain(|status| status.strong_count() > 0);
        let existing = statuses.iter().filter_map(Weak::upgrade).find(|status| status.changefeed == changefeed);
        existing.unwrap_or_else(|| {
            let share = Share::take(&self.shares, changefeed.memory_quota);
            let status = Arc::new(ChangefeedStatus::new(changefeed, share));
            statuses.push(Arc::downgrade(&status));
            status
        })
    }
}

impl fmt::Debug for EventBroker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventBroker").field("options", &self.shared.options).finish_non_exhaustive()
    }
}

impl Shared {
    pub(crate) fn next_registration(&self) -> Registration {
        Registration(self.registrations.fetch_add(1, Ordering::Relaxed))
    }
}

#[async_trait]
impl EventService for EventBroker {
    async fn connect(&self, changefeed: Arc<Changefeed>) -> Result<EventConnection> {
        let (requests, request_queue) = mpsc::channel(QUEUE_DEPTH);
        let (event_queue, events) = mpsc::channel(QUEUE_DEPTH);
        let session = Session::new(self.shared.clone(), self.status_of(changefeed));
        tokio::spawn(session.run(request_queue, event_queue));
        Ok(EventConnection::new(requests, events))
    }

    async fn read_snapshot(&self, changefeed: Arc<Changefeed>, span: Span, ts: Ts) -> Result<Box<dyn SnapshotScan>> {
        let reader =
            self.snapshots.clone().ok_or_else(|| Error::invalid("this event broker has no snapshot reader"))?;
        Ok(Box::new(SpanScan::open(&self.shared, reader, self.status_of(changefeed), &span, ts).await?))
    }
}

#[cfg(test)]
mod tests {
    use tiderace_common::Integrity;
    use tiderace_common::mock::{MockEventStore, MockSchemaStore};

    use super::*;

    #[test]
    fn connections_share_a_status_only_under_equal_settings() {
        let (store, schemas) = (MockEventStore::new(), MockSchemaStore::new());
        let broker = EventBroker::new(Arc::new(store), Arc::new(schemas), BrokerOptions::default());
        let status = |name: &str, integrity| {
            let mut changefeed = Changefeed::new(name.parse().unwrap());
            changefeed.integrity = integrity;
            broker.status_of(Arc::new(changefeed))
        };
        let first = status("a", Integrity::Warn);
        assert!(Arc::ptr_eq(&first, &status("a", Integrity::Warn)));
        assert!(!Arc::ptr_eq(&first, &status("b", Integrity::Warn)));
        assert!(!Arc::ptr_eq(&first, &status("a", Integrity::Error)));
    }
}
