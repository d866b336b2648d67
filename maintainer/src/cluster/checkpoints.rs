//! Saves the checkpoints of a node's maintainers, many in one commit.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tiderace_common::{
    ChangefeedId, Condition, Error, KeyValueStore, MaintainerEpoch, MetadataStore, Result, Revision, Term, Ts,
};
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::time::sleep;

use super::Record;
use super::store::{RETRY_PAUSE, Step, commit_each};
use super::tenancy::Tenancy;
use crate::Progress;

pub(super) const SAVES_DEPTH: usize = 1024;
/// Saves gather for this long, so a node makes few commits however many maintainers it has.
const GATHERING: Duration = Duration::from_millis(100);

pub(super) type Save = (Step, oneshot::Sender<Result<Option<Revision>>>);

pub(super) async fn serve_saves(store: &dyn KeyValueStore, mut queue: mpsc::Receiver<Save>) -> Infallible {
    let mut saves = Vec::new();
    while queue.recv_many(&mut saves, SAVES_DEPTH).await > 0 {
        let (steps, answers): (Vec<_>, Vec<_>) = saves.drain(..).unzip();
        for (answer, outcome) in answers.into_iter().zip(commit_each(store, None, &steps).await) {
            _ = answer.send(outcome);
        }
        sleep(GATHERING).await;
    }
    std::future::pending().await
}

/// The status of one changefeed, which its home alone writes, apart from a request for a snapshot.
///
/// A save is made only while the seat stands and over the status that was last seen, so one that arrives late cannot
/// lower the checkpoint.
pub(super) struct Checkpoints {
    tenancy: Arc<Tenancy>,
    progress: watch::Receiver<Progress>,
    snapshot: Option<Value>,
    /// As it is stored. `None` after a save whose outcome is not known.
    record: Mutex<Option<Record>>,
}

impl Checkpoints {
    pub(super) fn new(tenancy: Arc<Tenancy>, record: Record, progress: watch::Receiver<Progress>) -> Self {
        Self { tenancy, progress, snapshot: record.snapshot.clone(), record: Mutex::new(Some(record)) }
    }

    /// An outage is waited out. If it lasts, the node's lease ends, and this call with it.
    async fn save(&self, checkpoint: Ts, snapshot: Option<&Value>) -> Result<()> {
        let mut known = self.record.lock().await;
        loop {
            match self.try_save(&mut known, checkpoint, snapshot).await {
                Ok(true) => return Ok(()),
                Err(error) if !error.is_retryable() => return Err(error),
                Ok(false) | Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    async fn try_save(&self, known: &mut Option<Record>, checkpoint: Ts, snapshot: Option<&Value>) -> Result<bool> {
        let (tenancy, keys) = (&self.tenancy, self.tenancy.keys());
        let mut record = match known.take() {
            Some(record) => record,
            None => tenancy.record().await?,
        };
        let Progress { resolved, last_commit, .. } = *self.progress.borrow();
        (record.checkpoint, record.is_fresh) = (record.checkpoint.max(checkpoint), false);
        (record.resolved, record.last_commit) = (resolved, record.last_commit.max(last_commit));
        // Once a snapshot's end is stored, another can be asked for before that save is confirmed.
        if let Some((stored, new)) = record.snapshot.as_mut().zip(snapshot)
            && stored["round"] == new["round"]
        {
            stored.clone_from(new);
        }
        let key = keys.status(&(&record.id).into());
        let step = tenancy.while_seated().when(Condition::Modified(key.clone(), record.status_revision));
        let (answer, answered) = oneshot::channel();
        tenancy.saves.send((step.put(key, &record.status(), None), answer)).await.map_err(Error::unavailable)?;
        let Some(revision) = answered.await.map_err(Error::unavailable)?? else { return Ok(false) };
        record.status_revision = revision;
        *known = Some(record);
        Ok(true)
    }
}

#[async_trait]
impl MetadataStore for Checkpoints {
    async fn checkpoint(&self, _: &ChangefeedId) -> Result<Option<Ts>> {
        Ok(Some(self.tenancy.record().await?.checkpoint))
    }

    /// The coordinator has begun it.
    async fn begin_term(&self, _: &ChangefeedId, _: Ts) -> Result<Term> {
        Ok(Term::new(self.tenancy.epoch, self.tenancy.record().await?.checkpoint))
    }

    async fn save_checkpoint(&self, _: &ChangefeedId, _: MaintainerEpoch, checkpoint: Ts) -> Result<()> {
        self.save(checkpoint, None).await
    }

    /// As it was when the term began. A later request ends the term.
    async fn snapshot(&self, _: &ChangefeedId) -> Result<Option<Value>> {
        Ok(self.snapshot.clone())
    }

    async fn save_snapshot(&self, _: &ChangefeedId, _: MaintainerEpoch, snapshot: Value) -> Result<()> {
        self.save(Ts::ZERO, Some(&snapshot)).await
    }
}
