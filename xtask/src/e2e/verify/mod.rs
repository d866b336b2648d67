//! The `verify` suite: `cdc verify` against planted differences, and against a changefeed under load.
//!
//! Repairs are applied by the `mysql` client, and then judged by the `sql` suite's own comparison.

mod cases;
mod keys;
mod memory;
mod moving;
mod planted;
mod reads;
mod rig;
mod settings;

use std::path::PathBuf;

use anyhow::Result;

use super::Args;
use super::mysql::Mysql;
use super::sql::pipeline::Setup;
use super::sql::runner::{Case, Outcome, case_files, case_name, run_cases};
use super::sql::servers::Servers;
use crate::report::Report;

const SCENARIOS: [(&str, Scenario); 8] = [
    ("every_type", Scenario::EveryType),
    ("every_key", Scenario::EveryKey),
    ("definitions_and_routing", Scenario::Definitions),
    ("filters", Scenario::Filters),
    ("errors", Scenario::Errors),
    ("in_flight", Scenario::InFlight),
    ("stopped_changefeed", Scenario::Stopped),
    ("under_load", Scenario::UnderLoad),
];
/// Left out of a sample.
const LONG_SCENARIOS: [(&str, Scenario); 3] =
    [("far_behind", Scenario::FarBehind), ("large", Scenario::Large), ("memory", Scenario::Memory)];

#[derive(Clone, Copy)]
enum Scenario {
    EveryType,
    EveryKey,
    Large,
    Memory,
    Definitions,
    Filters,
    Errors,
    InFlight,
    Stopped,
    UnderLoad,
    FarBehind,
}

enum Subject {
    Scenario(&'static str, Scenario),
    File(PathBuf),
}

struct VerifyCase {
    subject: Subject,
    client: PathBuf,
}

impl Case for VerifyCase {
    // These leave the testbed running, so its faults are not counted.
    const MEETS_EVERY_FAULT: bool = false;

    fn name(&self) -> String {
        match &self.subject {
            Subject::Scenario(name, _) => (*name).to_owned(),
            Subject::File(file) => format!("sql/{}", case_name(file)),
        }
    }

    async fn run(&self, servers: &mut Servers, setup: Setup<'_>) -> Result<Outcome> {
        let stage = rig::Stage { servers, setup, client: &self.client };
        match &self.subject {
            Subject::File(file) => cases::run(stage, file).await,
            Subject::Scenario(_, Scenario::EveryType) => planted::every_type(stage).await,
            Subject::Scenario(_, Scenario::EveryKey) => keys::every_key(stage).await,
            Subject::Scenario(_, Scenario::Large) => planted::large(stage).await,
            Subject::Scenario(_, Scenario::Memory) => memory::stays_bounded(stage).await,
            Subject::Scenario(_, Scenario::Definitions) => settings::definitions(stage).await,
            Subject::Scenario(_, Scenario::Filters) => settings::filters(stage).await,
            Subject::Scenario(_, Scenario::Errors) => settings::errors(stage).await,
            Subject::Scenario(_, Scenario::InFlight) => moving::in_flight(stage).await,
            Subject::Scenario(_, Scenario::Stopped) => moving::stopped(stage).await,
            Subject::Scenario(_, Scenario::UnderLoad) => moving::under_load(stage).await,
            Subject::Scenario(_, Scenario::FarBehind) => moving::far_behind(stage).await,
        }
        .map(|()| Outcome::Passed)
    }
}

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    let long = LONG_SCENARIOS.into_iter().filter(|_| args.sample.is_none());
    let scenarios = SCENARIOS.into_iter().chain(long).filter(|_| args.cases.is_none());
    let files = if args.sample.is_none() || args.cases.is_some() { case_files(args).await? } else { Vec::new() };
    let subjects = scenarios.map(|(name, it)| Subject::Scenario(name, it)).chain(files.into_iter().map(Subject::File));
    let cases = subjects.map(|subject| VerifyCase { subject, client: mysql.program("mysql") });
    run_cases("verify", cases, args, mysql, report).await
}
