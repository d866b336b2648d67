//! Against librdkafka's mock brokers, read back by its `read_committed` consumer. They do not fence, so that is left
//! to the `exactly-once` suite.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::RDKafkaApiKey;
use rdkafka::types::RDKafkaRespErr::*;
use serde_json::{Value as Json, json};
use tiderace_common::contract::{Clause, Contract};
use tiderace_common::schema::{TableBuilder, TableSchema};
use tiderace_common::*;

use super::format::tests::frozen_sample;
use super::topic::Names;
use crate::fixtures::write;
use crate::kafka::client::tests::cluster;
use crate::kafka::client::{Entry, Log};
use crate::kafka::tests::{check_contract, committed};
use crate::{SinkConfig, SinkContext, SinkSettings};

const LIMIT: Duration = Duration::from_secs(60);
/// Two periods later.
const LATER: u64 = 1 << 39;

struct Rig {
    config: SinkConfig,
    positions: Arc<str>,
    brokers: MockCluster<'static, DefaultProducerContext>,
}

fn context(epoch: u64) -> SinkContext {
    let mut context = SinkContext::new("default", "feed".parse().unwrap());
    context.epoch = Some(MaintainerEpoch(epoch));
    context
}

fn table(id: i64) -> Arc<TableSchema> {
    TableBuilder::new(id, "d", &format!("t{id}")).columns(&["a int"]).primary_key(&["a"]).build()
}

/// Inserts each number, at that ts.
fn rows(table_id: i64, numbers: impl IntoIterator<Item = u64>) -> [RowWrite; 1] {
    let changes: Vec<_> = numbers.into_iter().map(|number| format!("{number} +{}", number % LATER)).collect();
    [write(&table(table_id), &changes)]
}

fn ddl(ts: u64) -> DdlEvent {
    let mut ddl = DdlEvent::new(Ts(ts), ActionType::ADD_COLUMN, Scope::of([TableId(1)]));
    ddl.statements.push(DdlStatement::new(table(1).name().clone(), "ALTER"));
    ddl
}

impl Rig {
    fn new(query: &str) -> Self {
        let brokers = MockCluster::new(3).unwrap();
        let positions = Names::new(&cluster("k", "").0, &context(0)).topic();
        ["t", &positions].into_iter().for_each(|topic| brokers.create_topic(topic, 1, 3).unwrap());
        let uri = format!("kafka://{}/t?protocol=canal-json&exactly-once=true&{query}", brokers.bootstrap_servers());
        Self { config: SinkConfig::parse(&uri, &SinkSettings::default()).unwrap(), positions, brokers }
    }

    async fn open(&self, epoch: u64) -> Arc<dyn Sink> {
        self.config.open(context(epoch)).await.unwrap()
    }

    /// Adds to the positions topic, as another release would have.
    async fn plant(&self, entries: &[Entry]) {
        let cluster = cluster(&self.brokers.bootstrap_servers(), "").1;
        Log::new(cluster, self.positions.clone(), LIMIT).append(entries).await.unwrap();
    }

    /// Each row's number, or else the message's type.
    fn messages(&self) -> Vec<String> {
        let describe = |[_, value]: [String; 2]| {
            let message: Json = serde_json::from_str(&value).unwrap();
            message["data"][0]["a"].as_str().or(message["type"].as_str()).unwrap().to_owned()
        };
        committed(&self.brokers.bootstrap_servers(), "t").into_iter().map(describe).collect()
    }

    /// The keys of a kind that compaction would leave.
    fn kept(&self, kind: &str) -> Vec<String> {
        let last: std::collections::BTreeMap<_, _> = committed(&self.brokers.bootstrap_servers(), &self.positions)
            .into_iter()
            .map(|[key, value]| (key, value))
            .collect();
        last.into_iter().filter(|(key, value)| key.contains(kind) && !value.is_empty()).map(|(key, _)| key).collect()
    }
}

#[tokio::test]
async fn keeps_the_contract() {
    // The mock never aborts the transaction that a dropped call leaves open, so that clause needs a real broker.
    let contract = Contract::new().with(Clause::ExactlyOnce).with(Clause::Outage).without(Clause::DroppedCall);
    check_contract(contract, &Rig::new("").brokers, "exactly-once=true").await;
}

#[tokio::test]
async fn frozen_topic_is_resumed_from() {
    let rig = Rig::new("");
    rig.plant(&frozen_sample()).await;
    assert_eq!(rig.config.open(context(2)).await.err().unwrap().kind(), ErrorKind::Fenced);
    let sink = rig.open(4).await;
    sink.write_rows(&rows(1, [7, 8])).await.unwrap();
    sink.write_ddl(&ddl(9)).await.unwrap();
    sink.write_rows(&rows(1, [10])).await.unwrap();
    assert_eq!(rig.messages(), ["10"]);
}

#[tokio::test]
async fn topic_of_a_newer_release_is_refused_before_any_writer_is_registered_or_struck_off() {
    let rig = Rig::new("");
    rig.plant(&[frozen_sample(), vec![("2/changes/1".into(), "x".into())]].concat()).await;
    let before = rig.kept("/");
    for error in [rig.config.check(context(4)).await.unwrap_err(), rig.config.open(context(4)).await.err().unwrap()] {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().ends_with("has format 2, from a newer release; this one reads 1"), "{error}");
    }
    assert_eq!(rig.kept("/"), before);
}

#[tokio::test]
async fn successor_leaves_out_the_rows_and_ddl_that_were_committed() {
    for query in ["", "compression=lz4"] {
        let rig = Rig::new(query);
        for (epoch, end) in [(1, 40), (2, 20), (3, 50)] {
            let sink = rig.open(epoch).await;
            sink.write_rows(&rows(1, 2..9)).await.unwrap();
            sink.write_ddl(&ddl(9)).await.unwrap();
            sink.write_rows(&Vec::from_iter((1..9).flat_map(|id| rows(id, 10..end)))).await.unwrap();
            sink.close().await;
        }
        let numbers = |range: std::ops::Range<u64>| range.map(|number| number.to_string());
        let of_all = |range: std::ops::Range<u64>| (1..9).flat_map(move |_| numbers(range.clone()));
        let expected = numbers(2..9).chain(["ALTER".to_owned()]).chain(of_all(10..40)).chain(of_all(40..50));
        assert_eq!(rig.messages(), Vec::from_iter(expected));
        assert_eq!(rig.kept("writer").len(), 1);
    }
}

#[tokio::test]
async fn earlier_term_is_turned_away_and_a_check_or_a_guest_turns_away_nobody() {
    let rig = Rig::new("");
    let (_home, _guest) = (rig.open(5).await, rig.open(5).await);
    rig.config.check(context(6)).await.unwrap();
    assert_eq!(rig.kept("writer").len(), 2);
    assert_eq!(rig.config.open(context(4)).await.err().unwrap().kind(), ErrorKind::Fenced);
}

#[tokio::test]
async fn calls_that_overlap_share_a_transaction() {
    let rig = Rig::new("");
    let (sink, calls) = (rig.open(1).await, Vec::from_iter((1..=20).map(|id| rows(id, [5]))));
    // A second commit would fail.
    let answers = [RD_KAFKA_RESP_ERR_NO_ERROR, RD_KAFKA_RESP_ERR_INVALID_TXN_STATE];
    rig.brokers.request_errors(RDKafkaApiKey::EndTxn, &answers);
    try_join_all(calls.iter().map(|rows| sink.write_rows(rows))).await.unwrap();
    assert_eq!(rig.messages().len(), 20);
    assert!(sink.write_rows(&rows(1, [6])).await.unwrap_err().to_string().contains("fenced"));
}

#[tokio::test]
async fn coordinator_that_is_busy_or_has_moved_is_waited_for() {
    let rig = Rig::new("");
    let errors = [
        RD_KAFKA_RESP_ERR_CONCURRENT_TRANSACTIONS,
        RD_KAFKA_RESP_ERR_NOT_COORDINATOR,
        RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS,
    ];
    for api in [RDKafkaApiKey::InitProducerId, RDKafkaApiKey::AddPartitionsToTxn, RDKafkaApiKey::EndTxn] {
        rig.brokers.request_errors(api, &errors);
    }
    rig.brokers.request_errors(RDKafkaApiKey::FindCoordinator, &[RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE]);
    rig.brokers.request_errors(RDKafkaApiKey::Fetch, &[RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION]);
    rig.open(1).await.write_rows(&rows(1, [5])).await.unwrap();
    assert_eq!(rig.messages(), ["5"]);
}

#[tokio::test]
async fn no_transaction_follows_a_commit_that_was_not_answered() {
    let rig = Rig::new("");
    let sink = rig.open(1).await;
    rig.brokers.request_errors(RDKafkaApiKey::EndTxn, &[RD_KAFKA_RESP_ERR__TRANSPORT]);
    for number in [5, 6] {
        let error = sink.write_rows(&rows(1, [number])).await.unwrap_err();
        assert!(error.is_retryable() && error.to_string().contains("outcome"), "{error}");
    }
}

#[tokio::test]
async fn dropped_write_ends_the_sink_and_a_dropped_checkpoint_does_not() {
    let rig = Rig::new("enable-tidb-extension=true");
    let sink = rig.open(1).await;
    assert_eq!(sink.write_checkpoint(Ts(3)).now_or_never(), None);
    sink.write_checkpoint(Ts(4)).await.unwrap();
    assert_eq!(rig.messages(), ["TIDB_WATERMARK"; 2]);
    assert_eq!(sink.write_rows(&rows(1, [5])).now_or_never(), None);
    assert!(sink.write_rows(&rows(2, [5])).await.unwrap_err().to_string().contains("given up"));
}

#[tokio::test]
async fn merged_span_learns_what_another_node_of_its_term_has_written() {
    let rig = Rig::new("");
    let (home, guest) = (rig.open(1).await, rig.open(1).await);
    guest.write_rows(&rows(1, 2..4)).await.unwrap();
    let [mut merged] = rows(1, 2..5);
    (merged.may_repeat, merged.follows_handover) = (true, true);
    home.write_rows(&[merged]).await.unwrap();
    assert_eq!(rig.messages(), ["2", "3", "4"]);
}

#[tokio::test]
async fn positions_go_when_the_checkpoint_has_left_them_behind_or_the_ledger_is_cleared() {
    let rig = Rig::new("");
    let sink = rig.open(1).await;
    sink.write_rows(&[rows(1, [2]), rows(2, [LATER + 3])].concat()).await.unwrap();
    sink.write_ddl(&ddl(4)).await.unwrap();
    sink.write_checkpoint(Ts(LATER)).await.unwrap();
    assert_eq!([rig.kept("changes"), rig.kept("ddl")].concat(), [format!("1/changes/2/{LATER}//")]);

    let sink = rig.open(2).await;
    sink.clear_ledger().await.unwrap();
    assert_eq!(rig.kept("changes"), [""; 0]);
    sink.write_rows(&rows(2, [LATER + 3])).await.unwrap();
    assert_eq!(rig.messages(), ["2", "3", "ALTER", "3"]);
}

#[tokio::test]
async fn table_that_is_copied_again_is_announced_once_and_followed_by_its_changes_on_any_node() {
    let rig = Rig::new("");
    let both = [rows(1, [7]), rows(2, [8])].concat();
    rig.open(1).await.write_rows(&both).await.unwrap();

    let mut snapshot = SnapshotTargets::new(Ts(6));
    (snapshot.tables, snapshot.existing) = (vec![table(1)], ExistingRows::Replace);
    let (home, guest) = (rig.open(2).await, rig.open(2).await);
    home.prepare_snapshot(&snapshot).await.unwrap();
    let announced = rig.messages();
    assert_eq!(announced.last().unwrap(), "TRUNCATE");
    rig.open(2).await.prepare_snapshot(&snapshot).await.unwrap();

    let [mut copy] = rows(1, [6]);
    Arc::make_mut(&mut copy.rows).mark_snapshot();
    guest.write_rows(std::slice::from_ref(&copy)).await.unwrap();
    guest.write_rows(&both).await.unwrap();
    rig.open(3).await.write_rows(&[copy]).await.unwrap();
    assert_eq!(rig.messages()[announced.len()..], ["6", "7"]);
}

#[tokio::test]
async fn copy_from_before_a_truncation_is_followed_by_that_and_by_the_new_rows() {
    let (rig, mut truncation, mut other) = (Rig::new(""), ddl(7), ddl(9));
    (truncation.action, truncation.scope) = (ActionType::TRUNCATE_TABLE, Scope::of([TableId::TRIGGER, TableId(1)]));
    (truncation.dropped, truncation.added) = (vec![TableId(1)], vec![TableId(3)]);
    other.scope = Scope::of([TableId::TRIGGER, TableId(2)]);
    let replay = async |sink: &dyn Sink| {
        sink.write_ddl(&truncation).await.unwrap();
        sink.write_rows(&[rows(3, [8]), rows(2, [7])].concat()).await.unwrap();
        sink.write_ddl(&other).await.unwrap();
    };
    replay(&*rig.open(1).await).await;

    let (sink, mut snapshot) = (rig.open(2).await, SnapshotTargets::new(Ts(6)));
    (snapshot.tables, snapshot.existing) = (vec![table(1)], ExistingRows::Replace);
    sink.prepare_snapshot(&snapshot).await.unwrap();
    let announced = rig.messages().len();
    replay(&*sink).await;
    assert_eq!(rig.messages()[announced..], ["TRUNCATE", "8"]);
}

#[test]
fn changefeeds_that_differ_in_anything_have_topics_of_their_own() {
    let edits: [fn(&mut SinkContext); 4] = [
        |_| {},
        |context| context.upstream_id = Some(1),
        |context| context.ledger_id = "other".into(),
        |context| context.changefeed = "f".repeat(128).parse().unwrap(),
    ];
    let topic = |edit: fn(&mut SinkContext)| {
        let mut context = context(1);
        edit(&mut context);
        Names::new(&cluster("k", "").0, &context).topic()
    };
    let topics = std::collections::BTreeSet::from(edits.map(topic));
    assert!(topics.len() == 4 && topics.iter().all(|topic| topic.len() <= 249), "{topics:?}");
    // Another name would lose the positions of running changefeeds.
    assert_eq!(&*topic(|_| {}), "tiderace-feed-af014e82ecc03cc0-positions");
}

#[test]
fn partitions_by_ts_are_refused() {
    let settings = serde_json::from_value(json!({"dispatchers": [{"matcher": ["d.*"], "partition": "ts"}]})).unwrap();
    let error = SinkConfig::parse("kafka://k/t?protocol=simple&exactly-once=true", &settings).unwrap_err();
    assert!(error.to_string().contains(r#"partition = "ts""#), "{error}");
}
