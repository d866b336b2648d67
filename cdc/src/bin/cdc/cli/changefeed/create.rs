//! `create`.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use serde_json::value::RawValue;
use tiderace::{ChangefeedConfig, Ts};
use tiderace_common::ChangefeedId;

use super::info::Info;
use super::settings::Settings;
use super::tables::Tables;
use super::{confirm_lag, snapshot};
use crate::cli::client::Client;
use crate::cli::flags::{Keyspace, given};
use crate::flags::Switch;
use crate::snapshot::InitialSnapshot;
use crate::terminal::{notice, say};

const NOT_CREATED: &str = "No changefeed is created because you don't want to ignore some tables.";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Its name. One is made up if this is left out.
    #[arg(short, long, value_name = "ID")]
    changefeed_id: Option<String>,
    #[command(flatten)]
    keyspace: Keyspace,
    /// Replicate what is committed after this ts; 0 is now.
    #[arg(long, default_value_t = 0, value_name = "TS")]
    start_ts: u64,
    #[command(flatten)]
    initial_snapshot: InitialSnapshot,
    /// Show the initial snapshot's progress until it is complete.
    #[arg(long, switch(false))]
    wait: bool,
    #[command(flatten)]
    settings: Settings,
    /// Has no effect: a start ts behind GC is always refused.
    #[arg(long, switch(false))]
    disable_gc_check: bool,
    #[arg(long, hide = true, default_value = "SYSTEM")]
    tz: String,
}

impl Args {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let Settings { consent, upstream, .. } = &self.settings;
        self.check_retired_flags()?;
        let id = given(&self.changefeed_id).map(str::parse::<ChangefeedId>).transpose()?;
        let sink_uri = given(&self.settings.sink_uri).context("[CDC:ErrSinkURIInvalid]give --sink-uri")?;
        let mut config = self.settings.laid_over(&ChangefeedConfig::default())?;
        self.initial_snapshot.apply(&mut config);
        ensure!(!self.wait || config.has_initial_snapshot(), "--wait needs --initial-snapshot");
        upstream.check(client).await?;

        // The tables that are shown are those of the very ts that it starts at.
        let now = client.now().await?;
        let start_ts = if self.start_ts == 0 { now } else { Ts(self.start_ts) };
        if !consent.no_confirm {
            confirm_lag(start_ts, now, "create")?;
        }
        let mut request = json!({"sink_uri": sink_uri, "start_ts": start_ts.0, "replica_config": config.to_api()});
        let tables: Tables = client.post(&["verify_table"]).body(&upstream.with(request.clone()))?.reply().await?;
        if tables.agree_to_ignore(&request["replica_config"], consent.no_confirm, NOT_CREATED)? {
            config.set_ignore_ineligible_table(true);
        }

        request["changefeed_id"] = id.as_ref().map_or("", ChangefeedId::as_str).into();
        request["target_ts"] = self.settings.target_ts.unwrap_or(0).into();
        request["replica_config"] = config.to_api();
        let info: Box<RawValue> = client.post(&["changefeeds"]).body(&upstream.with(request))?.reply().await?;
        let id = serde_json::from_str::<Info>(info.get())?.id;
        let tables = tables.summary(None, self.settings.verbose)?;
        say(format_args!("Create changefeed successfully!\nID: {id}\nInfo: {info}\n{tables}"))?;
        if self.wait { snapshot::follow(client, &id).await } else { Ok(()) }
    }

    fn check_retired_flags(&self) -> Result<()> {
        if self.tz != "SYSTEM" {
            say("[WARN] --tz is deprecated in changefeed settings.")?;
        }
        if self.disable_gc_check {
            notice("Notice: --disable-gc-check has no effect");
        }
        ensure!(given(&self.settings.sort_dir).is_none(), "--sort-dir is invalid: use `cdc server --data-dir`");
        Ok(())
    }
}
