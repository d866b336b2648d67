//! The snapshot, and which job rows count.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tiderace_common::job::ActionType as A;
use tiderace_common::{Blocker, BlockerKind, Error, ErrorKind, SchemaStore, TableId, Ts};

use crate::upstream::*;

fn create(id: i64) -> serde_json::Value {
    let job = job(A::CREATE_TABLE, &format!("CREATE TABLE t{id} (id INT KEY)"), &table(id, &format!("a.t{id}")));
    with(job, "id", json!(id))
}

#[tokio::test(start_paused = true)]
async fn snapshot_is_read_in_pages_and_tables_share_their_layout() {
    let mut tables: Vec<_> = (10..610).map(|id| table(id, &format!("a.t{id}"))).collect();
    tables.extend([
        keyless(700, "b.keyless").partitions(&[701, 702]),
        table(703, "b.going").set("state", json!(2)),
        table(704, "b.sequence").sequence(),
        table(705, "b.temporary").set("temp_table_type", json!(1)),
        keyless(706, "b.view").view("SELECT 1"),
        table(707, "mysql.user"),
    ]);
    let upstream = Upstream::with(&tables);
    upstream.put_schema(13, "mysql", Ts(1));
    upstream.put_table(&table(708, "a.later"), START.next());
    let running = upstream.start().await;

    let set = running.store.tables(&all(), START).await.unwrap();
    assert_eq!(numbers(&set.replicated), Vec::from_iter(10..610));
    assert_eq!(set.ineligible, [tables[600].build().name().clone()]);
    let mut forced = filter(&["b.*", "mysql.*"]);
    forced.force_replicate = true;
    assert_eq!(running.replicated(&forced, START).await, [701, 702]);
    assert_eq!(running.name(700, START).await, None, "no rows are stored under a partitioned table's own id");

    let two = running.store.table_schemas(&[(TableId(10), START), (TableId(609), START)]).await.unwrap();
    assert!(Arc::ptr_eq(two[0].as_ref().unwrap().layout(), two[1].as_ref().unwrap().layout()));
}

#[tokio::test(start_paused = true)]
async fn jobs_apply_once_in_order_and_only_when_resolved() {
    let mut running = Running::with(&[table(4, "a.t4")]).await;
    let source = running.upstream.source.clone();
    let mut deleted = row(&create(9), Ts(113));
    deleted.value.clear();
    let rows = vec![
        row(&create(7), Ts(130)),
        row(&create(6), Ts(120)),
        row(&create(5), Ts(110)),
        row(&create(5), Ts(110)),
        row(&with(create(9), "state", json!(1)), Ts(111)),
        row(&with(create(9), "binlog/SchemaVersion", json!(0)), Ts(112)),
        deleted,
        row(&create(4), Ts(114)),
        row(&job(A::CREATE_TABLE, "CREATE TABLE t (id INT KEY)", &table(9, "mysql.t")), Ts(115)),
    ];
    source.commit(rows).await;
    running.resolve(Ts(125)).await;
    assert_eq!(running.replicated(&all(), Ts(125)).await, [4, 5, 6]);
    assert!(running.store.next_ddls(&all(), &[(TableId::TRIGGER, Ts(120))]).await.unwrap().next[0].is_none());

    source.commit(vec![row(&job(A::DROP_TABLE, "", &table(5, "a.t5")), Ts(105))]).await;
    running.resolve(Ts(130)).await;
    let events = running.store.table_changes(&all(), START, Ts(130)).await.unwrap();
    let seen: Vec<_> = events.iter().map(|event| (event.start_ts.0, event.commit_ts.0, event.job_id)).collect();
    assert_eq!(seen, [(107, 110, 5), (117, 120, 6), (127, 130, 7)]);
}

#[tokio::test(start_paused = true)]
async fn second_job_at_one_commit_ts_is_not_lost() {
    let mut running = Running::with(&[]).await;
    running.upstream.source.commit(vec![row(&create(6), Ts(110)), row(&create(5), Ts(110))]).await;
    running.resolve(Ts(110)).await;
    assert_eq!(running.replicated(&all(), Ts(110)).await, [5]);
    running.resolve(Ts(111)).await;
    assert_eq!(running.replicated(&all(), Ts(111)).await, [5, 6]);
}

#[tokio::test(start_paused = true)]
async fn unreadable_job_stops_the_store_just_before_it() {
    let running = Running::with(&[]).await;
    let broken = row(&with(create(6), "binlog", json!("?")), Ts(120));
    running.upstream.source.commit(vec![broken.clone(), row(&create(5), Ts(110))]).await;
    running.upstream.source.resolve(Ts(200)).await;

    let error = running.store.wait_resolved_above(Ts(119)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Corrupt);
    assert!(error.to_string().contains(&format!("DDL job 6 with key {:x}, committed at 120", broken.key)), "{error}");
    assert_eq!(running.replicated(&all(), Ts(119)).await, [5]);
    assert!(running.store.blocker().await.unwrap().what.contains("committed at 120"));
}

#[tokio::test(start_paused = true)]
async fn feed_that_stalls_or_fails_is_named() {
    let running = Running::with(&[]).await;
    running.upstream.source.set_blocker(Some(Blocker::new(BlockerKind::Region, "region 7", Duration::ZERO)));
    assert_eq!(running.store.blocker().await.unwrap().what, "region 7");
    running.upstream.source.fail(Error::invalid("wrong cluster")).await;
    assert!(running.store.wait_resolved_above(START).await.unwrap_err().to_string().contains("wrong cluster"));
}

#[tokio::test(start_paused = true)]
async fn drop_that_the_snapshot_already_shows_is_still_replicated() {
    let going = table(5, "a.t").set("state", json!(1));
    let mut running = Running::with(std::slice::from_ref(&going)).await;
    running.run(job(A::DROP_TABLE, "drop table t", &going)).await;
    running.expect(&all(), 0, "[0] DROP TABLE `a`.`t`").await;
}
