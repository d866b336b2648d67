//! `cdc cli changefeed`.

mod create;
mod diff;
mod info;
mod inspect;
mod remove;
mod resume;
mod settings;
mod skip;
mod snapshot;
mod spans;
mod tables;
mod update;
mod why;

use std::time::Duration;

use anyhow::Result;
use tiderace::Ts;

use super::client::Client;
use super::flags::Target;
use crate::terminal::confirm;

const LARGE_LAG: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Create a changefeed.
    Create(create::Args),
    /// List the changefeeds.
    List(inspect::List),
    /// Show a changefeed's settings and progress.
    Query(inspect::Query),
    /// Stop a changefeed, and keep its checkpoint.
    Pause(Target),
    /// Start a stopped, failed or finished changefeed.
    Resume(resume::Args),
    /// Change a stopped or failed changefeed.
    Update(update::Args),
    /// Remove a changefeed.
    Remove(remove::Args),
    /// Show a changefeed's lag at intervals.
    Statistics(inspect::Statistics),
    /// Say what holds a changefeed's checkpoint, and what to do about it.
    Why(why::Args),
    /// Leave out one DDL or transaction that a changefeed cannot get past.
    Skip(skip::Args),
    /// Follow a changefeed's snapshot, or copy one of its tables again.
    Snapshot(snapshot::Args),
    /// Move a table to another node.
    MoveTable(spans::MoveTable),
    /// Move all spans of a split table to one node.
    MoveSplitTable(spans::Move),
    /// Split a table into spans by its number of regions.
    SplitTableByRegionCount(spans::Table),
    /// Merge spans of a split table.
    MergeTable(spans::Table),
}

impl Command {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Create(args) => args.run(client).await,
            Self::List(args) => args.run(client).await,
            Self::Query(args) => args.run(client).await,
            Self::Pause(Target { id, .. }) => client.post(&["changefeeds", id.as_str(), "pause"]).done().await,
            Self::Resume(args) => args.run(client).await,
            Self::Update(args) => args.run(client).await,
            Self::Remove(args) => remove::run(client, args).await,
            Self::Statistics(args) => args.run(client).await,
            Self::Why(args) => args.run(client).await,
            Self::Skip(args) => args.run(client).await,
            Self::Snapshot(args) => args.run(client).await,
            Self::MoveTable(args) => spans::report(args.call(client)).await,
            Self::MoveSplitTable(args) => spans::report(args.call(client, "move_split_table")).await,
            Self::SplitTableByRegionCount(args) => {
                spans::report(args.call(client, "split_table_by_region_count")).await
            }
            Self::MergeTable(args) => spans::report(args.call(client, "merge_table")).await,
        }
    }
}

/// Asks before `command` starts a changefeed more than a day behind.
fn confirm_lag(from: Ts, now: Ts, command: &str) -> Result<()> {
    let lag = now.since(from);
    if lag <= LARGE_LAG {
        return Ok(());
    }
    let (hours, minutes, seconds) = (lag.as_secs() / 3600, lag.as_secs() / 60 % 60, lag.as_secs() % 60);
    confirm(
        format_args!(
            "Replicate lag ({hours}h{minutes}m{seconds}s) is larger than 1 days, \
             so catching up may take long; confirm to continue at your own risk [Y/N]"
        ),
        format_args!("Abort changefeed {command}."),
    )
}
