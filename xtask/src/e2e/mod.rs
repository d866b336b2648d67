//! Suites that run the product against real servers on loopback.

mod api;
pub(crate) mod binaries;
mod cases;
pub(crate) mod cdc;
pub(crate) mod certificates;
pub(crate) mod checkpoint;
mod cluster;
mod console;
pub(crate) mod etcd;
pub(crate) mod exactly_once;
mod faults;
mod filters;
pub(crate) mod install;
pub(crate) mod kafka;
mod metrics;
pub(crate) mod mysql;
mod official_client;
mod ports;
pub(crate) mod process;
pub(crate) mod rebuild;
mod routing;
pub(crate) mod server;
mod sink;
mod snapshot;
pub(crate) mod sql;
mod storage;
pub(crate) mod sysbench;
mod tables;
mod verify;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use tokio::sync::OnceCell;

use self::binaries::Binaries;
use self::mysql::Mysql;
use crate::report::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Suite {
    /// Replicate SQL from one MySQL through the testbed and `cdc run` to another.
    Sql,
    /// Drive the MySQL sink as a library, against MySQL and a scripted TiDB.
    Sink,
    /// Run `cdc run` into one fault at a time, and check what it writes and what it says.
    Faults,
    /// Have TiKV's own Rust client write to the testbed while our puller listens.
    OfficialClient,
    /// Replicate SQL to Apache Kafka in each protocol, and rebuild the tables from the messages.
    Kafka,
    /// The same through files, S3, Azure and a mock of GCS.
    Storage,
    /// Kill and freeze `cdc` and Kafka under `exactly-once`, and hold a `read_committed` consumer to every change.
    ExactlyOnce,
    /// Hold filter expressions to MySQL's answers, and run changefeeds with event filters.
    Filters,
    /// Replicate SQL to other schemas and tables.
    Routing,
    /// Use `cdc server` through its API and `cdc cli`, and hold every reply to the OpenAPI document.
    Api,
    /// Kill, freeze, drain and add the nodes of a cluster, and its etcd, under load.
    Cluster,
    /// Have Prometheus scrape two servers, and answer the queries of the dashboard and the alert rules.
    Metrics,
    /// Copy tables with `--initial-snapshot` through writes, DDL, GC, kills and the loss of a node.
    Snapshot,
    /// Use the console in headless Chromium, on two servers and on the playground.
    Console,
    /// Run `cdc verify` on planted differences, under load, and on what each SQL case leaves.
    Verify,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The suite to run [default: all]
    suite: Option<Suite>,
    /// Run only the cases whose name contains this. May be repeated.
    #[arg(long, value_name = "SUBSTRING")]
    only: Vec<String>,
    /// Those of `only` that have selected a case.
    #[arg(skip)]
    matched: RefCell<BTreeSet<String>>,
    /// Run the .sql files in this directory, and nothing else.
    #[arg(long, value_name = "DIR")]
    cases: Option<PathBuf>,
    /// Run a fixed, evenly spread sample of the SQL cases, or of `api`; the first so many of `cluster`, `snapshot`,
    /// `exactly-once` and `console`; the short scenarios of `verify`.
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    /// Have the testbed inject faults drawn from this seed.
    #[arg(long, value_name = "SEED")]
    chaos: Option<u64>,
    /// Kill `cdc run` and restart the downstream at seeded moments. Skips cases whose rows could not be told from repeats.
    #[arg(long)]
    kills: bool,
    /// Run each SQL case to its end before its changefeed starts, with `--initial-snapshot`.
    #[arg(long)]
    initial_snapshot: bool,
    /// Use only this protocol in `kafka` and `storage`. May be repeated.
    #[arg(long, value_name = "NAME")]
    protocol: Vec<String>,
    /// Run this many SQL cases at once, each on three MySQL servers.
    #[arg(long, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
    /// Have `console` save pictures of the page here: narrow and wide, light and dark.
    #[arg(long, value_name = "DIR")]
    screenshots: Option<PathBuf>,
    /// Build the binaries with the release profile.
    #[arg(long)]
    release: bool,
    /// Use the `cdc` and `testbed` in this directory instead of building them.
    #[arg(long, value_name = "DIR", conflicts_with = "release")]
    bin_dir: Option<PathBuf>,
}

impl Args {
    /// Whether `--only` lets the case called `name` run.
    pub(crate) fn selects(&self, name: &str) -> bool {
        let matching: Vec<_> = self.only.iter().filter(|only| name.contains(*only)).collect();
        self.matched.borrow_mut().extend(matching.iter().copied().cloned());
        self.only.is_empty() || !matching.is_empty()
    }

    /// `None` stands for all.
    fn chosen_suite(&self) -> Option<Suite> {
        self.suite.or(self.cases.as_ref().map(|_| Suite::Sql))
    }

    /// Refuses a flag that would be ignored, since the run would then pass for one that it is not.
    fn check_flags(&self) -> Result<()> {
        use Suite::{Api, Cluster, Console, ExactlyOnce, Filters, Kafka, Routing, Snapshot, Sql, Storage, Verify};
        let scripted = |others: &[Suite]| [&[Sql, Kafka, Storage, Routing], others].concat();
        let sampled = scripted(&[ExactlyOnce, Filters, Api, Cluster, Snapshot, Console, Verify]);
        let chosen = self.chosen_suite();
        // A run of all suites takes the last three, which do not change what a case checks.
        for (flag, is_given, suites) in [
            ("--cases", self.cases.is_some(), scripted(&[Verify])),
            ("--initial-snapshot", self.initial_snapshot, scripted(&[])),
            ("--kills", self.kills, scripted(&[])),
            ("--chaos", self.chaos.is_some(), scripted(&[Filters, Snapshot, Verify])),
            ("--protocol", !self.protocol.is_empty(), vec![Kafka, Storage]),
            ("--sample", chosen.is_some() && self.sample.is_some(), sampled),
            ("--jobs", chosen.is_some() && self.jobs.get() > 1, scripted(&[Filters, Verify])),
            ("--screenshots", chosen.is_some() && self.screenshots.is_some(), vec![Console]),
        ] {
            if is_given && !chosen.is_some_and(|chosen| suites.contains(&chosen)) {
                let values = suites.iter().filter_map(Suite::to_possible_value);
                let names: Vec<_> = values.map(|value| format!("`{}`", value.get_name())).collect();
                bail!("{flag} is only for {}", names.join(", "));
            }
        }
        Ok(())
    }

    /// Refuses a `--protocol` that is not among `known`.
    fn check_protocols(&self, known: &[&str]) -> Result<()> {
        for name in &self.protocol {
            ensure!(known.contains(&name.as_str()), "{name} is not among the protocols: {}", known.join(", "));
        }
        Ok(())
    }

    /// Whether `--protocol` lets the protocol called `name` run.
    fn selects_protocol(&self, name: &str) -> bool {
        self.protocol.is_empty() || self.protocol.iter().any(|protocol| protocol == name)
    }

    /// Whether a suite runs its scenarios too, and not only SQL cases.
    fn wants_scenarios(&self) -> bool {
        self.cases.is_none() && !self.initial_snapshot
    }

    async fn binaries(&self) -> Result<Binaries> {
        match &self.bin_dir {
            Some(dir) => Binaries::in_dir(dir),
            None => Binaries::build(self.release).await,
        }
    }
}

pub(crate) async fn run(args: &Args, report: &mut Report) -> Result<()> {
    args.check_flags()?;
    let chosen = args.chosen_suite();
    let prepared = OnceCell::new();
    let mysql = || prepared.get_or_try_init(Mysql::prepare);
    for &suite in Suite::value_variants() {
        if chosen.is_some_and(|chosen| chosen != suite) {
            continue;
        }
        match suite {
            Suite::Sink => sink::run(args, mysql().await?, report).await?,
            Suite::Sql => sql::run(args, mysql().await?, report).await?,
            Suite::Faults => faults::run(args, mysql().await?, report).await?,
            Suite::OfficialClient => official_client::run(args, report).await,
            Suite::Kafka => kafka::run(args, mysql().await?, report).await?,
            Suite::ExactlyOnce => exactly_once::run(args, report).await?,
            Suite::Storage => storage::run(args, mysql().await?, report).await?,
            Suite::Filters => filters::run(args, mysql().await?, report).await?,
            Suite::Routing => routing::run(args, mysql().await?, report).await?,
            Suite::Api => api::run(args, mysql().await?, report).await?,
            Suite::Metrics => metrics::run(args, mysql().await?, report).await?,
            Suite::Verify => verify::run(args, mysql().await?, report).await?,
            Suite::Console => console::run(args, mysql().await?, report).await?,
            Suite::Snapshot => snapshot::run(args, mysql().await?, report).await?,
            Suite::Cluster => cluster::run(args, mysql().await?, report).await?,
        }
    }
    for only in &args.only {
        ensure!(args.matched.borrow().contains(only), "--only {only} selects no case");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: Args,
    }

    fn parse(line: &str) -> Args {
        Line::parse_from(["e2e"].into_iter().chain(line.split(' '))).args
    }

    #[test]
    fn a_flag_that_would_be_ignored_is_refused() {
        for line in ["sql --chaos 1 --kills", "filters --chaos 1", "--cases dir --kills", "--sample 3 --jobs 2"] {
            parse(line).check_flags().expect(line);
        }
        for line in ["--kills", "filters --kills", "api --chaos 1", "sql --protocol csv", "faults --sample 1"] {
            parse(line).check_flags().expect_err(line);
        }
        parse("storage --protocol csv --protocol cvs").check_protocols(&["csv"]).unwrap_err();
    }
}
