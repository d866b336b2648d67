//! Deterministic simulation: the four core crates on virtual time, under faults that one seed decides.

mod chaos;
mod cluster;
mod control;
mod fakes;
mod feed;
mod judge;
mod model;
mod node;
mod runtime;
mod scale;
mod streams;
mod terms;
#[cfg(test)]
mod tests;
mod totals;
mod world;

use std::collections::BTreeSet;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::timeout;

use self::chaos::{Outcome, Violation};
use self::runtime::{Ended, run_alone};
use self::totals::Totals;
use crate::report::Report;

/// In a run of this many seeds, everything that is counted has to happen.
const MANY_SEEDS: u64 = 1000;
/// A seed that never yields stops virtual time, so only the real clock can end it.
const HUNG_AFTER: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many seeds to run.
    #[arg(long, value_name = "N", required_unless_present = "scale")]
    seeds: Option<u64>,
    /// Instead, report how control traffic and scheduling time grow to 100 nodes and 10,000 changefeeds.
    #[arg(long, conflicts_with = "seeds")]
    scale: bool,
    /// The first seed.
    #[arg(long, value_name = "SEED", default_value_t = 0)]
    from: u64,
    /// Print every message, write and fault.
    #[arg(long)]
    trace: bool,
    /// How many seeds run at once [default: one per core].
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
}

pub(crate) async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let Args { seeds: Some(seeds), from, trace, threads, .. } = *args else {
        return scale::run(report).await;
    };
    ensure!(from.checked_add(seeds).is_some(), "the seeds run past the largest one");
    let (sender, mut outcomes) = mpsc::channel(256);
    let (taken, running) = (Arc::new(AtomicU64::new(0)), Arc::new(Mutex::new(BTreeSet::new())));
    for _ in 0..threads.or(thread::available_parallelism().ok()).map_or(1, NonZero::get) {
        let (sender, taken, running) = (sender.clone(), taken.clone(), running.clone());
        let work = move || {
            let offsets = std::iter::repeat_with(|| taken.fetch_add(1, Ordering::Relaxed));
            let mut mine = offsets.take_while(|offset| *offset < seeds).map(|offset| from + offset);
            mine.try_for_each(|seed| {
                running.lock().insert(seed);
                sender.blocking_send((seed, run_seed(seed, trace))).ok()
            })
        };
        thread::Builder::new().spawn(work).context("cannot start a thread")?;
    }
    drop(sender);

    let mut totals = Totals::default();
    let hung = || format!("the seeds {:?} have not ended in {HUNG_AFTER:?}", running.lock());
    while let Some((seed, outcome)) = timeout(HUNG_AFTER, outcomes.recv()).await.ok().with_context(hung)? {
        running.lock().remove(&seed);
        outcome.trace.iter().for_each(|line| println!("{line}"));
        totals.add(&outcome.totals);
        match outcome.violation {
            None => report.pass_quietly(),
            Some(violation) => report.fail(
                format_args!("seed {seed}"),
                format_args!("{violation}\nreplay: cargo xtask sim --seeds 1 --from {seed} --trace"),
            ),
        }
    }
    print!("{totals}");
    let never = totals.never_happened();
    ensure!(seeds < MANY_SEEDS || never.is_empty(), "in {seeds} seeds these never happened: {}", never.join(", "));
    Ok(())
}

fn run_seed(seed: u64, traced: bool) -> Outcome {
    outcome_of(world::simulate(seed, traced))
}

fn outcome_of(run: impl Future<Output = tiderace_common::Result<Outcome>>) -> Outcome {
    let Ended { output, panic } = run_alone(run);
    let mut outcome = output.map_err(anyhow::Error::from).and_then(|ran| Ok(ran?)).unwrap_or_else(|error| {
        let detail = format!("the run cannot start: {error}");
        Outcome { violation: Some(Violation { check: "failure", detail }), ..Outcome::default() }
    });
    // Any other violation may only be its consequence.
    outcome.violation = panic.map(|detail| Violation { check: "panic", detail }).or(outcome.violation);
    outcome
}
