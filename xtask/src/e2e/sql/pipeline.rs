//! One changefeed from the source through the testbed and `cdc run` to the downstream.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::servers::{BinlogPosition, Servers};
use super::strikes::Strikes;
use super::tally::Tally;
use super::testbed::Testbed;
use crate::e2e::binaries::Binaries;
use crate::e2e::cdc::Cdc;
use crate::e2e::process::Deadline;

const WAIT_LIMIT: Duration = Duration::from_secs(90);

/// What a pipeline is made from.
#[derive(Clone, Copy)]
pub(super) struct Setup<'a> {
    pub(super) binaries: &'a Binaries,
    /// Receives the logs and `cdc`'s data directory.
    pub(super) dir: &'a Path,
    /// The seed of the testbed's faults.
    pub(super) chaos: Option<u64>,
    /// Whether a script's changefeed is also killed, and its downstream restarted.
    pub(super) kills: bool,
    pub(super) tally: &'a Tally,
    /// The time zone of `cdc` and of its sessions downstream, if not UTC.
    pub(super) zone: Option<&'a str>,
    /// The query of the sink URI.
    pub(super) sink_parameters: Option<&'a str>,
}

/// Every wait fails as soon as a process has ended unasked or the checkpoint has fallen.
pub(super) struct Pipeline<'a> {
    pub(super) servers: &'a mut Servers,
    pub(super) cdc: Cdc,
    /// They fall during the waits.
    pub(super) strikes: Strikes,
    testbed: Testbed,
    tally: &'a Tally,
}

impl<'a> Pipeline<'a> {
    /// Returns once the changefeed has fixed its start, so it must deliver whatever follows.
    pub(super) async fn start(servers: &'a mut Servers, setup: Setup<'a>) -> Result<Self> {
        let Setup { binaries, dir, chaos, tally, zone, sink_parameters, .. } = setup;
        let testbed = Testbed::start(&binaries.testbed, servers, chaos, dir).await?;
        let zone_parameter = zone.map(|zone| format!("time-zone={zone}"));
        let parameters: Vec<_> = zone_parameter.as_deref().into_iter().chain(sink_parameters).collect();
        let sink_uri = format!("{}?{}", servers.downstream.url(), parameters.join("&"));
        let mut cdc = Cdc::new(&binaries.cdc, testbed.pd_url(), &sink_uri, zone.unwrap_or("UTC"), dir)?;
        cdc.start()?;
        let mut pipeline = Self { servers, cdc, strikes: Strikes::default(), testbed, tally };
        pipeline.wait("the changefeed to start", async |this| Ok(this.cdc.checkpoint())).await?;
        Ok(pipeline)
    }

    /// Fails if a process has ended unasked or the checkpoint has fallen.
    pub(super) fn check(&mut self) -> Result<()> {
        // Upstream first: a death there is the cause of any below it.
        self.servers.check_alive()?;
        self.testbed.poll()?;
        self.cdc.check()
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
            self.strikes.poll(&mut self.cdc, &mut self.servers.downstream, self.tally).await?;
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
        self.wait(&awaited, async |this| Ok((this.cdc.checkpoint() >= Some(ts)).then_some(()))).await
    }

    /// Catches up and compares once, since the checkpoint promises that the downstream is complete.
    /// Returns the number of rows compared.
    pub(super) async fn verify(&mut self) -> Result<usize> {
        self.catch_up().await?;
        self.servers.compare(|_| true).await
    }

    pub(super) async fn pause(&mut self, length: Duration) -> Result<()> {
        let end = Instant::now() + length;
        self.wait("a pause to end", async |_| Ok((Instant::now() >= end).then_some(()))).await
    }

    /// Keeps the downstream from being crashed until it has all that the source has committed so far.
    pub(super) async fn forbid_crashes_until_applied(&mut self) -> Result<()> {
        self.strikes.no_crash_before = u64::MAX;
        let end = self.servers.binlog_end().await?;
        self.strikes.no_crash_before = self.follow_to(&end).await?;
        Ok(())
    }

    /// Expects `cdc` and the testbed to stop cleanly on SIGTERM, and counts the testbed's faults.
    pub(super) async fn stop(mut self) -> Result<()> {
        self.check()?;
        self.cdc.stop().await?;
        self.check()?;
        self.testbed.stop(self.tally).await
    }

    fn state(&self) -> String {
        format!("{}\n{}", self.cdc.state(), self.testbed.process.log_tail())
    }
}
