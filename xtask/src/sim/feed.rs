//! What outlives a changefeed's crashes, and judges all of its terms.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tiderace_common::{MaintainerEpoch, Term, Ts};

use super::chaos::{Chaos, INJECTED};
use super::control::Control;
use super::fakes::Ledger;
use super::judge::{Judge, Verdict, check};
use super::model::{FeedPlan, History};
use super::totals::Seen;

pub(super) struct Feed {
    pub chaos: Arc<Chaos>,
    pub plan: FeedPlan,
    pub state: Mutex<State>,
    /// Whether a fault has closed a connection to an event service.
    pub was_cut_off: AtomicBool,
}

pub(super) struct State {
    pub judge: Judge,
    pub control: Control,
    pub ledger: Option<Ledger>,
    /// The latest epoch, and the saved checkpoint as it is now.
    pub saved: Term,
    /// Whether it has reached its target ts, or the job that it has to refuse.
    pub has_ended: bool,
}

impl Feed {
    pub(super) fn new(chaos: Arc<Chaos>, history: Arc<History>, plan: FeedPlan) -> Self {
        let state = State {
            judge: Judge::new(chaos.clone(), history, plan.clone()),
            control: Control::default(),
            ledger: plan.has_ledger.then(Ledger::default),
            saved: Term::new(MaintainerEpoch(0), plan.start),
            has_ended: false,
        };
        Self { chaos, plan, state: Mutex::new(state), was_cut_off: AtomicBool::new(false) }
    }

    pub(super) fn saved(&self) -> Term {
        self.state.lock().saved
    }

    pub(super) fn is_complete(&self) -> bool {
        let state = self.state.lock();
        state.has_ended || self.plan.changefeed.target_ts.is_none() && state.saved.checkpoint >= self.plan.end
    }

    pub(super) fn trace(&self, line: impl Display) {
        self.chaos.trace(format_args!("{} {line}", self.plan.changefeed.id));
    }

    /// Runs a check, and ends the run if it fails.
    pub(super) fn judge(&self, check: impl FnOnce(&mut State) -> Verdict) {
        if let Err(violation) = check(&mut self.state.lock()) {
            self.chaos.violate(violation.check, format_args!("{}: {}", self.plan.changefeed.id, violation.detail));
        }
    }

    pub(super) fn begin(&self, epoch: MaintainerEpoch) {
        let mut state = self.state.lock();
        state.saved.epoch = epoch;
        let term = state.saved;
        state.control = Control::new(term.checkpoint);
        state.judge.begin_term(term.checkpoint);
        self.trace(format_args!("begins {term:?}"));
    }

    /// A failure has to be the refusal that is due, or else come of a fault.
    pub(super) fn check_failure(&self, state: &mut State, is_retryable: bool, cause: &str) -> Verdict {
        if is_retryable {
            let was_cut_off = self.was_cut_off.load(Ordering::Relaxed) && cause.contains("closed the connection");
            check!("failure", cause.contains(INJECTED) || was_cut_off, "no fault accounts for: {cause}");
        } else {
            let (ts, job) = state.judge.refusal().unwrap_or((Ts::ZERO, 0));
            check!("refusal", cause.contains(&format!("DDL job {job} ")), "job {job} at {ts} is due, not: {cause}");
            state.has_ended = true;
            self.chaos.count(|totals| totals.saw(Seen::Refusal));
        }
        Ok(())
    }
}
