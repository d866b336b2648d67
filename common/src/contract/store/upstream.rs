//! The source that a store under test pulls from.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tokio::sync::Mutex;

use crate::mock::FakeChangeSource;
use crate::{Blocker, ChangeConsumer, ChangeFeed, ChangeSource, Error, Result, Subscription, SubscriptionId, Ts};

/// A [`FakeChangeSource`] that can refuse subscriptions.
#[derive(Clone, Default)]
pub(in crate::contract) struct Upstream {
    pub(super) source: FakeChangeSource,
    refuses: Arc<AtomicBool>,
    /// A store may subscribe from a task of its own, and no resolved ts may overtake the history that it is then given.
    delivering: Arc<Mutex<()>>,
}

struct Feed {
    upstream: Upstream,
    feed: Box<dyn ChangeFeed>,
}

impl Upstream {
    pub(super) fn refuse_subscriptions(&self) {
        self.refuses.store(true, Ordering::SeqCst);
    }

    pub(super) async fn resolve(&self, ts: Ts) {
        let _turn = self.delivering.lock().await;
        self.source.resolve(ts).await;
    }
}

impl ChangeSource for Upstream {
    fn open(&self, consumer: Arc<dyn ChangeConsumer>) -> Box<dyn ChangeFeed> {
        Box::new(Feed { upstream: self.clone(), feed: self.source.open(consumer) })
    }
}

#[async_trait]
impl ChangeFeed for Feed {
    async fn subscribe(&self, subscriptions: Vec<Subscription>) -> Result<()> {
        if self.upstream.refuses.load(Ordering::SeqCst) {
            return Err(Error::invalid("the upstream refuses subscriptions"));
        }
        let _turn = self.upstream.delivering.lock().await;
        self.feed.subscribe(subscriptions).await
    }

    async fn unsubscribe(&self, ids: Vec<SubscriptionId>) {
        self.feed.unsubscribe(ids).await;
    }

    async fn blocker(&self, id: SubscriptionId) -> Option<Blocker> {
        self.feed.blocker(id).await
    }
}
