//! The `cdc` program.

mod allocator;
mod display;
mod playground;
mod run;

use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::display::Display;

/// Change data capture for TiDB.
#[derive(Parser)]
#[command(name = "cdc", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The least severe messages to log: error, warn, info, debug or trace.
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
}

#[derive(Subcommand)]
enum Command {
    /// Try it out: replicate a built-in workload from an embedded stand-in for a TiDB cluster.
    Playground(playground::Args),
    /// Replicate a TiDB cluster, resuming from the checkpoint in the data directory.
    Run(Box<run::Args>),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let display = Display::install(cli.log_level);
    // The stdout sink writes up to 1 MiB at a time, and a pipe of the default size makes it wait for the reader every
    // 64 KiB. Any other kind of stdout refuses this, and needs none.
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(std::io::stdout(), 1 << 20);
    let outcome = tokio::runtime::Runtime::new().context("cannot start threads").and_then(|runtime| {
        let outcome = runtime.block_on(async {
            let stop = stop_on_signal().context("cannot listen for signals")?;
            match cli.command {
                Command::Playground(args) => playground::run(args, &display, stop).await,
                Command::Run(args) => run::run(*args, &display, stop).await,
            }
        });
        // A write to a pipe that nobody reads must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// The first signal asks for a clean stop. A second ends the process, which loses nothing either.
fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup(), SignalKind::quit()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                if stop.is_cancelled() {
                    std::process::exit(128 + kind.as_raw_value());
                }
                tracing::info!("stopping");
                stop.cancel();
            }
        });
    }
    Ok(stop)
}
