//! The programs under test.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::workspace;

pub(crate) struct Binaries {
    pub(crate) cdc: PathBuf,
    pub(crate) testbed: PathBuf,
}

impl Binaries {
    pub(crate) fn in_dir(dir: &Path) -> Result<Self> {
        let find = |name| {
            let file = std::path::absolute(dir.join(name))?;
            ensure!(file.is_file(), "{} does not exist", file.display());
            Ok(file)
        };
        Ok(Self { cdc: find("cdc")?, testbed: find("testbed")? })
    }

    /// Only `bench kafka` needs it.
    pub(crate) fn kafka_probe(&self) -> PathBuf {
        self.cdc.with_file_name("kafka_probe")
    }

    /// Builds them, and takes cargo's word for where they are.
    pub(crate) async fn build(release: bool) -> Result<Self> {
        let mut cargo = workspace::cargo();
        cargo.args(["build", "--workspace", "--bin=cdc", "--bin=testbed", "--bin=kafka_probe"]);
        let executable = build(cargo.args(release.then_some("--release"))).await?;
        Self::in_dir(executable.parent().context("the executable has no directory")?)
    }
}

/// Runs a `cargo build`, and returns one of the executables that it made.
pub(super) async fn build(cargo: &mut tokio::process::Command) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Message {
        executable: Option<PathBuf>,
    }

    let messages = workspace::output(cargo.arg("--message-format=json-render-diagnostics")).await?;
    let executable = messages.lines().find_map(|line| serde_json::from_str::<Message>(line).ok()?.executable);
    executable.context("cargo built no executable")
}
