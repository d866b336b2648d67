//! The `snapshot` suite: source MySQL -> a testbed in this process -> `cdc` with `--initial-snapshot` -> a second MySQL.
//!
//! The testbed holds the copy at a region of the case's choice, so a fault falls there on a machine of any speed. The
//! cases of the rate limit and of the budget also go by the clock, and a slow machine only makes them test less.

mod debezium;
mod during;
mod existing;
mod limits;
mod nodes;
mod rig;
mod writer;

use anyhow::Result;
use futures::future::LocalBoxFuture;

use self::rig::Ground;
use super::Args;
use super::cases::{Attempt, Sampling, cases, limited, select};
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
    let cases = select(CASES.iter().copied(), Sampling::First, args, report);
    if cases.is_empty() {
        return Ok(());
    }
    let (binaries, mut servers) = (args.binaries().await?, Servers::start(mysql).await?);
    for (name, case) in cases {
        let (attempt, seed) = (Attempt::begin()?, args.chaos.unwrap_or(1));
        let ground = Ground { binaries: &binaries, servers: &mut servers, dir: attempt.dir(), seed };
        let outcome = limited(case(ground)).await;
        servers.copy_logs(attempt.dir())?;
        if attempt.record(report, name, outcome) {
            servers.clear().await?;
        } else {
            servers = Servers::start(mysql).await?;
        }
    }
    Ok(())
}
