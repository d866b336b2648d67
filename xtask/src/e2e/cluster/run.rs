//! One case's cluster under load, with a changefeed from the source to the downstream.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use mysql_async::prelude::Queryable;
use serde_json::{Value, json};
use tiderace_common::Ts;

use super::load::{LEAST_ROWS, Load};
use super::watcher::Watcher;
use crate::e2e::binaries::Binaries;
use crate::e2e::process::Deadline;
use crate::e2e::server::{Api, Options, Rig};
use crate::e2e::sql::servers::Servers;

/// The changefeed that is judged.
pub(super) const MAIN: &str = "main";
const WAIT_LIMIT: Duration = Duration::from_secs(90);
/// Most probes are requests to a node, which should have time for other things.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// What a case is given.
pub(super) struct Ground<'a> {
    pub(super) binaries: &'a Binaries,
    pub(super) servers: &'a mut Servers,
    pub(super) dir: &'a Path,
}

pub(super) struct Plan {
    pub(super) nodes: usize,
    pub(super) lease: Duration,
    /// The changefeed's `replica_config`.
    pub(super) config: Value,
    /// If it is not the downstream's own URL.
    pub(super) sink_uri: Option<String>,
}

impl Default for Plan {
    fn default() -> Self {
        Self { nodes: 3, lease: Duration::from_secs(10), config: json!({}), sink_uri: None }
    }
}

/// Every wait fails as soon as a process has ended unasked, a checkpoint has fallen or a changefeed has failed.
pub(super) struct Run<'a> {
    pub(super) rig: Rig,
    pub(super) servers: &'a mut Servers,
    pub(super) watcher: Watcher,
    pub(super) lease: Duration,
    /// The node that is asked. A case keeps it on one that runs.
    pub(super) asked: usize,
    load: Option<Load>,
}

impl<'a> Run<'a> {
    /// Returns once the changefeed keeps up with the load, on every node.
    pub(super) async fn start(Ground { binaries, servers, dir }: Ground<'a>, plan: Plan) -> Result<Self> {
        let Plan { nodes, lease, config, sink_uri } = plan;
        let settings = &format!("capture-session-ttl = {}\n", lease.as_secs());
        let options = Options { nodes, follow: Some(servers), testbed_arguments: &["--region-keys", "250"], settings };
        let rig = Rig::start(binaries, dir, options).await?;
        let watcher = Watcher::start(rig.etcd.client().await?);
        let mut run = Self { rig, servers, watcher, lease, asked: 0, load: None };
        run.create(MAIN, &sink_uri.unwrap_or_else(|| run.servers.downstream.url()), config).await?;
        run.load = Some(Load::start(&run.servers.source, dir).await?);
        run.settle().await?;
        Ok(run)
    }

    pub(super) fn api(&self) -> &Api {
        &self.rig.nodes[self.asked].api
    }

    pub(super) async fn create(&self, name: &str, sink_uri: &str, config: Value) -> Result<()> {
        let body = json!({"changefeed_id": name, "sink_uri": sink_uri, "replica_config": config});
        self.api().post("/api/v2/changefeeds", &body).await.map(drop)
    }

    /// Polls `probe` until it succeeds. Its errors mean "not yet", and the last one is shown if the time runs out.
    pub(super) async fn wait<T>(&mut self, awaited: &str, mut probe: impl AsyncFnMut(&Self) -> Result<T>) -> Result<T> {
        let deadline = Deadline::after(WAIT_LIMIT);
        loop {
            self.check()?;
            let error = match probe(self).await {
                Ok(found) => return Ok(found),
                Err(error) => error,
            };
            if let Err(late) = deadline.tick(|| format!("{awaited}: {error:#}")).await {
                let why = self.api().get(&format!("/api/v2/changefeeds/{MAIN}/why")).await;
                anyhow::bail!("{late}\nwhy: {}", why.map_or_else(|error| format!("{error:#}"), |why| why.to_string()));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    pub(super) async fn pause(&mut self, length: Duration) -> Result<()> {
        let end = Instant::now() + length;
        self.wait("a pause", async |_| (Instant::now() >= end).then_some(()).context("it has not ended")).await
    }

    /// Waits until the checkpoint has passed the present moment, which takes every span's writer. Returns how long
    /// that took.
    pub(super) async fn progress(&mut self) -> Result<Duration> {
        let (began, now) = (Instant::now(), SystemTime::now().duration_since(UNIX_EPOCH)?);
        self.reach(Ts::from_parts(now.as_millis() as u64 + 1, 0).0).await?;
        Ok(began.elapsed())
    }

    /// Waits until the checkpoint covers all that the source has committed so far.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        let end = self.servers.binlog_end().await?;
        let followed = async |run: &Self| run.rig.testbed.ts_covering(&end).context("it is behind the source");
        let ts = self.wait("the testbed", followed).await?;
        self.reach(ts).await
    }

    /// Waits until every node that runs has a share of the spans, and the changefeed is normal and has caught up.
    pub(super) async fn settle(&mut self) -> Result<()> {
        self.catch_up().await?;
        let spread = async |run: &Self| {
            let (spans, state) = (run.spans().await?, run.watcher.changefeed(MAIN).state);
            let is_idle = |node: &usize| run.rig.nodes[*node].process.is_some() && spans[*node].is_empty();
            ensure!(!(0..spans.len()).any(|node| is_idle(&node)) && state == "normal", "it is {state}, on {spans:?}");
            Ok(())
        };
        self.wait("every node to have spans", spread).await?;
        self.catch_up().await
    }

    /// Fails if the changefeed has ever been anything but normal.
    pub(super) fn expect_no_trouble(&self) -> Result<()> {
        let troubles = self.watcher.changefeed(MAIN).troubles;
        ensure!(troubles.is_empty(), "the changefeed has been {}", troubles.join("\nand "));
        Ok(())
    }

    /// Sets the one row of `side.quiet` on the source.
    pub(super) async fn write_quiet(&self, value: &str) -> Result<()> {
        let mut source = self.servers.source.connect().await?;
        Ok(source.exec_drop("REPLACE INTO side.quiet VALUES (1, ?)", (value,)).await?)
    }

    pub(super) async fn expect_quiet(&self, expected: &str) -> Result<()> {
        let found: Vec<String> = self.servers.downstream.connect().await?.query("SELECT v FROM side.quiet").await?;
        ensure!(found == [expected], "the downstream has {found:?} in place of {expected:?}");
        Ok(())
    }

    /// Stops the load, compares the two sides, and expects every node to stop cleanly.
    pub(super) async fn finish(mut self) -> Result<()> {
        self.settle().await?;
        self.load.take().context("the load has been stopped")?.stop().await?;
        self.catch_up().await?;
        let rows = self.servers.compare(|_| true, None).await?;
        ensure!(rows >= LEAST_ROWS, "only {rows} rows were compared");
        futures::future::try_join_all(self.rig.nodes.iter_mut().map(|node| node.terminate())).await?;
        self.check()
    }

    async fn reach(&mut self, ts: u64) -> Result<()> {
        let reached = async |run: &Self| {
            let feed = run.watcher.changefeed(MAIN);
            ensure!(feed.checkpoint >= ts, "it is {:?} behind: {feed:?}", Ts(ts).since(Ts(feed.checkpoint)));
            Ok(())
        };
        self.wait(&format!("the checkpoint to reach {ts}"), reached).await
    }

    fn check(&mut self) -> Result<()> {
        self.servers.check_alive()?;
        self.load.as_mut().map_or(Ok(()), Load::check)?;
        self.rig.check()?;
        self.watcher.check()
    }
}
