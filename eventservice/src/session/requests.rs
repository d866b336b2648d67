//! What dispatchers ask of a session. Nothing here waits for a scan, the upstream or the reader of events.

use tiderace_common::{
    DispatcherId, Error, Event, Position, Reader, Request, Result, Span, StreamEpoch, StreamEvent, Ts,
};

use super::{BATCH, Session};
use crate::stream::Stream;

impl Session {
    pub(super) async fn handle_requests(&mut self, requests: Vec<(DispatcherId, Request)>) {
        let (mut readers, mut released, mut removed) = (Vec::new(), Vec::new(), Vec::new());
        for (id, request) in requests {
            let Some(stream) = self.streams.get_mut(&id) else {
                match request {
                    Request::Register { span, from, .. } => readers.extend(self.register(id, span, from).await),
                    Request::Reset { epoch, .. } | Request::Heartbeat { epoch, .. } => {
                        self.refuse(id, epoch, Event::Unknown)
                    }
                    _ => {}
                }
                continue;
            };
            stream.silent_sweeps = 0;
            match request {
                Request::Register { .. } => {
                    let ready = stream.answer(Event::Ready(stream.registration));
                    self.answer(ready);
                }
                Request::Reset { registration, epoch, .. } if registration != stream.registration => {
                    self.refuse(id, epoch, Event::Unknown);
                }
                Request::Reset { epoch, from, .. } if epoch > stream.epoch => {
                    self.scans.cancel(stream.cursor.position, id);
                    stream.handle_reset(epoch, from);
                    // The stream goes on from what is known already. The upstream may never speak again.
                    self.ready.push(stream);
                }
                // The dispatcher is in an epoch that this registration never opened.
                Request::Heartbeat { epoch, .. } if stream.epoch == StreamEpoch(0) => {
                    self.refuse(id, epoch, Event::Unknown)
                }
                Request::Heartbeat { epoch, flushed, .. } if epoch == stream.epoch => {
                    let before = stream.released.ts;
                    if stream.handle_flushed(flushed) {
                        self.ready.push(stream);
                    }
                    released
                        .extend(stream.reader().filter(|_| stream.released.ts > before).zip(Some(stream.released.ts)));
                }
                Request::Explain => self.explain(id).await,
                Request::Remove => removed.push(id),
                _ => {}
            }
        }
        if !readers.is_empty() {
            self.register_readers(readers).await;
        }
        if !released.is_empty() {
            self.shared.store.release(released).await;
        }
        self.remove(removed).await;
    }

    /// Pins the schema history and creates the stream. Its reader is registered before it can say Ready.
    async fn register(&mut self, id: DispatcherId, span: Span, from: Position) -> Option<Reader> {
        if let Err(error) = self.pin_history(from.checkpoint()).await {
            self.refuse_registrations(vec![id], &error);
            return None;
        }
        let mut stream = Stream::new(id, span.table(), self.shared.next_registration(), from);
        self.ready.push(&mut stream);
        let reader = stream.reader();
        self.streams.insert(id, stream);
        let mut reader = Reader::new(reader?, span, from.ts);
        reader.filter_loop = self.status.changefeed.bdr_mode;
        self.readers.insert(reader.id, id);
        Some(reader)
    }

    async fn pin_history(&mut self, from: Ts) -> Result<()> {
        if self.history.as_ref().is_none_or(|(pinned, _)| from < *pinned) {
            self.history = Some((from, self.shared.schemas.pin(from).await?));
        }
        Ok(())
    }

    async fn register_readers(&mut self, readers: Vec<Reader>) {
        let ids: Vec<_> = readers.iter().map(|reader| reader.id).collect();
        match self.shared.store.register(readers, self.inbox.clone()).await {
            Ok(progress) => self.handle_progress(progress),
            Err(error) => {
                let dispatchers = ids.iter().filter_map(|reader| self.readers.remove(reader)).collect();
                self.refuse_registrations(dispatchers, &error);
            }
        }
    }

    /// A failure that can pass gets no answer, so the dispatcher asks again.
    fn refuse_registrations(&mut self, ids: Vec<DispatcherId>, error: &Error) {
        if error.is_retryable() {
            tracing::warn!(changefeed = %self.status.changefeed.id, %error, "cannot register dispatchers yet");
        }
        for id in ids {
            self.streams.remove(&id);
            if !error.is_retryable() {
                self.refuse(id, StreamEpoch(0), Event::Failed(error.clone()));
            }
        }
    }

    fn refuse(&mut self, dispatcher: DispatcherId, epoch: StreamEpoch, event: Event) {
        self.answer(StreamEvent::new(dispatcher, epoch, 0, event));
    }

    /// Queues an answer that the dispatcher will ask for again, unless events are not being read.
    pub(super) fn answer(&mut self, event: StreamEvent) {
        if self.outbox.len() < 4 * BATCH {
            self.outbox.push(event);
        }
    }
}
