//! How a maintainer is tuned.

use std::time::Duration;

use tiderace_common::ExistingRows;
use tiderace_common::schema::{HandleKind, TableSchema};

/// Tuning for a [`Maintainer`](crate::Maintainer).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MaintainerOptions {
    /// The least time between two saves of the checkpoint: a second by default.
    pub save_interval: Duration,
    /// How long the checkpoint may stand still before [`Progress::blocker`](crate::Progress::blocker) says why: 5
    /// seconds by default. Very many tables add to it, about 5 seconds for a million.
    pub stall_after: Duration,
    /// When a table is cut into several spans. Without it, none is.
    pub splitting: Option<Splitting>,
    /// When spans change nodes for their traffic.
    #[doc(hidden)]
    pub balancing: Balancing,
    /// How a snapshot is copied, if the metadata asks for one.
    pub copying: Copying,
}

/// How a [`Snapshot`](crate::Snapshot) is copied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copying {
    /// What the initial one does about rows that are in the sink.
    pub existing: ExistingRows,
    /// The rows per second that all nodes read together. 0 sets no limit.
    pub rate_limit: u64,
    /// Whether several nodes may write one table at once.
    pub spreads_tables: bool,
    /// Whether a restart empties an unfinished table that has no key, where a repeated row would be held twice.
    pub empties_keyless: bool,
}

/// When a table is cut into several spans, which are written in no common order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Splitting {
    /// A table with more regions than this is split. 0 means never.
    pub region_threshold: usize,
    /// The regions that each of its spans then gets.
    pub regions_per_span: usize,
    /// How often each table's regions are counted.
    pub refresh_interval: Duration,
    /// A table with more bytes of rows per second than this is split. 0 means never.
    pub write_threshold: u64,
    /// Also splits a table in which the value of a unique key can pass from one span to another. A downstream that
    /// applies such changes out of order loses rows.
    pub is_forced: bool,
}

/// When spans change nodes for their traffic. Their number is always kept even.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Balancing {
    /// The time over which traffic is measured, in whole seconds.
    pub window: Duration,
    /// Traffic is uneven if a node has less than this share of the mean.
    pub min_share: f64,
    /// Or more than this.
    pub max_share: f64,
    /// A node with fewer bytes of rows per second than this is never relieved.
    pub least_rate: u64,
}

impl Default for MaintainerOptions {
    fn default() -> Self {
        let (save_interval, stall_after) = (Duration::from_secs(1), Duration::from_secs(5));
        Self {
            save_interval,
            stall_after,
            splitting: None,
            balancing: Balancing::default(),
            copying: Copying::default(),
        }
    }
}

impl Default for Copying {
    fn default() -> Self {
        Self { existing: ExistingRows::Refuse, rate_limit: 0, spreads_tables: true, empties_keyless: false }
    }
}

impl Default for Splitting {
    fn default() -> Self {
        Self {
            region_threshold: 10_000,
            regions_per_span: 100,
            refresh_interval: Duration::from_secs(300),
            write_threshold: 0,
            is_forced: false,
        }
    }
}

impl Default for Balancing {
    fn default() -> Self {
        Self { window: Duration::from_secs(20), min_share: 0.8, max_share: 1.25, least_rate: 1 << 20 }
    }
}

impl MaintainerOptions {
    /// Sets [`save_interval`](Self::save_interval).
    #[must_use]
    pub fn with_save_interval(self, save_interval: Duration) -> Self {
        Self { save_interval, ..self }
    }

    /// Sets [`stall_after`](Self::stall_after).
    #[must_use]
    pub fn with_stall_after(self, stall_after: Duration) -> Self {
        Self { stall_after, ..self }
    }

    /// Sets [`splitting`](Self::splitting).
    #[must_use]
    pub fn with_splitting(self, splitting: Splitting) -> Self {
        Self { splitting: Some(splitting), ..self }
    }

    /// Sets [`copying`](Self::copying).
    #[must_use]
    pub fn with_copying(self, copying: Copying) -> Self {
        Self { copying, ..self }
    }
}

impl Copying {
    /// Sets [`existing`](Self::existing).
    #[must_use]
    pub fn with_existing(self, existing: ExistingRows) -> Self {
        Self { existing, ..self }
    }

    /// Sets [`rate_limit`](Self::rate_limit).
    #[must_use]
    pub fn with_rate_limit(self, rate_limit: u64) -> Self {
        Self { rate_limit, ..self }
    }

    /// Sets [`spreads_tables`](Self::spreads_tables).
    #[must_use]
    pub fn with_spreads_tables(self, spreads_tables: bool) -> Self {
        Self { spreads_tables, ..self }
    }

    /// Sets [`empties_keyless`](Self::empties_keyless).
    #[must_use]
    pub fn with_empties_keyless(self, empties_keyless: bool) -> Self {
        Self { empties_keyless, ..self }
    }
}

impl Splitting {
    /// Sets [`region_threshold`](Self::region_threshold).
    #[must_use]
    pub fn with_region_threshold(self, region_threshold: usize) -> Self {
        Self { region_threshold, ..self }
    }

    /// Sets [`regions_per_span`](Self::regions_per_span).
    #[must_use]
    pub fn with_regions_per_span(self, regions_per_span: usize) -> Self {
        Self { regions_per_span, ..self }
    }

    /// Sets [`refresh_interval`](Self::refresh_interval).
    #[must_use]
    pub fn with_refresh_interval(self, refresh_interval: Duration) -> Self {
        Self { refresh_interval, ..self }
    }

    /// Sets [`write_threshold`](Self::write_threshold).
    #[must_use]
    pub fn with_write_threshold(self, write_threshold: u64) -> Self {
        Self { write_threshold, ..self }
    }

    /// Sets [`is_forced`](Self::is_forced).
    #[must_use]
    pub fn with_forced(self, is_forced: bool) -> Self {
        Self { is_forced, ..self }
    }

    /// Each value of a unique key stays in one span only if that key is the one that rows are stored under.
    pub(crate) fn allows(&self, table: &TableSchema) -> bool {
        let layout = table.layout();
        self.is_forced || layout.handle_kind() != HandleKind::RowId && layout.unique_keys().all(|key| key.is_primary())
    }
}
