//! One scan: the stored changes of one stream, decoded, up to a position or a size.

use std::sync::Arc;

use tiderace_common::rows::RowBatch;
use tiderace_common::schema::TableSchema;
use tiderace_common::{
    Atomicity, ChangeKey, ChangeKind, ChangePage, Cursor, EventStore, PartialScan, Position, RawChange, ReaderId,
    Result, ScanPass, TableId, Ts, prefetch_ahead,
};

use crate::mounter::Mounted;
use crate::row_filter::RowFilter;
use crate::status::ChangefeedStatus;

/// Rows of many empty columns grow when they are decoded. A scan also stops at this many times its size limit.
const MAX_GROWTH: usize = 4;
/// How many changes ahead of its use one is brought into the processor's cache.
const PREFETCH_DISTANCE: usize = 4;

/// No DDL or syncpoint of the stream lies in `(from, until]`, so one table definition serves all rows.
#[derive(Clone)]
pub(crate) struct Scan {
    pub reader: ReaderId,
    pub table: TableId,
    pub schema: Arc<TableSchema>,
    pub filter: Option<Arc<RowFilter>>,
    pub from: Cursor,
    pub until: Position,
}

pub(crate) struct Scanned {
    pub rows: RowBatch,
    pub cursor: Cursor,
    pub bytes_read: usize,
}

impl Scan {
    /// Reads about `max_bytes`, and always at least one change if there is one. Filtered changes count too.
    pub(crate) async fn run(
        &self,
        store: &dyn EventStore,
        status: &ChangefeedStatus,
        max_bytes: usize,
    ) -> Result<Scanned> {
        let may_cut = status.changefeed.atomicity == Atomicity::None;
        let (start, mut pass) = match self.from.partial.as_deref() {
            Some(partial) => (partial.after.clone(), partial.pass),
            None => (ChangeKey::after_commit(self.from.position.ts), ScanPass::First),
        };
        let mut transaction = (start.commit_ts, start.start_ts);
        let mut changes = Changes::after(start);
        let mut rows = RowBatch::new(self.schema.clone(), self.table);
        let (filter, mut bytes_read) = (self.filter.as_deref(), 0);
        let cursor = loop {
            let is_full = bytes_read >= max_bytes || bytes_read > 0 && rows.memory_size() / MAX_GROWTH >= max_bytes;
            if changes.needs_page() {
                // A full scan only looks at the next change, to learn how much is complete.
                let size = if may_cut || !is_full { max_bytes.saturating_sub(bytes_read) } else { max_bytes };
                let after = changes.last();
                let page = store.scan(self.reader, after.clone(), self.until.ts, size.max(1)).await?;
                if rows.is_empty() {
                    reserve(&mut rows, &page.changes, max_bytes, page.more && !may_cut);
                }
                changes = Changes { after, page, next: 0 };
            }
            changes.prefetch();
            let next = changes.peek();
            let continues = next.is_some_and(|change| transaction_of(change) == transaction);
            if !continues {
                if pass == ScanPass::FirstWithSplits {
                    pass = ScanPass::Second;
                    changes.rewind_to(transaction);
                    continue;
                }
                pass = ScanPass::First;
            }
            let Some(change) = next else {
                break self.until.into();
            };
            if is_full && (may_cut || !continues) {
                break cursor_before(change, transaction, changes.last(), pass);
            }
            transaction = transaction_of(change);
            if pass == ScanPass::Second {
                status.mounter.mount_deferred_insert(&mut rows, change, filter)?;
            } else if status.mounter.mount(&mut rows, change, filter)? == Mounted::InsertDeferred {
                pass = ScanPass::FirstWithSplits;
            }
            bytes_read += change.payload_size();
            changes.next += 1;
        };
        if filter.is_some() {
            // Room was made for the rows that were dropped, and would be held against the quota.
            rows.shrink_to_fit();
        }
        Ok(Scanned { rows, cursor, bytes_read })
    }
}

/// Spares the batch its growth. With many empty columns, that would be far more than the scan goes on to decode.
fn reserve(rows: &mut RowBatch, changes: &[RawChange], max_bytes: usize, may_grow: bool) {
    let images = changes.iter().map(|change| 1 + usize::from(change.kind() == ChangeKind::Update)).sum::<usize>();
    let most_images = max_bytes / 4 / rows.schema().columns().len().max(1);
    let bytes = changes.iter().map(RawChange::payload_size).sum::<usize>();
    // Doubling from a power of two ends at a batch's limit. From any other size, it may copy a nearly full batch.
    let bytes = if may_grow { bytes.next_power_of_two() } else { bytes };
    rows.reserve(changes.len(), images.min(most_images), bytes);
}

fn cursor_before(next: &RawChange, (commit_ts, start_ts): (Ts, Ts), last: ChangeKey, pass: ScanPass) -> Cursor {
    // The pass belongs to the transaction that `after` lies in, also when a second pass has read nothing yet.
    let after = last.max(ChangeKey::before_transaction(commit_ts, start_ts));
    // Every table may keep such a cursor. A key that shared the store's buffer would keep all of that, in no budget.
    let own = |after: ChangeKey| ChangeKey { key: after.key.to_vec().into(), ..after };
    let partial = (next.commit_ts == commit_ts).then(|| Box::new(PartialScan::new(own(after), pass)));
    Cursor { position: Position::dml(next.commit_ts).prev(), partial }
}

fn transaction_of(change: &RawChange) -> (Ts, Ts) {
    (change.commit_ts, change.start_ts)
}

/// A page of the changes that sort after `after`, and how far it has been read.
struct Changes {
    after: ChangeKey,
    page: ChangePage,
    next: usize,
}

impl Changes {
    fn after(after: ChangeKey) -> Self {
        Self { after, page: ChangePage::new(Vec::new(), true), next: 0 }
    }

    fn needs_page(&self) -> bool {
        self.peek().is_none() && self.page.more
    }

    fn peek(&self) -> Option<&RawChange> {
        self.page.changes.get(self.next)
    }

    /// A page is too large to have stayed in the processor's cache.
    fn prefetch(&self) {
        if let Some(change) = self.page.changes.get(self.next + PREFETCH_DISTANCE) {
            [&change.key, &change.value, &change.old_value].into_iter().for_each(|bytes| prefetch_ahead(bytes));
        }
    }

    fn last(&self) -> ChangeKey {
        let last = self.next.checked_sub(1).and_then(|index| self.page.changes.get(index));
        last.map_or_else(|| self.after.clone(), RawChange::sort_key)
    }

    /// Goes back to the start of a transaction: within the page if it began there, else in the store.
    fn rewind_to(&mut self, transaction: (Ts, Ts)) {
        let start = ChangeKey::before_transaction(transaction.0, transaction.1);
        if self.after <= start {
            self.next = self.page.changes.partition_point(|change| transaction_of(change) < transaction);
        } else {
            *self = Self::after(start);
        }
    }
}
