//! Verification while the source is written, and while the changefeed is behind.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use mysql_async::prelude::Queryable;

use super::rig::{Rig, Stage};
use crate::e2e::mysql::Server;
use crate::e2e::process::Deadline;
use crate::e2e::sql::destination::Replica;

/// A run that finds nothing ends as soon as it knows, so only a machine that stands still this long can fail it.
const PATIENT: &[&str] = &["--wait", "60s", "--range-rows", "8"];
const TABLES: &str = "
    CREATE DATABASE d; USE d;
    CREATE TABLE hot (id INT PRIMARY KEY, n INT);
    CREATE TABLE hot_keyless (n INT);
    CREATE TABLE churn (id INT PRIMARY KEY, n INT);
    CREATE TABLE named (name VARCHAR(20) COLLATE utf8mb4_general_ci NOT NULL UNIQUE, n INT);
    CREATE TABLE parts (id INT PRIMARY KEY, n INT) PARTITION BY HASH (id) PARTITIONS 2;
    CREATE TABLE altered (id INT PRIMARY KEY, n INT);
    INSERT INTO hot VALUES (1, 0), (2, 0), (3, 0);
    INSERT INTO hot_keyless VALUES (0), (0);
    INSERT INTO named VALUES ('cold', 0);
    INSERT INTO altered VALUES (1, 0);
    INSERT INTO parts VALUES (1, 0)";
const HOT_ROW: &str = "UPDATE d.hot SET n = n + 1 WHERE id = 1";

/// Runs `statements` with rising numbers for as long as `work` takes.
async fn beside<T>(
    server: &Server,
    pause: Duration,
    statements: impl Fn(u64) -> Vec<String>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let load = async {
        let mut session = server.connect().await?;
        let mut round = 0;
        loop {
            for statement in statements(round) {
                session.query_drop(&statement).await.context(statement)?;
            }
            round += 1;
            tokio::time::sleep(pause).await;
        }
    };
    tokio::select! {
        outcome = work => outcome,
        failure = load => Result::<Infallible>::map(failure, |never| match never {}),
    }
}

fn writes(round: u64) -> Vec<String> {
    let (id, other) = (round * 7 % 200, round * 13 % 200);
    let mut statements = vec![
        HOT_ROW.to_owned(),
        "UPDATE d.hot_keyless SET n = n + 1".to_owned(),
        format!("REPLACE INTO d.churn VALUES ({id}, {round})"),
        format!("DELETE FROM d.churn WHERE id = {other}"),
        format!("REPLACE INTO d.named VALUES ('{}{}', {round})", ["k", "K"][round as usize % 2], id % 9),
        "UPDATE d.parts SET id = id + 1".to_owned(),
        "UPDATE d.altered SET n = n + 1".to_owned(),
    ];
    let ddl: &[&str] = match round % 60 {
        5 => &["ALTER TABLE d.altered ADD extra INT DEFAULT 7"],
        15 => &["CREATE TABLE d.brief (id INT PRIMARY KEY)", "INSERT INTO d.brief VALUES (1)"],
        25 => &["ALTER TABLE d.altered DROP extra"],
        35 => &["RENAME TABLE d.brief TO d.briefer"],
        45 => &["TRUNCATE d.altered", "INSERT INTO d.altered VALUES (1, 0)"],
        55 => &["DROP TABLE d.briefer"],
        _ => &[],
    };
    statements.extend(ddl.iter().map(ToString::to_string));
    statements
}

pub(super) async fn under_load(stage: Stage<'_>) -> Result<()> {
    let mut replica = Replica::default();
    let mut rig = Rig::start(stage, &mut replica).await?;
    rig.replicate(TABLES).await?;
    let work = async {
        // Only a run that met rows in flight counts.
        let (mut counted, deadline) = (0, Deadline::after(Duration::from_secs(300)));
        while counted < 3 {
            counted += usize::from(rig.verify(PATIENT).await?.expect(0, &[""; 0])?.logs("checking again").is_ok());
            deadline.tick(|| "runs that meet rows in flight".to_owned()).await?;
        }
        rig.downstream(
            "UPDATE d.hot SET n = 9 WHERE id = 2; DELETE FROM d.named WHERE name = 'cold';
             INSERT INTO d.churn VALUES (900, 0); INSERT INTO d.hot_keyless VALUES (-1)",
        )
        .await?;
        let planted = [
            "altered `d`.`hot` (`id`=2): `n`",
            "missing `d`.`named` (`name`='cold')",
            "extra `d`.`churn` (`id`=900)",
            "extra `d`.`hot_keyless` (`n`=-1)",
        ];
        // A changefeed that lags by more than the wait is rightly reported, so only a run in which it did not counts.
        for seconds in [3, 6, 12, 24, 48, 96] {
            let (ended, lag) = rig.verify_with_lag(&["--wait", &format!("{seconds}s"), "--range-rows", "8"]).await?;
            if lag < Duration::from_secs(seconds) {
                return ended.expect(1, &planted).map(drop);
            }
        }
        bail!("the changefeed never kept up for a whole run")
    };
    beside(&rig.pipeline.servers.source, Duration::from_millis(20), writes, work).await
}

/// The changefeed starts again only once rows and DDL have been found to differ.
pub(super) async fn in_flight(stage: Stage<'_>) -> Result<()> {
    let mut replica = Replica::default();
    let mut rig = Rig::start(stage, &mut replica).await?;
    rig.replicate(TABLES).await?;
    rig.pipeline.cdc.stop().await?;
    rig.source(&(0..20).flat_map(writes).collect::<Vec<_>>().join(";")).await?;
    rig.source("DELETE FROM d.hot WHERE id = 3; TRUNCATE d.parts").await?;
    rig.follow().await?;
    let mut run = rig.spawn(PATIENT)?;
    run.await_recheck().await?;
    // The versions that it has read never reach the downstream, which gets only their net effect.
    rig.source(&format!("{HOT_ROW}; DELETE FROM d.churn; RENAME TABLE d.named TO d.renamed")).await?;
    rig.follow().await?;
    rig.pipeline.cdc.start()?;
    run.end().await?.expect(0, &[""; 0])?.sums_up("equal").map(drop)
}

pub(super) async fn stopped(stage: Stage<'_>) -> Result<()> {
    let mut replica = Replica::default();
    let mut rig = Rig::start(stage, &mut replica).await?;
    rig.replicate(TABLES).await?;
    rig.pipeline.cdc.stop().await?;
    rig.source(&format!("{HOT_ROW}; DELETE FROM d.hot WHERE id = 3")).await?;
    rig.follow().await?;
    let verify = rig.verify(&["--wait", "2s"]);
    let ended = beside(&rig.pipeline.servers.source, Duration::from_millis(5), |_| vec![HOT_ROW.to_owned()], verify);
    let findings = ["altered `d`.`hot` (`id`=1): `n`", "extra `d`.`hot` (`id`=3)"];
    ended.await?.expect(1, &findings)?.logs("the changefeed is stopped").map(drop)
}

/// The suite stands in for a changefeed that delivers one row after the other, and for one that writes wrong values.
pub(super) async fn far_behind(stage: Stage<'_>) -> Result<()> {
    let mut replica = Replica::default();
    let mut rig = Rig::start(stage, &mut replica).await?;
    rig.replicate(TABLES).await?;
    rig.pipeline.cdc.stop().await?;
    let (flags, pause) = (["--wait", "5s", "--max-wait", "7s"], Duration::from_millis(50));

    let wrong = |round| vec![format!("UPDATE d.hot SET n = -1 - {round} WHERE id = 1")];
    rig.downstream("UPDATE d.hot SET n = 1 WHERE id = 1").await?;
    let ended = beside(&rig.pipeline.servers.downstream, pause, wrong, rig.verify(&flags)).await?;
    ended.expect(1, &["altered `d`.`hot` (`id`=1): `n`"])?;

    let rows: Vec<_> = (0..5000).map(|id| format!("({id}, 0)")).collect();
    rig.source(&format!("INSERT INTO d.churn VALUES {}", rows.join(","))).await?;
    rig.follow().await?;
    let trickle = |id| vec![format!("INSERT INTO d.churn VALUES ({id}, 0)")];
    beside(&rig.pipeline.servers.downstream, pause, trickle, rig.verify(&flags)).await?.fails_with("too far behind")
}
