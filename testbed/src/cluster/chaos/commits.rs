//! The choice of how each transaction commits.

use bytes::Bytes;

use super::ChaosKind;
use crate::cluster::Mutation;
use crate::cluster::state::State;

/// TiDB's limits for async commit and 1PC.
const FAST_PATH_KEYS: usize = 256;
const FAST_PATH_KEY_BYTES: usize = 4 << 10;
const ONE_PHASE_BYTES: usize = 16 << 10;
const TARGETS: usize = 64;
/// The most locks that wait for the next tick to commit them.
const LATE_KEYS: usize = 4096;
/// Keys of tables with an id below 2^40. Writes elsewhere may be DDL, which never shares a commit ts.
const USER_TABLES: &[u8] = b"t\x80\0\0";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::cluster) enum Protocol {
    #[default]
    TwoPhase,
    Heartbeat,
    LockOnly,
    Pessimistic,
    Pipelined,
    OnePhase,
    Async {
        min_commit_ts: u64,
    },
}

/// What becomes of the locks once the transaction is past its commit point.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::cluster) enum Ending {
    #[default]
    Finish,
    Late,
    Abandon,
}

#[derive(Default)]
pub(in crate::cluster) struct Plan {
    pub(in crate::cluster) protocol: Protocol,
    pub(in crate::cluster) ending: Ending,
    /// Taken ahead of time, for a commit ts that was too.
    pub(in crate::cluster) start_ts: Option<u64>,
    shares_commit_ts: bool,
    twin: Option<Twin>,
}

/// The timestamps of a transaction that ran alongside the last one, for the next to take on.
#[derive(Clone, Copy)]
struct Twin {
    start_ts: u64,
    commit_ts: u64,
}

pub(super) struct Commits {
    rng: fastrand::Rng,
    twin: Option<Twin>,
    /// Set by a tick, so that these costly faults come by time and not by load.
    pub(super) abandon_secondaries: bool,
    pub(super) abandon_async: bool,
    pub(super) late: Vec<Bytes>,
}

impl Commits {
    pub(super) fn new(rng: fastrand::Rng) -> Self {
        Self { rng, twin: None, abandon_secondaries: false, abandon_async: false, late: Vec::new() }
    }
}

/// `mutations` are sorted and not empty.
pub(in crate::cluster) fn plan(state: &mut State, mutations: &[Mutation], source: u64) -> Plan {
    let mut plan = Plan::default();
    let State { chaos: Some(chaos), clock, mvcc, regions, .. } = state else { return plan };
    let commits = &mut chaos.commits;
    let keys = || mutations.iter().map(|mutation| &mutation.key);
    let small = mutations.len() <= FAST_PATH_KEYS && keys().map(Bytes::len).sum::<usize>() <= FAST_PATH_KEY_BYTES;
    let may_share = small && source == 0 && keys().all(|key| key.starts_with(USER_TABLES));

    // Once anyone has taken a later timestamp, a commit at the twin's would lie in their past.
    if let Some(twin) = commits.twin.take()
        && may_share
        && clock.last() == twin.commit_ts
        && keys().all(|key| mvcc.untouched_since(key, twin.start_ts))
    {
        plan.shares_commit_ts = mvcc.max_ts() < twin.commit_ts;
        plan.start_ts = Some(twin.start_ts);
        plan.protocol = Protocol::Async { min_commit_ts: twin.commit_ts };
        return plan;
    }

    let roll = commits.rng.u8(..16);
    if small && (roll < 4 || commits.abandon_async) {
        plan.start_ts = Some(clock.next());
        let twin = Twin { start_ts: clock.next(), commit_ts: clock.next() };
        plan.protocol = Protocol::Async { min_commit_ts: twin.commit_ts };
        plan.twin = may_share.then_some(twin);
        if std::mem::take(&mut commits.abandon_async) {
            plan.ending = Ending::Abandon;
        }
        return plan;
    }
    if mutations.len() > 1 && mutations.len() <= FAST_PATH_KEYS && std::mem::take(&mut commits.abandon_secondaries) {
        plan.ending = Ending::Abandon;
        return plan;
    }
    let one_batch = || {
        let region = regions.at(&mutations[0].key);
        keys().all(|key| region.range.contains(key))
            && mutations.iter().map(Mutation::size).sum::<usize>() <= ONE_PHASE_BYTES
    };
    plan.protocol = match roll {
        4..=6 if small && one_batch() => Protocol::OnePhase,
        7 => Protocol::Pipelined,
        8 | 9 => Protocol::Pessimistic,
        10 => Protocol::Heartbeat,
        11 => Protocol::LockOnly,
        _ => Protocol::TwoPhase,
    };
    let has_secondaries = plan.protocol != Protocol::OnePhase && mutations.len() > 1;
    if has_secondaries && commits.late.len() + mutations.len() <= LATE_KEYS && commits.rng.u8(..4) == 0 {
        plan.ending = Ending::Late;
    }
    plan
}

/// Takes note of a plan that went through.
pub(in crate::cluster) fn committed(state: &mut State, plan: &Plan, mutations: &[Mutation]) {
    let Some(chaos) = &mut state.chaos else { return };
    chaos.commits.twin = plan.twin;
    if chaos.targets.len() == TARGETS {
        chaos.targets.pop_front();
    }
    chaos.targets.extend(chaos.commits.rng.choice(mutations).map(|mutation| mutation.key.clone()));
    if plan.ending == Ending::Late {
        chaos.commits.late.extend(mutations.iter().map(|mutation| mutation.key.clone()));
        if plan.protocol == Protocol::LockOnly {
            chaos.commits.late.push(super::beside(&mutations[0].key, 0));
        }
    }
    let protocol = match plan.protocol {
        Protocol::TwoPhase => None,
        Protocol::Heartbeat => Some(ChaosKind::DuplicatePrewrite),
        Protocol::LockOnly => Some(ChaosKind::LockOnlyKey),
        Protocol::Pessimistic => Some(ChaosKind::PessimisticLocks),
        Protocol::Pipelined => Some(ChaosKind::PipelinedDml),
        Protocol::OnePhase => Some(ChaosKind::OnePhaseCommit),
        Protocol::Async { .. } => Some(ChaosKind::AsyncCommit),
    };
    let ending = match (plan.ending, plan.protocol) {
        (Ending::Finish, _) => None,
        (Ending::Late, _) => Some(ChaosKind::LateSecondaries),
        (Ending::Abandon, Protocol::Async { .. }) => Some(ChaosKind::AbandonedAsyncCommit),
        (Ending::Abandon, _) => Some(ChaosKind::AbandonedSecondaries),
    };
    let shared = plan.shares_commit_ts.then_some(ChaosKind::EqualCommitTs);
    [protocol, ending, shared].into_iter().flatten().for_each(|kind| chaos.count(kind));
}
