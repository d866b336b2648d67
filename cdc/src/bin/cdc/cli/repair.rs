//! `cdc cli unsafe`.

use anyhow::{Result, ensure};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tiderace::Ts;
use tiderace_common::ChangefeedId;

use super::Cluster;
use super::flags::{Keyspace, Upstream};
use crate::flags::Switch;
use crate::terminal::{AT_OWN_RISK, ask, say};

/// A younger lock is likely to be a live transaction's.
const LOCK_AGE_MS: u64 = 60_000;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
    /// Take yes for the answer to every question.
    #[arg(long, global = true, switch(false))]
    no_confirm: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the cluster's keys in etcd, with secrets masked.
    ShowMetadata,
    /// Delete every changefeed and all else that the cluster keeps in PD. Needs --pd.
    Reset {
        /// The --cluster-id of its servers.
        #[arg(long, default_value = "default", value_parser = cluster_id, value_name = "ID")]
        cluster_id: String,
    },
    /// Stop holding the upstream's GC back. A running cluster takes hold again while a changefeed needs it.
    DeleteServiceGcSafepoint {
        #[command(flatten)]
        keyspace: Keyspace,
        #[command(flatten)]
        upstream: Upstream,
    },
    /// Resolve the locks that dead transactions have left in a region.
    ResolveLock {
        /// The region.
        #[arg(long, value_name = "ID")]
        region: u64,
        /// Only locks from before this ts; 0 is a minute ago.
        #[arg(long, default_value_t = 0)]
        ts: u64,
        #[command(flatten)]
        keyspace: Keyspace,
        #[command(flatten)]
        upstream: Upstream,
    },
    /// Check that the databases can be listed as of the GC safe point. Needs --pd.
    VerifyGcSafepoint {
        #[command(flatten)]
        keyspace: Keyspace,
        /// Has no effect: the lowest service safe point is always what is read.
        #[arg(long, switch(false))]
        legacy_safepoint: bool,
    },
}

/// It becomes part of the prefix that is deleted. The rule is the one for a changefeed's id.
fn cluster_id(text: &str) -> Result<String, &'static str> {
    let id = text.parse::<ChangefeedId>().map_err(|_| "it must be letters and digits, in groups joined by `-`")?;
    Ok(id.to_string())
}

impl Args {
    pub(super) async fn run(self, cluster: Cluster) -> Result<()> {
        let confirm = || {
            ensure!(self.no_confirm || ask(AT_OWN_RISK)?, "abort meta command");
            Ok(())
        };
        match self.command {
            Command::ShowMetadata => show_metadata(cluster).await,
            Command::Reset { cluster_id } => {
                confirm()?;
                cluster.pd().await?.reset(&cluster_id).await?;
                say("reset and all metadata truncated in PD!")
            }
            Command::DeleteServiceGcSafepoint { upstream, .. } => {
                confirm()?;
                let client = cluster.server().await?;
                upstream.check(&client).await?;
                client.call(Method::DELETE, &["unsafe", "service_gc_safepoint"]).body(&upstream)?.done().await?;
                say("CDC service GC safepoint truncated in PD!")
            }
            Command::ResolveLock { region, mut ts, upstream, .. } => {
                let client = cluster.server().await?;
                upstream.check(&client).await?;
                if ts == 0 {
                    ts = Ts::from_parts(client.now().await?.physical_ms().saturating_sub(LOCK_AGE_MS), 0).0;
                }
                let request = upstream.with(json!({"region_id": region, "ts": ts}));
                client.post(&["unsafe", "resolve_lock"]).body(&request)?.done().await
            }
            Command::VerifyGcSafepoint { .. } => verify_safe_point(cluster).await,
        }
    }
}

async fn show_metadata(cluster: Cluster) -> Result<()> {
    #[derive(Deserialize)]
    struct Entry {
        key: String,
        #[serde(default)]
        value: String,
    }

    let entries: Vec<Entry> = cluster.server().await?.get(&["unsafe", "metadata"]).reply().await?;
    entries.iter().try_for_each(|Entry { key, value }| say(format_args!("Key: {key}, Value: {value}")))?;
    say(format_args!("Show {} KVs", entries.len()))
}

async fn verify_safe_point(cluster: Cluster) -> Result<()> {
    let pd = cluster.pd().await?;
    let ts = pd.safe_point().await?;
    ensure!(ts != Ts::ZERO, "[CDC:ErrGetServiceSafepointFailed]the safe point is zero: GC has not run yet");
    say(format_args!(
        "WARNING: this verification holds no service safepoint, so GC may pass snapshot {ts} meanwhile."
    ))?;
    let databases = pd.count_databases(ts).await?;
    say(format_args!("GC safepoint and ListDatabases verified, snapshot-ts: {ts}, databases: {databases}"))
}
