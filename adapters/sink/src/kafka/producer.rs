//! librdkafka's producer, and waiting for its acknowledgements.
//!
//! What a partition holds of an idempotent producer's messages is always a prefix of them: none times out on its own,
//! a refusal stops all that follow, and the first failure ends the sink.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::MetadataTopic;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message as _};
use rustc_hash::FxHashMap;
use tiderace_common::{ChangefeedId, Error, Result};
use tokio::sync::{oneshot, watch};

use super::config::Producing;
use super::invalid;

/// The largest message that librdkafka can be told to take.
const LARGEST_MESSAGE: &str = "1000000000";
/// How long librdkafka waits for more messages before it sends a batch.
pub(super) const LINGER: Duration = Duration::from_millis(2);

/// What the clients of one sink have heard from the brokers.
pub(super) struct Health {
    changefeed: ChangefeedId,
    failure: watch::Sender<Option<Error>>,
    /// The latest trouble with a connection, and whether a broker or its certificate was the one to refuse.
    trouble: Mutex<Option<(String, bool)>>,
}

impl Health {
    pub(super) fn new(changefeed: ChangefeedId) -> Self {
        Self { changefeed, failure: watch::Sender::default(), trouble: Mutex::default() }
    }

    /// Ends the sink. Returns its first failure.
    pub(super) fn fail(&self, error: Error) -> Error {
        self.failure.send_if_modified(|failure| failure.is_none() && failure.replace(error.clone()).is_none());
        self.check().err().unwrap_or(error)
    }

    pub(super) fn check(&self) -> Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    fn note(&self, trouble: &str, is_refusal: bool) {
        tracing::warn!(changefeed = %self.changefeed, "Kafka: {trouble}");
        *self.trouble.lock() = Some((trouble.to_owned(), is_refusal));
    }

    pub(super) fn is_refused(&self) -> bool {
        self.trouble.lock().as_ref().is_some_and(|(_, is_refusal)| *is_refusal)
    }

    /// An error that can pass, with what is known of its cause.
    pub(super) fn unavailable(&self, what: impl std::fmt::Display) -> Error {
        match &*self.trouble.lock() {
            Some((trouble, _)) => Error::unavailable(format_args!("{what}; the last fault was: {trouble}")),
            None => Error::unavailable(what),
        }
    }
}

/// Sent along with each of a group of messages, and dropped when the last has been answered.
pub(super) struct Receipt {
    _answered: oneshot::Sender<()>,
    /// Names the group's one message, if that may be too large.
    subject: Option<String>,
}

/// Waits for a [`Receipt`].
pub(super) struct Pending(oneshot::Receiver<()>);

pub(super) fn receipt(subject: Option<String>) -> (Arc<Receipt>, Pending) {
    let (answered, pending) = oneshot::channel();
    (Arc::new(Receipt { _answered: answered, subject }), Pending(pending))
}

impl Pending {
    /// Returns once every message of the receipt is stored. The caller must have dropped its own copy. The deadlines
    /// are those of the batches in each [`Queue`](super::queue::Queue), which fail the sink.
    pub(super) async fn stored(self, health: &Health) -> Result<()> {
        let mut failure = health.failure.subscribe();
        tokio::select! {
            _ = self.0 => {}
            _ = failure.wait_for(Option::is_some) => {}
        }
        health.check()
    }
}

struct Context(Arc<Health>);

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // A lost connection is only logged. Graver faults also come as errors.
        if facility == "FAIL" && matches!(level, RDKafkaLogLevel::Warning | RDKafkaLogLevel::Info) {
            self.0.note(message.split_once("]: ").map_or(message, |(_thread, fault)| fault), false);
        } else {
            tracing::debug!(changefeed = %self.0.changefeed, facility, "{message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            // Says no more than the errors before it.
            Some(Code::AllBrokersDown) => {}
            Some(Code::ClusterAuthorizationFailed) => drop(self.0.fail(no_idempotence())),
            // The message that caused it is reported too, and says more.
            Some(Code::GaplessGuarantee) => {}
            code => self.0.note(reason, matches!(code, Some(Code::Authentication | Code::SSL))),
        }
    }
}

impl ProducerContext for Context {
    /// The receipts of a message's group and of its batch.
    type DeliveryOpaque = Box<[Arc<Receipt>; 2]>;

    fn delivery(&self, result: &DeliveryResult<'_>, receipts: Self::DeliveryOpaque) {
        if let Err((error, message)) = result {
            self.0.fail(refusal(error, message.topic(), receipts[0].subject.as_deref()));
        }
    }
}

fn refusal(error: &KafkaError, topic: &str, subject: Option<&str>) -> Error {
    match (error.rdkafka_error_code(), subject) {
        (Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge), Some(subject)) => {
            Error::invalid(format_args!("[CDC:ErrMessageTooLarge] {subject}, and the broker has refused it"))
        }
        // A restart reads the limit again.
        (Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge), None) => Error::unavailable(format_args!(
            "the topic {topic} has refused a batch as too large. Its max.message.bytes has been lowered, or cannot be \
             read and is below the sink's max-message-bytes"
        )),
        (Some(Code::ClusterAuthorizationFailed), _) => no_idempotence(),
        (Some(Code::TopicAuthorizationFailed | Code::InvalidRecord | Code::UnsupportedCompressionType), _) => {
            Error::invalid(format_args!("the topic {topic} has refused a message: {error}"))
        }
        _ => Error::unavailable(format_args!("cannot write to the topic {topic}: {error}")),
    }
}

fn no_idempotence() -> Error {
    Error::invalid("the Kafka user may not write idempotently; grant IdempotentWrite, or set enable-idempotence=false")
}

pub(super) struct Metadata {
    /// The id of any broker.
    pub(super) broker: Option<i32>,
    /// How many each topic has.
    pub(super) partitions: FxHashMap<String, Result<u32, Code>>,
}

/// A message and where it goes. An empty key or value is sent as null.
pub(super) struct Record<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: u32,
    pub(super) key: &'a [u8],
    pub(super) value: &'a [u8],
}

pub(super) struct Producer {
    client: ThreadedProducer<Context>,
    health: Arc<Health>,
    batch_bytes: usize,
    patience: Duration,
    /// Keeps a purge from falling between a look at `health` and the sending that it allowed.
    purging: RwLock<()>,
}

impl Producer {
    /// A producer whose batches of several messages stay within `batch_bytes`.
    pub(super) fn new(
        mut config: ClientConfig,
        options: &Producing,
        batch_bytes: usize,
        health: Arc<Health>,
    ) -> Result<Self> {
        config
            .set_log_level(RDKafkaLogLevel::Info)
            .set("acks", options.acks.to_string())
            .set("compression.type", options.compression.unwrap_or("none"))
            .set("batch.size", batch_bytes.to_string())
            .set("linger.ms", LINGER.as_millis().to_string())
            .set("message.max.bytes", LARGEST_MESSAGE)
            .set("message.timeout.ms", "0")
            // Each call of the sink bounds what it has in flight.
            .set("queue.buffering.max.messages", "0")
            .set("queue.buffering.max.kbytes", i32::MAX.to_string());
        if options.is_idempotent {
            config.set("enable.idempotence", "true").set("enable.gapless.guarantee", "true");
        } else {
            config.set("max.in.flight", "1");
        }
        let client = config.create_with_context(Context(health.clone())).map_err(creation_failure)?;
        Ok(Self { client, health, batch_bytes, patience: options.delivery_timeout, purging: RwLock::default() })
    }

    pub(super) fn health(&self) -> &Arc<Health> {
        &self.health
    }

    pub(super) fn batch_bytes(&self) -> usize {
        self.batch_bytes
    }

    /// How long an answer is waited for.
    pub(super) fn patience(&self) -> Duration {
        self.patience
    }

    /// For sending outside a call of the sink, which may be closing.
    pub(super) fn unless_failed<T>(&self, send: impl FnOnce() -> Result<T>) -> Result<T> {
        let _no_purge = self.purging.read();
        self.health.check().and_then(|()| send())
    }

    /// Gives librdkafka a copy of `record`.
    pub(super) fn send(&self, record: Record<'_>, group: Arc<Receipt>, batch: Arc<Receipt>) -> Result<()> {
        let Record { topic, partition, key, value } = record;
        let mut record = BaseRecord::<[u8], [u8], _>::with_opaque_to(topic, Box::new([group, batch]));
        record.partition = Some(partition as i32);
        [record.key, record.payload] = [key, value].map(|it| (!it.is_empty()).then_some(it));
        self.client.send(record).map_err(|(error, record)| match self.client.client().fatal_error() {
            Some((Code::ClusterAuthorizationFailed, _)) => no_idempotence(),
            Some((_, reason)) => self.health.check().err().unwrap_or_else(|| Error::unavailable(reason)),
            None => refusal(&error, topic, record.delivery_opaque[0].subject.as_deref()),
        })
    }

    /// Describes `topic`, or every topic.
    pub(super) async fn metadata(self: &Arc<Self>, topic: Option<&str>, limit: Duration) -> Result<Metadata> {
        let (this, topic) = (self.clone(), topic.map(str::to_owned));
        let fetched = tokio::task::spawn_blocking(move || {
            let fetched = this.client.client().fetch_metadata(topic.as_deref(), limit).ok()?;
            let entry = |topic: &MetadataTopic| {
                let partitions = topic.error().map_or(Ok(topic.partitions().len() as u32), |error| Err(error.into()));
                (topic.name().to_owned(), partitions)
            };
            let broker = fetched.brokers().first().map(|broker| broker.id());
            Some(Metadata { broker, partitions: fetched.topics().iter().map(entry).collect() })
        });
        fetched.await.map_err(Error::unavailable)?.ok_or_else(|| self.health.unavailable("no Kafka broker answers"))
    }

    /// Forgets what has not been acknowledged, so that it cannot follow a successor's messages. The sink has failed by now.
    pub(super) fn purge(&self) {
        let _no_sending = self.purging.write();
        self.client.purge(PurgeConfig::default().queue().inflight());
    }
}

/// librdkafka's own text for a bad property quotes the value, which could be the password.
pub(super) fn creation_failure(error: KafkaError) -> Error {
    match error {
        KafkaError::ClientConfig(_, _, name, _) => invalid(format_args!("the Kafka client refuses its {name}")),
        other => invalid(other),
    }
}
