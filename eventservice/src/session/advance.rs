//! Moves ready streams forward, a batch at a time, with two calls to the schema store at most.

use tiderace_common::{DispatcherId, Result, TableId, Ts};

use super::{BATCH, Session};
use crate::stream::{State, Step, Stream};

impl Session {
    pub(super) async fn advance(&mut self) {
        let count = self.ready.0.len().min(BATCH);
        let batch: Vec<_> = self.ready.0.drain(..count).collect();
        let outcome = self.step_all(&batch).await;
        for id in batch {
            let Some(stream) = self.streams.get_mut(&id) else { continue };
            stream.ready = false;
            let awaits_schema = match stream.state {
                State::Opening | State::Reloading => true,
                State::Flowing => stream.stored > self.schema_resolved,
                _ => false,
            };
            if let Some(error) = outcome.as_ref().err().or(self.schema_failure.as_ref().filter(|_| awaits_schema)) {
                stream.fail(error.clone());
            } else if awaits_schema && !std::mem::replace(&mut stream.awaits_schema, true) {
                self.awaiting_schema.push(id);
            }
            self.outbox.extend(stream.poll_repeat());
        }
    }

    async fn step_all(&mut self, batch: &[DispatcherId]) -> Result<()> {
        let resolved = self.schema_resolved;
        let needs_schema = |stream: &Stream| {
            matches!(stream.state, State::Opening | State::Reloading) && stream.schema_ts() <= resolved
        };
        let (ids, tables) = self.select(batch, needs_schema);
        if !ids.is_empty() {
            for (id, schema) in ids.iter().zip(self.shared.schemas.table_schemas(&tables).await?) {
                let schema = schema.map(|schema| self.status.changefeed.filter.routes.apply(schema));
                self.outbox
                    .extend(self.streams.get_mut(id).and_then(|stream| stream.handle_schema(schema, &self.status)));
            }
        }

        let (ids, tables) = self.select(batch, |stream| stream.state == State::Flowing);
        if !ids.is_empty() {
            let ddls = self.shared.schemas.next_ddls(&self.status.changefeed.filter, &tables).await?;
            // Streams are woken by the resolved ts that the session has seen, so they must not go by a later one.
            let resolved = resolved.min(ddls.resolved);
            for (id, ddl) in ids.iter().zip(ddls.next) {
                match self.streams.get_mut(id).map(|stream| stream.step(ddl, resolved, &self.status)) {
                    Some(Step::Send(event)) => self.outbox.push(event),
                    Some(Step::Scan(task)) => self.scans.push(task),
                    Some(Step::Wait) | None => {}
                }
            }
        }
        Ok(())
    }

    fn select(
        &self,
        batch: &[DispatcherId],
        wanted: impl Fn(&Stream) -> bool,
    ) -> (Vec<DispatcherId>, Vec<(TableId, Ts)>) {
        let streams = batch.iter().filter_map(|id| self.streams.get(id)).filter(|stream| wanted(stream));
        streams.map(|stream| (stream.id, (stream.table, stream.schema_ts()))).unzip()
    }
}
