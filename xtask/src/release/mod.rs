//! Checks that the crates are fit for others to depend on.

pub(crate) mod crates;
pub(crate) mod outside;
pub(crate) mod semver;
mod workshop;

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::e2e::process::stdout_of;
use crate::workspace;
use crate::workspace::members::TIDERACE;

const RUN_LIMIT: Duration = Duration::from_secs(180);

/// What `tiderace` does without unless a feature asks for it, and the crates and features that bring it.
const OPTIONAL: [(&str, &[&str]); 3] = [
    ("Kafka", &["kafka", "rdkafka"]),
    ("MySQL", &["mysql", "mysql_async", "mysql_common"]),
    ("the testbed", &["tiderace-testbed"]),
];

/// An example checks its own result, and prints what happened.
async fn run_example(command: &mut Command) -> Result<()> {
    let printed = stdout_of("the example", command, RUN_LIMIT).await?;
    ensure!(!printed.trim().is_empty(), "it printed nothing");
    Ok(())
}

/// Fails if a `cargo tree` has an optional part below `tiderace`.
async fn expect_nothing_optional(cargo_tree: &mut tokio::process::Command) -> Result<()> {
    cargo_tree.args(["--package", TIDERACE, "--locked", "--edges=normal,build", "--prefix=none", "--format={p} {f}"]);
    let tree = workspace::output(cargo_tree).await?;
    let found = optional_parts(&tree);
    ensure!(found.is_empty(), "it builds {}", found.join(" and "));
    Ok(())
}

/// Each line of `tree` has a crate and its features. The Kafka client is our own, so only a feature shows it.
fn optional_parts(tree: &str) -> Vec<&'static str> {
    let is_in_tree = |words: &[&str]| tree.split([' ', ',', '\n']).any(|word| words.contains(&word));
    OPTIONAL.iter().filter(|(_, words)| is_in_tree(words)).map(|(part, _)| *part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_optional_part_shows_as_a_crate_or_as_a_feature() {
        assert!(optional_parts("tiderace v0.1.0 (/kafka/cdc) \ntiderace-sink v0.1.0 (/mysql) stdout").is_empty());
        assert_eq!(optional_parts("tiderace-sink v0.1.0 (/sink) kafka,storage\n"), ["Kafka"]);
        assert_eq!(optional_parts("mysql_async v0.37.0 \ntiderace-testbed v0.1.0 "), ["MySQL", "the testbed"]);
    }
}
