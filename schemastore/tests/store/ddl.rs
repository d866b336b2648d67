//! Who takes part in each kind of DDL, what it does to the table set, and its text.

use std::sync::Arc;

use serde_json::json;
use tiderace_common::job::ActionType as A;
use tiderace_common::{SchemaStore, TableId, Ts};

use crate::upstream::*;

#[tokio::test(start_paused = true)]
async fn schema_ddl_lists_the_schemas_tables_in_one_shared_event() {
    let tables = [table(5, "a.t"), table(6, "a.p").partitions(&[7, 8]), keyless(9, "a.k"), table(10, "b.t")];
    let mut running = Running::with(&tables).await;
    running.run(schema_job(A::CREATE_SCHEMA, "create database c placement policy p", 3, "c")).await;
    running.expect(&all(), 0, "[0] create database c").await;
    assert!(running.event(&filter(&["a.*"]), 0).await.is_none());

    running.run(schema_job(A::MODIFY_SCHEMA_CHARSET, "alter database a charset utf8;", 1, "a")).await;
    running.expect(&all(), 7, "[0, 5, 7, 8] alter database a charset utf8").await;
    running.run(schema_job(A::DROP_SCHEMA, "drop database a", 1, "a")).await;
    running.expect(&all(), 5, "[0, 5, 7, 8] -[5, 7, 8] drop database a").await;
    assert!(Arc::ptr_eq(&running.event(&all(), 0).await.unwrap(), &running.event(&all(), 8).await.unwrap()));
    assert!(running.event(&all(), 10).await.is_none());
    assert_eq!(
        (running.name(7, running.now.prev()).await.unwrap(), running.name(7, running.now).await),
        ("a.p".into(), None)
    );
}

#[tokio::test(start_paused = true)]
async fn alterations_concern_the_table_alone() {
    let mut running = Running::with(&[table(5, "a.t"), table(6, "a.u")]).await;
    for action in [5, 6, 7, 8, 9, 10, 12, 13, 15, 17, 18, 22, 32, 33, 41, 61, 65, 67] {
        let job = job(A(action), "ALTER TABLE \"T\" COMMENT 'x'", &table(5, "a.t"));
        running.run(with(with(job, "sql_mode", json!(6)), "bdr_role", json!("primary"))).await;
        running.expect(&all(), 5, "[5] ALTER TABLE `a`.`t` COMMENT 'x'").await;
        let event = running.event(&all(), 5).await.unwrap();
        assert_eq!((event.action, event.sql_mode, event.from_bdr_primary), (A(action), 2, true));
    }
    let others =
        running.store.next_ddls(&all(), &[(TableId(0), START), (TableId(6), START), (TableId(5), Ts::MAX)]).await;
    assert!(others.unwrap().next.iter().all(Option::is_none));
}

#[tokio::test(start_paused = true)]
async fn physical_ids_follow_truncation_and_partitioning() {
    let mut running = Running::with(&[table(5, "a.t")]).await;
    let steps: [(_, _, _, &[_], _); 7] = [
        (A::TRUNCATE_TABLE, 5, 6, &[], "[0, 5] +[6] -[5]"),
        (A::PARTITION_BY, 6, 7, &[8, 9], "[0, 6] +[8, 9] -[6]"),
        (A::ADD_PARTITION, 7, 7, &[8, 9, 10], "[0, 8, 9] +[10]"),
        (A::DROP_PARTITION, 7, 7, &[9, 10], "[0, 8, 9, 10] -[8]"),
        (A::TRUNCATE_PARTITION, 7, 7, &[11, 10], "[0, 9, 10] +[11] -[9]"),
        (A::REORGANIZE_PARTITION, 7, 7, &[11, 12, 13], "[0, 10, 11] +[12, 13] -[10]"),
        (A::REMOVE_PARTITIONING, 7, 14, &[], "[0, 11, 12, 13] +[14] -[11, 12, 13]"),
    ];
    for (action, old_id, id, partitions, expected) in steps {
        let job = job(action, "ALTER TABLE t ...", &table(id, "a.t").partitions(partitions));
        running.run(with(job, "table_id", json!(old_id))).await;
        running.expect(&all(), 0, &format!("{expected} ALTER TABLE t ...")).await;
    }
    running.run(job(A::DROP_TABLE, "drop table if exists x, t", &table(14, "a.t"))).await;
    running.expect(&all(), 14, "[0, 14] -[14] DROP TABLE `a`.`t`").await;
    running.run(job(A::RECOVER_TABLE, "recover table by job 12", &table(14, "a.t"))).await;
    running.expect(&all(), 0, "[0] +[14] RECOVER TABLE `a`.`t`").await;
}

#[tokio::test(start_paused = true)]
async fn exchange_trades_one_physical_id() {
    let mut running = Running::with(&[table(5, "a.p").partitions(&[6, 7]), table(8, "b.t")]).await;
    let job = job(
        A::EXCHANGE_PARTITION,
        "alter table a.p exchange partition p0 with table t without validation",
        &table(5, "a.p").partitions(&[8, 7]),
    );
    running.run(with(with(job, "table_id", json!(8)), "schema_id", json!(2))).await;

    let text = "alter table a.p exchange partition p0 with table `b`.`t` without validation";
    running.expect(&all(), 8, &format!("[0, 6, 7, 8] {text}")).await;
    running.expect(&filter(&["a.*"]), 6, &format!("[0, 6, 7] +[8] -[6] {text}")).await;
    running.expect(&filter(&["b.*"]), 8, &format!("[0, 8] +[6] -[8] {text}")).await;
    assert_eq!(
        (running.name(6, running.now).await.unwrap(), running.name(8, running.now).await.unwrap()),
        ("b.t".into(), "a.p".into())
    );
}

#[tokio::test(start_paused = true)]
async fn batch_of_creates_is_filtered_table_by_table() {
    let mut running = Running::with(&[]).await;
    let tables = [table(5, "a.x"), keyless(6, "a.y"), table(7, "a.z")];
    let query =
        "create table x (id int key comment ';'); create table y (id int); create table z (id int key clustered);";
    let binlog = json!({"SchemaVersion": 9, "MultipleTableInfos": tables.each_ref().map(|table| table.json())});
    running.run(with(job(A::CREATE_TABLES, query, &tables[0]), "binlog", binlog)).await;
    let z = "create table z (id int key /*T![clustered_index] clustered */)";
    running.expect(&all(), 0, &format!("[0] +[5, 7] create table x (id int key comment ';'); {z}")).await;
    running.expect(&filter(&["a.z"]), 0, &format!("[0] +[7] {z}")).await;
}

#[tokio::test(start_paused = true)]
async fn source_of_like_is_qualified_and_takes_part() {
    let mut running = Running::with(&[table(5, "a.Src"), table(6, "a.both"), table(7, "b.both")]).await;
    let read = json!([{"database": "b", "table": "t"}, {"database": "a", "table": "both", "mode": 1}]);
    let like = job(A::CREATE_TABLE, "create table b.t like `both`", &table(8, "b.t"));
    running.run(with(like, "involving_schema_info", read)).await;
    running.expect(&all(), 6, "[0, 6] +[8] create table b.t like `a`.`both`").await;
    running.run(job(A::CREATE_TABLE, "create table b.u (like src)", &table(9, "b.u"))).await;
    running.expect(&all(), 5, "[0, 5] +[9] create table b.u (like `a`.`Src`)").await;
}

#[tokio::test(start_paused = true)]
async fn view_waits_for_every_table() {
    let mut running = Running::with(&[table(5, "a.t")]).await;
    let view = |id| keyless(id, "b.v").view("SELECT `a`.`t`.`id` AS `id` FROM `a`.`t`");
    running.run(job(A::CREATE_VIEW, "create view b.v as select * from t", &view(6))).await;
    running.expect(&all(), 5, "all create view b.v as select * from `a`.t").await;
    assert!(running.event(&filter(&["a.*"]), 5).await.is_none());
    running.run(job(A::DROP_VIEW, "drop view w, v", &view(6))).await;
    running.expect(&all(), 0, "[0] DROP VIEW `b`.`v`").await;

    running.run(job(A::MODIFY_TABLE_COMMENT, "alter table t comment ''", &table(5, "a.t"))).await;
    running.run(job(A::CREATE_VIEW, "create view v as select 1", &view(7))).await;
    let next = running.store.next_ddls(&all(), &[100, 110, 130].map(|ts| (TableId(5), Ts(ts)))).await.unwrap().next;
    assert_eq!(Vec::from_iter(next.iter().flatten().map(|event| event.commit_ts.0)), [110, 130, 140]);
}

#[tokio::test(start_paused = true)]
async fn parents_of_foreign_keys_take_part_even_after_a_rename() {
    let mut running = Running::with(&[table(5, "b.parent")]).await;
    running.run(job(A::CREATE_TABLE, "create table c (...)", &table(6, "a.c").references("b", "PARENT"))).await;
    running.expect(&all(), 5, "[0, 5] +[6] create table c (...)").await;
    running.run(job(A::RENAME_TABLE, "rename table parent to elder", &table(5, "b.elder"))).await;
    running.run(job(A::DROP_FOREIGN_KEY, "alter table c drop foreign key f", &table(6, "a.c"))).await;
    running.expect(&all(), 5, "[5, 6] alter table c drop foreign key f").await;
    running.expect(&filter(&["a.*"]), 6, "[6] alter table c drop foreign key f").await;
    running.run(job(A::MODIFY_TABLE_COMMENT, "alter table c comment ''", &table(6, "a.c"))).await;
    assert!(running.event(&all(), 5).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn added_index_is_named_as_upstream() {
    let before = table(5, "a.t").index("v", &["v"]);
    let mut running = Running::with(std::slice::from_ref(&before)).await;
    running.run(job(A::ADD_INDEX, "alter table t add key (v)", &before.index("v_2", &["v"]))).await;
    running.expect(&all(), 5, "[5] alter table t add key `v_2` (v)").await;
    running.run(job(A::ADD_COLUMNAR_INDEX, "alter table t add fulltext index f (v)", &table(5, "a.t"))).await;
    assert_eq!(running.event(&all(), 5).await.unwrap().action, A(230));
}

#[tokio::test(start_paused = true)]
async fn unreplicated_job_gives_an_event_only_if_rows_read_differently() {
    let mut running = Running::with(&[table(5, "a.t")]).await;
    running
        .run(with(job(A::LOCK_TABLE, "lock tables b.x read, t read", &table(5, "a.t")), "schema_id", json!(2)))
        .await;
    assert!(running.event(&all(), 5).await.is_none());
    assert_eq!(running.name(5, running.now).await.unwrap(), "a.t");
    running.run(job(A::CREATE_SEQUENCE, "create sequence s", &table(6, "a.s").sequence())).await;
    running
        .run(job(A::CREATE_TABLE, "create global temporary table g", &table(7, "a.g").set("temp_table_type", json!(1))))
        .await;
    assert!(running.store.next_ddls(&all(), &[(TableId::TRIGGER, START)]).await.unwrap().next[0].is_none());

    running.run(job(A::REPAIR_TABLE, "admin repair table t create table t", &table(5, "a.t").column("c int"))).await;
    running.expect(&all(), 5, "[5]").await;
    let schemas = running.store.table_schemas(&[(TableId(5), running.now.prev()), (TableId(5), running.now)]).await;
    assert_eq!(Vec::from_iter(schemas.unwrap().iter().flatten().map(|table| table.columns().len())), [2, 3]);
}
