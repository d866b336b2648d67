//! The Kafka sink's parameters.

use std::sync::Arc;
use std::time::Duration;

use tiderace_common::schema::TableSchema;
use tiderace_common::{Atomicity, Error, Result};
use url::Url;

use super::bootstrap::BootstrapOptions;
use super::client::BatchCodec;
use super::connection::Connection;
use super::dispatch::Dispatch;
use super::invalid;
use super::large::{Compression, Overflow};
use super::partition::PartitionRule;
use crate::codec::{CodecConfig, Protocol};
use crate::selection::Selectors;
use crate::uri::{self, Params};
use crate::{Selection, SinkSettings};

#[derive(Clone)]
pub(crate) struct KafkaConfig {
    pub(super) connection: Connection,
    pub(super) codec: CodecConfig,
    pub(super) dispatch: Dispatch,
    selectors: Selectors,
    pub(super) new_topics: NewTopics,
    pub(super) producing: Producing,
    /// The most rows in one message of the open protocol.
    pub(super) batch_rows: usize,
    pub(super) compression: Compression,
    pub(super) overflow: Overflow,
    pub(super) bootstrap: BootstrapOptions,
    pub(super) splits_updates: bool,
    deletes_show_only_keys: bool,
}

#[derive(Clone, Copy)]
pub(super) struct NewTopics {
    pub(super) are_created: bool,
    pub(super) partitions: Option<u32>,
    pub(super) replicas: i16,
}

#[derive(Clone, Copy)]
pub(super) struct Producing {
    /// -1 or 1.
    pub(super) acks: i16,
    pub(super) is_idempotent: bool,
    /// Of Kafka's own batches.
    pub(super) compression: Option<BatchCodec>,
    /// The most bytes of several rows together.
    pub(super) batch_bytes: usize,
    /// How long an outage is sat out.
    pub(super) delivery_timeout: Duration,
    /// Set with `exactly-once`: how long a broker lets a transaction stay open.
    pub(super) transaction_timeout: Option<Duration>,
}

impl KafkaConfig {
    pub(crate) fn parse(
        url: &Url,
        brokers: &str,
        params: &mut Params,
        settings: &SinkSettings,
        atomicity: Atomicity,
    ) -> Result<Self> {
        let file = &settings.kafka_config;
        if atomicity != Atomicity::None {
            return Err(invalid("a Kafka sink takes no transaction-atomicity but none"));
        }
        if file.glue_schema_registry_config.is_some() {
            return Err(invalid("glue-schema-registry-config: AWS Glue is not supported"));
        }
        // Before the codec reads it.
        let extension = params.clone().flag("enable-tidb-extension", file.codec_config.enable_tidb_extension)?;
        let codec = CodecConfig::read(params, settings)?;
        let protocol = codec.protocol();

        // Accepted so that TiCDC's configurations work. Versions are negotiated, and retries end by their deadline.
        params.text("kafka-version", file.kafka_version.as_ref());
        params.text("max-retry", None::<i64>);
        params.flag("output-row-key", None)?;

        let most = i32::MAX as usize;
        let config = Self {
            connection: Connection::parse(brokers, url.scheme().ends_with("+ssl"), params, file)?,
            dispatch: Dispatch::parse(url.path().trim_matches('/'), protocol, settings)?,
            selectors: Selectors::parse(settings)?,
            new_topics: NewTopics {
                are_created: params.flag("auto-create-topic", file.auto_create_topic)?.unwrap_or(true),
                partitions: params.count("partition-num", file.partition_num, 1, most)?.map(|count| count as u32),
                replicas: params.count("replication-factor", file.replication_factor, 1, 32767)?.unwrap_or(1) as i16,
            },
            producing: Producing::parse(params, settings)?,
            batch_rows: params.count("max-batch-size", file.codec_config.max_batch_size, 1, most)?.unwrap_or(16),
            compression: Compression::parse(&file.large_message_handle, protocol)?,
            overflow: Overflow::parse(&file.large_message_handle, protocol, extension == Some(true))?,
            bootstrap: BootstrapOptions::new(settings, protocol == Protocol::Simple),
            splits_updates: file.output_raw_change_event != Some(true),
            deletes_show_only_keys: settings.delete_only_output_handle_key_columns == Some(true)
                && matches!(protocol, Protocol::CanalJson | Protocol::Open),
            codec,
        };
        if config.is_exactly_once() && config.dispatch.spreads_by_ts() {
            return Err(invalid("exactly-once keeps each key's changes in order, which partition = \"ts\" does not"));
        }
        Ok(config)
    }

    pub(super) fn is_exactly_once(&self) -> bool {
        self.producing.transaction_timeout.is_some()
    }

    /// A consumer has to see the columns that identify a row, and those that decide its partition.
    pub(super) fn select(&self, table: &Arc<TableSchema>) -> Result<Selection> {
        let selection = self.selectors.select(table)?;
        if self.deletes_show_only_keys && !table.is_eligible() {
            return Err(invalid(format_args!(
                "{} has no key, so with delete-only-output-handle-key-columns its deletes would name no row",
                table.source_name()
            )));
        }
        // Rows would share a key, and a delete, which has no value, would name them all.
        if self.codec.protocol() == Protocol::Avro
            && table.layout().primary_key().is_some_and(|key| !key.positions().all(|at| selection.shows(at)))
        {
            return Err(Error::invalid(format_args!(
                "[CDC:ErrColumnSelectorFailed] the column selector of {} leaves out part of the primary key, which is \
                 the key of avro's messages",
                table.source_name()
            )));
        }
        if let PartitionRule::Columns(names) = self.dispatch.partition_rule(table.source_name())
            && let Some(hidden) =
                names.iter().find(|name| table.layout().position_of(name).is_some_and(|at| !selection.shows(at)))
        {
            return Err(Error::invalid(format_args!(
                "[CDC:ErrColumnSelectorFailed] the column selector of {} leaves out {hidden:?}, which decides its \
                 partitions",
                table.source_name()
            )));
        }
        Ok(selection)
    }
}

impl Producing {
    fn parse(params: &mut Params, settings: &SinkSettings) -> Result<Self> {
        let file = &settings.kafka_config;
        let acks = params.read("required-acks", file.required_acks, "-1, 0 or 1", |acks| {
            acks.parse().ok().filter(|acks| (-1..=1).contains(acks))
        })?;
        // Without an answer, rows that a broker has refused would count as written.
        let acks = if acks.unwrap_or(-1) == -1 { -1 } else { 1 };
        let is_idempotent = params.flag("enable-idempotence", None)?.unwrap_or(acks == -1);
        let is_exactly_once = params.flag("exactly-once", None)? == Some(true);
        if is_exactly_once && acks != -1 {
            return Err(invalid("exactly-once needs required-acks=-1"));
        }
        if is_exactly_once && !is_idempotent {
            return Err(invalid("exactly-once needs enable-idempotence=true"));
        }
        if is_idempotent && acks != -1 {
            return Err(invalid("enable-idempotence needs required-acks=-1"));
        }
        let name = params.text("compression", file.compression.as_ref()).unwrap_or_default();
        let (shown, name) = (uri::shown("compression", &name), name.trim().to_lowercase());
        let compression = BatchCodec::named(&name);
        if compression.is_none() && !matches!(name.as_str(), "" | "none") {
            tracing::warn!("compression {shown:?} is none of gzip, snappy, lz4 and zstd; using none");
        }
        let batch_bytes = params.count("max-message-bytes", file.max_message_bytes, 1, i32::MAX as usize)?;
        Ok(Self {
            acks,
            is_idempotent,
            compression,
            batch_bytes: batch_bytes.unwrap_or(10 << 20),
            delivery_timeout: params.duration("delivery-timeout", &None, 120)?,
            transaction_timeout: is_exactly_once
                .then(|| params.duration("transaction-timeout", &None, 60))
                .transpose()?,
        })
    }
}
