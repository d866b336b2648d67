//! A round of resolved timestamps.

use std::collections::BTreeMap;
use std::time::Duration;

use tiderace_tikv::unstable::proto::cdcpb::{ResolvedTs, event};
use tonic::Status;

use super::outbox::Item;
use super::{Feed, Phase, StreamId, SubId};
use crate::cluster::clock::LOGICAL_BITS;
use crate::cluster::mvcc::Mvcc;

const FIRST_GROUP: usize = 8;
const GROUP_GROWTH: usize = 4;
/// How far a forced regression goes back: one second.
const REGRESSION: u64 = 1000 << LOGICAL_BITS;
/// A stream with this many resolved timestamps unread misses the round. With a million requests, each of which
/// gets its own message, rows would otherwise queue behind ever more rounds.
const BACKLOG: usize = 100_000;
const STUCK_STREAM_DEADLINE: Duration = Duration::from_secs(300);

impl Feed {
    pub(in crate::cluster) fn regress_next_round(&mut self) {
        self.regress = true;
    }

    /// Reports, for each initialized subscription, `now` or the start ts of the oldest lock in its range.
    pub(in crate::cluster) fn advance(&mut self, now: u64, mvcc: &Mvcc) {
        self.end_stuck_streams();
        let mut oldest_locks = BTreeMap::<SubId, u64>::new();
        for (key, start_ts) in mvcc.data_locks() {
            for &id in self.by_key.covering(key) {
                let oldest = oldest_locks.entry(id).or_insert(start_ts);
                *oldest = start_ts.min(*oldest);
            }
        }
        let regress = std::mem::take(&mut self.regress);
        let mut progress = Vec::with_capacity(self.subs.len());
        for (&id, sub) in self.subs.iter_mut().filter(|(_, sub)| !sub.silent) {
            let Phase::Initialized { resolved } = &mut sub.phase else { continue };
            if regress && *resolved > REGRESSION {
                self.oddities.regressions += 1;
                progress.push((*resolved - REGRESSION, id));
            } else {
                *resolved = oldest_locks.get(&id).map_or(now, |&lock| lock.min(now)).max(*resolved);
                progress.push((*resolved, id));
            }
        }
        for of_stream in progress.chunk_by_mut(|a, b| a.1.stream == b.1.stream) {
            let stream = of_stream[0].1.stream;
            let open = self.streams.get(&stream).filter(|open| open.outbox.resolved() < BACKLOG);
            let Some(features) = open.map(|open| open.features) else { continue };
            match (features.multiplexing, features.batches_resolved_ts()) {
                (true, true) => {
                    for of_request in of_stream.chunk_by_mut(|a, b| a.1.request == b.1.request) {
                        self.send_groups(stream, of_request[0].1.request, of_request);
                    }
                }
                // TiKV prepares the batched form and then finds it switched off.
                (true, false) => {}
                (false, true) => self.send_groups(stream, 0, of_stream),
                (false, false) => {
                    for &(ts, id) in &*of_stream {
                        self.send(stream, id.event(event::Event::ResolvedTs(ts)).into());
                    }
                }
            }
        }
    }

    /// The slowest regions go in the smallest group, and each group reports its minimum.
    fn send_groups(&mut self, stream: StreamId, request_id: u64, progress: &mut [(u64, SubId)]) {
        progress.sort_unstable();
        let (mut rest, mut size) = (&*progress, FIRST_GROUP);
        while let Some(&(ts, _)) = rest.first() {
            let group;
            (group, rest) = rest.split_at(size.min(rest.len()));
            let mut regions: Vec<_> = group.iter().map(|(_, id)| id.region).collect();
            regions.sort_unstable();
            regions.dedup();
            self.send(stream, Item::Resolved(ResolvedTs { regions, ts, request_id }));
            size *= GROUP_GROWTH;
        }
    }

    /// TiKV's watchdog: a reader that takes nothing may not keep the quota full for ever.
    fn end_stuck_streams(&mut self) {
        let nearly_full = self.memory_quota - self.memory_quota / 1000;
        let stuck = self.streams.iter().filter(|(_, stream)| {
            stream.outbox.stuck_for() > STUCK_STREAM_DEADLINE
                && self.stores.get(&stream.store).is_some_and(|store| store.queued_bytes >= nearly_full)
        });
        for id in stuck.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.end(id, Status::unknown("the connection has been idle for too long"));
        }
    }
}
