//! The task that drives a share of a changefeed's dispatchers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tiderace_common::{
    Blocker, BlockerKind, DispatcherId, Error, Event, EventConnection, IdMap, MemoryBudget, Order, Request, Result,
    StreamEvent, Ts, idle_pace,
};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until, timeout_at};

use crate::dispatcher::{Dispatcher, Wait};
use crate::gatherer::Gatherer;
use crate::manager::Shared;
use crate::monitor::Census;
use crate::writes::{Writes, Written};

/// The pace of every resend, unless there are very many dispatchers.
const TICK: Duration = Duration::from_secs(1);
/// The requests or statuses in one message.
const BATCH: usize = 2048;
/// The memory of the rows in one call to the sink, past which the rest wait for the next.
const CALL_BYTES: usize = 32 << 20;
/// How long running writes get to end when the lane stops.
pub(crate) const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// The orders for one lane, with the floor below which nothing may be started.
pub(crate) type LaneOrders = (DispatcherId, Vec<(DispatcherId, Order)>);

pub(crate) struct Lane {
    shared: Arc<Shared>,
    number: usize,
    slots: IdMap<DispatcherId, Slot>,
    due: Due,
    writes: Writes,
    gatherer: Option<Gatherer>,
    /// That of the rows last gathered. Its limit is the changefeed's share of the node, which changes.
    budget: Option<MemoryBudget>,
    start_floor: DispatcherId,
    /// The dispatcher whose stream is to be asked what holds it.
    explain: Option<DispatcherId>,
    blocker: Option<(DispatcherId, Blocker)>,
    /// What the last tick collected from the slots.
    traffic: Vec<(DispatcherId, u64)>,
}

struct Slot {
    dispatcher: Dispatcher,
    /// Whether it is in each of the lists of [`Due`].
    listed: [bool; 3],
    /// The bytes of rows that it has given the sink since the last tick.
    traffic: u32,
}

/// The dispatchers that have something to hand on. Each is in a list at most once, which bounds the lists.
#[derive(Default)]
struct Due([VecDeque<DispatcherId>; 3]);

#[derive(Clone, Copy)]
enum Output {
    Request,
    Status,
    Rows,
}

impl Due {
    fn note(&mut self, id: DispatcherId, slot: &mut Slot) {
        let has = [slot.dispatcher.has_request(), slot.dispatcher.has_status(), slot.dispatcher.has_rows()];
        for ((list, listed), has) in self.0.iter_mut().zip(&mut slot.listed).zip(has) {
            if has && !std::mem::replace(listed, true) {
                list.push_back(id);
            }
        }
    }

    fn any(&self, output: Output) -> bool {
        !self.0[output as usize].is_empty()
    }
}

impl Lane {
    pub(crate) fn new(shared: Arc<Shared>, number: usize) -> Self {
        Self {
            writes: Writes::new(shared.sink.clone()),
            gatherer: shared.sink.gathering().map(Gatherer::new),
            budget: None,
            shared,
            number,
            slots: IdMap::default(),
            due: Due::default(),
            start_floor: DispatcherId(0),
            explain: None,
            blocker: None,
            traffic: Vec::new(),
        }
    }

    /// Runs until the orders end or something fails. Then it lets running writes end, and reports how far they got.
    pub(crate) async fn run(mut self, orders: mpsc::Receiver<LaneOrders>, connection: EventConnection) {
        if let Err(error) = self.serve(orders, connection).await {
            self.shared.fail(error);
        }
        let stopped = Instant::now();
        if let Some(gatherer) = &mut self.gatherer {
            gatherer.close();
            // Rows that are not written by then are read again after a restart.
            _ = timeout_at(stopped + DRAIN_TIMEOUT / 2, self.write_gathered()).await;
        }
        self.slots.iter_mut().for_each(|(_, slot)| slot.dispatcher.handle_stop());
        let drain = async {
            while let Some(ended) = self.writes.next().await {
                if let Ok((dispatchers, written)) = ended {
                    self.handle_written(dispatchers, written);
                }
            }
        };
        if timeout_at(stopped + DRAIN_TIMEOUT, drain).await.is_err() {
            tracing::warn!(changefeed = %self.shared.changefeed.id, "abandoning writes that did not end in time");
        }
        self.report().await;
    }

    async fn write_gathered(&mut self) {
        self.release_gathered();
        while !self.shared.has_failed() {
            self.write_rows();
            match self.writes.next().await {
                Some(Ok((dispatchers, written))) => self.handle_written(dispatchers, written),
                Some(Err(error)) => return tracing::warn!(changefeed = %self.shared.changefeed.id, "{error}"),
                None => return,
            }
        }
    }

    async fn serve(&mut self, mut orders: mpsc::Receiver<LaneOrders>, connection: EventConnection) -> Result<()> {
        let EventConnection { requests, mut events, .. } = connection;
        let closed = || Error::unavailable("the event service closed the connection");
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let gathered_by = self.gatherer.as_ref().and_then(Gatherer::deadline);
            tokio::select! {
                biased;
                Some(()) = async { sleep_until(gathered_by?).await; Some(()) } => self.release_gathered(),
                _ = ticks.tick() => {
                    self.handle_tick();
                    ticks.reset_after(TICK.max(2 * idle_pace(self.slots.len())));
                }
                batch = orders.recv() => match batch {
                    Some(batch) => self.handle_orders(batch),
                    None => return Ok(()),
                },
                Some(ended) = self.writes.next() => {
                    let (dispatchers, written) = ended?;
                    self.handle_written(dispatchers, written);
                }
                room = requests.reserve(), if self.due.any(Output::Request) || self.explain.is_some() => {
                    room.map_err(|_| closed())?.send(self.poll_requests());
                }
                batch = events.recv() => self.handle_events(batch.ok_or_else(closed)?)?,
            }
            self.write_rows();
            self.report().await;
        }
    }

    /// Gives a dispatcher an input, and sees to what follows from it.
    fn update<T>(&mut self, id: DispatcherId, input: impl FnOnce(&mut Dispatcher) -> T) -> Option<T> {
        let slot = self.slots.get_mut(&id)?;
        let result = input(&mut slot.dispatcher);
        if let Some(event) = slot.dispatcher.poll_block() {
            self.writes.write_block(id, event);
        }
        self.due.note(id, slot);
        Some(result)
    }

    fn handle_tick(&mut self) {
        let mut census = Census::default();
        for (id, slot) in self.slots.iter_mut() {
            slot.dispatcher.handle_tick();
            self.traffic.extend((slot.traffic > 0).then(|| (id, u64::from(std::mem::take(&mut slot.traffic)))));
            census = census.join(slot.dispatcher.census());
            self.due.note(id, slot);
        }
        self.shared.received[self.number].store(census.received.unwrap_or(Ts::MAX).0, Ordering::Relaxed);
        self.shared.censuses.lock()[self.number] = census;
        // A share that has shrunk may let in no more rows.
        self.release_if_full();
    }

    fn handle_orders(&mut self, (start_floor, orders): LaneOrders) {
        self.start_floor = self.start_floor.max(start_floor);
        let (mut started, mut tables) = (Vec::new(), Vec::new());
        let slot = |dispatcher| Slot { dispatcher, listed: [false; 3], traffic: 0 };
        for (id, order) in orders {
            let may_start = id >= self.start_floor;
            match order {
                Order::Start { span, from, replay_until, .. } if may_start && !self.slots.contains_key(&id) => {
                    started.push(id);
                    tables.push(span.table());
                    self.slots.insert(id, slot(Dispatcher::new(id, span, from, replay_until)));
                }
                Order::Resume { span, from, replay_until, .. } if may_start && !self.slots.contains_key(&id) => {
                    self.slots.insert(id, slot(Dispatcher::resumed(id, span, from, replay_until)));
                }
                Order::Write(barrier) => _ = self.update(id, |dispatcher| dispatcher.handle_write(barrier)),
                Order::Pass(barrier) => _ = self.update(id, |dispatcher| dispatcher.handle_pass(barrier)),
                Order::Stop => match self.slots.get_mut(&id) {
                    Some(slot) => slot.dispatcher.handle_stop(),
                    None => _ = self.slots.insert(id, slot(Dispatcher::never_started(id))),
                },
                Order::Forget => {
                    let is_gone = |slot: &Slot| slot.dispatcher.is_stopped() && !slot.dispatcher.has_request();
                    if !may_start && self.slots.get(&id).is_some_and(is_gone) {
                        self.slots.remove(&id);
                        self.gatherer.iter_mut().for_each(|gatherer| gatherer.forget(id));
                    }
                    // An answer would draw another Forget.
                    continue;
                }
                Order::Explain => self.explain(id),
                _ => {}
            }
            self.update(id, Dispatcher::handle_order_seen);
        }
        if !started.is_empty() {
            self.writes.read_ledger(started, tables);
        }
    }

    fn handle_events(&mut self, events: Vec<StreamEvent>) -> Result<()> {
        for event in events {
            let id = event.dispatcher;
            match self.update(id, |dispatcher| dispatcher.handle_event(event)).flatten() {
                Some(Event::Failed(error)) => return Err(error),
                Some(Event::Blocked(blocker)) => self.blocker = Some((id, *blocker)),
                _ => {}
            }
        }
        Ok(())
    }

    fn handle_written(&mut self, dispatchers: Vec<DispatcherId>, written: Written) {
        let options = &self.shared.options;
        let counted = match written {
            Written::Rows(count, last_commit) => Some((&options.rows_written, count, last_commit)),
            Written::Ddl(commit_ts) => Some((&options.ddls_written, 1, commit_ts)),
            Written::Syncpoint | Written::Ledger(_) => None,
        };
        if let Some((counter, count, last_commit)) = counted {
            counter.fetch_add(count as u64, Ordering::Relaxed);
            self.shared.last_commit.fetch_max(last_commit.0, Ordering::Relaxed);
        }
        for (index, id) in dispatchers.into_iter().enumerate() {
            self.update(id, |dispatcher| match &written {
                Written::Rows(..) => dispatcher.handle_rows_written(),
                Written::Ddl(_) | Written::Syncpoint => dispatcher.handle_block_written(),
                Written::Ledger(positions) => dispatcher.handle_ledger(positions.get(index).copied().flatten()),
            });
        }
    }

    fn explain(&mut self, id: DispatcherId) {
        let Some(Slot { dispatcher, .. }) = self.slots.get(&id) else { return };
        let (table, in_sink) = (dispatcher.table(), self.writes.waited(id));
        let blocker = match dispatcher.wait() {
            Wait::Ledger => Blocker::new(BlockerKind::Sink, "the sink to read its ledger", in_sink),
            Wait::Stream => Blocker::new(
                BlockerKind::Startup,
                format_args!("the event stream of table {table} to open"),
                Duration::ZERO,
            ),
            Wait::Rows => match dispatcher.name() {
                Some(name) => {
                    Blocker::new(BlockerKind::Sink, format_args!("the sink to write rows of {name}"), in_sink)
                }
                None => {
                    Blocker::new(BlockerKind::Sink, format_args!("the sink to write rows of table {table}"), in_sink)
                }
            },
            Wait::Barrier(event) => {
                Blocker::new(BlockerKind::Barrier, format_args!("all tables to reach {event}"), Duration::ZERO)
            }
            Wait::Write(event) => Blocker::new(BlockerKind::Ddl, format_args!("the sink to write {event}"), in_sink),
            Wait::Events => return self.explain = Some(id),
        };
        self.blocker = Some((id, blocker));
    }

    fn pop(&mut self, output: Output) -> Option<(DispatcherId, &mut Dispatcher)> {
        let list = &mut self.due.0[output as usize];
        let id = std::iter::from_fn(|| list.pop_front()).find(|id| self.slots.contains_key(id))?;
        let slot = self.slots.get_mut(&id)?;
        slot.listed[output as usize] = false;
        Some((id, &mut slot.dispatcher))
    }

    fn poll_requests(&mut self) -> Vec<(DispatcherId, Request)> {
        let mut requests = Vec::from_iter(self.explain.take().map(|id| (id, Request::Explain)));
        while requests.len() < BATCH
            && let Some((id, dispatcher)) = self.pop(Output::Request)
        {
            requests.extend(dispatcher.poll_request().map(|request| (id, request)));
        }
        requests
    }

    fn release_gathered(&mut self) {
        for id in self.gatherer.as_mut().map(Gatherer::release).unwrap_or_default() {
            self.update(id, |_| ());
        }
    }

    fn release_if_full(&mut self) {
        let (Some(gatherer), Some(budget)) = (&self.gatherer, &self.budget) else { return };
        // The other half keeps the scans and the running writes going.
        if gatherer.is_full(budget.limit() / 2 / self.shared.options.lanes.max(1)) {
            self.release_gathered();
        }
    }

    /// The next dispatcher whose rows are to be written now.
    fn pop_rows(&mut self) -> Option<(DispatcherId, &mut Dispatcher)> {
        if self.gatherer.is_none() {
            return self.pop(Output::Rows);
        }
        loop {
            let (id, _) = self.pop(Output::Rows)?;
            let (gatherer, dispatcher) = (self.gatherer.as_mut()?, &self.slots.get(&id)?.dispatcher);
            let expects_more = dispatcher.expects_rows(self.shared.changefeed.target_ts);
            if !dispatcher.has_rows() || !gatherer.holds(id, dispatcher.queued_bytes(), expects_more, Instant::now()) {
                return Some((id, &mut self.slots.get_mut(&id)?.dispatcher));
            }
            self.budget = dispatcher.budget().cloned();
            self.release_if_full();
        }
    }

    fn write_rows(&mut self) {
        let span_bytes = self.gatherer.as_ref().map(|gatherer| gatherer.span_bytes().max(CALL_BYTES));
        while self.due.any(Output::Rows) && self.writes.has_room_for_rows() {
            let (mut dispatchers, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0);
            while bytes < CALL_BYTES
                && let Some((id, dispatcher)) = self.pop_rows()
            {
                if dispatcher.has_rows() {
                    dispatchers.push(id);
                    // What has gathered is not cut short by the other spans of the call.
                    let limit = span_bytes.map_or(CALL_BYTES, |span_bytes| bytes + span_bytes);
                    let before = bytes;
                    while bytes < limit
                        && let Some((write, event)) = dispatcher.poll_rows()
                    {
                        bytes += event.memory.bytes();
                        rows.push((write, event));
                    }
                    if let Some(Slot { traffic, .. }) = self.slots.get_mut(&id) {
                        *traffic = traffic.saturating_add(u32::try_from(bytes - before).unwrap_or(u32::MAX));
                    }
                }
            }
            if !rows.is_empty() {
                self.writes.write_rows(dispatchers, rows);
            }
        }
    }

    /// Statuses that cannot be sent are left to the periodic resend.
    async fn report(&mut self) {
        while self.due.any(Output::Status) || self.blocker.is_some() || !self.traffic.is_empty() {
            let mut reports = self.shared.reports();
            while reports.statuses.len() < BATCH
                && let Some((_, dispatcher)) = self.pop(Output::Status)
            {
                reports.statuses.extend(dispatcher.poll_status());
            }
            reports.blockers.extend(self.blocker.take());
            reports.traffic = self.traffic.split_off(self.traffic.len().saturating_sub(BATCH));
            self.shared.report(reports).await;
        }
    }
}
