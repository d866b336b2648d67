//! Installs pinned programs and libraries into the user's cache directory, through the clients of their registries.

use std::env;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::process::{Deadline, Process, find_program};
use crate::workspace;

/// Older servers do not log the rows of foreign key cascades.
const MYSQL_VERSION: &str = "9.6";
/// Names the directory that holds `bin/mysqld`.
const MYSQL_HOME: &str = "TIDERACE_MYSQL_HOME";
const COPY_JARS: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies";
/// The download fails if the package lists are missing or out of date.
const UNPACK_DEBS: &str = r#"
    apt-get download "$@" || { apt-get update && apt-get download "$@"; }
    for deb in *.deb; do dpkg -x "$deb" .; rm "$deb"; done"#;
/// Adds to the arguments what they depend on and this machine lacks. An upgrade has its old version in brackets.
const ADD_MISSING_DEBS: &str = r#"
    plan() { apt-get install --simulate --no-install-recommends "$@"; }
    plan "$@" >/dev/null && apt-get download "$@" || apt-get update
    set -- $(plan "$@" | sed -n 's/^Inst \([^ ]*\) (.*/\1/p')"#;
const INSTALL_LIMIT: Duration = Duration::from_secs(20 * 60);

/// Finds MySQL or installs it. Returns the path of `mysqld`.
pub(super) async fn mysqld() -> Result<PathBuf> {
    if let Some(home) = path_variable(MYSQL_HOME) {
        let mysqld = home.join("bin/mysqld");
        ensure!(is_usable(&mysqld), "{MYSQL_HOME}: {} is not MySQL {MYSQL_VERSION}", mysqld.display());
        return Ok(mysqld);
    }
    if let Some(mysqld) = find_program("mysqld").filter(|mysqld| is_usable(mysqld)) {
        return Ok(mysqld);
    }
    let packages = ["mysql-server", "mysql-client"].map(|name| format!("{name}={MYSQL_VERSION}"));
    let cached = Cached::named(&format!("mysql-{MYSQL_VERSION}"))?;
    let prefix = cached.provide(|prefix| micromamba(prefix, &packages.each_ref().map(String::as_str))).await;
    let context = || format!("MySQL {MYSQL_VERSION} is neither on PATH nor in ${MYSQL_HOME}/bin");
    let mysqld = prefix.with_context(context)?.join("bin/mysqld");
    ensure!(is_usable(&mysqld), "{} does not run", mysqld.display());
    Ok(mysqld)
}

/// Takes `name=version` from conda-forge. Returns the directory of the programs.
pub(crate) async fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    Ok(Cached::pinned(name, packages)?.provide(|prefix| micromamba(prefix, packages)).await?.join("bin"))
}

/// Builds a program from crates.io, as fast as it can be built. Returns its path.
pub(crate) async fn cargo(name: &str, version: &str) -> Result<PathBuf> {
    let steps = |prefix: &Path| {
        let mut cargo = workspace::cargo().into_std();
        cargo.args(["install", "--locked", "--debug", name, "--version", version, "--root"]).arg(prefix);
        // Without a target directory, cargo builds in one that it then removes.
        cargo.env_remove("CARGO_TARGET_DIR").envs(workspace::THROWAWAY_BUILD);
        Ok(vec![cargo])
    };
    Ok(Cached::named(&format!("{name}-{version}"))?.provide(steps).await?.join("bin").join(name))
}

/// Unpacks Debian packages, without their dependencies. Returns the directory of the programs.
///
/// Installing them would start their services. The release is the one that this machine's apt offers.
pub(crate) async fn debian(name: &str, packages: &[&str]) -> Result<PathBuf> {
    Ok(unpack_debs(name, packages, UNPACK_DEBS).await?.join("usr/bin"))
}

/// The same with the dependencies that this machine lacks. Returns the directory that stands for `/`.
pub(crate) async fn debian_with_dependencies(name: &str, packages: &[&str]) -> Result<PathBuf> {
    unpack_debs(name, packages, &format!("{ADD_MISSING_DEBS}{UNPACK_DEBS}")).await
}

async fn unpack_debs(name: &str, packages: &[&str], script: &str) -> Result<PathBuf> {
    let steps = |prefix: &Path| {
        fs::create_dir(prefix)?;
        tool("apt-get")?;
        let mut sh = tool("sh")?;
        sh.args(["-ec", script, "sh"]).args(packages).current_dir(prefix);
        Ok(vec![sh])
    };
    Cached::pinned(name, packages)?.provide(steps).await
}

/// Takes `name@version` from npm, and runs none of their install scripts. Returns the directory of the programs.
pub(crate) async fn npm(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let steps = |prefix: &Path| {
        let mut npm = tool("npm")?;
        npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--prefix"]);
        npm.arg(prefix).args(packages);
        Ok(vec![npm])
    };
    Ok(Cached::pinned(name, packages)?.provide(steps).await?.join("node_modules/.bin"))
}

/// Takes `group:artifact:version` from Maven Central, with their dependencies. Returns the class path.
pub(crate) async fn maven(name: &str, artifacts: &[&str]) -> Result<PathBuf> {
    let steps = |prefix: &Path| {
        fs::create_dir(prefix)?;
        fs::write(prefix.join("pom.xml"), pom(artifacts)?)?;
        let mut mvn = tool("mvn")?;
        mvn.args(["--batch-mode", COPY_JARS, "-DincludeScope=runtime", "-DoutputDirectory=lib"]).current_dir(prefix);
        Ok(vec![mvn])
    };
    Ok(Cached::pinned(name, artifacts)?.provide(steps).await?.join("lib/*"))
}

/// Makes a virtual environment from a file of `name==version` lines. Returns the path of its interpreter.
pub(crate) async fn python(name: &str, requirements: &[PathBuf]) -> Result<PathBuf> {
    let read = |file: &PathBuf| fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()));
    let pins = requirements.iter().map(read).collect::<Result<String>>()?;
    let steps = |prefix: &Path| {
        let (mut venv, mut pip) = (tool("python3")?, Command::new(prefix.join("bin/python")));
        venv.args(["-m", "venv"]).arg(prefix);
        pip.args(["-m", "pip", "install"]);
        for file in requirements {
            pip.arg("--requirement").arg(file);
        }
        Ok(vec![venv, pip])
    };
    Ok(Cached::pinned(name, &[&pins])?.provide(steps).await?.join("bin/python"))
}

/// Where what outlasts a run is kept. It may not exist yet.
pub(crate) fn cache_dir() -> Result<PathBuf> {
    let cache = path_variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.context("there is no cache directory: set XDG_CACHE_HOME")?.join("tiderace"))
}

/// A command for a program that has to be on PATH.
pub(crate) fn tool(program: &str) -> Result<Command> {
    find_program(program).map(Command::new).with_context(|| format!("{program} is not on PATH"))
}

fn micromamba(prefix: &Path, packages: &[&str]) -> Result<Vec<Command>> {
    let mut command = tool("micromamba")?;
    command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    command.arg(prefix).args(packages);
    Ok(vec![command])
}

fn pom(artifacts: &[&str]) -> Result<String> {
    let coordinates = |artifact: &str| match *artifact.split(':').collect::<Vec<_>>() {
        [group, name, version] => {
            Ok(format!("<groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version>"))
        }
        _ => bail!("{artifact} is not group:artifact:version"),
    };
    let dependency = |artifact: &&str| Ok(format!("<dependency>{}</dependency>", coordinates(artifact)?));
    let (own, dependencies) = (coordinates("tiderace:jars:1")?, artifacts.iter().map(dependency));
    let dependencies = dependencies.collect::<Result<String>>()?;
    Ok(format!("<project><modelVersion>4.0.0</modelVersion>{own}<dependencies>{dependencies}</dependencies></project>"))
}

fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn is_usable(mysqld: &Path) -> bool {
    Command::new(mysqld)
        .args(["--no-defaults", "--version"])
        .output()
        .is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains(&format!(" Ver {MYSQL_VERSION}.")))
}

/// An installation in the user's cache directory.
struct Cached {
    prefix: PathBuf,
}

impl Cached {
    fn named(name: &str) -> Result<Self> {
        Ok(Self { prefix: cache_dir()?.join(name) })
    }

    /// Other `pins` lead to another directory.
    fn pinned(name: &str, pins: &[&str]) -> Result<Self> {
        Self::named(&format!("{name}-{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(pins)))
    }

    /// Runs the commands that `steps` gives for the prefix, unless they have succeeded before. Returns the prefix.
    async fn provide(self, steps: impl FnOnce(&Path) -> Result<Vec<Command>>) -> Result<PathBuf> {
        let _lock = self.lock().await?;
        // Exists from before an installation starts until it has succeeded, and doubles as its log. A conda prefix or
        // a virtual environment cannot be built elsewhere and renamed into place.
        let unfinished = self.prefix.with_added_extension("unfinished");
        if self.prefix.exists() && !unfinished.exists() {
            return Ok(self.prefix);
        }
        eprintln!("installing {}", self.prefix.display());
        File::create(&unfinished)?;
        if self.prefix.exists() {
            fs::remove_dir_all(&self.prefix)?;
        }
        for mut step in steps(&self.prefix)? {
            let name = step.get_program().display().to_string();
            Process::spawn(&name, &mut step, &unfinished)?.succeed_within(INSTALL_LIMIT).await?;
        }
        fs::remove_file(&unfinished)?;
        Ok(self.prefix)
    }

    /// Keeps two runs from installing at once.
    async fn lock(&self) -> Result<File> {
        fs::create_dir_all(self.prefix.parent().context("the cache has no directory")?)?;
        let lock = File::create(self.prefix.with_added_extension("lock"))?;
        let deadline = Deadline::after(INSTALL_LIMIT);
        while lock.try_lock().is_err() {
            deadline.tick(|| format!("another run to finish installing {}", self.prefix.display())).await?;
        }
        Ok(lock)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_finished_installation_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let install = |script: &'static str| {
            Cached { prefix: dir.path().join("prefix") }.provide(move |prefix| {
                let mut sh = Command::new("sh");
                sh.args(["-c", script]).arg(prefix);
                Ok(vec![sh])
            })
        };
        install(r#"mkdir -p "$0/half" && exit 1"#).await.unwrap_err();
        let prefix = install(r#"mkdir -p "$0/whole""#).await.unwrap();
        install("exit 1").await.unwrap();
        assert!(prefix.join("whole").exists() && !prefix.join("half").exists());
    }
}
