//! Several nodes with an etcd between them, and an operator who keeps them busy.

mod observer;
mod operator;
mod process;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tiderace_common::{Error, NodeId, Result};
use tiderace_maintainer::unstable::{Directory, Member};
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::observer::Observer;
use super::chaos::Fault;
use super::fakes::{Etcd, EtcdClient, Machine};
use super::totals::Seen;
use super::world::World;

struct Cluster {
    world: Arc<World>,
    etcd: Arc<Etcd>,
    /// The processes that are up.
    members: Mutex<BTreeMap<NodeId, (Member, Arc<Machine>)>>,
}

pub(super) async fn run(world: &Arc<World>) -> Result<()> {
    let observer = Arc::new(Observer::new(world.clone()));
    let (chaos, store, away, seer) = (world.chaos.clone(), Default::default(), Default::default(), observer.clone());
    let etcd = Arc::new(Etcd { chaos, store, away, observe: Box::new(move |write| seer.see(write)) });
    let cluster = Arc::new(Cluster { world: world.clone(), etcd, members: Mutex::default() });
    let mut tasks = JoinSet::new();
    for slot in 0..world.plan.cluster_size {
        tasks.spawn(cluster.clone().keep_running(slot));
    }
    tasks.spawn(cluster.clone().create_changefeeds());
    tasks.spawn(cluster.clone().administer());
    tasks.spawn(cluster.clone().reshape_tables());

    let mut coordinator = None;
    while !world.is_complete() {
        sleep(world.chaos.time_up_to(1000)).await;
        tasks.try_join_next().map_or(Ok(()), |ended| ended.map_err(Error::invalid).flatten())?;
        if world.chaos.strikes(Fault::EtcdAway) {
            cluster.etcd.away.cast(cluster.outage());
        }
        world.upstream.collect_garbage();
        observer.check_states();
        let members = cluster.members.lock();
        if let Some((id, _)) = members.iter().find(|(_, (member, _))| member.is_coordinator())
            && coordinator.replace(id.clone()).is_some_and(|before| before != *id)
        {
            world.chaos.count(|totals| totals.saw(Seen::CoordinatorChanged));
        }
    }
    Ok(())
}

impl Cluster {
    fn directory(&self, machine: &Arc<Machine>) -> Directory {
        let store = Arc::new(EtcdClient { etcd: self.etcd.clone(), machine: machine.clone() });
        Directory::new(store, self.world.upstream.clone(), "default", 1)
    }

    /// Shorter than a lease or longer.
    fn outage(&self) -> Duration {
        self.world.plan.lease.mul_f32(self.world.chaos.draw(|rng| 2.5 * rng.f32()))
    }
}
