//! An etcd whose calls fail, go unconfirmed or take effect late, and whose watches lag and break.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tiderace_common::{Condition, Entry, KeyChange, KeyValueStore, LeaseId, MemoryKeyValue, Result, Revision, Write};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::Machine;
use super::machine::Spell;
use crate::sim::chaos::{Chaos, Fault, injected};

const LATEST_COMMIT_MS: u64 = 12_000;

/// Its leases run on while it is away.
pub(crate) struct Etcd {
    pub chaos: Arc<Chaos>,
    pub store: MemoryKeyValue,
    pub away: Spell,
    /// Is shown each write as it is made.
    pub observe: Box<dyn Fn(&Write) + Send + Sync>,
}

/// One machine's way to it.
#[derive(Clone)]
pub(crate) struct EtcdClient {
    pub etcd: Arc<Etcd>,
    pub machine: Arc<Machine>,
}

impl Etcd {
    async fn commit(&self, conditions: Vec<Condition>, writes: Vec<Write>) -> Result<Option<Revision>> {
        let revision = self.store.commit(conditions, writes.clone()).await?;
        revision.inspect(|_| writes.iter().for_each(&self.observe));
        Ok(revision)
    }
}

impl EtcdClient {
    fn is_cut_off(&self) -> bool {
        self.etcd.away.holds() || self.machine.cut_from_etcd.holds()
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let chaos = &self.etcd.chaos;
        self.machine.awake().await;
        chaos.pause().await;
        if self.is_cut_off() {
            sleep(chaos.time_up_to(4000)).await;
            return Err(injected(Fault::EtcdAway));
        }
        chaos.may_fail(Fault::EtcdCallFails)?;
        let answer = call.await;
        // Time passes, so that nothing can spin on it.
        sleep(Duration::from_millis(1)).await;
        chaos.pause().await;
        self.machine.awake().await;
        chaos.may_fail(Fault::EtcdCallUnconfirmed).and(answer)
    }
}

#[async_trait]
impl KeyValueStore for EtcdClient {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        self.call(self.etcd.store.get(key)).await
    }

    async fn list(&self, prefix: &str) -> Result<(Revision, Vec<Entry>)> {
        self.call(self.etcd.store.list(prefix)).await
    }

    async fn commit(&self, conditions: Vec<Condition>, writes: Vec<Write>) -> Result<Option<Revision>> {
        let etcd = self.etcd.clone();
        self.call(async move {
            if !etcd.chaos.strikes(Fault::EtcdCommitLate) {
                return etcd.commit(conditions, writes).await;
            }
            tokio::spawn(async move {
                sleep(etcd.chaos.time_up_to(LATEST_COMMIT_MS)).await;
                etcd.commit(conditions, writes).await
            });
            Err(injected(Fault::EtcdCommitLate))
        })
        .await
    }

    async fn watch(&self, prefix: &str, after: Revision) -> Result<mpsc::Receiver<Vec<KeyChange>>> {
        let mut far = self.call(self.etcd.store.watch(prefix, after)).await?;
        let ((sender, near), client) = (mpsc::channel(4), self.clone());
        tokio::spawn(async move {
            let chaos = &client.etcd.chaos;
            loop {
                let changes = far.recv().await?;
                if chaos.strikes(Fault::EtcdWatchLags) {
                    sleep(chaos.time_up_to(4000)).await;
                }
                client.machine.awake().await;
                if client.is_cut_off() || chaos.strikes(Fault::EtcdWatchBreaks) {
                    return Some(());
                }
                sender.send(changes).await.ok()?;
            }
        });
        Ok(near)
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        self.call(self.etcd.store.grant(ttl)).await
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool> {
        self.call(self.etcd.store.renew(lease)).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        self.call(self.etcd.store.revoke(lease)).await
    }
}
