//! The `filters` suite: expressions against MySQL's answers, and changefeeds with event filters.

mod changefeeds;
mod collations;
mod differential;
mod fixed;
mod grammar;
mod scenario;
mod start_ts;
mod table;

use anyhow::Result;

use super::Args;
use super::cases::{Attempt, limited};
use super::mysql::Mysql;
use super::sql::runner::run_cases;
use crate::report::Report;

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    differential::run(args, mysql, report).await?;
    if args.selects(start_ts::NAME) {
        let (binaries, attempt) = (args.binaries().await?, Attempt::begin()?);
        let outcome = limited(start_ts::run(mysql, &binaries, attempt.dir())).await;
        attempt.record(report, start_ts::NAME, outcome);
    }
    run_cases("filters", changefeeds::ALL, args, mysql, report).await
}
