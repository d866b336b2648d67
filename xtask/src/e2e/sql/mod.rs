//! The `sql` suite: source MySQL -> `testbed serve --follow` -> `cdc run` -> a second MySQL.
//!
//! MySQL is the judge: whatever ran on the source, the downstream must end up equal to it.

mod case;
mod contents;
mod kills;
mod pipeline;
mod planted;
mod script;
mod servers;
mod strikes;
mod tally;
mod testbed;

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use self::pipeline::Setup;
use self::servers::Servers;
use self::tally::Tally;
use super::Args;
use super::binaries::Binaries;
use super::mysql::Mysql;
use crate::report::Report;
use crate::workspace;

enum Case {
    File(PathBuf),
    PlantedDifferences,
    SysbenchWithKills,
}

enum Outcome {
    Passed,
    Skipped(String),
}

impl Case {
    fn name(&self) -> String {
        match self {
            Self::File(file) => format!("sql/{}", file.file_stem().unwrap_or_default().display()),
            Self::PlantedDifferences => "sql/planted_differences".to_owned(),
            Self::SysbenchWithKills => "sql/sysbench_with_kills".to_owned(),
        }
    }

    async fn run(&self, servers: &mut Servers, setup: Setup<'_>) -> Result<Outcome> {
        match self {
            Self::File(file) => case::run(file, servers, setup).await,
            Self::PlantedDifferences => planted::run(servers).await.map(|()| Outcome::Passed),
            Self::SysbenchWithKills => kills::run(servers, setup).await.map(|()| Outcome::Passed),
        }
    }
}

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    let cases = select_cases(args).await?;
    if cases.is_empty() {
        return Ok(());
    }
    let binaries = args.binaries().await?;
    let (total, sample) = (cases.len(), args.sample.map_or(usize::MAX, usize::from));
    let mut queue = Vec::new();
    for (index, case) in cases.into_iter().enumerate() {
        if is_sampled(index, total, sample) {
            queue.push(case);
        } else {
            report.skip(case.name(), "not in the sample");
        }
    }
    let is_full = args.only.is_none() && queue.len() == total;
    let jobs = args.jobs.get().min(queue.len());
    let (queue, report) = (RefCell::new(queue.into_iter()), RefCell::new(report));
    let run = Run { args, mysql, binaries, tally: Tally::default(), queue, report };
    futures::future::try_join_all((0..jobs).map(|_| run.work())).await?;
    if args.chaos.is_some() {
        println!("{}", run.tally);
        if is_full {
            run.report.borrow_mut().record("sql/every_kind_of_fault_struck", run.tally.check_complete());
        }
    }
    Ok(())
}

/// What the jobs of a run share.
struct Run<'a> {
    args: &'a Args,
    mysql: &'a Mysql,
    binaries: Binaries,
    tally: Tally,
    queue: RefCell<std::vec::IntoIter<Case>>,
    report: RefCell<&'a mut Report>,
}

impl Run<'_> {
    /// Takes cases off the queue, on servers of its own.
    async fn work(&self) -> Result<()> {
        let mut reusable = None;
        for case in std::iter::from_fn(|| self.queue.borrow_mut().next()) {
            let mut servers = clean_servers(reusable.take(), self.mysql).await?;
            let (name, dir) = (case.name(), TempDir::with_prefix("tiderace-e2e-")?);
            let setup = Setup {
                binaries: &self.binaries,
                dir: dir.path(),
                chaos: self.args.chaos.map(|seed| seed_for(&name, seed)),
                kills: self.args.kills,
                tally: &self.tally,
                zone: None,
                sink_parameters: None,
            };
            let started = Instant::now();
            let outcome = case.run(&mut servers, setup).await;
            let mut report = self.report.borrow_mut();
            match outcome {
                Ok(Outcome::Passed) => report.pass(format_args!("{name} ({:.1?})", started.elapsed())),
                Ok(Outcome::Skipped(reason)) => report.skip(name, reason),
                // The servers go too, in whatever state the failure left them.
                Err(error) => {
                    let dir = dir.keep();
                    servers.copy_logs(&dir)?;
                    report.fail(name, format_args!("{error:#}\nlogs: {}", dir.display()));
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

async fn select_cases(args: &Args) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    if let Some(dir) = &args.cases {
        cases.extend(files_in(dir)?);
    } else {
        cases.push(Case::PlantedDifferences);
        cases.extend(files_in(&workspace::root().await?.join("xtask/cases"))?);
        cases.push(Case::SysbenchWithKills);
    }
    cases.retain(|case| args.selects(&case.name()));
    Ok(cases)
}

fn files_in(dir: &Path) -> Result<impl Iterator<Item = Case> + use<>> {
    let entries = fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "sql"));
    ensure!(!files.is_empty(), "{} holds no .sql file", dir.display());
    files.sort();
    Ok(files.into_iter().map(Case::File))
}

/// Picks at most `size` of `total` indexes, evenly spread and the same on every run.
fn is_sampled(index: usize, total: usize, size: usize) -> bool {
    size >= total || index * size % total < size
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
}
