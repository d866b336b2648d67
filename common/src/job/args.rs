//! The arguments that say what a job did where its `binlog` does not.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{ActionType, Job, SubJob};
use crate::schema::{DbInfo, Name, TableInfo, or_default};
use crate::{Error, ErrorKind, Result, SchemaId, TableId, Ts};

/// One table's part in a rename. TiDB up to v8.1 damages the arguments of a finished rename, so what cannot be
/// trusted is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rename {
    /// The table. In a swap, one table is renamed more than once.
    pub table_id: TableId,
    /// The database that it left. `None` if a version 1 job gives the new one here, as damaged jobs do.
    pub old_schema_id: Option<SchemaId>,
    /// That database's name, perhaps in lower case.
    pub old_schema_name: Option<String>,
    /// The name that it had.
    pub old_table_name: Option<String>,
    /// The database that it is in now.
    pub new_schema_id: SchemaId,
    /// The name that it has now.
    pub new_table_name: String,
}

/// The partitioned side of EXCHANGE PARTITION. The job's own ids name the plain table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Exchange {
    /// The partition's id when the job was queued. The plain table takes it.
    pub partition_id: TableId,
    /// The partitioned table's database.
    #[serde(rename = "pt_schema_id")]
    pub schema_id: SchemaId,
    /// The partitioned table.
    #[serde(rename = "pt_table_id")]
    pub table_id: TableId,
    /// The partition's name.
    pub partition_name: String,
    /// False for WITHOUT VALIDATION.
    pub with_validation: bool,
}

/// What RECOVER TABLE, FLASHBACK TABLE or FLASHBACK DATABASE brings back.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Recovery {
    /// The database, for FLASHBACK DATABASE. Otherwise its id is 0.
    #[serde(flatten)]
    pub schema: DbInfo,
    /// The tables, unless `load_tables_on_execute` is set and TiDB has left them out.
    #[serde(rename = "RecoverTableInfos", alias = "RecoverTabsInfo", deserialize_with = "or_default")]
    pub tables: Vec<RecoveredTable>,
    /// Whether the tables are those that the database had at `snapshot_ts`.
    #[serde(rename = "LoadTablesOnExecute")]
    pub load_tables_on_execute: bool,
    /// The job that dropped the database.
    #[serde(rename = "DropJobID")]
    pub drop_job_id: i64,
    /// A timestamp at which the database still existed.
    #[serde(rename = "SnapshotTS")]
    pub snapshot_ts: Ts,
    /// The name that the database had.
    #[serde(rename = "OldSchemaName")]
    pub old_schema_name: Name,
}

/// One table of a [`Recovery`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RecoveredTable {
    /// Its database.
    #[serde(rename = "SchemaID")]
    pub schema_id: SchemaId,
    /// The table.
    #[serde(rename = "TableInfo", deserialize_with = "or_default")]
    pub table_info: TableInfo,
    /// The job that dropped or truncated it.
    #[serde(rename = "DropJobID")]
    pub drop_job_id: i64,
    /// A timestamp at which it still existed.
    #[serde(rename = "SnapshotTS")]
    pub snapshot_ts: Ts,
    /// The name that its database had.
    #[serde(rename = "OldSchemaName")]
    pub old_schema_name: Name,
    /// The name that it had.
    #[serde(rename = "OldTableName")]
    pub old_table_name: Name,
}

/// The timestamps of FLASHBACK CLUSTER.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Flashback {
    /// The time that the cluster goes back to.
    pub flashback_ts: Ts,
    /// The start ts of the writes that take it back.
    pub start_ts: Ts,
    /// Their commit ts.
    pub commit_ts: Ts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RenameArgs {
    table_id: TableId,
    old_schema_id: SchemaId,
    old_schema_name: Name,
    old_table_name: Name,
    new_schema_id: SchemaId,
    new_table_name: Name,
}

impl Job {
    fn malformed(&self, why: impl std::fmt::Display) -> Error {
        let (id, action) = (self.id, self.action);
        Error::new(ErrorKind::Corrupt, format_args!("arguments of DDL job {id} ({action}): {why}"))
    }

    /// Reads the argument called `field`, or with `None` all of them.
    fn args<T: DeserializeOwned>(&self, field: Option<&str>) -> Result<T> {
        let mut args = self.named_args();
        let value = match field {
            Some(field) => args.remove(field),
            None => (!args.is_empty()).then_some(Value::Object(args)),
        };
        let value = value.ok_or_else(|| self.malformed("missing"))?;
        serde_json::from_value(value).map_err(|error| self.malformed(error))
    }

    /// The steps of RENAME TABLE, for one table or several, in the order of the statement.
    pub fn renames(&self) -> Result<Vec<Rename>> {
        let steps = if self.action == ActionType::RENAME_TABLES {
            self.args(Some("rename_table_infos"))?
        } else {
            let mut step: RenameArgs = if self.raw_args.is_null() { RenameArgs::default() } else { self.args(None)? };
            (step.table_id, step.new_schema_id) = (self.table_id, self.schema_id);
            if let Some(table) = &self.binlog.table_info {
                step.new_table_name = table.name.clone();
            }
            if let ("", Some(old)) = (&*step.old_schema_name, self.involving_schema_info.first()) {
                step.old_schema_name = Name(old.database.clone());
            }
            vec![step]
        };
        let known = |name: Name| Some(name.0).filter(|name| !name.is_empty());
        let rename = |step: RenameArgs| {
            let may_be_damaged = self.raw_args.is_array() && step.old_schema_id == step.new_schema_id;
            Ok(Rename {
                table_id: step.table_id,
                old_schema_id: Some(step.old_schema_id).filter(|id| id.0 != 0 && !may_be_damaged),
                old_schema_name: known(step.old_schema_name),
                old_table_name: known(step.old_table_name),
                new_schema_id: step.new_schema_id,
                new_table_name: known(step.new_table_name).ok_or_else(|| self.malformed("no new name"))?,
            })
        };
        steps.into_iter().map(rename).collect()
    }

    /// The arguments of EXCHANGE PARTITION.
    pub fn exchange(&self) -> Result<Exchange> {
        self.args(None)
    }

    /// The arguments of a job that recovers a table or a database.
    pub fn recovery(&self) -> Result<Recovery> {
        self.args(Some("recover_info"))
    }

    /// The arguments of FLASHBACK CLUSTER.
    pub fn flashback(&self) -> Result<Flashback> {
        self.args(None)
    }

    /// The ids of the indexes that a finished ADD INDEX or multi-schema change added, as far as it names them.
    pub fn added_index_ids(&self) -> Vec<i64> {
        let own = (self.action == ActionType::ADD_INDEX).then(|| self.named_args());
        let parts = self.sub_jobs().iter().filter(|part| part.action == ActionType::ADD_INDEX);
        let mut ids = Vec::new();
        for args in own.into_iter().chain(parts.map(SubJob::named_args)) {
            let indexes = args.get("index_args").and_then(Value::as_array).into_iter().flatten();
            ids.extend(indexes.filter_map(|index| index.get("index_id")?.as_i64()));
        }
        ids
    }
}
