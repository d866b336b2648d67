//! The options of canal-json, from a sink's parameters.

use tiderace_common::Result;

use super::{CanalOptions, Latin1};
use crate::SinkSettings;
use crate::uri::Params;

impl CanalOptions {
    pub(crate) fn read(params: &mut Params, settings: &SinkSettings) -> Result<Self> {
        let mut flag = |name, setting| params.flag(name, setting).map(|flag| flag == Some(true));
        let content_compatible = flag("content-compatible", settings.content_compatible)?;
        let only_updated_columns = flag("only-output-updated-columns", settings.only_output_updated_columns)?;
        Ok(Self {
            tidb_extension: flag("enable-tidb-extension", settings.kafka_config.codec_config.enable_tidb_extension)?,
            content_compatible,
            only_updated_columns: only_updated_columns || content_compatible,
            delete_only_handle: settings.delete_only_output_handle_key_columns == Some(true),
            row_key: flag("output-row-key", None)?,
            latin1: Latin1::read(params)?,
        })
    }
}

impl Latin1 {
    pub(crate) fn read(params: &mut Params) -> Result<Self> {
        let mode = params.read("latin1-handling-mode", None::<&str>, "text or bytes", |mode| match mode {
            "text" => Some(Self::Text),
            "bytes" => Some(Self::Bytes),
            _ => None,
        })?;
        Ok(mode.unwrap_or_default())
    }
}
