//! Checks suspects again until they are cleared, or the downstream has stopped moving on them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{Error, Result, Ts};
use tiderace_sink::unstable::readback::{Downstream, Record, Rows};
use tokio::time::{Instant, sleep};

use super::compare::Subject;
use super::feed;
use super::suspects::{State, Suspect, Suspects};
use super::upstream::Fit;
use super::verifier::{Setback, Verifier, is_of_one_table, patiently};
use super::watch::Watch;

/// The suspects are settled once they take this many bytes, or the first is this old and holds GC.
const POOL_BYTES: usize = 32 << 20;
const POOL_AGE: Duration = Duration::from_secs(300);
/// What a suspect takes beside its key: its nodes in two maps, a version and a record key.
const SUSPECT_BYTES: usize = 320;
const PAUSE: Duration = Duration::from_millis(100);
/// A change feed that takes longer to start is held up, and so then is the changefeed.
const USUAL_FEED_DELAY: Duration = Duration::from_secs(3);

/// The suspects that wait to be settled.
#[derive(Default)]
pub(super) struct Pool {
    groups: Vec<Group>,
    bytes: usize,
    /// The ts at which the first was read upstream.
    pub(super) since: Option<Ts>,
    /// When the downstream was read for the latest.
    found_at: Option<Instant>,
}

/// The suspects of one table.
pub(super) struct Group {
    pub(super) subject: Arc<Subject>,
    pub(super) suspects: Suspects,
    setback: Option<Setback>,
}

impl Pool {
    pub(super) fn add(&mut self, subject: &Arc<Subject>, key: Vec<u8>, suspect: Suspect, found_at: Instant) {
        if !self.groups.last().is_some_and(|group| Arc::ptr_eq(&group.subject, subject)) {
            self.groups.push(Group { subject: subject.clone(), suspects: Suspects::default(), setback: None });
        }
        self.bytes += SUSPECT_BYTES + 2 * key.len() + suspect.place.0.len();
        (self.since, self.found_at) = (self.since.or(Some(suspect.place.1)), Some(found_at));
        self.groups.last_mut().map(|group| group.suspects.by_key.insert(key, suspect));
    }

    /// Drops the suspects of a comparison that will start over.
    pub(super) fn withdraw(&mut self, subject: &Arc<Subject>) {
        self.groups.pop_if(|group| Arc::ptr_eq(&group.subject, subject));
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= POOL_BYTES
    }

    pub(super) fn is_old(&self, now: Ts) -> bool {
        self.since.is_some_and(|since| now.since(since) >= POOL_AGE)
    }
}

impl Group {
    pub(super) fn is_open(&self) -> bool {
        !self.suspects.by_key.is_empty()
    }

    /// Its table has to be compared anew.
    pub(super) fn give_up(&mut self, setback: Setback) {
        (self.suspects, self.setback) = (Suspects::default(), Some(setback));
    }

    /// Passes `take` the downstream's rows for `keys`, among others if the table has no key to look them up by.
    pub(super) async fn read(
        subject: &Subject,
        keys: &[Vec<u8>],
        downstream: &Downstream,
        take: impl AsyncFnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let keys: Vec<_> = keys.iter().map(Vec::as_slice).collect();
        let rows = if subject.target.has_key() { Rows::WithKeys(&keys) } else { Rows::ALL };
        downstream.read(&subject.target, rows, take).await
    }

    async fn found(&self, downstream: &Downstream) -> Result<BTreeMap<Vec<u8>, State>> {
        let (mut found, keys) = (BTreeMap::<_, State>::new(), self.keys());
        let take = async |record| {
            let entry = self.subject.entry(&record, &[]);
            if self.suspects.by_key.contains_key(&entry.key) {
                found.entry(entry.key).or_default().add(entry.digest);
            }
            Ok(())
        };
        Self::read(&self.subject, &keys, downstream, take).await.map(|()| found)
    }

    pub(super) fn keys(&self) -> Vec<Vec<u8>> {
        self.suspects.by_key.keys().cloned().collect()
    }
}

impl Verifier<'_, '_> {
    /// Empties the pool. Each suspect is cleared or reported, or its table is set back.
    pub(super) async fn settle(&mut self) -> Result<()> {
        let Pool { mut groups, found_at: Some(found_at), .. } = std::mem::take(&mut self.pool) else { return Ok(()) };
        let rows = groups.iter().map(|group| group.suspects.by_key.len()).sum::<usize>();
        tracing::info!(rows, "checking again what may be in flight");
        let settled_at = self.wait_out(&mut groups, found_at).await?;
        self.upstream.confirm_hold().await?;
        for mut group in groups {
            if let Some(at) = settled_at.filter(|_| group.is_open()) {
                match self.upstream.fit(group.subject.schema(), at).await? {
                    Fit::Same => match self.report_group(&mut group).await {
                        Err(error) if is_of_one_table(&error) => group.give_up(Setback::Unreadable(error)),
                        reported => reported?,
                    },
                    Fit::Widened | Fit::Changed => group.give_up(Setback::Restless),
                }
            }
            if let Some(setback) = group.setback {
                self.set_back(group.subject.schema(), setback).await?;
            }
        }
        Ok(())
    }

    /// Goes round until what is left really differs. Returns the ts of the last round, unless nothing is left.
    async fn wait_out(&mut self, groups: &mut [Group], found_at: Instant) -> Result<Option<Ts>> {
        let (wait, began) = (self.options.wait, Instant::now());
        let deadline = began + self.options.max_wait.max(wait);
        let (mut moved_at, mut caught_up_at, mut watch) = (found_at, found_at, None);
        loop {
            let (read_at, mut has_caught_up) = (Instant::now(), false);
            for group in groups.iter_mut().filter(|group| group.is_open()) {
                match patiently(async || group.found(self.downstream).await).await {
                    Ok(found) if group.suspects.observe(&found) => moved_at = Instant::now(),
                    Ok(_) => {}
                    Err(error) if is_of_one_table(&error) => group.give_up(Setback::Unreadable(error)),
                    Err(error) => return Err(error.context(group.subject.schema().name())),
                }
                has_caught_up |= group.suspects.clear();
            }
            if !groups.iter().any(Group::is_open) {
                return Ok(None);
            }

            // The downstream has only been given what was committed before this.
            let (asked_at, is_first) = (Instant::now(), watch.is_none());
            let now = self.upstream.now().await?;
            let watch = match &mut watch {
                Some(watch) => watch,
                none => none.insert(Watch::start(&*self.upstream.change_source(), groups).await?),
            };
            watch.advance(groups, now, deadline.max(asked_at) + feed::GRACE).await?;
            for group in groups.iter_mut().filter(|group| group.is_open()) {
                has_caught_up |= group.suspects.clear();
                if group.is_open() && self.upstream.fit(group.subject.schema(), now).await? == Fit::Changed {
                    group.give_up(Setback::Restless);
                }
            }
            let open = || groups.iter().filter(|group| group.is_open());
            let Some(first) = open().next() else { return Ok(None) };

            let was_held_up = is_first && asked_at.elapsed() > USUAL_FEED_DELAY;
            if has_caught_up || was_held_up || self.is_altering(open().map(|group| &**group.subject.schema())).await? {
                caught_up_at = Instant::now();
                self.progressed_at = caught_up_at;
            }
            // A row that keeps changing and is never right is waited for until the deadline, and then differs.
            let is_late = read_at >= deadline;
            if read_at >= caught_up_at + wait && (read_at >= moved_at + wait || is_late) {
                return Ok(Some(now));
            }
            if is_late && caught_up_at > deadline {
                return Err(Error::unavailable(format_args!(
                    "the changefeed is too far behind to tell: after {:.0?} the downstream is still catching up, and {} \
                     rows are undecided, the first of them in {}. Verify again later, or raise --max-wait",
                    began.elapsed(),
                    open().map(|group| group.suspects.by_key.len()).sum::<usize>(),
                    first.subject.schema().name(),
                )));
            }
            // The downstream is left alone for at least half of the time.
            sleep(PAUSE.max(asked_at - read_at)).await;
        }
    }
}
