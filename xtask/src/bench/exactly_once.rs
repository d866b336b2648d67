//! What `exactly-once=true` costs: the same traces into Kafka with and without it, read by a `read_committed` consumer.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::Message;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaError;
use serde_json::{Value, json};
use tiderace_testbed::unstable::trace::{Trace, unix_micros};
use tokio::task::spawn_blocking;

use super::Bench;
use super::cdc::{Cdc, Output, Setup};
use super::figures::{Series, number, quantile, rates, ratio};
use super::latency::first_to_cover;
use super::stage::Stage;
use crate::e2e::exactly_once::{ONE_COORDINATOR, committed_consumer};
use crate::e2e::kafka::broker::{Broker, Listener, Options};

const TABLES: u64 = 100;
const PARTITIONS: i32 = 3;
const BACKLOG_ROWS: u64 = 1_000_000;
/// The consumer is not optimized, and has to keep up with ease.
const ROWS_PER_SECOND: u64 = 5000;
const ROUNDS_PER_SECOND: u64 = 10;
const SECONDS: u64 = 10;
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
const SETUP: Setup = Setup::new(Output::Kafka);
/// A watermark is a transaction too, so they come as often as they do for `cdc run`.
const PACED_SETUP: Setup = Setup { checkpoint_interval: Duration::from_secs(1), ..SETUP };

pub(super) async fn run(bench: &Bench) -> Result<Value> {
    ensure!(bench.args.only.is_none(), "it has no variants");
    let broker = Broker::start(Options { properties: vec![ONE_COORDINATOR.to_owned()], ..Options::default() }).await?;
    let (mut rig, tables) = (Rig { broker, topics: 0 }, bench.scaled(TABLES));

    let backlog = Trace { tables, rows: bench.scaled_rows(BACKLOG_ROWS), ..Trace::default() };
    let mut stage = Stage::start(bench, backlog, SETUP).await?;
    // For the JVM to compile its code.
    Series::new("warm-up").push(rig.throughput(&mut stage, true).await?);
    let mut throughput = ["backlog, at least once", "backlog, exactly once"].map(Series::new);
    for _ in bench.runs() {
        for (series, is_once) in throughput.iter_mut().zip([false, true]) {
            series.push(rig.throughput(&mut stage, is_once).await?);
        }
    }
    drop(stage);

    let paced = Trace {
        tables,
        rows: bench.scaled_rows(ROWS_PER_SECOND * SECONDS),
        rows_per_second: Some(ROWS_PER_SECOND),
        rows_per_round: ROWS_PER_SECOND / ROUNDS_PER_SECOND,
        ..Trace::default()
    };
    let mut stage = Stage::start(bench, paced, PACED_SETUP).await?;
    let mut latency = ["paced, at least once", "paced, exactly once"].map(Series::new);
    for _ in bench.runs() {
        for (series, is_once) in latency.iter_mut().zip([false, true]) {
            series.push(rig.latency(&mut stage, is_once).await?);
        }
    }

    let ([plain, once], [plain_delay, once_delay]) = (throughput.map(Series::summary), latency.map(Series::summary));
    let added = |field| number(&once_delay[field]) - number(&plain_delay[field]);
    Ok(json!({
        "throughput_ratio": ratio(&once, &plain, "rows_per_second"),
        "cpu_ratio": ratio(&once, &plain, "cpu_seconds"),
        "added_p50_ms": added("p50_ms"),
        "added_p99_ms": added("p99_ms"),
        "at_least_once": {"backlog": plain, "paced": plain_delay},
        "exactly_once": {"backlog": once, "paced": once_delay},
    }))
}

struct Rig {
    broker: Broker,
    topics: usize,
}

impl Rig {
    /// The topic is read only afterwards, so that the consumer takes no CPU from the run.
    async fn throughput(&mut self, stage: &mut Stage<'_>, is_once: bool) -> Result<Value> {
        let (topic, rows) = (self.aim(stage, is_once).await?, stage.trace.rows);
        let cost = Cdc::replay(stage, SETUP).await?;
        let mut config = self.broker.client().config();
        config.set("enable.partition.eof", "true");
        let consumer = committed_consumer(config, &topic, PARTITIONS)?;
        spawn_blocking(move || expect_exactly(&consumer, rows)).await??;
        self.broker.client().delete_topics(&[&topic]).await?;
        Ok(rates(rows, cost.seconds, cost.cpu_seconds))
    }

    /// From a resolved ts reaching a bare client to its rows reaching the consumer.
    async fn latency(&mut self, stage: &mut Stage<'_>, is_once: bool) -> Result<Value> {
        let (topic, rows) = (self.aim(stage, is_once).await?, stage.trace.rows);
        let consumer = committed_consumer(self.broker.client().config(), &topic, PARTITIONS)?;
        let mut client = stage.bare_client().await?;
        let mut cdc = Cdc::start(stage, PACED_SETUP).await?;
        let end = cdc.stage.play().await?;
        let reading = spawn_blocking(move || arrivals(&consumer, rows));
        cdc.reach(end, |_, _| {}).await?;
        let (arrivals, resolved) = (reading.await??, cdc.stage.received(&mut client).await?.resolved);
        drop(client);
        cdc.finish().await?;
        let delay = |&(ts, micros): &(u64, u64)| Some((micros as f64 - first_to_cover(&resolved, ts)? as f64) / 1000.0);
        let delays: Vec<_> = arrivals.iter().map(delay).collect::<Option<_>>().context("a row was never resolved")?;
        Ok(json!({"p50_ms": quantile(delays.clone(), 0.5), "p99_ms": quantile(delays, 0.99)}))
    }

    /// Has the next run write to a new topic, and returns that.
    async fn aim(&mut self, stage: &mut Stage<'_>, is_once: bool) -> Result<String> {
        self.topics += 1;
        let (address, topic) = (self.broker.address(Listener::Plain), format!("run{}", self.topics));
        stage.kafka_uri =
            format!("kafka://{address}/{topic}?protocol=canal-json&enable-tidb-extension=true&exactly-once={is_once}");
        self.broker.client().create_topics(&[&topic], PARTITIONS, &[]).await.map(|()| topic)
    }
}

/// The commit ts of each of `rows`, and when it arrived.
fn arrivals(consumer: &BaseConsumer, rows: u64) -> Result<Vec<(u64, u64)>> {
    let (mut arrivals, mut last) = (Vec::new(), Instant::now());
    while (arrivals.len() as u64) < rows {
        let Some(message) = consumer.poll(Duration::from_secs(1)).transpose()? else {
            ensure!(last.elapsed() < SILENCE_LIMIT, "the topic holds {} of {rows} rows", arrivals.len());
            continue;
        };
        if let Some(ts) = commit_ts(&message)? {
            arrivals.push((ts, unix_micros()));
            last = Instant::now();
        }
    }
    Ok(arrivals)
}

/// Reads every partition to its end, so that a repeated row shows. The consumer has to report those ends.
fn expect_exactly(consumer: &BaseConsumer, rows: u64) -> Result<()> {
    let (mut found, mut at_end, mut last) = (0, BTreeSet::new(), Instant::now());
    // An end can still move, since the broker marks a transaction as committed only after it has answered.
    while found < rows || at_end.len() < PARTITIONS as usize {
        match consumer.poll(Duration::from_secs(1)) {
            Some(Err(KafkaError::PartitionEOF(partition))) => drop(at_end.insert(partition)),
            Some(message) => {
                let message = message?;
                at_end.remove(&message.partition());
                found += u64::from(commit_ts(&message)?.is_some());
                last = Instant::now();
            }
            None => ensure!(last.elapsed() < SILENCE_LIMIT, "{found} of {rows} rows came, and the ends of {at_end:?}"),
        }
    }
    ensure!(found == rows, "the topic holds {found} rows instead of {rows}");
    Ok(())
}

/// `None` for a watermark.
fn commit_ts(message: &impl Message) -> Result<Option<u64>> {
    // A row ends with its commit ts. Parsing all of it would delay those behind it.
    let text = std::str::from_utf8(message.payload().unwrap_or_default())?;
    let (rest, ts) = text.trim_end_matches('}').rsplit_once(':').context("a message is not JSON")?;
    Ok(rest.ends_with(r#""commitTs""#).then(|| ts.parse()).transpose()?)
}
