//! A cluster with the table `d.t (id INT PRIMARY KEY, v LONGTEXT)`, and changefeeds from it to the broker.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tiderace_common::Ts;
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions};
use tiderace_testbed::unstable::tidb::{Column, Ddl, Table, TableName, Tidb, TidbOptions, Transaction};

use super::link::Link;
use crate::e2e::cases::same;
use crate::e2e::cdc::Cdc;
use crate::e2e::kafka::broker::Broker;
use crate::e2e::kafka::client::Record;
use crate::e2e::process::Deadline;

const WAIT_LIMIT: Duration = Duration::from_secs(120);

pub(super) struct Rig<'a> {
    pub(super) broker: &'a mut Broker,
    pub(super) link: &'a Link,
    pub(super) tidb: Tidb,
    pub(super) dir: &'a Path,
    binary: &'a Path,
    /// Sets the case's topics apart from the others'.
    case: usize,
    changefeeds: usize,
}

pub(super) fn name(table: &str) -> TableName {
    TableName::new("d", table)
}

impl<'a> Rig<'a> {
    pub(super) async fn new(
        broker: &'a mut Broker,
        link: &'a Link,
        binary: &'a Path,
        case: usize,
        dir: &'a Path,
    ) -> Result<Self> {
        let options = ClusterOptions { resolved_ts_interval: Duration::from_millis(50), ..ClusterOptions::default() };
        let tidb = Tidb::bootstrap(Cluster::start(options).await?, TidbOptions::default()).await?;
        tidb.create_database("d").await?;
        let rig = Self { broker, link, tidb, dir, binary, case, changefeeds: 0 };
        rig.create("t").await?;
        Ok(rig)
    }

    pub(super) async fn create(&self, table: &str) -> Result<Ts> {
        let columns = vec![Column::new("id", "int")?, Column::new("v", "longtext")?];
        let ddl = Ddl::CreateTable(name(table), Table::new(columns).with_primary_key(&["id"]));
        Ok(self.tidb.execute(format!("CREATE TABLE {table} (id INT PRIMARY KEY, v LONGTEXT)").as_str(), ddl).await?)
    }

    /// Inserts a row for each of `ids`, in one transaction.
    pub(super) async fn insert(&self, table: &str, ids: impl IntoIterator<Item = i64>, text: &str) -> Result<Ts> {
        let mut transaction = Transaction::default();
        for id in ids {
            transaction.insert(&name(table), vec![id.into(), text.into()]);
        }
        Ok(self.tidb.commit(&transaction).await?)
    }

    /// The full name of one of the case's topics.
    pub(super) fn topic(&self, topic: &str) -> String {
        format!("case{}.{topic}", self.case)
    }

    /// Creates a topic of one partition, with `limit` as its `max.message.bytes`.
    pub(super) async fn create_topic(&self, topic: &str, limit: usize) -> Result<()> {
        let limit = limit.to_string();
        self.broker.client().create_topics(&[&self.topic(topic)], 1, &[("max.message.bytes", &limit)]).await
    }

    /// The sink URI for `topic`, through the link.
    pub(super) fn uri(&self, topic: &str, query: &str) -> String {
        format!("kafka://127.0.0.1:{}/{}?{query}", self.link.port, self.topic(topic))
    }

    /// A `cdc` with a data directory of its own, which is not running yet and will start from now.
    pub(super) fn cdc(&mut self, uri: &str, settings: &str) -> Result<Cdc> {
        self.changefeeds += 1;
        let (dir, cluster) = (self.dir.join(self.changefeeds.to_string()), self.tidb.cluster());
        fs::create_dir(&dir)?;
        let mut cdc = Cdc::new(self.binary, &cluster.pd_url(), uri, "UTC", &dir)?;
        cdc.arguments.extend(["--start-ts".to_owned(), cluster.now().to_string()]);
        cdc.configure(settings)?;
        Ok(cdc)
    }

    /// Returns once the changefeed has caught up.
    pub(super) async fn start(&mut self, uri: &str, settings: &str) -> Result<Cdc> {
        let mut cdc = self.cdc(uri, settings)?;
        cdc.start()?;
        self.catch_up(&mut cdc).await?;
        Ok(cdc)
    }

    /// Expects `cdc` to refuse the changefeed with all of `words`. Returns its log.
    pub(super) async fn refused(&mut self, uri: &str, settings: &str, words: &[&str]) -> Result<String> {
        let mut cdc = self.cdc(uri, settings)?;
        cdc.start()?;
        cdc.await_refusal(words).await?;
        ensure!(cdc.checkpoint().is_none(), "the changefeed was created");
        cdc.log()
    }

    pub(super) async fn catch_up(&self, cdc: &mut Cdc) -> Result<()> {
        let now = self.tidb.cluster().now();
        wait(cdc, "the checkpoint to catch up", async |cdc| Ok(cdc.checkpoint() >= Some(now.0))).await
    }

    pub(super) async fn records(&self, topic: &str) -> Result<Vec<Record>> {
        self.broker.client().dump(&[&self.topic(topic)]).await
    }

    /// The partition and the JSON value of each record.
    pub(super) async fn messages(&self, topic: &str) -> Result<Vec<(i32, Value)>> {
        let read = |record: Record| Ok((record.partition, serde_json::from_slice(&record.value.unwrap_or_default())?));
        self.records(topic).await?.into_iter().map(read).collect()
    }

    /// The `id` and `v` of each row in canal-json.
    pub(super) async fn rows(&self, topic: &str) -> Result<Vec<(i64, String)>> {
        let rows = self.messages(topic).await?.into_iter().filter_map(|(_, message)| message["data"].get(0).cloned());
        let read = |row: Value| Ok((row["id"].as_str().context("no id")?.parse()?, text(&row["v"])));
        rows.map(read).collect()
    }

    pub(super) async fn expect_ids(&self, topic: &str, ids: impl IntoIterator<Item = i64>) -> Result<()> {
        let found: Vec<_> = self.rows(topic).await?.into_iter().map(|(id, _)| id).collect();
        same(found, ids.into_iter().collect::<Vec<_>>()).with_context(|| format!("the ids in {topic}"))
    }
}

/// Polls until `probe` holds. Fails as soon as `cdc` has ended unasked.
pub(super) async fn wait(cdc: &mut Cdc, awaited: &str, mut probe: impl AsyncFnMut(&Cdc) -> Result<bool>) -> Result<()> {
    let deadline = Deadline::after(WAIT_LIMIT);
    loop {
        cdc.check()?;
        if probe(cdc).await? {
            return Ok(());
        }
        deadline.tick(|| format!("{awaited}\n{}", cdc.state())).await?;
    }
}

pub(super) async fn logs(cdc: &mut Cdc, words: &str, times: usize) -> Result<()> {
    wait(cdc, &format!("{words:?} in the log"), async |cdc| Ok(cdc.log()?.matches(words).count() >= times)).await
}

pub(super) fn never_restarted(cdc: &Cdc) -> Result<()> {
    ensure!(!cdc.log()?.contains("restarting from"), "the changefeed was restarted:\n{}", cdc.log()?);
    Ok(())
}

pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Letters that no codec makes much smaller.
pub(super) fn noise(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(length as u64);
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}

/// The key and the value of an event of the open protocol.
pub(super) type Event = (Value, Vec<u8>);

/// The events of one record.
pub(super) fn events(key: &[u8], value: &[u8]) -> Result<Vec<Event>> {
    let parts = |mut bytes: &[u8]| {
        let mut parts = Vec::new();
        while let Some((length, rest)) = bytes.split_first_chunk() {
            let (part, rest) = rest.split_at_checked(u64::from_be_bytes(*length) as usize).context("cut short")?;
            parts.push(part.to_vec());
            bytes = rest;
        }
        anyhow::Ok(parts)
    };
    let (keys, values) = (parts(key.strip_prefix(&1_u64.to_be_bytes()).context("no version")?)?, parts(value)?);
    same(keys.len(), values.len())?;
    keys.into_iter().zip(values).map(|(key, value)| Ok((serde_json::from_slice(&key)?, value))).collect()
}

/// The row events of open-protocol records, by record.
pub(super) fn row_events(records: Vec<Record>) -> Result<Vec<Vec<Event>>> {
    let read = |record: Record| events(&record.key.unwrap_or_default(), &record.value.unwrap_or_default());
    let mut batches = records.into_iter().map(read).collect::<Result<Vec<_>>>()?;
    batches.retain(|batch| batch.iter().all(|(key, _)| key["t"] == 1));
    Ok(batches)
}
