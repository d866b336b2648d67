//! Which member of etcd to ask, and what to do when it does not answer.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tiderace_common::{Error, ErrorKind, Result, Tls};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tonic::transport::Channel;
use tonic::{Code, ConnectError, Request, Status};

use crate::dial::{Target, cause, check_tls};
use crate::proto::etcd::cluster_client::ClusterClient;
use crate::proto::etcd::kv_client::KvClient;
use crate::proto::etcd::{Header, MembersRequest, RangeRequest};

/// For a whole call. A lease of 10 seconds that is renewed every third of that outlasts one such failure.
const DEADLINE: Duration = Duration::from_secs(4);
/// How long the member in use is the only one asked.
const HEAD_START: Duration = Duration::from_secs(1);

/// A call's result, with the header that came with it.
pub(super) type Answer<T> = Result<(Option<Header>, T), Status>;

pub(super) struct Members {
    tls: Option<Tls>,
    seeds: Vec<Arc<Member>>,
    /// Those that etcd has named besides.
    learnt: Mutex<Vec<Arc<Member>>>,
    /// The one to ask first. It changes only to one that has just answered.
    in_use: watch::Sender<Arc<Member>>,
    cluster_id: OnceLock<u64>,
}

pub(super) struct Member {
    target: Target,
    /// Dropped after a failure, since the connection may be dead without our knowing.
    channel: Mutex<Option<Channel>>,
    answered_last: AtomicBool,
}

enum Failure {
    /// Any member would say the same.
    Refused(Error),
    /// The request has not left.
    Unsent(String),
    /// It may yet take effect.
    Unknown(String),
}

/// Has a member that is cut off from the leader refuse the call, or end the stream, rather than wait.
pub(super) fn request<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("hasleader", tonic::metadata::MetadataValue::from_static("true"));
    request
}

impl Member {
    fn new(target: Target) -> Arc<Self> {
        Arc::new(Self { target, channel: Mutex::new(None), answered_last: AtomicBool::new(false) })
    }

    fn channel(&self) -> Result<Channel> {
        let mut channel = self.channel.lock();
        let opened = channel.take().map_or_else(|| self.target.channel(), Ok)?;
        Ok(channel.insert(opened).clone())
    }
}

impl Members {
    pub(super) fn new(urls: impl IntoIterator<Item = impl AsRef<str>>, tls: Option<Tls>) -> Result<Self> {
        tls.iter().try_for_each(check_tls)?;
        let seeds = urls.into_iter().map(|url| Target::new(url.as_ref(), tls.as_ref()).map(Member::new));
        let seeds = seeds.collect::<Result<Vec<_>>>().map_err(|error| error.context("etcd"))?;
        let first = seeds.first().cloned().ok_or_else(|| Error::invalid("no etcd URL is given"))?;
        Ok(Self {
            tls,
            seeds,
            learnt: Mutex::default(),
            in_use: watch::Sender::new(first),
            cluster_id: OnceLock::new(),
        })
    }

    /// Zero before the first answer.
    pub(super) fn cluster_id(&self) -> u64 {
        self.cluster_id.get().copied().unwrap_or_default()
    }

    /// Makes a call that does no harm if it is made twice, and says who answered.
    pub(super) async fn ask_any<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<(Arc<Member>, T)>
    where
        F: Future<Output = Answer<T>>,
    {
        self.race(Instant::now() + DEADLINE, call).await
    }

    /// Makes a call that must reach etcd at most once.
    pub(super) async fn ask_one<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        let deadline = Instant::now() + DEADLINE;
        let mut member = self.in_use.borrow().clone();
        let mut is_checked = !member.answered_last.load(Ordering::Relaxed);
        loop {
            if is_checked {
                member = self.race(deadline, probe).await?.0;
            }
            match self.attempt(&member, deadline, &call).await {
                Ok(answer) => return Ok(answer),
                Err(Failure::Refused(error)) => return Err(error),
                Err(Failure::Unsent(_)) if !is_checked => is_checked = true,
                Err(Failure::Unsent(cause) | Failure::Unknown(cause)) => return Err(unreachable(&[cause])),
            }
        }
    }

    /// Ends when another member than this one is in use.
    pub(super) fn replaced(&self, member: Arc<Member>) -> impl Future<Output = ()> + use<> {
        let mut in_use = self.in_use.subscribe();
        async move {
            // An error means that the client is gone, and its watches end too.
            let _ = in_use.wait_for(|in_use| !Arc::ptr_eq(in_use, &member)).await;
        }
    }

    /// Learns who the members are now, so that those given at the start may all be retired.
    pub(super) async fn refresh(&self) -> Result<()> {
        let list = |channel| async {
            let answer = ClusterClient::new(channel).member_list(request(MembersRequest {})).await?.into_inner();
            Ok((answer.header, answer.members))
        };
        let (_, members) = self.ask_any(list).await?;
        let urls = members.iter().filter(|member| !member.is_learner).flat_map(|member| &member.client_urls);
        let targets = urls.filter_map(|url| Target::new(url, self.tls.as_ref()).ok());
        let among = |known: &[Arc<Member>], new: &Target| known.iter().find(|it| it.target.uri == new.uri).cloned();
        let mut learnt = self.learnt.lock();
        *learnt = targets
            .filter(|target| among(&self.seeds, target).is_none())
            .map(|target| among(&learnt, &target).unwrap_or_else(|| Member::new(target)))
            .collect();
        Ok(())
    }

    /// Asks the member in use, and all others too once it has failed or used up its head start.
    async fn race<T, F>(&self, deadline: Instant, call: impl Fn(Channel) -> F) -> Result<(Arc<Member>, T)>
    where
        F: Future<Output = Answer<T>>,
    {
        let (first, call) = (self.in_use.borrow().clone(), &call);
        let attempt = |member: Arc<Member>| async move { (self.attempt(&member, deadline, call).await, member) };
        let mut attempts = FuturesUnordered::from_iter([attempt(first.clone())]);
        let mut early = timeout(HEAD_START, attempts.next()).await.ok().flatten();
        if !matches!(early, Some((Ok(_) | Err(Failure::Refused(_)), _))) {
            let all = [&self.seeds[..], &self.learnt.lock()].concat();
            attempts.extend(all.into_iter().filter(|member| !Arc::ptr_eq(member, &first)).map(attempt));
        }
        let mut causes = Vec::new();
        loop {
            let next = if early.is_some() { early.take() } else { attempts.next().await };
            match next {
                Some((Ok(answer), member)) => {
                    self.replace(&first, &member);
                    return Ok((member, answer));
                }
                Some((Err(Failure::Refused(error)), _)) => return Err(error),
                Some((Err(Failure::Unsent(cause) | Failure::Unknown(cause)), _)) => causes.push(cause),
                None => return Err(unreachable(&causes)),
            }
        }
    }

    /// Does nothing if another call has replaced `old` meanwhile.
    fn replace(&self, old: &Arc<Member>, new: &Arc<Member>) {
        self.in_use.send_if_modified(|in_use| {
            let changes = Arc::ptr_eq(in_use, old) && !Arc::ptr_eq(old, new);
            if changes {
                tracing::info!(from = %old.target.uri, to = %new.target.uri, "turning to another member of etcd");
                *in_use = new.clone();
            }
            changes
        });
    }

    async fn attempt<T, F>(&self, member: &Member, deadline: Instant, call: impl Fn(Channel) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Answer<T>>,
    {
        let at = |cause: String| format!("{}: {cause}", member.target.uri);
        let channel = member.channel().map_err(|error| Failure::Unsent(at(error.to_string())))?;
        let outcome = match timeout_at(deadline, call(channel)).await {
            Ok(Ok((header, answer))) => {
                let theirs = header.unwrap_or_default().cluster_id;
                match *self.cluster_id.get_or_init(|| theirs) {
                    ours if ours == theirs => Ok(answer),
                    ours => Err(Failure::Unknown(at(format!("it is cluster {theirs}, not {ours}")))),
                }
            }
            Ok(Err(status)) => Err(match refusal(&status) {
                Some(kind) => Failure::Refused(Error::new(kind, format_args!("etcd refuses: {}", status.message()))),
                None if is_unsent(&status) => Failure::Unsent(at(cause(&status))),
                None => Failure::Unknown(at(cause(&status))),
            }),
            Err(_) => Err(Failure::Unknown(at(format!("no answer within {DEADLINE:?}")))),
        };
        let answered = matches!(outcome, Ok(_) | Err(Failure::Refused(_)));
        member.answered_last.store(answered, Ordering::Relaxed);
        member.channel.lock().take_if(|_| !answered);
        outcome
    }
}

/// A read that only a member in touch with the leader can answer.
async fn probe(channel: Channel) -> Answer<()> {
    let range = RangeRequest { key: "/".into(), ..RangeRequest::default() };
    Ok((KvClient::new(channel).range(request(range)).await?.into_inner().header, ()))
}

fn unreachable(causes: &[String]) -> Error {
    Error::unavailable(format_args!("cannot reach etcd at {}", causes.join("; ")))
}

/// etcd's refusals are fixed sentences, which quote no key or value.
fn refusal(status: &Status) -> Option<ErrorKind> {
    let says = |words| status.message().contains(words);
    match status.code() {
        Code::NotFound if says("lease") => Some(ErrorKind::Fenced),
        Code::OutOfRange if says("compacted") => Some(ErrorKind::Unavailable),
        Code::OutOfRange if says("TTL") => Some(ErrorKind::Invalid),
        Code::ResourceExhausted if says("space exceeded") => Some(ErrorKind::Unavailable),
        Code::ResourceExhausted if says("larger than max") => Some(ErrorKind::Invalid),
        Code::InvalidArgument => Some(ErrorKind::Invalid),
        _ => None,
    }
}

fn is_unsent(status: &Status) -> bool {
    let mut causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    causes.any(|error| error.is::<ConnectError>())
}
