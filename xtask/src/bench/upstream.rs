//! A testbed that follows a MySQL, and runs of `cdc run` from it up to a target ts.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::talker::Talker;
use super::{Bench, WAIT_LIMIT};
use crate::e2e::mysql::{BinlogPosition, Server};
use crate::e2e::process::Process;
use crate::e2e::sql::testbed::{follow_arguments, serve_command};

pub(super) struct Upstream {
    cdc: PathBuf,
    pd_url: String,
    testbed: Talker,
    _shadow: Server,
}

impl Upstream {
    /// `flags` are the testbed's. `dir` receives its output.
    pub(super) async fn start(
        bench: &Bench,
        source: &Server,
        shadow: Server,
        flags: &[&str],
        dir: &Path,
    ) -> Result<Self> {
        let mut command = serve_command(&bench.binaries.testbed, "100ms");
        command.args(follow_arguments(source, &shadow)).args(flags);
        let mut testbed = Talker::spawn("testbed", command, dir)?;
        let pd_url = testbed.hear("ready").await?;
        Ok(Self { cdc: bench.binaries.cdc.clone(), pd_url, testbed, _shadow: shadow })
    }

    /// Waits until the testbed has all of the binlog. Returns its end, and a ts that covers it.
    pub(super) async fn follow(&mut self, source: &Server) -> Result<(BinlogPosition, u64)> {
        let end = source.binlog_end().await?;
        let ts = self.testbed.hear(&format!("followed {} {} ", end.file, end.offset)).await?.parse()?;
        Ok((end, ts))
    }

    /// Has a `cdc run` in the empty `dir` go from one ts to the other and exit. Returns the path of its log.
    pub(super) async fn replicate(
        &self,
        sink_uri: &str,
        [start_ts, target_ts]: [u64; 2],
        flags: &[&str],
        dir: &Path,
    ) -> Result<PathBuf> {
        let mut command = Command::new(&self.cdc);
        command.args(["run", "--tz=UTC", "--pd", &self.pd_url, "--sink-uri", sink_uri]).args(flags);
        command.args([format!("--start-ts={start_ts}"), format!("--target-ts={target_ts}")]);
        command.args(["--checkpoint-interval=50ms", "--data-dir"]).arg(dir.join("data"));
        let log = dir.join("cdc.log");
        Process::spawn("cdc", &mut command, &log)?.succeed_within(WAIT_LIMIT).await.map(|()| log)
    }
}
