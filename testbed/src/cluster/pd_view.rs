//! The regions as PD knows them: from heartbeats, so possibly stale and with holes.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use tiderace_common::KeyRange;
use tiderace_tikv::unstable::proto::{metapb, pdpb};

use super::keys;
use super::regions::{RegionInfo, Regions};

/// All keys here are memcomparable.
#[derive(Default)]
pub(super) struct PdView {
    by_start: BTreeMap<Bytes, Known>,
    starts: BTreeMap<u64, Bytes>,
    /// While heartbeats are paused, the regions that have one to send.
    overdue: Option<BTreeSet<u64>>,
}

struct Known {
    meta: metapb::Region,
    leader: metapb::Peer,
}

impl Known {
    fn reaches_past(&self, key: &[u8]) -> bool {
        self.meta.end_key.is_empty() || *key < *self.meta.end_key
    }

    fn answer(&self) -> pdpb::Region {
        pdpb::Region { region: Some(self.meta.clone()), leader: Some(self.leader), ..Default::default() }
    }
}

impl PdView {
    /// Sends the heartbeat that follows a change, unless heartbeats are paused.
    pub(super) fn changed(&mut self, regions: &Regions, id: u64) {
        if let Some(overdue) = &mut self.overdue {
            overdue.insert(id);
        } else if let Some(region) = regions.get(id) {
            self.heartbeat(region);
        }
    }

    /// A heartbeat evicts every region that it overlaps, which is how holes come about.
    pub(super) fn heartbeat(&mut self, region: &RegionInfo) {
        let meta = region.meta();
        let range = KeyRange::new(meta.start_key.clone(), meta.end_key.clone());
        let evicted: Vec<_> = self.overlapping(&range).map(|known| known.meta.id).collect();
        for id in evicted.into_iter().chain([region.id]) {
            if let Some(start) = self.starts.remove(&id) {
                self.by_start.remove(&start);
            }
        }
        self.starts.insert(region.id, range.start.clone());
        self.by_start.insert(range.start, Known { meta, leader: region.peer(region.leader) });
    }

    pub(super) fn pause(&mut self) -> &mut BTreeSet<u64> {
        self.overdue.get_or_insert_default()
    }

    pub(super) fn resume(&mut self, regions: &Regions) {
        for id in self.overdue.take().into_iter().flatten() {
            self.changed(regions, id);
        }
    }

    /// Pauses heartbeats, and reports an empty peer as the region's leader until they resume.
    pub(super) fn forget_leader(&mut self, id: u64) {
        self.pause().insert(id);
        if let Some(known) = self.starts.get(&id).and_then(|start| self.by_start.get_mut(start)) {
            known.leader = metapb::Peer::default();
        }
    }

    fn holding(&self, key: &[u8]) -> Option<&Known> {
        keys::floor(&self.by_start, key).map(|(_, known)| known).filter(|known| known.reaches_past(key))
    }

    fn overlapping(&self, range: &KeyRange) -> impl Iterator<Item = &Known> + use<'_> {
        let start = self.holding(&range.start).map_or(&range.start, |known| &known.meta.start_key);
        keys::within(&self.by_start, &KeyRange::new(start.clone(), range.end.clone())).map(|(_, known)| known)
    }

    pub(super) fn by_key(&self, key: &[u8]) -> Option<pdpb::Region> {
        self.holding(key).map(Known::answer)
    }

    pub(super) fn by_id(&self, id: u64) -> Option<pdpb::Region> {
        self.by_start.get(self.starts.get(&id)?).map(Known::answer)
    }

    pub(super) fn scan(&self, range: &KeyRange, limit: usize) -> Vec<pdpb::Region> {
        self.overlapping(range).take(limit).map(Known::answer).collect()
    }
}
