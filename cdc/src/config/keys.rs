//! Every key of a changefeed, with TiCDC's default. The three forms are all read into these structs.

use serde::{Deserialize, Serialize};
use tiderace_sink::SinkSettings;
use tiderace_sink::settings::Secret;

use super::GoDuration;
use super::event_filters::EventRuleConfig;
use super::scheduler::Scheduler;
use super::snapshot::InitialSnapshot;

pub(super) const DEFAULT_MEMORY_QUOTA: u64 = 1 << 30;

/// A choice among words is kept as text, so that a changefeed can be read whatever a later TiCDC has stored there.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Keys {
    pub(super) performance_mode: String,
    pub(super) memory_quota: u64,
    pub(super) case_sensitive: bool,
    pub(super) force_replicate: bool,
    pub(super) ignore_ineligible_table: bool,
    pub(super) bdr_mode: bool,
    pub(super) enable_sync_point: bool,
    pub(super) sync_point_interval: GoDuration,
    pub(super) sync_point_retention: GoDuration,
    pub(super) changefeed_error_stuck_duration: GoDuration,
    pub(super) enable_active_active: bool,
    pub(super) active_active_progress_interval: GoDuration,
    active_active_sync_stats_interval: GoDuration,
    pub(super) event_collector_batch_count: Option<i64>,
    pub(super) event_collector_batch_bytes: Option<i64>,
    check_gc_safe_point: bool,
    enable_table_monitor: bool,
    sql_mode: String,
    pub(super) filter: Filter,
    mounter: Mounter,
    pub(super) synced_status: SyncedStatus,
    pub(super) integrity: IntegrityLevels,
    pub(super) scheduler: Scheduler,
    pub(super) consistent: Consistent,
    #[serde(skip_serializing_if = "InitialSnapshot::is_default")]
    pub(super) initial_snapshot: InitialSnapshot,
    pub(super) sink: SinkSettings,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Filter {
    pub(super) rules: Vec<String>,
    pub(super) ignore_txn_start_ts: Vec<u64>,
    pub(super) event_filters: Vec<EventRuleConfig>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
struct Mounter {
    worker_num: i64,
}

/// In seconds.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct SyncedStatus {
    pub(super) synced_check_interval: i64,
    pub(super) checkpoint_interval: i64,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct IntegrityLevels {
    pub(super) integrity_check_level: String,
    pub(super) corruption_handle_level: String,
}

/// The redo log.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Consistent {
    pub(super) level: String,
    max_log_size: i64,
    flush_interval: i64,
    meta_flush_interval: i64,
    encoding_worker_num: i64,
    flush_worker_num: i64,
    storage: Option<Secret>,
    use_file_backend: bool,
    compression: String,
    flush_concurrency: Option<i64>,
    event_collector_batch_count: Option<i64>,
    memory_usage: MemoryUsage,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
struct MemoryUsage {
    memory_quota_percentage: u64,
}

impl Keys {
    /// Gives each setting one spelling, so that equal configs compare equal whichever form they came in.
    pub(super) fn settled(mut self) -> Self {
        if self.memory_quota == 0 {
            self.memory_quota = DEFAULT_MEMORY_QUOTA;
        }
        if !self.scheduler.enable_table_across_nodes {
            self.scheduler.repair();
        }
        for rule in self.sink.dispatchers.iter_mut().filter(|rule| rule.partition.is_none()) {
            rule.partition = rule.dispatcher.take();
        }
        fill_in_defaults(&mut self.sink);
        self
    }
}

/// The sinks assume the same. TiCDC takes a key that a stored config lacks for zero, and shows these in its replies.
fn fill_in_defaults(sink: &mut SinkSettings) {
    let (csv, large) = (&mut sink.csv, &mut sink.kafka_config.large_message_handle);
    if *large != Default::default() {
        large.large_message_handle_option.get_or_insert_with(|| "none".into());
        large.large_message_handle_compression.get_or_insert_with(|| "none".into());
    }
    for (key, default) in [
        (&mut sink.terminator, "\r\n"),
        (&mut sink.date_separator, "day"),
        (&mut csv.delimiter, ","),
        (&mut csv.quote, "\""),
        (&mut csv.null, "\\N"),
        (&mut csv.binary_encoding_method, "base64"),
    ] {
        key.get_or_insert_with(|| default.into());
    }
    for (key, default) in [
        (&mut sink.encoder_concurrency, 32),
        (&mut sink.advance_timeout_in_sec, 150),
        (&mut sink.send_bootstrap_interval_in_sec, 120),
        (&mut sink.send_bootstrap_in_msg_count, 10_000),
    ] {
        key.get_or_insert(default);
    }
    for (key, default) in [
        (&mut sink.enable_partition_separator, true),
        (&mut sink.only_output_updated_columns, false),
        (&mut sink.delete_only_output_handle_key_columns, false),
        (&mut sink.content_compatible, false),
        (&mut sink.debezium_disable_schema, false),
        (&mut sink.send_bootstrap_to_all_partition, true),
        (&mut sink.send_all_bootstrap_at_start, false),
        (&mut sink.open.output_old_value, true),
        (&mut sink.debezium.output_old_value, true),
        (&mut csv.include_commit_ts, false),
        (&mut csv.output_old_value, false),
        (&mut csv.output_handle_key, false),
        (&mut csv.output_field_header, false),
    ] {
        key.get_or_insert(default);
    }
}

impl Default for Keys {
    fn default() -> Self {
        Self {
            performance_mode: "throughput".into(),
            memory_quota: DEFAULT_MEMORY_QUOTA,
            case_sensitive: false,
            force_replicate: false,
            ignore_ineligible_table: false,
            bdr_mode: false,
            enable_sync_point: false,
            sync_point_interval: GoDuration::minutes(10),
            sync_point_retention: GoDuration::minutes(24 * 60),
            changefeed_error_stuck_duration: GoDuration::minutes(30),
            enable_active_active: false,
            active_active_progress_interval: GoDuration::minutes(30),
            active_active_sync_stats_interval: GoDuration::minutes(1),
            event_collector_batch_count: None,
            event_collector_batch_bytes: None,
            check_gc_safe_point: true,
            enable_table_monitor: false,
            sql_mode: String::new(),
            filter: Filter::default(),
            mounter: Mounter::default(),
            synced_status: SyncedStatus::default(),
            integrity: IntegrityLevels::default(),
            scheduler: Scheduler::default(),
            consistent: Consistent::default(),
            initial_snapshot: InitialSnapshot::default(),
            sink: SinkSettings::default(),
        }
    }
}

impl Default for Filter {
    fn default() -> Self {
        Self { rules: vec!["*.*".into()], ignore_txn_start_ts: Vec::new(), event_filters: Vec::new() }
    }
}

impl Default for Mounter {
    fn default() -> Self {
        Self { worker_num: 16 }
    }
}

impl Default for SyncedStatus {
    fn default() -> Self {
        Self { synced_check_interval: 300, checkpoint_interval: 15 }
    }
}

impl Default for IntegrityLevels {
    fn default() -> Self {
        Self { integrity_check_level: "none".into(), corruption_handle_level: "warn".into() }
    }
}

impl Default for Consistent {
    fn default() -> Self {
        Self {
            level: "none".into(),
            max_log_size: 64,
            flush_interval: 2000,
            meta_flush_interval: 200,
            encoding_worker_num: 16,
            flush_worker_num: 8,
            storage: None,
            use_file_backend: false,
            compression: String::new(),
            flush_concurrency: None,
            event_collector_batch_count: None,
            memory_usage: MemoryUsage::default(),
        }
    }
}

impl Default for MemoryUsage {
    fn default() -> Self {
        Self { memory_quota_percentage: 50 }
    }
}
