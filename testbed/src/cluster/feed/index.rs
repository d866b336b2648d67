//! Finds the ranges that hold a key, among a million.

use std::collections::BTreeMap;

use bytes::Bytes;
use tiderace_common::KeyRange;

use crate::cluster::keys;

/// The key space cut at every bound. Each entry lists what covers the keys from it up to the next.
pub(super) struct RangeIndex<T>(BTreeMap<Bytes, Vec<T>>);

impl<T> Default for RangeIndex<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone + PartialEq> RangeIndex<T> {
    pub(super) fn covering(&self, key: &[u8]) -> &[T] {
        keys::floor(&self.0, key).map_or(&[], |(_, items)| items)
    }

    pub(super) fn insert(&mut self, range: &KeyRange, item: &T) {
        self.edit(range, |items| {
            items.reserve_exact(1);
            items.push(item.clone());
        });
    }

    pub(super) fn remove(&mut self, range: &KeyRange, item: &T) {
        self.edit(range, |items| items.retain(|other| other != item));
        for cut in cuts(range) {
            let before = keys::before(&self.0, cut).map_or(&[][..], |(_, items)| items);
            if self.0.get(cut).is_some_and(|items| items == before) {
                self.0.remove(cut);
            }
        }
    }

    fn edit(&mut self, range: &KeyRange, change: impl Fn(&mut Vec<T>)) {
        if keys::is_empty(range) {
            return;
        }
        for cut in cuts(range) {
            let items = self.covering(cut).to_vec();
            self.0.insert(cut.clone(), items);
        }
        self.0.range_mut::<[u8], _>(keys::bounds(range)).for_each(|(_, items)| change(items));
    }
}

fn cuts(range: &KeyRange) -> impl Iterator<Item = &Bytes> {
    std::iter::once(&range.start).chain((!range.end.is_empty()).then_some(&range.end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn index_agrees_with_a_list_and_empties_completely() {
        let mut rng = fastrand::Rng::with_seed(1);
        let bound = |byte: u8| if byte == 0 { Vec::new() } else { vec![byte] };
        let mut index = RangeIndex::default();
        let mut list = Vec::new();
        for item in 0..500 {
            let range = KeyRange::new(bound(rng.u8(..12)), bound(rng.u8(..12)));
            index.insert(&range, &item);
            list.push((range, item));
            while !list.is_empty() && (rng.bool() || item == 499) {
                let (range, item) = list.remove(rng.usize(..list.len()));
                index.remove(&range, &item);
            }
            for key in (0..13).map(bound) {
                let holding = list.iter().filter(|(range, _)| range.contains(&key));
                assert_eq!(index.covering(&key), holding.map(|(_, item)| *item).collect::<Vec<_>>());
            }
        }
        assert!(index.0.is_empty());
    }
}
