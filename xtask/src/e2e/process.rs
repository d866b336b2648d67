//! Child processes that log to a file and never outlive their handle.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

const POLL_INTERVAL: Duration = Duration::from_millis(5);
const TAIL_LINES: usize = 15;

/// A running program. Dropping the handle kills it.
pub(crate) struct Process {
    name: String,
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command` with its stdout and stderr appended to `log`.
    pub(crate) fn spawn(name: &str, command: &mut Command, log: &Path) -> Result<Self> {
        Self::spawn_with_stdout(name, command, log, log)
    }

    /// Starts `command` with its stdout appended to `stdout` and its stderr to `log`.
    pub(crate) fn spawn_with_stdout(name: &str, command: &mut Command, stdout: &Path, log: &Path) -> Result<Self> {
        Self::spawn_as_wired(name, command.stdin(Stdio::null()).stdout(append(stdout)?), log)
    }

    /// Starts `command` with the stdin and stdout that it was given, and its stderr appended to `log`.
    pub(crate) fn spawn_as_wired(name: &str, command: &mut Command, log: &Path) -> Result<Self> {
        command.stderr(append(log)?);
        let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { name: name.to_owned(), child, log: log.to_owned() })
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its peak resident memory so far, from Linux's `/proc`.
    pub(crate) fn peak_rss_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(kib.context("the process has ended")?.trim().parse::<f64>()? / 1024.0)
    }

    /// Fails with the tail of the log if the program has ended.
    pub(crate) fn check_alive(&mut self) -> Result<()> {
        self.child.try_wait()?.map_or(Ok(()), |status| Err(self.ended(status)))
    }

    /// Whether the program has ended. Fails with the tail of the log if it ended badly.
    pub(crate) fn has_succeeded(&mut self) -> Result<bool> {
        match self.child.try_wait()? {
            Some(status) if !status.success() => Err(self.ended(status)),
            status => Ok(status.is_some()),
        }
    }

    /// Waits for the program to end with status 0.
    pub(crate) async fn succeed_within(&mut self, limit: Duration) -> Result<()> {
        let deadline = Deadline::after(limit);
        while !self.has_succeeded()? {
            deadline.tick(|| format!("{} to end\n{}", self.name, self.log_tail())).await?;
        }
        Ok(())
    }

    /// Waits for the program to end, with any status.
    pub(crate) async fn end_within(&mut self, limit: Duration) -> Result<ExitStatus> {
        let deadline = Deadline::after(limit);
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            deadline.tick(|| format!("{} to end\n{}", self.name, self.log_tail())).await?;
        }
    }

    /// Sends SIGTERM and expects status 0.
    pub(crate) async fn terminate(mut self, limit: Duration) -> Result<()> {
        self.signal(Signal::TERM)?;
        self.succeed_within(limit).await
    }

    /// Sends SIGSTOP.
    pub(crate) fn freeze(&mut self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    pub(crate) fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once reaped, the pid may belong to another program.
        self.check_alive()?;
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// The last lines of the log, under a heading.
    pub(crate) fn log_tail(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let mut lines: Vec<_> = log.lines().rev().take(TAIL_LINES).collect();
        lines.reverse();
        format!("--- the log of {} ends:\n{}", self.name, lines.join("\n"))
    }

    fn ended(&self, status: ExitStatus) -> anyhow::Error {
        anyhow!("{} ended ({status})\n{}", self.name, self.log_tail())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Neither call has anything to do if the program has ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs `command` to its end, which must be status 0, and returns its stdout.
pub(crate) async fn stdout_of(name: &str, command: &mut Command, limit: Duration) -> Result<String> {
    let (stdout, log) = (NamedTempFile::new()?, NamedTempFile::new()?);
    Process::spawn_with_stdout(name, command, stdout.path(), log.path())?.succeed_within(limit).await?;
    Ok(fs::read_to_string(stdout)?)
}

fn append(path: &Path) -> Result<File> {
    let file = File::options().create(true).append(true).open(path);
    file.with_context(|| format!("cannot write {}", path.display()))
}

/// Paces a polling loop and bounds it.
pub(crate) struct Deadline {
    start: Instant,
    limit: Duration,
}

impl Deadline {
    pub(crate) fn after(limit: Duration) -> Self {
        Self { start: Instant::now(), limit }
    }

    /// Pauses briefly, or fails with what was awaited if the time is up.
    pub(crate) async fn tick(&self, awaited: impl FnOnce() -> String) -> Result<()> {
        ensure!(self.start.elapsed() < self.limit, "waited {:?} for {}", self.limit, awaited());
        tokio::time::sleep(POLL_INTERVAL).await;
        Ok(())
    }
}

/// Finds `program` on PATH.
pub(crate) fn find_program(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|dir| dir.join(program)).find(|file| file.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failure_quotes_the_log() {
        let dir = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "echo last words >&2; exit 3"]);
        let mut process = Process::spawn("sh", &mut command, &dir.path().join("log")).unwrap();
        let error = process.succeed_within(Duration::from_secs(60)).await.unwrap_err();
        assert!(error.to_string().ends_with("last words"), "{error}");
        assert!(process.check_alive().is_err());
    }

    #[test]
    fn dropping_the_handle_ends_the_program() {
        let dir = tempfile::tempdir().unwrap();
        let log = dir.path().join("log");
        let process = Process::spawn("sleep", Command::new("sleep").arg("600"), &log).unwrap();
        let pid = Pid::from_child(&process.child);
        assert!(rustix::process::test_kill_process(pid).is_ok());
        drop(process);
        assert!(rustix::process::test_kill_process(pid).is_err());
    }
}
