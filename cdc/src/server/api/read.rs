//! The routes that show changefeeds as they are stored.

use std::time::Duration;

use axum::Json;
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::response::IntoResponse;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tiderace_common::{ChangefeedId, Ts};
use tiderace_maintainer::unstable::{Record, RunningError, State};
use tiderace_sink::mask_uri;

use super::error::{ApiError, Reply};
use super::request::{Id, Query, Ready, Version};
use super::secrets::scrub;
use crate::ChangefeedConfig;
use crate::server::skips::{self, Skip};

/// Go's zero time, which stands for none.
const NO_TIME: &str = "0001-01-01T00:00:00Z";

#[derive(Serialize)]
pub(super) struct Info {
    #[serde(skip_serializing_if = "is_default")]
    upstream_id: u64,
    id: ChangefeedId,
    keyspace: String,
    #[serde(skip_serializing_if = "is_default")]
    sink_uri: String,
    create_time: String,
    #[serde(skip_serializing_if = "is_default")]
    start_ts: Ts,
    #[serde(skip_serializing_if = "is_default")]
    target_ts: Ts,
    #[serde(skip_serializing_if = "is_default")]
    admin_job_type: u8,
    /// There is none if it cannot be read.
    #[serde(skip_serializing_if = "is_default")]
    config: Option<Value>,
    state: State,
    #[serde(skip_serializing_if = "is_default")]
    error: Option<RunningError>,
    #[serde(skip_serializing_if = "is_default")]
    creator_version: String,
    resolved_ts: Ts,
    checkpoint_ts: Ts,
    checkpoint_time: String,
    gid: Gid,
    #[serde(skip_serializing_if = "is_default")]
    maintainer_addr: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    skips: Vec<Skip>,
}

#[derive(Default, Deserialize, Serialize)]
struct Gid {
    low: u64,
    high: u64,
}

#[derive(Serialize)]
struct Summary {
    upstream_id: u64,
    id: ChangefeedId,
    keyspace: String,
    state: State,
    checkpoint_tso: Ts,
    checkpoint_time: String,
    error: Option<RunningError>,
}

impl Info {
    pub(super) fn new(record: &Record, maintainer_addr: Option<String>) -> Self {
        let info = &record.info;
        let gid = info.other.get("id").and_then(|id| Gid::deserialize(&id["id"]).ok());
        Self {
            upstream_id: info.upstream_id,
            id: record.id.clone(),
            keyspace: record.keyspace.clone(),
            sink_uri: mask_uri(&info.sink_uri),
            create_time: if info.create_time.is_empty() { NO_TIME.into() } else { info.create_time.clone() },
            start_ts: info.start_ts,
            target_ts: info.target_ts,
            admin_job_type: info.admin_job_type,
            config: masked_config(record).map(|config| config.to_api()),
            state: info.state,
            error: shown_error(record),
            creator_version: info.creator_version.clone(),
            resolved_ts: record.resolved,
            checkpoint_ts: record.checkpoint,
            checkpoint_time: local_time(record.checkpoint),
            gid: gid.unwrap_or_default(),
            maintainer_addr,
            skips: skips::read(info).unwrap_or_default(),
        }
    }

    /// Its keys have hyphens, and its config is as a file has it.
    fn to_toml(&self, record: &Record) -> String {
        let Value::Object(mut fields) = json!(self) else { return String::new() };
        fields.retain(|name, _| name != "gid" && name != "config");
        let mut table: toml::Table = fields.iter().map(toml_entry).collect();
        table.extend(masked_config(record).map(|config| ("config".to_owned(), config.to_toml().into())));
        table.extend(self.create_time.parse().ok().map(|time| ("create-time".to_owned(), toml::Value::Datetime(time))));
        table.to_string()
    }
}

fn toml_entry((name, value): (&String, &Value)) -> (String, toml::Value) {
    fn convert(value: &Value) -> toml::Value {
        match value {
            Value::Object(fields) => toml::Value::Table(fields.iter().map(toml_entry).collect()),
            Value::Array(items) => toml::Value::Array(items.iter().map(convert).collect()),
            // TOML's integers end at 2^63.
            other => toml::Value::try_from(other).unwrap_or_else(|_| other.to_string().into()),
        }
    }
    (name.replace('_', "-"), convert(value))
}

fn masked_config(record: &Record) -> Option<ChangefeedConfig> {
    ChangefeedConfig::from_stored(&record.info.config).ok().map(|config| config.masked())
}

/// The error of a changefeed that has failed or has a warning.
pub(super) fn shown_error(Record { info, .. }: &Record) -> Option<RunningError> {
    let error = info.error.as_ref().or(info.warning.as_ref());
    let mut error = error.filter(|_| matches!(info.state, State::Warning | State::Failed))?.clone();
    error.message = scrub(&error.message, &info.sink_uri);
    if error.time.is_empty() {
        error.time = NO_TIME.into();
    }
    Some(error)
}

pub(super) fn local_time(ts: Ts) -> String {
    let time = Timestamp::from_millisecond(ts.physical_ms().cast_signed()).unwrap_or(Timestamp::MAX);
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S%.3f").to_string()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(super) async fn list(version: Version, query: Query, Ready(joined): Ready) -> Reply {
    let is_wanted = |record: &Record| match query.get("state") {
        None => !matches!(record.info.state, State::Finished | State::Removed),
        Some(state) => state == "all" || state == record.info.state.to_string(),
    };
    let summary = |record: Record| Summary {
        upstream_id: record.info.upstream_id,
        state: record.info.state,
        checkpoint_tso: record.checkpoint,
        checkpoint_time: local_time(record.checkpoint),
        error: shown_error(&record),
        id: record.id,
        keyspace: record.keyspace,
    };
    Ok(version.list(joined.directory.changefeeds().await?.into_iter().filter(is_wanted).map(summary).collect()))
}

pub(super) async fn get(Id(id): Id, query: Query, headers: HeaderMap, Ready(joined): Ready) -> Reply {
    let (record, home) = match joined.directory.find_foreign(query.keyspace(), &id).await? {
        Some(foreign) => (foreign, None),
        None => (joined.directory.changefeed(&id).await?, joined.home(&id).await?),
    };
    let info = Info::new(&record, home.map(|home| home.address));
    let accepted = headers.get(ACCEPT).and_then(|accepted| accepted.to_str().ok()).unwrap_or_default();
    if accepted.to_ascii_lowercase().contains("application/toml") {
        return Ok(([(CONTENT_TYPE, "application/toml; charset=utf-8")], info.to_toml(&record)).into_response());
    }
    Ok(Json(info).into_response())
}

pub(super) async fn status(Id(id): Id, Ready(joined): Ready) -> Reply<Json<Value>> {
    let record = joined.directory.changefeed(&id).await?;
    let state = record.info.state;
    let mut status = json!({"state": state, "resolved_ts": record.resolved, "checkpoint_ts": record.checkpoint});
    if let Some(error) = shown_error(&record) {
        status[if state == State::Failed { "last_error" } else { "last_warning" }] = json!(error);
    }
    Ok(Json(status))
}

pub(super) async fn synced(Id(id): Id, Ready(joined): Ready) -> Reply<Json<Value>> {
    let record = joined.directory.changefeed(&id).await?;
    let now = joined.host.upstream.pd().now().await.map_err(|error| ApiError::new("ErrPDEtcdAPIError", error))?;
    let intervals = |config: ChangefeedConfig| [config.synced_check_interval(), config.synced_checkpoint_interval()];
    let mut limits = intervals(ChangefeedConfig::from_stored(&record.info.config)?);
    if limits.contains(&Duration::ZERO) {
        limits = intervals(ChangefeedConfig::default());
    }
    let (is_synced, info) = judge_sync([record.last_commit, record.checkpoint, record.resolved, now], limits);
    Ok(Json(json!({
        "synced": is_synced,
        "sink_checkpoint_ts": local_time(record.checkpoint),
        "puller_resolved_ts": local_time(record.resolved),
        "last_synced_ts": local_time(record.last_commit),
        "now_ts": local_time(now),
        "info": info,
    })))
}

/// Scripts compare the first two texts with TiCDC's.
fn judge_sync([last_write, checkpoint, resolved, now]: [Ts; 4], [quiet, lag]: [Duration; 2]) -> (bool, &'static str) {
    let is_quiet = now.since(last_write) > quiet;
    if is_quiet && now.since(checkpoint) < lag {
        (true, "The data syncing is finished")
    } else if !is_quiet || resolved.since(checkpoint) >= lag {
        (false, "The data syncing is not finished, please wait")
    } else {
        let info = "The sink has all that was read, but the checkpoint lags. Check that the changefeed runs, and that \
                    PD and every TiKV region are available; `cdc cli changefeed why` names the cause";
        (false, info)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn synced_takes_both_quiet_and_a_fresh_checkpoint() {
        let judge = |seconds: [u64; 4]| {
            judge_sync(seconds.map(|at| Ts::from_parts(at * 1000, 0)), [300, 15].map(Duration::from_secs))
        };
        assert_eq!(judge([699, 986, 990, 1000]), (true, "The data syncing is finished"));
        assert!(judge([700, 999, 999, 1000]).1.contains("not finished"));
        assert!(judge([0, 900, 999, 1000]).1.contains("not finished"));
        assert!(matches!(judge([0, 985, 986, 1000]), (false, info) if info.contains("TiKV")));
    }

    #[test]
    fn any_ts_has_a_time() {
        assert_eq!([Ts::ZERO, Ts::MAX].map(|ts| local_time(ts).len()), ["2024-01-01 00:00:00.000".len(); 2]);
    }
}
