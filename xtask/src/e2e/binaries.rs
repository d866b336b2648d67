//! The programs under test.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::workspace;

pub(crate) struct Binaries {
    pub(crate) cdc: PathBuf,
    pub(crate) testbed: PathBuf,
}

impl Binaries {
    pub(crate) fn in_dir(dir: &Path) -> Result<Self> {
        Ok(Self { cdc: existing(&dir.join("cdc"))?, testbed: existing(&dir.join("testbed"))? })
    }

    /// Only `bench kafka` needs it.
    pub(crate) fn kafka_probe(&self) -> Result<PathBuf> {
        existing(&self.cdc.with_file_name("kafka_probe"))
    }

    /// Builds them, and takes cargo's word for where they are.
    pub(crate) async fn build(release: bool) -> Result<Self> {
        let mut cargo = workspace::cargo();
        cargo.args(["build", "--workspace", "--bin=cdc", "--bin=testbed", "--bin=kafka_probe"]);
        let executable = workspace::build_one(cargo.args(release.then_some("--release"))).await?;
        Self::in_dir(executable.parent().context("the executable has no directory")?)
    }
}

fn existing(file: &Path) -> Result<PathBuf> {
    let file = std::path::absolute(file)?;
    ensure!(file.is_file(), "{} does not exist", file.display());
    Ok(file)
}
