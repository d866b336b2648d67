//! `cargo xtask crates`: what a build of the whole workspace cannot show, because its members lend each other features.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tiderace_testbed::{Options, Testbed};
use tokio::process::Command;

use super::{expect_nothing_optional, run_example};
use crate::e2e::install;
use crate::report::Report;
use crate::workspace::members::{self, Package};
use crate::workspace::{self, cargo, succeed};

const TOOLS: [&str; 2] = ["cargo-deny=0.19.0", "cargo-machete=0.9.1"];
/// No fake can stand in for a cluster behind this crate, so its examples take the URL of a PD.
const CLIENT: &str = "tiderace-tikv";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Check each crate only with its default features and with none: not with each by itself, nor with its tests.
    #[arg(long)]
    quick: bool,
}

pub(crate) async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let root = workspace::root().await?;
    let packages = members::published(&root).await?;

    let tools = install::conda("cargo-tools", &TOOLS).await?;
    report.record("licences and sources", licences(&tools, &root).await);
    report.record("no unused dependency", unused_dependencies(&tools, &root).await);
    let outcome = expect_nothing_optional(cargo().args(["tree", "--no-default-features"])).await;
    report.record("tiderace without features has no Kafka, MySQL or testbed", outcome);

    for package in &packages {
        for (label, arguments) in builds(package, args.quick) {
            let mut clippy = cargo();
            clippy.args(["clippy", "--quiet", "--locked", "--package", &package.name]).args(arguments);
            let outcome = succeed(clippy.args(["--", "--deny=warnings"])).await;
            report.record(format_args!("clippy {} with {label}", package.name), outcome);
        }
    }

    // The rest is asked of the whole workspace, so that its dependencies are not built again.
    let mut doc = cargo();
    doc.args(["doc", "--quiet", "--locked", "--workspace", "--lib", "--no-deps", "--keep-going"]);
    report.record("docs without warnings", succeed(doc.env("RUSTDOCFLAGS", "--deny=warnings")).await);
    let built = workspace::build(cargo().args(["build", "--quiet", "--locked", "--workspace", "--examples"])).await?;
    for package in &packages {
        for example in package.targets("example") {
            report.record(format_args!("example {}", example.name), run_built(package, &example.name, &built).await);
        }
    }
    Ok(())
}

/// A label and cargo's arguments for each build that differs. Tests stand apart: their dependencies lend features too.
fn builds(package: &Package, quick: bool) -> Vec<(String, Vec<String>)> {
    let bare = || "--no-default-features".to_owned();
    let mut sets = vec![("no features".to_owned(), vec![bare()])];
    if !package.default_features().is_empty() {
        sets.push(("its default features".to_owned(), Vec::new()));
    }
    if !quick {
        for feature in package.features.keys().filter(|feature| *feature != "default") {
            sets.push((format!("only {feature}"), vec![bare(), format!("--features={feature}")]));
        }
        sets.push(("its tests".to_owned(), vec!["--all-targets".to_owned()]));
    }
    sets
}

/// Advisories are left out: they come from the network, and would fail a commit that has not changed.
async fn licences(tools: &Path, root: &Path) -> Result<()> {
    let mut deny = Command::new(tools.join("cargo-deny"));
    succeed(deny.args(["--locked", "check", "licenses", "sources"]).current_dir(root)).await
}

async fn unused_dependencies(tools: &Path, root: &Path) -> Result<()> {
    // Where `CARGO` is set, it takes its first argument for the name of a subcommand.
    let mut machete = Command::new(tools.join("cargo-machete"));
    succeed(machete.args(["--with-metadata", "--skip-target-dir"]).env_remove("CARGO").current_dir(root)).await
}

async fn run_built(package: &Package, example: &str, built: &[PathBuf]) -> Result<()> {
    let executable = built.iter().find(|path| path.ends_with(Path::new("examples").join(example)));
    let mut command = std::process::Command::new(executable.context("the workspace's features do not build it")?);
    if package.name != CLIENT {
        return run_example(&mut command).await;
    }
    let testbed = Testbed::start(Options::default()).await?;
    // Told to stop at once, the workload still makes one change of each kind.
    testbed.run_workload(async {}).await?;
    run_example(command.arg(testbed.pd_url())).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_set_of_features_is_left_out_or_checked_twice() {
        let labels = |features: &[&str], default: &[&str], quick| {
            let mut package = Package::default();
            package.features.extend(features.iter().map(|feature| (feature.to_string(), Vec::new())));
            package.features.insert("default".to_owned(), default.iter().map(ToString::to_string).collect());
            Vec::from_iter(builds(&package, quick).into_iter().map(|(label, _)| label))
        };
        assert_eq!(labels(&[], &[], false), ["no features", "its tests"]);
        assert_eq!(labels(&["a"], &[], false), ["no features", "only a", "its tests"]);
        assert_eq!(labels(&[], &["dep:a"], false), ["no features", "its default features", "its tests"]);
        let both = ["a", "b"];
        assert_eq!(
            labels(&both, &both, false),
            ["no features", "its default features", "only a", "only b", "its tests"]
        );
        assert_eq!(labels(&both, &both, true), ["no features", "its default features"]);
    }
}
