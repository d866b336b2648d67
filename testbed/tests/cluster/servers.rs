use futures::FutureExt;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tiderace_common::Ts;
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions, Error, TlsOptions};
use tiderace_tikv::unstable::proto::cdcpb::change_data_client::ChangeDataClient;
use tiderace_tikv::unstable::proto::pdpb::GetMembersRequest;
use tiderace_tikv::unstable::proto::pdpb::pd_client::PdClient;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};

use crate::wire::{Bed, Seen, put, soon, until};

#[tokio::test]
async fn shutdown_cuts_open_streams_and_frees_the_port() {
    let bed = Bed::new().await;
    let mut feed = bed.follow("a").await;
    let pd_addr = bed.cluster.pd_url().trim_start_matches("http://").parse().unwrap();
    let options = ClusterOptions { pd_addr, ..Bed::options() };
    assert!(matches!(Cluster::start(options.clone()).await, Err(Error::Listen { .. })));
    soon(bed.cluster.shutdown()).await;
    assert!(matches!(feed.next().await, Seen::End(_)));
    Cluster::start(options).await.unwrap();
}

#[tokio::test]
async fn servers_stop_with_the_last_handle() {
    let bed = Bed::new().await;
    let mut feed = bed.follow("a").await;
    let last = bed.cluster.clone();
    drop(bed);
    assert!(feed.drain(&last).await.is_empty());
    drop(last);
    assert!(matches!(feed.next().await, Seen::End(_)));
}

#[tokio::test]
async fn headers_come_only_with_the_first_message() {
    let bed = Bed::new().await;
    bed.cluster.hold_scans(true);
    let requests = futures::StreamExt::chain(tokio_stream::once(bed.request("a", Ts::ZERO)), tokio_stream::pending());
    let mut client = ChangeDataClient::new(bed.store(1));
    let mut call = tokio::spawn(async move { client.event_feed(requests).await });
    until(|| bed.cluster.subscriptions() == 1).await;
    // An answer on the same connection, which headers sent earlier would have preceded.
    bed.get("a", Ts(1)).await;
    assert!((&mut call).now_or_never().is_none());
    bed.cluster.hold_scans(false);
    soon(call).await.unwrap().unwrap();
}

#[tokio::test]
async fn mutual_tls_needs_a_client_certificate() {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap().pem();
    let identity = Identity::from_pem(&certificate, key.serialize_pem());
    let tls = TlsOptions { certificate, key: key.serialize_pem(), client_ca: Some(authority.pem()) };
    let cluster = Cluster::start(ClusterOptions { tls: Some(tls), ..Bed::options() }).await.unwrap();
    let members = async |config| {
        let channel = Channel::from_shared(cluster.pd_url()).unwrap().tls_config(config).unwrap().connect_lazy();
        PdClient::new(channel).get_members(GetMembersRequest::default()).await
    };
    let anonymous = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority.pem()));
    members(anonymous.clone()).await.unwrap_err();
    let leader = members(anonymous.identity(identity)).await.unwrap().into_inner().leader.unwrap();
    assert!(leader.client_urls[0].starts_with("https://"));
}

#[tokio::test]
async fn cluster_without_stores_is_refused() {
    let started = Cluster::start(ClusterOptions { stores: 0, ..Bed::options() }).await;
    assert!(matches!(started, Err(Error::ZeroOption("stores"))));
}

#[tokio::test]
async fn etcd_url_is_checked_at_the_start() {
    for url in ["127.0.0.1:2379", "https://127.0.0.1:2379", "http://127.0.0.1", ""] {
        let started = Cluster::start(ClusterOptions { etcd: Some(url.into()), ..Bed::options() }).await;
        assert!(matches!(started, Err(Error::EtcdUrl)), "{url}");
    }
}

#[tokio::test]
async fn large_regions_are_split_evenly() {
    let bed = Bed::with(ClusterOptions { region_keys: Some(5.try_into().unwrap()), ..Bed::options() }).await;
    bed.commit(&["a", "b", "c", "d", "e", "f"].map(|key| put(key, ""))).await;
    until(|| bed.cluster.regions().len() > 1).await;
    let starts: Vec<_> = bed.cluster.regions().into_iter().map(|region| region.range.start).collect();
    assert_eq!(starts, ["", "d"]);
}
