//! The suite's own view of a broker: topics and their records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication, TopicResult};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::task::spawn_blocking;

use crate::e2e::process::Deadline;

const REQUEST_LIMIT: Duration = Duration::from_secs(2);
const WAIT_LIMIT: Duration = Duration::from_secs(90);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
}

pub(crate) struct Client {
    address: String,
}

impl Client {
    pub(super) fn new(address: String) -> Self {
        Self { address }
    }

    /// The settings of a client that finds a restarted broker at once, and reports no metrics.
    pub(crate) fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("enable.metrics.push", "false");
        config.set("reconnect.backoff.max.ms", "200").set("retry.backoff.max.ms", "200");
        config
    }

    /// Creates topics that are alike, and returns once all their partitions are served.
    pub(crate) async fn create_topics(&self, names: &[&str], partitions: i32, config: &[(&str, &str)]) -> Result<()> {
        let topic =
            |name| NewTopic { config: config.to_vec(), ..NewTopic::new(name, partitions, TopicReplication::Fixed(1)) };
        let topics: Vec<_> = names.iter().map(|&name| topic(name)).collect();
        let admin = self.admin()?;
        all_succeeded(admin.create_topics(&topics, &admin_options()).await?)?;
        let consumer = self.consumer()?;
        let served = names.iter().flat_map(|&name| (0..partitions).map(move |number| (name.to_owned(), number)));
        end_offsets(&consumer, served.collect()).await.map(drop)
    }

    pub(crate) async fn delete_topics(&self, names: &[&str]) -> Result<()> {
        let admin = self.admin()?;
        all_succeeded(admin.delete_topics(names, &admin_options()).await?)
    }

    /// The number of partitions of each topic.
    pub(crate) async fn topics(&self) -> Result<BTreeMap<String, usize>> {
        let request = |consumer: &BaseConsumer| {
            let metadata = consumer.fetch_metadata(None, REQUEST_LIMIT)?;
            Ok(metadata.topics().iter().map(|topic| (topic.name().to_owned(), topic.partitions().len())).collect())
        };
        patiently(&self.consumer()?, request).await
    }

    /// All that `topics` hold now, by topic, partition and offset.
    pub(crate) async fn dump(&self, topics: &[&str]) -> Result<Vec<Record>> {
        self.tail(topics).await?.read().await
    }

    /// Follows the partitions that `topics` have now, from their beginning.
    pub(crate) async fn tail(&self, topics: &[&str]) -> Result<Tail> {
        let (existing, mut next, mut assignment) = (self.topics().await?, BTreeMap::new(), TopicPartitionList::new());
        for &topic in topics {
            let partitions = existing.get(topic).with_context(|| format!("there is no topic {topic}"))?;
            for partition in 0..i32::try_from(*partitions)? {
                assignment.add_partition_offset(topic, partition, Offset::Offset(0))?;
                next.insert((topic.to_owned(), partition), 0);
            }
        }
        let consumer = self.consumer()?;
        consumer.assign(&assignment)?;
        Ok(Tail { consumer, next })
    }

    pub(super) async fn is_served(&self) -> bool {
        let Ok(admin) = self.admin() else { return false };
        let has_broker =
            move || admin.inner().fetch_metadata(None, REQUEST_LIMIT).is_ok_and(|all| !all.brokers().is_empty());
        spawn_blocking(has_broker).await.unwrap_or(false)
    }

    fn admin(&self) -> Result<AdminClient<DefaultClientContext>> {
        Ok(self.config().create()?)
    }

    fn consumer(&self) -> Result<Arc<BaseConsumer>> {
        let mut config = self.config();
        // An assignment needs a group's name, but joins no group. A request waits behind the fetch in progress.
        config.set("group.id", "suite").set("enable.auto.commit", "false").set("fetch.wait.max.ms", "50");
        config.set("auto.offset.reset", "error").set("fetch.error.backoff.ms", "100");
        config.set("fetch.queue.backoff.ms", "10");
        Ok(Arc::new(config.create()?))
    }
}

type Partition = (String, i32);

pub(crate) struct Tail {
    consumer: Arc<BaseConsumer>,
    next: BTreeMap<Partition, i64>,
}

impl Tail {
    /// What has been written since the last call, by topic, partition and offset.
    pub(crate) async fn read(&mut self) -> Result<Vec<Record>> {
        let ends = end_offsets(&self.consumer, self.next.keys().cloned().collect()).await?;
        let (mut records, mut last_error) = (Vec::new(), None);
        let deadline = Deadline::after(WAIT_LIMIT);
        while let Some((behind, _)) = ends.iter().find(|(partition, end)| self.next[*partition] < **end) {
            match self.consumer.poll(Duration::ZERO) {
                Some(Ok(message)) => {
                    let (topic, partition, offset) =
                        (message.topic().to_owned(), message.partition(), message.offset());
                    let expected = self.next.insert((topic.clone(), partition), offset + 1);
                    ensure!(expected == Some(offset), "{topic}/{partition} went from offset {expected:?} to {offset}");
                    let [key, value] = [message.key(), message.payload()].map(|bytes| bytes.map(<[u8]>::to_vec));
                    records.push(Record { topic, partition, offset, key, value });
                }
                other => {
                    // Each lost connection is reported, and mended.
                    last_error = other.and_then(Result::err).or(last_error);
                    deadline.tick(|| format!("the records of {behind:?}; last error: {last_error:?}")).await?;
                }
            }
        }
        records.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        Ok(records)
    }
}

async fn end_offsets(consumer: &Arc<BaseConsumer>, partitions: Vec<Partition>) -> Result<BTreeMap<Partition, i64>> {
    let request = move |consumer: &BaseConsumer| {
        let mut ends = TopicPartitionList::new();
        for (topic, partition) in &partitions {
            ends.add_partition_offset(topic, *partition, Offset::End)?;
        }
        let mut offsets = BTreeMap::new();
        for end in consumer.offsets_for_times(ends, REQUEST_LIMIT)?.elements() {
            end.error()?;
            let Offset::Offset(offset) = end.offset() else { bail!("{} has no end yet", end.topic()) };
            offsets.insert((end.topic().to_owned(), end.partition()), offset);
        }
        Ok(offsets)
    };
    patiently(consumer, request).await
}

/// Repeats a blocking request until it succeeds, since a broker that has just started refuses some.
async fn patiently<T: Send + 'static>(
    consumer: &Arc<BaseConsumer>,
    request: impl Fn(&BaseConsumer) -> Result<T> + Clone + Send + 'static,
) -> Result<T> {
    let deadline = Deadline::after(WAIT_LIMIT);
    loop {
        let (consumer, request) = (consumer.clone(), request.clone());
        match spawn_blocking(move || request(&consumer)).await? {
            Ok(answer) => return Ok(answer),
            Err(error) => deadline.tick(|| format!("Kafka to answer: {error}")).await?,
        }
    }
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(WAIT_LIMIT)).operation_timeout(Some(WAIT_LIMIT))
}

fn all_succeeded(results: Vec<TopicResult>) -> Result<()> {
    results.into_iter().find_map(Result::err).map_or(Ok(()), |(topic, code)| bail!("topic {topic}: {code}"))
}
