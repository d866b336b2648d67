//! Stand-ins for the traits: `Mock*` for expectations, `Fake*` for behaviour.

mod change_source;
mod pd;
mod snapshot;

pub use change_source::FakeChangeSource;
pub use pd::{FakePd, SafePointSemantics};
pub use snapshot::FakeSnapshot;

pub use crate::traits::{
    MockChangeFeed, MockChangeSource, MockEventService, MockEventStore, MockMetadataStore, MockPdClient,
    MockSchemaStore, MockSink, MockSnapshotReader, MockTransport,
};
