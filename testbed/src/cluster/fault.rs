//! The errors that can be injected into a region.

use tiderace_tikv::unstable::proto::{cdcpb, errorpb};

use super::regions::RegionInfo;

/// An error that a region reports although nothing about it has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum RegionFault {
    /// `not_leader`, naming the leader.
    NotLeader,
    /// `not_leader` during an election.
    NotLeaderWithoutHint,
    /// `epoch_not_match`, without `current_regions`.
    EpochNotMatch,
    /// `region_not_found`.
    RegionNotFound,
    /// `server_is_busy`.
    ServerIsBusy,
    /// `stale_command`. The change feed reports it as `region_not_found`.
    StaleCommand,
    /// `congested`. A key-value request gets `server_is_busy`.
    Congested,
    /// An error of a kind that the client does not know.
    Unknown,
    /// `duplicate_request`, which leaves the subscription alive. Only the change feed has it.
    DuplicateRequest,
    /// `compatibility`. Only the change feed has it.
    Compatibility,
    /// `cluster_id_mismatch`. Only the change feed has it.
    ClusterIdMismatch,
}

impl RegionFault {
    /// The faults that a client must ride out.
    pub const RETRYABLE: [Self; 8] = [
        Self::NotLeader,
        Self::NotLeaderWithoutHint,
        Self::EpochNotMatch,
        Self::RegionNotFound,
        Self::ServerIsBusy,
        Self::StaleCommand,
        Self::Congested,
        Self::Unknown,
    ];

    pub(super) fn request_error(self, region: &RegionInfo) -> errorpb::Error {
        let region_id = region.id;
        let mut error = errorpb::Error { message: format!("{self:?} in region {region_id}"), ..Default::default() };
        match self {
            Self::NotLeader => error.not_leader = Some(region.not_leader()),
            Self::NotLeaderWithoutHint => error.not_leader = Some(errorpb::NotLeader { region_id, leader: None }),
            Self::EpochNotMatch => error.epoch_not_match = Some(Default::default()),
            Self::RegionNotFound => error.region_not_found = Some(errorpb::RegionNotFound { region_id }),
            Self::ServerIsBusy | Self::Congested => error.server_is_busy = Some(Default::default()),
            Self::StaleCommand => error.stale_command = Some(Default::default()),
            Self::Unknown | Self::DuplicateRequest | Self::Compatibility | Self::ClusterIdMismatch => {}
        }
        error
    }

    pub(super) fn feed_error(self, region: &RegionInfo, cluster_id: u64) -> cdcpb::Error {
        match self {
            Self::ServerIsBusy => too_many_scans(),
            Self::Congested => congested(region.id),
            Self::Unknown => cdcpb::Error::default(),
            Self::DuplicateRequest => duplicate_request(region.id),
            Self::Compatibility => compatibility(),
            Self::ClusterIdMismatch => cluster_id_mismatch(cluster_id.wrapping_add(1), cluster_id),
            _ => for_feed(region.id, self.request_error(region)),
        }
    }
}

/// The change feed passes on two region errors, and reports every other as `region_not_found`.
pub(super) fn for_feed(region_id: u64, error: errorpb::Error) -> cdcpb::Error {
    match (error.not_leader, error.epoch_not_match) {
        (None, None) => region_not_found(region_id),
        (not_leader, epoch_not_match) => cdcpb::Error { not_leader, epoch_not_match, ..Default::default() },
    }
}

pub(super) fn region_not_found(region_id: u64) -> cdcpb::Error {
    cdcpb::Error { region_not_found: Some(errorpb::RegionNotFound { region_id }), ..Default::default() }
}

pub(super) fn too_many_scans() -> cdcpb::Error {
    let busy = errorpb::ServerIsBusy { reason: "too many pending incremental scans".into(), backoff_ms: 0 };
    cdcpb::Error { server_is_busy: Some(busy), ..Default::default() }
}

pub(super) fn congested(region_id: u64) -> cdcpb::Error {
    cdcpb::Error { congested: Some(cdcpb::Congested { region_id }), ..Default::default() }
}

pub(super) fn duplicate_request(region_id: u64) -> cdcpb::Error {
    cdcpb::Error { duplicate_request: Some(cdcpb::DuplicateRequest { region_id }), ..Default::default() }
}

pub(super) fn compatibility() -> cdcpb::Error {
    let required = cdcpb::Compatibility { required_version: "6.2.0".into() };
    cdcpb::Error { compatibility: Some(required), ..Default::default() }
}

pub(super) fn cluster_id_mismatch(current: u64, request: u64) -> cdcpb::Error {
    cdcpb::Error { cluster_id_mismatch: Some(cdcpb::ClusterIdMismatch { current, request }), ..Default::default() }
}
