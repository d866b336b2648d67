//! The traits through which crates meet, each with the types that its methods carry.

pub(crate) mod event_service;
pub(crate) mod event_store;
pub(crate) mod key_value;
pub(crate) mod metadata;
pub(crate) mod schema_store;
pub(crate) mod sink;
pub(crate) mod transport;
pub(crate) mod upstream;
