//! `testbed`: runs the stand-in TiDB cluster as a server.

use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Parser, ValueEnum};
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions, GcSemantics};
use tiderace_testbed::unstable::follow::{Follower, Progress};
use tiderace_testbed::unstable::tidb::{Tidb, TidbOptions};
use tiderace_testbed::unstable::trace::{self, Replay, Trace};
use tiderace_testbed::unstable::workload;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// `testbed receive` is the baseline of a benchmark, and is tuned as `cdc` is.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// The least time between two `followed` lines.
const REPORT_INTERVAL: Duration = Duration::from_millis(10);

/// A stand-in TiDB cluster that speaks PD's and TiKV's gRPC protocols.
#[derive(Parser)]
#[command(name = "testbed", version)]
enum Command {
    /// Serve PD and its stores until SIGINT or SIGTERM. Without --follow or --trace, run the built-in workload.
    ///
    /// Prints `ready URL` once PD answers. With --follow, prints `followed FILE POSITION TS` whenever it has caught
    /// up with the binlog. With --chaos, prints `chaos KIND=COUNT ...` at the end.
    ///
    /// With --trace, prints `start TS` first, then for each client `playing END_TS`, `played SUBSCRIPTIONS` and
    /// `rewound`. SIGUSR1 starts a trace that has `manual_start`.
    Serve(Serve),
    /// Receive a trace as a bare gRPC client, which only matches prewrites to commits.
    ///
    /// Prints `subscribed`, then `received JSON`, and stays until it is killed so that it can be measured.
    Receive {
        /// PD's client URL.
        #[arg(long, value_name = "URL")]
        pd: String,
        /// The trace that is being served.
        #[arg(long, value_name = "FILE")]
        trace: PathBuf,
    },
    /// Check that standard input is exactly a trace, as canal-json with the TiDB extension. Prints `checked JSON`.
    Check {
        /// The trace that was served.
        #[arg(long, value_name = "FILE")]
        trace: PathBuf,
        /// The number of changefeeds that wrote it.
        #[arg(long, value_name = "N", default_value_t = 1)]
        copies: u8,
    },
}

#[derive(Args)]
struct Serve {
    /// Where PD listens; port 0 picks a free one. The stores take free ports on the same address.
    #[arg(long, value_name = "HOST:PORT", value_parser = resolve)]
    addr: SocketAddr,
    /// Write what this MySQL's binlog holds, from its first event on.
    #[arg(long, value_name = "MYSQL_URL", requires = "shadow")]
    follow: Option<String>,
    /// A second, empty MySQL on which --follow replays DDL.
    #[arg(long, value_name = "MYSQL_URL", requires = "follow")]
    shadow: Option<String>,
    /// Replay the trace that this JSON file describes, once for each client in turn.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["follow", "chaos"])]
    trace: Option<PathBuf>,
    /// Serve this etcd's gRPC calls on PD's ports, as PD serves those of the etcd inside it.
    #[arg(long, value_name = "URL")]
    etcd: Option<String>,
    /// Split every region that has more keys than this.
    #[arg(long, value_name = "N")]
    region_keys: Option<NonZeroUsize>,
    /// Inject faults, chosen by this seed.
    #[arg(long, value_name = "SEED")]
    chaos: Option<u64>,
    /// The time between two chances of a fault. The rates and lengths of all faults scale with it.
    #[arg(long, value_name = "DURATION", default_value = "100ms", value_parser = duration, requires = "chaos")]
    chaos_tick: Duration,
    /// The number of stores.
    #[arg(long, value_name = "N", default_value_t = ClusterOptions::default().stores)]
    stores: usize,
    /// The time between two rounds of resolved timestamps.
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration)]
    resolved_ts_interval: Duration,
    /// Which of PD's implementations answers for service safe points.
    #[arg(long, value_enum, default_value_t = Gc::Classic)]
    gc_semantics: Gc,
}

#[derive(Clone, Copy, ValueEnum)]
enum Gc {
    Classic,
    Barrier,
}

fn resolve(text: &str) -> Result<SocketAddr> {
    let mut addresses = std::net::ToSocketAddrs::to_socket_addrs(text)?;
    addresses.next().ok_or_else(|| anyhow::anyhow!("the host has no address"))
}

fn duration(text: &str) -> Result<Duration> {
    Ok(text.parse::<jiff::SignedDuration>()?.try_into()?)
}

#[tokio::main]
async fn main() -> ExitCode {
    let command = Command::parse();
    let logs = tracing_subscriber::fmt().with_writer(std::io::stderr);
    logs.with_ansi(std::io::stderr().is_terminal()).init();
    let outcome = match command {
        Command::Serve(arguments) => serve(arguments).await,
        Command::Receive { pd, trace } => receive(&pd, &trace).await,
        Command::Check { trace, copies } => check(&trace, copies),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(arguments: Serve) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let cluster = Cluster::start(ClusterOptions {
        pd_addr: arguments.addr,
        stores: arguments.stores,
        resolved_ts_interval: arguments.resolved_ts_interval,
        gc_semantics: match arguments.gc_semantics {
            Gc::Classic => GcSemantics::Classic,
            Gc::Barrier => GcSemantics::Barrier,
        },
        region_keys: arguments.region_keys,
        etcd: arguments.etcd.clone(),
        chaos: arguments.chaos,
        chaos_tick: arguments.chaos_tick,
        ..ClusterOptions::default()
    })
    .await?;
    let outcome = tokio::select! {
        outcome = write(&cluster, &arguments) => outcome,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    if arguments.chaos.is_some() {
        let counts = cluster.chaos_counts().into_iter();
        let counts: String = counts.map(|(kind, count)| format!(" {kind:?}={count}")).collect();
        writeln!(std::io::stdout(), "chaos{counts}")?;
    }
    cluster.shutdown().await;
    outcome
}

/// Fills the cluster for as long as it is polled.
async fn write(cluster: &Cluster, arguments: &Serve) -> Result<()> {
    if let Some(file) = &arguments.trace {
        return replay(cluster, Trace::load(file)?, arguments.resolved_ts_interval).await;
    }
    let tidb = Tidb::bootstrap(cluster.clone(), TidbOptions::default()).await?;
    let follower = match (&arguments.follow, &arguments.shadow) {
        (Some(source), Some(shadow)) => Some(Follower::connect(source, shadow).await?),
        _ => None,
    };
    writeln!(std::io::stdout(), "ready {}", cluster.pd_url())?;
    let Some(follower) = follower else {
        return Ok(workload::run(&tidb, std::future::pending()).await?);
    };
    let (progress, updates) = watch::channel(Progress::default());
    tokio::select! {
        error = follower.run(&tidb, &progress) => Err(error.into()),
        outcome = report(updates) => outcome,
    }
}

async fn report(mut updates: watch::Receiver<Progress>) -> Result<()> {
    loop {
        updates.changed().await?;
        let Progress { file, position, ts } = updates.borrow_and_update().clone();
        writeln!(std::io::stdout(), "followed {file} {position} {ts}")?;
        tokio::time::sleep(REPORT_INTERVAL).await;
    }
}

async fn replay(cluster: &Cluster, trace: Trace, idle_interval: Duration) -> Result<()> {
    let mut go = signal(SignalKind::user_defined1())?;
    let (replay, mut cues) = Replay::install(cluster, trace, idle_interval).await?;
    writeln!(std::io::stdout(), "start {}\nready {}", replay.start_ts().0, cluster.pd_url())?;
    loop {
        tokio::select! {
            Some(cue) = cues.recv() => writeln!(std::io::stdout(), "{cue}")?,
            _ = go.recv() => replay.play(),
        }
    }
}

async fn receive(pd_url: &str, trace: &Path) -> Result<()> {
    let received = trace::receive(pd_url, &Trace::load(trace)?, || writeln!(std::io::stdout(), "subscribed")).await?;
    writeln!(std::io::stdout(), "received {}", serde_json::to_string(&received)?)?;
    std::future::pending().await
}

fn check(trace: &Path, copies: u8) -> Result<()> {
    let checked = trace::check(&Trace::load(trace)?, copies, std::io::stdin().lock())?;
    Ok(writeln!(std::io::stdout(), "checked {}", serde_json::to_string(&checked)?)?)
}
