//! The registrations on one stream, and the pieces that wait to become one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use tiderace_common::{SubscriptionId, Ts};

use super::pending::Pending;
use super::placer::Placed;
use super::progress::{Piece, Stage};
use crate::proto::cdcpb::change_data_request::{Deregister, Request};
use crate::proto::cdcpb::event::{LogType, Row};
use crate::proto::cdcpb::{ChangeDataRequest, Header};
use crate::proto::kvrpcpb::ExtraOp;
use crate::region::{Region, encode_key};

/// TiKV switches features on by this, and sends no resolved ts at all unless it is plain semver.
const PROTOCOL_VERSION: &str = "8.5.0";

/// How TiKV names a registration on a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) request: u64,
    pub(super) region: u64,
}

pub(super) struct Registration {
    pub(super) piece: Piece,
    pub(super) region: Arc<Region>,
    /// The resolved ts of the piece when it was registered.
    pub(super) from: Ts,
    pub(super) initialized: bool,
    /// The highest resolved ts that the store has sent. It can lie below `from`.
    pub(super) reported: Ts,
    /// When it was registered, got on with its scan or was last reported higher, by [`Registry::clock`].
    pub(super) moved_at: Duration,
    /// When the store last sent a resolved ts for it, by the same clock.
    pub(super) heard_at: Duration,
}

pub(super) struct Registry {
    pub(super) live: FxHashMap<Key, Registration>,
    /// Only for registrations that have rows waiting, so an idle table costs nothing here.
    pub(super) pending: FxHashMap<Key, Pending>,
    /// For how long the stream has been listened to.
    pub(super) clock: Duration,
    /// The highest resolved ts that the store has sent for any region.
    pub(super) newest: Ts,
    /// To be sent, in order.
    pub(super) requests: Vec<ChangeDataRequest>,
    queue: VecDeque<Placed>,
    scanning: usize,
    scan_limit: usize,
    header: Header,
    /// The last request id used in each region. TiKV sends a resolved-ts message per id, so the n-th registrations of
    /// all regions share one. No id returns to a region, where late events of its last holder could be on their way.
    last_request: FxHashMap<u64, u64>,
    /// Stands for the regions that have been dropped from `last_request`.
    request_floor: u64,
    /// The request ids of pieces that are less than a table, to join them again after regions merge.
    fragments: FxHashMap<(SubscriptionId, u64), Vec<u64>>,
}

impl Registry {
    pub(super) fn new(cluster_id: u64, scan_limit: usize) -> Self {
        Self {
            live: FxHashMap::default(),
            pending: FxHashMap::default(),
            clock: Duration::ZERO,
            newest: Ts::ZERO,
            requests: Vec::new(),
            queue: VecDeque::new(),
            scanning: 0,
            scan_limit,
            header: Header { cluster_id, ticdc_version: PROTOCOL_VERSION.into() },
            last_request: FxHashMap::default(),
            request_floor: 0,
            fragments: FxHashMap::default(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.live.is_empty() && self.queue.is_empty()
    }

    pub(super) fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(super) fn enqueue(&mut self, placed: Placed) {
        // A running table does not wait behind the first scans of new ones.
        if placed.0.has_advanced {
            self.queue.push_front(placed);
        } else {
            self.queue.push_back(placed);
        }
    }

    /// Registers waiting pieces, up to the limit on scans.
    pub(super) fn admit(&mut self) {
        while self.scanning < self.scan_limit
            && let Some((piece, region)) = self.queue.pop_front()
        {
            if !piece.has_ended() {
                let piece = self.join_neighbours(piece, &region);
                self.register(piece, region);
            }
        }
    }

    fn join_neighbours(&mut self, mut piece: Piece, region: &Region) -> Piece {
        let requests = self.fragments.get(&(piece.id(), region.id)).cloned();
        for request in requests.into_iter().flatten() {
            let key = Key { request, region: region.id };
            let joins = |other: &Registration| {
                other.region.epoch.version == region.epoch.version && other.piece.touches(&piece)
            };
            if self.live.get(&key).is_some_and(joins)
                && let Some(other) = self.deregister(key)
            {
                piece = piece.join(other.piece);
            }
        }
        piece
    }

    fn register(&mut self, piece: Piece, region: Arc<Region>) {
        let request = self.last_request.entry(region.id).or_insert(self.request_floor);
        *request += 1;
        let key = Key { request: *request, region: region.id };
        let (range, from) = (piece.span().range(), piece.resolved());
        self.requests.push(ChangeDataRequest {
            region_epoch: Some(region.epoch),
            checkpoint_ts: from.0,
            start_key: encode_key(&range.start),
            end_key: encode_key(&range.end),
            extra_op: ExtraOp::ReadOldValue.into(),
            filter_loop: piece.filter_loop(),
            ..self.request(key)
        });
        if !piece.span().is_whole() {
            self.fragments.entry((piece.id(), key.region)).or_default().push(key.request);
        }
        piece.enter(Stage::Scanning, &region);
        self.scanning += 1;
        let (moved_at, heard_at) = (self.clock, self.clock);
        let registration =
            Registration { piece, region, from, initialized: false, reported: Ts::ZERO, moved_at, heard_at };
        self.live.insert(key, registration);
    }

    fn request(&self, key: Key) -> ChangeDataRequest {
        let header = Some(self.header.clone());
        ChangeDataRequest { header, region_id: key.region, request_id: key.request, ..Default::default() }
    }

    /// Reads each registration once. The reads do not depend on each other, so their cache misses overlap.
    pub(super) fn prefetch(&self, keys: impl Iterator<Item = Key>) {
        let registrations = keys.filter_map(|key| self.live.get(&key));
        std::hint::black_box(
            registrations.fold(0, |sum, it| sum ^ it.piece.id().0 ^ it.reported.0 ^ it.heard_at.as_secs()),
        );
    }

    /// Follows the scan of a registration through its rows. Returns whether they end it.
    pub(super) fn watch_scan(&mut self, key: Key, rows: &[Row]) -> bool {
        let Some(registration) = self.live.get_mut(&key).filter(|it| !it.initialized) else {
            return false;
        };
        // Live rows go on arriving when a scan hangs. Only the scan sends commits from the store's past.
        let is_past = |row: &Row| row.r#type() == LogType::Committed && Ts(row.commit_ts) <= self.newest;
        if rows.iter().any(is_past) {
            registration.moved_at = self.clock;
        }
        rows.iter().any(|row| row.r#type() == LogType::Initialized)
    }

    pub(super) fn finish_scan(&mut self, key: Key) {
        if let Some(registration) = self.live.get_mut(&key).filter(|it| !it.initialized) {
            (registration.initialized, registration.moved_at) = (true, self.clock);
            registration.heard_at = self.clock;
            registration.piece.enter(Stage::Following, &registration.region);
            self.scanning -= 1;
        }
    }

    /// Forgets a registration that the store has ended.
    pub(super) fn remove(&mut self, key: Key) -> Option<Registration> {
        let registration = self.live.remove(&key)?;
        self.pending.remove(&key);
        self.scanning -= usize::from(!registration.initialized);
        let fragment = (registration.piece.id(), key.region);
        if let Some(requests) = self.fragments.get_mut(&fragment) {
            requests.retain(|request| *request != key.request);
            if requests.is_empty() {
                self.fragments.remove(&fragment);
            }
        }
        Some(registration)
    }

    /// Ends a registration that the store still serves.
    pub(super) fn deregister(&mut self, key: Key) -> Option<Registration> {
        let registration = self.remove(key)?;
        let request = Some(Request::Deregister(Deregister {}));
        self.requests.push(ChangeDataRequest { request, ..self.request(key) });
        Some(registration)
    }

    /// Drops ended subscriptions, and whatever else is no longer needed.
    pub(super) fn tidy(&mut self) {
        let ended = self.live.iter().filter(|(_, registration)| registration.piece.has_ended());
        for key in ended.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.deregister(key);
        }
        self.pending.retain(|_, pending| !pending.is_empty());
        if self.queue.is_empty() {
            self.queue.shrink_to_fit();
        }
        if self.last_request.len() > 2 * self.live.len() + 1024 {
            let in_use: FxHashSet<_> = self.live.keys().map(|key| key.region).collect();
            for (_, last) in self.last_request.extract_if(|region, _| !in_use.contains(region)) {
                self.request_floor = self.request_floor.max(last);
            }
        }
    }

    pub(super) fn into_pieces(self) -> impl Iterator<Item = Placed> {
        self.live.into_values().map(|it| (it.piece, it.region)).chain(self.queue)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use tiderace_common::{KeyRange, Span, Subscription, TableId};

    use super::*;
    use crate::feed::progress::Subscribed;

    pub(in crate::feed) fn placed(table: u64, region: u64) -> Placed {
        let span = Span::whole(TableId(table as i64));
        let (_, piece) = Subscribed::start(Subscription::new(SubscriptionId(table), span, Ts(5)));
        (piece, Arc::new(Region { id: region, ..Region::default() }))
    }

    /// The request id and region of each registration that is sent.
    fn admit(registry: &mut Registry, pieces: impl IntoIterator<Item = Placed>) -> Vec<(u64, u64)> {
        pieces.into_iter().for_each(|placed| registry.enqueue(placed));
        registry.admit();
        let sent = registry.requests.drain(..).filter(|sent| sent.request.is_none());
        sent.map(|sent| (sent.request_id, sent.region_id)).collect()
    }

    #[test]
    fn regions_share_request_ids_but_none_gets_one_twice() {
        let mut registry = Registry::new(1, usize::MAX);
        assert_eq!(admit(&mut registry, [placed(1, 7), placed(2, 8), placed(3, 7)]), [(1, 7), (1, 8), (2, 7)]);
        registry.deregister(Key { request: 1, region: 8 });
        assert_eq!(admit(&mut registry, [placed(2, 8)]), [(2, 8)]);

        admit(&mut registry, (10..2000).map(|id| placed(id, id)));
        for key in registry.live.keys().copied().collect::<Vec<_>>() {
            registry.deregister(key);
        }
        registry.tidy();
        assert!(registry.last_request.is_empty());
        assert_eq!(admit(&mut registry, [placed(2, 8)]), [(3, 8)]);
    }

    #[test]
    fn scan_starts_only_when_another_finishes_or_fails() {
        let mut registry = Registry::new(1, 2);
        assert_eq!(admit(&mut registry, (1..9).map(|id| placed(id, id))), [(1, 1), (1, 2)]);
        registry.finish_scan(Key { request: 1, region: 1 });
        registry.finish_scan(Key { request: 1, region: 1 });
        assert_eq!(admit(&mut registry, []), [(1, 3)]);
        registry.remove(Key { request: 1, region: 1 });
        registry.remove(Key { request: 1, region: 2 });
        assert_eq!(admit(&mut registry, []), [(1, 4)]);
    }

    #[test]
    fn only_rows_from_the_past_show_that_a_scan_gets_on() {
        let (mut registry, key) = (Registry::new(1, 1), Key { request: 1, region: 7 });
        admit(&mut registry, [placed(1, 7)]);
        (registry.clock, registry.newest) = (Duration::from_secs(9), Ts(50));
        for (commit_ts, moved_at) in [(51, Duration::ZERO), (50, registry.clock)] {
            let row = Row { r#type: LogType::Committed.into(), commit_ts, ..Row::default() };
            assert!(!registry.watch_scan(key, &[row]));
            assert_eq!(registry.live[&key].moved_at, moved_at);
        }
    }

    #[test]
    fn pieces_that_meet_in_a_merged_region_become_one_at_the_lower_ts() {
        let (mut left, merged) = placed(1, 7);
        let middle = [&left.span().range().start[..], b"m"].concat();
        let mut right = left.clip(&Region { range: KeyRange::new("", middle), ..Region::default() }).unwrap();
        right.advance(Ts(9), tokio::time::Instant::now(), Duration::ZERO);
        let mut registry = Registry::new(1, 9);
        admit(&mut registry, [(left, merged.clone()), (right, merged)]);
        let live: Vec<_> = registry.live.values().map(|it| (it.piece.span().is_whole(), it.from)).collect();
        assert_eq!(live, [(true, Ts(5))]);
    }
}
