//! A [`KeyValueStore`] in etcd.

mod members;
mod wire;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tiderace_common::{
    Condition, Entry, Error, ErrorKind, KeyChange, KeyValueStore, LeaseId, MAX_COMMIT_SIZE, Result, Revision, Tls,
    Write,
};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use self::members::{Members, request};
use crate::dial::cause;
use crate::proto::etcd::kv_client::KvClient;
use crate::proto::etcd::lease_client::LeaseClient;
use crate::proto::etcd::watch_client::WatchClient;
use crate::proto::etcd::watch_request::Create;
use crate::proto::etcd::{
    GrantRequest, LeaseRequest, RangeRequest, RangeResponse, TxnRequest, WatchRequest, WatchResponse,
};

/// The most that etcd sends at once.
const MAX_ANSWER: usize = i32::MAX as usize;
/// The keys of a list that one call asks for.
const PAGE: i64 = 512;
/// The batches that the reader of a watch may fall behind by, before the watch is closed.
const WATCH_DEPTH: usize = 1024;
const MEMBERS_INTERVAL: Duration = Duration::from_secs(60);

/// A client of etcd's v3 API, which PD serves on its client URLs. Clones share their connections.
///
/// Each call, and each page of a list, has 4 seconds. One member is asked first; if it fails or is silent for a second,
/// the others are asked too, and the first to answer takes its place. That closes the watches on the old one.
/// A commit is never sent twice.
#[derive(Clone)]
pub struct Etcd {
    members: Arc<Members>,
    _refresher: Arc<AbortOnDropHandle<()>>,
}

impl Etcd {
    /// Connects to any of `urls`, and learns the other members from it, now and once a minute.
    ///
    /// A URL without a scheme takes the one that `tls` implies. The files of `tls` are read again after every failure,
    /// so they may be replaced while in use. The client runs on the tokio runtime that makes this call.
    pub async fn connect(urls: impl IntoIterator<Item = impl AsRef<str>>, tls: Option<Tls>) -> Result<Self> {
        let members = Arc::new(Members::new(urls, tls)?);
        members.refresh().await?;
        let refresher = Arc::new(AbortOnDropHandle::new(tokio::spawn(keep_refreshed(members.clone()))));
        Ok(Self { members, _refresher: refresher })
    }

    /// etcd's id of its cluster, which is not PD's. A member that answers with another counts as failed.
    pub fn cluster_id(&self) -> u64 {
        self.members.cluster_id()
    }

    async fn range(&self, range: &RangeRequest) -> Result<RangeResponse> {
        let call = |channel| async {
            let mut client = KvClient::new(channel).max_decoding_message_size(MAX_ANSWER);
            let answer = client.range(request(range.clone())).await?.into_inner();
            Ok((answer.header, answer))
        };
        Ok(self.members.ask_any(call).await?.1)
    }
}

impl fmt::Debug for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Etcd").field("cluster_id", &self.cluster_id()).finish_non_exhaustive()
    }
}

async fn keep_refreshed(members: Arc<Members>) {
    loop {
        tokio::time::sleep(MEMBERS_INTERVAL).await;
        if let Err(error) = members.refresh().await {
            tracing::debug!(%error, "cannot list the members of etcd");
        }
    }
}

#[async_trait]
impl KeyValueStore for Etcd {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        let range = RangeRequest { key: key.to_owned().into(), ..RangeRequest::default() };
        Ok(self.range(&range).await?.pairs.pop().map(wire::entry))
    }

    async fn list(&self, prefix: &str) -> Result<(Revision, Vec<Entry>)> {
        let (key, end) = wire::under(prefix);
        let (mut range, mut entries) = (RangeRequest { key, end, limit: PAGE, revision: 0 }, Vec::new());
        loop {
            let page = self.range(&range).await?;
            if range.revision == 0 {
                range.revision = page.header.unwrap_or_default().revision;
            }
            let next = page.pairs.last().filter(|_| page.more).map(|last| [&last.key[..], b"\0"].concat());
            entries.extend(page.pairs.into_iter().map(wire::entry));
            match next {
                Some(key) => range.key = key.into(),
                None => return Ok((Revision(range.revision), entries)),
            }
        }
    }

    async fn commit(&self, conditions: Vec<Condition>, writes: Vec<Write>) -> Result<Option<Revision>> {
        // etcd would let a key be deleted twice, and its own limit is a setting.
        let keys = writes.iter().map(Write::key).collect::<BTreeSet<_>>().len();
        if keys < writes.len() || conditions.len().max(writes.len()) > MAX_COMMIT_SIZE {
            return Err(Error::invalid("the commit is too large, or writes a key twice"));
        }
        let txn = TxnRequest {
            conditions: conditions.into_iter().map(wire::condition).collect::<Result<_>>()?,
            writes: writes.into_iter().map(wire::write).collect::<Result<_>>()?,
        };
        let call = |channel| async {
            let answer = KvClient::new(channel).txn(request(txn.clone())).await?.into_inner();
            Ok((answer.header, answer.succeeded.then(|| Revision(answer.header.unwrap_or_default().revision))))
        };
        self.members.ask_one(call).await
    }

    async fn watch(&self, prefix: &str, after: Revision) -> Result<mpsc::Receiver<Vec<KeyChange>>> {
        let (key, end) = wire::under(prefix);
        // One revision early: older releases accept a watch from the very revision that they have compacted at,
        // and leave out its deletions.
        let watch = WatchRequest { create: Some(Create { key, end, first_revision: after.0.max(1) }) };
        let call = |channel| async {
            let mut client = WatchClient::new(channel).max_decoding_message_size(MAX_ANSWER);
            let mut answers = client.watch(request(watch.clone())).await?.into_inner();
            let created = answers.message().await?.filter(|created| !created.canceled);
            Ok((created.ok_or_else(|| Status::unavailable("the watch is not accepted"))?.header, answers))
        };
        let (member, answers) = self.members.ask_any(call).await?;
        let (replaced, (sender, receiver)) = (self.members.replaced(member), mpsc::channel(WATCH_DEPTH));
        tokio::spawn(async move {
            tokio::select! {
                why = forward(answers, after, &sender) => tracing::debug!(why, "a watch on etcd has broken"),
                () = replaced => {}
                () = sender.closed() => {}
            }
        });
        Ok(receiver)
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        let seconds = i64::try_from(ttl.as_nanos().div_ceil(1_000_000_000)).unwrap_or(i64::MAX);
        // If two members grant one each, the lease that nobody hears of runs out.
        let call = |channel| async {
            let answer = LeaseClient::new(channel).lease_grant(request(GrantRequest { seconds })).await?.into_inner();
            Ok((answer.header, LeaseId(answer.id)))
        };
        Ok(self.members.ask_any(call).await?.1)
    }

    async fn renew(&self, LeaseId(id): LeaseId) -> Result<bool> {
        let call = |channel| async {
            let answer = LeaseClient::new(channel).lease_keep_alive(request(LeaseRequest { id })).await?.into_inner();
            Ok((answer.header, answer.seconds > 0))
        };
        Ok(self.members.ask_any(call).await?.1)
    }

    async fn revoke(&self, LeaseId(id): LeaseId) -> Result<()> {
        let call = |channel| async {
            Ok((LeaseClient::new(channel).lease_revoke(request(LeaseRequest { id })).await?.into_inner().header, ()))
        };
        match self.members.ask_any(call).await {
            Err(error) if error.kind() != ErrorKind::Fenced => Err(error),
            _ => Ok(()),
        }
    }
}

/// Passes changes on until the watch breaks, and says why it did. etcd cuts a commit in parts only if asked to.
///
/// It never waits for the reader: unread answers would fill the window of the connection that also renews the lease.
async fn forward(mut answers: Streaming<WatchResponse>, after: Revision, to: &mpsc::Sender<Vec<KeyChange>>) -> String {
    loop {
        let answer = match answers.message().await {
            Ok(Some(answer)) if answer.compacted != 0 => return format!("compacted up to {}", answer.compacted),
            Ok(Some(answer)) if !answer.canceled => answer,
            Ok(_) => return "etcd has ended it".to_owned(),
            Err(status) => return cause(&status),
        };
        let changes: Vec<_> = answer.events.into_iter().map(wire::change).filter(|it| it.revision() > after).collect();
        if !changes.is_empty() && to.try_send(changes).is_err() {
            return "its reader has fallen behind".to_owned();
        }
    }
}
