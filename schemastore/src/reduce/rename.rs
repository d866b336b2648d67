//! Renames. TiDB changes the catalog one step before such a job is done, so old names come from the job.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tiderace_common::job::{ActionType, Job, Rename};
use tiderace_common::schema::{Name, TableInfo, TableName};
use tiderace_common::{DdlStatement, Result, SchemaId, Ts};

use super::Reducer;
use crate::catalog::{Catalog, Table};
use crate::effect::{Candidate, Change, Subject};
use crate::text::{Statement, TypedName, same_name};

type Place = (SchemaId, TableName);

/// One pair of the statement.
struct Step {
    args: Rename,
    typed_old: Option<TypedName>,
}

fn steps(job: &Job) -> Result<Vec<Step>> {
    let renames = job.renames()?;
    let typed = Statement::split(&job.query, job.sql_mode).first().and_then(Statement::renamed_pairs);
    let mut typed = typed.filter(|pairs| pairs.len() == renames.len()).into_iter().flatten();
    Ok(renames.into_iter().map(|args| Step { args, typed_old: typed.next().map(|(old, _)| old) }).collect())
}

impl Step {
    /// `table` under the name that it has before this step.
    fn origin(&self, catalog: &Catalog, table: &Table, ts: Ts) -> Table {
        let (args, typed, current) = (&self.args, self.typed_old.as_ref(), table.name());
        let by_id = args.old_schema_id.and_then(|id| catalog.schema_name(id)).map(|name| &**name);
        let schema = typed.and_then(|typed| typed.schema.as_deref()).or(by_id).or(args.old_schema_name.as_deref());
        let schema = schema.unwrap_or(&current.schema);
        let name = typed.map(|typed| &*typed.table).or(args.old_table_name.as_deref()).unwrap_or(&current.table);
        if same_name(schema, &current.schema) && same_name(name, &current.table) {
            return table.clone();
        }
        let id = catalog.schema_named(schema);
        let schema = id.and_then(|id| catalog.schema_name(id)).cloned().unwrap_or_else(|| schema.into());
        moved(table, (id.unwrap_or(table.schema_id()), TableName::new(schema, name)), ts)
    }
}

fn moved(table: &Table, (schema, name): Place, ts: Ts) -> Table {
    Arc::new(table.renamed(schema, name, ts))
}

impl Reducer<'_> {
    pub(super) fn rename(&mut self) -> Result<()> {
        let (catalog, ts) = (self.catalog, self.effect.commit_ts);
        let infos: FxHashMap<_, _> = self.table_infos().map(|info| (info.id, info)).collect();
        // Each table as it was before the job, and as it is after the steps so far.
        let mut tables: BTreeMap<_, (Table, Table)> = BTreeMap::new();
        let mut statements = Vec::new();
        for step in steps(self.job)? {
            let Rename { table_id: id, new_schema_id: schema, new_table_name: name, .. } = &step.args;
            let defined = infos.get(id).map(|info| self.build(*schema, info)).transpose()?;
            let Some(known) = catalog.logical(*id).or(defined.as_ref()) else { continue };
            let before = match tables.get(id) {
                Some((_, latest)) => latest.clone(),
                None => step.origin(catalog, known, ts),
            };
            let name = TableName::new(self.schema_name(*schema)?, name.as_str());
            let after = moved(defined.as_ref().unwrap_or(known), (*schema, name.clone()), ts);
            tables.entry(*id).or_insert_with(|| (before.clone(), after.clone())).1 = after.clone();

            let mut statement = DdlStatement::new(name.clone(), format!("RENAME TABLE {} TO {name}", before.name()));
            statement.other = Some(before.name().clone());
            (statement.before, statement.after) = (Some(before), Some(after));
            statements.push((*id, statement));
        }
        self.effect.statements.extend(statements.into_iter().filter_map(|(id, statement)| {
            let (first, last) = tables.get(&id)?.clone();
            Some(Candidate { statement, subject: Subject::Rename { first, last } })
        }));
        for (id, (_, last)) in tables {
            self.change(catalog.logical(id).cloned(), Some(last));
        }
        Ok(())
    }
}

/// Takes back what renames that are still running have done to a snapshot. The downstream has not run them yet, so
/// rows before the job's end must carry the old names, as they do for a store that started earlier.
pub(crate) fn rewind_renames(catalog: &mut Catalog, running: Vec<Job>, at: Ts) {
    for mut job in running {
        if job.action == ActionType::RENAME_TABLE {
            // Older TiDB has already cut the new name out of the arguments.
            let Some(table) = catalog.logical(job.table_id) else { continue };
            job.binlog.table_info.get_or_insert_with(TableInfo::default).name = Name(table.name().table.to_string());
        } else if job.action != ActionType::RENAME_TABLES {
            continue;
        }
        let mut changes = BTreeMap::new();
        for step in steps(&job).into_iter().flatten() {
            let Some(table) = catalog.logical(step.args.table_id) else { continue };
            let rewound = || Change { before: Some(table.clone()), after: Some(step.origin(catalog, table, at)) };
            changes.entry(table.id()).or_insert_with(rewound);
        }
        catalog.apply(&[], &changes.into_values().collect::<Vec<_>>());
    }
}
