//! What an operator does to a cluster. Any of it can fail, and is then left or tried again.

use std::sync::Arc;

use tiderace_common::Result;
use tiderace_maintainer::unstable::{ChangefeedInfo, State};
use tokio::time::{Instant, sleep};

use super::Cluster;
use crate::sim::chaos::{Fault, INJECTED};
use crate::sim::fakes::{Ledger, Machine};

impl Cluster {
    /// From then on, only the cluster holds GC for them.
    pub(super) async fn create_changefeeds(self: Arc<Self>) -> Result<()> {
        let (world, directory) = (&self.world, self.directory(&Machine::new("operator".into())));
        let mut feeds: Vec<_> = world.feeds.iter().collect();
        feeds.sort_by_key(|(_, feed)| feed.plan.start);
        for (id, feed) in feeds {
            world.upstream.reach(feed.plan.start).await;
            feed.state.lock().ledger.iter_mut().for_each(|ledger| *ledger = Ledger::of_namesake());
            let mut info = ChangefeedInfo::default();
            (info.start_ts, info.target_ts) = (feed.plan.start, feed.plan.changefeed.target_ts.unwrap_or_default());
            while let Err(error) = directory.create(id, info.clone(), async { Ok(()) }).await {
                match error.to_string() {
                    cause if cause.contains("ErrChangeFeedAlreadyExists") => break,
                    cause if cause.contains(INJECTED) => sleep(world.chaos.time_up_to(500)).await,
                    _ => return Err(error),
                }
            }
        }
        while world.hold.release().await.is_err() {
            sleep(world.chaos.time_up_to(500)).await;
        }
        Ok(())
    }

    /// Drains nodes, has the coordinator resign, and pauses changefeeds and resumes them.
    pub(super) async fn administer(self: Arc<Self>) -> Result<()> {
        let (chaos, directory) = (&self.world.chaos, self.directory(&Machine::new("operator".into())));
        loop {
            sleep(chaos.time_up_to(2000)).await;
            if let Some(node) = chaos.draw(|rng| rng.choice(self.members.lock().keys().cloned().collect::<Vec<_>>()))
                && chaos.strikes(Fault::OperatorDrains)
            {
                _ = directory.drain(&node).await;
            }
            if chaos.strikes(Fault::OperatorResigns) {
                _ = directory.resign().await;
            }
            for id in self.world.feeds.keys() {
                if chaos.strikes(Fault::OperatorPauses) {
                    _ = directory.pause(id).await;
                } else if directory.changefeed(id).await.is_ok_and(|record| record.info.state == State::Stopped) {
                    let resumed = directory.resume(id, None, async { Ok(()) }).await;
                    resumed.or_else(|error| if error.to_string().contains("GC") { Err(error) } else { Ok(()) })?;
                }
            }
        }
    }

    /// Moves, splits and merges tables at any moment, and so also in the middle of barriers.
    pub(super) async fn reshape_tables(self: Arc<Self>) -> Result<()> {
        let chaos = &self.world.chaos;
        while Instant::now() < chaos.calm_at {
            sleep(chaos.time_up_to(500)).await;
            let members = self.members.lock().clone();
            let awake = members.values().filter(|(_, machine)| !machine.frozen.holds());
            let maintainers: Vec<_> = awake.flat_map(|(member, _)| member.maintainers().into_values()).collect();
            let Some(maintainer) = chaos.draw(|rng| rng.choice(maintainers)) else {
                continue;
            };
            let spans = maintainer.spans().await.unwrap_or_default();
            let Some((span, node)) = chaos.draw(|rng| rng.choice(spans).zip(rng.choice(members.keys()))) else {
                continue;
            };
            let table = span.span.table();
            let outcome = if chaos.strikes(Fault::OperatorMoves) {
                maintainer.move_table(table, node.clone()).await
            } else if chaos.strikes(Fault::OperatorSplits) {
                maintainer.split_table(table).await
            } else if chaos.strikes(Fault::OperatorMerges) {
                maintainer.merge_table(table).await
            } else {
                continue;
            };
            chaos.trace(format_args!("for table {table}: {outcome:?}"));
        }
        Ok(())
    }
}
