//! A scenario for each clause of [`Sink`](crate::Sink).

mod feed;
mod harness;
mod recovery;
mod table;
mod writing;

use std::pin::Pin;

pub(super) use self::feed::Feed;
pub use self::harness::{Durable, Record, SinkHarness};
use super::Clause;
use super::verdict::Verdict;

type Scenario = for<'a> fn(&'a mut Feed<'_>) -> Pin<Box<dyn Future<Output = Verdict> + Send + 'a>>;

/// Each relies only on the clauses before it, so the first to fail is the one that is broken.
pub(super) const SCENARIOS: [(Clause, Scenario); 17] = [
    (Clause::Lifecycle, |feed| Box::pin(writing::lifecycle(feed))),
    (Clause::Durability, |feed| Box::pin(writing::durability(feed))),
    (Clause::Order, |feed| Box::pin(writing::order(feed))),
    (Clause::Spans, |feed| Box::pin(writing::spans(feed))),
    (Clause::Concurrency, |feed| Box::pin(writing::concurrency(feed))),
    (Clause::Ddl, |feed| Box::pin(writing::ddl(feed))),
    (Clause::ResumePositions, |feed| Box::pin(recovery::resume_positions(feed))),
    (Clause::RepeatedRows, |feed| Box::pin(recovery::repeated_rows(feed))),
    (Clause::RepeatedDdl, |feed| Box::pin(recovery::repeated_ddl(feed))),
    (Clause::Syncpoints, |feed| Box::pin(recovery::syncpoints(feed))),
    (Clause::DroppedCall, |feed| Box::pin(recovery::dropped_call(feed))),
    (Clause::Snapshot, |feed| Box::pin(writing::snapshot(feed))),
    (Clause::ClearLedger, |feed| Box::pin(recovery::clear_ledger(feed))),
    (Clause::Ledger, |feed| Box::pin(recovery::ledger(feed))),
    (Clause::ExactlyOnce, |feed| Box::pin(recovery::exactly_once(feed))),
    (Clause::Fence, |feed| Box::pin(recovery::fence(feed))),
    (Clause::Outage, |feed| Box::pin(recovery::outage(feed))),
];
