//! Changefeeds from the source through the testbed and `cdc run` to a destination.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use tiderace_common::Ts;

use super::destination::Destination;
use super::servers::Servers;
use super::strikes::Strikes;
use super::tally::Tally;
use super::testbed::Testbed;
use crate::e2e::binaries::Binaries;
use crate::e2e::cdc::Cdc;
use crate::e2e::mysql::BinlogPosition;
use crate::e2e::process::Deadline;

const WAIT_LIMIT: Duration = Duration::from_secs(90);

/// What a pipeline is made from.
#[derive(Clone, Copy)]
pub(crate) struct Setup<'a> {
    pub(crate) binaries: &'a Binaries,
    /// Receives the logs and `cdc`'s data directory.
    pub(crate) dir: &'a Path,
    /// Differs from case to case, and is the same on every run with the same flags.
    pub(crate) seed: u64,
    /// The seed of the testbed's faults.
    pub(crate) chaos: Option<u64>,
    /// Whether a script's changefeed is also killed, and its downstream restarted.
    pub(crate) kills: bool,
    /// Whether a script runs to its end first, and its changefeed then starts by copying the tables.
    pub(crate) initial_snapshot: bool,
    pub(crate) tally: &'a Tally,
    /// The time zone of `cdc` and of its sessions downstream, if not UTC.
    pub(crate) zone: Option<&'a str>,
    /// The query of the sink URI.
    pub(crate) sink_parameters: Option<&'a str>,
}

/// Every wait fails as soon as a process has ended unasked or the checkpoint has fallen.
pub(crate) struct Pipeline<'a, D> {
    pub(crate) servers: &'a mut Servers,
    pub(crate) destination: &'a mut D,
    pub(crate) cdc: Cdc,
    /// They fall during the waits.
    pub(super) strikes: Strikes,
    testbed: Testbed,
    tally: &'a Tally,
}

impl<'a, D: Destination> Pipeline<'a, D> {
    /// Returns once the changefeed has fixed its start, so it must deliver whatever follows.
    pub(crate) async fn start(servers: &'a mut Servers, destination: &'a mut D, setup: Setup<'a>) -> Result<Self> {
        let mut pipeline = Self::without_changefeed(servers, destination, setup).await?;
        pipeline.start_changefeed().await.map(|()| pipeline)
    }

    pub(super) async fn without_changefeed(
        servers: &'a mut Servers,
        destination: &'a mut D,
        setup: Setup<'a>,
    ) -> Result<Self> {
        let Setup { binaries, dir, chaos, tally, zone, .. } = setup;
        let testbed = Testbed::start(&binaries.testbed, servers, chaos, dir).await?;
        let sink_uris = destination.sink_uris(servers, &setup);
        let (first, others) = sink_uris.split_first().context("there is no sink URI")?;
        let mut cdc = Cdc::new(&binaries.cdc, testbed.pd_url(), first, zone.unwrap_or("UTC"), dir)?;
        others.iter().for_each(|sink_uri| cdc.add_sink(sink_uri));
        cdc.configure(&destination.settings())?;
        Ok(Self { servers, destination, cdc, strikes: Strikes::default(), testbed, tally })
    }

    pub(super) async fn start_changefeed(&mut self) -> Result<()> {
        self.cdc.start()?;
        self.wait("the changefeed to start", async |this| Ok(this.cdc.checkpoint())).await.map(drop)
    }

    /// Starts the changefeed after all that the source has committed, so that only its snapshot can deliver that.
    /// Returns a ts that no checkpoint reaches before the copy is complete.
    pub(super) async fn start_with_snapshot(&mut self) -> Result<u64> {
        let end = self.servers.binlog_end().await?;
        self.follow_to(&end).await?;
        self.destination.expect_snapshot().await?;
        self.cdc.arguments.push("--initial-snapshot".to_owned());
        self.start_changefeed().await?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
        Ok(Ts::from_parts(now.as_millis() as u64 + 1, 0).0)
    }

    pub(crate) fn pd_url(&self) -> &str {
        self.testbed.pd_url()
    }

    /// Fails if a process has ended unasked or the checkpoint has fallen.
    pub(crate) fn check(&mut self) -> Result<()> {
        // Upstream first: a death there is the cause of any below it.
        self.servers.check_alive()?;
        self.destination.check()?;
        self.testbed.poll()?;
        self.cdc.check()
    }

    /// Polls `probe` until it finds something.
    pub(crate) async fn wait<T>(
        &mut self,
        awaited: &str,
        mut probe: impl AsyncFnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let deadline = Deadline::after(WAIT_LIMIT);
        loop {
            self.check()?;
            self.strikes.poll(&mut self.cdc, self.servers, self.destination, self.tally).await?;
            if let Some(found) = probe(self).await? {
                return Ok(found);
            }
            deadline.tick(|| format!("{awaited}\n{}", self.state())).await?;
        }
    }

    /// Waits for the testbed to reach `position`. Returns a timestamp that covers it.
    pub(crate) async fn follow_to(&mut self, position: &BinlogPosition) -> Result<u64> {
        let awaited = format!("the testbed to follow to {}:{}", position.file, position.offset);
        self.wait(&awaited, async |this| Ok(this.testbed.ts_covering(position))).await
    }

    /// Waits until the checkpoint covers all that the source has committed so far. Returns that ts.
    pub(crate) async fn catch_up(&mut self) -> Result<u64> {
        let end = self.servers.binlog_end().await?;
        let ts = self.follow_to(&end).await?;
        self.reach(ts).await
    }

    pub(super) async fn reach(&mut self, ts: u64) -> Result<u64> {
        let awaited = format!("the checkpoint to reach {ts}");
        self.wait(&awaited, async |this| Ok((this.cdc.checkpoint() >= Some(ts)).then_some(ts))).await
    }

    /// Catches up and compares once, since the checkpoint promises that the downstream is complete.
    /// Returns the number of rows compared.
    pub(crate) async fn verify(&mut self) -> Result<usize> {
        self.catch_up().await?;
        self.destination.verify(self.servers).await
    }

    /// Waits until the output tells its readers that it holds all that the source has committed so far.
    pub(crate) async fn await_announcement(&mut self) -> Result<()> {
        let ts = self.catch_up().await?;
        let awaited = format!("a watermark of {ts}");
        self.wait(&awaited, async |this| Ok(this.destination.has_announced(ts).await?.then_some(()))).await
    }

    pub(crate) async fn pause(&mut self, length: Duration) -> Result<()> {
        let end = Instant::now() + length;
        self.wait("a pause to end", async |_| Ok((Instant::now() >= end).then_some(()))).await
    }

    /// Keeps the downstream from being crashed until it has all that the source has committed so far.
    pub(crate) async fn forbid_crashes_until_applied(&mut self) -> Result<()> {
        self.strikes.no_crash_before = u64::MAX;
        let end = self.servers.binlog_end().await?;
        self.strikes.no_crash_before = self.follow_to(&end).await?;
        Ok(())
    }

    /// Expects `cdc` and the testbed to stop cleanly on SIGTERM, and counts the testbed's faults.
    pub(crate) async fn stop(mut self) -> Result<()> {
        self.check()?;
        self.cdc.stop().await?;
        self.check()?;
        self.testbed.stop(self.tally).await
    }

    fn state(&self) -> String {
        format!("{}\n{}", self.cdc.state(), self.testbed.process.log_tail())
    }
}
