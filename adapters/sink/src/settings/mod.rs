//! The `[sink]` table of a changefeed's TOML file, with TiCDC's keys.
//!
//! Deserialize a [`SinkSettings`], or start from its default and set fields. Nothing is checked until
//! [`SinkConfig::parse`](crate::SinkConfig::parse). Most sinks need only their URI's parameters.
//!
//! TiCDC's keys that have no effect here or are refused are read too. Their fields are hidden, and can change.

mod kafka;
mod mysql;
mod pulsar;
mod storage;

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};

pub use self::kafka::{CodecSettings, KafkaSettings, LargeMessageSettings};
pub use self::mysql::MysqlSettings;
#[doc(hidden)]
pub use self::pulsar::PulsarSettings;
pub use self::storage::{CsvSettings, StorageSettings};

/// The `[sink]` table. A URI parameter overrides the key of the same meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct SinkSettings {
    /// The message format of a sink that writes messages.
    pub protocol: Option<String>,
    /// `none` or `table`.
    pub transaction_atomicity: Option<String>,
    /// Whether the MySQL sink always writes idempotently.
    pub safe_mode: Option<bool>,
    /// Whether the matchers of `dispatchers` and `column_selectors` heed case.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub case_sensitive: bool,
    /// Topics, partitions and new names, by table.
    pub dispatchers: Vec<DispatchRule>,
    /// The columns that messages show, by table.
    pub column_selectors: Vec<ColumnSelector>,
    /// The URL of a Confluent schema registry.
    pub schema_registry: Option<Secret>,
    /// Has no effect: each call of the sink encodes its own rows.
    #[doc(hidden)]
    pub encoder_concurrency: Option<i64>,
    /// Has no effect, as in TiCDC.
    #[doc(hidden)]
    pub advance_timeout_in_sec: Option<i64>,
    /// Has no effect, as in TiCDC.
    #[doc(hidden)]
    pub enable_kafka_sink_v2: Option<bool>,
    /// Whether an update's old image holds only the columns that changed.
    pub only_output_updated_columns: Option<bool>,
    /// Whether a delete holds only the columns that identify the row.
    pub delete_only_output_handle_key_columns: Option<bool>,
    /// Whether canal-json spells column types in full.
    pub content_compatible: Option<bool>,
    /// Whether debezium messages go without their schema.
    pub debezium_disable_schema: Option<bool>,
    /// The seconds after which the simple protocol repeats a table's schema.
    pub send_bootstrap_interval_in_sec: Option<i64>,
    /// The rows after which it does.
    pub send_bootstrap_in_msg_count: Option<i64>,
    /// Whether the schema goes to every partition, or only to the first.
    pub send_bootstrap_to_all_partition: Option<bool>,
    /// Whether every table's schema is sent at the start.
    pub send_all_bootstrap_at_start: Option<bool>,
    /// What ends a record in a file.
    pub terminator: Option<String>,
    /// `none`, `year`, `month` or `day`: the date in the path of a data file.
    pub date_separator: Option<String>,
    /// Whether each partition has a directory of its own.
    pub enable_partition_separator: Option<bool>,
    /// The digits of a data file's number.
    pub file_index_digit: Option<i64>,
    /// The `[sink.open]` table.
    pub open: OpenSettings,
    /// The `[sink.debezium]` table.
    pub debezium: DebeziumSettings,
    /// The `[sink.csv]` table.
    pub csv: CsvSettings,
    /// The `[sink.mysql-config]` table.
    pub mysql_config: MysqlSettings,
    /// The `[sink.kafka-config]` table.
    pub kafka_config: KafkaSettings,
    /// The `[sink.cloud-storage-config]` table.
    pub cloud_storage_config: StorageSettings,
    /// Refused: Pulsar is not supported.
    #[doc(hidden)]
    pub pulsar_config: PulsarSettings,
    /// Has no effect: the changefeed's own `force-replicate` decides.
    #[doc(hidden)]
    pub force_replicate: Option<bool>,
    /// Has no effect: the changefeed's own `[integrity]` decides.
    #[doc(hidden)]
    pub integrity: IntegritySettings,
    /// Whether rows come with checksums. It follows the changefeed's `[integrity]` table, and has no key here.
    #[serde(skip)]
    pub row_checksums: bool,
}

/// One `[[sink.dispatchers]]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct DispatchRule {
    /// The tables that it applies to, in the syntax of filter rules.
    pub matcher: Vec<String>,
    /// Their topic, with `{schema}` and `{table}` for their names.
    pub topic: Option<String>,
    /// `default`, `table`, `ts`, `index-value` or `columns`.
    pub partition: Option<String>,
    /// The old name of `partition`.
    pub dispatcher: Option<String>,
    /// The unique index that `index-value` hashes.
    pub index: Option<String>,
    /// The columns that `columns` hashes.
    pub columns: Vec<String>,
    /// The schema that they have downstream, with `{schema}` and `{table}` for their names.
    pub target_schema: Option<String>,
    /// The same for the table.
    pub target_table: Option<String>,
}

/// One `[[sink.column-selectors]]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct ColumnSelector {
    /// The tables that it applies to, in the syntax of filter rules.
    pub matcher: Vec<String>,
    /// Patterns of columns. The last that matches decides, and `!` leaves a column out.
    pub columns: Vec<String>,
}

/// The `[sink.open]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct OpenSettings {
    /// Whether an update carries its old image.
    pub output_old_value: Option<bool>,
}

/// The `[sink.debezium]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct DebeziumSettings {
    /// Whether an update carries its old image.
    pub output_old_value: Option<bool>,
    /// Whether `source` has the transaction's start ts.
    pub include_start_ts: Option<bool>,
    /// `double`, `precise` or `string`.
    pub decimal_handling_mode: Option<String>,
    /// `long`, `precise` or `string`.
    pub bigint_unsigned_handling_mode: Option<String>,
    /// `base64` or `bytes`.
    pub binary_handling_mode: Option<String>,
    /// `adaptive` or `string`.
    pub time_precision_mode: Option<String>,
    /// Whether years below 100 are moved to 1970 to 2069.
    pub enable_time_adjuster: Option<bool>,
}

/// The `[sink.integrity]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
#[doc(hidden)]
pub struct IntegritySettings {
    /// `none` or `correctness`.
    pub integrity_check_level: Option<String>,
    /// `warn` or `error`.
    pub corruption_handle_level: Option<String>,
}

/// Text that `Debug` does not show. It is serialized as it is.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct Secret(String);

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The usual error would quote a password that was typed as a number.
        String::deserialize(deserializer).map(Self).map_err(|_| serde::de::Error::custom("expected a string in quotes"))
    }
}

impl Secret {
    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The text as a URI that may be shown. One without secrets keeps its spelling.
    #[doc(hidden)]
    pub fn masked_uri(&self) -> String {
        let masked = crate::uri::mask_uri(&self.0);
        if url::Url::parse(&self.0).is_ok_and(|url| url.as_str() == masked) { self.0.clone() } else { masked }
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(crate::uri::MASK)
    }
}
