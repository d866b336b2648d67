//! A place outside the checkout to build a commit in.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::process::Command;

use crate::e2e::install;
use crate::workspace::{self, succeed};

/// A copy of a commit in a temporary directory, and a target directory in the cache that keeps its dependencies.
pub(super) struct Workshop {
    /// The checkout that the commit is from.
    pub(super) origin: PathBuf,
    pub(super) commit: String,
    pub(super) copy: PathBuf,
    pub(super) target: PathBuf,
    dir: TempDir,
    _lock: File,
}

impl Workshop {
    /// Runs of the same `name` share a target directory, and so cannot overlap.
    pub(super) async fn open(name: &str, rev: &str) -> Result<Self> {
        let origin = workspace::root().await?;
        let arguments = ["rev-parse", "--quiet", "--verify", "--end-of-options", &format!("{rev}^{{commit}}")];
        let commit = workspace::output(git(&origin).args(arguments)).await;
        let commit = commit.with_context(|| format!("{rev} is not a commit"))?.trim_end().to_owned();

        let cache = install::cache_dir()?;
        fs::create_dir_all(&cache)?;
        let lock = File::create(cache.join(format!("{name}-target.lock")))?;
        ensure!(lock.try_lock().is_ok(), "another `cargo xtask {name}` is running");

        let dir = TempDir::with_prefix(format!("tiderace-{name}-"))?;
        let copy = dir.path().join("copy");
        succeed(git(dir.path()).args(["clone", "--quiet", "--shared", "--no-checkout"]).args([&origin, &copy])).await?;
        succeed(git(&copy).args(["checkout", "--quiet", "--detach", &commit])).await?;
        Ok(Self { origin, commit, copy, target: cache.join(format!("{name}-target")), dir, _lock: lock })
    }

    /// An empty directory that goes with the workshop.
    pub(super) fn new_dir(&self, name: &str) -> Result<PathBuf> {
        let dir = self.dir.path().join(name);
        fs::create_dir(&dir)?;
        Ok(dir)
    }

    pub(super) fn cargo(&self, dir: &Path) -> Command {
        self.equip(workspace::cargo(), dir)
    }

    /// Has any toolchain's `cargo` work in `dir`, and build in the target directory.
    pub(super) fn equip(&self, mut cargo: Command, dir: &Path) -> Command {
        cargo.current_dir(dir).env("CARGO_TARGET_DIR", &self.target).envs(workspace::THROWAWAY_BUILD);
        cargo
    }

    /// Removes every build of the members of the workspace at `root`. Cargo judges freshness by file times, which say
    /// nothing across checkouts.
    pub(super) async fn forget_members(&self, root: &Path) -> Result<()> {
        succeed(self.cargo(root).args(["clean", "--quiet", "--locked", "--workspace"])).await
    }
}

fn git(dir: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(dir);
    git
}
