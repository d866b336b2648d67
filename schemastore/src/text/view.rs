//! The tables that a view selects from.

use tiderace_common::sql::{SqlMode, quote_identifier};

use super::names::same_name;
use super::statement::{Statement, TypedName};

const AFTER_FROM: [&str; 10] =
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
        let mut resolved: Vec<_> =
            Statement::split(stored, SqlMode::default()).iter().flat_map(Statement::sources).collect();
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

    /// The names in the position of a table, in order.
    fn sources(&self) -> Vec<TypedName> {
        let mut sources = Vec::new();
        let (mut level, mut outer) = (Level::default(), Vec::new());
        let mut table_is_next = false;
        for at in 0..self.len() {
            let expected = std::mem::take(&mut table_is_next);
            // `USE INDEX FOR JOIN` and `FOR ORDER BY` are hints.
            if self.follows(at, &["FOR"]) {
                continue;
            }
            if self.is(at, "(") {
                outer.push(std::mem::replace(&mut level, Level { in_query: false, in_from: expected }));
                table_is_next = expected;
            } else if self.is(at, ")") {
                level = outer.pop().unwrap_or_default();
            } else if self.is_any(at, &AFTER_FROM) || self.is(at, "WITH") {
                level = Level { in_query: true, in_from: false };
            } else if self.is(at, "FROM") && level.in_query {
                level.in_from = true;
                table_is_next = true;
            } else if self.is(at, "TABLE") || level.in_from && self.is_any(at, &[",", "JOIN", "STRAIGHT_JOIN"]) {
                table_is_next = true;
            } else if expected {
                sources.extend(self.table_name(at));
            }
        }
        sources
    }
}
