//! A subscription's resolved ts: the lowest of its pieces, wherever each of them is.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};
use tiderace_common::{Blocker, BlockerKind, KeyRange, Span, Subscription, SubscriptionId, Ts};
use tokio::time::Instant;

use crate::region::Region;

/// Why pieces do not advance, as a phrase that can follow "waiting for".
#[derive(Debug)]
pub(super) struct Trouble {
    kind: BlockerKind,
    what: String,
}

impl Trouble {
    pub(super) fn new(kind: BlockerKind, what: impl Display) -> Arc<Self> {
        Arc::new(Self { kind, what: what.to_string() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Queued,
    Scanning,
    Following,
}

pub(super) struct Subscribed {
    id: SubscriptionId,
    filter_loop: bool,
    ended: AtomicBool,
    /// The highest commit ts that has been delivered. A piece raises it before it advances past that ts.
    last_commit: AtomicU64,
    progress: Mutex<Progress>,
}

struct Progress {
    /// One per piece. A vacant one stands at [`Ts::MAX`].
    slots: SmallVec<[Slot; 1]>,
    vacant: Vec<usize>,
    lowest: Ts,
    /// The slots are searched only when the last one leaves `lowest`.
    at_lowest: usize,
    /// What the consumer was told last, and when.
    reported: Option<(Ts, Instant)>,
}

#[derive(Clone)]
struct Slot {
    resolved: Ts,
    since: Instant,
    place: Option<(Stage, Arc<Region>)>,
    trouble: Option<Arc<Trouble>>,
}

/// Part of a subscription's keys, and how far they are resolved. It holds the subscription back while it exists.
pub(super) struct Piece {
    subscription: Arc<Subscribed>,
    slot: usize,
    span: Span,
    resolved: Ts,
    /// Errors since a store last sent a resolved ts for the piece.
    pub(super) failures: u8,
    /// How often it was given up on for silence since it last advanced.
    pub(super) silences: u8,
    /// Whether it has ever advanced, which makes its next scan a short one.
    pub(super) has_advanced: bool,
}

impl Subscribed {
    pub(super) fn start(subscription: Subscription) -> (Arc<Self>, Piece) {
        let Subscription { id, span, from, filter_loop, .. } = subscription;
        let slots = smallvec![Slot { resolved: from, since: Instant::now(), place: None, trouble: None }];
        let progress = Mutex::new(Progress { slots, vacant: Vec::new(), lowest: from, at_lowest: 1, reported: None });
        let subscription = Arc::new(Self { id, filter_loop, ended: false.into(), last_commit: 0.into(), progress });
        let piece =
            Piece { subscription, slot: 0, span, resolved: from, failures: 0, silences: 0, has_advanced: false };
        (piece.subscription.clone(), piece)
    }

    /// Tells the owners of its pieces to drop them.
    pub(super) fn end(&self) {
        self.ended.store(true, Ordering::Relaxed);
    }

    /// What the slowest piece waits for, and the store that it is on.
    pub(super) fn blocker(&self) -> Option<(Blocker, Option<u64>)> {
        let progress = self.progress.lock();
        let slot = progress.slots.iter().min_by_key(|slot| (slot.resolved, slot.trouble.is_none()))?;
        let waited = slot.since.elapsed();
        let blocker = match (&slot.trouble, &slot.place) {
            (Some(trouble), _) => Blocker::new(trouble.kind, &trouble.what, waited),
            (None, None) => Blocker::new(BlockerKind::Pd, "PD to list the regions", waited),
            (None, Some((stage, region))) => {
                let goal = match stage {
                    Stage::Queued => "start its scan",
                    Stage::Scanning => "finish its scan",
                    Stage::Following => "advance",
                };
                let what = format!("region {} on store {} to {goal}", region.id, region.store());
                Blocker::new(BlockerKind::Region, what, waited)
            }
        };
        Some((blocker, slot.place.as_ref().map(|(_, region)| region.store())))
    }
}

impl Progress {
    /// Raises a slot. Returns the lowest resolved ts if that rose too.
    fn raise(&mut self, slot: usize, resolved: Ts, now: Instant) -> Option<Ts> {
        let slot = &mut self.slots[slot];
        (slot.since, slot.trouble) = (now, None);
        if std::mem::replace(&mut slot.resolved, resolved) == self.lowest {
            self.at_lowest -= 1;
        }
        if self.at_lowest > 0 {
            return None;
        }
        self.lowest = self.slots.iter().map(|slot| slot.resolved).min()?;
        self.at_lowest = self.slots.iter().filter(|slot| slot.resolved == self.lowest).count();
        Some(self.lowest)
    }

    fn duplicate(&mut self, slot: usize) -> usize {
        let copy = self.slots[slot].clone();
        self.at_lowest += usize::from(copy.resolved == self.lowest);
        if let Some(vacant) = self.vacant.pop() {
            self.slots[vacant] = copy;
            return vacant;
        }
        self.slots.push(copy);
        self.slots.len() - 1
    }
}

impl Piece {
    pub(super) fn id(&self) -> SubscriptionId {
        self.subscription.id
    }

    pub(super) fn filter_loop(&self) -> bool {
        self.subscription.filter_loop
    }

    pub(super) fn has_ended(&self) -> bool {
        self.subscription.ended.load(Ordering::Relaxed)
    }

    pub(super) fn span(&self) -> &Span {
        &self.span
    }

    pub(super) fn resolved(&self) -> Ts {
        self.resolved
    }

    /// Since it last advanced, in whichever regions it has been.
    pub(super) fn still_for(&self) -> Duration {
        self.subscription.progress.lock().slots[self.slot].since.elapsed()
    }

    pub(super) fn note_commit(&self, ts: Ts) {
        self.subscription.last_commit.fetch_max(ts.0, Ordering::Relaxed);
    }

    /// Returns the subscription's resolved ts if it rose, and either changes wait for it or `idle_pace` has passed.
    /// A `resolved` that is no step forward changes nothing.
    pub(super) fn advance(&mut self, resolved: Ts, now: Instant, idle_pace: Duration) -> Option<Ts> {
        if resolved <= self.resolved {
            return None;
        }
        (self.resolved, self.silences, self.has_advanced) = (resolved, 0, true);
        let mut progress = self.subscription.progress.lock();
        let lowest = progress.raise(self.slot, resolved, now)?;
        let last_commit = Ts(self.subscription.last_commit.load(Ordering::Relaxed));
        let is_due = progress.reported.is_none_or(|(ts, at)| last_commit > ts || now - at >= idle_pace);
        is_due.then(|| progress.reported.insert((lowest, now)).0)
    }

    /// Keeps the keys in `region`, which holds the first of them, and returns the rest.
    pub(super) fn clip(&mut self, region: &Region) -> Option<Self> {
        let (inside, after) = region.cut(&self.span.range());
        let span = Span::part(self.span.table(), after?);
        self.span = Span::part(self.span.table(), inside);
        let slot = self.subscription.progress.lock().duplicate(self.slot);
        Some(Self { subscription: self.subscription.clone(), slot, span, ..*self })
    }

    /// Whether `other`, of the same subscription, ends where this piece starts or starts where it ends.
    pub(super) fn touches(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.span.range(), other.span.range());
        ours.end == theirs.start || theirs.end == ours.start
    }

    /// Joins two pieces that touch, at the lower of their resolved timestamps.
    pub(super) fn join(self, other: Self) -> Self {
        let (mut slow, fast) = if self.resolved <= other.resolved { (self, other) } else { (other, self) };
        let (one, two) = (slow.span.range(), fast.span.range());
        slow.span = Span::part(slow.span.table(), KeyRange::new(one.start.min(two.start), one.end.max(two.end)));
        let mut progress = fast.subscription.progress.lock();
        progress.raise(fast.slot, Ts::MAX, Instant::now());
        progress.vacant.push(fast.slot);
        slow
    }

    pub(super) fn enter(&self, stage: Stage, region: &Arc<Region>) {
        self.with_slot(|slot| {
            slot.place = Some((stage, region.clone()));
            // Reaching the store mends the earlier troubles, but says nothing about the disk.
            slot.trouble.take_if(|trouble| stage == Stage::Scanning && trouble.kind != BlockerKind::Disk);
        });
    }

    /// Says what holds a piece that stays where it is.
    pub(super) fn blame(&self, trouble: Option<Arc<Trouble>>) {
        self.with_slot(|slot| slot.trouble = trouble);
    }

    /// Takes the piece off its region. Returns how many failures came before this one.
    pub(super) fn fail(&mut self, trouble: Arc<Trouble>) -> u8 {
        self.with_slot(|slot| (slot.place, slot.trouble) = (None, Some(trouble)));
        let before = self.failures;
        self.failures = before.saturating_add(1);
        before
    }

    fn with_slot(&self, change: impl FnOnce(&mut Slot)) {
        change(&mut self.subscription.progress.lock().slots[self.slot]);
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use tiderace_common::TableId;

    use super::*;

    const KEYS: u8 = 16;

    fn key(index: u8) -> Bytes {
        [&Span::whole(TableId(1)).range().start[..], &[index]].concat().into()
    }

    #[test]
    fn idle_subscription_is_reported_at_its_pace_and_one_with_changes_at_once() {
        let mut left = Subscribed::start(Subscription::new(SubscriptionId(1), Span::whole(TableId(1)), Ts(0))).1;
        let mut right = left.clip(&Region { range: KeyRange::new("", key(8)), ..Region::default() }).unwrap();
        let (began, pace) = (Instant::now(), Duration::from_secs(5));
        let reported = (1..=16).filter_map(|second| {
            if second == 8 {
                left.note_commit(Ts(9));
            }
            let now = began + Duration::from_secs(second);
            left.advance(Ts(second), now, pace).or(right.advance(Ts(second), now, pace))
        });
        assert_eq!(reported.collect::<Vec<_>>(), [1, 6, 8, 9, 14].map(Ts));
    }

    #[test]
    fn any_history_of_splits_and_merges_reports_the_lowest_and_never_goes_back() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let whole = Subscription::new(SubscriptionId(1), Span::whole(TableId(1)), Ts(5));
            let mut pieces = vec![Subscribed::start(whole).1];
            let (mut reported, mut promised) = (Ts(5), [Ts(5); KEYS as usize]);
            for step in 0..200 {
                let at = random.usize(..pieces.len());
                let range = pieces[at].span.range();
                match random.u8(..4) {
                    0 => {
                        let end = key(random.u8(1..KEYS));
                        if end > range.start {
                            let region = Region { range: KeyRange::new("", end), ..Region::default() };
                            let rest = pieces[at].clip(&region);
                            pieces.splice(at + 1..at + 1, rest);
                        }
                    }
                    1 if at > 0 => {
                        let (right, left) = (pieces.remove(at), pieces.remove(at - 1));
                        assert!(left.touches(&right));
                        pieces.insert(at - 1, right.join(left));
                    }
                    _ => {
                        let ts = Ts(step / 4 + random.u64(..8));
                        for index in (0..KEYS).filter(|index| range.contains(&key(*index))) {
                            promised[usize::from(index)] = promised[usize::from(index)].max(ts);
                        }
                        if let Some(rose) = pieces[at].advance(ts, Instant::now(), Duration::ZERO) {
                            assert!(rose > reported, "seed {seed}");
                            reported = rose;
                        }
                    }
                }
                assert!(promised.iter().all(|ts| reported <= *ts), "seed {seed}");
                assert_eq!(pieces.iter().map(Piece::resolved).min(), Some(reported), "seed {seed}");
            }
            assert!(pieces.into_iter().reduce(Piece::join).unwrap().span.is_whole(), "seed {seed}");
        }
    }
}
