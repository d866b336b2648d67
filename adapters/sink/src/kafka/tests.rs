//! The contract suite, and two nodes of one term, against librdkafka's mock brokers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};
use serde_json::{Value as Json, json};
use tiderace_common::contract::{Clause, Contract, Durable, Record, SinkHarness};
use tiderace_common::job::ActionType;
use tiderace_common::schema::{TableBuilder, TableName, TableSchema};
use tiderace_common::{DdlEvent, DdlStatement, MaintainerEpoch, Result, Scope, Sink, TableId, Ts};
use tokio::sync::{mpsc, oneshot};

use crate::fixtures::{open, write};
use crate::{SinkConfig, SinkContext, SinkObserver};

const LIMIT: Duration = Duration::from_secs(60);

/// The table `d.t` has a topic of its own, with one partition.
struct Term {
    home: Arc<dyn Sink>,
    guest: Arc<dyn Sink>,
    written: Arc<AtomicUsize>,
    brokers: MockCluster<'static, DefaultProducerContext>,
}

impl SinkObserver for AtomicUsize {
    fn wrote(&self, bytes: usize) {
        self.fetch_add(bytes, Ordering::Relaxed);
    }
}

impl Term {
    async fn new() -> Self {
        let brokers = MockCluster::new(1).unwrap();
        ["rest", "d_t"].into_iter().for_each(|topic| brokers.create_topic(topic, 1, 1).unwrap());
        let settings = json!({ "dispatchers": [{ "matcher": ["d.*"], "topic": "{schema}_{table}" }] });
        let uri = format!("kafka://{}/rest?protocol=simple", brokers.bootstrap_servers());
        let config = SinkConfig::parse(&uri, &serde_json::from_value(settings).unwrap()).unwrap();
        let mut context = SinkContext::new("default", "feed".parse().unwrap());
        let written = Arc::new(AtomicUsize::new(0));
        (context.epoch, context.observer) = (Some(MaintainerEpoch(1)), written.clone());
        let (home, guest) = (config.open(context.clone()).await.unwrap(), config.open(context).await.unwrap());
        Self { home, guest, written, brokers }
    }

    /// The messages in the table's topic, which have no keys.
    fn values(&self) -> Vec<String> {
        committed(&self.brokers.bootstrap_servers(), "d_t").into_iter().map(|[_, value]| value).collect()
    }

    /// The type of each of those, with a row's values.
    fn messages(&self) -> Vec<String> {
        let describe = |value: &String| {
            let message: Json = serde_json::from_str(value).unwrap();
            let kind = message["type"].as_str().unwrap();
            message.get("data").map_or(kind.to_owned(), |row| format!("{kind} {row}"))
        };
        self.values().iter().map(describe).collect()
    }
}

/// The keys and values that librdkafka's consumer reads from the topic's one partition.
pub(super) fn committed(servers: &str, topic: &str) -> Vec<[String; 2]> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers).set("group.id", "g");
    config.set("isolation.level", "read_committed").set("enable.partition.eof", "true");
    let consumer: BaseConsumer = config.set("fetch.wait.max.ms", "10").create().unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(topic, 0, Offset::Offset(0)).unwrap();
    consumer.assign(&partitions).unwrap();
    let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap_or_default().to_vec()).unwrap();
    let next = || match consumer.poll(LIMIT).unwrap() {
        Err(KafkaError::PartitionEOF(_)) => None,
        message => message.map(|message| [message.key(), message.payload()].map(text)).map(Some).unwrap(),
    };
    std::iter::from_fn(next).collect()
}

/// The mock cannot be shared between threads, so its owner is asked for an outage, and confirms it.
struct Harness {
    servers: String,
    query: &'static str,
    outages: mpsc::Sender<(bool, oneshot::Sender<()>)>,
}

#[async_trait]
impl SinkHarness for Harness {
    async fn open(&self, epoch: MaintainerEpoch) -> Result<Arc<dyn Sink>> {
        let uri = format!("kafka://{}/t?protocol=canal-json&enable-tidb-extension=true&{}", self.servers, self.query);
        open(&uri, &Default::default(), epoch).await
    }

    async fn durable(&self, table: &TableName) -> Result<Durable> {
        let values = committed(&self.servers, "t").into_iter().map(|[_, value]| value);
        Ok(Durable::Log(Record::from_canal_json(values, table).unwrap()))
    }

    async fn set_outage(&self, is_out: bool) -> Result<()> {
        let (confirm, confirmed) = oneshot::channel();
        self.outages.send((is_out, confirm)).await.unwrap();
        confirmed.await.unwrap();
        Ok(())
    }
}

/// The brokers have the topic `t`, with one partition.
pub(super) async fn check_contract(
    contract: Contract,
    brokers: &MockCluster<'_, DefaultProducerContext>,
    query: &'static str,
) {
    let (outages, mut asked) = mpsc::channel(1);
    let harness = Harness { servers: brokers.bootstrap_servers(), query, outages };
    let contract = contract.with_deadline(LIMIT);
    let serve = async {
        while let Some((is_out, confirm)) = asked.recv().await {
            let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED; 100];
            match is_out {
                true => brokers.request_errors(RDKafkaApiKey::Produce, &refusals),
                false => brokers.clear_request_errors(RDKafkaApiKey::Produce),
            }
            confirm.send(()).unwrap();
        }
    };
    tokio::select! {
        outcome = contract.check_sink(&harness) => drop(outcome.unwrap()),
        () = serve => panic!("the harness has gone"),
    }
}

#[tokio::test]
async fn keeps_the_contract() {
    let brokers = MockCluster::new(1).unwrap();
    brokers.create_topic("t", 1, 1).unwrap();
    check_contract(Contract::new().with(Clause::Outage), &brokers, "").await;
}

fn table(version: u64, columns: &[&str]) -> Arc<TableSchema> {
    TableBuilder::new(1, "d", "t").columns(columns).primary_key(&["a"]).version(Ts(version)).build()
}

#[tokio::test]
async fn table_that_comes_back_after_a_ddl_is_announced_and_encoded_anew() {
    let (term, old, new) = (Term::new().await, table(5, &["a int"]), table(8, &["a int", "b int"]));
    let mut ddl = DdlEvent::new(Ts(8), ActionType::ADD_COLUMN, Scope::of([old.id()]));
    let mut statement = DdlStatement::new(new.name().clone(), "ALTER TABLE t ADD b int");
    (statement.before, statement.after) = (Some(old.clone()), Some(new.clone()));
    ddl.statements.push(statement);

    term.home.write_tables(std::slice::from_ref(&old)).await.unwrap();
    term.home.write_rows(&[write(&old, &["7 +1"])]).await.unwrap();
    term.guest.write_ddl(&ddl).await.unwrap();
    term.home.write_rows(&[write(&new, &["9 +2|3"])]).await.unwrap();
    term.home.write_checkpoint(Ts(9)).await.unwrap();
    let rows = [r#"INSERT {"a":"1"}"#, r#"INSERT {"a":"2","b":"3"}"#];
    assert_eq!(term.messages(), ["BOOTSTRAP", rows[0], "ALTER", "BOOTSTRAP", rows[1], "WATERMARK"]);
}

#[tokio::test]
async fn topic_that_only_a_guest_writes_gets_watermarks_though_its_ddl_was_withheld() {
    let (term, table) = (Term::new().await, table(5, &["a int"]));
    let mut ddl = DdlEvent::new(Ts(5), ActionType::CREATE_TABLE, Scope::of([TableId::TRIGGER]));
    (ddl.added, ddl.new_names) = (vec![table.id()], vec![table.name().clone()]);

    term.home.write_tables(&[]).await.unwrap();
    term.home.write_ddl(&ddl).await.unwrap();
    term.guest.write_rows(&[write(&table, &["7 +1"])]).await.unwrap();
    term.home.write_checkpoint(Ts(9)).await.unwrap();
    assert_eq!(term.messages(), ["BOOTSTRAP", r#"INSERT {"a":"1"}"#, "WATERMARK"]);
}

#[tokio::test]
async fn observer_is_told_the_bytes_that_a_consumer_gets() {
    let (term, table) = (Term::new().await, table(5, &["a int"]));
    for changes in [["7 +1", "7 +2"], ["8 +30", "9 +400"]] {
        term.guest.write_rows(&[write(&table, &changes)]).await.unwrap();
    }
    assert_eq!(term.written.load(Ordering::Relaxed), term.values().concat().len());
}

#[tokio::test]
async fn routed_table_has_its_new_name_in_messages_and_the_topic_of_its_old_one() {
    let (term, table) = (Term::new().await, Arc::new(table(5, &["a int"]).routed(TableName::new("x", "y"))));
    term.guest.write_rows(&[write(&table, &["7 +1"])]).await.unwrap();
    let row: Json = serde_json::from_str(term.values().last().unwrap()).unwrap();
    assert_eq!([&row["database"], &row["table"]], ["x", "y"]);
}
