//! A testbed that serves one trace to one run after another.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tempfile::TempDir;
use tiderace_testbed::unstable::trace::{Received, Trace};

use super::Bench;
use super::cdc::Setup;
use super::talker::Talker;

/// TiKV's default.
pub(super) const RESOLVED_INTERVAL: Duration = Duration::from_secs(1);
const ALLOCATOR_OPTIONS: &str = "_RJEM_MALLOC_CONF";

pub(super) struct Stage<'a> {
    pub(super) bench: &'a Bench,
    pub(super) trace: Trace,
    pub(super) testbed: Talker,
    pub(super) pd_url: String,
    pub(super) start_ts: u64,
    /// Where the next run writes, if its output is Kafka.
    pub(super) kafka_uri: String,
    pub(super) dir: TempDir,
}

impl<'a> Stage<'a> {
    /// With `--serve` it prints how to run `cdc` as `setup` says, and never returns.
    pub(super) async fn start(bench: &'a Bench, trace: Trace, setup: Setup) -> Result<Self> {
        let trace = Trace { manual_start: !bench.args.serve, ..trace };
        let dir = TempDir::with_prefix("tiderace-bench-")?;
        let file = trace_file(&dir);
        std::fs::write(&file, serde_json::to_vec_pretty(&trace)?)?;
        let mut command = Command::new(&bench.binaries.testbed);
        command.args(["serve", "--addr=127.0.0.1:0", "--trace"]).arg(file);
        command.arg(format!("--resolved-ts-interval={}ms", RESOLVED_INTERVAL.as_millis()));
        let mut testbed = Talker::spawn("testbed", command, dir.path())?;
        let start_ts = testbed.hear("start").await?.parse()?;
        let pd_url = testbed.hear("ready").await?;
        let mut stage = Self { bench, trace, testbed, pd_url, start_ts, kafka_uri: String::new(), dir };
        if bench.args.serve {
            stage.serve(setup).await?;
        }
        Ok(stage)
    }

    async fn serve(&mut self, setup: Setup) -> Result<()> {
        let command = setup.command(self, "DIR".as_ref());
        println!("Each run gets the whole trace, and needs an empty DIR:\n{command:?} >/dev/null");
        loop {
            match self.testbed.heard("")? {
                Some(line) => println!("{line}"),
                None => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// A `testbed` command that works on the trace.
    pub(super) fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(&self.bench.binaries.testbed);
        command.args([name, "--trace"]).arg(trace_file(&self.dir));
        command
    }

    /// Starts the bare client, and returns once it has subscribed to every table.
    pub(super) async fn bare_client(&self) -> Result<Talker> {
        let mut command = self.tool("receive");
        // One thread is its cheapest form, since nothing then has to be woken.
        command.args(["--pd", &self.pd_url]).env("TOKIO_WORKER_THREADS", "1");
        command.env(ALLOCATOR_OPTIONS, allocator_options_of(&self.bench.binaries.cdc)?);
        let mut client = Talker::spawn("bare", command, self.dir.path())?;
        client.hear("subscribed").await?;
        Ok(client)
    }

    /// Waits until the bare client has the whole trace.
    pub(super) async fn received(&self, client: &mut Talker) -> Result<Received> {
        let received: Received = serde_json::from_str(&client.hear("received").await?)?;
        ensure!(received.rows == self.trace.rows, "the bare client got {} of {} rows", received.rows, self.trace.rows);
        Ok(received)
    }

    /// Starts the replay, and returns the ts at which it ends.
    pub(super) async fn play(&mut self) -> Result<u64> {
        self.testbed.process.signal(Signal::USR1)?;
        Ok(self.testbed.hear("playing").await?.parse()?)
    }

    /// Waits until the testbed has seen its last client go.
    pub(super) async fn rewind(&mut self) -> Result<()> {
        self.testbed.hear("rewound").await.map(drop)
    }
}

/// The options that make jemalloc faster in `cdc`, as it reports them. The decay is left out: it costs time, and is
/// there to hold `cdc` to its budget.
fn allocator_options_of(cdc: &Path) -> Result<String> {
    let report = Command::new(cdc).arg("--version").env(ALLOCATOR_OPTIONS, "confirm_conf:true").output()?.stderr;
    let report = String::from_utf8_lossy(&report);
    let built_in = report.lines().find_map(|line| line.split_once("global variable malloc_conf): "));
    let options = built_in.map(|(_, quoted)| quoted.trim_matches('"')).filter(|options| !options.is_empty());
    let options = options.context("cdc reports no options of jemalloc")?.split(',');
    Ok(Vec::from_iter(options.filter(|option| !option.starts_with("dirty_decay_ms:"))).join(","))
}

fn trace_file(dir: &TempDir) -> PathBuf {
    dir.path().join("trace.json")
}
