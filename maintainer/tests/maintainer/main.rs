//! The maintainer against mocks, on a paused clock.

#![allow(clippy::unwrap_used)]

mod barriers;
mod checkpoint;
mod gc_hold;
mod rig;
mod table_set;
