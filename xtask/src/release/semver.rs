//! `cargo xtask semver`: what compiled against a commit still compiles against the working tree.
//!
//! Left to itself, cargo-semver-checks builds the dependencies anew for each crate on each side, and ignores the lock
//! file. So it is handed rustdoc's JSON. That has no manifest, so features are compared here.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::workshop::Workshop;
use crate::e2e::install;
use crate::report::Report;
use crate::workspace::members::{self, Package};
use crate::workspace::succeed;

/// Each version reads the JSON of only a few releases of Rust.
const VERSION: &str = "0.51.0";
/// The tool has to see what is private or hidden, to tell who can build or implement the rest.
const RUSTDOC_FLAGS: &str =
    "-Zunstable-options --output-format=json --document-private-items --document-hidden-items --cap-lints=allow";

pub(crate) async fn run(rev: &str, report: &mut Report) -> Result<()> {
    let workshop = Workshop::open("semver", rev).await?;
    let tool = install::cargo("cargo-semver-checks", VERSION).await?;
    let then = Side::describe(&workshop, &workshop.copy, "then").await.with_context(|| format!("at {rev}"))?;
    let now = Side::describe(&workshop, &workshop.origin, "now").await?;

    for name in now.packages.iter().map(|package| &package.name).filter(|name| then.package(name).is_none()) {
        report.skip(name, format_args!("it is new since {rev}"));
    }
    for old in &then.packages {
        let Some(new) = now.package(&old.name) else {
            report.fail(&old.name, "it is no longer published");
            continue;
        };
        report.record(format_args!("{}: features", old.name), keeps_features(old, new));
        // As a minor release nothing may break, whereas a step from 0.1 to 0.2 would allow anything.
        let mut check = Command::new(&tool);
        check.args(["semver-checks", "--release-type=minor"]);
        check.arg("--baseline-rustdoc").arg(then.json(old)).arg("--current-rustdoc").arg(now.json(new));
        report.record(format_args!("{}: API", old.name), succeed(&mut check).await);
    }
    Ok(())
}

/// The published crates of one checkout, and their APIs.
struct Side {
    packages: Vec<Package>,
    docs: PathBuf,
}

impl Side {
    async fn describe(workshop: &Workshop, root: &Path, name: &str) -> Result<Self> {
        let packages = members::published(root).await?;
        workshop.forget_members(root).await?;
        let mut doc = workshop.cargo(root);
        doc.args(["doc", "--locked", "--lib", "--no-deps", "--all-features"]);
        doc.args(packages.iter().map(|package| format!("--package={}", package.name)));
        succeed(doc.env("RUSTC_BOOTSTRAP", "1").env("RUSTDOCFLAGS", RUSTDOC_FLAGS)).await?;
        // Moved, so that one side can never be read as the other.
        let docs = workshop.target.join(name);
        if docs.exists() {
            fs::remove_dir_all(&docs)?;
        }
        fs::rename(workshop.target.join("doc"), &docs)?;
        Ok(Self { packages, docs })
    }

    fn package(&self, name: &str) -> Option<&Package> {
        self.packages.iter().find(|package| package.name == name)
    }

    fn json(&self, package: &Package) -> PathBuf {
        self.docs.join(format!("{}.json", package.name.replace('-', "_")))
    }
}

/// Each feature, `default` too, still exists and still turns on the crate's other features that it did.
fn keeps_features(old: &Package, new: &Package) -> Result<()> {
    for (feature, implied) in &old.features {
        let kept = new.features.get(feature).with_context(|| format!("`{feature}` is gone"))?;
        for other in implied.iter().filter(|other| old.features.contains_key(*other)) {
            ensure!(kept.contains(other), "`{feature}` no longer turns on `{other}`");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn features_may_only_grow() {
        let package = |features| Package { features: from_value(features).unwrap(), ..Package::default() };
        let old = package(json!({"default": ["a"], "a": ["dep:x"]}));
        let check = |new: Value| keeps_features(&old, &package(new)).map_err(|error| error.to_string());
        assert_eq!(check(json!({"default": ["a", "b"], "a": ["dep:y"], "b": []})), Ok(()));
        assert_eq!(check(json!({"default": ["a"]})).unwrap_err(), "`a` is gone");
        assert_eq!(check(json!({"default": [], "a": []})).unwrap_err(), "`default` no longer turns on `a`");
    }
}
