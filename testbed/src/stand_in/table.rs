//! A table as its user describes it.

use tiderace_common::sql::quote_identifier;
use tiderace_common::{Error, Result};

use super::column::Declared;
use crate::tidb::{self, Column, TableName};

/// A table's name, and the definition that [`Testbed::create_table`](crate::Testbed::create_table) gives it.
///
/// Every other call uses only the name, so one value serves through all of the table's DDL.
#[derive(Clone, Debug)]
#[must_use]
pub struct Table {
    pub(super) name: TableName,
    /// Names and types.
    columns: Vec<(String, String)>,
    primary_key: Vec<String>,
}

impl Table {
    /// A table with no columns yet.
    pub fn new(database: impl Into<String>, name: impl Into<String>) -> Self {
        Self { name: TableName::new(database, name), columns: Vec::new(), primary_key: Vec::new() }
    }

    /// Adds a column, which can be NULL unless it is in the primary key. Text is `utf8mb4_bin`.
    ///
    /// The type is spelt as MySQL shows it, such as `bigint unsigned`, `decimal(8,2)` or `enum('new','paid')`.
    /// Aliases such as `boolean`, and other attributes than `unsigned`, are refused when the table is created.
    pub fn with_column(mut self, name: impl Into<String>, column_type: impl Into<String>) -> Self {
        self.columns.push((name.into(), column_type.into()));
        self
    }

    /// Makes these columns the clustered primary key. By default, a changefeed refuses a table without one.
    pub fn with_primary_key(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { primary_key: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// The CREATE statement, and what it creates.
    pub(super) fn definition(&self) -> Result<(String, tidb::Table)> {
        let (mut table, mut clauses) = (tidb::Table::new(Vec::new()), Vec::new());
        for (name, column_type) in &self.columns {
            check_free(&table.columns, name)?;
            let Declared { column, sql } = Declared::new(name, column_type)?;
            table.columns.push(column);
            clauses.push(sql);
        }
        if clauses.is_empty() {
            return Err(Error::invalid("a table needs a column"));
        }
        let key: Vec<_> = self.primary_key.iter().map(String::as_str).collect();
        if table.columns.iter().filter(|column| key.contains(&&*column.name)).count() != key.len() {
            return Err(Error::invalid(format_args!("the primary key {key:?} repeats a column, or names none")));
        }
        if !key.is_empty() {
            table = table.with_primary_key(&key);
            let key: Vec<_> = key.into_iter().map(quote_identifier).collect();
            clauses.push(format!("PRIMARY KEY ({}) /*T![clustered_index] CLUSTERED */", key.join(", ")));
        }
        Ok((format!("CREATE TABLE {} ({})", self.name, clauses.join(", ")), table))
    }
}

pub(super) fn check_free(columns: &[Column], name: &str) -> Result<()> {
    match columns.iter().any(|column| column.name.to_lowercase() == name.to_lowercase()) {
        true => Err(Error::invalid(format_args!("column {name:?} exists"))),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statement_says_what_the_definition_has() {
        let table = Table::new("my shop", "a`b").with_column("sku", "varchar(8)").with_column("n", "int");
        let (statement, definition) = table.with_primary_key(["n", "sku"]).definition().unwrap();
        assert_eq!(
            statement,
            "CREATE TABLE `my shop`.`a``b` (`sku` varchar(8), `n` int, \
             PRIMARY KEY (`n`, `sku`) /*T![clustered_index] CLUSTERED */)"
        );
        assert_eq!(definition.primary_key().unwrap().columns, [("n".into(), None), ("sku".into(), None)]);
    }
}
