//! A changefeed under given rules, taken through steps that include its failures and their repair.

use anyhow::{Context, Result, ensure};
use mysql_async::prelude::Queryable;

use crate::e2e::mysql::Server;
use crate::e2e::sql::destination::Replica;
use crate::e2e::sql::pipeline::{Pipeline, Setup};
use crate::e2e::sql::renaming::Name;
use crate::e2e::sql::servers::Servers;

pub(super) struct Scenario {
    pub(super) name: &'static str,
    /// The changefeed file.
    pub(super) settings: &'static str,
    /// Where those settings put an object.
    pub(super) renaming: fn(&Name) -> Option<Name>,
    pub(super) steps: &'static [Step],
}

pub(super) enum Step {
    /// Runs statements on the source, in a new session.
    Source(&'static str),
    Downstream(&'static str),
    /// The downstream has to equal the source under the renaming.
    Equal,
    CatchUp,
    /// A query downstream has to give this one value.
    Yields(&'static str, &'static str),
    /// `cdc` has to stop with all these words, and do so again when it is restarted.
    Refused(&'static [&'static str]),
    /// Starts `cdc` after a refusal, with this added to its settings.
    Resume(&'static str),
    /// Kills `cdc`, and starts it again from the checkpoint that it had at the previous [`Step::Hold`].
    Replay,
    /// Keeps `cdc` from saving its checkpoint.
    Hold,
    /// Waits until a query downstream gives a row.
    Await(&'static str),
    /// Puts a new changefeed with these settings in the place of the first.
    Create(&'static str),
}

impl Scenario {
    pub(super) async fn run(&self, servers: &mut Servers, setup: Setup<'_>) -> Result<()> {
        let mut replica = Replica::configured(self.settings, Box::new(self.renaming));
        let mut pipeline = Pipeline::start(servers, &mut replica, setup).await?;
        for (number, step) in (1..).zip(self.steps) {
            self.take(step, &mut pipeline, setup).await.with_context(|| format!("step {number}"))?;
        }
        pipeline.stop().await
    }

    async fn take(&self, step: &Step, pipeline: &mut Pipeline<'_, Replica>, setup: Setup<'_>) -> Result<()> {
        match *step {
            Step::Source(sql) => pipeline.servers.source.execute(sql).await?,
            Step::Downstream(sql) => pipeline.servers.downstream.execute(sql).await?,
            Step::Equal => ensure!(pipeline.verify().await? > 0, "no row was compared"),
            Step::CatchUp => drop(pipeline.catch_up().await?),
            Step::Yields(query, expected) => {
                let found = value(&pipeline.servers.downstream, query).await?;
                ensure!(found.as_deref() == Some(expected), "{query} gives {found:?}, not {expected}");
            }
            Step::Refused(words) => {
                pipeline.cdc.await_refusal(words).await?;
                pipeline.cdc.start()?;
                pipeline.cdc.await_refusal(words).await.context("after a restart")?;
            }
            Step::Resume(added) => {
                pipeline.cdc.configure(&format!("{}\n{added}", self.settings))?;
                pipeline.cdc.start()?;
            }
            Step::Hold => {
                pipeline.cdc.stop().await?;
                let usual = std::mem::replace(&mut pipeline.cdc.checkpoint_interval, "1h");
                pipeline.cdc.start()?;
                pipeline.cdc.checkpoint_interval = usual;
            }
            Step::Await(query) => {
                pipeline.wait(query, async |this| value(&this.servers.downstream, query).await).await?;
            }
            Step::Replay => {
                pipeline.cdc.kill()?;
                pipeline.cdc.start()?;
            }
            Step::Create(settings) => {
                pipeline.cdc.stop().await?;
                pipeline.cdc = pipeline.cdc.sibling(&setup.dir.join("second"), settings)?;
                pipeline.cdc.start()?;
            }
        }
        Ok(())
    }
}

async fn value(server: &Server, query: &str) -> Result<Option<String>> {
    Ok(server.connect().await?.query_first(query).await?)
}
