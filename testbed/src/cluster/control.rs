//! What an operator, or bad luck, does to a cluster. A region is named by any raw key in it.

use std::collections::BTreeMap;
use std::time::Duration;

use tiderace_common::Ts;

use super::{ChaosKind, Cluster, RegionFault, RegionInfo, ServiceSafePoint};

/// Regions.
impl Cluster {
    /// The region that holds `key`.
    pub fn region_at(&self, key: impl AsRef<[u8]>) -> RegionInfo {
        self.state().regions.at(key.as_ref()).clone()
    }

    /// Every region, in key order.
    pub fn regions(&self) -> Vec<RegionInfo> {
        self.state().regions.iter().cloned().collect()
    }

    /// Makes `key` the first key of a region. The right half keeps the id; the left is new and may lead elsewhere.
    pub fn split_at(&self, key: impl AsRef<[u8]>) {
        self.state().split(key.as_ref());
    }

    /// Merges the region into its left neighbour, which undoes `split_at(key)`; the first region goes into the second.
    /// Returns false if there is only one.
    pub fn merge_at(&self, key: impl AsRef<[u8]>) -> bool {
        self.state().merge(key.as_ref())
    }

    /// Hands the region to the next store, and returns that store's id.
    pub fn move_leader(&self, key: impl AsRef<[u8]>) -> u64 {
        self.state().move_leader(key.as_ref())
    }

    /// Answers the region's next key-value request with `fault`.
    pub fn fail_next_request(&self, key: impl AsRef<[u8]>, fault: RegionFault) {
        let mut state = self.state();
        let region = state.regions.at(key.as_ref()).id;
        state.refusals.insert(region, fault);
    }
}

/// The change feed.
impl Cluster {
    /// Sends `fault` to the region's subscriptions, and returns how many there were.
    pub fn fail_subscriptions(&self, key: impl AsRef<[u8]>, fault: RegionFault) -> usize {
        self.state().fail_subscriptions(key.as_ref(), fault)
    }

    /// Stops live rows and resolved timestamps for the region's present subscriptions, for good and without an error.
    /// They stay registered, and later subscriptions work. Returns how many there were.
    pub fn silence(&self, key: impl AsRef<[u8]>) -> usize {
        let mut state = self.state();
        let region = state.regions.at(key.as_ref()).id;
        state.feed.silence(region)
    }

    /// Breaks the change feed streams of a store, losing what they had queued. Returns how many there were.
    pub fn drop_streams(&self, store: u64) -> usize {
        self.state().feed.drop_streams(store)
    }

    /// While held, incremental scans take their snapshot but send nothing, so that live rows overtake them.
    pub fn hold_scans(&self, held: bool) {
        self.state().feed.hold_scans(held);
    }

    /// The number of subscriptions on all stores, initialized or not.
    pub fn subscriptions(&self) -> usize {
        self.state().feed.subscriptions()
    }

    /// Sends a round of resolved timestamps now.
    pub fn advance_resolved_ts(&self) {
        self.state().advance_resolved_ts();
    }

    /// Makes the next round of resolved timestamps lower than the last.
    pub fn regress_resolved_ts(&self) {
        self.state().feed.regress_next_round();
    }
}

/// PD.
impl Cluster {
    /// The URLs of all members.
    pub fn pd_urls(&self) -> &[String] {
        &self.shared.pd_urls
    }

    /// Leaves PD without a leader until [`change_pd_leader`](Self::change_pd_leader).
    pub fn depose_pd_leader(&self) {
        self.state().pd_members.depose();
    }

    /// Makes the next member the leader.
    pub fn change_pd_leader(&self) {
        self.state().pd_members.elect_next();
    }

    /// Keeps splits, merges and leader moves from PD, whose answers go stale.
    pub fn pause_heartbeats(&self) {
        self.state().pd_view.pause();
    }

    /// Tells PD of this one region. After a split that PD has not heard of, that leaves a hole for the other half.
    pub fn heartbeat(&self, key: impl AsRef<[u8]>) {
        let state = &mut *self.state();
        state.pd_view.heartbeat(state.regions.at(key.as_ref()));
    }

    /// Pauses heartbeats, and has PD know no leader of the region until they resume.
    pub fn forget_leader(&self, key: impl AsRef<[u8]>) {
        let state = &mut *self.state();
        state.pd_view.forget_leader(state.regions.at(key.as_ref()).id);
    }

    /// Brings PD up to date.
    pub fn resume_heartbeats(&self) {
        let state = &mut *self.state();
        state.pd_view.resume(&state.regions);
    }

    /// Moves PD's clock ahead, which ages locks and service safe points.
    pub fn advance_clock(&self, by: Duration) {
        self.state().clock.jump(by);
    }

    /// Collects garbage up to `target` as TiDB does, as far as service safe points and open transactions allow:
    /// resolves older locks, then discards versions. Returns the GC safe point.
    pub fn advance_gc(&self, target: Ts) -> Ts {
        self.state().collect_garbage(target).0
    }

    /// The stored service safe points: `gc_worker` first, then the others by id.
    pub fn service_safe_points(&self) -> Vec<ServiceSafePoint> {
        self.state().safe_points.entries().cloned().collect()
    }

    /// How often the hostile mode has done each thing, zeros included. Empty without it.
    pub fn chaos_counts(&self) -> BTreeMap<ChaosKind, u64> {
        let state = self.state();
        state.chaos.as_ref().map(|chaos| chaos.counts(state.feed.oddities())).unwrap_or_default()
    }
}
