//! Stand-ins for the traits: `Mock*` for expectations, `Fake*` for behaviour.

mod change_source;

pub use change_source::FakeChangeSource;

pub use crate::traits::{
    MockChangeFeed, MockChangeSource, MockEventStore, MockMetadataStore, MockPdClient,
    MockSnapshotReader,
};
