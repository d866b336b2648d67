//! The `kafka` suite: source MySQL -> `testbed serve --follow` -> `cdc run` -> Apache Kafka -> a reader -> MySQL.

pub(crate) mod broker;
mod cases;
pub(crate) mod client;
mod protocols;
mod registry;
mod scenarios;
mod topics;

use anyhow::Result;

use super::Args;
use super::mysql::Mysql;
use crate::report::Report;

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    if args.wants_scenarios() && !args.kills && args.protocol.is_empty() {
        scenarios::run(args, report).await?;
    }
    cases::run(args, mysql, report).await
}
