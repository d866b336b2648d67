//! What TiDB would write, for a caller that delivers the writes itself.

use tiderace_common::{SchemaId, TableId, Ts};

use super::catalog::{Catalog, table_key};
use super::info::{self, State};
use super::job::{Run, Step};
use super::rows::{RowIds, Writer};
use super::system::JobTables;
use super::{Ddl, JobVersion, Result, RowEncoding, Table, TableName, ddl};
use crate::cluster::Mutation;

pub(crate) struct Recorder {
    catalog: Catalog,
    job_tables: JobTables,
    /// The only time that documents know.
    ts: Ts,
}

impl Recorder {
    pub(crate) fn new(ts: Ts) -> Result<Self> {
        let mut catalog = Catalog::default();
        let job_tables = JobTables::create(&mut catalog, ts)?;
        Ok(Self { catalog, job_tables, ts })
    }

    pub(crate) fn table_key(database: SchemaId, table: TableId) -> Vec<u8> {
        table_key(database, table)
    }

    /// What the meta key of `table` would hold.
    pub(crate) fn document(&mut self, name: &str, mut table: Table) -> String {
        self.catalog.assign_ids(&mut table);
        info::table(name, &table, State::Public, self.ts).get().to_owned()
    }

    /// Adds a database without a job.
    pub(crate) fn add_database(&mut self, name: &str, id: SchemaId) {
        self.catalog.put_database(name, id, "utf8mb4_bin");
    }

    /// Adds a table without a job, and returns it with its ids.
    pub(crate) fn add_table(&mut self, name: &TableName, mut table: Table) -> Result<Table> {
        self.catalog.assign_ids(&mut table);
        self.catalog.put_table(name, table.clone(), self.ts).map(|_| table)
    }

    /// The writes to meta keys since the last call or job.
    pub(crate) fn publish(&mut self) -> Vec<Mutation> {
        self.catalog.publish().1
    }

    /// Runs a job, and returns the write to its row in the job table at each step.
    pub(crate) fn execute(&mut self, query: &str, ddl: Ddl) -> Result<Vec<Mutation>> {
        let job = ddl::apply(&mut self.catalog, ddl, self.ts)?.job;
        let (id, (schema_version, _)) = (self.catalog.next_id(), self.catalog.publish());
        let (statement, version) = (&query.into(), JobVersion::V2);
        let run = Run { id, statement, version, start: self.ts, schema_version, finished: Ts::ZERO };
        let mut writes = Vec::new();
        for step in [Step::Queueing, Step::Running, Step::Done, Step::Synced] {
            let mut row_ids = RowIds::default();
            let mut writer = Writer::new(&mut row_ids, RowEncoding::V2);
            self.job_tables.record(&mut writer, &job, &run, step)?;
            // The history table has the lower id, so the job table's key comes last.
            writes.extend(writer.finish().pop());
        }
        Ok(writes)
    }
}
