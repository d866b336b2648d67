mod contract;
mod files;
mod nodes;
mod recovery;
mod settings;
mod snapshot;
mod store;

use std::sync::Arc;

use serde_json::{Value as Json, json};
use tiderace_common::job::ActionType;
use tiderace_common::schema::{TableBuilder, TableSchema};
use tiderace_common::{DdlStatement, Scope};

use self::store::Store;
use super::*;
use crate::fixtures::write;
use crate::uri::{self, Params};

fn config(uri: &str, settings: Json) -> Result<StorageConfig> {
    let url = uri::parse(uri)?;
    StorageConfig::parse(&url, &mut Params::new(&url), &serde_json::from_value(settings).unwrap())
}

fn context() -> SinkContext {
    SinkContext::new("default", "feed".parse().unwrap())
}

/// Writes CSV without quotes or dates into files of six digits, unless `changes` to `[sink]` say otherwise.
fn sink(store: &Store, changes: Json) -> StorageSink {
    sink_in(store, changes, &context())
}

fn sink_in(store: &Store, changes: Json, context: &SinkContext) -> StorageSink {
    let mut settings = json!({
        "protocol": "csv", "terminator": "\n", "date-separator": "none", "file-index-digit": 6,
        "csv": { "quote": "", "include-commit-ts": true },
    });
    settings.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let bucket = Bucket::new("test", Arc::new(store.clone())).with_parts();
    StorageSink::new(&config("noop://", settings).unwrap(), bucket, context)
}

fn table(id: i64, name: &str, version: u64) -> TableBuilder {
    TableBuilder::new(id, "d", name).columns(&["id int", "v text"]).primary_key(&["id"]).version(Ts(version))
}

/// A DDL that leaves `table` behind.
fn ddl(action: ActionType, table: &Arc<TableSchema>, query: &str) -> DdlEvent {
    let mut statement = DdlStatement::new(table.name().clone(), query);
    statement.after = Some(table.clone());
    let mut event = DdlEvent::new(table.version(), action, Scope::All);
    event.statements.push(statement);
    event
}

/// The data files, each as its key and its content.
fn data(store: &Store) -> Vec<String> {
    let files = store.objects().into_iter().filter(|(key, _)| key.ends_with(".csv"));
    files.map(|(key, content)| format!("{key}: {}", content.trim_end().replace('\n', " "))).collect()
}

/// The schema files, each as its key up to the version, its type and its statement.
fn schemas(store: &Store) -> Vec<String> {
    let describe = |(key, content): (String, String)| {
        let file: Json = serde_json::from_str(&content).unwrap();
        format!("{}: {} {}", key.rsplit_once('_').unwrap().0, file["Type"], file["Query"])
    };
    store.objects().into_iter().filter(|(key, _)| key.contains("/meta/schema_")).map(describe).collect()
}
