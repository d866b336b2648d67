//! From a sink's parameters to its codec.

use std::sync::Arc;

use tiderace_common::{Error, Result};

use super::{Codec, avro, canal, debezium, open, simple};
use crate::uri::Params;
use crate::{SinkContext, SinkSettings};

/// Makes a codec whose options have been checked. It does not use the network.
pub(crate) type Opener = Arc<dyn Fn(&SinkContext) -> Result<Arc<dyn Codec>> + Send + Sync>;

/// The formats of Kafka messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// `canal-json`.
    CanalJson,
    /// `open-protocol`, or `default`.
    Open,
    /// `avro`, or `flat-avro`.
    Avro,
    /// `debezium`.
    Debezium,
    /// `debezium-avro`.
    DebeziumAvro,
    /// `simple`.
    Simple,
}

impl Protocol {
    const NAMES: &str = "canal-json, open-protocol, avro, debezium, debezium-avro or simple";

    fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "canal-json" => Some(Self::CanalJson),
            "open-protocol" | "default" => Some(Self::Open),
            "avro" | "flat-avro" => Some(Self::Avro),
            "debezium" => Some(Self::Debezium),
            "debezium-avro" => Some(Self::DebeziumAvro),
            "simple" => Some(Self::Simple),
            _ => None,
        }
    }
}

/// A protocol with its checked options.
#[derive(Clone)]
pub struct CodecConfig {
    protocol: Protocol,
    opener: Opener,
}

impl CodecConfig {
    /// Checks the query of a sink URI, such as `protocol=canal-json&enable-tidb-extension=true`, with `settings`.
    pub fn parse(query: &str, settings: &SinkSettings) -> Result<Self> {
        Self::read(&mut Params::from_query(query), settings)
    }

    pub(crate) fn read(params: &mut Params, settings: &SinkSettings) -> Result<Self> {
        let protocol = params.read("protocol", settings.protocol.as_ref(), Protocol::NAMES, Protocol::named)?;
        let protocol =
            protocol.ok_or_else(|| Error::invalid(format_args!("the sink needs a protocol: {}", Protocol::NAMES)))?;
        let opener = match protocol {
            Protocol::CanalJson => canal::configure(params, settings),
            Protocol::Open => open::configure(params, settings),
            Protocol::Avro => avro::configure(params, settings),
            Protocol::Debezium => debezium::configure_json(params, settings),
            Protocol::DebeziumAvro => debezium::configure_avro(params, settings),
            Protocol::Simple => simple::configure(params, settings),
        }?;
        let is_debezium = matches!(protocol, Protocol::Debezium | Protocol::DebeziumAvro);
        if !is_debezium && params.flag("debezium-include-start-ts", settings.debezium.include_start_ts)? == Some(true) {
            return Err(Error::invalid("debezium-include-start-ts needs the protocol debezium"));
        }
        Ok(Self { protocol, opener })
    }

    /// Its protocol.
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// Makes the codec of one changefeed, without using the network.
    pub fn open(&self, context: &SinkContext) -> Result<Arc<dyn Codec>> {
        (self.opener)(context)
    }
}
