//! The simplest tables, on a testbed in this process.

use anyhow::Result;
use tiderace_common::Ts;
use tiderace_testbed::unstable::tidb::{Column, Ddl, Table, TableName, Tidb};

/// Creates `table (id INT PRIMARY KEY)`.
pub(super) async fn create_keyed(tidb: &Tidb, database: &str, table: &str) -> Result<Ts> {
    let definition = Table::new(vec![Column::new("id", "int")?]).with_primary_key(&["id"]);
    let text = format!("CREATE TABLE `{table}` (id INT PRIMARY KEY)");
    Ok(tidb.execute(text.as_str(), Ddl::CreateTable(TableName::new(database, table), definition)).await?)
}

/// Creates `table (id INT)`, in which a row that is written twice shows.
pub(super) async fn create_keyless(tidb: &Tidb, database: &str, table: &str) -> Result<Ts> {
    let ddl = Ddl::CreateTable(TableName::new(database, table), Table::new(vec![Column::new("id", "int")?]));
    Ok(tidb.execute(format!("CREATE TABLE `{table}` (id INT)").as_str(), ddl).await?)
}
