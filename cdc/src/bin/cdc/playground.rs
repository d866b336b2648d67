//! `cdc playground`.

use std::future::pending;
use std::time::Duration;

use anyhow::Context;
use tiderace::unstable::{Sandbox, parse_duration};
use tiderace::{FeedState, FeedStatus};
use tiderace_testbed::{Options, Testbed};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::display::Display;

/// Ten times TiKV's pace, so that changes show as they are made.
const RESOLVED_TS_INTERVAL: Duration = Duration::from_millis(100);
/// How long the sink gets for the workload's last changes.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How long the workload runs; 0s is until interrupted.
    #[arg(long, default_value = "5s", value_parser = parse_duration, value_name = "DURATION")]
    duration: Duration,
    /// Where to write: any sink URI that `cdc run` takes.
    #[arg(long, default_value = "stdout://?protocol=canal-json", value_name = "URI")]
    sink_uri: String,
    /// The port on 127.0.0.1 for the console and the API; 0 is any that is free.
    #[arg(long, default_value_t = 0)]
    port: u16,
}

pub(crate) async fn run(args: Args, display: &Display, stop: CancellationToken) -> anyhow::Result<()> {
    let testbed = Testbed::start(Options::default().with_resolved_ts_interval(RESOLVED_TS_INTERVAL)).await?;
    let data_dir = tempfile::TempDir::with_prefix("tiderace-playground-").context("cannot make a data directory")?;
    let starting = Sandbox::start(testbed.pd_url(), args.port, data_dir.path().into(), &args.sink_uri);
    let Some(sandbox) = stop.run_until_cancelled(starting).await.transpose()? else {
        return Ok(());
    };
    tracing::info!(pd = testbed.pd_url(), "a small shop trades on a stand-in TiDB cluster");
    let until = if args.duration.is_zero() { "until you stop it" } else { "for now; --duration 0s keeps it open" };
    tracing::info!("the console is at {} {until}", sandbox.url());

    let statuses = sandbox.monitor();
    let trade = async {
        let closing = async { if args.duration.is_zero() { pending().await } else { sleep(args.duration).await } };
        testbed.run_workload(closing).await?;
        let end = testbed.now();
        // The console may have paused or removed it.
        let is_behind = |status: &FeedStatus| status.state != FeedState::Stopped && status.checkpoint < end;
        let caught_up = async {
            while statuses().iter().any(is_behind) {
                sleep(RESOLVED_TS_INTERVAL).await;
            }
        };
        timeout(CATCH_UP_TIMEOUT, caught_up).await.context("the sink did not take the last changes in time")
    };
    let mut traded = None;
    let closing_time = async { traded = stop.run_until_cancelled(trade).await };
    display.show(sandbox.monitor(), sandbox.replicate(closing_time)).await?;
    traded.unwrap_or(Ok(()))
}
