//! The upstream's changes to whole tables, taken at the reader's pace.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tiderace_common::schema::TableSchema;
use tiderace_common::{
    ChangeConsumer, ChangeFeed, ChangeSource, Error, RawChange, Result, Span, Subscription, SubscriptionId, TableId, Ts,
};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

/// How long past the limit on waiting the feed may take to answer.
pub(super) const GRACE: Duration = Duration::from_secs(30);
const QUEUED_DELIVERIES: usize = 8;

type Changes = Vec<(SubscriptionId, RawChange)>;

pub(super) struct Feed {
    feed: Box<dyn ChangeFeed>,
    deliveries: mpsc::Receiver<Delivery>,
    /// By subscription id.
    resolved: Vec<Ts>,
}

enum Delivery {
    Changes(Changes),
    Resolved(Vec<(SubscriptionId, Ts)>),
    Failed(Error),
}

struct Consumer(mpsc::Sender<Delivery>);

impl Feed {
    /// Follows each physical table from its ts. Its place in `tables` is its subscription's id.
    pub(super) async fn open(source: &dyn ChangeSource, tables: &[(TableId, Ts)]) -> Result<Self> {
        let (sender, deliveries) = mpsc::channel(QUEUED_DELIVERIES);
        let feed = source.open(Arc::new(Consumer(sender)));
        let request = |(id, &(table, since))| Subscription::new(SubscriptionId(id), Span::whole(table), since);
        feed.subscribe((0..).zip(tables).map(request).collect()).await?;
        Ok(Self { feed, deliveries, resolved: tables.iter().map(|(_, since)| *since).collect() })
    }

    /// The next changes to any of the tables, in no order and perhaps repeated.
    ///
    /// `None` once the subscription `awaited`, which is of `table`, has given all of its own up to `ts`.
    pub(super) async fn changes(
        &mut self,
        (awaited, table): (usize, &TableSchema),
        ts: Ts,
        deadline: Instant,
    ) -> Result<Option<Changes>> {
        while self.resolved.get(awaited).is_some_and(|resolved| *resolved < ts) {
            let delivery = timeout_at(deadline, self.deliveries.recv()).await.ok().flatten();
            match delivery.filter(|_| Instant::now() < deadline) {
                Some(Delivery::Changes(changes)) => return Ok(Some(changes)),
                Some(Delivery::Resolved(progress)) => {
                    for (id, ts) in progress {
                        if let Some(resolved) = self.resolved.get_mut(id.0 as usize) {
                            *resolved = ts.max(*resolved);
                        }
                    }
                }
                Some(Delivery::Failed(error)) => return Err(error.context("cannot follow the upstream's changes")),
                None => {
                    let blocker = self.feed.blocker(SubscriptionId(awaited as u64)).await;
                    return Err(Error::unavailable(format_args!(
                        "cannot tell which rows of {} are in flight, since its changes upstream are held up{}",
                        table.source_name(),
                        blocker.map(|blocker| format!(": {blocker}")).unwrap_or_default()
                    )));
                }
            }
        }
        Ok(None)
    }
}

/// A send fails only once the feed is dropped.
#[async_trait]
impl ChangeConsumer for Consumer {
    async fn changes(&self, changes: Changes) {
        _ = self.0.send(Delivery::Changes(changes)).await;
    }

    async fn resolved(&self, progress: Vec<(SubscriptionId, Ts)>) {
        _ = self.0.send(Delivery::Resolved(progress)).await;
    }

    async fn failed(&self, _: SubscriptionId, error: Error) {
        _ = self.0.send(Delivery::Failed(error)).await;
    }
}
