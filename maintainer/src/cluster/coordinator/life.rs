//! What becomes of a changefeed's state when its term ends, its checkpoint moves or it does not.

use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::FxBuildHasher;
use tiderace_common::{KEYSPACE, Revision, Ts};
use tokio::time::Instant;

use crate::cluster::roster::{Ending, Seat};
use crate::cluster::store::Stored;
use crate::cluster::{ChangefeedInfo, MemberOptions, Record, RunningError, State};

const RETRYABLE: &str = "CDC:ErrChangefeedRetryable";
const UNRETRYABLE: &str = "CDC:ErrChangefeedUnretryable";
const STUCK: &str = "CDC:ErrChangefeedStuck";
/// So many terms in a row that lose a node and make no progress count as a failure.
const INTERRUPTIONS: u32 = 4;
/// Terms that each end before they count as stuck are found out after this many times as long.
const STUCK_ACROSS_TERMS: u32 = 3;

/// What the coordinator remembers of a changefeed since it last began to run. A successor starts afresh.
pub(super) struct Life {
    moved_at: Instant,
    /// Whether the checkpoint has moved since the last warning.
    has_moved: bool,
    /// Both since the checkpoint last moved.
    failures: u32,
    interruptions: u32,
    failing_since: Option<Instant>,
    retry_at: Option<Instant>,
    /// The seat whose ending was counted last.
    counted: Revision,
    /// The code and the cause.
    pub lost_to_gc: Option<(&'static str, String)>,
}

pub(super) struct Moment<'a> {
    pub now: Instant,
    /// PD's.
    pub time: Ts,
    /// Of the changefeed's home.
    pub address: &'a str,
    pub options: &'a MemberOptions,
}

/// A state, with the code and the cause of its error.
type Verdict = (State, Option<(&'static str, String)>);

impl Life {
    pub(super) fn new(now: Instant) -> Self {
        let (has_moved, failures, interruptions, failing_since, retry_at, counted, lost_to_gc) = Default::default();
        Self { moved_at: now, has_moved, failures, interruptions, failing_since, retry_at, counted, lost_to_gc }
    }

    pub(super) fn handle_progress(&mut self, now: Instant) {
        *self = Self { has_moved: true, counted: self.counted, ..Self::new(now) };
    }

    pub(super) fn may_start(&self, now: Instant) -> bool {
        self.retry_at.is_none_or(|at| at <= now)
    }

    /// The info that is to be stored, if it differs. Asking again before it is stored gives the same answer.
    pub(super) fn judge(
        &mut self,
        record: &Record,
        home: Option<&Stored<Seat>>,
        is_vacant: bool,
        moment: &Moment<'_>,
    ) -> Option<ChangefeedInfo> {
        let (state, error) = self.verdict(record, home, is_vacant, moment).filter(|_| record.is_readable)?;
        let time = moment.time.max(record.checkpoint);
        let error = error.map(|(code, cause)| RunningError::new(time, moment.address, code, cause));
        let message = |error: Option<&RunningError>| error.map(|error| error.message.clone());
        if state == record.info.state && message(error.as_ref()) == message(record.info.error.as_ref()) {
            return None;
        }
        self.has_moved &= state != State::Warning;
        match &error {
            Some(error) => tracing::warn!(changefeed = %record.id, %state, "{}", error.message),
            None => tracing::info!(changefeed = %record.id, %state, "the changefeed has a new state"),
        }
        let mut info = record.info.clone();
        info.enter(state, error);
        Some(info)
    }

    fn verdict(
        &mut self,
        record: &Record,
        home: Option<&Stored<Seat>>,
        is_vacant: bool,
        moment: &Moment<'_>,
    ) -> Option<Verdict> {
        if self.lost_to_gc.is_some() {
            return Some((State::Failed, self.lost_to_gc.clone()));
        }
        if !record.info.state.runs() {
            return None;
        }
        if record.keyspace != KEYSPACE {
            let cause = format!("keyspaces are not supported, and the changefeed is in {:?}", record.keyspace);
            return Some((State::Failed, Some((UNRETRYABLE, cause))));
        }
        if let Some(seat) = home
            && let Some(ending) = &seat.value.ending
            && let Some(verdict) = self.after(ending, seat.created, record, moment)
        {
            return Some(verdict);
        }
        let stood_still = moment.now.duration_since(self.moved_at);
        let home = home.filter(|seat| seat.value.stalled_copy == record.copied_at());
        match home.and_then(|seat| seat.value.stall.as_ref()) {
            Some((checkpoint, cause)) if *checkpoint == record.checkpoint => {
                Some((State::Warning, Some((STUCK, cause.clone()))))
            }
            _ if record.info.state == State::Warning => self.has_moved.then_some((State::Normal, None)),
            _ if is_vacant && stood_still >= STUCK_ACROSS_TERMS * moment.options.stuck_after => {
                let cause = format!("the checkpoint has stood still for {}s, through restarts", stood_still.as_secs());
                Some((State::Warning, Some((STUCK, cause))))
            }
            _ => None,
        }
    }

    fn after(&mut self, ending: &Ending, seat: Revision, record: &Record, moment: &Moment<'_>) -> Option<Verdict> {
        let is_news = std::mem::replace(&mut self.counted, seat) != seat;
        let cause = match ending {
            Ending::Left => return None,
            Ending::Finished => return Some((State::Finished, None)),
            Ending::Collected(cause) => return Some((State::Failed, Some(("CDC:ErrSnapshotLostByGC", cause.clone())))),
            Ending::Fatal(cause) => return Some((State::Failed, Some((UNRETRYABLE, cause.clone())))),
            Ending::Retryable(cause) => cause,
            Ending::Interrupted(cause) => {
                self.interruptions += u32::from(is_news);
                (self.interruptions >= INTERRUPTIONS).then_some(cause)?
            }
        };
        let failing_for = moment.now.duration_since(*self.failing_since.get_or_insert(moment.now));
        if failing_for >= record.info.patience() {
            let cause = format!("no progress for {}s: {cause}", failing_for.as_secs());
            return Some((State::Failed, Some((UNRETRYABLE, cause))));
        }
        if is_news {
            let (least, most) = moment.options.retry_pauses;
            let pause = most.min(least.saturating_mul(1 << self.failures.min(16)));
            self.retry_at = Some(moment.now + jittered(pause, FxBuildHasher.hash_one((&record.id, seat))));
            self.failures += 1;
        }
        Some((State::Warning, Some((RETRYABLE, cause.clone()))))
    }
}

/// Within a tenth either way, so that changefeeds which failed together do not return together.
fn jittered(pause: Duration, chance: u64) -> Duration {
    pause.mul_f64(0.9 + (chance % 201) as f64 / 1000.0)
}
