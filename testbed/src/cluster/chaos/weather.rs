//! The faults that come with time.

use std::collections::VecDeque;

use bytes::Bytes;
use tiderace_common::Ts;
use tiderace_tikv::unstable::proto::kvrpcpb::PrewriteRequest;

use super::{ABANDONED_TTL, Chaos, ChaosKind, JUNK, beside};
use crate::cluster::state::State;
use crate::cluster::{Mutation, RegionFault, fault};

/// Each fault with the mean number of ticks between two of its kind. Those that cost a client seconds are rare.
const RATES: [(ChaosKind, u32); 21] = [
    (ChaosKind::Split, 20),
    (ChaosKind::SplitBetweenTables, 30),
    (ChaosKind::Merge, 10),
    (ChaosKind::MergeAcrossTables, 15),
    (ChaosKind::LeaderMove, 20),
    (ChaosKind::RequestError, 20),
    (ChaosKind::DroppedStreams, 80),
    (ChaosKind::Silence, 400),
    (ChaosKind::SlowScan, 30),
    (ChaosKind::ResolvedTsRegression, 50),
    (ChaosKind::Rollback, 5),
    (ChaosKind::AbandonedSecondaries, 400),
    (ChaosKind::AbandonedAsyncCommit, 600),
    (ChaosKind::AbandonedJunk, 600),
    (ChaosKind::HugeMessage, 300),
    (ChaosKind::StalePd, 60),
    (ChaosKind::HoleInPd, 60),
    (ChaosKind::LeaderlessInPd, 80),
    (ChaosKind::PdLeaderChange, 100),
    (ChaosKind::PdOverloaded, 150),
    (ChaosKind::GarbageCollection, 20),
];
const REGION_ERROR_RATE: u32 = 80;

/// How many ticks the passing faults last.
const SHORT_SPELL: u64 = 3;
const SILENCE_SPELL: u64 = 100;
/// How many ticks old a version must be for garbage collection to take it.
const GC_LIFE_TIME: usize = 30;
/// The calm ticks after which a client that was once slow to catch up gets less consideration again.
const FORGIVENESS: u64 = 50;
/// The length of `t` and a table id.
const TABLE_PREFIX: usize = 9;

enum Recovery {
    Heartbeats,
    Scans,
    Election,
    Load,
    Silence,
}

pub(super) struct Weather {
    rng: fastrand::Rng,
    ticks: u64,
    recoveries: Vec<(u64, Recovery)>,
    silent_region: Option<u64>,
    /// A timestamp from each of the last ticks.
    past: VecDeque<u64>,
    /// A fault restarts a scan from its beginning. So that a long one can finish, the ticks for which a client that is
    /// catching up is spared double with every fault that interrupts it.
    patience: u64,
    busy_ticks: u64,
    calm_ticks: u64,
}

impl Weather {
    pub(super) fn new(rng: fastrand::Rng) -> Self {
        Self {
            rng,
            ticks: 0,
            recoveries: Vec::new(),
            silent_region: None,
            past: VecDeque::new(),
            patience: 1,
            busy_ticks: 0,
            calm_ticks: 0,
        }
    }

    fn observe(&mut self, state: &mut State) {
        self.ticks += 1;
        if self.past.len() == GC_LIFE_TIME {
            self.past.pop_front();
        }
        self.past.push_back(state.clock.next());
        (self.busy_ticks, self.calm_ticks) =
            if state.feed.is_busy() { (self.busy_ticks + 1, 0) } else { (0, self.calm_ticks + 1) };
        if self.calm_ticks % FORGIVENESS == FORGIVENESS - 1 {
            self.patience = self.patience.div_ceil(2);
        }
    }

    fn may_interrupt(&mut self) -> bool {
        if self.busy_ticks > self.patience {
            self.patience *= 2;
            self.busy_ticks = 1;
            return true;
        }
        self.busy_ticks == 0
    }

    fn recover_in(&mut self, ticks: u64, recovery: Recovery) {
        self.recoveries.push((self.ticks + ticks, recovery));
    }

    fn recover(&mut self, state: &mut State) {
        for (_, recovery) in self.recoveries.extract_if(.., |(due, _)| *due <= self.ticks) {
            match recovery {
                Recovery::Heartbeats => state.pd_view.resume(&state.regions),
                Recovery::Scans => state.feed.hold_scans(false),
                Recovery::Election => state.pd_members.elect_next(),
                Recovery::Load => state.pd_members.overloaded = false,
                Recovery::Silence => {
                    if let Some(region) = self.silent_region.take() {
                        state.feed.fail_region(region, &fault::region_not_found(region));
                    }
                }
            }
        }
    }
}

pub(in crate::cluster) fn tick(state: &mut State) {
    let Some(mut chaos) = state.chaos.take() else { return };
    chaos.weather.observe(state);
    chaos.weather.recover(state);
    for key in chaos.commits.late.drain(..) {
        // At ts 0 no lock has expired, so this only follows primaries that have finished.
        state.settle(&key, 0);
    }
    let region_errors = RegionFault::RETRYABLE.map(|fault| (ChaosKind::RegionError(fault), REGION_ERROR_RATE));
    for (kind, rate) in RATES.into_iter().chain(region_errors) {
        // The same number of draws in every tick keeps the schedule a function of the seed alone.
        let (due, mut rng) = (chaos.weather.rng.u32(..rate) == 0, chaos.weather.rng.fork());
        if due
            && let Some(key) = rng.choice(&chaos.targets).cloned()
            && (disturb(state, &mut chaos, kind, &key, &mut rng)
                || interrupt(state, &mut chaos.weather, kind, &key, &mut rng))
        {
            chaos.count(kind);
        }
    }
    state.chaos = Some(chaos);
}

/// The faults that leave subscriptions alive. Returns whether one is to be counted now.
fn disturb(state: &mut State, chaos: &mut Chaos, kind: ChaosKind, key: &Bytes, rng: &mut fastrand::Rng) -> bool {
    let weather = &mut chaos.weather;
    // Junk on a real key is a write conflict, and a long transaction would never get through between two.
    let primary = if state.open_transactions.is_empty() { key.clone() } else { beside(key, 3) };
    match kind {
        ChaosKind::RequestError => {
            state.refusals.extend(rng.choice(RegionFault::RETRYABLE).map(|fault| (state.regions.at(key).id, fault)));
            return true;
        }
        ChaosKind::PdLeaderChange if state.pd_members.leader().is_some() => {
            state.pd_members.depose();
            weather.recover_in(SHORT_SPELL, Recovery::Election);
            return true;
        }
        ChaosKind::PdOverloaded if !state.pd_members.overloaded => {
            state.pd_members.overloaded = true;
            weather.recover_in(SHORT_SPELL, Recovery::Load);
            return true;
        }
        // Until a client holds a safe point, it may still be about to start from any timestamp.
        ChaosKind::GarbageCollection
            if state.safe_points.entries().count() > 1 && weather.past.len() == GC_LIFE_TIME =>
        {
            return state.collect_garbage(Ts(weather.past[0])).1 > 0;
        }
        ChaosKind::Rollback => {
            return write_junk(state, [primary, beside(key, 1)], JUNK.into(), true);
        }
        ChaosKind::AbandonedJunk => {
            return write_junk(state, [primary, beside(key, 2)], JUNK.into(), false);
        }
        ChaosKind::HugeMessage if !state.feed.is_busy() && state.feed.is_watched(key) => {
            let keys = (100..200).map(|number| beside(key, number));
            return write_junk(state, keys, vec![0xEE; 1 << 20].into(), true);
        }
        ChaosKind::ResolvedTsRegression => state.feed.regress_next_round(),
        ChaosKind::AbandonedSecondaries => chaos.commits.abandon_secondaries = true,
        ChaosKind::AbandonedAsyncCommit => chaos.commits.abandon_async = true,
        _ => {}
    }
    false
}

/// The faults after which a client has to subscribe again. Returns whether one happened.
fn interrupt(state: &mut State, weather: &mut Weather, kind: ChaosKind, key: &Bytes, rng: &mut fastrand::Rng) -> bool {
    let region = state.regions.at(key).clone();
    let cut = if rng.bool() { &key[..rng.usize(..=key.len())] } else { key };
    let table_start = key.starts_with(b"t").then(|| &key[..key.len().min(TABLE_PREFIX)]);
    // An error would end the silence.
    let allowed = |weather: &mut Weather| weather.silent_region != Some(region.id) && weather.may_interrupt();
    match kind {
        ChaosKind::Split => allowed(weather) && state.split(cut),
        ChaosKind::Merge => allowed(weather) && state.merge(key),
        ChaosKind::SplitBetweenTables => table_start.is_some_and(|start| allowed(weather) && state.split(start)),
        ChaosKind::MergeAcrossTables => {
            table_start == Some(&region.range.start[..]) && allowed(weather) && state.merge(key)
        }
        ChaosKind::LeaderMove => allowed(weather) && state.move_leader(key) != region.leader,
        ChaosKind::RegionError(fault) => allowed(weather) && state.fail_subscriptions(key, fault) > 0,
        ChaosKind::DroppedStreams => allowed(weather) && state.feed.drop_streams(region.leader) > 0,
        ChaosKind::Silence if weather.silent_region.is_none() && allowed(weather) => {
            weather.silent_region = Some(region.id);
            weather.recover_in(SILENCE_SPELL, Recovery::Silence);
            state.feed.silence(region.id) > 0
        }
        ChaosKind::SlowScan if allowed(weather) => {
            state.feed.hold_scans(true);
            weather.recover_in(SHORT_SPELL, Recovery::Scans);
            state.fail_subscriptions(key, RegionFault::RegionNotFound) > 0
        }
        ChaosKind::StalePd | ChaosKind::HoleInPd | ChaosKind::LeaderlessInPd if allowed(weather) => {
            state.pd_view.pause();
            weather.recover_in(SHORT_SPELL, Recovery::Heartbeats);
            mislead_pd(state, kind, key)
        }
        _ => false,
    }
}

fn mislead_pd(state: &mut State, kind: ChaosKind, key: &[u8]) -> bool {
    if kind == ChaosKind::LeaderlessInPd {
        state.pd_view.forget_leader(state.regions.at(key).id);
        state.fail_subscriptions(key, RegionFault::NotLeaderWithoutHint);
        return true;
    }
    let split = state.split(key);
    if kind == ChaosKind::HoleInPd {
        state.pd_view.heartbeat(state.regions.at(key));
    } else {
        state.move_leader(key);
    }
    split
}

/// Prewrites a transaction that never commits. Returns false if a key was taken.
fn write_junk(state: &mut State, keys: impl IntoIterator<Item = Bytes>, value: Bytes, roll_back: bool) -> bool {
    let keys: Vec<_> = keys.into_iter().collect();
    let request = PrewriteRequest {
        mutations: keys.iter().map(|key| Mutation::put(key.clone(), value.clone()).to_wire()).collect(),
        primary_lock: keys[0].clone(),
        start_version: state.clock.next(),
        lock_ttl: ABANDONED_TTL.as_millis() as u64,
        ..Default::default()
    };
    state.apply(|mvcc| mvcc.prewrite(&request, 0)).errors.is_empty()
        && (!roll_back || state.apply(|mvcc| mvcc.rollback(&keys, request.start_version)).is_ok())
}
