//! A backlog of sysbench transactions into Kafka in debezium format, against Debezium's embedded engine and against a
//! producer that only sends the same bytes.

use std::io::{PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use mysql_async::prelude::Queryable;
use serde::Deserialize;
use serde_json::{Value, json};

use super::backlog::Backlog;
use super::figures::{Series, rates, ratio};
use super::talker::Talker;
use super::{Bench, usage};
use crate::e2e::install;
use crate::e2e::kafka::broker::{Broker, Listener, Options};
use crate::e2e::mysql::BinlogPosition;
use crate::workspace;

pub(crate) const DEBEZIUM_SOURCE: &str = "xtask/java/DebeziumBaseline.java";
const DEBEZIUM_JARS: [&str; 3] = [
    "io.debezium:debezium-embedded:3.7.1.Final",
    "io.debezium:debezium-connector-mysql:3.7.1.Final",
    "org.slf4j:slf4j-simple:1.7.36",
];
const PARTITIONS: i32 = 3;
/// Passes over the whole backlog, for the JVM to compile its code.
const WARM_UPS: usize = 2;
/// Follows the backlog, and tells Debezium that it is through.
const FINISH: &str = "CREATE TABLE sbtest.finish (id INT PRIMARY KEY); INSERT INTO sbtest.finish VALUES (1)";

pub(crate) async fn debezium_class_path() -> Result<PathBuf> {
    install::maven("debezium", &DEBEZIUM_JARS).await
}

pub(super) async fn run(bench: &Bench) -> Result<Value> {
    ensure!(bench.args.only.is_none(), "it has no variants");
    let (backlog, broker) = (Backlog::prepare(bench).await?, Broker::start(Options::default()).await?);
    backlog.source.connect().await?.query_drop(FINISH).await?;
    let mut rig = Rig { bench, backlog: &backlog, broker, topics: 0 };
    let mut engine = rig.start_debezium().await?;
    let [mut warm_up, mut debezium, mut cdc, mut bare] =
        ["warm-up", "Debezium", "cdc", "bare producer"].map(Series::new);
    for _ in 0..WARM_UPS {
        warm_up.push(rig.debezium(&mut engine).await.context("Debezium")?);
    }
    for _ in bench.runs() {
        debezium.push(rig.debezium(&mut engine).await.context("Debezium")?);
        let (run, topic) = rig.cdc().await?;
        cdc.push(run);
        bare.push(rig.bare_producer(&topic).await.context("the bare producer")?);
    }
    let [warm_up, debezium, cdc, bare] = [warm_up, debezium, cdc, bare].map(Series::summary);
    Ok(json!({
        "ratio": ratio(&cdc, &debezium, "rows_per_cpu_second"),
        "bare_producer_share": ratio(&cdc, &bare, "rows_per_cpu_second"),
        "transactions": backlog.transactions,
        "baseline_warm_up": warm_up,
        "baseline": debezium,
        "cdc": cdc,
        "bare_producer": bare,
    }))
}

/// What a producer says that it sent, and at what price.
#[derive(Deserialize)]
struct Cost {
    rows: u64,
    seconds: f64,
    cpu_seconds: f64,
}

/// What `kafka_probe` found in a topic.
#[derive(Deserialize)]
struct Found {
    rows: u64,
    bytes: u64,
    checksum_change: i64,
}

/// A program that acts on each line that it is given.
struct Prompted {
    talker: Talker,
    stdin: PipeWriter,
}

impl Prompted {
    fn spawn(name: &str, mut command: Command, dir: &Path) -> Result<Self> {
        let (reader, stdin) = std::io::pipe()?;
        command.stdin(reader);
        Ok(Self { talker: Talker::spawn(name, command, dir)?, stdin })
    }

    async fn ask(&mut self, line: &str, answer: &str) -> Result<String> {
        writeln!(self.stdin, "{line}")?;
        self.talker.hear(answer).await
    }
}

struct Rig<'a> {
    bench: &'a Bench,
    backlog: &'a Backlog,
    broker: Broker,
    topics: usize,
}

impl Rig<'_> {
    async fn start_debezium(&self) -> Result<Prompted> {
        let (mut java, [BinlogPosition { file, offset }, _]) = (install::tool("java")?, &self.backlog.binlog);
        java.args(["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-XX:-UsePerfData"]);
        java.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"]).arg(debezium_class_path().await?);
        java.arg(workspace::root().await?.join(DEBEZIUM_SOURCE)).arg(self.broker.address(Listener::Plain));
        java.args([&self.backlog.source.port().to_string(), file, &offset.to_string()]).arg(self.backlog.dir.path());
        Prompted::spawn("debezium", java, self.backlog.dir.path())
    }

    async fn debezium(&mut self, engine: &mut Prompted) -> Result<Value> {
        let topic = self.new_topic().await?;
        let cost = serde_json::from_str(&engine.ask(&topic, "passed").await?)?;
        let run = self.confirm(&topic, cost).await?;
        self.broker.client().delete_topics(&[&topic]).await.map(|()| run)
    }

    /// Also returns the topic that it filled.
    async fn cdc(&mut self) -> Result<(Value, String)> {
        let topic = self.new_topic().await?;
        let uri = format!("kafka://{}/{topic}?protocol=debezium", self.broker.address(Listener::Plain));
        let (cpu_before, began) = (usage::children_cpu_seconds()?, Instant::now());
        let rows = self.backlog.replicate(&uri).await?;
        let (seconds, cpu_seconds) = (began.elapsed().as_secs_f64(), usage::children_cpu_seconds()? - cpu_before);
        Ok((self.confirm(&topic, Cost { rows, seconds, cpu_seconds }).await?, topic))
    }

    async fn bare_producer(&mut self, original: &str) -> Result<Value> {
        let copy = self.new_topic().await?;
        let (mut probe, Found { rows, .. }) = self.probe(&[original, &copy]).await?;
        let (cpu_before, began) = (usage::cpu_seconds(&probe.talker.process)?, Instant::now());
        probe.ask("", "sent").await?;
        let (seconds, cpu_seconds) =
            (began.elapsed().as_secs_f64(), usage::cpu_seconds(&probe.talker.process)? - cpu_before);
        drop(probe);
        let run = self.confirm(&copy, Cost { rows, seconds, cpu_seconds }).await?;
        self.broker.client().delete_topics(&[original, &copy]).await.map(|()| run)
    }

    /// Returns the figures of a run, if its messages lead from the tables before the backlog to those after it.
    async fn confirm(&self, topic: &str, Cost { rows, seconds, cpu_seconds }: Cost) -> Result<Value> {
        let (_, found) = self.probe(&[topic]).await?;
        ensure!(found.rows == rows, "{rows} rows were sent, and the topic holds {}", found.rows);
        ensure!(found.checksum_change == self.backlog.checksum_change, "the messages do not lead to the source's rows");
        let mut run = rates(rows, seconds, cpu_seconds);
        (run["rows"], run["bytes_per_row"]) = (rows.into(), (found.bytes as f64 / rows as f64).into());
        Ok(run)
    }

    async fn probe(&self, topics: &[&str]) -> Result<(Prompted, Found)> {
        let mut command = Command::new(self.bench.binaries.kafka_probe()?);
        command.arg(self.broker.address(Listener::Plain)).args(topics);
        let mut probe = Prompted::spawn("kafka_probe", command, self.backlog.dir.path())?;
        let found = serde_json::from_str(&probe.talker.hear("read").await?)?;
        Ok((probe, found))
    }

    async fn new_topic(&mut self) -> Result<String> {
        self.topics += 1;
        let topic = format!("run{}", self.topics);
        self.broker.client().create_topics(&[&topic], PARTITIONS, &[]).await.map(|()| topic)
    }
}
