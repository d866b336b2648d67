//! The crates of a workspace, as cargo describes them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

pub(crate) const COMMON: &str = "tiderace-common";
/// The crates that are usable without any adapter.
pub(crate) const CORE: [&str; 5] =
    [COMMON, "tiderace-schemastore", "tiderace-eventservice", "tiderace-dispatcher", "tiderace-maintainer"];
/// The crate that embeds the whole pipeline, and builds `cdc`.
pub(crate) const TIDERACE: &str = "tiderace";

/// Its paths are relative to the workspace.
#[derive(Debug, Default)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) folder: PathBuf,
    pub(crate) is_published: bool,
    pub(crate) rust_version: Option<String>,
    /// Of every kind: normal, dev and build, optional or not.
    pub(crate) dependencies: Vec<String>,
    /// Each with what it turns on.
    pub(crate) features: BTreeMap<String, Vec<String>>,
    pub(crate) targets: Vec<Target>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Target {
    pub(crate) name: String,
    pub(crate) kind: Vec<String>,
    pub(crate) src_path: PathBuf,
    #[serde(default, rename = "required-features")]
    pub(crate) required_features: Vec<String>,
}

impl Package {
    /// `kind` is cargo's word, such as `lib`, `bin` or `example`.
    pub(crate) fn targets(&self, kind: &'static str) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(move |target| target.kind.iter().any(|own| own == kind))
    }

    pub(crate) fn default_features(&self) -> &[String] {
        self.features.get("default").map(Vec::as_slice).unwrap_or_default()
    }
}

/// The members of the workspace at `root`.
pub(crate) async fn load(root: &Path) -> Result<Vec<Package>> {
    let arguments = ["metadata", "--no-deps", "--format-version=1"];
    parse(&super::output(super::cargo().args(arguments).current_dir(root)).await?)
}

/// Those of them that are for others to use.
pub(crate) async fn published(root: &Path) -> Result<Vec<Package>> {
    Ok(load(root).await?.into_iter().filter(|package| package.is_published).collect())
}

fn parse(metadata: &str) -> Result<Vec<Package>> {
    #[derive(Deserialize)]
    struct Metadata {
        workspace_root: PathBuf,
        packages: Vec<Manifest>,
    }
    #[derive(Deserialize)]
    struct Manifest {
        name: String,
        version: String,
        manifest_path: PathBuf,
        /// The registries that it may go to, unless it may go to any.
        publish: Option<Vec<String>>,
        rust_version: Option<String>,
        dependencies: Vec<Dependency>,
        features: BTreeMap<String, Vec<String>>,
        targets: Vec<Target>,
    }
    #[derive(Deserialize)]
    struct Dependency {
        name: String,
    }

    let Metadata { workspace_root, packages } = serde_json::from_str(metadata)?;
    let package = |mut manifest: Manifest| -> Result<Package> {
        for target in &mut manifest.targets {
            target.src_path = target.src_path.strip_prefix(&workspace_root)?.to_owned();
        }
        Ok(Package {
            name: manifest.name,
            version: manifest.version,
            folder: manifest.manifest_path.strip_prefix(&workspace_root)?.parent().context("no folder")?.to_owned(),
            is_published: manifest.publish.is_none_or(|registries| !registries.is_empty()),
            rust_version: manifest.rust_version,
            dependencies: manifest.dependencies.into_iter().map(|dependency| dependency.name).collect(),
            features: manifest.features,
            targets: manifest.targets,
        })
    };
    packages.into_iter().map(package).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parsed(publish: Value) -> Package {
        let manifest = json!({
            "name": "a",
            "version": "0.1.0",
            "manifest_path": "/w/adapters/a/Cargo.toml",
            "publish": publish,
            "rust_version": null,
            "dependencies": [{"name": "b", "kind": "dev"}, {"name": "c", "kind": null, "optional": true}],
            "features": {},
            "targets": [{"name": "a", "kind": ["lib"], "src_path": "/w/adapters/a/src/lib.rs"}],
        });
        parse(&json!({"workspace_root": "/w", "packages": [manifest]}).to_string()).unwrap().remove(0)
    }

    #[test]
    fn paths_are_relative_and_dependencies_of_every_kind_count() {
        let package = parsed(Value::Null);
        assert_eq!(package.folder, Path::new("adapters/a"));
        assert_eq!(package.targets("lib").next().unwrap().src_path, Path::new("adapters/a/src/lib.rs"));
        assert_eq!(package.dependencies, ["b", "c"]);
    }

    #[test]
    fn only_an_empty_list_of_registries_means_unpublished() {
        assert!(parsed(Value::Null).is_published);
        assert!(parsed(json!(["crates-io"])).is_published);
        assert!(!parsed(json!([])).is_published);
    }
}
