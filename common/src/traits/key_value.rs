//! The store in which the nodes of a cluster meet: etcd, as far as they use it.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::mpsc;

use crate::Result;
use crate::ids::number;

number! {
    /// Counts the commits of a [`KeyValueStore`]. None has revision 0.
    Revision(i64)
}
number! {
    /// Keys that are put under a lease are deleted when it ends.
    LeaseId(i64)
}

/// The most conditions, and the most writes, of one commit. It is etcd's default limit.
pub const MAX_COMMIT_SIZE: usize = 128;

/// Linearizable keys and values, with leases and watches.
///
/// Every call has a deadline. An error of kind [`Unavailable`](crate::ErrorKind::Unavailable) leaves the outcome
/// unknown, and the call may still take effect later.
#[cfg_attr(feature = "mock", mockall::automock)]
#[async_trait]
pub trait KeyValueStore: Send + Sync {
    /// The entry that has exactly this key.
    async fn get(&self, key: &str) -> Result<Option<Entry>>;

    /// The entries whose keys begin with `prefix`, in key order and as of the revision that is returned with them.
    async fn list(&self, prefix: &str) -> Result<(Revision, Vec<Entry>)>;

    /// Makes all of `writes` at one revision if all of `conditions` hold, and returns that revision.
    ///
    /// There may be [`MAX_COMMIT_SIZE`] of each, and no key may be written twice, nor put under a prefix that is
    /// cleared. Otherwise the commit is [`Invalid`](crate::ErrorKind::Invalid), whether or not the conditions hold.
    /// A put under a lease that has ended fails as [`Fenced`](crate::ErrorKind::Fenced).
    async fn commit(&self, conditions: Vec<Condition>, writes: Vec<Write>) -> Result<Option<Revision>>;

    /// Every change above `after` to keys that begin with `prefix`, in order. No batch holds only part of a commit.
    ///
    /// The channel closes when the watch breaks, as when those changes have been compacted. List again then.
    async fn watch(&self, prefix: &str, after: Revision) -> Result<mpsc::Receiver<Vec<KeyChange>>>;

    /// Begins a lease, which lasts for at least `ttl`.
    async fn grant(&self, ttl: Duration) -> Result<LeaseId>;

    /// Makes the lease last for its `ttl` from no earlier than this call. Returns false if it has ended.
    async fn renew(&self, lease: LeaseId) -> Result<bool>;

    /// Ends the lease, unless it has ended.
    async fn revoke(&self, lease: LeaseId) -> Result<()>;
}

/// A key and its value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The whole key.
    pub key: String,
    /// Its value.
    pub value: Bytes,
    /// When it was put while it did not exist.
    pub created: Revision,
    /// When it was last put.
    pub modified: Revision,
    /// The lease that it ends with.
    pub lease: Option<LeaseId>,
}

impl Entry {
    /// An entry as a store holds it.
    pub fn new(key: String, value: Bytes, created: Revision, modified: Revision, lease: Option<LeaseId>) -> Self {
        Self { key, value, created, modified, lease }
    }
}

/// What has to be so for a commit to be made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// The key was created at this revision. Revision 0 means that it does not exist.
    Created(String, Revision),
    /// The key was last put at this revision.
    Modified(String, Revision),
    /// No key begins with this.
    Empty(String),
}

/// One part of a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Write {
    /// Sets the key's value and its lease.
    Put(String, Bytes, Option<LeaseId>),
    /// Deletes the key, if it exists.
    Delete(String),
    /// Deletes every key that begins with this.
    Clear(String),
}

/// What a watch delivers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyChange {
    /// The key was put.
    Put(Entry),
    /// The key was deleted, or its lease ended, at this revision.
    Deleted(String, Revision),
}

impl Write {
    /// The key, or the prefix that is cleared.
    pub fn key(&self) -> &str {
        let (Self::Put(key, ..) | Self::Delete(key) | Self::Clear(key)) = self;
        key
    }
}

impl KeyChange {
    /// The key that has changed.
    pub fn key(&self) -> &str {
        let (Self::Put(Entry { key, .. }) | Self::Deleted(key, _)) = self;
        key
    }

    /// When it has changed.
    pub fn revision(&self) -> Revision {
        let (Self::Put(Entry { modified: revision, .. }) | Self::Deleted(_, revision)) = self;
        *revision
    }
}
