//! Finds the parts of a statement, so that a column named like a keyword is not taken for one.

use std::ops::Range;

use super::statement::{Statement, TypedName};

const INDEX_WORDS: [&str; 7] = ["CONSTRAINT", "PRIMARY", "UNIQUE", "KEY", "INDEX", "FULLTEXT", "SPATIAL"];

/// A run of tokens with one role.
pub(super) enum Part {
    /// A column's definition, after its name.
    Column(Range<usize>),
    /// The definition of an index or a constraint, from its first keyword.
    Index(Range<usize>),
    /// Options of a table or a schema, or partitions with theirs.
    Options(Range<usize>),
}

#[derive(Default)]
pub(super) struct Outline {
    pub(super) parts: Vec<Part>,
    /// The comma-separated options or alterations that end the statement.
    pub(super) list: Vec<Range<usize>>,
}

impl Statement<'_> {
    /// The table or view that the statement acts on.
    pub(crate) fn target(&self) -> Option<TypedName> {
        let object = self.object_keyword()?;
        if self.is(object, "INDEX") {
            return self.table_name(self.find(object..self.len(), "ON")? + 1);
        }
        if self.is_any(object, &["DATABASE", "SCHEMA"]) {
            return None;
        }
        self.table_name(self.skip(object + 1, &["IF NOT EXISTS", "IF EXISTS"]))
    }

    /// The word that says what sort of object the statement acts on.
    pub(super) fn object_keyword(&self) -> Option<usize> {
        if self.is(0, "TRUNCATE") {
            return Some(usize::from(self.is(1, "TABLE")));
        }
        let objects = ["TABLE", "TABLES", "VIEW", "INDEX", "DATABASE", "SCHEMA"];
        // A view's definer can be spelt like any of them.
        (1..self.len()).find(|at| self.is_any(*at, &objects) && !self.follows(*at, &["=", "@"]))
    }

    pub(super) fn outline(&self) -> Outline {
        let mut outline = Outline::default();
        let Some(object) = self.object_keyword() else { return outline };
        let end = self.len();
        let body = self.target().map_or(end, |target| target.tokens.end);
        if self.is_any(object, &["DATABASE", "SCHEMA"]) {
            outline.parts.push(Part::Options(object + 1..end));
        } else if self.is(0, "CREATE") && self.is(object, "INDEX") {
            outline.parts.push(Part::Index(1..end));
        } else if self.is(0, "CREATE") && self.is(object, "TABLE") && self.is(body, "(") {
            outline.parts.extend(self.group_items(body).into_iter().map(|item| self.definition(item)));
            outline.list = self.items(self.step(body)..end);
            outline.parts.extend(outline.list.iter().cloned().map(Part::Options));
        } else if self.is(0, "ALTER") && self.is(object, "TABLE") {
            outline.list = self.items(body..end);
            outline.parts.extend(outline.list.iter().flat_map(|item| self.alteration(item.clone())));
        }
        outline
    }

    fn definition(&self, item: Range<usize>) -> Part {
        let start = item.start;
        // These two are not reserved, so they can also name a column.
        let is_columnar = self.is_any(start, &["VECTOR", "COLUMNAR"]) && self.is(start + 1, "INDEX");
        if self.is_any(start, &INDEX_WORDS) || is_columnar {
            Part::Index(item)
        } else {
            Part::Column(start + 1..item.end)
        }
    }

    fn alteration(&self, item: Range<usize>) -> Vec<Part> {
        let Range { start, end } = item;
        let subject = self.skip(start + 1, &["COLUMN", "IF NOT EXISTS", "IF EXISTS"]);
        if self.is(start, "ADD") && self.is(subject, "(") {
            self.group_items(subject).into_iter().map(|item| self.definition(item)).collect()
        } else if self.is_any(start, &["ADD", "MODIFY"]) && !self.is(subject, "PARTITION") {
            vec![self.definition(subject..end)]
        } else if self.is(start, "CHANGE") {
            vec![Part::Column(subject + 2..end)]
        } else if self.is_any(start, &["DROP", "RENAME", "ALTER"]) {
            Vec::new()
        } else {
            vec![Part::Options(item)]
        }
    }
}
