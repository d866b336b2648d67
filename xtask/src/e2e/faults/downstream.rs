//! A downstream that keeps the changefeed waiting.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mysql_async::prelude::Queryable;
use tiderace_testbed::unstable::tidb::{Action, Ddl, Index, Table};

use super::rig::{Rig, name};

/// Longer than each of the sink's timeouts and than all its retries, in seconds.
const PAST_EVERY_TIMEOUT: u64 = 14;

/// How many statements of a kind the downstream has been sent since it started.
async fn statements_sent(rig: &Rig, kind: &str) -> Result<u64> {
    let query = format!("SHOW GLOBAL STATUS LIKE 'Com_{kind}'");
    let status: Option<(String, u64)> = rig.downstream.connect().await?.query_first(query).await?;
    Ok(status.context("no such counter")?.1)
}

pub(super) async fn long_ddl_is_named_runs_once_and_holds_up_only_its_table(rig: &mut Rig) -> Result<()> {
    rig.start().await?;
    rig.create("slow").await?;
    rig.create("other").await?;
    rig.catch_up().await?;
    let reader = rig.hold("BEGIN; SELECT * FROM d.slow").await?;
    let text = "ALTER TABLE slow ADD INDEX by_id (id)";
    let add_index = |table: &mut Table| table.indexes.push(Index::new("by_id", &["id"]));
    let ddl = rig.tidb.alter_table(text, &name("slow"), Action::AddIndex, add_index).await?;
    rig.insert("slow", 1).await?;
    rig.stalled_by("ADD INDEX", PAST_EVERY_TIMEOUT).await?;

    rig.insert("other", 1).await?;
    rig.await_row("other", 1).await?;
    rig.tidb.execute("TRUNCATE TABLE other", Ddl::TruncateTable(name("other"))).await?;
    rig.create("new").await?;
    for table in ["other", "new"] {
        rig.insert(table, 2).await?;
        rig.await_row(table, 2).await?;
        rig.expect_ids(table, "2").await?;
    }
    let pairs = [("other", "one"), ("new", "two")].map(|(from, to)| (name(from), name(to)));
    rig.tidb.execute("RENAME TABLE other TO one, new TO two", Ddl::RenameTables(pairs.into())).await?;
    rig.insert("two", 3).await?;
    rig.await_row("two", 3).await?;
    rig.expect_checkpoint_below(ddl)?;

    reader.disconnect().await?;
    rig.catch_up().await?;
    rig.expect_ids("slow", "1").await?;
    let sent = statements_sent(rig, "alter_table").await?;
    ensure!(sent == 1, "the DDL was sent {sent} times");
    rig.expect("SELECT COUNT(*) FROM information_schema.statistics WHERE index_name = 'by_id'", "1").await
}

pub(super) async fn blocked_row_write_is_named_and_lands_once(rig: &mut Rig) -> Result<()> {
    rig.start().await?;
    rig.create_keyless("locked").await?;
    rig.create("other").await?;
    rig.catch_up().await?;
    let locker = rig.hold("LOCK TABLES d.locked READ").await?;
    let written = rig.insert("locked", 1).await?;
    rig.stalled_by("rows of `d`.`locked`", PAST_EVERY_TIMEOUT).await?;
    rig.insert("other", 1).await?;
    rig.await_row("other", 1).await?;
    rig.expect_checkpoint_below(written)?;

    // The attempts that timed out are all still waiting for the table.
    locker.disconnect().await?;
    rig.catch_up().await?;
    rig.expect_ids("locked", "1").await
}

pub(super) async fn downstream_that_is_down_is_named_and_waited_for(rig: &mut Rig) -> Result<()> {
    rig.start().await?;
    rig.create("t").await?;
    rig.catch_up().await?;
    rig.downstream.stop().await?;
    let written = rig.insert("t", 1).await?;
    rig.stalled_by("rows of `d`.`t`", 1).await?;

    // Neither the changefeed's own restarts give up, nor a new process.
    let cause = format!("cannot connect to the downstream 127.0.0.1:{}", rig.downstream.port());
    let mentions = |log: &str| log.lines().any(|line| line.contains("retrying: ") && line.contains(&cause));
    rig.wait("the cause to be named", async |rig| Ok(mentions(&rig.cdc.log()?))).await?;
    rig.cdc.kill()?;
    let earlier = rig.cdc.log()?.len();
    rig.cdc.start()?;
    rig.wait("the cause to be named again", async |rig| Ok(mentions(&rig.cdc.log()?[earlier..]))).await?;
    rig.expect_checkpoint_below(written)?;

    rig.insert("t", 2).await?;
    rig.downstream.restart().await?;
    rig.catch_up().await?;
    rig.expect_ids("t", "1,2").await
}

pub(super) async fn restart_at_a_stalled_barrier_repeats_no_earlier_row(rig: &mut Rig) -> Result<()> {
    // The saved checkpoint stays before everything, so only the ledger knows where the tables stand.
    rig.cdc.checkpoint_interval = "1h";
    rig.start().await?;
    rig.create_keyless("a").await?;
    rig.create_keyless("b").await?;
    rig.create("ready").await?;
    rig.insert("ready", 1).await?;
    rig.await_row("ready", 1).await?;
    let first_row = rig.insert("a", 1).await?;
    rig.insert("b", 2).await?;
    rig.await_row("b", 2).await?;
    let reader = rig.hold("BEGIN; SELECT * FROM d.b").await?;
    let swap = [("a", "swap"), ("b", "a"), ("swap", "b")].map(|(from, to)| (name(from), name(to)));
    rig.tidb.execute("RENAME TABLE a TO swap, b TO a, swap TO b", Ddl::RenameTables(swap.into())).await?;
    rig.insert("a", 3).await?;
    rig.insert("b", 4).await?;
    rig.stalled_by("RENAME TABLE", 1).await?;

    rig.cdc.kill()?;
    rig.expect_checkpoint_below(first_row)?;
    rig.cdc.checkpoint_interval = "20ms";
    let earlier = rig.cdc.log()?.len();
    rig.cdc.start()?;
    rig.wait("the barrier to stall again", async |rig| Ok(rig.cdc.log()?[earlier..].contains("RENAME TABLE"))).await?;
    reader.disconnect().await?;
    rig.catch_up().await?;
    rig.expect_ids("a", "2,3").await?;
    rig.expect_ids("b", "1,4").await
}

pub(super) async fn syncpoint_stands_between_the_rows_of_a_table_created_just_before_it(rig: &mut Rig) -> Result<()> {
    const INTERVAL_MS: u64 = 600_000;
    let pass_a_syncpoint = |rig: &Rig| {
        rig.cluster
            .advance_clock(Duration::from_millis(INTERVAL_MS + 1 - rig.cluster.now().physical_ms() % INTERVAL_MS));
    };
    rig.cdc.configure("enable-sync-point = true\nsync-point-interval = '10m'\n")?;
    rig.start().await?;
    pass_a_syncpoint(rig);
    rig.catch_up().await?;

    let locker = rig.hold("LOCK TABLES tidb_cdc.syncpoint_v1 READ").await?;
    rig.create("t").await?;
    let before = rig.insert("t", 1).await?;
    pass_a_syncpoint(rig);
    let after = rig.insert("t", 2).await?;
    rig.stalled_by("the sink to write the syncpoint", 1).await?;
    rig.expect_ids("t", "1").await?;

    locker.disconnect().await?;
    rig.catch_up().await?;
    rig.expect_ids("t", "1,2").await?;
    let between = format!("CAST(primary_ts AS UNSIGNED) BETWEEN {before} AND {after}");
    rig.expect(&format!("SELECT COUNT(*) FROM tidb_cdc.syncpoint_v1 WHERE {between}"), "1").await
}

pub(super) async fn dropped_database_waits_for_a_table_created_just_before_it(rig: &mut Rig) -> Result<()> {
    rig.start().await?;
    rig.catch_up().await?;
    // As a backlog, the drop is known before the table has been started.
    rig.cdc.kill()?;
    rig.create("t").await?;
    rig.insert("t", 1).await?;
    rig.tidb.execute("DROP DATABASE d", Ddl::DropDatabase("d".into())).await?;
    rig.tidb.create_database("d").await?;
    rig.create("t").await?;
    rig.insert("t", 2).await?;
    rig.cdc.start()?;
    rig.catch_up().await?;
    rig.expect_ids("t", "2").await
}
