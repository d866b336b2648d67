//! Jobs that a changefeed cannot get past, and tables that gain or lose their key.

use std::time::Duration;

use serde_json::json;
use tiderace_common::codec::table_key;
use tiderace_common::job::ActionType as A;
use tiderace_common::{Error, SchemaId, SchemaStore, TableFilter, TableId, Ts};

use crate::upstream::*;

/// As TiDB leaves a job whose handler only sets its state to done.
fn without_binlog(job: serde_json::Value) -> serde_json::Value {
    with(job, "binlog", json!({"SchemaVersion": 0, "DBInfo": null, "TableInfo": null, "MultipleTableInfos": null}))
}

async fn expect_refusal(running: &Running, filter: &TableFilter, expected: &str, words: &[&str]) {
    let event = running.event(filter, 0).await.unwrap();
    assert_eq!(summary(&event), expected);
    running.expect_refused(filter, words).await;
}

#[tokio::test(start_paused = true)]
async fn table_is_replicated_while_it_has_a_key() {
    let (mut forced, mut lenient) = (all(), all());
    (forced.force_replicate, lenient.ignore_ineligible) = (true, true);
    let mut running = Running::with(&[]).await;
    running.run(job(A::CREATE_TABLE, "create", &keyless(5, "a.t"))).await;
    assert!(running.event(&all(), 0).await.is_none());
    running.expect(&forced, 0, "[0] +[5] create").await;

    running.run(job(A::ADD_PRIMARY_KEY, "add", &table(5, "a.t"))).await;
    running.expect(&all(), 0, "[0] +[5] add").await;
    running.expect(&forced, 5, "[5] add").await;

    running.run(job(A::DROP_PRIMARY_KEY, "drop", &keyless(5, "a.t"))).await;
    running.expect(&lenient, 5, "[0, 5] -[5] drop").await;
    running.expect(&forced, 5, "[5] drop").await;
    expect_refusal(&running, &all(), "[0, 5] -[5] drop", &["`a`.`t`", "force-replicate", "ignore-ineligible-table"])
        .await;
}

#[tokio::test(start_paused = true)]
async fn rename_into_the_filter_is_refused() {
    let mut running = Running::with(&[table(5, "a.t")]).await;
    running.run(job(A::RENAME_TABLE, "alter table a.t rename as b.t", &table(5, "b.t"))).await;
    expect_refusal(&running, &filter(&["b.*"]), "[0] +[5]", &["rename table", "`a`.`t` to `b`.`t`"]).await;
    running.run(job(A::RENAME_TABLE, "rename table mysql.m to b.m", &table(6, "b.m"))).await;
    expect_refusal(&running, &all(), "[0] +[6]", &["`mysql`.`m` to `b`.`m`"]).await;
}

#[tokio::test(start_paused = true)]
async fn unknown_action_is_refused_only_where_it_touches_a_replicated_table() {
    let mut running = Running::with(&[table(5, "a.t")]).await;
    let unknown = job(A(199), "frobnicate t", &table(5, "a.t"));
    let parts = json!([{"type": A::ADD_COLUMN}, {"type": 199}]);
    let within = with(job(A::MULTI_SCHEMA_CHANGE, "alter", &table(5, "a.t")), "multi_schema_info/sub_jobs", parts);
    for job in
        [unknown.clone(), with(unknown.clone(), "binlog/TableInfo", json!(null)), without_binlog(unknown), within]
    {
        running.run(job).await;
        expect_refusal(&running, &all(), "[0, 5]", &["action 199", "`a`.`t`"]).await;
        assert!(running.event(&filter(&["b.*"]), 0).await.is_none());
    }
    running.run(schema_job(A(199), "frobnicate database a", 1, "a")).await;
    assert!(running.event(&all(), 0).await.is_none());

    running.upstream.snapshot.delete(table_key(SchemaId(1), TableId(5)), running.now.next());
    running.run(without_binlog(schema_job(A(199), "empty database a", 1, "a"))).await;
    expect_refusal(&running, &all(), "[0, 5] -[5]", &["action 199", "`a`.`t`"]).await;
}

#[tokio::test(start_paused = true)]
async fn job_without_text_is_refused() {
    let mut running = Running::with(&[]).await;
    running.run(job(A::CREATE_TABLE, "/* restored */", &table(5, "a.t"))).await;
    expect_refusal(&running, &all(), "[0] +[5]", &["`a`.`t`", "text"]).await;
}

#[tokio::test(start_paused = true)]
async fn recovered_schema_is_read_from_the_upstream_however_long_that_takes() {
    let mut running = Running::with(&[]).await;
    let upstream = &running.upstream;
    upstream.put_schema(3, "c", Ts(110));
    upstream.put_table(&table(5, "c.t"), Ts(110));
    upstream.snapshot.set_failure(Some(Error::unavailable("store 4 is down")));
    upstream.source.commit(vec![row(&schema_job(A::RECOVER_SCHEMA, "flashback database c", 3, "c"), Ts(110))]).await;
    upstream.source.resolve(Ts(110)).await;
    tokio::time::sleep(Duration::from_secs(100)).await;
    assert!(running.store.blocker().await.unwrap().what.contains("store 4 is down"));

    upstream.snapshot.set_failure(None);
    running.resolve(Ts(110)).await;
    expect_refusal(&running, &all(), "[0] +[5]", &["flashback schema", "`c`.`t`"]).await;
    assert!(running.event(&filter(&["a.*"]), 0).await.is_none());
    running.run(job(A::DROP_TABLE, "drop table t", &table(5, "c.t"))).await;
    running.expect(&all(), 5, "[0, 5] -[5] DROP TABLE `c`.`t`").await;
}

#[tokio::test(start_paused = true)]
async fn flashback_and_restore_reload_the_catalog() {
    let mut running = Running::with(&[table(5, "a.kept"), table(6, "a.gone")]).await;
    running.upstream.snapshot.delete(table_key(SchemaId(1), TableId(6)), Ts(110));
    running.run(without_binlog(schema_job(A::FLASHBACK_CLUSTER, "flashback cluster", 0, ""))).await;
    expect_refusal(&running, &all(), "[0, 5, 6] -[6]", &["flashback cluster", "`a`.`gone`, `a`.`kept`"]).await;
    assert!(running.event(&filter(&["b.*"]), 0).await.is_none());

    running.upstream.put_table(&table(7, "b.restored"), Ts(115));
    running.run(without_binlog(job(A::REFRESH_META, "", &table(7, "b.restored")))).await;
    expect_refusal(&running, &all(), "[0] +[7]", &["`b`.`restored`"]).await;
    assert_eq!(running.replicated(&all(), running.now).await, [5, 7]);
}
