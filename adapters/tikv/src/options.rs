//! How to reach a cluster, and what the clients may use.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use tiderace_common::MemoryBudget;

/// The settings of a [`TikvCluster`](crate::TikvCluster).
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) pd_urls: Vec<String>,
    pub(crate) tls: Option<Tls>,
    pub(crate) memory: MemoryBudget,
    pub(crate) spill_dir: PathBuf,
    pub(crate) scans_per_store: usize,
    pub(crate) timeouts: Timeouts,
}

impl Options {
    /// Reaches the cluster through any of `pd_urls`. A URL without a scheme takes the one that the TLS settings imply.
    pub fn new(pd_urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            pd_urls: pd_urls.into_iter().map(Into::into).collect(),
            tls: None,
            memory: MemoryBudget::new(256 << 20),
            spill_dir: std::env::temp_dir(),
            scans_per_store: 64,
            timeouts: Timeouts::default(),
        }
    }

    /// Uses TLS to PD and to every store.
    pub fn tls(self, tls: impl Into<Option<Tls>>) -> Self {
        Self { tls: tls.into(), ..self }
    }

    /// Bounds the uncommitted rows that all feeds together keep in memory. The default is 256 MiB.
    pub fn memory(self, memory: MemoryBudget) -> Self {
        Self { memory, ..self }
    }

    /// Where uncommitted rows go past the memory budget. The default is the system's temporary directory.
    ///
    /// The directory is created if need be. The files have no names, so not even a killed process leaves any.
    pub fn spill_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { spill_dir: dir.into(), ..self }
    }

    /// How many registrations of one feed may be in their initial scan on one store. The default is 64.
    pub fn scans_per_store(self, scans: NonZeroUsize) -> Self {
        Self { scans_per_store: scans.get(), ..self }
    }

    /// Replaces the default timeouts.
    pub fn timeouts(self, timeouts: Timeouts) -> Self {
        Self { timeouts, ..self }
    }
}

/// The PEM files of a TLS client.
#[derive(Clone, Debug)]
#[must_use]
pub struct Tls {
    pub(crate) ca: PathBuf,
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    /// Trusts the authorities in `ca`, and no others.
    pub fn new(ca: impl Into<PathBuf>) -> Self {
        Self { ca: ca.into(), identity: None }
    }

    /// Presents a client certificate.
    pub fn identity(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { identity: Some((certificate.into(), key.into())), ..self }
    }
}

/// How long the clients wait. Start from the default and set fields.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Timeouts {
    /// To open a connection, and to find PD's leader at the start. 3 s.
    pub connect: Duration,
    /// For a call to PD, retries included. 15 s.
    pub pd: Duration,
    /// For one page of a snapshot read, waiting for locks included, or one search of a region for stuck locks. 60 s.
    pub read: Duration,
    /// Before a region whose resolved ts stands still is searched for stuck locks, and between searches. 3 s.
    pub stuck_lock: Duration,
    /// Before a region that stands still with no lock to explain it is subscribed again. 20 s, doubled each time.
    pub silence: Duration,
    /// Before a region whose initial scan makes no progress is subscribed again. 60 s, doubled each time.
    pub initial_scan: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(3),
            pd: Duration::from_secs(15),
            read: Duration::from_secs(60),
            stuck_lock: Duration::from_secs(3),
            silence: Duration::from_secs(20),
            initial_scan: Duration::from_secs(60),
        }
    }
}
