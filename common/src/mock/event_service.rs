use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{mpsc, watch};

use crate::rows::{RowBatch, RowChange};
use crate::{
    Changefeed, DispatcherId, Event, EventConnection, EventService, MemoryBudget, Position, Registration, Request,
    Result, RowsEvent, Span, StreamEpoch, StreamEvent, Ts,
};

/// An [`EventService`] that is handed its rows, before or after dispatchers register, and keeps them all in memory.
///
/// Each dispatcher gets the rows of its span as they were given. There is no DDL, syncpoint, filter or quota.
#[derive(Clone, Default)]
pub struct FakeEventService(watch::Sender<Log>);

#[derive(Default)]
struct Log {
    batches: Vec<RowBatch>,
    resolved: Ts,
}

struct Session {
    changefeed: Arc<Changefeed>,
    streams: BTreeMap<DispatcherId, Stream>,
    outbox: Vec<StreamEvent>,
}

struct Stream {
    span: Span,
    epoch: StreamEpoch,
    /// 0 until the handshake is sent.
    sequence: u64,
    position: Position,
}

impl FakeEventService {
    /// Adds rows, which are sent once they are [resolved](Self::resolve).
    ///
    /// A table's batches have to come in commit order, and no two of them may share a commit ts.
    pub fn commit(&self, rows: RowBatch) {
        self.0.send_modify(|log| log.batches.push(rows));
    }

    /// Takes every stream up to `ts`.
    pub fn resolve(&self, ts: Ts) {
        self.0.send_modify(|log| log.resolved = log.resolved.max(ts));
    }
}

#[async_trait]
impl EventService for FakeEventService {
    async fn connect(&self, changefeed: Arc<Changefeed>) -> Result<EventConnection> {
        let ((requests, mut asked), (answers, events)) = (mpsc::channel::<Vec<_>>(16), mpsc::channel(16));
        let mut session = Session { changefeed, streams: BTreeMap::new(), outbox: Vec::new() };
        let mut log = self.0.subscribe();
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    biased;
                    room = answers.reserve(), if !session.outbox.is_empty() => {
                        let Ok(room) = room else { return };
                        room.send(std::mem::take(&mut session.outbox));
                    }
                    batch = asked.recv() => {
                        let Some(batch) = batch else { return };
                        batch.into_iter().for_each(|(id, request)| session.handle(id, request));
                    }
                    Ok(()) = log.changed() => {}
                }
                session.catch_up(&log.borrow());
            }
        });
        Ok(EventConnection::new(requests, events))
    }
}

impl Session {
    fn handle(&mut self, id: DispatcherId, request: Request) {
        match (request, self.streams.get_mut(&id)) {
            (Request::Register { span, from }, _) => {
                let new = Stream { span, epoch: StreamEpoch(0), sequence: 0, position: from };
                let stream = self.streams.entry(id).or_insert(new);
                self.outbox.push(stream.event(id, Event::Ready(Registration(id.0))));
            }
            (Request::Reset { epoch, .. } | Request::Heartbeat { epoch, .. }, None) => {
                self.outbox.push(StreamEvent::new(id, epoch, 0, Event::Unknown));
            }
            (Request::Reset { epoch, from, .. }, Some(stream)) if epoch > stream.epoch => {
                (stream.epoch, stream.sequence, stream.position) = (epoch, 0, from.position);
            }
            (Request::Remove, _) => drop(self.streams.remove(&id)),
            (Request::Reset { .. } | Request::Heartbeat { .. } | Request::Explain, _) => {}
        }
    }

    fn catch_up(&mut self, log: &Log) {
        let until = log.resolved.min(self.changefeed.target_ts.unwrap_or(Ts::MAX));
        for (&id, stream) in self.streams.iter_mut().filter(|(_, stream)| stream.epoch > StreamEpoch(0)) {
            let table = stream.span.table();
            let batches = log.batches.iter().filter(|batch| batch.table() == table);
            if stream.sequence == 0 {
                let definition = batches.clone().next().map(|batch| batch.schema().clone());
                self.outbox.push(stream.event(id, Event::Handshake(definition)));
            }
            for batch in batches {
                if let Some(rows) = stream.take_rows(batch, until) {
                    self.outbox.push(stream.event(id, Event::Rows(Arc::new(rows))));
                }
            }
            if stream.position < Position::ddl(until) {
                stream.position = Position::ddl(until);
                self.outbox.push(stream.event(id, Event::Resolved(until)));
            }
        }
    }
}

impl Stream {
    fn event(&mut self, id: DispatcherId, event: Event) -> StreamEvent {
        self.sequence += u64::from(matches!(event, Event::Handshake(_) | Event::Rows(_)));
        StreamEvent::new(id, self.epoch, self.sequence, event)
    }

    /// The rows of `batch` that the stream has yet to send, if there are any.
    fn take_rows(&mut self, batch: &RowBatch, until: Ts) -> Option<RowsEvent> {
        let (mut rows, range) = (RowBatch::new(batch.schema().clone(), batch.table()), self.span.range());
        let is_due = |change: &RowChange<'_>| {
            let ts = change.commit_ts();
            Position::dml(ts) > self.position && ts <= until && (self.span.is_whole() || range.contains(change.key()))
        };
        for change in batch.iter().filter(is_due) {
            rows.push_change(change).expect("part of a batch fits in a batch");
        }
        self.position = Position::dml(rows.last()?.commit_ts());
        let memory = MemoryBudget::new(usize::MAX).force_reserve(rows.memory_size());
        Some(RowsEvent::new(Arc::new(rows), self.position.into(), memory))
    }
}
