//! One changefeed: what outlives its crashes, and its terms, wired as `cdc run` wires them.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tiderace_common::{Error, ErrorKind, EventService, MaintainerEpoch, MetadataStore, Result, Term, Ts};
use tiderace_dispatcher::{DispatcherManager, DispatcherOptions};
use tiderace_maintainer::{Maintainer, MaintainerOptions, Progress, Services};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::chaos::{Chaos, Fault, INJECTED};
use super::control::Control;
use super::fakes::{Ledger, LossyEvents, ModelSink};
use super::judge::{Judge, Verdict, check};
use super::model::{FeedPlan, History};
use super::totals::Seen;

/// A checkpoint that has stood still this long must say why.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

pub(super) struct Feed {
    pub chaos: Arc<Chaos>,
    pub plan: FeedPlan,
    pub state: Mutex<State>,
}

pub(super) struct State {
    pub judge: Judge,
    pub control: Control,
    pub ledger: Option<Ledger>,
    /// The latest epoch, and the saved checkpoint as it is now.
    pub saved: Term,
    /// Whether it has reached its target ts, or the job that it has to refuse.
    has_ended: bool,
}

impl Feed {
    pub(super) fn new(chaos: Arc<Chaos>, history: Arc<History>, plan: FeedPlan) -> Self {
        let state = State {
            judge: Judge::new(chaos.clone(), history, plan.clone()),
            control: Control::default(),
            ledger: plan.has_ledger.then(Ledger::default),
            saved: Term { epoch: MaintainerEpoch(0), checkpoint: plan.start },
            has_ended: false,
        };
        Self { chaos, plan, state: Mutex::new(state) }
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

    /// Serves one term after another. Dropping this is a crash.
    pub(super) async fn run(self: Arc<Self>, services: Services, broker: Arc<dyn EventService>) {
        while !self.state.lock().has_ended {
            // Time passes only once every task of a crashed term has gone.
            sleep(self.chaos.time_up_to(1000)).await;
            let (crash, stop) = (CancellationToken::new(), CancellationToken::new());
            let events = Arc::new(LossyEvents::new(self.clone(), broker.clone()));
            let sink = Arc::new(ModelSink::new(self.clone(), crash.clone()));
            tokio::select! {
                biased;
                () = crash.cancelled() => {}
                () = self.disrupt(&stop) => {}
                outcome = self.serve_term(services.clone(), events.clone(), sink, &stop) => {
                    self.trace(format_args!("ends its term with {outcome:?}"));
                    self.judge(|state| self.check_end(state, outcome, stop.is_cancelled(), events.has_closed()));
                }
            }
        }
    }

    /// Returns to crash the term.
    async fn disrupt(&self, stop: &CancellationToken) {
        while Instant::now() < self.chaos.calm_at {
            sleep(self.chaos.time_up_to(2000)).await;
            if self.chaos.strikes(Fault::TermCrashes) {
                return;
            }
            if self.chaos.strikes(Fault::TermStopped) {
                stop.cancel();
            }
        }
        std::future::pending().await
    }

    async fn serve_term(
        &self,
        services: Services,
        events: Arc<LossyEvents>,
        sink: Arc<ModelSink>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let (changefeed, transport) = (self.plan.changefeed.clone(), services.transport.clone());
        let term = self.begin_term(&changefeed.id, self.plan.start).await?;
        let (mut dispatching, mut maintaining) = (DispatcherOptions::default(), MaintainerOptions::default());
        (dispatching.lanes, maintaining.save_interval) = (self.plan.lanes, self.plan.save_interval);
        let owner = (transport.node(), term.epoch);
        let dispatchers = DispatcherManager::new(changefeed.clone(), owner, events, sink, transport, dispatching);
        let progress = watch::Sender::default();
        let maintainer = Maintainer::new(changefeed, term, services, maintaining, progress.clone());

        let (stop_dispatchers, stop_maintainer) = (stop.child_token(), CancellationToken::new());
        let (mut task, stopping, ended) = (JoinSet::new(), stop_dispatchers.clone(), stop_maintainer.clone());
        task.spawn(async move {
            dispatchers.run(stopping).await;
            ended.cancel();
        });
        let outcome = self.watch(maintainer.run(stop_maintainer), &progress).await;
        stop_dispatchers.cancel();
        task.join_all().await;
        outcome
    }

    /// Looks at the progress each time that the maintainer has run, so it judges checkpoints that are never saved too.
    async fn watch<T>(&self, maintainer: impl Future<Output = T>, progress: &watch::Sender<Progress>) -> T {
        let mut maintainer = pin!(maintainer);
        let (mut flushed, mut moved_at, mut was_explained) = (progress.borrow().flushed, Instant::now(), false);
        poll_fn(|context| {
            let polled = maintainer.as_mut().poll(context);
            let progress = progress.borrow();
            self.judge(|state| {
                if progress.flushed != flushed {
                    self.trace(format_args!("has flushed {}", progress.flushed));
                    check!("checkpoint", progress.flushed > flushed, "it fell from {flushed} to {}", progress.flushed);
                    (flushed, moved_at) = (progress.flushed, Instant::now());
                    return state.judge.check_checkpoint(flushed);
                }
                let is_explained = progress.blocker.is_some();
                if !std::mem::replace(&mut was_explained, is_explained) && is_explained {
                    self.chaos.count(|totals| totals.saw(Seen::StallExplained));
                }
                check!("silent stall", is_explained || moved_at.elapsed() < LONGEST_SILENCE, "it stands at {flushed}");
                Ok(())
            });
            polled
        })
        .await
    }

    fn check_end(&self, state: &mut State, outcome: Result<()>, was_stopped: bool, was_cut_off: bool) -> Verdict {
        let says = |error: &Error, words: &str| error.to_string().contains(words);
        match outcome {
            Ok(()) if Some(state.saved.checkpoint) == self.plan.changefeed.target_ts => {
                state.has_ended = true;
                self.chaos.count(|totals| totals.saw(Seen::TargetReached));
            }
            Ok(()) => {
                check!("failure", was_stopped, "it ended unasked at {}", state.saved.checkpoint);
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                let (ts, job) = state.judge.refusal().unwrap_or((Ts::ZERO, 0));
                check!("refusal", says(&error, &format!("DDL job {job} ")), "job {job} at {ts} is due, not: {error}");
                state.has_ended = true;
                self.chaos.count(|totals| totals.saw(Seen::Refusal));
            }
            Err(error) => {
                let is_injected = says(&error, INJECTED) || was_cut_off && says(&error, "closed the connection");
                check!("failure", error.is_retryable() && is_injected, "no fault accounts for: {error}");
            }
        }
        Ok(())
    }
}
