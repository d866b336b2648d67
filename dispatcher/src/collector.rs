//! The receiving end of an event stream: lets each event through once, in order, and with none missing.

use tiderace_common::{Cursor, Event, Position, Registration, Request, Span, StreamEpoch, StreamEvent};

/// A stream that has been silent for this many ticks is asked whether it still exists.
const SILENT_TICKS: u8 = 4;
/// A stream that brings only resolved timestamps is answered after this many ticks, well before it would expire.
const IDLE_TICKS: u8 = 10;

pub(crate) struct Collector {
    link: Link,
    epoch: StreamEpoch,
    sequence: u64,
    /// The last thing received. A reset resumes exactly here.
    cursor: Cursor,
    request_due: bool,
    silent_ticks: u8,
    ticks_since_request: u8,
    /// Whether the service holds rows, or the stream itself, until it hears that they are flushed.
    owes_heartbeat: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Registering,
    /// A new epoch is needed.
    Broken(Registration),
    /// The reset is out, and the handshake is awaited.
    Opening(Registration),
    Open(Registration),
}

impl Collector {
    pub(crate) fn new(cursor: Cursor) -> Self {
        let epoch = StreamEpoch(0);
        let (sequence, silent_ticks, ticks_since_request) = (0, 0, 0);
        let (link, request_due, owes_heartbeat) = (Link::Registering, true, false);
        Self { link, epoch, sequence, cursor, request_due, silent_ticks, ticks_since_request, owes_heartbeat }
    }

    /// Everything up to here has been let through.
    pub(crate) fn position(&self) -> Position {
        self.cursor.position
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.link, Link::Open(_))
    }

    /// Returns the event if the dispatcher has to act on it. With `held`, at a barrier, nothing new is accepted.
    pub(crate) fn handle_event(&mut self, event: StreamEvent, held: bool) -> Option<Event> {
        let StreamEvent { epoch, sequence, event, .. } = event;
        let registration = match (self.link, &event) {
            (Link::Registering, Event::Ready(registration)) => {
                return self.relink(Link::Broken(*registration));
            }
            (Link::Registering, Event::Failed(_)) => return Some(event),
            (Link::Opening(registration) | Link::Open(registration), _) if epoch == self.epoch => registration,
            _ => return None,
        };
        // An explanation says nothing of what was lost, so it must not put off the resend that would mend that.
        if !matches!(event, Event::Blocked(_)) {
            self.silent_ticks = 0;
        }
        let expected = match event {
            Event::Unknown => return self.relink(Link::Registering),
            Event::Failed(_) | Event::Blocked(_) => return Some(event),
            Event::Handshake(_) | Event::Rows(_) | Event::Ddl(_) | Event::Syncpoint(_) if !held => self.sequence + 1,
            Event::Handshake(_) | Event::Rows(_) | Event::Ddl(_) | Event::Syncpoint(_) if sequence <= self.sequence => {
                return None;
            }
            Event::Resolved(_) => self.sequence,
            Event::Rows(_) | Event::Ddl(_) | Event::Syncpoint(_) => {
                return self.relink(Link::Broken(registration));
            }
            _ => return None,
        };
        if sequence < expected {
            return None;
        }
        if sequence > expected || self.is_open() == matches!(event, Event::Handshake(_)) {
            return self.relink(Link::Broken(registration));
        }
        self.sequence = sequence;
        self.owes_heartbeat |= !matches!(event, Event::Resolved(_));
        match &event {
            Event::Handshake(_) => (self.link, self.request_due) = (Link::Open(registration), false),
            Event::Rows(rows) => self.cursor = rows.cursor.clone(),
            Event::Ddl(ddl) => self.cursor = ddl.position().into(),
            Event::Syncpoint(ts) => self.cursor = Position::syncpoint(*ts).into(),
            Event::Resolved(ts) if !held && Position::ddl(*ts) > self.cursor.position => {
                self.cursor = Position::ddl(*ts).into();
            }
            // The service repeats itself, so it may have missed the last heartbeat.
            Event::Resolved(_) => self.request_due = true,
            _ => {}
        }
        Some(event)
    }

    /// The flushed position has moved.
    pub(crate) fn handle_flushed(&mut self) {
        self.request_due |= self.is_open() && self.owes_heartbeat;
    }

    pub(crate) fn handle_tick(&mut self) {
        self.silent_ticks = self.silent_ticks.saturating_add(1);
        self.ticks_since_request = self.ticks_since_request.saturating_add(1);
        self.request_due |= self.ticks_since_request >= IDLE_TICKS;
        self.request_due |= self.silent_ticks >= if self.is_open() { SILENT_TICKS } else { 2 };
    }

    /// A reset waits until the barrier is passed, since the stream would go on from behind it.
    pub(crate) fn has_request(&self, held: bool) -> bool {
        self.request_due && !(held && matches!(self.link, Link::Broken(_)))
    }

    pub(crate) fn poll_request(&mut self, span: &Span, flushed: Position, held: bool) -> Option<Request> {
        if !self.has_request(held) {
            return None;
        }
        (self.request_due, self.silent_ticks, self.ticks_since_request) = (false, 0, 0);
        self.owes_heartbeat &= Cursor::from(flushed) != self.cursor;
        if let Link::Broken(registration) = self.link {
            (self.link, self.epoch, self.sequence) = (Link::Opening(registration), StreamEpoch(self.epoch.0 + 1), 0);
        }
        Some(match self.link {
            Link::Registering => Request::register(span.clone(), flushed),
            // Resent under the same epoch, so that a slow service is not made to start over.
            Link::Broken(registration) | Link::Opening(registration) => {
                Request::reset(registration, self.epoch, self.cursor.clone())
            }
            Link::Open(_) => Request::heartbeat(self.epoch, flushed),
        })
    }

    fn relink(&mut self, link: Link) -> Option<Event> {
        (self.link, self.request_due) = (link, true);
        None
    }
}
