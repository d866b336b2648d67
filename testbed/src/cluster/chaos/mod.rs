//! The hostile mode: everything that a real cluster may do to a client, and nothing that it may not.
//!
//! The seed fixes the dice. When they fall relative to the client's requests depends on real time.

mod commits;
mod weather;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;

pub(super) use self::commits::{Ending, Plan, Protocol, committed, plan};
pub(super) use self::weather::tick;
use super::RegionFault;
use super::feed::Oddities;

/// The value of writes that never commit. It is not a valid row, so a client that lets one through fails.
pub(super) const JUNK: &[u8] = b"\x80uncommitted";
/// Short, since the next writer of the key has to wait this long.
pub(super) const ABANDONED_TTL: Duration = Duration::from_millis(100);

/// A key next to `key` that no real write uses.
pub(super) fn beside(key: &[u8], number: u8) -> Bytes {
    [key, b"\xff\xffjunk", &[number]].concat().into()
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Something that the hostile mode does.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum ChaosKind {
            $($(#[$doc])* $name,)*
            /// A region ended its subscriptions with this error.
            RegionError(RegionFault),
        }

        impl ChaosKind {
            fn all() -> impl Iterator<Item = Self> {
                [$(Self::$name),*].into_iter().chain(RegionFault::RETRYABLE.map(Self::RegionError))
            }
        }
    };
}

kinds! {
    /// A region was split, at a written key or at a prefix of one.
    Split,
    /// A region was split where a table starts.
    SplitBetweenTables,
    /// Two regions were merged, whichever tables they held.
    Merge,
    /// Two regions were merged that had met where a table starts.
    MergeAcrossTables,
    /// A region's leader moved.
    LeaderMove,
    /// A region was set to refuse its next key-value request.
    RequestError,
    /// A store broke its streams.
    DroppedStreams,
    /// A region's subscriptions went silent.
    Silence,
    /// Incremental scans were held back after their snapshots.
    SlowScan,
    /// A subscription got a `COMMIT` while its scan was under way.
    CommitBeforeInitialized,
    /// A subscription got a lower resolved ts than before.
    ResolvedTsRegression,
    /// A heartbeat rewrote a lock, which repeats its `PREWRITE`.
    DuplicatePrewrite,
    /// A transaction committed in one phase.
    OnePhaseCommit,
    /// A transaction used async commit.
    AsyncCommit,
    /// A transaction got the commit ts of the one before.
    EqualCommitTs,
    /// A transaction flushed its keys twice, first with other contents.
    PipelinedDml,
    /// A transaction took pessimistic locks first.
    PessimisticLocks,
    /// A transaction also committed a key that it only locked.
    LockOnlyKey,
    /// A transaction's secondaries were committed some time after its primary.
    LateSecondaries,
    /// Junk was prewritten and rolled back.
    Rollback,
    /// A transaction committed its primary and left its secondaries locked.
    AbandonedSecondaries,
    /// An async commit left all its locks.
    AbandonedAsyncCommit,
    /// Junk was prewritten and left for others to roll back.
    AbandonedJunk,
    /// One event of 100 MiB was prewritten in a subscribed range, and rolled back.
    HugeMessage,
    /// PD heard late of a split and a leader move.
    StalePd,
    /// PD heard of only one half of a split.
    HoleInPd,
    /// PD knew no leader of a region.
    LeaderlessInPd,
    /// PD was without a leader, and then had another.
    PdLeaderChange,
    /// PD's rate limit refused every call for a while.
    PdOverloaded,
    /// Garbage collection discarded versions.
    GarbageCollection,
}

pub(super) struct Chaos {
    weather: weather::Weather,
    commits: commits::Commits,
    /// Keys written lately. Faults aim at them, since that is where a client is listening.
    targets: VecDeque<Bytes>,
    counts: BTreeMap<ChaosKind, u64>,
}

impl Chaos {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            weather: weather::Weather::new(rng.fork()),
            commits: commits::Commits::new(rng.fork()),
            targets: VecDeque::new(),
            counts: ChaosKind::all().map(|kind| (kind, 0)).collect(),
        }
    }

    fn count(&mut self, kind: ChaosKind) {
        tracing::trace!(?kind, "chaos");
        *self.counts.entry(kind).or_default() += 1;
    }

    pub(super) fn counts(&self, oddities: Oddities) -> BTreeMap<ChaosKind, u64> {
        let mut counts = self.counts.clone();
        counts.insert(ChaosKind::CommitBeforeInitialized, oddities.commits_before_initialized);
        counts.insert(ChaosKind::ResolvedTsRegression, oddities.regressions);
        counts
    }
}
