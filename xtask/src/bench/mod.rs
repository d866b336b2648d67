//! Benchmarks of the whole system. `docs/performance.md` gives the method of each.

mod backlog;
mod cdc;
mod ddl;
mod exactly_once;
mod fanout;
mod figures;
pub(crate) mod kafka;
mod latency;
mod memory;
mod mysql;
mod pipeline;
pub(crate) mod plot;
mod snapshot;
mod stage;
mod tables;
mod talker;
mod upstream;
mod usage;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};
use tiderace_testbed::unstable::trace::ROWS_PER_TRANSACTION;

use crate::e2e::binaries::Binaries;
use crate::workspace;

/// The longest wait for any one step.
const WAIT_LIMIT: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Name {
    /// Peak memory and disk through a huge transaction, a backlog and a stalled sink.
    Memory,
    /// Rows per CPU-second to canal-json, against a bare gRPC client.
    Pipeline,
    /// Transactions per second into MySQL, against MySQL's own replica.
    Mysql,
    /// Rows per CPU-second into Kafka, against Debezium's embedded engine and a bare producer.
    Kafka,
    /// The throughput and the latency that `exactly-once` costs.
    ExactlyOnce,
    /// Memory, start-up time, idle CPU and lag with a million tables.
    Tables,
    /// The delay that is added to a row, and to the checkpoint.
    Latency,
    /// The CPU of 20 changefeeds against one.
    Fanout,
    /// The time per DDL among many tables against few.
    Ddl,
    /// Rows per second of the initial snapshot into MySQL, against `mysqldump` piped into `mysql`.
    Snapshot,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The benchmark to run [default: all, and the crates' criterion benches]
    name: Option<Name>,
    /// Print one JSON object, with the figures of every run.
    #[arg(long)]
    json: bool,
    /// Shrink the work to this fraction.
    #[arg(long, value_name = "FRACTION", default_value_t = 1.0)]
    scale: f64,
    /// Report the medians of this many runs.
    #[arg(long, value_name = "N", default_value = "3")]
    runs: NonZeroUsize,
    /// Run only this variant. Figures that need the others are null.
    #[arg(long, value_name = "VARIANT", requires = "name")]
    only: Option<String>,
    /// Measure nothing: serve the variant's trace until interrupted, and print the command that reads it.
    #[arg(long, requires = "only")]
    serve: bool,
    /// The length of the text column in `memory`. sysbench's is 119.
    #[arg(long, value_name = "BYTES", default_value_t = 1000)]
    text_bytes: usize,
    /// Leave out the criterion benches.
    #[arg(long, conflicts_with = "name")]
    no_criterion: bool,
    /// Use the `cdc`, `testbed` and `kafka_probe` in this directory instead of building them for release.
    #[arg(long, value_name = "DIR")]
    bin_dir: Option<PathBuf>,
}

/// What every benchmark is given.
struct Bench {
    args: Args,
    binaries: Binaries,
}

impl Bench {
    fn scaled(&self, full: u64) -> u64 {
        ((full as f64 * self.args.scale) as u64).max(1)
    }

    /// Whole transactions.
    fn scaled_rows(&self, full: u64) -> u64 {
        self.scaled(full).next_multiple_of(ROWS_PER_TRANSACTION)
    }

    fn runs(&self) -> std::ops::Range<usize> {
        0..self.args.runs.get()
    }

    /// The variants that `--only` lets run.
    fn select<T>(&self, variants: impl IntoIterator<Item = (&'static str, T)>) -> Result<Vec<(&'static str, T)>> {
        let mut variants = Vec::from_iter(variants);
        let names: Vec<_> = variants.iter().map(|(name, _)| *name).collect();
        variants.retain(|(name, _)| self.args.only.as_ref().is_none_or(|only| only == name));
        ensure!(!variants.is_empty(), "the variants are {}", names.join(", "));
        Ok(variants)
    }

    async fn measure(&self, name: Name) -> Result<(String, Value)> {
        let label = name.to_possible_value().context("the benchmark has no name")?.get_name().to_owned();
        eprintln!("{label}");
        let result = match name {
            Name::Memory => memory::run(self).await,
            Name::Pipeline => pipeline::run(self).await,
            Name::Mysql => mysql::run(self).await,
            Name::Kafka => kafka::run(self).await,
            Name::ExactlyOnce => exactly_once::run(self).await,
            Name::Tables => tables::run(self).await,
            Name::Latency => latency::run(self).await,
            Name::Fanout => fanout::run(self).await,
            Name::Ddl => ddl::run(self).await,
            Name::Snapshot => snapshot::run(self).await,
        };
        let mut result = result.with_context(|| label.clone())?;
        if !self.args.json {
            print!("{}", figures::table(&label, &result));
        }
        (result["name"], result["scale"]) = (json!(label), json!(self.args.scale));
        result["runs"] = json!(self.args.runs);
        result["cores"] = json!(std::thread::available_parallelism()?);
        Ok((label, result))
    }
}

pub(crate) async fn run(args: Args) -> Result<()> {
    ensure!(args.scale > 0.0 && args.scale <= 1.0, "--scale must be above 0 and at most 1");
    let binaries = match &args.bin_dir {
        Some(dir) => Binaries::in_dir(dir)?,
        None => Binaries::build(true).await?,
    };
    if matches!(args.name, None | Some(Name::Kafka)) {
        // Now, rather than after the benchmarks before it.
        binaries.kafka_probe()?;
    }
    let bench = Bench { args, binaries };
    let results = match bench.args.name {
        Some(name) => bench.measure(name).await?.1,
        None => {
            if !bench.args.no_criterion {
                workspace::succeed(workspace::cargo().args(["bench", "--workspace"])).await?;
            }
            let mut results = serde_json::Map::new();
            for &name in Name::value_variants() {
                results.extend([bench.measure(name).await?]);
            }
            results.into()
        }
    };
    if bench.args.json {
        println!("{results}");
    }
    Ok(())
}
