//! A table as DDL and bootstrap messages describe it.

use tiderace_common::schema::{Column, HandleKind, Index, TableSchema};

use super::Options;
use crate::codec::canal::Latin1;

pub(super) struct Definition<'a> {
    pub(super) table: &'a TableSchema,
    pub(super) columns: Vec<ColumnDefinition<'a>>,
    pub(super) indexes: Vec<IndexDefinition<'a>>,
}

pub(super) struct ColumnDefinition<'a> {
    pub(super) column: &'a Column,
    pub(super) type_name: &'static str,
    pub(super) charset: &'a str,
    pub(super) collation: &'a str,
    /// This and `scale` are -1 where TiDB has none.
    pub(super) length: i64,
    pub(super) scale: i64,
    pub(super) is_zerofill: bool,
}

pub(super) struct IndexDefinition<'a> {
    pub(super) name: &'a str,
    pub(super) is_unique: bool,
    pub(super) is_primary: bool,
    pub(super) is_nullable: bool,
    pub(super) columns: Vec<&'a str>,
}

impl<'a> Definition<'a> {
    pub(super) fn new(table: &'a TableSchema, options: Options) -> Self {
        let layout = table.layout();
        let parts = |index: &'a Index| index.positions().map(|position| &layout.columns()[position]);
        let is_handle = |index: &Index| index.is_primary() && layout.handle_kind() == HandleKind::Int;
        // Without its expression or condition, such an index would promise too much.
        let is_describable = |index: &&'a Index| index.is_complete() || parts(index).any(Column::is_virtual);
        let mut indexes: Vec<_> = layout.indexes().iter().filter(is_describable).collect();
        indexes.sort_by_key(|index| is_handle(index));
        let describe = |index: &'a Index| IndexDefinition {
            name: if is_handle(index) { "primary" } else { index.name() },
            is_unique: index.is_unique(),
            is_primary: index.is_primary(),
            is_nullable: parts(index).any(Column::is_nullable),
            columns: parts(index).map(Column::name).collect(),
        };
        let mut columns: Vec<_> = layout.columns().iter().map(|it| ColumnDefinition::new(it, options.latin1)).collect();
        if options.has_checksums {
            // A checksum covers the columns by id, and a consumer has nothing but this order to go by.
            columns.sort_unstable_by_key(|definition| definition.column.id());
        }
        Self { table, columns, indexes: indexes.into_iter().map(describe).collect() }
    }
}

impl<'a> ColumnDefinition<'a> {
    fn new(column: &'a Column, latin1: Latin1) -> Self {
        let is_binary = latin1.has_binary_type(column);
        Self {
            column,
            type_name: latin1.type_name(column),
            charset: if is_binary { "binary" } else { column.charset() },
            collation: if is_binary { "binary" } else { column.collation() },
            length: column.length().map_or(-1, i64::from),
            scale: column.scale().map_or(-1, i64::from),
            is_zerofill: column.flags() & Column::ZEROFILL != 0,
        }
    }
}
