//! The databases, tables and views that a snapshot creates downstream.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tiderace_common::schema::{TableKind, TableName};
use tiderace_common::sql::SqlMode;
use tiderace_common::{Database, Error, ErrorKind, Result, SnapshotTargets, TableFilter, TableId, Ts};

use crate::catalog::Table;
use crate::filters::replicates;
use crate::snapshot::{Extent, MetaReader};
use crate::text::{Renaming, Statement};

/// Every table and view, by its name in lower case. Definitions name them as they were typed.
struct Names<'a>(FxHashMap<(String, String), &'a Table>);

/// `all` is every table and view at `at`.
pub(crate) async fn list(
    meta: &MetaReader,
    filter: &TableFilter,
    mut all: Vec<Table>,
    at: Ts,
) -> Result<SnapshotTargets> {
    all.sort_unstable_by_key(|table| table.id());
    let (views, tables): (Vec<_>, Vec<_>) =
        all.iter().filter(|table| replicates(filter, table)).partition(|table| table.kind() == TableKind::View);
    let children = reread_children(meta, &tables, at).await?;
    let names = Names::new(if views.is_empty() && children.is_empty() { &[] } else { &all[..] });

    let mut targets = SnapshotTargets::new(at);
    targets.events = filter.events.clone();
    for table in tables {
        let stored = children.get(&table.id()).unwrap_or(table);
        let table = match table.foreign_key_parents() {
            [] => table.clone(),
            _ => Arc::new(table.with_parents(stored, |parent| names.target(filter, parent))),
        };
        targets.tables.push(filter.routes.apply(table));
    }
    for view in names.in_working_order(views).into_iter().filter(|view| replicates(filter, view)) {
        let select = names.route_select(filter, view)?;
        targets.views.push(filter.routes.apply(Arc::new(view.with_view_select(&select))));
    }
    targets.databases = databases(filter, meta.databases(at).await?, &targets);
    Ok(targets)
}

/// The tables that have foreign keys, as TiDB stores them. Renaming a parent or its column changes them unannounced.
async fn reread_children(meta: &MetaReader, tables: &[&Table], at: Ts) -> Result<FxHashMap<TableId, Table>> {
    let is_child = |table: &Table| !table.foreign_key_parents().is_empty();
    let schemas: BTreeSet<_> = tables.iter().filter(|table| is_child(table)).map(|table| table.schema_id()).collect();
    let mut children = FxHashMap::default();
    for schema in schemas {
        let stored = meta.read(Extent::Schema(schema), at).await?.tables;
        children.extend(stored.into_iter().filter(is_child).map(|table| (table.id(), table)));
    }
    Ok(children)
}

/// Those whose own DDL is replicated, and any other that a table or a view is routed to.
fn databases(filter: &TableFilter, upstream: Vec<Database>, targets: &SnapshotTargets) -> Vec<Database> {
    let mut routed = BTreeMap::new();
    for database in upstream.iter().filter(|database| filter.selects_schema(&database.name)) {
        if let Ok(name) = filter.routes.schema_target(&database.name) {
            routed.entry(name).or_insert_with(|| database.clone());
        }
    }
    let upstream: FxHashMap<_, _> = upstream.iter().map(|database| (&database.name, database)).collect();
    for table in targets.tables.iter().chain(&targets.views) {
        let source = &table.source_name().schema;
        routed.entry(table.name().schema.clone()).or_insert_with(|| match upstream.get(source) {
            Some(&database) => database.clone(),
            // It is being dropped.
            None => Database::new(source.clone(), table.charset(), table.collation()),
        });
    }
    let rename = |(name, mut database): (_, Database)| {
        database.name = name;
        database
    };
    routed.into_iter().map(rename).collect()
}

impl<'a> Names<'a> {
    fn new(all: &'a [Table]) -> Self {
        Self(all.iter().map(|table| (Self::key(table.name()), table)).collect())
    }

    fn key(name: &TableName) -> (String, String) {
        (name.schema.to_lowercase(), name.table.to_lowercase())
    }

    /// The name downstream of what was typed as `typed`, also on a server where case matters.
    fn target(&self, filter: &TableFilter, typed: &TableName) -> TableName {
        filter.routes.target(self.0.get(&Self::key(typed)).map_or(typed, |table| table.name()))
    }

    /// What `view` reads, apart from TiDB's own tables. `None` stands for something that is gone.
    fn sources(&self, view: &Table) -> impl Iterator<Item = Option<&'a Table>> {
        let typed = Statement::stored_view_sources(view.view_select().unwrap_or_default()).into_iter();
        let names = typed.filter_map(|typed| Some(TableName::new(typed.schema?, typed.table)));
        let names = names.filter(|name| !TableFilter::is_system_schema(&name.schema));
        names.map(|name| self.0.get(&Self::key(&name)).copied())
    }

    /// `views` and the views that they read, each after its sources. One that outlived a source cannot be created.
    fn in_working_order(&self, views: Vec<&'a Table>) -> Vec<&'a Table> {
        // A view counts as broken until its sources have been seen, which also settles a cycle.
        let (mut works, mut ordered) = (FxHashMap::default(), Vec::new());
        let mut pending: Vec<_> = views.into_iter().rev().map(|view| (view, false)).collect();
        while let Some((view, has_seen_sources)) = pending.pop() {
            let is_view = |table: &Table| table.kind() == TableKind::View;
            if has_seen_sources {
                let is_usable = |source: &Table| !is_view(source) || works.get(&source.id()) == Some(&true);
                if self.sources(view).all(|source| source.is_some_and(is_usable)) {
                    works.insert(view.id(), true);
                    ordered.push(view);
                } else {
                    tracing::warn!(view = %view.name(), "leaving out a view that reads a table which is gone");
                }
            } else if let Entry::Vacant(unseen) = works.entry(view.id()) {
                unseen.insert(false);
                pending.push((view, true));
                pending.extend(self.sources(view).flatten().filter(|it| is_view(it)).map(|source| (source, false)));
            }
        }
        ordered
    }

    fn route_select(&self, filter: &TableFilter, view: &Table) -> Result<String> {
        // No rule routes a system schema, so this stays as it is.
        const HEAD: &str = "CREATE VIEW `metrics_schema`.`` AS ";
        let query = format!("{HEAD}{}", view.view_select().unwrap_or_default());
        let mut text = Statement::split(&query, SqlMode::default()).into_iter().next().unwrap_or_default();
        let target = |typed: &TableName| Some(self.target(filter, typed)).filter(|target| target != typed);
        let routed = filter.routes.target(view.name());
        let renaming = Renaming { default: &view.name().schema, routed_default: &routed.schema, target: &target };
        text.route_tables(&renaming).map_err(|cause| {
            let message = format_args!(
                "the view {} cannot be created: {cause}. To go on, leave it out of the filter",
                view.name()
            );
            Error::new(ErrorKind::Unsupported, message).with_code("ErrTableRoutingFailed")
        })?;
        Ok(text.render().get(HEAD.len()..).unwrap_or_default().to_owned())
    }
}
