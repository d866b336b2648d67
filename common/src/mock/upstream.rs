use bytes::Bytes;
use serde_json::json;

use super::{FakeChangeSource, FakePd, FakeSnapshot};
use crate::codec::mock::encode_row;
use crate::codec::{Handle, database_key, record_key, table_key};
use crate::job::{JOB_META_COLUMN, JOB_TABLE, JobState};
use crate::schema::TableBuilder;
use crate::value::Value;
use crate::{ActionType, RawChange, Ts};

const GC_BOUND: Ts = Ts(100);

/// The three faces of one TiDB cluster, kept in step as its schema changes. GC stands at `Ts(100)`.
#[derive(Clone)]
#[non_exhaustive]
pub struct FakeUpstream {
    /// Its timestamps and safe points.
    pub pd: FakePd,
    /// Its stored keys, the definitions of tables among them.
    pub snapshot: FakeSnapshot,
    /// Its changes, DDL jobs among them.
    pub source: FakeChangeSource,
}

impl Default for FakeUpstream {
    fn default() -> Self {
        let pd = FakePd::default();
        pd.advance_clock(GC_BOUND);
        pd.advance_gc(GC_BOUND);
        Self { pd, snapshot: FakeSnapshot::default(), source: FakeChangeSource::default() }
    }
}

impl FakeUpstream {
    /// Adds a table and its database, as if they were older than GC's bound. Call it before anything reads the schema.
    ///
    /// Tables of different databases need different [`schema_id`](TableBuilder::schema_id)s.
    pub fn add_table(&self, table: &TableBuilder) {
        let (built, ts) = (table.build(), GC_BOUND.prev());
        let database = json!({"id": built.schema_id(), "db_name": built.name().schema});
        self.snapshot.put(database_key(built.schema_id()), database.to_string(), ts);
        self.snapshot.put(table_key(built.schema_id(), built.id()), table.json().to_string(), ts);
    }

    /// Finishes a DDL job at a fresh ts, resolves that ts and returns it.
    ///
    /// The job creates, alters or drops one table in a database that exists, and keeps its id. `table` is the
    /// definition that it leaves behind, or the one that it drops.
    pub async fn run_ddl(&self, action: ActionType, query: &str, table: &TableBuilder) -> Ts {
        let (built, start_ts, commit_ts) = (table.build(), self.pd.next_ts(), self.pd.next_ts());
        let definition = table_key(built.schema_id(), built.id());
        match action {
            ActionType::DROP_TABLE | ActionType::DROP_VIEW => self.snapshot.delete(definition, commit_ts),
            _ => self.snapshot.put(definition, table.json().to_string(), commit_ts),
        }
        let id = commit_ts.0.cast_signed();
        let job = json!({
            "id": id, "type": action, "state": JobState::DONE.0, "query": query, "start_ts": start_ts,
            "schema_id": built.schema_id(), "schema_name": built.name().schema, "table_id": built.id(),
            "binlog": {"SchemaVersion": id, "TableInfo": table.json()},
        });
        let row = encode_row(&[(JOB_META_COLUMN, Value::Binary(job.to_string().as_bytes()))]);
        let key = record_key(JOB_TABLE, Handle::Int(id));
        self.source.commit(vec![RawChange::new(commit_ts, start_ts, key, row, Bytes::new())]).await;
        self.source.resolve(commit_ts).await;
        commit_ts
    }
}
