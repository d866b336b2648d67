//! What the crate offers: a [`Cluster`] with a [`Tidb`] on it, behind an interface that can stay as it is.

mod column;
mod options;
mod table;
mod transaction;

use std::fmt;

use tiderace_common::sql::quote_identifier;
use tiderace_common::{Error, Result, Span, TableId, Ts};

use self::column::Declared;
pub use self::options::Options;
pub use self::table::Table;
pub use self::transaction::{Transaction, Value};
use crate::cluster::{self, Cluster};
use crate::tidb::{self, Action, Ddl, Tidb, TidbOptions};
use crate::workload;

/// A running stand-in for a TiDB cluster. Its servers stop when it is dropped.
///
/// Each write returns its commit ts, and a change feed that is resolved up to that ts has delivered it. A write that
/// does not fit the tables fails with [`Invalid`](tiderace_common::ErrorKind::Invalid). Transactions may run at the
/// same time if they touch different rows. A table's DDL must not overlap with another write to that table.
pub struct Testbed(Tidb);

impl Testbed {
    /// Starts PD and the stores on the current tokio runtime. The cluster has only TiDB's own `mysql` database.
    pub async fn start(options: Options) -> Result<Self> {
        let started = async { Tidb::bootstrap(Cluster::start(options.0).await?, TidbOptions::default()).await };
        started.await.map(Self).map_err(failure)
    }

    /// What a client connects to, such as `http://127.0.0.1:41234`.
    pub fn pd_url(&self) -> String {
        self.0.cluster().pd_url()
    }

    /// A fresh timestamp from PD, above that of every write that has returned.
    pub fn now(&self) -> Ts {
        self.0.cluster().now()
    }

    /// Runs `CREATE TABLE`, after `CREATE DATABASE` if the table is the first in its database.
    pub async fn create_table(&self, table: &Table) -> Result<Ts> {
        let (statement, definition) = table.definition().map_err(|error| error.context(&table.name))?;
        // Trying first leaves no gap in which another call could create it.
        if let Err(error) = self.0.create_database(&table.name.database).await
            && self.0.database_collation(&table.name.database).await.is_none()
        {
            return Err(failure(error));
        }
        self.execute(statement, Ddl::CreateTable(table.name.clone(), definition)).await
    }

    /// Adds a last column, which is NULL in the rows that exist. Its type is as in [`Table::with_column`].
    pub async fn add_column(&self, table: &Table, name: &str, column_type: &str) -> Result<Ts> {
        let Declared { column, sql } = Declared::new(name, column_type)?;
        table::check_free(&self.0.table(&table.name).await.map_err(failure)?.columns, name)?;
        let statement = format!("ALTER TABLE {} ADD COLUMN {sql}", table.name);
        let add = |table: &mut tidb::Table| table.columns.push(column);
        self.0.alter_table(&*statement, &table.name, Action::AddColumn, add).await.map_err(failure)
    }

    /// Drops a column that is neither in the primary key nor the only one.
    pub async fn drop_column(&self, table: &Table, name: &str) -> Result<Ts> {
        let current = self.0.table(&table.name).await.map_err(failure)?;
        let is_in_key = current.primary_key().is_some_and(|key| key.columns.iter().any(|(column, _)| column == name));
        if current.column(name).is_none() || is_in_key || current.columns.len() == 1 {
            return Err(Error::invalid(format_args!("{} has no column {name:?} that can be dropped", table.name)));
        }
        let statement = format!("ALTER TABLE {} DROP COLUMN {}", table.name, quote_identifier(name));
        let remove = |table: &mut tidb::Table| table.columns.retain(|column| column.name != name);
        self.0.alter_table(&*statement, &table.name, Action::DropColumn, remove).await.map_err(failure)
    }

    /// Runs `TRUNCATE TABLE`, which gives the table a new id.
    pub async fn truncate_table(&self, table: &Table) -> Result<Ts> {
        self.execute(format!("TRUNCATE TABLE {}", table.name), Ddl::TruncateTable(table.name.clone())).await
    }

    /// Runs `DROP TABLE`.
    pub async fn drop_table(&self, table: &Table) -> Result<Ts> {
        self.execute(format!("DROP TABLE {}", table.name), Ddl::DropTable(table.name.clone())).await
    }

    /// Commits the changes together, under the tables' current columns.
    pub async fn commit(&self, transaction: &Transaction) -> Result<Ts> {
        self.0.commit(&transaction.typed(&self.0).await?).await.map_err(failure)
    }

    /// The id that the table's rows are stored under, which makes a [`Span`].
    pub async fn table_id(&self, table: &Table) -> Result<TableId> {
        Ok(self.0.table(&table.name).await.map_err(failure)?.id)
    }

    /// The number of rows that the table has now.
    pub async fn count_rows(&self, table: &Table) -> Result<usize> {
        Ok(self.0.cluster().scan(&Span::whole(self.table_id(table).await?).range()).len())
    }

    /// Runs the small shop of `cdc playground`: a few transactions a second, and a DDL now and then.
    ///
    /// It creates the database `shop`, which must not exist. Once `stop` completes, it ends between two transactions.
    pub async fn run_workload(&self, stop: impl Future<Output = ()>) -> Result<()> {
        workload::run(&self.0, stop).await.map_err(failure)
    }

    /// Stops the servers, and waits until their ports are closed.
    pub async fn shutdown(&self) {
        self.0.cluster().shutdown().await;
    }

    async fn execute(&self, statement: String, ddl: Ddl) -> Result<Ts> {
        self.0.execute(&*statement, ddl).await.map_err(failure)
    }
}

impl fmt::Debug for Testbed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Testbed").field("pd_url", &self.pd_url()).finish_non_exhaustive()
    }
}

fn failure(error: tidb::Error) -> Error {
    match error {
        tidb::Error::Cluster(cluster::Error::Listen { addr, source }) => {
            Error::unavailable(format_args!("cannot listen on {addr}: {source}"))
        }
        tidb::Error::Cluster(cluster::Error::Conflict { .. } | cluster::Error::Refused(_)) => Error::unavailable(error),
        _ => Error::invalid(error),
    }
}
