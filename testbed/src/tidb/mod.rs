//! TiDB's part of the stand-in: a catalog, DDL jobs and rows, stored in a [`Cluster`] as TiDB stores them.
//!
//! It runs no SQL. The caller says what a statement does, and checks constraints if it cares about them.

mod alter;
mod catalog;
mod ddl;
mod info;
mod job;
mod recorder;
mod rows;
mod system;
mod table;
mod types;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tiderace_common::sql::quote_identifier;
use tiderace_common::{KeyRange, TableId, Ts};
use tokio::sync::RwLock;

pub use self::alter::Action;
use self::catalog::Catalog;
pub use self::ddl::{Contents, Ddl};
pub use self::job::JobVersion;
use self::job::{Job, Run, Step};
pub(crate) use self::recorder::Recorder;
pub use self::rows::{Row, RowEncoding, Transaction};
use self::rows::{RowIds, Writer};
use self::system::JobTables;
pub use self::table::{
    Check, Column, DefaultValue, ForeignKey, Generated, HandleKind, Index, Partition, PartitionMethod, Partitioning,
    Table, TableName, View,
};
pub use self::types::{ColumnType, Kind};
use crate::cluster::{Cluster, Mutation};
use crate::encode::{InvalidValue, table_prefix};

/// Why a statement or transaction failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It does not fit the catalog or the rows that exist.
    #[error("{0}")]
    Refused(String),
    /// A value does not fit its column.
    #[error(transparent)]
    Value(#[from] InvalidValue),
    /// The cluster did not take a write.
    #[error(transparent)]
    Cluster(#[from] crate::cluster::Error),
}

/// The result of a statement or transaction.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Which of TiDB's formats get written. The default takes turns among those that a reader meets most.
#[derive(Clone, Debug)]
pub struct TidbOptions {
    /// Transactions take these in turn.
    pub row_encodings: Vec<RowEncoding>,
    /// Jobs take these in turn.
    pub job_versions: Vec<JobVersion>,
    /// One new physical table in this many gets a region of its own, and none if it is 0.
    pub split_every: usize,
}

impl Default for TidbOptions {
    fn default() -> Self {
        Self {
            row_encodings: vec![RowEncoding::V2, RowEncoding::V1, RowEncoding::HandleChecksum],
            job_versions: vec![JobVersion::V2, JobVersion::V1],
            split_every: 2,
        }
    }
}

/// The text of a DDL, as its job carries it.
#[derive(Clone, Debug)]
pub struct Statement {
    /// What the user typed.
    pub query: String,
    /// The session's SQL mode, in TiDB's bits.
    pub sql_mode: u64,
}

/// Under TiDB's default SQL mode.
impl From<&str> for Statement {
    fn from(query: &str) -> Self {
        Self { query: query.to_owned(), sql_mode: 0x55a0_0020 }
    }
}

/// A TiDB server on top of a cluster.
pub struct Tidb {
    cluster: Cluster,
    options: TidbOptions,
    /// Transactions share it and a DDL holds it alone, which is what TiDB's metadata lock achieves.
    catalog: RwLock<Catalog>,
    job_tables: JobTables,
    row_ids: Mutex<RowIds>,
    transactions: AtomicUsize,
    jobs: AtomicUsize,
    physical_tables: AtomicUsize,
}

impl Tidb {
    /// Writes the `mysql` database into an empty cluster. There is no other database, not even `test`.
    pub async fn bootstrap(cluster: Cluster, options: TidbOptions) -> Result<Self> {
        let mut catalog = Catalog::default();
        let job_tables = JobTables::create(&mut catalog, cluster.now())?;
        cluster.commit(catalog.publish().1).await?;
        Ok(Self {
            cluster,
            options,
            catalog: RwLock::new(catalog),
            job_tables,
            row_ids: Mutex::default(),
            transactions: AtomicUsize::new(0),
            jobs: AtomicUsize::new(0),
            physical_tables: AtomicUsize::new(0),
        })
    }

    /// The cluster underneath.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The default collation of a database, if it exists.
    pub async fn database_collation(&self, name: &str) -> Option<String> {
        Some(self.catalog.read().await.database(name).ok()?.collation.clone())
    }

    /// The current definition of a table or view.
    pub async fn table(&self, name: &TableName) -> Result<Arc<Table>> {
        self.catalog.read().await.table(name).cloned()
    }

    /// Commits a transaction and returns its commit ts. Concurrent transactions must touch different rows.
    pub async fn commit(&self, transaction: &Transaction) -> Result<Ts> {
        let catalog = self.catalog.read().await;
        let writes = self.encode(|writer| {
            transaction.changes.iter().try_for_each(|(name, before, after)| {
                let written = writer.change(catalog.table(name)?, before.as_ref(), after.as_ref());
                written.map_err(|error| Error::Refused(format!("in {name}: {error}")))
            })
        })?;
        if writes.is_empty() {
            return Ok(self.cluster.now());
        }
        Ok(self.cluster.commit_from(transaction.source, writes).await?)
    }

    /// Runs `CREATE DATABASE name`.
    pub async fn create_database(&self, name: &str) -> Result<Ts> {
        let ddl = Ddl::CreateDatabase { name: name.to_owned(), collation: "utf8mb4_bin".into() };
        self.execute(format!("CREATE DATABASE {}", quote_identifier(name)).as_str(), ddl).await
    }

    /// Runs an ALTER TABLE that rewrites no rows. `edit` makes the change to the definition.
    pub async fn alter_table(
        &self,
        statement: impl Into<Statement>,
        name: &TableName,
        action: Action,
        edit: impl FnOnce(&mut Table),
    ) -> Result<Ts> {
        let mut table = Arc::unwrap_or_clone(self.table(name).await?);
        edit(&mut table);
        let (name, actions, backfill) = (name.clone(), vec![action], Contents::new());
        self.execute(statement, Ddl::AlterTable { name, actions, table, backfill }).await
    }

    /// Runs one DDL job from the queue to history. Returns the DDL's ts: the commit ts of the step that is done.
    pub async fn execute(&self, statement: impl Into<Statement>, ddl: Ddl) -> Result<Ts> {
        let statement = statement.into();
        let mut catalog = self.catalog.write().await;
        let start = self.cluster.now();
        let plan = ddl::apply(&mut catalog, ddl, start)?;
        let id = catalog.next_id();
        let (schema_version, catalog_writes) = catalog.publish();
        let version = in_turn(&self.options.job_versions, &self.jobs).unwrap_or(JobVersion::V2);
        let statement = &statement;
        let mut run = Run { id, statement, version, start, schema_version, finished: Ts::ZERO };

        self.step(&plan.job, &run, Step::Queueing, Vec::new()).await?;
        self.step(&plan.job, &run, Step::Running, Vec::from_iter(plan.interim)).await?;
        for table in plan.added {
            let turn = self.physical_tables.fetch_add(1, Ordering::Relaxed);
            if turn.checked_rem(self.options.split_every) == Some(0) {
                self.cluster.split_at(table_prefix(table));
            }
        }
        plan.dropped.into_iter().for_each(|table| self.row_ids.lock().forget(table));
        if let Some((table, contents)) = plan.altered {
            self.row_ids.lock().follow(&table);
            self.backfill(&table, contents).await?;
        }
        let done = self.step(&plan.job, &run, Step::Done, catalog_writes).await?;
        run.finished = self.cluster.now();
        self.step(&plan.job, &run, Step::Synced, Vec::new()).await?;
        Ok(done)
    }

    async fn step(&self, job: &Job, run: &Run<'_>, step: Step, catalog_writes: Vec<Mutation>) -> Result<Ts> {
        let mut writes = self.encode(|writer| self.job_tables.record(writer, job, run, step))?;
        writes.extend(catalog_writes);
        Ok(self.cluster.commit(writes).await?)
    }

    async fn backfill(&self, table: &Table, contents: Contents) -> Result<()> {
        let physical_ids = table.physical_ids();
        for (partition, rows) in contents {
            let no_partition = || Error::Refused(format!("no partition at position {partition}"));
            let physical = *physical_ids.get(partition).ok_or_else(no_partition)?;
            let all = KeyRange::new(table_prefix(physical), table_prefix(TableId(physical.0 + 1)));
            let stale = self.cluster.scan(&all);
            self.row_ids.lock().forget(physical);
            let writes = self.encode(|writer| {
                stale.into_iter().for_each(|(key, _)| writer.delete(key.into()));
                let mut rows = rows.into_iter().map(|values| Row { partition, values });
                rows.try_for_each(|row| writer.change(table, None, Some(&row)))
            })?;
            if !writes.is_empty() {
                self.cluster.backfill(writes).await?;
            }
        }
        Ok(())
    }

    fn encode(&self, write: impl FnOnce(&mut Writer<'_>) -> Result<()>) -> Result<Vec<Mutation>> {
        let encoding = in_turn(&self.options.row_encodings, &self.transactions);
        let mut row_ids = self.row_ids.lock();
        let mut writer = Writer::new(&mut row_ids, encoding.unwrap_or(RowEncoding::V2));
        write(&mut writer)?;
        Ok(writer.finish())
    }
}

fn in_turn<T: Copy>(choices: &[T], turns: &AtomicUsize) -> Option<T> {
    let turn = turns.fetch_add(1, Ordering::Relaxed).checked_rem(choices.len())?;
    choices.get(turn).copied()
}

fn mutation(key: Vec<u8>, value: Option<Vec<u8>>) -> Mutation {
    Mutation { key: key.into(), value: value.map(Into::into) }
}
