//! Flags that several of `cdc cli`'s commands take.

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::IgnoredAny;
use tiderace_common::ChangefeedId;

use super::client::Client;
use crate::flags::Switch;

/// Scripts pass an unset variable as an empty value, which means that the flag was not given.
pub(super) fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

#[derive(clap::Args)]
pub(super) struct Keyspace {
    /// Only `default` is supported.
    #[arg(short, long, value_parser = default_keyspace, value_name = "NAME")]
    keyspace: Option<()>,
}

fn default_keyspace(name: &str) -> Result<(), &'static str> {
    if ["", "default"].contains(&name) { Ok(()) } else { Err("keyspaces other than `default` are not supported") }
}

#[derive(clap::Args)]
pub(super) struct Target {
    /// The changefeed.
    #[arg(short = 'c', long = "changefeed-id", value_name = "ID")]
    pub id: ChangefeedId,
    #[command(flatten)]
    keyspace: Keyspace,
}

#[derive(clap::Args)]
pub(super) struct Consent {
    /// Take yes for the answer to every question.
    #[arg(long, switch(false))]
    pub no_confirm: bool,
}

/// Another way to name the upstream, as part of a request.
#[derive(clap::Args, Serialize)]
pub(super) struct Upstream {
    #[arg(long = "upstream-pd", hide = true, value_delimiter = ',')]
    #[serde(skip_serializing_if = "is_blank")]
    pd_addrs: Vec<String>,
    #[arg(long = "upstream-ca", hide = true, requires = "pd_addrs")]
    #[serde(skip_serializing_if = "Option::is_none")]
    ca_path: Option<String>,
    #[arg(long = "upstream-cert", hide = true, requires = "pd_addrs")]
    #[serde(skip_serializing_if = "Option::is_none")]
    cert_path: Option<String>,
    #[arg(long = "upstream-key", hide = true, requires = "pd_addrs")]
    #[serde(skip_serializing_if = "Option::is_none")]
    key_path: Option<String>,
}

fn is_blank(addresses: &[String]) -> bool {
    addresses.iter().all(String::is_empty)
}

impl Upstream {
    /// Has the server say, before any question is put, whether this is the cluster that it replicates.
    pub(super) async fn check(&self, client: &Client) -> Result<()> {
        if !is_blank(&self.pd_addrs) {
            client.post(&["tso"]).body(self)?.reply::<IgnoredAny>().await.context("--upstream-pd")?;
        }
        Ok(())
    }

    /// The fields of the object `request`, and these beside them.
    pub(super) fn with(&self, request: serde_json::Value) -> impl Serialize {
        #[derive(Serialize)]
        struct Both<'a> {
            #[serde(flatten)]
            upstream: &'a Upstream,
            #[serde(flatten)]
            request: serde_json::Value,
        }
        Both { upstream: self, request }
    }
}
