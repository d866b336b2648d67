//! A program, and the lines by which it says how far it is.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};

use super::WAIT_LIMIT;
use crate::e2e::process::{Deadline, Process};

pub(super) struct Talker {
    pub(super) process: Process,
    stdout: BufReader<File>,
    /// A line whose end has not been written yet.
    line: String,
}

impl Talker {
    /// Keeps its output in `dir`, under `name`.
    pub(super) fn spawn(name: &str, mut command: Command, dir: &Path) -> Result<Self> {
        let stdout = dir.join(format!("{name}.out"));
        command.stdout(File::create(&stdout)?);
        let process = Process::spawn_as_wired(name, &mut command, &dir.join(format!("{name}.log")))?;
        Ok(Self { process, stdout: BufReader::new(File::open(stdout)?), line: String::new() })
    }

    /// Reads on to a line that starts with `word`, if one has been printed, and returns the rest of it.
    pub(super) fn heard(&mut self, word: &str) -> Result<Option<String>> {
        let has_ended = self.process.has_succeeded()?;
        while self.stdout.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            if let Some(rest) = std::mem::take(&mut self.line).strip_prefix(word) {
                return Ok(Some(rest.trim().to_owned()));
            }
        }
        if has_ended {
            bail!("`{word}` was never printed\n{}", self.process.log_tail());
        }
        Ok(None)
    }

    pub(super) async fn hear(&mut self, word: &str) -> Result<String> {
        let deadline = Deadline::after(WAIT_LIMIT);
        loop {
            if let Some(rest) = self.heard(word)? {
                return Ok(rest);
            }
            deadline.tick(|| format!("`{word}`\n{}", self.process.log_tail())).await?;
        }
    }
}
