//! The changefeed's tables, and the dispatcher that owns each.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::FxHashMap;
use tiderace_common::{DispatcherId, IdMap, Order, Position, Span, Stage, Status, TableId, Ts};

/// Starts that may be unanswered at once. This bounds what a resend costs.
const START_WINDOW: usize = 16_384;

pub(crate) type Outbox = Vec<(DispatcherId, Order)>;

pub(crate) struct Spans {
    replay_until: Ts,
    /// Every table of the set, from the moment it is added: one with no owner yet holds the checkpoint too.
    tables: IdMap<TableId, Placement>,
    owners: IdMap<DispatcherId, TableId>,
    /// How many tables stand at each position. Most stand at the same few.
    positions: BTreeMap<Position, usize>,
    unplaced: VecDeque<TableId>,
    /// Dispatchers that were ordered to start and have not been heard from.
    starting: BTreeSet<DispatcherId>,
    /// The owners of dropped tables, until they say Stopped. The table gets no new owner before that.
    stopping: FxHashMap<TableId, DispatcherId>,
    next_id: DispatcherId,
}

pub(crate) struct Placement {
    /// The latest status. Until one arrives, where the owner is to start.
    pub status: Status,
    pub owner: Owner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    None,
    Starting,
    Running,
}

/// What a status changed.
pub(crate) struct Tracked {
    pub table: TableId,
    pub before: Status,
    pub is_first: bool,
}

impl Spans {
    pub(crate) fn new(replay_until: Ts) -> Self {
        Self {
            replay_until,
            tables: IdMap::default(),
            owners: IdMap::default(),
            positions: BTreeMap::new(),
            unplaced: VecDeque::new(),
            starting: BTreeSet::new(),
            stopping: FxHashMap::default(),
            next_id: DispatcherId(1),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.tables.len()
    }

    pub(crate) fn get(&self, table: TableId) -> Option<&Placement> {
        self.tables.get(&table)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (TableId, &Placement)> {
        self.tables.iter()
    }

    pub(crate) fn lowest(&self) -> Option<Position> {
        self.positions.keys().next().copied()
    }

    pub(crate) fn highest(&self) -> Option<Position> {
        self.positions.keys().next_back().copied()
    }

    /// Every dispatcher with a lower id has been heard from.
    pub(crate) fn start_floor(&self) -> DispatcherId {
        self.starting.first().copied().unwrap_or(self.next_id)
    }

    pub(crate) fn add(&mut self, table: TableId, from: Position) {
        if !self.tables.contains_key(&table) {
            let status = Status { id: DispatcherId(0), flushed: from, stage: Stage::Running };
            self.tables.insert(table, Placement { status, owner: Owner::None });
            *self.positions.entry(from).or_default() += 1;
            self.unplaced.push_back(table);
        }
    }

    /// Takes a table out of the set, and returns its last status.
    pub(crate) fn remove(&mut self, table: TableId, outbox: &mut Outbox) -> Option<Status> {
        let Placement { status, owner } = self.tables.remove(&table)?;
        leave(&mut self.positions, status.flushed);
        if owner != Owner::None {
            self.starting.remove(&status.id);
            self.stopping.insert(table, status.id);
            outbox.push((status.id, Order::Stop));
        }
        Some(status)
    }

    /// Gives owners to as many as `limit` of the tables that lack one, oldest first.
    pub(crate) fn place(&mut self, mut limit: usize, outbox: &mut Outbox) {
        while limit > 0
            && self.starting.len() < START_WINDOW
            && let Some(table) = self.unplaced.pop_front()
        {
            let is_free = !self.stopping.contains_key(&table);
            let Some(placement) = self.tables.get_mut(&table).filter(|it| is_free && it.owner == Owner::None) else {
                continue;
            };
            let id = self.next_id;
            self.next_id.0 += 1;
            (placement.status.id, placement.owner) = (id, Owner::Starting);
            self.owners.insert(id, table);
            self.starting.insert(id);
            outbox.extend(self.start_order(id));
            limit -= 1;
        }
    }

    /// Keeps a status if it is news from a table's owner. Any other dispatcher is only stopped and forgotten.
    pub(crate) fn track(&mut self, status: Status, outbox: &mut Outbox) -> Option<Tracked> {
        let (id, table) = (status.id, self.owners.get(&status.id).copied());
        let placement = table.and_then(|table| self.tables.get_mut(&table)).filter(|it| it.status.id == id);
        let (Some(table), Some(placement)) = (table, placement) else {
            if status.stage == Stage::Stopped {
                self.forget(id, outbox);
            } else if table.is_none() {
                outbox.push((id, Order::Stop));
            }
            return None;
        };
        let is_first = std::mem::replace(&mut placement.owner, Owner::Running) == Owner::Starting;
        if is_first {
            self.starting.remove(&id);
        } else if !status.supersedes(&placement.status) {
            return None;
        }
        if status.flushed != placement.status.flushed {
            leave(&mut self.positions, placement.status.flushed);
            *self.positions.entry(status.flushed).or_default() += 1;
        }
        Some(Tracked { table, before: std::mem::replace(&mut placement.status, status), is_first })
    }

    pub(crate) fn resend(&self, outbox: &mut Outbox) {
        outbox.extend(self.starting.iter().filter_map(|id| self.start_order(*id)));
        outbox.extend(self.stopping.values().map(|id| (*id, Order::Stop)));
    }

    fn forget(&mut self, id: DispatcherId, outbox: &mut Outbox) {
        outbox.push((id, Order::Forget));
        if let Some(table) = self.owners.remove(&id) {
            self.stopping.remove(&table);
            self.unplaced.extend(self.tables.contains_key(&table).then_some(table));
        }
    }

    fn start_order(&self, id: DispatcherId) -> Option<(DispatcherId, Order)> {
        let table = *self.owners.get(&id)?;
        let from = self.tables.get(&table)?.status.flushed;
        Some((id, Order::Start { span: Span::whole(table), from, replay_until: self.replay_until }))
    }
}

fn leave(positions: &mut BTreeMap<Position, usize>, position: Position) {
    match positions.get_mut(&position) {
        Some(count) if *count > 1 => *count -= 1,
        _ => _ = positions.remove(&position),
    }
}
