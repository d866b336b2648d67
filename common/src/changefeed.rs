//! The settings of a changefeed that more than one crate acts on.

use std::time::Duration;

use jiff::tz::TimeZone;

use crate::{ChangefeedId, TableFilter, Ts};

/// What a changefeed replicates, and how. Start from [`Changefeed::new`] and set the fields that differ.
///
/// ```
/// use tiderace_common::{Changefeed, TableFilter, TableMatcher, Ts};
///
/// let filter = TableFilter::new(TableMatcher::parse(&["shop.*", "!shop.log"], false)?);
/// let changefeed = Changefeed::new("orders".parse()?).with_filter(filter).with_target_ts(Ts(900));
/// assert!(changefeed.filter.selects_name("shop", "item"));
/// assert!(!changefeed.filter.selects_name("shop", "log"));
/// # Ok::<(), tiderace_common::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changefeed {
    /// Its name.
    pub id: ChangefeedId,
    /// Its tables.
    pub filter: TableFilter,
    /// What to do about row checksums.
    pub integrity: Integrity,
    /// Whether a large transaction may reach the sink in parts.
    pub atomicity: Atomicity,
    /// Syncpoints fall on multiples of this since the Unix epoch, in whole milliseconds.
    pub syncpoint_interval: Option<Duration>,
    /// Nothing committed above this is replicated, and the changefeed finishes when it gets there.
    pub target_ts: Option<Ts>,
    /// The bytes of decoded rows that may be on their way to the sink, per node.
    pub memory_quota: usize,
    /// Leaves out rows that another changefeed wrote, so that two clusters can replicate to each other.
    pub bdr_mode: bool,
    /// Whether an update that changes a unique key becomes a delete and an insert.
    pub split_updates: bool,
    /// The zone in which filter expressions see `TIMESTAMP` values.
    pub time_zone: TimeZone,
}

impl Changefeed {
    /// A changefeed of every eligible table, with no end and no syncpoints. It has 1 GiB, splits updates, and uses UTC.
    pub fn new(id: ChangefeedId) -> Self {
        Self {
            id,
            filter: TableFilter::default(),
            integrity: Integrity::Off,
            atomicity: Atomicity::None,
            syncpoint_interval: None,
            target_ts: None,
            memory_quota: 1 << 30,
            bdr_mode: false,
            split_updates: true,
            time_zone: TimeZone::UTC,
        }
    }

    /// Sets [`filter`](Self::filter).
    #[must_use]
    pub fn with_filter(self, filter: TableFilter) -> Self {
        Self { filter, ..self }
    }

    /// Sets [`integrity`](Self::integrity).
    #[must_use]
    pub fn with_integrity(self, integrity: Integrity) -> Self {
        Self { integrity, ..self }
    }

    /// Sets [`atomicity`](Self::atomicity).
    #[must_use]
    pub fn with_atomicity(self, atomicity: Atomicity) -> Self {
        Self { atomicity, ..self }
    }

    /// Sets [`syncpoint_interval`](Self::syncpoint_interval).
    #[must_use]
    pub fn with_syncpoint_interval(self, syncpoint_interval: Duration) -> Self {
        Self { syncpoint_interval: Some(syncpoint_interval), ..self }
    }

    /// Sets [`target_ts`](Self::target_ts).
    #[must_use]
    pub fn with_target_ts(self, target_ts: Ts) -> Self {
        Self { target_ts: Some(target_ts), ..self }
    }

    /// Sets [`memory_quota`](Self::memory_quota).
    #[must_use]
    pub fn with_memory_quota(self, memory_quota: usize) -> Self {
        Self { memory_quota, ..self }
    }

    /// Sets [`bdr_mode`](Self::bdr_mode).
    #[must_use]
    pub fn with_bdr_mode(self, bdr_mode: bool) -> Self {
        Self { bdr_mode, ..self }
    }

    /// Sets [`split_updates`](Self::split_updates).
    #[must_use]
    pub fn with_split_updates(self, split_updates: bool) -> Self {
        Self { split_updates, ..self }
    }

    /// Sets [`time_zone`](Self::time_zone).
    #[must_use]
    pub fn with_time_zone(self, time_zone: TimeZone) -> Self {
        Self { time_zone, ..self }
    }
}

/// What a changefeed does about the checksums that TiDB can store with rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Integrity {
    /// They are not read.
    #[default]
    Off,
    /// A row that fails is logged, marked corrupt and replicated.
    Warn,
    /// A row that fails stops the changefeed.
    Error,
}

/// How much of an upstream transaction reaches the sink at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomicity {
    /// A transaction may be cut between any two rows, which keeps memory bounded.
    #[default]
    None,
    /// Each span's share of a transaction stays whole, even if it exceeds the memory quota.
    Table,
}
