//! `testbed serve --follow`, and how far it has come.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::servers::Servers;
use super::tally::Tally;
use crate::e2e::mysql::{BinlogPosition, Server};
use crate::e2e::process::{Deadline, Process};

const START_LIMIT: Duration = Duration::from_secs(60);
/// Four times the default pace of faults, to go with resolved timestamps that come forty times as often.
const CHAOS_TICK: &str = "25ms";

/// `testbed serve` on a free port.
pub(crate) fn serve_command(binary: &Path, resolved_ts_interval: &str) -> Command {
    let mut command = Command::new(binary);
    command.args(["serve", "--addr", "127.0.0.1:0", "--resolved-ts-interval", resolved_ts_interval]);
    command
}

pub(crate) fn follow_arguments(source: &Server, shadow: &Server) -> [String; 4] {
    ["--follow".to_owned(), source.url(), "--shadow".to_owned(), shadow.url()]
}

pub(crate) struct Testbed {
    pub(crate) process: Process,
    stdout: BufReader<File>,
    /// A line whose end has not been written yet.
    line: String,
    pd_url: String,
    followed: Option<(BinlogPosition, u64)>,
}

impl Testbed {
    pub(super) async fn start(binary: &Path, servers: &Servers, chaos: Option<u64>, dir: &Path) -> Result<Self> {
        let mut command = serve_command(binary, "25ms");
        command.args(follow_arguments(&servers.source, &servers.shadow));
        if let Some(seed) = chaos {
            command.args(["--chaos", &seed.to_string(), "--chaos-tick", CHAOS_TICK]);
        }
        Self::launch(command, dir).await
    }

    /// Runs a `testbed serve` command until PD answers.
    pub(crate) async fn launch(mut command: Command, dir: &Path) -> Result<Self> {
        let (stdout, log) = (dir.join("testbed.out"), dir.join("testbed.log"));
        let mut testbed = Self {
            process: Process::spawn_with_stdout("testbed", &mut command, &stdout, &log)?,
            stdout: BufReader::new(File::open(stdout)?),
            line: String::new(),
            pd_url: String::new(),
            followed: None,
        };
        let deadline = Deadline::after(START_LIMIT);
        while testbed.pd_url.is_empty() {
            deadline.tick(|| format!("the testbed\n{}", testbed.process.log_tail())).await?;
            testbed.poll()?;
        }
        Ok(testbed)
    }

    pub(crate) fn pd_url(&self) -> &str {
        &self.pd_url
    }

    /// A timestamp that covers everything logged before `position`, once the testbed has it all.
    pub(crate) fn ts_covering(&self, position: &BinlogPosition) -> Option<u64> {
        self.followed.as_ref().filter(|(followed, _)| followed >= position).map(|&(_, ts)| ts)
    }

    /// Ends it, and adds up the faults that it reports.
    pub(super) async fn stop(mut self, tally: &Tally) -> Result<()> {
        self.process.terminate(START_LIMIT).await?;
        self.stdout.read_to_string(&mut self.line)?;
        for field in self.line.lines().filter_map(|line| line.strip_prefix("chaos ")).flat_map(str::split_whitespace) {
            let count = field.split_once('=').and_then(|(kind, count)| Some((kind, count.parse().ok()?)));
            let (kind, count) = count.with_context(|| format!("the testbed printed {field:?}"))?;
            tally.add(kind, count);
        }
        Ok(())
    }

    /// Takes in what the testbed has printed. Fails if it has ended.
    pub(crate) fn poll(&mut self) -> Result<()> {
        self.process.check_alive()?;
        while self.stdout.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            let line = std::mem::take(&mut self.line);
            let malformed = || format!("the testbed printed {line:?}");
            match *line.split_whitespace().collect::<Vec<_>>() {
                ["ready", url] => self.pd_url = url.to_owned(),
                ["followed", file, offset, ts] => {
                    let offset = offset.parse().with_context(malformed)?;
                    let position = BinlogPosition { file: file.to_owned(), offset };
                    self.followed = Some((position, ts.parse().with_context(malformed)?));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
