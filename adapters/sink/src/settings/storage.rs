//! The `[sink.cloud-storage-config]` and `[sink.csv]` tables.

use serde::{Deserialize, Serialize};

/// The `[sink.cloud-storage-config]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct StorageSettings {
    /// The directories that are written to at once.
    pub worker_count: Option<i64>,
    /// How long rows gather before they are written.
    pub flush_interval: Option<String>,
    /// The bytes at which a data file ends.
    pub file_size: Option<i64>,
    /// The parts of one file that are uploaded at once.
    pub flush_concurrency: Option<i64>,
    /// Whether a table's directory is named by its id.
    pub use_table_id_as_path: Option<bool>,
    /// Whether schema files give the ids of columns.
    pub output_column_id: Option<bool>,
    /// The days after which data files are deleted. 0 keeps them.
    pub file_expiration_days: Option<i64>,
    /// When they are deleted, as a cron expression that starts with the seconds.
    pub file_cleanup_cron_spec: Option<String>,
    /// Whether an update that changes a unique key stays an update.
    pub output_raw_change_event: Option<bool>,
    /// Has no effect: a backlog waits in the event store.
    #[doc(hidden)]
    pub spool_disk_quota: Option<i64>,
    /// Has no effect either.
    #[doc(hidden)]
    pub spool_base_dir: Option<String>,
}

/// The `[sink.csv]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct CsvSettings {
    /// What stands between two fields.
    pub delimiter: Option<String>,
    /// What stands around a string. If it is empty, special bytes are escaped.
    pub quote: Option<String>,
    /// What stands for NULL.
    pub null: Option<String>,
    /// Whether each record has its commit ts.
    pub include_commit_ts: Option<bool>,
    /// `base64` or `hex`.
    pub binary_encoding_method: Option<String>,
    /// Whether an update is written as a delete and an insert.
    pub output_old_value: Option<bool>,
    /// Whether each file starts with the names of the fields.
    pub output_field_header: Option<bool>,
    /// Has no effect, as in TiCDC.
    #[doc(hidden)]
    pub output_handle_key: Option<bool>,
}
