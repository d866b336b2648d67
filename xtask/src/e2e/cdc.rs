//! `cdc run` through any number of lives on one data directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::checkpoint::Checkpoint;
use super::process::{Deadline, Process};

const STOP_LIMIT: Duration = Duration::from_secs(90);
const REFUSAL_LIMIT: Duration = Duration::from_secs(120);
const CLOUD_PREFIXES: [&str; 3] = ["AWS_", "AZURE_", "GOOGLE_"];
/// The changefeed file, unless another is given.
pub(crate) const EVERY_TABLE: &str = "force-replicate = true\n";

pub(crate) struct Cdc {
    /// These two take effect at the next start.
    pub(crate) arguments: Vec<String>,
    pub(crate) checkpoint_interval: &'static str,
    binary: PathBuf,
    dir: PathBuf,
    /// `None` while it is down.
    process: Option<Process>,
    /// The size of the log when this life began.
    logged_before: u64,
    checkpoint: Checkpoint,
}

impl Cdc {
    /// Does not start it. `dir` receives the log, the settings and the data directory.
    pub(crate) fn new(binary: &Path, pd_url: &str, sink_uri: &str, zone: &str, dir: &Path) -> Result<Self> {
        let arguments = ["--pd", pd_url, "--sink-uri", sink_uri, "--tz", zone].map(str::to_owned);
        Self::with(binary, arguments.into(), EVERY_TABLE, dir)
    }

    /// Another with the same arguments, in a new directory. Does not start it.
    pub(crate) fn sibling(&self, dir: &Path, settings: &str) -> Result<Self> {
        fs::create_dir(dir)?;
        Self::with(&self.binary, self.arguments.clone(), settings, dir)
    }

    fn with(binary: &Path, arguments: Vec<String>, settings: &str, dir: &Path) -> Result<Self> {
        let cdc = Self {
            arguments,
            checkpoint_interval: "20ms",
            binary: binary.to_owned(),
            dir: dir.to_owned(),
            process: None,
            logged_before: 0,
            checkpoint: Checkpoint::in_dir(&dir.join("data")),
        };
        cdc.configure(settings).map(|()| cdc)
    }

    /// Adds a changefeed, at the next start.
    pub(crate) fn add_sink(&mut self, sink_uri: &str) {
        self.arguments.extend(["--sink-uri", sink_uri].map(str::to_owned));
    }

    /// Takes the place of the usual settings, at the next start.
    pub(crate) fn configure(&self, settings: &str) -> Result<()> {
        Ok(fs::write(self.dir.join("changefeed.toml"), settings)?)
    }

    pub(crate) fn start(&mut self) -> Result<()> {
        let mut command = Command::new(&self.binary);
        command.arg("run").args(&self.arguments).args(["--checkpoint-interval", self.checkpoint_interval]);
        command.arg("--config").arg(self.dir.join("changefeed.toml")).arg("--data-dir").arg(self.dir.join("data"));
        // Neither a developer's cloud account nor a proxy may be reached from a test.
        for (name, _) in std::env::vars_os() {
            if CLOUD_PREFIXES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
                command.env_remove(name);
            }
        }
        command.envs(["no_proxy", "NO_PROXY"].map(|name| (name, "127.0.0.1,localhost")));
        self.logged_before = self.logged();
        self.process = Some(Process::spawn("cdc", &mut command, &self.log_file())?);
        Ok(())
    }

    pub(crate) fn process(&self) -> Result<&Process> {
        self.process.as_ref().context("cdc is not running")
    }

    /// Keeps it from taking another step before `kill`.
    pub(crate) fn freeze(&mut self) -> Result<()> {
        self.process.as_mut().context("cdc is not running")?.freeze()
    }

    pub(crate) fn thaw(&mut self) -> Result<()> {
        self.process.as_mut().context("cdc is not running")?.signal(rustix::process::Signal::CONT)
    }

    /// Sends SIGKILL. Returns the checkpoint that it left behind.
    pub(crate) fn kill(&mut self) -> Result<u64> {
        self.check()?;
        self.process = None;
        self.check()?;
        self.checkpoint().context("cdc saved no checkpoint")
    }

    /// Expects it to stop cleanly on SIGTERM.
    pub(crate) async fn stop(&mut self) -> Result<()> {
        // A program that has only just started has no signal handler yet. `cdc` has one before it logs.
        let deadline = Deadline::after(STOP_LIMIT);
        while self.logged() == self.logged_before {
            self.check()?;
            deadline.tick(|| "cdc to log its first line".to_owned()).await?;
        }
        self.process.take().context("cdc is not running")?.terminate(STOP_LIMIT).await?;
        self.check()
    }

    /// Expects it to exit with 1, and with an error that has all of `words` in one line. Returns that error.
    pub(crate) async fn await_refusal(&mut self, words: &[&str]) -> Result<String> {
        let mut process = self.process.take().context("cdc is not running")?;
        let deadline = Deadline::after(REFUSAL_LIMIT);
        while process.check_alive().is_ok() {
            self.checkpoint.poll()?;
            deadline.tick(|| format!("cdc to fail with {words:?}\n{}", process.log_tail())).await?;
        }
        self.checkpoint.poll()?;
        let status = process.end_within(STOP_LIMIT).await?;

        // The log goes on from earlier lives, and an error may take several lines.
        let log = fs::read(self.log_file())?;
        let log = String::from_utf8_lossy(log.get(self.logged_before as usize..).unwrap_or_default());
        let error: Vec<_> = log.lines().skip_while(|line| !line.starts_with("error: ")).collect();
        let is_clear = error.iter().any(|line| words.iter().all(|word| line.contains(word)));
        let tail = process.log_tail();
        ensure!(
            status.code() == Some(1) && is_clear,
            "expected a refusal with {words:?}, but cdc ended ({status})\n{tail}"
        );
        Ok(error.join("\n"))
    }

    /// Fails if it has ended unasked or its checkpoint has fallen.
    pub(crate) fn check(&mut self) -> Result<()> {
        self.process.as_mut().map_or(Ok(()), Process::check_alive)?;
        self.checkpoint.poll()
    }

    /// The lowest as of the last check. `None` until every changefeed has fixed its start.
    pub(crate) fn checkpoint(&self) -> Option<u64> {
        let changefeeds = self.arguments.iter().filter(|argument| *argument == "--sink-uri").count();
        self.checkpoint.ts().filter(|_| self.checkpoint.count() >= changefeeds)
    }

    /// Of all its lives.
    pub(crate) fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.log_file())?).into())
    }

    /// What to show when it does not get on.
    pub(crate) fn state(&self) -> String {
        let tail = self.process.as_ref().map(Process::log_tail).unwrap_or_default();
        format!("the checkpoint is {:?}\n{tail}", self.checkpoint())
    }

    fn logged(&self) -> u64 {
        fs::metadata(self.log_file()).map_or(0, |log| log.len())
    }

    fn log_file(&self) -> PathBuf {
        self.dir.join("cdc.log")
    }
}
