//! sysbench transactions that wait both in MySQL's binlog and in the testbed.

use std::path::Path;

use anyhow::{Context, Result};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tempfile::TempDir;

use super::cdc::written;
use super::upstream::Upstream;
use super::{Bench, WAIT_LIMIT};
use crate::e2e::mysql::{BinlogPosition, Mysql, Options, Server};
use crate::e2e::process::Process;
use crate::e2e::sysbench;

const TRANSACTIONS: u64 = 50_000;
pub(super) const TABLES: u64 = 4;
const TABLE_ROWS: u64 = 100_000;

/// The same transactions in the source's binlog and in the testbed.
pub(super) struct Backlog {
    pub(super) transactions: u64,
    /// Servers that start with the tables as they were before it.
    pub(super) before: Mysql,
    pub(super) source: Server,
    pub(super) binlog: [BinlogPosition; 2],
    timestamps: [u64; 2],
    pub(super) contents: Vec<(u64, u64)>,
    /// What it adds to the sum of the CRC-32 of `table,id,k,c,pad` over all rows.
    pub(super) checksum_change: i64,
    upstream: Upstream,
    pub(super) dir: TempDir,
}

impl Backlog {
    pub(super) async fn prepare(bench: &Bench) -> Result<Self> {
        let (dir, mysql) = (TempDir::with_prefix("tiderace-bench-")?, Mysql::prepare().await?);
        let flags = vec!["--innodb-buffer-pool-size=512M".to_owned(), "--innodb-redo-log-capacity=256M".to_owned()];
        let (mut source, shadow) = tokio::try_join!(
            mysql.start("source", Options { binlog: true, flags: flags.clone(), ..Options::default() }),
            mysql.start("shadow", Options { flags, ..Options::default() }),
        )?;
        let (table_rows, transactions) = (bench.scaled(TABLE_ROWS).max(100), bench.scaled(TRANSACTIONS));

        source.connect().await?.query_drop("CREATE DATABASE sbtest").await?;
        sysbench(&source, table_rows, &["prepare"], dir.path()).await?;
        let before = source.snapshot().await?;
        let mut upstream = Upstream::start(bench, &source, shadow, &[], dir.path()).await?;

        let mut conn = source.connect().await?;
        let (first, start_ts) = upstream.follow(&source).await?;
        let checksum_before = checksum(&mut conn).await?;
        sysbench(&source, table_rows, &["--time=0", &format!("--events={transactions}"), "run"], dir.path()).await?;
        let (last, target_ts) = upstream.follow(&source).await?;
        Ok(Self {
            contents: contents(&mut conn).await?,
            checksum_change: checksum(&mut conn).await? - checksum_before,
            binlog: [first, last],
            timestamps: [start_ts, target_ts],
            transactions,
            before,
            source,
            upstream,
            dir,
        })
    }

    /// Has a new `cdc run` write all of it and exit. Returns the number of row changes that it wrote.
    pub(super) async fn replicate(&self, sink_uri: &str) -> Result<u64> {
        let dir = TempDir::new_in(&self.dir)?;
        let log = self.upstream.replicate(sink_uri, self.timestamps, &[], dir.path()).await?;
        Ok(written(&log, "rows")?.iter().sum())
    }
}

/// Runs `oltp_write_only` to its end. `dir` receives the log.
pub(super) async fn sysbench(source: &Server, table_rows: u64, arguments: &[&str], dir: &Path) -> Result<()> {
    let mut command = sysbench::command(source.port(), TABLES, table_rows)?;
    command.arg("--threads=4").args(arguments);
    Process::spawn("sysbench", &mut command, &dir.join("sysbench.log"))?.succeed_within(WAIT_LIMIT).await
}

/// Each table's rows by its secondary index, and their checksum. Reading them also warms the buffer pool.
pub(super) async fn contents(conn: &mut Conn) -> Result<Vec<(u64, u64)>> {
    let mut contents = Vec::new();
    for table in 1..=TABLES {
        let count = conn.query_first(format!("SELECT COUNT(k) FROM sbtest.sbtest{table} FORCE INDEX (k_{table})"));
        let count = count.await?;
        let checksum: Option<(String, u64)> = conn.query_first(format!("CHECKSUM TABLE sbtest.sbtest{table}")).await?;
        contents.push(count.zip(checksum.map(|(_, checksum)| checksum)).context("a table cannot be read")?);
    }
    Ok(contents)
}

async fn checksum(conn: &mut Conn) -> Result<i64> {
    let mut sum = 0;
    for table in (1..=TABLES).map(|number| format!("sbtest{number}")) {
        let query = format!("SELECT SUM(CRC32(CONCAT_WS(',', '{table}', id, k, c, pad))) FROM sbtest.{table}");
        sum += conn.query_first::<i64, _>(query).await?.context("a table cannot be read")?;
    }
    Ok(sum)
}
