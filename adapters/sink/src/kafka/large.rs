//! What is done about large messages: compressing their values, and sending less than the row.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tiderace_common::{Error, Result};

use super::client::BatchCodec;
use super::invalid;
use crate::codec::{Message, Protocol};
use crate::settings::{LargeMessageSettings, Secret};
use crate::storage::{Bucket, BucketConfig};

/// Applied to every message, large or not, so that consumers need not tell them apart.
#[derive(Clone, Copy, Debug)]
pub(super) struct Compression {
    method: Option<BatchCodec>,
    includes_keys: bool,
}

impl Compression {
    pub(super) fn parse(settings: &LargeMessageSettings, protocol: Protocol) -> Result<Self> {
        let method = match settings.large_message_handle_compression.as_deref().unwrap_or_default() {
            "" | "none" => None,
            "snappy" => Some(BatchCodec::Snappy),
            "lz4" => Some(BatchCodec::Lz4),
            other => {
                return Err(invalid(format_args!(
                    "large-message-handle-compression must be none, snappy or lz4, not {other:?}"
                )));
            }
        };
        // A registry's framing has to stay readable.
        let method = method.filter(|_| !matches!(protocol, Protocol::Avro | Protocol::DebeziumAvro));
        Ok(Self { method, includes_keys: protocol == Protocol::Debezium })
    }

    pub(super) fn is_off(&self) -> bool {
        self.method.is_none()
    }

    #[inline]
    pub(super) fn apply(&self, message: &mut Message) -> Result<()> {
        let Some(method) = self.method else { return Ok(()) };
        if self.includes_keys {
            compress(method, &mut message.key, &mut message.scratch)?;
        }
        compress(method, &mut message.value, &mut message.scratch)
    }
}

/// Null stays null.
fn compress(method: BatchCodec, bytes: &mut Vec<u8>, scratch: &mut Vec<u8>) -> Result<()> {
    if !bytes.is_empty() {
        scratch.clear();
        method
            .compress(bytes, scratch)
            .map_err(|error| Error::invalid(error).context("cannot compress the message"))?;
        std::mem::swap(bytes, scratch);
    }
    Ok(())
}

/// What becomes of a row that its topic cannot take.
#[derive(Clone)]
pub(super) enum Overflow {
    Fail,
    HandleOnly,
    ClaimCheck { bucket: Box<BucketConfig>, is_raw: bool },
}

impl Overflow {
    pub(super) fn parse(settings: &LargeMessageSettings, protocol: Protocol, has_extension: bool) -> Result<Self> {
        let option = settings.large_message_handle_option.as_deref().unwrap_or_default();
        let overflow = match option {
            "" | "none" => return Ok(Self::Fail),
            "handle-key-only" => Self::HandleOnly,
            "claim-check" => {
                let uri = settings.claim_check_storage_uri.as_ref().map(Secret::expose).filter(|uri| !uri.is_empty());
                let uri = uri.ok_or_else(|| invalid("claim-check needs claim-check-storage-uri"))?;
                if settings.claim_check_raw_value && protocol == Protocol::Open {
                    return Err(invalid("claim-check-raw-value would lose the key, which the open protocol needs"));
                }
                let bucket = BucketConfig::parse(uri).map_err(|error| error.context("claim-check-storage-uri"))?;
                Self::ClaimCheck { bucket: Box::new(bucket), is_raw: settings.claim_check_raw_value }
            }
            _ => {
                return Err(invalid(format_args!(
                    "large-message-handle-option must be none, handle-key-only or claim-check, not {option:?}"
                )));
            }
        };
        match protocol {
            Protocol::Open | Protocol::Simple => Ok(overflow),
            Protocol::CanalJson if has_extension => Ok(overflow),
            _ => Err(invalid(format_args!(
                "{option} needs open-protocol, simple, or canal-json with enable-tidb-extension=true"
            ))),
        }
    }
}

/// Where the messages go that Kafka cannot take.
pub(super) struct ClaimStore {
    bucket: Bucket,
    config: BucketConfig,
    is_raw: bool,
}

impl ClaimStore {
    pub(super) async fn open(overflow: &Overflow) -> Result<Option<Self>> {
        let Overflow::ClaimCheck { bucket: config, is_raw } = overflow else { return Ok(None) };
        let bucket = config.open().await.map_err(|error| error.context("claim-check-storage-uri"))?;
        Ok(Some(Self { bucket, config: (**config).clone(), is_raw: *is_raw }))
    }

    /// Stores `record` durably, and returns its location.
    pub(super) async fn store(&self, record: &Message) -> Result<String> {
        let base64 = |bytes: &[u8]| match bytes {
            [] => "null".to_owned(),
            _ => format!("\"{}\"", BASE64_STANDARD.encode(bytes)),
        };
        let content = match self.is_raw {
            true => record.value.clone(),
            false => format!(r#"{{"key":{},"value":{}}}"#, base64(&record.key), base64(&record.value)).into_bytes(),
        };
        let name = format!("{}.json", uuid::Uuid::new_v4());
        self.bucket.put(&name, content).await?;
        Ok(self.config.location(&name))
    }
}
