//! What may happen while `cdc run` copies.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tiderace_common::KeyRange;
use tiderace_testbed::unstable::cluster::{ClusterOptions, RegionFault};

use super::rig::{Ground, REGIONS, ROWS, Rig};
use super::writer::Writer;
use crate::e2e::cdc::EVERY_TABLE;

/// Most of them would fail downstream, or leave other rows, if they ran before their table was copied.
const CHANGES: &str = "
    USE d;
    UPDATE altered SET v = id WHERE id % 7 = 0;
    ALTER TABLE altered ADD COLUMN added INT NOT NULL DEFAULT 7, DROP COLUMN note;
    UPDATE altered SET added = id WHERE id % 11 = 0;
    DELETE FROM renamed WHERE id % 3 = 0;
    RENAME TABLE renamed TO moved;
    CREATE TABLE renamed (other INT PRIMARY KEY);
    INSERT INTO renamed VALUES (1);
    UPDATE moved SET id = -id WHERE id % 10 = 0;
    TRUNCATE TABLE truncated;
    INSERT INTO truncated VALUES (5, 5, 'after');
    UPDATE dropped SET v = 1;
    DROP TABLE dropped;
    DROP VIEW seen";

pub(super) async fn writes_and_ddl_follow_the_copy(ground: Ground<'_>) -> Result<()> {
    let mut rig = Rig::new(ground).await?;
    let mut held = Vec::new();
    for table in ["altered", "renamed", "truncated", "dropped", "busy"] {
        held.extend(rig.create(table).await?.pop());
    }
    rig.source("CREATE VIEW d.seen AS SELECT id FROM d.dropped; CREATE TABLE d.`empty` (id INT PRIMARY KEY)").await?;
    let writer = Writer::start(&rig, &["busy"]).await?;
    let start = rig.start_held(&held).await?;
    rig.source(CHANGES).await?;
    rig.wait("some rows", async |rig| rig.expect("SELECT COUNT(*) > 0 FROM d.altered", 1).await).await?;
    let checkpoint = rig.checkpoint().await?;
    ensure!(checkpoint <= start, "the checkpoint has passed {start} before the copy was complete");
    rig.reads.release();
    rig.catch_up().await?;
    writer.stop().await?;
    rig.finish().await
}

pub(super) async fn gc_is_held_even_while_cdc_is_down(ground: Ground<'_>) -> Result<()> {
    let mut rig = Rig::new(ground).await?;
    let regions = rig.create("t").await?;
    let start = rig.start_held(&regions).await?;
    let changed = rig.source("UPDATE d.t SET v = 1 WHERE id % 2 = 0; DELETE FROM d.t WHERE id % 5 = 0").await?;
    let expect_held = |rig: &Rig<'_>| {
        let reached = rig.cluster.advance_gc(rig.cluster.now());
        ensure!(reached <= start, "GC reached {reached}, which is past the snapshot's ts {start}");
        Ok(())
    };
    expect_held(&rig)?;
    rig.kill().await?;
    expect_held(&rig).context("while cdc is down")?;
    rig.start_held(&regions).await?;
    expect_held(&rig).context("after a restart")?;
    rig.reads.release();
    rig.wait("GC to go on after the copy", async |rig| {
        ensure!(rig.cluster.advance_gc(rig.cluster.now()) >= changed, "it is still held");
        Ok(())
    })
    .await?;
    rig.finish().await
}

pub(super) async fn kill_redoes_no_finished_range(ground: Ground<'_>) -> Result<()> {
    let mut rig = Rig::new(ground).await?;
    let mut finished = rig.create("a").await?;
    finished.extend(rig.create("b").await?);
    let held = finished.remove(REGIONS + REGIONS / 2);
    rig.start_held(std::slice::from_ref(&held)).await?;
    let copied = 2 * ROWS - ROWS / REGIONS;
    rig.await_value("SELECT (SELECT COUNT(*) FROM d.a) + (SELECT COUNT(*) FROM d.b)", copied).await?;
    rig.await_saved_rows(copied).await?;
    rig.kill().await?;

    // What is finished is a set of keys, whatever has become of the regions.
    rig.cluster.merge_at(&held.start);
    rig.cluster.merge_at(&held.end);
    rig.split("a", REGIONS + 3).await?;
    rig.source("UPDATE d.a SET v = 1 WHERE id % 9 = 0; DELETE FROM d.b WHERE id % 9 = 0").await?;
    rig.reads.release();
    rig.cdc.start()?;
    rig.expect_equal().await?;
    finished.push(held);
    expect_read_once(&rig, &finished)?;

    // Nor does the flag copy anything once the copy is complete.
    rig.kill().await?;
    rig.cdc.start()?;
    rig.expect_equal().await?;
    expect_read_once(&rig, &finished).context("after a second restart")?;
    rig.finish().await
}

/// `regions` are those of [`Rig::create`].
pub(super) fn expect_read_once(rig: &Rig<'_>, regions: &[KeyRange]) -> Result<()> {
    // The estimate takes a few reads of single rows.
    let once = ROWS / REGIONS..ROWS / REGIONS * 11 / 10;
    let read: Vec<_> = regions.iter().map(|region| rig.reads.pairs_in(region)).collect();
    ensure!(read.iter().all(|rows| once.contains(rows)), "of {} rows in each region, {read:?} were read", once.start);
    Ok(())
}

pub(super) async fn changed_route_is_refused_until_it_is_put_back(ground: Ground<'_>) -> Result<()> {
    let mut rig = Rig::new(ground).await?;
    let held = rig.create("t").await?.split_off(REGIONS - 1);
    rig.start_held(&held).await?;
    rig.await_value("SELECT COUNT(*) FROM d.t", ROWS - ROWS / REGIONS).await?;
    rig.await_saved_rows(ROWS - ROWS / REGIONS).await?;
    rig.kill().await?;
    rig.reads.release();

    rig.cdc.configure(&format!("{EVERY_TABLE}[[sink.dispatchers]]\nmatcher = ['d.t']\ntarget-table = 'elsewhere'"))?;
    // A refusal that saved the new routing would let the second start through.
    for _ in 0..2 {
        rig.cdc.start()?;
        rig.cdc.await_refusal(&["the routing has changed", "put it back"]).await?;
        rig.expect("SELECT GROUP_CONCAT(table_name) FROM information_schema.tables WHERE table_schema = 'd'", "t")
            .await?;
    }
    rig.cdc.configure(EVERY_TABLE)?;
    rig.cdc.start()?;
    rig.finish().await
}

/// Putting the data directory back is as if the kill had fallen between writing rows and saving that.
pub(super) async fn unsaved_rows_are_not_doubled_even_without_a_key(ground: Ground<'_>) -> Result<()> {
    let mut rig = Rig::new(ground).await?;
    let tables = [rig.create("keyed").await?, rig.create_keyed_by("keyless", "").await?];
    rig.start_held(&tables.concat()).await?;
    let saved = fs::read(rig.checkpoint_file())?;
    rig.reads.hold(tables.map(|mut regions| regions.remove(0)));
    for table in ["keyed", "keyless"] {
        rig.await_value(&format!("SELECT COUNT(*) FROM d.{table}"), ROWS - ROWS / REGIONS).await?;
    }
    rig.kill().await?;
    fs::write(rig.checkpoint_file(), saved)?;
    rig.cdc.start()?;
    rig.finish().await
}

pub(super) async fn downstream_crashes(ground: Ground<'_>) -> Result<()> {
    let mut rig = Rig::new(ground).await?;
    let held = rig.create("t").await?.split_off(REGIONS / 2);
    let writer = Writer::start(&rig, &["t"]).await?;
    rig.start_held(&held).await?;
    rig.await_value("SELECT COUNT(*) > 0 FROM d.t", 1).await?;
    rig.servers.downstream.crash().await?;
    rig.reads.release();
    rig.servers.downstream.restart().await?;
    rig.catch_up().await?;
    writer.stop().await?;
    rig.finish().await
}

/// Under the testbed's own chaos, which aims at fresh writes, and with a blow at each region while its scan is under way.
pub(super) async fn regions_split_merge_move_and_fail(ground: Ground<'_>) -> Result<()> {
    let (mut random, chaos_tick) = (fastrand::Rng::with_seed(ground.seed), Duration::from_millis(25));
    let options = ClusterOptions { chaos: Some(ground.seed), chaos_tick, ..ClusterOptions::default() };
    let mut rig = Rig::with(ground, options).await?;
    let mut held = rig.create("a").await?;
    held.extend(rig.create("b").await?);
    let writer = Writer::start(&rig, &["a", "b"]).await?;
    rig.start_held(&held).await?;
    for turn in 0..held.len() {
        let region = held.swap_remove(random.usize(..held.len()));
        let (middle, _) = random.choice(rig.cluster.scan(&region)).context("a region is empty")?;
        match turn % 4 {
            0 => rig.cluster.split_at(middle),
            1 => drop(rig.cluster.merge_at(middle)),
            2 => drop(rig.cluster.move_leader(middle)),
            _ => rig.cluster.fail_next_request(middle, RegionFault::RETRYABLE[turn / 4 % RegionFault::RETRYABLE.len()]),
        }
        rig.reads.hold(held.iter().cloned());
        // Only gives the chaos its turns.
        tokio::time::sleep(4 * chaos_tick).await;
    }
    rig.catch_up().await?;
    writer.stop().await?;
    rig.finish().await
}
