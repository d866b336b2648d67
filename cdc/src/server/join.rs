//! A node's way from reaching PD, through the cluster, to its end.

use std::sync::Arc;
use std::time::Duration;

use tiderace_cluster::unstable::Etcd;
use tiderace_common::{Error, KeyValueStore, Result, SchemaStore, Ts};
use tiderace_maintainer::unstable::{Directory, Member, MemberOptions};
use tiderace_tikv::TikvCluster;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::host::NodeHost;
use super::metrics::{Exporter, Metrics, Sources};
use super::{ServerOptions, Shared};
use crate::stores::{MemoryShares, Stores};

pub(super) const STOP_TIMEOUT: Duration = Duration::from_secs(29);
/// As good as for ever, and still a time that a clock can be advanced by.
const LONGEST_GC_TTL: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// How long PD is waited for at the start.
const PD_PATIENCE: Duration = Duration::from_secs(30);
const PD_PAUSE: Duration = Duration::from_secs(1);
/// How long a node that is stopped while it loads the schema goes on, so that it can remove its GC keeper.
const LOAD_GRACE: Duration = Duration::from_secs(5);
/// How long the API is held back for the node's first sight of an owner.
const FIRST_OWNER: Duration = Duration::from_secs(3);

/// What there is once the schema is loaded.
pub(super) struct Joined {
    pub directory: Directory,
    pub member: Member,
    pub host: Arc<NodeHost>,
    pub exporter: Exporter,
}

pub(super) async fn connect_etcd(options: &ServerOptions) -> Result<(Arc<dyn KeyValueStore>, u64)> {
    let etcd = patiently(|| Etcd::connect(&options.pd_urls, options.security.tls())).await?;
    let id = etcd.cluster_id();
    Ok((Arc::new(etcd), id))
}

pub(super) async fn take_part(
    shared: &Shared,
    store: impl Future<Output = Result<(Arc<dyn KeyValueStore>, u64)>>,
    stop: &CancellationToken,
) -> Result<()> {
    let (options, memory) = (&shared.options, MemoryShares::of(shared.memory_budget));
    let reached = stop.run_until_cancelled(async {
        let (store, etcd_cluster) = store.await?;
        let clients = || memory.upstream_options(&options.pd_urls, options.security.tls(), &shared.data_dir);
        let upstream = patiently(|| TikvCluster::connect(clients())).await?;
        let directory = Directory::new(store.clone(), upstream.pd(), &options.cluster_id, etcd_cluster);
        patiently(|| directory.check_joinable()).await?;
        Ok::<_, Error>((store, upstream, directory))
    });
    let Some((store, upstream, directory)) = reached.await.transpose()? else { return Ok(()) };

    let mut tuning = MemberOptions::default();
    (tuning.lease, tuning.gc_ttl) = (options.lease, options.gc_ttl.min(LONGEST_GC_TTL));
    tuning.gc_interval = tuning.gc_interval.min(options.gc_ttl / 3);
    let stores = tokio::select! {
        stores = Stores::start(&shared.node.address, &upstream, &shared.data_dir, memory, tuning.gc_interval) => stores?,
        () = async { stop.cancelled().await; sleep(LOAD_GRACE).await } => return Ok(()),
    };
    let (schemas, transport) = (stores.schemas.clone(), shared.transport.clone());
    let (options, memory, metrics) = (options.clone(), memory.changefeeds, Metrics::default());
    let dispatchers = Default::default();
    let host = Arc::new(NodeHost {
        options,
        upstream,
        store,
        stores,
        transport: transport.clone(),
        metrics,
        memory,
        dispatchers,
    });
    let member = Member::new(shared.node.clone(), directory.clone(), schemas.clone(), transport, host.clone(), tuning);
    let sources = Sources {
        member: member.clone(),
        directory: directory.clone(),
        upstream: host.upstream.clone(),
        store: host.stores.changes.clone(),
        broker: host.stores.events.clone(),
    };
    let exporter = Exporter::start(host.metrics.clone(), sources);
    let joined = Arc::new(Joined { directory, member, host, exporter });

    let outcome = tokio::select! {
        biased;
        // The member is dropped where it stands. Otherwise its changefeeds would fail for what ails only this node.
        Err(error) = schemas.wait_resolved_above(Ts::MAX) => Err(error.context("the schema store has stopped")),
        outcome = joined.member.run(stop.clone()) => outcome,
        never = open_api(shared, &joined) => never,
    };
    joined.host.stores.close().await;
    outcome
}

/// A script that has just started a server expects to find it among the nodes, with an owner.
async fn open_api<T>(shared: &Shared, joined: &Arc<Joined>) -> T {
    let has_owner = async {
        while joined.member.coordinator().is_none() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    _ = timeout(FIRST_OWNER, has_owner).await;
    shared.joined.send_replace(Some(joined.clone()));
    std::future::pending().await
}

async fn patiently<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let deadline = Instant::now() + PD_PATIENCE;
    loop {
        match attempt().await {
            Err(error) if error.is_retryable() && Instant::now() < deadline => {
                tracing::warn!("waiting for PD: {error}")
            }
            outcome => return outcome,
        }
        sleep(PD_PAUSE).await;
    }
}
