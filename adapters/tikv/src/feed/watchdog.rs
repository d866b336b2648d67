//! Decides what to do about registrations that stand still.
//!
//! A region can stand still because of a lock, or because the store has lost track of it. Subscribing again cures
//! only the second, and would make the store resend a large open transaction, so locks are looked for first.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tiderace_common::Ts;

use super::progress::Trouble;
use super::registry::{Key, Registry};
use crate::Timeouts;
use crate::region::Region;

/// Per stream.
const SEARCHES_AT_ONCE: usize = 8;

pub(super) struct Watchdog {
    timeouts: Timeouts,
    /// By region, for as long as a registration in it stands still.
    searches: FxHashMap<u64, Search>,
    running: usize,
}

#[derive(Default)]
struct Search {
    is_running: bool,
    ended_at: Option<Duration>,
    /// By the last search.
    found: Found,
    lock_seen_at: Duration,
}

#[derive(Default)]
pub(super) struct Verdict {
    /// To be subscribed again.
    pub(super) silent: Vec<Key>,
    /// To be searched for locks, with the resolved ts at which each stands. Answer with [`Watchdog::searched`].
    pub(super) search: Vec<(Arc<Region>, Ts)>,
}

impl Watchdog {
    pub(super) fn new(timeouts: Timeouts) -> Self {
        Self { timeouts, searches: FxHashMap::default(), running: 0 }
    }

    pub(super) fn inspect(&mut self, registry: &Registry) -> Verdict {
        let Timeouts { stuck_lock, silence, initial_scan, .. } = self.timeouts;
        let mut verdict = Verdict::default();
        let mut stuck = FxHashMap::default();
        for (key, registration) in &registry.live {
            let still = registry.clock - registration.moved_at;
            let patience = |limit: Duration| limit.saturating_mul(1 << registration.piece.silences.min(10));
            // In a region that splits, moves or fails often, no registration gets old enough to count as stuck.
            let is_still_held = || {
                (Ts::ZERO.next()..=registration.from).contains(&registration.reported)
                    && registration.piece.still_for() >= stuck_lock
            };
            if !registration.initialized {
                verdict.silent.extend((still >= patience(initial_scan)).then_some(*key));
            } else if registry.clock - registration.heard_at >= patience(silence) {
                verdict.silent.push(*key);
            } else if still >= stuck_lock || is_still_held() {
                let (_, held_at) = stuck.entry(key.region).or_insert((&registration.region, Ts::ZERO));
                *held_at = registration.reported.max(*held_at);
                let search = self.searches.get(&key.region);
                if let Some(search) = search.filter(|it| it.ended_at > Some(registration.moved_at)) {
                    if let Found::LiveLock(trouble) | Found::Failure(trouble) = &search.found {
                        registration.piece.blame(Some(trouble.clone()));
                    }
                    // A lock that has only just gone leaves the store time to say so.
                    let unexplained = still.min(registry.clock - search.lock_seen_at);
                    // Among hundreds of stuck regions, the next search can come later than the patience ends.
                    let is_locked = search.found.is_lock();
                    verdict.silent.extend((!is_locked && unexplained >= patience(silence)).then_some(*key));
                }
            }
        }

        self.searches.retain(|region, search| search.is_running || stuck.contains_key(region));
        let mut due = Vec::new();
        for (id, (region, held_at)) in stuck {
            let search = self.searches.entry(id).or_default();
            if !search.is_running && search.ended_at.is_none_or(|at| registry.clock - at >= stuck_lock) {
                due.push((search.ended_at, held_at, region));
            }
        }
        due.sort_by_key(|(ended_at, held_at, _)| (*ended_at, *held_at));
        for (_, held_at, region) in due.into_iter().take(SEARCHES_AT_ONCE - self.running) {
            self.searches.entry(region.id).or_default().is_running = true;
            self.running += 1;
            verdict.search.push((region.clone(), held_at));
        }
        verdict
    }

    pub(super) fn searched(&mut self, region: u64, found: Found, now: Duration) {
        let search = self.searches.entry(region).or_default();
        (search.is_running, search.ended_at) = (false, Some(now));
        if found.is_lock() {
            search.lock_seen_at = now;
        }
        search.found = found;
        self.running -= 1;
    }
}

/// How a search for stuck locks ended.
#[derive(Default)]
pub(super) enum Found {
    /// There was no lock, or none is left.
    #[default]
    Nothing,
    LiveLock(Arc<Trouble>),
    Failure(Arc<Trouble>),
}

impl Found {
    fn is_lock(&self) -> bool {
        matches!(self, Self::LiveLock(_))
    }
}

#[cfg(test)]
mod tests {
    use tiderace_common::BlockerKind;

    use super::*;
    use crate::feed::registry::tests::placed;

    const KEY: Key = Key { request: 1, region: 7 };

    /// The second at which a registration that never moves is given up on, within ten minutes.
    fn given_up_at(initialized: bool, heard: bool, silences: u8, locked_until: u64) -> Option<u64> {
        let (mut registry, mut watchdog) = (Registry::new(1, 1), Watchdog::new(Timeouts::default()));
        let (mut piece, region) = placed(1, 7);
        piece.silences = silences;
        registry.enqueue((piece, region));
        registry.admit();
        if initialized {
            registry.finish_scan(KEY);
        }
        (1..600).find(|second| {
            registry.clock = Duration::from_secs(*second);
            if heard {
                registry.live.get_mut(&KEY).unwrap().heard_at = registry.clock;
            }
            let verdict = watchdog.inspect(&registry);
            for (region, _) in verdict.search {
                let lock = Found::LiveLock(Trouble::new(BlockerKind::Lock, "a lock"));
                let found = if *second <= locked_until { lock } else { Found::Nothing };
                watchdog.searched(region.id, found, registry.clock);
            }
            verdict.silent == [KEY]
        })
    }

    #[test]
    fn scan_that_never_ends_is_retried_with_growing_patience() {
        assert_eq!(given_up_at(false, false, 0, 0), Some(60));
        assert_eq!(given_up_at(false, false, 2, 0), Some(240));
    }

    #[test]
    fn frozen_region_is_retried_unless_a_live_lock_explains_it() {
        assert_eq!(given_up_at(true, true, 0, 0), Some(20));
        assert_eq!(given_up_at(true, true, 0, 600), None);
        assert_eq!(given_up_at(true, true, 0, 90), Some(110));
    }

    #[test]
    fn lock_explains_a_region_however_long_it_waits_for_its_next_search() {
        let (mut registry, mut watchdog) = (Registry::new(1, usize::MAX), Watchdog::new(Timeouts::default()));
        (0..400).for_each(|id| registry.enqueue(placed(id, id)));
        registry.admit();
        for key in Vec::from_iter(registry.live.keys().copied()) {
            registry.finish_scan(key);
        }
        for second in 1..200 {
            registry.clock = Duration::from_secs(second);
            registry.live.values_mut().for_each(|registration| registration.heard_at = registry.clock);
            let verdict = watchdog.inspect(&registry);
            assert_eq!(verdict.silent.len(), 0, "after {second} s");
            for (region, _) in verdict.search {
                let lock = Found::LiveLock(Trouble::new(BlockerKind::Lock, "a lock"));
                watchdog.searched(region.id, lock, registry.clock);
            }
        }
        assert!(watchdog.searches.values().all(|search| search.found.is_lock()) && watchdog.searches.len() == 400);
    }

    #[test]
    fn no_lock_explains_a_region_that_is_not_reported_at_all() {
        assert_eq!(given_up_at(true, false, 0, 600), Some(20));
    }
}
