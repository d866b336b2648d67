//! A DDL job, as it appears in the job table and the history table.

use serde::Serialize;
use tiderace_common::{SchemaId, TableId, Ts};

use super::info::{Document, State, document, list, object};
use super::{Statement, TableName};

/// The layout of a job's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobVersion {
    /// An array.
    V1 = 1,
    /// An object, from TiDB v8.4.
    V2 = 2,
}

/// The steps that a job's row goes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Queueing = 8,
    Running = 1,
    Done = 4,
    /// Only in history.
    Synced = 6,
}

/// An action's number with its arguments in both layouts, as they stand once it is done.
#[derive(Debug)]
pub(super) struct Operation {
    pub action: u8,
    array: Document,
    object: Document,
}

impl Operation {
    pub(super) fn new(action: u8, array: impl Serialize, object: impl Serialize) -> Self {
        Self { action, array: document(&array), object: document(&object) }
    }

    fn arguments(&self, version: JobVersion) -> &Document {
        match version {
            JobVersion::V1 => &self.array,
            JobVersion::V2 => &self.object,
        }
    }
}

/// What a job says about its DDL.
#[derive(Debug)]
pub(super) struct Job {
    pub operation: Operation,
    /// The parts of a multi-schema change.
    pub parts: Vec<Operation>,
    pub schema_id: SchemaId,
    pub table_id: TableId,
    /// The table part is empty for a job on a database.
    pub name: TableName,
    /// What else the job locks, and whether it only shares that lock.
    pub involved: Vec<(TableName, bool)>,
    pub database_after: Option<Document>,
    pub table_after: Option<Document>,
    pub tables_after: Vec<Document>,
    /// The state that the job's subject ends in.
    pub end_state: State,
}

/// One run of a job.
#[derive(Debug)]
pub(super) struct Run<'a> {
    pub id: i64,
    pub statement: &'a Statement,
    pub version: JobVersion,
    pub start: Ts,
    /// The schema version that the job's last step makes.
    pub schema_version: i64,
    /// Zero until the job is in history.
    pub finished: Ts,
}

impl Job {
    pub(super) fn new(operation: Operation, schema_id: SchemaId, table_id: TableId, name: TableName) -> Self {
        Self {
            operation,
            parts: Vec::new(),
            schema_id,
            table_id,
            name,
            involved: Vec::new(),
            database_after: None,
            table_after: None,
            tables_after: Vec::new(),
            end_state: State::Public,
        }
    }

    pub(super) fn render(&self, run: &Run<'_>, step: Step) -> Document {
        let is_done = matches!(step, Step::Done | Step::Synced);
        let binlog = if is_done {
            object! {
                "SchemaVersion": run.schema_version, "DBInfo": self.database_after,
                "TableInfo": self.table_after, "FinishedTS": run.finished,
                "MultipleTableInfos": list(&self.tables_after),
            }
        } else {
            object! {
                "SchemaVersion": 0, "DBInfo": (), "TableInfo": (), "FinishedTS": 0,
                "MultipleTableInfos": (),
            }
        };
        let schema_state = match step {
            Step::Queueing => State::Absent,
            Step::Running => State::WriteOnly,
            Step::Done | Step::Synced => self.end_state,
        } as u8;
        let parts = list(self.parts.iter().map(|part| {
            object! {
                "type": part.action, "raw_args": part.arguments(run.version),
                "schema_state": schema_state, "snapshot_ver": 0, "real_start_ts": run.start,
                "revertible": !is_done, "state": (if is_done { Step::Done } else { step }) as u8,
                "row_count": 0, "warning": (), "schema_version": 0, "reorg_tp": 0,
            }
        }));
        let involved = self.involved.iter().map(|(name, is_shared)| {
            let (database, table) = (name.database.to_lowercase(), name.table.to_lowercase());
            if *is_shared {
                object! { "database": database, "table": table, "mode": 1 }
            } else {
                object! { "database": database, "table": table }
            }
        });
        object! {
            "id": run.id, "type": self.operation.action, "schema_id": self.schema_id,
            "table_id": self.table_id, "schema_name": self.name.database.to_lowercase(),
            "table_name": self.name.table.to_lowercase(), "state": step as u8, "warning": (),
            "err": (), "err_count": 0, "row_count": 0,
            "raw_args": self.operation.arguments(run.version), "schema_state": schema_state,
            "snapshot_ver": 0,
            "real_start_ts": if step == Step::Queueing { Ts::ZERO } else { run.start },
            "start_ts": run.start, "dependency_id": 0, "query": run.statement.query,
            "binlog": binlog, "version": run.version as u8, "reorg_meta": (),
            "multi_schema_info":
                parts.map(|parts| object! { "sub_jobs": parts, "revertible": !is_done, "seq": 0 }),
            "priority": 0, "seq_num": 0, "charset": "", "collate": "",
            "involving_schema_info": list(involved), "admin_operator": 0, "trace_info": (),
            "local_mode": false, "bdr_role": "", "cdc_write_source": 0,
            "sql_mode": run.statement.sql_mode,
        }
    }
}
