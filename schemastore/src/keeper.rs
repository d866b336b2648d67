//! The service safe point that keeps TiDB's GC behind the schema store.

use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{Error, ErrorKind, PdClient, Result, Ts};

/// Nobody holds this id. Removing it is how the bound is read.
const READER: &str = "cdc_schema_store";
const TTL: Duration = Duration::from_secs(2 * 60 * 60);

/// This node's GC keeper. A successor of the same name has the same id.
pub(crate) struct GcKeeper {
    pd: Arc<dyn PdClient>,
    id: String,
}

impl GcKeeper {
    pub(crate) fn new(pd: Arc<dyn PdClient>, name: &str) -> Self {
        let node = name.trim().replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        Self { pd, id: format!("{READER}-keeper-default_node_{node}_keyspace_0") }
    }

    /// Holds GC where it stands, and returns that timestamp.
    pub(crate) async fn install(&self) -> Result<Ts> {
        // What a crashed predecessor left would otherwise be read back as the bound, however far GC wants to go.
        self.remove().await?;
        let bound = self.pd.update_service_safe_point(READER, Duration::ZERO, Ts::ZERO).await;
        let bound = bound.map_err(|error| error.context("cannot read the GC safe point"))?;
        let lowest = self.hold(bound).await?;
        if lowest > bound {
            return Err(Error::unavailable(format_args!(
                "GC moved from {bound} to {lowest} before {} could hold it",
                self.id
            )));
        }
        Ok(bound)
    }

    /// Moves the keeper to `resolved`, and returns the GC bound.
    pub(crate) async fn renew(&self, resolved: Ts) -> Result<Ts> {
        let lowest = self.hold(resolved).await?;
        if lowest > resolved {
            let message = format_args!(
                "{} has expired and GC has reached {lowest}, so DDL jobs after {resolved} may be lost",
                self.id
            );
            return Err(Error::new(ErrorKind::Collected, message));
        }
        Ok(lowest)
    }

    pub(crate) async fn remove(&self) -> Result<()> {
        let removed = self.pd.update_service_safe_point(&self.id, Duration::ZERO, Ts::ZERO).await;
        removed.map(drop).map_err(|error| error.context(format_args!("cannot remove {}", self.id)))
    }

    async fn hold(&self, ts: Ts) -> Result<Ts> {
        let lowest = self.pd.update_service_safe_point(&self.id, TTL, ts).await;
        lowest.map_err(|error| error.context(format_args!("cannot set {} to {ts}", self.id)))
    }
}
