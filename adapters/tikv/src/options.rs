//! How to reach a cluster, and what the clients may use.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use tiderace_common::{Error, MemoryBudget, Result, Tls};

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

    /// Uses TLS to PD and to every store. The files are read once, on connecting.
    pub fn with_tls(self, tls: impl Into<Option<Tls>>) -> Self {
        Self { tls: tls.into(), ..self }
    }

    /// Bounds the uncommitted rows that all feeds together keep in memory. The default is 256 MiB.
    pub fn with_memory(self, memory: MemoryBudget) -> Self {
        Self { memory, ..self }
    }

    /// Where uncommitted rows go past the memory budget. The default is the system's temporary directory.
    ///
    /// The directory is created if need be. The files have no names, so not even a killed process leaves any.
    pub fn with_spill_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { spill_dir: dir.into(), ..self }
    }

    /// How many registrations of one feed may be in their initial scan on one store. The default is 64.
    pub fn with_scans_per_store(self, scans: NonZeroUsize) -> Self {
        Self { scans_per_store: scans.get(), ..self }
    }

    /// Replaces the default timeouts.
    pub fn with_timeouts(self, timeouts: Timeouts) -> Self {
        Self { timeouts, ..self }
    }
}

/// How long the clients wait. None may be zero. Each field names its default.
#[derive(Clone, Copy, Debug)]
#[must_use]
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

impl Timeouts {
    /// Sets [`connect`](Self::connect).
    pub fn with_connect(self, connect: Duration) -> Self {
        Self { connect, ..self }
    }

    /// Sets [`pd`](Self::pd).
    pub fn with_pd(self, pd: Duration) -> Self {
        Self { pd, ..self }
    }

    /// Sets [`read`](Self::read).
    pub fn with_read(self, read: Duration) -> Self {
        Self { read, ..self }
    }

    /// Sets [`stuck_lock`](Self::stuck_lock).
    pub fn with_stuck_lock(self, stuck_lock: Duration) -> Self {
        Self { stuck_lock, ..self }
    }

    /// Sets [`silence`](Self::silence).
    pub fn with_silence(self, silence: Duration) -> Self {
        Self { silence, ..self }
    }

    /// Sets [`initial_scan`](Self::initial_scan).
    pub fn with_initial_scan(self, initial_scan: Duration) -> Self {
        Self { initial_scan, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { connect, pd, read, stuck_lock, silence, initial_scan } = *self;
        match [connect, pd, read, stuck_lock, silence, initial_scan].contains(&Duration::ZERO) {
            true => Err(Error::invalid(format_args!("a timeout is zero: {self:?}"))),
            false => Ok(()),
        }
    }
}
