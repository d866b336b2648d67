//! Tiderace's vocabulary, TiDB's data formats and the traits between its crates.
//!
//! Every other crate of the workspace depends on this one and meets its neighbours only through the traits here.
//! A trait's documentation is its contract. The `mock` feature adds [`mockall`](https://docs.rs/mockall) mocks
//! and in-memory fakes.

mod error;
mod ids;
mod position;
mod span;

pub use error::{Error, ErrorKind, Result};
pub use ids::{
    ChangefeedId, DispatcherId, MaintainerEpoch, NodeId, SchemaId, StreamEpoch, TableId,
};
pub use position::{Phase, Position, Ts};
pub use span::{KeyRange, Span};
