//! The topics that a sink writes to: finding and creating them, and what they can take.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rustc_hash::FxHashMap;
use tiderace_common::{ChangefeedId, Error, Result};
use tokio::time::{Instant, sleep};

use super::admin::Admin;
use super::config::{KafkaConfig, Producing};
use super::invalid;
use super::producer::{Health, Producer, Receipt};
use super::queue::Queue;
use crate::codec::Message;

/// The partitions of a new topic, if neither the sink URI nor the default topic says.
const DEFAULT_PARTITIONS: u32 = 3;
/// Just below a broker's default `message.max.bytes`.
const LARGEST_BATCH: usize = 1_000_000;
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A refused login is noticed after this, not after the whole `dial-timeout`.
const PROBE_STEP: Duration = Duration::from_millis(500);

/// A topic as it was when the sink first used it. More partitions later would move keys under way.
pub(super) struct Topic {
    pub(super) name: String,
    pub(super) partitions: u32,
    /// Its `max.message.bytes`, unless the user may not read that.
    pub(super) limit: Option<usize>,
    /// A message of this size on the wire is certain to be taken.
    pub(super) safe_size: usize,
    producer: Arc<Producer>,
    /// One for each partition.
    queues: Vec<Arc<Queue>>,
}

impl Topic {
    /// Queues a copy of `message`.
    pub(super) fn send(&self, partition: u32, message: &Message, receipt: &Arc<Receipt>) -> Result<()> {
        self.queues[partition as usize].push(&self.producer, message, receipt)
    }
}

pub(super) struct Topics {
    config: Arc<KafkaConfig>,
    client: ClientConfig,
    health: Arc<Health>,
    /// The one with the largest batches. It also fetches metadata.
    main: Weak<Producer>,
    /// By the size of their batches, which librdkafka cannot set by topic.
    producers: Mutex<FxHashMap<usize, Arc<Producer>>>,
    known: Mutex<FxHashMap<String, Arc<Topic>>>,
    /// Held while topics are looked up, so that each is created once.
    admin: tokio::sync::Mutex<Option<Admin>>,
}

impl Topics {
    /// Connects, and finds or creates the default topic.
    pub(super) async fn open(config: Arc<KafkaConfig>, changefeed: &ChangefeedId, health: Arc<Health>) -> Result<Self> {
        let client = config.connection.client_config(changefeed);
        let largest = batch_size(&config.producing, LARGEST_BATCH);
        let main = Arc::new(Producer::new(client.clone(), &config.producing, largest, health.clone())?);
        let (default, deadline) = (config.dispatch.default_topic(), Instant::now() + config.connection.dial_timeout);
        let mut step = PROBE_STEP;
        while let Err(error) = main.metadata(Some(default), step).await {
            step = (step * 2).min(deadline.saturating_duration_since(Instant::now()));
            if health.is_refused() || step.is_zero() {
                return Err(error);
            }
        }
        let producers = Mutex::new([(largest, main.clone())].into_iter().collect());
        let (main, (known, admin)) = (Arc::downgrade(&main), Default::default());
        let topics = Self { config: config.clone(), client, health, main, producers, known, admin };
        topics.learn(&[default], config.connection.dial_timeout + config.connection.read_timeout).await?;
        Ok(topics)
    }

    pub(super) async fn get(&self, name: &str) -> Result<Arc<Topic>> {
        if let Some(topic) = self.cached(name) {
            return Ok(topic);
        }
        self.prepare(&[name]).await?;
        self.cached(name).ok_or_else(|| Error::unavailable(format_args!("the topic {name} has gone")))
    }

    /// Finds or creates many topics with few requests.
    pub(super) async fn prepare(&self, names: &[&str]) -> Result<()> {
        self.learn(names, self.config.producing.delivery_timeout).await
    }

    /// For a topic whose last table has gone.
    pub(super) fn forget(&self, name: &str) {
        if name != self.config.dispatch.default_topic() {
            self.known.lock().remove(name);
        }
    }

    /// Nothing reads an admin client's events, so it is not kept while it is idle.
    pub(super) async fn rest(&self) {
        if let Some(admin) = self.admin.try_lock().ok().and_then(|mut admin| admin.take()) {
            drop(tokio::task::spawn_blocking(|| drop(admin)).await);
        }
    }

    /// Ending a client blocks while its threads end.
    pub(super) async fn close(&self) {
        self.known.lock().clear();
        let producers = std::mem::take(&mut *self.producers.lock());
        producers.values().for_each(|producer| producer.purge());
        drop(tokio::join!(tokio::task::spawn_blocking(|| drop(producers)), self.rest()));
    }

    fn cached(&self, name: &str) -> Option<Arc<Topic>> {
        self.known.lock().get(name).cloned()
    }

    /// A new topic takes a moment to reach every broker, so that is waited for like an outage.
    async fn learn(&self, names: &[&str], patience: Duration) -> Result<()> {
        if names.iter().all(|name| self.cached(name).is_some()) {
            return Ok(());
        }
        let mut admin = self.admin.lock().await;
        let (deadline, mut pause) = (Instant::now() + patience, RETRY_PAUSE);
        loop {
            self.health.check()?;
            let missing: Vec<_> = names.iter().copied().filter(|name| self.cached(name).is_none()).collect();
            if missing.is_empty() {
                return Ok(());
            }
            let admin = match &mut *admin {
                Some(admin) => admin,
                none => none.insert(Admin::new(&self.client, self.config.connection.read_timeout)?),
            };
            match self.look_up(&missing, admin).await {
                Ok(()) => {}
                Err(error) if error.is_retryable() && Instant::now() + pause < deadline => sleep(pause).await,
                Err(error) => return Err(self.health.fail(error)),
            }
            pause = LONGEST_RETRY_PAUSE.min(pause * 2);
        }
    }

    async fn look_up(&self, names: &[&str], admin: &Admin) -> Result<()> {
        let only = if let [name] = names { Some(*name) } else { None };
        let main = self.main.upgrade().ok_or_else(|| Error::unavailable("the sink is closed"))?;
        let metadata = main.metadata(only, self.config.connection.read_timeout).await?;
        let (mut found, mut counts, mut absent) = (Vec::new(), Vec::new(), Vec::new());
        for &name in names {
            match metadata.partitions.get(name) {
                None | Some(Err(Code::UnknownTopicOrPartition)) => absent.push(name),
                Some(Ok(partitions @ 1..)) => {
                    found.push(name);
                    counts.push(*partitions);
                }
                Some(Err(code @ (Code::TopicAuthorizationFailed | Code::InvalidTopic))) => {
                    return Err(invalid(format_args!("cannot use the topic {name}: {code}")));
                }
                Some(_) => return Err(Error::unavailable(format_args!("the topic {name} has no leader yet"))),
            }
        }
        let limits = admin.size_limits(&found).await?;
        for ((name, partitions), limit) in found.into_iter().zip(counts).zip(limits) {
            let topic = self.topic(name, partitions, limit)?;
            self.known.lock().insert(name.to_owned(), Arc::new(topic));
        }
        let Some(first) = absent.first() else { return Ok(()) };
        let options = self.config.new_topics;
        if !options.are_created {
            return Err(invalid(format_args!("the topic {first} does not exist, and auto-create-topic is false")));
        }
        if let Some(broker) = metadata.broker.filter(|_| self.config.producing.acks == -1) {
            admin.check_replicas(broker, options.replicas).await?;
        }
        let like_default = || self.cached(self.config.dispatch.default_topic()).map(|topic| topic.partitions);
        let partitions = options.partitions.or_else(like_default).unwrap_or(DEFAULT_PARTITIONS);
        admin.create(&absent, partitions, options.replicas).await?;
        Err(Error::unavailable(format_args!("the new topic {first} has not reached the brokers")))
    }

    fn topic(&self, name: &str, mut partitions: u32, limit: Option<usize>) -> Result<Topic> {
        if let Some(wanted) = self.config.new_topics.partitions.filter(|_| name == self.config.dispatch.default_topic())
        {
            if wanted > partitions {
                return Err(invalid(format_args!("partition-num is {wanted}, but the topic {name} has {partitions}")));
            }
            partitions = wanted;
        }
        let options = &self.config.producing;
        let safe_size = match limit {
            // Compressing can make a batch a little larger.
            Some(limit) if options.compression.is_some() => limit.saturating_sub(limit / 32 + 64),
            Some(limit) => limit,
            None => {
                tracing::warn!(topic = name, "may not read max.message.bytes; going by max-message-bytes");
                options.batch_bytes.min(LARGEST_BATCH)
            }
        };
        let batch_bytes = batch_size(options, safe_size);
        let producer = match self.producers.lock().entry(batch_bytes) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let producer = Producer::new(self.client.clone(), options, batch_bytes, self.health.clone())?;
                new.insert(Arc::new(producer)).clone()
            }
        };
        let shared_name = Arc::<str>::from(name);
        let queues = (0..partitions).map(|partition| Queue::new(shared_name.clone(), partition)).collect();
        Ok(Topic { name: name.to_owned(), partitions, limit, safe_size, producer, queues })
    }
}

/// Rounded down to a power of two for a topic that takes less than most, so that few producers serve all topics.
fn batch_size(options: &Producing, safe_size: usize) -> usize {
    let usual = options.batch_bytes.min(LARGEST_BATCH);
    if safe_size >= usual { usual } else { 1 << safe_size.max(1).ilog2() }
}
