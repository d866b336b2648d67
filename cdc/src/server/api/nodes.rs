//! The routes about this node and the cluster.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tiderace_common::NodeId;
use tiderace_maintainer::unstable::{Liveness, NodeInfo};
use tokio::time::{sleep, timeout};

use super::error::{ApiError, Reply};
use super::request::{Fields, Ready, Version};
use crate::server::{LogControl, Redaction, Shared, metrics};

/// How long a resignation waits for this node to hear of the next owner.
const SUCCESSION: Duration = Duration::from_secs(3);

type Node = State<Arc<Shared>>;

pub(super) async fn status(State(shared): Node) -> Response {
    let Some(joined) = shared.joined() else {
        let error = ApiError::loading();
        let mut body = error.body();
        // TiUP reads the liveness of a refusal too, and takes a missing one for alive.
        body["liveness"] = 2.into();
        return (error.status, Json(body)).into_response();
    };
    let liveness = match joined.member.liveness() {
        Liveness::Alive => 0,
        Liveness::Draining => 1,
        _ => 2,
    };
    Json(json!({
        "version": shared.node.version,
        "git_hash": shared.node.git_hash,
        "id": shared.node.id,
        "cluster_id": shared.options.cluster_id,
        "pid": std::process::id(),
        "is_owner": joined.member.is_coordinator(),
        "liveness": liveness,
    }))
    .into_response()
}

pub(super) async fn health(State(shared): Node) -> Reply<Json<Value>> {
    let cause = match shared.joined().map(|joined| joined.member.coordinator()) {
        Some(Some(owner)) if owner.liveness == Some(Liveness::Alive) => return Ok(Json(json!({}))),
        Some(Some(_)) => "its owner is draining or stopping",
        Some(None) => "this node knows of no owner",
        None => "this node is still reaching PD or loading the schema",
    };
    Err(ApiError::new("ErrClusterIsUnhealthy", format_args!("the cluster is unhealthy: {cause}")))
}

/// A node that still loads is up, and has nothing to show.
pub(super) async fn metrics(State(shared): Node) -> impl IntoResponse {
    let page = match shared.joined() {
        Some(joined) => joined.exporter.render().await,
        None => String::new(),
    };
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], page)
}

pub(super) async fn config(State(shared): Node) -> Json<Value> {
    Json(shared.options.shown())
}

pub(super) async fn set_log_level(State(shared): Node, fields: Fields) -> Reply {
    let level = LogControl::parse_level(&fields.text("log_level")?.unwrap_or_default()).map_err(ApiError::invalid)?;
    tracing::warn!(%level, "the log level changes");
    shared.options.log.control.set_level(level);
    Ok(Version::V2.done())
}

pub(super) async fn set_redaction(State(shared): Node, fields: Fields) -> Reply<Json<Value>> {
    let name = fields.text("redact_info_log")?.filter(|name| !name.trim().is_empty());
    let name = name.ok_or_else(|| ApiError::invalid("redact_info_log is missing: it must be off, on or marker"))?;
    let wanted = name.parse::<Redaction>().map_err(ApiError::invalid)?;
    let previous = shared.options.log.control.tighten(wanted);
    if previous > wanted {
        let cause = format_args!("redaction cannot go from {previous} to {wanted}: only from OFF to MARKER to ON");
        return Err(ApiError::invalid(cause));
    }
    Ok(Json(json!({"previous_mode": previous.to_string(), "current_mode": wanted.to_string()})))
}

pub(super) async fn captures(version: Version, State(shared): Node, Ready(joined): Ready) -> Reply {
    let (nodes, owner) = joined.directory.nodes().await.map_err(ApiError::passing)?;
    let capture = |NodeInfo { id, address, .. }| {
        let is_owner = owner.as_ref() == Some(&id);
        json!({"id": id, "is_owner": is_owner, "address": address, "cluster_id": shared.options.cluster_id})
    };
    Ok(version.list(nodes.into_iter().map(capture).collect()))
}

/// TiDB Operator resigns again for as long as `/status` names the old owner, so this node is given time to hear.
pub(super) async fn resign(version: Version, Ready(joined): Ready) -> Reply {
    joined.directory.resign().await.map_err(ApiError::passing)?;
    let has_heard = async {
        while let Ok((_, owner)) = joined.directory.nodes().await {
            if owner.is_some() && owner == joined.member.coordinator().map(|heard| heard.id) {
                break;
            }
            sleep(Duration::from_millis(20)).await;
        }
    };
    _ = timeout(SUCCESSION, has_heard).await;
    Ok(version.done())
}

pub(super) async fn drain(Ready(joined): Ready, fields: Fields) -> Reply {
    let node: NodeId = fields.text("capture_id")?.unwrap_or_default().as_str().into();
    let remaining = joined.directory.drain(&node).await.map_err(ApiError::passing)?;
    Ok(Version::V1.changed(json!({"current_table_count": remaining})))
}

pub(super) async fn tso(Ready(joined): Ready, fields: Fields) -> Reply<Json<Value>> {
    fields.check_upstream(&joined)?;
    let now = joined.now().await?;
    Ok(Json(json!({"timestamp": now.physical_ms(), "logic_time": now.logical()})))
}

/// The new architecture has no processors. TiCDC keeps the two routes, and answers as they do here.
pub(super) async fn processors(version: Version) -> Reply {
    Ok(version.list(Vec::<Value>::new()))
}

pub(super) async fn processor() -> Json<Value> {
    Json(json!({"table_ids": null}))
}
