//! The maintainer's decisions, as a state machine with no I/O and no clock.

use std::sync::Arc;

use tiderace_common::{DdlEvent, DispatcherId, Order, Position, Stage, Status, TableId, Ts};

use crate::barrier::Barriers;
use crate::spans::{Outbox, Owner, Spans};

/// After any input, the owner fetches [`Self::wanted_changes`] if it can, then sends [`Self::poll_orders`].
pub(crate) struct Controller {
    spans: Spans,
    barriers: Barriers,
    /// The table set reflects every DDL up to here.
    applied: Ts,
    outbox: Outbox,
}

/// What the checkpoint is waiting for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    /// The schema store has yet to reach the trigger.
    TableChanges,
    Unstarted(TableId),
    Dispatcher(DispatcherId),
}

impl Controller {
    /// Begins with the table set at `checkpoint`.
    pub(crate) fn new(checkpoint: Ts, tables: &[TableId], replay_until: Ts) -> Self {
        let (mut spans, mut outbox) = (Spans::new(replay_until), Vec::new());
        spans.add(TableId::TRIGGER, Position::ddl(checkpoint));
        spans.place(1, &mut outbox);
        tables.iter().for_each(|table| spans.add(*table, Position::ddl(checkpoint)));
        Self { spans, barriers: Barriers::default(), applied: checkpoint, outbox }
    }

    pub(crate) fn handle_status(&mut self, status: Status) {
        if let Some(tracked) = self.spans.track(status, &mut self.outbox) {
            let after = self.spans.get(tracked.table).map(|placement| &placement.status);
            self.barriers.track(tracked.table, &tracked.before, after);
            // The sink's ledger may have started it past a barrier that others wait at.
            if tracked.is_first && after.is_some_and(|after| after.flushed > tracked.before.flushed) {
                self.barriers.reconsider();
            }
        }
    }

    /// The range of DDL that the trigger has written and the table set does not reflect yet.
    pub(crate) fn wanted_changes(&self) -> Option<(Ts, Ts)> {
        let written = self.spans.get(TableId::TRIGGER)?.status.flushed.checkpoint();
        (written > self.applied).then_some((self.applied, written))
    }

    pub(crate) fn handle_changes(&mut self, changes: &[Arc<DdlEvent>], until: Ts) {
        for ddl in changes {
            for table in &ddl.dropped {
                if let Some(status) = self.spans.remove(*table, &mut self.outbox) {
                    self.barriers.track(*table, &status, None);
                }
            }
            ddl.added.iter().for_each(|table| self.spans.add(*table, ddl.position()));
        }
        self.applied = until;
        self.barriers.reconsider_up_to(until);
    }

    /// Every order that has shown no effect is given again.
    pub(crate) fn handle_tick(&mut self) {
        self.spans.resend(&mut self.outbox);
        self.barriers.resend();
    }

    pub(crate) fn poll_orders(&mut self) -> Vec<(DispatcherId, Order)> {
        // The ledger can put the trigger far ahead. A table that it has dropped must not be started.
        let trigger_runs = self.spans.get(TableId::TRIGGER).is_some_and(|trigger| trigger.owner == Owner::Running);
        if trigger_runs && self.wanted_changes().is_none() {
            self.spans.place(usize::MAX, &mut self.outbox);
        }
        self.barriers.order(&self.spans, self.applied, &mut self.outbox);
        std::mem::take(&mut self.outbox)
    }

    pub(crate) fn start_floor(&self) -> DispatcherId {
        self.spans.start_floor()
    }

    /// Every change up to here, of every table that is in the set then, is durable in the sink.
    pub(crate) fn checkpoint(&self) -> Ts {
        self.spans.lowest().map_or(self.applied, |lowest| lowest.checkpoint().min(self.applied))
    }

    pub(crate) fn table_count(&self) -> usize {
        self.spans.len().saturating_sub(1)
    }

    /// Looks at every table, so it is for when the checkpoint has stopped.
    pub(crate) fn holder(&self) -> Holder {
        // Among equals, one that waits at a barrier or for a start waits for one that does not.
        let slowest = self.spans.iter().min_by_key(|(table, placement)| {
            let waits = placement.owner == Owner::None || matches!(placement.status.stage, Stage::Waiting(_));
            (placement.status.flushed, waits, *table)
        });
        match slowest {
            Some((table, placement)) if self.wanted_changes().is_none() => match placement.owner {
                Owner::None => Holder::Unstarted(table),
                Owner::Starting | Owner::Running => Holder::Dispatcher(placement.status.id),
            },
            _ => Holder::TableChanges,
        }
    }
}
