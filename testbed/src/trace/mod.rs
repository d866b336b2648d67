//! Traces: workloads too large to store, generated from a short description and replayed as a live change feed.
//!
//! A trace is a catalog of sysbench-like tables, then transactions, then DDL jobs. Every row is a function of the
//! seed and its number, so the server holds none and [`check`] can tell whether an output is complete.

mod bare;
mod catalog;
mod check;
mod player;
mod replay;
mod rows;
mod wire;

use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub use self::bare::{Received, receive};
pub use self::check::{Checked, check};
pub use self::replay::{Cue, Replay};

/// The row changes of one transaction: two updates, a delete and an insert, as in sysbench's `oltp_write_only`.
pub const ROWS_PER_TRANSACTION: u64 = 4;

/// Why a trace cannot be served, received or confirmed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The description contradicts itself.
    #[error("invalid trace: {0}")]
    Invalid(String),
    /// A client did not get exactly the trace.
    #[error("{0}")]
    Mismatch(String),
    /// A file or pipe failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// A server could not be reached.
    #[error(transparent)]
    Transport(#[from] tonic::transport::Error),
    /// A call failed.
    #[error(transparent)]
    Status(#[from] tonic::Status),
    /// The cluster did not take a write.
    #[error(transparent)]
    Cluster(#[from] crate::cluster::Error),
    /// The catalog refused a table or a job.
    #[error(transparent)]
    Tidb(#[from] crate::tidb::Error),
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// The description of a trace. A trace file is this in JSON, and any field may be left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Trace {
    /// Chooses the tables and the values.
    pub seed: u64,
    /// The tables that exist at the start.
    pub tables: u64,
    /// How many different sets of columns they have.
    pub layouts: u64,
    /// The regions of each table.
    pub regions_per_table: u64,
    /// One table in this many is written to.
    pub write_every: u64,
    /// The row changes, a multiple of [`ROWS_PER_TRANSACTION`].
    pub rows: u64,
    /// The length of the column `c`.
    pub text_bytes: usize,
    /// Makes all rows one transaction: every prewrite, then every commit. It needs `held`.
    pub one_transaction: bool,
    /// Has an open transaction hold every resolved ts back until the last row is sent.
    pub held: bool,
    /// The rows between two rounds of resolved timestamps.
    pub rows_per_round: u64,
    /// Paces the replay. Without it, each stream goes as fast as it is read.
    pub rows_per_second: Option<u64>,
    /// The DDL jobs after the rows: CREATE, ALTER and DROP TABLE in turn.
    pub ddls: u64,
    /// Starts only on [`Replay::play`], and not as soon as every table is subscribed to.
    pub manual_start: bool,
}

impl Default for Trace {
    fn default() -> Self {
        Self {
            seed: 1,
            tables: 1,
            layouts: 1,
            regions_per_table: 1,
            write_every: 1,
            rows: 0,
            text_bytes: 119,
            one_transaction: false,
            held: false,
            rows_per_round: 200_000,
            rows_per_second: None,
            ddls: 0,
            manual_start: false,
        }
    }
}

impl Trace {
    /// Reads a trace file.
    pub fn load(path: &Path) -> Result<Self> {
        let invalid = |cause: &dyn std::fmt::Display| Error::Invalid(format!("{}: {cause}", path.display()));
        let json = std::fs::read(path).map_err(|error| invalid(&error))?;
        let trace: Self = serde_json::from_slice(&json).map_err(|error| invalid(&error))?;
        trace.validate().map(|()| trace)
    }

    /// The bytes of keys, values and old values in an average row change.
    pub fn bytes_per_row(&self) -> u64 {
        rows::Rows::new(self).average_size()
    }

    fn validate(&self) -> Result<()> {
        let regions = self.tables.saturating_add(self.ddls).saturating_mul(self.regions_per_table);
        let rules = [
            ("tables must be positive", self.tables > 0),
            ("layouts must be from 1 to 10000", (1..=10_000).contains(&self.layouts)),
            ("there must be from 1 to 10000000 regions", (1..=10_000_000).contains(&regions)),
            ("write_every must be positive", self.write_every > 0),
            ("rows must be a multiple of 4", self.rows.is_multiple_of(ROWS_PER_TRANSACTION)),
            ("rows must be below 2^32", self.rows < 1 << 32),
            ("text_bytes must be from 1 to 16000", (1..=16_000).contains(&self.text_bytes)),
            ("rows_per_round must be at least 4", self.rows_per_round >= ROWS_PER_TRANSACTION),
            (
                "rows_per_second must be from 1 to 100000000",
                self.rows_per_second.is_none_or(|rate| (1..=100_000_000).contains(&rate)),
            ),
            ("one_transaction needs held", self.held || !self.one_transaction),
            ("each ALTER and DROP needs a table of its own", self.ddls.div_ceil(3) <= self.tables / 2),
        ];
        rules.into_iter().find(|(_, holds)| !holds).map_or(Ok(()), |(rule, _)| Err(Error::Invalid(rule.into())))
    }

    /// The groups of [`ROWS_PER_TRANSACTION`] rows. Each lies in one region.
    fn batches(&self) -> u64 {
        self.rows / ROWS_PER_TRANSACTION
    }

    /// The distance between the timestamps of two transactions. In a paced replay, they follow the clock.
    fn ts_step(&self) -> u64 {
        let second = tiderace_common::Ts::from_parts(1000, 0).0;
        self.rows_per_second.map_or(2, |rate| second * ROWS_PER_TRANSACTION / rate)
    }

    /// How far the commit ts of a batch lies above the ts at which the replay began.
    fn commit_offset(&self, batch: u64) -> u64 {
        if self.one_transaction { 2 } else { batch * self.ts_step() + 2 }
    }
}

/// The time by which the processes of a benchmark compare what they saw.
pub fn unix_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_file_is_refused_by_its_fault() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let load = |json: &str| {
            std::fs::write(&file, json).unwrap();
            Trace::load(file.path()).map_err(|error| error.to_string())
        };
        assert_eq!(load(r#"{"rows": 8}"#).unwrap().batches(), 2);
        let faults = [(r#"{"rows": 7}"#, "multiple"), (r#"{"row": 8}"#, "unknown field"), (r#"{"ddls": 3}"#, "ALTER")];
        for (json, fault) in faults {
            assert!(load(json).unwrap_err().contains(fault), "{json}");
        }
    }
}
