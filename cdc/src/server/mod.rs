//! One node of a cluster, with TiCDC's HTTP API.

mod api;
mod file;
mod host;
mod join;
mod journal;
mod log;
mod memory;
mod metrics;
mod options;
mod port;
mod sandbox;
mod skips;
#[cfg(test)]
mod tests;
mod tls;
pub mod version;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tiderace_cluster::unstable::{GrpcTransport, lock_directory};
use tiderace_common::{Error, KeyValueStore, Result};
use tiderace_maintainer::unstable::NodeInfo;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::join::Joined;
pub use self::log::{LogControl, LogOptions, Redaction};
pub use self::options::{Security, ServerOptions, parse_time_zone};
use self::port::{Limits, Port};
pub use self::sandbox::Sandbox;
use crate::stores::LEAST_MEMORY_BUDGET;

/// Where the system does not say how much memory there is.
const PLAIN_MEMORY_BUDGET: usize = 1 << 30;

/// A node whose settings are checked, whose data directory is locked and whose port is bound. It is what `cdc server`
/// runs.
pub struct Server {
    shared: Arc<Shared>,
    port: Port,
    _lock: File,
}

/// What there is from the start.
struct Shared {
    /// With its defaults filled in.
    options: Arc<ServerOptions>,
    data_dir: PathBuf,
    memory_budget: usize,
    node: NodeInfo,
    transport: Arc<GrpcTransport>,
    /// Empty while the node loads.
    joined: watch::Sender<Option<Arc<Joined>>>,
}

impl Server {
    /// Does not reach the upstream yet.
    pub async fn bind(mut options: ServerOptions) -> Result<Self> {
        options.check()?;
        options.log_notices();
        let tls = options.security.files().map(|files| tls::acceptor(&options.security, files)).transpose()?;
        let (host, port) = options::split_address("addr", &options.addr)?;
        let host = if host.is_empty() { "0.0.0.0" } else { host };
        let unusable = |error| Error::invalid(format_args!("cannot listen on {}: {error}", options.addr));
        let listener = TcpListener::bind(format!("{host}:{port}")).await.map_err(unusable)?;
        let address = match options.advertised()? {
            (host, 0) => format!("{host}:{}", listener.local_addr().map_err(unusable)?.port()),
            (host, port) => format!("{host}:{port}"),
        };

        let data_dir = options.data_dir.clone().unwrap_or_else(|| temporary_dir(&address));
        let lock = lock_directory(&data_dir)?;
        let memory_budget = options.memory_budget.unwrap_or_else(|| {
            let allowed = memory::allowed(Path::new("/"));
            allowed.map_or(PLAIN_MEMORY_BUDGET, |bytes| (bytes as f64 * options.memory_fraction) as usize)
        });
        let memory_budget = memory_budget.max(LEAST_MEMORY_BUDGET);
        (options.data_dir, options.memory_budget) = (Some(data_dir.clone()), Some(memory_budget));
        options.advertise_addr = Some(address.clone());

        let node = node_info(address);
        let transport = Arc::new(GrpcTransport::new(node.id.clone(), options.security.tls())?);
        let (options, joined) = (Arc::new(options), watch::Sender::new(None));
        let shared = Arc::new(Shared { options, data_dir, memory_budget, node, transport, joined });
        Ok(Self { shared, port: Port { listener, tls, limits: Limits::default() }, _lock: lock })
    }

    /// The `host:port` that it advertises.
    pub fn address(&self) -> &str {
        &self.shared.node.address
    }

    /// Returns a function that gives the number of spans that are replicated on this node.
    pub fn span_counter(&self) -> impl Fn() -> usize + Send + Sync + use<> {
        let shared = Arc::downgrade(&self.shared);
        move || shared.upgrade().and_then(|shared| shared.joined()).map_or(0, |joined| joined.host.spans())
    }

    /// Serves the API and takes part in the cluster until `stop` completes. It then hands its work to the other nodes,
    /// and returns within 30 seconds.
    ///
    /// It fails if PD is not reached within 30 seconds, if a node of TiCDC's is live in the cluster, or if the
    /// upstream's schema cannot be followed.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let options = self.shared.options.clone();
        self.run_with(join::connect_etcd(&options), stop).await
    }

    /// `store` comes with the id of its cluster.
    async fn run_with(
        self,
        store: impl Future<Output = Result<(Arc<dyn KeyValueStore>, u64)>>,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let Self { shared, port, _lock } = self;
        let (address, budget_mib) = (&shared.node.address, shared.memory_budget >> 20);
        tracing::info!(version = version::RELEASE, address, data_dir = %shared.data_dir.display(), budget_mib, "serving");
        let router = api::router(&shared, port.limits);
        let _serving = AbortOnDropHandle::new(tokio::spawn(port.serve(router)));
        let stopping = CancellationToken::new();
        let mut taking_part = Box::pin(join::take_part(&shared, store, &stopping));
        tokio::select! {
            outcome = &mut taking_part => return outcome,
            () = stop => stopping.cancel(),
        }
        let late = |_| Err(Error::unavailable("the node did not stop in time; its work moves when its lease ends"));
        tokio::time::timeout(join::STOP_TIMEOUT, taking_part).await.unwrap_or_else(late)
    }
}

impl Shared {
    fn joined(&self) -> Option<Arc<Joined>> {
        self.joined.borrow().clone()
    }
}

fn node_info(address: String) -> NodeInfo {
    let mut node = NodeInfo::new(uuid::Uuid::new_v4().to_string().as_str().into(), address);
    (node.version, node.git_hash) = (version::RELEASE.into(), version::GIT_HASH.into());
    let program = std::env::current_exe().unwrap_or_default();
    node.deploy_path = program.parent().map(|directory| directory.display().to_string()).unwrap_or_default();
    node.start_timestamp = jiff::Timestamp::now().as_second();
    node
}

/// Each node of a machine has its own, and finds it again after a restart.
fn temporary_dir(address: &str) -> PathBuf {
    let path = std::env::temp_dir().join("cdc_data").join(address.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
    tracing::warn!("data-dir is not set, so changes that wait for a sink go to {}", path.display());
    path
}
