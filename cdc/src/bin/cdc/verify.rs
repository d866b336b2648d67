//! `cdc verify`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use jiff::tz::TimeZone;
use tiderace::unstable::{parse_duration, parse_time_zone};
use tiderace::{ChangefeedConfig, Verdict, VerifyOptions};
use tokio_util::sync::CancellationToken;

use crate::flags::TlsFlags;

/// The exit code of any error, since 1 means that the sides differ.
pub(crate) const TROUBLE: u8 = 2;

#[derive(clap::Args)]
#[command(after_help = "Exits with 0 if they are equal, 1 if they differ, and 2 on an error or if it cannot tell.")]
pub(crate) struct Args {
    /// PD's client URLs, separated by commas.
    #[arg(long, required = true, value_delimiter = ',', value_name = "URL")]
    pd: Vec<String>,
    /// The downstream: mysql:// or tidb://. It is only read.
    #[arg(long, value_name = "URI")]
    sink_uri: String,
    /// The changefeed's file, for its filters and routing.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Write the SQL that would repair the differences to this file.
    #[arg(long, value_name = "FILE")]
    repair_sql: Option<PathBuf>,
    /// How long the downstream has to stand still on a difference before it is reported. Keep it above the
    /// changefeed's lag.
    #[arg(long, default_value = "15s", value_parser = parse_duration, value_name = "DURATION")]
    wait: Duration,
    /// How long to wait for a downstream that keeps catching up.
    #[arg(long, default_value = "2m", value_parser = parse_duration, value_name = "DURATION")]
    max_wait: Duration,
    /// The most rows that one statement reads from a table that is cut into key ranges.
    #[arg(long, default_value_t = 50_000, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    range_rows: u32,
    /// Where keys are sorted that do not fit in memory [default: the system's temporary directory]
    #[arg(long, value_name = "DIR")]
    temp_dir: Option<PathBuf>,
    /// The changefeed's time zone, in which filter expressions see TIMESTAMP values.
    #[arg(long, default_value = "System", value_parser = parse_time_zone, value_name = "ZONE")]
    tz: TimeZone,
    #[command(flatten)]
    tls: TlsFlags,
}

pub(crate) async fn run(args: Args, stop: CancellationToken) -> anyhow::Result<ExitCode> {
    let mut options = VerifyOptions::new(args.pd, args.sink_uri);
    if let Some(path) = args.config {
        options.config = ChangefeedConfig::load(&path)?;
    }
    options.tls = args.tls.files();
    (options.wait, options.max_wait, options.time_zone) = (args.wait, args.max_wait, args.tz);
    (options.repair_sql, options.range_rows) = (args.repair_sql, args.range_rows.try_into()?);
    options.temp_dir = args.temp_dir.unwrap_or(options.temp_dir);

    let summary =
        tiderace::verify(options, stop.cancelled(), |finding| writeln!(std::io::stdout(), "{finding}")).await?;
    writeln!(std::io::stdout(), "{summary}").context("cannot print the summary")?;
    if summary.left_behind > 0 {
        tracing::warn!(
            "{} of these rows changed upstream meanwhile and the downstream did not follow: the changefeed is stopped, \
             or lags by more than --wait",
            summary.left_behind
        );
    } else if summary.differences > 0 {
        tracing::info!("these stood still for {:?}; if the changefeed lags by more, raise --wait", args.wait);
    }
    Ok(match summary.verdict() {
        Verdict::Equal => ExitCode::SUCCESS,
        Verdict::Different => ExitCode::FAILURE,
        Verdict::Undecided => TROUBLE.into(),
    })
}
