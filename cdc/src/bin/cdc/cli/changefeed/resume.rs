//! `resume`.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tiderace::Ts;

use super::confirm_lag;
use super::info::Info;
use super::tables::Tables;
use crate::cli::client::Client;
use crate::cli::flags::{Consent, Target, Upstream, given};
use crate::flags::Switch;
use crate::terminal::{AT_OWN_RISK, confirm, say};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    target: Target,
    /// Go on from this ts, or from `now`, instead of the checkpoint. Changes are then lost or repeated.
    #[arg(long, value_name = "TS")]
    overwrite_checkpoint_ts: Option<String>,
    #[command(flatten)]
    consent: Consent,
    /// List the tables, when the checkpoint is overwritten.
    #[arg(short, long, switch(false))]
    verbose: bool,
    #[command(flatten)]
    upstream: Upstream,
}

impl Args {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let id = &self.target.id;
        self.upstream.check(client).await?;
        let info = Info::get(client, id).await?;
        ensure!(
            ["stopped", "failed", "finished"].contains(&info.state.as_str()),
            "[CDC:ErrChangefeedUpdateRefused]changefeed update error: \
             can only resume changefeed when it is stopped, failed, or finished, but current state is {}",
            info.state
        );
        let now = client.now().await?;
        let overwrite = given(&self.overwrite_checkpoint_ts).map(|text| checkpoint(text, now)).transpose()?;
        match overwrite {
            _ if self.consent.no_confirm => {}
            None => confirm_lag(Ts(info.checkpoint_ts), now, "resume")?,
            Some(ts) => confirm(
                format_args!(
                    "You are overwriting the checkpoint of changefeed({id}) to {ts}, \
                     which may lead to data loss or data duplication.\n\
                     {AT_OWN_RISK}"
                ),
                "Abort changefeed resume.",
            )?,
        }

        let mut outcome = format!("Resume changefeed successfully! \nID: {id}");
        if let Some(ts) = overwrite {
            let config = info.config()?;
            let (tables, warning) = Tables::survey(client, &config, ts.0).await?;
            tables.warn(&config)?;
            outcome = format!("{outcome}\n{}", tables.summary(Some(&warning), self.verbose)?);
        }
        let request = self.upstream.with(json!({"overwrite_checkpoint_ts": overwrite.map_or(0, |ts| ts.0)}));
        client.post(&["changefeeds", id.as_str(), "resume"]).body(&request)?.done().await?;
        say(outcome)
    }
}

fn checkpoint(text: &str, now: Ts) -> Result<Ts> {
    if text.eq_ignore_ascii_case("now") {
        return Ok(now);
    }
    let ts = text.parse().ok().filter(|ts| *ts != 0).map(Ts).with_context(|| {
        format!("[CDC:ErrCliInvalidCheckpointTs]invalid overwrite-checkpoint-ts {text}, it must be `now` or a TSO")
    })?;
    ensure!(
        ts <= now,
        "[CDC:ErrCliCheckpointTsIsInFuture]the overwrite-checkpoint-ts {ts} must be smaller than current TSO {now}"
    );
    Ok(ts)
}
