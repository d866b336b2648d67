#![doc = include_str!("../README.md")]
#![deny(missing_docs)]

// What is `#[doc(hidden)]` serves only the crates of this workspace, and may change in any release.

mod blocker;
mod change;
mod changefeed;
#[doc(hidden)]
pub mod codec;
#[cfg(feature = "mock")]
pub mod contract;
mod ddl;
#[doc(hidden)]
pub mod dial;
mod error;
mod event_filter;
mod filter;
mod id_map;
mod ids;
#[doc(hidden)]
pub mod job;
mod matcher;
mod memory;
mod memory_store;
#[cfg(feature = "mock")]
pub mod mock;
mod pace;
mod position;
mod prefetch;
mod routes;
pub mod rows;
pub mod schema;
#[cfg(test)]
mod seeded;
mod snapshot;
mod span;
#[doc(hidden)]
pub mod sql;
mod targets;
mod tls;
mod traits;
mod user_data;
pub mod value;

/// Goes on every implementation of the traits here.
#[doc(no_inline)]
pub use async_trait::async_trait;
#[doc(no_inline)]
pub use jiff::tz::TimeZone;

pub use blocker::{Blocker, BlockerKind};
pub use change::{ChangeKey, ChangeKind, RawChange};
pub use changefeed::{Atomicity, Changefeed, Integrity};
pub use ddl::{DdlEvent, DdlStatement, Scope};
pub use error::{Error, ErrorKind, Result};
pub use event_filter::{EventFilter, EventRule, RowImage};
pub use filter::TableFilter;
pub use ids::{ChangefeedId, DispatcherId, MaintainerEpoch, NodeId, SchemaId, StreamEpoch, TableId};
#[doc(inline)]
pub use job::ActionType;
pub use matcher::TableMatcher;
pub use memory::{MemoryBudget, Reservation};
pub use position::{Phase, Position, Ts};
pub use routes::Routes;
pub use snapshot::{CopyStatus, CopyTask, ExistingRows, SnapshotPage, SnapshotScan};
pub use span::{KeyRange, Span};
pub use targets::{Database, SnapshotTargets};
pub use tls::Tls;
pub use traits::event_service::{
    Cursor, Event, EventConnection, EventService, PartialScan, Registration, Request, RowsEvent, ScanPass, StreamEvent,
};
pub use traits::event_store::{ChangePage, EventStore, ReadProgress, Reader, ReaderId, StoreListener};
pub use traits::metadata::{MetadataStore, Term};
pub use traits::schema_store::{HistoryPin, NextDdls, SchemaStore, TableSet};
pub use traits::sink::{Gathering, RowWrite, Sink};
pub use traits::transport::{Barrier, Order, Orders, Reports, Stage, Status, Transport};
pub use traits::upstream::{
    ChangeConsumer, ChangeFeed, ChangeSource, PdClient, SnapshotReader, Subscription, SubscriptionId,
};
pub use user_data::UserData;

#[doc(hidden)]
pub use {
    id_map::{IdMap, SerialId},
    ids::KEYSPACE,
    memory_store::MemoryKeyValue,
    pace::idle_pace,
    prefetch::{prefetch, prefetch_ahead},
    snapshot::COPIERS_PER_NODE,
    traits::key_value::{Condition, Entry, KeyChange, KeyValueStore, LeaseId, MAX_COMMIT_SIZE, Revision, Write},
};
