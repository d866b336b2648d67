//! DDL jobs, as TiDB writes them to its job table.

mod action;
mod args;
mod named;
#[cfg(test)]
mod tests;

use serde::Deserialize;

pub use action::ActionType;
pub use args::{Exchange, Flashback, RecoveredTable, Recovery, Rename};
pub use named::argument_names;

use crate::codec::{DecodeError, stored_bytes};
use crate::schema::{DbInfo, TableInfo, or_default};
use crate::sql::SqlMode;
use crate::{Error, ErrorKind, Result, SchemaId, TableId, Ts};

/// `mysql.tidb_ddl_job`, where a job's row is rewritten at each step and finally deleted.
pub const JOB_TABLE: TableId = TableId((1 << 48) - 2);
/// The id of that table's `job_meta` column.
pub const JOB_META_COLUMN: i64 = 5;
/// `mysql.tidb_ddl_history`, where finished jobs go.
pub const HISTORY_TABLE: TableId = TableId((1 << 48) - 4);

/// The job's JSON in a row of the job table or of the history table, in either row format.
pub fn job_meta(row: &[u8], column_id: i64) -> Result<&[u8], DecodeError> {
    stored_bytes(row, column_id)?.ok_or(DecodeError::Column { id: column_id, what: "DDL job" })
}

/// How far a job has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct JobState(pub i32);

impl JobState {
    /// Under way.
    pub const RUNNING: Self = Self(1);
    /// Being undone.
    pub const ROLLING_BACK: Self = Self(2);
    /// Undone.
    pub const ROLLBACK_DONE: Self = Self(3);
    /// Has taken effect. The row that says so commits at the DDL's timestamp.
    pub const DONE: Self = Self(4);
    /// Done and known to every TiDB. Only the history table has this.
    pub const SYNCED: Self = Self(6);
    /// Waiting for its turn.
    pub const QUEUEING: Self = Self(8);
}

/// One DDL job.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Job {
    /// The job's id.
    pub id: i64,
    /// What it does.
    #[serde(rename = "type")]
    pub action: ActionType,
    /// How far it has come.
    pub state: JobState,
    /// The database. For a rename, the new one.
    pub schema_id: SchemaId,
    /// The table. If the DDL changes its id, the old one.
    pub table_id: TableId,
    /// The database's name, perhaps in lower case.
    pub schema_name: String,
    /// The table's name, perhaps in lower case.
    pub table_name: String,
    /// When the job was queued.
    pub start_ts: Ts,
    /// The user's statement. Its names need not be qualified.
    pub query: String,
    /// The mode under which `query` has to be read.
    pub sql_mode: SqlMode,
    /// The session's character set.
    pub charset: String,
    /// The session's collation.
    pub collate: String,
    /// The state of things after the DDL.
    #[serde(deserialize_with = "or_default")]
    pub binlog: HistoryInfo,
    /// 2 if `raw_args` is an object, 1 or less if it is a list.
    pub version: i64,
    /// The arguments. See [`Job::named_args`] and the typed accessors.
    pub raw_args: serde_json::Value,
    /// The parts of a multi-schema change.
    #[serde(deserialize_with = "or_default")]
    pub multi_schema_info: MultiSchemaInfo,
    /// The objects that the job locks.
    #[serde(deserialize_with = "or_default")]
    pub involving_schema_info: Vec<InvolvedObject>,
    /// The cluster's role in bidirectional replication: `primary`, `secondary` or empty.
    pub bdr_role: String,
    /// Not 0 if a changefeed ran the statement.
    pub cdc_write_source: u64,
}

/// What a job left behind.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HistoryInfo {
    /// 0 if the job changed nothing, and always after FLASHBACK CLUSTER or a restore's refresh. Versions are not
    /// reliably in commit order.
    #[serde(rename = "SchemaVersion")]
    pub schema_version: i64,
    /// The database, for a job on one.
    #[serde(rename = "DBInfo")]
    pub db_info: Option<DbInfo>,
    /// The table, for a job on one.
    #[serde(rename = "TableInfo")]
    pub table_info: Option<TableInfo>,
    /// The tables, for a job on several.
    #[serde(rename = "MultipleTableInfos", deserialize_with = "or_default")]
    pub multiple_table_infos: Vec<TableInfo>,
    /// Set only in the history table.
    #[serde(rename = "FinishedTS")]
    pub finished_ts: Ts,
}

/// The parts of a multi-schema change.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MultiSchemaInfo {
    /// In the order in which they run.
    #[serde(deserialize_with = "or_default")]
    pub sub_jobs: Vec<SubJob>,
}

/// One part of a multi-schema change.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SubJob {
    /// What it does.
    #[serde(rename = "type")]
    pub action: ActionType,
    /// How far it has come.
    pub state: JobState,
    /// The arguments, in the version of the job.
    pub raw_args: serde_json::Value,
}

/// An object that a job locks. The names may be in lower case, and `*` stands for all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct InvolvedObject {
    /// The database.
    pub database: String,
    /// The table.
    pub table: String,
    /// 0 if the job changes it, 1 if the job only reads it, as CREATE TABLE LIKE reads its source.
    pub mode: i64,
}

impl Job {
    /// Reads a job's JSON.
    pub fn parse(json: &[u8]) -> Result<Self> {
        read_json(json)
    }

    /// Reads a job's JSON if its state is [`JobState::DONE`]. The documents in any other job are passed over.
    pub fn parse_done(json: &[u8]) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Progress {
            state: JobState,
        }
        let is_done = read_json::<Progress>(json)?.state == JobState::DONE;
        is_done.then(|| Self::parse(json)).transpose()
    }

    /// The parts of a multi-schema change.
    pub fn sub_jobs(&self) -> &[SubJob] {
        &self.multi_schema_info.sub_jobs
    }
}

fn read_json<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|error| Error::new(ErrorKind::Corrupt, format_args!("malformed DDL job: {error}")))
}
