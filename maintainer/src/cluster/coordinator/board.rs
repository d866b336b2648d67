//! The coordinator's decisions, as a state machine with no I/O and no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{ChangefeedId, Condition, Entry, KEYSPACE, MaintainerEpoch, NodeId, Revision, Ts};
use tokio::time::Instant;

use super::life::{Life, Moment};
use crate::cluster::keys::{FeedName, Key, Keys};
use crate::cluster::record::{Document, Status, document};
use crate::cluster::roster::{Roster, Seat};
use crate::cluster::store::{Step, Update};
use crate::cluster::{ChangefeedInfo, MemberOptions, Record, State};

/// The maintainers that are moved at once for balance. Each move restarts its changefeed.
const MOVES_AT_ONCE: usize = 256;
/// How long the load may be uneven among the same nodes, as it is while an operator pauses and resumes changefeeds.
const TOLERANCE: Duration = Duration::from_secs(60);

pub(super) struct Board {
    keys: Arc<Keys>,
    pub(super) options: MemberOptions,
    roster: Roster,
    pub(super) feeds: BTreeMap<FeedName, Feed>,
    statuses: BTreeMap<FeedName, Document<Status>>,
    /// The changefeeds for which a step may be due.
    pub(super) stale: BTreeSet<FeedName>,
    /// Those of them whose maintainers are to make room.
    evicted: BTreeSet<ChangefeedId>,
    /// From when maintainers are moved for balance. `None` while the load is even.
    balance_at: Option<Instant>,
    /// The changefeeds that may hold GC under a service of their own.
    pub(super) passing_holds: BTreeSet<ChangefeedId>,
    /// PD's time, and when it was read.
    pub(super) clock: Option<(Ts, Instant)>,
}

pub(super) struct Feed {
    info: Document<ChangefeedInfo>,
    pub record: Record,
    pub life: Life,
}

/// The maintainers on each open node.
type Loads = BTreeMap<NodeId, Vec<ChangefeedId>>;

impl Board {
    pub(super) fn new(keys: Arc<Keys>, options: MemberOptions) -> Self {
        let (roster, feeds, statuses, stale, evicted, balance_at, passing_holds, clock) = Default::default();
        Self { keys, options, roster, feeds, statuses, stale, evicted, balance_at, passing_holds, clock }
    }

    pub(super) fn revision(&self) -> Revision {
        self.roster.revision
    }

    pub(super) fn has_work(&self) -> bool {
        !self.stale.is_empty()
    }

    pub(super) fn handle_update(&mut self, update: Update, now: Instant) {
        self.roster.revision = update.0;
        let mut has_new_nodes = false;
        for (key, entry) in self.roster.apply(&self.keys, update) {
            match key {
                Key::Node(_) => has_new_nodes = true,
                Key::Seat(changefeed, _) => _ = self.stale.insert((&changefeed).into()),
                Key::Info(name) => self.handle_info(name, entry, now),
                Key::Status(name) => self.handle_status(name, entry, now),
                Key::Candidacy(_) => {}
            }
        }
        if has_new_nodes {
            self.balance_at = Some(now);
            self.handle_tick(now);
        }
    }

    /// Looks at every changefeed again, since a pause may be over or a step may have failed.
    pub(super) fn handle_tick(&mut self, now: Instant) {
        self.stale.extend(self.feeds.keys().cloned());
        // A maintainer that is on its way is not counted anywhere, so nothing is evicted until all have arrived.
        let is_leaving = |seat: &Seat| seat.must_leave || seat.ending.is_some();
        let is_on_its_way = |feed: &Feed| match self.roster.home(&feed.record.id) {
            Some((node, seat)) => is_leaving(&seat.value) || !self.roster.is_open(node),
            None => feed.record.info.state == State::Normal,
        };
        if self.feeds.values().any(is_on_its_way) {
            return;
        }
        let mut loads: Vec<_> = self.loads().into_values().map(|feeds| (feeds.len(), feeds)).collect();
        let counts = || loads.iter().map(|(count, _)| *count);
        let is_uneven = counts().max() > counts().min().map(|fewest| fewest + 1);
        self.balance_at = is_uneven.then(|| self.balance_at.unwrap_or(now + TOLERANCE));
        while self.balance_at.is_some_and(|at| at <= now) && self.evicted.len() < MOVES_AT_ONCE {
            loads.sort_by_key(|(count, _)| *count);
            let [(fewest, _), .., (most, feeds)] = &mut loads[..] else { return };
            if *most <= *fewest + 1 {
                return;
            }
            (*fewest, *most) = (*fewest + 1, *most - 1);
            self.evicted.extend(feeds.pop());
        }
    }

    pub(super) fn poll_steps(&mut self, now: Instant) -> Vec<Step> {
        let (mut loads, evicted) = (None, std::mem::take(&mut self.evicted));
        let stale = std::mem::take(&mut self.stale).into_iter();
        stale.filter_map(|name| self.step(&name, evicted.contains(&name.id), &mut loads, now)).collect()
    }

    fn handle_info(&mut self, name: FeedName, entry: Option<Entry>, now: Instant) {
        let before = self.feeds.remove(&name);
        let Some(entry) = entry else { return };
        let info = document(&entry);
        let record = Record::new(&name, info.clone(), self.statuses.get(&name).cloned());
        // Terms add to the epoch's logical part. Only creating and resuming set its time.
        let began = |record: &Record| Ts(record.info.epoch.0).physical_ms();
        let before = before.filter(|before| began(&before.record) == began(&record));
        if before.is_none() {
            self.passing_holds.insert(name.id.clone());
        }
        let mut life = before.filter(|it| it.record.info.state.runs()).map_or_else(|| Life::new(now), |it| it.life);
        life.lost_to_gc = None;
        self.feeds.insert(name.clone(), Feed { info, record, life });
        self.stale.insert(name);
    }

    fn handle_status(&mut self, name: FeedName, entry: Option<Entry>, now: Instant) {
        let status = entry.as_ref().map(document);
        if let Some(Feed { info, record, life }) = self.feeds.get_mut(&name) {
            let (checkpoint, copied_at, state) = (record.checkpoint, record.copied_at(), record.info.state);
            match &status {
                Some((Ok(status), revision)) if record.is_readable => record.take_status(status, *revision),
                _ => *record = Record::new(&name, info.clone(), status.clone()),
            }
            life.lost_to_gc = None;
            // The first status that it reads says where the checkpoint stands, not that it has moved.
            if (record.checkpoint > checkpoint || record.copied_at() > copied_at) && self.statuses.contains_key(&name) {
                life.handle_progress(now);
            }
            if (state, record.info.state) != (State::Normal, State::Normal) {
                self.stale.insert(name.clone());
            }
        }
        match status {
            Some(status) => self.statuses.insert(name, status),
            None => self.statuses.remove(&name),
        };
    }

    fn step(&mut self, name: &FeedName, is_evicted: bool, loads: &mut Option<Loads>, now: Instant) -> Option<Step> {
        let is_ours = &*name.keyspace == KEYSPACE;
        let home = self.roster.home(&name.id).filter(|_| is_ours).map(|(node, seat)| (node.clone(), seat.clone()));
        let is_vacant = !is_ours || !self.roster.seats.contains_key(&name.id);
        let address = home.as_ref().and_then(|(node, _)| self.roster.nodes.get(node)).map(|node| &*node.value.address);
        let moment = Moment { now, time: self.time(now), address: address.unwrap_or(""), options: &self.options };
        let (seat, mut step) = (home.as_ref().map(|(_, seat)| seat), Step::default());
        let feed = self.feeds.get_mut(name);
        let mut info = feed.and_then(|feed| feed.life.judge(&feed.record, seat, is_vacant, &moment));
        let feed = self.feeds.get(name);
        let state = info.as_ref().or(feed.map(|feed| &feed.record.info)).map(|info| info.state);

        if let Some((node, seat)) = &home {
            let key = self.keys.seat(&name.id, node);
            let has_to_move = is_evicted || !self.roster.is_open(node) && self.roster.open_nodes().next().is_some();
            if seat.value.ending.is_some() {
                step = step.delete(key.clone());
            } else if !seat.value.must_leave && (has_to_move || !state.is_some_and(State::runs)) {
                step = step.put(key.clone(), &Seat { must_leave: true, ..seat.value.clone() }, seat.lease);
            }
            step = step.when(Condition::Modified(key, seat.modified));
        }
        let Some(Feed { record, life, .. }) = feed else { return (!step.writes.is_empty()).then_some(step) };
        let (info_key, status_key) = (self.keys.info(name), self.keys.status(name));
        if is_vacant && state == Some(State::Removed) {
            step = step.when(Condition::Empty(self.keys.seats_of(&name.id))).delete(info_key.clone());
            step = step.when(Condition::Modified(status_key.clone(), record.status_revision)).delete(status_key);
        } else if is_vacant && state.is_some_and(State::runs) && life.may_start(now) {
            let loads = loads.get_or_insert_with(|| self.loads());
            if let Some((node, feeds)) = loads.iter_mut().min_by_key(|(_, feeds)| feeds.len()) {
                feeds.push(name.id.clone());
                let info = info.get_or_insert_with(|| record.info.clone());
                info.epoch = MaintainerEpoch(info.epoch.0.saturating_add(1));
                let (seat, lease) =
                    (Seat { epoch: info.epoch, is_home: true, ..Seat::default() }, self.roster.nodes[node].lease);
                step = step.when(Condition::Empty(self.keys.seats_of(&name.id)));
                step = step.put(self.keys.seat(&name.id, node), &seat, lease);
            }
        } else if life.lost_to_gc.is_some() {
            // The verdict is on that checkpoint.
            step = step.when(Condition::Modified(status_key, record.status_revision));
        }
        if let Some(info) = info {
            step = step.put(info_key.clone(), &info, None);
        }
        (!step.writes.is_empty()).then(|| step.when(Condition::Modified(info_key, record.info_revision)))
    }

    fn loads(&self) -> Loads {
        let mut loads: Loads = self.roster.open_nodes().map(|node| (node.value.id.clone(), Vec::new())).collect();
        for (changefeed, seats) in &self.roster.seats {
            for (node, _) in seats.iter().filter(|(_, seat)| seat.value.is_home && !seat.value.must_leave) {
                loads.get_mut(node).into_iter().for_each(|feeds| feeds.push(changefeed.clone()));
            }
        }
        loads
    }

    fn time(&self, now: Instant) -> Ts {
        let since = |(read, at): (Ts, Instant)| read.physical_ms() + now.duration_since(at).as_millis() as u64;
        Ts::from_parts(self.clock.map_or(0, since), 0)
    }
}
