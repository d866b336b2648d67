//! sysbench writes while `cdc run` is killed at its worst moments. Locks held downstream put it
//! there, so that the moments do not depend on the machine's speed.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::destination::Replica;
use super::pipeline::{Pipeline, Setup};
use super::servers::{Servers, end_sessions, sessions};
use crate::e2e::process::Process;
use crate::e2e::sysbench;

const TABLES: usize = 4;
/// Far more rows than the run changes, so that a lost write is seldom repaired by a later one.
const TABLE_SIZE: usize = 5000;
const PREPARE_LIMIT: Duration = Duration::from_secs(120);
/// About thirty transactions.
const BACKLOG_BYTES: u64 = 64 << 10;
const WAITS_FOR_LOCK: &str = "state = 'Waiting for table metadata lock'";

/// Small tables that keep every row. A DDL that ran twice, or never, leaves rows in the wrong one.
const SIDE_TABLES: &str = "
    CREATE DATABASE sbtest;
    CREATE DATABASE side;
    USE side;
    CREATE TABLE a (id INT PRIMARY KEY);
    CREATE TABLE b LIKE a;
    CREATE TABLE scratch LIKE a;
    CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY RANGE (id) (
        PARTITION low VALUES LESS THAN (1000000), PARTITION high VALUES LESS THAN MAXVALUE
    )";

/// A table, and a DDL that needs it to itself. `{n}` is a fresh number.
const DDLS: [(&str, &str); 5] = [
    ("sbtest.sbtest1", "ALTER TABLE sbtest.sbtest1 ADD COLUMN c{n} INT NOT NULL DEFAULT {n}"),
    ("side.a", "RENAME TABLE a TO swap, b TO a, swap TO b"),
    ("side.parts", "ALTER TABLE parts EXCHANGE PARTITION low WITH TABLE a"),
    ("side.scratch", "TRUNCATE TABLE scratch"),
    ("sbtest.sbtest2", "ALTER TABLE sbtest.sbtest2 ADD INDEX (k, id)"),
];

pub(super) async fn run(servers: &mut Servers, setup: Setup<'_>) -> Result<()> {
    let port = servers.source.port();
    let spawn = |action| {
        let mut command = sysbench::command(port, TABLES as u64, TABLE_SIZE as u64)?;
        command.args(["--threads=2", "--rate=100", "--time=900"]).args(sysbench::BESIDE_DDL).arg(action);
        Process::spawn("sysbench", &mut command, &setup.dir.join("sysbench.log"))
    };
    let mut replica = Replica::default();
    let pipeline = Pipeline::start(servers, &mut replica, setup).await?;
    let mut source = pipeline.servers.source.connect().await?;
    source.query_drop(SIDE_TABLES).await?;
    spawn("prepare")?.succeed_within(PREPARE_LIMIT).await?;

    let mut run = Run { pipeline, source, load: spawn("run")?, serial: 0 };
    let mut random = fastrand::Rng::with_seed(setup.chaos.unwrap_or(1));
    for (table, ddl) in DDLS {
        run.kill_behind().await.context("killing cdc while it is behind")?;
        run.kill_in_ddl(table, ddl, Outcome::Waiting).await.context(ddl)?;
        run.kill_in_ddl(table, ddl, Outcome::Applied).await.context(ddl)?;
        let delay = Duration::from_millis(random.u64(..400));
        run.kill_recovering(ddl, delay).await.context(ddl)?;
    }
    run.finish().await
}

/// What has become of a DDL downstream when `cdc` dies.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    /// It still waits for its table, and may yet run after `cdc` has started again.
    Waiting,
    /// It has run, and `cdc` never heard so.
    Applied,
}

struct Run<'a> {
    pipeline: Pipeline<'a, Replica>,
    source: Conn,
    load: Process,
    serial: u32,
}

impl Run<'_> {
    /// Stalls one table, so that the others are written past the checkpoint and then replayed.
    async fn kill_behind(&mut self) -> Result<()> {
        self.pipeline.catch_up().await?;
        let mut gate = self.close_gate("LOCK TABLES sbtest.sbtest3 READ").await?;
        self.wait_for_sessions(&mut gate, WAITS_FOR_LOCK, true).await?;
        let ts = self.build_backlog().await?;
        let checkpoint = self.pipeline.cdc.kill()?;
        ensure!(checkpoint < ts, "the checkpoint {checkpoint} passed rows that were not written");
        gate.disconnect().await?;
        self.pipeline.cdc.start()
    }

    async fn kill_in_ddl(&mut self, table: &str, ddl: &str, outcome: Outcome) -> Result<()> {
        self.pipeline.catch_up().await?;
        // An open read lets rows through and holds DDL back.
        let mut gate = self.close_gate(&format!("BEGIN; SELECT 1 FROM {table} LIMIT 1")).await?;
        self.write_around(ddl).await?;
        let waiting = self.wait_for_sessions(&mut gate, WAITS_FOR_LOCK, true).await?;
        if outcome == Outcome::Applied {
            self.pipeline.cdc.freeze()?;
            gate.query_drop("ROLLBACK").await?;
            let ids: Vec<_> = waiting.iter().map(u64::to_string).collect();
            let busy = format!("id IN ({}) AND command <> 'Sleep'", ids.join(", "));
            self.wait_for_sessions(&mut gate, &busy, false).await?;
        }
        self.pipeline.cdc.kill()?;
        self.pipeline.cdc.start()?;
        self.build_backlog().await?;
        gate.disconnect().await?;
        // Now, because a second swap would undo a first one that ran twice.
        self.verify_side_tables().await
    }

    /// Kills `cdc` shortly after it has started on a backlog with a DDL in it.
    async fn kill_recovering(&mut self, ddl: &str, delay: Duration) -> Result<()> {
        self.pipeline.cdc.kill()?;
        self.write_around(ddl).await?;
        self.build_backlog().await?;
        self.pipeline.cdc.start()?;
        tokio::time::sleep(delay).await;
        self.pipeline.cdc.kill()?;
        self.pipeline.cdc.start()?;
        self.verify_side_tables().await
    }

    async fn finish(mut self) -> Result<()> {
        self.load.check_alive()?;
        drop(self.load);
        end_sessions(&mut self.source, "db = 'sbtest'").await?;
        let rows = self.pipeline.verify().await?;
        ensure!(rows > TABLES * TABLE_SIZE, "only {rows} rows were compared");
        self.pipeline.stop().await
    }

    /// Compares the tables that stand still while sysbench runs.
    async fn verify_side_tables(&mut self) -> Result<()> {
        self.pipeline.catch_up().await?;
        self.pipeline.servers.compare(|database| database == "side", None).await.map(drop)
    }

    /// Runs `ddl` between two sets of inserts into the side tables.
    async fn write_around(&mut self, ddl: &str) -> Result<()> {
        self.insert_side_rows().await?;
        self.source.query_drop(ddl.replace("{n}", &self.serial.to_string())).await?;
        self.insert_side_rows().await
    }

    async fn insert_side_rows(&mut self) -> Result<()> {
        for table in ["a", "b", "parts", "scratch"] {
            self.serial += 1;
            self.source.query_drop(format!("INSERT INTO {table} VALUES ({})", self.serial)).await?;
        }
        Ok(())
    }

    /// Lets sysbench write some more. Returns a timestamp that covers it.
    async fn build_backlog(&mut self) -> Result<u64> {
        let mut goal = self.pipeline.servers.binlog_end().await?;
        goal.offset += BACKLOG_BYTES;
        let followed = self.pipeline.follow_to(&goal).await;
        self.load.check_alive()?;
        followed
    }

    async fn close_gate(&self, statements: &str) -> Result<Conn> {
        let mut gate = self.pipeline.servers.downstream.connect().await?;
        gate.query_drop("SET lock_wait_timeout = 60").await?;
        gate.query_drop(statements).await?;
        Ok(gate)
    }

    /// Waits until some downstream session meets `condition`, or until none does.
    async fn wait_for_sessions(&mut self, conn: &mut Conn, condition: &str, some: bool) -> Result<Vec<u64>> {
        let awaited = format!("{} session with {condition}", if some { "a" } else { "no" });
        let probe = async |_: &mut Pipeline<Replica>| {
            Ok(Some(sessions(conn, condition).await?).filter(|ids| ids.is_empty() != some))
        };
        self.pipeline.wait(&awaited, probe).await
    }
}
