//! Checks what the event service sends one node's dispatchers, before any fault strikes it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use tiderace_common::{DispatcherId, Event, Position, Request, RowsEvent, StreamEpoch, StreamEvent};

use super::judge::{Verdict, check};

#[derive(Default)]
pub(super) struct Streams {
    /// The barrier that each dispatcher was sent last, until it says that it has passed it.
    held: BTreeMap<DispatcherId, (StreamEpoch, Position)>,
    last_rows: Weak<RowsEvent>,
}

impl Streams {
    pub(super) fn see_request(&mut self, id: DispatcherId, request: &Request) {
        if let Request::Heartbeat { flushed, .. } = request {
            self.held.retain(|other, (_, barrier)| *other != id || *barrier > *flushed);
        }
    }

    pub(super) fn check_event(&mut self, sent: &StreamEvent, quota: usize) -> Verdict {
        let StreamEvent { dispatcher: id, epoch, sequence, event, .. } = sent;
        let barrier = match event {
            Event::Ddl(ddl) => Some(ddl.position()),
            Event::Syncpoint(ts) => Some(Position::syncpoint(*ts)),
            Event::Rows(rows) => {
                // Any batch exceeds the smallest quota, so it may pass only alone.
                let is_alone = std::mem::replace(&mut self.last_rows, Arc::downgrade(rows)).strong_count() == 0;
                check!("quota", is_alone || quota > 1, "dispatcher {id} is sent rows while others fill the quota");
                None
            }
            Event::Handshake(_) | Event::Resolved(_) => {
                check!("handshake", epoch.0 > 0 && *sequence > 0, "dispatcher {id} has had no handshake");
                return Ok(());
            }
            _ => return Ok(()),
        };
        check!("handshake", *sequence > 1, "dispatcher {id} has had no handshake");
        let held = self.held.get(id).filter(|(held_in, _)| held_in == epoch);
        check!("held stream", held.is_none(), "dispatcher {id} is sent more while it waits at {held:?}");
        self.held.extend(barrier.map(|barrier| (*id, (*epoch, barrier))));
        Ok(())
    }
}
