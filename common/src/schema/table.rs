//! One version of one table.

use std::fmt;
use std::sync::Arc;

use super::declared::{Constraint, View, partitioning};
use super::{Column, Layout, LayoutCache, TableInfo};
use crate::sql::quote_identifier;
use crate::{Error, ErrorKind, Result, SchemaId, TableId, Ts};

/// The qualified name of a table. It displays as back-quoted SQL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    /// The database.
    pub schema: Arc<str>,
    /// The table.
    pub table: Arc<str>,
}

impl TableName {
    /// The name `schema`.`table`.
    pub fn new(schema: impl Into<Arc<str>>, table: impl Into<Arc<str>>) -> Self {
        Self { schema: schema.into(), table: table.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", quote_identifier(&self.schema), quote_identifier(&self.table))
    }
}

/// The kinds of object that TiDB describes as tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TableKind {
    /// Has rows.
    #[default]
    Table,
    /// Has a query and no rows.
    View,
    /// Has no rows and is never replicated.
    Sequence,
}

/// One version of one table. A million of these may exist, so all that tables can share is in the [`Layout`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableSchema {
    id: TableId,
    schema_id: SchemaId,
    name: TableName,
    version: Ts,
    updated_at: Ts,
    layout: Arc<Layout>,
    extras: Option<Arc<Extras>>,
}

/// What most tables do not have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Extras {
    kind: TableKind,
    is_temporary: bool,
    comment: Box<str>,
    /// Shared, because each partition's stream routes the table for itself.
    partitions: Option<Arc<Partitions>>,
    parents: Box<[TableName]>,
    /// Shared like `partitions`.
    constraints: Option<Arc<[Constraint]>>,
    view: Option<Box<View>>,
    auto_increment_base: u64,
    /// Set if routing has given the table another name.
    source_name: Option<TableName>,
}

#[derive(Debug, PartialEq, Eq)]
struct Partitions {
    ids: Box<[TableId]>,
    names: Box<[Box<str>]>,
    /// `PARTITION BY ...`, and whether MySQL can run it.
    clause: (Box<str>, bool),
}

impl TableSchema {
    /// The table that `json` describes, in the given database, from `version` on.
    ///
    /// `json` is the document that TiDB keeps for a table, in its meta keys and in DDL jobs.
    pub fn from_json(schema_id: SchemaId, schema_name: impl Into<Arc<str>>, json: &[u8], version: Ts) -> Result<Self> {
        let info = serde_json::from_slice(json)
            .map_err(|error| Error::new(ErrorKind::Corrupt, format_args!("malformed table definition: {error}")))?;
        Self::new(schema_id, schema_name, &info, version, &mut LayoutCache::new())
    }

    /// The same from a parsed document, with a layout that other tables share.
    #[doc(hidden)]
    pub fn new(
        schema_id: SchemaId,
        schema_name: impl Into<Arc<str>>,
        info: &TableInfo,
        version: Ts,
        layouts: &mut LayoutCache,
    ) -> Result<Self> {
        let name = TableName::new(schema_name, info.name.as_str());
        let layout = layouts.intern(info).map_err(|error| error.context(format_args!("table {name}")))?;
        let public_keys = info.foreign_keys.iter().filter(|key| key.state.is_public());
        let mut parents: Vec<_> = public_keys.map(|key| key.parent(&name)).collect();
        parents.sort_unstable();
        parents.dedup();
        let partitions = Partitions {
            ids: info.partitions().iter().map(|partition| partition.id).collect(),
            names: info.partitions().iter().map(|partition| partition.name.as_str().into()).collect(),
            clause: partitioning(info),
        };
        let constraints = Constraint::all(info, &name);
        let counts = layout.columns().iter().any(|column| column.flags() & Column::AUTO_INCREMENT != 0);
        let extras = Extras {
            kind: info.kind(),
            is_temporary: info.temp_table_type != 0,
            comment: info.comment.as_str().into(),
            partitions: (!partitions.ids.is_empty()).then(|| Arc::new(partitions)),
            parents: parents.into(),
            constraints: (!constraints.is_empty()).then(|| constraints.into()),
            view: View::of(info),
            auto_increment_base: if counts { info.auto_inc_id.cast_unsigned() } else { 0 },
            source_name: None,
        };
        Ok(Self {
            id: info.id,
            schema_id,
            name,
            version,
            updated_at: Ts(info.update_timestamp),
            layout,
            extras: (extras != Extras::default()).then(|| Arc::new(extras)),
        })
    }

    /// The same table under another name from `version` on. Only reference counts are copied.
    #[must_use]
    #[doc(hidden)]
    pub fn renamed(&self, schema_id: SchemaId, name: TableName, version: Ts) -> Self {
        Self { schema_id, name, version, ..self.clone() }
    }

    /// The same table under another logical id from `version` on, as after EXCHANGE PARTITION.
    #[must_use]
    #[doc(hidden)]
    pub fn with_id(&self, id: TableId, version: Ts) -> Self {
        Self { id, version, ..self.clone() }
    }

    /// The same table as if TiDB had written its definition at `updated_at`.
    #[cfg(feature = "mock")]
    #[must_use]
    #[doc(hidden)]
    pub fn with_updated_at(&self, updated_at: Ts) -> Self {
        Self { updated_at, ..self.clone() }
    }

    /// The same version of the table, which the sink is to call `target`.
    #[must_use]
    pub fn routed(&self, target: TableName) -> Self {
        let mut extras = self.extras.as_deref().cloned().unwrap_or_default();
        extras.source_name = Some(self.source_name().clone());
        Self { name: target, extras: Some(Arc::new(extras)), ..self.clone() }
    }

    /// The same table, for [creating](Self::create_statement) with other parents. Each foreign key refers to what
    /// `target` makes of its parent in `stored`, which is this table as TiDB has since amended it.
    #[must_use]
    #[doc(hidden)]
    pub fn with_parents(&self, stored: &Self, target: impl Fn(&TableName) -> TableName) -> Self {
        let mut extras = self.extras.as_deref().cloned().unwrap_or_default();
        let moved = |key: &Constraint| {
            let is_same = |other: &&Constraint| (&other.name, &other.head) == (&key.name, &key.head);
            let key = stored.constraints().iter().find(is_same).unwrap_or(key);
            Constraint { parent: key.parent.as_ref().map(&target), ..key.clone() }
        };
        extras.constraints = extras.constraints.map(|all| all.iter().map(moved).collect());
        Self { extras: Some(Arc::new(extras)), ..self.clone() }
    }

    /// The same view, for [creating](Self::create_statement) with another query.
    #[must_use]
    #[doc(hidden)]
    pub fn with_view_select(&self, select: &str) -> Self {
        let mut extras = self.extras.as_deref().cloned().unwrap_or_default();
        extras.view.iter_mut().for_each(|view| view.select = select.into());
        Self { extras: Some(Arc::new(extras)), ..self.clone() }
    }

    /// The logical id.
    pub fn id(&self) -> TableId {
        self.id
    }

    /// The id of its database.
    pub fn schema_id(&self) -> SchemaId {
        self.schema_id
    }

    /// Its name, after routing.
    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// Its name upstream, by which filters, topics, partitions and columns are chosen.
    pub fn source_name(&self) -> &TableName {
        self.extras.as_ref().and_then(|extras| extras.source_name.as_ref()).unwrap_or(&self.name)
    }

    /// The timestamp from which this version holds.
    pub fn version(&self) -> Ts {
        self.version
    }

    /// When TiDB last wrote its definition. Unlike [`version`](Self::version), it is the same whether the definition
    /// was read from a DDL job or from a later snapshot.
    pub fn updated_at(&self) -> Ts {
        self.updated_at
    }

    /// Which kind of object it is.
    pub fn kind(&self) -> TableKind {
        self.extras.as_ref().map_or(TableKind::Table, |extras| extras.kind)
    }

    /// Its columns and indexes.
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// The columns of its [`Layout`].
    pub fn columns(&self) -> &[Column] {
        self.layout.columns()
    }

    /// Whether it is replicated without `force-replicate`: a view, or a table whose rows have an identity.
    pub fn is_eligible(&self) -> bool {
        match self.kind() {
            TableKind::Table => self.layout.is_eligible(),
            TableKind::View => true,
            TableKind::Sequence => false,
        }
    }

    /// The ids that its rows are stored under: its partitions' or its own. Empty for a view or a sequence.
    pub fn physical_ids(&self) -> &[TableId] {
        match self.partition_list() {
            _ if self.kind() != TableKind::Table => &[],
            Some(partitions) => &partitions.ids,
            None => std::slice::from_ref(&self.id),
        }
    }

    /// Whether its rows are stored under partitions.
    pub fn is_partitioned(&self) -> bool {
        self.partitions().next().is_some()
    }

    /// The physical id and the name of each partition.
    pub fn partitions(&self) -> impl Iterator<Item = (TableId, &str)> {
        let list = self.partition_list().into_iter();
        list.flat_map(|list| list.ids.iter().copied().zip(list.names.iter().map(|name| &**name)))
    }

    fn partition_list(&self) -> Option<&Partitions> {
        self.extras.as_ref()?.partitions.as_deref()
    }

    /// The name of the partition with this physical id.
    pub fn partition_name(&self, id: TableId) -> Option<&str> {
        self.partitions().find(|(partition, _)| *partition == id).map(|(_, name)| name)
    }

    /// The tables that its foreign keys refer to, each once, as they were named upstream at this version.
    pub fn foreign_key_parents(&self) -> &[TableName] {
        self.extras.as_ref().map_or(&[], |extras| &extras.parents)
    }

    /// The query of a view, with every table under its qualified upstream name.
    pub fn view_select(&self) -> Option<&str> {
        self.view().map(|view| &*view.select)
    }

    pub(super) fn view(&self) -> Option<&View> {
        self.extras.as_ref()?.view.as_deref()
    }

    pub(super) fn constraints(&self) -> &[Constraint] {
        self.extras.as_ref().and_then(|extras| extras.constraints.as_deref()).unwrap_or_default()
    }

    pub(super) fn partitioning(&self) -> Option<(&str, bool)> {
        self.partition_list().map(|list| (&*list.clause.0, list.clause.1))
    }

    pub(super) fn auto_increment_base(&self) -> u64 {
        self.extras.as_ref().map_or(0, |extras| extras.auto_increment_base)
    }

    /// The user's comment.
    pub fn comment(&self) -> &str {
        self.extras.as_ref().map_or("", |extras| &extras.comment)
    }

    /// The default character set of its columns.
    pub fn charset(&self) -> &str {
        self.layout.charset()
    }

    /// The default collation of its columns.
    pub fn collation(&self) -> &str {
        self.layout.collation()
    }

    /// Whether it is a temporary table, whose rows never reach TiKV.
    pub fn is_temporary(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.is_temporary)
    }
}
