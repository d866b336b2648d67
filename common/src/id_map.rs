//! A map for per-table state, which every round of resolved timestamps walks through.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::{DispatcherId, ReaderId, TableId};

/// An id whose values are handed out in rising order.
pub trait SerialId: Copy {
    /// The id as a number.
    fn serial(self) -> u64;
}

impl SerialId for DispatcherId {
    fn serial(self) -> u64 {
        self.0
    }
}

impl SerialId for ReaderId {
    fn serial(self) -> u64 {
        self.0
    }
}

impl SerialId for TableId {
    fn serial(self) -> u64 {
        self.0.cast_unsigned()
    }
}

/// Keeps neighbouring ids side by side in memory.
///
/// Batches that cross the traits list their ids in rising order, mostly. With a hash map, each entry of such a batch
/// costs a cache miss once there are some 10,000 tables; here the processor reads ahead.
#[derive(Debug)]
pub struct IdMap<K, V> {
    pages: FxHashMap<u64, Page<K, V>>,
    len: usize,
}

/// Up to 64 neighbours, in order. A gap between ids takes no room.
#[derive(Debug)]
struct Page<K, V> {
    present: u64,
    entries: Vec<(K, V)>,
}

/// The number of an id's page, and its bit there.
fn locate(id: impl SerialId) -> (u64, u64) {
    (id.serial() / 64, 1 << (id.serial() % 64))
}

impl<K, V> Page<K, V> {
    fn rank(&self, bit: u64) -> usize {
        (self.present & (bit - 1)).count_ones() as usize
    }

    fn find(&self, bit: u64) -> Option<usize> {
        (self.present & bit != 0).then(|| self.rank(bit))
    }
}

impl<K, V> Default for IdMap<K, V> {
    fn default() -> Self {
        Self { pages: FxHashMap::default(), len: 0 }
    }
}

impl<K: SerialId, V> IdMap<K, V> {
    /// The number of entries.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether `id` has a value.
    pub fn contains_key(&self, id: &K) -> bool {
        self.get(id).is_some()
    }

    /// The value of `id`.
    #[inline]
    pub fn get(&self, id: &K) -> Option<&V> {
        let (page, bit) = locate(*id);
        let page = self.pages.get(&page)?;
        Some(&page.entries[page.find(bit)?].1)
    }

    /// The value of `id`.
    #[inline]
    pub fn get_mut(&mut self, id: &K) -> Option<&mut V> {
        let (page, bit) = locate(*id);
        let page = self.pages.get_mut(&page)?;
        let index = page.find(bit)?;
        Some(&mut page.entries[index].1)
    }

    /// Sets the value of `id`, and returns the one that it had.
    pub fn insert(&mut self, id: K, value: V) -> Option<V> {
        let (page, bit) = locate(id);
        let page = self.pages.entry(page).or_insert_with(|| Page { present: 0, entries: Vec::new() });
        let index = page.rank(bit);
        if page.present & bit != 0 {
            return Some(std::mem::replace(&mut page.entries[index].1, value));
        }
        page.entries.insert(index, (id, value));
        page.present |= bit;
        self.len += 1;
        None
    }

    /// Takes out the value of `id`.
    pub fn remove(&mut self, id: &K) -> Option<V> {
        let (page, bit) = locate(*id);
        let Entry::Occupied(mut entry) = self.pages.entry(page) else { return None };
        let page = entry.get_mut();
        let (_, value) = page.entries.remove(page.find(bit)?);
        page.present &= !bit;
        page.entries.shrink_to(2 * page.entries.len());
        self.len -= 1;
        if page.present == 0 {
            entry.remove();
        }
        Some(value)
    }

    /// The entries, in runs of neighbours. The order depends only on the calls made so far.
    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.pages.values().flat_map(|page| &page.entries).map(|(id, value)| (*id, value))
    }

    /// The entries, in the order of [`iter`](Self::iter).
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (K, &mut V)> {
        self.pages.values_mut().flat_map(|page| &mut page.entries).map(|(id, value)| (*id, value))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn behaves_as_any_map_does_and_keeps_no_empty_page() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (IdMap::default(), BTreeMap::new());
        for step in 0..20_000 {
            let id = TableId(random.i64(-100..200));
            match random.u8(..3) {
                0 => assert_eq!(map.insert(id, step), model.insert(id, step)),
                1 => assert_eq!(map.remove(&id), model.remove(&id)),
                _ => assert_eq!(map.get_mut(&id), model.get_mut(&id)),
            }
            assert_eq!((map.get(&id), map.len()), (model.get(&id), model.len()));
        }
        assert_eq!(map.iter().map(|(id, value)| (id, *value)).collect::<BTreeMap<_, _>>(), model);
        model.keys().for_each(|id| _ = map.remove(id));
        assert!(map.pages.is_empty());
    }
}
