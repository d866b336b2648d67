//! `update`.

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tiderace::ChangefeedConfig;

use super::diff::{Version, changes};
use super::info::Info;
use super::settings::Settings;
use super::tables::Tables;
use crate::cli::client::Client;
use crate::cli::flags::{Target, given};
use crate::terminal::{confirm, notice, say};

const NOT_UPDATED: &str = "No update to changefeed.";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    settings: Settings,
}

impl Args {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let (id, Settings { consent, upstream, .. }) = (&self.target.id, &self.settings);
        if given(&self.settings.sort_dir).is_some() {
            notice("Notice: --sort-dir has no effect");
        }
        upstream.check(client).await?;
        let info = Info::get(client, id).await?;
        let stored = info.config()?;
        let is_unreadable = stored.is_null();
        if is_unreadable {
            ensure!(
                given(&self.settings.config).is_some(),
                "[CDC:ErrChangefeedUpdateRefused]the stored config cannot be read: give a whole one with --config"
            );
            notice("Notice: the stored config cannot be read, so the file replaces it; the diff is from the defaults");
        }
        let old = ChangefeedConfig::from_api(&stored)?;
        let mut new = self.settings.laid_over(&old)?;
        let sink_uri = given(&self.settings.sink_uri);
        // To the server, 0 means no change.
        let target_ts = self.settings.target_ts.filter(|ts| *ts != 0).unwrap_or(info.target_ts);

        let before = version(&info.sink_uri, info.target_ts, &old);
        let changes = changes(&before, &version(sink_uri.unwrap_or(&info.sink_uri), target_ts, &new));
        if changes.is_empty() && !is_unreadable {
            return say("changefeed config is the same with the old one, do nothing");
        }
        say(format_args!("Diff of changefeed config:\n{}", changes.join("\n")))?;
        if !consent.no_confirm {
            confirm("Could you agree to apply changes above to changefeed [Y/N]", NOT_UPDATED)?;
        }
        let config = new.to_api();
        let (tables, warning) = Tables::survey(client, &config, info.checkpoint_ts).await?;
        if tables.agree_to_ignore(&config, consent.no_confirm, NOT_UPDATED)? {
            new.set_ignore_ineligible_table(true);
        }

        // The server shows secrets masked. It keeps those that come back so, and its URI if none is sent.
        let sink_uri = sink_uri.filter(|uri| *uri != info.sink_uri).unwrap_or_default();
        let request =
            upstream.with(json!({"sink_uri": sink_uri, "target_ts": target_ts, "replica_config": new.to_api()}));
        let call = client.call(Method::PUT, &["changefeeds", id.as_str()]);
        let info: Box<RawValue> = call.body(&request)?.reply().await?;
        let tables = tables.summary(Some(&warning), self.settings.verbose)?;
        say(format_args!("Update changefeed config successfully! \nID: {id}\nInfo: {info}\n{tables}"))
    }
}

fn version(sink_uri: &str, target_ts: u64, config: &ChangefeedConfig) -> Version {
    let document = |uri: &str, config: Value| json!({"sink_uri": uri, "target_ts": target_ts, "config": config});
    Version {
        real: document(sink_uri, config.to_api()),
        masked: document(&tiderace_sink::mask_uri(sink_uri), config.masked().to_api()),
    }
}
