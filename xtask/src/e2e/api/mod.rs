//! The `api` suite: `cdc server` as operators and their tools use it, through the HTTP API and `cdc cli`.
//!
//! Every reply is held to the OpenAPI document that the server publishes, and nothing may show a secret.

mod cases;
mod check;
mod client;
mod openapi;
mod program;
mod site;

use std::fs;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result};
use futures::stream::{self, StreamExt};
use mysql_async::prelude::Queryable;
use tokio::sync::OnceCell;

use self::cases::{CASES, Case};
use self::check::{SECRET, keeps_secrets};
use self::openapi::Contract;
use self::site::Site;
use super::Args;
use super::binaries::Binaries;
use super::cases::{Sampling, cdc_logs, check_no_panic, limited, new_dir, select, with_logs};
use super::mysql::{Mysql, Options, Server};
use crate::report::Report;

/// The cases spend most of their time waiting, but some start clusters of their own.
const AT_ONCE: usize = 10;

/// What the cases share.
struct Suite<'a> {
    binaries: Binaries,
    mysql: &'a Mysql,
    downstream: Server,
    contract: Rc<Contract>,
    shared: OnceCell<Result<Site, String>>,
    dir: &'a Path,
}

impl Suite<'_> {
    /// Two nodes, for the cases that keep to changefeeds and databases of their own.
    async fn shared(&self) -> Result<&Site> {
        let start = async || {
            let mut site = Site::new(self, "shared", None).await?;
            site.add_node(&["--log-level", "debug"], "").await?;
            site.add_node(&["--log-level", "debug"], "").await?;
            anyhow::Ok(site)
        };
        let site = self.shared.get_or_init(async || start().await.map_err(|error| format!("{error:#}"))).await;
        site.as_ref().map_err(|error| anyhow::anyhow!("the shared cluster has not started: {error}"))
    }

    /// The downstream, for a user whose password is the secret.
    fn sink_uri(&self) -> String {
        format!("mysql://cdc:{SECRET}@127.0.0.1:{}/", self.downstream.port())
    }

    /// Runs statements downstream.
    async fn sql(&self, statements: &str) -> Result<()> {
        self.downstream.execute(statements).await
    }

    /// The first value that a query gives downstream. It is empty if there is none.
    async fn value(&self, query: &str) -> Result<String> {
        let value: Option<Option<String>> = self.downstream.connect().await?.query_first(query).await?;
        Ok(value.flatten().unwrap_or_default())
    }

    /// The ids in `database.t` downstream, in order and separated by commas.
    async fn ids(&self, database: &str) -> Result<String> {
        self.value(&format!("SELECT GROUP_CONCAT(id ORDER BY id) FROM {database}.t")).await
    }
}

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    let sampled = select(CASES.iter().copied(), Sampling::Spread, args, report);
    if sampled.is_empty() {
        return Ok(());
    }
    let mut dir = new_dir()?;
    let (binaries, downstream) = (args.binaries().await?, mysql.start("downstream", Options::default()).await?);
    let suite =
        Suite { binaries, mysql, downstream, contract: Rc::default(), shared: OnceCell::new(), dir: dir.path() };
    suite.sql(&format!("CREATE USER cdc IDENTIFIED BY '{SECRET}'; GRANT ALL ON *.* TO cdc")).await?;

    let run = async |(name, case): (&'static str, Case)| {
        let started = Instant::now();
        (name, limited(case(&suite)).await.map(|()| started.elapsed()))
    };
    let (is_whole, mut has_failed) = (sampled.len() == CASES.len(), false);
    let mut running = stream::iter(sampled).map(run).buffer_unordered(AT_ONCE);
    let mut fail = |report: &mut Report, name: &str, error: anyhow::Error| {
        has_failed = true;
        report.fail(name, with_logs(&error, suite.dir));
    };
    while let Some((name, outcome)) = running.next().await {
        match outcome {
            Ok(elapsed) => report.pass(format_args!("{name} ({elapsed:.1?})")),
            Err(error) => fail(report, name, error),
        }
    }
    match check_logs(suite.dir) {
        Ok(()) => report.pass("api/no_log_holds_a_secret_or_a_panic"),
        Err(error) => fail(report, "api/no_log_holds_a_secret_or_a_panic", error),
    }
    if is_whole {
        report.record("api/every_documented_operation_has_succeeded", suite.contract.check_coverage());
    }
    drop(running);
    drop(suite);
    dir.disable_cleanup(has_failed);
    Ok(())
}

fn check_logs(dir: &Path) -> Result<()> {
    check_no_panic(dir)?;
    let mut read = 0;
    for file in cdc_logs(dir)? {
        let log = String::from_utf8_lossy(&fs::read(&file)?).into_owned();
        log.lines().try_for_each(keeps_secrets).with_context(|| file.display().to_string())?;
        read += log.len();
    }
    anyhow::ensure!(read > 0, "no node has logged anything");
    Ok(())
}
