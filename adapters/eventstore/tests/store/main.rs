//! The store through its public interface.

#![allow(clippy::unwrap_used)]

mod backlog;
mod contract;
mod damaged;
mod faults;
mod model;
mod rig;
