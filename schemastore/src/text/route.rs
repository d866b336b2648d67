//! Gives the schemas, tables and views in a statement their names downstream.

use std::ops::Range;

use tiderace_common::schema::TableName;
use tiderace_common::sql::quote_identifier;

use super::names::same_name;
use super::statement::{Statement, TypedName};
use super::view::AFTER_FROM;

/// With [`AFTER_FROM`], the words that can follow a table that has no alias.
const AFTER_TABLE: [&str; 16] = [
    "JOIN",
    "INNER",
    "CROSS",
    "LEFT",
    "RIGHT",
    "NATURAL",
    "STRAIGHT_JOIN",
    "ON",
    "USING",
    "USE",
    "IGNORE",
    "FORCE",
    "FOR",
    "LOCK",
    "WITH",
    "TABLESAMPLE",
];

/// How the names of one statement change.
pub(crate) struct Renaming<'a> {
    /// The schema of unqualified names upstream.
    pub(crate) default: &'a str,
    /// The same downstream.
    pub(crate) routed_default: &'a str,
    /// The name downstream of a table, unless it keeps its own.
    pub(crate) target: &'a dyn Fn(&TableName) -> Option<TableName>,
}

/// A table that a statement names, and what becomes of it.
struct Mention {
    typed: TypedName,
    source: TableName,
    target: TableName,
    /// The name that qualifies its columns: its alias, or its own.
    exposed: String,
    /// Whether that name still does so downstream.
    stays_exposed: bool,
}

/// The `t` of `t.a`, or the `s.t` of `s.t.a`.
type Qualifier = TypedName;

impl Renaming<'_> {
    fn mention(&self, typed: TypedName) -> Mention {
        let source = TableName::new(typed.schema.as_deref().unwrap_or(self.default), typed.table.as_str());
        let target = (self.target)(&source).unwrap_or_else(|| source.clone());
        Mention { exposed: typed.table.clone(), stays_exposed: source.table == target.table, typed, source, target }
    }
}

impl Mention {
    fn is_named_by(&self, qualifier: &Qualifier) -> bool {
        qualifier.fits(&self.source.schema, &self.exposed)
    }
}

impl Statement<'_> {
    /// Makes a statement on the schema `source` act on `target`.
    pub(crate) fn route_schema(&mut self, source: &str, target: &str) -> Result<(), String> {
        let object = self.object_keyword().filter(|at| self.is_any(*at, &["DATABASE", "SCHEMA"]));
        let at = self.skip(object.ok_or("its text names no schema")? + 1, &["IF NOT EXISTS", "IF EXISTS"]);
        let is_option = self.is_any(at, &["DEFAULT", "CHARACTER", "CHAR", "COLLATE"]);
        if !is_option && self.name(at).is_some_and(|name| same_name(&name, source)) {
            self.edit(at, |_| quote_identifier(target));
        } else if self.is(0, "ALTER") {
            self.edit(at - 1, |keyword| format!("{keyword} {}", quote_identifier(target)));
        } else {
            return Err("its text names another schema".to_owned());
        }
        Ok(())
    }

    /// Renames every table, view and sequence in a statement on a table or a view.
    pub(crate) fn route_tables(&mut self, renaming: &Renaming<'_>) -> Result<(), String> {
        let subject = renaming.mention(self.target().ok_or("its text names no table")?);
        let body = subject.typed.tokens.end;
        let is_view = self.object_keyword().is_some_and(|at| self.is(at, "VIEW"));
        if self.is(0, "FLASHBACK") && self.is(body, "TO") {
            self.route_recovered_name(body + 1, &subject, renaming)?;
        }
        let others = self.other_objects(body).into_iter().map(|typed| renaming.mention(typed));
        let mut others: Vec<_> = others.collect();
        // The tables whose columns it can name.
        let mut tables = Vec::new();
        if is_view {
            tables.extend(self.sources().into_iter().map(|typed| renaming.mention(typed)));
            others.push(subject);
        } else {
            tables.push(subject);
        }

        let names: Vec<_> = tables.iter().chain(&others).map(|mention| mention.typed.tokens.clone()).collect();
        let qualifiers = self.qualifiers(body, &names);
        tables.iter().chain(&others).for_each(|mention| self.rename(mention, renaming));
        if is_view {
            tables.iter_mut().for_each(|table| self.keep_exposed(table, &qualifiers));
        }
        qualifiers.iter().try_for_each(|qualifier| self.requalify(qualifier, &tables))
    }

    /// The new name in `FLASHBACK TABLE` cannot be qualified.
    fn route_recovered_name(&mut self, at: usize, old: &Mention, renaming: &Renaming<'_>) -> Result<(), String> {
        let new = renaming.mention(self.table_name(at).ok_or("its text lacks the new name")?);
        if new.target.schema != old.target.schema {
            return Err(format!("it would recover {} into another schema, as {}", old.target, new.target));
        }
        if new.source.table != new.target.table {
            self.edit(at, |_| quote_identifier(&new.target.table));
        }
        Ok(())
    }

    /// The objects from `body` on that are neither the statement's own nor a query's sources.
    fn other_objects(&self, body: usize) -> Vec<TypedName> {
        let after_any = |at, phrases: [&str; 3]| phrases.iter().find_map(|phrase| self.after(at, phrase));
        let names = (body..self.len()).filter_map(|at| {
            // An index or a table can be named like one of the functions.
            let is_name = self.follows(at, &["KEY", "INDEX", "UNIQUE", "REFERENCES"]);
            let argument = after_any(at, ["NEXTVAL (", "LASTVAL (", "SETVAL ("]).filter(|_| !is_name);
            argument.or_else(|| after_any(at, ["REFERENCES", "WITH TABLE", "NEXT VALUE FOR"]))
        });
        names.filter_map(|at| self.table_name(at)).chain(self.like_source()).collect()
    }

    /// What qualifies columns from `body` on, outside the `names` of objects.
    fn qualifiers(&self, body: usize, names: &[Range<usize>]) -> Vec<Qualifier> {
        let starts = (body..self.len()).filter(|at| !self.follows(*at, &[".", "@"]));
        let qualifier = |at: usize| {
            if self.is(at + 1, ".") && self.is(at + 3, ".") && self.name(at + 2).is_some() {
                return self.table_name(at);
            }
            let is_locked = self.follows(at, &["OF"]);
            let table = self.name(at).filter(|_| is_locked || self.is(at + 1, "."))?.into_owned();
            Some(TypedName { schema: None, table, tokens: at..at + 1 })
        };
        starts
            .filter_map(qualifier)
            .filter(|found| !names.iter().any(|name| name.contains(&found.tokens.start)))
            .collect()
    }

    fn rename(&mut self, mention: &Mention, renaming: &Renaming<'_>) {
        // A routed name is always qualified, so that no common table expression can hide it.
        let default = if mention.source == mention.target { renaming.routed_default } else { "" };
        self.pin_name(&mention.typed, default, &mention.target);
    }

    /// Gives a view's source its old name as an alias, where the new one could change what a qualifier means.
    fn keep_exposed(&mut self, table: &mut Mention, qualifiers: &[Qualifier]) {
        let Range { start, end } = table.typed.tokens;
        let end = if self.is(end, "PARTITION") { self.step(end + 1) } else { end };
        let is_keyword = self.is_any(end, &AFTER_FROM) || self.is_any(end, &AFTER_TABLE);
        if let Some(alias) = self.name(self.skip(end, &["AS"])).filter(|_| !is_keyword) {
            (table.exposed, table.stays_exposed) = (alias.into_owned(), true);
            return;
        }
        let is_used = qualifiers.iter().any(|qualifier| qualifier.schema.is_none() && table.is_named_by(qualifier));
        let is_new_name = |at| self.name(at).is_some_and(|name| same_name(&name, &table.target.table));
        // `TABLE t` takes no alias.
        if !table.stays_exposed && !self.follows(start, &["TABLE"]) && (is_used || (0..self.len()).any(is_new_name)) {
            self.edit(end - 1, |last| format!("{last} AS {}", quote_identifier(&table.exposed)));
            table.stays_exposed = true;
        }
    }

    fn requalify(&mut self, qualifier: &Qualifier, tables: &[Mention]) -> Result<(), String> {
        // What a table's columns are qualified by downstream. The schema counts only where it is typed.
        let spelling = |table: &Mention| {
            let name = if table.stays_exposed { qualifier.table.as_str() } else { &table.target.table };
            TableName::new(qualifier.schema.as_ref().map_or("", |_| &table.target.schema), name)
        };
        let Some(meant) = tables.iter().find(|table| table.is_named_by(qualifier)) else { return Ok(()) };
        let routed = spelling(meant);
        let is_alike = |table: &Mention| {
            let exposed = if table.stays_exposed { table.exposed.as_str() } else { &table.target.table };
            same_name(exposed, &routed.table) && same_name(&spelling(table).schema, &routed.schema)
        };
        // Without knowing scopes, the qualifier is safe only if it fits the same tables as before.
        if tables.iter().any(|table| table.is_named_by(qualifier) != is_alike(table)) {
            return Err(format!("routing would make the qualifier {} ambiguous", quote_identifier(&qualifier.table)));
        }
        if qualifier.schema.as_ref().is_some_and(|typed| *typed != *routed.schema) {
            self.edit(qualifier.tokens.start, |_| quote_identifier(&routed.schema));
        }
        if qualifier.table != *routed.table {
            self.edit(qualifier.tokens.end - 1, |_| quote_identifier(&routed.table));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
