//! A changefeed as it is stored: TiCDC's two JSON documents.

use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tiderace_common::{ChangefeedId, Entry, KeyValueStore, MaintainerEpoch, Result, Revision, Ts};

use super::format::{Format, check};
use super::keys::{FeedName, Keys};
use crate::Snapshot;

/// The codes of the failures after which a changefeed no longer holds GC.
const GC_CODES: [&str; 3] = ["CDC:ErrGCTTLExceeded", "CDC:ErrSnapshotLostByGC", "CDC:ErrStartTsBeforeGC"];
const DEFAULT_PATIENCE: Duration = Duration::from_secs(1800);
/// The values of a status's `progress`.
const PROGRESS_NONE: u8 = 1;
const PROGRESS_REMOVING: u8 = 2;

/// A changefeed with its progress. It holds secrets, and so cannot be printed.
#[derive(Clone)]
#[non_exhaustive]
pub struct Record {
    /// Its name.
    pub id: ChangefeedId,
    /// `default`, unless TiCDC made it in another. Then it does not run here.
    pub keyspace: String,
    /// Its settings and its state.
    pub info: ChangefeedInfo,
    /// Every change up to here is durable in the sink.
    pub checkpoint: Ts,
    /// How far the dispatchers had been given their changes when the checkpoint was saved.
    pub resolved: Ts,
    /// The highest commit ts that is known to have been written.
    pub last_commit: Ts,
    /// Whether the sink's ledger has yet to be cleared.
    pub(super) is_fresh: bool,
    /// Kept as it was read, so that damage to it fails only what needs it.
    pub(super) snapshot: Option<Value>,
    /// If not, it reads as failed, and nothing but its removal is written over it.
    pub(super) is_readable: bool,
    pub(super) info_revision: Revision,
    pub(super) status_revision: Revision,
}

/// A changefeed's settings and state. Start from its default and set the fields that differ.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct ChangefeedInfo {
    tiderace_format: Format,
    /// PD's id of the cluster that it reads.
    pub upstream_id: u64,
    /// Where it writes.
    pub sink_uri: String,
    /// In RFC 3339.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub create_time: String,
    /// Where it first started.
    pub start_ts: Ts,
    /// Where it finishes; zero for never.
    pub target_ts: Ts,
    /// TiCDC's number of the last thing that was done to it.
    pub admin_job_type: u8,
    /// Its configuration, in the form that TiCDC stores.
    pub config: Value,
    /// Whether it runs.
    pub state: State,
    /// Why it has failed, or has a warning.
    pub error: Option<RunningError>,
    /// Its last warning.
    pub warning: Option<RunningError>,
    /// The version of the program that created it.
    pub creator_version: String,
    /// That of its last term. Creating and resuming it set this to PD's time, so it rises even past a removal.
    pub(super) epoch: MaintainerEpoch,
    /// The document's other members, which are kept as they are.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// The life of a changefeed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// It replicates.
    #[default]
    Normal,
    /// It has failed or is stuck, and its checkpoint has not moved since. It is not given up.
    #[serde(alias = "pending", alias = "error")]
    Warning,
    /// It has been paused.
    Stopped,
    /// It has been given up. Its checkpoint is kept.
    Failed,
    /// It has reached its target ts.
    Finished,
    /// It goes once its nodes have stopped.
    Removed,
}

/// What went wrong with a changefeed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RunningError {
    /// When, in RFC 3339.
    pub time: String,
    /// The address of the node that had the maintainer, if there was one.
    pub addr: String,
    /// One of TiCDC's, such as `CDC:ErrChangefeedRetryable`.
    pub code: String,
    /// The cause.
    pub message: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Status {
    tiderace_format: Format,
    checkpoint_ts: Ts,
    progress: u8,
    tiderace_resolved_ts: Ts,
    tiderace_last_commit_ts: Ts,
    tiderace_fresh: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    tiderace_snapshot: Option<Value>,
}

/// A document with its revision, or why it cannot be read.
pub(super) type Document<T> = (Result<T, String>, Revision);

pub(super) fn document<T: DeserializeOwned>(entry: &Entry) -> Document<T> {
    // The parser's own text can quote a value.
    let damaged = |error: serde_json::Error| format!("{} in etcd is damaged at column {}", entry.key, error.column());
    (serde_json::from_slice(&entry.value).map_err(damaged), entry.modified)
}

impl Record {
    pub(super) fn new(name: &FeedName, info: Document<ChangefeedInfo>, status: Option<Document<Status>>) -> Self {
        let ((info, info_revision), (status, status_revision)) =
            (info, status.unwrap_or((Ok(Status::default()), Revision(0))));
        let damage = info.as_ref().err().or(status.as_ref().err()).cloned();
        let mut record = Self {
            id: name.id.clone(),
            keyspace: name.keyspace.to_string(),
            info: info.unwrap_or_default(),
            checkpoint: Ts::ZERO,
            resolved: Ts::ZERO,
            last_commit: Ts::ZERO,
            is_fresh: false,
            snapshot: None,
            is_readable: damage.is_none(),
            info_revision,
            status_revision,
        };
        record.take_status(&status.unwrap_or_default(), status_revision);
        if let Some(damage) = damage.filter(|_| record.info.state != State::Removed) {
            let error = RunningError::new(record.checkpoint, "", "CDC:ErrUnmarshalFailed", damage);
            record.info.enter(State::Failed, Some(error));
        }
        record
    }

    /// The two documents are read at one revision only if the info has not changed meanwhile, so that is checked.
    pub(super) async fn read(store: &dyn KeyValueStore, keys: &Keys, name: &FeedName) -> Result<Option<Self>> {
        let mut info = store.get(&keys.info(name)).await?;
        while let Some(entry) = info {
            let status = store.get(&keys.status(name)).await?;
            info = store.get(&entry.key).await?;
            if info.as_ref() == Some(&entry) {
                check(keys, info.iter().chain(&status))?;
                return Ok(Some(Self::new(name, document(&entry), status.as_ref().map(document))));
            }
        }
        Ok(None)
    }

    pub(super) fn take_status(&mut self, status: &Status, revision: Revision) {
        self.checkpoint = if status.checkpoint_ts == Ts::ZERO { self.info.start_ts } else { status.checkpoint_ts };
        (self.resolved, self.last_commit) =
            (status.tiderace_resolved_ts.max(self.checkpoint), status.tiderace_last_commit_ts);
        (self.is_fresh, self.status_revision) = (status.tiderace_fresh, revision);
        self.snapshot.clone_from(&status.tiderace_snapshot);
        if status.progress == PROGRESS_REMOVING {
            self.info.enter(State::Removed, None);
        }
    }

    pub(super) fn status(&self) -> Status {
        Status {
            tiderace_resolved_ts: self.resolved,
            tiderace_last_commit_ts: self.last_commit,
            tiderace_fresh: self.is_fresh,
            tiderace_snapshot: self.snapshot.clone(),
            ..Status::fresh(self.checkpoint)
        }
    }

    pub(super) fn holds_gc(&self) -> bool {
        let is_of_gc = |error: &RunningError| GC_CODES.iter().any(|code| error.code == *code);
        match self.info.state {
            State::Normal | State::Warning | State::Stopped => true,
            State::Failed => !self.info.error.as_ref().is_some_and(is_of_gc),
            State::Finished | State::Removed => false,
        }
    }
}

impl Status {
    pub(super) fn fresh(checkpoint_ts: Ts) -> Self {
        Self { checkpoint_ts, progress: PROGRESS_NONE, tiderace_fresh: true, ..Self::default() }
    }

    pub(super) fn with_snapshot(self, snapshot: Option<Snapshot>) -> Self {
        Self { tiderace_snapshot: snapshot.as_ref().map(Snapshot::to_document), ..self }
    }
}

impl ChangefeedInfo {
    /// How long it is retried while its checkpoint stands still.
    pub(super) fn patience(&self) -> Duration {
        self.config["changefeed-error-stuck-duration"].as_u64().map_or(DEFAULT_PATIENCE, Duration::from_nanos)
    }

    pub(super) fn enter(&mut self, state: State, error: Option<RunningError>) {
        if state == State::Warning {
            self.warning.clone_from(&error);
        }
        (self.state, self.error) = (state, error);
        self.admin_job_type = match state {
            State::Normal | State::Warning => 0,
            State::Stopped | State::Failed => 1,
            State::Removed => 3,
            State::Finished => 4,
        };
    }
}

impl State {
    /// Whether nodes are to run it.
    pub fn runs(self) -> bool {
        matches!(self, Self::Normal | Self::Warning)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl RunningError {
    pub(super) fn new(time: Ts, addr: &str, code: &str, cause: impl fmt::Display) -> Self {
        let time = jiff::Timestamp::from_millisecond(time.physical_ms().cast_signed()).unwrap_or_default().to_string();
        Self { time, addr: addr.to_owned(), code: code.to_owned(), message: format!("[{code}]{cause}") }
    }
}
