//! What the steps share: a testbed in this process, etcd, MySQL, the nodes and the browser.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use mysql_async::prelude::Queryable;
use serde_json::{Value, json};
use tiderace_common::{KeyValueStore, MAX_COMMIT_SIZE, Write};
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions};
use tiderace_testbed::unstable::tidb::{TableName, Tidb, TidbOptions, Transaction};
use url::Url;

use super::browser::{Browser, WAIT_LIMIT};
use crate::e2e::Args;
use crate::e2e::etcd::Etcd;
use crate::e2e::mysql::{Mysql, Options, Server};
use crate::e2e::process::Deadline;
use crate::e2e::server::{Api, Node};
use crate::e2e::tables;

/// The password of the user `cdc`. It is not all Latin-1, which is what a browser's `btoa` takes.
pub(super) const PASSWORD: &str = "hunter2-密";
pub(super) const TABLES: [&str; 4] = ["orders", "customers", "products", "payments"];

pub(super) struct Story {
    pub(super) browser: Browser,
    pub(super) nodes: Vec<Node>,
    pub(super) tidb: Tidb,
    pub(super) downstream: Server,
    pub(super) cdc: PathBuf,
    pub(super) dir: PathBuf,
    etcd: Etcd,
    screenshots: Option<PathBuf>,
    last_row: i64,
}

impl Story {
    /// With two nodes, and the tables of `shop` upstream and downstream.
    pub(super) async fn begin(args: &Args, mysql: &Mysql, dir: &Path) -> Result<Self> {
        let cdc = args.binaries().await?.cdc;
        let (browser, etcd, downstream) =
            tokio::try_join!(Browser::start(dir), Etcd::start(dir), mysql.start("downstream", Options::default()))?;
        let (url, resolved_ts_interval) = (Some(etcd.url().to_owned()), Duration::from_millis(200));
        let options = ClusterOptions { etcd: url, resolved_ts_interval, stores: 1, ..ClusterOptions::default() };
        let tidb = Tidb::bootstrap(Cluster::start(options).await?, TidbOptions::default()).await?;
        let (dir, screenshots) = (dir.to_owned(), args.screenshots.clone());
        let mut story = Self { browser, nodes: Vec::new(), tidb, downstream, cdc, dir, etcd, screenshots, last_row: 0 };

        story
            .downstream
            .execute(&format!("CREATE USER cdc IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON *.* TO cdc"))
            .await?;
        story.downstream.execute("CREATE DATABASE shop").await?;
        story.tidb.create_database("shop").await?;
        for table in TABLES {
            story.create_table("shop", table).await?;
            story.downstream.execute(&format!("CREATE TABLE shop.{table} (id INT PRIMARY KEY)")).await?;
        }
        story.add_node("").await?;
        story.add_node("").await.map(|()| story)
    }

    pub(super) async fn add_node(&mut self, settings: &str) -> Result<()> {
        let pd_url = self.tidb.cluster().pd_url();
        let node = Node::launch(&self.cdc, &pd_url, &self.dir, self.nodes.len(), settings).await?;
        self.nodes.push(node);
        Ok(())
    }

    pub(super) fn api(&self) -> &Api {
        &self.nodes[0].api
    }

    /// Opens the console of the first node, with `query` in its address.
    pub(super) async fn open(&mut self, query: &str) -> Result<()> {
        self.browser.open(&format!("http://{}/#/?{query}", self.nodes[0].address())).await
    }

    pub(super) fn mysql_uri(&self) -> String {
        format!("mysql://cdc:{PASSWORD}@127.0.0.1:{}/", self.downstream.port())
    }

    pub(super) async fn create(&self, id: &str, sink_uri: &str, rule: &str) -> Result<()> {
        let request =
            json!({"changefeed_id": id, "sink_uri": sink_uri, "replica_config": {"filter": {"rules": [rule]}}});
        self.api().post("/api/v2/changefeeds", &request).await.map(drop)
    }

    /// The changefeed as the API has it.
    pub(super) async fn info(&self, id: &str) -> Result<Value> {
        self.api().get(&format!("/api/v2/changefeeds/{id}")).await
    }

    pub(super) async fn expect_state(&self, id: &str, state: &str) -> Result<()> {
        let info = self.info(id).await?;
        ensure!(info["state"] == state, "{id} is not {state}: {info}");
        Ok(())
    }

    pub(super) async fn create_table(&self, database: &str, table: &str) -> Result<()> {
        tables::create_keyed(&self.tidb, database, table).await.map(drop)
    }

    /// A new row in each of `tables`.
    pub(super) async fn insert(&mut self, database: &str, tables: &[&str]) -> Result<()> {
        self.last_row += 1;
        let mut transaction = Transaction::default();
        for table in tables {
            transaction.insert(&TableName::new(database, *table), vec![self.last_row.into()]);
        }
        Ok(self.tidb.commit(&transaction).await.map(drop)?)
    }

    /// Waits until the row that [`Self::insert`] wrote last has reached the downstream.
    pub(super) async fn await_last_row(&self, database: &str, tables: &[&str]) -> Result<()> {
        let (mut connection, deadline) = (self.downstream.connect().await?, Deadline::after(WAIT_LIMIT));
        for table in tables {
            let query = format!("SELECT 1 FROM {database}.{table} WHERE id = {}", self.last_row);
            while connection.query_first::<u8, _>(&query).await?.is_none() {
                deadline.tick(|| format!("a row from {query}")).await?;
            }
        }
        Ok(connection.disconnect().await?)
    }

    /// Writes to etcd.
    pub(super) async fn store(&self, entries: Vec<(String, Value)>) -> Result<()> {
        let etcd = self.etcd.client().await?;
        for entries in entries.chunks(MAX_COMMIT_SIZE) {
            let puts = entries.iter().map(|(key, value)| Write::Put(key.clone(), value.to_string().into(), None));
            etcd.commit(Vec::new(), puts.collect()).await?;
        }
        Ok(())
    }

    /// Checks that the page shows no password, and fits a phone and a desktop. Saves its pictures if they are wanted.
    pub(super) async fn look(&mut self, name: &str) -> Result<()> {
        let markup = self.browser.evaluate("document.documentElement.outerHTML").await?.to_string();
        ensure!(!markup.contains("hunter2"), "the page holds a password: {markup}");
        for width in [375, 1280] {
            self.browser.resize(width).await?;
            self.browser.until("document.documentElement.scrollWidth <= innerWidth").await?;
            let Some(dir) = &self.screenshots else { continue };
            fs::create_dir_all(dir)?;
            for scheme in ["dark", "light"] {
                self.browser.photograph(scheme, &dir.join(format!("{name}-{width}-{scheme}.png"))).await?;
            }
        }
        Ok(())
    }

    /// Since the last call the console has asked only its own server, and has not failed.
    pub(super) fn page_has_kept_to_itself(&mut self) -> Result<()> {
        let (requests, complaints) = (std::mem::take(&mut self.browser.requests), &self.browser.complaints);
        ensure!(complaints.is_empty(), "the browser complains: {complaints:#?}");
        ensure!(!requests.is_empty(), "no request has been seen");
        for (document, asked) in requests {
            ensure!(
                Url::parse(&asked)?.origin() == Url::parse(&document)?.origin(),
                "{document} has asked for {asked}"
            );
        }
        Ok(())
    }
}
