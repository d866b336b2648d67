//! Sorted changes, held between TiKV and the event service.

use std::sync::Arc;

use async_trait::async_trait;

use crate::ids::number;
use crate::{Blocker, ChangeKey, Error, RawChange, Result, Span, Ts};

/// Holds the changes of registered spans and reads them back in order.
///
/// No method waits for the upstream. The store is a cache: what it loses it fetches again, or else it fails the
/// reader. It never gives a partial answer.
///
/// With the `mock` feature, the `contract` module checks an implementation.
#[cfg_attr(feature = "mock", mockall::automock)]
#[async_trait]
pub trait EventStore: Send + Sync {
    /// Starts keeping each reader's changes above its `from`, and returns each one's progress so far, in the order
    /// given. Later progress goes to `listener`, possibly before this returns. On an error none is registered.
    async fn register(&self, readers: Vec<Reader>, listener: Arc<dyn StoreListener>) -> Result<Vec<ReadProgress>>;

    /// Forgets readers; unknown ids are ignored.
    async fn unregister(&self, readers: Vec<ReaderId>);

    /// Each reader will never again ask for a change at or below its ts. Unknown ids and lower values are ignored.
    async fn release(&self, readers: Vec<(ReaderId, Ts)>);

    /// The reader's changes that sort after `after` and were committed at or below `until`, in the order of
    /// [`ChangeKey`], each once.
    ///
    /// `until` is at most a resolved ts that was reported for the reader. The page ends once it holds `max_bytes` of
    /// payload, but is never empty while changes remain. Asking for what was released is an error of kind
    /// [`Collected`](crate::ErrorKind::Collected).
    async fn scan(&self, reader: ReaderId, after: ChangeKey, until: Ts, max_bytes: usize) -> Result<ChangePage>;

    /// What holds the reader's resolved ts, if the id is known.
    async fn blocker(&self, _reader: ReaderId) -> Option<Blocker> {
        None
    }
}

/// Hears of readers' progress. Both methods are called from any task, and must return at once.
pub trait StoreListener: Send + Sync {
    /// These readers can read further. Calls can overtake each other, so keep the maximum of each field.
    fn advanced(&self, progress: &[ReadProgress]);

    /// The reader will make no more progress.
    fn failed(&self, reader: ReaderId, error: Error);
}

number! {
    /// Names a reader of one [`EventStore`]. The caller chooses it, and never uses it twice.
    ReaderId(u64)
}

/// A request to keep a span's changes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reader {
    /// Names it in later calls.
    pub id: ReaderId,
    /// The keys.
    pub span: Span,
    /// Changes committed above this are kept until they are released.
    pub from: Ts,
    /// Leaves out what another changefeed wrote.
    pub filter_loop: bool,
}

impl Reader {
    /// All changes to `span` committed above `from`.
    pub fn new(id: ReaderId, span: Span, from: Ts) -> Self {
        Self { id, span, from, filter_loop: false }
    }
}

/// How far a reader can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadProgress {
    /// The reader.
    pub reader: ReaderId,
    /// Every change at or below this can be read.
    pub resolved: Ts,
    /// No change lies above this and at or below `resolved`, which spares an idle span its scan.
    pub last_commit: Ts,
}

impl ReadProgress {
    /// A store that does not track `last_commit` gives `resolved` for it.
    pub const fn new(reader: ReaderId, resolved: Ts, last_commit: Ts) -> Self {
        Self { reader, resolved, last_commit }
    }
}

/// The result of [`EventStore::scan`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChangePage {
    /// The changes, in order.
    pub changes: Vec<RawChange>,
    /// Whether the size limit may have left some out.
    pub more: bool,
}

impl ChangePage {
    /// A page of `changes`, which is the last unless there are `more`.
    pub fn new(changes: Vec<RawChange>, more: bool) -> Self {
        Self { changes, more }
    }
}
