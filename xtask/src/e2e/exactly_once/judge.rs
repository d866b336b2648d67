//! librdkafka's `read_committed` consumer, and what it has to have seen.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::source::{Change, History, Key};
use crate::e2e::kafka::client::Client;

/// More timestamps than the DDL before a snapshot takes.
const SNAPSHOT_DDLS: u64 = 10;
const REQUEST_LIMIT: Duration = Duration::from_secs(10);

/// Follows the first `partitions` of `topic` from their beginning.
pub(crate) fn committed_consumer(mut config: ClientConfig, topic: &str, partitions: i32) -> Result<BaseConsumer> {
    let mut assignment = TopicPartitionList::new();
    config.set("isolation.level", "read_committed").set("group.id", "judge").set("enable.auto.commit", "false");
    config.set("fetch.wait.max.ms", "100").set("fetch.error.backoff.ms", "100").set("fetch.queue.backoff.ms", "10");
    let consumer: BaseConsumer = config.set("auto.offset.reset", "error").create()?;
    for partition in 0..partitions {
        assignment.add_partition_offset(topic, partition, Offset::Offset(0))?;
    }
    consumer.assign(&assignment)?;
    Ok(consumer)
}

/// Whether the broker says that no transaction is open in `topic`.
pub(super) async fn is_settled(client: &Client, topic: &str, partitions: i32) -> bool {
    let (mut config, topic) = (client.config(), topic.to_owned());
    let ask = move || {
        let [stable, all] = ["read_committed", "read_uncommitted"].map(|level| {
            let consumer: BaseConsumer = config.set("isolation.level", level).create().ok()?;
            let end = |partition| Some(consumer.fetch_watermarks(&topic, partition, REQUEST_LIMIT).ok()?.1);
            (0..partitions).map(end).collect::<Option<Vec<_>>>()
        });
        stable.is_some() && stable == all
    };
    spawn_blocking(ask).await.unwrap_or(false)
}

/// Whether a consumer's first record of `topic` has an offset above 0.
pub(super) async fn has_lost_its_first_record(client: &Client, topic: &str) -> bool {
    let Ok(consumer) = committed_consumer(client.config(), topic, 1) else { return false };
    let ask = move || consumer.poll(REQUEST_LIMIT).is_some_and(|first| first.is_ok_and(|first| first.offset() > 0));
    spawn_blocking(ask).await.unwrap_or(false)
}

/// Reads canal-json with the extension.
pub(super) struct Judge {
    consumer: BaseConsumer,
    changes: BTreeMap<Key, Vec<Change>>,
    /// The commit ts and the text of each.
    ddls: Vec<(u64, String)>,
    /// By partition.
    watermarks: Vec<u64>,
    homes: BTreeMap<Key, i32>,
    /// The first message of each commit ts that came after a watermark which covers it.
    late: BTreeMap<u64, String>,
}

impl Judge {
    pub(super) fn new(client: &Client, topic: &str, partitions: i32) -> Result<Self> {
        let (consumer, watermarks) =
            (committed_consumer(client.config(), topic, partitions)?, vec![0; partitions as usize]);
        let (changes, ddls, homes, late) = Default::default();
        Ok(Self { consumer, changes, ddls, watermarks, homes, late })
    }

    /// Takes in what has arrived.
    pub(super) fn read(&mut self) -> Result<()> {
        while let Some(polled) = self.consumer.poll(Duration::ZERO) {
            // Each lost connection is reported, and mended.
            let Ok(record) = polled else { continue };
            let (message, partition) =
                (serde_json::from_slice::<Value>(record.payload().unwrap_or_default())?, record.partition());
            let (watermark, text) =
                (&mut self.watermarks[partition as usize], |it: &Value| it.as_str().map(str::to_owned));
            if let Some(ts) = message["_tidb"]["watermarkTs"].as_u64() {
                ensure!(ts >= *watermark, "the watermark of partition {partition} fell from {watermark} to {ts}");
                *watermark = ts;
                continue;
            }
            let malformed = || format!("cannot read {message}");
            let commit_ts = message["_tidb"]["commitTs"].as_u64().with_context(malformed)?;
            if commit_ts <= *watermark {
                self.late.entry(commit_ts).or_insert_with(|| format!("after the watermark {watermark} came {message}"));
            }
            if message["isDdl"] == true {
                self.ddls.push((commit_ts, text(&message["sql"]).with_context(malformed)?));
                continue;
            }
            let row = &message["data"][0];
            let [table, id, kind, note] = [&message["table"], &row["id"], &message["type"], &row["note"]].map(text);
            let (Some(table), Some(id), Some(kind), Some(note)) = (table, id, kind, note) else { bail!(malformed()) };
            let key = (table, id.parse()?);
            ensure!(*self.homes.entry(key.clone()).or_insert(partition) == partition, "{key:?} is in two partitions");
            self.changes.entry(key).or_default().push(Change { commit_ts, kind, note });
        }
        Ok(())
    }

    /// The lowest of all partitions.
    pub(super) fn watermark(&self) -> u64 {
        self.watermarks.iter().copied().min().unwrap_or(0)
    }

    /// The changes that have arrived with this commit ts.
    pub(super) fn count_at(&self, commit_ts: u64) -> usize {
        self.changes.values().flatten().filter(|change| change.commit_ts == commit_ts).count()
    }

    /// Requires exactly `expected`, in each key's order, and returns the number of its changes.
    pub(super) fn verdict(&self, expected: &History, copies: &[(&str, u64)]) -> Result<usize> {
        for key in expected.changes.keys().chain(self.changes.keys()) {
            let [found, expected] = [&self.changes, &expected.changes].map(|all| all.get(key).map_or(&[][..], |it| it));
            let Some(at) = (0..found.len().max(expected.len())).find(|at| found.get(*at) != expected.get(*at)) else {
                continue;
            };
            match found.get(at) {
                Some(change) if found[..at].contains(change) => bail!("{key:?} is repeated: {change:?}"),
                other => bail!("change {at} of {key:?} is {other:?} in place of {:?}", expected.get(at)),
            }
        }
        let mut ddls = BTreeSet::new();
        for ddl in &self.ddls {
            ensure!(ddls.insert(ddl), "a DDL is repeated: {ddl:?}");
        }
        for ts in &expected.ddls {
            ensure!(ddls.iter().any(|(found, _)| found == ts), "the DDL at {ts} is missing");
        }
        // A snapshot is taken at the checkpoint, and its definitions lie just below that.
        let is_copied = |ts: u64| copies.iter().any(|(_, copy)| (ts..ts + SNAPSHOT_DDLS).contains(copy));
        if let Some((_, late)) = self.late.iter().find(|(ts, _)| !is_copied(**ts)) {
            bail!("{late}");
        }
        Ok(self.changes.values().map(Vec::len).sum())
    }
}
