//! A changefeed file, statements on the source, and what the downstream has to show for them.

use anyhow::{Context, Result, ensure};
use mysql_async::prelude::Queryable;

use crate::e2e::sql::destination::Replica;
use crate::e2e::sql::pipeline::{Pipeline, Setup};
use crate::e2e::sql::runner::{Case, Outcome};
use crate::e2e::sql::servers::Servers;

pub(super) struct Scenario {
    pub name: &'static str,
    pub settings: &'static str,
    pub steps: &'static [Step],
}

/// Statements run in the database `d`, which is created first.
pub(super) enum Step {
    Source(&'static str),
    /// Runs downstream, once the changefeed has caught up.
    ByHand(&'static str),
    /// Once the changefeed has caught up, a query of one column gives these rows downstream, separated by spaces.
    Expect(&'static str, &'static str),
    Kill,
    /// Starts it again, with other settings if they are given.
    Start(Option<&'static str>),
    /// It ends by itself, with an error that has these words.
    Stops(&'static [&'static str]),
    /// A new changefeed with this key in a rule for `d.*` is refused, with an error that has these words.
    Refused(&'static str, &'static [&'static str]),
}

impl Case for &Scenario {
    // They are too few and too short.
    const MEETS_EVERY_FAULT: bool = false;

    fn name(&self) -> String {
        self.name.to_owned()
    }

    async fn run(&self, servers: &mut Servers, setup: Setup<'_>) -> Result<Outcome> {
        let mut replica = Replica::configured(self.settings, Box::new(|_| None));
        let setup = Setup { zone: Some("Asia/Shanghai"), ..setup };
        let mut pipeline = Pipeline::start(servers, &mut replica, setup).await?;
        let mut source = pipeline.servers.source.connect().await?;
        source.query_drop("CREATE DATABASE d; USE d").await?;
        for (number, step) in self.steps.iter().enumerate() {
            if matches!(step, Step::ByHand(_) | Step::Expect(..) | Step::Refused(..)) {
                pipeline.catch_up().await?;
            }
            let downstream = async || {
                let mut session = pipeline.servers.downstream.connect().await?;
                session.query_drop("USE d").await.map(|()| session).context("the downstream has no database d")
            };
            match *step {
                Step::Source(statements) => source.query_drop(statements).await.context(statements)?,
                Step::ByHand(statements) => downstream().await?.query_drop(statements).await.context(statements)?,
                Step::Expect(query, expected) => {
                    let found = downstream().await?.query::<String, _>(query).await.context(query)?.join(" ");
                    ensure!(found == expected, "{query} gives {found:?} instead of {expected:?}");
                }
                Step::Kill => pipeline.cdc.kill().map(drop)?,
                Step::Start(settings) => {
                    pipeline.cdc.configure(settings.unwrap_or(self.settings))?;
                    pipeline.cdc.start()?;
                }
                Step::Stops(words) => pipeline.cdc.await_refusal(words).await.map(drop)?,
                Step::Refused(key, words) => {
                    let settings = format!("[[filter.event-filters]]\nmatcher = ['d.*']\n{key}");
                    let mut cdc = pipeline.cdc.sibling(&setup.dir.join(format!("refused-{number}")), &settings)?;
                    cdc.start()?;
                    cdc.await_refusal(words).await.context(key)?;
                    ensure!(cdc.checkpoint().is_none(), "a changefeed with {key} was created");
                }
            }
        }
        pipeline.stop().await.map(|()| Outcome::Passed)
    }
}
