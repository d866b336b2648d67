//! `cdc server` processes, on a testbed with a real etcd behind it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Method, StatusCode};
use rustix::process::Signal;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;

use super::binaries::Binaries;
use super::etcd::Etcd;
use super::ports;
use super::process::{Deadline, Process};
use super::sql::servers::Servers;
use super::sql::testbed::{Testbed, follow_arguments, serve_command};

const START_LIMIT: Duration = Duration::from_secs(90);
const STOP_LIMIT: Duration = Duration::from_secs(60);
const REQUEST_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
pub(crate) struct Options<'a> {
    pub(crate) nodes: usize,
    /// Without it, the testbed runs its built-in workload.
    pub(crate) follow: Option<&'a Servers>,
    /// Further arguments of `testbed serve`.
    pub(crate) testbed_arguments: &'a [&'a str],
    /// The configuration file of every node.
    pub(crate) settings: &'a str,
}

/// Dropping it kills every process.
pub(crate) struct Rig {
    pub(crate) nodes: Vec<Node>,
    pub(crate) testbed: Testbed,
    pub(crate) etcd: Etcd,
    cdc: PathBuf,
    settings: String,
    dir: PathBuf,
}

impl Rig {
    /// Returns once every node is ready. `dir` receives all logs and data.
    pub(crate) async fn start(binaries: &Binaries, dir: &Path, options: Options<'_>) -> Result<Self> {
        let etcd = Etcd::start(dir).await?;
        let mut command = serve_command(&binaries.testbed, "100ms");
        command.args(["--etcd", etcd.url()]);
        if let Some(servers) = options.follow {
            command.args(follow_arguments(&servers.source, &servers.shadow));
        }
        command.args(options.testbed_arguments);
        let testbed = Testbed::launch(command, dir).await?;
        let (cdc, settings, dir) = (binaries.cdc.clone(), options.settings.to_owned(), dir.to_owned());
        let mut rig = Self { nodes: Vec::new(), testbed, etcd, cdc, settings, dir };
        for _ in 0..options.nodes {
            rig.add_node().await?;
        }
        Ok(rig)
    }

    /// Starts one more node, the last of `nodes`.
    pub(crate) async fn add_node(&mut self) -> Result<()> {
        let node = Node::launch(&self.cdc, self.testbed.pd_url(), &self.dir, self.nodes.len(), &self.settings).await?;
        self.nodes.push(node);
        Ok(())
    }

    /// Fails if a process has ended unasked.
    pub(crate) fn check(&mut self) -> Result<()> {
        self.etcd.check()?;
        self.testbed.poll()?;
        self.nodes.iter_mut().try_for_each(Node::check)
    }
}

/// `cdc server` through any number of lives, on one address and one data directory.
pub(crate) struct Node {
    /// `None` while it is down.
    pub(crate) process: Option<Process>,
    /// They follow `--addr`, `--data-dir` and `--config`, and take effect at the next start.
    pub(crate) arguments: Vec<String>,
    pub(crate) api: Api,
    binary: PathBuf,
    name: String,
    dir: PathBuf,
}

impl Node {
    /// Does not start it. Its files in `dir` begin with `name`.
    pub(crate) fn new(binary: &Path, pd_url: &str, dir: &Path, name: &str) -> Result<Self> {
        let node = Self {
            process: None,
            arguments: ["--pd", pd_url, "--tz", "UTC"].map(str::to_owned).into(),
            api: Api::new(format!("127.0.0.1:{}", ports::unused()?))?,
            binary: binary.to_owned(),
            name: name.to_owned(),
            dir: dir.to_owned(),
        };
        node.configure("")?;
        Ok(node)
    }

    /// Starts the node `cdc-NUMBER` with `settings` as its configuration file.
    pub(crate) async fn launch(binary: &Path, pd_url: &str, dir: &Path, number: usize, settings: &str) -> Result<Self> {
        let mut node = Self::new(binary, pd_url, dir, &format!("cdc-{number}"))?;
        node.configure(settings)?;
        node.start().await.map(|()| node)
    }

    /// `127.0.0.1:PORT`
    pub(crate) fn address(&self) -> &str {
        &self.api.address
    }

    /// Replaces its configuration file, for the next start.
    pub(crate) fn configure(&self, settings: &str) -> Result<()> {
        Ok(fs::write(self.file("toml"), settings)?)
    }

    /// Kills it if it runs, and starts it without waiting for it.
    pub(crate) fn spawn(&mut self) -> Result<&mut Process> {
        self.kill();
        let mut command = Command::new(&self.binary);
        // Neither a developer's credentials nor a proxy may be used in a test.
        command.env_clear().args(["server", "--addr", self.address()]).arg("--data-dir").arg(self.file("data"));
        command.arg("--config").arg(self.file("toml")).args(&self.arguments);
        Ok(self.process.insert(Process::spawn(&self.name, &mut command, &self.file("log"))?))
    }

    /// Spawns it, and waits until it lists itself among the captures. That needs a node without TLS.
    pub(crate) async fn start(&mut self) -> Result<()> {
        self.spawn()?;
        let deadline = Deadline::after(START_LIMIT);
        while let Err(error) = self.check_listed().await {
            self.check()?;
            deadline.tick(|| format!("{} to start: {error:#}\n{}", self.name, self.log_tail())).await?;
        }
        Ok(())
    }

    async fn check_listed(&self) -> Result<()> {
        let (id, captures) = (self.id().await?, self.api.get("/api/v2/captures").await?);
        let mut captures = captures["items"].as_array().into_iter().flatten();
        ensure!(captures.any(|capture| capture["id"] == id), "it is not among the captures");
        Ok(())
    }

    /// The id of its present life.
    pub(crate) async fn id(&self) -> Result<String> {
        Ok(self.api.get("/status").await?["id"].as_str().context("the status has no id")?.to_owned())
    }

    /// Fails if it has ended unasked.
    pub(crate) fn check(&mut self) -> Result<()> {
        self.process.as_mut().map_or(Ok(()), Process::check_alive)
    }

    /// Sends SIGKILL.
    pub(crate) fn kill(&mut self) {
        self.process = None;
    }

    pub(crate) fn freeze(&mut self) -> Result<()> {
        self.process.as_mut().context("the node is down")?.freeze()
    }

    pub(crate) fn thaw(&mut self) -> Result<()> {
        self.process.as_mut().context("the node is down")?.signal(Signal::CONT)
    }

    /// Expects it to stop cleanly on SIGTERM.
    pub(crate) async fn terminate(&mut self) -> Result<()> {
        self.process.take().context("the node is down")?.terminate(STOP_LIMIT).await
    }

    /// The stdout and stderr of all its lives.
    pub(crate) fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.file("log"))?).into())
    }

    pub(crate) fn log_tail(&self) -> String {
        self.process.as_ref().map(Process::log_tail).unwrap_or_default()
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.dir.join(&self.name).with_added_extension(extension)
    }
}

/// Trusts no authority. reqwest has no cryptography of its own here, and wants some even for plain HTTP.
pub(super) fn no_tls() -> Result<ClientConfig> {
    Ok(tiderace_sink::unstable::tls_client()?.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

pub(super) fn http_client(tls: ClientConfig, request_limit: Duration) -> Result<reqwest::Client> {
    // A kept connection could lead to an earlier life of the node.
    let http = reqwest::Client::builder().no_proxy().tls_backend_preconfigured(tls).pool_max_idle_per_host(0);
    Ok(http.timeout(request_limit).build()?)
}

/// One node's HTTP API, without TLS.
#[derive(Clone)]
pub(crate) struct Api {
    address: String,
    http: reqwest::Client,
}

impl Api {
    pub(crate) fn new(address: String) -> Result<Self> {
        Ok(Self { address, http: http_client(no_tls()?, REQUEST_LIMIT)? })
    }

    /// Returns whatever the answer is. `Value::Null` stands for no body.
    pub(crate) async fn send(&self, method: Method, path: &str, body: &Value) -> Result<(StatusCode, String)> {
        let mut request = self.http.request(method, format!("http://{}{path}", self.address));
        if !body.is_null() {
            request = request.header("content-type", "application/json").body(body.to_string());
        }
        let response = request.send().await?;
        Ok((response.status(), response.text().await?))
    }

    /// Expects success, and JSON or nothing.
    pub(crate) async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let (status, text) = self.send(method.clone(), path, body).await?;
        ensure!(status.is_success(), "{method} {path} answers {status}: {text}");
        let json = if text.is_empty() { Ok(Value::Null) } else { serde_json::from_str(&text) };
        json.with_context(|| format!("{method} {path} answers {text}"))
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, &Value::Null).await
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.call(Method::POST, path, body).await
    }
}
