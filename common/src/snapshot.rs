//! Copying the rows that tables hold at a ts.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use crate::rows::RowBatch;
use crate::{DispatcherId, Error, Reservation, Result, Span, Ts};

/// The key ranges of one changefeed that a node copies at once.
pub const COPIERS_PER_NODE: usize = 8;

/// What a snapshot does about a downstream table that already holds rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExistingRows {
    /// It fails before it writes any row.
    #[default]
    Refuse,
    /// It writes over those that have the key of one of its own, and leaves the others.
    Keep,
    /// It empties the table first.
    Replace,
}

/// The rows of one span at one ts, in key order.
#[async_trait]
pub trait SnapshotScan: Send {
    /// Waits for room in the changefeed's memory quota, then reads at most `limit` rows, and at least one if there is
    /// one. It is not called after an error or the last page.
    async fn next(&mut self, limit: usize) -> Result<SnapshotPage>;
}

/// One step of a [`SnapshotScan`].
#[derive(Debug)]
#[non_exhaustive]
pub struct SnapshotPage {
    /// The rows that the filters have left, which may be none. They are [marked](RowBatch::is_snapshot).
    pub rows: Arc<RowBatch>,
    /// How many were read.
    pub read: usize,
    /// The key at which the next page begins, unless this is the last.
    pub rest: Option<Bytes>,
    /// A guess at the rows of the later pages, once there is one.
    pub rows_left: Option<u64>,
    /// The rows' share of the quota.
    pub memory: Reservation,
}

impl SnapshotPage {
    /// A page with no guess at what is left.
    pub fn new(rows: Arc<RowBatch>, read: usize, rest: Option<Bytes>, memory: Reservation) -> Self {
        Self { rows, read, rest, rows_left: None, memory }
    }
}

/// One key range for one of a node's copiers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopyTask {
    /// Rises within a term. A copier starts only a task with a higher one than its last, so a late order cannot write
    /// old rows over the changes that followed them.
    pub serial: u64,
    /// The keys.
    pub span: Span,
    /// When they are read.
    pub ts: Ts,
    /// Whether the downstream may hold some of them already.
    pub may_repeat: bool,
    /// The rows per second that the node's copiers may read together from now on. 0 sets no limit.
    pub rate_limit: u64,
}

impl CopyTask {
    /// A first copy of `span` as of `ts`, with no limit on its rate.
    pub fn new(serial: u64, span: Span, ts: Ts) -> Self {
        Self { serial, span, ts, may_repeat: false, rate_limit: 0 }
    }
}

/// How far a copier has got with its latest [`CopyTask`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopyStatus {
    /// The copier.
    pub copier: DispatcherId,
    /// The task's.
    pub serial: u64,
    /// The rows before this key are durable in the sink. With `None`, all are.
    pub rest: Option<Bytes>,
    /// How many those are.
    pub rows: u64,
    /// A guess at how many follow, once there is one.
    pub rows_left: Option<u64>,
    /// Whether it waits for the sink. Otherwise it reads.
    pub is_writing: bool,
}

impl CopyStatus {
    /// A copier that is reading, with no guess at what is left.
    pub fn new(copier: DispatcherId, serial: u64, rest: Option<Bytes>, rows: u64) -> Self {
        Self { copier, serial, rest, rows, rows_left: None, is_writing: false }
    }
}

impl fmt::Display for ExistingRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refuse => "refuse",
            Self::Keep => "keep",
            Self::Replace => "replace",
        })
    }
}

impl FromStr for ExistingRows {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = [Self::Refuse, Self::Keep, Self::Replace].into_iter().find(|known| known.to_string() == text);
        known.ok_or_else(|| Error::invalid(format_args!("it must be refuse, keep or replace, not {text:?}")))
    }
}
