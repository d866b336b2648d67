//! The `sql` suite: source MySQL -> `testbed serve --follow` -> `cdc run` -> a second MySQL.
//!
//! MySQL is the judge: whatever ran on the source, the downstream must end up equal to it. Other suites run the same
//! scripts into a [`destination::Destination`] of their own.

pub(super) mod case;
pub(super) mod contents;
pub(super) mod destination;
mod kills;
pub(super) mod pipeline;
mod planted;
pub(super) mod renaming;
pub(super) mod runner;
mod script;
pub(super) mod servers;
mod strikes;
mod tally;
pub(crate) mod testbed;

use std::path::PathBuf;

use anyhow::Result;

use self::destination::Replica;
use self::pipeline::Setup;
use self::runner::{Case, Outcome, case_files, case_name, run_cases};
use self::servers::Servers;
use super::Args;
use super::mysql::Mysql;
use crate::report::Report;

enum SqlCase {
    File(PathBuf),
    PlantedDifferences,
    SysbenchWithKills,
}

impl Case for SqlCase {
    fn name(&self) -> String {
        match self {
            Self::File(file) => case_name(file),
            Self::PlantedDifferences => "planted_differences".to_owned(),
            Self::SysbenchWithKills => "sysbench_with_kills".to_owned(),
        }
    }

    async fn run(&self, servers: &mut Servers, setup: Setup<'_>) -> Result<Outcome> {
        match self {
            Self::File(file) => case::run_file(file, servers, &mut Replica::default(), setup).await,
            Self::PlantedDifferences => planted::run(servers).await.map(|()| Outcome::Passed),
            Self::SysbenchWithKills => kills::run(servers, setup).await.map(|()| Outcome::Passed),
        }
    }
}

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    let mut cases: Vec<_> = case_files(args).await?.into_iter().map(SqlCase::File).collect();
    if args.wants_scenarios() {
        cases.insert(0, SqlCase::PlantedDifferences);
        cases.push(SqlCase::SysbenchWithKills);
    }
    run_cases("sql", cases, args, mysql, report).await
}
