//! `remove`.

use anyhow::{Result, ensure};
use reqwest::Method;
use tiderace_common::ChangefeedId;

use super::info::Info;
use crate::cli::client::{Client, is_missing};
use crate::cli::flags::given;
use crate::terminal::say;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The changefeed.
    #[arg(short = 'c', long = "changefeed-id", value_name = "ID")]
    id: ChangefeedId,
    /// Another than `default` only for a changefeed that TiCDC left there.
    #[arg(short, long, value_name = "NAME")]
    keyspace: Option<String>,
}

pub(super) async fn run(client: &Client, Args { id, keyspace }: Args) -> Result<()> {
    match remove(client, &id, given(&keyspace).filter(|keyspace| *keyspace != "default")).await {
        Ok(Some(Info { checkpoint_ts, sink_uri, .. })) => say(format_args!(
            "Changefeed remove successfully.\nID: {id}\nCheckpointTs: {checkpoint_ts}\nSinkURI: {sink_uri}"
        )),
        Ok(None) => say(format_args!("Changefeed not found.\nID: {id}")),
        Err(error) => {
            let said = say(format_args!("Changefeed remove failed.\nID: {id}\nError: {error:#}"));
            said.and(Err(error))
        }
    }
}

/// Returns what it was.
async fn remove(client: &Client, id: &ChangefeedId, keyspace: Option<&str>) -> Result<Option<Info>> {
    let call = |method| {
        let call = client.call(method, &["changefeeds", id.as_str()]);
        keyspace.into_iter().fold(call, |call, keyspace| call.query("keyspace", keyspace))
    };
    let find = async || match call(Method::GET).reply::<Info>().await {
        // Where the keyspace has none of that name, the server answers for the default one.
        Ok(info) => Ok(Some(info).filter(|info| keyspace.is_none_or(|keyspace| info.keyspace == keyspace))),
        Err(error) if is_missing(&error) => Ok(None),
        Err(error) => Err(error),
    };
    let Some(info) = find().await? else { return Ok(None) };
    call(Method::DELETE).done().await?;
    ensure!(find().await?.is_none(), "[CDC:ErrChangeFeedDeletionUnfinished]changefeed exists after deletion, {id}");
    Ok(Some(info))
}
