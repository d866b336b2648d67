//! Links that lose, repeat, delay and reorder single messages.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_common::{Changefeed, DispatcherId, Event, EventConnection, EventService, Request, Result, StreamEvent};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::sim::chaos::{Chaos, Fault};
use crate::sim::feed::Feed;
use crate::sim::streams::Streams;
use crate::sim::totals::Seen;

const LONGEST_DELAY_MS: u64 = 8000;
/// Longer than the event service remembers a silent dispatcher.
const SILENCE: Duration = Duration::from_secs(66);

/// The faults that lose, repeat and delay one kind of message.
pub(super) type Faults = [Fault; 3];
const REQUESTS: Faults = [Fault::RequestLost, Fault::RequestRepeated, Fault::RequestDelayed];
const EVENTS: Faults = [Fault::EventLost, Fault::EventRepeated, Fault::EventDelayed];

/// Leaves in `batch` what arrives at once, and returns what arrives later.
pub(super) fn disturb<T: Clone>(
    chaos: &Chaos,
    [lost, repeated, delayed]: Faults,
    batch: &mut Vec<T>,
) -> Vec<(Duration, T)> {
    let mut late = Vec::new();
    batch.retain(|message| {
        if chaos.strikes(lost) {
            return false;
        }
        let is_delayed = chaos.strikes(delayed);
        for _ in 0..u8::from(is_delayed) + u8::from(chaos.strikes(repeated)) {
            let longest = chaos.draw(|rng| if rng.bool() { LONGEST_DELAY_MS } else { 100 });
            late.push((chaos.time_up_to(longest), message.clone()));
        }
        !is_delayed
    });
    late
}

/// One term's way to a node's event service.
pub(crate) struct LossyEvents {
    feed: Arc<Feed>,
    service: Arc<dyn EventService>,
    streams: Arc<Mutex<Streams>>,
}

/// What both directions of a connection share.
struct Link {
    feed: Arc<Feed>,
    silent_until: Mutex<Instant>,
    streams: Arc<Mutex<Streams>>,
}

impl LossyEvents {
    pub(crate) fn new(feed: Arc<Feed>, service: Arc<dyn EventService>) -> Self {
        Self { feed, service, streams: Arc::default() }
    }
}

#[async_trait]
impl EventService for LossyEvents {
    async fn connect(&self, changefeed: Arc<Changefeed>) -> Result<EventConnection> {
        let far = self.service.connect(changefeed).await?;
        let depth = self.feed.chaos.draw(|rng| rng.usize(1..4));
        let ((requests, near_requests), (near_events, events)) = (mpsc::channel(depth), mpsc::channel(depth));
        let silent_until = Mutex::new(Instant::now());
        let link = Link { feed: self.feed.clone(), silent_until, streams: self.streams.clone() };
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = link.carry(near_requests, far.requests, REQUESTS, Link::see_request) => {}
                () = link.carry(far.events, near_events, EVENTS, Link::see_event) => {}
            }
        });
        Ok(EventConnection::new(requests, events))
    }
}

impl Link {
    async fn carry<T: Clone + Send + 'static>(
        &self,
        mut from: mpsc::Receiver<Vec<T>>,
        to: mpsc::Sender<Vec<T>>,
        faults: Faults,
        see: fn(&Self, &T),
    ) {
        let (chaos, mut late) = (&self.feed.chaos, JoinSet::new());
        while let Some(mut batch) = from.recv().await {
            batch.iter().for_each(|message| see(self, message));
            if chaos.strikes(Fault::ConnectionClosed) {
                return self.feed.was_cut_off.store(true, Ordering::Relaxed);
            }
            if Instant::now() < *self.silent_until.lock() {
                continue;
            }
            if chaos.strikes(Fault::ConnectionSilent) {
                *self.silent_until.lock() = Instant::now() + SILENCE;
            }
            for (delay, message) in disturb(chaos, faults, &mut batch) {
                let to = to.clone();
                late.spawn(async move {
                    sleep(delay).await;
                    _ = to.send(vec![message]).await;
                });
            }
            chaos.pause().await;
            if !batch.is_empty() && to.send(batch).await.is_err() {
                return;
            }
        }
    }

    fn see_request(&self, (id, request): &(DispatcherId, Request)) {
        self.feed.trace(format_args!("asks {id} {request:?}"));
        self.streams.lock().see_request(*id, request);
        if let Request::Reset { epoch, from, .. } = request {
            self.feed.chaos.count(|totals| {
                (epoch.0 > 1).then(|| totals.saw(Seen::Reset));
                from.partial.is_some().then(|| totals.saw(Seen::ResetInsideTs));
            });
        }
    }

    fn see_event(&self, sent: &StreamEvent) {
        let StreamEvent { dispatcher, epoch, sequence, event, .. } = sent;
        let brief = std::fmt::from_fn(|f| match event {
            Event::Handshake(schema) => write!(f, "Handshake({:?})", schema.as_ref().map(|schema| schema.name())),
            Event::Rows(rows) => write!(f, "{} rows up to {:?}", rows.rows.len(), rows.cursor),
            Event::Ddl(ddl) => write!(f, "Ddl({}, {:?}, {})", ddl.commit_ts, ddl.scope, ddl.action),
            other => write!(f, "{other:?}"),
        });
        self.feed.trace(format_args!("streams {dispatcher} {epoch}.{sequence} {brief}"));
        if matches!(event, Event::Unknown) {
            self.feed.chaos.count(|totals| totals.saw(Seen::RegistrationForgotten));
        }
        self.feed.judge(|_| self.streams.lock().check_event(sent, self.feed.plan.changefeed.memory_quota));
    }
}
