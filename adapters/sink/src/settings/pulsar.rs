//! The `[sink.pulsar-config]` table.

use serde::{Deserialize, Serialize};

use super::Secret;

/// The `[sink.pulsar-config]` table. There is no Pulsar sink: it is read only to be refused, shown and stored again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[doc(hidden)]
pub struct PulsarSettings {
    tls_key_file_path: Option<String>,
    tls_certificate_file: Option<String>,
    tls_trust_certs_file_path: Option<String>,
    pulsar_producer_cache_size: Option<i32>,
    pulsar_version: Option<String>,
    compression_type: Option<String>,
    authentication_token: Option<Secret>,
    connection_timeout: Option<i64>,
    operation_timeout: Option<i64>,
    batching_max_messages: Option<u64>,
    batching_max_publish_delay: Option<i64>,
    send_timeout: Option<i64>,
    token_from_file: Option<String>,
    basic_user_name: Option<String>,
    basic_password: Option<Secret>,
    auth_tls_certificate_path: Option<String>,
    auth_tls_private_key_path: Option<String>,
    output_raw_change_event: Option<bool>,
    oauth2: OAuth2,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct OAuth2 {
    oauth2_issuer_url: Option<String>,
    oauth2_audience: Option<String>,
    oauth2_private_key: Option<Secret>,
    oauth2_client_id: Option<String>,
    oauth2_scope: Option<String>,
}
