#![doc = include_str!("../README.md")]
#![deny(missing_docs)]

mod barrier;
mod cluster;
mod controller;
mod driver;
mod gc_hold;
mod hosts;
mod maintainer;
mod nodes;
mod options;
mod requests;
mod scheduler;
mod sink;
mod snapshot;
mod spans;
mod stall;
mod stop;
mod version;

pub use gc_hold::GcHold;
pub use maintainer::{Maintainer, Progress, Services};
pub use options::{Copying, MaintainerOptions, Splitting};
pub use snapshot::{Snapshot, SnapshotStage};
pub use stop::StopSignal;

/// What Tiderace's own crates need. It may change in any release.
#[doc(hidden)]
pub mod unstable {
    pub use crate::cluster::{
        ChangefeedInfo, Directory, Host, Liveness, Member, MemberOptions, NodeInfo, Record, RunningError, SafePoints,
        Setup, State,
    };
    pub use crate::options::Balancing;
    pub use crate::requests::{MaintainerHandle, SpanStatus};
    pub use crate::sink::{close_sink, definitions};
}
