//! The reader and the bare producer of `bench kafka`. It is a program of its own so that it is optimized like `cdc`,
//! and has its own CPU time.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Parser;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde::Deserialize;
use serde_json::json;

const WAIT_LIMIT: Duration = Duration::from_secs(120);
const MESSAGES_PER_POLL: usize = 1000;

/// Prints `read` and a summary of the debezium messages in a topic of sysbench's rows.
#[derive(Parser)]
struct Args {
    broker: String,
    topic: String,
    /// Then wait for a line on stdin, send the same bytes to this topic, print `sent`, and wait for another line.
    copy: Option<String>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    payload: Payload<'a>,
    #[serde(rename = "schema")]
    _schema: serde::de::IgnoredAny,
}

#[derive(Deserialize)]
struct Payload<'a> {
    op: Option<&'a str>,
    source: Source<'a>,
    before: Option<Row<'a>>,
    after: Option<Row<'a>>,
}

#[derive(Deserialize)]
struct Source<'a> {
    table: &'a str,
}

#[derive(Deserialize)]
struct Row<'a> {
    id: i64,
    k: i64,
    c: &'a str,
    pad: &'a str,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &args.broker).set("enable.metrics.push", "false");
    let messages = read(config.clone(), &args.topic)?;
    println!("read {}", summary(&messages)?);
    if let Some(topic) = &args.copy {
        let mut lines = std::io::stdin().lines();
        lines.next().transpose()?;
        send(config, topic, &messages)?;
        println!("sent");
        lines.next().transpose()?;
    }
    Ok(())
}

fn read(mut config: ClientConfig, topic: &str) -> Result<Vec<OwnedMessage>> {
    config.set("group.id", "probe").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
    let consumer: BaseConsumer = config.set("fetch.queue.backoff.ms", "10").create()?;
    let mut partitions = TopicPartitionList::new();
    for partition in consumer.fetch_metadata(Some(topic), WAIT_LIMIT)?.topics().iter().flat_map(|t| t.partitions()) {
        partitions.add_partition_offset(topic, partition.id(), Offset::Beginning)?;
    }
    consumer.assign(&partitions)?;
    let (mut messages, mut unfinished) = (Vec::new(), partitions.count());
    while unfinished > 0 {
        match consumer.poll(WAIT_LIMIT).context("the broker sends nothing")? {
            Err(KafkaError::PartitionEOF(_)) => unfinished -= 1,
            message => messages.push(message?.detach()),
        }
    }
    Ok(messages)
}

/// `checksum_change` is what the changes add to the sum of the CRC-32 of all rows.
fn summary(messages: &[OwnedMessage]) -> Result<serde_json::Value> {
    let (mut rows, mut bytes, mut checksum_change) = (0u64, 0, 0i64);
    for message in messages {
        let value = message.payload().context("a message has no value")?;
        let Envelope { payload: Payload { op, source: Source { table }, before, after }, .. } =
            serde_json::from_slice(value)?;
        let checksum =
            |Row { id, k, c, pad }| i64::from(crc32fast::hash(format!("{table},{id},{k},{c},{pad}").as_bytes()));
        match (op, &before, &after) {
            (Some("c"), None, Some(_)) | (Some("u"), Some(_), Some(_)) | (Some("d"), Some(_), None) => rows += 1,
            _ => bail!("not a row change: {}", String::from_utf8_lossy(value)),
        }
        checksum_change += after.map_or(0, checksum) - before.map_or(0, checksum);
        bytes += message.key().context("a message has no key")?.len() + value.len();
    }
    Ok(json!({"rows": rows, "bytes": bytes, "checksum_change": checksum_change}))
}

fn send(mut config: ClientConfig, topic: &str, messages: &[OwnedMessage]) -> Result<()> {
    // A short queue reuses its memory, which is cheaper than touching more. The thread of librdkafka spins
    // while a batch has lingered and cannot be sent yet, so batches go when they are full. The last ones can wait out
    // the whole linger, idly.
    config.set("enable.idempotence", "true").set("linger.ms", "10000").set("queue.buffering.max.kbytes", "16384");
    let producer: BaseProducer = config.create()?;
    for chunk in messages.chunks(MESSAGES_PER_POLL) {
        for message in chunk {
            let (key, payload) = (message.key(), message.payload());
            let mut record = BaseRecord { key, payload, ..BaseRecord::to(topic).partition(message.partition()) };
            while let Err((error, returned)) = producer.send(record) {
                if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                    return Err(error.into());
                }
                record = returned;
                producer.poll(Duration::from_millis(2));
            }
        }
        producer.poll(Duration::ZERO);
    }
    Ok(producer.flush(WAIT_LIMIT)?)
}
