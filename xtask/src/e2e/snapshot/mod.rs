//! The `snapshot` suite: source MySQL -> a testbed in this process -> `cdc` with `--initial-snapshot` -> a second MySQL.
//!
//! The testbed holds the copy at a region of the case's choice, so no case depends on the machine's speed.

mod debezium;
mod during;
mod existing;
mod limits;
mod nodes;
mod rig;
mod writer;

use std::time::Instant;

use anyhow::Result;
use futures::future::LocalBoxFuture;

use self::rig::Ground;
use super::Args;
use super::cases::{cases, new_dir, with_logs};
use super::mysql::Mysql;
use super::sql::servers::Servers;
use crate::report::Report;

type Case = for<'a> fn(Ground<'a>) -> LocalBoxFuture<'a, Result<()>>;

/// `--sample N` runs the first N.
const CASES: &[(&str, Case)] = cases!["snapshot/":
    during::writes_and_ddl_follow_the_copy,
    during::gc_is_held_even_while_cdc_is_down,
    during::kill_redoes_no_finished_range,
    existing::rows_downstream_are_refused_then_kept,
    existing::rows_downstream_are_replaced,
    limits::regions_are_read_at_once,
    nodes::table_is_copied_again_while_the_others_flow,
    nodes::copy_is_spread_and_outlives_a_node,
    during::unsaved_rows_are_not_doubled_even_without_a_key,
    during::downstream_crashes,
    during::changed_route_is_refused_until_it_is_put_back,
    during::regions_split_merge_move_and_fail,
    nodes::table_that_is_copied_again_outlives_a_kill,
    nodes::wait_fails_if_nothing_was_copied,
    nodes::progress_is_served_and_a_pause_keeps_it,
    nodes::rate_limit_is_shared_by_the_nodes,
    limits::rate_limit_holds_and_a_terminal_shows_progress,
    limits::large_table_stays_within_the_budget,
    debezium::reads_are_followed_by_changes_with_no_gap,
];

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    let sample = CASES.iter().take(args.sample.map_or(usize::MAX, usize::from));
    let cases: Vec<_> = sample.filter(|(name, _)| args.selects(name)).collect();
    if cases.is_empty() {
        return Ok(());
    }
    let (binaries, mut servers) = (args.binaries().await?, Servers::start(mysql).await?);
    for (name, case) in cases {
        let (started, dir) = (Instant::now(), new_dir()?);
        let seed = args.chaos.unwrap_or(1);
        match case(Ground { binaries: &binaries, servers: &mut servers, dir: dir.path(), seed }).await {
            Ok(()) => {
                report.pass(format_args!("{name} ({:.1?})", started.elapsed()));
                servers.clear().await?;
            }
            Err(error) => {
                servers.copy_logs(dir.path())?;
                report.fail(name, with_logs(&error, &dir.keep()));
                servers = Servers::start(mysql).await?;
            }
        }
    }
    Ok(())
}
