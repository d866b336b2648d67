//! Follows the suspects' upstream versions on the change feed.

use tiderace_common::{ChangeSource, RawChange, Result, Ts};
use tokio::time::Instant;

use super::feed::Feed;
use super::settle::Group;
use super::verifier::Setback;

/// Once the changes to suspects take so many bytes, a table that has more is compared anew.
const REMEMBERED_BYTES: usize = 80 << 20;
/// What one takes beside its keys.
const CHANGE_BYTES: usize = 128;

pub(super) struct Watch {
    feed: Feed,
    /// By subscription id, the index of its group.
    owners: Vec<usize>,
    remembered: usize,
}

impl Watch {
    /// `groups` have to keep their indexes.
    pub(super) async fn start(source: &dyn ChangeSource, groups: &[Group]) -> Result<Self> {
        let (mut owners, mut tables) = (Vec::new(), Vec::new());
        for (index, group) in groups.iter().enumerate() {
            let Some(since) = group.suspects.since() else { continue };
            tables.extend(group.subject.schema().physical_ids().iter().map(|table| (*table, since)));
            owners.resize(tables.len(), index);
        }
        Ok(Self { feed: Feed::open(source, &tables).await?, owners, remembered: 0 })
    }

    /// Gives the open groups every change up to `ts`.
    pub(super) async fn advance(&mut self, groups: &mut [Group], ts: Ts, deadline: Instant) -> Result<()> {
        for awaited in 0..self.owners.len() {
            let owner = self.owners[awaited];
            while groups[owner].is_open() {
                let table = groups[owner].subject.schema();
                let Some(changes) = self.feed.changes((awaited, table), ts, deadline).await? else { break };
                for (id, change) in changes {
                    if let Some(&index) = self.owners.get(id.0 as usize).filter(|index| groups[**index].is_open()) {
                        self.note(&mut groups[index], &change);
                    }
                }
            }
        }
        groups.iter_mut().for_each(|group| group.suspects.resolve(ts));
        Ok(())
    }

    fn note(&mut self, group: &mut Group, change: &RawChange) {
        let [before, after] = match group.subject.entries(change) {
            Ok(entries) => entries,
            Err(error) => return group.give_up(Setback::Unreadable(error)),
        };
        let key = before.iter().chain(&after).map(|entry| entry.key.len()).max().unwrap_or(0);
        match group.suspects.changed(change.commit_ts, before, after) {
            0 => {}
            _ if self.remembered >= REMEMBERED_BYTES => group.give_up(Setback::Restless),
            rows => self.remembered += rows * (CHANGE_BYTES + key + change.key.len()),
        }
    }
}
