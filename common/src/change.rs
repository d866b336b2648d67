//! Committed key-value changes as TiKV reports them, before any decoding.

use bytes::Bytes;

use crate::Ts;

/// One committed write to one record key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawChange {
    /// When the transaction committed. Several transactions can share one.
    pub commit_ts: Ts,
    /// When the transaction began. With `commit_ts` it identifies the transaction.
    pub start_ts: Ts,
    /// The raw key.
    pub key: Bytes,
    /// The encoded row after the write. Empty for a delete; TiDB never stores an empty row.
    pub value: Bytes,
    /// The encoded row before the write. Empty if there was none.
    pub old_value: Bytes,
}

/// Declared in the order in which one transaction's changes are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    /// No row remains. There may have been none before, either.
    Delete,
    /// A row replaces another.
    Update,
    /// A row appears.
    Insert,
}

/// The place of a change in the order of reading. It also identifies the change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangeKey {
    /// See [`RawChange::commit_ts`].
    pub commit_ts: Ts,
    /// See [`RawChange::start_ts`].
    pub start_ts: Ts,
    /// See [`RawChange::kind`].
    pub kind: ChangeKind,
    /// See [`RawChange::key`].
    pub key: Bytes,
}

impl RawChange {
    /// A write to `key`. An empty value stands for no row.
    #[inline]
    pub fn new(
        commit_ts: Ts,
        start_ts: Ts,
        key: impl Into<Bytes>,
        value: impl Into<Bytes>,
        old_value: impl Into<Bytes>,
    ) -> Self {
        Self { commit_ts, start_ts, key: key.into(), value: value.into(), old_value: old_value.into() }
    }

    /// Whether a row went, changed or came.
    pub fn kind(&self) -> ChangeKind {
        match (self.old_value.is_empty(), self.value.is_empty()) {
            (_, true) => ChangeKind::Delete,
            (false, false) => ChangeKind::Update,
            (true, false) => ChangeKind::Insert,
        }
    }

    /// The encoded row before and after the write, where there is one.
    pub fn images(&self) -> (Option<&[u8]>, Option<&[u8]>) {
        [&self.old_value, &self.value].map(|image| (!image.is_empty()).then_some(&image[..])).into()
    }

    /// Where the change sorts. The result shares the change's buffer.
    pub fn sort_key(&self) -> ChangeKey {
        ChangeKey { commit_ts: self.commit_ts, start_ts: self.start_ts, kind: self.kind(), key: self.key.clone() }
    }

    /// The bytes of key and values together.
    pub fn payload_size(&self) -> usize {
        self.key.len() + self.value.len() + self.old_value.len()
    }
}

impl ChangeKey {
    /// Sorts just before every change of a transaction, since no key is empty.
    pub const fn before_transaction(commit_ts: Ts, start_ts: Ts) -> Self {
        Self { commit_ts, start_ts, kind: ChangeKind::Delete, key: Bytes::new() }
    }

    /// Sorts after every change committed at or below `ts`, and before all others.
    pub const fn after_commit(ts: Ts) -> Self {
        Self::before_transaction(ts.next(), Ts::ZERO)
    }
}
