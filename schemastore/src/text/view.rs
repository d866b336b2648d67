//! The tables that a view selects from.

use std::ops::Range;

use tiderace_common::sql::{SqlMode, quote_identifier};

use super::names::same_name;
use super::statement::{Statement, TypedName};

pub(super) const AFTER_FROM: [&str; 10] =
    ["WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "UNION", "EXCEPT", "INTERSECT", "SELECT"];

/// Where a scan stands within one pair of parentheses.
#[derive(Clone, Copy, Default)]
struct Level {
    /// Tells the `FROM` of a query from that of `EXTRACT` or `TRIM`.
    in_query: bool,
    in_from: bool,
}

impl Statement<'_> {
    /// Qualifies the tables that the upstream found outside the view's `schema`. `stored` is TiDB's own rendering of
    /// the view's query, in which every table is qualified and no common table expression is.
    pub(crate) fn qualify_view_sources(&mut self, schema: &str, stored: &str) {
        let mut resolved = Self::stored_view_sources(stored);
        let (qualified, bare): (Vec<_>, Vec<_>) = self.sources().into_iter().partition(|name| name.schema.is_some());
        for typed in &qualified {
            let fits = |name: &TypedName| name.schema.as_ref().is_some_and(|schema| typed.fits(schema, &name.table));
            if let Some(at) = resolved.iter().position(fits) {
                resolved.remove(at);
            }
        }
        for typed in bare {
            let Some(at) = resolved.iter().position(|name| same_name(&name.table, &typed.table)) else {
                continue;
            };
            if let Some(found) = resolved.remove(at).schema.filter(|found| !same_name(found, schema)) {
                self.edit(typed.tokens.start, |table| format!("{}.{table}", quote_identifier(&found)));
            }
        }
    }

    /// The tables in TiDB's own rendering of a view's query.
    pub(crate) fn stored_view_sources(stored: &str) -> Vec<TypedName> {
        Statement::split(stored, SqlMode::default()).iter().flat_map(Statement::sources).collect()
    }

    /// The tables and views that a query names, in order.
    pub(super) fn sources(&self) -> Vec<TypedName> {
        let mut sources = Vec::new();
        let (mut level, mut outer) = (Level::default(), Vec::new());
        let mut table_is_next = false;
        for at in 0..self.len() {
            let expected = std::mem::take(&mut table_is_next);
            // `USE INDEX FOR JOIN` and `FOR ORDER BY` are hints.
            if self.follows(at, &["FOR"]) {
                level.in_from &= !self.is_any(at, &["UPDATE", "SHARE"]);
                continue;
            }
            if self.is(at + 1, ".") {
                sources.extend(self.table_name(at).filter(|_| expected));
            } else if self.is(at, "(") {
                outer.push(std::mem::replace(&mut level, Level { in_query: false, in_from: expected }));
                table_is_next = expected;
            } else if self.is(at, ")") {
                level = outer.pop().unwrap_or_default();
            } else if self.is_any(at, &AFTER_FROM) || self.is_any(at, &["WITH", "VALUES"]) {
                level = Level { in_query: true, in_from: false };
            } else if self.is(at, "FROM") && level.in_query && !self.is_window_direction(at + 1) {
                level.in_from = true;
                table_is_next = true;
            } else if self.is(at, "TABLE") || level.in_from && self.is_any(at, &[",", "JOIN", "STRAIGHT_JOIN"]) {
                table_is_next = true;
            } else if self.is_any(at, &["{", "LATERAL"]) || self.is(at, "OJ") && self.follows(at, &["{"]) {
                table_is_next = expected;
            } else if expected && !self.is(at, "DUAL") && !self.is(at + 1, "(") {
                sources.extend(self.table_name(at));
            }
        }
        let expressions = self.common_table_expressions();
        sources.retain(|typed| {
            let hides = |(name, scope): &(String, Range<usize>)| {
                scope.contains(&typed.tokens.start) && same_name(name, &typed.table)
            };
            typed.schema.is_some() || !expressions.iter().any(hides)
        });
        sources
    }

    /// As in `NTH_VALUE(a, 2) FROM FIRST OVER w`.
    fn is_window_direction(&self, at: usize) -> bool {
        self.is_any(at, &["FIRST", "LAST"]) && (self.is(at + 1, "OVER") || self.is(at + 2, "NULLS"))
    }

    /// The name of each, and the tokens for which it hides a table of that name.
    fn common_table_expressions(&self) -> Vec<(String, Range<usize>)> {
        let mut found = Vec::new();
        for with in (0..self.len()).filter(|at| self.is(*at, "WITH")) {
            let (is_recursive, end) = (self.is(with + 1, "RECURSIVE"), self.group_end(with));
            let mut at = self.skip(with + 1, &["RECURSIVE"]);
            while let Some(name) = self.name(at) {
                let columns_end = if self.is(at + 1, "(") { self.step(at + 1) } else { at + 1 };
                let Some(body) = self.after(columns_end, "AS") else { break };
                let body_end = self.step(body);
                found.push((name.into_owned(), if is_recursive { body..end } else { body_end..end }));
                let Some(next) = self.after(body_end, ",") else { break };
                at = next;
            }
        }
        found
    }
}
