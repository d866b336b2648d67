//! One dispatcher's stream, as a state machine with no I/O and no clock.

use std::sync::Arc;

use tiderace_common::schema::TableSchema;
use tiderace_common::{
    Cursor, DdlEvent, DispatcherId, Error, Event, Position, ReadProgress, ReaderId, Registration, StreamEpoch,
    StreamEvent, TableId, Ts,
};

use crate::row_filter::RowFilter;
use crate::scan_queue::{Outcome, Task};
use crate::scanner::Scan;
use crate::status::{ChangefeedStatus, Front};

pub(crate) struct Stream {
    pub id: DispatcherId,
    pub table: TableId,
    pub registration: Registration,
    pub epoch: StreamEpoch,
    pub state: State,
    /// Moves only with output that is handed on.
    pub cursor: Cursor,
    /// The dispatcher will never ask for anything up to here again.
    pub released: Position,
    /// The event store's resolved ts.
    pub stored: Ts,
    pub schema: Option<Arc<TableSchema>>,
    /// Whether to say again what was last said, for a dispatcher that may have missed it.
    pub repeat: bool,
    /// Whether anything but an answer was sent since the last sweep.
    pub spoke: bool,
    /// The sweeps since the dispatcher was last heard.
    pub silent_sweeps: u8,
    /// Whether it is in the session's ready list.
    pub ready: bool,
    /// Whether it is in the session's list of streams that the schema store holds back.
    pub awaits_schema: bool,
    /// Goes with `schema`.
    filter: Option<Arc<RowFilter>>,
    last_commit: Ts,
    sequence: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// Waits for the first reset.
    Registered,
    /// Owes the handshake.
    Opening,
    /// Has passed a DDL, and needs the table's new definition.
    Reloading,
    Flowing,
    /// Its scan is queued or running.
    Scanning,
    /// The cursor is at a DDL or a syncpoint that the dispatcher has not passed.
    Held,
    Failed(Box<Error>),
}

/// What a flowing stream does next.
pub(crate) enum Step {
    Send(StreamEvent),
    Scan(Task),
    Wait,
}

impl Stream {
    pub(crate) fn new(id: DispatcherId, table: TableId, registration: Registration, from: Position) -> Self {
        Self {
            id,
            table,
            registration,
            epoch: StreamEpoch(0),
            state: State::Registered,
            cursor: from.into(),
            released: from,
            stored: if table == TableId::TRIGGER { Ts::MAX } else { Ts::ZERO },
            schema: None,
            filter: None,
            repeat: true,
            spoke: false,
            silent_sweeps: 0,
            ready: false,
            awaits_schema: false,
            last_commit: Ts::ZERO,
            sequence: 0,
        }
    }

    /// The trigger has no rows, and so no reader.
    pub(crate) fn reader(&self) -> Option<ReaderId> {
        (self.table != TableId::TRIGGER).then_some(ReaderId(self.registration.0))
    }

    /// The ts of the table definition that the next rows are decoded with, and above which the next DDL lies.
    pub(crate) fn schema_ts(&self) -> Ts {
        self.cursor.position.checkpoint()
    }

    pub(crate) fn front(&self) -> Front {
        let sent = self.cursor.position.checkpoint();
        Front { received: self.reader().map(|_| self.stored.max(sent)), sent: Some(sent) }
    }

    pub(crate) fn handle_progress(&mut self, progress: ReadProgress) {
        self.stored = self.stored.max(progress.resolved);
        self.last_commit = self.last_commit.max(progress.last_commit);
    }

    pub(crate) fn handle_reset(&mut self, epoch: StreamEpoch, from: Cursor) {
        (self.epoch, self.sequence, self.cursor) = (epoch, 0, from);
        match self.state {
            State::Failed(_) => self.repeat = true,
            _ => self.state = State::Opening,
        }
    }

    /// Returns whether the stream may now go on past a barrier.
    pub(crate) fn handle_flushed(&mut self, flushed: Position) -> bool {
        self.released = self.released.max(flushed.min(self.cursor.position));
        let passed = self.state == State::Held && flushed >= self.cursor.position;
        if passed {
            self.state = State::Reloading;
        }
        passed
    }

    /// Takes the definition at [`Self::schema_ts`], and returns the handshake if that was owed.
    pub(crate) fn handle_schema(
        &mut self,
        schema: Option<Arc<TableSchema>>,
        status: &ChangefeedStatus,
    ) -> Option<StreamEvent> {
        self.filter = schema.as_ref().and_then(|table| status.row_filters.of(&status.changefeed, table));
        self.schema = schema;
        let was_opening = std::mem::replace(&mut self.state, State::Flowing) == State::Opening;
        // A resolved event follows the handshake even if the stream has nowhere to go.
        self.repeat |= was_opening;
        was_opening.then(|| self.numbered(Event::Handshake(self.schema.clone())))
    }

    pub(crate) fn fail(&mut self, error: Error) {
        if !matches!(self.state, State::Failed(_)) {
            (self.state, self.repeat) = (State::Failed(Box::new(error)), true);
        }
    }

    /// Decides how a flowing stream goes on, given its next DDL up to the schema store's resolved ts.
    pub(crate) fn step(&mut self, ddl: Option<Arc<DdlEvent>>, schema_resolved: Ts, status: &ChangefeedStatus) -> Step {
        let bound = self.stored.min(schema_resolved).min(status.changefeed.target_ts.unwrap_or(Ts::MAX));
        let ddl = ddl.map(|ddl| (ddl.position(), Event::Ddl(ddl)));
        let syncpoint = status.syncpoint_after(self.cursor.position).map(|at| (at, Event::Syncpoint(at.ts)));
        let block = ddl.into_iter().chain(syncpoint).filter(|(at, _)| at.ts <= bound).min_by_key(|(at, _)| *at);
        let until = block.as_ref().map_or(Position::ddl(bound), |(at, _)| at.prev());

        let may_have_rows = self.last_commit.min(until.ts) > self.cursor.position.ts;
        if let (true, Some(reader), Some(schema)) = (may_have_rows, self.reader(), &self.schema) {
            let (schema, filter) = (schema.clone(), self.filter.clone());
            let scan = Scan { reader, table: self.table, schema, filter, from: self.cursor.clone(), until };
            self.state = State::Scanning;
            return Step::Scan(Task { dispatcher: self.id, epoch: self.epoch, scan });
        }
        match block {
            Some((at, event)) => {
                (self.cursor, self.state) = (at.into(), State::Held);
                Step::Send(self.numbered(event))
            }
            None if until > self.cursor.position => {
                self.cursor = until.into();
                Step::Send(self.resolved())
            }
            None => Step::Wait,
        }
    }

    /// Whether `task` is the scan that the stream waits for, and not one that a reset abandoned.
    pub(crate) fn awaits(&self, task: &Task) -> bool {
        self.state == State::Scanning && self.epoch == task.epoch && self.reader() == Some(task.scan.reader)
    }

    pub(crate) fn handle_scanned(&mut self, outcome: Outcome) -> Option<StreamEvent> {
        self.state = State::Flowing;
        match outcome {
            Outcome::Rows(rows) => {
                self.cursor = rows.cursor.clone();
                return Some(self.numbered(Event::Rows(Arc::new(rows))));
            }
            Outcome::Nothing(cursor) => (self.cursor, self.repeat) = (cursor, true),
            Outcome::NotReached => {}
            Outcome::Failed(error) => self.fail(error),
        }
        None
    }

    /// What was last said, if that is due again.
    pub(crate) fn poll_repeat(&mut self) -> Option<StreamEvent> {
        if !std::mem::take(&mut self.repeat) {
            return None;
        }
        match &self.state {
            State::Registered => Some(self.unnumbered(Event::Ready(self.registration))),
            State::Opening => None,
            State::Failed(error) => Some(self.unnumbered(Event::Failed(Error::clone(error)))),
            State::Reloading | State::Flowing | State::Scanning | State::Held => Some(self.resolved()),
        }
    }

    /// An answer cannot expose a lost event, so it does not put off the next repeat.
    pub(crate) fn answer(&self, event: Event) -> StreamEvent {
        StreamEvent::new(self.id, self.epoch, self.sequence, event)
    }

    fn unnumbered(&mut self, event: Event) -> StreamEvent {
        self.spoke = true;
        self.answer(event)
    }

    fn numbered(&mut self, event: Event) -> StreamEvent {
        self.sequence += 1;
        self.unnumbered(event)
    }

    fn resolved(&mut self) -> StreamEvent {
        self.repeat = false;
        self.unnumbered(Event::Resolved(self.cursor.position.checkpoint()))
    }
}
