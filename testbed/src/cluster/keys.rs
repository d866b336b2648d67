//! The memcomparable key encoding, and arithmetic on key ranges.

use std::collections::{BTreeMap, btree_map};
use std::ops::Bound;

use bytes::Bytes;
use tiderace_common::KeyRange;

const GROUP: usize = 8;

/// Encodes a region bound. The empty key stands for "unbounded" and stays empty.
pub(super) fn encode_bound(raw: &[u8]) -> Bytes {
    if raw.is_empty() {
        return Bytes::new();
    }
    let (full, rest) = raw.as_chunks::<GROUP>();
    let mut encoded = Vec::with_capacity((full.len() + 1) * (GROUP + 1));
    for group in full {
        encoded.extend(group);
        encoded.push(0xFF);
    }
    let padding = GROUP - rest.len();
    encoded.extend(rest);
    encoded.resize(encoded.len() + padding, 0);
    encoded.push(0xFF - padding as u8);
    encoded.into()
}

/// Decodes a key. Like TiKV, it ignores what follows the last group.
pub(super) fn decode(encoded: &[u8]) -> Option<Bytes> {
    let mut raw = Vec::with_capacity(encoded.len());
    for [group @ .., marker] in encoded.as_chunks::<{ GROUP + 1 }>().0 {
        let (data, padding) = group.split_at(GROUP.checked_sub(usize::from(0xFF - marker))?);
        raw.extend(data);
        if !padding.is_empty() {
            return padding.iter().all(|&byte| byte == 0).then(|| raw.into());
        }
    }
    None
}

pub(super) fn is_empty(range: &KeyRange) -> bool {
    !range.end.is_empty() && range.start >= range.end
}

pub(super) fn intersect(a: &KeyRange, b: &KeyRange) -> KeyRange {
    let end = [&a.end, &b.end].into_iter().filter(|end| !end.is_empty()).min();
    KeyRange { start: (&a.start).max(&b.start).clone(), end: end.cloned().unwrap_or_default() }
}

/// Bounds that a `BTreeMap` accepts, even if the range is inverted.
pub(super) fn bounds(range: &KeyRange) -> (Bound<&[u8]>, Bound<&[u8]>) {
    let end =
        if range.end.is_empty() { Bound::Unbounded } else { Bound::Excluded(&(&range.end).max(&range.start)[..]) };
    (Bound::Included(&range.start[..]), end)
}

pub(super) fn within<'a, V>(map: &'a BTreeMap<Bytes, V>, range: &KeyRange) -> btree_map::Range<'a, Bytes, V> {
    map.range::<[u8], _>(bounds(range))
}

/// The last entry at or before `key`.
pub(super) fn floor<'a, V>(map: &'a BTreeMap<Bytes, V>, key: &[u8]) -> Option<(&'a Bytes, &'a V)> {
    map.range::<[u8], _>((Bound::Unbounded, Bound::Included(key))).next_back()
}

/// The last entry before `key`.
pub(super) fn before<'a, V>(map: &'a BTreeMap<Bytes, V>, key: &[u8]) -> Option<(&'a Bytes, &'a V)> {
    map.range::<[u8], _>((Bound::Unbounded, Bound::Excluded(key))).next_back()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_are_encoded_as_tikv_does() {
        let table = hex::decode("7480000000000000645f72").unwrap();
        assert_eq!(hex::encode(encode_bound(&table)), "7480000000000000ff645f720000000000fa");
        assert_eq!(hex::encode(encode_bound(&[1; 8])), "0101010101010101ff0000000000000000f7");
        for length in 1..20 {
            assert_eq!(decode(&encode_bound(&vec![0; length])).unwrap(), vec![0; length]);
        }
    }

    #[test]
    fn malformed_keys_do_not_decode() {
        for bad in ["", "0101010101010101ff", "0101010101010101fa", "0000000000000000f6", "0100"] {
            assert_eq!(decode(&hex::decode(bad).unwrap()), None, "{bad}");
        }
    }
}
