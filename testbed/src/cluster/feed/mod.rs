//! TiKV's change feed: the streams and subscriptions of all stores.
//!
//! Live rows, errors and resolved timestamps wait in their stream's [`Outbox`]. Scanned rows wait nowhere: they are
//! read from the store when the stream is polled, so the reader sets their pace.

mod index;
mod outbox;
mod register;
mod resolved;
mod scan;

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Context, Poll, Waker};

use tiderace_common::KeyRange;
use tiderace_tikv::unstable::proto::cdcpb::event::{self, LogType, Row};
use tiderace_tikv::unstable::proto::cdcpb::{self, ChangeDataEvent, Event};
use tonic::Status;

use self::index::RangeIndex;
use self::outbox::{Item, Outbox, Packet};
use self::register::Features;
use self::scan::{Scan, ScanQueue};
use super::mvcc::Mvcc;
use super::{ClusterOptions, fault};

pub(super) type StreamId = u64;

/// Ordered so that the subscriptions of one stream, and of one request in it, are neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct SubId {
    stream: StreamId,
    request: u64,
    region: u64,
}

impl SubId {
    const MIN: Self = Self { stream: 0, request: 0, region: 0 };
    const MAX: Self = Self { stream: u64::MAX, request: u64::MAX, region: u64::MAX };

    fn event(self, event: event::Event) -> Event {
        Event { region_id: self.region, request_id: self.request, index: 0, event: Some(event) }
    }

    fn rows(self, entries: Vec<Row>) -> Event {
        self.event(event::Event::Entries(event::Entries { entries }))
    }
}

struct Subscription {
    store: u64,
    /// Clipped to the region.
    range: KeyRange,
    whole_region: bool,
    filter_loop: bool,
    silent: bool,
    phase: Phase,
}

enum Phase {
    /// In line for a scan. It has no snapshot yet, so it needs no live rows.
    Waiting {
        ticket: u64,
        checkpoint: u64,
    },
    Scanning(Box<Scan>),
    Initialized {
        resolved: u64,
    },
}

/// Whether rows with this `txn_source` pass: those of DDL backfill and imports never, those of a CDC sink on request.
fn passes(source: u64, filter_loop: bool) -> bool {
    source == 0 || (source <= 0xFF && !filter_loop)
}

struct Stream {
    store: u64,
    features: Features,
    outbox: Outbox,
    waker: Option<Waker>,
    /// Set when the server has ended the stream. An `Ok` status is a clean end.
    ended: Option<Status>,
}

impl Stream {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

#[derive(Default)]
struct Store {
    queued_bytes: usize,
    scans: ScanQueue,
}

/// Things that clients tend to get wrong, counted as they are sent.
#[derive(Clone, Copy, Default)]
pub(super) struct Oddities {
    pub(super) commits_before_initialized: u64,
    pub(super) regressions: u64,
}

pub(super) struct Feed {
    cluster_id: u64,
    memory_quota: usize,
    scan_limit: usize,
    stores: BTreeMap<u64, Store>,
    streams: BTreeMap<StreamId, Stream>,
    subs: BTreeMap<SubId, Subscription>,
    by_region: BTreeSet<(u64, SubId)>,
    /// The subscriptions that get live rows.
    by_key: RangeIndex<SubId>,
    last_stream: StreamId,
    scans_held: bool,
    regress: bool,
    rng: fastrand::Rng,
    oddities: Oddities,
}

impl Feed {
    pub(super) fn new(options: &ClusterOptions, cluster_id: u64) -> Self {
        Self {
            cluster_id,
            memory_quota: options.memory_quota,
            scan_limit: options.scan_limit,
            stores: BTreeMap::new(),
            streams: BTreeMap::new(),
            subs: BTreeMap::new(),
            by_region: BTreeSet::new(),
            by_key: RangeIndex::default(),
            last_stream: 0,
            scans_held: false,
            regress: false,
            rng: fastrand::Rng::with_seed(options.chaos.unwrap_or_default()),
            oddities: Oddities::default(),
        }
    }

    pub(super) fn open(&mut self, store: u64, multiplexing: bool) -> StreamId {
        self.last_stream += 1;
        let stream =
            Stream { store, features: Features::new(multiplexing), outbox: Outbox::new(), waker: None, ended: None };
        self.streams.insert(self.last_stream, stream);
        self.last_stream
    }

    /// Ends a stream from the server's side. Its subscriptions and queued events are lost.
    pub(super) fn end(&mut self, id: StreamId, status: Status) {
        let subs = self.subs.range(SubId { stream: id, ..SubId::MIN }..=SubId { stream: id, ..SubId::MAX });
        for sub in subs.map(|(&sub, _)| sub).collect::<Vec<_>>() {
            self.remove(sub);
        }
        let Some(stream) = self.streams.get_mut(&id) else { return };
        self.stores.entry(stream.store).or_default().queued_bytes -= stream.outbox.bytes();
        stream.outbox = Outbox::new();
        stream.ended.get_or_insert(status);
        stream.wake();
    }

    /// Forgets a stream that nobody will poll again.
    pub(super) fn close(&mut self, id: StreamId) {
        self.end(id, Status::ok(""));
        self.streams.remove(&id);
    }

    pub(super) fn drop_streams(&mut self, store: u64) -> usize {
        let open = self.streams.iter().filter(|(_, stream)| stream.store == store && stream.ended.is_none());
        let ids: Vec<_> = open.map(|(&id, _)| id).collect();
        ids.iter().for_each(|&id| self.end(id, Status::unavailable("the store is restarting")));
        ids.len()
    }

    pub(super) fn poll(
        &mut self,
        id: StreamId,
        mvcc: &Mvcc,
        cx: &Context<'_>,
    ) -> Poll<Option<Result<ChangeDataEvent, Status>>> {
        let Some(stream) = self.streams.get(&id) else { return Poll::Ready(None) };
        if let Some(status) = &stream.ended {
            return Poll::Ready((status.code() != tonic::Code::Ok).then(|| Err(status.clone())));
        }
        let store = stream.store;
        let mut packet = Packet::default();
        // Either queue may overtake the other. Scanned rows are packed first or not at all, so that a resolved ts,
        // which travels alone, can be taken without anything having to be put back.
        let scan_first = stream.outbox.is_empty() || self.rng.bool();
        self.start_scans(store, mvcc);
        let more_to_scan = scan_first && self.scan(id, store, mvcc, &mut packet);
        let Some(stream) = self.streams.get_mut(&id) else { return Poll::Ready(None) };
        self.stores.entry(store).or_default().queued_bytes -= stream.outbox.fill(&mut packet);
        if let Some(message) = packet.into_message() {
            return Poll::Ready(Some(Ok(message)));
        }
        stream.waker = Some(cx.waker().clone());
        if more_to_scan {
            stream.wake();
        }
        Poll::Pending
    }

    /// Queues an item, unless the store's quota is used up. Errors always get through.
    fn send(&mut self, id: StreamId, item: Item) -> bool {
        let Some(stream) = self.streams.get_mut(&id) else { return true };
        let store = self.stores.entry(stream.store).or_default();
        let size = item.size();
        if !item.is_error() && store.queued_bytes + size > self.memory_quota {
            return false;
        }
        store.queued_bytes += size;
        stream.outbox.push(item, size);
        stream.wake();
        true
    }

    fn send_error(&mut self, id: SubId, error: cdcpb::Error) {
        self.send(id.stream, id.event(event::Event::Error(error)).into());
    }

    /// Sends the rows of one command, as one event for each subscription that they concern.
    pub(super) fn publish(&mut self, rows: impl Iterator<Item = Row>) {
        let mut events = BTreeMap::<SubId, Vec<Row>>::new();
        for row in rows {
            for id in self.by_key.covering(&row.key) {
                events.entry(*id).or_default().push(row.clone());
            }
        }
        for (id, mut rows) in events {
            let Some(sub) = self.subs.get(&id).filter(|sub| !sub.silent) else { continue };
            rows.retain_mut(|row| {
                if row.r#type() == LogType::Unknown {
                    // The commit of a lock-only key is left blank, so only a filter that passes everything passes it.
                    *row = Row::default();
                    return sub.whole_region;
                }
                passes(row.txn_source, sub.filter_loop)
            });
            if rows.is_empty() {
                continue;
            }
            self.rng.shuffle(&mut rows);
            let early =
                matches!(sub.phase, Phase::Scanning(_)) && rows.iter().any(|row| row.r#type() == LogType::Commit);
            if self.send(id.stream, id.rows(rows).into()) {
                self.oddities.commits_before_initialized += u64::from(early);
            } else {
                self.fail_region(id.region, &fault::congested(id.region));
            }
        }
    }

    fn in_region(&self, region: u64) -> Vec<SubId> {
        self.by_region.range((region, SubId::MIN)..=(region, SubId::MAX)).map(|&(_, id)| id).collect()
    }

    /// Sends `error` to the region's subscriptions and returns their number. All but `duplicate_request` end them.
    pub(super) fn fail_region(&mut self, region: u64, error: &cdcpb::Error) -> usize {
        let ids = self.in_region(region);
        for &id in &ids {
            if error.duplicate_request.is_none() {
                self.remove(id);
            }
            self.send_error(id, error.clone());
        }
        ids.len()
    }

    fn remove(&mut self, id: SubId) {
        let Some(sub) = self.subs.remove(&id) else { return };
        self.by_region.remove(&(id.region, id));
        let scans = &mut self.stores.entry(sub.store).or_default().scans;
        match sub.phase {
            Phase::Waiting { ticket, .. } => scans.withdraw(ticket),
            Phase::Scanning(_) => {
                scans.finish(id);
                self.by_key.remove(&sub.range, &id);
                // Whichever stream is polled next gives the free slot to a waiting scan.
                self.streams.values_mut().for_each(Stream::wake);
            }
            Phase::Initialized { .. } => self.by_key.remove(&sub.range, &id),
        }
    }

    pub(super) fn silence(&mut self, region: u64) -> usize {
        let ids = self.in_region(region);
        for id in &ids {
            self.subs.entry(*id).and_modify(|sub| sub.silent = true);
        }
        ids.len()
    }

    pub(super) fn hold_scans(&mut self, held: bool) {
        self.scans_held = held;
        self.streams.values_mut().for_each(Stream::wake);
    }

    pub(super) fn subscriptions(&self) -> usize {
        self.subs.len()
    }

    /// Whether some client would be sent a write of `key`.
    pub(super) fn is_watched(&self, key: &[u8]) -> bool {
        self.by_key.covering(key).iter().any(|id| self.subs.get(id).is_some_and(|sub| !sub.silent))
    }

    /// Whether some client is still catching up.
    pub(super) fn is_busy(&self) -> bool {
        self.stores.values().any(|store| store.queued_bytes > 1 << 20 || (store.scans.len() > 0 && !self.scans_held))
    }

    pub(super) fn oddities(&self) -> Oddities {
        self.oddities
    }
}
