//! A node's life under one lease: standing for election, and taking and leaving seats.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tiderace_common::{ChangefeedId, Condition, Error, Revision, Write};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use super::checkpoints::{SAVES_DEPTH, Save, serve_saves};
use super::coordinator::coordinate;
use super::keys::Key;
use super::lease::Lease;
use super::member::Shared;
use super::roster::Roster;
use super::store::{Step, UPDATES_DEPTH, Update, follow};
use super::tenancy::Tenancy;
use super::{Liveness, NodeInfo};

const TICK: Duration = Duration::from_millis(500);
/// How long a node that stops waits for its work to be moved, and then for the rest to end.
const HANDOVER: Duration = Duration::from_secs(13);

pub(super) enum SessionEnd {
    Left,
    Lost(&'static str),
    /// A node of TiCDC's has become the owner, or a value is in a newer format.
    Refused(Error),
}

pub(super) struct Session {
    shared: Arc<Shared>,
    lease: Arc<Lease>,
    saves: mpsc::Sender<Save>,
    /// Kept until the task has ended and the seat has gone, so that no seat is served twice.
    tenancies: BTreeMap<ChangefeedId, Arc<Tenancy>>,
    running: BTreeSet<ChangefeedId>,
    tasks: JoinSet<ChangefeedId>,
    /// With the revision of the candidacy that it runs under.
    coordinator: Option<(Revision, JoinSet<Error>)>,
    stopping_since: Option<Instant>,
    is_leaving_all: bool,
}

impl Session {
    pub(super) async fn run(shared: &Arc<Shared>, lease: &Arc<Lease>, stop: &CancellationToken) -> SessionEnd {
        let (store, keys) = (&*shared.directory.store, &shared.directory.keys);
        let [(node_updates, nodes), (seat_updates, seats)] = [UPDATES_DEPTH; 2].map(mpsc::channel);
        let (saves, queue) = mpsc::channel(SAVES_DEPTH);
        let (tenancies, running, tasks, coordinator, stopping_since, is_leaving_all) = Default::default();
        let (shared, lease) = (shared.clone(), lease.clone());
        let mut session = Self {
            shared,
            lease: lease.clone(),
            saves,
            tenancies,
            running,
            tasks,
            coordinator,
            stopping_since,
            is_leaving_all,
        };
        let end = tokio::select! {
            biased;
            () = lease.keep(store) => SessionEnd::Lost("its lease could not be renewed in time"),
            refusal = follow(store, keys, &keys.meta, &node_updates) => SessionEnd::Refused(refusal),
            refusal = follow(store, keys, &keys.seats, &seat_updates) => SessionEnd::Refused(refusal),
            never = serve_saves(store, queue) => match never {},
            end = session.serve(nodes, seats, stop) => end,
        };
        lease.give_up();
        session.coordinator = None;
        session.tasks.shutdown().await;
        end
    }

    async fn serve(
        &mut self,
        mut nodes: mpsc::Receiver<Update>,
        mut seats: mpsc::Receiver<Update>,
        stop: &CancellationToken,
    ) -> SessionEnd {
        let Some(first) = stop.run_until_cancelled(nodes.recv()).await.flatten() else { return SessionEnd::Left };
        self.handle_nodes(first);
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_due = true;
        loop {
            if let Some(end) = self.end() {
                return end;
            }
            self.follow_election();
            // What fails is tried again at the next tick.
            if let Some(step) = std::mem::take(&mut is_due).then(|| self.own_step()).flatten() {
                _ = step.commit(&*self.shared.directory.store).await;
            }
            tokio::select! {
                biased;
                () = stop.cancelled(), if self.stopping_since.is_none() => {
                    (*self.shared.liveness.lock(), self.stopping_since) = (Liveness::Stopping, Some(Instant::now()));
                    is_due = true;
                }
                Some(update) = nodes.recv() => {
                    self.handle_nodes(update);
                    is_due = true;
                }
                Some(ended) = self.tasks.join_next() => {
                    let Ok(changefeed) = ended else { return SessionEnd::Lost("one of its tasks has crashed") };
                    self.running.remove(&changefeed);
                    self.reconcile(&self.shared.clone().roster.lock(), &changefeed);
                }
                _ = ticks.tick() => is_due = true,
                Some(update) = seats.recv() => self.handle_seats(update),
            }
        }
    }

    fn end(&mut self) -> Option<SessionEnd> {
        let shared = self.shared.clone();
        let roster = shared.roster.lock();
        if roster.nodes.get(&shared.node.id).is_none_or(|node| node.lease != Some(self.lease.id)) {
            return Some(SessionEnd::Lost("its key has gone from etcd"));
        }
        let owner = roster.coordinator().and_then(|(_, candidate)| roster.nodes.get(&candidate.value));
        if let Some(owner) = owner.filter(|owner| owner.value.liveness.is_none()) {
            return Some(SessionEnd::Refused(owner.value.refusal()));
        }
        if let Some(ended) = self.coordinator.as_mut().and_then(|(_, task)| task.try_join_next()) {
            return Some(ended.map_or(SessionEnd::Lost("its coordinator has crashed"), SessionEnd::Refused));
        }
        let waited = self.stopping_since?.elapsed();
        let is_alone = || roster.open_nodes().all(|node| node.value.id == shared.node.id);
        if !self.is_leaving_all && (waited >= HANDOVER || is_alone()) {
            self.is_leaving_all = true;
            self.tenancies.values().for_each(|tenancy| tenancy.leave.cancel());
        }
        // Until the others know that it stops, they may seat it. Such a seat goes with the lease, at the price of a term.
        let is_known = roster.nodes.get(&shared.node.id)?.value.liveness == Some(Liveness::Stopping);
        let is_idle = self.running.is_empty() && (self.is_leaving_all || is_known && self.tenancies.is_empty());
        (is_idle || waited >= 2 * HANDOVER).then_some(SessionEnd::Left)
    }

    /// The next change that this node has to make to its own keys.
    fn own_step(&self) -> Option<Step> {
        let (Shared { node, directory, .. }, roster) = (&*self.shared, self.shared.roster.lock());
        let (stored, liveness) = (roster.nodes.get(&node.id)?, Some(*self.shared.liveness.lock()));
        if stored.value.liveness < liveness {
            let (key, node) = (directory.keys.node(&node.id), NodeInfo { liveness, ..node.clone() });
            return Some(Step::default().when(Condition::Created(key.clone(), stored.created)).put(
                key,
                &node,
                stored.lease,
            ));
        }
        let key = directory.keys.candidacy(self.lease.id);
        match (roster.candidates.get(&key), roster.is_open(&node.id)) {
            (None, true) => {
                let stand = Write::Put(key.clone(), Bytes::from(node.id.to_string()), stored.lease);
                Some(Step { conditions: vec![Condition::Created(key, Revision(0))], writes: vec![stand] })
            }
            (Some(own), false) => Some(Step::default().when(Condition::Created(key.clone(), own.created)).delete(key)),
            _ => None,
        }
    }

    fn follow_election(&mut self) {
        let key = self.shared.directory.keys.candidacy(self.lease.id);
        let won = self.shared.roster.lock().coordinator().filter(|(first, _)| **first == key).map(|(_, it)| it.created);
        if won != self.coordinator.as_ref().map(|(revision, _)| *revision) {
            tracing::info!("this node is {} the coordinator", if won.is_some() { "now" } else { "no longer" });
            self.coordinator = won.map(|revision| {
                let mut task = JoinSet::new();
                task.spawn(coordinate(self.shared.clone(), Condition::Created(key, revision)));
                (revision, task)
            });
        }
    }

    fn handle_nodes(&mut self, update: Update) {
        let (shared, mut roster) = (&self.shared, self.shared.roster.lock());
        for (key, _) in roster.apply(&shared.directory.keys, update) {
            let Key::Node(id) = key else { continue };
            match roster.nodes.get(&id).map(|node| (&node.value, node.value.liveness)) {
                Some((node, None)) => tracing::error!("{}", node.refusal()),
                Some((_, Some(liveness))) if id == shared.node.id => {
                    let mut own = shared.liveness.lock();
                    *own = liveness.max(*own);
                }
                _ => {}
            }
        }
        let nodes: Vec<_> = roster.nodes.values().map(|node| node.value.clone()).collect();
        drop(roster);
        shared.host.meet(&nodes);
    }

    fn handle_seats(&mut self, update: Update) {
        let shared = self.shared.clone();
        let mut roster = shared.roster.lock();
        roster.revision = update.0;
        let changed = roster.apply(&shared.directory.keys, update).into_iter();
        let changed =
            changed.filter_map(|(key, _)| if let Key::Seat(changefeed, _) = key { Some(changefeed) } else { None });
        changed.collect::<BTreeSet<_>>().iter().for_each(|changefeed| self.reconcile(&roster, changefeed));
    }

    /// Brings what runs here in line with this node's seat for the changefeed.
    fn reconcile(&mut self, roster: &Roster, changefeed: &ChangefeedId) {
        let seat = roster.seat(changefeed, &self.shared.node.id).filter(|seat| seat.lease == Some(self.lease.id));
        let home = roster.home(changefeed).filter(|(_, home)| seat.is_none_or(|it| it.value.epoch == home.value.epoch));
        let term_goes_on = home.is_some_and(|(_, home)| !home.value.must_leave && home.value.ending.is_none());
        let may_stay = term_goes_on && !self.is_leaving_all && seat.is_some_and(|seat| !seat.value.must_leave);
        let mut served = self.shared.served.lock();
        if roster.home(changefeed).is_none() {
            served.remove(changefeed);
        }
        if let Some(tenancy) = self.tenancies.get(changefeed) {
            let stands = tenancy.seat(roster).is_some();
            if !stands || !may_stay {
                tenancy.leave.cancel();
            }
            if stands || self.running.contains(changefeed) {
                return;
            }
            self.tenancies.remove(changefeed);
        }
        let Some(seat) = seat else { return };
        let tenancy = Arc::new(Tenancy {
            shared: self.shared.clone(),
            lease: self.lease.clone(),
            saves: self.saves.clone(),
            changefeed: changefeed.clone(),
            epoch: seat.value.epoch,
            revision: seat.created,
            leave: CancellationToken::new(),
        });
        if served.insert(changefeed.clone(), tenancy.epoch) == Some(tenancy.epoch) || !may_stay {
            tenancy.leave.cancel();
        }
        let (serving, is_home, home) = (tenancy.clone(), seat.value.is_home, home.map(|(node, _)| node.clone()));
        self.tasks.spawn(async move {
            if is_home {
                serving.serve_as_home().await
            } else {
                serving.serve_as_guest(home).await
            }
            serving.changefeed.clone()
        });
        self.running.insert(changefeed.clone());
        self.tenancies.insert(changefeed.clone(), tenancy);
    }
}
