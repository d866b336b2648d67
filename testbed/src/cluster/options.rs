//! How a cluster is set up.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::time::Duration;

use super::{Error, GcSemantics, Result};

/// The settings of a [`Cluster`](super::Cluster). The defaults of times and limits are TiKV's.
#[derive(Clone, Debug)]
pub struct ClusterOptions {
    /// Where the first PD member listens. The other members and the stores take free ports on the same IP address.
    pub pd_addr: SocketAddr,
    /// The number of stores. Their ids count from 1, and each has a peer of every region.
    pub stores: usize,
    /// The number of PD members. One leads, and the others refuse all but discovery.
    pub pd_members: usize,
    /// The time between two rounds of resolved timestamps.
    pub resolved_ts_interval: Duration,
    /// Which of PD's two implementations answers for service safe points.
    pub gc_semantics: GcSemantics,
    /// The bytes of unsent events that one store holds before it answers `congested`.
    pub memory_quota: usize,
    /// The unfinished incremental scans that one store holds before it answers `server_is_busy`.
    pub scan_limit: usize,
    /// A region that has more keys than this is split, as TiKV splits large ones.
    pub region_keys: Option<NonZeroUsize>,
    /// The `http://` URL of a real etcd, whose gRPC services every PD member then serves as its own.
    pub etcd: Option<String>,
    /// Serves every port over TLS.
    pub tls: Option<TlsOptions>,
    /// The seed of the hostile mode.
    pub chaos: Option<u64>,
    /// The time between two chances of a fault in the hostile mode. All its rates and durations scale with this.
    pub chaos_tick: Duration,
}

impl Default for ClusterOptions {
    fn default() -> Self {
        Self {
            pd_addr: (Ipv4Addr::LOCALHOST, 0).into(),
            stores: 3,
            pd_members: 3,
            resolved_ts_interval: Duration::from_secs(1),
            gc_semantics: GcSemantics::Classic,
            memory_quota: 512 << 20,
            scan_limit: 10_000,
            region_keys: None,
            etcd: None,
            tls: None,
            chaos: None,
            chaos_tick: Duration::from_millis(100),
        }
    }
}

impl ClusterOptions {
    pub(super) fn validate(&self) -> Result<()> {
        let zeros = [
            ("stores", self.stores == 0),
            ("pd_members", self.pd_members == 0),
            ("resolved_ts_interval", self.resolved_ts_interval.is_zero()),
            ("scan_limit", self.scan_limit == 0),
            ("chaos_tick", self.chaos_tick.is_zero()),
        ];
        if let Some((name, _)) = zeros.into_iter().find(|(_, zero)| *zero) {
            return Err(Error::ZeroOption(name));
        }
        let day = Duration::from_hours(24);
        let limits = [
            ("stores", "256", self.stores > 256),
            ("pd_members", "256", self.pd_members > 256),
            ("resolved_ts_interval", "a day", self.resolved_ts_interval > day),
            ("chaos_tick", "a day", self.chaos_tick > day),
        ];
        let excess = limits.into_iter().find(|(.., is_past)| *is_past);
        excess.map_or(Ok(()), |(name, limit, _)| Err(Error::LargeOption(name, limit)))
    }
}

/// The servers' certificate and whom they trust, all in PEM.
#[derive(Clone)]
pub struct TlsOptions {
    /// The certificate chain. It must name the IP address of [`ClusterOptions::pd_addr`].
    pub certificate: String,
    /// Its private key.
    pub key: String,
    /// If set, clients must show a certificate that this authority signed.
    pub client_ca: Option<String>,
}

impl std::fmt::Debug for TlsOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TlsOptions").field("mutual", &self.client_ca.is_some()).finish_non_exhaustive()
    }
}
