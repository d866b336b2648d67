//! The library as its user meets it, against the testbed. These lie here to share the unit tests' binary.

mod sinks;
mod stream;
mod types;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use tempfile::TempDir;
use tiderace_testbed::{Table, Testbed, Transaction};
use tokio::time::{sleep, timeout};

use crate::{Change, Changes, Operation, Options, Ts};

const PACE: Duration = Duration::from_millis(20);

/// A cluster with the table `shop.item`, and a data directory.
struct Rig {
    testbed: Testbed,
    item: Table,
    dir: TempDir,
}

impl Rig {
    async fn start() -> Self {
        let options = tiderace_testbed::Options::default().with_resolved_ts_interval(PACE);
        let rig =
            Self { testbed: Testbed::start(options).await.unwrap(), item: table("item"), dir: TempDir::new().unwrap() };
        rig.testbed.create_table(&rig.item).await.unwrap();
        rig
    }

    fn options(&self) -> Options {
        Options::new([self.testbed.pd_url()], self.dir.path()).with_checkpoint_interval(PACE)
    }

    async fn changes(&self) -> Changes {
        Changes::start(self.options()).await.unwrap()
    }

    /// One transaction.
    async fn insert(&self, table: &Table, ids: impl IntoIterator<Item = i64>) -> Ts {
        let mut rows = Transaction::new();
        ids.into_iter().for_each(|id| _ = rows.insert(table, [id.into(), "new".into()]));
        self.testbed.commit(&rows).await.unwrap()
    }
}

fn table(name: &str) -> Table {
    Table::new("shop", name).with_column("id", "bigint").with_column("state", "text").with_primary_key(["id"])
}

async fn in_time<T>(work: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(60), work).await.expect("it took a minute")
}

async fn until(holds: impl Fn() -> bool) {
    in_time(async {
        while !holds() {
            sleep(PACE).await;
        }
    })
    .await;
}

async fn take(changes: &mut Changes, count: usize) -> Vec<Change> {
    in_time(changes.take(count).try_collect()).await.unwrap()
}

fn ids(changes: &[Change]) -> Vec<i64> {
    changes.iter().map(|change| change.after().unwrap().get("id").unwrap()).collect()
}

fn describe(change: &Change) -> String {
    let text = |row: crate::Row<'_>| row.deserialize::<Vec<String>>().unwrap().join(" ");
    match change.operation() {
        Operation::Snapshot(row) => format!("={}", text(row)),
        Operation::Insert(row) => format!("+{}", text(row)),
        Operation::Update { before, after } => format!("{} > {}", text(before), text(after)),
        Operation::Delete(row) => format!("-{}", text(row)),
        Operation::Ddl { statement, .. } => statement.query.split(' ').take(2).collect::<Vec<_>>().join(" "),
    }
}
