//! sysbench on the source, mixed with DDL.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::FutureExt;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::e2e::mysql::Server;
use crate::e2e::process::Process;
use crate::e2e::sql::servers::end_sessions;
use crate::e2e::sysbench;

const TABLES: usize = 4;
/// More rows than a case changes, so that a lost write is seldom repaired by a later one.
const TABLE_SIZE: usize = 1000;
/// What `side.spread` starts with.
const SPREAD_ROWS: usize = 2000;
pub(super) const LEAST_ROWS: usize = TABLES * TABLE_SIZE + SPREAD_ROWS;
const PREPARE_LIMIT: Duration = Duration::from_secs(120);
const STEP: Duration = Duration::from_millis(100);
const STEPS_PER_DDL: usize = 8;

/// `a`, `b` and `parts` keep every row, and a DDL that ran twice or never leaves rows in the wrong one. `spread` only
/// grows, all over its keys. `quiet` is left to the cases.
const SIDE_TABLES: &str = "
    CREATE DATABASE sbtest;
    CREATE DATABASE side;
    USE side;
    CREATE TABLE a (id INT PRIMARY KEY);
    CREATE TABLE b LIKE a;
    CREATE TABLE scratch LIKE a;
    CREATE TABLE spread (id BIGINT PRIMARY KEY, v INT);
    CREATE TABLE quiet (id INT PRIMARY KEY, v VARCHAR(40));
    CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY RANGE (id) (
        PARTITION low VALUES LESS THAN (1000000), PARTITION high VALUES LESS THAN MAXVALUE
    )";

/// They run in turn, over and over. `{n}` counts the rounds.
const DDLS: [&str; 12] = [
    "ALTER TABLE sbtest.sbtest1 ADD COLUMN c{n} INT NOT NULL DEFAULT {n}",
    "RENAME TABLE a TO swap, b TO a, swap TO b",
    "CREATE DATABASE passing; CREATE TABLE passing.t LIKE a; INSERT INTO passing.t VALUES ({n})",
    "ALTER TABLE spread ADD COLUMN c{n} INT DEFAULT {n}",
    "ALTER TABLE parts EXCHANGE PARTITION low WITH TABLE a",
    "ALTER TABLE sbtest.sbtest2 ADD INDEX passing (k, id)",
    "CREATE TABLE kept{n} LIKE a; INSERT INTO kept{n} VALUES ({n})",
    "TRUNCATE TABLE scratch",
    "UPDATE spread SET c{n} = id % 1000 ORDER BY v LIMIT 50",
    "DROP DATABASE passing",
    "ALTER TABLE sbtest.sbtest2 DROP INDEX passing",
    "ALTER TABLE sbtest.sbtest1 DROP COLUMN c{n}",
];

pub(super) struct Load {
    sysbench: Process,
    stop: CancellationToken,
    side: AbortOnDropHandle<Result<Conn>>,
}

impl Load {
    /// Creates and fills the tables, and goes on writing.
    pub(super) async fn start(source: &Server, dir: &Path) -> Result<Self> {
        let spawn = |action| {
            let mut command = sysbench::command(source.port(), TABLES as u64, TABLE_SIZE as u64)?;
            command.args(["--threads=2", "--rate=20", "--time=0"]).args(sysbench::BESIDE_DDL).arg(action);
            Process::spawn("sysbench", &mut command, &dir.join("sysbench.log"))
        };
        let (mut conn, mut random) = (source.connect().await?, fastrand::Rng::with_seed(1));
        conn.query_drop(SIDE_TABLES).await?;
        conn.query_drop(spread_rows(&mut random, SPREAD_ROWS)).await?;
        spawn("prepare")?.succeed_within(PREPARE_LIMIT).await?;
        let stop = CancellationToken::new();
        let side = AbortOnDropHandle::new(tokio::spawn(write_side(conn, random, stop.clone())));
        Ok(Self { sysbench: spawn("run")?, stop, side })
    }

    /// Fails if a writer has ended.
    pub(super) fn check(&mut self) -> Result<()> {
        if let Some(ended) = (&mut self.side).now_or_never() {
            ended?.context("the DDL on the source")?;
            bail!("the DDL on the source has ended");
        }
        self.sysbench.check_alive()
    }

    /// Returns once the source stands still.
    pub(super) async fn stop(mut self) -> Result<()> {
        self.check()?;
        drop(self.sysbench);
        self.stop.cancel();
        end_sessions(&mut self.side.await??, "db = 'sbtest'").await
    }
}

async fn write_side(mut conn: Conn, mut random: fastrand::Rng, stop: CancellationToken) -> Result<Conn> {
    let mut step = 0;
    while stop.run_until_cancelled(tokio::time::sleep(STEP)).await.is_some() {
        let table = ["a", "b", "parts", "scratch"][step % 4];
        let mut statements = vec![format!("INSERT INTO {table} VALUES ({step})"), spread_rows(&mut random, 3)];
        if step % STEPS_PER_DDL == 0 {
            let (round, turn) = (step / STEPS_PER_DDL / DDLS.len(), step / STEPS_PER_DDL % DDLS.len());
            statements.extend(DDLS[turn].replace("{n}", &round.to_string()).split("; ").map(str::to_owned));
        }
        for statement in statements {
            conn.query_drop(&statement).await.context(statement)?;
        }
        step += 1;
    }
    Ok(conn)
}

fn spread_rows(random: &mut fastrand::Rng, count: usize) -> String {
    let rows: Vec<_> = (0..count).map(|_| format!("({}, {})", random.i64(..), random.i32(..))).collect();
    format!("INSERT INTO spread (id, v) VALUES {}", rows.join(", "))
}
