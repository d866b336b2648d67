//! End-to-end suites, conformance checks and repository checks.

mod bench;
mod conformance;
mod e2e;
mod files;
mod release;
mod report;
mod sim;
mod tidy;
mod workspace;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::report::Report;

/// Checks that need more than `cargo test`.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the binaries against real servers on loopback.
    E2e(e2e::Args),
    /// Check the product against bytes and documents that TiDB wrote.
    #[command(subcommand)]
    Conformance(conformance::Suite),
    /// Run the core crates on virtual time under seeded faults.
    Sim(sim::Args),
    /// Measure the release binaries against baselines.
    Bench(bench::Args),
    /// Draw the results of `bench --json` as SVG.
    Plot(bench::plot::Args),
    /// Check the layering of the crates and the text of tracked files.
    Tidy,
    /// Lint and type-check the JavaScript, the Python and the Java.
    Lint,
    /// Check each published crate alone: its features, docs, examples, licences and dependencies.
    Crates(release::crates::Args),
    /// Check that no published crate's API has broken since a commit.
    Semver {
        /// The commit to compare the working tree with.
        rev: String,
    },
    /// Use the last commit as a stranger would, from outside the checkout. Builds a great deal.
    Outside {
        /// The part to run [default: all]
        part: Option<release::outside::Part>,
    },
}

impl Task {
    async fn run(self, report: &mut Report) -> Result<()> {
        match self {
            Self::E2e(args) => e2e::run(&args, report).await,
            Self::Conformance(suite) => suite.run(report).await,
            Self::Sim(args) => sim::run(&args, report).await,
            Self::Bench(args) => bench::run(args).await,
            Self::Plot(args) => bench::plot::run(&args),
            Self::Tidy => tidy::run(report).await,
            Self::Lint => tidy::languages::run(report).await,
            Self::Crates(args) => release::crates::run(&args, report).await,
            Self::Semver { rev } => release::semver::run(&rev, report).await,
            Self::Outside { part } => release::outside::run(part, report).await,
        }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let task = Task::parse();
    let mut report = Report::default();
    let counts_checks = !matches!(task, Task::Bench(_) | Task::Plot(_));
    // A signal drops the task, and with it every process that the task started.
    let outcome = tokio::select! {
        biased;
        outcome = interrupted() => outcome,
        outcome = task.run(&mut report) => outcome,
    };
    match outcome {
        Ok(()) if counts_checks => {}
        Err(error) if counts_checks => report.fail("xtask", error),
        Ok(()) => return ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            return ExitCode::FAILURE;
        }
    }
    report.finish()
}

async fn interrupted() -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
        _ = hangup.recv() => bail!("the terminal hung up"),
    }
}
