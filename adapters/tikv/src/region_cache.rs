//! What is known of the regions, so that many spans in few regions cost few calls to PD.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tiderace_common::{Error, KeyRange, Result};
use tokio::time::Instant;

use crate::pd::{Pd, no_region};
use crate::proto::errorpb::NotLeader;
use crate::region::Region;

/// How long a failed look-up answers for the keys that it covers.
const MISS_LIFETIME: Duration = Duration::from_millis(100);

pub(crate) struct RegionCache {
    pd: Arc<Pd>,
    map: Mutex<RegionMap>,
    /// Held while asking PD, so that callers share an answer.
    misses: tokio::sync::Mutex<Vec<Miss>>,
}

struct Miss {
    range: KeyRange,
    at: Instant,
    error: Error,
}

impl RegionCache {
    pub(crate) fn new(pd: Arc<Pd>) -> Self {
        Self { pd, map: Mutex::default(), misses: Default::default() }
    }

    /// The region of `key`, with a leader. Asks PD at most once.
    pub(crate) async fn locate(&self, key: &Bytes) -> Result<Arc<Region>> {
        if let Some(region) = self.map.lock().get(key) {
            return Ok(region);
        }
        let mut misses = self.misses.lock().await;
        if let Some(region) = self.map.lock().get(key) {
            return Ok(region);
        }
        misses.retain(|miss| miss.at.elapsed() < MISS_LIFETIME);
        if let Some(miss) = misses.iter().find(|miss| miss.range.contains(key)) {
            return Err(miss.error.clone());
        }
        let onwards = KeyRange::new(key.clone(), Bytes::new());
        let (range, error) = match self.pd.scan_regions(&onwards).await {
            Ok(page) => match self.map.lock().learn(key, page) {
                Ok(region) => return Ok(region),
                Err(miss) => miss,
            },
            Err(error) => (KeyRange::default(), error),
        };
        misses.push(Miss { range, at: Instant::now(), error: error.clone() });
        Err(error)
    }

    /// Drops `region`, unless something newer has taken its place: one split fails every span in the region.
    pub(crate) fn forget(&self, region: &Arc<Region>) {
        self.map.lock().remove(region);
    }

    /// Follows a store's hint at the new leader, or forgets the region if there is none.
    pub(crate) fn redirect(&self, region: &Arc<Region>, hint: &NotLeader) {
        let leader = hint.leader.filter(|peer| ![0, region.store()].contains(&peer.store_id));
        let mut map = self.map.lock();
        if let (true, Some(leader)) = (map.remove(region), leader) {
            map.insert(Region { leader, ..Region::clone(region) });
        }
    }
}

/// Regions that do not overlap, by their first key.
#[derive(Default)]
struct RegionMap(BTreeMap<Bytes, Arc<Region>>);

impl RegionMap {
    fn get(&self, key: &[u8]) -> Option<Arc<Region>> {
        let (_, region) = self.0.range::<[u8], _>((Bound::Unbounded, Bound::Included(key))).next_back()?;
        region.range.contains(key).then(|| region.clone())
    }

    fn remove(&mut self, region: &Arc<Region>) -> bool {
        let start = &region.range.start;
        self.0.get(start).is_some_and(|known| Arc::ptr_eq(known, region)) && self.0.remove(start).is_some()
    }

    /// Takes in a page that PD gave for `key`. Returns the key's region, or the keys that have none and why.
    fn learn(&mut self, key: &Bytes, page: Vec<Region>) -> Result<Arc<Region>, (KeyRange, Error)> {
        let own = page.iter().find(|region| region.range.contains(key)).cloned();
        let next = page.iter().map(|region| &region.range.start).find(|start| *start > key).cloned();
        for region in page.into_iter().filter(|region| region.store() != 0) {
            self.insert(region);
        }
        match (self.get(key), own) {
            (Some(region), _) => Ok(region),
            (None, Some(region)) if region.store() == 0 => {
                let error = Error::unavailable(format_args!("PD knows no leader of region {}", region.id));
                Err((region.range, error))
            }
            // Older than a cached neighbour. Either can be wrong, and the store will tell.
            (None, Some(region)) => Ok(Arc::new(region)),
            (None, None) => Err((KeyRange::new(key.clone(), next.unwrap_or_default()), no_region(key))),
        }
    }

    /// Keeps what is there if it is as new: PD hears of splits and leaders after the stores do.
    fn insert(&mut self, region: Region) {
        let start = &region.range.start;
        let later = self.0.range::<Bytes, _>(start..).map(|(_, known)| known.clone());
        let later = later.take_while(|known| region.range.contains(&known.range.start));
        let overlapping: Vec<_> = self.get(start).into_iter().chain(later).collect();
        if overlapping.iter().all(|known| known.epoch.version < region.epoch.version) {
            for known in overlapping {
                self.0.remove(&known.range.start);
            }
            self.0.insert(start.clone(), Arc::new(region));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::metapb::{Peer, RegionEpoch};

    fn region(id: u64, version: u64, start: &'static str, end: &'static str) -> Region {
        let (epoch, leader) = (RegionEpoch { version, conf_ver: 1 }, Peer { store_id: 1, ..Peer::default() });
        Region { id, epoch, range: KeyRange::new(start, end), leader }
    }

    #[test]
    fn newer_regions_replace_all_they_overlap_and_stale_ones_replace_nothing() {
        let mut map = RegionMap::default();
        let ids = |map: &RegionMap| [b"a", b"h", b"z"].map(|key| map.get(key).unwrap().id);
        for known in [region(1, 2, "", "g"), region(2, 2, "g", "p"), region(3, 2, "p", "")] {
            map.insert(known);
        }
        map.insert(region(9, 1, "", ""));
        assert_eq!(ids(&map), [1, 2, 3]);
        let before_merge = map.get(b"a").unwrap();
        map.insert(region(2, 3, "", "p"));
        assert!(!map.remove(&before_merge));
        assert_eq!(ids(&map), [2, 2, 3]);
    }

    #[test]
    fn hole_or_leaderless_region_is_a_miss_for_just_its_keys() {
        let mut map = RegionMap::default();
        let page = vec![Region { leader: Peer::default(), ..region(1, 1, "g", "p") }, region(2, 1, "p", "")];
        assert_eq!(map.learn(&"b".into(), page.clone()).unwrap_err().0, KeyRange::new("b", "g"));
        assert_eq!(map.learn(&"h".into(), page).unwrap_err().0, KeyRange::new("g", "p"));
        assert_eq!(map.get(b"q").unwrap().id, 2);
    }
}
