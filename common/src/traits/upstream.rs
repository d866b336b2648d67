//! The TiDB cluster: PD, the change feed and snapshot reads.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::ids::number;
use crate::{Blocker, Error, KeyRange, RawChange, Result, Span, Ts};

/// The placement driver. Each call retries through a change of leader, and fails within a deadline.
#[cfg_attr(feature = "mock", mockall::automock)]
#[async_trait]
pub trait PdClient: Send + Sync {
    /// A fresh timestamp, above every one that PD has handed out.
    async fn now(&self) -> Result<Ts>;

    /// Asks PD to keep the versions that a read at `safe_point` needs, for `ttl`, and returns the lowest safe point
    /// of all services: GC may have removed anything below that.
    ///
    /// PD refuses without an error. The request took effect only if the result is at most `safe_point`.
    /// A zero `ttl` removes the service's entry, which is also how to read the bound without holding it.
    async fn update_service_safe_point(&self, service: &str, ttl: Duration, safe_point: Ts) -> Result<Ts>;

    /// The ranges of the regions that overlap `range`, clipped to it, in order and with no gap.
    async fn region_ranges(&self, range: KeyRange) -> Result<Vec<KeyRange>>;
}

/// Reads committed data as of a timestamp.
#[cfg_attr(feature = "mock", mockall::automock)]
#[async_trait]
pub trait SnapshotReader: Send + Sync {
    /// The first `limit` key-value pairs of `range` as of `ts`, in key order. Fewer means that there are no more.
    ///
    /// A locked key is resolved or waited for, never skipped. TiKV does not refuse a `ts` behind GC, so the caller
    /// holds a service safe point first.
    async fn scan(&self, range: KeyRange, ts: Ts, limit: usize) -> Result<Vec<(Bytes, Bytes)>>;
}

number! {
    /// Names a subscription within one [`ChangeFeed`]. The subscriber chooses it, and never uses it twice.
    SubscriptionId(u64)
}

/// A request for a span's changes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subscription {
    /// Tags what is delivered.
    pub id: SubscriptionId,
    /// The keys.
    pub span: Span,
    /// Changes committed above this are delivered. The subscriber keeps GC behind it.
    pub from: Ts,
    /// Leaves out what another changefeed wrote.
    pub filter_loop: bool,
}

impl Subscription {
    /// All changes to `span` committed above `from`.
    pub fn new(id: SubscriptionId, span: Span, from: Ts) -> Self {
        Self { id, span, from, filter_loop: false }
    }
}

/// Where committed changes come from.
#[cfg_attr(feature = "mock", mockall::automock)]
pub trait ChangeSource: Send + Sync {
    /// Opens a feed that delivers to `consumer` until it is dropped.
    ///
    /// Feeds share no stream, so a consumer that waits holds up only its own feed.
    fn open(&self, consumer: Arc<dyn ChangeConsumer>) -> Box<dyn ChangeFeed>;
}

/// A set of subscriptions. No method waits for the upstream.
///
/// The feed outlasts splits, merges, leader moves and lost stores on its own, for as long as that takes.
#[cfg_attr(feature = "mock", mockall::automock)]
#[async_trait]
pub trait ChangeFeed: Send + Sync {
    /// Starts subscriptions. Delivery can begin before this returns.
    async fn subscribe(&self, subscriptions: Vec<Subscription>) -> Result<()>;

    /// Ends subscriptions; unknown ids are ignored. What was already on its way may still be delivered.
    async fn unsubscribe(&self, ids: Vec<SubscriptionId>);

    /// What holds a subscription's resolved ts, if the id is known.
    async fn blocker(&self, _id: SubscriptionId) -> Option<Blocker> {
        None
    }
}

/// Receives a [`ChangeFeed`]. Calls come from several tasks at once, for one subscription too.
#[async_trait]
pub trait ChangeConsumer: Send + Sync {
    /// Takes committed changes, in no order. The feed slows down while this waits.
    ///
    /// A change can be repeated, also after a resolved ts that covers it. The buffers are shared with whole network
    /// messages, so copy what is kept for long.
    async fn changes(&self, changes: Vec<(SubscriptionId, RawChange)>);

    /// Promises that every change at or below each ts has been taken by a call of `changes` that has returned.
    ///
    /// Concurrent calls can overtake each other, so keep the maximum. A subscription with no changes waiting may be
    /// reported less often when there are many: once in 5 seconds among a million.
    async fn resolved(&self, progress: Vec<(SubscriptionId, Ts)>);

    /// The subscription has ended for a reason that retrying cannot mend.
    async fn failed(&self, id: SubscriptionId, error: Error);
}
