//! One node of the cluster, which is started again whenever it has crashed or stopped.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tiderace_common::{Changefeed, Error, ErrorKind, EventService, MaintainerEpoch, NodeId, Result, Sink, Transport};
use tiderace_maintainer::unstable::{Host, Liveness, Member, MemberOptions, NodeInfo, Record, Setup};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Cluster;
use crate::sim::chaos::{Fault, INJECTED};
use crate::sim::fakes::{LossyTransport, Machine, ModelSink, ModelStore};
use crate::sim::judge::check;
use crate::sim::world::World;

struct ModelHost {
    world: Arc<World>,
    machine: Arc<Machine>,
    broker: Arc<dyn EventService>,
    transport: Arc<dyn Transport>,
}

impl Cluster {
    pub(super) async fn keep_running(self: Arc<Self>, slot: usize) -> Result<()> {
        let (world, address) = (&self.world, format!("node{slot}"));
        for life in 0_u32.. {
            sleep(world.chaos.time_up_to(3000)).await;
            let machine = Machine::new(format!("{address}.{life}").as_str().into());
            let store = Arc::new(ModelStore::new(world.upstream.clone()));
            match self.live(&address, &machine, store.clone()).await {
                Err(error) if !error.to_string().contains(INJECTED) => return Err(error),
                _ => self.members.lock().remove(&machine.id),
            };
            world.check_leaks(machine.id.as_str(), &store).await;
        }
        Ok(())
    }

    async fn live(&self, address: &str, machine: &Arc<Machine>, store: Arc<ModelStore>) -> Result<()> {
        let world = &self.world;
        let (schemas, broker) = world.boot(address, store.clone()).await?;
        let transport = Arc::new(LossyTransport::new(world.clone(), machine.clone()));
        let host = ModelHost { world: world.clone(), machine: machine.clone(), broker, transport: transport.clone() };
        let mut options = MemberOptions::default();
        (options.lease, options.gc_interval) = (world.plan.lease, world.plan.gc_interval);
        (options.stuck_after, options.retry_pauses) =
            (Duration::from_secs(6), (Duration::from_millis(300), Duration::from_secs(4)));
        let node = NodeInfo::new(machine.id.clone(), address);
        let member = Member::new(node, self.directory(machine), schemas, transport, Arc::new(host), options);
        self.members.lock().insert(machine.id.clone(), (member.clone(), machine.clone()));
        let stop = CancellationToken::new();
        tokio::select! {
            biased;
            () = machine.crash.cancelled() => Ok(()),
            () = self.disrupt(machine, &member, &stop) => Ok(()),
            never = store.pull() => match never {},
            outcome = machine.run(member.run(stop.clone())) => outcome,
        }
    }

    /// Returns to crash the process.
    async fn disrupt(&self, machine: &Machine, member: &Member, stop: &CancellationToken) {
        let chaos = &self.world.chaos;
        while Instant::now() < chaos.calm_at {
            sleep(chaos.time_up_to(3000)).await;
            if chaos.strikes(Fault::NodeCrashes) {
                return;
            }
            for (fault, spell) in [
                (Fault::NodeFreezes, &machine.frozen),
                (Fault::NodeCutFromEtcd, &machine.cut_from_etcd),
                (Fault::NodeCutFromPeers, &machine.cut_from_peers),
            ] {
                if chaos.strikes(fault) {
                    chaos.trace(format_args!("that is {}", machine.id));
                    spell.cast(self.outage());
                }
            }
            if chaos.strikes(Fault::NodeStops)
                || member.liveness() == Liveness::Draining && chaos.draw(|rng| rng.u8(..4) == 0)
            {
                chaos.trace(format_args!("{} is told to stop", machine.id));
                stop.cancel();
            }
        }
        std::future::pending().await
    }
}

#[async_trait]
impl Host for ModelHost {
    async fn open(&self, record: &Record, epoch: MaintainerEpoch) -> Result<Setup> {
        let feed = self.world.feeds.get(&record.id).ok_or_else(|| Error::invalid("no such changefeed"))?;
        feed.chaos.pause().await;
        self.machine.awake().await;
        feed.chaos.may_fail(Fault::LedgerUnreadable)?;
        if epoch < feed.saved().epoch {
            return Err(Error::new(ErrorKind::Fenced, "a later term has opened the sink"));
        }
        if epoch > feed.saved().epoch {
            feed.judge(|state| {
                check!("start", record.checkpoint == state.saved.checkpoint, "a term begins at {}", record.checkpoint);
                Ok(())
            });
            feed.begin(epoch);
        }
        let sink = Arc::new(ModelSink::new(feed.clone(), self.machine.clone(), epoch));
        Ok(Setup::new(feed.plan.changefeed.clone(), sink, feed.plan.options.clone()))
    }

    fn dispatch(
        &self,
        changefeed: Arc<Changefeed>,
        maintainer: (NodeId, MaintainerEpoch),
        sink: Arc<dyn Sink>,
        stop: CancellationToken,
    ) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let feed = &self.world.feeds[&changefeed.id];
        Box::pin(
            feed.dispatchers(maintainer, self.broker.clone(), sink, self.transport.clone()).run(stop.cancelled_owned()),
        )
    }
}
