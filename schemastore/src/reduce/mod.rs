//! Reduces a finished job to its effect. What it did comes from the job; its text only yields the statements.

mod create;
mod rename;
mod table;
mod unreplicated;

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tiderace_common::job::{ActionType, Job};
use tiderace_common::schema::{LayoutCache, TableInfo, TableName, TableSchema};
use tiderace_common::{DdlStatement, Result, SchemaId};

pub(crate) use self::rename::rewind_renames;
use crate::action::{ADD_FULLTEXT_INDEX, CREATE_HYBRID_INDEX, Shape, classify};
use crate::catalog::{Catalog, Table, check_ids, is_tracked};
use crate::effect::{Candidate, Change, Effect, Subject};
use crate::inbox::Finished;
use crate::snapshot::{Meta, corrupt};
use crate::text::{Statement, for_default_mode};

struct Reducer<'a> {
    catalog: &'a Catalog,
    layouts: &'a mut LayoutCache,
    job: &'a Job,
    texts: Vec<Statement<'a>>,
    effect: Effect,
}

/// `reloaded` is what [`reread`](crate::action::reread) asked for. A job that concerns nobody has no effect.
pub(crate) fn reduce(
    catalog: &Catalog,
    layouts: &mut LayoutCache,
    finished: &Finished,
    reloaded: Option<Meta>,
) -> Result<Option<Effect>> {
    let job = &finished.job;
    let (query, sql_mode) = for_default_mode(&job.query, job.sql_mode);
    let texts = Statement::split(&query, sql_mode);
    let refined = |action| refine(action, texts.first());
    // A multi-schema change is no better known than its parts.
    let mut parts = job.sub_jobs().iter().map(|part| refined(part.action));
    let action = parts.find(|part| classify(*part).0 == Shape::Unknown).unwrap_or_else(|| refined(job.action));
    let (shape, reach) = classify(action);
    let effect = Effect {
        commit_ts: finished.commit_ts,
        start_ts: finished.start_ts,
        job_id: job.id,
        action,
        sql_mode: sql_mode.0,
        from_bdr_primary: job.bdr_role == "primary",
        reach,
        schemas: Vec::new(),
        changes: Vec::new(),
        witnesses: Vec::new(),
        statements: Vec::new(),
        events: Default::default(),
    };
    let mut reducer = Reducer { catalog, layouts, job, texts, effect };
    match (shape, reloaded) {
        (_, Some(meta)) => reducer.reload(meta),
        (Shape::CreateSchema | Shape::DropSchema | Shape::AlterSchema, _) => reducer.schema(shape)?,
        (Shape::Create, _) => reducer.create()?,
        (Shape::Drop, _) => reducer.drop()?,
        (Shape::Rename, _) => reducer.rename()?,
        (Shape::Exchange, _) => reducer.exchange()?,
        (Shape::Alter, _) => reducer.alter()?,
        (Shape::Unreplicated, _) => reducer.unreplicated()?,
        (Shape::Unknown | Shape::Reread, _) => reducer.unknown()?,
    }
    reducer.effect.changes.iter().flat_map(|change| &change.after).try_for_each(|table| check_ids(table))?;
    Ok(reducer.finish())
}

/// TiDB has no action of its own for these two kinds of index, which are replicated though their like are not.
fn refine(action: ActionType, text: Option<&Statement<'_>>) -> ActionType {
    let is_unreplicated = action == ActionType::ADD_COLUMNAR_INDEX || classify(action).0 == Shape::Unknown;
    match text.filter(|_| is_unreplicated) {
        Some(text) if text.says("ADD FULLTEXT") || text.says("CREATE FULLTEXT INDEX") => ADD_FULLTEXT_INDEX,
        Some(text) if text.says("CREATE HYBRID INDEX") => CREATE_HYBRID_INDEX,
        _ => action,
    }
}

impl<'a> Reducer<'a> {
    fn schema(&mut self, shape: Shape) -> Result<()> {
        let info = self.job.binlog.db_info.as_ref();
        let id = info.map_or(self.job.schema_id, |info| info.id);
        let name = match info {
            Some(info) => info.name.as_str().into(),
            None => self.schema_name(id)?,
        };
        let tables = self.catalog.tables_of(id).cloned();
        if shape == Shape::DropSchema {
            self.effect.schemas.push((id, None));
            tables.for_each(|table| self.change(Some(table), None));
        } else {
            self.effect.schemas.push((id, Some(name.clone())));
            self.effect.witnesses.extend(tables);
        }
        let statement = DdlStatement::new(TableName::new(name, ""), render(self.text()));
        self.effect.statements.push(Candidate { statement, subject: Subject::Schema });
        Ok(())
    }

    fn finish(mut self) -> Option<Effect> {
        let Effect { schemas, changes, statements, witnesses, .. } = &mut self.effect;
        // MySQL checks a parent's columns and indexes, so the parent must stand at the same point.
        for change in changes.iter().filter(|_| !statements.is_empty()) {
            let old = change.before.iter().flat_map(|table| self.catalog.parents_of(table.id()));
            let new = change.after.iter().flat_map(|table| table.foreign_key_parents());
            let new = new.filter_map(|name| self.catalog.named(&name.schema, &name.table));
            witnesses.extend(old.chain(new).cloned());
        }
        let mut seen = FxHashSet::default();
        witnesses.retain(|table| seen.insert(table.id()));
        changes.shrink_to_fit();
        statements.shrink_to_fit();
        (!schemas.is_empty() || !changes.is_empty() || !statements.is_empty()).then_some(self.effect)
    }

    /// The job's statement, which is empty if it has none.
    fn text(&self) -> Statement<'a> {
        self.texts.first().cloned().unwrap_or_default()
    }

    fn table_info(&self) -> Result<&'a TableInfo> {
        self.job.binlog.table_info.as_ref().ok_or_else(|| corrupt("the job lacks the table's definition"))
    }

    fn table_infos(&self) -> impl DoubleEndedIterator<Item = &'a TableInfo> + use<'a> {
        self.job.binlog.table_info.iter().chain(&self.job.binlog.multiple_table_infos)
    }

    fn schema_name(&self, id: SchemaId) -> Result<Arc<str>> {
        match self.catalog.schema_name(id) {
            Some(name) => Ok(name.clone()),
            None if id == self.job.schema_id && !self.job.schema_name.is_empty() => {
                Ok(self.job.schema_name.as_str().into())
            }
            None => Err(corrupt(format_args!("there is no schema with id {id}"))),
        }
    }

    fn build(&mut self, schema: SchemaId, info: &TableInfo) -> Result<Table> {
        let name = self.schema_name(schema)?;
        TableSchema::new(schema, name, info, self.effect.commit_ts, self.layouts).map(Arc::new)
    }

    /// Gives `before` the definition in `info`. Only a rename moves a table, whatever schema the job names.
    fn redefine(&mut self, before: Option<&Table>, info: &TableInfo) -> Result<Table> {
        let after = match before {
            Some(old) => {
                let (schema, ts) = (old.name().schema.clone(), self.effect.commit_ts);
                Arc::new(TableSchema::new(old.schema_id(), schema, info, ts, self.layouts)?)
            }
            None => self.build(self.job.schema_id, info)?,
        };
        self.change(before.cloned(), Some(after.clone()));
        Ok(after)
    }

    fn change(&mut self, before: Option<Table>, after: Option<Table>) {
        let change = Change { before, after: after.filter(|table| is_tracked(table)) };
        if change.sides().next().is_some() {
            self.effect.changes.push(change);
        }
    }

    /// Adds a statement on one table, under the name that it has afterwards if it still exists.
    fn state(&mut self, query: String, before: Option<Table>, after: Option<Table>) {
        let Some(table) = after.as_ref().or(before.as_ref()).filter(|table| is_tracked(table)) else {
            return;
        };
        let mut statement = DdlStatement::new(table.name().clone(), query);
        (statement.before, statement.after) = (before, after);
        self.effect.statements.push(Candidate { statement, subject: Subject::Table });
    }
}

fn render(mut text: Statement<'_>) -> String {
    text.neutralize_tidb_clauses();
    text.render()
}

/// Spells the statement's table as the catalog does, which is how its rows will spell it.
fn render_for(mut text: Statement<'_>, name: &TableName) -> String {
    if let Some(typed) = text.target().filter(|typed| typed.fits(&name.schema, &name.table)) {
        text.pin_name(&typed, &name.schema, name);
    }
    render(text)
}
