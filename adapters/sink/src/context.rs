//! What a sink is told when it is opened.

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use tiderace_common::{ChangefeedId, MaintainerEpoch};

use crate::observer::{SinkObserver, Unobserved};

/// What a sink needs to know about its changefeed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SinkContext {
    /// The name of the cluster that messages give.
    pub cluster_id: String,
    /// With `changefeed`, names the sink's rows in the downstream's ledger. It starts as `cluster_id`.
    pub ledger_id: String,
    /// The changefeed that writes.
    pub changefeed: ChangefeedId,
    /// The term that it writes for. With one, a sink that can do so shuts out the writers of earlier terms.
    pub epoch: Option<MaintainerEpoch>,
    /// PD's id of the upstream cluster. With it, a downstream TiDB that is that same cluster is refused.
    pub upstream_id: Option<u64>,
    /// The upstream's `source_id`, with which writes to TiDB are marked so that BDR does not send them back.
    pub source_id: u64,
    /// The zone in which messages show TIMESTAMP values, and in which DDL runs.
    pub time_zone: TimeZone,
    /// Whether only the DDL of a BDR primary is executed.
    pub bdr_mode: bool,
    /// How long the records of syncpoints are kept.
    pub syncpoint_retention: Duration,
    /// Is told how much the sink writes, and how long that takes.
    pub observer: Arc<dyn SinkObserver>,
}

impl SinkContext {
    /// A context in UTC, without an epoch or BDR, that keeps syncpoints for a day. The usual `cluster_id` is `default`.
    pub fn new(cluster_id: &str, changefeed: ChangefeedId) -> Self {
        Self {
            cluster_id: cluster_id.to_owned(),
            ledger_id: cluster_id.to_owned(),
            changefeed,
            epoch: None,
            upstream_id: None,
            source_id: 1,
            time_zone: TimeZone::UTC,
            bdr_mode: false,
            syncpoint_retention: Duration::from_secs(24 * 60 * 60),
            observer: Arc::new(Unobserved),
        }
    }

    /// Sets [`ledger_id`](Self::ledger_id).
    #[must_use]
    pub fn with_ledger_id(self, ledger_id: impl Into<String>) -> Self {
        Self { ledger_id: ledger_id.into(), ..self }
    }

    /// Sets [`epoch`](Self::epoch).
    #[must_use]
    pub fn with_epoch(self, epoch: MaintainerEpoch) -> Self {
        Self { epoch: Some(epoch), ..self }
    }

    /// Sets [`upstream_id`](Self::upstream_id).
    #[must_use]
    pub fn with_upstream_id(self, upstream_id: u64) -> Self {
        Self { upstream_id: Some(upstream_id), ..self }
    }

    /// Sets [`source_id`](Self::source_id).
    #[must_use]
    pub fn with_source_id(self, source_id: u64) -> Self {
        Self { source_id, ..self }
    }

    /// Sets [`time_zone`](Self::time_zone).
    #[must_use]
    pub fn with_time_zone(self, time_zone: TimeZone) -> Self {
        Self { time_zone, ..self }
    }

    /// Sets [`bdr_mode`](Self::bdr_mode).
    #[must_use]
    pub fn with_bdr_mode(self, bdr_mode: bool) -> Self {
        Self { bdr_mode, ..self }
    }

    /// Sets [`syncpoint_retention`](Self::syncpoint_retention).
    #[must_use]
    pub fn with_syncpoint_retention(self, syncpoint_retention: Duration) -> Self {
        Self { syncpoint_retention, ..self }
    }

    /// Sets [`observer`](Self::observer).
    #[must_use]
    pub fn with_observer(self, observer: Arc<dyn SinkObserver>) -> Self {
        Self { observer, ..self }
    }
}
