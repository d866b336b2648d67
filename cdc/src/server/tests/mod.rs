//! Servers in this process, on the testbed and a fake etcd.

mod changefeeds;
mod cluster;
mod effects;
mod overview;
mod port;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tiderace_common::MemoryKeyValue;
use tiderace_common::{KeyValueStore, Result, Ts, Write};
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions};
use tiderace_testbed::unstable::tidb::{Column, Ddl, Table, TableName, Tidb, TidbOptions};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Server, ServerOptions, Shared, tls};

const PATIENCE: Duration = Duration::from_secs(90);

pub(super) struct Rig {
    pub tidb: Tidb,
    store: Arc<MemoryKeyValue>,
}

pub(super) struct Node {
    address: String,
    pub shared: Arc<Shared>,
    stop: CancellationToken,
    task: AbortOnDropHandle<Result<()>>,
    _dir: TempDir,
}

impl Rig {
    /// With the table `shop.items`.
    pub(super) async fn new() -> Self {
        let options = ClusterOptions { resolved_ts_interval: Duration::from_millis(20), ..ClusterOptions::default() };
        let tidb = Tidb::bootstrap(Cluster::start(options).await.unwrap(), TidbOptions::default()).await.unwrap();
        tidb.create_database("shop").await.unwrap();
        let rig = Self { tidb, store: Arc::default() };
        rig.create_table("items", true).await;
        rig
    }

    async fn create_table(&self, name: &str, has_key: bool) -> Ts {
        let table = Table::new(vec![Column::new("id", "int").unwrap()]);
        let (table, key) = if has_key { (table.with_primary_key(&["id"]), " PRIMARY KEY") } else { (table, "") };
        let ddl = Ddl::CreateTable(TableName::new("shop", name), table);
        self.tidb.execute(format!("CREATE TABLE {name} (id INT{key})").as_str(), ddl).await.unwrap()
    }

    pub(super) async fn node(&self) -> Node {
        self.node_with(|_| {}).await
    }

    async fn node_with(&self, edit: impl FnOnce(&mut ServerOptions)) -> Node {
        let (mut options, dir) = options();
        options.pd_urls = vec![self.tidb.cluster().pd_url()];
        edit(&mut options);
        let store: Arc<dyn KeyValueStore> = self.store.clone();
        Node::run(Server::bind(options).await.unwrap(), dir, async { Ok((store, 7)) })
    }

    async fn until_seated(&self, id: &str) {
        let (seats, deadline) = (format!("/tidb/cdc_new/default/tiderace/seat/{id}/"), Instant::now() + PATIENCE);
        while self.store.list(&seats).await.unwrap().1.is_empty() {
            assert!(Instant::now() < deadline);
            sleep(Duration::from_millis(20)).await;
        }
    }

    async fn put(&self, key: &str, value: Value) {
        let write = Write::Put(format!("/tidb/cdc/default/{key}"), value.to_string().into(), None);
        self.store.commit(Vec::new(), vec![write]).await.unwrap().unwrap();
    }
}

impl Node {
    fn run(
        server: Server,
        dir: TempDir,
        store: impl Future<Output = Result<(Arc<dyn KeyValueStore>, u64)>> + Send + 'static,
    ) -> Self {
        let (address, stop) = (server.address().to_owned(), CancellationToken::new());
        let shared = server.shared.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(server.run_with(store, stop.clone().cancelled_owned())));
        Self { address, shared, stop, task, _dir: dir }
    }

    /// `line` is a method and a path, which is under `/api/v2/` unless it begins with a slash.
    fn request(&self, line: &str) -> reqwest::RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        let prefix = if path.starts_with('/') { "" } else { "/api/v2/" };
        client(tls::client(None).unwrap())
            .request(method.parse().unwrap(), format!("http://{}{prefix}{path}", self.address))
    }

    /// Waits for a node that is loading. A body that is not JSON comes as a string.
    async fn call(&self, line: &str, body: Value) -> (u16, Value) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let reply = self.request(line).body(body.to_string()).send().await.unwrap();
            let (status, text) = (reply.status().as_u16(), reply.text().await.unwrap());
            if status != 503 || Instant::now() > deadline {
                return (status, serde_json::from_str(&text).unwrap_or(text.into()));
            }
        }
    }

    pub(super) async fn ok(&self, line: &str, body: Value) -> Value {
        let (status, reply) = self.call(line, body).await;
        assert!(matches!(status, 200 | 202), "{line}: {status} {reply}");
        reply
    }

    /// Checks the status and the code, and returns the message.
    async fn refused(&self, line: &str, body: Value, status: u16, code: &str) -> String {
        let (seen, reply) = self.call(line, body.clone()).await;
        assert_eq!((seen, &reply["error_code"]), (status, &json!(format!("CDC:{code}"))), "{line} {body}: {reply}");
        reply["error_msg"].as_str().unwrap().to_owned()
    }

    async fn until(&self, line: &str, body: Value, holds: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.call(line, body.clone()).await {
                (200 | 202, reply) if holds(&reply) => return reply,
                (status, reply) => assert!(Instant::now() < deadline, "{line}: {status} {reply}"),
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    async fn stop(self) -> Result<()> {
        self.stop.cancel();
        self.task.await.unwrap()
    }
}

fn options() -> (ServerOptions, TempDir) {
    let dir = TempDir::new().unwrap();
    let (addr, data_dir) = ("127.0.0.1:0".into(), Some(dir.path().join("data")));
    (ServerOptions { addr, data_dir, memory_budget: Some(64 << 20), ..ServerOptions::default() }, dir)
}

fn client(tls: rustls::ClientConfig) -> reqwest::Client {
    reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().timeout(PATIENCE).build().unwrap()
}

pub(super) fn feed(id: &str) -> Value {
    json!({"changefeed_id": id, "sink_uri": "blackhole://"})
}
