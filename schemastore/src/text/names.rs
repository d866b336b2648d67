//! The names of tables and partitions in a statement.

use tiderace_common::schema::TableName;
use tiderace_common::sql::quote_identifier;

use super::statement::{Statement, TypedName};

/// Whether TiDB takes two names for the same.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

impl TypedName {
    /// Whether it can stand for `schema.table`.
    pub(crate) fn fits(&self, schema: &str, table: &str) -> bool {
        same_name(&self.table, table) && self.schema.as_ref().is_none_or(|typed| same_name(typed, schema))
    }
}

impl Statement<'_> {
    /// Makes `typed` mean `name` under the default database `default`, also on a server where case matters.
    pub(crate) fn pin_name(&mut self, typed: &TypedName, default: &str, name: &TableName) {
        if typed.table == *name.table && typed.schema.as_deref().unwrap_or(default) == &*name.schema {
            return;
        }
        if typed.schema.is_some() {
            self.edit(typed.tokens.start, |_| quote_identifier(&name.schema));
            self.edit(typed.tokens.end - 1, |_| quote_identifier(&name.table));
        } else {
            self.edit(typed.tokens.start, |_| name.to_string());
        }
    }

    /// The source of `CREATE TABLE ... LIKE`.
    pub(crate) fn like_source(&self) -> Option<TypedName> {
        self.table_name(self.after(self.skip(self.target()?.tokens.end, &["("]), "LIKE")?)
    }

    /// The old and the new name of each pair in `RENAME TABLE` or `ALTER TABLE ... RENAME`.
    pub(crate) fn renamed_pairs(&self) -> Option<Vec<(TypedName, TypedName)>> {
        let target = self.target()?;
        if self.is(0, "ALTER") {
            let rename = self.find(target.tokens.end..self.len(), "RENAME")?;
            return Some(vec![(target, self.table_name(self.skip(rename + 1, &["TO", "AS", "="]))?)]);
        }
        let pairs = self.items(target.tokens.start..self.len()).into_iter().map(|pair| {
            let old = self.table_name(pair.start)?;
            let new = self.table_name(self.after(old.tokens.end, "TO")?)?;
            Some((old, new))
        });
        pairs.collect()
    }

    /// The plain table of `EXCHANGE PARTITION`.
    pub(crate) fn exchanged_table(&self) -> Option<TypedName> {
        self.table_name(self.find(0..self.len(), "WITH TABLE")? + 2)
    }

    /// Whether `phrase`, keywords separated by spaces, occurs outside parentheses, strings and names.
    pub(crate) fn says(&self, phrase: &str) -> bool {
        self.find(0..self.len(), phrase).is_some()
    }
}
