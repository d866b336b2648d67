//! A snapshot's progress as it is stored.
//!
//! [`Snapshot`] has no `serde` traits of its own: they would make this layout public, and get round its version.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tiderace_common::{NodeId, Result, TableId, Ts};

use super::{Snapshot, SnapshotStage, Unfinished, damaged};
use crate::version::refuse_newer;

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Snapshot", rename_all = "kebab-case")]
struct Document {
    stage: SnapshotStage,
    ts: Ts,
    table: Option<(String, String)>,
    tables_done: u64,
    tables_total: u64,
    ranges_done: u64,
    ranges_total: u64,
    rows: u64,
    percent: u8,
    seconds_left: Option<u64>,
    nodes: Vec<NodeId>,
    advanced: Ts,
    round: u32,
    keeps_rows: bool,
    fingerprint: [u32; 2],
    most_rows: u64,
    next_table: TableId,
    unfinished: Vec<Unfinished>,
}

impl Snapshot {
    /// As a [`MetadataStore`](tiderace_common::MetadataStore) keeps it, with the `version` of its format.
    pub fn to_document(&self) -> Value {
        // Only a map whose keys are not text can fail, and it has none.
        let mut document = Document::serialize(self, serde_json::value::Serializer).unwrap_or_default();
        document["version"] = VERSION.into();
        document
    }

    /// Reads what [`to_document`](Self::to_document) wrote, and refuses the format of a later release.
    pub fn from_document(document: &Value) -> Result<Self> {
        Self::refuse_newer(document)?;
        Document::deserialize(document).ok().filter(|_| document["version"] == VERSION).ok_or_else(damaged)
    }

    pub(crate) fn refuse_newer(document: &Value) -> Result<()> {
        refuse_newer("the snapshot's progress", document["version"].as_u64(), VERSION)
    }
}
