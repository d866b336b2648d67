use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use super::chaos::Outcome;
use super::totals::Totals;
use super::{outcome_of, run_seed};

const SEEDS: u64 = 40;
/// Set for the process that only prints its digests.
const IS_REPLAY: &str = "TIDERACE_SIM_REPLAY";

fn digest(seed: u64) -> u64 {
    let (trace, mut hasher) = (run_seed(seed, true).trace, DefaultHasher::new());
    assert!(trace.len() > 20, "seed {seed} has hardly a trace: {trace:?}");
    trace.hash(&mut hasher);
    hasher.finish()
}

#[test]
fn seed_replays_exactly_here_and_in_another_process() {
    let digests: Vec<_> = (0..SEEDS).map(digest).collect();
    if std::env::var_os(IS_REPLAY).is_some() {
        return println!("{digests:?}");
    }
    assert!((0..SEEDS).rev().map(digest).eq(digests.iter().rev().copied()));
    let replay = Command::new(std::env::current_exe().unwrap())
        .args(["seed_replays_exactly_here_and_in_another_process", "--nocapture"])
        .env(IS_REPLAY, "1")
        .output();
    let printed = String::from_utf8(replay.unwrap().stdout).unwrap();
    assert!(printed.contains(&format!("{digests:?}")), "{digests:?} are not in {printed}");
}

#[test]
fn seeds_pass_and_tracing_changes_nothing() {
    for seed in 0..SEEDS {
        let (plain, traced) = (run_seed(seed, false), run_seed(seed, true));
        assert_eq!(plain.violation, None, "seed {seed}");
        assert_eq!(plain.totals, traced.totals, "seed {seed}");
    }
}

#[test]
fn panic_in_any_task_fails_its_own_run_and_no_other() {
    let in_a_task = outcome_of(async {
        for nth in ["first", "second"] {
            _ = tokio::spawn(async move { panic!("planted {nth}") }).await;
        }
        Ok(Outcome { trace: vec!["went on".into()], ..Outcome::default() })
    });
    assert_eq!(in_a_task.trace, ["went on"]);
    for outcome in [in_a_task, outcome_of(async { panic!("planted first") })] {
        let violation = outcome.violation.unwrap();
        assert_eq!(violation.check, "panic");
        assert!(violation.detail.contains(file!()) && violation.detail.ends_with("planted first"), "{violation}");
    }
    assert_eq!(outcome_of(async { Ok(Outcome::default()) }).violation, None);
}

#[test]
fn what_never_happened_is_named() {
    let mut totals = Totals::default();
    let is_named = |totals: &Totals, name: &str| totals.never_happened().iter().any(|never| never == name);
    assert!(["NodeCrashes", "create table", "Checkpoint"].iter().all(|name| is_named(&totals, name)));
    totals.add(&run_seed(0, false).totals);
    assert!(!is_named(&totals, "create table") && !is_named(&totals, "Checkpoint"));
}
