//! Brings dispatchers through the DDL and syncpoints that concern more than one of them.

use std::collections::{BTreeMap, BTreeSet};

use tiderace_common::{Barrier, DispatcherId, Order, Position, Scope, Stage, Status, TableId, Ts};

use crate::nodes::Outbox;
use crate::spans::Spans;

/// The barriers that some dispatcher stands at. All of it can be rebuilt from statuses.
#[derive(Default)]
pub(crate) struct Barriers {
    open: BTreeMap<Position, Gathering>,
    /// The barriers for which an order may be due.
    stale: BTreeSet<Position>,
}

struct Gathering {
    scope: Scope,
    /// With whether its Write or Pass has been sent since the last resend.
    arrived: BTreeMap<(TableId, DispatcherId), bool>,
    /// The one dispatcher that may write it.
    writer: Option<DispatcherId>,
    written: bool,
    /// Whether a participant may have got past it since they were last all looked at. An arrival does not.
    may_be_written: bool,
}

impl Barriers {
    /// Each report from another node brings a copy of the scope, which can list a million tables.
    pub(crate) fn share_scope(&self, status: &mut Status) {
        if let Stage::Waiting(barrier) | Stage::Writing(barrier) = &mut status.stage
            && let Some(gathering) = self.open.get(&barrier.position)
        {
            barrier.scope = gathering.scope.clone();
        }
    }

    /// Follows a span's owner from one status to the next. `None` means that the table has left the set.
    pub(crate) fn track(&mut self, table: TableId, before: &Status, after: Option<&Status>) {
        let (left, reached) = (barrier_of(before), after.and_then(barrier_of));
        if left.map(|barrier| barrier.position) == reached.map(|barrier| barrier.position) {
            return;
        }
        if let Some(Barrier { position, .. }) = left
            && let Some(gathering) = self.open.get_mut(position)
        {
            gathering.arrived.remove(&(table, before.id));
            // A writer leaves short of the barrier only by stopping, and then has not begun.
            gathering.writer.take_if(|id| *id == before.id && after.is_some_and(|after| after.flushed < *position));
            if gathering.arrived.is_empty() {
                self.open.remove(position);
            } else if !gathering.written {
                gathering.may_be_written = true;
                self.stale.insert(*position);
            }
        }
        // A dispatcher that is Writing without having waited writes a DDL that concerns it alone.
        if let Some(Status { id, stage: Stage::Waiting(Barrier { position, scope, .. }), .. }) = after {
            let new = || Gathering {
                scope: scope.clone(),
                arrived: BTreeMap::new(),
                writer: None,
                written: false,
                may_be_written: true,
            };
            self.open.entry(*position).or_insert_with(new).arrived.insert((table, *id), false);
            self.stale.insert(*position);
        }
    }

    /// Something has changed that any barrier may depend on.
    pub(crate) fn reconsider(&mut self) {
        self.reconsider_up_to(Ts::MAX);
    }

    /// The table set has reached `applied`. That changes nothing for later barriers, of which a backlog of DDL has
    /// thousands.
    pub(crate) fn reconsider_up_to(&mut self, applied: Ts) {
        for (position, gathering) in self.open.range_mut(..=Position::ddl(applied.next())) {
            gathering.may_be_written = true;
            self.stale.insert(*position);
        }
    }

    pub(crate) fn resend(&mut self) {
        self.open
            .values_mut()
            .flat_map(|gathering| gathering.arrived.values_mut())
            .for_each(|ordered| *ordered = false);
        self.reconsider();
    }

    /// Orders what is due, given that the table set reflects every DDL up to `applied`.
    pub(crate) fn order(&mut self, spans: &Spans, applied: Ts, outbox: &mut Outbox) {
        for position in std::mem::take(&mut self.stale) {
            let Some(gathering) = self.open.get_mut(&position) else { continue };
            if std::mem::take(&mut gathering.may_be_written) && !gathering.written {
                gathering.written = gathering.is_written(position, spans, applied);
            }
            if gathering.written {
                gathering.order_passes(position, spans, applied, outbox);
            } else {
                gathering.order_write(position, spans, applied, outbox);
            }
        }
    }
}

impl Gathering {
    /// One participant past the barrier proves it written. So does one that has been dropped since.
    fn is_written(&self, position: Position, spans: &Spans, applied: Ts) -> bool {
        match &self.scope {
            Scope::All => spans.highest() >= Some(position),
            Scope::Tables(tables) => tables.iter().any(|table| match spans.of(*table) {
                [] => Position::ddl(applied) >= position,
                parts => parts.iter().any(|part| part.status.flushed >= position),
            }),
        }
    }

    fn is_complete(&self, position: Position, spans: &Spans, applied: Ts) -> bool {
        match &self.scope {
            Scope::All => self.arrived.len() == spans.span_count() && applied >= position.prev().checkpoint(),
            Scope::Tables(tables) => {
                let split = || spans.split_tables().filter(|(table, _)| self.scope.includes(*table));
                self.arrived.len() == tables.len() + split().map(|(_, parts)| parts.len() - 1).sum::<usize>()
                    && split().all(|(table, _)| spans.may_cross(table, position))
            }
        }
    }

    fn order_passes(&mut self, position: Position, spans: &Spans, applied: Ts, outbox: &mut Outbox) {
        // Until its table changes are applied, a waiter may be one that the barrier drops, and that is never passed.
        let may_drop = self.scope.includes(TableId::TRIGGER) && applied < position.ts;
        for ((table, id), ordered) in &mut self.arrived {
            if (!may_drop || *table == TableId::TRIGGER)
                && (self.scope == Scope::All || spans.may_cross(*table, position))
                && !std::mem::replace(ordered, true)
            {
                outbox.push((*id, Order::Pass(position)));
            }
        }
    }

    fn order_write(&mut self, position: Position, spans: &Spans, applied: Ts, outbox: &mut Outbox) {
        if self.writer.is_none() && self.is_complete(position, spans, applied) {
            // That is the trigger, if it takes part.
            self.writer = self.arrived.keys().next().map(|(_, id)| *id);
        }
        if let Some(writer) = self.writer
            && let Some((_, ordered)) = self.arrived.iter_mut().find(|((_, id), _)| *id == writer)
            && !std::mem::replace(ordered, true)
        {
            outbox.push((writer, Order::Write(position)));
        }
    }
}

fn barrier_of(status: &Status) -> Option<&Barrier> {
    match &status.stage {
        Stage::Waiting(barrier) | Stage::Writing(barrier) => Some(barrier),
        _ => None,
    }
}
