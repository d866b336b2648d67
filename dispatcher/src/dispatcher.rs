//! One span on its way to the sink, as a state machine with no I/O and no clock.

use std::collections::VecDeque;
use std::sync::Arc;

use tiderace_common::schema::{TableName, TableSchema};
use tiderace_common::{
    Cursor, DispatcherId, Event, MemoryBudget, Position, Request, RowWrite, RowsEvent, Span, Stage, Status,
    StreamEvent, TableId, Ts,
};

use crate::collector::Collector;
use crate::gate::{BlockEvent, Gate};
use crate::monitor::Census;

/// A status that has not changed is sent again after this many ticks.
const STATUS_TICKS: u8 = 2;

/// Inputs arrive through `handle_*`. After each, the owner asks the `has_*` methods what to poll.
pub(crate) struct Dispatcher {
    id: DispatcherId,
    span: Span,
    /// The table as last seen, to name it in messages.
    schema: Option<Arc<TableSchema>>,
    replay_until: Ts,
    /// It has succeeded others, and has given the sink no rows yet.
    follows_handover: bool,
    life: Life,
    collector: Collector,
    gate: Gate,
    queued: VecDeque<Arc<RowsEvent>>,
    queued_bytes: usize,
    /// Where the rows that the sink is writing end. There is one such write at most, which keeps them in order.
    writing_to: Option<Cursor>,
    flushed: Cursor,
    status_due: bool,
    quiet_ticks: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    /// The sink's ledger has yet to say where it starts.
    Recovering,
    Running,
    /// Told to stop; the event service has yet to be told.
    Leaving,
    Left,
}

/// What a dispatcher is waiting for.
pub(crate) enum Wait<'a> {
    Ledger,
    Stream,
    /// Rows are queued for the sink, or being written.
    Rows,
    Barrier(&'a BlockEvent),
    Write(&'a BlockEvent),
    Events,
}

impl Dispatcher {
    pub(crate) fn new(id: DispatcherId, span: Span, from: Position, replay_until: Ts) -> Self {
        Self {
            id,
            span,
            schema: None,
            replay_until,
            follows_handover: false,
            life: Life::Recovering,
            collector: Collector::new(from.into()),
            gate: Gate::Open,
            queued: VecDeque::new(),
            queued_bytes: 0,
            writing_to: None,
            flushed: from.into(),
            status_due: false,
            quiet_ticks: 0,
        }
    }

    /// The successor of dispatchers that stopped exactly at `from`.
    pub(crate) fn resumed(id: DispatcherId, span: Span, from: Cursor, replay_until: Ts) -> Self {
        let mut dispatcher = Self::new(id, span, from.position, replay_until);
        (dispatcher.flushed, dispatcher.follows_handover) = (from, true);
        dispatcher.handle_ledger(None);
        dispatcher
    }

    /// Stands in for a dispatcher that was told to stop before its start arrived, so that it never starts.
    pub(crate) fn never_started(id: DispatcherId) -> Self {
        Self { life: Life::Left, ..Self::new(id, Span::whole(TableId::TRIGGER), Position::dml(Ts::ZERO), Ts::ZERO) }
    }

    pub(crate) fn table(&self) -> TableId {
        self.span.table()
    }

    pub(crate) fn name(&self) -> Option<&TableName> {
        self.schema.as_deref().map(TableSchema::name)
    }

    /// It has been given its changes up to here, unless it has been told to stop.
    fn received(&self) -> Option<Ts> {
        matches!(self.life, Life::Recovering | Life::Running).then(|| self.collector.position().checkpoint())
    }

    pub(crate) fn census(&self) -> Census {
        let Some(received) = self.received() else { return Census::default() };
        let spans = usize::from(self.table() != TableId::TRIGGER);
        Census { spans, received: Some(received), flushed: Some(self.flushed.position.checkpoint()) }
    }

    pub(crate) fn handle_ledger(&mut self, resume: Option<Position>) {
        if self.life == Life::Recovering {
            if let Some(position) = resume.filter(|position| *position > self.flushed.position) {
                self.flushed = position.into();
            }
            (self.life, self.collector, self.status_due) = (Life::Running, Collector::new(self.flushed.clone()), true);
        }
    }

    /// Returns an event that is for the owner: a failure or a blocker.
    pub(crate) fn handle_event(&mut self, event: StreamEvent) -> Option<Event> {
        if self.life != Life::Running {
            return None;
        }
        match self.collector.handle_event(event, self.is_held())? {
            Event::Handshake(schema) => self.schema = schema,
            Event::Rows(rows) => {
                // Comparing addresses spares a cache miss on the count of references.
                if !self.schema.as_ref().is_some_and(|known| Arc::ptr_eq(known, rows.rows.schema())) {
                    self.schema = Some(rows.rows.schema().clone());
                }
                self.queued_bytes += rows.memory.bytes();
                self.queued.push_back(rows);
            }
            Event::Ddl(ddl) => self.gate = Gate::Draining(BlockEvent::Ddl(ddl)),
            Event::Syncpoint(ts) => self.gate = Gate::Draining(BlockEvent::Syncpoint(ts)),
            event @ (Event::Failed(_) | Event::Blocked(_)) => return Some(event),
            _ => {}
        }
        self.settle();
        None
    }

    /// Any order draws a status, since the last one may have been lost. The order never supplies its content.
    pub(crate) fn handle_order_seen(&mut self) {
        self.status_due = true;
    }

    pub(crate) fn handle_write(&mut self, barrier: Position) {
        if self.life == Life::Running {
            self.gate.handle_write(barrier);
        }
    }

    pub(crate) fn handle_pass(&mut self, barrier: Position) {
        if self.life == Life::Running {
            self.gate.handle_pass(barrier);
            self.settle();
        }
    }

    pub(crate) fn handle_stop(&mut self) {
        self.life = match self.life {
            Life::Running | Life::Leaving => Life::Leaving,
            Life::Recovering | Life::Left => Life::Left,
        };
        (self.queued, self.queued_bytes) = (VecDeque::new(), 0);
    }

    pub(crate) fn handle_rows_written(&mut self) {
        if let Some(Cursor { position, partial }) = self.writing_to.take() {
            self.flush_to(position);
            self.flushed.partial = partial;
        }
        self.status_due |= self.is_stopped();
        self.settle();
    }

    pub(crate) fn handle_block_written(&mut self) {
        if let Gate::Writing(event) = std::mem::take(&mut self.gate) {
            self.flush_to(event.position());
        }
    }

    pub(crate) fn handle_tick(&mut self) {
        self.quiet_ticks = self.quiet_ticks.saturating_add(1);
        self.status_due |= self.quiet_ticks >= STATUS_TICKS;
        if self.life == Life::Running {
            self.collector.handle_tick();
        }
    }

    pub(crate) fn has_request(&self) -> bool {
        self.life == Life::Leaving || self.life == Life::Running && self.collector.has_request(self.is_held())
    }

    pub(crate) fn poll_request(&mut self) -> Option<Request> {
        match self.life {
            Life::Running => self.collector.poll_request(&self.span, self.flushed.position, self.is_held()),
            Life::Leaving => {
                self.life = Life::Left;
                Some(Request::Remove)
            }
            Life::Recovering | Life::Left => None,
        }
    }

    pub(crate) fn has_status(&self) -> bool {
        self.status_due && self.life != Life::Recovering
    }

    pub(crate) fn poll_status(&mut self) -> Option<Status> {
        self.has_status().then(|| {
            (self.status_due, self.quiet_ticks) = (false, 0);
            let stage =
                if self.is_stopped() { Stage::Stopped(self.flushed.partial.clone()) } else { self.gate.stage() };
            Status::new(self.id, self.flushed.position, stage)
        })
    }

    pub(crate) fn has_rows(&self) -> bool {
        !self.queued.is_empty() && self.writing_to.is_none()
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// What the queued rows are counted against.
    pub(crate) fn budget(&self) -> Option<&MemoryBudget> {
        self.queued.back().map(|event| event.memory.budget())
    }

    /// Whether rows can still join those that are queued.
    pub(crate) fn expects_rows(&self, target_ts: Option<Ts>) -> bool {
        !self.is_held() && target_ts.is_none_or(|target| self.collector.position() < Position::dml(target))
    }

    /// Takes the next rows to write. The caller keeps the event, which holds their memory, until they are written.
    pub(crate) fn poll_rows(&mut self) -> Option<(RowWrite, Arc<RowsEvent>)> {
        let event = self.queued.pop_front()?;
        self.queued_bytes -= event.memory.bytes();
        if self.queued.is_empty() {
            // An idle table keeps no buffer.
            self.queued = VecDeque::new();
        }
        self.writing_to = Some(event.cursor.clone());
        let may_repeat = event.rows.iter().next().is_some_and(|first| first.commit_ts() <= self.replay_until);
        let mut write = RowWrite::new(event.rows.clone(), may_repeat);
        (write.span, write.follows_handover) = (Some(self.span.clone()), std::mem::take(&mut self.follows_handover));
        Some((write, event))
    }

    pub(crate) fn poll_block(&mut self) -> Option<BlockEvent> {
        if self.life == Life::Running { self.gate.poll_write() } else { None }
    }

    /// Whether no write is running and none will follow.
    pub(crate) fn is_stopped(&self) -> bool {
        matches!(self.life, Life::Leaving | Life::Left)
            && self.writing_to.is_none()
            && !matches!(self.gate, Gate::Writing(_))
    }

    pub(crate) fn wait(&self) -> Wait<'_> {
        match &self.gate {
            _ if self.life == Life::Recovering => Wait::Ledger,
            _ if !self.is_drained() => Wait::Rows,
            Gate::Draining(event) | Gate::Waiting(event) => Wait::Barrier(event),
            Gate::Chosen(event) | Gate::Writing(event) => Wait::Write(event),
            Gate::Open if self.collector.is_open() => Wait::Events,
            Gate::Open => Wait::Stream,
        }
    }

    fn is_held(&self) -> bool {
        self.gate.event().is_some()
    }

    fn is_drained(&self) -> bool {
        self.queued.is_empty() && self.writing_to.is_none()
    }

    /// The flushed position follows the stream only while nothing is queued or in flight.
    fn settle(&mut self) {
        if self.life == Life::Running && self.is_drained() {
            self.flush_to(self.gate.event().map_or(self.collector.position(), |event| event.position().prev()));
            self.status_due |= self.gate.handle_drained(&self.span);
        }
    }

    fn flush_to(&mut self, position: Position) {
        if position > self.flushed.position {
            (self.flushed, self.status_due) = (position.into(), true);
            self.collector.handle_flushed();
        }
    }
}
