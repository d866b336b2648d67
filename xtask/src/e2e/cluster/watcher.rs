//! Follows every change to the changefeeds in etcd, as TiCDC's other readers see them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde_json::Value;
use tiderace_common::{KeyChange, KeyValueStore, Revision};
use tokio_util::task::AbortOnDropHandle;

const CHANGEFEEDS: &str = "/tidb/cdc/default/default/changefeed/";
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Watcher {
    seen: Arc<Mutex<Seen>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Seen {
    changefeeds: BTreeMap<String, Changefeed>,
    violation: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Changefeed {
    pub(super) checkpoint: u64,
    pub(super) epoch: u64,
    pub(super) state: String,
    /// Every state but `normal`, every error and every warning that it has had.
    pub(super) troubles: Vec<String>,
}

impl Watcher {
    /// Nothing compacts the suite's etcd, so a broken watch goes on where it was and misses nothing.
    pub(super) fn start(store: impl KeyValueStore + 'static) -> Self {
        let seen = Arc::<Mutex<Seen>>::default();
        let (shared, mut after) = (seen.clone(), Revision(0));
        let task = tokio::spawn(async move {
            loop {
                if let Ok(mut watch) = store.watch(CHANGEFEEDS, after).await {
                    while let Some(changes) = watch.recv().await {
                        after = changes.last().map_or(after, KeyChange::revision);
                        changes.iter().for_each(|change| shared.lock().note(change));
                    }
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        });
        Self { seen, _task: AbortOnDropHandle::new(task) }
    }

    /// Fails if a checkpoint or an epoch has ever fallen, or a changefeed has failed.
    pub(super) fn check(&self) -> Result<()> {
        self.seen.lock().violation.as_ref().map_or(Ok(()), |violation| bail!("{violation}"))
    }

    pub(super) fn changefeed(&self, name: &str) -> Changefeed {
        self.seen.lock().changefeeds.get(name).cloned().unwrap_or_default()
    }
}

impl Seen {
    fn note(&mut self, change: &KeyChange) {
        if let Err(error) = self.apply(change) {
            self.violation.get_or_insert(format!("{} at revision {}: {error:#}", change.key(), change.revision()));
        }
    }

    fn apply(&mut self, change: &KeyChange) -> Result<()> {
        let KeyChange::Put(entry) = change else { bail!("it was deleted") };
        let (kind, name) = entry.key[CHANGEFEEDS.len()..].split_once('/').context("the key is not TiCDC's")?;
        let (feed, json) =
            (self.changefeeds.entry(name.to_owned()).or_default(), serde_json::from_slice::<Value>(&entry.value)?);
        let raise = |known: &mut u64, field: &str| {
            let number = json[field].as_u64().with_context(|| format!("{field} is not a number"))?;
            ensure!(number >= *known, "{field} fell from {known} to {number}");
            *known = number;
            Ok(())
        };
        if kind == "status" {
            return raise(&mut feed.checkpoint, "checkpoint-ts");
        }
        feed.state = json["state"].as_str().context("there is no state")?.to_owned();
        let trouble = format!("{}, error {}, warning {}", feed.state, json["error"], json["warning"]);
        ensure!(feed.state != "failed", "{trouble}");
        if feed.state != "normal" || !json["error"].is_null() || !json["warning"].is_null() {
            feed.troubles.push(trouble);
        }
        raise(&mut feed.epoch, "epoch")
    }
}

#[cfg(test)]
mod tests {
    use tiderace_common::Entry;

    use super::*;

    fn seen(documents: &[(&str, &'static str)]) -> Seen {
        let mut seen = Seen::default();
        for &(kind, json) in documents {
            let (key, at) = (format!("{CHANGEFEEDS}{kind}/a"), Revision(1));
            seen.note(&KeyChange::Put(Entry::new(key, json.into(), at, at, None)));
        }
        seen
    }

    #[test]
    fn a_fall_is_remembered_after_the_checkpoint_has_risen_again() {
        let [low, high] = [("status", r#"{"checkpoint-ts":1}"#), ("status", r#"{"checkpoint-ts":2}"#)];
        assert_eq!(seen(&[low, low, high]).violation, None);
        assert!(seen(&[high, low, high]).violation.unwrap().contains("fell from 2 to 1"));
    }

    #[test]
    fn a_passing_warning_is_remembered() {
        let [well, ill] = [("info", r#"{"state":"normal","epoch":1}"#), ("info", r#"{"state":"warning","epoch":1}"#)];
        assert_eq!(seen(&[well, ill, well]).changefeeds["a"].troubles.len(), 1);
    }
}
