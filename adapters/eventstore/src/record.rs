//! A change as packed bytes, the same in memory and on disk.
//!
//! ```text
//! record    sort key length: u32 | value length: u32 | old value length: u32 | sort key | value | old value
//! sort key  subscription: u64 | commit ts: u64 | start ts: u64 | kind: u8 | key
//! ```
//!
//! Numbers are big-endian, so sort keys compare as bytes. Only bytes that this process packed are ever unpacked:
//! what comes from disk has passed its checksum first.

use bytes::{Buf, BufMut, Bytes};
use tiderace_common::{ChangeKey, RawChange, SubscriptionId, Ts};

const HEADER: usize = 12;
const KEY_PREFIX: usize = 25;

/// The largest payload, which keeps every length and offset within a `u32`.
pub(crate) const MAX_PAYLOAD: usize = 1 << 30;

/// Exactly one packed record.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a>(&'a [u8]);

impl<'a> Record<'a> {
    /// The record that `bytes` start with.
    pub(crate) fn first(bytes: &'a [u8]) -> Self {
        let length = HEADER + length_at(bytes, 0) + length_at(bytes, 4) + length_at(bytes, 8);
        Self(&bytes[..length])
    }

    /// The records that lie back to back in `bytes`.
    pub(crate) fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let record = (!bytes.is_empty()).then(|| Self::first(bytes))?;
            bytes.advance(record.0.len());
            Some(record)
        })
    }

    pub(crate) fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub(crate) fn sort_key(self) -> &'a [u8] {
        &self.0[HEADER..HEADER + length_at(self.0, 0)]
    }

    pub(crate) fn value(self) -> &'a [u8] {
        &self.0[HEADER + length_at(self.0, 0)..][..length_at(self.0, 4)]
    }

    pub(crate) fn subscription(self) -> SubscriptionId {
        SubscriptionId((&self.0[HEADER..]).get_u64())
    }

    pub(crate) fn commit_ts(self) -> Ts {
        Ts((&self.0[HEADER + 8..]).get_u64())
    }

    /// The subscription and the commit ts, which order most pairs of records without a look at the rest of their keys.
    pub(crate) fn lead(self) -> u128 {
        (&self.0[HEADER..]).get_u128()
    }

    /// The change, as slices of the `buffer` that the record lies in.
    pub(crate) fn unpack(self, buffer: &Bytes) -> RawChange {
        let start_ts = Ts((&self.0[HEADER + 16..]).get_u64());
        let key = buffer.slice_ref(&self.sort_key()[KEY_PREFIX..]);
        let old_value = buffer.slice_ref(&self.0[self.0.len() - length_at(self.0, 8)..]);
        RawChange::new(self.commit_ts(), start_ts, key, buffer.slice_ref(self.value()), old_value)
    }
}

/// Leaves the records committed above `floor`, in order and each once.
pub(crate) fn sort_above(records: &mut Vec<Record<'_>>, floor: Ts) {
    records.retain(|record| record.commit_ts() > floor);
    // The stable sort makes use of the ordered stretches that a feed mostly consists of.
    records.sort_by(|one, other| one.lead().cmp(&other.lead()).then_with(|| one.sort_key().cmp(other.sort_key())));
    records.dedup_by(|one, other| one.lead() == other.lead() && one.sort_key() == other.sort_key());
}

pub(crate) fn length_at(bytes: &[u8], at: usize) -> usize {
    (&bytes[at..at + 4]).get_u32() as usize
}

pub(crate) fn packed_size(change: &RawChange) -> usize {
    HEADER + KEY_PREFIX + change.payload_size()
}

/// Appends the record of a change of at most [`MAX_PAYLOAD`].
pub(crate) fn pack(out: &mut Vec<u8>, id: SubscriptionId, change: &RawChange) {
    put_header(out, [KEY_PREFIX + change.key.len(), change.value.len(), change.old_value.len()]);
    put_prefix(out, id, change.commit_ts, change.start_ts, change.kind() as u8);
    for part in [&change.key, &change.value, &change.old_value] {
        out.extend_from_slice(part);
    }
}

/// Appends a record that maps `sort_key` to `value`, as an index does.
pub(crate) fn pack_entry(out: &mut Vec<u8>, sort_key: &[u8], value: &[u8]) {
    put_header(out, [sort_key.len(), value.len(), 0]);
    out.extend_from_slice(sort_key);
    out.extend_from_slice(value);
}

pub(crate) fn sort_key(id: SubscriptionId, key: &ChangeKey) -> Vec<u8> {
    let mut out = Vec::with_capacity(KEY_PREFIX + key.key.len());
    put_prefix(&mut out, id, key.commit_ts, key.start_ts, key.kind as u8);
    out.extend_from_slice(&key.key);
    out
}

fn put_header(out: &mut Vec<u8>, lengths: [usize; 3]) {
    out.extend_from_slice(lengths.map(|length| (length as u32).to_be_bytes()).as_flattened());
}

fn put_prefix(out: &mut Vec<u8>, id: SubscriptionId, commit_ts: Ts, start_ts: Ts, kind: u8) {
    out.extend_from_slice([id.0, commit_ts.0, start_ts.0].map(u64::to_be_bytes).as_flattened());
    out.put_u8(kind);
}

/// The lowest and the highest commit ts of some records.
#[derive(Clone, Copy)]
pub(crate) struct Commits {
    pub(crate) min: Ts,
    pub(crate) max: Ts,
}

impl Default for Commits {
    fn default() -> Self {
        Self { min: Ts::MAX, max: Ts::ZERO }
    }
}

impl Commits {
    pub(crate) fn include(&mut self, ts: Ts) {
        *self = Self { min: self.min.min(ts), max: self.max.max(ts) };
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.min <= other.max && other.min <= self.max
    }
}
