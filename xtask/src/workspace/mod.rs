//! The checkout, and cargo run inside it.

pub(crate) mod members;

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokio::process::Command;

/// Cargo's environment for a build that nobody will debug or edit.
pub(crate) const THROWAWAY_BUILD: [(&str, &str); 2] =
    [("CARGO_PROFILE_DEV_DEBUG", "false"), ("CARGO_INCREMENTAL", "0")];

/// The workspace around the current directory. It is looked up at run time, because a cached build
/// of this program may come from another checkout.
pub(crate) async fn root() -> Result<PathBuf> {
    let manifest = output(cargo().args(["locate-project", "--workspace", "--message-format=plain"])).await?;
    Ok(Path::new(manifest.trim_end()).parent().context("cargo found no workspace")?.to_owned())
}

pub(crate) fn cargo() -> Command {
    cargo_at(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// The cargo of any toolchain.
pub(crate) fn cargo_at(program: impl AsRef<OsStr>) -> Command {
    let mut cargo = Command::new(program);
    // `cargo run` sets these for us. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// Runs `command` to its end and returns its stdout. Its stderr is ours.
pub(crate) async fn output(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
    let output = child.with_context(|| format!("cannot run {program}"))?.wait_with_output().await?;
    ensure!(output.status.success(), "{program} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// The same for a command whose stdout is a report for people. It goes to our stderr, apart from our results.
pub(crate) async fn succeed(command: &mut Command) -> Result<()> {
    let program = command.as_std().get_program().display().to_string();
    let status = command.stdin(Stdio::null()).stdout(std::io::stderr()).kill_on_drop(true).status().await;
    let status = status.with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

/// Runs a `cargo build`, and returns the executables that it made.
pub(crate) async fn build(cargo: &mut Command) -> Result<Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct Message {
        executable: Option<PathBuf>,
    }

    let messages = output(cargo.arg("--message-format=json-render-diagnostics")).await?;
    Ok(messages.lines().filter_map(|line| serde_json::from_str::<Message>(line).ok()?.executable).collect())
}

/// The same, for a caller that needs any one of them.
pub(crate) async fn build_one(cargo: &mut Command) -> Result<PathBuf> {
    build(cargo).await?.pop().context("cargo built no executable")
}
