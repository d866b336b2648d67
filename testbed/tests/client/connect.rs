//! Reaching a cluster, with and without TLS, and the errors when that fails.

use std::path::PathBuf;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tiderace_common::ErrorKind;
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions, TlsOptions};
use tiderace_tikv::{Options, TikvCluster, Tls};
use tokio::net::TcpListener;

use crate::rig::{Rig, cluster_options, puts, span, timeouts};

/// An authority and a certificate that it signed, which serves both ends.
struct Certificates {
    dir: tempfile::TempDir,
    server: TlsOptions,
}

impl Certificates {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
        let (ca, certificate, key) = (ca.pem(), certificate.pem(), key.serialize_pem());
        let dir = tempfile::tempdir().unwrap();
        for (name, pem) in [("ca", &ca), ("certificate", &certificate), ("key", &key)] {
            std::fs::write(dir.path().join(name), pem).unwrap();
        }
        Self { dir, server: TlsOptions { certificate, key, client_ca: Some(ca) } }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn client(&self) -> Tls {
        Tls::new(self.path("ca")).with_identity(self.path("certificate"), self.path("key"))
    }

    fn cluster(&self) -> ClusterOptions {
        ClusterOptions { tls: Some(self.server.clone()), ..cluster_options() }
    }
}

async fn refused(options: Options, kind: ErrorKind, cause: &str) {
    let timeouts = timeouts().with_connect(Duration::from_secs(1));
    let error = TikvCluster::connect(options.with_timeouts(timeouts)).await.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "expected {cause:?}: {error:?}");
}

/// Takes connections and never answers.
async fn mute_server() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

#[tokio::test]
async fn feed_and_reads_work_over_mutual_tls() {
    let certificates = Certificates::new();
    let mut rig = Rig::with(certificates.cluster(), |options| options.with_tls(certificates.client())).await;
    rig.subscribe([1]).await;
    let ts = rig.commit(puts(1, 0..3, "secret")).await;
    rig.verify().await;
    rig.cluster.change_pd_leader();
    assert!(rig.client.pd().now().await.unwrap() > ts);
    assert_eq!(rig.client.snapshot_reader().scan(span(1).range(), ts, 9).await.unwrap().len(), 3);
}

#[tokio::test]
async fn wrong_tls_settings_are_named() {
    use ErrorKind::{Invalid, Unavailable};
    let (ours, theirs) = (Certificates::new(), Certificates::new());
    let secure = Cluster::start(ours.cluster()).await.unwrap();
    let plain = Cluster::start(cluster_options()).await.unwrap();
    let to = |cluster: &Cluster| Options::new([cluster.pd_url()]);
    let bare = |cluster: &Cluster| Options::new(cluster.pd_url().rsplit("://").take(1));
    let stray_key = Tls::new(ours.path("ca")).with_identity(ours.path("certificate"), theirs.path("key"));
    tokio::join!(
        refused(to(&secure), Invalid, "needs a CA certificate"),
        refused(to(&plain).with_tls(ours.client()), Invalid, "must be https"),
        refused(to(&secure).with_tls(Tls::new(ours.path("missing"))), Invalid, "missing"),
        refused(to(&secure).with_tls(Tls::new(ours.path("key"))), Invalid, "holds no CERTIFICATE"),
        refused(to(&secure).with_tls(stray_key), Invalid, "certificate or key"),
        refused(to(&secure).with_tls(theirs.client()), Unavailable, "invalid peer certificate"),
        refused(to(&secure).with_tls(Tls::new(ours.path("ca"))), Unavailable, "client certificate"),
        refused(bare(&secure), Unavailable, "TLS"),
        refused(bare(&plain).with_tls(ours.client()), Unavailable, "TLS"),
    );
}

#[tokio::test]
async fn unreachable_pd_and_unusable_options_are_named() {
    let (_listener, mute) = mute_server().await;
    // Bound, so that the port stays ours, and not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed_url = closed.local_addr().unwrap().to_string();
    let file = tempfile::NamedTempFile::new().unwrap();
    let no_answer = format!("{mute}: no answer");
    tokio::join!(
        refused(Options::new([&mute]), ErrorKind::Unavailable, &no_answer),
        refused(Options::new([&closed_url]), ErrorKind::Unavailable, "refused"),
        refused(Options::new([""; 0]), ErrorKind::Invalid, "no PD URL"),
        refused(Options::new([&mute]).with_spill_dir(file.path()), ErrorKind::Invalid, "spill directory"),
    );
    let hasty = Options::new([&mute]).with_timeouts(timeouts().with_silence(Duration::ZERO));
    let error = TikvCluster::connect(hasty).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("silence: 0ns"), "{error}");
}

#[tokio::test]
async fn one_follower_among_dead_seeds_is_enough() {
    let cluster = Cluster::start(cluster_options()).await.unwrap();
    let (_listener, mute) = mute_server().await;
    let client = TikvCluster::connect(Options::new([&mute, &cluster.pd_urls()[2]])).await.unwrap();
    assert_eq!(client.id(), cluster.cluster_id());
    assert!(cluster.now() < client.pd().now().await.unwrap());
}
