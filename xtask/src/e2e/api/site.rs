//! One cluster: a testbed in this process, a real etcd behind its PD, and `cdc server` processes.

use std::fs;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tiderace_common::{KeyValueStore, LeaseId, Ts, Write};
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions, ServiceSafePoint, TlsOptions};
use tiderace_testbed::unstable::tidb::{TableName, Tidb, TidbOptions, Transaction};

use super::Suite;
use super::check::{same, until};
use super::client::Api;
use super::openapi::Contract;
use super::program::Cli;
use crate::e2e::etcd::Etcd;
use crate::e2e::server::{Node, no_tls};
use crate::e2e::tables;

/// Where TiCDC keeps the cluster `default`.
pub(super) const BASE: &str = "/tidb/cdc/default";

pub(super) struct Site {
    pub(super) nodes: Vec<Node>,
    /// One for each node.
    pub(super) apis: Vec<Api>,
    pub(super) cluster: Cluster,
    pub(super) tidb: Tidb,
    pub(super) etcd: tiderace_cluster::unstable::Etcd,
    /// GC has passed this.
    pub(super) collected: Ts,
    pub(super) dir: PathBuf,
    _etcd: Etcd,
    binary: PathBuf,
    contract: Rc<Contract>,
}

impl Site {
    /// It has no nodes yet.
    pub(super) async fn new(suite: &Suite<'_>, name: &str, tls: Option<TlsOptions>) -> Result<Self> {
        let dir = suite.dir.join(name);
        fs::create_dir_all(&dir)?;
        let server = Etcd::start(&dir).await?;
        let (etcd, resolved_ts_interval) = (Some(server.url().to_owned()), Duration::from_millis(200));
        let options = ClusterOptions { etcd, resolved_ts_interval, tls, stores: 1, ..ClusterOptions::default() };
        let cluster = Cluster::start(options).await?;
        let tidb = Tidb::bootstrap(cluster.clone(), TidbOptions::default()).await?;
        let collected = cluster.now();
        cluster.advance_gc(cluster.now());
        let (etcd, binary, contract) = (server.client().await?, suite.binaries.cdc.clone(), suite.contract.clone());
        let (nodes, apis) = Default::default();
        Ok(Self { nodes, apis, cluster, tidb, etcd, collected, dir, _etcd: server, binary, contract })
    }

    /// With one node.
    pub(super) async fn start(suite: &Suite<'_>, name: &str, arguments: &[&str], settings: &str) -> Result<Self> {
        let mut site = Self::new(suite, name, None).await?;
        site.add_node(arguments, settings).await?;
        Ok(site)
    }

    /// A node that is not started.
    pub(super) fn node(&self, name: &str, arguments: &[&str], settings: &str) -> Result<Node> {
        let mut node = Node::new(&self.binary, &self.cluster.pd_url(), &self.dir, &format!("cdc-{name}"))?;
        node.arguments.extend(arguments.iter().map(|argument| (*argument).to_owned()));
        node.configure(settings).map(|()| node)
    }

    pub(super) async fn add_node(&mut self, arguments: &[&str], settings: &str) -> Result<()> {
        let mut node = self.node(&self.nodes.len().to_string(), arguments, settings)?;
        node.start().await?;
        let api = Api::new(format!("http://{}", node.address()), no_tls()?, &self.contract)?;
        until(async || api.send("GET health", Value::Null).await, |reply| same(reply.status, 200)).await?;
        self.apis.push(api);
        self.nodes.push(node);
        Ok(())
    }

    /// The newest node's, which in a cluster of several is not the owner's.
    pub(super) fn api(&self) -> &Api {
        &self.apis[self.apis.len() - 1]
    }

    /// `cdc cli` with these flags.
    pub(super) fn cli_with(&self, flags: &[&str]) -> Cli {
        Cli::new(&self.binary, &self.dir, flags)
    }

    pub(super) fn cli(&self) -> Cli {
        self.cli_with(&["--server", &self.api().url])
    }

    /// Writes a file where `cdc cli` runs.
    pub(super) fn file(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.dir.join(name), text)?)
    }

    /// Creates `database`, and `t (id INT PRIMARY KEY)` in it.
    pub(super) async fn database(&self, database: &str) -> Result<Ts> {
        self.tidb.create_database(database).await?;
        self.table(database, "t").await
    }

    pub(super) async fn table(&self, database: &str, table: &str) -> Result<Ts> {
        tables::create_keyed(&self.tidb, database, table).await
    }

    /// Creates `keyless (id INT)`.
    pub(super) async fn keyless_table(&self, database: &str) -> Result<Ts> {
        tables::create_keyless(&self.tidb, database, "keyless").await
    }

    pub(super) async fn table_id(&self, database: &str, table: &str) -> Result<i64> {
        Ok(self.tidb.table(&TableName::new(database, table)).await?.id.0)
    }

    /// Into `database.t`.
    pub(super) async fn insert(&self, database: &str, id: i64) -> Result<Ts> {
        Ok(self.tidb.commit(Transaction::default().insert(&TableName::new(database, "t"), vec![id.into()])).await?)
    }

    /// The JSON under a key of etcd, or null.
    pub(super) async fn stored(&self, key: &str) -> Result<Value> {
        let Some(entry) = self.etcd.get(key).await? else { return Ok(Value::Null) };
        serde_json::from_slice(&entry.value).with_context(|| key.to_owned())
    }

    pub(super) async fn store(&self, key: &str, value: impl ToString, lease: Option<LeaseId>) -> Result<()> {
        let put = Write::Put(key.to_owned(), value.to_string().into(), lease);
        Ok(self.etcd.commit(Vec::new(), vec![put]).await.map(drop)?)
    }

    /// The id under which the cluster holds GC back.
    pub(super) fn gc_service(&self) -> String {
        format!("ticdc-default-{}", self.etcd.cluster_id())
    }

    pub(super) fn safe_point(&self, service: &str) -> Option<ServiceSafePoint> {
        self.cluster.service_safe_points().into_iter().find(|held| held.service_id == service)
    }
}

/// Starts the node, and returns what it says as it gives up.
pub(super) async fn refusal_to_start(node: &mut Node) -> Result<String> {
    let process = node.spawn()?;
    match until(async || process.has_succeeded(), |has_ended| same(*has_ended, true)).await {
        Err(error) if error.to_string().contains("exit status: 1") => node.log(),
        Err(error) => Err(error),
        Ok(_) => bail!("the node ended without an error:\n{}", node.log()?),
    }
}
