//! The least that any consumer of a change feed must do: receive it, and match prewrites to commits.

use std::collections::BTreeMap;

use futures::StreamExt;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tiderace_tikv::unstable::proto::cdcpb::change_data_client::ChangeDataClient;
use tiderace_tikv::unstable::proto::cdcpb::event::{Event, LogType};
use tiderace_tikv::unstable::proto::cdcpb::{ChangeDataRequest, Header};
use tiderace_tikv::unstable::proto::kvrpcpb::ExtraOp;
use tiderace_tikv::unstable::proto::pdpb::pd_client::PdClient;
use tiderace_tikv::unstable::proto::pdpb::{GetAllStoresRequest, GetMembersRequest, RequestHeader, ScanRegionsRequest};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};

use super::catalog::table_id;
use super::{Error, Result, Trace, unix_micros};
use crate::encode::primitive::comparable_bytes;
use crate::encode::table_prefix;

/// HTTP/2's default of 64 KiB would cost a fifth of the throughput.
const WINDOW: u32 = 4 << 20;

/// What the bare client has seen.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Received {
    /// The commits that met their prewrite.
    pub rows: u64,
    /// When each resolved ts first came from any store, in [`unix_micros`].
    pub resolved: BTreeMap<u64, u64>,
    initialized: usize,
    last_commit: u64,
}

/// Subscribes to every table of `trace`, calls `subscribed`, and receives until all rows are matched and resolved.
pub async fn receive(
    pd_url: &str,
    trace: &Trace,
    subscribed: impl FnOnce() -> std::io::Result<()>,
) -> Result<Received> {
    let mut pd = PdClient::new(connect(pd_url.to_owned()).await?).max_decoding_message_size(usize::MAX);
    let members = pd.get_members(GetMembersRequest::default()).await?.into_inner();
    let cluster_id = members.header.unwrap_or_default().cluster_id;
    let header = Some(RequestHeader { cluster_id });
    let [start_key, end_key] = [0, trace.tables].map(|position| {
        let mut bound = Vec::new();
        comparable_bytes(&mut bound, &table_prefix(table_id(position)));
        bound.into()
    });
    let regions = pd.scan_regions(ScanRegionsRequest { header, start_key, end_key, limit: 0 }).await?;
    let mut by_store = FxHashMap::<_, Vec<_>>::default();
    for found in regions.into_inner().regions {
        let region = found.region.unwrap_or_default();
        by_store.entry(found.leader.unwrap_or_default().store_id).or_default().push(ChangeDataRequest {
            header: Some(Header { cluster_id, ticdc_version: "8.5.0".into() }),
            region_id: region.id,
            region_epoch: region.region_epoch,
            start_key: region.start_key,
            end_key: region.end_key,
            request_id: 1,
            extra_op: ExtraOp::ReadOldValue.into(),
            ..Default::default()
        });
    }
    let regions: usize = by_store.values().map(Vec::len).sum();

    let (received, mut updates) = watch::channel(Received::default());
    let mut streams = JoinSet::new();
    for store in pd.get_all_stores(GetAllStoresRequest { header, ..Default::default() }).await?.into_inner().stores {
        if let Some(requests) = by_store.remove(&store.id) {
            streams.spawn(follow(connect(format!("http://{}", store.address)).await?, requests, received.clone()));
        }
    }
    let is_complete = |seen: &Received| {
        seen.rows >= trace.rows && seen.resolved.last_key_value().is_some_and(|(ts, _)| *ts >= seen.last_commit)
    };
    let complete = async {
        drop(updates.wait_for(|seen| seen.initialized == regions).await);
        subscribed()?;
        drop(updates.wait_for(is_complete).await);
        Ok(())
    };
    tokio::select! {
        outcome = complete => outcome.map(|()| received.send_replace(Received::default())),
        Some(Ok(Err(error))) = streams.join_next() => Err(error),
    }
}

async fn connect(url: String) -> Result<Channel> {
    let endpoint = Endpoint::from_shared(url)?.initial_stream_window_size(WINDOW);
    Ok(endpoint.initial_connection_window_size(2 * WINDOW).connect().await?)
}

async fn follow(channel: Channel, requests: Vec<ChangeDataRequest>, received: watch::Sender<Received>) -> Result<()> {
    let mut request = tonic::Request::new(futures::stream::iter(requests).chain(futures::stream::pending()));
    request.metadata_mut().insert("features", MetadataValue::from_static("stream-multiplexing"));
    let mut client = ChangeDataClient::new(channel).max_decoding_message_size(usize::MAX);
    let mut messages = client.event_feed_v2(request).await?.into_inner();
    let mut prewrites = FxHashMap::default();
    let (mut rows, mut last_commit) = (0, 0);
    while let Some(message) = messages.message().await? {
        let mut initialized = 0;
        for event in message.events {
            let Some(Event::Entries(entries)) = event.event else {
                return Err(Error::Mismatch(format!("an unexpected event: {event:?}")));
            };
            for row in entries.entries {
                match row.r#type() {
                    LogType::Prewrite => drop(prewrites.insert((row.start_ts, row.key), (row.value, row.old_value))),
                    LogType::Commit if prewrites.remove(&(row.start_ts, row.key)).is_some() => {
                        (rows, last_commit) = (rows + 1, row.commit_ts.max(last_commit));
                    }
                    LogType::Initialized => initialized += 1,
                    kind => return Err(Error::Mismatch(format!("a {kind:?} row that matches nothing"))),
                }
            }
        }
        if initialized > 0 || message.resolved_ts.is_some() {
            received.send_modify(|seen| {
                seen.initialized += initialized;
                seen.rows += std::mem::take(&mut rows);
                seen.last_commit = seen.last_commit.max(last_commit);
                if let Some(resolved) = message.resolved_ts {
                    seen.resolved.entry(resolved.ts).or_insert_with(unix_micros);
                }
            });
        }
    }
    Err(Error::Mismatch("a store ended its stream".into()))
}
