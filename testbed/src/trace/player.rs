//! One change feed stream of a replay.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use prost::Message;
use tiderace_tikv::unstable::proto::cdcpb::change_data_request::Request;
use tiderace_tikv::unstable::proto::cdcpb::event::LogType;
use tiderace_tikv::unstable::proto::cdcpb::{ChangeDataEvent, ChangeDataRequest, ResolvedTs};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tonic::{Status, Streaming};

use super::ROWS_PER_TRANSACTION;
use super::replay::{Replay, Take};
use super::rows::{Image, key};
use super::wire::{Row, append_event};

/// TiKV's limit.
const EVENTS_PER_MESSAGE: usize = 64;
/// TiKV reports the regions of a request in groups that start at this size and grow fourfold.
const FIRST_GROUP: usize = 8;

pub(super) struct Player {
    replay: Arc<Replay>,
    store: u64,
    requests: Streaming<ChangeDataRequest>,
    takes: watch::Receiver<Option<Take>>,
    /// The request ids under which each region is subscribed to, by the region's position.
    subscribed: Vec<Vec<u64>>,
    /// This store's regions of the first tables that have yet to be subscribed to.
    awaited: usize,
    /// The next step of the trace, until its end is reached.
    cursor: Option<u64>,
    next_idle_round: Instant,
    outbox: VecDeque<Vec<u8>>,
    /// The message in the making, and the commits that will end it.
    message: Vec<u8>,
    commits: Vec<u8>,
    events: usize,
}

impl Player {
    pub(super) fn new(replay: Arc<Replay>, store: u64, requests: Streaming<ChangeDataRequest>) -> Self {
        Self {
            store,
            requests,
            takes: replay.take.subscribe(),
            subscribed: vec![Vec::new(); replay.regions.len()],
            awaited: replay.regions[..replay.first_regions()].iter().filter(|(_, leader)| *leader == store).count(),
            cursor: replay.enter().then_some(0),
            next_idle_round: Instant::now() + replay.idle_interval,
            outbox: VecDeque::new(),
            message: Vec::new(),
            commits: Vec::new(),
            events: 0,
            replay,
        }
    }

    /// Returns nothing once the client has closed its side.
    pub(super) async fn next_message(&mut self) -> Result<Option<Vec<u8>>, Status> {
        loop {
            if let Some(message) = self.outbox.pop_front() {
                return Ok(Some(message));
            }
            let mut request = self.requests.message().now_or_never();
            if request.is_none() {
                self.end_message();
                let due = self.advance();
                if self.outbox.is_empty() {
                    request = tokio::select! {
                        request = self.requests.message() => Some(request),
                        _ = self.takes.changed() => None,
                        () = sleep_until(due) => None,
                    };
                }
            }
            match request.transpose()? {
                Some(Some(request)) => self.handle(&request).map_err(|reason| {
                    tracing::error!(store = self.store, region = request.region_id, "refusing a request: {reason}");
                    Status::failed_precondition(reason)
                })?,
                Some(None) => return Ok(None),
                None => {}
            }
        }
    }

    fn handle(&mut self, request: &ChangeDataRequest) -> Result<(), &'static str> {
        let replay = self.replay.clone();
        let position = replay.positions.get(&request.region_id).filter(|at| replay.regions[**at].1 == self.store);
        let position = *position.ok_or("this store has no such region of the trace")?;
        if let Some(Request::Deregister(_)) = request.request {
            self.subscribed[position].retain(|id| *id != request.request_id);
            return Ok(());
        }
        let (is_first, has_jobs) = (position < replay.first_regions(), position == replay.regions.len() - 1);
        if (is_first || has_jobs) && replay.take.borrow().is_some() {
            return Err("the replay has begun, and has no incremental scans");
        }
        if self.subscribed[position].contains(&request.request_id) {
            return Err("the request id is in use in this region");
        }
        let is_new = self.subscribed[position].is_empty();
        self.subscribed[position].push(request.request_id);
        let initialized = Row { kind: LogType::Initialized, ..Row::default() };
        append_event(&mut self.message, request.region_id, request.request_id, &[initialized]);
        self.count_events(1);
        // A resolved ts follows at once, so that no client's times are rounded up to the next round.
        if is_first {
            self.awaited = self.awaited.saturating_sub(is_new.into());
            replay.count_subscription(is_new);
            if is_new && self.awaited == 0 {
                self.next_idle_round = Instant::now();
            }
        } else if has_jobs {
            self.next_idle_round = Instant::now();
        } else {
            self.end_message();
            self.send_resolved(request.request_id, &[request.region_id], replay.now().0);
        }
        Ok(())
    }

    /// Queues what is due, and says when to look again.
    fn advance(&mut self) -> Instant {
        let take = *self.takes.borrow_and_update();
        if let Some((take, cursor)) = take.zip(self.cursor) {
            return self.play(take, cursor);
        }
        if Instant::now() >= self.next_idle_round {
            match self.replay.now() {
                (_, Some(_)) if self.cursor.is_some() => return Instant::now(),
                (now, _) => self.send_round(now),
            }
        }
        self.next_idle_round
    }

    fn play(&mut self, take: Take, mut step: u64) -> Instant {
        let replay = self.replay.clone();
        let trace = &replay.trace;
        let row_steps = trace.batches() * if trace.one_transaction { 2 } else { 1 };
        let (now, mut due) = (Instant::now(), take.began);
        while self.outbox.is_empty() {
            if let Some(rate) = trace.rows_per_second {
                due = take.began + Duration::from_secs_f64((step * ROWS_PER_TRANSACTION) as f64 / rate as f64);
            }
            if due > now {
                self.end_message();
                break;
            }
            if step == row_steps + replay.jobs.len() as u64 {
                self.send_round(take.end);
                self.cursor = None;
                replay.finish();
                return now;
            }
            if step > 0 && step.is_multiple_of(trace.rows_per_round / ROWS_PER_TRANSACTION) {
                self.send_round(take.base + if trace.held { 0 } else { step * trace.ts_step() });
            }
            match step.checked_sub(row_steps) {
                None => self.send_batch(&replay, take, step),
                Some(job) => self.send_job(&replay, take, job),
            }
            step += 1;
        }
        self.cursor = Some(step);
        due
    }

    fn send_batch(&mut self, replay: &Replay, take: Take, step: u64) {
        let (trace, batch) = (&replay.trace, step % replay.trace.batches());
        let position = replay.rows.region(batch) as usize;
        if self.subscribed[position].is_empty() {
            return;
        }
        let changes: [_; ROWS_PER_TRANSACTION as usize] =
            std::array::from_fn(|place| replay.rows.change(batch * ROWS_PER_TRANSACTION + place as u64));
        let keys = changes.each_ref().map(|change| key(change.table, change.id));
        let start_ts = take.base + trace.commit_offset(batch) - 1;
        let rows = std::array::from_fn::<_, { ROWS_PER_TRANSACTION as usize }, _>(|place| {
            let [before, after] = [changes[place].before, changes[place].after].map(|image| image.map(encoded));
            Row::prewrite(start_ts, &keys[place], before, after)
        });
        let is_first_pass = step < trace.batches();
        self.send(position, rows, is_first_pass, !(trace.one_transaction && is_first_pass));
    }

    fn send_job(&mut self, replay: &Replay, take: Take, number: u64) {
        let (earlier, write) = (&replay.jobs[..number as usize], &replay.jobs[number as usize]);
        let before = earlier.last().and_then(|previous| previous.value.as_deref());
        let start_ts = take.base + (replay.trace.batches() + number) * replay.trace.ts_step() + 1;
        let row = Row::prewrite(start_ts, &write.key, before, write.value.as_deref());
        self.send(replay.regions.len() - 1, [row], true, true);
    }

    fn send<const N: usize>(&mut self, position: usize, rows: [Row<'_>; N], prewrite: bool, commit: bool) {
        let (region, _) = self.replay.regions[position];
        for &request in &self.subscribed[position] {
            if prewrite {
                append_event(&mut self.message, region, request, &rows);
            }
            if commit {
                // The steps of a job write one key, so each commits before the next begins.
                let message = if N == 1 { &mut self.message } else { &mut self.commits };
                append_event(message, region, request, &rows.map(Row::commit));
            }
        }
        self.count_events(self.subscribed[position].len() * (usize::from(prewrite) + usize::from(commit)));
    }

    fn count_events(&mut self, events: usize) {
        self.events += events;
        if self.events >= EVENTS_PER_MESSAGE {
            self.end_message();
        }
    }

    fn end_message(&mut self) {
        if std::mem::take(&mut self.events) > 0 {
            self.outbox.push_back([&self.message[..], &self.commits].concat());
            self.message.clear();
            self.commits.clear();
        }
    }

    fn send_round(&mut self, ts: u64) {
        self.end_message();
        self.next_idle_round = Instant::now() + self.replay.idle_interval;
        let mut by_request = BTreeMap::<_, Vec<_>>::new();
        for (requests, (region, _)) in self.subscribed.iter().zip(&self.replay.regions) {
            requests.iter().for_each(|request| by_request.entry(*request).or_default().push(*region));
        }
        for (request_id, regions) in by_request {
            let (mut rest, mut size) = (&regions[..], FIRST_GROUP);
            while !rest.is_empty() {
                let group;
                (group, rest) = rest.split_at(size.min(rest.len()));
                self.send_resolved(request_id, group, ts);
                size *= 4;
            }
        }
    }

    fn send_resolved(&mut self, request_id: u64, regions: &[u64], ts: u64) {
        let resolved_ts = Some(ResolvedTs { regions: regions.to_vec(), ts, request_id });
        self.outbox.push_back(ChangeDataEvent { events: Vec::new(), resolved_ts }.encode_to_vec());
    }
}

fn encoded(image: &Image) -> &[u8] {
    &image.encoded
}

impl Drop for Player {
    fn drop(&mut self) {
        self.replay.leave();
    }
}
