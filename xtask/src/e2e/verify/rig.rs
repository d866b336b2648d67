//! A changefeed into MySQL, and runs of `cdc verify` on it as a user who may only read.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use tiderace_common::Ts;

use crate::e2e::checkpoint::Checkpoint;
use crate::e2e::mysql::Server;
use crate::e2e::process::{Deadline, Process};
use crate::e2e::sql::destination::Replica;
use crate::e2e::sql::pipeline::{Pipeline, Setup};
use crate::e2e::sql::servers::Servers;

pub(super) const PASSWORD: &str = "s3cret-of-the-reader";
/// With nothing in flight, there is nothing to wait for.
pub(super) const AT_REST: &[&str] = &["--wait", "0s"];
pub(super) const LIMIT: Duration = Duration::from_secs(300);
/// A session in which any value can be written.
const LENIENT: &str = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES', foreign_key_checks = 0";

pub(super) struct Stage<'a> {
    pub(super) servers: &'a mut Servers,
    pub(super) setup: Setup<'a>,
    /// The `mysql` program.
    pub(super) client: &'a Path,
}

pub(super) struct Rig<'a> {
    pub(super) pipeline: Pipeline<'a, Replica>,
    pub(super) sink_uri: String,
    setup: Setup<'a>,
    client: &'a Path,
    runs: Cell<usize>,
}

/// One `cdc verify`.
pub(super) struct Run {
    pub(super) process: Process,
    /// Its files, but for their extensions.
    stem: PathBuf,
}

pub(super) struct Ended {
    code: Option<i32>,
    /// The lines of stdout. The last is the summary.
    lines: Vec<String>,
    log: String,
    pub(super) repair: PathBuf,
}

impl<'a> Rig<'a> {
    pub(super) async fn start(stage: Stage<'a>, replica: &'a mut Replica) -> Result<Self> {
        let Stage { servers, setup, client } = stage;
        let user =
            format!("CREATE USER IF NOT EXISTS reader IDENTIFIED BY '{PASSWORD}'; GRANT SELECT ON *.* TO reader");
        execute(&servers.downstream, &user).await?;
        let sink_uri = format!("mysql://reader:{PASSWORD}@127.0.0.1:{}/", servers.downstream.port());
        Ok(Self { pipeline: Pipeline::start(servers, replica, setup).await?, sink_uri, setup, client, runs: 0.into() })
    }

    pub(super) async fn source(&self, sql: &str) -> Result<()> {
        execute(&self.pipeline.servers.source, sql).await
    }

    pub(super) async fn downstream(&self, sql: &str) -> Result<()> {
        execute(&self.pipeline.servers.downstream, sql).await
    }

    /// Runs `sql` on the source, and waits until it is downstream.
    pub(super) async fn replicate(&mut self, sql: &str) -> Result<()> {
        self.source(sql).await?;
        self.pipeline.catch_up().await.map(drop)
    }

    /// Waits until the testbed has all that the source has committed.
    pub(super) async fn follow(&mut self) -> Result<()> {
        let end = self.pipeline.servers.binlog_end().await?;
        self.pipeline.follow_to(&end).await.map(drop)
    }

    /// Starts it with the changefeed's file and a file for repairs.
    pub(super) fn spawn(&self, flags: &[&str]) -> Result<Run> {
        let stem = self.setup.dir.join(format!("verify-{}", self.runs.replace(self.runs.get() + 1)));
        let mut command = Command::new(&self.setup.binaries.cdc);
        command.args(["verify", "--pd", self.pipeline.pd_url(), "--sink-uri", &self.sink_uri]).args(flags);
        command.arg("--config").arg(self.setup.dir.join("changefeed.toml"));
        if !flags.contains(&"--repair-sql") {
            command.arg("--repair-sql").arg(stem.with_extension("sql"));
        }
        let [stdout, log] = ["out", "log"].map(|extension| stem.with_extension(extension));
        Ok(Run { process: Process::spawn_with_stdout("cdc verify", &mut command, &stdout, &log)?, stem })
    }

    pub(super) async fn verify(&self, flags: &[&str]) -> Result<Ended> {
        self.spawn(flags)?.end().await
    }

    /// Also returns the most that the changefeed can have lagged by meanwhile.
    pub(super) async fn verify_with_lag(&self, flags: &[&str]) -> Result<(Ended, Duration)> {
        let (mut checkpoint, mut lag) = (Checkpoint::in_dir(&self.setup.dir.join("data")), Duration::ZERO);
        checkpoint.poll()?;
        let (mut run, deadline) = (self.spawn(flags)?, Deadline::after(LIMIT));
        loop {
            let has_ended = run.process.check_alive().is_err();
            // Against the checkpoint from before the pause, in case this process has stood still too.
            let reached = Duration::from_millis(Ts(checkpoint.ts().unwrap_or(0)).physical_ms());
            checkpoint.poll()?;
            lag = lag.max(UNIX_EPOCH.elapsed()?.saturating_sub(reached));
            if has_ended {
                return Ok((run.end().await?, lag));
            }
            deadline.tick(|| "cdc verify to end".to_owned()).await?;
        }
    }

    /// Expects it to find nothing, in so many rows.
    pub(super) async fn expect_equal(&self, flags: &[&str], rows: usize) -> Result<()> {
        let ended = self.verify(flags).await?.never_logs("cannot set a session variable")?;
        ended.expect(0, &[""; 0])?.sums_up(&format!("equal: compared {rows} row")).map(drop)
    }

    /// Applies the repairs of `ended`. Both MySQL's own comparison and a second run then have to find nothing.
    pub(super) async fn expect_repair(&mut self, ended: &Ended) -> Result<()> {
        self.pipe(&ended.repair, &self.pipeline.servers.downstream, &[]).await?;
        let rows = self.pipeline.servers.compare(|_| true, None).await.context("after the repair")?;
        self.expect_equal(AT_REST, rows).await.context("after the repair")
    }

    /// Has the `mysql` client run a file.
    pub(super) async fn pipe(&self, file: &Path, server: &Server, flags: &[&str]) -> Result<()> {
        let mut command = Command::new(self.client);
        command.args(["--no-defaults", "--host=127.0.0.1", "--user=root", &format!("--port={}", server.port())]);
        command.args(flags).stdin(File::open(file)?).stdout(File::create(self.setup.dir.join("mysql.out"))?);
        Process::spawn_as_wired("mysql", &mut command, &self.setup.dir.join("mysql.log"))?.succeed_within(LIMIT).await
    }
}

impl Run {
    /// Waits until it has found suspects.
    pub(super) async fn await_recheck(&mut self) -> Result<()> {
        let deadline = Deadline::after(LIMIT);
        while !self.read("log")?.contains("checking again") {
            self.process.check_alive()?;
            deadline.tick(|| "cdc verify to check rows again".to_owned()).await?;
        }
        Ok(())
    }

    pub(super) async fn end(mut self) -> Result<Ended> {
        let code = self.process.end_within(LIMIT).await?.code();
        let (stdout, log, repair) = (self.read("out")?, self.read("log")?, self.read("sql").unwrap_or_default());
        ensure!([&stdout, &log, &repair].iter().all(|text| !text.contains(PASSWORD)), "the password was shown");
        let lines = stdout.lines().map(str::to_owned).collect();
        Ok(Ended { code, lines, log, repair: self.stem.with_extension("sql") })
    }

    /// Also returns its peak resident memory, as of a few milliseconds before its end.
    pub(super) async fn end_with_peak_mib(self) -> Result<(Ended, f64)> {
        let (mut peak, deadline) = (self.process.peak_rss_mib()?, Deadline::after(LIMIT));
        while let Ok(higher) = self.process.peak_rss_mib() {
            peak = higher;
            deadline.tick(|| "cdc verify to end".to_owned()).await?;
        }
        Ok((self.end().await?, peak))
    }

    fn read(&self, extension: &str) -> Result<String> {
        Ok(fs::read_to_string(self.stem.with_extension(extension))?)
    }
}

impl Ended {
    /// Expects the exit code, and before the summary a line that starts with each of `findings`, and no other.
    pub(super) fn expect<S: AsRef<str>>(self, code: i32, findings: &[S]) -> Result<Self> {
        let mut lines: Vec<_> = self.findings().iter().collect();
        let mut absent = Vec::new();
        for finding in findings.iter().map(AsRef::as_ref) {
            // Only an expectation that ends in a space may stop short of its line's end.
            let fits = |line: &&String| *line == finding || finding.ends_with(' ') && line.starts_with(finding);
            match lines.iter().position(fits) {
                Some(at) => drop(lines.remove(at)),
                None => absent.push(finding),
            }
        }
        lines.truncate(20);
        ensure!(absent.is_empty() && lines.is_empty(), "not reported: {absent:#?}\nreported: {lines:#?}\n{}", self.log);
        self.exits_with(code)
    }

    pub(super) fn findings(&self) -> &[String] {
        self.lines.split_last().map_or(&[], |(_, findings)| findings)
    }

    pub(super) fn exits_with(self, code: i32) -> Result<Self> {
        ensure!(self.code == Some(code), "exit {:?} for {code}: {:?}\n{}", self.code, self.lines.last(), self.log);
        Ok(self)
    }

    pub(super) fn sums_up(self, start: &str) -> Result<Self> {
        ensure!(self.lines.last().is_some_and(|line| line.starts_with(start)), "{:?} for {start}", self.lines.last());
        Ok(self)
    }

    pub(super) fn logs(self, words: &str) -> Result<Self> {
        ensure!(self.log.contains(words), "the log lacks {words:?}:\n{}", self.log);
        Ok(self)
    }

    pub(super) fn never_logs(self, words: &str) -> Result<Self> {
        ensure!(!self.log.contains(words), "the log has {words:?}:\n{}", self.log);
        Ok(self)
    }

    /// Expects an error with `words`, and no verdict.
    pub(super) fn fails_with(self, words: &str) -> Result<()> {
        ensure!(self.lines.is_empty(), "it printed {:?}", self.lines);
        self.exits_with(2)?.logs(words).map(drop)
    }
}

/// A derived table with the column `n`.
pub(super) fn numbers(range: std::ops::RangeInclusive<usize>) -> String {
    let (first, last) = range.into_inner();
    format!(
        "(WITH RECURSIVE s (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM s WHERE n < {last}) SELECT n FROM s) s"
    )
}

async fn execute(server: &Server, sql: &str) -> Result<()> {
    server.execute(&format!("{LENIENT}; {sql}")).await
}
