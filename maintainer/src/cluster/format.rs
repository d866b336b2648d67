//! The version of the values in etcd.
//!
//! Each is a JSON object with the member `tiderace-format`, in every format to come as well. Raise the number when an
//! older node would misread a value, or would lose part of it by writing it back.
//!
//! Whatever is read from the store passes [`check`] first. A node that finds a newer value leaves the cluster: it could
//! neither run that changefeed nor tell where to hold GC for it.

#[cfg(test)]
mod tests;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use tiderace_common::{Entry, Result};

use super::keys::Keys;
use crate::Snapshot;
use crate::version::refuse_newer;

const VERSION: u64 = 1;

/// The member that marks a value. TiCDC's values have none, and read as this version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Format;

/// Fails if one of the cluster's values is in a newer format. Damage is for the value's reader to report.
pub(super) fn check<'a>(keys: &Keys, entries: impl IntoIterator<Item = &'a Entry>) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct Versions {
        tiderace_format: Option<u64>,
        #[serde(default)]
        tiderace_snapshot: Value,
    }
    for Entry { key, value, .. } in entries.into_iter().filter(|entry| keys.is_own(&entry.key)) {
        let Ok(versions) = serde_json::from_slice::<Versions>(value) else { continue };
        refuse_newer(format_args!("{key} in etcd"), versions.tiderace_format, VERSION)?;
        Snapshot::refuse_newer(&versions.tiderace_snapshot).map_err(|it| it.context(format_args!("{key} in etcd")))?;
    }
    Ok(())
}

impl Serialize for Format {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        VERSION.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Format {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        (u64::deserialize(deserializer)? == VERSION).then_some(Self).ok_or_else(|| D::Error::custom("unknown format"))
    }
}
