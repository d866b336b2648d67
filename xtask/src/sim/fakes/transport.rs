//! Control messages between nodes, each of which can be lost, repeated or delayed. A late one can reach a later term.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_common::{ChangefeedId, Error, MaintainerEpoch, NodeId, Orders, Reports, Result, Transport};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::Machine;
use super::network::{Faults, disturb};
use crate::sim::chaos::Fault;
use crate::sim::feed::{Feed, State};
use crate::sim::judge::Verdict;
use crate::sim::totals::Seen;
use crate::sim::world::World;

const ORDERS: Faults = [Fault::OrderLost, Fault::OrderRepeated, Fault::OrderDelayed];
const REPORTS: Faults = [Fault::ReportLost, Fault::ReportRepeated, Fault::ReportDelayed];

#[derive(Default)]
pub(crate) struct Network {
    orders: Mailboxes<Orders>,
    reports: Mailboxes<Reports>,
}

type Address = (NodeId, ChangefeedId);

struct Mailboxes<T>(Arc<Mutex<BTreeMap<Address, Mailbox<T>>>>);

struct Mailbox<T> {
    machine: Arc<Machine>,
    receiver: mpsc::Sender<T>,
    delivered: u64,
}

/// One node's end.
pub(crate) struct LossyTransport {
    world: Arc<World>,
    machine: Arc<Machine>,
}

/// The way that one batch takes.
struct Route<T> {
    mailboxes: Mailboxes<T>,
    address: Address,
    from: Arc<Machine>,
    feed: Arc<Feed>,
    epoch: MaintainerEpoch,
}

impl<T> Default for Mailboxes<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Send + 'static> Route<T> {
    /// What an ended term still says is of no account.
    fn judge(&self, check: impl FnOnce(&mut State) -> Verdict) {
        if self.epoch == self.feed.saved().epoch {
            self.feed.judge(check);
        }
    }

    fn delivered(&self) -> u64 {
        self.mailboxes.0.lock().get(&self.address).map_or(0, |mailbox| mailbox.delivered)
    }

    fn deliver(&self, message: T) {
        if let Some(Mailbox { machine, receiver, delivered }) = self.mailboxes.0.lock().get_mut(&self.address) {
            let is_cut =
                machine.id != self.from.id && (machine.cut_from_peers.holds() || self.from.cut_from_peers.holds());
            *delivered += u64::from(!is_cut && !machine.frozen.holds() && receiver.try_send(message).is_ok());
        }
    }

    fn deliver_late(self: &Arc<Self>, delay: Duration, message: T) {
        let (route, delivered) = (self.clone(), self.delivered());
        tokio::spawn(async move {
            sleep(delay).await;
            let is_old = route.epoch < route.feed.saved().epoch;
            route.feed.chaos.count(|totals| {
                is_old.then(|| totals.saw(Seen::MessageOfOldTerm));
                (route.delivered() > delivered + 1).then(|| totals.saw(Seen::Reordering));
            });
            route.deliver(message);
        });
    }
}

impl LossyTransport {
    pub(crate) fn new(world: Arc<World>, machine: Arc<Machine>) -> Self {
        Self { world, machine }
    }

    fn listen<T>(&self, mailboxes: &Mailboxes<T>, changefeed: &ChangefeedId) -> mpsc::Receiver<T> {
        let ((receiver, messages), machine) = (mpsc::channel(64), self.machine.clone());
        mailboxes.0.lock().insert((self.node(), changefeed.clone()), Mailbox { machine, receiver, delivered: 0 });
        messages
    }

    async fn route<T>(
        &self,
        mailboxes: &Mailboxes<T>,
        address: (&NodeId, &ChangefeedId),
        epoch: MaintainerEpoch,
    ) -> Result<Arc<Route<T>>> {
        self.machine.awake().await;
        let feed = self.world.feeds.get(address.1).cloned().ok_or_else(|| Error::invalid("no such changefeed"))?;
        let (mailboxes, address) = (Mailboxes(mailboxes.0.clone()), (address.0.clone(), address.1.clone()));
        Ok(Arc::new(Route { mailboxes, address, from: self.machine.clone(), feed, epoch }))
    }
}

#[async_trait]
impl Transport for LossyTransport {
    fn node(&self) -> NodeId {
        self.machine.id.clone()
    }

    fn listen_for_orders(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<Orders> {
        self.listen(&self.world.network.orders, changefeed)
    }

    fn listen_for_reports(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<Reports> {
        self.listen(&self.world.network.reports, changefeed)
    }

    async fn send_orders(&self, to: &NodeId, changefeed: &ChangefeedId, mut batch: Orders) -> Result<()> {
        let (route, chaos) =
            (self.route(&self.world.network.orders, (to, changefeed), batch.epoch).await?, &self.world.chaos);
        for (id, order) in &batch.orders {
            route.feed.trace(format_args!("orders {id} on {to} {order:?}"));
            route.judge(|state| state.control.check_order((&mut state.judge, chaos), to, *id, order));
        }
        for (delay, order) in disturb(chaos, ORDERS, &mut batch.orders) {
            route.deliver_late(delay, Orders::new(batch.epoch, batch.start_floor, batch.checkpoint, vec![order]));
        }
        route.deliver(batch);
        chaos.pause().await;
        Ok(())
    }

    async fn send_reports(&self, to: &NodeId, changefeed: &ChangefeedId, mut batch: Reports) -> Result<()> {
        let (route, chaos) =
            (self.route(&self.world.network.reports, (to, changefeed), batch.epoch).await?, &self.world.chaos);
        for status in &batch.statuses {
            route.feed.trace(format_args!("reports from {} {status:?}", self.machine.id));
            route.judge(|state| state.control.check_status(&state.judge, status));
        }
        let only = |statuses, failure| {
            let mut reports = Reports::new(self.node(), route.epoch).with_statuses(statuses);
            reports.failure = failure;
            reports
        };
        for (delay, status) in disturb(chaos, REPORTS, &mut batch.statuses) {
            route.deliver_late(delay, only(vec![status], None));
        }
        let mut failure = Vec::from_iter(batch.failure.take());
        for (delay, failure) in disturb(chaos, REPORTS, &mut failure) {
            route.deliver_late(delay, only(Vec::new(), Some(failure)));
        }
        batch.failure = failure.pop();
        route.deliver(batch);
        chaos.pause().await;
        Ok(())
    }
}
