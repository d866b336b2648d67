//! The entry point.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{ChangeSource, Error, PdClient, Result, SnapshotReader, Ts};

use crate::Options;
use crate::backoff::within;
use crate::dial::Dialer;
use crate::feed::{Setback, Source};
use crate::locks::Resolver;
use crate::pd::Pd;
use crate::stores::Stores;

/// The clients of one TiDB cluster. Clones share their connections and what they know of the regions.
#[derive(Clone)]
pub struct TikvCluster {
    stores: Arc<Stores>,
    source: Arc<Source>,
}

impl TikvCluster {
    /// Checks the options, finds PD's leader and checks that every store is recent enough.
    ///
    /// Fails within [`Timeouts::connect`](crate::Timeouts::connect) if there is no PD to be reached. The clients run
    /// on the tokio runtime that makes this call.
    pub async fn connect(options: Options) -> Result<Self> {
        options.timeouts.check()?;
        let dialer = Dialer::new(options.tls.as_ref(), options.timeouts.connect).await?;
        let dir = &options.spill_dir;
        let writable = tokio::fs::create_dir_all(dir).await.and_then(|()| tempfile::tempfile_in(dir));
        writable.map_err(|error| Error::invalid(format_args!("spill directory {}: {error}", dir.display())))?;
        let pd = Pd::connect(dialer.clone(), &options.pd_urls, options.timeouts).await?;
        let stores = Arc::new(Stores::new(Arc::new(pd), dialer, options.timeouts));
        Ok(Self { source: Arc::new(Source::new(stores.clone(), options)), stores })
    }

    /// PD's id of the cluster, which tells one upstream from another.
    pub fn id(&self) -> u64 {
        self.stores.pd.cluster_id()
    }

    /// Time, service safe points and regions.
    pub fn pd(&self) -> Arc<dyn PdClient> {
        self.stores.pd.clone()
    }

    /// Committed changes to any table. Its feeds ride out splits, merges, leader moves and lost stores.
    pub fn change_source(&self) -> Arc<dyn ChangeSource> {
        self.source.clone()
    }

    /// How often the change feeds have had each setback since connecting, zeros included.
    #[doc(hidden)]
    pub fn setbacks(&self) -> Vec<(Setback, u64)> {
        self.source.setbacks.counts()
    }

    /// Finishes the transactions that began at or before `ts`, have locks in the region and have ended or expired.
    ///
    /// One that is still running is left alone. The change feed does this by itself for a region that stands still.
    #[doc(hidden)]
    pub async fn resolve_locks(&self, region: u64, ts: Ts) -> Result<()> {
        let range = self.stores.pd.region_range(region).await?;
        let mut resolver = Resolver::new(&self.stores).await?;
        within(self.stores.timeouts.read, resolver.resolve_range(range, Duration::MAX, ts)).await
    }

    /// Reads keys as of a timestamp, resolving the locks in its way.
    pub fn snapshot_reader(&self) -> Arc<dyn SnapshotReader> {
        self.stores.clone()
    }
}

impl fmt::Debug for TikvCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TikvCluster").field("id", &self.id()).finish_non_exhaustive()
    }
}
