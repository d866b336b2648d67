//! How fast the copy of `cdc run` goes, and what it may use.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mysql_async::prelude::Queryable;
use tiderace_testbed::unstable::tidb::{TableName, Transaction};

use super::rig::{Ground, ROWS, Rig};
use crate::e2e::process::Process;

/// Rows per second, which makes a table take five seconds.
pub(super) const RATE: usize = ROWS / 5;
/// Allows for a first second's worth at once, and for a last batch that is paid for after it is written.
const LEAST_TIME: Duration = Duration::from_secs(3);
const RUN_LIMIT: Duration = Duration::from_secs(120);
const REGIONS_AT_ONCE: usize = 4;

const BUDGET_MIB: usize = 64;
/// Ten times the budget.
const LARGE_ROWS: usize = 81_920;
const LARGE_ROW_BYTES: usize = 8 << 10;
const ROWS_PER_TRANSACTION: usize = 512;
/// The time that a copy without back pressure gets to show itself.
const STALL: Duration = Duration::from_secs(3);

pub(super) async fn regions_are_read_at_once(ground: Ground<'_>) -> Result<()> {
    let mut rig = Rig::new(ground).await?;
    let regions = rig.create("t").await?;
    rig.start_held(&regions).await?;
    rig.wait("scans of several regions of one table", async |rig| {
        let scanned: BTreeSet<_> = rig.reads.waiting().iter().map(|scan| scan.region).collect();
        ensure!(scanned.len() >= REGIONS_AT_ONCE, "only {scanned:?} are scanned");
        Ok(())
    })
    .await?;
    rig.finish().await
}

pub(super) async fn rate_limit_holds_and_a_terminal_shows_progress(ground: Ground<'_>) -> Result<()> {
    let mut rig = Rig::new(ground).await?;
    rig.create("t").await?;
    let (start, end) = (rig.cluster.now(), rig.cluster.now());
    // `script` gives it a terminal. The paths reach the shell only as variables.
    let line = format!(
        r#"stty cols 200 rows 50; exec "$CDC" run --pd "$PD" --sink-uri "$SINK" --data-dir data --tz UTC \
           --start-ts {start} --target-ts {end} --initial-snapshot --snapshot-rate-limit {RATE}"#,
        start = start.0,
        end = end.0,
    );
    let mut command = Command::new("script");
    command.args(["--quiet", "--return", "--command", &line, "/dev/null"]).current_dir(rig.dir);
    command.env("SHELL", "/bin/sh").env("TERM", "xterm").env("CDC", &rig.binaries.cdc);
    command.env("PD", rig.cluster.pd_url()).env("SINK", rig.servers.downstream.url());

    let (screen, began) = (rig.dir.join("terminal.log"), Instant::now());
    Process::spawn("cdc", &mut command, &screen)?.succeed_within(RUN_LIMIT).await?;
    let took = began.elapsed();
    ensure!(took >= LEAST_TIME, "{ROWS} rows at {RATE} a second took only {took:?}");
    ensure!(rig.servers.compare_copy(None).await? == ROWS, "other rows were compared");

    let screen = String::from_utf8_lossy(&std::fs::read(screen)?).into_owned();
    let estimates = screen.split(['\r', '\n']).filter(|line| line.contains(" left"));
    let shares: BTreeSet<_> = estimates.filter_map(percentage).filter(|share| (1..100).contains(share)).collect();
    ensure!(!shares.is_empty(), "no line shows a share and an estimate:\n{}", screen.escape_debug());
    Ok(())
}

fn percentage(line: &str) -> Option<u8> {
    line.split_once('%')?.0.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

pub(super) async fn large_table_stays_within_the_budget(ground: Ground<'_>) -> Result<()> {
    let mut rig = Rig::new(ground).await?;
    let create = "CREATE TABLE d.t (id INT PRIMARY KEY, body TEXT)";
    rig.source(create).await?;
    rig.downstream(&format!("CREATE DATABASE d; {create}")).await?;
    let checksum = fill(&rig).await?;
    let regions = rig.split("t", 16).await?;
    rig.cdc.arguments.push(format!("--memory-budget={BUDGET_MIB}"));
    rig.start_held(&regions).await?;
    let idle_mib = rig.cdc.process()?.peak_rss_mib()?;

    let mut lock = rig.servers.downstream.connect().await?;
    lock.query_drop("LOCK TABLES d.t READ").await?;
    rig.reads.release();
    let blocked = "SELECT COUNT(*) > 0 FROM information_schema.processlist WHERE state LIKE 'Waiting for table%'";
    rig.await_value(blocked, 1).await?;
    tokio::time::sleep(STALL).await;
    let read_mib = (rig.reads.pairs_in(&rig.keys_of("t").await?) * LARGE_ROW_BYTES) >> 20;
    ensure!(read_mib <= BUDGET_MIB, "{read_mib} MiB were read while none could be written");
    lock.disconnect().await?;

    rig.catch_up().await?;
    let grown_mib = rig.cdc.process()?.peak_rss_mib()? - idle_mib;
    ensure!(grown_mib <= BUDGET_MIB as f64, "cdc grew by {grown_mib:.0} MiB under a budget of {BUDGET_MIB}");
    let summary = "SELECT CONCAT(COUNT(*), ' ', SUM(CRC32(CONCAT(id, body)))) FROM d.t";
    rig.expect(summary, format!("{LARGE_ROWS} {checksum}")).await?;
    rig.cdc.stop().await
}

/// Writes past the source, which spares two servers the rows. Returns the sum of each row's CRC-32.
async fn fill(rig: &Rig<'_>) -> Result<u64> {
    let (name, mut checksum) = (TableName::new("d", "t"), 0);
    for first in (0..LARGE_ROWS).step_by(ROWS_PER_TRANSACTION) {
        let mut transaction = Transaction::default();
        for id in first..first + ROWS_PER_TRANSACTION {
            let body = format!("{id:08}").repeat(LARGE_ROW_BYTES / 8);
            checksum += u64::from(crc32fast::hash(format!("{id}{body}").as_bytes()));
            transaction.insert(&name, vec![(id as i64).into(), body.as_str().into()]);
        }
        rig.tidb.commit(&transaction).await?;
    }
    Ok(checksum)
}
