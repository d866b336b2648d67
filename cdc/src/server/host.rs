//! Gives a stored changefeed its meaning, its sink and its dispatchers on this node.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_cluster::unstable::GrpcTransport;
use tiderace_common::{
    Changefeed, ChangefeedId, Error, ErrorKind, KeyValueStore, MaintainerEpoch, NodeId, Result, Sink, Ts,
};
use tiderace_dispatcher::unstable::DispatcherMonitor;
use tiderace_dispatcher::{DispatcherManager, DispatcherOptions};
use tiderace_maintainer::unstable::{Host, NodeInfo, Record, Setup};
use tiderace_sink::SinkContext;
use tiderace_tikv::TikvCluster;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::ServerOptions;
use super::metrics::Metrics;
use super::skips::{self, Skip};
use crate::ChangefeedConfig;
use crate::config::Resolved;
use crate::stores::Stores;

/// Where TiDB keeps `tidb_source_id`.
const SOURCE_ID_KEY: &str = "/global/config/source_id";
/// A MySQL sink can wait 90 seconds for the sessions of a frozen predecessor.
const OPEN_TIMEOUT: Duration = Duration::from_secs(180);

pub(super) struct NodeHost {
    pub options: Arc<ServerOptions>,
    pub upstream: TikvCluster,
    pub store: Arc<dyn KeyValueStore>,
    pub stores: Stores,
    pub transport: Arc<GrpcTransport>,
    pub metrics: Metrics,
    /// For the decoded rows of all changefeeds.
    pub memory: usize,
    pub dispatchers: Mutex<Vec<DispatcherMonitor>>,
}

impl NodeHost {
    pub(super) fn spans(&self) -> usize {
        self.dispatchers.lock().iter().filter_map(DispatcherMonitor::census).map(|census| census.spans).sum()
    }

    pub(super) fn resolve(
        &self,
        id: &ChangefeedId,
        sink_uri: &str,
        config: &ChangefeedConfig,
        skips: &[Skip],
    ) -> Result<Resolved> {
        let mut resolved = config.resolve(id.clone(), sink_uri, &self.options.time_zone, self.memory)?;
        skips.iter().for_each(|skip| skip.apply(&mut resolved.changefeed.filter.events));
        self.options.ignored_ddls.iter().for_each(|ts| resolved.changefeed.filter.events.skip_ddl(*ts));
        Ok(resolved)
    }

    pub(super) fn resolve_stored(&self, Record { id, info, .. }: &Record) -> Result<Resolved> {
        if ![0, self.upstream.id()].contains(&info.upstream_id) {
            let cause = format_args!(
                "[CDC:ErrUpstreamMissMatch]a second upstream is not supported: the changefeed has upstream-id {}, and \
                 this cluster's is {}",
                info.upstream_id,
                self.upstream.id()
            );
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        self.resolve(id, &info.sink_uri, &ChangefeedConfig::from_stored(&info.config)?, &skips::read(info)?)
    }

    pub(super) async fn sink_context(&self, resolved: &Resolved) -> Result<SinkContext> {
        let mut context = resolved.sink_context(&self.options.cluster_id);
        context.upstream_id = Some(self.upstream.id());
        if let Some(entry) = self.store.get(SOURCE_ID_KEY).await?.filter(|entry| !entry.value.is_empty()) {
            let id = std::str::from_utf8(&entry.value).ok().and_then(|text| text.trim().parse().ok());
            // Someone can mend it.
            context.source_id = id.ok_or_else(|| Error::unavailable(format_args!("{SOURCE_ID_KEY} is no number")))?;
        }
        Ok(context)
    }
}

#[async_trait]
impl Host for NodeHost {
    async fn open(&self, record: &Record, epoch: MaintainerEpoch) -> Result<Setup> {
        let resolved = self.resolve_stored(record)?;
        let mut context = self.sink_context(&resolved).await?;
        context.epoch = Some(epoch);
        let Resolved { mut changefeed, sink: config, options, notices, .. } = resolved;
        notices.iter().for_each(|notice| tracing::warn!(changefeed = %record.id, "{notice}"));
        changefeed.target_ts = Some(record.info.target_ts).filter(|target| *target != Ts::ZERO);
        let opened = timeout(OPEN_TIMEOUT, self.metrics.open_sink(&config, context)).await;
        let opened = opened.unwrap_or_else(|_| Err(Error::unavailable("it did not open in time")));
        let sink = opened.map_err(|error| error.context(format_args!("sink {config}")))?;
        Ok(Setup::new(Arc::new(changefeed), sink, options))
    }

    fn dispatch(
        &self,
        changefeed: Arc<Changefeed>,
        maintainer: (NodeId, MaintainerEpoch),
        sink: Arc<dyn Sink>,
        stop: CancellationToken,
    ) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let mut options = DispatcherOptions::default();
        options.lanes = self.stores.cores;
        let (events, transport) = (self.stores.events.clone(), self.transport.clone());
        let manager = DispatcherManager::new(changefeed, maintainer, events, sink, transport, options);
        self.metrics.watch(&manager);
        let mut dispatchers = self.dispatchers.lock();
        dispatchers.retain(|monitor| monitor.census().is_some());
        dispatchers.push(manager.monitor());
        Box::pin(manager.run(stop.cancelled_owned()))
    }

    fn meet(&self, nodes: &[NodeInfo]) {
        self.transport.set_peers(nodes.iter().map(|node| (node.id.clone(), node.address.clone())));
    }
}
