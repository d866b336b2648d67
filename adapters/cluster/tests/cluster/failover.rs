//! What the client of etcd does when a member fails, against members that answer as they are told.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_cluster::unstable::Etcd;
use tiderace_cluster::unstable::proto::etcd::cluster_server::{Cluster, ClusterServer};
use tiderace_cluster::unstable::proto::etcd::kv_server::{Kv, KvServer};
use tiderace_cluster::unstable::proto::etcd::{
    Header, MembersRequest, MembersResponse, Pair, RangeRequest, RangeResponse, TxnRequest, TxnResponse,
    members_response,
};
use tiderace_common::{ErrorKind, KeyValueStore, Revision, Write};
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use crate::{listen, serve, soon};

#[derive(Clone, Copy, Default)]
enum Mood {
    #[default]
    Well,
    Frozen,
    Leaderless,
}

#[derive(Default)]
struct Member {
    url: String,
    cluster_id: u64,
    mood: Mutex<Mood>,
    others: Mutex<Vec<String>>,
    commits: AtomicUsize,
    /// Rises with every answer.
    revision: AtomicUsize,
}

impl Member {
    async fn start(cluster_id: u64) -> (Arc<Self>, AbortOnDropHandle<()>) {
        let (listener, address) = listen().await;
        let member = Arc::new(Self { url: format!("http://{address}"), cluster_id, ..Self::default() });
        let routes =
            Routes::new(KvServer::from_arc(member.clone())).add_service(ClusterServer::from_arc(member.clone()));
        (member, serve(Server::builder(), listener, routes))
    }

    async fn header<T>(&self, request: &Request<T>) -> Result<Option<Header>, Status> {
        let mood = *self.mood.lock();
        match mood {
            Mood::Well => {}
            Mood::Leaderless if request.metadata().get("hasleader").is_some_and(|value| value == "true") => {
                return Err(Status::unavailable("etcdserver: no leader"));
            }
            Mood::Frozen | Mood::Leaderless => std::future::pending().await,
        }
        let revision = self.revision.fetch_add(1, Ordering::Relaxed) as i64 + 1;
        Ok(Some(Header { cluster_id: self.cluster_id, revision }))
    }

    fn commits(&self) -> usize {
        self.commits.load(Ordering::Relaxed)
    }
}

#[async_trait]
impl Kv for Member {
    /// A page of one key, whose value says who answered and which was last put at the revision that was read.
    async fn range(&self, request: Request<RangeRequest>) -> Result<Response<RangeResponse>, Status> {
        let header = self.header(&request).await?;
        let RangeRequest { key, revision, .. } = request.into_inner();
        let modified = if revision == 0 { header.unwrap().revision } else { revision };
        let more = key.len() < 3;
        let pairs = vec![Pair { key, value: self.url.clone().into(), modified, ..Pair::default() }];
        Ok(Response::new(RangeResponse { header, pairs, more }))
    }

    async fn txn(&self, request: Request<TxnRequest>) -> Result<Response<TxnResponse>, Status> {
        self.commits.fetch_add(1, Ordering::Relaxed);
        Ok(Response::new(TxnResponse { header: self.header(&request).await?, succeeded: true }))
    }
}

#[async_trait]
impl Cluster for Member {
    async fn member_list(&self, request: Request<MembersRequest>) -> Result<Response<MembersResponse>, Status> {
        let members = vec![members_response::Member { client_urls: self.others.lock().clone(), is_learner: false }];
        Ok(Response::new(MembersResponse { header: self.header(&request).await?, members }))
    }
}

/// A client that is told of the first member, and learns of the second.
async fn connect(first: &Member, second: &Member) -> Etcd {
    *first.others.lock() = vec![first.url.clone(), second.url.clone()];
    Etcd::connect([&first.url], None).await.unwrap()
}

async fn commit(etcd: &Etcd) -> tiderace_common::Result<Option<Revision>> {
    soon(etcd.commit(Vec::new(), vec![Write::Put("k".into(), "hunter2".into(), None)])).await
}

#[tokio::test]
async fn read_goes_round_a_frozen_member_and_commits_follow_it() {
    let ((a, _a), (b, _b)) = (Member::start(7).await, Member::start(7).await);
    let etcd = connect(&a, &b).await;
    assert_eq!(etcd.cluster_id(), 7);
    *a.mood.lock() = Mood::Frozen;
    assert_eq!(soon(etcd.get("k")).await.unwrap().unwrap().value, b.url);
    commit(&etcd).await.unwrap();
    assert_eq!((a.commits(), b.commits()), (0, 1));
}

#[tokio::test]
async fn commit_whose_outcome_is_unknown_is_not_sent_again() {
    for (mood, cause) in [(Mood::Frozen, "no answer"), (Mood::Leaderless, "no leader")] {
        let ((a, _a), (b, _b)) = (Member::start(7).await, Member::start(7).await);
        let etcd = connect(&a, &b).await;
        *a.mood.lock() = mood;
        let error = commit(&etcd).await.unwrap_err();
        let text = error.to_string();
        assert!(error.is_retryable() && text.contains(cause) && !text.contains("hunter2"), "{text}");
        assert_eq!((a.commits(), b.commits()), (1, 0));
        commit(&etcd).await.unwrap();
        assert_eq!((a.commits(), b.commits()), (1, 1));
    }
}

#[tokio::test]
async fn member_of_another_cluster_is_neither_believed_nor_written_to() {
    let ((a, _a), (stranger, _stranger)) = (Member::start(7).await, Member::start(8).await);
    let etcd = connect(&a, &stranger).await;
    *a.mood.lock() = Mood::Leaderless;
    assert!(soon(etcd.get("k")).await.unwrap_err().to_string().contains("it is cluster 8, not 7"));
    assert!(commit(&etcd).await.is_err());
    assert_eq!(stranger.commits(), 0);
}

#[tokio::test]
async fn every_page_of_a_list_is_read_at_the_revision_of_the_first() {
    let (a, _a) = Member::start(7).await;
    let (revision, entries) = soon(connect(&a, &a).await.list("k")).await.unwrap();
    let read: Vec<_> = entries.iter().map(|entry| (&*entry.key, entry.modified)).collect();
    assert_eq!(read, [("k", revision), ("k\0", revision), ("k\0\0", revision)]);
}

#[tokio::test]
async fn connecting_needs_one_member_that_answers() {
    let ((a, _a), (_silent, silent)) = (Member::start(7).await, listen().await);
    assert_eq!(soon(Etcd::connect([silent.to_string(), a.url.clone()], None)).await.unwrap().cluster_id(), 7);
    *a.mood.lock() = Mood::Leaderless;
    let error = soon(Etcd::connect([&a.url], None)).await.err().unwrap();
    assert!(error.is_retryable() && error.to_string().contains(&a.url), "{error}");
    assert_eq!(Etcd::connect([""; 0], None).await.err().unwrap().kind(), ErrorKind::Invalid);
}
