//! An upstream in this process, which keeps a record of every change that it commits.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tiderace_common::{Span, Ts};
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions};
use tiderace_testbed::unstable::encode::Datum;
use tiderace_testbed::unstable::tidb::{Action, Column, Ddl, Index, Table, TableName, Tidb, TidbOptions, Transaction};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// The first has [`ROWS`], and the others few.
pub(super) const TABLES: [&str; 3] = ["large", "a", "b"];
pub(super) const ROWS: i64 = 1200;
const FEW_ROWS: i64 = 20;
const REGION_KEYS: usize = 200;
const PACE: Duration = Duration::from_millis(15);
const STEPS_PER_DDL: i64 = 50;

/// A table, and an `id` in it.
pub(super) type Key = (String, i64);

/// What a consumer should get.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Change {
    pub(super) commit_ts: u64,
    /// `INSERT`, `UPDATE` or `DELETE`.
    pub(super) kind: String,
    /// No two versions of a row have the same one.
    pub(super) note: String,
}

#[derive(Clone, Default)]
pub(super) struct History {
    pub(super) changes: BTreeMap<Key, Vec<Change>>,
    /// Their commit ts.
    pub(super) ddls: Vec<u64>,
}

#[derive(Clone, Copy)]
enum Edit {
    Update,
    /// It changes the unique key, and so arrives as a delete and an insert.
    Split,
    Delete,
}

pub(super) struct Source {
    tidb: Tidb,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The unique key and the note.
    rows: BTreeMap<Key, (i64, String)>,
    /// Whether the first table has a fourth column.
    is_wide: bool,
    serial: i64,
    history: History,
}

/// Small transactions and DDL, until it is stopped.
pub(super) struct Load(CancellationToken, AbortOnDropHandle<Result<()>>);

impl Load {
    pub(super) async fn stop(self) -> Result<()> {
        self.0.cancel();
        self.1.await?
    }
}

fn name(table: &str) -> TableName {
    TableName::new("d", table)
}

/// The note that a transaction called `label` gives a row.
pub(super) fn note(label: &str, id: i64) -> String {
    format!("({label}:{id})")
}

impl Source {
    /// Creates and fills the tables.
    pub(super) async fn start(etcd: Option<&str>) -> Result<Arc<Self>> {
        let options = ClusterOptions {
            resolved_ts_interval: Duration::from_millis(50),
            region_keys: NonZeroUsize::new(REGION_KEYS),
            etcd: etcd.map(str::to_owned),
            ..ClusterOptions::default()
        };
        let tidb = Tidb::bootstrap(Cluster::start(options).await?, TidbOptions::default()).await?;
        tidb.create_database("d").await?;
        let source = Self { tidb, state: Mutex::default() };
        for (table, rows) in TABLES.into_iter().zip([ROWS, FEW_ROWS, FEW_ROWS]) {
            source.create(table).await?;
            source.commit("first", (0..rows).map(|id| (table, id, Edit::Update)).collect()).await?;
        }
        Ok(Arc::new(source))
    }

    pub(super) fn cluster(&self) -> &Cluster {
        self.tidb.cluster()
    }

    pub(super) async fn table_id(&self, table: &str) -> Result<i64> {
        Ok(self.tidb.table(&name(table)).await?.id.0)
    }

    /// Moves the borders between a table's regions.
    pub(super) async fn recut(&self, table: &str) -> Result<()> {
        let (range, cluster) = (Span::whole(self.tidb.table(&name(table)).await?.id).range(), self.cluster());
        let keys: Vec<_> = cluster.scan(&range).into_iter().map(|(key, _)| key).collect();
        keys.iter().skip(1).for_each(|key| _ = cluster.merge_at(key));
        keys.iter().skip(REGION_KEYS / 3).step_by(REGION_KEYS - 7).for_each(|key| cluster.split_at(key));
        Ok(())
    }

    pub(super) async fn history(&self) -> History {
        self.state.lock().await.history.clone()
    }

    /// Changes every row of the first table in one transaction. Of four ids in a row, the first is deleted if it is
    /// there and inserted if not, the second is updated, and the others are split.
    pub(super) async fn rewrite(&self, label: &str) -> Result<Ts> {
        let edit = |id| [Edit::Delete, Edit::Update, Edit::Split, Edit::Split][id as usize % 4];
        self.commit(label, (0..ROWS).map(|id| (TABLES[0], id, edit(id))).collect()).await
    }

    pub(super) async fn update(&self, label: &str, table: &'static str, id: i64) -> Result<Ts> {
        self.commit(label, vec![(table, id, Edit::Update)]).await
    }

    /// Adds the first table's fourth column, or drops it.
    pub(super) async fn alter(&self) -> Result<()> {
        let (mut state, table) = (self.state.lock().await, name(TABLES[0]));
        let ts = if state.is_wide {
            let remove = |table: &mut Table| drop(table.columns.pop());
            self.tidb.alter_table("ALTER TABLE large DROP w", &table, Action::DropColumn, remove).await?
        } else {
            let column = Column::new("w", "int")?.added_with_default(0.into());
            let add = |table: &mut Table| table.columns.push(column);
            self.tidb.alter_table("ALTER TABLE large ADD w INT DEFAULT 0", &table, Action::AddColumn, add).await?
        };
        state.is_wide = !state.is_wide;
        state.history.ddls.push(ts.0);
        Ok(())
    }

    pub(super) async fn create(&self, table: &str) -> Result<()> {
        let columns = vec![Column::new("id", "int")?, Column::new("u", "int")?, Column::new("note", "varchar(40)")?];
        let mut definition = Table::new(columns).with_primary_key(&["id"]);
        definition.indexes.push(Index { unique: true, ..Index::new("u", &["u"]) });
        let text = format!("CREATE TABLE {table} (id INT PRIMARY KEY, u INT UNIQUE, note VARCHAR(40))");
        let mut state = self.state.lock().await;
        let ts = self.tidb.execute(text.as_str(), Ddl::CreateTable(name(table), definition)).await?;
        state.history.ddls.push(ts.0);
        Ok(())
    }

    pub(super) fn load(self: &Arc<Self>) -> Load {
        let (source, stop, mut random) = (self.clone(), CancellationToken::new(), fastrand::Rng::with_seed(1));
        let stopped = stop.clone();
        let writing = async move {
            let mut step = 0;
            while stopped.run_until_cancelled(tokio::time::sleep(PACE)).await.is_some() {
                step += 1;
                let edit = |(table, rows)| {
                    (table, random.i64(0..rows), [Edit::Update, Edit::Split, Edit::Delete][random.usize(..3)])
                };
                let mut edits = Vec::from_iter(TABLES.into_iter().zip([ROWS / 2, FEW_ROWS, FEW_ROWS]).map(edit));
                edits.push((TABLES[0], random.i64(ROWS / 2..ROWS), Edit::Update));
                let label = source.cluster().now().to_string();
                source.commit(&label, edits).await?;
                match step % (2 * STEPS_PER_DDL) {
                    0 => source.create(&format!("t{label}")).await?,
                    STEPS_PER_DDL => source.alter().await?,
                    _ => {}
                }
            }
            Ok(())
        };
        Load(stop, AbortOnDropHandle::new(tokio::spawn(writing)))
    }

    /// A row that is not there is inserted, whatever its edit.
    async fn commit(&self, label: &str, edits: Vec<(&'static str, i64, Edit)>) -> Result<Ts> {
        let (state, mut transaction, mut changes) = (&mut *self.state.lock().await, Transaction::default(), Vec::new());
        for (table, id, edit) in edits {
            let (key, is_wide) = ((table.to_owned(), id), state.is_wide && table == TABLES[0]);
            let row = |(unique, note): &(i64, String)| -> Vec<Datum> {
                [id.into(), (*unique).into(), note.as_str().into()]
                    .into_iter()
                    .chain(is_wide.then(|| 0.into()))
                    .collect()
            };
            state.serial += 1;
            let (old, mut new) = (state.rows.remove(&key), (state.serial, note(label, id)));
            let mut record = |kind: &str, note: &String| changes.push((key.clone(), kind.to_owned(), note.clone()));
            match (old, edit) {
                (None, _) => {
                    transaction.insert(&name(table), row(&new));
                    record("INSERT", &new.1);
                }
                (Some(old), Edit::Update) => {
                    new.0 = old.0;
                    transaction.update(&name(table), row(&old), row(&new));
                    record("UPDATE", &new.1);
                }
                (Some(old), Edit::Split) => {
                    transaction.update(&name(table), row(&old), row(&new));
                    record("DELETE", &old.1);
                    record("INSERT", &new.1);
                }
                (Some(old), Edit::Delete) => {
                    transaction.delete(&name(table), row(&old));
                    record("DELETE", &old.1);
                    continue;
                }
            }
            state.rows.insert(key, new);
        }
        let ts = self.tidb.commit(&transaction).await?;
        for (key, kind, note) in changes {
            state.history.changes.entry(key).or_default().push(Change { commit_ts: ts.0, kind, note });
        }
        Ok(ts)
    }
}

impl History {
    /// What a changefeed delivers that starts at `start`, and copies each of `copies`' tables at its ts.
    pub(super) fn delivered(mut self, start: u64, copies: &[(&str, u64)]) -> Self {
        for ((table, _), changes) in &mut self.changes {
            let copy = |&(_, ts): &(&str, u64)| {
                let last = changes.iter().rfind(|change| change.commit_ts <= ts).filter(|it| it.kind != "DELETE")?;
                Some(Change { commit_ts: ts, kind: "INSERT".to_owned(), note: last.note.clone() })
            };
            let copied: Vec<_> = copies.iter().filter(|(copied, _)| copied == table).filter_map(copy).collect();
            changes.retain(|change| change.commit_ts > start);
            changes.extend(copied);
            changes.sort_by_key(|change| change.commit_ts);
        }
        self.changes.retain(|_, changes| !changes.is_empty());
        self.ddls.retain(|ts| *ts > start);
        self
    }
}
