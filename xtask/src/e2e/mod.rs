//! Suites that run the product against real servers on loopback.

mod install;
mod mysql;
mod process;

use anyhow::Result;
use clap::ValueEnum;

use self::mysql::Mysql;
use crate::report::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Suite {
    /// Replicate SQL from one MySQL through the testbed and `cdc run` to another.
    Sql,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The suite to run [default: all]
    suite: Option<Suite>,
    /// Run only the cases whose name contains this.
    #[arg(long, value_name = "SUBSTRING")]
    only: Option<String>,
}

impl Args {
    /// Whether `--only` lets the case called `name` run.
    pub(crate) fn selects(&self, name: &str) -> bool {
        self.only.as_ref().is_none_or(|only| name.contains(only))
    }
}

pub(crate) async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let mysql = Mysql::prepare().await?;
    for &suite in Suite::value_variants() {
        if args.suite.is_some_and(|chosen| chosen != suite) {
            continue;
        }
        match suite {
            Suite::Sql => {
                let options = mysql::Options { binlog: true, tls: true, flags: Vec::new() };
                let mut server = mysql.start("source", options).await?;
                report.record("restart", server.restart().await);
            }
        }
    }
    Ok(())
}
