//! What a pipeline is started with.

use std::path::PathBuf;
use std::time::Duration;

use jiff::tz::TimeZone;
use tiderace_common::{Error, Result, Tls, Ts};

use crate::ChangefeedConfig;
use crate::stores::LEAST_MEMORY_BUDGET;

/// The least and the most time between two renewals of the service safe points.
const GC_HOLD_INTERVALS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

/// Which cluster [`Changes`](crate::Changes) or a [`Run`](crate::Run) follows, what it takes from it, and where it keeps
/// its place.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// PD's client URLs.
    pub pd_urls: Vec<String>,
    /// Holds the checkpoints, and changes that wait their turn. It is created if need be, and locked while in use.
    pub data_dir: PathBuf,
    /// TLS to PD and TiKV.
    pub tls: Option<Tls>,
    /// Rules such as `shop.*` and `!shop.log`, in place of the config's `filter.rules`. The default is every table.
    pub tables: Option<Vec<String>>,
    /// Whether a changefeed with no checkpoint first copies the rows that its tables hold. `config` can also ask for it.
    pub initial_snapshot: bool,
    /// Row filters, routing and the other settings of a changefeed file.
    pub config: ChangefeedConfig,
    /// Where a changefeed with no checkpoint starts. The default is now.
    pub start_ts: Option<Ts>,
    /// Where the changefeeds finish. The default is never.
    pub target_ts: Option<Ts>,
    /// How long the upstream's GC is held after the process has gone. At least a second, and by default 24 hours.
    pub gc_ttl: Duration,
    /// The zone of TIMESTAMP values in encoded messages, filter expressions and DDL. The default is the machine's.
    pub time_zone: TimeZone,
    /// The bytes of rows that may be buffered in memory. The rest waits on disk or upstream. At least 16 MiB, and by
    /// default 1 GiB.
    pub memory_budget: usize,
    /// The least time between two saves of a checkpoint. The default is a second.
    pub checkpoint_interval: Duration,
}

impl Options {
    /// Every table's changes, from the checkpoint in `data_dir` or else from now.
    pub fn new(pd_urls: impl IntoIterator<Item = impl Into<String>>, data_dir: impl Into<PathBuf>) -> Self {
        Self {
            pd_urls: pd_urls.into_iter().map(Into::into).collect(),
            data_dir: data_dir.into(),
            tls: None,
            tables: None,
            initial_snapshot: false,
            config: ChangefeedConfig::default(),
            start_ts: None,
            target_ts: None,
            gc_ttl: Duration::from_secs(24 * 3600),
            time_zone: TimeZone::system(),
            memory_budget: 1 << 30,
            checkpoint_interval: Duration::from_secs(1),
        }
    }

    /// Sets [`tls`](Self::tls).
    #[must_use]
    pub fn with_tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Sets [`tables`](Self::tables).
    #[must_use]
    pub fn with_tables(self, rules: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tables: Some(rules.into_iter().map(Into::into).collect()), ..self }
    }

    /// Sets [`initial_snapshot`](Self::initial_snapshot).
    #[must_use]
    pub fn with_initial_snapshot(self, initial_snapshot: bool) -> Self {
        Self { initial_snapshot, ..self }
    }

    /// Sets [`config`](Self::config).
    #[must_use]
    pub fn with_config(self, config: ChangefeedConfig) -> Self {
        Self { config, ..self }
    }

    /// Sets [`start_ts`](Self::start_ts).
    #[must_use]
    pub fn with_start_ts(self, start_ts: Ts) -> Self {
        Self { start_ts: Some(start_ts), ..self }
    }

    /// Sets [`target_ts`](Self::target_ts).
    #[must_use]
    pub fn with_target_ts(self, target_ts: Ts) -> Self {
        Self { target_ts: Some(target_ts), ..self }
    }

    /// Sets [`gc_ttl`](Self::gc_ttl).
    #[must_use]
    pub fn with_gc_ttl(self, gc_ttl: Duration) -> Self {
        Self { gc_ttl, ..self }
    }

    /// Sets [`time_zone`](Self::time_zone).
    #[must_use]
    pub fn with_time_zone(self, time_zone: TimeZone) -> Self {
        Self { time_zone, ..self }
    }

    /// Sets [`memory_budget`](Self::memory_budget).
    #[must_use]
    pub fn with_memory_budget(self, memory_budget: usize) -> Self {
        Self { memory_budget, ..self }
    }

    /// Sets [`checkpoint_interval`](Self::checkpoint_interval).
    #[must_use]
    pub fn with_checkpoint_interval(self, checkpoint_interval: Duration) -> Self {
        Self { checkpoint_interval, ..self }
    }

    /// Checks the limits, and lays `tables` and `initial_snapshot` over the config.
    pub(crate) fn settled(mut self) -> Result<Self> {
        if self.gc_ttl.as_secs() == 0 {
            return Err(Error::invalid("gc_ttl must be at least one second"));
        }
        if self.memory_budget < LEAST_MEMORY_BUDGET {
            let least = LEAST_MEMORY_BUDGET >> 20;
            return Err(Error::invalid(format_args!("memory_budget is in bytes, and must be at least {least} MiB")));
        }
        match self.tables.take() {
            Some(rules) if rules.is_empty() => {
                return Err(Error::invalid("tables has no rule, and so selects nothing"));
            }
            Some(rules) => self.config.set_table_rules(rules),
            None => {}
        }
        if self.initial_snapshot {
            self.config.set_initial_snapshot(true);
        }
        Ok(self)
    }

    /// The safe points follow every fifth save of a checkpoint, and are renewed well within their TTL.
    pub(crate) fn hold_interval(&self) -> Duration {
        self.checkpoint_interval.saturating_mul(5).clamp(GC_HOLD_INTERVALS.0, GC_HOLD_INTERVALS.1).min(self.gc_ttl / 3)
    }
}
