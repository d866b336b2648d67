//! Keeps a second process out of a data directory.

use std::fmt::Display;
use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tiderace_common::{Error, Result};

/// Locks `directory` until the file is dropped. A new one is for its owner alone, since rows spill into it.
///
/// The error is retryable only if another has the lock, which may be about to let go.
pub fn lock_directory(directory: &Path) -> Result<File> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(directory);
    let opened = created.and_then(|()| File::options().create(true).append(true).open(directory.join("lock")));
    let file = opened.map_err(|error| unusable(directory, error))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::unavailable(unusable(directory, "another process is using it"))),
        Err(TryLockError::Error(error)) => Err(unusable(directory, error)),
    }
}

pub(crate) fn unusable(directory: &Path, cause: impl Display) -> Error {
    Error::invalid(format_args!("cannot use {} as data directory: {cause}", directory.display()))
}
