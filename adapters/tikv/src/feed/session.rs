//! The task of one store: its stream, and the matching and delivery of its rows.

mod delivery;
mod upkeep;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tiderace_common::{BlockerKind, Error, ErrorKind, Result, Ts};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval};

use self::delivery::Delivery;
use super::pending::{Fault, Storage};
use super::placer::Placed;
use super::progress::Trouble;
use super::registry::{Key, Registry};
use super::spill::Spill;
use super::watchdog::{Found, Watchdog};
use super::wire::open;
use super::{Setback, Shared};
use crate::proto::cdcpb::event::{Event, Row};
use crate::proto::cdcpb::{self, ChangeDataEvent};

/// Messages that have arrived together reach the consumer in one call.
const MESSAGES_PER_TURN: usize = 64;
/// The registrations that are fetched into the cache together.
const READ_AHEAD: usize = 64;

/// Serves the pieces that are placed on `store`, with a stream for as long as there are any.
pub(super) async fn run(shared: Arc<Shared>, store: u64, mut inbox: UnboundedReceiver<Placed>) {
    let mut last_warning: Option<Instant> = None;
    while let Some(first) = inbox.recv().await {
        let mut session = Session::new(shared.clone(), store);
        session.registry.enqueue(first);
        let Err(error) = session.serve(&mut inbox).await else { continue };
        shared.setbacks.count(Setback::Stream);
        if last_warning.is_none_or(|at| at.elapsed() > Duration::from_secs(10)) {
            last_warning = Some(Instant::now());
            tracing::warn!(store, %error, "no change feed from a store; retrying");
        }
        let trouble = Trouble::new(BlockerKind::Region, format_args!("store {store}: {error}"));
        let arrived = (0..inbox.len()).map_while(|_| inbox.try_recv().ok());
        for (piece, region) in session.registry.into_pieces().chain(arrived) {
            shared.stores.regions.forget(&region);
            shared.retry(piece, &trouble);
        }
    }
}

struct Session {
    shared: Arc<Shared>,
    store: u64,
    registry: Registry,
    storage: Storage,
    delivery: Delivery,
    watchdog: Watchdog,
    searches: JoinSet<(u64, Found)>,
    /// When the last message came, by the registry's clock.
    heard_at: Duration,
    /// Since the last tick: whether a resolved ts came, and the time spent handling messages.
    saw_resolved: bool,
    busy: Duration,
}

impl Session {
    fn new(shared: Arc<Shared>, store: u64) -> Self {
        let options = &shared.options;
        Self {
            store,
            registry: Registry::new(shared.stores.pd.cluster_id(), options.scans_per_store),
            storage: Storage::new(options.memory.clone(), Spill::new(options.spill_dir.clone())),
            delivery: Delivery::new(shared.clone(), store),
            watchdog: Watchdog::new(options.timeouts),
            searches: JoinSet::new(),
            heard_at: Duration::ZERO,
            saw_resolved: false,
            busy: Duration::ZERO,
            shared,
        }
    }

    /// Runs one stream until it fails or has nothing left to serve.
    async fn serve(&mut self, inbox: &mut UnboundedReceiver<Placed>) -> Result<()> {
        // It holds no more than one request to register and one to deregister per registration.
        let (requests, outbox) = mpsc::unbounded_channel();
        let mut messages = pin!(open(self.shared.stores.dial(self.store).await?, outbox));
        let mut period = self.tick_period();
        let mut ticks = interval(period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.registry.admit();
            for request in self.registry.requests.drain(..) {
                // If the stream has ended, reading it says why.
                let _ = requests.send(request);
            }
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    self.tick(period).await?;
                    if self.registry.is_empty() {
                        return Ok(());
                    }
                    period = self.tick_period();
                    ticks.reset_after(period);
                }
                Some(placed) = inbox.recv() => self.registry.enqueue(placed),
                message = messages.next() => {
                    let began = Instant::now();
                    let ready = std::iter::from_fn(|| messages.next().now_or_never());
                    let handled = self.handle_turn(std::iter::once(message).chain(ready)).await;
                    self.delivery.flush().await;
                    self.busy += began.elapsed();
                    handled?;
                }
            }
        }
    }

    async fn handle_turn(&mut self, messages: impl Iterator<Item = Option<Result<ChangeDataEvent>>>) -> Result<()> {
        for message in messages.take(MESSAGES_PER_TURN) {
            let message = message.ok_or_else(|| Error::unavailable("the store ended the stream"))??;
            self.heard_at = self.registry.clock;
            self.delivery.begin_round(self.registry.has_queue());
            self.registry
                .prefetch(message.events.iter().map(|it| Key { request: it.request_id, region: it.region_id }));
            for event in message.events {
                let key = Key { request: event.request_id, region: event.region_id };
                match event.event {
                    Some(Event::Entries(rows)) => self.handle_rows(key, rows.entries).await,
                    Some(Event::Error(error)) => self.handle_error(key, error).await,
                    Some(Event::ResolvedTs(ts)) => self.handle_resolved(key, Ts(ts)).await,
                    None => {}
                }
            }
            if let Some(resolved) = message.resolved_ts {
                for regions in resolved.regions.chunks(READ_AHEAD) {
                    let key = |region: &u64| Key { request: resolved.request_id, region: *region };
                    self.registry.prefetch(regions.iter().map(key));
                    for region in regions {
                        self.handle_resolved(key(region), Ts(resolved.ts)).await;
                    }
                }
            }
            if self.delivery.is_full() {
                self.delivery.flush().await;
            }
            self.relieve_memory().await;
        }
        Ok(())
    }

    async fn handle_rows(&mut self, key: Key, rows: Vec<Row>) {
        let ends_scan = self.registry.watch_scan(key, &rows);
        let Some(registration) = self.registry.live.get(&key) else { return };
        let pending = self.registry.pending.entry(key);
        let pending = pending.or_insert_with(|| self.storage.pending(registration.from, registration.initialized));
        let pushed = pending.push(rows, &mut self.storage, &mut self.delivery.taker(&registration.piece));
        if pending.is_empty()
            && let Some(pending) = self.registry.pending.remove(&key)
        {
            self.storage.recycle(pending);
        }
        if ends_scan {
            self.registry.finish_scan(key);
        }
        self.settle(key, pushed.map_err(Fault::from)).await;
    }

    async fn handle_resolved(&mut self, key: Key, ts: Ts) {
        self.saw_resolved = true;
        self.registry.newest = self.registry.newest.max(ts);
        let clock = self.registry.clock;
        if self.registry.pending.get(&key).is_some_and(|pending| pending.holds_back(ts)) {
            let replayed = self.replay(key).await;
            self.settle(key, replayed).await;
        }
        let Some(registration) = self.registry.live.get_mut(&key).filter(|it| it.initialized) else {
            return;
        };
        (registration.heard_at, registration.piece.failures) = (clock, 0);
        if ts > registration.reported {
            (registration.reported, registration.moved_at) = (ts, clock);
            self.delivery.advance(&mut registration.piece, ts).await;
        }
    }

    /// Delivers the spilled changes of a registration.
    async fn replay(&mut self, key: Key) -> Result<(), Fault> {
        let Some(registration) = self.registry.live.get(&key).filter(|it| it.initialized) else {
            return Ok(());
        };
        let Some(pending) = self.registry.pending.remove(&key) else { return Ok(()) };
        let mut replay = pending.replay(registration.from, &mut self.storage).await?;
        while replay.step(&mut self.storage, &mut self.delivery.taker(&registration.piece)).await? {
            if self.delivery.is_full() {
                self.delivery.flush().await;
            }
        }
        self.registry.pending.insert(key, replay.left);
        Ok(())
    }

    /// Acts on what went wrong with the rows of a registration, if anything did.
    async fn settle(&mut self, key: Key, outcome: Result<(), Fault>) {
        let (region, store) = (key.region, self.store);
        if let Some(breach) = self.delivery.take_breach() {
            if let Some(registration) = self.registry.deregister(key) {
                let error = breach.context(format_args!("region {region} on store {store}"));
                self.shared.fail(registration.piece, error).await;
            }
        } else if let Err(fault) = outcome
            && let Some(registration) = self.registry.deregister(key)
        {
            tracing::warn!(region, store, %fault, "subscribing to a region again");
            let trouble = match fault {
                Fault::Unmatched(_) => self.region_trouble(region, fault),
                Fault::Disk(_) => {
                    let dir = self.shared.options.spill_dir.display();
                    Trouble::new(BlockerKind::Disk, format_args!("the spill directory {dir}: {fault}"))
                }
            };
            self.shared.retry(registration.piece, &trouble);
        }
    }

    async fn handle_error(&mut self, key: Key, error: cdcpb::Error) {
        let is_over = error.not_leader.is_some()
            || error.epoch_not_match.is_some()
            || error.region_not_found.is_some()
            || error.server_is_busy.is_some()
            || error.congested.is_some();
        let removed = if is_over { self.registry.remove(key) } else { self.registry.deregister(key) };
        let Some(registration) = removed else { return };
        self.shared.setbacks.count(Setback::of(&error));
        if let Some(refusal) = lasting_refusal(&error) {
            return self.shared.fail(registration.piece, refusal.context(format!("store {}", self.store))).await;
        }
        let regions = &self.shared.stores.regions;
        let cause = if let Some(hint) = &error.not_leader {
            regions.redirect(&registration.region, hint);
            "its leader has moved"
        } else if error.server_is_busy.is_some() {
            "the store has too many scans"
        } else if error.congested.is_some() {
            "the store is out of memory for change feeds"
        } else {
            regions.forget(&registration.region);
            if error.epoch_not_match.is_some() { "it has split or merged" } else { "the store does not serve it" }
        };
        tracing::debug!(region = key.region, store = self.store, cause, "a registration ended");
        self.shared.retry(registration.piece, &self.region_trouble(key.region, cause));
    }

    fn region_trouble(&self, region: u64, cause: impl std::fmt::Display) -> Arc<Trouble> {
        Trouble::new(BlockerKind::Region, format_args!("region {region} on store {}: {cause}", self.store))
    }
}

fn lasting_refusal(error: &cdcpb::Error) -> Option<Error> {
    if let Some(ids) = &error.cluster_id_mismatch {
        return Some(Error::invalid(format_args!("it belongs to cluster {}, not {}", ids.current, ids.request)));
    }
    let needed = &error.compatibility.as_ref()?.required_version;
    Some(Error::new(ErrorKind::Unsupported, format_args!("it needs a client of version {needed}")))
}
