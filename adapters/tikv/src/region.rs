//! Regions, with their bounds as raw keys.

use bytes::Bytes;
use tiderace_common::{KeyRange, codec};

use crate::proto::metapb::{self, Peer, RegionEpoch};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Region {
    pub(crate) id: u64,
    pub(crate) epoch: RegionEpoch,
    pub(crate) range: KeyRange,
    /// All zero if PD knows of none.
    pub(crate) leader: Peer,
}

impl Region {
    /// `None` if no raw key can lie in the region.
    pub(crate) fn from_wire(region: metapb::Region, leader: Option<Peer>) -> Option<Self> {
        let range = KeyRange::new(raw_bound(&region.start_key), raw_bound(&region.end_key));
        let holds_keys = region.end_key.is_empty() || range.start < range.end;
        holds_keys.then(|| Self {
            id: region.id,
            epoch: region.region_epoch.unwrap_or_default(),
            range,
            leader: leader.unwrap_or_default(),
        })
    }

    pub(crate) fn store(&self) -> u64 {
        self.leader.store_id
    }

    /// Cuts `range`, which starts in the region, into the part inside and any part after.
    pub(crate) fn cut(&self, range: &KeyRange) -> (KeyRange, Option<KeyRange>) {
        let end = &self.range.end;
        if end.is_empty() || !range.contains(end) {
            return (range.clone(), None);
        }
        let after = KeyRange::new(end.clone(), range.end.clone());
        (KeyRange::new(range.start.clone(), end.clone()), Some(after))
    }
}

pub(crate) fn is_empty(range: &KeyRange) -> bool {
    !range.contains(&range.start)
}

/// What is left of `range` after `key`.
pub(crate) fn after_key(range: &KeyRange, key: &[u8]) -> Option<KeyRange> {
    Some(KeyRange::new([key, &[0]].concat(), range.end.clone())).filter(|rest| !is_empty(rest))
}

pub(crate) fn encode_key(raw: &[u8]) -> Bytes {
    codec::encode_comparable(raw).into()
}

/// The lowest raw key whose memcomparable form is not below `bound`.
///
/// For a well-formed bound that is plain decoding. But a region can be split at any bytes at all.
fn raw_bound(bound: &[u8]) -> Vec<u8> {
    let mut raw = Vec::new();
    for group in bound.chunks(9) {
        raw.extend(group.iter().take(8));
        if group.get(8) != Some(&0xFF) {
            break;
        }
    }
    while raw.split_last().is_some_and(|(_, shorter)| *encode_key(shorter) >= *bound) {
        raw.pop();
    }
    raw
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn key() -> impl Strategy<Value = Vec<u8>> {
        vec(select(&[0, 0, 0, 1, 0xF7, 0xFA, 0xFF][..]), 0..20)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bound_divides_raw_keys_as_it_divides_encoded_ones(key in key(), cut in 0..30usize, tail in key()) {
            let mut bound = encode_key(&key).to_vec();
            prop_assert_eq!(&raw_bound(&bound), &key);
            bound.truncate(cut);
            bound.extend(tail);
            let raw = raw_bound(&bound);
            for probe in (0..=key.len()).map(|len| &key[..len]).chain([&raw[..]]) {
                prop_assert_eq!(*probe >= *raw, *encode_key(probe) >= *bound);
            }
        }
    }

    #[test]
    fn cut_respects_unbounded_ends() {
        let range = |start: &'static str, end: &'static str| KeyRange::new(start, end);
        let region = |end| Region { range: range("a", end), ..Region::default() };
        assert_eq!(region("m").cut(&range("b", "")), (range("b", "m"), Some(range("m", ""))));
        assert_eq!(region("m").cut(&range("b", "m")), (range("b", "m"), None));
        assert_eq!(region("").cut(&range("b", "")), (range("b", ""), None));
    }
}
