//! Control messages within one process.

use std::collections::BTreeMap;
use std::fmt;

use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_common::{ChangefeedId, Error, NodeId, Orders, Reports, Result, Transport};
use tokio::sync::mpsc;

/// Enough for one status from each of several million dispatchers.
const MAILBOX_DEPTH: usize = 4096;
const SWEEP_EVERY: usize = 64;

/// The [`Transport`] of a node that is alone: a maintainer and its dispatchers share one, in one process.
///
/// Each changefeed has a mailbox for orders and one for reports. A send fails if its mailbox holds 4,096 messages.
pub struct LocalTransport {
    node: NodeId,
    orders: Mailboxes<Orders>,
    reports: Mailboxes<Reports>,
}

struct Mailboxes<T>(Mutex<BTreeMap<ChangefeedId, mpsc::Sender<T>>>);

impl LocalTransport {
    /// A transport that reaches only `node`.
    pub fn new(node: NodeId) -> Self {
        Self { node, orders: Mailboxes(Mutex::default()), reports: Mailboxes(Mutex::default()) }
    }

    fn deliver<T>(&self, mailboxes: &Mailboxes<T>, to: &NodeId, changefeed: &ChangefeedId, message: T) -> Result<()> {
        let mailbox = mailboxes.0.lock().get(changefeed).filter(|_| *to == self.node).cloned();
        let failed = |cause: &dyn fmt::Display| {
            Error::unavailable(format_args!("cannot reach changefeed {changefeed} on node {to}: {cause}"))
        };
        mailbox.ok_or_else(|| failed(&"nobody listens"))?.try_send(message).map_err(|error| failed(&error))
    }
}

impl fmt::Debug for LocalTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalTransport").field("node", &self.node).finish_non_exhaustive()
    }
}

impl<T> Mailboxes<T> {
    fn open(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<T> {
        let (sender, receiver) = mpsc::channel(MAILBOX_DEPTH);
        let mut mailboxes = self.0.lock();
        // Sweeping at each opening would make the start of many changefeeds quadratic.
        if mailboxes.len().is_multiple_of(SWEEP_EVERY) {
            mailboxes.retain(|_, mailbox| !mailbox.is_closed());
        }
        mailboxes.insert(changefeed.clone(), sender);
        receiver
    }
}

#[async_trait]
impl Transport for LocalTransport {
    fn node(&self) -> NodeId {
        self.node.clone()
    }

    fn listen_for_orders(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<Orders> {
        self.orders.open(changefeed)
    }

    fn listen_for_reports(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<Reports> {
        self.reports.open(changefeed)
    }

    async fn send_orders(&self, to: &NodeId, changefeed: &ChangefeedId, orders: Orders) -> Result<()> {
        self.deliver(&self.orders, to, changefeed, orders)
    }

    async fn send_reports(&self, to: &NodeId, changefeed: &ChangefeedId, reports: Reports) -> Result<()> {
        self.deliver(&self.reports, to, changefeed, reports)
    }
}

#[cfg(test)]
mod tests {
    use tiderace_common::MaintainerEpoch;

    use super::*;

    #[tokio::test]
    async fn send_fails_at_once_when_it_cannot_be_queued() {
        let (node, feed) = (NodeId::from("here"), "feed".parse().unwrap());
        let transport = LocalTransport::new(node.clone());
        let reports = Reports::new(node.clone(), MaintainerEpoch(1));
        assert!(transport.send_reports(&node, &feed, reports.clone()).await.is_err());

        let mut mailbox = transport.listen_for_reports(&feed);
        assert!(transport.send_reports(&"elsewhere".into(), &feed, reports.clone()).await.is_err());
        for _ in 0..MAILBOX_DEPTH {
            transport.send_reports(&node, &feed, reports.clone()).await.unwrap();
        }
        assert!(transport.send_reports(&node, &feed, reports.clone()).await.unwrap_err().is_retryable());
        assert_eq!(mailbox.recv().await, Some(reports));
    }
}
