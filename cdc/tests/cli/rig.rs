//! A cluster with one table, and `cdc` processes whose output is collected as it comes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tiderace::Ts;
use tiderace_testbed::unstable::cluster::{Cluster, ClusterOptions, ServiceSafePoint};
use tiderace_testbed::unstable::tidb::{Column, Ddl, Table, TableName, Tidb, TidbOptions, Transaction};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

pub(crate) const STDOUT: &str = "stdout://?protocol=canal-json";
pub(crate) const INTERVAL: &str = "--checkpoint-interval";
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) struct Rig {
    pub tidb: Tidb,
    pub dir: TempDir,
}

pub(crate) struct Cdc {
    child: Child,
    stdout: Arc<Mutex<Vec<String>>>,
    stderr: Arc<Mutex<Vec<String>>>,
    readers: JoinSet<()>,
    /// Whether its standard output is being read.
    pub is_read: watch::Sender<bool>,
}

pub(crate) fn items() -> TableName {
    TableName::new("shop", "items")
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::with(ClusterOptions::default()).await
    }

    pub(crate) async fn with(options: ClusterOptions) -> Self {
        let options = ClusterOptions { resolved_ts_interval: Duration::from_millis(20), ..options };
        let tidb = Tidb::bootstrap(Cluster::start(options).await.unwrap(), TidbOptions::default()).await.unwrap();
        tidb.create_database("shop").await.unwrap();
        let table = Table::new(vec![Column::new("id", "int").unwrap()]).with_primary_key(&["id"]);
        tidb.execute("CREATE TABLE items (id INT PRIMARY KEY)", Ddl::CreateTable(items(), table)).await.unwrap();
        Self { tidb, dir: TempDir::new().unwrap() }
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        self.tidb.cluster()
    }

    pub(crate) async fn insert(&self, id: i64) -> Ts {
        self.tidb.commit(Transaction::default().insert(&items(), vec![id.into()])).await.unwrap()
    }

    /// Writes a file, and returns its path.
    pub(crate) fn file(&self, name: &str, text: &str) -> String {
        let path = self.dir.path().join(name);
        std::fs::write(&path, text).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// `cdc run` on this cluster and data directory.
    pub(crate) fn run(&self, sink_uri: &str, more: &[&str]) -> Cdc {
        self.run_on(&self.cluster().pd_url(), sink_uri, more)
    }

    pub(crate) fn run_on(&self, pd: &str, sink_uri: &str, more: &[&str]) -> Cdc {
        let data_dir = self.data_dir();
        let arguments = ["run", "--pd", pd, "--sink-uri", sink_uri, "--data-dir", data_dir.to_str().unwrap()];
        let interval = if more.contains(&INTERVAL) { &[][..] } else { &[INTERVAL, "10ms"] };
        Cdc::spawn(&[&arguments, more, interval].concat())
    }

    /// The lowest saved checkpoint.
    pub(crate) fn checkpoint(&self) -> Option<Ts> {
        self.checkpoints().into_values().min()
    }

    /// The saved checkpoints, by changefeed.
    pub(crate) fn checkpoints(&self) -> BTreeMap<String, Ts> {
        let Ok(json) = std::fs::read(self.data_dir().join("checkpoint.json")) else { return BTreeMap::new() };
        let saved: Value = serde_json::from_slice(&json).unwrap();
        let feeds = saved["changefeeds"].as_object().unwrap();
        feeds.iter().map(|(name, feed)| (name.clone(), Ts(feed["checkpoint"].as_u64().unwrap()))).collect()
    }

    /// Waits until `cdc` has saved a checkpoint that covers everything committed so far.
    pub(crate) async fn catch_up(&self, cdc: &mut Cdc) {
        cdc.until(|_| self.checkpoint().is_some()).await;
        let now = self.cluster().now();
        cdc.until(|_| self.checkpoint() >= Some(now)).await;
    }

    /// PD's entries whose id starts with `prefix`.
    pub(crate) fn services(&self, prefix: &str) -> Vec<ServiceSafePoint> {
        self.cluster().service_safe_points().into_iter().filter(|it| it.service_id.starts_with(prefix)).collect()
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }
}

impl Cdc {
    pub(crate) fn spawn(arguments: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cdc"));
        Self::start(command.args(arguments))
    }

    pub(crate) fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let (mut child, mut readers) = (command.spawn().unwrap(), JoinSet::new());
        let is_read = watch::Sender::new(true);
        let stdout = collect(child.stdout.take().unwrap(), is_read.subscribe(), &mut readers);
        let stderr = collect(child.stderr.take().unwrap(), watch::channel(true).1, &mut readers);
        Self { child, stdout, stderr, readers, is_read }
    }

    pub(crate) fn log(&self) -> String {
        self.stderr.lock().unwrap().join("\n")
    }

    pub(crate) fn messages(&self) -> Vec<Value> {
        self.stdout.lock().unwrap().iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The ids of the rows written so far, in order.
    pub(crate) fn ids(&self) -> Vec<i64> {
        self.messages().iter().filter_map(|message| message["data"][0]["id"].as_str()?.parse().ok()).collect()
    }

    /// Waits for `condition`, while the process lives.
    pub(crate) async fn until(&mut self, condition: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !condition(self) {
            assert!(self.child.try_wait().unwrap().is_none() && Instant::now() < deadline, "{}", self.log());
            sleep(Duration::from_millis(5)).await;
        }
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap()
    }

    pub(crate) async fn end_with(&mut self, signal: Signal) -> ExitStatus {
        kill_process(self.pid(), signal).unwrap();
        self.exit().await
    }

    pub(crate) async fn succeeds(&mut self) {
        assert!(self.exit().await.success(), "{}", self.log());
    }

    /// Expects a failure whose message holds each of `causes`.
    pub(crate) async fn fails_naming(&mut self, causes: &[&str]) {
        let (status, log) = (self.exit().await, self.log());
        let message = log.rsplit_once("error: ").map_or("", |(_, message)| message);
        assert!(matches!(status.code(), Some(1 | 2)), "{status}: {log}");
        assert!(causes.iter().all(|cause| message.contains(cause)), "expected {causes:?}: {log}");
    }

    async fn exit(&mut self) -> ExitStatus {
        let status = timeout(PATIENCE, self.child.wait()).await.unwrap_or_else(|_| panic!("{}", self.log()));
        std::mem::take(&mut self.readers).join_all().await;
        status.unwrap()
    }
}

fn collect(
    pipe: impl AsyncRead + Unpin + Send + 'static,
    mut is_read: watch::Receiver<bool>,
    readers: &mut JoinSet<()>,
) -> Arc<Mutex<Vec<String>>> {
    let (mut pipe, lines) = (BufReader::new(pipe).lines(), Arc::<Mutex<Vec<_>>>::default());
    let collected = lines.clone();
    readers.spawn(async move {
        while let Some(line) = pipe.next_line().await.unwrap() {
            lines.lock().unwrap().push(line);
            drop(is_read.wait_for(|is_read| *is_read).await);
        }
    });
    collected
}
