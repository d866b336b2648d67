//! The copy of `cdc server`, through its API and `cdc cli`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reqwest::{Method, StatusCode};
use rustix::process::Signal;
use serde_json::{Value, json};
use tiderace_common::KeyRange;
use tiderace_testbed::unstable::cluster::ClusterOptions;

use super::during::expect_read_once;
use super::limits::RATE;
use super::rig::{CHANGEFEED, Ground, REGIONS, ROWS, Rig};
use super::writer::Writer;
use crate::e2e::etcd::Etcd;
use crate::e2e::process::Process;
use crate::e2e::server::Node;

const CLI_LIMIT: Duration = Duration::from_secs(120);
const SETTINGS: &str = "capture-session-ttl = 5\n";
/// A row fewer, one altered and one more.
const DAMAGE: &str =
    "DELETE FROM d.t WHERE id = 1; UPDATE d.t SET note = 'wrong' WHERE id = 2; INSERT INTO d.t VALUES (-1, 0, '')";

/// With one store, each node has one connection for its scans.
async fn start(ground: Ground<'_>, nodes: usize) -> Result<(Rig<'_>, Etcd)> {
    let etcd = Etcd::start(ground.dir).await?;
    let options = ClusterOptions { etcd: Some(etcd.url().to_owned()), stores: 1, ..ClusterOptions::default() };
    let mut rig = Rig::with(ground, options).await?;
    for number in 0..nodes {
        let node = Node::launch(&rig.binaries.cdc, &rig.cluster.pd_url(), rig.dir, number, SETTINGS).await?;
        rig.nodes.push(node);
    }
    Ok((rig, etcd))
}

/// Runs `cdc cli changefeed` on the rig's changefeed. `line` is split at its spaces.
async fn cli(rig: &Rig<'_>, line: &str) -> Result<()> {
    spawn_cli(rig, line, "cli.log")?.succeed_within(CLI_LIMIT).await
}

fn spawn_cli(rig: &Rig<'_>, line: &str, log: &str) -> Result<Process> {
    let node = rig.nodes.iter().find(|node| node.process.is_some()).context("no node runs")?;
    let mut command = std::process::Command::new(&rig.binaries.cdc);
    command.env_clear().env("HOME", rig.dir).args(["cli", "changefeed"]).args(line.split_whitespace());
    command.args(["-c", "main", "--server", &format!("http://{}", node.address())]);
    Process::spawn("cdc cli", &mut command, &rig.dir.join(log))
}

async fn expect_failure(mut cli: Process, words: &str) -> Result<()> {
    let (status, log) = (cli.end_within(CLI_LIMIT).await?, cli.log_tail());
    ensure!(status.code() == Some(1) && log.contains(words), "expected {words:?}, but it ended with {status}\n{log}");
    Ok(())
}

async fn create(rig: &Rig<'_>, flags: &str) -> Result<()> {
    cli(rig, &format!("create --sink-uri {} --initial-snapshot {flags}", rig.servers.downstream.url())).await
}

/// Waits until the progress has every field of `expected`, and returns it whole.
async fn await_progress(rig: &mut Rig<'_>, expected: Value) -> Result<Value> {
    rig.wait(&format!("the progress to be {expected}"), async |rig| {
        let progress = rig.api()?.get(&format!("{CHANGEFEED}/snapshot")).await?;
        let mut fields = expected.as_object().into_iter().flatten();
        ensure!(fields.all(|(name, value)| progress[name] == *value), "it is {progress}");
        Ok(progress)
    })
    .await
}

async fn await_readers(rig: &mut Rig<'_>, count: usize) -> Result<()> {
    rig.wait(&format!("scans by {count} nodes"), async |rig| {
        let clients: BTreeSet<_> = rig.reads.waiting().iter().filter_map(|scan| scan.client).collect();
        ensure!(clients.len() == count, "they come from {clients:?}");
        Ok(())
    })
    .await
}

pub(super) async fn copy_is_spread_and_outlives_a_node(ground: Ground<'_>) -> Result<()> {
    let (mut rig, _etcd) = start(ground, 3).await?;
    let mut regions = Vec::new();
    for table in ["a", "b", "c", "busy"] {
        regions.extend(rig.create(table).await?);
    }
    let writer = Writer::start(&rig, &["busy"]).await?;
    rig.reads.hold(regions.clone());
    create(&rig, "").await?;
    await_readers(&mut rig, 3).await?;

    let held = regions.swap_remove(0);
    rig.reads.hold([held]);
    let progress = await_progress(&mut rig, json!({"tables_done": 3, "ranges_done": 4 * REGIONS - 1})).await?;
    ensure!(progress["nodes"].as_array().map(Vec::len) == Some(3), "not every node has copied rows: {progress}");
    let home = rig.api()?.get(CHANGEFEED).await?["maintainer_addr"].take();
    let node = rig.nodes.iter_mut().find(|node| home == node.address());
    node.with_context(|| format!("no node is at {home}"))?.kill();
    rig.reads.release();
    rig.catch_up().await?;
    writer.stop().await?;
    // The writer has changed how many rows the regions of its table have.
    expect_read_once(&rig, &regions[1..3 * REGIONS])?;
    rig.finish().await
}

pub(super) async fn progress_is_served_and_a_pause_keeps_it(ground: Ground<'_>) -> Result<()> {
    let (mut rig, _etcd) = start(ground, 2).await?;
    let mut regions = rig.create("a").await?;
    regions.extend(rig.create("b").await?);
    rig.reads.hold(regions.last().cloned());
    let ts = rig.cluster.now().0;
    let config = json!({"initial_snapshot": {"enable": true}});
    let uri = rig.servers.downstream.url();
    let body = json!({"changefeed_id": "main", "sink_uri": uri, "start_ts": ts, "replica_config": config});
    rig.api()?.post("/api/v2/changefeeds", &body).await?;

    let expected = json!({
        "state": "copying", "ts": ts, "tables_done": 1, "tables_total": 2,
        "ranges_done": 2 * REGIONS - 1, "ranges_total": 2 * REGIONS, "rows": 2 * ROWS - ROWS / REGIONS,
    });
    let progress = await_progress(&mut rig, expected).await?;
    ensure!(progress["seconds_left"].is_number(), "there is no estimate in {progress}");
    cli(&rig, "pause").await?;
    rig.await_no_held_scan().await?;
    rig.reads.release();
    cli(&rig, "resume").await?;
    rig.expect_equal().await?;
    await_progress(&mut rig, json!({"state": "done", "tables_done": 2, "rows": 2 * ROWS})).await?;
    expect_read_once(&rig, &regions)?;
    rig.finish().await
}

pub(super) async fn rate_limit_is_shared_by_the_nodes(ground: Ground<'_>) -> Result<()> {
    // They take twenty seconds, and under seven if each node has the whole limit. The changefeed's start counts too.
    const TABLES: usize = 12;
    const LEAST_TIME: Duration = Duration::from_secs(15);
    let (mut rig, _etcd) = start(ground, 3).await?;
    let mut counts = Vec::new();
    for number in 0..TABLES {
        rig.create(&format!("t{number}")).await?;
        counts.push(format!("(SELECT COUNT(*) FROM d.t{number})"));
    }
    let began = Instant::now();
    create(&rig, &format!("--snapshot-rate-limit {}", 3 * RATE)).await?;
    rig.await_value(&format!("SELECT {}", counts.join(" + ")), TABLES * ROWS).await?;
    let took = began.elapsed();
    ensure!(took >= LEAST_TIME, "{} rows at {} a second took only {took:?}", TABLES * ROWS, 3 * RATE);
    rig.finish().await
}

/// Damages `t` downstream of a changefeed that keeps up, and has it copied again as far as its last region. Returns the
/// regions of the other table.
async fn begin_second_copy(rig: &mut Rig<'_>) -> Result<Vec<KeyRange>> {
    let (held, other) = (rig.create("t").await?.pop(), rig.create("other").await?);
    create(rig, "").await?;
    rig.expect_equal().await?;
    rig.downstream(DAMAGE).await?;
    ensure!(rig.servers.compare_copy(None).await.is_err(), "the damage does not show");
    rig.reads.hold(held);
    cli(rig, "snapshot --schema d --table t --no-confirm").await?;
    rig.await_held_scan().await.map(|()| other)
}

pub(super) async fn table_is_copied_again_while_the_others_flow(ground: Ground<'_>) -> Result<()> {
    let (mut rig, _etcd) = start(ground, 1).await?;
    let other = begin_second_copy(&mut rig).await?;
    let writer = Writer::start(&rig, &["t"]).await?;
    rig.source("UPDATE d.other SET v = 7 WHERE id = 7; ALTER TABLE d.t ADD COLUMN added INT DEFAULT 3").await?;
    rig.await_value("SELECT v FROM d.other WHERE id = 7", 7).await?;
    await_progress(&mut rig, json!({"state": "copying", "tables_done": 0, "tables_total": 1})).await?;
    rig.reads.release();
    await_progress(&mut rig, json!({"state": "done"})).await?;
    writer.stop().await?;
    rig.expect_equal().await?;
    expect_read_once(&rig, &other)?;

    let unknown = json!({"schema": "d", "table": "unknown"});
    let (status, text) = rig.api()?.send(Method::POST, &format!("{CHANGEFEED}/snapshot"), &unknown).await?;
    ensure!(status == StatusCode::BAD_REQUEST && text.contains("unknown"), "an unknown table gives {status}: {text}");
    rig.finish().await
}

pub(super) async fn wait_fails_if_nothing_was_copied(ground: Ground<'_>) -> Result<()> {
    let (mut rig, _etcd) = start(ground, 1).await?;
    let regions = rig.create("t").await?;
    let plain = format!("create --sink-uri {}", rig.servers.downstream.url());
    expect_failure(spawn_cli(&rig, &format!("{plain} --wait"), "create.log")?, "needs --initial-snapshot").await?;
    cli(&rig, &plain).await?;
    expect_failure(spawn_cli(&rig, "snapshot --wait", "none.log")?, "has no snapshot").await?;

    rig.reads.hold(regions);
    let mut waiting = spawn_cli(&rig, "snapshot --schema d --table t --no-confirm --wait", "wait.log")?;
    rig.await_held_scan().await?;
    // The table leaves the filter while this one is not looking, so it never sees the changefeed stopped.
    waiting.freeze()?;
    cli(&rig, "pause").await?;
    expect_failure(spawn_cli(&rig, "snapshot --wait", "stopped.log")?, "the changefeed is stopped").await?;
    let narrower = json!({"replica_config": {"filter": {"rules": ["d.other"]}}});
    let (status, text) = rig.api()?.send(Method::PUT, CHANGEFEED, &narrower).await?;
    ensure!(status == StatusCode::OK, "the update gives {status}: {text}");
    cli(&rig, "resume").await?;
    await_progress(&mut rig, json!({"state": "done", "tables_total": 0, "rows": 0})).await?;
    waiting.signal(Signal::CONT)?;
    expect_failure(waiting, "t was not copied").await?;
    rig.expect("SELECT COUNT(*) FROM d.t", 0).await
}

pub(super) async fn table_that_is_copied_again_outlives_a_kill(ground: Ground<'_>) -> Result<()> {
    let (mut rig, _etcd) = start(ground, 1).await?;
    let other = begin_second_copy(&mut rig).await?;
    let writer = Writer::start(&rig, &["t"]).await?;
    rig.nodes[0].kill();
    rig.await_no_held_scan().await?;
    rig.source("UPDATE d.other SET v = 7 WHERE id = 7").await?;
    rig.nodes[0].start().await?;
    rig.await_held_scan().await?;
    rig.reads.release();
    await_progress(&mut rig, json!({"state": "done"})).await?;
    writer.stop().await?;
    rig.expect_equal().await?;
    expect_read_once(&rig, &other)?;
    rig.finish().await
}
