//! A changefeed in this process, whose sink keeps what it is given.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;
use tiderace_cluster::{DataDir, LocalTransport};
use tiderace_common::mock::FakeSink;
use tiderace_common::rows::RowBatch;
use tiderace_common::{Changefeed, DdlEvent, TableMatcher, Ts};
use tiderace_dispatcher::{DispatcherManager, DispatcherOptions};
use tiderace_eventservice::{BrokerOptions, EventBroker};
use tiderace_eventstore::SegmentStore;
use tiderace_maintainer::{Maintainer, MaintainerOptions, Services};
use tiderace_schemastore::SchemaHistory;
use tiderace_tikv::TikvCluster;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::case::Case;

const NODE: &str = "golden";

/// Rows and DDL, each in the order of arrival.
type Written = (Vec<Arc<RowBatch>>, Vec<DdlEvent>);

pub(super) struct Node {
    services: Services,
    events: Arc<EventBroker>,
    _dir: TempDir,
}

impl Node {
    pub(super) async fn start(pd_url: String) -> Result<Self> {
        let dir = TempDir::with_prefix("tiderace-golden-")?;
        let metadata = Arc::new(DataDir::open(dir.path())?);
        let cluster = TikvCluster::connect(tiderace_tikv::Options::new([pd_url])).await?;
        let options = tiderace_schemastore::Options::new(NODE);
        let schemas = SchemaHistory::open(cluster.pd(), cluster.snapshot_reader(), cluster.change_source(), options);
        let schemas = Arc::new(schemas.await?);
        let store =
            SegmentStore::open(cluster.change_source(), tiderace_eventstore::Options::new(dir.path().join("events")))?;
        let events = Arc::new(EventBroker::new(Arc::new(store), schemas.clone(), BrokerOptions::default()));
        let transport = Arc::new(LocalTransport::new(NODE.into()));
        Ok(Self { services: Services::new(cluster.pd(), schemas, metadata, transport), events, _dir: dir })
    }

    /// Runs a changefeed over `(start, end]`.
    pub(super) async fn replicate(&self, case: &Case, start: Ts, end: Ts) -> Result<Written> {
        let mut changefeed = Changefeed::new(format!("from-{start}").parse()?);
        if let Some(rules) = serde_json::from_value::<Option<Vec<String>>>(case.option("rules").clone())? {
            changefeed.filter.rules = TableMatcher::parse(&rules, false)?;
        }
        changefeed.filter.force_replicate = true;
        changefeed.split_updates = !case.keeps_updates_whole();
        changefeed.target_ts = Some(end);
        let (changefeed, sink) = (Arc::new(changefeed), Arc::new(FakeSink::default()));

        let Services { metadata, transport, .. } = &self.services;
        let term = metadata.begin_term(&changefeed.id, start).await?;
        let dispatchers = DispatcherManager::new(
            changefeed.clone(),
            (transport.node(), term.epoch),
            self.events.clone(),
            sink.clone(),
            transport.clone(),
            DispatcherOptions::default(),
        );
        let mut options = MaintainerOptions::default();
        options.save_interval = Duration::from_millis(1);
        let maintainer = Maintainer::new(changefeed, term, self.services.clone(), options, watch::Sender::default());
        let stop = CancellationToken::new();
        let maintaining = async {
            let _stops_dispatchers = stop.clone().drop_guard();
            maintainer.run(std::future::pending()).await
        };
        tokio::join!(maintaining, dispatchers.run(stop.cancelled())).0?;
        Ok((sink.rows().into_iter().map(|write| write.rows).collect(), sink.ddls()))
    }
}
