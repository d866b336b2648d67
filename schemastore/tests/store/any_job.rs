//! A sound job of every shape, and what has to hold for any bytes in a job's place. The fuzz project uses this too.

use std::sync::{Arc, LazyLock};

use serde_json::{Value as Json, json};
use tiderace_common::codec::mock::encode_row;
use tiderace_common::codec::{Handle, database_key, record_key, table_key};
use tiderace_common::job::{ActionType as A, JOB_META_COLUMN, JOB_TABLE};
use tiderace_common::mock::{FakeChangeSource, FakePd, FakeSnapshot};
use tiderace_common::schema::TableBuilder;
use tiderace_common::sql::{SqlMode, tokenize};
use tiderace_common::value::Value;
use tiderace_common::{ErrorKind, RawChange, SchemaId, SchemaStore, TableFilter, TableId, Ts};
use tiderace_schemastore::{Options, SchemaHistory};

const START: Ts = Ts(100);
const DONE: Ts = Ts(110);

fn table(id: i64, name: &str) -> TableBuilder {
    TableBuilder::new(id, "a", name).columns(&["id int", "v int"]).primary_key(&["id"])
}

static SNAPSHOT: LazyLock<FakeSnapshot> = LazyLock::new(|| {
    let snapshot = FakeSnapshot::default();
    for (id, name) in [(1, "a"), (2, "b")] {
        snapshot.put(database_key(SchemaId(id)), json!({"id": id, "db_name": name}).to_string(), Ts(1));
    }
    for table in [table(5, "t"), table(6, "p").partitions(&[7, 8]), table(9, "child").references("a", "t")] {
        snapshot.put(table_key(SchemaId(1), table.info().id), table.json().to_string(), Ts(1));
    }
    snapshot
});

pub(crate) fn sound_jobs() -> Vec<Json> {
    let job = |action: A, table_id: i64, query: &str, after: TableBuilder, raw_args: Json| {
        json!({
            "id": 77, "type": action, "state": 4, "schema_id": 1, "schema_name": "a", "table_id": table_id,
            "query": query, "sql_mode": 0, "raw_args": raw_args,
            "involving_schema_info": [{"database": "a", "table": "t", "mode": 1}],
            "binlog": {"SchemaVersion": 9, "TableInfo": after.json(), "DBInfo": {"id": 1, "db_name": "a"}},
        })
    };
    let create = "CREATE TABLE n ( id INT AUTO_RANDOM ( 5 ) PRIMARY KEY CLUSTERED , v INT , UNIQUE ( v ) GLOBAL ) \
                  /*!90000 SHARD_ROW_ID_BITS = 4 */ , TTL = v + INTERVAL 1 DAY PLACEMENT POLICY = `p` COMMENT 'a ; b'";
    let alter = "ALTER TABLE A . T ADD INDEX IF NOT EXISTS ( v ) , /*T![ttl] TTL_ENABLE = 'ON' */ -- why ; \n , FORCE";
    let view = "CREATE VIEW n AS SELECT v FROM t JOIN ( SELECT 1 FROM b . u ) x";
    let exchange = "ALTER TABLE p EXCHANGE PARTITION p0 WITH TABLE t";
    let renames = json!([[1, 1], [2, 1], ["u", "t"], [5, 9], ["a", "a"], ["t", "child"]]);
    vec![
        job(A::CREATE_TABLE, 20, create, table(20, "n").unique("v", &["v"]), json!(null)),
        job(A::CREATE_TABLE, 20, "CREATE TABLE n LIKE t", table(20, "n"), json!(null)),
        job(A::CREATE_VIEW, 20, view, table(20, "n").view("SELECT `v` FROM `b`.`t` JOIN `b`.`u`"), json!(null)),
        job(A::RECOVER_TABLE, 20, "RECOVER TABLE BY JOB 3", table(20, "n"), json!([{"SchemaID": 1}, 0])),
        job(A::ADD_INDEX, 5, alter, table(5, "t").index("v", &["v"]), json!([[1], [false]])),
        job(A::TRUNCATE_TABLE, 6, "TRUNCATE p", table(20, "p").partitions(&[21, 22]), json!(["", [7, 8]])),
        job(A::EXCHANGE_PARTITION, 5, exchange, table(6, "p").partitions(&[5, 8]), json!([7, 1, 6, "p0", true])),
        job(A::RENAME_TABLE, 5, "ALTER TABLE t RENAME TO u", table(5, "u"), json!([1, "u", "a"])),
        job(A::RENAME_TABLES, 5, "RENAME TABLE t TO b . u , child TO t", table(9, "t"), renames),
        job(A::DROP_TABLE, 5, "DROP TABLE t", table(5, "t"), json!(null)),
        job(A::DROP_SCHEMA, 0, "DROP DATABASE a", table(5, "t"), json!([[5, 6, 9]])),
        job(A::REPAIR_TABLE, 5, "ADMIN REPAIR TABLE t", table(5, "t").column("w int"), json!(null)),
        job(A::FLASHBACK_CLUSTER, 0, "FLASHBACK CLUSTER TO TSO 1", table(5, "t"), json!([1])),
        job(A(199), 5, "FROBNICATE t", table(5, "t"), json!(null)),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    Malformed,
    Passed,
    Event,
}

/// Finishes job 77 with `json` as its document. Panics unless the store names the job or gives a usable event.
pub(crate) async fn finish(json: &[u8]) -> Outcome {
    let (pd, source) = (FakePd::default(), FakeChangeSource::default());
    pd.advance_gc(START);
    let store =
        SchemaHistory::open(Arc::new(pd), Arc::new(SNAPSHOT.clone()), Arc::new(source.clone()), Options::new("n"));
    let store = store.await.expect("a sound snapshot");
    let key = record_key(JOB_TABLE, Handle::Int(77));
    let value = encode_row(&[(JOB_META_COLUMN, Value::Binary(json))]);
    source.commit(vec![RawChange::new(DONE, START, key, value, Vec::new())]).await;
    source.resolve(DONE).await;
    if let Err(error) = store.wait_resolved_above(DONE.prev()).await {
        let message = error.to_string();
        assert!(
            error.kind() == ErrorKind::Corrupt && message.contains("DDL job ") && message.contains("at 110"),
            "{error}"
        );
        return Outcome::Malformed;
    }

    let filter = TableFilter::default();
    let tables = store.tables(&filter, DONE).await.expect("a resolved ts").replicated;
    assert!(tables.iter().all(|table| *table > TableId::TRIGGER), "{tables:?}");
    let asked = [0, 5, 7, 9].map(|table| (TableId(table), START));
    let events = store.next_ddls(&filter, &asked).await.expect("a resolved ts").next;
    let Some(event) = events.into_iter().flatten().next() else { return Outcome::Passed };
    for statement in &event.statements {
        let mut tokens = tokenize(&statement.query, SqlMode(event.sql_mode));
        assert!(!tokens.any(|token| token.is_symbol(';')), "several statements: {}", statement.query);
    }
    Outcome::Event
}
