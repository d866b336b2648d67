//! `cargo xtask outside`: the last commit, used as a stranger would use it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::workshop::Workshop;
use super::{RUN_LIMIT, expect_nothing_optional, run_example};
use crate::e2e::install;
use crate::e2e::process::stdout_of;
use crate::report::Report;
use crate::workspace::members::{self, COMMON, CORE, Package, TIDERACE};
use crate::workspace::{self, succeed};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Part {
    /// Build and run the example of each core crate, and of `tiderace`, as a project with a git dependency.
    Projects,
    /// Package the workspace, install `cdc` from the packages, and run the playground.
    Packages,
    /// Install `cdc` from the repository, and run the playground.
    Git,
    /// Check the published crates with the oldest Rust that they name.
    Msrv,
}

pub(crate) async fn run(chosen: Option<Part>, report: &mut Report) -> Result<()> {
    let workshop = Workshop::open("outside", "HEAD").await?;
    eprintln!("using commit {}, without any change since", workshop.commit);
    workshop.forget_members(&workshop.copy).await?;
    let outside = Outside { packages: members::published(&workshop.copy).await?, workshop };
    for &part in Part::value_variants().iter().filter(|part| chosen.is_none_or(|chosen| chosen == **part)) {
        match part {
            Part::Projects => {
                for name in CORE {
                    report.record(format_args!("projects/{name}"), outside.core_project(name).await);
                }
                report.record(format_args!("projects/{TIDERACE}"), outside.embedding_project().await);
            }
            Part::Packages => report.record("packages", outside.install_from_packages().await),
            Part::Git => report.record("git", outside.install_from_git().await),
            Part::Msrv => report.record("msrv", outside.check_with_oldest_rust().await),
        }
    }
    Ok(())
}

struct Outside {
    workshop: Workshop,
    packages: Vec<Package>,
}

impl Outside {
    async fn core_project(&self, name: &str) -> Result<()> {
        let dir = self.run_as_project(name, json!({})).await?;
        let ours = self.ours_locked_in(&dir)?;
        let found = BTreeSet::from_iter(ours.iter().map(|locked| &*locked.name));
        ensure!(found == BTreeSet::from([name, COMMON]), "its lock file has {found:?}");
        Ok(())
    }

    async fn embedding_project(&self) -> Result<()> {
        let dependencies = json!({
            "futures": "0.3",
            "serde": {"version": "1", "features": ["derive"]},
            "tempfile": "3",
            // The example's upstream. `tiderace` itself must not need it.
            "tiderace-testbed": self.git_dependency(&[])?,
        });
        let dir = self.run_as_project(TIDERACE, dependencies).await?;
        expect_nothing_optional(self.workshop.cargo(&dir).arg("tree")).await
    }

    /// Runs an example of the crate as a new project, with no lock file to start from. Returns its directory.
    async fn run_as_project(&self, name: &str, mut dependencies: Value) -> Result<PathBuf> {
        let example = self.package(name)?.targets("example").find(|example| {
            // Of all features, only the mocks are there.
            example.required_features.iter().all(|feature| feature == "mock")
        });
        let example = example.context("it has no example that needs no feature")?;

        dependencies[name] = self.git_dependency(&[])?;
        dependencies[COMMON] = self.git_dependency(&["mock"])?;
        dependencies["tokio"] = json!({"version": "1", "features": ["macros", "rt-multi-thread", "sync", "time"]});
        dependencies["bytes"] = json!("1");
        let project = format!("uses-{name}");
        let package = json!({"name": &project, "edition": "2024"});
        let manifest = json!({"package": package, "workspace": {}, "dependencies": dependencies});

        let dir = self.workshop.new_dir(&project)?;
        fs::write(dir.join("Cargo.toml"), toml::to_string(&manifest)?)?;
        fs::create_dir(dir.join("src"))?;
        fs::write(dir.join("src/main.rs"), fs::read(self.workshop.copy.join(&example.src_path))?)?;
        let executable = workspace::build_one(self.workshop.cargo(&dir).arg("build")).await?;
        run_example(&mut Command::new(executable)).await?;
        Ok(dir)
    }

    async fn install_from_packages(&self) -> Result<()> {
        let Workshop { copy, target, .. } = &self.workshop;
        let folder = |package: &Package| format!("{}-{}", package.name, package.version);
        forget_unpacked(&Vec::from_iter(self.packages.iter().map(folder)))?;
        succeed(self.workshop.cargo(copy).args(["package", "--locked", "--workspace"])).await?;

        // No registry has the packages, so they stand in for each other.
        let (dir, mut patches) = (self.workshop.new_dir("unpacked")?, json!({}));
        for package in &self.packages {
            let file = target.join(format!("package/{}.crate", folder(package)));
            succeed(tokio::process::Command::new("tar").arg("-xzf").arg(file).current_dir(&dir)).await?;
            if package.name != TIDERACE {
                patches[&package.name] = json!({"path": dir.join(folder(package))});
            }
        }
        fs::create_dir(dir.join(".cargo"))?;
        fs::write(dir.join(".cargo/config.toml"), toml::to_string(&json!({"patch": {"crates-io": patches}}))?)?;

        // This points the packaged lock file at the patches, and keeps its other versions.
        let tiderace = dir.join(folder(self.package(TIDERACE)?));
        succeed(self.workshop.cargo(&tiderace).args(["update", "--workspace"])).await?;
        for Locked { name, source } in self.ours_locked_in(&tiderace)? {
            ensure!(source.is_none(), "{name} would not come from its package");
        }
        self.install_and_play("from-packages", &["--path", tiderace.to_str().context("the path is not UTF-8")?]).await
    }

    async fn install_from_git(&self) -> Result<()> {
        self.install_and_play("from-git", &["--git", &self.git_url()?, "--rev", &self.workshop.commit, TIDERACE]).await
    }

    async fn install_and_play(&self, name: &str, source: &[&str]) -> Result<()> {
        let root = self.workshop.new_dir(name)?;
        let mut cargo = self.workshop.cargo(&root);
        succeed(cargo.args(["install", "--locked", "--debug", "--root"]).arg(&root).args(source)).await?;
        let mut cdc = Command::new(root.join("bin/cdc"));
        expect_changes(&stdout_of("cdc", cdc.arg("playground").current_dir(&root), RUN_LIMIT).await?)
    }

    async fn check_with_oldest_rust(&self) -> Result<()> {
        let versions = BTreeSet::from_iter(self.packages.iter().map(|package| package.rust_version.as_deref()));
        let [Some(version)] = Vec::from_iter(&versions)[..] else {
            bail!("the crates must name one rust-version, not {versions:?}");
        };
        let toolchain = install::conda("rust", &[&format!("rust={version}")]).await?;
        let mut cargo = self.workshop.equip(workspace::cargo_at(toolchain.join("cargo")), &self.workshop.copy);
        // `cargo run` has put the libraries of its own toolchain on the path.
        cargo.env("RUSTC", toolchain.join("rustc")).env_remove("LD_LIBRARY_PATH");
        cargo.args(["check", "--locked", "--all-features"]);
        succeed(cargo.args(self.packages.iter().map(|package| format!("--package={}", package.name)))).await
    }

    fn package(&self, name: &str) -> Result<&Package> {
        self.packages.iter().find(|package| package.name == name).with_context(|| format!("{name} is not published"))
    }

    fn git_dependency(&self, features: &[&str]) -> Result<Value> {
        Ok(
            json!({"git": self.git_url()?, "rev": self.workshop.commit, "default-features": false, "features": features}),
        )
    }

    fn git_url(&self) -> Result<String> {
        Ok(Url::from_file_path(&self.workshop.origin).ok().context("the checkout has no absolute path")?.into())
    }

    /// The crates of this workspace that the lock file in `dir` has.
    fn ours_locked_in(&self, dir: &Path) -> Result<Vec<Locked>> {
        #[derive(Deserialize)]
        struct LockFile {
            package: Vec<Locked>,
        }

        let LockFile { package } = toml::from_str(&fs::read_to_string(dir.join("Cargo.lock"))?)?;
        Ok(package.into_iter().filter(|locked| self.package(&locked.name).is_ok()).collect())
    }
}

#[derive(Deserialize)]
struct Locked {
    name: String,
    /// None for a path.
    source: Option<String>,
}

/// The playground prints nothing but canal-json, with every kind of change.
fn expect_changes(printed: &str) -> Result<()> {
    let parse = |line| serde_json::from_str(line).with_context(|| format!("the playground printed {line:.200}"));
    let messages = printed.lines().map(parse).collect::<Result<Vec<Value>>>()?;
    for kind in ["CREATE", "INSERT", "UPDATE", "ALTER", "DELETE"] {
        ensure!(messages.iter().any(|message| message["type"] == kind), "the playground printed no {kind}");
    }
    Ok(())
}

/// `cargo package` builds each package against the others, which it unpacks from a registry of its own only once for
/// each version. Without this, it would take those of the first commit that was ever packaged here.
fn forget_unpacked(folders: &[String]) -> Result<()> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
    for registry in fs::read_dir(home.context("cargo has no home")?.join("registry/src"))? {
        let registry = registry?;
        // The name begins with the registry's host, and a local one has none.
        if registry.file_name().as_encoded_bytes().starts_with(b"-") {
            let unpacked = folders.iter().map(|folder| registry.path().join(folder));
            unpacked.filter(|folder| folder.exists()).try_for_each(fs::remove_dir_all)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_playground_must_print_every_kind_of_change_and_nothing_else() {
        let lines = ["CREATE", "INSERT", "UPDATE", "ALTER", "DELETE"].map(|kind| json!({"type": kind}).to_string());
        expect_changes(&lines.join("\n")).unwrap();
        assert_eq!(expect_changes(&lines[..4].join("\n")).unwrap_err().to_string(), "the playground printed no DELETE");
        expect_changes(&format!("{}\nINFO started", lines.join("\n"))).unwrap_err();
    }
}
