//! Decoded row changes, held in batches that allocate nothing per row or column.

#[cfg(test)]
mod tests;

use std::fmt;
use std::num::NonZeroU8;
use std::sync::Arc;

#[doc(inline)]
pub use crate::codec::DecodeError;
use crate::codec::decode_row;
use crate::schema::{Layout, TableSchema};
use crate::value::{Cell, Extent, Value};
use crate::{TableId, Ts, prefetch_ahead};

/// How many changes ahead of its use one is brought into the processor's cache.
const PREFETCH_DISTANCE: usize = 2;

/// Changes to the rows of one physical table under one version of its schema, in order.
#[derive(Clone)]
pub struct RowBatch {
    schema: Arc<TableSchema>,
    table: TableId,
    entries: Vec<Entry>,
    /// One cell per column for each image; a change's old image comes first.
    cells: Vec<Cell>,
    /// Each change's key, then the bytes of its cells.
    arena: Vec<u8>,
    is_snapshot: bool,
}

#[derive(Clone, Copy)]
struct Entry {
    commit_ts: Ts,
    start_ts: Ts,
    key: Extent,
    first_cell: u32,
    /// Valid if `checksum_version` is set. The two are apart to keep the entry small.
    checksums: [u32; 2],
    /// Its complement, so that `None` takes no byte.
    checksum_version: Option<NonZeroU8>,
    has_before: bool,
    has_after: bool,
    /// [`CORRUPT`] and [`SPLIT`].
    marks: u8,
}

const CORRUPT: u8 = 1;
const SPLIT: u8 = 2;

impl RowBatch {
    /// An empty batch for the physical table `table` of `schema`.
    pub fn new(schema: Arc<TableSchema>, table: TableId) -> Self {
        Self { schema, table, entries: Vec::new(), cells: Vec::new(), arena: Vec::new(), is_snapshot: false }
    }

    /// The schema under which the rows were decoded.
    pub fn schema(&self) -> &Arc<TableSchema> {
        &self.schema
    }

    /// The physical table.
    pub fn table(&self) -> TableId {
        self.table
    }

    /// Whether it holds rows that were read at a ts, and not changes. They are inserts in key order, with that ts as
    /// their commit ts and their start ts.
    pub fn is_snapshot(&self) -> bool {
        self.is_snapshot
    }

    /// Makes it a batch of a [snapshot](Self::is_snapshot).
    pub fn mark_snapshot(&mut self) {
        self.is_snapshot = true;
    }

    /// The number of changes.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The bytes of memory that the batch holds, spare capacity included and the shared schema left out.
    pub fn memory_size(&self) -> usize {
        size_of::<Self>()
            + self.entries.capacity() * size_of::<Entry>()
            + self.cells.capacity() * size_of::<Cell>()
            + self.arena.capacity()
    }

    /// Makes room for `changes` more, which have `images` rows and `bytes` of keys and strings among them.
    #[doc(hidden)]
    pub fn reserve(&mut self, changes: usize, images: usize, bytes: usize) {
        self.entries.reserve(changes);
        self.cells.reserve(images.saturating_mul(self.schema.columns().len()));
        self.arena.reserve(bytes);
    }

    /// Gives back spare capacity.
    pub fn shrink_to_fit(&mut self) {
        self.entries.shrink_to_fit();
        self.cells.shrink_to_fit();
        self.arena.shrink_to_fit();
    }

    /// The changes, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = RowChange<'_>> + ExactSizeIterator + Clone {
        self.entries.iter().enumerate().map(|(index, entry)| {
            self.prefetch(index + PREFETCH_DISTANCE);
            RowChange { batch: self, entry }
        })
    }

    /// A batch is mostly read long after it was decoded, or on another core.
    #[inline]
    fn prefetch(&self, index: usize) {
        if let Some([entry, next]) = self.entries.get(index..index + 2) {
            prefetch_ahead(&self.cells[entry.first_cell as usize..next.first_cell as usize]);
            prefetch_ahead(&self.arena[entry.key.start()..next.key.start()]);
        }
    }

    /// The change at `index`.
    pub fn get(&self, index: usize) -> Option<RowChange<'_>> {
        self.entries.get(index).map(|entry| RowChange { batch: self, entry })
    }

    /// The last change.
    pub fn last(&self) -> Option<RowChange<'_>> {
        self.entries.last().map(|entry| RowChange { batch: self, entry })
    }

    /// Decodes a change from its raw record key and its stored images, of which there has to be at least one.
    ///
    /// Whatever this accepts can be printed. After an error the batch is as it was.
    pub fn push_encoded(
        &mut self,
        commit_ts: Ts,
        start_ts: Ts,
        key: &[u8],
        before: Option<&[u8]>,
        after: Option<&[u8]>,
    ) -> Result<(), DecodeError> {
        self.push(commit_ts, start_ts, key, [before, after], |layout, value, cells, arena| {
            decode_row(layout, key, value, commit_ts, cells, arena)
        })
    }

    /// Copies a change whose images have one value for each column. After an error the batch is as it was.
    pub fn push_values(
        &mut self,
        commit_ts: Ts,
        start_ts: Ts,
        key: &[u8],
        before: Option<&[Value<'_>]>,
        after: Option<&[Value<'_>]>,
    ) -> Result<(), DecodeError> {
        self.push(commit_ts, start_ts, key, [before, after], |layout, values, cells, arena| {
            store_row(layout, values.iter().copied(), cells, arena)
        })
    }

    /// Copies a change from a batch with the same columns. After an error the batch is as it was.
    pub fn push_change(&mut self, change: RowChange<'_>) -> Result<(), DecodeError> {
        let images = [change.before(), change.after()];
        let (commit_ts, start_ts) = (change.commit_ts(), change.start_ts());
        self.push(commit_ts, start_ts, change.key(), images, |layout, row, cells, arena| {
            store_row(layout, row.iter(), cells, arena)
        })?;
        self.mark_last(change.checksums(), change.is_corrupt());
        if let Some(last) = self.entries.last_mut() {
            last.marks = change.entry.marks;
        }
        Ok(())
    }

    #[inline]
    fn push<T>(
        &mut self,
        commit_ts: Ts,
        start_ts: Ts,
        key: &[u8],
        images: [Option<T>; 2],
        append: impl Fn(&Layout, T, &mut Vec<Cell>, &mut Vec<u8>) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        let [has_before, has_after] = [images[0].is_some(), images[1].is_some()];
        if !has_before && !has_after {
            return Err(DecodeError::Malformed("change without a row"));
        }
        let (first_byte, first_cell) = (self.arena.len(), self.cells.len());
        let first_cell = u32::try_from(first_cell).map_err(|_| DecodeError::BatchFull)?;
        let appended = Extent::append(key, &mut self.arena).and_then(|key| {
            for image in images.into_iter().flatten() {
                append(self.schema.layout(), image, &mut self.cells, &mut self.arena)?;
            }
            Ok(key)
        });
        let key = appended.inspect_err(|_| {
            self.cells.truncate(first_cell as usize);
            self.arena.truncate(first_byte);
        })?;
        self.entries.push(Entry {
            commit_ts,
            start_ts,
            key,
            first_cell,
            checksums: [0; 2],
            checksum_version: None,
            has_before,
            has_after,
            marks: 0,
        });
        Ok(())
    }

    /// Whether the last change is an update that may change its primary key or any unique index entry.
    ///
    /// An index on a virtual column or an expression counts as changed when a column that it is computed from is,
    /// or always if TiDB does not name those columns.
    #[doc(hidden)]
    pub fn last_changes_unique_key(&self) -> bool {
        let Some((before, after)) = self.last().and_then(|last| last.before().zip(last.after())) else {
            return false;
        };
        let differs = |&position: &usize| before.get(position) != after.get(position);
        self.schema.layout().unique_inputs().is_none_or(|inputs| inputs.iter().any(differs))
    }

    /// Turns the last change into the deletion of its old row. An insert is removed.
    #[doc(hidden)]
    pub fn keep_before_of_last(&mut self) {
        match self.entries.last_mut() {
            Some(last) if last.has_before => {
                last.marks |= if last.has_after { SPLIT } else { 0 };
                last.has_after = false;
                self.cells.truncate(last.first_cell as usize + self.schema.columns().len());
            }
            _ => self.pop(),
        }
    }

    /// Turns the last change into the insertion of its new row. A delete is removed.
    #[doc(hidden)]
    pub fn keep_after_of_last(&mut self) {
        match self.entries.last_mut() {
            Some(last) if last.has_after => {
                last.marks |= if last.has_before { SPLIT } else { 0 };
                last.has_before = false;
                let after = self.cells.len() - self.schema.columns().len();
                self.cells.drain(last.first_cell as usize..after);
            }
            _ => self.pop(),
        }
    }

    /// Records the last change's checksums, and whether it failed verification.
    #[doc(hidden)]
    pub fn mark_last(&mut self, checksums: Option<RowChecksums>, corrupt: bool) {
        if let Some(last) = self.entries.last_mut() {
            last.checksums = checksums.map_or([0; 2], |it| [it.previous, it.current]);
            last.checksum_version = checksums.and_then(|it| NonZeroU8::new(!it.version));
            last.marks = last.marks & !CORRUPT | if corrupt { CORRUPT } else { 0 };
        }
    }

    /// Removes the last change, if there is one.
    pub fn pop(&mut self) {
        self.truncate(self.len().saturating_sub(1));
    }

    /// Keeps the first `len` changes, and the capacity.
    pub fn truncate(&mut self, len: usize) {
        if let Some(first_removed) = self.entries.get(len) {
            self.cells.truncate(first_removed.first_cell as usize);
            self.arena.truncate(first_removed.key.start());
            self.entries.truncate(len);
        }
    }
}

fn store_row<'a>(
    layout: &Layout,
    values: impl ExactSizeIterator<Item = Value<'a>>,
    cells: &mut Vec<Cell>,
    arena: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    if values.len() != layout.columns().len() {
        return Err(DecodeError::Malformed("row: it needs one value for each column"));
    }
    for value in values {
        cells.push(Cell::store(value, arena)?);
    }
    Ok(())
}

/// An insert (only [`after`](Self::after)), a delete (only [`before`](Self::before)) or an update (both).
#[derive(Clone, Copy)]
pub struct RowChange<'a> {
    batch: &'a RowBatch,
    entry: &'a Entry,
}

impl<'a> RowChange<'a> {
    /// When its transaction committed.
    #[inline]
    pub fn commit_ts(&self) -> Ts {
        self.entry.commit_ts
    }

    /// When its transaction started.
    #[inline]
    pub fn start_ts(&self) -> Ts {
        self.entry.start_ts
    }

    /// The physical table.
    #[inline]
    pub fn table(&self) -> TableId {
        self.batch.table
    }

    /// Whether it is a row of a [snapshot](RowBatch::is_snapshot).
    #[inline]
    pub fn is_snapshot(&self) -> bool {
        self.batch.is_snapshot
    }

    /// The raw record key.
    #[inline]
    pub fn key(&self) -> &'a [u8] {
        self.entry.key.of(&self.batch.arena)
    }

    /// The row as it was.
    #[inline]
    pub fn before(&self) -> Option<Row<'a>> {
        self.entry.has_before.then(|| self.image(0))
    }

    /// The row as it became.
    #[inline]
    pub fn after(&self) -> Option<Row<'a>> {
        self.entry.has_after.then(|| self.image(self.entry.has_before.into()))
    }

    #[inline]
    fn image(&self, nth: usize) -> Row<'a> {
        let layout = self.batch.schema.layout();
        let width = layout.columns().len();
        let start = self.entry.first_cell as usize + nth * width;
        Row::new(layout, &self.batch.cells[start..start + width], &self.batch.arena)
    }

    /// Whether it failed its checksum and was let through.
    pub fn is_corrupt(&self) -> bool {
        self.entry.marks & CORRUPT != 0
    }

    /// Whether it is the delete or the insert that an update has become.
    ///
    /// A transaction's changes to one span come as its deletes, its updates with such deletes among them, its inserts,
    /// and then such inserts. Each of the four is in key order.
    pub fn is_split(&self) -> bool {
        self.entry.marks & SPLIT != 0
    }

    /// Its checksums, if the changefeed checks integrity and TiDB stored one with either image.
    pub fn checksums(&self) -> Option<RowChecksums> {
        let [previous, current] = self.entry.checksums;
        self.entry.checksum_version.map(|version| RowChecksums { version: !version.get(), previous, current })
    }
}

/// The checksums of a change's columns, which a consumer can recompute. An image that is absent, or was stored
/// without a checksum, has 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowChecksums {
    /// The version of the checksum that TiDB stored with the change's last image, from 0 to 7.
    pub version: u8,
    /// Of the row as it was.
    pub previous: u32,
    /// Of the row as it became.
    pub current: u32,
}

impl RowChecksums {
    /// The checksums of a change's old row and of its new one.
    pub const fn new(version: u8, previous: u32, current: u32) -> Self {
        Self { version, previous, current }
    }
}

/// One value for each column of a [`Layout`].
#[derive(Clone, Copy)]
pub struct Row<'a> {
    layout: &'a Layout,
    cells: &'a [Cell],
    arena: &'a [u8],
}

impl<'a> Row<'a> {
    #[inline]
    pub(crate) fn new(layout: &'a Layout, cells: &'a [Cell], arena: &'a [u8]) -> Self {
        Self { layout, cells, arena }
    }

    /// The columns that the values belong to.
    pub fn layout(&self) -> &'a Layout {
        self.layout
    }

    /// The value at a position in [`Layout::columns`]. NULL past the last column.
    #[inline]
    pub fn get(&self, position: usize) -> Value<'a> {
        self.cells.get(position).map_or(Value::Null, |cell| cell.load(self.arena))
    }

    /// The values in table order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Value<'a>> + Clone + use<'a> {
        let arena = self.arena;
        self.cells.iter().map(move |cell| cell.load(arena))
    }
}

impl PartialEq for RowBatch {
    fn eq(&self, other: &Self) -> bool {
        (self.table, self.is_snapshot, &self.schema) == (other.table, other.is_snapshot, &other.schema)
            && self.iter().eq(other.iter())
    }
}

impl PartialEq for RowChange<'_> {
    fn eq(&self, other: &Self) -> bool {
        let head = |it: &Self| (it.commit_ts(), it.start_ts(), it.checksums(), it.is_corrupt());
        head(self) == head(other)
            && (self.key(), self.before(), self.after()) == (other.key(), other.before(), other.after())
    }
}

impl PartialEq for Row<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

/// Shows no values, so that logging an event leaks no user's data.
impl fmt::Debug for RowBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowBatch")
            .field("name", self.schema.name())
            .field("table", &self.table)
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for RowChange<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowChange")
            .field("commit_ts", &self.commit_ts())
            .field("start_ts", &self.start_ts())
            .field("before", &self.before())
            .field("after", &self.after())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
