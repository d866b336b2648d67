//! Suites that run the product against real servers on loopback.

mod api;
pub(crate) mod binaries;
mod cases;
pub(crate) mod cdc;
pub(crate) mod certificates;
mod checkpoint;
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
mod sql;
mod storage;
pub(crate) mod sysbench;
mod tables;
mod verify;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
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
    /// Run only the cases whose name contains this.
    #[arg(long, value_name = "SUBSTRING")]
    only: Option<String>,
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
        self.only.as_ref().is_none_or(|only| name.contains(only))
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
    let chosen = args.suite.or(args.cases.as_ref().map(|_| Suite::Sql));
    let runs_cases = matches!(chosen, Some(Suite::Sql | Suite::Kafka | Suite::Storage | Suite::Routing));
    let takes_cases = runs_cases || chosen == Some(Suite::Verify);
    ensure!(args.cases.is_none() || takes_cases, "only `sql`, `kafka`, `storage`, `routing` and `verify` take --cases");
    ensure!(!args.initial_snapshot || runs_cases, "--initial-snapshot is for `sql`, `kafka`, `storage` and `routing`");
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
    Ok(())
}
