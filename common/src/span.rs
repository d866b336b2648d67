//! Key ranges. Keys are raw everywhere outside the TiKV client, never memcomparable.

use std::sync::Arc;

use bytes::Bytes;

use crate::TableId;

/// The raw keys from `start` up to, but not including, `end`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyRange {
    /// The first key.
    pub start: Bytes,
    /// The first key past the range. Empty means that there is none.
    pub end: Bytes,
}

impl KeyRange {
    /// The keys in `start..end`.
    pub fn new(start: impl Into<Bytes>, end: impl Into<Bytes>) -> Self {
        Self { start: start.into(), end: end.into() }
    }

    /// Whether `key` lies in the range.
    pub fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && (self.end.is_empty() || *key < *self.end)
    }
}

/// A key range within the rows of one physical table: the unit that one dispatcher writes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    table: TableId,
    // Nearly every span is a whole table, and those cost no allocation.
    part: Option<Arc<KeyRange>>,
}

impl Span {
    /// All rows of a physical table.
    pub const fn whole(table: TableId) -> Self {
        Self { table, part: None }
    }

    /// The rows of `table` whose keys lie in `range`.
    pub fn part(table: TableId, range: KeyRange) -> Self {
        let whole = Self::whole(table).range();
        let end = if range.end.is_empty() { whole.end.clone() } else { range.end.min(whole.end.clone()) };
        let range = KeyRange { start: range.start.max(whole.start.clone()), end };
        Self { table, part: (range != whole).then(|| Arc::new(range)) }
    }

    /// The physical table.
    pub fn table(&self) -> TableId {
        self.table
    }

    /// Whether the span holds all of its table's rows.
    pub fn is_whole(&self) -> bool {
        self.part.is_none()
    }

    /// The span's raw keys. Index keys lie outside.
    pub fn range(&self) -> KeyRange {
        if let Some(part) = &self.part {
            return KeyRange::clone(part);
        }
        let id = (self.table.0 ^ i64::MIN).to_be_bytes();
        KeyRange::new([b"t", &id[..], b"_r"].concat(), [b"t", &id[..], b"_s"].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_span_holds_the_record_keys_and_no_index_key() {
        let range = Span::whole(TableId(100)).range();
        assert!(range.contains(&hex::decode("7480000000000000645f728000000000000001").unwrap()));
        assert!(!range.contains(&hex::decode("7480000000000000645f698000000000000001").unwrap()));
        assert!(!range.contains(&hex::decode("7480000000000000655f728000000000000001").unwrap()));
    }

    #[test]
    fn part_is_clipped_to_its_table() {
        assert_eq!(Span::part(TableId(100), KeyRange::default()), Span::whole(TableId(100)));
    }
}
