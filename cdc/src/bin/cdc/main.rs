//! The `cdc` program.

mod allocator;
mod cli;
mod command_line;
mod completion;
#[cfg(test)]
mod deploy_tests;
mod display;
mod examples;
mod flags;
mod log;
mod playground;
mod process;
mod run;
mod server;
mod snapshot;
mod terminal;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{CommandFactory, Parser, Subcommand};
use tiderace::unstable::version::{BUILD_TIME, GIT_HASH, KERNEL_TYPE, RELEASE, UNRECORDED};
use tracing::Level;

use crate::display::Display;
use crate::process::{exit_code, until_stopped};
use crate::terminal::{report, say};

const VERIFY: &str = "verify";
/// The commands that do not exit with 1 after a wrong command line.
const USAGE_CODES: &[(&str, u8)] = &[(VERIFY, verify::TROUBLE)];

/// Change data capture for TiDB.
#[derive(Parser)]
#[command(name = "cdc", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The least severe messages to log: error, warn, info, debug or trace [default: info; warn for cli]
    #[arg(long, global = true, value_parser = tiderace::unstable::LogControl::parse_level, value_name = "LEVEL")]
    #[arg(display_order = 900)]
    log_level: Option<Level>,
}

#[derive(Subcommand)]
enum Command {
    /// Try it out: replicate a built-in workload from an embedded stand-in for a TiDB cluster.
    Playground(playground::Args),
    /// Replicate a TiDB cluster, resuming from the checkpoint in the data directory.
    Run(Box<run::Args>),
    /// Compare a MySQL or TiDB downstream with the upstream, while writes and the changefeed go on.
    #[command(name = VERIFY)]
    Verify(Box<verify::Args>),
    /// Run one node of a cluster that keeps its changefeeds in PD.
    Server(Box<server::Args>),
    /// Manage a cluster of servers and its changefeeds.
    Cli(Box<cli::Args>),
    /// Print a script that has a shell complete commands and flags.
    Completion(completion::Args),
    /// Print the version, under TiCDC's labels.
    Version,
    /// Not supported. Takes whatever TiCDC's command would, to say so.
    #[command(hide = true, disable_help_flag = true)]
    Redo {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, id = "arguments")]
        _arguments: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    let Cli { command, log_level } = match command_line::parse(examples::added_to(Cli::command()), USAGE_CODES) {
        Ok(cli) => cli,
        Err(code) => return code,
    };
    let display = |default| Display::install(log_level.unwrap_or(default));
    match command {
        Command::Playground(args) => {
            until_stopped(async |stop| playground::run(args, &display(Level::INFO), stop).await)
        }
        Command::Run(args) => until_stopped(async |stop| run::run(*args, &display(Level::INFO), stop).await),
        Command::Verify(args) => {
            display(Level::INFO);
            exit_code(verify::TROUBLE.into(), async |stop| verify::run(*args, stop).await)
        }
        Command::Server(args) => until_stopped(async |stop| server::run(args.options(log_level)?, stop).await),
        Command::Cli(args) => {
            display(Level::WARN);
            report(cli::run(*args))
        }
        Command::Completion(args) => report(args.print(Cli::command())),
        Command::Version => report(say(format_args!(
            "Release Version: {RELEASE}\nGit Commit Hash: {GIT_HASH}\nGit Branch: {UNRECORDED}\n\
             UTC Build Time: {BUILD_TIME}\nGo Version: {UNRECORDED}\nFailpoint Build: false\nKernel Type: {KERNEL_TYPE}"
        ))),
        Command::Redo { .. } => report(Err(anyhow!(
            "redo logs are not supported: use TiCDC's `cdc redo` for the logs that TiCDC has written"
        ))),
    }
}
