//! What the long-running commands need of the system: threads, signals and open files.

use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::terminal::notice;

/// Runs a command that goes on until it is done or is asked to stop.
pub(crate) fn until_stopped(command: impl AsyncFnOnce(CancellationToken) -> Result<()>) -> ExitCode {
    exit_code(ExitCode::FAILURE, async |stop| command(stop).await.map(|()| ExitCode::SUCCESS))
}

/// Runs such a command, and returns its exit code, or `failure` after an error.
pub(crate) fn exit_code(
    failure: ExitCode,
    command: impl AsyncFnOnce(CancellationToken) -> Result<ExitCode>,
) -> ExitCode {
    raise_file_limit();
    // The stdout sink writes up to 1 MiB at a time, and a pipe of the default size makes it wait for the reader every
    // 64 KiB. Any other kind of stdout refuses this, and needs none.
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(std::io::stdout(), 1 << 20);
    let outcome = tokio::runtime::Runtime::new().context("cannot start threads").and_then(|runtime| {
        let outcome = runtime.block_on(async {
            let stop = stop_on_signal().context("cannot listen for signals")?;
            command(stop).await
        });
        // A write to a pipe that nobody reads must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        notice(format_args!("error: {error:#}"));
        failure
    })
}

/// The API's connections alone can fill the usual soft limit of 1,024, and a pod's manifest cannot set another.
/// Where the system refuses, the limit stays.
fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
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
