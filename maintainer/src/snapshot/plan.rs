//! Which node copies which key range, as a state machine with no I/O and no clock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tiderace_common::schema::TableSchema;
use tiderace_common::{
    Blocker, BlockerKind, COPIERS_PER_NODE, CopyStatus, CopyTask, DispatcherId, KeyRange, Order, Result, Span, TableId,
    Ts,
};

use super::{Snapshot, SnapshotStage, Unfinished};
use crate::Copying;
use crate::nodes::{NodeIndex, Nodes};

/// A copier that has not answered for this many ticks is not believed to wait for what it last said.
const SILENT_TICKS: u8 = 4;
const LISTED_NODES: usize = 64;

/// The keys at which regions meet, for each physical table that has several.
pub(super) type Cuts = FxHashMap<TableId, Vec<Bytes>>;

/// After any input, the owner calls [`Self::assign`], and saves [`Self::checkpoint`] if it [is due](Self::wants_save).
pub(crate) struct Plan {
    /// Without its list of what is left.
    snapshot: Snapshot,
    options: Copying,
    cuts: Cuts,
    /// The tables that have not been begun, by id.
    waiting: VecDeque<Arc<TableSchema>>,
    /// Never more than there have been copiers.
    open: BTreeMap<TableId, Open>,
    tasks: BTreeMap<(NodeIndex, DispatcherId), Task>,
    serial: u64,
    /// The physical tables that have been finished since the last save.
    finished: Vec<TableId>,
    /// Finished ones that have no key. A restart would repeat all their changes, for as long as the checkpoint is held.
    postponed: Vec<TableId>,
    is_resumed: bool,
    /// The time and the rows at which this term began to copy.
    began: (Ts, u64),
    is_unsaved: bool,
    has_ticked: bool,
}

struct Open {
    table: Arc<TableSchema>,
    /// What was left when this term began the table.
    left: Vec<KeyRange>,
    /// The part of that which no copier has been given, in order.
    queue: VecDeque<Span>,
    running: usize,
    /// The node that was last given a range.
    node: Option<NodeIndex>,
    rows: u64,
    ranges: u64,
}

struct Task {
    table: TableId,
    order: CopyTask,
    is_sent: bool,
    /// The rows before this key are durable.
    rest: Bytes,
    rows: u64,
    rows_left: Option<u64>,
    is_writing: bool,
    silent_ticks: u8,
}

impl Plan {
    /// `tables` are all of the snapshot's, by id.
    pub(super) fn new(
        mut snapshot: Snapshot,
        tables: Vec<Arc<TableSchema>>,
        cuts: Cuts,
        options: Copying,
        now: Ts,
    ) -> Result<Self> {
        let (tables, done): (Vec<_>, Vec<_>) = tables.into_iter().partition(|table| snapshot.lacks(table.id()));
        snapshot.most_rows = snapshot.most_rows.max(snapshot.rows);
        snapshot.tables_total = (tables.len() + done.len()) as u64;
        let (unfinished, is_resumed) =
            (std::mem::take(&mut snapshot.unfinished), snapshot.stage == SnapshotStage::Copying);
        (snapshot.stage, snapshot.seconds_left) = (SnapshotStage::Copying, None);
        let (waiting, open, tasks, serial, finished, postponed, began) = Default::default();
        let (is_unsaved, has_ticked) = (true, false);
        let mut plan = Self {
            snapshot,
            options,
            cuts,
            waiting,
            open,
            tasks,
            serial,
            finished,
            postponed,
            is_resumed,
            began,
            is_unsaved,
            has_ticked,
        };
        done.iter().for_each(|table| plan.finish(table));
        plan.finished.clear();
        for table in tables {
            match unfinished.iter().find(|saved| saved.table == table.id()) {
                Some(saved) if plan.starts_anew(&table) => {
                    plan.snapshot.rows = plan.snapshot.rows.saturating_sub(saved.rows);
                    plan.snapshot.ranges_done = plan.snapshot.ranges_done.saturating_sub(saved.ranges);
                    plan.begin(table, None, (0, 0));
                }
                Some(saved) => plan.begin(table, Some(saved.ranges()?), (saved.rows, saved.ranges)),
                None => plan.waiting.push_back(table),
            }
        }
        let queued: usize = plan.open.values().map(|open| open.queue.len()).sum();
        let physical = plan.waiting.iter().flat_map(|table| table.physical_ids());
        let waiting: usize = physical.map(|id| 1 + plan.cuts.get(id).map_or(0, Vec::len)).sum();
        let snapshot = &mut plan.snapshot;
        snapshot.ranges_total = snapshot.ranges_done.saturating_add((queued + waiting) as u64);
        snapshot.tables_done = snapshot.tables_total.saturating_sub((plan.open.len() + plan.waiting.len()) as u64);
        plan.began = (now, snapshot.rows);
        Ok(plan)
    }

    /// Whether a table that an earlier term may have begun has to be emptied, and copied from its start.
    pub(super) fn starts_anew(&self, table: &TableSchema) -> bool {
        self.is_resumed && self.options.empties_keyless && !self.snapshot.keeps_rows && !table.is_eligible()
    }

    /// The tables that are not finished.
    pub(crate) fn tables(&self) -> impl Iterator<Item = &Arc<TableSchema>> {
        self.open.values().map(|open| &open.table).chain(&self.waiting)
    }

    /// The physical tables that may have no dispatcher yet.
    pub(crate) fn held(&self) -> impl Iterator<Item = TableId> {
        self.tables().flat_map(|table| table.physical_ids()).chain(&self.finished).chain(&self.postponed).copied()
    }

    pub(crate) fn progress(&self) -> &Snapshot {
        &self.snapshot
    }

    pub(crate) fn ranges_left(&self) -> u64 {
        self.snapshot.ranges_total.saturating_sub(self.snapshot.ranges_done)
    }

    pub(crate) fn uses(&self, node: NodeIndex) -> bool {
        self.tasks_on(node) > 0
    }

    /// Gives every free copier a range, and every busy one its order if that is due.
    pub(crate) fn assign(&mut self, nodes: &mut Nodes) {
        for copier in (0..COPIERS_PER_NODE as u64).map(DispatcherId) {
            for (node, _) in nodes.iter().filter(|(_, node)| node.is_open) {
                if !self.tasks.contains_key(&(node, copier))
                    && let Some(task) = self.next_task(node, nodes)
                {
                    self.tasks.insert((node, copier), task);
                }
            }
        }
        let (limit, total) = (u128::from(self.options.rate_limit), self.tasks.len().max(1) as u128);
        let share = |(node, _)| (limit * self.tasks_on(node) as u128 / total).max(limit.min(1)) as u64;
        let shares: Vec<_> = nodes.iter().map(share).collect();
        for ((node, copier), task) in &mut self.tasks {
            let share = shares[node.0 as usize];
            if !task.is_sent || task.order.rate_limit != share {
                (task.is_sent, task.order.rate_limit) = (true, share);
                nodes[*node].outbox.push((*copier, Order::Copy(Box::new(task.order.clone()))));
            }
        }
    }

    /// Returns whether the copy has got further.
    pub(crate) fn handle_status(&mut self, node: NodeIndex, nodes: &Nodes, status: CopyStatus, now: Ts) -> bool {
        let key = (node, status.copier);
        let Some(task) = self.tasks.get_mut(&key).filter(|task| task.order.serial == status.serial) else {
            return false;
        };
        let Some(open) = self.open.get_mut(&task.table) else { return false };
        (task.silent_ticks, task.is_writing) = (0, status.is_writing);
        if status.rest.as_ref().is_some_and(|rest| *rest <= task.rest) {
            return false;
        }
        let (snapshot, rows) = (&mut self.snapshot, status.rows.saturating_sub(task.rows));
        (snapshot.rows, open.rows) = (snapshot.rows.saturating_add(rows), open.rows.saturating_add(rows));
        if let Some(rest) = status.rest {
            (task.rest, task.rows, task.rows_left) = (rest, status.rows, status.rows_left);
        } else {
            self.tasks.remove(&key);
            (open.running, open.ranges) = (open.running - 1, open.ranges.saturating_add(1));
            snapshot.ranges_done = snapshot.ranges_done.saturating_add(1);
            if open.running == 0 && open.queue.is_empty() {
                let table = open.table.clone();
                snapshot.tables_done += 1;
                self.open.remove(&table.id());
                self.finish(&table);
            }
        }
        let snapshot = &mut self.snapshot;
        if rows > 0 && !snapshot.nodes.contains(&nodes[node].id) {
            snapshot.nodes.drain(..snapshot.nodes.len().saturating_sub(LISTED_NODES - 1));
            snapshot.nodes.push(nodes[node].id.clone());
        }
        if snapshot.rows > snapshot.most_rows || self.began.1 >= snapshot.most_rows {
            snapshot.advanced = now.max(snapshot.advanced.next());
        }
        self.is_unsaved = true;
        self.estimate(now);
        true
    }

    /// Every order is given again, which also draws a status.
    pub(crate) fn handle_tick(&mut self) {
        self.has_ticked = true;
        for task in self.tasks.values_mut() {
            (task.is_sent, task.silent_ticks) = (false, task.silent_ticks.saturating_add(1));
        }
    }

    pub(crate) fn wants_save(&self) -> bool {
        self.is_unsaved && (self.has_ticked || self.tables().next().is_none())
    }

    /// What a successor resumes from, and the physical tables that may have dispatchers once that is saved.
    pub(crate) fn checkpoint(&mut self) -> (Snapshot, Vec<TableId>) {
        (self.is_unsaved, self.has_ticked) = (false, false);
        let unfinished = |(id, open): (&TableId, &Open)| {
            let running = self.tasks.values().filter(|task| task.table == *id);
            let running = running.map(|task| KeyRange::new(task.rest.clone(), task.order.span.range().end));
            let queued = open.queue.front().into_iter().flat_map(|span| {
                let from = span.range().start;
                let clipped =
                    move |left: &KeyRange| KeyRange::new(left.start.clone().max(from.clone()), left.end.clone());
                open.left.iter().map(clipped)
            });
            let left = running.chain(queued).filter(|range| range.start < range.end);
            let left = left.map(|range| Unfinished::saved(&range)).collect();
            Unfinished { table: *id, rows: open.rows, ranges: open.ranges, left }
        };
        let mut snapshot = self.snapshot.clone();
        snapshot.next_table = self.waiting.front().map_or(TableId(i64::MAX), |table| table.id());
        snapshot.unfinished = self.open.iter().map(unfinished).collect();
        if self.tables().next().is_none() {
            (snapshot.stage, snapshot.percent, snapshot.seconds_left) = (SnapshotStage::Done, 100, Some(0));
            self.finished.append(&mut self.postponed);
        }
        (snapshot, std::mem::take(&mut self.finished))
    }

    /// What a copy that stands still waits for.
    pub(crate) fn blocker(&self, nodes: &Nodes) -> Blocker {
        // A reader may only be waiting for the memory that a write holds.
        let worst = self.tasks.iter().max_by_key(|(_, task)| (task.silent_ticks > SILENT_TICKS, task.is_writing));
        let worst = worst.and_then(|((node, _), task)| Some((&nodes[*node].id, task, self.open.get(&task.table)?)));
        let (kind, what) = match worst.map(|(node, task, open)| (node, task, open.table.source_name())) {
            None if self.tables().next().is_none() => (BlockerKind::Metadata, "the snapshot's end to be saved".into()),
            None => (BlockerKind::Startup, "a node to copy the snapshot".into()),
            Some((node, task, name)) if task.silent_ticks > SILENT_TICKS => {
                (BlockerKind::Startup, format!("node {node} to answer for the snapshot of {name}"))
            }
            Some((_, task, name)) if task.is_writing => {
                (BlockerKind::Sink, format!("the sink to write the snapshot of {name}"))
            }
            Some((_, _, name)) => (BlockerKind::Region, format!("TiKV to read the snapshot of {name}")),
        };
        Blocker::new(kind, what, Duration::ZERO)
    }

    fn finish(&mut self, table: &TableSchema) {
        let waits = self.options.empties_keyless && !table.is_eligible();
        if waits { &mut self.postponed } else { &mut self.finished }.extend(table.physical_ids());
    }

    fn tasks_on(&self, node: NodeIndex) -> usize {
        self.tasks.range((node, DispatcherId(0))..=(node, DispatcherId(u64::MAX))).count()
    }

    /// Cuts what is `left` of a table at its partitions and regions.
    fn begin(&mut self, table: Arc<TableSchema>, left: Option<Vec<KeyRange>>, (rows, ranges): (u64, u64)) {
        let mut physical = table.physical_ids().to_vec();
        physical.sort_unstable();
        let (Some(first), Some(last)) = (physical.first(), physical.last()) else { return };
        let whole = || vec![KeyRange::new(Span::whole(*first).range().start, Span::whole(*last).range().end)];
        let (left, mut queue) = (left.unwrap_or_else(whole), VecDeque::new());
        for id in &physical {
            let (KeyRange { start, end }, cuts) = (Span::whole(*id).range(), self.cuts.remove(id).unwrap_or_default());
            for region in [vec![start], cuts, vec![end]].concat().windows(2) {
                let overlaps = left.iter().map(|left| ((&left.start).max(&region[0]), (&left.end).min(&region[1])));
                let overlaps = overlaps.filter(|(start, end)| start < end);
                queue.extend(overlaps.map(|(start, end)| Span::part(*id, KeyRange::new(start.clone(), end.clone()))));
            }
        }
        if queue.is_empty() {
            return self.finish(&table);
        }
        self.open.insert(table.id(), Open { table, left, queue, running: 0, node: None, rows, ranges });
    }

    /// Copiers go to different tables first, which a downstream writes fastest.
    fn next_task(&mut self, node: NodeIndex, nodes: &Nodes) -> Option<Task> {
        let spreads = self.options.spreads_tables;
        let fits = |open: &Open| {
            let is_free = |owner: NodeIndex| owner == node || open.running == 0 && !nodes[owner].is_open;
            !open.queue.is_empty() && (spreads || open.node.is_none_or(is_free))
        };
        if !self.open.values().any(|open| fits(open) && open.running == 0)
            && let Some(table) = self.waiting.pop_front()
        {
            self.begin(table, None, (0, 0));
        }
        let (id, _) = self.open.iter().filter(|(_, open)| fits(open)).min_by_key(|(_, open)| open.running)?;
        let (table, open) = (*id, self.open.get(id)?);
        let may_repeat = self.snapshot.keeps_rows || self.is_resumed && !self.starts_anew(&open.table);
        let open = self.open.get_mut(&table)?;
        let span = open.queue.pop_front()?;
        (open.running, open.node, self.serial) = (open.running + 1, Some(node), self.serial + 1);
        let rest = span.range().start;
        let mut order = CopyTask::new(self.serial, span, self.snapshot.ts);
        order.may_repeat = may_repeat;
        Some(Task { table, order, is_sent: false, rest, rows: 0, rows_left: None, is_writing: false, silent_ticks: 0 })
    }

    /// A range of which nothing is known is taken to be as large as the others are on average.
    fn estimate(&mut self, now: Ts) {
        let guesses = self.tasks.values().filter_map(|task| task.rows_left);
        let (guessed, guessed_rows) = (guesses.clone().count() as u64, guesses.map(|rows| rows as f64).sum::<f64>());
        let (unknown, snapshot) = (self.ranges_left().saturating_sub(guessed), &mut self.snapshot);
        let (rows, known) = (snapshot.rows as f64, snapshot.ranges_done.saturating_add(guessed));
        let copied = snapshot.rows.saturating_sub(self.began.1);
        if known > 0 && copied > 0 {
            let left = guessed_rows + unknown as f64 * (rows + guessed_rows) / known as f64;
            snapshot.percent = ((100.0 * rows / (rows + left)) as u8).min(99);
            snapshot.seconds_left = Some((left / copied as f64 * now.since(self.began.0).as_secs_f64()).ceil() as u64);
        }
    }
}
