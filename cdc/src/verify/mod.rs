//! Compares a MySQL or TiDB downstream with the upstream, while both change.
//!
//! `compare` reads each side in ranges of its own order, and sorts digests of the rows by key, so those orders do not
//! matter. A key on which they disagree is only a *suspect*. `settle` then follows its upstream versions on the change
//! feed and reads it again downstream: it is cleared as soon as the downstream shows any of them, however fast it
//! changes. What is left once the downstream has stopped moving differs.

mod allowance;
mod compare;
mod differences;
mod feed;
mod finding;
mod interim;
mod output;
mod ranges;
mod settle;
mod sorter;
mod suspects;
mod upstream;
mod verifier;
mod watch;

use std::path::PathBuf;
use std::time::Duration;

use jiff::tz::TimeZone;
use tiderace_common::{Error, Result, Tls};
use tiderace_tikv::TikvCluster;

pub use self::finding::{Finding, FindingKind, Summary, Verdict};
use self::output::Output;
use self::upstream::Upstream;
use self::verifier::Verifier;
use crate::ChangefeedConfig;

const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// For the transactions that are open while rows are checked again.
const PREWRITE_MEMORY: usize = 32 << 20;

/// What [`verify`] compares. It has no `Debug`, since the URI can hold a password.
#[derive(Clone)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// PD's client URLs.
    pub pd_urls: Vec<String>,
    /// TLS to PD and TiKV.
    pub tls: Option<Tls>,
    /// The changefeed's `mysql://` or `tidb://` URI.
    pub sink_uri: String,
    /// The changefeed's settings, for their filters and routing.
    pub config: ChangefeedConfig,
    /// The zone in which filter expressions see TIMESTAMP values.
    pub time_zone: TimeZone,
    /// How long the downstream has to stand still on what differs before that is reported. At most 24 hours.
    pub wait: Duration,
    /// How long a downstream that keeps catching up is waited for. At most 24 hours.
    pub max_wait: Duration,
    /// Receives the SQL that would repair the differences.
    pub repair_sql: Option<PathBuf>,
    /// The most rows in one key range. 0 counts as 1. A downstream table without a usable key is read in one piece.
    pub range_rows: usize,
    /// Holds what does not fit in memory, in files that have no name.
    pub temp_dir: PathBuf,
}

impl VerifyOptions {
    /// The defaults of `cdc verify`.
    pub fn new(pd_urls: impl IntoIterator<Item = impl Into<String>>, sink_uri: impl Into<String>) -> Self {
        Self {
            pd_urls: pd_urls.into_iter().map(Into::into).collect(),
            tls: None,
            sink_uri: sink_uri.into(),
            config: ChangefeedConfig::default(),
            time_zone: TimeZone::system(),
            wait: Duration::from_secs(15),
            max_wait: Duration::from_secs(120),
            repair_sql: None,
            range_rows: 50_000,
            temp_dir: std::env::temp_dir(),
        }
    }

    /// Sets [`tls`](Self::tls).
    #[must_use]
    pub fn with_tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Sets [`config`](Self::config).
    #[must_use]
    pub fn with_config(self, config: ChangefeedConfig) -> Self {
        Self { config, ..self }
    }

    /// Sets [`time_zone`](Self::time_zone).
    #[must_use]
    pub fn with_time_zone(self, time_zone: TimeZone) -> Self {
        Self { time_zone, ..self }
    }

    /// Sets [`wait`](Self::wait).
    #[must_use]
    pub fn with_wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Sets [`max_wait`](Self::max_wait).
    #[must_use]
    pub fn with_max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait, ..self }
    }

    /// Sets [`repair_sql`](Self::repair_sql).
    #[must_use]
    pub fn with_repair_sql(self, repair_sql: impl Into<PathBuf>) -> Self {
        Self { repair_sql: Some(repair_sql.into()), ..self }
    }

    /// Sets [`range_rows`](Self::range_rows).
    #[must_use]
    pub fn with_range_rows(self, range_rows: usize) -> Self {
        Self { range_rows, ..self }
    }

    /// Sets [`temp_dir`](Self::temp_dir).
    #[must_use]
    pub fn with_temp_dir(self, temp_dir: impl Into<PathBuf>) -> Self {
        Self { temp_dir: temp_dir.into(), ..self }
    }
}

/// Compares every table that the settings replicate, and passes `report` each finding as it is made.
///
/// It only reads the downstream. It holds the upstream's GC meanwhile, and lets go before it returns. To end it early
/// complete `stop`, which gives an error; dropping the call leaves entries in PD until they expire.
pub async fn verify(
    options: VerifyOptions,
    stop: impl Future<Output = ()>,
    mut report: impl FnMut(&Finding) -> std::io::Result<()> + Send,
) -> Result<Summary> {
    if options.wait.max(options.max_wait) > LONGEST_WAIT {
        return Err(Error::invalid("a wait must be at most 24h"));
    }
    let resolved = options.config.resolve("verify".parse()?, &options.sink_uri, &options.time_zone, usize::MAX)?;
    resolved.sink.check_read_back()?;
    let mut output = Output::new(&mut report, options.repair_sql.as_deref())?;
    let clients = tiderace_tikv::Options::new(&options.pd_urls)
        .with_tls(options.tls.clone())
        .with_memory(tiderace_common::MemoryBudget::new(PREWRITE_MEMORY))
        .with_spill_dir(&options.temp_dir);
    let cluster = TikvCluster::connect(clients).await?;
    let mut context = resolved.sink_context("default");
    context.upstream_id = Some(cluster.id());
    let downstream = resolved.sink.read_back(&context).await?.with_range_rows(options.range_rows);

    let outcome = async {
        let upstream = Upstream::open(cluster, options.range_rows).await?;
        let mut verifier = Verifier::new(&options, &resolved.changefeed, &upstream, &downstream, &mut output);
        let outcome = tokio::select! {
            outcome = verifier.run() => outcome,
            error = upstream.keep_holding() => Err(error),
            () = stop => Err(Error::unavailable("stopped before everything was compared")),
        };
        upstream.close().await;
        outcome
    };
    let outcome = outcome.await;
    downstream.close().await;
    outcome.and(output.finish())
}
