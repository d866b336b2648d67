//! Drives the MySQL sink as a library, against a real MySQL and a scripted TiDB.

mod connection;
mod contract;
mod ddl;
mod fence;
mod ledger;
mod proxy;
mod recovery;
mod rig;
mod rows;
mod scripted;
mod snapshot;
mod tidb;
mod values;

use std::time::Duration;

use anyhow::Result;

use self::rig::Rig;
use super::Args;
use super::cases::limited_to;
use super::mysql::{Mysql, Options};
use crate::report::Report;

const CASE_LIMIT: Duration = Duration::from_secs(180);
/// Small, so that ordinary cases meet it.
const MAX_PACKET: usize = 1 << 16;

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    let flags = vec![format!("--max-allowed-packet={MAX_PACKET}")];
    let server = mysql.start("sink", Options { tls: true, flags, ..Options::default() }).await?;
    macro_rules! cases {
        ($($module:ident::$case:ident),* $(,)?) => {$(
            let name = concat!("sink/", stringify!($module), "/", stringify!($case));
            if args.selects(name) {
                let case = async { $module::$case(&mut Rig::new(&server).await?).await };
                report.record(name, limited_to(CASE_LIMIT, case).await);
            }
        )*};
    }
    cases![
        contract::every_clause_that_applies_is_kept,
        values::every_type_is_written_and_found_exactly,
        values::json_number_changes_only_its_type,
        values::row_larger_than_a_packet,
        rows::keys_that_only_the_server_can_compare,
        rows::safe_mode,
        rows::deadlock,
        rows::rejected_transaction_is_named,
        connection::tls,
        connection::refusals,
        connection::lost_requests_and_commits,
        ddl::ledger_and_syncpoints,
        ddl::upstream_times_and_syntax,
        ddl::refused_and_tolerated,
        ddl::long_statement_runs_once_and_alone,
        recovery::interrupted_statement_takes_effect_once,
        recovery::running_statement_is_waited_out,
        recovery::rows_change_places_while_another_table_is_altered,
        recovery::table_without_a_file_of_its_own_is_swapped_once,
        recovery::unknown_outcome_stops,
        ledger::clearing_spares_other_changefeeds,
        ledger::rows_of_ticdc_are_inherited,
        ledger::frozen_sample_is_resumed_from,
        ledger::newer_format_is_refused_and_left_alone,
        fence::earlier_term_writes_nothing,
        fence::frozen_writer_neither_lands_nor_blocks,
        fence::writer_that_cannot_be_killed_is_revoked,
        fence::running_ddl_is_left_to_finish,
        fence::nodes_of_a_term_write_side_by_side,
        fence::rows_of_ended_sessions_go,
        fence::pooled_connection_is_no_longer_ours,
        fence::what_leaves_a_term_alone,
        snapshot::tables_are_created_as_they_were_typed,
        snapshot::databases_views_and_constraints_of_one_name,
        snapshot::existing_rows_are_refused_kept_or_replaced,
        snapshot::ranges_are_written_at_once_and_again,
        snapshot::earlier_term_empties_nothing,
        snapshot::tidb_in_bdr_mode_gets_marked_statements,
        tidb::session_and_syncpoint,
        tidb::index_is_built_in_the_background,
        tidb::job_outlives_its_connection,
        tidb::bdr_runs_only_the_primarys_ddl,
        tidb::writes_carry_the_source_id,
        tidb::upstream_is_no_downstream,
        tidb::revoked_writer_loses_at_commit,
        tidb::predecessor_on_another_instance_is_killed,
        tidb::session_behind_a_proxy_is_not_offered_for_killing,
        tidb::hung_instance_holds_up_no_session,
    ];
    Ok(())
}
