//! What the upstream has done to a table with a key while that was read.
//!
//! The upstream is read at one ts, and each range of the downstream later. So every row that was written in between
//! differs, and in a large and busy table those are more than can be watched as suspects. They are told apart in one
//! pass over the changes, which are sorted like the rows.

use std::ops::Range;
use std::path::Path;

use tiderace_common::{ChangeSource, Result, Ts};
use tokio::time::Instant;

use super::compare::{SORT_MEMORY, Subject};
use super::feed::Feed;
use super::sorter::{Entry, Sorted, Sorter};
use super::suspects::{State, Suspect};

pub(super) struct Interim {
    /// Made by [`versions`].
    versions: Sorted,
    until: Ts,
}

impl Interim {
    /// Takes the changes above `span.start`, up to and with `span.end`.
    pub(super) async fn read(
        source: &dyn ChangeSource,
        subject: &Subject,
        span: Range<Ts>,
        deadline: Instant,
        temp_dir: &Path,
    ) -> Result<Self> {
        let tables: Vec<_> = subject.schema().physical_ids().iter().map(|table| (*table, span.start)).collect();
        let (mut feed, mut sorter) = (Feed::open(source, &tables).await?, Sorter::new(temp_dir, SORT_MEMORY));
        for awaited in 0..tables.len() {
            while let Some(changes) = feed.changes((awaited, subject.schema()), span.end, deadline).await? {
                let is_inside = |ts| span.start < ts && ts <= span.end;
                for (_, change) in changes.iter().filter(|(_, change)| is_inside(change.commit_ts)) {
                    for version in versions(change.commit_ts, subject.entries(change)?) {
                        sorter.push(version).await?;
                    }
                }
            }
        }
        Ok(Self { versions: sorter.finish()?, until: span.end })
    }

    /// The suspect as of the end, unless the downstream has shown one of its versions. Keys have to come in order.
    pub(super) fn update(&mut self, key: &[u8], suspect: Suspect) -> Result<Option<Suspect>> {
        self.versions.skip_to(key)?;
        let (mut state, found, mut last) = (suspect.expected(), suspect.found, None);
        let (mut handle, _) = suspect.place;
        while let Some(Entry { digest: commit_ts, handle: row, .. }) = self.versions.next_with(key)? {
            // Only what a whole commit leaves is a version.
            if last.replace(commit_ts) != Some(commit_ts) && state == found {
                return Ok(None);
            }
            state = State::default();
            if let Some((digest, place)) = row.split_first_chunk() {
                state.add(u64::from_le_bytes(*digest));
                handle = place.to_vec();
            }
        }
        let mut updated = Suspect::new(self.until, state, handle, found);
        updated.was_written = last.is_some();
        Ok((state != found).then_some(updated))
    }
}

/// A change as entries that sort by key, then by ts, and then with a row's removal before another's arrival.
///
/// So the ts stands in the digest's place. The handle is empty for a removal, and otherwise starts with the digest.
fn versions(commit_ts: Ts, [before, after]: [Option<Entry>; 2]) -> impl Iterator<Item = Entry> {
    let gone = before.filter(|before| after.as_ref().is_none_or(|after| after.key != before.key));
    let gone = gone.map(|row| (row.key, Vec::new()));
    let new = after.map(|row| (row.key, [&row.digest.to_le_bytes()[..], &row.handle].concat()));
    gone.into_iter().chain(new).map(move |(key, handle)| Entry { key, digest: commit_ts.0, handle })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(key: &str, handle: u8, digest: u64) -> Option<Entry> {
        Some(Entry { key: key.into(), digest, handle: vec![handle] })
    }

    fn state(digest: Option<u64>) -> State {
        let mut state = State::default();
        digest.into_iter().for_each(|digest| state.add(digest));
        state
    }

    /// What becomes of a key that had the digest 1 at first.
    async fn updated(key: &str, found: Option<u64>) -> Option<(State, (Vec<u8>, Ts))> {
        let mut sorter = Sorter::new(&std::env::temp_dir(), SORT_MEMORY);
        for (ts, before, after) in [
            (13, None, row("k", 2, 4)),
            (13, row("k", 1, 3), None),
            (11, row("k", 1, 1), row("k", 1, 2)),
            (12, row("k", 1, 2), row("k", 1, 3)),
            (11, row("k", 1, 1), row("k", 1, 2)),
            (12, row("a", 1, 1), row("z", 1, 5)),
        ] {
            for version in versions(Ts(ts), [before, after]) {
                sorter.push(version).await.unwrap();
            }
        }
        let mut interim = Interim { versions: sorter.finish().unwrap(), until: Ts(20) };
        let suspect = Suspect::new(Ts(10), state(Some(1)), vec![1], state(found));
        let updated = interim.update(key.as_bytes(), suspect).unwrap()?;
        assert_eq!(updated.is_left_behind(), key != "b");
        Some((updated.expected(), updated.place))
    }

    #[tokio::test]
    async fn row_is_cleared_by_what_a_commit_has_left_and_is_otherwise_brought_up_to_date() {
        for found in 2..=4 {
            assert_eq!(updated("k", Some(found)).await, None);
        }
        for wrong in [None, Some(5)] {
            assert_eq!(updated("k", wrong).await, Some((state(Some(4)), (vec![2], Ts(20)))));
        }
        assert_eq!(updated("a", None).await, None);
        assert_eq!(updated("a", Some(5)).await.unwrap().0, state(None));
        assert_eq!(updated("b", None).await, Some((state(Some(1)), (vec![1], Ts(20)))));
    }
}
