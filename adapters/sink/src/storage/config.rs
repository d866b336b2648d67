//! The storage sink's parameters.

use std::time::Duration;

use jiff::SignedDuration;
use tiderace_common::{Error, Result};
use url::Url;

use super::BucketConfig;
use super::expiry::{Expiry, Schedule};
use super::format::Format;
use super::layout::DataNames;
use crate::SinkSettings;
use crate::selection::Selectors;
use crate::uri::Params;

/// A checked storage URI with its settings.
#[derive(Clone)]
pub(crate) struct StorageConfig {
    /// `noop://` has none.
    pub(super) bucket: Option<BucketConfig>,
    pub(super) format: Format,
    pub(super) selectors: Selectors,
    pub(super) workers: usize,
    pub(super) flush_interval: Duration,
    pub(super) file_size: usize,
    pub(super) flush_concurrency: usize,
    pub(super) keeps_transactions_whole: bool,
    pub(super) has_id_paths: bool,
    pub(super) has_column_ids: bool,
    pub(super) separates_partitions: bool,
    /// The form of the date in a path, for `strftime`.
    pub(super) date_format: Option<&'static str>,
    pub(super) names: DataNames,
    pub(super) expiry: Option<Expiry>,
    pub(super) splits_updates: bool,
}

impl StorageConfig {
    pub(crate) fn parse(url: &Url, params: &mut Params, settings: &SinkSettings) -> Result<Self> {
        Self::read(url, params, settings).map_err(|error| error.or_code("ErrStorageSinkInvalidConfig"))
    }

    fn read(url: &Url, params: &mut Params, settings: &SinkSettings) -> Result<Self> {
        let storage = &settings.cloud_storage_config;
        let bucket = (url.scheme() != "noop").then(|| BucketConfig::read(url, params)).transpose()?;
        let format = Format::read(params, settings)?;

        let interval =
            params.read("flush-interval", storage.flush_interval.as_ref(), "a duration such as 5s", |it| {
                if it == "0" { Some(SignedDuration::ZERO) } else { it.parse().ok() }
            })?;
        let interval = interval.unwrap_or(SignedDuration::from_secs(5));
        let file_size =
            params.read("file-size", storage.file_size, "a number of bytes", |it| it.parse::<i64>().ok())?;
        params.count("spool-disk-quota", storage.spool_disk_quota, 1, usize::MAX)?;
        params.read("spool-base-dir", storage.spool_base_dir.as_ref(), "an absolute path", |path| {
            std::path::Path::new(path).is_absolute().then_some(())
        })?;
        let atomicity = Params::new(url).text("transaction-atomicity", settings.transaction_atomicity.as_ref());

        const DAY: &str = "%Y-%m-%d";
        let date_format = match settings.date_separator.as_deref().unwrap_or("day").to_lowercase().as_str() {
            "" | "none" => None,
            "year" => Some("%Y"),
            "month" => Some("%Y-%m"),
            "day" => Some(DAY),
            other => {
                return Err(Error::invalid(format_args!(
                    "sink.date-separator must be none, year, month or day, not {other:?}"
                )));
            }
        };
        let schedule = Schedule::parse(storage.file_cleanup_cron_spec.as_deref().unwrap_or("0 0 2 * * *"))?;
        let days = storage.file_expiration_days.filter(|&days| days > 0 && date_format == Some(DAY));

        // TiCDC takes its default in place of these when they are out of range.
        let digits = settings.file_index_digit.filter(|digits| (6..=20).contains(digits)).unwrap_or(20);
        let flush_concurrency = storage.flush_concurrency.filter(|parts| (1..=512).contains(parts)).unwrap_or(1);
        Ok(Self {
            bucket,
            selectors: Selectors::parse(settings)?,
            workers: params.count("worker-count", storage.worker_count, 1, 512)?.unwrap_or(16),
            flush_interval: interval
                .clamp(SignedDuration::from_millis(100), SignedDuration::from_mins(10))
                .unsigned_abs(),
            file_size: file_size.unwrap_or(64 << 20).clamp(1 << 10, 512 << 20) as usize,
            flush_concurrency: flush_concurrency as usize,
            keeps_transactions_whole: atomicity.as_deref() == Some("table"),
            has_id_paths: params.flag("use-table-id-as-path", storage.use_table_id_as_path)? == Some(true),
            has_column_ids: storage.output_column_id == Some(true),
            separates_partitions: settings.enable_partition_separator != Some(false),
            date_format,
            names: DataNames { digits: digits as usize, extension: format.extension() },
            expiry: days.map(|days| Expiry { days, schedule }),
            splits_updates: storage.output_raw_change_event != Some(true),
            format,
        })
    }
}
