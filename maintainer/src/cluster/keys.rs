//! Where a cluster keeps what, in etcd and among PD's service safe points.

use std::sync::Arc;

use tiderace_common::{ChangefeedId, KEYSPACE, LeaseId, NodeId};

/// What the keys of all clusters begin with, TiCDC's and our own.
pub(super) const ROOT: &str = "/tidb/cdc";

pub(super) struct Keys {
    /// TiCDC's layout. Its old architecture panics on any other key there.
    pub base: String,
    pub meta: String,
    pub seats: String,
    /// Holds GC behind every changefeed.
    pub gc_service: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FeedName {
    pub id: ChangefeedId,
    pub keyspace: Arc<str>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Key {
    Node(NodeId),
    Candidacy(String),
    Seat(ChangefeedId, NodeId),
    Info(FeedName),
    Status(FeedName),
}

impl From<&ChangefeedId> for FeedName {
    fn from(id: &ChangefeedId) -> Self {
        Self { id: id.clone(), keyspace: KEYSPACE.into() }
    }
}

impl Keys {
    pub(super) fn new(cluster: &str, etcd_cluster: u64) -> Self {
        Self {
            base: format!("{ROOT}/{cluster}/"),
            meta: format!("{ROOT}/{cluster}/__cdc_meta__/"),
            seats: format!("{ROOT}_new/{cluster}/tiderace/seat/"),
            gc_service: format!("ticdc-{cluster}-{etcd_cluster}"),
        }
    }

    pub(super) fn node(&self, node: &NodeId) -> String {
        format!("{}capture/{node}", self.meta)
    }

    pub(super) fn candidacy(&self, lease: LeaseId) -> String {
        format!("{}owner/{:x}", self.meta, lease.0)
    }

    pub(super) fn topology(&self, address: &str) -> String {
        format!("/topology/ticdc/{}/{address}", self.gc_service)
    }

    pub(super) fn info(&self, FeedName { id, keyspace }: &FeedName) -> String {
        format!("{}{keyspace}/changefeed/info/{id}", self.base)
    }

    pub(super) fn status(&self, FeedName { id, keyspace }: &FeedName) -> String {
        format!("{}{keyspace}/changefeed/status/{id}", self.base)
    }

    pub(super) fn seats_of(&self, changefeed: &ChangefeedId) -> String {
        format!("{}{changefeed}/", self.seats)
    }

    pub(super) fn seat(&self, changefeed: &ChangefeedId, node: &NodeId) -> String {
        format!("{}{changefeed}/{node}", self.seats)
    }

    /// The services that hold GC for a changefeed that is being created or resumed, until the cluster's own does.
    pub(super) fn passing_gc_services(&self, changefeed: &ChangefeedId) -> [String; 2] {
        ["creating", "resuming"].map(|what| format!("{}-{what}-{KEYSPACE}_{changefeed}", self.gc_service))
    }

    pub(super) fn is_own(&self, key: &str) -> bool {
        key.starts_with(&self.base) || key.starts_with(&self.seats)
    }

    /// `None` for a key of another cluster, or one that we have no use for.
    pub(super) fn parse(&self, key: &str) -> Option<Key> {
        if let Some(rest) = key.strip_prefix(&self.seats) {
            let (changefeed, node) = rest.split_once('/')?;
            return Some(Key::Seat(changefeed.parse().ok()?, node.into()));
        }
        let name = |keyspace: &str, id: &str| Some(FeedName { id: id.parse().ok()?, keyspace: keyspace.into() });
        match key.strip_prefix(&self.base)?.split('/').collect::<Vec<_>>()[..] {
            ["__cdc_meta__", "capture", node] => Some(Key::Node(node.into())),
            ["__cdc_meta__", "owner", _] => Some(Key::Candidacy(key.to_owned())),
            [keyspace, "changefeed", "info", id] => name(keyspace, id).map(Key::Info),
            [keyspace, "changefeed", "status", id] => name(keyspace, id).map(Key::Status),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_ticdcs_and_no_cluster_reads_anothers() {
        let (keys, id, node) = (Keys::new("a", 7), "feed-1".parse().unwrap(), NodeId::from("n"));
        let name = FeedName::from(&id);
        assert_eq!(keys.info(&name), "/tidb/cdc/a/default/changefeed/info/feed-1");
        assert_eq!(keys.candidacy(LeaseId(255)), "/tidb/cdc/a/__cdc_meta__/owner/ff");
        assert_eq!(keys.passing_gc_services(&id)[1], "ticdc-a-7-resuming-default_feed-1");
        for (key, parsed) in [
            (keys.status(&name), Key::Status(name.clone())),
            (keys.node(&node), Key::Node(node.clone())),
            (keys.seat(&id, &node), Key::Seat(id.clone(), node.clone())),
        ] {
            assert_eq!((keys.parse(&key), Keys::new("a-b", 7).parse(&key)), (Some(parsed), None));
        }
    }
}
