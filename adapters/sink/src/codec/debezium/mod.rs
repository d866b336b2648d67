//! TiCDC's debezium messages.

pub(crate) fn configure_json(
    _params: &mut crate::uri::Params,
    _settings: &crate::SinkSettings,
) -> tiderace_common::Result<super::Opener> {
    Err(tiderace_common::Error::invalid("this protocol is not supported"))
}

pub(crate) fn configure_avro(
    _params: &mut crate::uri::Params,
    _settings: &crate::SinkSettings,
) -> tiderace_common::Result<super::Opener> {
    Err(tiderace_common::Error::invalid("this protocol is not supported"))
}
