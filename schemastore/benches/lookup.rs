//! The two questions that every scan asks, for all tables at once. One table in ten has been altered since.
//!
//! An element is one table's look-up, which serves all the rows of a scan.

use std::sync::Arc;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use serde_json::json;
use tiderace_common::codec::mock::encode_row;
use tiderace_common::codec::{Handle, database_key, record_key, table_key};
use tiderace_common::job::{ActionType, JOB_META_COLUMN, JOB_TABLE};
use tiderace_common::mock::{FakeChangeSource, FakePd, FakeSnapshot};
use tiderace_common::schema::TableBuilder;
use tiderace_common::value::Value;
use tiderace_common::{RawChange, SchemaId, SchemaStore, TableFilter, TableId, Ts};
use tiderace_schemastore::{Options, SchemaHistory};

const TABLES: i64 = 10_000;
const START: Ts = Ts(1);
const RESOLVED: Ts = Ts(2 * TABLES as u64);

fn altered_at(table: TableId) -> Option<Ts> {
    (table.0 % 10 == 0).then_some(Ts(table.0 as u64))
}

async fn open() -> SchemaHistory {
    let (pd, snapshot, source) = (FakePd::default(), FakeSnapshot::default(), FakeChangeSource::default());
    pd.advance_gc(START);
    snapshot.put(database_key(SchemaId(1)), json!({"id": 1, "db_name": "shop"}).to_string(), START);
    let template = TableBuilder::new(1, "shop", "t").column("id int").primary_key(&["id"]);
    for id in (1..=TABLES).map(TableId) {
        let table = template.clone().set("id", json!(id)).set("name", json!(format!("t{id}")));
        snapshot.put(table_key(SchemaId(1), id), table.json().to_string(), START);
        let Some(commit_ts) = altered_at(id) else { continue };
        let job = json!({
            "id": id, "type": ActionType::ADD_COLUMN, "state": 4, "schema_id": 1, "table_id": id,
            "query": format!("ALTER TABLE t{id} ADD v INT"),
            "binlog": {"SchemaVersion": id, "TableInfo": table.column("v int").json()},
        });
        let key = record_key(JOB_TABLE, Handle::Int(id.0));
        let value = encode_row(&[(JOB_META_COLUMN, Value::Binary(job.to_string().as_bytes()))]);
        source.commit(vec![RawChange::new(commit_ts, START, key, value, Vec::new())]).await;
    }
    source.resolve(RESOLVED).await;
    let store = SchemaHistory::open(Arc::new(pd), Arc::new(snapshot), Arc::new(source), Options::new("bench"));
    let store = store.await.expect("a sound snapshot");
    store.wait_resolved_above(RESOLVED.prev()).await.expect("sound jobs");
    store
}

fn look_up(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("a runtime");
    let (store, filter) = (runtime.block_on(open()), TableFilter::default());
    let mut group = criterion.benchmark_group("lookup");
    group.throughput(Throughput::Elements(TABLES as u64));
    for (name, at) in [("behind", START), ("caught_up", RESOLVED)] {
        let asked: Vec<_> = (1..=TABLES).map(|id| (TableId(id), at)).collect();
        let schemas = || runtime.block_on(store.table_schemas(&asked)).expect("a resolved ts");
        let ddls = || runtime.block_on(store.next_ddls(&filter, &asked)).expect("a resolved ts").next;

        let found = schemas().into_iter().flatten().zip(ddls());
        let found = found.map(|(schema, ddl)| (schema.id(), schema.columns().len(), ddl.map(|ddl| ddl.commit_ts)));
        assert!(found.eq(asked.iter().map(|&(id, _)| match altered_at(id) {
            Some(ts) if ts <= at => (id, 2, None),
            ahead => (id, 1, ahead),
        })));

        group.bench_function(format!("table_schemas/{name}"), |bencher| bencher.iter(schemas));
        group.bench_function(format!("next_ddls/{name}"), |bencher| bencher.iter(ddls));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(3)).sample_size(20).nresamples(10_000);
    targets = look_up
}
criterion_main!(benches);
