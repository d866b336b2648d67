//! What is done about large messages: compressing their values, and sending less than the row.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tiderace_common::{Error, Result};

use super::invalid;
use crate::codec::{Message, Protocol};
use crate::settings::{LargeMessageSettings, Secret};
use crate::storage::{Bucket, BucketConfig};

/// The header of a record batch, which counts towards a topic's limit.
const BATCH_HEADER: usize = 61;

/// The bytes that `max.message.bytes` is compared with when a record is alone in its batch.
pub(super) fn wire_size(key: usize, value: usize) -> usize {
    // Lengths are zigzag varints.
    let length = |bytes: usize| (2 * bytes).max(1).ilog2() as usize / 7 + 1;
    // A byte each for the attributes, the two deltas and the count of headers.
    let record = 4 + length(key) + key + length(value) + value;
    BATCH_HEADER + length(record) + record
}

/// Applied to every message, large or not, so that consumers need not tell them apart.
#[derive(Clone, Copy, Debug)]
pub(super) struct Compression {
    method: Option<Method>,
    includes_keys: bool,
}

#[derive(Clone, Copy, Debug)]
enum Method {
    Snappy,
    Lz4,
}

impl Compression {
    pub(super) fn parse(settings: &LargeMessageSettings, protocol: Protocol) -> Result<Self> {
        let method = match settings.large_message_handle_compression.as_deref().unwrap_or_default() {
            "" | "none" => None,
            "snappy" => Some(Method::Snappy),
            "lz4" => Some(Method::Lz4),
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

    #[inline]
    pub(super) fn apply(&self, message: &mut Message) -> Result<()> {
        let Some(method) = self.method else { return Ok(()) };
        if self.includes_keys {
            method.compress(&mut message.key, &mut message.scratch)?;
        }
        method.compress(&mut message.value, &mut message.scratch)
    }
}

impl Method {
    /// Snappy's block format, and LZ4's frame format. Null stays null.
    fn compress(self, bytes: &mut Vec<u8>, scratch: &mut Vec<u8>) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let failed = |error: &dyn std::error::Error| Error::invalid(error).context("cannot compress the message");
        scratch.clear();
        match self {
            Self::Snappy => {
                scratch.resize(snap::raw::max_compress_len(bytes.len()), 0);
                let length = snap::raw::Encoder::new().compress(bytes, scratch).map_err(|error| failed(&error))?;
                scratch.truncate(length);
            }
            Self::Lz4 => {
                let mut frame = lz4_flex::frame::FrameEncoder::new(&mut *scratch);
                frame.write_all(bytes).map_err(|error| failed(&error))?;
                frame.finish().map_err(|error| failed(&error))?;
            }
        }
        std::mem::swap(bytes, scratch);
        Ok(())
    }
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
