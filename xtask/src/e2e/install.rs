//! Finds MySQL 9.6, or installs it. Older servers do not log the rows of foreign key cascades.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::process::{Deadline, Process, find_program};

const VERSION: &str = "9.6";
/// Names the directory that holds `bin/mysqld`.
const HOME_VARIABLE: &str = "TIDERACE_MYSQL_HOME";
const INSTALL_LIMIT: Duration = Duration::from_secs(20 * 60);

/// Returns the path of `mysqld`.
pub(super) async fn mysqld() -> Result<PathBuf> {
    if let Some(home) = path_variable(HOME_VARIABLE) {
        let mysqld = home.join("bin/mysqld");
        ensure!(is_usable(&mysqld), "{HOME_VARIABLE}: {} is not MySQL {VERSION}", mysqld.display());
        return Ok(mysqld);
    }
    let cache = path_variable("XDG_CACHE_HOME")
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("no cache directory for MySQL: set XDG_CACHE_HOME")?;
    let cached = Cached::under(&cache.join("tiderace"));
    if cached.is_complete() {
        return Ok(cached.mysqld());
    }
    if let Some(mysqld) = find_program("mysqld").filter(|mysqld| is_usable(mysqld)) {
        return Ok(mysqld);
    }
    cached.install().await?;
    Ok(cached.mysqld())
}

fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn is_usable(mysqld: &Path) -> bool {
    Command::new(mysqld)
        .args(["--no-defaults", "--version"])
        .output()
        .is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains(&format!(" Ver {VERSION}.")))
}

/// The installation in the user's cache directory.
struct Cached {
    prefix: PathBuf,
    /// Exists from before an installation starts until it has succeeded. A conda prefix cannot be
    /// built elsewhere and renamed into place.
    unfinished: PathBuf,
}

impl Cached {
    fn under(dir: &Path) -> Self {
        let prefix = dir.join(format!("mysql-{VERSION}"));
        Self { unfinished: prefix.with_added_extension("unfinished"), prefix }
    }

    fn mysqld(&self) -> PathBuf {
        self.prefix.join("bin/mysqld")
    }

    fn is_complete(&self) -> bool {
        !self.unfinished.exists() && is_usable(&self.mysqld())
    }

    async fn install(&self) -> Result<()> {
        let micromamba = find_program("micromamba").with_context(|| {
            format!(
                "MySQL {VERSION} was not found, nor micromamba to install it with. Put either on \
                 PATH, or set {HOME_VARIABLE} to the directory that holds bin/mysqld"
            )
        })?;
        let _lock = self.lock().await?;
        if self.is_complete() {
            return Ok(());
        }
        eprintln!("installing MySQL {VERSION} from conda-forge into {}", self.prefix.display());
        File::create(&self.unfinished)?;
        if self.prefix.exists() {
            fs::remove_dir_all(&self.prefix)?;
        }
        let mut command = Command::new(micromamba);
        command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge"]);
        command.arg("--prefix").arg(&self.prefix);
        command.args(["mysql-server", "mysql-client"].map(|name| format!("{name}={VERSION}")));
        // The marker doubles as the log, which matters only while it is there.
        let mut installer = Process::spawn("micromamba", &mut command, &self.unfinished)?;
        installer.succeed_within(INSTALL_LIMIT).await?;
        ensure!(is_usable(&self.mysqld()), "{} does not run", self.mysqld().display());
        Ok(fs::remove_file(&self.unfinished)?)
    }

    /// Keeps two runs from installing at once.
    async fn lock(&self) -> Result<File> {
        fs::create_dir_all(self.prefix.parent().context("the cache has no directory")?)?;
        let lock = File::create(self.prefix.with_added_extension("lock"))?;
        let deadline = Deadline::after(INSTALL_LIMIT);
        while lock.try_lock().is_err() {
            deadline.tick(|| "another run to finish installing MySQL".to_owned()).await?;
        }
        Ok(lock)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_finished_installation_of_the_right_version_counts() {
        let dir = tempfile::tempdir().unwrap();
        let cached = Cached::under(dir.path());
        // Written by a child: a file that this process holds open while another test forks is busy.
        let plant = |version: &str| {
            let script = r#"printf '#!/bin/sh\necho mysqld Ver %s\n' "$1" >"$0" && chmod +x "$0""#;
            let mut sh = Command::new("sh");
            sh.args(["-c", script]).arg(cached.mysqld()).arg(version);
            assert!(sh.status().unwrap().success());
        };
        assert!(!cached.is_complete());
        fs::create_dir_all(cached.prefix.join("bin")).unwrap();
        plant("8.4.2");
        assert!(!cached.is_complete());
        plant("9.6.0");
        assert!(cached.is_complete());
        File::create(&cached.unfinished).unwrap();
        assert!(!cached.is_complete());
    }
}
