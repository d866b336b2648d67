//! `skip`.

use anyhow::{Context, Result};
use serde_json::json;

use super::info::Info;
use crate::cli::client::Client;
use crate::cli::flags::{Consent, Target};
use crate::terminal::{AT_OWN_RISK, confirm, say};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    event: Event,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Event {
    /// The DDL that was committed at this ts.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..), value_name = "COMMIT_TS")]
    ddl: Option<u64>,
    /// The transaction that was committed at this ts.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..), value_name = "COMMIT_TS")]
    transaction: Option<u64>,
}

impl Args {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let id = &self.target.id;
        let event = self.event.ddl.map(|ts| ("ddl", "DDL", ts));
        let event = event.or(self.event.transaction.map(|ts| ("transaction", "transaction", ts)));
        let (kind, noun, commit_ts) = event.context("give --ddl or --transaction")?;
        let is_stopped = Info::get(client, id).await?.state == "stopped";
        if !self.consent.no_confirm {
            confirm(
                format_args!(
                    "Changefeed({id}) will never write the {noun} committed at {commit_ts}, \
                     so the downstream will differ from the upstream unless you mend it.\n\
                     {AT_OWN_RISK}"
                ),
                "Abort changefeed skip.",
            )?;
        }
        let call = client.post(&["changefeeds", id.as_str(), "skip"]);
        call.body(&json!({"kind": kind, "commit_ts": commit_ts}))?.done().await?;
        let next =
            if is_stopped { "The changefeed stays stopped until it is resumed." } else { "The changefeed goes on." };
        say(format_args!("Skip recorded successfully!\nID: {id}\nKind: {kind}\nCommitTs: {commit_ts}\n{next}"))
    }
}
