//! Chooses cases, and runs them in turn or side by side on MySQL servers that are cleared in between.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use super::pipeline::Setup;
use super::servers::Servers;
use super::tally::Tally;
use crate::e2e::Args;
use crate::e2e::binaries::Binaries;
use crate::e2e::cases::{Attempt, Sampling, check_no_panic, limited, select};
use crate::e2e::mysql::Mysql;
use crate::files::files_in;
use crate::report::Report;
use crate::workspace;

pub(crate) trait Case {
    /// Whether a full run under `--chaos` or `--kills` has to meet every kind of fault.
    const MEETS_EVERY_FAULT: bool = true;

    /// Without the name of its suite.
    fn name(&self) -> String;

    /// The servers hold no user database.
    async fn run(&self, servers: &mut Servers, setup: Setup<'_>) -> Result<Outcome>;
}

pub(crate) enum Outcome {
    Passed,
    Skipped(String),
}

/// Runs those of `cases` that `--only` and `--sample` select, `--jobs` at a time.
pub(crate) async fn run_cases<C: Case>(
    suite: &str,
    cases: impl IntoIterator<Item = C>,
    args: &Args,
    mysql: &Mysql,
    report: &mut Report,
) -> Result<()> {
    let cases: Vec<_> = cases.into_iter().map(|case| (format!("{suite}/{}", case.name()), case)).collect();
    let total = cases.len();
    let queue = select(cases, Sampling::Spread, args, report);
    if queue.is_empty() {
        return Ok(());
    }
    let binaries = args.binaries().await?;
    let is_full = args.only.is_empty() && queue.len() == total;
    let jobs = args.jobs.get().min(queue.len());
    let (queue, report) = (RefCell::new(queue.into_iter()), RefCell::new(report));
    let run = Run { args, mysql, binaries, tally: Tally::default(), has_passed: Cell::new(false), queue, report };
    futures::future::try_join_all((0..jobs).map(|_| run.work())).await?;
    if args.chaos.is_some() || args.kills {
        println!("{}", run.tally);
    }
    // Strikes also fall in a case that is then skipped, and must not pass a run that has compared nothing.
    if (args.chaos.is_some() || args.kills) && run.has_passed.get() {
        let mut report = run.report.borrow_mut();
        if is_full && C::MEETS_EVERY_FAULT {
            report.record(format_args!("{suite}/every_kind_of_fault_struck"), run.tally.check_complete());
        } else if args.kills {
            report.record(format_args!("{suite}/kills_struck"), run.tally.check_kills());
        }
    }
    Ok(())
}

/// What the jobs of a run share.
struct Run<'a, C> {
    args: &'a Args,
    mysql: &'a Mysql,
    binaries: Binaries,
    tally: Tally,
    /// Whether any case has.
    has_passed: Cell<bool>,
    queue: RefCell<std::vec::IntoIter<(String, C)>>,
    report: RefCell<&'a mut Report>,
}

impl<C: Case> Run<'_, C> {
    /// Takes cases off the queue, on servers of its own.
    async fn work(&self) -> Result<()> {
        let mut reusable = None;
        for (name, case) in std::iter::from_fn(|| self.queue.borrow_mut().next()) {
            let mut servers = clean_servers(reusable.take(), self.mysql).await?;
            let attempt = Attempt::begin()?;
            let seed = seed_for(&name, self.args.chaos.unwrap_or(0));
            let setup = Setup {
                binaries: &self.binaries,
                dir: attempt.dir(),
                seed,
                chaos: self.args.chaos.map(|_| seed),
                kills: self.args.kills,
                initial_snapshot: self.args.initial_snapshot,
                tally: &self.tally,
                zone: None,
                sink_parameters: None,
            };
            let outcome = limited(case.run(&mut servers, setup)).await;
            let mut report = self.report.borrow_mut();
            match outcome {
                Ok(Outcome::Passed) => {
                    let has_passed = attempt.record(&mut report, name, Ok(()));
                    self.has_passed.set(self.has_passed.get() || has_passed);
                }
                Ok(Outcome::Skipped(reason)) if check_no_panic(attempt.dir()).is_ok() => report.skip(name, reason),
                Ok(Outcome::Skipped(reason)) => drop(attempt.record(&mut report, name, Err(anyhow!(reason)))),
                // The servers go too, in whatever state the failure left them.
                Err(error) => {
                    let copied = servers.copy_logs(attempt.dir());
                    attempt.record(&mut report, name, Err(error));
                    copied?;
                    continue;
                }
            }
            reusable = Some(servers);
        }
        Ok(())
    }
}

/// Each case meets other faults, and the same ones whichever cases run beside it.
fn seed_for(name: &str, seed: u64) -> u64 {
    name.bytes().fold(seed, |seed, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..))
}

async fn clean_servers(used: Option<Servers>, mysql: &Mysql) -> Result<Servers> {
    if let Some(servers) = used {
        match servers.clear().await {
            Ok(()) => return Ok(servers),
            Err(error) => eprintln!("replacing the servers: {error:#}"),
        }
    }
    Servers::start(mysql).await
}

/// The .sql files of `--cases`, or else the project's own.
pub(crate) async fn case_files(args: &Args) -> Result<Vec<PathBuf>> {
    match &args.cases {
        Some(dir) => files_in(dir, "sql"),
        None => files_in(&workspace::root().await?.join("xtask/cases"), "sql"),
    }
}

/// The name of the case that runs `file`.
pub(crate) fn case_name(file: &Path) -> String {
    file.file_stem().unwrap_or_default().display().to_string()
}
