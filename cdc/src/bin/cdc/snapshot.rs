//! The flags of a snapshot and its progress bar, which `cdc run` and `cdc cli` share.

use std::fmt;
use std::time::Duration;

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use serde::Deserialize;
use tiderace::unstable::ExistingRows;
use tiderace::{ChangefeedConfig, Snapshot};

use crate::flags::Switch;

/// The seconds between two lines about a snapshot, where there is no terminal.
pub(crate) const LOG_EVERY: u32 = 10;

#[derive(clap::Args)]
pub(crate) struct InitialSnapshot {
    /// First copy the rows that the tables hold at the start ts, and create the tables downstream.
    #[arg(long, optional_switch())]
    initial_snapshot: Option<bool>,
}

#[derive(clap::Args)]
pub(crate) struct SnapshotFlags {
    /// What a snapshot does about a table that holds rows downstream: refuse, keep or replace [default: refuse]
    #[arg(long, value_name = "WHAT")]
    snapshot_existing_rows: Option<ExistingRows>,
    /// The most that a snapshot reads; 0 is no limit.
    #[arg(long, value_name = "ROWS_PER_SECOND")]
    snapshot_rate_limit: Option<u64>,
}

/// How far a snapshot has got, under the API's names.
#[derive(Deserialize)]
pub(crate) struct Standing {
    tables_done: u64,
    pub tables_total: u64,
    ranges_done: u64,
    ranges_total: u64,
    rows: u64,
    percent: u8,
    seconds_left: Option<u64>,
}

impl InitialSnapshot {
    pub(crate) fn apply(&self, config: &mut ChangefeedConfig) {
        self.initial_snapshot.into_iter().for_each(|is_on| config.set_initial_snapshot(is_on));
    }
}

impl SnapshotFlags {
    pub(crate) fn apply(&self, config: &mut ChangefeedConfig) {
        self.snapshot_existing_rows.into_iter().for_each(|existing| config.set_snapshot_existing_rows(existing));
        self.snapshot_rate_limit.into_iter().for_each(|limit| config.set_snapshot_rate_limit(limit));
    }
}

impl Standing {
    /// Makes `line` a bar that shows this, followed by the changefeed's `trouble`.
    pub(crate) fn draw(&self, line: &ProgressBar, changefeed: &str, trouble: Option<&str>) {
        let style = ProgressStyle::with_template("{prefix}  [{bar:20}] {wide_msg}");
        line.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> "));
        line.set_length(100);
        line.set_position(self.percent.into());
        line.set_prefix(changefeed.to_owned());
        line.set_message(trouble.map_or_else(|| self.to_string(), |trouble| format!("{}%  {trouble}", self.percent)));
    }
}

impl From<&Snapshot> for Standing {
    fn from(snapshot: &Snapshot) -> Self {
        let Snapshot { tables_done, tables_total, ranges_done, ranges_total, rows, percent, seconds_left, .. } =
            *snapshot;
        Self { tables_done, tables_total, ranges_done, ranges_total, rows, percent, seconds_left }
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tables_done, tables_total, ranges_done, ranges_total, rows, percent, seconds_left } = *self;
        write!(f, "{percent}%")?;
        if let Some(seconds) = seconds_left.filter(|seconds| *seconds > 0) {
            write!(f, "  about {} left", HumanDuration(Duration::from_secs(seconds.min(u32::MAX.into()))))?;
        }
        let rows = HumanCount(rows);
        write!(f, "  {rows} rows  {tables_done}/{tables_total} tables  {ranges_done}/{ranges_total} ranges")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn estimate_is_shown_once_there_is_one() {
        let mut snapshot = Snapshot::default();
        (snapshot.rows, snapshot.percent, snapshot.tables_total, snapshot.ranges_total) = (12_345, 7, 2, 9);
        assert_eq!(Standing::from(&snapshot).to_string(), "7%  12,345 rows  0/2 tables  0/9 ranges");
        snapshot.seconds_left = Some(180);
        assert!(Standing::from(&snapshot).to_string().starts_with("7%  about 3 minutes left  12,345 rows"));
    }
}
