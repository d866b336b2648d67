//! Identifiers and fencing tokens. Each has its own type, so that no two can be compared by mistake.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Error;

/// The only keyspace that is served. TiCDC's routes, etcd keys and Avro names all hold one.
pub const KEYSPACE: &str = "default";

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name(pub $inner);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}
pub(crate) use number;

number! {
    /// TiDB's id of a table or of a partition. A *physical* id is one that rows are stored under.
    TableId(i64)
}
number! {
    /// TiDB's id of a database.
    SchemaId(i64)
}
number! {
    /// One incarnation of a dispatcher. A maintainer hands them out in rising order and never reuses one.
    DispatcherId(u64)
}
number! {
    /// Fences maintainers: each new maintainer of a changefeed gets a higher one.
    MaintainerEpoch(u64)
}
number! {
    /// Counts the resets of one dispatcher's event stream. No event flows at epoch 0.
    StreamEpoch(u64)
}

impl TableId {
    /// The table-trigger dispatcher's table. It has no rows, and sees every DDL that changes the table set.
    pub const TRIGGER: Self = Self(0);
}

/// The name of a changefeed: groups of ASCII letters and digits joined by `-`, at most 128 bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ChangefeedId(Arc<str>);

impl ChangefeedId {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ChangefeedId {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let is_group = |group: &str| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if name.len() <= 128 && name.split('-').all(is_group) {
            Ok(Self(name.into()))
        } else {
            Err(Error::invalid(format_args!(
                "changefeed id {name:?} must be at most 128 letters and digits, in groups joined by `-`"
            )))
        }
    }
}

impl TryFrom<String> for ChangefeedId {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        name.parse()
    }
}

impl fmt::Display for ChangefeedId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The name of one `cdc` process.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(Arc<str>);

impl NodeId {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for NodeId {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changefeed_id_cannot_hold_a_path_or_an_empty_group() {
        assert_eq!("simple-task-1".parse::<ChangefeedId>().unwrap().as_str(), "simple-task-1");
        for bad in ["", "-a", "a--b", "a/b", "..", "é", &"a".repeat(129)] {
            assert!(bad.parse::<ChangefeedId>().is_err(), "{bad}");
        }
    }
}
