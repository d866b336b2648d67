//! A testbed that follows the source, tables of the database `d` that lie in several regions, and `cdc` in either form.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::FutureExt;
use mysql_async::prelude::Queryable;
use serde_json::Value;
use tiderace_common::{KeyRange, Span, Ts};
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions, Reads};
use tiderace_testbed::unstable::follow::{self, Follower, Progress};
use tiderace_testbed::unstable::tidb::{TableName, Tidb, TidbOptions};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::e2e::binaries::Binaries;
use crate::e2e::cdc::Cdc;
use crate::e2e::process::Deadline;
use crate::e2e::server::{Api, Node};
use crate::e2e::sql::servers::Servers;

/// Of each table that [`Rig::create`] makes.
pub(super) const ROWS: usize = 2000;
pub(super) const REGIONS: usize = 8;
/// The changefeed of a cluster.
pub(super) const CHANGEFEED: &str = "/api/v2/changefeeds/main";
const WAIT_LIMIT: Duration = Duration::from_secs(120);
/// Most probes ask a server, which should have time for other things.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What a case is given.
pub(super) struct Ground<'a> {
    pub(super) binaries: &'a Binaries,
    pub(super) servers: &'a mut Servers,
    pub(super) dir: &'a Path,
    pub(super) seed: u64,
}

/// Every wait fails as soon as a process has ended unasked or the checkpoint of `cdc run` has fallen.
pub(super) struct Rig<'a> {
    /// Not running yet, and with `--initial-snapshot`. A case uses this or `nodes`.
    pub(super) cdc: Cdc,
    pub(super) nodes: Vec<Node>,
    pub(super) servers: &'a mut Servers,
    pub(super) binaries: &'a Binaries,
    pub(super) dir: &'a Path,
    pub(super) cluster: Cluster,
    pub(super) tidb: Arc<Tidb>,
    pub(super) reads: Arc<Reads>,
    follower: AbortOnDropHandle<follow::Error>,
    followed: watch::Receiver<Progress>,
}

impl<'a> Rig<'a> {
    pub(super) async fn new(ground: Ground<'a>) -> Result<Self> {
        Self::with(ground, ClusterOptions::default()).await
    }

    pub(super) async fn with(ground: Ground<'a>, options: ClusterOptions) -> Result<Self> {
        let Ground { binaries, servers, dir, .. } = ground;
        let cluster = Cluster::start(ClusterOptions { resolved_ts_interval: Duration::from_millis(50), ..options });
        let cluster = cluster.await?;
        let tidb = Arc::new(Tidb::bootstrap(cluster.clone(), TidbOptions::default()).await?);
        let follower = Follower::connect(&servers.source.url(), &servers.shadow.url()).await?;
        let ((progress, followed), written) = (watch::channel(Progress::default()), tidb.clone());
        let follower = AbortOnDropHandle::new(tokio::spawn(async move { follower.run(&written, &progress).await }));
        let mut cdc = Cdc::new(&binaries.cdc, &cluster.pd_url(), &servers.downstream.url(), "UTC", dir)?;
        cdc.arguments.push("--initial-snapshot".to_owned());
        let reads = cluster.watch_reads();
        let mut rig = Self { cdc, nodes: Vec::new(), servers, binaries, dir, cluster, tidb, reads, follower, followed };
        rig.source("CREATE DATABASE d").await?;
        Ok(rig)
    }

    /// Makes a table with the ids 1 to [`ROWS`], and returns the keys of its regions.
    pub(super) async fn create(&mut self, table: &str) -> Result<Vec<KeyRange>> {
        self.create_keyed_by(table, ", PRIMARY KEY (id)").await
    }

    pub(super) async fn create_keyed_by(&mut self, table: &str, key: &str) -> Result<Vec<KeyRange>> {
        let rows: Vec<_> = (1..=ROWS).map(|id| format!("({id}, 0, 'row {id} of {table}')")).collect();
        let create = format!("CREATE TABLE d.{table} (id INT NOT NULL, v INT, note VARCHAR(40){key})");
        self.source(&format!("{create}; INSERT INTO d.{table} VALUES {}", rows.join(", "))).await?;
        self.split(table, REGIONS).await
    }

    /// Gives a table so many regions of its own, with as many rows each.
    pub(super) async fn split(&self, table: &str, regions: usize) -> Result<Vec<KeyRange>> {
        let whole = self.keys_of(table).await?;
        let pairs = self.cluster.scan(&whole);
        let inner = (1..regions).map(|region| pairs[region * pairs.len() / regions].0.clone());
        let bounds: Vec<_> = [whole.start].into_iter().chain(inner).chain([whole.end]).collect();
        bounds.iter().for_each(|key| self.cluster.split_at(key));
        Ok(bounds.windows(2).map(|pair| KeyRange::new(pair[0].clone(), pair[1].clone())).collect())
    }

    pub(super) async fn keys_of(&self, table: &str) -> Result<KeyRange> {
        Ok(Span::whole(self.tidb.table(&TableName::new("d", table)).await?.id).range())
    }

    /// Runs statements on the source, and waits for the testbed to have them. Returns a ts that covers them.
    pub(super) async fn source(&mut self, statements: &str) -> Result<Ts> {
        self.servers.source.execute(statements).await?;
        self.follow().await
    }

    pub(super) async fn downstream(&self, statements: &str) -> Result<()> {
        self.servers.downstream.execute(statements).await
    }

    /// Waits for the testbed to have all that the source has committed. Returns a ts that covers it.
    pub(super) async fn follow(&mut self) -> Result<Ts> {
        let end = self.servers.binlog_end().await?;
        self.wait("the testbed to follow", async |this| {
            let at = this.followed.borrow();
            ensure!((&at.file, at.position) >= (&end.file, end.offset), "it is at {at:?}");
            Ok(at.ts)
        })
        .await
    }

    /// Starts `cdc run`, and returns its start ts once a scan of the copy waits in `held`.
    pub(super) async fn start_held(&mut self, held: &[KeyRange]) -> Result<Ts> {
        self.reads.hold(held.iter().cloned());
        self.cdc.start()?;
        self.await_held_scan().await?;
        self.wait("a checkpoint", async |this| this.checkpoint().await).await
    }

    pub(super) async fn await_held_scan(&mut self) -> Result<()> {
        self.wait("a scan of a held region", async |this| this.reads.waiting().pop().context("none waits").map(drop))
            .await
    }

    pub(super) fn checkpoint_file(&self) -> PathBuf {
        self.dir.join("data/checkpoint.json")
    }

    /// Waits until `cdc run` has saved so many rows as copied.
    pub(super) async fn await_saved_rows(&mut self, rows: usize) -> Result<()> {
        self.wait("the rows to be saved as copied", async |this| {
            let saved: Value = serde_json::from_slice(&std::fs::read(this.checkpoint_file())?)?;
            let mut changefeeds = saved["changefeeds"].as_object().into_iter().flat_map(|all| all.values());
            ensure!(changefeeds.any(|changefeed| changefeed["snapshot"]["rows"] == rows), "the file has {saved}");
            Ok(())
        })
        .await
    }

    /// Sends `cdc run` SIGKILL, and waits until the testbed has dropped its scans.
    pub(super) async fn kill(&mut self) -> Result<()> {
        self.cdc.kill()?;
        self.await_no_held_scan().await
    }

    pub(super) async fn await_no_held_scan(&mut self) -> Result<()> {
        self.wait("the held scans to end", async |this| {
            ensure!(this.reads.waiting().is_empty(), "some still wait");
            Ok(())
        })
        .await
    }

    /// Waits until a query downstream gives `expected`.
    pub(super) async fn await_value(&mut self, query: &str, expected: impl ToString) -> Result<()> {
        let expected = expected.to_string();
        self.wait(query, async |this| this.expect(query, &expected).await).await
    }

    pub(super) async fn expect(&self, query: &str, expected: impl ToString) -> Result<()> {
        let found: Option<Option<String>> = self.servers.downstream.connect().await?.query_first(query).await?;
        let (found, expected) = (found.flatten(), expected.to_string());
        ensure!(found.as_ref() == Some(&expected), "{query} gives {found:?} instead of {expected:?}");
        Ok(())
    }

    /// The API of the first node that runs.
    pub(super) fn api(&self) -> Result<&Api> {
        Ok(&self.nodes.iter().find(|node| node.process.is_some()).context("no node runs")?.api)
    }

    pub(super) async fn checkpoint(&self) -> Result<Ts> {
        let checkpoint = match self.nodes.is_empty() {
            true => self.cdc.checkpoint(),
            false => self.api()?.get(CHANGEFEED).await?["checkpoint_ts"].as_u64(),
        };
        checkpoint.map(Ts).context("there is no checkpoint")
    }

    /// Waits until the checkpoint covers the source and has passed the present moment, and so the copy.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        self.wait("a checkpoint", async |this| this.checkpoint().await).await?;
        self.follow().await?;
        let now = self.cluster.now();
        self.wait("the checkpoint to catch up", async |this| {
            let checkpoint = this.checkpoint().await?;
            ensure!(checkpoint >= now, "it is {:?} behind", now.since(checkpoint));
            Ok(())
        })
        .await
    }

    /// Lets the copy end, and compares once, since the checkpoint promises that the downstream is complete.
    pub(super) async fn expect_equal(&mut self) -> Result<()> {
        self.reads.release();
        self.catch_up().await?;
        let rows = self.servers.compare_copy(None).await?;
        ensure!(rows >= ROWS / 2, "only {rows} rows were compared");
        Ok(())
    }

    /// Compares, and expects `cdc` to stop cleanly.
    pub(super) async fn finish(mut self) -> Result<()> {
        self.expect_equal().await?;
        if self.nodes.is_empty() {
            self.cdc.stop().await?;
        }
        for node in self.nodes.iter_mut().filter(|node| node.process.is_some()) {
            node.terminate().await?;
        }
        Ok(())
    }

    /// Polls `probe` until it succeeds. Its errors mean "not yet", and the last one is shown if the time runs out.
    pub(super) async fn wait<T>(&mut self, awaited: &str, mut probe: impl AsyncFnMut(&Self) -> Result<T>) -> Result<T> {
        let deadline = Deadline::after(WAIT_LIMIT);
        loop {
            self.check()?;
            match probe(self).await {
                Ok(found) => return Ok(found),
                Err(error) => deadline.tick(|| format!("{awaited}: {error:#}\n{}", self.state())).await?,
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn check(&mut self) -> Result<()> {
        self.servers.check_alive()?;
        if let Some(ended) = (&mut self.follower).now_or_never() {
            bail!("the testbed has stopped following: {:#}", anyhow::Error::from(ended?));
        }
        self.nodes.iter_mut().try_for_each(Node::check)?;
        self.cdc.check()
    }

    fn state(&self) -> String {
        match self.nodes.is_empty() {
            true => self.cdc.state(),
            false => self.nodes.iter().map(Node::log_tail).collect::<Vec<_>>().join("\n"),
        }
    }
}
