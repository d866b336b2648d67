//! Counts why regions had to be subscribed again.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::proto::cdcpb;

/// Why the change feed lost a region or a store. It subscribes again, so a few of each are normal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Setback {
    /// The region's leader has moved.
    NotLeader,
    /// The region has split or merged.
    EpochNotMatch,
    /// The store does not have the region.
    RegionNotFound,
    /// The store has the subscription already.
    DuplicateRequest,
    /// The store has too many scans.
    Busy,
    /// The store is out of memory for change feeds.
    Congested,
    /// The store gave some other error.
    Other,
    /// A region sent no resolved ts for too long.
    Silent,
    /// PD did not say where a region is.
    Unlocated,
    /// The stream to a store did not open, or broke.
    Stream,
}

/// In the order of their declaration.
const ALL: [Setback; 10] = {
    use Setback::*;
    [NotLeader, EpochNotMatch, RegionNotFound, DuplicateRequest, Busy, Congested, Other, Silent, Unlocated, Stream]
};

impl Setback {
    pub(super) fn of(error: &cdcpb::Error) -> Self {
        match error {
            cdcpb::Error { not_leader: Some(_), .. } => Self::NotLeader,
            cdcpb::Error { epoch_not_match: Some(_), .. } => Self::EpochNotMatch,
            cdcpb::Error { region_not_found: Some(_), .. } => Self::RegionNotFound,
            cdcpb::Error { duplicate_request: Some(_), .. } => Self::DuplicateRequest,
            cdcpb::Error { server_is_busy: Some(_), .. } => Self::Busy,
            cdcpb::Error { congested: Some(_), .. } => Self::Congested,
            _ => Self::Other,
        }
    }
}

#[derive(Default)]
pub(crate) struct Setbacks([AtomicU64; ALL.len()]);

impl Setbacks {
    pub(super) fn count(&self, setback: Setback) {
        self.0[setback as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn counts(&self) -> Vec<(Setback, u64)> {
        ALL.map(|setback| (setback, self.0[setback as usize].load(Ordering::Relaxed))).into()
    }
}
