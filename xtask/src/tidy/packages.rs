//! Rules about what the crates are called and what they depend on.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use crate::workspace;
use crate::workspace::members::{COMMON, Package};

/// The only crates that may name several others.
const WIRING: [&str; 3] = ["cdc", "testbed", "xtask"];

/// What a crate is, and the words in its name that give it away.
const HEAVY: [(&str, &[&str]); 3] = [
    ("gRPC", &["tonic", "prost", "protox", "protobuf", "grpc", "grpcio", "h2", "hyper"]),
    ("a database driver", &["mysql", "postgres", "sqlx", "rusqlite", "rdkafka", "etcd", "rocksdb"]),
    ("a C build", &["cc", "cmake", "bindgen", "autotools", "pkg", "vcpkg"]),
];

/// Every crate built for a core crate and its tests, one to a line. `cargo metadata`
/// would add what the features of other members pull in.
pub(super) async fn dependency_tree(name: &str) -> Result<String> {
    let mut cargo = workspace::cargo();
    cargo.args(["tree", "--all-features", "--edges=normal,build,dev", "--prefix=none"]);
    workspace::output(cargo.args(["--package", name])).await
}

fn name_for(folder: &Path) -> String {
    match &*folder.file_name().unwrap_or_default().to_string_lossy() {
        "cdc" => "tiderace".to_owned(),
        "xtask" => "xtask".to_owned(),
        other => format!("tiderace-{other}"),
    }
}

pub(super) fn misnamed(packages: &[Package]) -> Vec<String> {
    let violation = |package: &Package| {
        let expected = name_for(&package.folder);
        (package.name != expected).then(|| format!("{} should be {expected}", package.name))
    };
    packages.iter().filter_map(violation).collect()
}

pub(super) fn layering(packages: &[Package]) -> Vec<String> {
    let is_member = |name: &str| packages.iter().any(|package| package.name == name);
    let mut violations = Vec::new();
    for Package { name, folder, dependencies, .. } in packages {
        if WIRING.iter().any(|wiring| folder == Path::new(wiring)) {
            continue;
        }
        // A crate names itself to turn on a feature for its own tests.
        let forbidden = |other: &&String| is_member(other) && *other != COMMON && *other != name;
        let forbidden = dependencies.iter().filter(forbidden);
        violations.extend(forbidden.map(|other| format!("{name} depends on {other}")));
    }
    violations
}

pub(super) fn heavy(tree: &str) -> Vec<String> {
    let names: BTreeSet<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
    let violation = |name: &str| {
        let named = |words: &[&str]| name.split(['-', '_']).any(|word| words.contains(&word));
        let (what, _) = HEAVY.iter().find(|(_, words)| named(words))?;
        Some(format!("{name} is {what}"))
    };
    names.into_iter().filter_map(violation).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each member is a name, a folder and a dependency.
    fn workspace(members: &[(&str, &str, &str)]) -> Vec<Package> {
        let package = |&(name, folder, dependency): &(&str, &str, &str)| Package {
            name: name.to_owned(),
            folder: folder.into(),
            dependencies: vec![dependency.to_owned(), "tokio".to_owned()],
            ..Package::default()
        };
        members.iter().map(package).collect()
    }

    #[test]
    fn only_the_wiring_may_look_past_common() {
        let packages = workspace(&[
            ("tiderace-common", "common", "tiderace-common"),
            ("tiderace-dispatcher", "dispatcher", "tiderace-common"),
            ("tiderace-sink", "adapters/sink", "tiderace-dispatcher"),
            ("tiderace", "cdc", "tiderace-sink"),
        ]);
        assert_eq!(layering(&packages), ["tiderace-sink depends on tiderace-dispatcher"]);
    }

    #[test]
    fn a_name_follows_its_folder() {
        let packages = workspace(&[
            ("tiderace", "cdc", "clap"),
            ("tiderace-tikv", "adapters/tikv", "tonic"),
            ("sink", "adapters/sink", "url"),
        ]);
        assert_eq!(misnamed(&packages), ["sink should be tiderace-sink"]);
    }

    #[test]
    fn heavy_crates_are_found_by_whole_words() {
        let tree = "tokio v1.0.0\naccessor v1.0.0\ncc v1.0.0\nmysql_async v0.1.0\n\
                    tonic-prost v0.1.0\ncc v1.0.0 (*)\n";
        let expected = ["cc is a C build", "mysql_async is a database driver", "tonic-prost is gRPC"];
        assert_eq!(heavy(tree), expected);
    }
}
