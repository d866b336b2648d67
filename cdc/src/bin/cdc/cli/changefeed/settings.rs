//! The flags that `create` and `update` share.

use std::path::Path;

use anyhow::Result;
use tiderace::ChangefeedConfig;

use crate::cli::flags::{Consent, Upstream, given};
use crate::flags::Switch;
use crate::snapshot::SnapshotFlags;
use crate::terminal::notice;

#[derive(clap::Args)]
pub(super) struct Settings {
    /// Where to write: mysql://, tidb://, kafka://, s3://, gcs://, azure://, file:// or blackhole://.
    #[arg(long, value_name = "URI")]
    pub sink_uri: Option<String>,
    /// A changefeed file in TiCDC's format.
    #[arg(long, value_name = "FILE")]
    pub config: Option<String>,
    /// Finish once everything up to this ts is written.
    #[arg(long, value_name = "TS")]
    pub target_ts: Option<u64>,
    /// The schema registry, for Avro.
    #[arg(long, value_name = "URL")]
    schema_registry: Option<String>,
    #[command(flatten)]
    snapshot: SnapshotFlags,
    #[command(flatten)]
    pub consent: Consent,
    /// List the tables.
    #[arg(short, long, switch(false))]
    pub verbose: bool,
    #[arg(long, hide = true)]
    sort_engine: Option<String>,
    #[arg(long, hide = true)]
    pub sort_dir: Option<String>,
    #[command(flatten)]
    pub upstream: Upstream,
}

impl Settings {
    /// `base` with the file and the flags laid over it.
    pub(super) fn laid_over(&self, base: &ChangefeedConfig) -> Result<ChangefeedConfig> {
        let mut config = match given(&self.config) {
            Some(path) => base.overlay_file(Path::new(path))?,
            None => base.clone(),
        };
        if let Some(url) = given(&self.schema_registry) {
            config.set_schema_registry(url);
        }
        self.snapshot.apply(&mut config);
        let known = base.notices();
        for new in config.notices().iter().filter(|notice| !known.contains(notice)) {
            notice(format_args!("Notice: {new}"));
        }
        if given(&self.sort_engine).is_some() {
            notice("Notice: --sort-engine has no effect");
        }
        Ok(config)
    }
}
