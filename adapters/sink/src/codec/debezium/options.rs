//! The options of debezium and debezium-avro.

use tiderace_common::{Error, Result};

use crate::SinkSettings;
use crate::codec::avro::options::{Shared, choice};
use crate::codec::avro::registry::configured_url;
use crate::codec::canal::Latin1;
use crate::uri::Params;

/// The form of a DECIMAL or of a BIGINT UNSIGNED.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Number {
    /// A double or an int64, which cannot hold every value.
    Primitive,
    /// Kafka Connect's Decimal.
    Precise,
    Text,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub(super) is_avro: bool,
    pub(super) tidb_extension: bool,
    pub(super) has_schema: bool,
    pub(super) has_ddl: bool,
    pub(super) has_watermarks: bool,
    pub(super) old_value: bool,
    pub(super) start_ts: bool,
    pub(super) decimal: Number,
    pub(super) unsigned_bigint: Number,
    /// Whether the schema calls binary strings `bytes`. JSON has them in base64 either way.
    pub(super) declares_bytes: bool,
    pub(super) latin1: Latin1,
    /// Whether dates are text, which can also show those that no calendar has.
    pub(super) dates_as_text: bool,
    /// Whether a year below 100 is taken for one of 1970 to 2069.
    pub(super) adjusts_years: bool,
}

impl Options {
    pub(super) fn for_json(params: &mut Params, settings: &SinkSettings) -> Result<Self> {
        if configured_url(params, settings).is_some() || settings.kafka_config.glue_schema_registry_config.is_some() {
            return Err(Error::invalid(
                "[CDC:ErrCodecInvalidConfig] the protocol debezium has no use for a schema registry; debezium-avro has",
            ));
        }
        let given = &settings.debezium;
        let extension = settings.kafka_config.codec_config.enable_tidb_extension;
        let tidb_extension = params.flag("enable-tidb-extension", extension)? == Some(true);
        let forms =
            |primitive| [(primitive, Number::Primitive), ("precise", Number::Precise), ("string", Number::Text)];
        let (decimal, unsigned) = (&given.decimal_handling_mode, &given.bigint_unsigned_handling_mode);
        let binary = [("base64", false), ("bytes", true)];
        Ok(Self {
            tidb_extension,
            has_schema: params.flag("debezium-disable-schema", settings.debezium_disable_schema)? != Some(true),
            has_watermarks: tidb_extension,
            decimal: choice(params, "debezium-decimal-handling-mode", decimal, &forms("double"))?,
            unsigned_bigint: choice(params, "debezium-bigint-unsigned-handling-mode", unsigned, &forms("long"))?,
            declares_bytes: choice(params, "debezium-binary-handling-mode", &given.binary_handling_mode, &binary)?,
            latin1: Latin1::read(params)?,
            ..Self::for_both(params, settings)?
        })
    }

    pub(super) fn for_avro(params: &mut Params, settings: &SinkSettings) -> Result<Self> {
        let Shared { modes, tidb_extension, control_messages } = Shared::read(params, settings)?;
        let options = Self {
            is_avro: true,
            tidb_extension,
            has_ddl: control_messages,
            has_watermarks: control_messages,
            decimal: if modes.decimal_as_string { Number::Text } else { Number::Precise },
            unsigned_bigint: if modes.unsigned_as_string { Number::Text } else { Number::Primitive },
            declares_bytes: true,
            latin1: modes.latin1,
            ..Self::for_both(params, settings)?
        };
        if options.start_ts {
            return Err(Error::invalid("debezium-include-start-ts needs the protocol debezium, not debezium-avro"));
        }
        Ok(options)
    }

    /// Reads what the two protocols spell alike, and leaves the rest at the defaults of debezium.
    fn for_both(params: &mut Params, settings: &SinkSettings) -> Result<Self> {
        let given = &settings.debezium;
        let dates = [("adaptive", false), ("string", true)];
        Ok(Self {
            is_avro: false,
            tidb_extension: false,
            has_schema: true,
            has_ddl: true,
            has_watermarks: false,
            old_value: given.output_old_value != Some(false),
            start_ts: params.flag("debezium-include-start-ts", given.include_start_ts)? == Some(true),
            decimal: Number::Primitive,
            unsigned_bigint: Number::Primitive,
            declares_bytes: false,
            latin1: Latin1::Text,
            dates_as_text: choice(params, "debezium-time-precision-mode", &given.time_precision_mode, &dates)?,
            adjusts_years: params.flag("debezium-enable-time-adjuster", given.enable_time_adjuster)? != Some(false),
        })
    }
}
