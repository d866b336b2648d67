//! Stand-ins for the traits: `Mock*` for [`mockall`](https://docs.rs/mockall) expectations, `Fake*` for behaviour.
//!
//! The clones of a fake share its state, so hand one to the code under test and keep one to drive or inspect.
//! Tables come from [`TableBuilder`](crate::schema::TableBuilder), and their rows from [`row_change`].
//!
//! Prefer a fake in tests that are to outlast an upgrade. A mock panics on a call that it does not expect, even of a
//! method with a default, and later releases can make new calls. The methods of its expectations are `mockall`'s, whose
//! version can rise in any release.

mod change_source;
mod damage;
mod event_service;
mod event_store;
mod metadata;
mod pd;
mod rows;
mod sample;
mod schema_store;
mod sink;
mod snapshot;
#[cfg(test)]
mod tests;
mod transport;
mod upstream;

pub use change_source::FakeChangeSource;
#[doc(hidden)]
pub use damage::Damage;
pub use event_service::FakeEventService;
pub use event_store::FakeEventStore;
pub use metadata::FakeMetadata;
pub use pd::{FakePd, SafePointSemantics};
pub use rows::{row_batch, row_change, row_texts};
#[doc(hidden)]
pub use sample::Sample;
pub use schema_store::{FakeSchemaStore, Unpinned};
pub use sink::FakeSink;
pub use snapshot::FakeSnapshot;
pub use transport::FakeTransport;
pub use upstream::FakeUpstream;

pub use crate::traits::event_service::MockEventService;
pub use crate::traits::event_store::MockEventStore;
#[doc(hidden)]
pub use crate::traits::key_value::MockKeyValueStore;
pub use crate::traits::metadata::MockMetadataStore;
pub use crate::traits::schema_store::MockSchemaStore;
pub use crate::traits::sink::MockSink;
pub use crate::traits::transport::MockTransport;
pub use crate::traits::upstream::{MockChangeFeed, MockChangeSource, MockPdClient, MockSnapshotReader};
