//! Says what a stream is waiting for.

use std::time::Duration;

use tiderace_common::{Blocker, BlockerKind, DispatcherId, Event};

use super::Session;
use crate::stream::State;

impl Session {
    pub(super) async fn explain(&mut self, id: DispatcherId) {
        let Some(stream) = self.streams.get(&id) else { return };
        let local = |kind, what: &str| Blocker::new(kind, what, Duration::ZERO);
        let table = match &stream.schema {
            Some(schema) => format!("table {}", schema.name()),
            None => format!("table {}", stream.table),
        };
        let is_schema_behind = stream.state == State::Opening || self.schema_resolved <= stream.stored;
        let blocker = match stream.reader() {
            _ if stream.state == State::Scanning && self.scans.is_out_of_memory() => {
                local(BlockerKind::Memory, "the sink to take the rows that fill the memory quota").on_behalf_of(table)
            }
            _ if stream.state == State::Scanning => {
                local(BlockerKind::Backlog, "a scan of stored changes").on_behalf_of(table)
            }
            Some(reader) if !is_schema_behind => {
                let blocker = self.shared.store.blocker(reader).await;
                blocker.unwrap_or_else(|| local(BlockerKind::Region, "a resolved ts")).on_behalf_of(table)
            }
            _ => {
                let blocker = self.shared.schemas.blocker().await;
                blocker.unwrap_or_else(|| local(BlockerKind::Region, "a resolved ts")).on_behalf_of("the DDL stream")
            }
        };
        self.answer(stream.answer(Event::Blocked(Box::new(blocker))));
    }
}
