//! Control messages between processes.

mod decode;
mod encode;
mod numbering;
mod peer;
mod refusal;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::RwLock;
use tiderace_common::{ChangefeedId, Error, NodeId, Orders, Reports, Result, Tls, Transport};
use tokio::sync::mpsc;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use self::decode::Incoming;
use self::encode::Outgoing;
pub use self::encode::{orders_size, reports_size};
use self::peer::Peer;
use self::refusal::LogPace;
use crate::LocalTransport;
use crate::dial::{Target, check_tls};
use crate::proto::control::control_server::{Control, ControlServer};
use crate::proto::control::{Batch, Receipt};

/// The largest request that a [`GrpcTransport`] sends or accepts. Larger orders and reports are sent in parts.
pub const MAX_MESSAGE_SIZE: usize = 4 << 20;
/// Leaves room for the addressee's id.
const MAX_ENVELOPE: usize = MAX_MESSAGE_SIZE - 1024;

/// The [`Transport`] of a node in a cluster.
///
/// Messages to the node itself go straight to its mailboxes. Each other node has a queue of 64 MiB, which all
/// changefeeds share. If that node fails to take a batch within 5 seconds, the batch and the queue are dropped.
pub struct GrpcTransport {
    local: Arc<LocalTransport>,
    tls: Option<Tls>,
    peers: RwLock<HashMap<NodeId, Peer>>,
}

impl GrpcTransport {
    /// What the path of every request to [`Self::service`] begins with.
    pub const PATH_PREFIX: &str = "/tiderace.v1.Control/";

    /// The end that belongs to `node`, with no peers yet. Fails if a file of `tls` is unusable.
    pub fn new(node: NodeId, tls: Option<Tls>) -> Result<Self> {
        tls.iter().try_for_each(check_tls)?;
        Ok(Self { local: Arc::new(LocalTransport::new(node)), tls, peers: RwLock::default() })
    }

    /// Replaces the nodes that can be reached, each at its `host:port`. This node may be among them.
    ///
    /// Call it within a tokio runtime. A node with a malformed address is logged and left out.
    pub fn set_peers(&self, peers: impl IntoIterator<Item = (NodeId, String)>) {
        let own = self.node();
        let wanted: HashMap<_, _> = peers.into_iter().filter(|(node, _)| *node != own).collect();
        let mut peers = self.peers.write();
        peers.retain(|node, peer| wanted.get(node) == Some(&peer.address));
        for (node, address) in wanted {
            match Target::new(&address, self.tls.as_ref()) {
                Ok(target) => _ = peers.entry(node.clone()).or_insert_with(|| Peer::new(node, address, target)),
                Err(error) => tracing::warn!(%node, %error, "a node has an unusable address"),
            }
        }
    }

    /// The receiving side, as a tower service for HTTP/2 requests under [`Self::PATH_PREFIX`].
    ///
    /// Whoever serves it ends TLS and decides which clients to admit.
    pub fn service(&self) -> Routes {
        let receiver = Receiver { local: self.local.clone(), refusals: LogPace::default() };
        Routes::new(ControlServer::new(receiver).max_decoding_message_size(MAX_MESSAGE_SIZE))
    }

    fn send(&self, to: &NodeId, changefeed: &ChangefeedId, message: impl Outgoing) -> Result<()> {
        let queued = encode::envelopes(changefeed, message).and_then(|envelopes| {
            self.peers.read().get(to).ok_or_else(|| Error::unavailable("its address is not known"))?.push(envelopes)
        });
        queued.map_err(|error| error.context(format_args!("cannot reach changefeed {changefeed} on node {to}")))
    }
}

#[async_trait]
impl Transport for GrpcTransport {
    fn node(&self) -> NodeId {
        self.local.node()
    }

    fn listen_for_orders(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<Orders> {
        self.local.listen_for_orders(changefeed)
    }

    fn listen_for_reports(&self, changefeed: &ChangefeedId) -> mpsc::Receiver<Reports> {
        self.local.listen_for_reports(changefeed)
    }

    async fn send_orders(&self, to: &NodeId, changefeed: &ChangefeedId, orders: Orders) -> Result<()> {
        match *to == self.node() {
            true => self.local.send_orders(to, changefeed, orders).await,
            false => self.send(to, changefeed, orders),
        }
    }

    async fn send_reports(&self, to: &NodeId, changefeed: &ChangefeedId, reports: Reports) -> Result<()> {
        match *to == self.node() {
            true => self.local.send_reports(to, changefeed, reports).await,
            false => self.send(to, changefeed, reports),
        }
    }
}

struct Receiver {
    local: Arc<LocalTransport>,
    refusals: LogPace,
}

#[async_trait]
impl Control for Receiver {
    async fn deliver(&self, request: Request<Batch>) -> Result<Response<Receipt>, Status> {
        let (Batch { to, envelopes }, node) = (request.into_inner(), self.local.node());
        // A restarted process has its predecessor's address, and must not obey what was meant for that one.
        if to != node.as_str() {
            return Err(Status::not_found("another node has this address now"));
        }
        let mut refusal = None;
        for envelope in envelopes {
            // A refusal, or a mailbox that is full or missing, loses its own message and holds up no other changefeed.
            match decode::envelope(&envelope) {
                Ok((feed, Incoming::Orders(orders))) => _ = self.local.send_orders(&node, &feed, orders).await,
                Ok((feed, Incoming::Reports(reports))) => _ = self.local.send_reports(&node, &feed, reports).await,
                Err(why) => refusal = Some(why),
            }
        }
        let Some(refusal) = refusal else { return Ok(Response::new(Receipt {})) };
        if self.refusals.is_due() {
            tracing::error!(%refusal, "refusing a message from another node");
        }
        Err(Status::invalid_argument(refusal.to_string()))
    }
}
