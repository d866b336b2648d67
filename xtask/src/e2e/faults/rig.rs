//! A cluster, a downstream and the changefeed between them, with tables of the database `d`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tiderace_common::Ts;
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions};
use tiderace_testbed::unstable::tidb::{TableName, Tidb, TidbOptions, Transaction};

use crate::e2e::cdc::Cdc;
use crate::e2e::mysql::{Mysql, Options, Server};
use crate::e2e::process::Deadline;
use crate::e2e::tables;

const WAIT_LIMIT: Duration = Duration::from_secs(120);
/// Short, so that a case can outlast them all.
const SINK_TIMEOUTS: &str = "read-timeout=3s&write-timeout=3s&async-ddl-timeout=3s";

pub(crate) struct Rig {
    pub(crate) cdc: Cdc,
    pub(crate) cluster: Cluster,
    pub(crate) tidb: Tidb,
    pub(crate) downstream: Server,
}

pub(crate) fn name(table: &str) -> TableName {
    TableName::new("d", table)
}

impl Rig {
    /// `cdc` is not running yet.
    pub(crate) async fn new(mysql: &Mysql, cdc: &Path, dir: &Path) -> Result<Self> {
        let downstream = mysql.start("downstream", Options::default()).await?;
        let options = ClusterOptions { resolved_ts_interval: Duration::from_millis(50), ..ClusterOptions::default() };
        let cluster = Cluster::start(options).await?;
        let tidb = Tidb::bootstrap(cluster.clone(), TidbOptions { split_every: 1, ..TidbOptions::default() }).await?;
        let cdc = Cdc::new(cdc, &cluster.pd_url(), &format!("{}?{SINK_TIMEOUTS}", downstream.url()), "UTC", dir)?;
        Ok(Self { cdc, cluster, tidb, downstream })
    }

    /// Starts the changefeed, and creates the database.
    pub(crate) async fn start(&mut self) -> Result<()> {
        self.cdc.start()?;
        self.wait("the changefeed to start", async |this| Ok(this.cdc.checkpoint().is_some())).await?;
        self.tidb.create_database("d").await?;
        Ok(())
    }

    /// Creates `table (id INT PRIMARY KEY)`.
    pub(crate) async fn create(&self, table: &str) -> Result<Ts> {
        tables::create_keyed(&self.tidb, "d", table).await
    }

    /// Creates `table (id INT)`, in which a row that is written twice shows.
    pub(crate) async fn create_keyless(&self, table: &str) -> Result<Ts> {
        tables::create_keyless(&self.tidb, "d", table).await
    }

    pub(crate) async fn insert(&self, table: &str, id: i64) -> Result<Ts> {
        Ok(self.tidb.commit(Transaction::default().insert(&name(table), vec![id.into()])).await?)
    }

    /// Polls until `probe` holds. Fails as soon as `cdc` has ended unasked.
    pub(crate) async fn wait(
        &mut self,
        awaited: &str,
        mut probe: impl AsyncFnMut(&Self) -> Result<bool>,
    ) -> Result<()> {
        let deadline = Deadline::after(WAIT_LIMIT);
        loop {
            self.cdc.check()?;
            if probe(self).await? {
                return Ok(());
            }
            deadline.tick(|| format!("{awaited}\n{}", self.cdc.state())).await?;
        }
    }

    pub(crate) async fn catch_up(&mut self) -> Result<()> {
        let now = self.cluster.now();
        self.wait("the checkpoint to catch up", async |this| Ok(this.cdc.checkpoint() >= Some(now.0))).await
    }

    /// Waits until the log says that the changefeed has been stalled for `seconds` or more by something with `words`.
    pub(crate) async fn stalled_by(&mut self, words: &str, seconds: u64) -> Result<()> {
        let says_so = |line: &str| {
            let (waited, what) = line.split_once("stalled: waiting ")?.1.split_once("s for ")?;
            (waited.parse::<u64>().ok()? >= seconds && what.contains(words)).then_some(())
        };
        let awaited = format!("a stall of {seconds}s to be blamed on {words:?}");
        self.wait(&awaited, async |this| Ok(this.cdc.log()?.lines().find_map(says_so).is_some())).await
    }

    /// Fails if the checkpoint claims `ts`.
    pub(crate) fn expect_checkpoint_below(&mut self, ts: Ts) -> Result<()> {
        self.cdc.check()?;
        ensure!(self.cdc.checkpoint() < Some(ts.0), "the checkpoint has passed {ts}, which is not written");
        Ok(())
    }

    /// A downstream session that has run `statements`, and holds their locks until it is dropped.
    pub(crate) async fn hold(&self, statements: &str) -> Result<Conn> {
        let mut session = self.downstream.connect().await?;
        session.query_drop(statements).await?;
        Ok(session)
    }

    /// The one value that a query gives downstream.
    pub(crate) async fn value(&self, query: &str) -> Result<String> {
        let value: Option<Option<String>> = self.downstream.connect().await?.query_first(query).await?;
        Ok(value.with_context(|| format!("{query} gives no row"))?.unwrap_or_default())
    }

    pub(crate) async fn expect(&self, query: &str, expected: &str) -> Result<()> {
        let found = self.value(query).await?;
        ensure!(found == expected, "{query} gives {found:?} instead of {expected:?}");
        Ok(())
    }

    /// `expected` is in order and separated by commas.
    pub(crate) async fn expect_ids(&self, table: &str, expected: &str) -> Result<()> {
        self.expect(&format!("SELECT GROUP_CONCAT(id ORDER BY id) FROM d.{table}"), expected).await
    }

    /// Waits for a row, and for its table, without relying on the checkpoint.
    pub(crate) async fn await_row(&mut self, table: &str, id: i64) -> Result<()> {
        let query = format!("SELECT 1 FROM d.{table} WHERE id = {id}");
        let mut session = self.downstream.connect().await?;
        self.wait(&query, async |_| Ok(matches!(session.query_first(&query).await, Ok(Some(1_u8))))).await
    }
}
