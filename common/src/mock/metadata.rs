use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{ChangefeedId, Error, ErrorKind, MaintainerEpoch, MetadataStore, Result, Term, Ts};

/// A [`MetadataStore`] in memory.
#[derive(Clone, Default)]
pub struct FakeMetadata(Arc<Mutex<BTreeMap<ChangefeedId, Saved>>>);

struct Saved {
    epoch: MaintainerEpoch,
    checkpoint: Ts,
    snapshot: Option<Value>,
}

impl FakeMetadata {
    fn save(&self, changefeed: &ChangefeedId, epoch: MaintainerEpoch, change: impl FnOnce(&mut Saved)) -> Result<()> {
        let fenced = || Error::new(ErrorKind::Fenced, format_args!("{epoch} is not the epoch of {changefeed}"));
        self.0.lock().get_mut(changefeed).filter(|saved| saved.epoch == epoch).map(change).ok_or_else(fenced)
    }
}

#[async_trait]
impl MetadataStore for FakeMetadata {
    async fn checkpoint(&self, changefeed: &ChangefeedId) -> Result<Option<Ts>> {
        Ok(self.0.lock().get(changefeed).map(|saved| saved.checkpoint))
    }

    async fn begin_term(&self, changefeed: &ChangefeedId, start_ts: Ts) -> Result<Term> {
        let mut all = self.0.lock();
        let new = Saved { epoch: MaintainerEpoch(0), checkpoint: start_ts, snapshot: None };
        let saved = all.entry(changefeed.clone()).or_insert(new);
        saved.epoch.0 += 1;
        Ok(Term::new(saved.epoch, saved.checkpoint))
    }

    async fn save_checkpoint(&self, changefeed: &ChangefeedId, epoch: MaintainerEpoch, checkpoint: Ts) -> Result<()> {
        self.save(changefeed, epoch, |saved| saved.checkpoint = saved.checkpoint.max(checkpoint))
    }

    async fn snapshot(&self, changefeed: &ChangefeedId) -> Result<Option<Value>> {
        Ok(self.0.lock().get(changefeed).and_then(|saved| saved.snapshot.clone()))
    }

    async fn save_snapshot(&self, changefeed: &ChangefeedId, epoch: MaintainerEpoch, snapshot: Value) -> Result<()> {
        self.save(changefeed, epoch, |saved| saved.snapshot = Some(snapshot))
    }
}
