//! The `[sink.mysql-config]` table.

use serde::{Deserialize, Serialize};

/// The `[sink.mysql-config]` table. Durations are written as `1m30s` or `500ms`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct MysqlSettings {
    /// How many connections write rows.
    pub worker_count: Option<i64>,
    /// How many changes share a downstream transaction.
    pub max_txn_row: Option<i64>,
    /// Has no effect: updates are written as upserts.
    #[doc(hidden)]
    pub max_multi_update_row: Option<i64>,
    /// Has no effect: updates are written as upserts.
    #[doc(hidden)]
    pub max_multi_update_row_size: Option<i64>,
    /// `optimistic` or `pessimistic`, for a TiDB downstream.
    pub tidb_txn_mode: Option<String>,
    /// The file of the certificates that may sign the server's.
    pub ssl_ca: Option<String>,
    /// The file of the client's certificate.
    pub ssl_cert: Option<String>,
    /// The file of the client's private key.
    pub ssl_key: Option<String>,
    /// The time zone that DDL runs in.
    pub time_zone: Option<String>,
    /// The deadline for connecting.
    pub timeout: Option<String>,
    /// The deadline for an answer.
    pub read_timeout: Option<String>,
    /// Added to the deadline of a request that carries rows.
    pub write_timeout: Option<String>,
    /// How long rows wait for an `ADD INDEX` on TiDB.
    pub async_ddl_timeout: Option<String>,
    /// Whether a statement may carry several rows.
    pub enable_batch_dml: Option<bool>,
    /// Whether a request may carry several statements.
    pub enable_multi_statement: Option<bool>,
    /// Has no effect: no statement is prepared.
    #[doc(hidden)]
    pub enable_cache_prepared_statement: Option<bool>,
}
