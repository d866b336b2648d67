#![doc = include_str!("../README.md")]
#![deny(missing_docs)]

mod action;
mod catalog;
mod effect;
mod event;
mod filters;
mod follower;
mod history;
mod inbox;
mod keeper;
mod pins;
mod reduce;
mod retry;
mod routing;
mod snapshot;
mod store;
mod targets;
mod text;

pub use store::{Options, SchemaHistory};
