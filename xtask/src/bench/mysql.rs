//! A backlog of sysbench transactions into MySQL, against MySQL's own replica.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use serde_json::{Value, json};

use super::backlog::{Backlog, contents};
use super::figures::{Series, ratio};
use super::{Bench, WAIT_LIMIT};
use crate::e2e::mysql::{BinlogPosition, Options, Server};
use crate::e2e::process::Deadline;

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

pub(super) async fn run(bench: &Bench) -> Result<Value> {
    ensure!(bench.args.only.is_none(), "it has no variants");
    let backlog = Backlog::prepare(bench).await?;
    let [mut replica, mut cdc] = ["replica", "cdc"].map(Series::new);
    for _ in bench.runs() {
        replica.push(backlog.replica().await.context("the replica")?);
        cdc.push(backlog.cdc().await?);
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
        let ([BinlogPosition { file, offset }, last], port) = (&self.binlog, self.source.port());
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

    async fn cdc(&self) -> Result<Value> {
        let (server, mut conn) = self.target().await?;
        let (changed_before, began) = (rows_changed(&mut conn).await?, Instant::now());
        let changes = self.replicate(&server.url()).await?;
        let (mut run, changed) = self.confirm(&mut conn, began, changed_before).await?;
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

async fn wait_for_replica(conn: &mut Conn, [file, offset]: [&str; 2], end: &BinlogPosition) -> Result<()> {
    let deadline = Deadline::after(WAIT_LIMIT);
    loop {
        let status: Row = conn.query_first("SHOW REPLICA STATUS").await?.context("it is not a replica")?;
        for column in ["Last_IO_Error", "Last_SQL_Error"] {
            let error: String = status.get(column).unwrap_or_default();
            ensure!(error.is_empty(), "{error}");
        }
        if status
            .get(file)
            .zip(status.get(offset))
            .is_some_and(|(file, offset)| BinlogPosition { file, offset } >= *end)
        {
            return Ok(());
        }
        deadline.tick(|| format!("{offset} to reach {end:?}")).await?;
    }
}

async fn rows_changed(conn: &mut Conn) -> Result<u64> {
    let counters: Vec<(String, u64)> = conn.query(r"SHOW GLOBAL STATUS LIKE 'Innodb\_rows\_%ted'").await?;
    Ok(counters.iter().map(|(_, count)| count).sum())
}
