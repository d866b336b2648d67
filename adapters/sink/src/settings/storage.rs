//! The `[sink.cloud-storage-config]` and `[sink.csv]` tables.

use serde::Deserialize;

/// The `[sink.cloud-storage-config]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct StorageSettings {
    /// Whether an update that changes a unique key stays an update.
    pub output_raw_change_event: Option<bool>,
}

/// The `[sink.csv]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct CsvSettings {
    /// What stands between two fields.
    pub delimiter: Option<String>,
}
