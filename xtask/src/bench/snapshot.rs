//! Four sysbench tables into an empty MySQL, against `mysqldump` piped into `mysql`.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use mysql_async::prelude::Queryable;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::backlog::{TABLES, contents, sysbench};
use super::figures::{Series, ratio};
use super::upstream::Upstream;
use super::{Bench, WAIT_LIMIT, usage};
use crate::e2e::mysql::{Mysql, Options, Server};
use crate::e2e::process::Process;

const TABLE_ROWS: u64 = 250_000;
/// At about 200 bytes a row. TiKV's are larger, but so are the tables that are worth copying in parallel.
const REGION_KEYS: u64 = 100_000;
/// For all three servers. The tables fit in the pool, and neither side waits for a sync.
const FLAGS: [&str; 3] =
    ["--innodb-buffer-pool-size=1G", "--innodb-redo-log-capacity=512M", "--innodb-flush-log-at-trx-commit=2"];

/// The same tables in MySQL and in the testbed.
struct Tables {
    mysql: Mysql,
    source: Server,
    ts: u64,
    contents: Vec<(u64, u64)>,
    definitions: Vec<String>,
    upstream: Upstream,
    dir: TempDir,
}

pub(super) async fn run(bench: &Bench) -> Result<Value> {
    ensure!(bench.args.only.is_none(), "it has no variants");
    let tables = Tables::prepare(bench).await?;
    let [mut dump, mut cdc] = ["mysqldump", "cdc"].map(Series::new);
    for _ in bench.runs() {
        dump.push(tables.measure(Tables::dump).await.context("mysqldump")?);
        cdc.push(tables.measure(Tables::cdc).await.context("cdc")?);
    }
    let (dump, cdc) = (dump.summary(), cdc.summary());
    Ok(json!({"ratio": ratio(&cdc, &dump, "rows_per_second"), "rows": tables.rows(), "baseline": dump, "cdc": cdc}))
}

fn options(binlog: bool) -> Options {
    Options { binlog, flags: FLAGS.map(String::from).into(), ..Options::default() }
}

impl Tables {
    async fn prepare(bench: &Bench) -> Result<Self> {
        let (dir, mysql) = (TempDir::with_prefix("tiderace-bench-")?, Mysql::prepare().await?);
        let (source, shadow) =
            tokio::try_join!(mysql.start("source", options(true)), mysql.start("shadow", options(false)))?;
        let mut conn = source.connect().await?;
        conn.query_drop("CREATE DATABASE sbtest").await?;
        sysbench(&source, bench.scaled(TABLE_ROWS).max(100), &["prepare"], dir.path()).await?;

        let region_keys = format!("--region-keys={REGION_KEYS}");
        let mut upstream = Upstream::start(bench, &source, shadow, &[&region_keys], dir.path()).await?;
        let (_, ts) = upstream.follow(&source).await?;
        let (contents, definitions) = (contents(&mut conn).await?, definitions(&source).await?);
        Ok(Self { mysql, source, ts, contents, definitions, upstream, dir })
    }

    fn rows(&self) -> u64 {
        self.contents.iter().map(|(rows, _)| rows).sum()
    }

    /// Times `copy` into a new server, and compares the result with the source.
    async fn measure(&self, copy: impl AsyncFn(&Self, &Server) -> Result<()>) -> Result<Value> {
        let target = self.mysql.start("target", options(false)).await?;
        let (cpu_before, began) = (usage::children_cpu_seconds()?, Instant::now());
        copy(self, &target).await?;
        let (seconds, cpu_seconds) = (began.elapsed().as_secs_f64(), usage::children_cpu_seconds()? - cpu_before);
        ensure!(contents(&mut target.connect().await?).await? == self.contents, "the rows differ from the source's");
        ensure!(definitions(&target).await? == self.definitions, "the definitions differ from the source's");
        Ok(
            json!({"seconds": seconds, "rows_per_second": self.rows() as f64 / seconds, "client_cpu_seconds": cpu_seconds}),
        )
    }

    async fn dump(&self, target: &Server) -> Result<()> {
        let client = |program, server: &Server| {
            let mut command = Command::new(self.mysql.program(program));
            command.args(["--no-defaults", "--host=127.0.0.1", "--user=root", "--ssl-mode=DISABLED"]);
            command.arg(format!("--port={}", server.port()));
            command
        };
        let (log, (reader, writer)) = (self.dir.path().join("dump.log"), std::io::pipe()?);
        let arguments = ["--single-transaction", "--set-gtid-purged=OFF", "--databases", "sbtest"];
        // Each command goes at the end of its statement, and with it our end of the pipe.
        let mut dump = Process::spawn_as_wired(
            "mysqldump",
            client("mysqldump", &self.source).args(arguments).stdout(writer),
            &log,
        )?;
        let mut load = Process::spawn_as_wired("mysql", client("mysql", target).stdin(reader), &log)?;
        load.succeed_within(WAIT_LIMIT).await?;
        dump.succeed_within(WAIT_LIMIT).await
    }

    async fn cdc(&self, target: &Server) -> Result<()> {
        let dir = TempDir::new_in(&self.dir)?;
        let timestamps = [self.ts, self.ts + 1];
        self.upstream.replicate(&target.url(), timestamps, &["--initial-snapshot"], dir.path()).await.map(drop)
    }
}

/// The columns and the indexes, so that neither side is spared one. A reloaded dump prints its collations differently.
async fn definitions(server: &Server) -> Result<Vec<String>> {
    let query = "
        SELECT CONCAT_WS(' ', table_name, ordinal_position, column_name, column_type, is_nullable, collation_name, extra)
        FROM information_schema.columns WHERE table_schema = 'sbtest'
        UNION ALL
        SELECT CONCAT_WS(' ', table_name, index_name, non_unique, seq_in_index, column_name)
        FROM information_schema.statistics WHERE table_schema = 'sbtest'
        ORDER BY 1";
    let definitions: Vec<String> = server.connect().await?.query(query).await?;
    ensure!(definitions.len() as u64 > TABLES, "there are no tables");
    Ok(definitions)
}
