//! What only each node knows: the work that it does, and the errors and the DDL that it has seen.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tiderace_maintainer::unstable::NodeInfo;

use super::forward::{self, FORWARDED};
use super::request::{Query, Ready};
use crate::server::journal::Events;
use crate::server::{Joined, Shared};

/// A node that is lost stays listed until its lease ends, and must not hold up what the others say.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Deserialize, Serialize)]
pub(super) struct Load {
    pub changefeeds: BTreeMap<String, Share>,
    pub events_digest: u32,
}

/// One node's part in one changefeed.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Share {
    pub spans: usize,
    pub rows_per_second: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maintainer: Option<Maintained>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Maintained {
    pub tables: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
}

impl Load {
    pub(super) fn of(joined: &Joined, changefeed: Option<&str>) -> Self {
        let (metrics, mut changefeeds) = (&joined.host.metrics, BTreeMap::new());
        for (id, work) in metrics.work() {
            let share = Share { spans: work.spans, rows_per_second: work.rows_per_second, maintainer: None };
            changefeeds.insert(id.to_string(), share);
        }
        for (id, maintainer) in joined.member.maintainers() {
            let progress = maintainer.progress();
            let maintained = Maintained { tables: progress.tables, waiting_for: progress.blocker.map(|it| it.what) };
            changefeeds.entry(id.to_string()).or_default().maintainer = Some(maintained);
        }
        changefeeds.retain(|id, _| changefeed.is_none_or(|wanted| wanted == id));
        Self { changefeeds, events_digest: metrics.journal.recent(changefeed).digest() }
    }
}

pub(super) async fn load(query: Query, Ready(joined): Ready) -> Json<Load> {
    Json(Load::of(&joined, query.get("changefeed")))
}

pub(super) async fn events(
    State(shared): State<Arc<Shared>>,
    query: Query,
    Ready(joined): Ready,
    request: Parts,
) -> Json<Events> {
    let is_asked = |node: &NodeInfo| node.id != shared.node.id && !request.headers.contains_key(FORWARDED);
    let others: Vec<_> = joined.member.nodes().into_iter().filter(is_asked).collect();
    let seen = futures::future::join_all(others.iter().map(|node| ask(&shared, node, &request))).await;
    Json(seen.into_iter().flatten().fold(joined.host.metrics.journal.recent(query.get("changefeed")), Events::merge))
}

/// `None` if the node gives no usable answer in time.
pub(super) async fn ask<T: DeserializeOwned>(shared: &Shared, node: &NodeInfo, request: &Parts) -> Option<T> {
    let answer = forward::send(shared, node, request, Bytes::new(), PATIENCE).await.ok();
    serde_json::from_slice(&answer.filter(|answer| answer.status.is_success())?.json).ok()
}
