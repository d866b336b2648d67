//! TiCDC's avro messages.

pub(crate) mod binary;

pub(crate) fn configure(
    _params: &mut crate::uri::Params,
    _settings: &crate::SinkSettings,
) -> tiderace_common::Result<super::Opener> {
    Err(tiderace_common::Error::invalid("this protocol is not supported"))
}
