//! The options of the Avro protocols.

use tiderace_common::{Error, Result};

use crate::SinkSettings;
use crate::codec::canal::Latin1;
use crate::uri::Params;

/// How the values that Avro's plain types cannot hold are written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Modes {
    pub(crate) decimal_as_string: bool,
    pub(crate) unsigned_as_string: bool,
    pub(crate) latin1: Latin1,
}

/// What avro and debezium-avro share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shared {
    pub(crate) modes: Modes,
    pub(crate) tidb_extension: bool,
    /// Whether DDL and watermarks are sent.
    pub(crate) control_messages: bool,
}

impl Shared {
    pub(crate) fn read(params: &mut Params, settings: &SinkSettings) -> Result<Self> {
        let given = &settings.kafka_config.codec_config;
        let mut is_string = |name, setting, other| choice(params, name, setting, &[(other, false), ("string", true)]);
        let modes = Modes {
            decimal_as_string: is_string("avro-decimal-handling-mode", &given.avro_decimal_handling_mode, "precise")?,
            unsigned_as_string: is_string(
                "avro-bigint-unsigned-handling-mode",
                &given.avro_bigint_unsigned_handling_mode,
                "long",
            )?,
            latin1: Latin1::read(params)?,
        };
        let tidb_extension = params.flag("enable-tidb-extension", given.enable_tidb_extension)? == Some(true);
        let watermarks = params.flag("avro-enable-watermark", given.avro_enable_watermark)? == Some(true);
        Ok(Self { modes, tidb_extension, control_messages: tidb_extension && watermarks })
    }
}

/// Those of avro.
#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub(super) shared: Shared,
    pub(super) before_value: bool,
    pub(super) checksums: bool,
}

impl Options {
    pub(super) fn read(params: &mut Params, settings: &SinkSettings) -> Result<Self> {
        let shared = Shared::read(params, settings)?;
        let before_value = settings.kafka_config.codec_config.avro_include_before_value;
        let before_value = params.flag("avro-include-before-value", before_value)? == Some(true);
        let can_be_verified =
            shared.tidb_extension && shared.modes.decimal_as_string && shared.modes.unsigned_as_string;
        if settings.row_checksums && !can_be_verified {
            return Err(Error::invalid(
                "[CDC:ErrCodecInvalidConfig] avro with integrity-check-level = \"correctness\" needs \
                 enable-tidb-extension=true, avro-decimal-handling-mode=string and \
                 avro-bigint-unsigned-handling-mode=string",
            ));
        }
        Ok(Self { shared, before_value, checksums: settings.row_checksums })
    }
}

/// Reads a parameter that names one of `choices`. The first is the default.
pub(crate) fn choice<T: Copy, const N: usize>(
    params: &mut Params,
    name: &str,
    setting: &Option<String>,
    choices: &[(&str, T); N],
) -> Result<T> {
    let expected = choices.map(|(name, _)| name).join(" or ");
    let find = |given: &str| choices.iter().find(|(name, _)| *name == given).map(|(_, value)| *value);
    Ok(params.read(name, setting.as_ref(), &expected, find)?.unwrap_or(choices[0].1))
}
