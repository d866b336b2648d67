//! What the suites share in listing, running and judging their cases.

use std::fmt::{Debug, Display};
use std::panic::Location;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::report::Report;

/// A table of async functions of one argument, each under its own name behind a prefix.
macro_rules! cases {
    ($prefix:literal: $($owner:ident::$case:ident),* $(,)?) => {
        &[$((concat!($prefix, stringify!($case)), |given| Box::pin($owner::$case(given)))),*]
    };
}
pub(super) use cases;

/// A directory for a case's data and logs.
pub(super) fn new_dir() -> Result<TempDir> {
    Ok(TempDir::with_prefix("tiderace-e2e-")?)
}

/// One run of a case, with a directory that is kept if it fails.
pub(super) struct Attempt {
    started: Instant,
    dir: TempDir,
}

impl Attempt {
    pub(super) fn begin() -> Result<Self> {
        Ok(Self { started: Instant::now(), dir: new_dir()? })
    }

    pub(super) fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(super) fn record(self, report: &mut Report, name: impl Display, outcome: Result<()>) {
        self.record_measured(report, name, outcome.map(|()| String::new()));
    }

    /// For a case that returns what it has measured.
    pub(super) fn record_measured(self, report: &mut Report, name: impl Display, outcome: Result<String>) {
        match outcome {
            Ok(measured) => {
                let details = format!("{:.1?}; {measured}", self.started.elapsed());
                report.pass(format_args!("{name} ({})", details.trim_end_matches("; ")));
            }
            Err(error) => report.fail(name, with_logs(&error, &self.dir.keep())),
        }
    }
}

pub(super) fn with_logs(error: &anyhow::Error, dir: &Path) -> String {
    format!("{error:#}\nlogs: {}", dir.display())
}

#[track_caller]
pub(super) fn same<A: PartialEq<B> + Debug, B: Debug>(found: A, expected: B) -> Result<()> {
    let shown = |value: &dyn Debug| format!("{:.2000}", format!("{value:?}"));
    ensure!(found == expected, "{}: found {} instead of {}", Location::caller(), shown(&found), shown(&expected));
    Ok(())
}
