//! The changefeed's tables, the spans that tile each, and the dispatcher that owns each span.
//!
//! A move, a split and a merge are one operation: stop these dispatchers, then start others where they stopped.

mod regroup;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use tiderace_common::{Cursor, DispatcherId, IdMap, NodeId, Order, Position, Span, Stage, Status, TableId, Ts};

use self::regroup::Split;
use crate::nodes::{NodeIndex, Nodes};

/// Starts that may be unanswered at once. This bounds what a resend costs.
const START_WINDOW: usize = 16_384;

pub(crate) struct Spans {
    pub nodes: Nodes,
    replay_until: Ts,
    /// Every table of the set, from the moment it is added: one with no owner yet holds the checkpoint too.
    tables: IdMap<TableId, Parts>,
    /// The tables that have several parts, or are about to.
    splits: BTreeMap<TableId, Split>,
    /// Those of them that wait for a definition or for their parts to line up.
    unsettled: BTreeSet<TableId>,
    /// Every dispatcher that may exist, with its node.
    owners: IdMap<DispatcherId, (TableId, NodeIndex)>,
    positions: Positions,
    unplaced: VecDeque<TableId>,
    /// Dispatchers that were ordered to start and have not been heard from.
    starting: BTreeSet<DispatcherId>,
    /// Dispatchers that were ordered to stop and have not said Stopped.
    stopping: BTreeSet<DispatcherId>,
    /// How many of those each dropped table has. It gets no new owner before they have gone.
    dropped: FxHashMap<TableId, usize>,
    next_id: DispatcherId,
    handovers: u64,
}

/// In the order of their keys.
type Parts = SmallVec<[Part; 1]>;

pub(crate) struct Part {
    pub span: Span,
    /// The latest status. Until one arrives, where the owner is to start: exactly there, if the stage is Stopped.
    pub status: Status,
    pub owner: Owner,
    /// Where it is meant to be.
    pub node: Option<NodeIndex>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    None,
    Starting,
    Running,
    Stopping,
}

/// What a status changed.
pub(crate) struct Tracked {
    pub table: TableId,
    pub before: Status,
    pub after: Status,
    pub is_first: bool,
}

/// How many spans stand at each position. Most stand at the same few.
#[derive(Default)]
struct Positions(BTreeMap<Position, usize>);

impl Part {
    fn unplaced(span: Span, flushed: Position, stage: Stage) -> Self {
        Self { span, status: Status::new(DispatcherId(0), flushed, stage), owner: Owner::None, node: None }
    }

    /// Only a dispatcher that has been heard from has asked the sink's ledger, which its successor will not.
    pub(crate) fn can_hand_over(&self) -> bool {
        self.owner == Owner::Running && !self.status.stage.is_stopped() && self.span.table() != TableId::TRIGGER
    }
}

impl Spans {
    pub(crate) fn new(home: NodeId, replay_until: Ts) -> Self {
        Self {
            nodes: Nodes::new(home),
            replay_until,
            tables: IdMap::default(),
            splits: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            owners: IdMap::default(),
            positions: Positions::default(),
            unplaced: VecDeque::new(),
            starting: BTreeSet::new(),
            stopping: BTreeSet::new(),
            dropped: FxHashMap::default(),
            next_id: DispatcherId(1),
            handovers: 0,
        }
    }

    /// With the trigger.
    pub(crate) fn table_count(&self) -> usize {
        self.tables.len()
    }

    /// Empty if the table is not in the set.
    pub(crate) fn of(&self, table: TableId) -> &[Part] {
        self.tables.get(&table).map_or(&[], |parts| parts)
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = TableId> {
        self.tables.iter().map(|(table, _)| table).filter(|table| *table != TableId::TRIGGER)
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &Part> {
        self.tables.iter().flat_map(|(_, parts)| parts)
    }

    /// The dispatcher's table, and the node that it is on.
    pub(crate) fn locate(&self, id: DispatcherId) -> Option<(TableId, NodeIndex)> {
        self.owners.get(&id).copied()
    }

    pub(crate) fn lowest(&self) -> Option<Position> {
        self.positions.0.keys().next().copied()
    }

    pub(crate) fn highest(&self) -> Option<Position> {
        self.positions.0.keys().next_back().copied()
    }

    /// The dispatchers that are starting or stopping.
    pub(crate) fn in_flight(&self) -> usize {
        self.starting.len() + self.stopping.len()
    }

    /// Counts the dispatchers that were stopped to have successors.
    pub(crate) fn handovers(&self) -> u64 {
        self.handovers
    }

    /// Every dispatcher with a lower id has been heard from.
    pub(crate) fn start_floor(&self) -> DispatcherId {
        self.starting.first().copied().unwrap_or(self.next_id)
    }

    pub(crate) fn add(&mut self, table: TableId, from: Position) {
        if self.hold(table, from) {
            self.release(table);
        }
    }

    /// Adds a table that gets no owner until it is [released](Self::release). Returns whether it is new.
    pub(crate) fn hold(&mut self, table: TableId, from: Position) -> bool {
        let is_new = !self.tables.contains_key(&table);
        if is_new {
            self.tables.insert(table, smallvec![Part::unplaced(Span::whole(table), from, Stage::Running)]);
            self.positions.enter(from);
        }
        is_new
    }

    pub(crate) fn release(&mut self, table: TableId) {
        self.unplaced.push_back(table);
    }

    /// Takes a table out of the set, and returns the last statuses of its parts.
    pub(crate) fn remove(&mut self, table: TableId) -> Vec<Status> {
        self.splits.remove(&table);
        self.unsettled.remove(&table);
        let parts = self.tables.remove(&table).into_iter().flatten();
        let retire = |Part { status, owner, mut node, .. }| {
            self.positions.leave(status.flushed);
            self.nodes.assign(&mut node, None);
            if owner != Owner::None {
                self.starting.remove(&status.id);
                self.stopping.insert(status.id);
                *self.dropped.entry(table).or_default() += 1;
                self.order(status.id, Order::Stop);
            }
            status
        };
        parts.map(retire).collect()
    }

    /// Moves a dispatcher's span, if it [can be handed over](Part::can_hand_over).
    pub(crate) fn relocate(&mut self, id: DispatcherId, to: NodeIndex) {
        let parts = self.locate(id).and_then(|(table, _)| self.tables.get_mut(&table));
        if let Some(part) = parts.into_iter().flatten().find(|part| part.status.id == id && part.can_hand_over()) {
            self.nodes.assign(&mut part.node, Some(to));
            part.owner = Owner::Stopping;
            self.hand_over(id);
        }
    }

    /// Gives owners to the spans of as many as `limit` of the tables that lack one, oldest first.
    pub(crate) fn place(&mut self, mut limit: usize) {
        while limit > 0
            && self.starting.len() < START_WINDOW
            && let Some(table) = self.unplaced.pop_front()
        {
            if !self.dropped.contains_key(&table) && !self.is_regrouping(table) {
                (0..self.of(table).len()).for_each(|nth| self.place_part(table, nth));
                limit -= 1;
            }
        }
    }

    /// Keeps a status if it is news from a span's owner. Any other dispatcher is only stopped and forgotten.
    pub(crate) fn track(&mut self, sender: NodeIndex, status: Status) -> Option<Tracked> {
        let id = status.id;
        let Some((table, _)) = self.locate(id) else {
            self.nodes[sender].outbox.push((id, if status.stage.is_stopped() { Order::Forget } else { Order::Stop }));
            return None;
        };
        let Some(part) = self.tables.get_mut(&table).into_iter().flatten().find(|part| part.status.id == id) else {
            if status.stage.is_stopped() {
                self.forget_dropped(id, table);
            }
            return None;
        };
        let is_first = part.owner == Owner::Starting;
        if is_first {
            part.owner = Owner::Running;
            self.starting.remove(&id);
        } else if !status.supersedes(&part.status) {
            return None;
        }
        if status.flushed != part.status.flushed {
            self.positions.leave(part.status.flushed);
            self.positions.enter(status.flushed);
        }
        let before = std::mem::replace(&mut part.status, status.clone());
        if part.owner == Owner::Stopping && status.stage.is_stopped() {
            part.owner = Owner::None;
            self.forget(id, table);
        }
        if !self.splits.is_empty() {
            self.watch_split(table, &status);
        }
        Some(Tracked { table, before, after: status, is_first })
    }

    pub(crate) fn order(&mut self, id: DispatcherId, order: Order) {
        let Some((table, node)) = self.locate(id) else { return };
        if let Order::Write(barrier) | Order::Pass(barrier) = &order
            && let Some(split) = self.splits.get_mut(&table)
        {
            split.released = split.released.max(Some(*barrier));
        }
        self.nodes[node].outbox.push((id, order));
    }

    pub(crate) fn resend(&mut self) {
        let starts = self.starting.iter().filter_map(|id| Some((*id, self.start_order(*id)?)));
        let orders: Vec<_> = starts.chain(self.stopping.iter().map(|id| (*id, Order::Stop))).collect();
        orders.into_iter().for_each(|(id, order)| self.order(id, order));
    }

    fn place_part(&mut self, table: TableId, nth: usize) {
        let Some(parts) = self.tables.get_mut(&table).filter(|parts| parts[nth].owner == Owner::None) else { return };
        let node = match parts[nth].node {
            _ if table == TableId::TRIGGER => NodeIndex::HOME,
            Some(node) if self.nodes[node].is_open => node,
            _ => self.nodes.emptiest(|node| parts.iter().filter(|part| part.node == Some(node)).count()),
        };
        let (part, id) = (&mut parts[nth], self.next_id);
        self.next_id.0 += 1;
        if table != TableId::TRIGGER {
            self.nodes.assign(&mut part.node, Some(node));
        }
        (part.status.id, part.owner) = (id, Owner::Starting);
        self.owners.insert(id, (table, node));
        self.nodes[node].dispatchers += 1;
        self.starting.insert(id);
        if let Some(order) = self.start_order(id) {
            self.order(id, order);
        }
    }

    fn hand_over(&mut self, id: DispatcherId) {
        self.handovers += 1;
        self.stopping.insert(id);
        self.order(id, Order::Stop);
    }

    fn forget(&mut self, id: DispatcherId, table: TableId) {
        self.order(id, Order::Forget);
        self.stopping.remove(&id);
        if let Some((_, node)) = self.owners.remove(&id) {
            self.nodes[node].dispatchers -= 1;
        }
        self.unplaced.extend(self.tables.contains_key(&table).then_some(table));
    }

    fn forget_dropped(&mut self, id: DispatcherId, table: TableId) {
        match self.dropped.get_mut(&table) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.dropped.remove(&table),
        }
        self.forget(id, table);
    }

    fn start_order(&self, id: DispatcherId) -> Option<Order> {
        let Part { span, status, .. } = self.of(self.locate(id)?.0).iter().find(|part| part.status.id == id)?;
        let (span, position, replay_until) = (span.clone(), status.flushed, self.replay_until);
        Some(match &status.stage {
            Stage::Stopped(partial) => Order::resume(span, Cursor { position, partial: partial.clone() }, replay_until),
            _ => Order::start(span, position, replay_until),
        })
    }
}

impl Positions {
    fn enter(&mut self, position: Position) {
        *self.0.entry(position).or_default() += 1;
    }

    fn leave(&mut self, position: Position) {
        match self.0.get_mut(&position) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.0.remove(&position),
        }
    }
}
