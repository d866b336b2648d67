//! An upstream that holds changes back, takes them away or stores them oddly.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tiderace_common::{Span, Ts};
use tiderace_testbed::unstable::cluster::Mutation;
use tiderace_testbed::unstable::encode::{Datum, Time, TimeKind};
use tiderace_testbed::unstable::tidb::{Action, Column, DefaultValue, Table, Transaction};

use super::rig::{Rig, name};

async fn span(rig: &Rig, table: &str) -> Result<Span> {
    Ok(Span::whole(rig.tidb.table(&name(table)).await?.id))
}

/// Makes a row of `t`, deletes it again, and returns the write that would bring it back.
async fn stored_row(rig: &Rig, id: i64) -> Result<Mutation> {
    rig.insert("t", id).await?;
    let (key, value) = rig.cluster.scan(&span(rig, "t").await?.range()).pop().context("no row is stored")?;
    rig.tidb.commit(Transaction::default().delete(&name("t"), vec![id.into()])).await?;
    Ok(Mutation::put(key, value))
}

pub(super) async fn silent_region_is_named_and_subscribed_again(rig: &mut Rig) -> Result<()> {
    rig.start().await?;
    rig.create("t").await?;
    rig.catch_up().await?;
    let key = span(rig, "t").await?.range().start;
    ensure!(rig.cluster.silence(&key) > 0, "nobody was listening");
    rig.insert("t", 1).await?;
    let region = rig.cluster.region_at(&key);
    rig.stalled_by(&format!("region {} on store {}", region.id, region.leader), 1).await?;
    rig.catch_up().await?;
    rig.expect_ids("t", "1").await
}

pub(super) async fn live_lock_is_named_and_left_alone(rig: &mut Rig) -> Result<()> {
    rig.start().await?;
    rig.create("t").await?;
    let row = stored_row(rig, 1).await?;
    let mut open = rig.cluster.begin().with_ttl(Duration::from_secs(3600));
    open.prewrite(&[row])?;
    rig.stalled_by(&open.start_ts().to_string(), 1).await?;
    open.commit()?;
    rig.catch_up().await?;
    rig.expect_ids("t", "1").await
}

pub(super) async fn start_ts_is_either_held_against_gc_or_refused(rig: &mut Rig) -> Result<()> {
    let arguments = rig.cdc.arguments.clone();
    let start_at = |rig: &mut Rig, ts: Ts| {
        rig.cdc.arguments = [&arguments[..], &["--start-ts".to_owned(), ts.to_string()]].concat();
        rig.cdc.start()
    };
    let collected = rig.cluster.now();
    rig.cluster.advance_gc(rig.cluster.now());
    start_at(rig, collected)?;
    let started = rig.wait("cdc to give up", async |rig| Ok(rig.cdc.checkpoint().is_some())).await;
    let refusal = started.err().context("a changefeed started behind the GC safe point")?;
    ensure!(refusal.to_string().contains("is not above the upstream's GC safe point"), "{refusal}");

    // GC runs flat out from the first moment at which `cdc` has shown itself to PD. It would take the DDL jobs.
    let held = rig.cluster.now();
    rig.tidb.create_database("d").await?;
    rig.create("t").await?;
    let end = rig.insert("t", 1).await?;
    rig.cluster.hold_scans(true);
    start_at(rig, held)?;
    let collect = |rig: &Rig| rig.cluster.advance_gc(rig.cluster.now());
    rig.wait("a service safe point", async |rig| Ok(rig.cluster.service_safe_points().len() > 1)).await?;
    let reached = collect(rig);
    ensure!(reached <= held, "GC reached {reached}, which is past the start ts {held}");
    rig.cluster.hold_scans(false);
    rig.wait("the checkpoint, and GC behind it", async |rig| {
        let reached = collect(rig);
        Ok(reached >= end && rig.cdc.checkpoint() >= Some(end.0))
    })
    .await?;
    rig.expect_ids("t", "1").await
}

/// As when a transaction that began before an ADD COLUMN commits after it.
pub(super) async fn column_that_a_row_lacks_reads_as_the_default_it_was_added_with(rig: &mut Rig) -> Result<()> {
    rig.start().await?;
    rig.create("t").await?;
    let row = stored_row(rig, 1).await?;
    let time = |text| Time::parse(TimeKind::DateTime, text, 0).map(Datum::Time);
    let column = Column::new("c", "datetime")?.added_with_default(time("2021-02-03 04:05:06")?);
    let text = "ALTER TABLE t ADD c DATETIME DEFAULT '2021-02-03 04:05:06'";
    rig.tidb.alter_table(text, &name("t"), Action::AddColumn, |table| table.columns.push(column)).await?;
    // Or the downstream would fill in the right value by itself.
    let later = DefaultValue::Value(time("2030-01-01 00:00:00")?);
    let text = "ALTER TABLE t ALTER c SET DEFAULT '2030-01-01 00:00:00'";
    let set_default = |table: &mut Table| table.columns[1].default = later;
    rig.tidb.alter_table(text, &name("t"), Action::SetDefault, set_default).await?;
    rig.cluster.commit(vec![row]).await?;
    rig.catch_up().await?;
    rig.expect("SELECT CONCAT(id, ' ', c) FROM d.t", "1 2021-02-03 04:05:06").await
}
