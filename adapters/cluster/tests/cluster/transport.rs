use std::fs;
use std::time::Duration;

use bytes::Bytes;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tiderace_cluster::unstable::proto::control::control_client::ControlClient;
use tiderace_cluster::unstable::proto::control::control_server::{Control, ControlServer, SERVICE_NAME};
use tiderace_cluster::unstable::proto::control::{Batch, Receipt};
use tiderace_cluster::unstable::{GrpcTransport, MAX_MESSAGE_SIZE};
use tiderace_common::{
    Blocker, BlockerKind, ChangefeedId, DispatcherId, ErrorKind, MaintainerEpoch, Order, Orders, Reports, Tls,
    Transport, Ts,
};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tonic::service::Routes;
use tonic::transport::{Certificate, Channel, Identity, Server, ServerTlsConfig};
use tonic::{Code, Request, Response, Status};

use crate::{listen, serve, soon};

fn feed(name: &str) -> ChangefeedId {
    name.parse().unwrap()
}

fn node(name: &str) -> GrpcTransport {
    GrpcTransport::new(name.into(), None).unwrap()
}

fn orders(epoch: u64) -> Orders {
    Orders::new(MaintainerEpoch(epoch), DispatcherId(1), Ts(7), vec![(DispatcherId(2), Order::Stop)])
}

fn bulky_reports(megabytes: usize) -> Reports {
    let blocker = (DispatcherId(1), Blocker::new(BlockerKind::Sink, "x".repeat(1 << 20), Duration::ZERO));
    let mut reports = Reports::new("a".into(), MaintainerEpoch(1));
    reports.blockers = vec![blocker; megabytes];
    reports
}

/// Resends, as a maintainer would, until something arrives.
async fn first_to_arrive(from: &GrpcTransport, to: &str, orders: Orders, at: &mut mpsc::Receiver<Orders>) -> Orders {
    let resend = async {
        loop {
            from.send_orders(&to.into(), &feed("one"), orders.clone()).await.unwrap();
            if let Ok(arrived) = tokio::time::timeout(Duration::from_millis(20), at.recv()).await {
                return arrived.unwrap();
            }
        }
    };
    soon(resend).await
}

#[tokio::test]
async fn two_nodes_reach_each_other_and_themselves() {
    let ((a, b), (port_a, port_b)) = ((node("a"), node("b")), (listen().await, listen().await));
    let peers = [(a.node(), port_a.1.to_string()), (b.node(), port_b.1.to_string())];
    let _servers = [(&a, port_a), (&b, port_b)].map(|(it, port)| serve(Server::builder(), port.0, it.service()));
    assert!(a.send_orders(&b.node(), &feed("one"), orders(1)).await.unwrap_err().is_retryable());
    a.set_peers(peers.clone());
    b.set_peers(peers);
    let [mut one, mut two] = ["one", "two"].map(|name| b.listen_for_orders(&feed(name)));
    for epoch in 0..300 {
        // Nobody listens to the first, which holds up neither of the others.
        a.send_orders(&b.node(), &feed(["none", "one", "two"][epoch as usize % 3]), orders(epoch)).await.unwrap();
    }
    for epoch in (0..300).step_by(3) {
        assert_eq!(soon(one.recv()).await, Some(orders(epoch + 1)));
        assert_eq!(soon(two.recv()).await, Some(orders(epoch + 2)));
    }

    let mut reports = a.listen_for_reports(&feed("one"));
    b.send_reports(&a.node(), &feed("one"), bulky_reports(12)).await.unwrap();
    for _ in 0..4 {
        assert!(soon(reports.recv()).await == Some(bulky_reports(3)));
    }
    a.send_reports(&a.node(), &feed("one"), bulky_reports(12)).await.unwrap();
    assert!(reports.try_recv() == Ok(bulky_reports(12)));
    assert_eq!(GrpcTransport::PATH_PREFIX, format!("/{SERVICE_NAME}/"));
}

#[tokio::test]
async fn node_that_was_down_is_reached_once_it_listens() {
    let (a, b, (listener, address)) = (node("a"), node("b"), listen().await);
    a.set_peers([(b.node(), address.to_string())]);
    a.send_orders(&b.node(), &feed("one"), orders(1)).await.unwrap();
    drop(soon(listener.accept()).await.unwrap());
    let _server = serve(Server::builder(), listener, b.service());
    assert_eq!(first_to_arrive(&a, "b", orders(1), &mut b.listen_for_orders(&feed("one"))).await, orders(1));

    a.set_peers([(b.node(), "no port".to_owned())]);
    assert!(a.send_orders(&b.node(), &feed("one"), orders(1)).await.is_err());
}

#[tokio::test]
async fn silent_node_fills_its_own_queue_and_blocks_nobody() {
    let (a, b, (_silent, silent), (listener, address)) = (node("a"), node("b"), listen().await, listen().await);
    let _server = serve(Server::builder(), listener, b.service());
    a.set_peers([("frozen".into(), silent.to_string()), (b.node(), address.to_string())]);
    let mut queued = 0;
    while a.send_reports(&"frozen".into(), &feed("one"), bulky_reports(1)).await.is_ok() {
        queued += 1;
        assert!(queued < 70);
    }
    assert!(queued > 60);
    assert_eq!(first_to_arrive(&a, "b", orders(1), &mut b.listen_for_orders(&feed("one"))).await, orders(1));
}

#[tokio::test]
async fn batch_for_another_node_or_malformed_or_too_large_is_refused() {
    let (b, (listener, address)) = (node("b"), listen().await);
    let _server = serve(Server::builder(), listener, b.service());
    let mut mailbox = b.listen_for_orders(&feed("one"));
    let client = ControlClient::new(Channel::from_shared(format!("http://{address}")).unwrap().connect_lazy());
    let deliver = async |to: &str, envelope: Bytes| {
        let batch = Batch { to: to.to_owned(), envelopes: vec![envelope] };
        soon(client.clone().deliver(batch)).await.map(drop).map_err(|status| status.code())
    };
    // Changefeed `one`, and orders of epoch 9.
    let envelope = Bytes::from_static(b"\x0a\x03one\x12\x02\x08\x09");
    assert_eq!(deliver("predecessor", envelope.clone()).await, Err(Code::NotFound));
    assert_eq!(deliver("b", envelope.slice(1..)).await, Err(Code::InvalidArgument));
    assert_eq!(deliver("b", vec![0; MAX_MESSAGE_SIZE].into()).await, Err(Code::OutOfRange));
    assert!(mailbox.is_empty());
    assert_eq!(deliver("b", envelope).await, Ok(()));
    assert_eq!(mailbox.try_recv().unwrap().epoch, MaintainerEpoch(9));
}

#[tokio::test]
async fn order_of_a_newer_release_is_refused_by_name_and_the_rest_of_its_batch_arrives() {
    let (b, (listener, address)) = (node("b"), listen().await);
    let _server = serve(Server::builder(), listener, b.service());
    let mut mailbox = b.listen_for_orders(&feed("one"));
    let mut client = ControlClient::new(Channel::from_shared(format!("http://{address}")).unwrap().connect_lazy());
    // Orders of epoch 8, with Stop and one whose kind is field 15. Then orders of epoch 9.
    let newer = Bytes::from_static(b"\x0a\x03one\x12\x0a\x08\x08\x22\x02\x32\x00\x22\x02\x7a\x00");
    let known = Bytes::from_static(b"\x0a\x03one\x12\x02\x08\x09");
    let refusal = soon(client.deliver(Batch { to: "b".to_owned(), envelopes: vec![newer, known] })).await.unwrap_err();
    let says = concat!("an order that release ", env!("CARGO_PKG_VERSION"), " does not know; upgrade");
    assert!(refusal.code() == Code::InvalidArgument && refusal.message().contains(says), "{refusal}");
    assert_eq!(mailbox.try_recv().unwrap().epoch, MaintainerEpoch(9));
    assert!(mailbox.is_empty());
}

/// Hands over each batch, and refuses it when it is told to.
struct OlderNode(mpsc::Sender<(Batch, oneshot::Sender<()>)>);

#[async_trait::async_trait]
impl Control for OlderNode {
    async fn deliver(&self, request: Request<Batch>) -> Result<Response<Receipt>, Status> {
        let (refuse, told) = oneshot::channel();
        self.0.send((request.into_inner(), refuse)).await.unwrap();
        let _ = told.await;
        Err(Status::invalid_argument("an order is not known"))
    }
}

#[tokio::test]
async fn refusal_loses_nothing_that_waits_behind_it() {
    let (a, (listener, address), (sender, mut batches)) = (node("a"), listen().await, mpsc::channel(1));
    let _server = serve(Server::builder(), listener, Routes::new(ControlServer::new(OlderNode(sender))));
    a.set_peers([("old".into(), address.to_string())]);
    a.send_orders(&"old".into(), &feed("one"), orders(1)).await.unwrap();
    let (_, refuse) = soon(batches.recv()).await.unwrap();
    a.send_orders(&"old".into(), &feed("two"), orders(1)).await.unwrap();
    refuse.send(()).unwrap();
    assert!(soon(batches.recv()).await.unwrap().0.envelopes[0].starts_with(b"\x0a\x03two"));
}

/// Admits only clients with a certificate. Returns the authority, and a certificate and key that it accepts.
fn serve_mutual_tls(listener: TcpListener, of: &GrpcTransport) -> (impl Drop + use<>, [String; 3]) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    let [ca, certificate, key] = [authority.pem(), certificate.pem(), key.serialize_pem()];
    let tls = ServerTlsConfig::new().identity(Identity::from_pem(&certificate, &key));
    let server = Server::builder().tls_config(tls.client_ca_root(Certificate::from_pem(&ca))).unwrap();
    (serve(server, listener, of.service()), [ca, certificate, key])
}

#[tokio::test]
async fn mutual_tls_takes_files_as_they_are_saved_and_replaced() {
    let (dir, b, (listener, address)) = (tempfile::tempdir().unwrap(), node("b"), listen().await);
    let files = ["ca", "certificate", "key"].map(|name| dir.path().join(name));
    let save = |texts: [String; 3]| {
        for (file, text) in files.iter().zip(texts) {
            fs::write(file, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        }
    };
    let tls = Tls::new(&files[0]).with_identity(&files[1], &files[2]);
    let missing = GrpcTransport::new("a".into(), Some(tls.clone())).err().unwrap();
    assert!(missing.kind() == ErrorKind::Invalid && missing.to_string().contains("CA certificate"));

    save(serve_mutual_tls(listen().await.0, &b).1);
    let a = GrpcTransport::new("a".into(), Some(tls)).unwrap();
    a.set_peers([(b.node(), address.to_string())]);
    a.send_orders(&b.node(), &feed("one"), orders(1)).await.unwrap();
    // By now it has read the files of another authority.
    drop(soon(listener.accept()).await.unwrap());
    let (_server, accepted) = serve_mutual_tls(listener, &b);
    save(accepted);
    assert_eq!(first_to_arrive(&a, "b", orders(2), &mut b.listen_for_orders(&feed("one"))).await, orders(2));
}
