//! `cdc run`.

use std::path::PathBuf;
use std::time::Duration;

use jiff::tz::TimeZone;
use tiderace::unstable::{parse_duration, parse_time_zone};
use tiderace::{ChangefeedConfig, Destination, Options, Run, Ts};
use tokio_util::sync::CancellationToken;

use crate::display::Display;
use crate::flags::{TlsFlags, gc_ttl, memory_budget};
use crate::snapshot::{InitialSnapshot, SnapshotFlags};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// PD's client URLs, separated by commas.
    #[arg(long, required = true, value_delimiter = ',', value_name = "URL")]
    pd: Vec<String>,
    /// Where to write: mysql://, tidb://, kafka://, s3://, gcs://, azure://, file://, stdout:// or blackhole://.
    /// Each one given is a changefeed.
    #[arg(long, required = true, value_name = "URI")]
    sink_uri: Vec<String>,
    /// Holds the checkpoints, and changes that wait for a sink.
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// A changefeed file in TiCDC's format.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where a changefeed with no checkpoint starts; 0 is now.
    #[arg(long, default_value_t = 0, value_name = "TS")]
    start_ts: u64,
    #[command(flatten)]
    initial_snapshot: InitialSnapshot,
    #[command(flatten)]
    snapshot: SnapshotFlags,
    /// Exit once everything up to this ts is written; 0 is never.
    #[arg(long, default_value_t = 0, value_name = "TS")]
    target_ts: u64,
    /// How long the upstream keeps the changes after the checkpoint while cdc is down: seconds, or a duration.
    #[arg(long, default_value = "24h", value_parser = gc_ttl, value_name = "DURATION")]
    gc_ttl: Duration,
    /// The time zone of TIMESTAMP values in encoded messages.
    #[arg(long, default_value = "System", value_parser = parse_time_zone, value_name = "ZONE")]
    tz: TimeZone,
    /// The memory for buffered rows, in MiB.
    #[arg(long, default_value = "1024", value_parser = memory_budget(), value_name = "MIB")]
    memory_budget: usize,
    /// The least time between two saves of the checkpoint.
    #[arg(long, default_value = "1s", value_parser = parse_duration, value_name = "DURATION")]
    checkpoint_interval: Duration,
    #[command(flatten)]
    tls: TlsFlags,
}

pub(crate) async fn run(args: Args, display: &Display, stop: CancellationToken) -> anyhow::Result<()> {
    let mut options = Options::new(args.pd, args.data_dir);
    if let Some(path) = args.config {
        options.config = ChangefeedConfig::load(&path)?;
    }
    args.initial_snapshot.apply(&mut options.config);
    args.snapshot.apply(&mut options.config);
    options.tls = args.tls.files();
    [options.start_ts, options.target_ts] = [args.start_ts, args.target_ts].map(|ts| (ts != 0).then_some(Ts(ts)));
    (options.gc_ttl, options.time_zone) = (args.gc_ttl, args.tz);
    options.memory_budget = args.memory_budget;
    options.checkpoint_interval = args.checkpoint_interval;

    let sinks = args.sink_uri.into_iter().map(Destination::uri);
    if let Some(run) = Run::start_unless(options, sinks, stop.cancelled()).await? {
        #[cfg(target_os = "linux")]
        crate::allocator::fit_pages_to({
            let statuses = run.monitor();
            move || statuses().iter().map(|status| status.tables).sum()
        });
        display.show(run.monitor(), run.replicate(stop.cancelled())).await?;
    }
    Ok(())
}
