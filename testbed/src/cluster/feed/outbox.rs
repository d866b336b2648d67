//! A stream's queue, and how events are packed into messages.

use std::collections::VecDeque;
use std::time::Duration;

use tiderace_tikv::unstable::proto::cdcpb::event::{self, Row};
use tiderace_tikv::unstable::proto::cdcpb::{ChangeDataEvent, Event, ResolvedTs};
use tokio::time::Instant;

const EVENTS_PER_MESSAGE: usize = 64;
const BYTES_PER_MESSAGE: usize = 6 << 20;
/// Roughly what the numbers and tags of a row or an event take.
const OVERHEAD: usize = 32;

pub(super) enum Item {
    // Boxed, since room for an error makes an event several times as large as a resolved ts.
    Event(Box<Event>),
    Resolved(ResolvedTs),
}

pub(super) fn row_size(row: &Row) -> usize {
    OVERHEAD + row.key.len() + row.value.len() + row.old_value.len()
}

impl From<Event> for Item {
    fn from(event: Event) -> Self {
        Self::Event(Box::new(event))
    }
}

impl Item {
    pub(super) fn is_error(&self) -> bool {
        matches!(self, Self::Event(event) if matches!(event.event, Some(event::Event::Error(_))))
    }

    pub(super) fn size(&self) -> usize {
        OVERHEAD
            + match self {
                Self::Event(event) => match &event.event {
                    Some(event::Event::Entries(rows)) => rows.entries.iter().map(row_size).sum(),
                    _ => 0,
                },
                Self::Resolved(resolved) => size_of_val(&resolved.regions[..]),
            }
    }
}

/// One message in the making: either events or one resolved ts.
#[derive(Default)]
pub(super) struct Packet {
    message: ChangeDataEvent,
    bytes: usize,
}

impl Packet {
    /// An event of any size fits into an empty message.
    pub(super) fn has_room(&self, size: usize) -> bool {
        let events = self.message.events.len();
        events == 0 || (events < EVENTS_PER_MESSAGE && self.bytes + size <= BYTES_PER_MESSAGE)
    }

    pub(super) fn push(&mut self, event: Event, size: usize) {
        self.message.events.push(event);
        self.bytes += size;
    }

    pub(super) fn into_message(self) -> Option<ChangeDataEvent> {
        Some(self.message).filter(|message| !message.events.is_empty() || message.resolved_ts.is_some())
    }
}

pub(super) struct Outbox {
    items: VecDeque<(Item, usize)>,
    bytes: usize,
    resolved: usize,
    last_flush: Instant,
}

impl Outbox {
    pub(super) fn new() -> Self {
        Self { items: VecDeque::new(), bytes: 0, resolved: 0, last_flush: Instant::now() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The number of resolved timestamps in the queue.
    pub(super) fn resolved(&self) -> usize {
        self.resolved
    }

    /// For how long the reader has taken nothing although something is queued.
    pub(super) fn stuck_for(&self) -> Duration {
        if self.is_empty() { Duration::ZERO } else { self.last_flush.elapsed() }
    }

    pub(super) fn push(&mut self, item: Item, size: usize) {
        self.resolved += usize::from(matches!(item, Item::Resolved(_)));
        self.items.push_back((item, size));
        self.bytes += size;
    }

    /// Moves what fits into `packet`, and returns the bytes that left the queue.
    pub(super) fn fill(&mut self, packet: &mut Packet) -> usize {
        let before = self.bytes;
        self.last_flush = Instant::now();
        while let Some((item, size)) = self.items.pop_front_if(|(item, size)| match item {
            Item::Event(_) => packet.has_room(*size),
            Item::Resolved(_) => packet.message.events.is_empty(),
        }) {
            self.bytes -= size;
            match item {
                Item::Event(event) => packet.push(*event, size),
                Item::Resolved(resolved) => {
                    self.resolved -= 1;
                    packet.message.resolved_ts = Some(resolved);
                    break;
                }
            }
        }
        before - self.bytes
    }
}
