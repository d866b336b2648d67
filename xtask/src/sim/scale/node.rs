//! A node whose tables get a resolved ts every second, and nothing else.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use tiderace_common::mock::{MockSchemaStore, Unpinned};
use tiderace_common::{
    Changefeed, DispatcherId, Event, EventConnection, EventService, MaintainerEpoch, NodeId, Registration, Request,
    Result, Sink, StreamEpoch, StreamEvent, TableId, TableSet, Transport, Ts,
};
use tiderace_dispatcher::{DispatcherManager, DispatcherOptions};
use tiderace_maintainer::MaintainerOptions;
use tiderace_maintainer::unstable::{Directory, Host, Member, MemberOptions, NodeInfo, Record, Setup};
use tiderace_sink::{SinkConfig, SinkContext, SinkSettings};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::interval;
use tokio_util::sync::CancellationToken;

use super::meters::Site;

/// TiKV's.
const RESOLVED_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping it is a crash.
pub(super) struct Node {
    pub member: Member,
    /// How many have been started on it.
    pub dispatchers: Arc<AtomicUsize>,
    _task: JoinSet<Result<()>>,
}

#[derive(Clone)]
struct IdleHost {
    site: Arc<Site>,
    transport: Arc<dyn Transport>,
    dispatchers: Arc<AtomicUsize>,
}

impl Node {
    pub(super) fn start(site: &Arc<Site>, number: usize) -> Self {
        let (mut schemas, tables) = (MockSchemaStore::new(), site.tables as i64);
        let tables = move || TableSet::new((1..=tables).map(TableId).collect());
        schemas.expect_tables().returning(move |_, _| Ok(tables()));
        schemas.expect_table_changes().return_const(Ok(Vec::new()));
        schemas.expect_wait_resolved_above().return_const(Ok(Ts::MAX));
        schemas.expect_pin().returning(|_| Ok(Box::new(Unpinned)));
        // As long as a server's.
        let id = NodeId::from(format!("{number:036}").as_str());
        let (transport, dispatchers) = (Arc::new(site.connect(id.clone())), Arc::<AtomicUsize>::default());
        let host =
            Arc::new(IdleHost { site: site.clone(), transport: transport.clone(), dispatchers: dispatchers.clone() });
        let (node, directory) =
            (NodeInfo::new(id, format!("node{number}")), Directory::new(site.clone(), site.clone(), "default", 1));
        let member = Member::new(node, directory, Arc::new(schemas), transport, host, MemberOptions::default());
        let (mut task, running) = (JoinSet::new(), member.clone());
        task.spawn(async move { running.run(CancellationToken::new()).await });
        Self { member, dispatchers, _task: task }
    }
}

#[async_trait]
impl Host for IdleHost {
    async fn open(&self, record: &Record, _: MaintainerEpoch) -> Result<Setup> {
        let sink = SinkConfig::parse("blackhole://", &SinkSettings::default())?;
        let sink = sink.open(SinkContext::new("default", record.id.clone())).await?;
        Ok(Setup::new(Arc::new(Changefeed::new(record.id.clone())), sink, MaintainerOptions::default()))
    }

    fn dispatch(
        &self,
        changefeed: Arc<Changefeed>,
        maintainer: (NodeId, MaintainerEpoch),
        sink: Arc<dyn Sink>,
        stop: CancellationToken,
    ) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let (events, transport, options) =
            (Arc::new(self.clone()), self.transport.clone(), DispatcherOptions::default());
        Box::pin(
            DispatcherManager::new(changefeed, maintainer, events, sink, transport, options)
                .run(stop.cancelled_owned()),
        )
    }
}

#[async_trait]
impl EventService for IdleHost {
    async fn connect(&self, _: Arc<Changefeed>) -> Result<EventConnection> {
        let ((requests, asked), (sender, events)) = (mpsc::channel(16), mpsc::channel(16));
        tokio::spawn(self.clone().stream(asked, sender));
        Ok(EventConnection::new(requests, events))
    }
}

impl IdleHost {
    async fn stream(
        self,
        mut requests: mpsc::Receiver<Vec<(DispatcherId, Request)>>,
        sender: mpsc::Sender<Vec<StreamEvent>>,
    ) -> Option<()> {
        let (mut open, mut rounds) = (BTreeMap::new(), interval(RESOLVED_INTERVAL));
        let event = |dispatcher, epoch, event| StreamEvent::new(dispatcher, epoch, 1, event);
        loop {
            let events: Vec<_> = tokio::select! {
                biased;
                _ = rounds.tick() => open.iter().map(|(id, epoch)| event(*id, *epoch, Event::Resolved(self.site.time()))).collect(),
                batch = requests.recv() => {
                    let answer = |(id, request)| match request {
                        Request::Register { .. } => Some(event(id, StreamEpoch(0), Event::Ready(Registration(1)))),
                        Request::Reset { epoch, .. } => {
                            self.dispatchers.fetch_add(open.insert(id, epoch).is_none().into(), Relaxed);
                            Some(event(id, epoch, Event::Handshake(None)))
                        }
                        Request::Remove => open.remove(&id).and(None),
                        _ => None,
                    };
                    batch?.into_iter().filter_map(answer).collect()
                }
            };
            if !events.is_empty() {
                sender.send(events).await.ok()?;
            }
        }
    }
}
