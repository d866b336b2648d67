//! Drives the controller: messages, timers, the schema store and PD.

use std::pin::Pin;
use std::time::Duration;

use rustc_hash::FxHashSet;
use tiderace_common::{
    Blocker, BlockerKind, CopyStatus, Error, KeyRange, NodeId, Position, Reports, Result, Span, TableId, Ts, idle_pace,
};
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tokio_util::sync::CancellationToken;

use crate::Services;
use crate::controller::Controller;
use crate::hosts::Demand;
use crate::maintainer::{Context, Inputs};
use crate::sink::definitions;
use crate::snapshot::{Plan, Start};

/// The pace of every resend.
pub(crate) const TICK: Duration = Duration::from_secs(1);
/// The orders in one message.
const BATCH: usize = 4096;

/// Ends with a table and its regions, unless it may not be split.
type Survey<'a> = Pin<Box<dyn Future<Output = Option<(TableId, Vec<KeyRange>)>> + Send + 'a>>;
/// Saves a snapshot's progress. Ends with the tables that may now be started, and whether that was the last save.
type Saving<'a> = Pin<Box<dyn Future<Output = Result<(Vec<TableId>, bool)>> + Send + 'a>>;

pub(crate) struct Driver<'a> {
    pub context: &'a Context,
    pub controller: Controller,
    schema_resolved: Ts,
    moved_at: Instant,
    /// PD's time, and when it was asked for.
    clock: (Ts, Instant),
    /// Of the snapshot, until its end is saved.
    plan: Option<Box<Plan>>,
    /// The term ends at this checkpoint, so that the next can copy a table.
    restart_at: Option<Ts>,
}

impl<'a> Driver<'a> {
    pub(crate) async fn run(context: &'a Context, inputs: Inputs, stop: &CancellationToken) -> Result<()> {
        let Some(driver) = stop.run_until_cancelled(Self::take_over(context)).await else { return Ok(()) };
        let mut driver = driver?;
        let outcome = driver.control(inputs, stop).await;
        match &mut driver.plan {
            Some(plan) => outcome.and(context.save_snapshot(&plan.checkpoint().0).await),
            None => outcome,
        }
    }

    /// Loads the table set at the checkpoint, once the schema store has got that far.
    async fn take_over(context: &'a Context) -> Result<Self> {
        let (Services { pd, schemas, transport, .. }, filter) = (&context.services, &context.changefeed.filter);
        // The checkpoint stands still during the takeover too, so one clock times both.
        let (checkpoint, began) = (context.term.checkpoint, Instant::now());
        let waits_for = |kind, what| move || async move { Blocker::new(kind, what, Duration::ZERO) };
        // Whatever a predecessor wrote was committed before now.
        let replay_until =
            context.explaining(pd.now(), waits_for(BlockerKind::Pd, "PD to tell the time"), began).await?;
        let resolved = schemas.wait_resolved_above(checkpoint.prev());
        let schema_resolved = context.explaining(resolved, || context.schema_blocker(), began).await?;
        let mut tables = schemas.tables(filter, checkpoint).await?;
        if let Some(sink) = context.sink.as_ref().filter(|sink| sink.wants_tables()) {
            let tables = definitions(&**schemas, filter, &tables, checkpoint).await?;
            let blocker = waits_for(BlockerKind::Sink, "the sink to take the table definitions");
            context.explaining(sink.write_tables(&tables), blocker, began).await?;
        }
        let (plan, restart_at) = match context.start_snapshot(replay_until, began).await? {
            Start::Nothing => (None, None),
            Start::Deferred(ts) => (None, Some(ts)),
            Start::Copy(plan) => (Some(plan), None),
        };
        let held: FxHashSet<_> = plan.iter().flat_map(|plan| plan.held()).collect();
        tables.replicated.retain(|table| !held.contains(table));
        let mut controller =
            Controller::new(transport.node(), checkpoint, &tables.replicated, replay_until, &context.options);
        let copied_up_to = Position::ddl(plan.as_ref().map_or(checkpoint, |plan| plan.progress().ts));
        held.into_iter().for_each(|table| _ = controller.spans.hold(table, copied_up_to));
        let clock = (replay_until, began);
        let mut driver = Self { context, controller, schema_resolved, moved_at: began, clock, plan, restart_at };
        driver.publish_snapshot();
        let blocker = waits_for(BlockerKind::Metadata, "etcd to seat the other nodes");
        context.explaining(driver.arrange(None), blocker, began).await?;
        Ok(driver)
    }

    async fn control(&mut self, mut inputs: Inputs, stop: &CancellationToken) -> Result<()> {
        let (context, mut survey, mut saving) = (self.context, None::<Survey<'a>>, None::<Saving<'a>>);
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.read_schemas().await?;
            self.publish();
            let end = self.restart_at.into_iter().chain(context.changefeed.target_ts).min();
            if let Some(plan) = &mut self.plan {
                plan.assign(&mut self.controller.spans.nodes);
                saving = saving.or_else(|| self.next_save());
            } else if end.is_some_and(|end| self.controller.checkpoint() >= end) {
                return Ok(());
            }
            for (node, orders) in self.controller.poll_orders() {
                for orders in orders.chunks(BATCH) {
                    context.send(&node, self.controller.spans.start_floor(), orders.to_vec()).await;
                }
            }
            survey = survey.or_else(|| self.next_survey());
            tokio::select! {
                biased;
                _ = ticks.tick() => self.handle_tick().await?,
                Some(saved) = async { Some(saving.as_mut()?.await) } => {
                    let (finished, is_done) = saved?;
                    finished.into_iter().for_each(|table| self.controller.spans.release(table));
                    self.plan.take_if(|_| is_done);
                    saving = None;
                }
                resolved = context.services.schemas.wait_resolved_above(self.schema_resolved),
                    if self.controller.waits_for_schema() => self.schema_resolved = resolved?,
                Some(request) = inputs.requests.recv() => self.handle_request(request).await?,
                batch = inputs.reports.recv() => {
                    self.handle_reports(batch.ok_or_else(|| Error::unavailable("the mailbox for reports was closed"))?)?;
                }
                () = stop.cancelled() => return Ok(()),
                Some(found) = async { Some(survey.as_mut()?.await) } => {
                    survey = None;
                    if let Some((table, regions)) = found {
                        self.controller.scheduler.handle_regions(&mut self.controller.spans, table, &regions);
                    }
                }
            }
        }
    }

    async fn read_schemas(&mut self) -> Result<()> {
        let (schemas, resolved) = (&self.context.services.schemas, self.schema_resolved);
        if let Some((after, until)) = self.controller.wanted_changes().filter(|(after, _)| resolved > *after) {
            let changes = schemas.table_changes(&self.context.changefeed.filter, after, until.min(resolved)).await?;
            self.controller.handle_changes(&changes, until.min(resolved));
        }
        let wanted: Vec<_> = self.controller.wanted_definitions().filter(|(_, ts)| *ts <= resolved).collect();
        for (table, ts) in wanted {
            self.controller.handle_definition(table, ts, self.context.allows_parts(table, ts).await?);
        }
        Ok(())
    }

    async fn handle_tick(&mut self) -> Result<()> {
        self.arrange(None).await?;
        self.controller.handle_tick();
        self.plan.iter_mut().for_each(|plan| plan.handle_tick());
        let patience = self.context.options.stall_after.saturating_add(idle_pace(self.controller.table_count()));
        if self.moved_at.elapsed() >= patience {
            match &self.plan {
                Some(plan) => self.context.blame(plan.blocker(&self.controller.spans.nodes), self.moved_at),
                None => self.context.explain(&mut self.controller, self.moved_at).await,
            }
        }
        Ok(())
    }

    pub(crate) async fn arrange(&mut self, required: Option<NodeId>) -> Result<()> {
        let Some(hosts) = &self.context.hosts else { return Ok(()) };
        let (tables, spans) = (self.controller.table_count(), &mut self.controller.spans);
        let parts = self.context.options.splitting.is_some();
        let parts = parts.then(|| spans.split_tables().map(|(_, parts)| parts.len()).sum());
        let plan = self.plan.as_deref();
        let tables = tables.max(plan.map_or(0, |plan| plan.ranges_left().try_into().unwrap_or(usize::MAX)));
        let copies = |index| plan.is_some_and(|plan| plan.uses(index));
        let in_use = spans.nodes.iter().filter(|(index, node)| node.is_open || node.dispatchers > 0 || copies(*index));
        let in_use = in_use.map(|(_, node)| node.id.clone()).collect();
        spans.nodes.open_only(&hosts.arrange(Demand { tables, parts, required, in_use }).await?);
        Ok(())
    }

    fn handle_reports(&mut self, mut reports: Reports) -> Result<()> {
        if reports.epoch != self.context.term.epoch {
            return Ok(());
        }
        self.controller.handle_reports(&mut reports);
        self.handle_copies(&reports.node, reports.copies);
        if self.moved_at.elapsed() >= self.context.options.stall_after {
            reports.blockers.into_iter().for_each(|(_, blocker)| self.context.blame(blocker, self.moved_at));
        }
        reports.failure.map_or(Ok(()), Err)
    }

    fn handle_copies(&mut self, sender: &NodeId, statuses: Vec<CopyStatus>) {
        let (nodes, (time, asked_at)) = (&self.controller.spans.nodes, self.clock);
        let Some((plan, node)) = self.plan.as_mut().and_then(|plan| Some((plan, nodes.find(sender)?))) else { return };
        let (now, mut has_moved) =
            (Ts::from_parts(time.physical_ms() + asked_at.elapsed().as_millis() as u64, 0), false);
        statuses.into_iter().for_each(|status| has_moved |= plan.handle_status(node, nodes, status, now));
        if has_moved {
            self.moved_at = Instant::now();
            self.publish_snapshot();
        }
    }

    fn next_save(&mut self) -> Option<Saving<'a>> {
        let (context, (snapshot, finished)) =
            (self.context, self.plan.as_mut().filter(|it| it.wants_save())?.checkpoint());
        Some(Box::pin(async move { context.save_snapshot(&snapshot).await.map(|()| (finished, snapshot.is_done())) }))
    }

    fn publish_snapshot(&self) {
        let Some(plan) = &self.plan else { return };
        self.context.progress.send_modify(|it| (it.snapshot, it.blocker) = (Some(plan.progress().clone()), None));
    }

    fn next_survey(&mut self) -> Option<Survey<'a>> {
        let (context, table, at) = (self.context, self.controller.scheduler.poll_survey()?, self.controller.applied());
        let survey = async move {
            if !context.allows_parts(table, at).await? {
                return Ok(None);
            }
            let regions = context.services.pd.region_ranges(Span::whole(table).range()).await?;
            Ok(Some((table, regions)))
        };
        Some(Box::pin(async move {
            survey.await.unwrap_or_else(|error: Error| {
                tracing::debug!(changefeed = %context.changefeed.id, %table, %error, "cannot count the regions");
                None
            })
        }))
    }

    fn publish(&mut self) {
        let controller = &self.controller;
        let (flushed, tables) = (controller.checkpoint(), controller.table_count());
        self.context.progress.send_if_modified(|progress| {
            let has_moved = flushed > progress.flushed;
            if has_moved {
                (progress.flushed, progress.blocker, self.moved_at) = (flushed, None, Instant::now());
            }
            (progress.resolved, progress.last_commit) = (controller.received(), controller.last_commit());
            std::mem::replace(&mut progress.tables, tables) != tables || has_moved
        });
    }
}

impl Context {
    /// A table that is gone at `ts` does, since its parts write nothing more.
    pub(crate) async fn allows_parts(&self, table: TableId, ts: Ts) -> Result<bool> {
        let Some(splitting) = &self.options.splitting else { return Ok(false) };
        let definition = self.services.schemas.table_schemas(&[(table, ts)]).await?.pop().flatten();
        Ok(definition.is_none_or(|definition| splitting.allows(&definition)))
    }
}
