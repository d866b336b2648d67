//! The `mysql` database, and the rows that record a job in it.

use tiderace_common::{SchemaId, TableId, Ts};

use super::catalog::Catalog;
use super::job::{Job, Run, Step};
use super::rows::Writer;
use super::{Column, Result, Row, Table, TableName, info};
use crate::encode::{Datum, Time, TimeKind};

const JOB_TABLE: TableId = TableId((1 << 48) - 2);
const HISTORY_TABLE: TableId = TableId((1 << 48) - 4);

/// The tables that jobs are filed in.
#[derive(Debug)]
pub(super) struct JobTables {
    jobs: Table,
    history: Table,
}

impl JobTables {
    /// Adds them to the catalog.
    pub(super) fn create(catalog: &mut Catalog, ts: Ts) -> Result<Self> {
        let id = SchemaId(catalog.next_id());
        catalog.put_database("mysql", id, "utf8mb4_bin");
        let mut create = |name: &str, id, columns: [(&str, &str); 7]| -> Result<Table> {
            let columns = columns.into_iter().map(|(name, of)| Column::new(name, of));
            let table = Table::new(columns.collect::<Result<_>>()?).with_primary_key(&["job_id"]);
            let mut table = Table { id, ..table };
            catalog.assign_ids(&mut table);
            catalog.put_table(&TableName::new("mysql", name), table.clone(), ts)?;
            Ok(table)
        };
        let jobs = [
            ("job_id", "bigint"),
            ("reorg", "int"),
            ("schema_ids", "mediumtext"),
            ("table_ids", "mediumtext"),
            ("job_meta", "longblob"),
            ("type", "int"),
            ("processing", "int"),
        ];
        let history = [
            ("job_id", "bigint"),
            ("job_meta", "longblob"),
            ("db_name", "char(64)"),
            ("table_name", "char(64)"),
            ("schema_ids", "mediumtext"),
            ("table_ids", "mediumtext"),
            ("create_time", "datetime"),
        ];
        Ok(Self {
            jobs: create("tidb_ddl_job", JOB_TABLE, jobs)?,
            history: create("tidb_ddl_history", HISTORY_TABLE, history)?,
        })
    }

    /// Writes the job's row for `step`. The last step moves it to history.
    pub(super) fn record(&self, writer: &mut Writer<'_>, job: &Job, run: &Run<'_>, step: Step) -> Result<()> {
        let meta = Datum::Bytes(info::stored(&job.render(run, step)));
        let [schema, table] = [job.schema_id.0, job.table_id.0].map(|id| Datum::from(id.to_string().as_str()));
        let row = Row::from(vec![
            run.id.into(),
            0.into(),
            schema.clone(),
            table.clone(),
            meta.clone(),
            i64::from(job.operation.action).into(),
            i64::from(step != Step::Queueing).into(),
        ]);
        if step != Step::Synced {
            return writer.change(&self.jobs, None, Some(&row));
        }
        writer.change(&self.jobs, Some(&row), None)?;
        let started = jiff::Timestamp::from_millisecond(run.start.physical_ms() as i64);
        let started = started.unwrap_or_default().strftime("%F %T").to_string();
        let row = Row::from(vec![
            run.id.into(),
            meta,
            job.name.database.to_lowercase().as_str().into(),
            job.name.table.to_lowercase().as_str().into(),
            schema,
            table,
            Datum::Time(Time::parse(TimeKind::DateTime, &started, 0)?),
        ]);
        writer.change(&self.history, None, Some(&row))
    }
}
