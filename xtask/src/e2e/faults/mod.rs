//! The `faults` suite: `cdc run` between a testbed in this process and MySQL, run into one fault at a time.

mod downstream;
pub(super) mod rig;
mod upstream;

use anyhow::Result;
use futures::future::LocalBoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};

use self::rig::Rig;
use super::Args;
use super::cases::{Attempt, cases, limited};
use super::mysql::Mysql;
use crate::report::Report;

type Case = for<'a> fn(&'a mut Rig) -> LocalBoxFuture<'a, Result<()>>;

const CASES: &[(&str, Case)] = cases!["faults/":
    downstream::long_ddl_is_named_runs_once_and_holds_up_only_its_table,
    downstream::blocked_row_write_is_named_and_lands_once,
    downstream::downstream_that_is_down_is_named_and_waited_for,
    downstream::restart_at_a_stalled_barrier_repeats_no_earlier_row,
    downstream::syncpoint_stands_between_the_rows_of_a_table_created_just_before_it,
    downstream::dropped_database_waits_for_a_table_created_just_before_it,
    upstream::silent_region_is_named_and_subscribed_again,
    upstream::live_lock_is_named_and_left_alone,
    upstream::start_ts_is_either_held_against_gc_or_refused,
    upstream::column_that_a_row_lacks_reads_as_the_default_it_was_added_with,
];

/// The cases spend their time waiting, so all run at once.
pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    let cases: Vec<_> = CASES.iter().filter(|(name, _)| args.selects(name)).collect();
    if cases.is_empty() {
        return Ok(());
    }
    let binaries = &args.binaries().await?;
    let run = async |&(name, case): &(&'static str, Case)| {
        let attempt = Attempt::begin()?;
        let outcome = limited(async { case(&mut Rig::new(mysql, &binaries.cdc, attempt.dir()).await?).await }).await;
        anyhow::Ok((attempt, name, outcome))
    };
    let mut running: FuturesUnordered<_> = cases.into_iter().map(run).collect();
    while let Some(ended) = running.next().await {
        let (attempt, name, outcome) = ended?;
        attempt.record(report, name, outcome);
    }
    Ok(())
}
