//! The answer to "what holds this checkpoint?".

use std::fmt;
use std::time::Duration;

/// Something that progress is waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Blocker {
    /// What sort of thing it is.
    pub kind: BlockerKind,
    /// Names it, as a phrase that can follow "waiting for": `region 7 on store 2 to finish its scan`.
    pub what: String,
    /// How long the wait has lasted.
    pub waited: Duration,
}

/// The part of the system that a [`Blocker`] lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlockerKind {
    /// PD gives no usable answer.
    Pd,
    /// A region or its store does not advance.
    Region,
    /// An upstream transaction holds a lock.
    Lock,
    /// The local disk is full or failing.
    Disk,
    /// The memory budget is used up.
    Memory,
    /// A dispatcher or its event stream is not running yet.
    Startup,
    /// Stored changes are waiting to be read.
    Backlog,
    /// A table has not reached a barrier.
    Barrier,
    /// The sink is executing a DDL or recording a syncpoint.
    Ddl,
    /// The sink is writing rows.
    Sink,
    /// The checkpoint cannot be saved.
    Metadata,
}

impl Blocker {
    /// A wait for `what` that has lasted `waited`.
    pub fn new(kind: BlockerKind, what: impl fmt::Display, waited: Duration) -> Self {
        Self { kind, what: what.to_string(), waited }
    }

    /// Says on whose behalf the wait is, as in `region 7 (the DDL stream)`.
    #[must_use]
    pub fn on_behalf_of(mut self, whom: impl fmt::Display) -> Self {
        self.what = format!("{} ({whom})", self.what);
        self
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "waiting {}s for {}", self.waited.as_secs(), self.what)
    }
}
