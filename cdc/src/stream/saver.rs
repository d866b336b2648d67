//! Saves what the reader has acknowledged, and says why when that stands still.

use std::sync::Arc;
use std::time::Duration;

use tiderace_cluster::DataDir;
use tiderace_common::{Blocker, BlockerKind, ChangefeedId, Error, MaintainerEpoch, MetadataStore, Result, Ts};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::acks::{Acks, Resume};
use crate::FeedStatus;

/// How long the reader may acknowledge nothing before it is named as what holds the checkpoint.
const STALL_AFTER: Duration = Duration::from_secs(5);
const STALL_LOG_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Saver {
    directory: Arc<DataDir>,
    id: ChangefeedId,
    epoch: MaintainerEpoch,
    snapshot: Option<serde_json::Value>,
    acks: Arc<Acks>,
    saved: watch::Sender<Saved>,
}

#[derive(Clone)]
struct Saved {
    checkpoint: Ts,
    /// Why the last save failed, and since when they have.
    failure: Option<(Error, Instant)>,
}

/// Turns the status of the changefeed, to which a change is written once it is taken, into that of the stream.
pub(super) struct Monitor {
    feed: Box<dyn Fn() -> FeedStatus + Send + Sync>,
    acks: Arc<Acks>,
    saved: watch::Receiver<Saved>,
}

impl Saver {
    /// Tells `acks` what is saved already.
    pub(super) async fn new(directory: Arc<DataDir>, id: ChangefeedId, start: Ts, acks: Arc<Acks>) -> Result<Self> {
        let (term, snapshot) = (directory.begin_term(&id, start).await?, directory.snapshot(&id).await?);
        acks.resume_from(Resume { checkpoint: term.checkpoint, snapshot: snapshot.clone() });
        let saved = watch::Sender::new(Saved { checkpoint: term.checkpoint, failure: None });
        Ok(Self { directory, id, epoch: term.epoch, snapshot, acks, saved })
    }

    pub(super) fn monitor(&self, feed: impl Fn() -> FeedStatus + Send + Sync + 'static) -> Monitor {
        Monitor { feed: Box::new(feed), acks: self.acks.clone(), saved: self.saved.subscribe() }
    }

    /// Saves at each `interval`, and once more after `stop`. No save is cut short, since it could then land late.
    pub(super) async fn run(mut self, interval: Duration, stop: &CancellationToken) -> Result<Ts> {
        while stop.run_until_cancelled(sleep(interval)).await.is_some() {
            let failure = self.save().await.err();
            self.saved.send_modify(|saved| {
                let since = saved.failure.take().map_or_else(Instant::now, |(_, since)| since);
                saved.failure = failure.map(|error| (error, since));
            });
        }
        self.save().await
    }

    async fn save(&mut self) -> Result<Ts> {
        let (Resume { checkpoint, snapshot }, saved) = (self.acks.safe(), self.saved.borrow().checkpoint);
        if let Some(snapshot) = snapshot.filter(|snapshot| self.snapshot.as_ref() != Some(snapshot)) {
            self.directory.save_snapshot(&self.id, self.epoch, snapshot.clone()).await?;
            self.snapshot = Some(snapshot);
        }
        if checkpoint > saved {
            self.directory.save_checkpoint(&self.id, self.epoch, checkpoint).await?;
            self.saved.send_modify(|saved| saved.checkpoint = checkpoint);
        }
        Ok(checkpoint.max(saved))
    }
}

impl Monitor {
    pub(super) fn status(&self) -> FeedStatus {
        let (mut status, Saved { checkpoint, failure }) = ((self.feed)(), self.saved.borrow().clone());
        if let Some((commit_ts, waited)) = self.acks.owed() {
            status.lag += status.checkpoint.since(commit_ts);
            if waited >= STALL_AFTER {
                let what =
                    format_args!("the stream's reader to take and acknowledge a change committed at {commit_ts}");
                status.blocker = Some(Blocker::new(BlockerKind::Sink, what, waited));
            }
        }
        if let Some((error, since)) = failure {
            let what = format_args!("the checkpoint to be saved ({error})");
            status.blocker = Some(Blocker::new(BlockerKind::Metadata, what, since.elapsed()));
        }
        FeedStatus { checkpoint, ..status }
    }

    /// A reader that is stuck is unlikely to ask for the status. This never returns.
    pub(super) async fn log_stalls(&self) {
        loop {
            sleep(STALL_AFTER).await;
            if let FeedStatus { blocker: Some(blocker), id, checkpoint, .. } = self.status() {
                tracing::warn!(changefeed = %id, %checkpoint, "stalled: {blocker}");
                sleep(STALL_LOG_INTERVAL).await;
            }
        }
    }
}
