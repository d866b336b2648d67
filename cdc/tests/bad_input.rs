//! Malformed bytes and DDL that cannot be replicated, from the testbed's gRPC to the error that a user reads.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use serde_json::{Value as Json, json};
use tempfile::TempDir;
use tiderace::{Destination, Error, ErrorKind, FeedStatus, Options, Result, Run, Ts};
use tiderace_common::codec::{Handle, Key, database_key, databases_range, record_key, table_key};
use tiderace_common::job::{JOB_META_COLUMN, JOB_TABLE};
use tiderace_common::value::Value;
use tiderace_common::{SchemaId, TableId};
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions, Mutation};
use tiderace_testbed::unstable::tidb::{Column, Ddl, Table, TableName, Tidb, TidbOptions, Transaction};
use tokio::time::{sleep, timeout};

const JOB: i64 = 9000;
const PACE: Duration = Duration::from_millis(20);

/// A cluster with the tables `shop.item` and `other.item`.
struct Upstream {
    tidb: Tidb,
    shop: SchemaId,
    item: TableId,
}

/// A changefeed that has started, and its data directory.
struct Feed(Run, TempDir);

impl Upstream {
    async fn start() -> Self {
        let cluster = Cluster::start(ClusterOptions { resolved_ts_interval: PACE, ..ClusterOptions::default() });
        let tidb = Tidb::bootstrap(cluster.await.unwrap(), TidbOptions::default()).await.unwrap();
        for database in ["shop", "other"] {
            tidb.create_database(database).await.unwrap();
            let table = Table::new(vec![Column::new("id", "bigint").unwrap()]).with_primary_key(&["id"]);
            let create = Ddl::CreateTable(TableName::new(database, "item"), table);
            tidb.execute("CREATE TABLE item (id BIGINT PRIMARY KEY)", create).await.unwrap();
        }
        let databases = tidb.cluster().scan(&databases_range());
        let is_shop = |document: &[u8]| serde_json::from_slice::<Json>(document).unwrap()["db_name"]["O"] == "shop";
        let (key, _) = databases.iter().find(|(_, document)| is_shop(document)).unwrap();
        let item = tidb.table(&TableName::new("shop", "item")).await.unwrap().id;
        Self { shop: Key::decode(key).unwrap().as_database().unwrap(), item, tidb }
    }

    async fn feed(&self, rule: &str) -> Result<Feed> {
        let dir = TempDir::new().unwrap();
        let mut options = Options::new([self.tidb.cluster().pd_url()], dir.path());
        options.config = format!("filter.rules = ['{rule}']").parse()?;
        options.checkpoint_interval = PACE;
        Ok(Feed(Run::start(options, [Destination::uri("blackhole://")]).await?, dir))
    }

    async fn commit(&self, writes: Vec<Mutation>) -> Ts {
        self.tidb.cluster().commit(writes).await.unwrap()
    }

    /// Inserts a row into each table, and replicates until the checkpoint has passed it or the changefeed fails.
    async fn replicate(&self, Feed(run, _dir): Feed) -> (Result<()>, FeedStatus) {
        let (mut rows, id) = (Transaction::default(), self.tidb.cluster().now().0 as i64);
        for database in ["shop", "other"] {
            rows.insert(&TableName::new(database, "item"), vec![id.into()]);
        }
        let (end, statuses) = (self.tidb.commit(&rows).await.unwrap(), run.monitor());
        let caught_up = async {
            while statuses()[0].checkpoint < end {
                sleep(PACE).await;
            }
        };
        let outcome = timeout(Duration::from_secs(60), run.replicate(caught_up)).await;
        (outcome.unwrap_or_else(|_| panic!("stalled: {:?}", statuses())), statuses().remove(0))
    }

    async fn expect_to_pass(&self, feed: Feed) {
        let (outcome, status) = self.replicate(feed).await;
        assert_eq!(outcome, Ok(()));
        assert!(status.rows_written > 0);
    }

    /// Returns the error with which the changefeed stops before `ts`.
    async fn expect_to_stop(&self, feed: Feed, ts: Ts) -> Error {
        let (outcome, status) = self.replicate(feed).await;
        assert!(status.checkpoint < ts, "{status:?} has passed {ts}");
        outcome.unwrap_err()
    }
}

#[track_caller]
fn assert_error(error: &Error, kind: ErrorKind, words: &str) {
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?} lacks: {words}");
}

fn hex(key: &[u8]) -> String {
    key.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn job_key() -> Vec<u8> {
    record_key(JOB_TABLE, Handle::Int(JOB))
}

fn job_row(json: &str) -> Vec<u8> {
    tiderace_common::codec::mock::encode_row(&[(JOB_META_COLUMN, Value::Binary(json.as_bytes()))])
}

/// The write that marks a job done. Its `binlog` is as it was queued, unless `fields` have another.
fn finished(fields: Json) -> Mutation {
    let binlog = json!({"SchemaVersion": 0, "DBInfo": null, "TableInfo": null, "MultipleTableInfos": null});
    let mut job = json!({"id": JOB, "state": 4, "schema_id": 0, "table_id": 0, "version": 2, "binlog": binlog});
    job.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    Mutation::put(job_key(), job_row(&job.to_string()))
}

#[tokio::test]
async fn malformed_row_stops_only_those_who_replicate_it_and_names_table_key_and_ts() {
    // Offsets past the end, a string that claims 2^62 bytes, and a key whose handle is cut short.
    let huge = [&[0x08, 0x02, 0x02][..], &[0xfe; 8], &[0x7f]].concat();
    for (key_length, value) in [(19, vec![0x80, 0, 0xff, 0xff, 0, 0]), (19, huge), (14, vec![0])] {
        let upstream = Upstream::start().await;
        let (shop, other) = (upstream.feed("shop.*").await.unwrap(), upstream.feed("other.*").await.unwrap());
        let key = record_key(upstream.item, Handle::Int(-1))[..key_length].to_vec();
        let ts = upstream.commit(vec![Mutation::put(key.clone(), value)]).await;
        let named = format!("the row of `shop`.`item` with key ‹{}›, committed at {ts}: ", hex(&key));
        assert_error(&upstream.expect_to_stop(shop, ts).await, ErrorKind::Corrupt, &named);
        upstream.expect_to_pass(other).await;
    }
}

#[tokio::test]
async fn malformed_job_stops_the_changefeed_and_names_job_key_and_ts() {
    let bad_table = r#"{"id": 9000, "type": 3, "state": 4, "binlog": {"TableInfo": {"cols": 1}}}"#;
    for row in [vec![0x80, 0, 9], job_row(r#"{"id": 9000, "sta"#), job_row(bad_table)] {
        let upstream = Upstream::start().await;
        let feed = upstream.feed("*.*").await.unwrap();
        let ts = upstream.commit(vec![Mutation::put(job_key(), row)]).await;
        let named = format!("the row of DDL job {JOB} with key {}, committed at {ts}: malformed", hex(&job_key()));
        assert_error(&upstream.expect_to_stop(feed, ts).await, ErrorKind::Corrupt, &named);
    }
}

#[tokio::test]
async fn malformed_document_stops_the_start_and_names_table_key_and_ts() {
    let upstream = Upstream::start().await;
    let key = table_key(upstream.shop, upstream.item);
    let ts = upstream.commit(vec![Mutation::put(key.clone(), r#"{"id": 1, "cols": [{"#)]).await;
    let at = upstream.tidb.cluster().advance_gc(ts.next());
    let (table, database) = (upstream.item, upstream.shop);
    let named = format!("the definition of table {table} in database {database} with key {}, read at {at}", hex(&key));
    assert_error(&upstream.feed("*.*").await.err().unwrap(), ErrorKind::Corrupt, &named);
}

/// The job in `writes` has to stop a changefeed on `shop`, but none on `passing` and none that starts after it.
async fn expect_refusal(upstream: &Upstream, writes: Vec<Mutation>, action: &str, passing: &str) {
    let (stopped, unconcerned) = (upstream.feed("shop.*").await.unwrap(), upstream.feed(passing).await.unwrap());
    let ts = upstream.commit(writes).await;
    let named = format!("DDL job {JOB} ({action}) at {ts} on `shop`.`item` cannot be replicated");
    assert_error(&upstream.expect_to_stop(stopped, ts).await, ErrorKind::Unsupported, &named);
    assert_eq!(upstream.replicate(unconcerned).await.0, Ok(()));
    upstream.expect_to_pass(upstream.feed("shop.*").await.unwrap()).await;
}

#[tokio::test]
async fn unknown_ddl_stops_only_those_whose_tables_it_touches() {
    let upstream = Upstream::start().await;
    let job = finished(json!({"type": 199, "schema_id": upstream.shop, "table_id": upstream.item, "query": "NEW"}));
    expect_refusal(&upstream, vec![job], "action 199", "other.*").await;
}

/// TiDB gives this job no ids and no schema version.
#[tokio::test]
async fn flashback_of_the_cluster_stops_those_who_have_tables() {
    let upstream = Upstream::start().await;
    let job = finished(json!({
        "type": 62, "query": "FLASHBACK CLUSTER TO TSO 1", "raw_args": {"flashback_ts": 1},
        "involving_schema_info": [{"database": "*", "table": "*"}],
    }));
    expect_refusal(&upstream, vec![job], "flashback cluster", "absent.*").await;
}

/// The job's `binlog` holds the database. Its tables are only in the meta keys that the same transaction writes.
#[tokio::test]
async fn recovery_of_a_database_stops_those_who_would_replicate_its_tables() {
    let upstream = Upstream::start().await;
    let keys = [database_key(upstream.shop), table_key(upstream.shop, upstream.item)];
    let documents = keys.clone().map(|key| upstream.tidb.cluster().get(key).unwrap());
    let database: Json = serde_json::from_slice(&documents[0]).unwrap();
    let job = |action: u8, query: &str| {
        let binlog = json!({"SchemaVersion": action, "DBInfo": database});
        finished(json!({"type": action, "schema_id": upstream.shop, "query": query, "binlog": binlog}))
    };
    let deletes = keys.clone().map(Mutation::delete);
    upstream.commit(deletes.into_iter().chain([job(2, "DROP DATABASE shop")]).collect()).await;

    let puts = keys.into_iter().zip(documents).map(|(key, document)| Mutation::put(key, document));
    let recovery = puts.chain([job(63, "FLASHBACK DATABASE shop")]).collect();
    expect_refusal(&upstream, recovery, "flashback schema", "other.*").await;
}
