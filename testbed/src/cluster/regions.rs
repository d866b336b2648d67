//! The regions as the stores know them.

use std::collections::BTreeMap;

use bytes::Bytes;
use tiderace_common::KeyRange;
use tiderace_tikv::unstable::proto::{errorpb, metapb};

use super::keys;

/// One region, as its leader knows it. PD may know an older state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegionInfo {
    /// The region's id.
    pub id: u64,
    /// Its raw keys.
    pub range: KeyRange,
    /// The `version` of its epoch, which splits and merges raise.
    pub version: u64,
    /// The id of the store that leads it.
    pub leader: u64,
    stores: u64,
}

impl RegionInfo {
    /// Its peer on `store`. The ids that follow a region's own are reserved for its peers.
    pub(super) fn peer(&self, store: u64) -> metapb::Peer {
        metapb::Peer { id: self.id + store, store_id: store, ..Default::default() }
    }

    pub(super) fn meta(&self) -> metapb::Region {
        metapb::Region {
            id: self.id,
            start_key: keys::encode_bound(&self.range.start),
            end_key: keys::encode_bound(&self.range.end),
            region_epoch: Some(metapb::RegionEpoch { conf_ver: self.stores, version: self.version }),
            peers: (1..=self.stores).map(|store| self.peer(store)).collect(),
        }
    }

    pub(super) fn not_leader(&self) -> errorpb::NotLeader {
        errorpb::NotLeader { region_id: self.id, leader: Some(self.peer(self.leader)) }
    }

    /// The store after the leader's, in a ring.
    pub(super) fn next_store(&self) -> u64 {
        self.leader % self.stores + 1
    }
}

/// Regions that cover every key, without gap or overlap.
pub(super) struct Regions {
    by_id: BTreeMap<u64, RegionInfo>,
    by_start: BTreeMap<Bytes, u64>,
    created: u64,
}

impl Regions {
    pub(super) fn new(stores: u64) -> Self {
        let mut regions = Self { by_id: BTreeMap::new(), by_start: BTreeMap::new(), created: 0 };
        regions.create(KeyRange::default(), 1, stores);
        regions
    }

    /// New regions are scattered over the stores.
    fn create(&mut self, range: KeyRange, version: u64, stores: u64) -> u64 {
        let leader = self.created % stores + 1;
        self.created += 1;
        let id = self.created * (stores + 1);
        self.put(RegionInfo { id, range, version, leader, stores });
        id
    }

    fn put(&mut self, region: RegionInfo) {
        self.by_start.insert(region.range.start.clone(), region.id);
        self.by_id.insert(region.id, region);
    }

    pub(super) fn get(&self, id: u64) -> Option<&RegionInfo> {
        self.by_id.get(&id)
    }

    pub(super) fn at(&self, key: &[u8]) -> &RegionInfo {
        let (_, id) = keys::floor(&self.by_start, key).expect("the first region starts at the empty key");
        &self.by_id[id]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &RegionInfo> {
        self.by_start.values().map(|id| &self.by_id[id])
    }

    fn left_of(&self, region: &RegionInfo) -> Option<&RegionInfo> {
        keys::before(&self.by_start, &region.range.start).map(|(_, id)| &self.by_id[id])
    }

    /// Returns the ids of the left and the right half, unless `key` is a boundary already. The right keeps the id.
    pub(super) fn split(&mut self, key: &[u8]) -> Option<[u64; 2]> {
        let mut right = Some(self.at(key)).filter(|region| region.range.start != key)?.clone();
        let key = Bytes::copy_from_slice(key);
        let start = std::mem::replace(&mut right.range.start, key.clone());
        right.version += 1;
        let ids = [self.create(KeyRange::new(start, key), right.version, right.stores), right.id];
        self.put(right);
        Some(ids)
    }

    /// Merges the region of `key` into its left neighbour, or the first region into the second.
    /// Returns the ids of the one that is gone and of the one that grew.
    pub(super) fn merge(&mut self, key: &[u8]) -> Option<[u64; 2]> {
        let source = self.at(key).clone();
        let mut target = self.left_of(&source).or_else(|| self.iter().nth(1))?.clone();
        self.by_id.remove(&source.id);
        self.by_start.remove((&source.range.start).max(&target.range.start));
        if target.range.start < source.range.start {
            target.range.end = source.range.end;
        } else {
            target.range.start = source.range.start;
        }
        target.version = target.version.max(source.version) + 1;
        let ids = [source.id, target.id];
        self.put(target);
        Some(ids)
    }

    pub(super) fn move_leader(&mut self, key: &[u8]) -> RegionInfo {
        let mut region = self.at(key).clone();
        region.leader = region.next_store();
        self.put(region.clone());
        region
    }

    /// The region that a request names, if `store` leads it and the epoch's `version` is current.
    pub(super) fn check(
        &self,
        store: u64,
        id: u64,
        epoch: Option<&metapb::RegionEpoch>,
    ) -> Result<&RegionInfo, Box<errorpb::Error>> {
        let mut error = errorpb::Error::default();
        match self.get(id) {
            None => {
                error.message = format!("region {id} not found");
                error.region_not_found = Some(errorpb::RegionNotFound { region_id: id });
            }
            Some(region) if region.leader != store => {
                error.message = format!("peer is not leader for region {id}");
                error.not_leader = Some(region.not_leader());
            }
            Some(region) if epoch.map(|epoch| epoch.version) != Some(region.version) => {
                let current = std::iter::once(region).chain(self.left_of(region));
                let current_regions = current.map(RegionInfo::meta).collect();
                error.message = format!("current epoch of region {id} is version {}", region.version);
                error.epoch_not_match = Some(errorpb::EpochNotMatch { current_regions });
            }
            Some(region) => return Ok(region),
        }
        Err(Box::new(error))
    }
}
