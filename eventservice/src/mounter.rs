//! Turns stored changes into rows, under one changefeed's settings and filters.

use std::sync::atomic::{AtomicU64, Ordering};

use tiderace_common::codec::{ChecksumStatus, column_checksum, verify_checksum};
use tiderace_common::rows::{RowBatch, RowChecksums};
use tiderace_common::{ChangeKind, Changefeed, ChangefeedId, Error, ErrorKind, Integrity, RawChange, Result, UserData};

use crate::row_filter::RowFilter;

/// The bytes of a key that a message shows.
const KEY_SHOWN: usize = 128;

pub(crate) struct Mounter {
    changefeed: ChangefeedId,
    integrity: Integrity,
    split_updates: bool,
    corrupt_rows: AtomicU64,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Mounted {
    Whole,
    /// An update that changes a unique key was added as a delete. Its insert follows the transaction's other rows.
    InsertDeferred,
}

impl Mounter {
    pub(crate) fn new(changefeed: &Changefeed) -> Self {
        let Changefeed { integrity, split_updates, .. } = *changefeed;
        Self { changefeed: changefeed.id.clone(), integrity, split_updates, corrupt_rows: AtomicU64::new(0) }
    }

    pub(crate) fn mount(&self, rows: &mut RowBatch, change: &RawChange, filter: Option<&RowFilter>) -> Result<Mounted> {
        // Deleting a key that holds no row changes nothing.
        if change.value.is_empty() && change.old_value.is_empty() || is_ignored(change, filter) {
            return Ok(Mounted::Whole);
        }
        decode(rows, change)?;
        let is_split = self.split_updates && rows.last_changes_unique_key();
        if is_split {
            rows.keep_before_of_last();
        }
        self.check(rows, change)?;
        apply(filter, rows, change)?;
        Ok(if is_split { Mounted::InsertDeferred } else { Mounted::Whole })
    }

    /// Adds a row of a snapshot. Its timestamps are no transaction's, so no rule on those applies.
    pub(crate) fn mount_stored(&self, rows: &mut RowBatch, row: &RawChange, filter: Option<&RowFilter>) -> Result<()> {
        decode(rows, row)?;
        self.check(rows, row)?;
        apply(filter, rows, row)
    }

    /// Adds the insert that [`Self::mount`] deferred for `change`, if it did.
    pub(crate) fn mount_deferred_insert(
        &self,
        rows: &mut RowBatch,
        change: &RawChange,
        filter: Option<&RowFilter>,
    ) -> Result<()> {
        if change.kind() != ChangeKind::Update || is_ignored(change, filter) {
            return Ok(());
        }
        decode(rows, change)?;
        if !rows.last_changes_unique_key() {
            rows.pop();
            return Ok(());
        }
        rows.keep_after_of_last();
        self.check(rows, change)?;
        apply(filter, rows, change)
    }

    /// Verifies the images that the last row kept.
    fn check(&self, rows: &mut RowBatch, change: &RawChange) -> Result<()> {
        let Some(last) = rows.last().filter(|_| self.integrity != Integrity::Off) else {
            return Ok(());
        };
        let (mut checksums, mut is_corrupt) = (None::<RowChecksums>, false);
        for (row, stored, is_old) in [(last.before(), &change.old_value, true), (last.after(), &change.value, false)] {
            let Some(row) = row else { continue };
            let status = verify_checksum(row.layout(), &change.key, stored);
            let version = match status.map_err(|error| Error::from(error).context(describe(rows, change)))? {
                ChecksumStatus::Absent => continue,
                ChecksumStatus::Valid { version } => version,
                ChecksumStatus::Mismatch { version } => {
                    // Version 0 cannot be checked on a row from before a column was added or dropped.
                    is_corrupt |= !is_old || version != 0;
                    version
                }
            };
            let checksums = checksums.get_or_insert_default();
            checksums.version = version;
            *(if is_old { &mut checksums.previous } else { &mut checksums.current }) = column_checksum(row);
        }
        if is_corrupt {
            if self.integrity != Integrity::Warn {
                let message = format!("{}: checksum mismatch", describe(rows, change));
                return Err(Error::new(ErrorKind::Corrupt, message).with_code("ErrCorruptedDataMutation"));
            }
            let count = self.corrupt_rows.fetch_add(1, Ordering::Relaxed) + 1;
            if count <= 100 || count.is_power_of_two() {
                tracing::warn!(changefeed = %self.changefeed, count, "checksum mismatch in {}", describe(rows, change));
            }
        }
        rows.mark_last(checksums, is_corrupt);
        Ok(())
    }
}

fn is_ignored(change: &RawChange, filter: Option<&RowFilter>) -> bool {
    filter.is_some_and(|filter| filter.ignores(change))
}

/// Takes back the row that was just added for `change`, if the filter drops it.
#[inline]
fn apply(filter: Option<&RowFilter>, rows: &mut RowBatch, change: &RawChange) -> Result<()> {
    if let Some(filter) = filter
        && filter.drops_last(rows).map_err(|error| error.context(describe(rows, change)))?
    {
        rows.pop();
    }
    Ok(())
}

fn decode(rows: &mut RowBatch, change: &RawChange) -> Result<()> {
    let (before, after) = change.images();
    rows.push_encoded(change.commit_ts, change.start_ts, &change.key, before, after)
        .map_err(|error| Error::from(error).context(describe(rows, change)))
}

#[cold]
fn describe(rows: &RowBatch, change: &RawChange) -> String {
    let key = UserData(hex::encode(&change.key[..change.key.len().min(KEY_SHOWN)]));
    let when = if rows.is_snapshot() { "in the snapshot" } else { "committed" };
    format!("the row of {} with key {key}, {when} at {}", rows.schema().source_name(), change.commit_ts)
}
