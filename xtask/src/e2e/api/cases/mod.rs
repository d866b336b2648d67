//! The cases, by topic.

mod commands;
mod creation;
mod gc;
mod life_cycle;
mod logs;
mod metadata;
mod nodes;
mod overview;
mod security;
mod snapshots;
mod spans;
mod trouble;

use anyhow::Result;
use futures::future::LocalBoxFuture;

use super::Suite;
use crate::e2e::cases::cases;

const BLACKHOLE: &str = "blackhole://";

pub(super) type Case = for<'a> fn(&'a Suite<'a>) -> LocalBoxFuture<'a, Result<()>>;

/// Those that have to wait longest come first.
pub(super) const CASES: &[(&str, Case)] = cases!["api/":
    life_cycle::synced_once_the_upstream_is_quiet,
    life_cycle::syncpoints_on_mysql_have_no_secondary_ts,
    trouble::lost_downstream_is_a_warning_until_a_retry_succeeds,
    trouble::stuck_changefeed_reads_warning_and_says_why,
    gc::checkpoint_older_than_gc_ttl_fails,
    life_cycle::pause_update_resume_remove_and_create_again,
    snapshots::tables_are_copied_and_one_is_copied_again,
    snapshots::initial_snapshot_is_only_for_a_new_changefeed,
    life_cycle::first_version_of_the_api,
    life_cycle::target_ts_finishes_it,
    life_cycle::overwritten_checkpoint_skips_or_repeats_rows,
    commands::cli_takes_a_changefeed_through_its_life,
    commands::cli_asks_about_tables_without_a_key,
    commands::cli_refuses_by_name,
    commands::cli_finds_the_cluster_through_pd,
    commands::cli_unsafe_commands,
    creation::creation_checks,
    creation::features_that_are_missing_are_refused_by_name,
    creation::tables_are_told_apart_by_eligibility,
    creation::secrets_in_refused_and_accepted_requests_stay_hidden,
    creation::requests_have_a_size_limit,
    trouble::fatal_error_fails_it_at_once,
    trouble::rejected_ddl_can_be_skipped,
    trouble::rejected_transaction_can_be_skipped,
    nodes::every_node_describes_the_cluster,
    nodes::resign_and_drain_as_tiup_does,
    overview::every_node_shows_the_work_of_all,
    spans::table_is_moved_split_and_merged,
    metadata::etcd_holds_what_other_tools_read,
    metadata::changefeeds_left_by_ticdc_carry_on_or_fail_by_name,
    metadata::node_refuses_to_start_beside_ticdc,
    gc::service_safe_points_follow_the_changefeeds,
    security::tls_with_allowed_common_names,
    security::users_log_in_to_the_upstream,
    logs::log_level_and_redaction,
];
