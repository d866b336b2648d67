//! What the suites share in listing, running and judging their cases.

use std::fmt::{Debug, Display};
use std::fs;
use std::io::ErrorKind;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::FutureExt;
use tempfile::TempDir;

use super::Args;
use crate::report::Report;

/// Only for a case that hangs. The waits inside a case have shorter limits, and say what they waited for.
const CASE_LIMIT: Duration = Duration::from_secs(30 * 60);

/// A table of async functions of one argument, each under its own name behind a prefix.
macro_rules! cases {
    ($prefix:literal: $($owner:ident::$case:ident),* $(,)?) => {
        &[$((concat!($prefix, stringify!($case)), |given| Box::pin($owner::$case(given)))),*]
    };
}
pub(super) use cases;

/// Which cases `--sample N` keeps.
#[derive(Clone, Copy)]
pub(super) enum Sampling {
    /// N of those that `--only` selects, evenly spread.
    Spread,
    /// The first N of all.
    First,
    /// The first so many of all, whatever N is.
    Fixed(usize),
}

/// The cases that `--only` and `--sample` select. Those that only the sample leaves out are reported as skipped.
pub(super) fn select<N: AsRef<str>, C>(
    cases: impl IntoIterator<Item = (N, C)>,
    sampling: Sampling,
    args: &Args,
    report: &mut Report,
) -> Vec<(N, C)> {
    let named: Vec<_> = cases.into_iter().enumerate().filter(|(_, (name, _))| args.selects(name.as_ref())).collect();
    let (total, mut selected) = (named.len(), Vec::new());
    for (index, (place, (name, case))) in named.into_iter().enumerate() {
        let is_kept = args.sample.is_none_or(|size| match sampling {
            Sampling::Spread => is_sampled(index, total, size.get()),
            Sampling::First => place < size.get(),
            Sampling::Fixed(size) => place < size,
        });
        if is_kept {
            selected.push((name, case));
        } else {
            report.skip(name.as_ref(), "not in the sample");
        }
    }
    selected
}

/// Picks at most `size` of `total` indexes, evenly spread and the same on every run.
fn is_sampled(index: usize, total: usize, size: usize) -> bool {
    size >= total || index * size % total < size
}

/// Fails a case that does not end.
pub(super) fn limited<T>(case: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    limited_to(CASE_LIMIT, case)
}

pub(super) fn limited_to<T>(limit: Duration, case: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    // Boxed, since a case's future is large and would be copied into every future around it.
    let timed = tokio::time::timeout(limit, Box::pin(case));
    timed.map(move |outcome| outcome.unwrap_or_else(|_| Err(anyhow!("the case has not ended within {limit:?}"))))
}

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

    /// Returns whether the case has passed, which it has not if a log holds a panic.
    pub(super) fn record(self, report: &mut Report, name: impl Display, outcome: Result<()>) -> bool {
        self.record_measured(report, name, outcome.map(|()| String::new()))
    }

    /// For a case that returns what it has measured.
    pub(super) fn record_measured(self, report: &mut Report, name: impl Display, outcome: Result<String>) -> bool {
        let error = match (outcome, check_no_panic(self.dir())) {
            (Ok(measured), Ok(())) => {
                let details = format!("{:.1?}; {measured}", self.started.elapsed());
                report.pass(format_args!("{name} ({})", details.trim_end_matches("; ")));
                return true;
            }
            (Err(error), Ok(())) | (Ok(_), Err(error)) => error,
            (Err(error), Err(panic)) => anyhow!("{error:#}\n{panic:#}"),
        };
        report.fail(name, with_logs(&error, &self.dir.keep()));
        false
    }
}

/// Every `cdc*.log` under `dir`.
pub(super) fn cdc_logs(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(dir) {
        // A node that still runs may have removed it.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {}", dir.display()))?,
    };
    let mut logs = Vec::new();
    for entry in entries {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            logs.extend(cdc_logs(&entry.path())?);
        } else if entry.file_name().to_str().is_some_and(|name| name.starts_with("cdc") && name.ends_with(".log")) {
            logs.push(entry.path());
        }
    }
    Ok(logs)
}

/// A server turns a changefeed's panic into a retry, so only its log shows one.
pub(super) fn check_no_panic(dir: &Path) -> Result<()> {
    for file in cdc_logs(dir)? {
        let log = fs::read(&file)?;
        let log = String::from_utf8_lossy(&log);
        let mut lines = log.lines().skip_while(|line| !line.contains("panicked"));
        if let Some(place) = lines.next() {
            bail!("{} holds a panic:\n{place}\n{}", file.display(), lines.next().unwrap_or_default());
        }
    }
    Ok(())
}

/// For a suite whose steps share `dir`, which is kept if a log holds a panic.
pub(super) fn record_panics(report: &mut Report, suite: &str, dir: TempDir) {
    let outcome = check_no_panic(dir.path()).map_err(|error| with_logs(&error, &dir.keep()));
    report.record(format_args!("{suite}/no_log_holds_a_panic"), outcome);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_spread_and_has_the_size_asked_for() {
        let sample = |total, size| (0..total).filter(move |&index| is_sampled(index, total, size));
        assert_eq!(sample(10, 3).collect::<Vec<_>>(), [0, 4, 7]);
        for size in 0..80 {
            assert_eq!(sample(68, size).count(), size.min(68));
        }
    }

    #[test]
    fn a_panic_is_found_in_a_log_of_cdc_at_any_depth() {
        let (dir, panic) = (new_dir().unwrap(), "started\nthread 'main' panicked at a.rs:1:1:\nplanted\n");
        fs::create_dir_all(dir.path().join("a/b")).unwrap();
        fs::write(dir.path().join("cdc.log"), "started\n").unwrap();
        fs::write(dir.path().join("etcd.log"), panic).unwrap();
        check_no_panic(dir.path()).unwrap();
        fs::write(dir.path().join("a/b/cdc-1.log"), panic).unwrap();
        assert!(check_no_panic(dir.path()).unwrap_err().to_string().ends_with("a.rs:1:1:\nplanted"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_case_that_hangs_fails() {
        limited(std::future::pending::<Result<()>>()).await.unwrap_err();
    }
}
