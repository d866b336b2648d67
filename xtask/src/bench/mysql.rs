//! A backlog of sysbench transactions into MySQL, against MySQL's own replica.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::cdc::written;
use super::figures::{Series, ratio};
use super::talker::Talker;
use super::{Bench, WAIT_LIMIT};
use crate::e2e::mysql::{Mysql, Options, Server};
use crate::e2e::process::{Deadline, Process, find_program};

const TRANSACTIONS: u64 = 50_000;
const TABLES: u64 = 4;
const TABLE_ROWS: u64 = 100_000;
/// The same for both sides. A sync at each commit would cost the replica far more than `cdc`, so there is none. Nor
/// does the replica keep the order of commits, which `cdc` does not keep between tables.
const TARGET_FLAGS: [&str; 8] = [
    "--server-id=2",
    "--innodb-buffer-pool-size=1G",
    "--innodb-redo-log-capacity=512M",
    "--innodb-flush-log-at-trx-commit=2",
    "--replica-parallel-workers=4",
    "--replica-preserve-commit-order=OFF",
    // In milliseconds. It says how far it is only that often.
    "--replica-checkpoint-period=50",
    "--sync-relay-log=0",
];

/// The name of a binlog file and an offset in it.
type Position = (String, u64);

/// The same transactions in the source's binlog and in the testbed.
struct Backlog {
    transactions: u64,
    /// Servers that start with the tables as they were before it.
    before: Mysql,
    source: Server,
    binlog: [Position; 2],
    pd_url: String,
    timestamps: [u64; 2],
    contents: Vec<(u64, u64)>,
    _testbed: Talker,
    _shadow: Server,
    dir: TempDir,
}

pub(super) async fn run(bench: &Bench) -> Result<Value> {
    ensure!(bench.args.only.is_none(), "it has no variants");
    let backlog = Backlog::prepare(bench).await?;
    let [mut replica, mut cdc] = ["replica", "cdc"].map(Series::new);
    for _ in bench.runs() {
        replica.push(backlog.replica().await.context("the replica")?);
        cdc.push(backlog.cdc(&bench.binaries.cdc).await?);
    }
    let (replica, cdc) = (replica.summary(), cdc.summary());
    Ok(json!({
        "ratio": ratio(&cdc, &replica, "transactions_per_second"),
        "folded_share": cdc["folded_share"],
        "transactions": backlog.transactions,
        "baseline": replica,
        "cdc": cdc,
    }))
}

impl Backlog {
    async fn prepare(bench: &Bench) -> Result<Self> {
        let (dir, mysql) = (TempDir::with_prefix("tiderace-bench-")?, Mysql::prepare().await?);
        let flags = vec!["--innodb-buffer-pool-size=512M".to_owned(), "--innodb-redo-log-capacity=256M".to_owned()];
        let (mut source, shadow) = tokio::try_join!(
            mysql.start("source", Options { binlog: true, flags: flags.clone(), ..Options::default() }),
            mysql.start("shadow", Options { flags, ..Options::default() }),
        )?;
        let (port, transactions) = (source.port(), bench.scaled(TRANSACTIONS));
        let sysbench = async |arguments: &[&str]| {
            let mut command = Command::new(find_program("sysbench").context("sysbench is not installed")?);
            command.args(["oltp_write_only", "--mysql-host=127.0.0.1", "--mysql-user=root", "--rand-type=uniform"]);
            command.args([format!("--mysql-port={port}"), format!("--tables={TABLES}"), "--threads=4".into()]);
            command.arg(format!("--table-size={}", bench.scaled(TABLE_ROWS).max(100))).args(arguments);
            Process::spawn("sysbench", &mut command, &dir.path().join("sysbench.log"))?.succeed_within(WAIT_LIMIT).await
        };

        source.connect().await?.query_drop("CREATE DATABASE sbtest").await?;
        sysbench(&["prepare"]).await?;
        let before = source.snapshot().await?;
        let mut command = Command::new(&bench.binaries.testbed);
        command.args(["serve", "--addr=127.0.0.1:0", "--resolved-ts-interval=100ms"]);
        command.args(["--follow", &source.url(), "--shadow", &shadow.url()]);
        let mut testbed = Talker::spawn("testbed", command, dir.path())?;
        let pd_url = testbed.hear("ready").await?;

        let mut conn = source.connect().await?;
        let (first, start_ts) = follow(&mut conn, &mut testbed).await?;
        sysbench(&["--time=0", &format!("--events={transactions}"), "run"]).await?;
        let (last, target_ts) = follow(&mut conn, &mut testbed).await?;
        Ok(Self {
            contents: contents(&mut conn).await?,
            binlog: [first, last],
            timestamps: [start_ts, target_ts],
            _testbed: testbed,
            _shadow: shadow,
            transactions,
            before,
            source,
            pd_url,
            dir,
        })
    }

    /// A server with the tables as they were, all in its buffer pool.
    async fn target(&self) -> Result<(Server, Conn)> {
        let options = Options { flags: TARGET_FLAGS.map(String::from).into(), ..Options::default() };
        let server = self.before.start("target", options).await?;
        let mut conn = server.connect().await?;
        ensure!(contents(&mut conn).await? != self.contents, "the backlog changes nothing");
        Ok((server, conn))
    }

    async fn replica(&self) -> Result<Value> {
        let (_server, mut conn) = self.target().await?;
        let ([(file, offset), last], port) = (&self.binlog, self.source.port());
        conn.query_drop(format!(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'root', \
             SOURCE_SSL = 0, GET_SOURCE_PUBLIC_KEY = 1, SOURCE_AUTO_POSITION = 0, SOURCE_LOG_FILE = '{file}', \
             SOURCE_LOG_POS = {offset}; START REPLICA IO_THREAD"
        ))
        .await?;
        wait_for_replica(&mut conn, ["Source_Log_File", "Read_Source_Log_Pos"], last).await?;
        conn.query_drop("STOP REPLICA IO_THREAD").await?;

        let (changed_before, began) = (rows_changed(&mut conn).await?, Instant::now());
        conn.query_drop("START REPLICA SQL_THREAD").await?;
        wait_for_replica(&mut conn, ["Relay_Source_Log_File", "Exec_Source_Log_Pos"], last).await?;
        self.confirm(&mut conn, began, changed_before).await.map(|(run, _)| run)
    }

    async fn cdc(&self, binary: &Path) -> Result<Value> {
        let (server, mut conn) = self.target().await?;
        let (dir, [start_ts, target_ts]) = (TempDir::new_in(&self.dir)?, self.timestamps);
        let mut command = Command::new(binary);
        command.args(["run", "--tz=UTC", "--pd", &self.pd_url, "--sink-uri", &server.url()]);
        command.args([format!("--start-ts={start_ts}"), format!("--target-ts={target_ts}")]);
        command.args(["--checkpoint-interval=50ms", "--data-dir"]).arg(dir.path().join("data"));
        let log = dir.path().join("cdc.log");

        let (changed_before, began) = (rows_changed(&mut conn).await?, Instant::now());
        Process::spawn("cdc", &mut command, &log)?.succeed_within(WAIT_LIMIT).await?;
        let (mut run, changed) = self.confirm(&mut conn, began, changed_before).await?;
        let changes: u64 = written(&log, "rows")?.iter().sum();
        (run["row_changes"], run["folded_share"]) = (changes.into(), (1.0 - changed as f64 / changes as f64).into());
        Ok(run)
    }

    /// Stops the clock and compares the tables. Returns the run's figures, and the rows that it made InnoDB change.
    async fn confirm(&self, conn: &mut Conn, began: Instant, changed_before: u64) -> Result<(Value, u64)> {
        let seconds = began.elapsed().as_secs_f64();
        let changed = rows_changed(conn).await? - changed_before;
        ensure!(contents(conn).await? == self.contents, "the tables differ from the source's");
        let rate = self.transactions as f64 / seconds;
        Ok((json!({"seconds": seconds, "transactions_per_second": rate, "rows_changed": changed}), changed))
    }
}

/// Waits until the testbed has all of the binlog. Returns its end, and a ts that covers it.
async fn follow(source: &mut Conn, testbed: &mut Talker) -> Result<(Position, u64)> {
    let status: Row = source.query_first("SHOW BINARY LOG STATUS").await?.context("the source has no binlog")?;
    let end: Position = status.get(0).zip(status.get(1)).context("malformed binlog status")?;
    let ts = testbed.hear(&format!("followed {} {} ", end.0, end.1)).await?.parse()?;
    Ok((end, ts))
}

async fn wait_for_replica(conn: &mut Conn, [file, offset]: [&str; 2], end: &Position) -> Result<()> {
    let deadline = Deadline::after(WAIT_LIMIT);
    loop {
        let status: Row = conn.query_first("SHOW REPLICA STATUS").await?.context("it is not a replica")?;
        for column in ["Last_IO_Error", "Last_SQL_Error"] {
            let error: String = status.get(column).unwrap_or_default();
            ensure!(error.is_empty(), "{error}");
        }
        if status.get(file).zip(status.get(offset)).is_some_and(|at: Position| at >= *end) {
            return Ok(());
        }
        deadline.tick(|| format!("{offset} to reach {end:?}")).await?;
    }
}

/// Each table's rows by its secondary index, and their checksum. Reading them also warms the buffer pool.
async fn contents(conn: &mut Conn) -> Result<Vec<(u64, u64)>> {
    let mut contents = Vec::new();
    for table in 1..=TABLES {
        let count = conn.query_first(format!("SELECT COUNT(k) FROM sbtest.sbtest{table} FORCE INDEX (k_{table})"));
        let count = count.await?;
        let checksum: Option<(String, u64)> = conn.query_first(format!("CHECKSUM TABLE sbtest.sbtest{table}")).await?;
        contents.push(count.zip(checksum.map(|(_, checksum)| checksum)).context("a table cannot be read")?);
    }
    Ok(contents)
}

async fn rows_changed(conn: &mut Conn) -> Result<u64> {
    let counters: Vec<(String, u64)> = conn.query(r"SHOW GLOBAL STATUS LIKE 'Innodb\_rows\_%ted'").await?;
    Ok(counters.iter().map(|(_, count)| count).sum())
}
