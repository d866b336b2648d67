//! The refusal of stored data that a later release wrote.

use std::fmt::Display;

use tiderace_common::{Error, ErrorKind, Result};

pub(crate) fn refuse_newer(what: impl Display, found: Option<u64>, known: u64) -> Result<()> {
    let Some(found) = found.filter(|found| *found > known) else { return Ok(()) };
    Err(Error::new(
        ErrorKind::Unsupported,
        format_args!(
            "{what} is in format {found}, and this release reads only format {known}; run the newer release that wrote it"
        ),
    ))
}
