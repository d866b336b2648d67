//! The maintainer of a changefeed: its table set, barriers and checkpoint.
//!
//! A [`Maintainer`] starts a dispatcher for every table of the changefeed, brings them through barriers and saves the
//! checkpoint. It keeps no state of its own beyond that checkpoint: every order is worked out from the statuses that
//! dispatchers keep reporting, so a lost message only delays it. [`GcHold`] keeps the upstream's GC behind the
//! checkpoint.

mod barrier;
mod controller;
mod gc_hold;
mod maintainer;
mod spans;

pub use gc_hold::GcHold;
pub use maintainer::{Maintainer, MaintainerOptions, Progress, Services};
