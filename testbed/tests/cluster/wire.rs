//! Thin wrappers of the generated clients.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tiderace_common::Ts;
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions, Mutation};
use tiderace_tikv::unstable::proto::cdcpb::change_data_client::ChangeDataClient;
use tiderace_tikv::unstable::proto::cdcpb::event::{self, LogType, Row};
use tiderace_tikv::unstable::proto::cdcpb::{self, ChangeDataEvent, ChangeDataRequest, ResolvedTs};
use tiderace_tikv::unstable::proto::pdpb::pd_client::PdClient;
use tiderace_tikv::unstable::proto::tikvpb::tikv_client::TikvClient;
use tiderace_tikv::unstable::proto::{kvrpcpb, metapb, pdpb};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use tonic::transport::Channel;

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.unwrap()
}

pub(crate) async fn until(condition: impl Fn() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    })
    .await;
}

/// The memcomparable form of a key shorter than eight bytes.
pub(crate) fn mc(key: impl AsRef<[u8]>) -> Bytes {
    let padding = 8 - key.as_ref().len();
    [key.as_ref(), &vec![0; padding], &[0xFF - padding as u8]].concat().into()
}

pub(crate) fn put(key: &'static str, value: &'static str) -> Mutation {
    Mutation::put(key, value)
}

/// A cluster and clients of it.
#[derive(Clone)]
pub(crate) struct Bed {
    pub(crate) cluster: Cluster,
    pub(crate) members: Vec<PdClient<Channel>>,
    stores: Vec<Channel>,
}

impl Bed {
    /// Resolved timestamps come only when the test asks.
    pub(crate) fn options() -> ClusterOptions {
        ClusterOptions { resolved_ts_interval: Duration::from_secs(86_400), ..Default::default() }
    }

    pub(crate) async fn new() -> Self {
        Self::with(Self::options()).await
    }

    pub(crate) async fn with(options: ClusterOptions) -> Self {
        let cluster = Cluster::start(options).await.unwrap();
        let channel = |url: String| Channel::from_shared(url).unwrap().connect_lazy();
        let members = cluster.pd_urls().iter().map(|url| PdClient::new(channel(url.clone()))).collect();
        let mut bed = Self { cluster, members, stores: Vec::new() };
        let request = pdpb::GetAllStoresRequest { header: bed.header(), exclude_tombstone_stores: true };
        let stores = bed.pd().get_all_stores(request).await.unwrap().into_inner().stores;
        bed.stores = stores.iter().map(|store| channel(format!("http://{}", store.address))).collect();
        bed
    }

    pub(crate) fn pd(&self) -> PdClient<Channel> {
        self.members[0].clone()
    }

    pub(crate) fn header(&self) -> Option<pdpb::RequestHeader> {
        Some(pdpb::RequestHeader { cluster_id: self.cluster.cluster_id() })
    }

    pub(crate) fn store(&self, id: u64) -> Channel {
        self.stores[id as usize - 1].clone()
    }

    pub(crate) async fn commit(&self, mutations: &[Mutation]) -> Ts {
        self.cluster.commit(mutations.to_vec()).await.unwrap()
    }

    /// A client of the leader of `key`, and the context that it expects.
    pub(crate) fn kv(&self, key: impl AsRef<[u8]>) -> (TikvClient<Channel>, Option<kvrpcpb::Context>) {
        let region = self.cluster.region_at(key);
        let context = kvrpcpb::Context {
            region_id: region.id,
            region_epoch: Some(metapb::RegionEpoch { conf_ver: 0, version: region.version }),
            peer: Some(metapb::Peer { id: region.id + region.leader, store_id: region.leader, ..Default::default() }),
            ..Default::default()
        };
        (TikvClient::new(self.store(region.leader)), Some(context))
    }

    pub(crate) async fn get(&self, key: &'static str, ts: Ts) -> kvrpcpb::GetResponse {
        let (mut client, context) = self.kv(key);
        client.kv_get(kvrpcpb::GetRequest { context, key: key.into(), version: ts.0 }).await.unwrap().into_inner()
    }

    /// Registers for the whole region of `key`, as request 1.
    pub(crate) fn request(&self, key: impl AsRef<[u8]>, checkpoint: Ts) -> ChangeDataRequest {
        let region = self.cluster.region_at(key);
        ChangeDataRequest {
            header: Some(cdcpb::Header { cluster_id: self.cluster.cluster_id(), ticdc_version: "9.0.0".into() }),
            region_id: region.id,
            region_epoch: Some(metapb::RegionEpoch { conf_ver: 0, version: region.version }),
            checkpoint_ts: checkpoint.0,
            request_id: 1,
            ..Default::default()
        }
    }

    /// Opens `EventFeedV2` with these features, or `EventFeed` without any.
    pub(crate) fn open_with(&self, store: u64, features: Option<&str>) -> Feed {
        let mut client = ChangeDataClient::new(self.store(store)).max_decoding_message_size(256 << 20);
        let (requests, receiver) = mpsc::unbounded_channel();
        let mut request = tonic::Request::new(UnboundedReceiverStream::new(receiver));
        let v2 =
            features.map(|features| request.metadata_mut().insert("features", features.parse().unwrap())).is_some();
        let call = tokio::spawn(async move {
            if v2 { client.event_feed_v2(request).await } else { client.event_feed(request).await }
        });
        let messages = stream::once(async { call.await.unwrap().map(tonic::Response::into_inner) });
        Feed { requests: Some(requests), messages: messages.try_flatten().boxed(), unread: VecDeque::new() }
    }

    pub(crate) fn open(&self, store: u64) -> Feed {
        self.open_with(store, Some("stream-multiplexing"))
    }

    /// Subscribes to the region of `key` from now, and waits until it is initialized.
    pub(crate) async fn follow(&self, key: &str) -> Feed {
        let mut feed = self.open(self.cluster.region_at(key).leader);
        feed.send(self.request(key, self.cluster.now()));
        assert_eq!(feed.scan().await, []);
        feed
    }
}

#[derive(Debug)]
pub(crate) enum Seen {
    Row(Row),
    Error(Box<cdcpb::Error>),
    Resolved(ResolvedTs),
    RegionResolved(u64),
    End(Option<Status>),
}

pub(crate) struct Feed {
    pub(crate) requests: Option<mpsc::UnboundedSender<ChangeDataRequest>>,
    pub(crate) messages: BoxStream<'static, Result<ChangeDataEvent, Status>>,
    unread: VecDeque<Seen>,
}

impl Feed {
    pub(crate) fn send(&self, request: ChangeDataRequest) {
        // A stream that is gone shows on the reading side.
        self.requests.as_ref().unwrap().send(request).ok();
    }

    pub(crate) async fn next(&mut self) -> Seen {
        loop {
            if let Some(seen) = self.unread.pop_front() {
                return seen;
            }
            let message = match soon(self.messages.next()).await {
                Some(Ok(message)) => message,
                ended => return Seen::End(ended.and_then(Result::err)),
            };
            assert_ne!(message.events.is_empty(), message.resolved_ts.is_none());
            self.unread.extend(message.resolved_ts.map(Seen::Resolved));
            for event in message.events {
                match event.event.unwrap() {
                    event::Event::Entries(rows) => self.unread.extend(rows.entries.into_iter().map(Seen::Row)),
                    event::Event::Error(error) => self.unread.push_back(Seen::Error(error.into())),
                    event::Event::ResolvedTs(ts) => self.unread.push_back(Seen::RegionResolved(ts)),
                }
            }
        }
    }

    pub(crate) async fn row(&mut self) -> Row {
        match self.next().await {
            Seen::Row(row) => row,
            other => panic!("expected a row, got {other:?}"),
        }
    }

    pub(crate) async fn error(&mut self) -> cdcpb::Error {
        match self.next().await {
            Seen::Error(error) => *error,
            other => panic!("expected an error, got {other:?}"),
        }
    }

    pub(crate) async fn resolved(&mut self) -> ResolvedTs {
        match self.next().await {
            Seen::Resolved(resolved) => resolved,
            other => panic!("expected a resolved ts, got {other:?}"),
        }
    }

    /// The rows before the next `INITIALIZED`.
    pub(crate) async fn scan(&mut self) -> Vec<Row> {
        let mut rows = Vec::new();
        loop {
            match self.row().await {
                row if row.r#type() == LogType::Initialized => return rows,
                row => rows.push(row),
            }
        }
    }

    /// The rows that are on their way, found by sending a resolved ts after them.
    pub(crate) async fn drain(&mut self, cluster: &Cluster) -> Vec<String> {
        cluster.advance_resolved_ts();
        let mut rows = Vec::new();
        loop {
            match self.next().await {
                Seen::Row(row) => rows.push(row),
                Seen::Resolved(_) => return show(&rows),
                other => panic!("expected rows, got {other:?}"),
            }
        }
    }
}

/// Each row as `Type Op key=value/old value`.
pub(crate) fn show(rows: &[Row]) -> Vec<String> {
    let show = |row: &Row| {
        let [key, value, old] = [&row.key, &row.value, &row.old_value].map(|bytes| bytes.escape_ascii());
        format!("{:?} {:?} {key}={value}/{old}", row.r#type(), row.op_type())
    };
    rows.iter().map(show).collect()
}
