use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    Blocker, ChangeConsumer, ChangeFeed, ChangeSource, Error, RawChange, Result, Subscription, SubscriptionId, Ts,
};

/// A [`ChangeSource`] over a list of changes in memory.
///
/// A new subscription first gets the changes above its start, newest first as TiKV's scan gives them, then the
/// resolved ts. All delivery is over when the call that caused it returns.
#[derive(Clone, Default)]
pub struct FakeChangeSource(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    subscribed: Notify,
}

#[derive(Default)]
struct State {
    history: Vec<RawChange>,
    resolved: Ts,
    blocker: Option<Blocker>,
    feeds: Vec<Weak<Subscriber>>,
}

struct Subscriber {
    consumer: Arc<dyn ChangeConsumer>,
    subscriptions: Mutex<BTreeMap<SubscriptionId, Subscription>>,
}

struct Feed {
    source: FakeChangeSource,
    subscriber: Arc<Subscriber>,
}

impl FakeChangeSource {
    /// Delivers `changes` to the subscriptions that they concern, and keeps them for later ones.
    pub async fn commit(&self, changes: Vec<RawChange>) {
        self.0.state.lock().history.extend(changes.iter().cloned());
        for (consumer, subscription) in self.live() {
            deliver(&*consumer, &subscription, changes.iter()).await;
        }
    }

    /// Resolves every subscription up to `ts`.
    pub async fn resolve(&self, ts: Ts) {
        self.0.state.lock().resolved = ts;
        for (consumer, subscription) in self.live() {
            consumer.resolved(vec![(subscription.id, ts)]).await;
        }
    }

    /// Fails every subscription.
    pub async fn fail(&self, error: Error) {
        for (consumer, subscription) in self.live() {
            consumer.failed(subscription.id, error.clone()).await;
        }
    }

    /// Sets what [`ChangeFeed::blocker`] answers.
    pub fn set_blocker(&self, blocker: Option<Blocker>) {
        self.0.state.lock().blocker = blocker;
    }

    /// The subscriptions of all open feeds.
    pub fn subscriptions(&self) -> Vec<Subscription> {
        self.live().into_iter().map(|(_, subscription)| subscription).collect()
    }

    /// Waits until the subscriptions satisfy `condition`.
    pub async fn wait_for(&self, condition: impl Fn(&[Subscription]) -> bool) {
        loop {
            let changed = self.0.subscribed.notified();
            if condition(&self.subscriptions()) {
                return;
            }
            changed.await;
        }
    }

    fn live(&self) -> Vec<(Arc<dyn ChangeConsumer>, Subscription)> {
        let feeds: Vec<_> = self.0.state.lock().feeds.iter().filter_map(Weak::upgrade).collect();
        let mut live = Vec::new();
        for feed in feeds {
            live.extend(feed.subscriptions.lock().values().map(|each| (feed.consumer.clone(), each.clone())));
        }
        live
    }
}

async fn deliver(consumer: &dyn ChangeConsumer, to: &Subscription, changes: impl Iterator<Item = &RawChange>) {
    let range = to.span.range();
    let wanted = changes.filter(|change| change.commit_ts > to.from && range.contains(&change.key));
    let batch: Vec<_> = wanted.map(|change| (to.id, change.clone())).collect();
    if !batch.is_empty() {
        consumer.changes(batch).await;
    }
}

impl ChangeSource for FakeChangeSource {
    fn open(&self, consumer: Arc<dyn ChangeConsumer>) -> Box<dyn ChangeFeed> {
        let subscriber = Arc::new(Subscriber { consumer, subscriptions: Mutex::default() });
        self.0.state.lock().feeds.push(Arc::downgrade(&subscriber));
        Box::new(Feed { source: self.clone(), subscriber })
    }
}

#[async_trait]
impl ChangeFeed for Feed {
    async fn subscribe(&self, subscriptions: Vec<Subscription>) -> Result<()> {
        let consumer = &*self.subscriber.consumer;
        for subscription in subscriptions {
            let (history, resolved) = {
                let state = self.source.0.state.lock();
                self.subscriber.subscriptions.lock().insert(subscription.id, subscription.clone());
                (state.history.clone(), state.resolved)
            };
            deliver(consumer, &subscription, history.iter().rev()).await;
            if resolved > subscription.from {
                consumer.resolved(vec![(subscription.id, resolved)]).await;
            }
        }
        self.source.0.subscribed.notify_waiters();
        Ok(())
    }

    async fn unsubscribe(&self, ids: Vec<SubscriptionId>) {
        for id in ids {
            self.subscriber.subscriptions.lock().remove(&id);
        }
        self.source.0.subscribed.notify_waiters();
    }

    async fn blocker(&self, _: SubscriptionId) -> Option<Blocker> {
        self.source.0.state.lock().blocker.clone()
    }
}
