//! Incremental scans: what a subscription missed between its checkpoint and its snapshot.

use std::collections::BTreeMap;

use tiderace_common::KeyRange;
use tiderace_tikv::unstable::proto::cdcpb::event::{LogType, Row};

use super::outbox::{Packet, row_size};
use super::{Feed, Phase, StreamId, SubId, passes};
use crate::cluster::mvcc::{Mvcc, Snapshot};

const CONCURRENT_SCANS: usize = 6;
const EVENT_BYTES: usize = 32 << 10;
/// Bounds how long one event holds the cluster's lock, when few keys have changed.
const KEYS_PER_EVENT: usize = 4096;
const EVENTS_PER_POLL: usize = 64;

/// The scans of one store.
#[derive(Default)]
pub(super) struct ScanQueue {
    running: Vec<SubId>,
    waiting: BTreeMap<u64, SubId>,
    last_ticket: u64,
}

impl ScanQueue {
    pub(super) fn len(&self) -> usize {
        self.running.len() + self.waiting.len()
    }

    pub(super) fn enqueue(&mut self, id: SubId) -> u64 {
        self.last_ticket += 1;
        self.waiting.insert(self.last_ticket, id);
        self.last_ticket
    }

    pub(super) fn withdraw(&mut self, ticket: u64) {
        self.waiting.remove(&ticket);
    }

    pub(super) fn finish(&mut self, id: SubId) {
        self.running.retain(|&running| running != id);
    }

    fn admit(&mut self) -> Option<SubId> {
        if self.running.len() >= CONCURRENT_SCANS {
            return None;
        }
        let (_, id) = self.waiting.pop_first()?;
        self.running.push(id);
        Some(id)
    }

    /// The running scans of a stream take turns.
    fn next_of(&mut self, stream: StreamId) -> Option<SubId> {
        let id = self.running.remove(self.running.iter().position(|id| id.stream == stream)?);
        self.running.push(id);
        Some(id)
    }
}

pub(super) struct Scan {
    snapshot: Snapshot,
    checkpoint: u64,
    rest: KeyRange,
    /// The rows of the first key of `rest` that have been sent.
    sent: usize,
}

impl Scan {
    /// The rows of the next event, their size, and whether they are the last.
    fn read(&mut self, mvcc: &Mvcc, filter_loop: bool) -> (Vec<Row>, usize, bool) {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let mut sent = self.sent;
        for (visited, (key, changes)) in mvcc.changes(&self.snapshot, &self.rest, self.checkpoint).enumerate() {
            if visited > 0 || *key != self.rest.start {
                sent = 0;
            }
            let mut changes = changes.skip(sent);
            loop {
                if bytes >= EVENT_BYTES || visited >= KEYS_PER_EVENT {
                    (self.rest.start, self.sent) = (key.clone(), sent);
                    return (rows, bytes, false);
                }
                let Some(row) = changes.next() else { break };
                sent += 1;
                if passes(row.txn_source, filter_loop) {
                    bytes += row_size(&row);
                    rows.push(row);
                }
            }
        }
        rows.push(Row { r#type: LogType::Initialized.into(), ..Default::default() });
        (rows, bytes, true)
    }
}

impl Feed {
    /// Gives free slots to waiting scans. Each takes its snapshot and gets live rows from then on.
    pub(super) fn start_scans(&mut self, store: u64, mvcc: &Mvcc) {
        while let Some(id) = self.stores.entry(store).or_default().scans.admit() {
            let Some(sub) = self.subs.get_mut(&id) else { continue };
            let Phase::Waiting { checkpoint, .. } = sub.phase else { continue };
            let scan = Scan { snapshot: mvcc.snapshot(&sub.range), checkpoint, rest: sub.range.clone(), sent: 0 };
            sub.phase = Phase::Scanning(Box::new(scan));
            self.by_key.insert(&sub.range, &id);
            if let Some(stream) = self.streams.get_mut(&id.stream) {
                stream.wake();
            }
        }
    }

    /// Adds scanned rows to `packet`. Returns whether the stream's scans may have more.
    pub(super) fn scan(&mut self, stream: StreamId, store: u64, mvcc: &Mvcc, packet: &mut Packet) -> bool {
        if self.scans_held {
            return false;
        }
        for _ in 0..EVENTS_PER_POLL {
            if !packet.has_room(EVENT_BYTES) {
                break;
            }
            let scans = &mut self.stores.entry(store).or_default().scans;
            let Some(id) = scans.next_of(stream) else { return false };
            let Some(sub) = self.subs.get_mut(&id) else { continue };
            let Phase::Scanning(scan) = &mut sub.phase else { continue };
            let (rows, bytes, done) = scan.read(mvcc, sub.filter_loop);
            if !rows.is_empty() {
                packet.push(id.rows(rows), bytes);
            }
            if done {
                sub.phase = Phase::Initialized { resolved: 0 };
                scans.finish(id);
                self.start_scans(store, mvcc);
            }
        }
        true
    }
}
