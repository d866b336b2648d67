//! The `[sink.kafka-config]` table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Secret;

/// The `[sink.kafka-config]` table. Durations are written as `1m30s` or `500ms`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct KafkaSettings {
    /// How many partitions are used, and how many a new topic gets.
    pub partition_num: Option<i64>,
    /// The replicas of a new topic.
    pub replication_factor: Option<i64>,
    /// Whether missing topics are created.
    pub auto_create_topic: Option<bool>,
    /// Has no effect: the brokers are asked.
    #[doc(hidden)]
    pub kafka_version: Option<String>,
    /// The most bytes of a message that holds several rows.
    pub max_message_bytes: Option<i64>,
    /// -1, 0 or 1.
    pub required_acks: Option<i64>,
    /// `none`, `gzip`, `snappy`, `lz4` or `zstd`.
    pub compression: Option<String>,
    /// The name that the brokers see.
    pub kafka_client_id: Option<String>,
    /// The deadline for connecting.
    pub dial_timeout: Option<String>,
    /// The deadline for an answer.
    pub read_timeout: Option<String>,
    /// Added to the deadline of a request that carries messages.
    pub write_timeout: Option<String>,
    /// Whether to use TLS.
    pub enable_tls: Option<bool>,
    /// The file of the certificates that may sign the brokers'.
    pub ca: Option<String>,
    /// The file of the client's certificate.
    pub cert: Option<String>,
    /// The file of the client's private key.
    pub key: Option<String>,
    /// Whether any certificate is accepted.
    pub insecure_skip_verify: Option<bool>,
    /// `plain`, `scram-sha-256` or `scram-sha-512`.
    pub sasl_mechanism: Option<String>,
    /// The user to log in as.
    pub sasl_user: Option<String>,
    /// That user's password.
    pub sasl_password: Option<Secret>,
    /// Refused: GSSAPI is not supported.
    #[doc(hidden)]
    pub sasl_gssapi_auth_type: Option<String>,
    /// Refused too.
    #[doc(hidden)]
    pub sasl_gssapi_keytab_path: Option<String>,
    /// Refused too.
    #[doc(hidden)]
    pub sasl_gssapi_kerberos_config_path: Option<String>,
    /// Refused too.
    #[doc(hidden)]
    pub sasl_gssapi_service_name: Option<String>,
    /// Refused too.
    #[doc(hidden)]
    pub sasl_gssapi_user: Option<String>,
    /// Refused too.
    #[doc(hidden)]
    pub sasl_gssapi_password: Option<Secret>,
    /// Refused too.
    #[doc(hidden)]
    pub sasl_gssapi_realm: Option<String>,
    /// Refused too.
    #[doc(hidden)]
    pub sasl_gssapi_disable_pafxfast: Option<bool>,
    /// Refused: OAuth is not supported.
    #[doc(hidden)]
    pub sasl_oauth_client_id: Option<String>,
    /// Refused too.
    #[doc(hidden)]
    pub sasl_oauth_client_secret: Option<Secret>,
    /// Refused too.
    #[doc(hidden)]
    pub sasl_oauth_token_url: Option<Secret>,
    /// Refused too.
    #[doc(hidden)]
    pub sasl_oauth_scopes: Option<Vec<String>>,
    /// Refused too.
    #[doc(hidden)]
    pub sasl_oauth_grant_type: Option<String>,
    /// Refused too.
    #[doc(hidden)]
    pub sasl_oauth_audience: Option<String>,
    /// Whether an update that changes a unique key stays an update.
    pub output_raw_change_event: Option<bool>,
    /// Refused: AWS Glue is not supported.
    #[doc(hidden)]
    pub glue_schema_registry_config: Option<BTreeMap<String, Secret>>,
    /// The `[sink.kafka-config.codec-config]` table.
    pub codec_config: CodecSettings,
    /// The `[sink.kafka-config.large-message-handle]` table.
    pub large_message_handle: LargeMessageSettings,
}

/// The `[sink.kafka-config.codec-config]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct CodecSettings {
    /// Whether messages carry TiDB's timestamps.
    pub enable_tidb_extension: Option<bool>,
    /// The most rows in a message of the open protocol.
    pub max_batch_size: Option<i64>,
    /// Whether the Avro protocols send DDL and watermarks.
    pub avro_enable_watermark: Option<bool>,
    /// `precise` or `string`.
    pub avro_decimal_handling_mode: Option<String>,
    /// `long` or `string`.
    pub avro_bigint_unsigned_handling_mode: Option<String>,
    /// Whether avro messages carry the old image.
    pub avro_include_before_value: Option<bool>,
    /// `json` or `avro`, for the simple protocol.
    pub encoding_format: Option<String>,
    /// Has no effect, as in TiCDC.
    #[doc(hidden)]
    pub output_row_key: Option<bool>,
}

/// The `[sink.kafka-config.large-message-handle]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct LargeMessageSettings {
    /// `none`, `handle-key-only` or `claim-check`.
    pub large_message_handle_option: Option<String>,
    /// `none`, `snappy` or `lz4`.
    pub large_message_handle_compression: Option<String>,
    /// Where `claim-check` stores a message.
    pub claim_check_storage_uri: Option<Secret>,
    /// Whether it stores the bare value.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub claim_check_raw_value: bool,
}
