//! The definitions of tables.
//!
//! A [`TableSchema`] is one version of one table. Tables with the same [`Column`]s and [`Index`]es share one [`Layout`].

#[cfg(feature = "mock")]
mod builder;
mod column;
mod create;
mod declared;
mod info;
mod layout;
mod table;
#[cfg(test)]
mod tests;

#[cfg(feature = "mock")]
pub use builder::TableBuilder;
pub use column::{Column, ColumnType};
pub(crate) use column::{Fill, Storage};
pub use create::ConstraintNames;
pub(crate) use create::charset_clause;
pub(crate) use info::or_default;
#[doc(hidden)]
pub use info::{
    CheckInfo, ColumnInfo, DbInfo, FieldType, ForeignKeyInfo, IndexColumnInfo, IndexInfo, Name, PartitionDefinition,
    PartitionInfo, SchemaState, SequenceInfo, TableInfo, TtlInfo, ViewInfo,
};
#[doc(hidden)]
pub use layout::LayoutCache;
pub(crate) use layout::Slot;
pub use layout::{HandleKind, Index, IndexPart, Layout};
pub use table::{TableKind, TableName, TableSchema};
