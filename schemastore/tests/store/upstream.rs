//! A fake cluster, and jobs to run on it.

use std::sync::Arc;

use serde_json::{Value as Json, json};
use tiderace_common::codec::mock::encode_row;
use tiderace_common::codec::{Handle, database_key, record_key, table_key};
use tiderace_common::job::{ActionType, JOB_META_COLUMN, JOB_TABLE};
use tiderace_common::mock::{FakeChangeSource, FakePd, FakeSnapshot};
use tiderace_common::schema::TableBuilder;
use tiderace_common::value::Value;
use tiderace_common::{
    DdlEvent, ErrorKind, EventFilter, EventRule, RawChange, Result, SchemaId, SchemaStore, Scope, TableFilter, TableId,
    TableMatcher, Ts,
};
use tiderace_schemastore::{Options, SchemaHistory};

pub(crate) const ADDRESS: &str = "127.0.0.1:8300";
/// Where GC stands in [`Upstream::with`].
pub(crate) const START: Ts = Ts(100);

#[derive(Default)]
pub(crate) struct Upstream {
    pub(crate) pd: FakePd,
    pub(crate) snapshot: FakeSnapshot,
    pub(crate) source: FakeChangeSource,
}

/// An open store, and the latest timestamp that it has resolved.
pub(crate) struct Running {
    pub(crate) upstream: Upstream,
    pub(crate) store: SchemaHistory,
    pub(crate) now: Ts,
}

impl Upstream {
    /// The schemas `a` and `b`, with ids 1 and 2, and these tables in them.
    pub(crate) fn with(tables: &[TableBuilder]) -> Self {
        let upstream = Self::default();
        upstream.pd.advance_gc(START);
        upstream.put_schema(1, "a", Ts(1));
        upstream.put_schema(2, "b", Ts(1));
        tables.iter().for_each(|table| upstream.put_table(table, Ts(1)));
        upstream
    }

    pub(crate) fn put_schema(&self, id: i64, name: &str, ts: Ts) {
        self.snapshot.put(database_key(SchemaId(id)), schema(id, name).to_string(), ts);
    }

    pub(crate) fn put_table(&self, table: &TableBuilder, ts: Ts) {
        let built = table.build();
        self.snapshot.put(table_key(built.schema_id(), built.id()), table.json().to_string(), ts);
    }

    pub(crate) async fn open(&self) -> Result<SchemaHistory> {
        let (pd, snapshot, source) = (self.pd.clone(), self.snapshot.clone(), self.source.clone());
        SchemaHistory::open(Arc::new(pd), Arc::new(snapshot), Arc::new(source), Options::new(ADDRESS)).await
    }

    pub(crate) async fn start(self) -> Running {
        Running { store: self.open().await.unwrap(), now: self.pd.gc_bound(), upstream: self }
    }
}

impl Running {
    pub(crate) async fn with(tables: &[TableBuilder]) -> Self {
        Upstream::with(tables).start().await
    }

    /// Finishes `job` ten ticks on.
    pub(crate) async fn run(&mut self, job: Json) {
        self.upstream.source.commit(vec![row(&job, Ts(self.now.0 + 10))]).await;
        self.resolve(Ts(self.now.0 + 10)).await;
    }

    pub(crate) async fn resolve(&mut self, ts: Ts) {
        self.upstream.source.resolve(ts).await;
        self.now = self.store.wait_resolved_above(ts.prev()).await.unwrap();
    }

    /// The latest job's event, as `table` gets it.
    pub(crate) async fn event(&self, filter: &TableFilter, table: i64) -> Option<Arc<DdlEvent>> {
        self.store.next_ddls(filter, &[(TableId(table), self.now.prev())]).await.unwrap().next.remove(0)
    }

    /// Checks that event, written as in `[0, 5] +[6] -[5] TRUNCATE t`.
    pub(crate) async fn expect(&self, filter: &TableFilter, table: i64, expected: &str) {
        let event = self.event(filter, table).await.expect(expected);
        assert_eq!((summary(&event).as_str(), &event.refusal), (expected, &None));
    }

    /// Checks that the latest job is refused with all of `words`.
    pub(crate) async fn expect_refused(&self, filter: &TableFilter, words: &[&str]) {
        let refusal = self.event(filter, 0).await.unwrap().refusal.clone().expect("a refusal");
        assert_eq!(refusal.kind(), ErrorKind::Unsupported);
        for word in words.iter().chain(&["DDL job 77"]) {
            assert!(refusal.to_string().contains(word), "{refusal} lacks {word}");
        }
    }

    pub(crate) async fn replicated(&self, filter: &TableFilter, at: Ts) -> Vec<i64> {
        numbers(&self.store.tables(filter, at).await.unwrap().replicated)
    }

    /// The name under which the rows of a physical table go at `at`.
    pub(crate) async fn name(&self, table: i64, at: Ts) -> Option<String> {
        let schema = self.store.table_schemas(&[(TableId(table), at)]).await.unwrap().remove(0)?;
        Some(format!("{}.{}", schema.name().schema, schema.name().table))
    }
}

pub(crate) fn numbers(ids: &[TableId]) -> Vec<i64> {
    ids.iter().map(|id| id.0).collect()
}

pub(crate) fn summary(event: &DdlEvent) -> String {
    let mut parts = vec![match &event.scope {
        Scope::Tables(tables) => format!("{:?}", numbers(tables)),
        Scope::All => "all".to_owned(),
    }];
    for (sign, ids) in [('+', &event.added), ('-', &event.dropped)] {
        parts.extend((!ids.is_empty()).then(|| format!("{sign}{:?}", numbers(ids))));
    }
    let queries: Vec<_> = event.statements.iter().map(|statement| &*statement.query).collect();
    parts.push(queries.join("; "));
    parts.join(" ").trim_end().to_owned()
}

pub(crate) fn filter(rules: &[&str]) -> TableFilter {
    let mut filter = TableFilter::default();
    filter.rules = TableMatcher::parse(rules, false).unwrap();
    filter
}

pub(crate) fn all() -> TableFilter {
    filter(&["*.*"])
}

/// Every table, under rules of a matcher, a target schema and a target table.
pub(crate) fn routing(rules: &[(&str, &str, &str)]) -> TableFilter {
    let mut routed = all();
    for (matcher, schema, table) in rules {
        routed.routes.add(filter(&[matcher]).rules, schema, table).unwrap();
    }
    routed
}

/// `base` with one event filter.
pub(crate) fn ignoring(mut base: TableFilter, matcher: &str, events: &[&str], sql: &[&str]) -> TableFilter {
    base.events = EventFilter::new(vec![EventRule::new(filter(&[matcher]).rules, events, sql).unwrap()], Vec::new());
    base
}

pub(crate) fn schema(id: i64, name: &str) -> Json {
    json!({"id": id, "db_name": {"O": name, "L": name}, "state": 5})
}

/// A table with no key. The schema's id is its letter's place in the alphabet.
pub(crate) fn keyless(id: i64, name: &str) -> TableBuilder {
    let (schema, table) = name.split_once('.').unwrap();
    let schema_id = i64::from(schema.as_bytes()[0] - b'a' + 1);
    TableBuilder::new(id, schema, table).schema_id(schema_id).columns(&["id int", "v int"])
}

pub(crate) fn table(id: i64, name: &str) -> TableBuilder {
    keyless(id, name).primary_key(&["id"])
}

/// A finished job that leaves `table` behind.
pub(crate) fn job(action: ActionType, query: &str, table: &TableBuilder) -> Json {
    let built = table.build();
    json!({
        "id": 77, "type": action, "state": 4, "version": 1, "query": query, "schema_id": built.schema_id(),
        "schema_name": built.name().schema, "table_id": built.id(),
        "binlog": {"SchemaVersion": 9, "TableInfo": table.json()},
    })
}

pub(crate) fn schema_job(action: ActionType, query: &str, id: i64, name: &str) -> Json {
    json!({
        "id": 77, "type": action, "state": 4, "query": query, "schema_id": id,
        "binlog": {"SchemaVersion": 9, "DBInfo": schema(id, name)},
    })
}

/// A job that renames each table, given by its id, from one name to another.
pub(crate) fn renames(pairs: &[(i64, &str, &str)]) -> Json {
    let texts: Vec<_> = pairs.iter().map(|(_, old, new)| format!("{old} to {new}")).collect();
    let tables: Vec<_> = pairs.iter().map(|(id, _, new)| table(*id, new)).collect();
    let steps = tables.iter().map(TableBuilder::build).map(|table| {
        json!({"table_id": table.id(), "new_schema_id": table.schema_id(), "new_table_name": table.name().table})
    });
    let job = job(ActionType::RENAME_TABLES, &format!("rename table {}", texts.join(", ")), &tables[0]);
    let job = with(job, "raw_args", json!({"rename_table_infos": steps.collect::<Vec<_>>()}));
    with(job, "binlog/MultipleTableInfos", tables.iter().map(TableBuilder::json).collect())
}

/// A job that exchanges a partition of `partitioned`, which is as it is afterwards, with `plain` as it was before.
pub(crate) fn exchange(query: &str, partitioned: &TableBuilder, plain: &TableBuilder) -> Json {
    let (job, plain) = (job(ActionType::EXCHANGE_PARTITION, query, partitioned), plain.build());
    with(with(job, "table_id", json!(plain.id())), "schema_id", json!(plain.schema_id()))
}

/// Sets a field of a job, by a path such as `binlog/SchemaVersion`.
pub(crate) fn with(mut job: Json, path: &str, value: Json) -> Json {
    *path.split('/').fold(&mut job, |parent, field| &mut parent[field]) = value;
    job
}

pub(crate) fn row(job: &Json, commit_ts: Ts) -> RawChange {
    let key = record_key(JOB_TABLE, Handle::Int(job["id"].as_i64().unwrap()));
    let value = encode_row(&[(JOB_META_COLUMN, Value::Binary(job.to_string().as_bytes()))]);
    RawChange::new(commit_ts, Ts(commit_ts.0 - 3), key, value, Vec::new())
}
