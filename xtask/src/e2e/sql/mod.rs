//! The `sql` suite: source MySQL -> `testbed serve --follow` -> `cdc run` -> a second MySQL.
//!
//! MySQL is the judge: whatever ran on the source, the downstream must end up equal to it.

mod case;
mod checkpoint;
mod contents;
mod kills;
mod pipeline;
mod planted;
mod script;
mod servers;
mod testbed;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use self::pipeline::Setup;
use self::servers::Servers;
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

impl Case {
    fn name(&self) -> String {
        match self {
            Self::File(file) => format!("sql/{}", file.file_stem().unwrap_or_default().display()),
            Self::PlantedDifferences => "sql/planted_differences".to_owned(),
            Self::SysbenchWithKills => "sql/sysbench_with_kills".to_owned(),
        }
    }

    async fn run(&self, servers: &mut Servers, setup: Setup<'_>) -> Result<()> {
        match self {
            Self::File(file) => case::run(file, servers, setup).await,
            Self::PlantedDifferences => planted::run(servers).await,
            Self::SysbenchWithKills => kills::run(servers, setup).await,
        }
    }
}

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    let cases = select_cases(args).await?;
    if cases.is_empty() {
        return Ok(());
    }
    let binaries = match &args.bin_dir {
        Some(dir) => Binaries::in_dir(dir)?,
        None => Binaries::build(args.release).await?,
    };
    let (total, sample) = (cases.len(), args.sample.map_or(usize::MAX, usize::from));
    let mut reusable = None;
    for (index, case) in cases.into_iter().enumerate() {
        if !is_sampled(index, total, sample) {
            report.skip(case.name(), "not in the sample");
            continue;
        }
        let mut servers = clean_servers(reusable.take(), mysql).await?;
        let dir = TempDir::with_prefix("tiderace-e2e-")?;
        let setup = Setup { binaries: &binaries, dir: dir.path(), chaos: args.chaos, zone: None };
        let started = Instant::now();
        match case.run(&mut servers, setup).await {
            Ok(()) => {
                report.pass(format_args!("{} ({:.1?})", case.name(), started.elapsed()));
                reusable = Some(servers);
            }
            // The servers go too, in whatever state the failure left them.
            Err(error) => {
                let dir = dir.keep();
                servers.copy_logs(&dir)?;
                report.fail(case.name(), format_args!("{error:#}\nlogs: {}", dir.display()));
            }
        }
    }
    Ok(())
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
