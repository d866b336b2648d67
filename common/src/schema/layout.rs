//! The columns and indexes of a table, shared between all tables that have the same ones.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::declared::TidbOptions;
use super::info::same_identifier;
use super::{Column, ColumnInfo, IndexColumnInfo, IndexInfo, Storage, TableInfo};
use crate::{Error, ErrorKind, Result};

/// What follows the table's prefix in a record key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HandleKind {
    /// The one integer column of the primary key.
    Int,
    /// The columns of the primary key.
    Common,
    /// A hidden row id, which is no column.
    RowId,
}

/// One column of an [`Index`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct IndexPart {
    /// The position in [`Layout::columns`].
    pub position: usize,
    /// Set if only so many characters (bytes, for a binary string) are indexed.
    pub prefix: Option<u32>,
}

/// A public index, or the primary key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Index {
    id: i64,
    name: Box<str>,
    parts: Box<[IndexPart]>,
    is_primary: bool,
    is_unique: bool,
    is_complete: bool,
    is_global: bool,
    details: Option<Box<IndexDetails>>,
}

/// What most indexes do not have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct IndexDetails {
    /// Each with its place among all of the index's parts.
    pub(super) expressions: Vec<(usize, Box<str>)>,
    pub(super) condition: Box<str>,
    pub(super) comment: Box<str>,
    pub(super) is_invisible: bool,
    pub(super) is_columnar: bool,
}

impl Index {
    /// TiDB's id for it; 0 for an integer primary key that is the handle.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its columns in index order, virtual ones included and expressions left out.
    pub fn parts(&self) -> &[IndexPart] {
        &self.parts
    }

    /// The positions of [`Index::parts`].
    pub fn positions(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.parts.iter().map(|part| part.position)
    }

    /// Whether it is the primary key.
    pub fn is_primary(&self) -> bool {
        self.is_primary
    }

    /// Whether it is the primary key or a unique index.
    pub fn is_unique(&self) -> bool {
        self.is_unique
    }

    /// Whether a row holds its whole index entry: no part is a virtual column or an expression, and the index has
    /// no condition. If not, rows that agree on the stored parts *may* collide.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Whether it spans all partitions, so that rows of different partitions can collide in it.
    pub fn is_global(&self) -> bool {
        self.is_global
    }

    pub(super) fn details(&self) -> Option<&IndexDetails> {
        self.details.as_deref()
    }

    /// The position of the column that it starts with, unless it starts with an expression.
    pub(super) fn leading_position(&self) -> Option<usize> {
        let first_expression = self.details().and_then(|details| details.expressions.first());
        self.positions().next().filter(|_| first_expression.is_none_or(|(place, _)| *place > 0))
    }
}

/// Where a stored column goes and how it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    pub(crate) id: i64,
    pub(crate) position: usize,
    pub(crate) storage: Storage,
}

/// The columns and indexes that users see, and the plan for decoding rows into them.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    columns: Box<[Column]>,
    indexes: Box<[Index]>,
    identity: Option<usize>,
    handle_kind: HandleKind,
    handle: Box<[Slot]>,
    /// The columns that are not virtual, by ascending id.
    slots: Box<[Slot]>,
    /// The stored columns that decide every unique key, if they are known.
    unique_inputs: Option<Box<[usize]>>,
    charset: Box<str>,
    collation: Box<str>,
    tidb_options: Option<Box<TidbOptions>>,
}

impl Layout {
    fn new(info: &TableInfo) -> Result<Self> {
        let visible = info.columns.iter().filter(|column| column.is_visible());
        let columns: Box<[Column]> = visible.map(Column::new).collect();
        let slot = |(position, column): (usize, &Column)| Slot { id: column.id(), position, storage: column.storage() };
        let stored = columns.iter().enumerate().filter(|(_, column)| !column.is_virtual());
        let mut slots: Box<[Slot]> = stored.map(slot).collect();
        slots.sort_unstable_by_key(|slot| slot.id);
        if !slots.is_sorted_by(|one, next| one.id < next.id) {
            return Err(Error::new(ErrorKind::Corrupt, "two columns have the same id"));
        }

        let source = Source { info, columns: &columns };
        let handle_kind = info.handle_kind();
        let public = || info.indexes.iter().filter(|index| index.state.is_public());
        let mut indexes: Vec<Index> = public().map(|index| source.index(index)).collect();
        let mut unique_inputs = source.inputs(public());
        if handle_kind == HandleKind::Int && !indexes.iter().any(Index::is_primary) {
            indexes.splice(..0, source.integer_primary_key());
        }
        let primary = indexes.iter().find(|index| index.is_primary && index.is_complete);
        if let (Some(inputs), Some(primary)) = (&mut unique_inputs, primary) {
            inputs.extend(primary.positions());
        }
        let handle = primary
            .filter(|_| handle_kind != HandleKind::RowId)
            .into_iter()
            .flat_map(Index::positions)
            .map(|position| slot((position, &columns[position])))
            .collect();

        Ok(Self {
            identity: identity(&indexes, &columns),
            indexes: indexes.into(),
            handle_kind,
            handle,
            slots,
            unique_inputs: unique_inputs.map(|inputs| inputs.into_iter().collect()),
            charset: info.charset.as_str().into(),
            collation: info.collate.as_str().into(),
            tidb_options: TidbOptions::of(info),
            columns,
        })
    }

    /// The columns in table order, virtual ones included. A *position* is an index into this list.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The position of the column with this name, in any case.
    pub fn position_of(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| same_identifier(column.name(), name))
    }

    /// The primary key and every public index.
    pub fn indexes(&self) -> &[Index] {
        &self.indexes
    }

    /// The primary key.
    pub fn primary_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| index.is_primary)
    }

    /// The primary key and every unique index, nullable and [incomplete](Index::is_complete) ones too.
    pub fn unique_keys(&self) -> impl Iterator<Item = &Index> + Clone {
        self.indexes.iter().filter(|index| index.is_unique)
    }

    /// The key that identifies a row: the primary key, else the complete unique index on NOT NULL columns that has
    /// the fewest columns, then the lowest id.
    pub fn identity_key(&self) -> Option<&Index> {
        self.indexes.get(self.identity?)
    }

    /// Whether rows have an identity, so that writing one twice does no harm.
    pub fn is_eligible(&self) -> bool {
        self.identity.is_some()
    }

    /// What the record keys hold.
    pub fn handle_kind(&self) -> HandleKind {
        self.handle_kind
    }

    /// The positions of the columns in the record key, in key order.
    pub fn handle_positions(&self) -> impl ExactSizeIterator<Item = usize> {
        self.handle.iter().map(|slot| slot.position)
    }

    pub(super) fn charset(&self) -> &str {
        &self.charset
    }

    pub(super) fn collation(&self) -> &str {
        &self.collation
    }

    pub(super) fn tidb_options(&self) -> Option<&TidbOptions> {
        self.tidb_options.as_deref()
    }

    pub(crate) fn handle(&self) -> &[Slot] {
        &self.handle
    }

    pub(crate) fn slots(&self) -> &[Slot] {
        &self.slots
    }

    #[inline]
    pub(crate) fn slot(&self, id: i64) -> Option<&Slot> {
        // Ids count from 1 and have no gaps until a column is dropped or changed.
        let guess = self.slots.get(id.wrapping_sub(1) as usize).filter(|slot| slot.id == id);
        guess.or_else(|| self.slots.get(self.slots.binary_search_by_key(&id, |slot| slot.id).ok()?))
    }

    pub(crate) fn unique_inputs(&self) -> Option<&[usize]> {
        self.unique_inputs.as_deref()
    }
}

fn identity(indexes: &[Index], columns: &[Column]) -> Option<usize> {
    let identifies = |index: &Index| {
        let not_null = || index.positions().all(|position| !columns[position].is_nullable());
        index.is_unique && index.is_complete && (index.is_primary || not_null())
    };
    let candidates = indexes.iter().enumerate().filter(|(_, index)| identifies(index));
    let best = candidates.min_by_key(|(_, index)| (!index.is_primary, index.parts.len(), index.id));
    best.map(|(place, _)| place)
}

/// Follows a document's references to its columns.
struct Source<'a> {
    info: &'a TableInfo,
    columns: &'a [Column],
}

impl Source<'_> {
    fn named(&self, name: &str) -> Option<&ColumnInfo> {
        self.info.columns.iter().find(|column| column.name.matches(name))
    }

    fn indexed(&self, part: &IndexColumnInfo) -> Option<&ColumnInfo> {
        let at_offset = usize::try_from(part.offset).ok().and_then(|at| self.info.columns.get(at));
        let agreed = at_offset.filter(|column| column.name.matches(&part.name));
        agreed.or_else(|| self.named(&part.name)).or(at_offset)
    }

    fn position(&self, info: &ColumnInfo) -> Option<usize> {
        self.columns.iter().position(|column| column.id() == info.id)
    }

    fn index(&self, index: &IndexInfo) -> Index {
        let part = |part: &IndexColumnInfo| {
            let position = self.position(self.indexed(part)?)?;
            Some(IndexPart { position, prefix: part.length.try_into().ok().filter(|&n| n > 0) })
        };
        let parts: Box<[IndexPart]> = index.columns.iter().filter_map(part).collect();
        let stored = parts.iter().filter(|part| !self.columns[part.position].is_virtual()).count();
        let expression = |(place, part)| {
            let column = self.indexed(part).filter(|column| column.hidden)?;
            Some((place, column.generated_expr_string.as_str().into()))
        };
        let lacks_parts = parts.len() < index.columns.len();
        let details = IndexDetails {
            expressions: index.columns.iter().enumerate().filter(|_| lacks_parts).filter_map(expression).collect(),
            condition: index.condition_expr_string.as_str().into(),
            comment: index.comment.as_str().into(),
            is_invisible: index.is_invisible,
            is_columnar: index.is_vector || index.is_inverted || index.is_full_text || index.is_hybrid,
        };
        Index {
            id: index.id,
            name: index.name.as_str().into(),
            is_primary: index.is_primary,
            is_unique: index.is_unique || index.is_primary,
            is_complete: stored > 0 && stored == index.columns.len() && index.condition_expr_string.is_empty(),
            is_global: index.is_global,
            details: (details != IndexDetails::default()).then(|| Box::new(details)),
            parts,
        }
    }

    fn integer_primary_key(&self) -> Option<Index> {
        let position = self.columns.iter().position(|column| column.flags() & Column::PRIMARY_KEY != 0)?;
        Some(Index {
            id: 0,
            name: "PRIMARY".into(),
            parts: [IndexPart { position, prefix: None }].into(),
            is_primary: true,
            is_unique: true,
            is_complete: true,
            is_global: false,
            details: None,
        })
    }

    /// The stored columns from which the entries of the unique ones among `indexes` are computed.
    fn inputs<'i>(&self, indexes: impl Iterator<Item = &'i IndexInfo>) -> Option<BTreeSet<usize>> {
        let mut pending = Vec::new();
        for index in indexes.filter(|index| index.is_unique || index.is_primary) {
            if !index.condition_expr_string.is_empty() {
                return None;
            }
            for part in &index.columns {
                pending.push(self.indexed(part)?);
            }
        }
        let (mut inputs, mut expanded) = (BTreeSet::new(), BTreeSet::new());
        while let Some(column) = pending.pop() {
            if !column.is_virtual() {
                inputs.insert(self.position(column)?);
            } else if column.dependences.is_empty() {
                return None;
            } else if expanded.insert(column.id) {
                for name in column.dependences.keys() {
                    pending.push(self.named(name)?);
                }
            }
        }
        Some(inputs)
    }
}

/// Makes tables with the same columns and indexes share one [`Layout`].
#[derive(Debug, Default)]
pub struct LayoutCache {
    layouts: FxHashSet<Arc<Layout>>,
    /// Sweeping whenever the cache has doubled costs a constant per insertion.
    sweep_at: usize,
}

impl LayoutCache {
    const SMALLEST_SWEEP: usize = 64;

    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// The layout of `info`.
    pub fn intern(&mut self, info: &TableInfo) -> Result<Arc<Layout>> {
        let layout = Layout::new(info)?;
        if let Some(known) = self.layouts.get(&layout) {
            return Ok(Arc::clone(known));
        }
        if self.layouts.len() >= self.sweep_at {
            self.sweep();
        }
        let layout = Arc::new(layout);
        self.layouts.insert(Arc::clone(&layout));
        Ok(layout)
    }

    /// Lets go of the layouts that nothing else holds. The cache also does this by itself as it grows.
    pub fn sweep(&mut self) {
        self.layouts.retain(|layout| Arc::strong_count(layout) > 1);
        self.sweep_at = (2 * self.layouts.len()).max(Self::SMALLEST_SWEEP);
        self.layouts.shrink_to(self.sweep_at);
    }

    /// How many layouts it holds.
    pub fn len(&self) -> usize {
        self.layouts.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.layouts.is_empty()
    }
}
