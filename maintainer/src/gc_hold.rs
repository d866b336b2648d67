//! Keeps the upstream's garbage collection behind a checkpoint.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{Error, ErrorKind, PdClient, Result, Ts};

/// One service safe point in PD, which keeps TiDB from collecting what a changefeed has yet to read.
///
/// Call [`keep`](Self::keep) with the saved checkpoint before the first term, and again well within each `ttl`.
/// Dropping it leaves the safe point to lapse, so that a restarted process can resume.
pub struct GcHold {
    pd: Arc<dyn PdClient>,
    service: String,
    ttl: Duration,
}

impl GcHold {
    /// A hold under the id `service`. It lapses `ttl` after it was last set.
    pub fn new(pd: Arc<dyn PdClient>, service: impl Into<String>, ttl: Duration) -> Self {
        Self { pd, service: service.into(), ttl: ttl.max(Duration::from_secs(1)) }
    }

    /// Keeps everything that a changefeed needs to resume from `checkpoint`, and renews the hold.
    ///
    /// Pinning and checking are one call to PD, so GC cannot move in between. If GC has already reached the
    /// checkpoint, the error is of kind [`ErrorKind::Collected`].
    pub async fn keep(&self, checkpoint: Ts) -> Result<()> {
        let bound = self.pd.update_service_safe_point(&self.service, self.ttl, checkpoint.prev()).await?;
        if bound < checkpoint {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Collected,
            format_args!(
                "ts {checkpoint} is not above the upstream's GC safe point {bound}, so changes after it may be gone"
            ),
        ))
    }

    /// Lets GC go on.
    pub async fn release(&self) -> Result<()> {
        self.pd.update_service_safe_point(&self.service, Duration::ZERO, Ts::ZERO).await.map(drop)
    }
}

impl fmt::Debug for GcHold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GcHold").field("service", &self.service).field("ttl", &self.ttl).finish_non_exhaustive()
    }
}
