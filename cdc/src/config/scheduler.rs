//! The `[scheduler]` table.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tiderace_common::Result;
use tiderace_maintainer::Splitting;
use tiderace_maintainer::unstable::Balancing;

use super::GoDuration;
use super::rules::require;

/// In bytes per second. Less would split tables for every ripple.
const MIN_WRITE_THRESHOLD: i64 = 10 << 20;
/// In seconds.
const MAX_WINDOW: i64 = 3600;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Scheduler {
    pub(super) enable_table_across_nodes: bool,
    region_threshold: i64,
    region_count_per_span: i64,
    region_count_refresh_interval: GoDuration,
    write_key_threshold: i64,
    scheduling_task_count_per_node: i64,
    enable_splittable_check: bool,
    force_split: bool,
    balance_score_threshold: i64,
    min_traffic_percentage: f64,
    max_traffic_percentage: f64,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self {
            enable_table_across_nodes: false,
            region_threshold: 10_000,
            region_count_per_span: 100,
            region_count_refresh_interval: GoDuration::minutes(5),
            write_key_threshold: 0,
            scheduling_task_count_per_node: 20,
            enable_splittable_check: false,
            force_split: false,
            balance_score_threshold: 20,
            min_traffic_percentage: 0.8,
            max_traffic_percentage: 1.25,
        }
    }
}

impl Scheduler {
    pub(super) fn check(&self) -> Result<()> {
        self.clone().repair().map_or(Ok(()), |rule| require(false, format_args!("scheduler.{rule}")))
    }

    /// Resets each key that is out of range, as TiCDC does for a stored config. Returns the first rule that was broken.
    pub(super) fn repair(&mut self) -> Option<String> {
        let (default, mut broken) = (Self::default(), Vec::new());
        for (name, key, default, least) in [
            ("region-threshold", &mut self.region_threshold, default.region_threshold, 0),
            ("region-count-per-span", &mut self.region_count_per_span, default.region_count_per_span, 1),
            ("write-key-threshold", &mut self.write_key_threshold, default.write_key_threshold, 0),
            ("balance-score-threshold", &mut self.balance_score_threshold, default.balance_score_threshold, 1),
            (
                "scheduling-task-count-per-node",
                &mut self.scheduling_task_count_per_node,
                default.scheduling_task_count_per_node,
                0,
            ),
        ] {
            if *key < least {
                *key = default;
                broken.push(format!("{name} must be at least {least}"));
            }
        }
        if self.region_count_refresh_interval.0.is_zero() {
            self.region_count_refresh_interval = default.region_count_refresh_interval;
            broken.push("region-count-refresh-interval must be above 0".into());
        }
        if self.min_traffic_percentage <= 0.0 || self.min_traffic_percentage >= 1.0 {
            self.min_traffic_percentage = default.min_traffic_percentage;
            broken.push("min-traffic-percentage must be between 0 and 1".into());
        }
        if self.max_traffic_percentage <= 1.0 {
            self.max_traffic_percentage = default.max_traffic_percentage;
            broken.push("max-traffic-percentage must be above 1".into());
        }
        broken.into_iter().next()
    }

    /// With the values that take effect.
    pub(super) fn adjusted(&self, is_mysql: bool) -> Self {
        let mut adjusted = self.clone();
        if self.enable_table_across_nodes {
            if self.write_key_threshold > 0 {
                adjusted.write_key_threshold = self.write_key_threshold.max(MIN_WRITE_THRESHOLD);
            }
            if self.region_threshold > 0 {
                adjusted.region_count_per_span = self.region_count_per_span.min(self.region_threshold);
            }
            // Here the check does not depend on this key. It does for a TiCDC that takes the changefeed back.
            adjusted.enable_splittable_check = !self.force_split && (is_mysql || self.enable_splittable_check);
        }
        adjusted
    }

    pub(super) fn splitting(&self) -> Option<Splitting> {
        let count = |number: i64| usize::try_from(number).unwrap_or(usize::MAX);
        let mut splitting = Splitting::default();
        splitting.region_threshold = count(self.region_threshold);
        splitting.regions_per_span = count(self.region_count_per_span);
        splitting.refresh_interval = self.region_count_refresh_interval.0;
        splitting.write_threshold = self.write_key_threshold.unsigned_abs();
        splitting.is_forced = self.force_split;
        self.enable_table_across_nodes.then_some(splitting)
    }

    pub(super) fn balancing(&self) -> Balancing {
        let mut balancing = Balancing::default();
        balancing.window = Duration::from_secs(self.balance_score_threshold.min(MAX_WINDOW).unsigned_abs());
        (balancing.min_share, balancing.max_share) = (self.min_traffic_percentage, self.max_traffic_percentage);
        balancing
    }
}
