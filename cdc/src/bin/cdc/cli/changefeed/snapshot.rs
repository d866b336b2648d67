//! `snapshot`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;
use serde::Deserialize;
use serde_json::json;
use tiderace_common::schema::TableName;

use crate::cli::client::{Client, is_missing};
use crate::cli::flags::{Consent, Target};
use crate::flags::Switch;
use crate::snapshot::{LOG_EVERY, Standing};
use crate::terminal::{AT_OWN_RISK, confirm, notice, plain, say};

/// That is how often a snapshot's progress is saved.
const POLL: Duration = Duration::from_secs(1);
/// A copy can take hours, and should outlast a server's restart.
const MOST_FAILED_POLLS: u32 = 60;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    target: Target,
    /// The upstream's schema of the table to copy again.
    #[arg(long, requires = "table", value_name = "NAME")]
    schema: Option<String>,
    /// The table to copy again. Without it, the snapshot that is under way is followed.
    #[arg(long, requires = "schema", value_name = "NAME")]
    table: Option<String>,
    /// Show the table's progress until it is copied.
    #[arg(long, switch(false))]
    wait: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Deserialize)]
struct Shown {
    state: String,
    ts: u64,
    table: Option<String>,
    #[serde(flatten)]
    standing: Standing,
}

#[derive(Deserialize)]
struct Why {
    state: String,
    kind: String,
    cause: String,
}

impl Args {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let id = self.target.id.as_str();
        let Some((schema, table)) = self.schema.zip(self.table) else { return follow(client, id).await };
        let name = TableName::new(&*schema, &*table);
        if !self.consent.no_confirm {
            confirm(
                format_args!(
                    "Changefeed({id}) will empty {name} in the downstream, and copy its rows again.\n\
                     {AT_OWN_RISK}"
                ),
                "Abort changefeed snapshot.",
            )?;
        }
        client.post(&["changefeeds", id, "snapshot"]).body(&json!({"schema": schema, "table": table}))?.done().await?;
        say(format_args!("Snapshot requested successfully!\nID: {id}\nTable: {name}"))?;
        if self.wait { follow(client, id).await } else { Ok(()) }
    }
}

/// Shows the changefeed's snapshot until it is complete, and fails if the changefeed stops first.
pub(super) async fn follow(client: &Client, id: &str) -> Result<()> {
    let (line, mut polls, mut failures) = (ProgressBar::no_length(), 0_u32, 0);
    loop {
        let (why, Shown { state, ts, table, standing }) = match poll(client, id).await {
            Err(error) if polls > 0 && failures < MOST_FAILED_POLLS && !is_missing(&error) => {
                if failures == 0 {
                    line.suspend(|| {
                        notice(format_args!("Notice: asking again after: {}", plain(&format!("{error:#}"))))
                    });
                }
                failures += 1;
                tokio::time::sleep(POLL).await;
                continue;
            }
            polled => polled?,
        };
        failures = 0;
        ensure!(state != "none", "changefeed {id} has no snapshot; to copy a table, give --schema and --table");
        if state == "done" {
            line.finish_and_clear();
            if let Some(table) = table.filter(|_| standing.tables_total == 0) {
                bail!("{} was not copied: by then the changefeed had no table of that name", plain(&table));
            }
            return say(format_args!("The snapshot at {ts} is complete: {standing}"));
        }
        let cause = plain(&why.cause);
        if !["normal", "warning"].contains(&&*why.state) {
            line.finish_and_clear();
            bail!("the snapshot stands at {standing}, and the changefeed is {}: {cause}", why.state);
        }
        let trouble = (!["snapshot", "none"].contains(&&*why.kind)).then_some(&*cause);
        standing.draw(&line, id, trouble);
        if line.is_hidden() && polls.is_multiple_of(LOG_EVERY) {
            notice(format!("Copying the snapshot: {standing}  {}", trouble.unwrap_or_default()).trim_end());
        }
        polls = polls.wrapping_add(1);
        tokio::time::sleep(POLL).await;
    }
}

async fn poll(client: &Client, id: &str) -> Result<(Why, Shown)> {
    // In this order, a changefeed that finishes in between is not taken for one that has stopped short.
    let why = client.get(&["changefeeds", id, "why"]).reply().await?;
    Ok((why, client.get(&["changefeeds", id, "snapshot"]).reply().await?))
}
