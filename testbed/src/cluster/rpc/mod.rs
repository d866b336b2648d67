//! The gRPC servers.

mod change_data;
mod etcd;
mod kv;
mod pd;
mod recording;
mod socket;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use tiderace_tikv::unstable::proto::pdpb::pd_server::PdServer;
use tiderace_tikv::unstable::proto::tikvpb::tikv_server::TikvServer;
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic::{Response, Status};

pub(crate) use self::recording::Recording;
use super::{ClusterOptions, Error, Result, Shared};

/// The release of PD and TiKV that the cluster reports.
const VERSION: &str = "8.5.3";
/// TiKV's `grpc-concurrent-stream` and `grpc-stream-initial-window-size`.
const MAX_STREAMS: u32 = 1024;
const STREAM_WINDOW: u32 = 2 << 20;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// Holds the response headers back until there is a first message, as the real servers do.
async fn with_first_message<T: Send + 'static>(
    replies: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> Reply<Replies<T>> {
    let mut replies = replies.boxed().fuse();
    let first = replies.next().await.transpose()?;
    Ok(Response::new(stream::iter(first.map(Ok)).chain(replies).boxed()))
}

/// One store's side of the key-value and change feed services.
#[derive(Clone)]
struct StoreService {
    shared: Arc<Shared>,
    store: u64,
}

struct Port {
    listener: TcpListener,
    advertised: SocketAddr,
}

impl Port {
    async fn bind(addr: SocketAddr) -> Result<Self> {
        let failed = |source| Error::Listen { addr, source };
        let listener = TcpListener::bind(addr).await.map_err(failed)?;
        let mut advertised = listener.local_addr().map_err(failed)?;
        match advertised.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => advertised.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => advertised.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        Ok(Self { listener, advertised })
    }

    fn serve(self, shared: &Shared, mut server: Server, routes: Routes) {
        let stop = shared.stop.clone();
        let incoming = socket::accept(self.listener, stop.clone());
        let serving = server.add_routes(routes).serve_with_incoming_shutdown(incoming, stop.cancelled_owned());
        shared.tasks.spawn(async move {
            if let Err(error) = serving.await {
                tracing::error!(addr = %self.advertised, %error, "a server of the cluster failed");
            }
        });
    }
}

/// The ports of a cluster. They are opened first, since every server must know all addresses.
pub(super) struct Listeners {
    pd: Vec<Port>,
    stores: Vec<Port>,
}

impl Listeners {
    pub(super) async fn bind(options: &ClusterOptions) -> Result<Self> {
        let mut pd = vec![Port::bind(options.pd_addr).await?];
        for _ in 1..options.pd_members + options.stores {
            pd.push(Port::bind(SocketAddr::new(options.pd_addr.ip(), 0)).await?);
        }
        let stores = pd.split_off(options.pd_members);
        Ok(Self { pd, stores })
    }

    pub(super) fn pd_urls(&self, tls: bool) -> Vec<String> {
        let scheme = if tls { "https" } else { "http" };
        self.pd.iter().map(|port| format!("{scheme}://{}", port.advertised)).collect()
    }

    pub(super) fn store_addrs(&self) -> Vec<String> {
        self.stores.iter().map(|port| port.advertised.to_string()).collect()
    }

    pub(super) fn serve(self, shared: &Arc<Shared>, options: &ClusterOptions) -> Result<()> {
        let mut server =
            Server::builder().max_concurrent_streams(MAX_STREAMS).initial_stream_window_size(STREAM_WINDOW);
        if let Some(tls) = &options.tls {
            let mut config = ServerTlsConfig::new().identity(Identity::from_pem(&tls.certificate, &tls.key));
            if let Some(authority) = &tls.client_ca {
                config = config.client_ca_root(Certificate::from_pem(authority));
            }
            server = server.tls_config(config).map_err(Error::Tls)?;
        }
        for (member, port) in self.pd.into_iter().enumerate() {
            let service = pd::PdService { shared: Arc::clone(shared), member };
            let mut routes = Routes::new(PdServer::new(service));
            if let Some(url) = &options.etcd {
                routes = etcd::pass_to(url, routes)?;
            }
            port.serve(shared, server.clone(), routes);
        }
        for (store, port) in (1..).zip(self.stores) {
            let service = StoreService { shared: Arc::clone(shared), store };
            let kv = TikvServer::new(service.clone()).max_decoding_message_size(usize::MAX);
            port.serve(shared, server.clone(), Routes::new(kv).add_service(recording::ChangeFeeds(service)));
        }
        Ok(())
    }
}
