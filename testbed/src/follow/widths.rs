//! The display widths of integers, which TiDB keeps and MySQL forgets, and the dimensions of vectors, which MySQL
//! makes up where none is given.

use tiderace_common::sql::{SqlMode, Token, tokenize};

use crate::tidb::{Column, Kind, Table};

const TYPES: [&str; 7] = ["TINYINT", "SMALLINT", "MEDIUMINT", "INT", "INTEGER", "BIGINT", "VECTOR"];

/// The columns of those types that a statement defines, in lower case, each with its width if it gives one.
pub(super) struct Widths(Vec<(String, Option<i64>)>);

impl Widths {
    pub(super) fn declared_in(text: &str, mode: SqlMode) -> Self {
        let tokens: Vec<_> = tokenize(text, mode).filter(|token| !token.is_trivia()).collect();
        let declaration = |tokens: &[Token<'_>]| {
            let [name, kind, rest @ ..] = tokens else { return None };
            let name = name.identifier().filter(|_| TYPES.iter().any(|name| kind.is_keyword(name)))?;
            let width = match rest {
                [bracket, width, ..] if bracket.is_symbol('(') => width.text.parse().ok(),
                _ => None,
            };
            Some((name.to_lowercase(), width))
        };
        Self((0..tokens.len()).filter_map(|at| declaration(&tokens[at..])).collect())
    }

    /// A column that the statement does not define keeps the width of the one that `former` finds for its name.
    pub(super) fn apply<'a>(&self, table: &mut Table, former: impl Fn(&str) -> Option<&'a Column>) {
        let has_width = |kind: Kind| kind.integer_bytes().is_some() || kind == Kind::Vector;
        for column in table.columns.iter_mut().filter(|column| has_width(column.column_type.kind)) {
            let (name, of) = (column.name.to_lowercase(), &mut column.column_type);
            let width = match self.0.iter().rfind(|(declared, _)| *declared == name) {
                Some((_, None)) if of.kind == Kind::Vector => Some(-1),
                Some((_, width)) => *width,
                None => {
                    former(&name).map(|old| &old.column_type).filter(|old| old.kind == of.kind).map(|old| old.length)
                }
            };
            of.length = width.unwrap_or(of.length);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn width_comes_from_the_statement_or_stays() {
        let table = |of| Table::new(["a", "b", "c"].map(|name| Column::new(name, of).unwrap()).into());
        let (old, mut new) = (table("int(7)"), table("int"));
        let text = "ALTER TABLE t MODIFY `A` integer (5) COMMENT 'c int(2)', MODIFY b INT";
        Widths::declared_in(text, SqlMode::default()).apply(&mut new, |name| old.column(name));
        assert_eq!(new.columns.iter().map(|column| column.column_type.length).collect::<Vec<_>>(), [5, 11, 7]);
    }
}
