//! A lone node, which crashes and restarts until the faults end.

use std::sync::Arc;

use tiderace_common::Result;
use tiderace_maintainer::Services;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::chaos::{Fault, INJECTED};
use super::fakes::{LossyTransport, Machine, ModelStore};
use super::totals::Seen;
use super::world::World;

const NAME: &str = "node";

pub(super) async fn run(world: &Arc<World>) -> Result<()> {
    while !world.is_complete() {
        sleep(world.chaos.time_up_to(3000)).await;
        let store = Arc::new(ModelStore::new(world.upstream.clone()));
        match live(world, store.clone()).await {
            Err(error) if !error.to_string().contains(INJECTED) => return Err(error),
            _ => world.check_leaks(NAME, &store).await,
        }
    }
    Ok(())
}

/// One process, with new stores. Returns when it crashes, or when there is no more to do.
async fn live(world: &Arc<World>, store: Arc<ModelStore>) -> Result<()> {
    world.hold_gc().await?;
    let (schemas, broker) = world.boot(NAME, store.clone()).await?;
    let transport = Arc::new(LossyTransport::new(world.clone(), Machine::new(NAME.into())));
    let mut running = JoinSet::new();
    for feed in world.feeds.values().cloned() {
        let (saved, upstream, broker) = (feed.saved(), world.upstream.clone(), broker.clone());
        if saved.checkpoint > feed.plan.start && saved.checkpoint.prev() == upstream.pd.gc_bound() {
            world.chaos.count(|totals| totals.saw(Seen::RestartAtGcBound));
        }
        let (pd, schemas, metadata, transport) = (upstream.clone(), schemas.clone(), feed.clone(), transport.clone());
        running.spawn(async move {
            upstream.reach(feed.plan.start).await;
            feed.run(Services::new(pd, schemas, metadata, transport), broker).await;
        });
    }
    tokio::select! {
        biased;
        never = store.pull() => match never {},
        outcome = supervise(world) => outcome,
    }
}

async fn supervise(world: &World) -> Result<()> {
    while !world.is_complete() && !world.chaos.strikes(Fault::NodeCrashes) {
        sleep(world.chaos.time_up_to(3000)).await;
        world.hold_gc().await.or_else(|error| if error.is_retryable() { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}
