//! What outlives a process.

use async_trait::async_trait;
use serde_json::Value;

use crate::{ChangefeedId, Error, MaintainerEpoch, Result, Ts};

/// Keeps each changefeed's checkpoint. A write is durable when it returns, and is never seen in part.
#[cfg_attr(feature = "mock", mockall::automock)]
#[async_trait]
pub trait MetadataStore: Send + Sync {
    /// The saved checkpoint, if the changefeed has ever begun.
    async fn checkpoint(&self, changefeed: &ChangefeedId) -> Result<Option<Ts>>;

    /// Stores a higher epoch for a new maintainer, which fences the earlier ones.
    /// `start_ts` becomes the checkpoint of a changefeed that has none.
    async fn begin_term(&self, changefeed: &ChangefeedId, start_ts: Ts) -> Result<Term>;

    /// Raises the saved checkpoint; a lower one is ignored. Fails with [`Fenced`](crate::ErrorKind::Fenced)
    /// unless `epoch` is the latest.
    async fn save_checkpoint(&self, changefeed: &ChangefeedId, epoch: MaintainerEpoch, checkpoint: Ts) -> Result<()>;

    /// What the maintainer knows of the changefeed's latest snapshot, if one was ever asked for.
    async fn snapshot(&self, _changefeed: &ChangefeedId) -> Result<Option<Value>> {
        Ok(None)
    }

    /// Replaces that document. It is fenced as [`save_checkpoint`](Self::save_checkpoint) is.
    async fn save_snapshot(&self, _changefeed: &ChangefeedId, _epoch: MaintainerEpoch, _snapshot: Value) -> Result<()> {
        Err(Error::invalid("this metadata store keeps no snapshots"))
    }
}

/// One maintainer's time in charge of a changefeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Term {
    /// Its fencing token.
    pub epoch: MaintainerEpoch,
    /// The saved checkpoint when it began.
    pub checkpoint: Ts,
}

impl Term {
    /// The term `epoch`, which begins at `checkpoint`.
    pub const fn new(epoch: MaintainerEpoch, checkpoint: Ts) -> Self {
        Self { epoch, checkpoint }
    }
}
