//! Snapshots, from the changefeed's creation through its terms.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use tiderace_common::schema::TableName;
use tiderace_common::*;
use tiderace_maintainer::Snapshot;
use tiderace_maintainer::unstable::State;
use tokio::time::sleep;

use crate::rig::{Rig, TABLES, id, pass, until};

impl Rig {
    /// Each range takes `seconds`.
    async fn create_copying(&self, seconds: u64) -> Ts {
        self.world.lock().range_rows = seconds;
        self.create("feed", |info| info.config = json!({"initial-snapshot": {"enable": true}})).await.unwrap();
        self.record("feed").await.checkpoint
    }

    async fn snapshot(&self) -> Snapshot {
        self.record("feed").await.snapshot().unwrap().unwrap()
    }

    async fn has_copied(&self, rows: u64) {
        until("rows are saved", async || self.snapshot().await.rows >= rows).await;
    }

    fn prepared(&self) -> Vec<(Ts, usize, ExistingRows)> {
        self.world.lock().prepared.iter().map(|it| (it.ts, it.tables.len(), it.existing)).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn copy_outlives_a_node_and_holds_the_checkpoint_until_it_is_done() {
    let mut rig = Rig::with(&["a", "b", "c"]).await;
    let start = rig.create_copying(20).await;
    rig.has_copied(30).await;
    assert_eq!((rig.record("feed").await.checkpoint, rig.snapshot().await.nodes.len()), (start, 3));
    assert_eq!(["a", "b", "c"].map(|node| rig.tables_on(node)), [0; 3]);

    let home = rig.directory.nodes_of(&id("feed")).await.unwrap().remove(0);
    rig.kill(home.as_str());
    rig.moves("feed").await;
    let snapshot = rig.snapshot().await;
    assert!(snapshot.is_done() && (snapshot.ts, snapshot.tables_done) == (start, TABLES as u64), "{snapshot:?}");
    assert_eq!(rig.prepared(), [(start, TABLES as usize, ExistingRows::Refuse)]);
    let world = rig.world.lock();
    let (first, second): (Vec<_>, Vec<_>) = world.copied.iter().partition(|task| !task.may_repeat);
    assert!(second.len() == first.len() && second.iter().all(|task| first.iter().all(|it| it.span != task.span)));
}

#[tokio::test(start_paused = true)]
async fn pause_in_a_copy_leaves_no_watermark() {
    let rig = Rig::with(&["a"]).await;
    let start = rig.create_copying(20).await;
    rig.has_copied(30).await;
    let pause = async || {
        rig.directory.pause(&id("feed")).await.unwrap();
        sleep(Duration::from_secs(30)).await;
        rig.world.lock().watermarks.clone()
    };
    assert_eq!(pause().await, []);
    rig.directory.resume(&id("feed"), None, pass()).await.unwrap();
    rig.moves("feed").await;
    assert!(matches!(pause().await[..], [watermark] if watermark > start));
}

#[tokio::test(start_paused = true)]
async fn long_copy_is_in_trouble_only_while_it_stands_still() {
    let mut rig = Rig::new();
    (rig.options.gc_ttl, rig.options.stuck_after) = (Duration::from_secs(60), Duration::from_secs(10));
    rig.join("a").await;
    let start = rig.create_copying(1000).await;
    rig.pd.advance_gc(Ts::MAX);
    sleep(Duration::from_secs(200)).await;
    let info = rig.record("feed").await.info;
    assert_eq!((info.state, info.warning, rig.pd.advance_gc(Ts::MAX)), (State::Normal, None, start.prev()));

    rig.world.lock().is_stuck = true;
    rig.reaches("feed", State::Warning).await;
    assert!(rig.record("feed").await.info.error.unwrap().message.contains("the snapshot of `d`.`t"));
    rig.world.lock().is_stuck = false;
    assert!(rig.reaches("feed", State::Normal).await < Duration::from_secs(5));
    rig.world.lock().is_stuck = true;
    rig.reaches("feed", State::Failed).await;
    assert_eq!(rig.record("feed").await.info.error.unwrap().code, "CDC:ErrGCTTLExceeded");
}

#[tokio::test(start_paused = true)]
async fn overwritten_checkpoint_begins_only_an_unfinished_copy_again() {
    let rig = Rig::with(&["a"]).await;
    let start = rig.create_copying(10).await;
    let overwrite = async || {
        let now = rig.pd.now().await.unwrap();
        rig.directory.pause(&id("feed")).await.unwrap();
        rig.directory.resume(&id("feed"), Some(now), pass()).await.unwrap();
        rig.moves("feed").await;
        now
    };
    rig.has_copied(1).await;
    let later = overwrite().await;
    overwrite().await;
    assert_eq!(rig.prepared(), [start, later].map(|ts| (ts, TABLES as usize, ExistingRows::Refuse)));
}

#[tokio::test(start_paused = true)]
async fn table_is_copied_again_past_its_last_ddl_while_the_others_go_on() {
    let (rig, name) = (Rig::with(&["a", "b"]).await, TableName::new("D", "T3"));
    rig.create("feed", |_| {}).await.unwrap();
    rig.moves("feed").await;
    let ddl = Ts::from_parts(rig.pd.now().await.unwrap().physical_ms() + 30_000, 0);
    rig.world.lock().ledger = Some(Position::dml(ddl));
    rig.world.lock().range_rows = 20;
    rig.directory.copy_table(&id("feed"), &name).await.unwrap();
    let refused = rig.directory.copy_table(&id("feed"), &name).await.unwrap_err();
    assert!(refused.to_string().contains("not complete yet"), "{refused}");

    rig.has_copied(10).await;
    let (ts, tables) = (rig.record("feed").await.checkpoint, rig.tables_on("a") + rig.tables_on("b"));
    assert!(ts >= ddl && tables == TABLES as usize - 1, "{tables} tables at {ts}");
    rig.directory.pause(&id("feed")).await.unwrap();
    rig.directory.resume(&id("feed"), None, pass()).await.unwrap();
    let first_statement = rig.world.lock().prepared[0].ddl(&jiff::tz::TimeZone::UTC).next().unwrap().commit_ts;
    assert!(rig.world.lock().watermarks.last().is_some_and(|last| *last < first_statement));
    rig.moves("feed").await;
    assert_eq!(rig.prepared(), [(ts, 1, ExistingRows::Replace)]);
    let copied: BTreeSet<_> = rig.world.lock().copied.iter().map(|task| (task.span.table(), task.ts)).collect();
    assert_eq!(copied, [(TableId(3), ts)].into());
}
