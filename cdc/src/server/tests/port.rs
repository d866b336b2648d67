use std::path::Path;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::Value::Null;
use serde_json::{Value, json};
use tiderace_cluster::unstable::GrpcTransport;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Node, PATIENCE, client, options};
use crate::server::options::TlsFiles;
use crate::server::port::Limits;
use crate::server::{Server, ServerOptions, tls};

/// A node that never gets as far as PD.
async fn loading(limits: Limits, edit: impl FnOnce(&mut ServerOptions)) -> Node {
    let (mut options, dir) = options();
    edit(&mut options);
    let mut server = Server::bind(options).await.unwrap();
    server.port.limits = limits;
    Node::run(server, dir, std::future::pending())
}

/// Sends `text`, and returns all that comes back until the server closes the connection.
async fn exchange(node: &Node, text: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(&node.address).await.unwrap(), Vec::new());
    _ = stream.write_all(text.as_bytes()).await;
    _ = timeout(PATIENCE, stream.read_to_end(&mut reply)).await.unwrap();
    String::from_utf8_lossy(&reply).into_owned()
}

struct Authority<'a>(CertifiedIssuer<'static, KeyPair>, &'a Path);

impl<'a> Authority<'a> {
    fn new(dir: &'a Path) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        std::fs::write(dir.join("ca.pem"), format!("\u{feff}{}", issuer.pem().replace('\n', "\r\n"))).unwrap();
        Self(issuer, dir)
    }

    fn sign(&self, name: &str, host: &str) -> TlsFiles {
        let (mut params, key) = (CertificateParams::new([host.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        let [ca, cert, key_file] = ["ca.pem", &format!("{name}.pem"), &format!("{name}.key")].map(|it| self.1.join(it));
        std::fs::write(&cert, params.signed_by(&key, &self.0).unwrap().pem()).unwrap();
        std::fs::write(&key_file, key.serialize_pem()).unwrap();
        TlsFiles { ca, cert, key: key_file }
    }

    async fn node(&self, allowed: &[&str], mtls: bool) -> Node {
        let TlsFiles { ca, cert, key } = self.sign("node", "127.0.0.1");
        loading(Limits::default(), |options| {
            let security = &mut options.security;
            (security.ca, security.cert, security.key, security.mtls) = (Some(ca), Some(cert), Some(key), mtls);
            security.allowed_common_names = allowed.iter().map(ToString::to_string).collect();
            options.pd_urls = vec![options.addr.clone()];
        })
        .await
    }

    /// The status that a client with the common name `name` gets, if it is let in.
    async fn get(&self, node: &Node, name: Option<&str>, path: &str) -> Option<u16> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let tls = match name {
            Some(name) => tls::client(Some(&self.sign(name, "127.0.0.1"))).unwrap(),
            None => tiderace_sink::unstable::tls_client().unwrap().with_root_certificates(roots).with_no_client_auth(),
        };
        Some(client(tls).get(format!("https://{}{path}", node.address)).send().await.ok()?.status().as_u16())
    }
}

#[tokio::test]
async fn node_that_loads_answers_for_itself_and_stops() {
    let node = loading(Limits::default(), |_| {}).await;
    for line in ["GET /status", "GET /api/v1/status", "GET /api/v2/status"] {
        let reply = node.request(line).send().await.unwrap();
        assert_eq!(reply.status(), 503);
        let body: Value = serde_json::from_str(&reply.text().await.unwrap()).unwrap();
        assert_eq!((&body["error_code"], &body["liveness"]), (&json!("CDC:ErrServerIsNotReady"), &json!(2)));
    }
    node.refused("GET health", Null, 500, "ErrClusterIsUnhealthy").await;
    assert!(node.refused("GET /debug/pprof/heap", Null, 404, "ErrAPIInvalidParam").await.contains("pprof"));
    node.refused("PUT status", Null, 405, "ErrAPIInvalidParam").await;

    node.ok("POST log", json!({"log_level": "debug"})).await;
    let modes = node.ok("POST log/redact", json!({"redact_info_log": "on"})).await;
    assert_eq!(modes, json!({"previous_mode": "OFF", "current_mode": "ON"}));
    node.refused("POST log/redact", json!({"redact_info_log": "marker"}), 400, "ErrAPIInvalidParam").await;
    assert_eq!(node.ok("GET /config", Null).await["log-level"], "debug");
    node.stop().await.unwrap();
}

#[tokio::test]
async fn node_that_loads_does_not_blame_a_user_whom_it_cannot_check_yet() {
    let node = loading(Limits::default(), |options| {
        (options.security.user_required, options.security.allowed_users) = (true, vec!["ops".into()]);
    })
    .await;
    for (user, status) in [("other", 401), ("ops", 503)] {
        let reply = node.request("GET events").basic_auth(user, Some("pw")).send().await.unwrap();
        assert_eq!(reply.status(), status, "{user}");
    }
}

#[tokio::test]
async fn request_is_refused_just_past_its_limits() {
    let node = loading(Limits::default(), |_| {}).await;
    for (length, status) in [(1 << 20, 200), ((1 << 20) + 1, 413)] {
        assert_eq!(node.request("POST log").body(" ".repeat(length)).send().await.unwrap().status(), status);
    }
    let head = "POST /api/v2/log HTTP/1.1\r\nHost: a\r\nConnection: close\r\n";
    let reply = exchange(&node, &format!("{head}Padding: {}", "a".repeat(64 << 10))[..64 << 10]).await;
    assert!(reply.starts_with("HTTP/1.1 431"), "{reply}");
    let chunked = format!("{head}Transfer-Encoding: chunked\r\n\r\n100001\r\n{}\r\n0\r\n\r\n", " ".repeat(0x100001));
    for request in [chunked, format!("{head}Expect: 100-continue\r\nContent-Length: 9999999999\r\n\r\n")] {
        let reply = exchange(&node, &request).await;
        assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("1 MiB"), "{reply}");
    }
}

#[tokio::test]
async fn connection_that_asks_nothing_is_closed() {
    let soon = Duration::from_millis(50);
    let node = loading(Limits { greeting: soon, ..Limits::default() }, |_| {}).await;
    assert_eq!(tokio::join!(exchange(&node, ""), exchange(&node, "GET /metrics HTTP/1.1\r\nHo")), Default::default());
    let node = loading(Limits { idle: soon, ..Limits::default() }, |_| {}).await;
    assert!(exchange(&node, "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n").await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn control_message_that_never_ends_is_cut_off() {
    let node = loading(Limits { node_call: Duration::from_millis(50), ..Limits::default() }, |_| {}).await;
    let head = "HTTP/1.1\r\nHost: a\r\nContent-Type: application/grpc\r\nContent-Length: 9\r\n\r\n";
    let reply = exchange(&node, &format!("POST {}Deliver {head}", GrpcTransport::PATH_PREFIX)).await;
    assert!(reply.starts_with("HTTP/1.1 408"), "{reply}");
}

#[tokio::test]
async fn connection_past_the_limit_is_closed() {
    let node = loading(Limits { connections: 1, greeting: PATIENCE, ..Limits::default() }, |_| {}).await;
    let request = "GET /metrics HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    let open = TcpStream::connect(&node.address).await.unwrap();
    assert_eq!(exchange(&node, request).await, "");
    drop(open);
    timeout(PATIENCE, async { while exchange(&node, request).await.is_empty() {} }).await.unwrap();
}

#[tokio::test]
async fn certificates_decide_who_is_let_in() {
    let dir = tempfile::tempdir().unwrap();
    let authority = Authority::new(dir.path());
    for (allowed, mtls, admitted) in [
        (&[][..], false, [true, true, true, true]),
        (&[], true, [false, true, true, true]),
        (&[" ops"], false, [false, false, true, true]),
    ] {
        let node = authority.node(allowed, mtls).await;
        for (name, is_admitted) in [None, Some("other"), Some("ops"), Some("node")].into_iter().zip(admitted) {
            assert_eq!(
                authority.get(&node, name, "/metrics").await,
                is_admitted.then_some(200),
                "{name:?} {allowed:?}"
            );
        }
    }
}

#[tokio::test]
async fn control_messages_take_a_certificate_and_a_renewed_one_is_served() {
    let dir = tempfile::tempdir().unwrap();
    let authority = Authority::new(dir.path());
    let (node, control) = (authority.node(&[], false).await, format!("{}Any", GrpcTransport::PATH_PREFIX));
    assert_eq!(authority.get(&node, None, &control).await, Some(403));
    assert_eq!(authority.get(&node, Some("peer"), &control).await, Some(200));

    std::fs::write(dir.path().join("node.key"), "half written").unwrap();
    assert_eq!(authority.get(&node, None, "/metrics").await, Some(200));
    authority.sign("node", "another-host");
    assert_eq!(authority.get(&node, None, "/metrics").await, None);
}

#[tokio::test]
async fn key_that_is_given_for_its_path_is_not_shown() {
    let dir = tempfile::tempdir().unwrap();
    let files = Authority::new(dir.path()).sign("node", "127.0.0.1");
    let key = std::fs::read_to_string(&files.key).unwrap().into();
    let error = tls::client(Some(&TlsFiles { key, ..files })).unwrap_err().to_string();
    assert_eq!(error, "[CDC:ErrToTLSConfigFailed]key: expected the path of a file, and got PEM text");
}
