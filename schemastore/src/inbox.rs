//! Finished jobs, held until the job table has resolved past them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tiderace_common::codec::{Handle, Key};
use tiderace_common::job::{JOB_META_COLUMN, JOB_TABLE, Job, job_meta};
use tiderace_common::{
    ChangeConsumer, ChangeFeed, ChangeSource, Error, RawChange, Result, Span, Subscription, SubscriptionId, Ts,
};
use tokio::sync::Notify;

use crate::action::may_have_effect;
use crate::retry::retry;
use crate::snapshot::corrupt;

pub(crate) const JOBS: SubscriptionId = SubscriptionId(1);

/// A job, and the transaction that marked it done.
pub(crate) struct Finished {
    pub(crate) commit_ts: Ts,
    pub(crate) start_ts: Ts,
    pub(crate) job: Job,
}

/// It cannot make the feed wait, as the resolved ts that would drain it comes the same way. What it holds is bounded
/// all the same: each job goes on into the history.
pub(crate) struct Inbox {
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    /// By commit ts, schema version and job id. A repeated change replaces itself.
    pending: BTreeMap<(Ts, i64, i64), Result<Box<Finished>>>,
    resolved: Ts,
    taken: Ts,
    failure: Option<Error>,
}

impl Inbox {
    pub(crate) async fn subscribe(
        source: &dyn ChangeSource,
        from: Ts,
        limit: Duration,
    ) -> Result<(Arc<Self>, Box<dyn ChangeFeed>)> {
        let state = State { pending: BTreeMap::new(), resolved: from, taken: from, failure: None };
        let inbox = Arc::new(Self { state: Mutex::new(state), changed: Notify::new() });
        let subscribed = retry(limit, || async {
            let feed = source.open(inbox.clone());
            feed.subscribe(vec![Subscription::new(JOBS, Span::whole(JOB_TABLE), from)]).await.map(|()| feed)
        });
        let feed = subscribed.await.map_err(|error| error.context("cannot subscribe to DDL jobs"))?;
        Ok((inbox, feed))
    }

    /// Whether [`Self::take`] has returned all that is resolved.
    pub(crate) fn is_drained(&self) -> bool {
        let state = self.state.lock();
        state.taken >= state.resolved
    }

    /// Waits for progress. Returns a timestamp, and what finished there: every earlier job has been returned.
    pub(crate) async fn take(&self) -> Result<Step> {
        loop {
            if let Some(step) = self.state.lock().take()? {
                return Ok(step);
            }
            self.changed.notified().await;
        }
    }
}

pub(crate) type Step = (Ts, Option<Result<Box<Finished>>>);

impl State {
    fn take(&mut self) -> Result<Option<Step>> {
        if self.taken >= self.resolved {
            return self.failure.clone().map_or(Ok(None), Err);
        }
        let Some(first) = self.pending.first_entry().filter(|first| first.key().0 <= self.resolved) else {
            self.taken = self.resolved;
            return Ok(Some((self.taken, None)));
        };
        // Events need timestamps of their own, and a second job at one ts must not be lost for that.
        self.taken = first.key().0.max(self.taken.next());
        let mut finished = first.remove();
        if let Ok(finished) = &mut finished {
            finished.commit_ts = self.taken;
        }
        Ok(Some((self.taken, Some(finished))))
    }
}

/// The job in `change`, if it has just finished and changed something.
fn finished(change: &RawChange) -> Result<Option<Box<Finished>>> {
    if change.value.is_empty() {
        return Ok(None);
    }
    let job = Job::parse_done(job_meta(&change.value, JOB_META_COLUMN).map_err(corrupt)?)?;
    let job = job.filter(may_have_effect);
    Ok(job.map(|job| Box::new(Finished { commit_ts: change.commit_ts, start_ts: change.start_ts, job })))
}

/// The key of a job's row is its id, so even a job that cannot be read has a name.
fn describe(RawChange { key, commit_ts, .. }: &RawChange) -> String {
    let job = match Key::decode(key) {
        Ok(Key::Record(_, Handle::Int(id))) => format!("DDL job {id}"),
        _ => "a DDL job".to_owned(),
    };
    format!("the row of {job} with key {key:x}, committed at {commit_ts}")
}

#[async_trait]
impl ChangeConsumer for Inbox {
    async fn changes(&self, changes: Vec<(SubscriptionId, RawChange)>) {
        for (_, change) in changes {
            let (RawChange { commit_ts, .. }, Some(job)) = (&change, finished(&change).transpose()) else {
                continue;
            };
            let job = job.map_err(|error| error.context(describe(&change)));
            let (version, id) = job.as_ref().map_or((0, 0), |done| (done.job.binlog.schema_version, done.job.id));
            let mut state = self.state.lock();
            // At or below the resolved ts it can only be a repeat.
            if *commit_ts > state.resolved {
                state.pending.insert((*commit_ts, version, id), job);
            }
        }
    }

    async fn resolved(&self, progress: Vec<(SubscriptionId, Ts)>) {
        let mut state = self.state.lock();
        state.resolved = progress.into_iter().map(|(_, ts)| ts).fold(state.resolved, Ts::max);
        self.changed.notify_one();
    }

    async fn failed(&self, _: SubscriptionId, error: Error) {
        self.state.lock().failure.get_or_insert(error.context("the feed of DDL jobs has failed"));
        self.changed.notify_one();
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DDL job {} ({}) at {}", self.job.id, self.job.action, self.commit_ts)
    }
}
