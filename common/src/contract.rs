//! Checks any [`Sink`](crate::Sink) or [`EventStore`] against its trait's documentation, [`Clause`] by clause.
//!
//! A sink needs a [`SinkHarness`], which opens it and reads its downstream. This one's downstream is a map:
//!
//! ```
//! use std::collections::BTreeMap;
//! use std::sync::{Arc, Mutex};
//!
//! use tiderace_common::contract::{Clause, Contract, Durable, SinkHarness};
//! use tiderace_common::mock::row_texts;
//! use tiderace_common::schema::TableName;
//! use tiderace_common::{DdlEvent, MaintainerEpoch, Result, RowWrite, Sink, async_trait};
//!
//! #[derive(Clone, Default)]
//! struct Cache(Arc<Mutex<BTreeMap<TableName, BTreeMap<Vec<u8>, Vec<String>>>>>);
//!
//! #[async_trait]
//! impl Sink for Cache {
//!     async fn write_rows(&self, writes: &[RowWrite]) -> Result<()> {
//!         let mut tables = self.0.lock().unwrap();
//!         for write in writes {
//!             let rows = tables.entry(write.rows.schema().name().clone()).or_default();
//!             for change in write.rows.iter() {
//!                 match change.after() {
//!                     Some(row) => rows.insert(change.key().to_vec(), row_texts(row)),
//!                     None => rows.remove(change.key()),
//!                 };
//!             }
//!         }
//!         Ok(())
//!     }
//!
//!     async fn write_ddl(&self, _: &DdlEvent) -> Result<()> {
//!         Ok(())
//!     }
//! }
//!
//! #[async_trait]
//! impl SinkHarness for Cache {
//!     async fn open(&self, _: MaintainerEpoch) -> Result<Arc<dyn Sink>> {
//!         Ok(Arc::new(self.clone()))
//!     }
//!
//!     async fn durable(&self, table: &TableName) -> Result<Durable> {
//!         let rows = self.0.lock().unwrap().get(table).cloned().unwrap_or_default();
//!         Ok(Durable::Rows(rows.into_values().collect()))
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let violation = Contract::new().check_sink(&Cache::default()).await.unwrap_err();
//! assert_eq!(violation.clause, Clause::Ddl);
//! Contract::new().without(Clause::Ddl).check_sink(&Cache::default()).await.unwrap();
//! # }
//! ```

mod clause;
mod sink;
mod store;
#[cfg(test)]
mod tests;
mod verdict;

use std::sync::Arc;
use std::time::Duration;

pub use self::clause::Clause;
pub use self::sink::{Durable, Record, SinkHarness};
use self::verdict::Deadline;
use crate::{ChangeSource, EventStore, Result};

/// The clauses to check, and how long a call may take. The checks need tokio's timer.
///
/// Later releases can add clauses, and check the present ones more closely.
#[derive(Clone, Debug)]
pub struct Contract {
    left_out: Vec<Clause>,
    deadline: Deadline,
}

/// The first clause that an implementation broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the clause {clause:?} is broken: {detail}")]
#[non_exhaustive]
pub struct Violation {
    /// The clause.
    pub clause: Clause,
    /// What was expected and what was found, or which call failed.
    pub detail: String,
}

impl Default for Contract {
    fn default() -> Self {
        Self { left_out: Clause::OPTIONAL.to_vec(), deadline: Deadline(Duration::from_secs(30)) }
    }
}

impl Contract {
    /// Every clause that is not optional, with 30 seconds for each call.
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks an optional clause too.
    #[must_use]
    pub fn with(mut self, clause: Clause) -> Self {
        self.left_out.retain(|it| *it != clause);
        self
    }

    /// Waives a clause, such as [`Clause::Ddl`] for a downstream that has no schema.
    ///
    /// A [`Durable::Log`] that holds no DDL has to waive [`Clause::RepeatedDdl`] too.
    #[must_use]
    pub fn without(mut self, clause: Clause) -> Self {
        self.left_out.push(clause);
        self
    }

    /// Sets how long each call may take before it breaks its clause.
    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline: Deadline(deadline), ..self }
    }

    /// Checks the sinks that `harness` opens, and returns the clauses that they kept.
    pub async fn check_sink(&self, harness: &dyn SinkHarness) -> Result<Vec<Clause>, Violation> {
        let (mut feed, mut kept) = (sink::Feed::new(harness, self.deadline), Vec::new());
        for (clause, scenario) in sink::SCENARIOS {
            if !self.left_out.contains(&clause) {
                scenario(&mut feed).await.map_err(|detail| Violation { clause, detail })?;
                kept.push(clause);
            }
        }
        Ok(kept)
    }

    /// Checks the stores that `open` makes, and returns the clauses that they kept.
    ///
    /// Each clause gets a new, empty store, which pulls from the source that `open` is given. One clause commits about
    /// 600 KiB, so a store that can spill should be checked with less memory than that too.
    pub async fn check_event_store<S: EventStore>(
        &self,
        mut open: impl AsyncFnMut(Arc<dyn ChangeSource>) -> Result<S>,
    ) -> Result<Vec<Clause>, Violation> {
        let mut kept = Vec::new();
        for (clause, scenario) in store::SCENARIOS {
            if !self.left_out.contains(&clause) {
                let (upstream, broken) = (store::Upstream::default(), |detail| Violation { clause, detail });
                let opened = self.deadline.succeeds("opening the store", open(Arc::new(upstream.clone()))).await;
                scenario(&store::Rig::new(&opened.map_err(broken)?, upstream, self.deadline)).await.map_err(broken)?;
                kept.push(clause);
            }
        }
        Ok(kept)
    }
}
