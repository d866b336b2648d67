//! Ledger rows that an earlier changefeed of the same name, or another release, has left.

use anyhow::Result;
use tiderace_common::job::ActionType;
use tiderace_common::{DdlEvent, ErrorKind, MaintainerEpoch, Position, Scope, TableId, Ts};
use tiderace_sink::SinkContext;

use super::rig::{EPOCHS, Rig, event, fails, open, term};
use crate::e2e::cases::same;

const FROZEN_SAMPLE: &str = "adapters/sink/samples/mysql-ledger-v1.sql";
const NEWER: &str = "has format 2, from a newer release; this one reads 1";
const CHECKSUMS: &str =
    "CHECKSUM TABLE tidb_cdc.ddl_ts_v1, tidb_cdc.ddl_intent_v1, tidb_cdc.term_v1, tidb_cdc.fence_v1";

pub(super) async fn clearing_spares_other_changefeeds(rig: &mut Rig<'_>) -> Result<()> {
    let create = event(5, ActionType::CREATE_TABLE, &[("t", "CREATE TABLE t (n int)")]);
    let sink = open(&rig.server.url(), term(1)?).await?;
    sink.write_ddl(&create).await?;
    sink.write_syncpoint(Ts(9)).await?;
    // More rows than one transaction deletes, a DDL in progress, and the neighbours.
    rig.run(
        "SET cte_max_recursion_depth=20000; \
         INSERT INTO tidb_cdc.ddl_ts_v1 WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i+1 FROM n WHERE i<12000) \
         SELECT 'it''s','default/feed','7',i,0,0 FROM n; \
         INSERT INTO tidb_cdc.ddl_intent_v1 \
         VALUES ('it''s','default/feed','7','{}'),('it''s','default/Feed','7','{}'); \
         INSERT INTO tidb_cdc.ddl_ts_v1 VALUES ('it''s','default/Feed','7',1,0,0),('other','default/feed','7',1,1,0)",
    )
    .await?;

    let sink = open(&rig.server.url(), term(2)?).await?;
    sink.clear_ledger().await?;
    same(sink.resume_positions(&[TableId(1), TableId(12_000)]).await?, [None, None])?;
    let owners = |table: &str| format!("SELECT ticdc_cluster_id,changefeed FROM tidb_cdc.{table}");
    rig.expect(&owners("ddl_ts_v1"), &["it's|default/Feed", "other|default/feed"]).await?;
    rig.expect(&owners("ddl_intent_v1"), &["it's|default/Feed"]).await?;
    rig.expect("SELECT primary_ts FROM tidb_cdc.syncpoint_v1", &["9"]).await?;
    rig.run("DROP TABLE t").await?;
    sink.write_ddl(&create).await?;
    rig.expect("SHOW TABLES", &["t"]).await
}

pub(super) async fn rows_of_ticdc_are_inherited(rig: &mut Rig<'_>) -> Result<()> {
    rig.run(
        "CREATE DATABASE tidb_cdc; \
         CREATE TABLE tidb_cdc.ddl_ts_v1 (ticdc_cluster_id varchar(255), changefeed varchar(255), ddl_ts varchar(18), \
         table_id bigint(21), finished bool, is_syncpoint bool, PRIMARY KEY (ticdc_cluster_id, changefeed, table_id)); \
         INSERT INTO tidb_cdc.ddl_ts_v1 VALUES ('east','default/cf-1','20',1,1,0), ('east','default/cf-1','30',2,0,0), \
         ('east','default/cf-1','10',-1,1,1), ('west','default/cf-1','90',3,1,0)",
    )
    .await?;
    let mut context = SinkContext::new("east", "cf-1".parse()?);
    (context.epoch, context.upstream_id) = (term(1)?.epoch, Some(u64::MAX));
    let sink = open(&rig.server.url(), context).await?;
    let expected = [Position::ddl(Ts(20)), Position::dml(Ts(30)), Position::syncpoint(Ts(10))];
    same(sink.resume_positions(&[1, 2, 3].map(TableId)).await?, expected.map(Some))?;
    sink.write_ddl(&event(20, ActionType::CREATE_TABLE, &[("t", "CREATE TABLE t (n int)")])).await?;
    rig.expect("SHOW TABLES", &[]).await
}

async fn load_frozen_sample(rig: &mut Rig<'_>) -> Result<()> {
    rig.run(&std::fs::read_to_string(crate::workspace::root().await?.join(FROZEN_SAMPLE))?).await
}

/// The changefeed of that sample. Its last term is 5.
fn frozen(term: u64) -> Result<SinkContext> {
    Ok(SinkContext::new("default", "frozen".parse()?).with_upstream_id(7).with_epoch(MaintainerEpoch(EPOCHS + term)))
}

/// The sample's DDL that has got as far as its second statement.
fn interrupted_ddl() -> DdlEvent {
    let statements = [("x", "CREATE TABLE x (n int)"), ("y", "CREATE TABLE y (n int)")];
    let mut ddl = event(EPOCHS + 30, ActionType::CREATE_TABLES, &statements);
    ddl.scope = Scope::of([TableId::TRIGGER]);
    ddl
}

pub(super) async fn frozen_sample_is_resumed_from(rig: &mut Rig<'_>) -> Result<()> {
    load_frozen_sample(rig).await?;
    fails(open(&rig.server.url(), frozen(4)?).await, ErrorKind::Fenced, "is over")?;
    let sink = open(&rig.server.url(), frozen(6)?).await?;
    let at = |last| Ts(EPOCHS + last);
    let expected = [Position::dml(at(30)), Position::ddl(at(20)), Position::dml(at(40)), Position::syncpoint(at(10))];
    same(sink.resume_positions(&[0, 101, 102, 103].map(TableId)).await?, expected.map(Some))?;
    sink.write_ddl(&interrupted_ddl()).await?;
    rig.expect("SHOW TABLES", &["y"]).await?;
    rig.expect(&format!("SELECT id FROM tidb_cdc.fence_v1 WHERE epoch={} AND NOT revoked", EPOCHS + 5), &[]).await
}

pub(super) async fn newer_format_is_refused_and_left_alone(rig: &mut Rig<'_>) -> Result<()> {
    load_frozen_sample(rig).await?;
    let url = rig.server.url();
    rig.run(
        "CREATE TABLE tidb_cdc.ddl_ts_v2 LIKE tidb_cdc.ddl_ts_v1; \
         INSERT INTO tidb_cdc.ddl_ts_v2 SELECT * FROM tidb_cdc.ddl_ts_v1",
    )
    .await?;
    let before = rig.rows(CHECKSUMS).await?;
    fails(open(&url, frozen(6)?).await, ErrorKind::Unsupported, &format!("ddl_ts_v2 {NEWER}"))?;
    same(rig.rows(CHECKSUMS).await?, before)?;

    // Another changefeed goes on, as long as it can tell that none of the rows is its own.
    let other = || anyhow::Ok(SinkContext::new("default", "other".parse()?));
    open(&url, other()?).await?.close().await;
    rig.run("ALTER TABLE tidb_cdc.ddl_ts_v2 RENAME COLUMN changefeed TO owner").await?;
    fails(open(&url, other()?).await, ErrorKind::Unsupported, NEWER)?;

    rig.run(r#"DROP TABLE tidb_cdc.ddl_ts_v2; UPDATE tidb_cdc.ddl_intent_v1 SET note='{"format":2}'"#).await?;
    let before = rig.rows(CHECKSUMS).await?;
    let sink = open(&url, SinkContext::new("default", "frozen".parse()?)).await?;
    fails(sink.write_ddl(&interrupted_ddl()).await, ErrorKind::Unsupported, NEWER)?;
    same(rig.rows(CHECKSUMS).await?, before)?;
    rig.expect("SHOW TABLES", &[]).await
}
