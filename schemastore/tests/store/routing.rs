//! DDL under routing rules.

use std::time::Duration;

use tiderace_common::job::ActionType as A;
use tiderace_common::schema::TableName;
use tiderace_common::{SchemaStore, TableFilter};

use crate::upstream::*;

const FAILED: &str = "[CDC:ErrTableRoutingFailed]";
const CONFLICT: &str = "[CDC:ErrTableRouteConflict]";

fn merged() -> TableFilter {
    routing(&[("*.*", "m", "")])
}

#[tokio::test(start_paused = true)]
async fn statement_has_routed_names_and_remembers_its_sources() {
    let mut running = Running::with(&[table(5, "a.t")]).await;
    running.run(renames(&[(5, "a.t", "b.u")])).await;
    let filter = routing(&[("*.*", "m", "{schema}_{table}")]);
    running.expect(&filter, 5, "[0, 5] RENAME TABLE `m`.`a_t` TO `m`.`b_u`").await;
    running.expect(&all(), 5, "[0, 5] RENAME TABLE `a`.`t` TO `b`.`u`").await;

    let event = running.event(&filter, 5).await.unwrap();
    let statement = &event.statements[0];
    let (before, after) = (statement.before.as_ref().unwrap(), statement.after.as_ref().unwrap());
    assert_eq!((statement.other.as_ref(), &statement.name), (Some(before.name()), after.name()));
    assert_eq!((statement.source_other(), statement.source_name()), (Some(before.source_name()), after.source_name()));
    assert_eq!((after.name(), after.source_name()), (&TableName::new("m", "b_u"), &TableName::new("b", "u")));
}

#[tokio::test(start_paused = true)]
async fn names_typed_in_another_case_are_routed_as_their_rows_are() {
    let filter = routing(&[("*.*", "", "{table}_r")]);
    let mut running = Running::with(&[table(5, "a.Parent")]).await;
    let child = table(6, "a.c").references("a", "PARENT");
    running.run(job(A::CREATE_TABLE, "create table C (id int references PARENT (id))", &child)).await;
    running.expect(&filter, 0, "[0, 5] +[6] create table `a`.`c_r` (id int references `a`.`Parent_r` (id))").await;
    let view = keyless(7, "b.v").view("SELECT 1 FROM `a`.`parent`");
    running.run(job(A::CREATE_VIEW, "create view b.v as select 1 from parent", &view)).await;
    running.expect(&filter, 0, "all create view `b`.`v_r` as select 1 from `a`.`Parent_r`").await;
}

#[tokio::test(start_paused = true)]
async fn rename_that_keeps_the_target_has_no_statement() {
    let mut running = Running::with(&[table(5, "a.t")]).await;
    running.run(renames(&[(5, "a.t", "b.t")])).await;
    running.expect(&merged(), 5, "[0, 5]").await;
}

#[tokio::test(start_paused = true)]
async fn sources_that_share_a_target_are_refused_at_the_start() {
    let running = Running::with(&[table(5, "a.t"), keyless(6, "b.T").view("SELECT 1"), keyless(7, "b.u")]).await;
    let error = running.store.tables(&merged(), START).await.unwrap_err().to_string();
    assert_eq!(error, format!("{CONFLICT} `a`.`t` and `b`.`T` are both routed to `m`.`t`"));

    let mut onto_keyless = routing(&[("a.t", "b", "u")]);
    assert_eq!(running.replicated(&onto_keyless, START).await, [5]);
    onto_keyless.force_replicate = true;
    assert!(running.store.tables(&onto_keyless, START).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn target_passes_to_another_source_only_once_it_is_free() {
    let mut running = Running::with(&[table(5, "a.t"), table(6, "b.new")]).await;
    running.run(renames(&[(5, "a.t", "a.old"), (6, "b.new", "b.t")])).await;
    let expected = "[0, 5, 6] RENAME TABLE `m`.`t` TO `m`.`old`; RENAME TABLE `m`.`new` TO `m`.`t`";
    running.expect(&merged(), 0, expected).await;

    running.run(job(A::CREATE_TABLE, "create table t (id int key)", &table(7, "a.t"))).await;
    running.expect_refused(&merged(), &[CONFLICT, "`a`.`t` and `b`.`t` are both routed to `m`.`t`"]).await;
    running.expect_refused(&ignoring(merged(), "*.*", &["create table"], &[]), &[CONFLICT]).await;
}

#[tokio::test(start_paused = true)]
async fn conflict_is_found_after_the_history_has_been_collected() {
    let mut running = Running::with(&[]).await;
    running.run(job(A::CREATE_TABLE, "create table x (id int key)", &table(5, "a.x"))).await;
    running.expect(&merged(), 0, "[0] +[5] create table `m`.`x` (id int key)").await;
    running.run(job(A::CREATE_TABLE, "create table t (id int key)", &table(6, "a.t"))).await;
    let floor = running.now;
    running.run(job(A::ADD_COLUMN, "alter table x add w int", &table(5, "a.x").column("w int"))).await;
    running.expect(&merged(), 5, "[5] alter table `m`.`x` add w int").await;

    running.upstream.pd.advance_gc(floor);
    while running.store.tables(&all(), floor.prev()).await.is_ok() {
        tokio::time::sleep(Duration::from_secs(60)).await;
        running.upstream.pd.advance_gc(floor);
    }
    running.run(job(A::CREATE_TABLE, "create table t (id int key)", &table(7, "b.t"))).await;
    running.expect_refused(&merged(), &[CONFLICT]).await;
}

#[tokio::test(start_paused = true)]
async fn table_outside_the_filter_cannot_reach_another_tables_target() {
    let mut only_a = merged();
    only_a.rules = filter(&["a.*"]).rules;
    let (plain, query) = (table(8, "b.t"), "alter table a.p exchange partition p0 with table b.t");
    let mut running = Running::with(&[table(4, "a.t"), table(5, "a.p").partitions(&[6, 7]), plain.clone()]).await;
    running.run(exchange(query, &table(5, "a.p").partitions(&[8, 7]), &plain)).await;
    running.expect_refused(&only_a, &[CONFLICT, "`a`.`t` and `b`.`t`"]).await;
}

#[tokio::test(start_paused = true)]
async fn schema_is_dropped_only_if_its_target_holds_exactly_its_tables() {
    let mut running = Running::with(&[table(5, "a.t"), table(6, "a.u"), table(7, "b.w")]).await;
    running.run(schema_job(A::DROP_SCHEMA, "drop database a", 1, "a")).await;
    running.expect(&routing(&[("a.*", "m", "")]), 0, "[0, 5, 6] -[5, 6] drop database `m`").await;
    let words = [FAILED, "it would drop `m`, which also holds `b`.`w`", "ignore-txn-start-ts = [107]"];
    running.expect_refused(&merged(), &words).await;
    running.expect_refused(&routing(&[("b.*", "a", "")]), &[FAILED, "it would drop `a`, which also holds"]).await;
    running.expect_refused(&routing(&[("a.t", "m", "")]), &[FAILED, "it would drop `m` and leave `a`.`u`"]).await;
    running.expect(&ignoring(merged(), "*.*", &["drop database"], &[]), 0, "[0, 5, 6] -[5, 6]").await;

    running.run(schema_job(A::DROP_SCHEMA, "drop database b", 2, "b")).await;
    running.expect(&merged(), 0, "[0, 7] -[7] drop database `m`").await;
}

#[tokio::test(start_paused = true)]
async fn ambiguous_schema_and_special_indexes_are_refused_unless_withheld() {
    let split = || routing(&[("c.t", "m", ""), ("c.*", "n", "")]);
    let mut running = Running::with(&[table(5, "a.t")]).await;
    running.run(schema_job(A::CREATE_SCHEMA, "create database c", 3, "c")).await;
    running.expect_refused(&split(), &[FAILED, "schema `c` to both `m` and `n`"]).await;
    assert!(running.event(&ignoring(split(), "c.*", &["create schema"], &[]), 0).await.is_none());

    running.run(job(A::ADD_COLUMNAR_INDEX, "alter table t add fulltext index (v)", &table(5, "a.t"))).await;
    running.expect_refused(&split(), &[FAILED, "full-text"]).await;
    running.expect(&ignoring(split(), "a.t", &["add fulltext index"], &[]), 5, "[5]").await;
}
