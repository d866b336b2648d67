//! The keys of one table on which the sides disagreed, and what each side has shown for them since.

use std::collections::BTreeMap;

use tiderace_common::Ts;

use super::FindingKind;
use super::sorter::Entry;

/// The rows that one side has under one key. There are several only without a unique key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct State {
    pub(super) rows: u64,
    sum: u64,
}

pub(super) struct Suspect {
    /// When the upstream was first read.
    since: Ts,
    /// What the upstream has held from then on, oldest first. Never empty.
    versions: Vec<State>,
    /// Where and when its latest row can be read.
    pub(super) place: (Vec<u8>, Ts),
    /// What the downstream held when it was last read.
    pub(super) found: State,
    /// Whether that has ever changed.
    has_moved: bool,
    /// Whether the upstream had changed it before the first of `versions`, while it was read.
    pub(super) was_written: bool,
}

#[derive(Default)]
pub(super) struct Suspects {
    pub(super) by_key: BTreeMap<Vec<u8>, Suspect>,
    /// The feed delivers in no order and may repeat itself, so changes wait here until they are resolved.
    unresolved: BTreeMap<(Ts, Entry), i8>,
    resolved: Ts,
}

impl State {
    pub(super) fn add(&mut self, digest: u64) {
        (self.rows, self.sum) = (self.rows + 1, self.sum.wrapping_add(digest));
    }

    fn remove(&mut self, digest: u64) {
        (self.rows, self.sum) = (self.rows.saturating_sub(1), self.sum.wrapping_sub(digest));
    }
}

impl Suspect {
    pub(super) fn new(at: Ts, expected: State, handle: Vec<u8>, found: State) -> Self {
        Self { since: at, versions: vec![expected], place: (handle, at), found, has_moved: false, was_written: false }
    }

    /// What the upstream holds now.
    pub(super) fn expected(&self) -> State {
        self.versions.last().copied().unwrap_or_default()
    }

    /// Whether the upstream has held `state` since it was first read.
    pub(super) fn accepts(&self, state: State) -> bool {
        self.versions.contains(&state)
    }

    /// Whether the upstream has changed it, and the downstream has not.
    pub(super) fn is_left_behind(&self) -> bool {
        (self.was_written || self.versions.len() > 1) && !self.has_moved
    }

    /// How the sides differ, and in how many rows.
    pub(super) fn difference(&self) -> (FindingKind, u64) {
        match (self.expected().rows, self.found.rows) {
            (expected, found) if expected > found => (FindingKind::Missing, expected - found),
            (expected, found) if expected < found => (FindingKind::Extra, found - expected),
            _ => (FindingKind::Altered, 1),
        }
    }
}

impl Suspects {
    /// From when the upstream's changes are needed.
    pub(super) fn since(&self) -> Option<Ts> {
        self.by_key.values().map(|suspect| suspect.since).min()
    }

    /// Takes a change's rows before and after. Returns how many of them it has to remember.
    pub(super) fn changed(&mut self, commit_ts: Ts, before: Option<Entry>, after: Option<Entry>) -> usize {
        let held = self.unresolved.len();
        if before != after && commit_ts > self.resolved {
            for (entry, sign) in [(before, -1), (after, 1)] {
                let is_news = |entry: &Entry| self.by_key.get(&entry.key).is_some_and(|it| commit_ts > it.since);
                self.unresolved.extend(entry.filter(is_news).map(|entry| ((commit_ts, entry), sign)));
            }
        }
        self.unresolved.len() - held
    }

    /// Every change up to `ts` has been given.
    pub(super) fn resolve(&mut self, ts: Ts) {
        self.resolved = self.resolved.max(ts);
        let due: Vec<_> = self.unresolved.extract_if(.., |(commit_ts, _), _| *commit_ts <= ts).collect();
        // Only what a whole commit leaves is a version.
        for changes in due.chunk_by(|((one_ts, one), _), ((next_ts, next), _)| one_ts == next_ts && one.key == next.key)
        {
            let Some(suspect) = self.by_key.get_mut(&changes[0].0.1.key) else { continue };
            let mut state = suspect.expected();
            for ((commit_ts, entry), _) in changes.iter().filter(|(_, sign)| *sign > 0) {
                state.add(entry.digest);
                suspect.place = (entry.handle.clone(), *commit_ts);
            }
            changes.iter().filter(|(_, sign)| *sign < 0).for_each(|((_, entry), _)| state.remove(entry.digest));
            suspect.versions.push(state);
        }
    }

    /// Takes what the downstream holds now; a key that is absent has no row. Returns whether anything has changed.
    pub(super) fn observe(&mut self, found: &BTreeMap<Vec<u8>, State>) -> bool {
        let mut has_moved = false;
        for (key, suspect) in &mut self.by_key {
            let state = found.get(key).copied().unwrap_or_default();
            if std::mem::replace(&mut suspect.found, state) != state {
                (suspect.has_moved, has_moved) = (true, true);
            }
        }
        has_moved
    }

    /// Drops those that the downstream has right. Returns whether it got there by catching up on any.
    pub(super) fn clear(&mut self) -> bool {
        let cleared = self.by_key.extract_if(.., |_, suspect| suspect.accepts(suspect.found));
        cleared.filter(|(_, suspect)| suspect.has_moved).count() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(digests: &[u64]) -> State {
        let mut state = State::default();
        digests.iter().for_each(|digest| state.add(*digest));
        state
    }

    fn row(handle: u8, digest: u64) -> Option<Entry> {
        Some(Entry { key: b"k".into(), digest, handle: vec![handle] })
    }

    /// One suspect, first read at 10.
    fn suspect(expected: &[u64], found: &[u64]) -> Suspects {
        let suspect = Suspect::new(Ts(10), state(expected), vec![1], state(found));
        Suspects { by_key: [(b"k".into(), suspect)].into(), ..Suspects::default() }
    }

    fn clears(suspects: &mut Suspects, found: &[u64]) -> bool {
        suspects.observe(&[(b"k".into(), state(found))].into());
        suspects.clear();
        suspects.by_key.is_empty()
    }

    #[test]
    fn hot_row_is_cleared_by_any_version_since_it_was_read_and_by_no_older_one() {
        let mut suspects = suspect(&[110], &[108]);
        for ts in [13, 9, 11, 12, 10, 11, 14] {
            suspects.changed(Ts(ts), row(1, 99 + ts), row(1, 100 + ts));
        }
        suspects.resolve(Ts(13));
        assert_eq!(suspects.changed(Ts(12), row(1, 111), row(1, 112)), 0);
        assert_eq!(suspects.by_key[&b"k"[..]].versions, [110, 111, 112, 113].map(|digest| state(&[digest])));
        assert!(suspects.by_key[&b"k"[..]].is_left_behind());
        for wrong in [&[109][..], &[114], &[], &[112, 112]] {
            assert!(!clears(&mut suspects, wrong), "{wrong:?}");
        }
        assert!(clears(&mut suspects, &[112]));
    }

    #[test]
    fn key_that_moves_to_another_row_in_one_commit_is_never_absent() {
        let mut suspects = suspect(&[5], &[]);
        suspects.changed(Ts(11), row(1, 5), None);
        suspects.changed(Ts(11), None, row(2, 6));
        suspects.resolve(Ts(11));
        assert!(!clears(&mut suspects, &[]));
        assert_eq!(suspects.by_key[&b"k"[..]].place, (vec![2], Ts(11)));
        suspects.changed(Ts(12), row(2, 6), None);
        suspects.resolve(Ts(12));
        assert!(clears(&mut suspects, &[]));
    }

    #[test]
    fn identical_rows_are_counted() {
        let mut suspects = suspect(&[5], &[5, 5, 5, 5]);
        suspects.changed(Ts(11), None, row(2, 5));
        suspects.changed(Ts(11), None, row(3, 5));
        suspects.changed(Ts(12), row(3, 5), row(3, 5));
        suspects.resolve(Ts(12));
        assert_eq!(suspects.by_key[&b"k"[..]].difference(), (FindingKind::Extra, 1));
        assert!(!clears(&mut suspects, &[5, 5]));
        assert!(clears(&mut suspects, &[5, 5, 5]));
    }

    #[test]
    fn downstream_that_was_ahead_has_not_caught_up() {
        let mut suspects = suspect(&[5], &[6]);
        suspects.changed(Ts(11), row(1, 5), row(1, 6));
        suspects.resolve(Ts(11));
        assert!(!suspects.observe(&[(b"k".into(), state(&[6]))].into()));
        assert!(!suspects.clear() && suspects.by_key.is_empty());
    }
}
