//! The `cdc` program, run as a process against the testbed's cluster.
#![allow(clippy::unwrap_used)]

mod client;
mod completion;
mod gc;
mod lifecycle;
mod playground;
mod refusals;
mod rig;
