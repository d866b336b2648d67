//! The route that names what holds a checkpoint, and what to do about it.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use serde::Serialize;
use tiderace_common::{ChangefeedId, NodeId, TableId, Ts};
use tiderace_maintainer::unstable::{MaintainerHandle, Record, RunningError, SpanStatus, State};
use tokio::time::timeout;

use super::advice::Verdict;
use super::error::Reply;
use super::forward::{self, FORWARDED};
use super::read::{local_time, shown_error};
use super::request::{Id, Ready};
use crate::server::{Joined, Shared};

/// What is asked may be the very thing that is stuck.
const LOCAL_PATIENCE: Duration = Duration::from_secs(1);
const HOME_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Serialize)]
struct Why {
    id: ChangefeedId,
    state: State,
    checkpoint_ts: Ts,
    checkpoint_time: String,
    lag_seconds: f64,
    #[serde(flatten)]
    verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    maintainer_addr: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    slowest: Option<Slowest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<RunningError>,
}

#[derive(Serialize)]
struct Slowest {
    table_id: TableId,
    node_id: NodeId,
    checkpoint_ts: Ts,
}

pub(super) async fn why(
    extract::State(shared): extract::State<Arc<Shared>>,
    Id(id): Id,
    Ready(joined): Ready,
    request: Parts,
) -> Reply {
    let record = joined.directory.changefeed(&id).await?;
    let (state, error) = (record.info.state, shown_error(&record));
    let home = if state.runs() { joined.home(&id).await? } else { None };
    let maintainer = joined.member.maintainer(&id).filter(|_| state.runs());
    let mut silence = None;
    if let Some(home) = home.as_ref().filter(|home| home.id != shared.node.id)
        && !request.headers.contains_key(FORWARDED)
    {
        match forward::send(&shared, home, &request, Bytes::new(), HOME_PATIENCE).await {
            Ok(answer) if answer.status.is_success() => return Ok(answer.into_response()),
            Ok(answer) => silence = Some(format!("the node at {} answers with {}", home.address, answer.status)),
            Err(error) => silence = error.message.split_once(']').map(|(_, cause)| cause.to_owned()),
        }
    }

    let (now, slowest) = tokio::join!(now(&joined), slowest(maintainer.as_ref()));
    let lag = now.since(record.checkpoint);
    let verdict = match (silence, maintainer.map(|maintainer| maintainer.progress())) {
        (Some(cause), _) => Verdict::silent_node(cause, shared.options.lease),
        (None, Some(progress)) => match progress.snapshot.filter(|snapshot| !snapshot.is_done()) {
            Some(snapshot) if progress.blocker.is_none() && error.is_none() => Verdict::copying(&snapshot),
            _ => Verdict::running(progress.blocker.as_ref(), error.as_ref(), lag),
        },
        (None, None) => Verdict::not_running(state, error.as_ref(), joined.member.coordinator().is_some()),
    };
    let Record { checkpoint, .. } = record;
    let why = Why {
        id,
        state,
        checkpoint_ts: checkpoint,
        checkpoint_time: local_time(checkpoint),
        lag_seconds: lag.as_secs_f64(),
        verdict: verdict.dated_by(error.as_ref(), now),
        maintainer_addr: home.map(|home| home.address),
        slowest,
        error,
    };
    Ok(Json(why).into_response())
}

/// PD's time, or this machine's while PD is silent.
async fn now(joined: &Joined) -> Ts {
    let told = timeout(LOCAL_PATIENCE, joined.now()).await.ok().and_then(Result::ok);
    told.unwrap_or_else(|| Ts::from_parts(jiff::Timestamp::now().as_millisecond().unsigned_abs(), 0))
}

async fn slowest(maintainer: Option<&MaintainerHandle>) -> Option<Slowest> {
    let spans = timeout(LOCAL_PATIENCE, maintainer?.spans()).await.ok()?.ok()?;
    let placed = spans.into_iter().filter(|status| status.node.is_some());
    // The trigger is named only if no table is as far behind.
    let SpanStatus { span, node, flushed, .. } =
        placed.min_by_key(|status| (status.flushed, status.span.table() == TableId::TRIGGER))?;
    Some(Slowest { table_id: span.table(), node_id: node?, checkpoint_ts: flushed.checkpoint() })
}
