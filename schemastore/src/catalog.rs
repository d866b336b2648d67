//! The schemas, tables and views that exist at one timestamp.

use std::collections::BTreeSet;
use std::hash::Hasher;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHasher};
use tiderace_common::schema::{TableKind, TableName, TableSchema};
use tiderace_common::{IdMap, Result, SchemaId, TableFilter, TableId};

use crate::effect::Change;
use crate::snapshot::{Meta, corrupt};
use crate::text::same_name;

pub(crate) type Table = Arc<TableSchema>;

/// A schema and the hash of a lower-case table name. It saves a second copy of every name.
type NameKey = (SchemaId, u64);

const FIRST: TableId = TableId(i64::MIN);
const LAST: TableId = TableId(i64::MAX);

#[derive(Default)]
pub(crate) struct Catalog {
    schemas: FxHashMap<SchemaId, Arc<str>>,
    /// By lower-case name.
    schema_ids: FxHashMap<String, SchemaId>,
    /// By logical and by physical id.
    tables: IdMap<TableId, Table>,
    names: BTreeSet<(NameKey, TableId)>,
    /// Foreign keys, both ways. Renaming a parent changes its children upstream, but the job does not say so.
    parents: BTreeSet<(TableId, NameKey)>,
    children: BTreeSet<(NameKey, TableId)>,
}

/// Whether any changefeed could replicate `table`. The catalog holds no others.
pub(crate) fn is_tracked(table: &TableSchema) -> bool {
    table.kind() != TableKind::Sequence && !table.is_temporary() && !TableFilter::is_system_schema(&table.name().schema)
}

/// TiDB's ids are positive. A missing one reads as 0, which would be taken for the trigger.
pub(crate) fn check_ids(table: &TableSchema) -> Result<()> {
    match table.physical_ids().iter().copied().chain([table.id()]).find(|id| *id <= TableId::TRIGGER) {
        Some(id) => Err(corrupt(format_args!("table {} has the id {id}", table.name()))),
        None => Ok(()),
    }
}

/// The same for names that TiDB takes for the same.
pub(crate) fn name_hash(name: &str) -> u64 {
    let mut hasher = FxHasher::default();
    hasher.write(name.to_lowercase().as_bytes());
    hasher.finish()
}

fn name_key(schema: SchemaId, table: &str) -> NameKey {
    (schema, name_hash(table))
}

fn key_of(table: &TableSchema) -> NameKey {
    name_key(table.schema_id(), &table.name().table)
}

impl Catalog {
    pub(crate) fn new(meta: Meta) -> Self {
        let mut catalog = Self::default();
        meta.schemas.iter().for_each(|(id, name)| catalog.set_schema(*id, Some(name)));
        meta.tables.iter().for_each(|table| catalog.insert_without_name(table));
        // Names come in no order, and sorting them once is far cheaper than inserting each.
        catalog.names = meta.tables.iter().map(|table| (key_of(table), table.id())).collect();
        catalog
    }

    pub(crate) fn schema_name(&self, id: SchemaId) -> Option<&Arc<str>> {
        self.schemas.get(&id)
    }

    pub(crate) fn schema_named(&self, name: &str) -> Option<SchemaId> {
        self.schema_ids.get(&name.to_lowercase()).copied()
    }

    pub(crate) fn schema_ids(&self) -> impl Iterator<Item = SchemaId> {
        self.schemas.keys().copied()
    }

    pub(crate) fn logical(&self, id: TableId) -> Option<&Table> {
        self.tables.get(&id).filter(|table| table.id() == id)
    }

    pub(crate) fn physical(&self, id: TableId) -> Option<&Table> {
        self.tables.get(&id).filter(|table| holds_rows_under(table, id))
    }

    pub(crate) fn physical_tables(&self) -> impl Iterator<Item = (TableId, &Table)> {
        self.tables.iter().filter(|(id, table)| holds_rows_under(table, *id))
    }

    /// Every table and view, once.
    pub(crate) fn logical_tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().filter(|(id, table)| table.id() == *id).map(|(_, table)| table)
    }

    pub(crate) fn tables_of(&self, schema: SchemaId) -> impl Iterator<Item = &Table> {
        self.between((schema, 0), (schema, u64::MAX))
    }

    pub(crate) fn named(&self, schema: &str, table: &str) -> Option<&Table> {
        self.named_in(self.schema_named(schema)?, table)
    }

    pub(crate) fn named_in(&self, schema: SchemaId, table: &str) -> Option<&Table> {
        let key = name_key(schema, table);
        self.between(key, key).find(|found| same_name(&found.name().table, table))
    }

    /// The tables that the foreign keys of `child` refer to, under the names that they have now.
    pub(crate) fn parents_of(&self, child: TableId) -> impl Iterator<Item = &Table> {
        self.parent_keys(child).flat_map(|key| self.between(key, key))
    }

    pub(crate) fn apply(&mut self, schemas: &[(SchemaId, Option<Arc<str>>)], changes: &[Change]) {
        schemas.iter().for_each(|(id, name)| self.set_schema(*id, name.as_ref()));
        // Ids and names can pass from one table to another, so all go before any comes.
        changes.iter().flat_map(|change| &change.before).for_each(|table| self.remove(table));
        self.follow_renamed_parents(changes);
        changes.iter().flat_map(|change| &change.after).for_each(|table| self.insert(table));
    }

    fn between(&self, from: NameKey, to: NameKey) -> impl Iterator<Item = &Table> {
        self.names.range((from, FIRST)..=(to, LAST)).filter_map(|(_, id)| self.tables.get(id))
    }

    fn parent_keys(&self, child: TableId) -> impl Iterator<Item = NameKey> {
        let keys = self.parents.range((child, (SchemaId(i64::MIN), 0))..);
        keys.take_while(move |(id, _)| *id == child).map(|(_, key)| *key)
    }

    fn set_schema(&mut self, id: SchemaId, name: Option<&Arc<str>>) {
        if let Some(old) = self.schemas.remove(&id).filter(|old| self.schema_named(old) == Some(id)) {
            self.schema_ids.remove(&old.to_lowercase());
        }
        if let Some(name) = name {
            self.schemas.insert(id, name.clone());
            self.schema_ids.insert(name.to_lowercase(), id);
        }
    }

    fn insert(&mut self, table: &Table) {
        self.names.insert((key_of(table), table.id()));
        self.insert_without_name(table);
    }

    fn insert_without_name(&mut self, table: &Table) {
        for id in table.physical_ids().iter().copied().chain([table.id()]) {
            self.tables.insert(id, table.clone());
        }
        for TableName { schema, table: parent } in table.foreign_key_parents() {
            if let Some(schema) = self.schema_named(schema) {
                self.link(table.id(), name_key(schema, parent));
            }
        }
    }

    fn remove(&mut self, table: &Table) {
        for id in table.physical_ids().iter().copied().chain([table.id()]) {
            self.tables.remove(&id);
        }
        self.names.remove(&(key_of(table), table.id()));
        for parent in self.parent_keys(table.id()).collect::<Vec<_>>() {
            self.unlink(table.id(), parent);
        }
    }

    fn follow_renamed_parents(&mut self, changes: &[Change]) {
        let mut moves = Vec::new();
        for change in changes {
            let (Some(before), Some(after)) = (&change.before, &change.after) else { continue };
            let (old, new) = (key_of(before), key_of(after));
            if old != new {
                moves.extend(self.children.range((old, FIRST)..=(old, LAST)).map(|(_, child)| (*child, old, new)));
            }
        }
        moves.iter().for_each(|&(child, old, _)| self.unlink(child, old));
        moves.iter().for_each(|&(child, _, new)| self.link(child, new));
    }

    fn link(&mut self, child: TableId, parent: NameKey) {
        self.parents.insert((child, parent));
        self.children.insert((parent, child));
    }

    fn unlink(&mut self, child: TableId, parent: NameKey) {
        self.parents.remove(&(child, parent));
        self.children.remove(&(parent, child));
    }
}

/// Given that `id` is one of the table's ids.
fn holds_rows_under(table: &TableSchema, id: TableId) -> bool {
    id != table.id() || table.physical_ids().contains(&id)
}
