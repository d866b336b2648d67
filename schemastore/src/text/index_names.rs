//! Names for unnamed indexes. The downstream could choose others, and later statements use the upstream's.

use std::ops::Range;

use tiderace_common::sql::quote_identifier;

use super::names::same_name;
use super::outline::Part;
use super::statement::Statement;

/// An index, other than the primary key, that a job created.
pub(crate) struct NewIndex<'a> {
    pub(crate) name: &'a str,
    pub(crate) unique: bool,
    /// `None` stands for an expression.
    pub(crate) columns: Vec<Option<&'a str>>,
}

struct IndexClause {
    name: Option<String>,
    /// The token that a name would follow.
    before_name: usize,
    unique: bool,
    columns: Vec<Option<String>>,
}

impl Statement<'_> {
    /// Gives each unnamed index the name of the first of `created` that has its shape and is not taken.
    pub(crate) fn name_indexes(&mut self, mut created: Vec<NewIndex<'_>>) {
        let clauses = self.outline().parts.into_iter().filter_map(|part| match part {
            Part::Index(range) => self.index_clause(range),
            Part::Column(_) | Part::Options(_) => None,
        });
        let clauses: Vec<_> = clauses.collect();
        for name in clauses.iter().filter_map(|clause| clause.name.as_ref()) {
            created.retain(|index| !same_name(index.name, name));
        }
        for clause in clauses.iter().filter(|clause| clause.name.is_none()) {
            if let Some(at) = created.iter().position(|index| clause.describes(index)) {
                let name = quote_identifier(created.remove(at).name);
                self.edit(clause.before_name, |keyword| format!("{keyword} {name}"));
            }
        }
    }

    fn index_clause(&self, range: Range<usize>) -> Option<IndexClause> {
        let kinds = ["PRIMARY", "FOREIGN", "CHECK", "UNIQUE", "KEY", "INDEX", "FULLTEXT", "SPATIAL"];
        let mut start = self.skip(range.start, &["CONSTRAINT"]);
        let mut symbol = None;
        if start > range.start && !self.is_any(start, &kinds) {
            symbol = self.name(start);
            start += 1;
        }
        if self.is_any(start, &["PRIMARY", "FOREIGN", "CHECK"]) {
            return None;
        }
        let has_modifier = !self.is_any(start, &["KEY", "INDEX"]);
        let at = self.skip(start + usize::from(has_modifier), &["KEY", "INDEX", "IF NOT EXISTS"]);
        let name = if self.is(at, "USING") { None } else { self.name(at) };
        let columns = self.group_items(self.find(at..range.end, "(")?);
        Some(IndexClause {
            name: name.or(symbol).map(Into::into),
            before_name: at.checked_sub(1)?,
            unique: self.is(start, "UNIQUE"),
            columns: columns.into_iter().map(|column| self.name(column.start).map(Into::into)).collect(),
        })
    }
}

impl IndexClause {
    fn describes(&self, index: &NewIndex<'_>) -> bool {
        let same = |(typed, actual): (&Option<String>, &Option<&str>)| match (typed, actual) {
            (Some(typed), Some(actual)) => same_name(typed, actual),
            (typed, actual) => typed.is_none() && actual.is_none(),
        };
        self.unique == index.unique
            && self.columns.len() == index.columns.len()
            && self.columns.iter().zip(&index.columns).all(same)
    }
}
