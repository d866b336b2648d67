use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::{ChangefeedId, Error, NodeId, Orders, Reports, Result, Transport};

const MAILBOX_SIZE: usize = 1024;

/// A [`Transport`] within one node. To play a maintainer or its dispatchers, listen and send on a clone.
#[derive(Clone)]
pub struct FakeTransport {
    node: NodeId,
    orders: Arc<Mailboxes<Orders>>,
    reports: Arc<Mailboxes<Reports>>,
}

type Mailboxes<T> = Mutex<BTreeMap<ChangefeedId, mpsc::Sender<T>>>;

impl FakeTransport {
    /// The transport of `node`, which reaches no other.
    pub fn new(node: NodeId) -> Self {
        Self { node, orders: Arc::default(), reports: Arc::default() }
    }

    fn send<T>(&self, mailboxes: &Mailboxes<T>, to: &NodeId, changefeed: &ChangefeedId, message: T) -> Result<()> {
        match mailboxes.lock().get(changefeed).filter(|_| *to == self.node) {
            Some(mailbox) => mailbox.try_send(message).map_err(Error::unavailable),
            None => Err(Error::unavailable(format_args!("nobody listens for {changefeed} on {to}"))),
        }
    }
}

fn listen<T>(mailboxes: &Mailboxes<T>, changefeed: &ChangefeedId) -> mpsc::Receiver<T> {
    let (sender, receiver) = mpsc::channel(MAILBOX_SIZE);
    mailboxes.lock().insert(changefeed.clone(), sender);
    receiver
}

#[async_trait]
impl Transport for FakeTransport {
    fn node(&self) -> NodeId {
        self.node.clone()
    }

    fn listen_for_orders(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<Orders> {
        listen(&self.orders, changefeed)
    }

    fn listen_for_reports(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<Reports> {
        listen(&self.reports, changefeed)
    }

    async fn send_orders(&self, to: &NodeId, changefeed: &ChangefeedId, orders: Orders) -> Result<()> {
        self.send(&self.orders, to, changefeed, orders)
    }

    async fn send_reports(&self, to: &NodeId, changefeed: &ChangefeedId, reports: Reports) -> Result<()> {
        self.send(&self.reports, to, changefeed, reports)
    }
}
