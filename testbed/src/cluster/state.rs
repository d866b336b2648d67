//! Everything that a cluster knows, and the changes that touch several of its parts.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use tiderace_common::{KeyRange, Ts};
use tiderace_tikv::unstable::proto::cdcpb;

use super::chaos::Chaos;
use super::clock::Clock;
use super::feed::Feed;
use super::mvcc::Mvcc;
use super::pd_view::PdView;
use super::regions::Regions;
use super::safe_points::SafePoints;
use super::{ClusterOptions, RegionFault, fault};

pub(super) struct State {
    pub(super) cluster_id: u64,
    pub(super) clock: Clock,
    pub(super) mvcc: Mvcc,
    pub(super) feed: Feed,
    pub(super) regions: Regions,
    pub(super) pd_view: PdView,
    pub(super) pd_members: PdMembers,
    pub(super) safe_points: SafePoints,
    /// The error that the next key-value request to a region gets.
    pub(super) refusals: BTreeMap<u64, RegionFault>,
    /// The start ts of every live [`Transaction`](super::Transaction). Garbage collection stays below them.
    pub(super) open_transactions: BTreeSet<u64>,
    pub(super) chaos: Option<Chaos>,
}

pub(super) struct PdMembers {
    count: usize,
    elected: usize,
    electing: bool,
    /// Whether the leader's rate limit refuses calls.
    pub(super) overloaded: bool,
}

impl PdMembers {
    /// The index of the member that leads, if one does.
    pub(super) fn leader(&self) -> Option<usize> {
        (!self.electing).then_some(self.elected)
    }

    pub(super) fn depose(&mut self) {
        self.electing = true;
    }

    pub(super) fn elect_next(&mut self) {
        self.elected = (self.elected + 1) % self.count;
        self.electing = false;
    }
}

impl State {
    pub(super) fn new(options: &ClusterOptions) -> Self {
        let clock = Clock::default();
        // As in PD: the time of the bootstrap, then random bits.
        let cluster_id = clock.unix_time().as_secs() << 32 | u64::from(fastrand::u32(..));
        let regions = Regions::new(options.stores as u64);
        let mut pd_view = PdView::default();
        pd_view.heartbeat(regions.at(b""));
        Self {
            cluster_id,
            clock,
            mvcc: Mvcc::default(),
            feed: Feed::new(options, cluster_id),
            regions,
            pd_view,
            pd_members: PdMembers { count: options.pd_members, elected: 0, electing: false, overloaded: false },
            safe_points: SafePoints::new(options.gc_semantics),
            refusals: BTreeMap::new(),
            open_transactions: BTreeSet::new(),
            chaos: options.chaos.map(Chaos::new),
        }
    }

    /// Runs one command, which changes a key at most once, and shows its changes to the feed.
    pub(super) fn apply<T>(&mut self, command: impl FnOnce(&mut Mvcc) -> T) -> T {
        let outcome = command(&mut self.mvcc);
        self.feed.publish(self.mvcc.observed());
        outcome
    }

    pub(super) fn advance_resolved_ts(&mut self) {
        let now = self.clock.next();
        self.mvcc.note_read(now);
        self.feed.advance(now, &self.mvcc);
    }

    pub(super) fn unix_seconds(&self) -> i64 {
        i64::try_from(self.clock.unix_time().as_secs()).unwrap_or(i64::MAX)
    }

    pub(super) fn split(&mut self, key: &[u8]) -> bool {
        let Some([left, right]) = self.regions.split(key) else { return false };
        let current_regions = [left, right].iter().filter_map(|&id| Some(self.regions.get(id)?.meta())).collect();
        let mismatch = tiderace_tikv::unstable::proto::errorpb::EpochNotMatch { current_regions };
        self.feed.fail_region(right, &cdcpb::Error { epoch_not_match: Some(mismatch), ..Default::default() });
        self.pd_view.changed(&self.regions, left);
        self.pd_view.changed(&self.regions, right);
        true
    }

    /// Into even parts, since a full one would split again at its next key.
    pub(super) fn split_large_regions(&mut self, limit: NonZeroUsize) {
        let mut cuts = Vec::new();
        for region in self.regions.iter() {
            let keys: Vec<_> = self.mvcc.keys_in(&region.range).collect();
            let parts = keys.len().div_ceil(limit.get());
            cuts.extend((1..parts).map(|part| keys[part * keys.len() / parts].clone()));
        }
        for key in cuts {
            self.split(&key);
        }
    }

    pub(super) fn merge(&mut self, key: &[u8]) -> bool {
        let Some([gone, grown]) = self.regions.merge(key) else { return false };
        self.refusals.remove(&gone);
        self.feed.fail_region(gone, &fault::region_not_found(gone));
        self.fail_subscriptions(key, RegionFault::EpochNotMatch);
        self.pd_view.changed(&self.regions, grown);
        true
    }

    pub(super) fn move_leader(&mut self, key: &[u8]) -> u64 {
        let region = self.regions.move_leader(key);
        self.fail_subscriptions(key, RegionFault::NotLeader);
        self.pd_view.changed(&self.regions, region.id);
        region.leader
    }

    /// Returns how many subscriptions got the error.
    pub(super) fn fail_subscriptions(&mut self, key: &[u8], fault: RegionFault) -> usize {
        let region = self.regions.at(key);
        self.feed.fail_region(region.id, &fault.feed_error(region, self.cluster_id))
    }

    /// Finishes the lock on `key` for its owner, if the owner has finished or is dead at `current_ts`.
    /// Returns whether the key is free now.
    pub(super) fn settle(&mut self, key: &[u8], current_ts: u64) -> bool {
        let Some(lock) = self.mvcc.lock_info(key) else { return true };
        let Some(commit_ts) = self.apply(|mvcc| mvcc.decide(&lock, current_ts)) else {
            return false;
        };
        self.apply(|mvcc| mvcc.resolve(&lock.key, lock.lock_version, commit_ts)).is_ok()
    }

    /// One round of TiDB's GC worker. Returns the safe point reached and the number of versions discarded.
    pub(super) fn collect_garbage(&mut self, target: Ts) -> (Ts, usize) {
        let oldest_open = self.open_transactions.first().map_or(Ts::MAX, |&start_ts| Ts(start_ts).prev());
        let target = target.min(oldest_open).min(Ts(self.clock.next()));
        let now = self.unix_seconds();
        let safe_point = self.safe_points.advance_worker(target, now).safe_point.min(target).0;
        if safe_point <= self.safe_points.collected() {
            return (Ts(self.safe_points.collected()), 0);
        }
        // A secondary lock needs its primary's commit record, which may be among the versions that go.
        for lock in self.mvcc.scan_locks(&KeyRange::default(), safe_point, usize::MAX) {
            self.settle(&lock.key, u64::MAX);
        }
        let reached = self.safe_points.raise_collected(safe_point).unwrap_or_default();
        (Ts(reached), self.mvcc.discard_up_to(reached))
    }
}
