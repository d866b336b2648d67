//! When `cdc run` writes its files, under a `flush-interval` that no test could wait for.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use mysql_async::prelude::Queryable;

use crate::e2e::Args;
use crate::e2e::mysql::Mysql;
use crate::e2e::sql::destination::Destination;
use crate::e2e::sql::pipeline::{Pipeline, Setup};
use crate::e2e::sql::runner::{Case, Outcome, run_cases};
use crate::e2e::sql::servers::Servers;
use crate::report::Report;

/// Longer than the checkpoint of another sink may stand still without a warning.
const TRICKLE: Duration = Duration::from_secs(8);
const ROWS: u32 = 40;

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    run_cases("storage/scenarios", [Trickle], args, mysql, report).await
}

struct Trickle;

impl Case for Trickle {
    // It is one short case.
    const MEETS_EVERY_FAULT: bool = false;

    fn name(&self) -> String {
        "trickle_gathers_until_a_ddl_a_full_file_or_a_stop".to_owned()
    }

    async fn run(&self, servers: &mut Servers, setup: Setup<'_>) -> Result<Outcome> {
        let (out, mut session) = (setup.dir.join("out"), servers.source.connect().await?);
        let mut directory = Directory(out.clone());
        let mut pipeline = Pipeline::start(servers, &mut directory, setup).await?;
        session.query_drop("CREATE DATABASE d").await?;
        session.query_drop("CREATE TABLE d.t (id INT PRIMARY KEY, v LONGTEXT)").await?;
        for id in 0..ROWS {
            session.query_drop(format!("INSERT INTO d.t VALUES ({id}, '')")).await?;
            pipeline.pause(TRICKLE / ROWS).await?;
        }
        ensure!(lines(&out)?.is_empty(), "rows did not wait");
        session.query_drop("ALTER TABLE d.t ADD w INT").await?;
        pipeline.catch_up().await?;
        ensure!(lines(&out)? == [ROWS], "before the DDL the files have {:?} rows", lines(&out)?);

        session.query_drop("INSERT INTO d.t VALUES (-1, REPEAT('x', 1100000), 1)").await?;
        pipeline.catch_up().await?;
        session.query_drop("INSERT INTO d.t VALUES (-2, '', 1)").await?;
        let end = pipeline.servers.binlog_end().await?;
        pipeline.follow_to(&end).await?;
        pipeline.pause(TRICKLE / 2).await?;
        let log = pipeline.cdc.log()?;
        ensure!(!log.contains("stalled"), "the wait is taken for a stall:\n{log}");
        pipeline.stop().await?;
        ensure!(lines(&out)? == [ROWS, 1, 1], "after the stop the files have {:?} rows", lines(&out)?);
        Ok(Outcome::Passed)
    }
}

struct Directory(PathBuf);

impl Destination for Directory {
    fn sink_uris(&self, _: &Servers, _: &Setup<'_>) -> Vec<String> {
        vec![format!("file://{}?protocol=csv&flush-interval=10m&file-size=1000000", self.0.display())]
    }

    async fn verify(&mut self, _: &Servers) -> Result<usize> {
        Ok(lines(&self.0)?.iter().sum::<u32>() as usize)
    }
}

/// The number of lines of each data file under `path`, in the order of their keys.
fn lines(path: &Path) -> Result<Vec<u32>> {
    if path.is_dir() {
        let mut children = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        children.sort();
        return Ok(children.iter().map(|child| lines(child)).collect::<Result<Vec<_>>>()?.concat());
    }
    let is_data = path.extension().is_some_and(|extension| extension == "csv");
    Ok(if is_data { vec![fs::read_to_string(path)?.lines().count().try_into()?] } else { Vec::new() })
}
