//! A job's statements under their names downstream.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tiderace_common::job::ActionType;
use tiderace_common::schema::TableName;
use tiderace_common::sql::{SqlMode, quote_identifier};
use tiderace_common::{DdlStatement, Routes, TableFilter};

use super::Objection;
use crate::action::{ADD_FULLTEXT_INDEX, CREATE_HYBRID_INDEX};
use crate::effect::{Candidate, Change, Effect, Subject};
use crate::event::list;
use crate::filters::replicates;
use crate::text::{Renaming, Statement};

/// The statements to send in the place of `passed`.
pub(crate) fn route_statements(
    filter: &TableFilter,
    effect: &Effect,
    passed: &[&Candidate],
) -> Result<Vec<DdlStatement>, Objection> {
    let routes = &filter.routes;
    if routes.is_empty() {
        return Ok(passed.iter().map(|each| each.statement.clone()).collect());
    }
    // TiDB ignores the case of a typed name. Rules and templates see the catalog's, as they do for rows.
    let spellings = LazyCell::new(|| {
        let tables = effect.changes.iter().flat_map(Change::sides).chain(&effect.witnesses);
        tables.map(|table| (folded(table.name()), table.name())).collect::<FxHashMap<_, _>>()
    });
    let target = |typed: &TableName| {
        let source = spellings.get(&folded(typed)).copied().unwrap_or(typed);
        Some(routes.target(source)).filter(|target| target != source)
    };

    let mut statements = Vec::new();
    for Candidate { statement, subject } in passed {
        let routed = match subject {
            Subject::Schema => on_schema(filter, effect, statement).map(Some),
            Subject::Rename { .. } => Ok(rename(routes, statement)),
            Subject::Table | Subject::Exchange(_) => on_table(routes, effect, statement, &target).map(Some),
        };
        statements.extend(routed.map_err(|cause| Objection::to_statement(effect, &statement.name, &cause))?);
    }
    Ok(statements)
}

fn folded(name: &TableName) -> (String, String) {
    (name.schema.to_lowercase(), name.table.to_lowercase())
}

fn on_schema(filter: &TableFilter, effect: &Effect, statement: &DdlStatement) -> Result<DdlStatement, String> {
    let source = &statement.name.schema;
    let target = filter.routes.schema_target(source).map_err(|error| error.to_string())?;
    if effect.action == ActionType::DROP_SCHEMA {
        let dropped = effect.changes.iter().flat_map(|change| &change.before).filter(|table| replicates(filter, table));
        let missed = dropped.map(|table| filter.routes.target(table.name())).filter(|name| name.schema != target);
        let missed: BTreeSet<_> = missed.map(|name| name.to_string()).collect();
        if !missed.is_empty() {
            return Err(format!("it would drop {} and leave {}", quote_identifier(&target), list(&missed)));
        }
    }
    if target == *source {
        return Ok(statement.clone());
    }
    let mut text = parse(effect, statement);
    text.route_schema(source, &target)?;
    let mut routed = statement.routed(TableName::new(target, ""), None);
    routed.query = text.render();
    Ok(routed)
}

/// `None` if both names lead to the same table, which a server would refuse to rename.
fn rename(routes: &Routes, statement: &DdlStatement) -> Option<DdlStatement> {
    let mut routed = with_routed_names(routes, statement);
    let old = routed.other.as_ref().filter(|old| **old != routed.name)?;
    routed.query = format!("RENAME TABLE {old} TO {}", routed.name);
    Some(routed)
}

fn on_table(
    routes: &Routes,
    effect: &Effect,
    statement: &DdlStatement,
    target: &dyn Fn(&TableName) -> Option<TableName>,
) -> Result<DdlStatement, String> {
    if matches!(effect.action, ADD_FULLTEXT_INDEX | CREATE_HYBRID_INDEX) {
        return Err("full-text and hybrid indexes are not supported under routing".to_owned());
    }
    let mut routed = with_routed_names(routes, statement);
    let mut text = parse(effect, statement);
    text.route_tables(&Renaming { default: &statement.name.schema, routed_default: &routed.name.schema, target })?;
    routed.query = text.render();
    Ok(routed)
}

fn with_routed_names(routes: &Routes, statement: &DdlStatement) -> DdlStatement {
    let other = statement.other.as_ref().map(|other| routes.target(other));
    let mut routed = statement.routed(routes.target(&statement.name), other);
    routed.before = routed.before.map(|table| routes.apply(table));
    routed.after = routed.after.map(|table| routes.apply(table));
    routed
}

fn parse<'a>(effect: &Effect, statement: &'a DdlStatement) -> Statement<'a> {
    Statement::split(&statement.query, SqlMode(effect.sql_mode)).into_iter().next().unwrap_or_default()
}
