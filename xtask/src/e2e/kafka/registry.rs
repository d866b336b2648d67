//! A mock of Confluent's schema registry, which is in none of the public package registries.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;

use crate::e2e::process::{Deadline, Process};
use crate::e2e::rebuild::Readers;

const START_LIMIT: Duration = Duration::from_secs(60);

/// `xtask/readers/registry.py`. Dropping it kills the process.
pub(crate) struct Registry {
    _process: Process,
    _dir: TempDir,
    url: String,
}

impl Registry {
    pub(crate) async fn start(readers: &Readers) -> Result<Self> {
        let dir = TempDir::with_prefix("tiderace-registry-")?;
        let (stdout, log) = (dir.path().join("url"), dir.path().join("log"));
        let mut process =
            Process::spawn_with_stdout("the registry", readers.python().arg("registry.py"), &stdout, &log)?;
        let deadline = Deadline::after(START_LIMIT);
        loop {
            if let Some(url) = fs::read_to_string(&stdout)?.strip_suffix('\n') {
                return Ok(Self { _process: process, _dir: dir, url: url.to_owned() });
            }
            process.check_alive()?;
            deadline.tick(|| "the schema registry to start".to_owned()).await?;
        }
    }

    /// `http://127.0.0.1:PORT`
    pub(crate) fn url(&self) -> &str {
        &self.url
    }
}
