//! Following the store's keys, and making many independent changes in few commits.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use tiderace_common::{
    Condition, Entry, Error, KeyChange, KeyValueStore, LeaseId, MAX_COMMIT_SIZE, Result, Revision, Write,
};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::format::check;
use super::keys::Keys;

/// Between two attempts at a call to the store.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(200);
pub(super) const UPDATES_DEPTH: usize = 64;
/// Well below the 1.5 MiB that etcd takes by default.
const COMMIT_BYTES: usize = 512 << 10;

/// What an entry holds.
#[derive(Clone)]
pub(super) struct Stored<T> {
    pub value: T,
    pub created: Revision,
    pub modified: Revision,
    pub lease: Option<LeaseId>,
}

/// The changes that lead to a revision.
pub(super) type Update = (Revision, Vec<KeyChange>);

/// Writes that are made together, if the conditions hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Step {
    pub conditions: Vec<Condition>,
    pub writes: Vec<Write>,
}

impl<T> Stored<T> {
    pub(super) fn new(entry: &Entry, value: T) -> Self {
        Self { value, created: entry.created, modified: entry.modified, lease: entry.lease }
    }
}

impl Step {
    pub(super) fn when(mut self, condition: Condition) -> Self {
        self.conditions.push(condition);
        self
    }

    pub(super) fn put(mut self, key: String, value: &impl Serialize, lease: Option<LeaseId>) -> Self {
        // Only a map whose keys are not text can fail, and none is stored.
        self.writes.push(Write::Put(key, Bytes::from(serde_json::to_vec(value).unwrap_or_default()), lease));
        self
    }

    pub(super) fn delete(mut self, key: String) -> Self {
        self.writes.push(Write::Delete(key));
        self
    }

    pub(super) async fn commit(self, store: &dyn KeyValueStore) -> Result<Option<Revision>> {
        store.commit(self.conditions, self.writes).await
    }

    fn bytes(&self) -> usize {
        self.writes.iter().map(|write| if let Write::Put(_, value, _) = write { value.len() } else { 0 }).sum()
    }
}

/// Commits each step whose own conditions hold, if `guard` does, and returns the outcome of each.
pub(super) async fn commit_each(
    store: &dyn KeyValueStore,
    guard: Option<&Condition>,
    steps: &[Step],
) -> Vec<Result<Option<Revision>>> {
    let (mut outcomes, mut groups) = (Vec::with_capacity(steps.len()), vec![steps]);
    while let Some(group) = groups.pop().filter(|group| !group.is_empty()) {
        let total = |size: fn(&Step) -> usize| group.iter().map(size).sum::<usize>();
        let fits = total(|step| step.conditions.len().max(step.writes.len())) < MAX_COMMIT_SIZE
            && total(Step::bytes) <= COMMIT_BYTES;
        if fits || group.len() == 1 {
            let conditions = group.iter().flat_map(|step| &step.conditions).chain(guard).cloned().collect();
            let writes = group.iter().flat_map(|step| &step.writes).cloned().collect();
            match store.commit(conditions, writes).await {
                // The rest would each wait for the same outage.
                Err(error) if error.is_retryable() => {
                    outcomes.resize(steps.len(), Err(error));
                    break;
                }
                outcome if group.len() == 1 || matches!(outcome, Ok(Some(_))) => {
                    outcomes.extend(group.iter().map(|_| outcome.clone()));
                    continue;
                }
                // One of them has spoilt it for the others.
                _ => {}
            }
        }
        let (first, second) = group.split_at(group.len() / 2);
        groups.extend([second, first]);
    }
    outcomes
}

/// Sends the keys that begin with `prefix`, and then their changes. After an outage it sends the difference.
///
/// It ends only at a value in a newer format, which it does not send.
pub(super) async fn follow(
    store: &dyn KeyValueStore,
    keys: &Keys,
    prefix: &str,
    updates: &mpsc::Sender<Update>,
) -> Error {
    let mut known = BTreeMap::new();
    loop {
        match follow_once(store, keys, prefix, &mut known, updates).await {
            Ok(refusal) => return refusal,
            Err(error) => tracing::debug!(prefix, %error, "cannot follow etcd"),
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// Returns the refusal of a newer value, and fails if the store does.
async fn follow_once(
    store: &dyn KeyValueStore,
    keys: &Keys,
    prefix: &str,
    known: &mut BTreeMap<String, Revision>,
    updates: &mpsc::Sender<Update>,
) -> Result<Error> {
    let (mut revision, entries) = store.list(prefix).await?;
    if let Err(refusal) = check(keys, &entries) {
        return Ok(refusal);
    }
    let mut before = std::mem::replace(known, entries.iter().map(|it| (it.key.clone(), it.modified)).collect());
    let put = entries.into_iter().filter(|entry| before.remove(&entry.key) != Some(entry.modified));
    let mut changes: Vec<_> = put.map(KeyChange::Put).collect();
    changes.extend(before.into_keys().map(|key| KeyChange::Deleted(key, revision)));
    updates.send((revision, changes)).await.map_err(Error::unavailable)?;

    let mut watch = store.watch(prefix, revision).await?;
    while let Some(changes) = watch.recv().await {
        let put =
            changes.iter().filter_map(|change| if let KeyChange::Put(entry) = change { Some(entry) } else { None });
        if let Err(refusal) = check(keys, put) {
            return Ok(refusal);
        }
        for change in &changes {
            revision = change.revision();
            match change {
                KeyChange::Put(entry) => known.insert(entry.key.clone(), revision),
                KeyChange::Deleted(key, _) => known.remove(key),
            };
        }
        updates.send((revision, changes)).await.map_err(Error::unavailable)?;
    }
    Err(Error::unavailable("the watch has broken"))
}

#[cfg(test)]
mod tests {
    use tiderace_common::MemoryKeyValue;

    use super::*;

    #[tokio::test]
    async fn step_that_cannot_be_made_spoils_no_other() {
        let store = MemoryKeyValue::default();
        let step = |nth: usize| match Step::default().put(format!("key{nth}"), &nth, (nth == 7).then_some(LeaseId(9))) {
            step if nth == 250 => step.when(Condition::Created("absent".into(), Revision(1))),
            step => step,
        };
        let outcomes = commit_each(&store, None, &(0..300).map(step).collect::<Vec<_>>()).await;
        let failed: Vec<_> = (0..300).filter(|nth| !matches!(outcomes[*nth], Ok(Some(_)))).collect();
        let (revision, entries) = store.list("key").await.unwrap();
        assert_eq!((failed, entries.len()), (vec![7, 250], 298));
        assert!(revision < Revision(20), "{revision} commits");
    }
}
