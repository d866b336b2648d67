//! One changefeed from the source through the testbed and `cdc run` to the downstream.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::checkpoint::Checkpoint;
use super::servers::{BinlogPosition, Servers};
use super::testbed::Testbed;
use crate::e2e::binaries::Binaries;
use crate::e2e::process::{Deadline, Process};

const WAIT_LIMIT: Duration = Duration::from_secs(90);

/// What a pipeline is made from.
#[derive(Clone, Copy)]
pub(super) struct Setup<'a> {
    pub(super) binaries: &'a Binaries,
    /// Receives the logs and `cdc`'s data directory.
    pub(super) dir: &'a Path,
    /// The seed of the testbed's faults.
    pub(super) chaos: Option<u64>,
    /// The time zone of `cdc` and of its sessions downstream, if not UTC.
    pub(super) zone: Option<&'a str>,
}

/// Every wait fails as soon as a process has ended unasked or the checkpoint has fallen.
pub(super) struct Pipeline<'a> {
    pub(super) servers: &'a mut Servers,
    /// `None` between `kill_cdc` and `start_cdc`.
    cdc: Option<Process>,
    cdc_command: Command,
    cdc_log: PathBuf,
    testbed: Testbed,
    checkpoint: Checkpoint,
}

impl<'a> Pipeline<'a> {
    /// Returns once the changefeed has fixed its start, so it must deliver whatever follows.
    pub(super) async fn start(servers: &'a mut Servers, setup: Setup<'_>) -> Result<Self> {
        let Setup { binaries, dir, chaos, zone } = setup;
        let testbed = Testbed::start(&binaries.testbed, servers, chaos, dir).await?;

        let (config, data_dir) = (dir.join("changefeed.toml"), dir.join("data"));
        fs::write(&config, "force-replicate = true\n")?;
        let mut sink_uri = servers.downstream.url();
        sink_uri.extend(zone.map(|zone| format!("?time-zone={zone}")));
        let mut cdc_command = Command::new(&binaries.cdc);
        cdc_command.args(["run", "--pd", testbed.pd_url(), "--sink-uri", &sink_uri]);
        cdc_command.args(["--tz", zone.unwrap_or("UTC"), "--checkpoint-interval", "20ms"]);
        cdc_command.arg("--config").arg(config).arg("--data-dir").arg(&data_dir);

        let (cdc_log, checkpoint) = (dir.join("cdc.log"), Checkpoint::in_dir(&data_dir));
        let mut pipeline = Self { servers, cdc: None, cdc_command, cdc_log, testbed, checkpoint };
        pipeline.start_cdc()?;
        pipeline.wait("the changefeed to start", async |this| Ok(this.checkpoint.ts())).await?;
        Ok(pipeline)
    }

    pub(super) fn start_cdc(&mut self) -> Result<()> {
        self.cdc = Some(Process::spawn("cdc", &mut self.cdc_command, &self.cdc_log)?);
        Ok(())
    }

    /// Keeps `cdc` from taking another step before `kill_cdc`.
    pub(super) fn freeze_cdc(&mut self) -> Result<()> {
        self.cdc.as_mut().context("cdc is not running")?.freeze()
    }

    /// Sends SIGKILL. Returns the checkpoint that `cdc` left behind.
    pub(super) fn kill_cdc(&mut self) -> Result<u64> {
        self.check()?;
        self.cdc = None;
        self.check()?;
        self.checkpoint.ts().context("cdc saved no checkpoint")
    }

    /// Fails if a process has ended unasked or the checkpoint has fallen.
    pub(super) fn check(&mut self) -> Result<()> {
        // Upstream first: a death there is the cause of any below it.
        self.servers.check_alive()?;
        self.testbed.poll()?;
        self.cdc.as_mut().map_or(Ok(()), Process::check_alive)?;
        self.checkpoint.poll()
    }

    /// Polls `probe` until it finds something.
    pub(super) async fn wait<T>(
        &mut self,
        awaited: &str,
        mut probe: impl AsyncFnMut(&Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let deadline = Deadline::after(WAIT_LIMIT);
        loop {
            self.check()?;
            if let Some(found) = probe(self).await? {
                return Ok(found);
            }
            deadline.tick(|| format!("{awaited}\n{}", self.state())).await?;
        }
    }

    /// Waits for the testbed to reach `position`. Returns a timestamp that covers it.
    pub(super) async fn follow_to(&mut self, position: &BinlogPosition) -> Result<u64> {
        let awaited = format!("the testbed to follow to {}:{}", position.file, position.offset);
        self.wait(&awaited, async |this| Ok(this.testbed.ts_covering(position))).await
    }

    /// Waits until the checkpoint covers all that the source has committed so far.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        let end = self.servers.binlog_end().await?;
        let ts = self.follow_to(&end).await?;
        let awaited = format!("the checkpoint to reach {ts}");
        self.wait(&awaited, async |this| Ok((this.checkpoint.ts() >= Some(ts)).then_some(()))).await
    }

    /// Catches up and compares once, since the checkpoint promises that the downstream is complete.
    /// Returns the number of rows compared.
    pub(super) async fn verify(&mut self) -> Result<usize> {
        self.catch_up().await?;
        self.servers.compare(|_| true).await
    }

    /// Expects `cdc` to stop cleanly on SIGTERM.
    pub(super) async fn stop(mut self) -> Result<()> {
        self.check()?;
        self.cdc.take().context("cdc is not running")?.terminate(WAIT_LIMIT).await?;
        self.check()
    }

    fn state(&self) -> String {
        let cdc = self.cdc.as_ref().map(Process::log_tail).unwrap_or_default();
        let testbed = self.testbed.process.log_tail();
        format!("the checkpoint is {:?}\n{testbed}\n{cdc}", self.checkpoint.ts())
    }
}
