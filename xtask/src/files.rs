//! Finds the files of a suite.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// Sorted by name. A folder without any is an error, so that no suite passes for want of cases.
pub(crate) fn files_in(dir: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension)));
    files.sort();
    ensure!(!files.is_empty(), "{} holds no .{extension} file", dir.display());
    Ok(files)
}
