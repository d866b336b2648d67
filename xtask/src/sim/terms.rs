//! A changefeed's terms on a lone node, wired as `cdc run` wires them.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tiderace_common::{EventService, MaintainerEpoch, MetadataStore, NodeId, Result, Sink, Transport};
use tiderace_dispatcher::{DispatcherManager, DispatcherOptions};
use tiderace_maintainer::{Maintainer, Progress, Services};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::chaos::Fault;
use super::fakes::{LossyEvents, Machine, ModelSink};
use super::feed::{Feed, State};
use super::judge::{Verdict, check};
use super::totals::Seen;

/// A checkpoint that has stood still this long must say why.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

impl Feed {
    /// Serves one term after another. Dropping this is a crash.
    pub(super) async fn run(self: Arc<Self>, services: Services, broker: Arc<dyn EventService>) {
        while !self.state.lock().has_ended {
            // Time passes only once every task of a crashed term has gone.
            sleep(self.chaos.time_up_to(1000)).await;
            let (machine, stop) = (Machine::new(services.transport.node()), CancellationToken::new());
            self.was_cut_off.store(false, Ordering::Relaxed);
            tokio::select! {
                biased;
                () = machine.crash.cancelled() => {}
                () = self.disrupt(&stop) => {}
                outcome = self.serve_term(services.clone(), broker.clone(), machine.clone(), &stop) => {
                    self.trace(format_args!("ends its term with {outcome:?}"));
                    self.judge(|state| self.check_end(state, outcome, stop.is_cancelled()));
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
        self: &Arc<Self>,
        services: Services,
        broker: Arc<dyn EventService>,
        machine: Arc<Machine>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let (changefeed, transport) = (self.plan.changefeed.clone(), services.transport.clone());
        let term = self.begin_term(&changefeed.id, self.plan.start).await?;
        let (sink, owner) =
            (Arc::new(ModelSink::new(self.clone(), machine, term.epoch)), (transport.node(), term.epoch));
        let dispatchers = self.dispatchers(owner, broker, sink.clone(), transport);
        let progress = watch::Sender::default();
        let maintainer = Maintainer::new(changefeed, term, services, self.plan.options.clone(), progress.clone());
        self.watch(maintainer.run_beside(sink, |stop| dispatchers.run(stop), stop.cancelled()), &progress).await
    }

    pub(super) fn dispatchers(
        self: &Arc<Self>,
        maintainer: (NodeId, MaintainerEpoch),
        broker: Arc<dyn EventService>,
        sink: Arc<dyn Sink>,
        transport: Arc<dyn Transport>,
    ) -> DispatcherManager {
        let (events, mut options) = (Arc::new(LossyEvents::new(self.clone(), broker)), DispatcherOptions::default());
        options.lanes = self.plan.lanes;
        DispatcherManager::new(self.plan.changefeed.clone(), maintainer, events, sink, transport, options)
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
                // A term that has ended says why itself.
                if polled.is_ready() {
                    return Ok(());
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

    fn check_end(&self, state: &mut State, outcome: Result<()>, was_stopped: bool) -> Verdict {
        match outcome {
            Ok(()) if Some(state.saved.checkpoint) == self.plan.changefeed.target_ts => {
                state.has_ended = true;
                self.chaos.count(|totals| totals.saw(Seen::TargetReached));
            }
            Ok(()) => {
                check!("failure", was_stopped, "it ended unasked at {}", state.saved.checkpoint);
            }
            Err(error) => self.check_failure(state, error.is_retryable(), &error.to_string())?,
        }
        Ok(())
    }
}
