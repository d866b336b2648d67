//! `list`, `query` and `statistics`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tiderace::Ts;
use tokio::time::MissedTickBehavior;

use super::info::Info;
use crate::cli::client::{Client, is_missing};
use crate::cli::flags::{Keyspace, Target};
use crate::flags::Switch;
use crate::terminal::{notice, say_json};

#[derive(clap::Args)]
pub(in crate::cli) struct List {
    /// Include those that are finished.
    #[arg(short, long, switch(false))]
    all: bool,
    #[command(flatten)]
    keyspace: Keyspace,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Query {
    #[command(flatten)]
    target: Target,
    /// Show only the state, the checkpoint and the error.
    #[arg(short, long, switch(false))]
    simple: bool,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Statistics {
    #[command(flatten)]
    target: Target,
    /// The time between two readings.
    #[arg(short = 'I', long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(value_name = "SECONDS")]
    interval: u32,
}

/// An item of the API's list.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Item {
    upstream_id: u64,
    id: String,
    keyspace: String,
    state: String,
    checkpoint_tso: u64,
    checkpoint_time: String,
    error: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct Listed {
    id: String,
    keyspace: String,
    summary: Summary,
}

#[derive(Serialize)]
struct Summary {
    state: String,
    tso: u64,
    checkpoint: String,
    error: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct Detail {
    upstream_id: u64,
    id: String,
    keyspace: String,
    sink_uri: String,
    config: Box<RawValue>,
    create_time: String,
    start_ts: u64,
    resolved_ts: u64,
    target_ts: u64,
    checkpoint_tso: u64,
    checkpoint_time: String,
    state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Box<RawValue>>,
    creator_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_status: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    skips: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct Gaps {
    sink_gap: String,
    replication_gap: String,
}

async fn items(client: &Client) -> Result<Vec<Item>> {
    client.get(&["changefeeds"]).query("state", "all").items().await
}

impl List {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let is_shown = |item: &Item| self.all || !["finished", "removed"].contains(&item.state.as_str());
        let listed = items(client).await?.into_iter().filter(is_shown).map(|item| {
            let Item { id, keyspace, state, checkpoint_tso: tso, checkpoint_time: checkpoint, error, .. } = item;
            Listed { id, keyspace, summary: Summary { state, tso, checkpoint, error } }
        });
        say_json(&listed.collect::<Vec<_>>())
    }
}

impl Query {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let id = &self.target.id;
        if self.simple {
            return match items(client).await?.iter().find(|item| item.id == id.as_str()) {
                Some(item) => say_json(item),
                None => bail!("[CDC:ErrChangeFeedNotExists]changefeed not exists, {id}"),
            };
        }
        let info = Info::get(client, id).await?;
        say_json(&Detail {
            upstream_id: info.upstream_id,
            id: info.id,
            keyspace: info.keyspace,
            sink_uri: info.sink_uri,
            config: info.config,
            create_time: wall_clock(&info.create_time).context("the server's create_time is malformed")?,
            start_ts: info.start_ts,
            resolved_ts: info.resolved_ts,
            target_ts: info.target_ts,
            checkpoint_tso: info.checkpoint_ts,
            checkpoint_time: info.checkpoint_time,
            state: info.state,
            error: info.error,
            creator_version: info.creator_version,
            task_status: info.task_status,
            skips: info.skips,
        })
    }
}

/// An RFC 3339 time as the server's clock showed it, like the other times.
fn wall_clock(time: &str) -> Result<String> {
    let pieces = jiff::fmt::temporal::Pieces::parse(time)?;
    Ok(pieces.date().to_datetime(pieces.time().unwrap_or_default()).strftime("%Y-%m-%d %H:%M:%S%.3f").to_string())
}

impl Statistics {
    /// Outlasts a server's restart, but not the changefeed.
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let mut ticks = tokio::time::interval(Duration::from_secs(self.interval.into()));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            match self.gaps(client).await {
                Ok(gaps) => say_json(&gaps)?,
                Err(error) if is_missing(&error) => return Err(error),
                Err(error) => notice(format_args!("Warning: {error:#}")),
            }
        }
    }

    async fn gaps(&self, client: &Client) -> Result<Gaps> {
        let info = Info::get(client, &self.target.id).await?;
        let gap = |to: Ts| format!("{}ms", to.since(Ts(info.checkpoint_ts)).as_millis());
        Ok(Gaps { sink_gap: gap(Ts(info.resolved_ts)), replication_gap: gap(client.now().await?) })
    }
}
