//! Who is in the cluster, and who sits where. All of it is stored under the nodes' leases.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tiderace_common::{ChangefeedId, Entry, Error, ErrorKind, KeyChange, MaintainerEpoch, NodeId, Revision, Ts};

use super::format::Format;
use super::keys::{Key, Keys};
use super::store::{Stored, Update};

/// A node as it registers, which is also what TiDB Dashboard reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default = "NodeInfo::unknown", rename_all = "kebab-case")]
#[non_exhaustive]
pub struct NodeInfo {
    pub(super) tiderace_format: Format,
    /// New with each start of the process.
    pub id: NodeId,
    /// `host:port`, as the other nodes reach it.
    pub address: String,
    /// That of its program.
    pub version: String,
    /// The commit that the program was built from.
    pub git_hash: String,
    /// The directory of the program.
    pub deploy_path: String,
    /// When it started, in Unix seconds.
    pub start_timestamp: i64,
    pub(super) is_new_arch: bool,
    /// A node of TiCDC's has none.
    #[serde(rename = "tiderace-liveness")]
    pub liveness: Option<Liveness>,
}

/// Whether a node takes work. It only goes down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Liveness {
    /// It does.
    Alive,
    /// Its work is moved to other nodes, as long as there are any.
    Draining,
    /// It is about to exit.
    Stopping,
}

/// The right of one node to write for one term of a changefeed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Seat {
    pub tiderace_format: Format,
    pub epoch: MaintainerEpoch,
    pub is_home: bool,
    /// The coordinator sets it on home's seat, and home on a guest's.
    pub must_leave: bool,
    /// A checkpoint that has stood still for too long, and why.
    pub stall: Option<(Ts, String)>,
    /// When a snapshot had last got further before that stall.
    pub stalled_copy: Ts,
    /// Set once the node writes no more. The coordinator then deletes home's seat; a guest deletes its own.
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Ending {
    Left,
    Finished,
    /// A node was lost, which is no fault of the changefeed's.
    Interrupted(String),
    Retryable(String),
    Collected(String),
    Fatal(String),
}

pub(super) type Seats = BTreeMap<NodeId, Stored<Seat>>;

#[derive(Default)]
pub(super) struct Roster {
    pub nodes: BTreeMap<NodeId, Stored<NodeInfo>>,
    /// By key.
    pub candidates: BTreeMap<String, Stored<NodeId>>,
    /// No changefeed has an empty entry.
    pub seats: BTreeMap<ChangefeedId, Seats>,
    /// The seats are as they were at this revision.
    pub revision: Revision,
}

impl NodeInfo {
    /// A node that is alive. Set the other fields afterwards.
    pub fn new(id: NodeId, address: impl Into<String>) -> Self {
        Self { id, address: address.into(), is_new_arch: true, liveness: Some(Liveness::Alive), ..Self::unknown() }
    }

    fn unknown() -> Self {
        let (address, version, git_hash, deploy_path, start_timestamp, is_new_arch, liveness) = Default::default();
        Self {
            tiderace_format: Format,
            id: "".into(),
            address,
            version,
            git_hash,
            deploy_path,
            start_timestamp,
            is_new_arch,
            liveness,
        }
    }

    /// Why no node of ours runs beside this one of TiCDC's.
    pub(super) fn refusal(&self) -> Error {
        Error::invalid(format_args!(
            "a TiCDC node ({} at {}) is live under the same cluster id. The two programs cannot share changefeeds, \
             and both would write them. Stop every TiCDC node first; a killed one counts until its lease has run out",
            self.version, self.address
        ))
    }
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Fenced => Self::Interrupted(error.to_string()),
            ErrorKind::Unavailable => Self::Retryable(error.to_string()),
            ErrorKind::Collected => Self::Collected(error.to_string()),
            _ => Self::Fatal(error.to_string()),
        }
    }
}

impl Ending {
    pub(super) fn error(&self) -> Option<Error> {
        match self {
            Self::Left | Self::Finished => None,
            Self::Interrupted(cause) => Some(Error::new(ErrorKind::Fenced, cause)),
            Self::Retryable(cause) => Some(Error::unavailable(cause)),
            Self::Collected(cause) => Some(Error::new(ErrorKind::Collected, cause)),
            Self::Fatal(cause) => Some(Error::invalid(cause)),
        }
    }
}

impl Roster {
    pub(super) fn of<'a>(keys: &Keys, entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut roster = Self::default();
        for entry in entries {
            keys.parse(&entry.key).inspect(|key| roster.set(key, Some(entry)));
        }
        roster
    }

    /// Returns the keys that have changed, each with its new entry.
    pub(super) fn apply(&mut self, keys: &Keys, (_, changes): Update) -> Vec<(Key, Option<Entry>)> {
        let apply = |change: KeyChange| {
            let key = keys.parse(change.key())?;
            let entry = if let KeyChange::Put(entry) = change { Some(entry) } else { None };
            self.set(&key, entry.as_ref());
            Some((key, entry))
        };
        changes.into_iter().filter_map(apply).collect()
    }

    /// The candidate that has stood for the longest, with its key.
    pub(super) fn coordinator(&self) -> Option<(&String, &Stored<NodeId>)> {
        self.candidates.iter().min_by_key(|(_, candidate)| candidate.created)
    }

    /// The nodes that take work: those that are alive, or else those that are draining.
    pub(super) fn open_nodes(&self) -> impl Iterator<Item = &Stored<NodeInfo>> + Clone {
        let best = self.nodes.values().filter_map(|node| node.value.liveness).min();
        let best = best.filter(|best| *best < Liveness::Stopping);
        self.nodes.values().filter(move |node| best.is_some() && node.value.liveness == best)
    }

    pub(super) fn is_open(&self, node: &NodeId) -> bool {
        match self.nodes.get(node).and_then(|node| node.value.liveness) {
            Some(Liveness::Alive) => true,
            _ => self.open_nodes().any(|open| open.value.id == *node),
        }
    }

    pub(super) fn seat(&self, changefeed: &ChangefeedId, node: &NodeId) -> Option<&Stored<Seat>> {
        self.seats.get(changefeed)?.get(node)
    }

    pub(super) fn home(&self, changefeed: &ChangefeedId) -> Option<(&NodeId, &Stored<Seat>)> {
        self.seats.get(changefeed)?.iter().find(|(_, seat)| seat.value.is_home)
    }

    pub(super) fn seats_on(&self, node: &NodeId) -> usize {
        self.seats.values().filter(|seats| seats.contains_key(node)).count()
    }

    /// What cannot be read still counts: as a node that is not ours, or as a seat that is taken.
    fn set(&mut self, key: &Key, entry: Option<&Entry>) {
        match (key, entry) {
            (Key::Node(id), Some(entry)) => {
                let info = serde_json::from_slice(&entry.value).unwrap_or_else(|_| NodeInfo::unknown());
                self.nodes.insert(id.clone(), Stored::new(entry, NodeInfo { id: id.clone(), ..info }));
            }
            (Key::Node(id), None) => _ = self.nodes.remove(id),
            (Key::Candidacy(key), Some(entry)) => {
                self.candidates
                    .insert(key.clone(), Stored::new(entry, (&*String::from_utf8_lossy(&entry.value)).into()));
            }
            (Key::Candidacy(key), None) => _ = self.candidates.remove(key),
            (Key::Seat(changefeed, node), Some(entry)) => {
                let seat = Stored::new(entry, serde_json::from_slice(&entry.value).unwrap_or_default());
                self.seats.entry(changefeed.clone()).or_default().insert(node.clone(), seat);
            }
            (Key::Seat(changefeed, node), None) => {
                if self.seats.get_mut(changefeed).is_some_and(|seats| seats.remove(node).is_some() && seats.is_empty())
                {
                    self.seats.remove(changefeed);
                }
            }
            (Key::Info(_) | Key::Status(_), _) => {}
        }
    }
}
