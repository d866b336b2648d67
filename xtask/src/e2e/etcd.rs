//! Throwaway etcd servers on loopback.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use rustix::process::Signal;
use tiderace_common::KeyValueStore;

use super::process::{Deadline, Process};
use super::{install, ports};

const START_LIMIT: Duration = Duration::from_secs(60);
/// PD's own, in bytes.
const REQUEST_LIMIT: usize = 150 << 20;

/// One member. Dropping it kills the process.
pub(crate) struct Etcd {
    /// `None` between `kill` and `restart`.
    process: Option<Process>,
    programs: PathBuf,
    name: String,
    url: String,
    peer_url: String,
    /// `name=peer_url` for every member.
    cluster: String,
    dir: PathBuf,
}

impl Etcd {
    /// Starts an etcd of one member. `dir` receives its log and its data.
    pub(crate) async fn start(dir: &Path) -> Result<Self> {
        Self::start_cluster(dir, 1).await?.pop().context("no member has started")
    }

    pub(crate) async fn start_cluster(dir: &Path, size: usize) -> Result<Vec<Self>> {
        let programs = install::debian("etcd", &["etcd-server", "etcd-client"]).await?;
        let url = || ports::unused().map(|port| format!("http://127.0.0.1:{port}"));
        let names = (1..=size).map(|number| Ok((format!("etcd-{number}"), url()?, url()?)));
        let names = names.collect::<Result<Vec<_>>>()?;
        let cluster = names.iter().map(|(name, _, peer)| format!("{name}={peer}")).collect::<Vec<_>>().join(",");
        let start = async |(name, url, peer_url)| {
            let (programs, cluster, dir) = (programs.clone(), cluster.clone(), dir.to_owned());
            let mut member = Self { process: None, programs, name, url, peer_url, cluster, dir };
            member.restart().await.map(|()| member)
        };
        try_join_all(names.into_iter().map(start)).await
    }

    /// `http://127.0.0.1:PORT`
    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    /// The product's client, which also tells etcd's cluster id.
    pub(crate) async fn client(&self) -> Result<tiderace_cluster::unstable::Etcd> {
        Ok(tiderace_cluster::unstable::Etcd::connect([&self.url], None).await?)
    }

    /// Runs etcd's own client against `url`, which leads to this etcd. Returns what it prints.
    pub(crate) async fn etcdctl(&self, url: &str, arguments: &[&str]) -> Result<String> {
        let mut command = tokio::process::Command::new(self.programs.join("etcdctl"));
        command.env_clear().args(["--endpoints", url, "--command-timeout", "30s"]).args(arguments);
        crate::workspace::output(&mut command).await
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
        self.process.as_mut().context("etcd is not running")?.freeze()
    }

    pub(crate) fn thaw(&mut self) -> Result<()> {
        self.process.as_mut().context("etcd is not running")?.signal(Signal::CONT)
    }

    /// Kills it if it runs, starts it on the same ports with the same data, and waits until it answers.
    pub(crate) async fn restart(&mut self) -> Result<()> {
        self.kill();
        let mut command = Command::new(self.programs.join("etcd"));
        // It would take settings and proxies from the environment.
        command.env_clear().args(["--name", &self.name, "--initial-cluster", &self.cluster, "--logger", "zap"]);
        command.args(["--listen-client-urls", &self.url, "--advertise-client-urls", &self.url]);
        command.args(["--listen-peer-urls", &self.peer_url, "--initial-advertise-peer-urls", &self.peer_url]);
        command.args(["--max-request-bytes", &REQUEST_LIMIT.to_string(), "--pre-vote"]);
        command.arg("--data-dir").arg(self.dir.join(&self.name));
        let mut process = Process::spawn(&self.name, &mut command, &self.dir.join(format!("{}.log", self.name)))?;
        let deadline = Deadline::after(START_LIMIT);
        while let Err(error) = async { anyhow::Ok(self.client().await?.get("/").await?) }.await {
            process.check_alive()?;
            deadline.tick(|| format!("{} to start: {error}\n{}", self.name, process.log_tail())).await?;
        }
        self.process = Some(process);
        Ok(())
    }
}
