//! The traits through which crates meet, each with the types that its methods carry.

mod event_store;
mod metadata;
mod upstream;

pub use event_store::*;
pub use metadata::*;
pub use upstream::*;
