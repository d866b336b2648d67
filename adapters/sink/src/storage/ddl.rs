//! The schema files of a DDL.

use std::collections::BTreeSet;

use tiderace_common::job::ActionType;
use tiderace_common::schema::{TableName, TableSchema};
use tiderace_common::{DdlEvent, DdlStatement};

/// What one schema file is made of.
pub(super) struct Entry<'a> {
    pub(super) name: &'a TableName,
    /// The table afterwards, or as it was when it was dropped. A database has none.
    pub(super) table: Option<&'a TableSchema>,
    pub(super) statement: Option<(String, ActionType)>,
}

pub(super) fn entries(ddl: &DdlEvent) -> Vec<Entry<'_>> {
    let action = match ddl.action {
        ActionType::CREATE_TABLES => ActionType::CREATE_TABLE,
        ActionType::RENAME_TABLES => ActionType::RENAME_TABLE,
        other => other,
    };
    if action == ActionType::RENAME_TABLE && shares_names(&ddl.statements) {
        return one_rename(&ddl.statements);
    }
    let mut entries = Vec::new();
    for statement in &ddl.statements {
        entries.push(entry(statement, Some((statement.query.clone(), action))));
        if let (ActionType::EXCHANGE_PARTITION, Some(plain)) = (action, &statement.other) {
            // Its later rows have to sort after the exchange. The two tables have the same columns.
            entries.push(Entry { name: plain, ..entry(statement, None) });
        }
    }
    entries
}

fn entry(of: &DdlStatement, statement: Option<(String, ActionType)>) -> Entry<'_> {
    Entry { name: &of.name, table: of.after.as_deref().or(of.before.as_deref()), statement }
}

fn shares_names(renames: &[DdlStatement]) -> bool {
    let mut seen = BTreeSet::new();
    renames.len() > 1 && !renames.iter().flat_map(|it| it.other.iter().chain([&it.name])).all(|name| seen.insert(name))
}

/// The files of one version have no order, so renames that depend on each other become one statement. It goes into the
/// file of the last table, and each other table gets a file without a statement under its final name.
fn one_rename(renames: &[DdlStatement]) -> Vec<Entry<'_>> {
    let pairs = renames.iter().filter_map(|it| Some(format!("{} TO {}", it.other.as_ref()?, it.name)));
    let query = format!("RENAME TABLE {}", pairs.collect::<Vec<_>>().join(", "));
    let (mut statement, mut later) = (Some((query, ActionType::RENAME_TABLE)), BTreeSet::new());
    let mut entries = Vec::new();
    for rename in renames.iter().rev() {
        if later.insert(&rename.name) {
            entries.push(entry(rename, statement.take()));
        }
        later.extend(&rename.other);
    }
    entries
}
