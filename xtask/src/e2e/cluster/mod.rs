//! The `cluster` suite: source MySQL -> `testbed serve --follow --etcd` -> three `cdc server` -> a second MySQL.

mod contract;
mod load;
mod losses;
mod operations;
mod placement;
mod relay;
mod run;
mod splitting;
mod store;
mod watcher;

use std::path::Path;

use anyhow::Result;
use futures::future::LocalBoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};

use self::run::Ground;
use super::Args;
use super::cases::{Attempt, Sampling, cases, limited, select};
use super::mysql::Mysql;
use super::sql::servers::Servers;
use crate::report::Report;

type StoreCase = for<'a> fn(&'a Path) -> LocalBoxFuture<'a, Result<()>>;
/// Returns what it has measured.
type Case = for<'a> fn(Ground<'a>) -> LocalBoxFuture<'a, Result<String>>;

const STORE_CASES: &[(&str, StoreCase)] = cases!["cluster/store/":
    store::fake_keeps_the_contract,
    store::etcd_keeps_the_contract,
    store::pd_keeps_the_contract_over_mutual_tls,
    store::etcdctl_and_the_client_agree_through_pd,
    store::compaction_closes_a_watch_that_would_miss_a_change,
    store::commit_goes_round_a_member_that_has_died,
    store::watches_close_and_calls_resume_when_etcd_dies_or_hangs,
    store::lease_outlasts_the_loss_of_any_one_member,
];

const CASES: &[(&str, Case)] = cases!["cluster/nodes/":
    losses::killed_maintainer,
    losses::late_write_of_a_frozen_node,
    operations::rolling_restart,
    losses::killed_owner_and_killed_other_node,
    losses::killed_and_restarted_at_once,
    losses::frozen_owner_and_frozen_maintainer,
    losses::etcd_away_for_less_than_the_lease,
    losses::etcd_away_for_more_than_the_lease,
    operations::terminated_nodes_hand_over,
    operations::joining_node_takes_its_share,
    splitting::split_table_is_moved_and_merged_across_syncpoints,
];

/// `--sample N` runs the first N of [`CASES`], and the first so many of the store's, which are quick.
const SAMPLED_STORE_CASES: usize = 6;

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    // These spend their time waiting, so all run at once.
    let run = async |(name, case): (&'static str, StoreCase)| {
        let attempt = Attempt::begin()?;
        let outcome = limited(case(attempt.dir())).await;
        anyhow::Ok((attempt, name, outcome))
    };
    let store_cases = select(STORE_CASES.iter().copied(), Sampling::Fixed(SAMPLED_STORE_CASES), args, report);
    let mut running: FuturesUnordered<_> = store_cases.into_iter().map(run).collect();
    while let Some(ended) = running.next().await {
        let (attempt, name, outcome) = ended?;
        attempt.record(report, name, outcome);
    }

    let cases = select(CASES.iter().copied(), Sampling::First, args, report);
    if cases.is_empty() {
        return Ok(());
    }
    let (binaries, mut servers) = (args.binaries().await?, Servers::start(mysql).await?);
    for (name, case) in cases {
        let attempt = Attempt::begin()?;
        let outcome = limited(case(Ground { binaries: &binaries, servers: &mut servers, dir: attempt.dir() })).await;
        servers.copy_logs(attempt.dir())?;
        attempt.record_measured(report, name, outcome);
        servers.clear().await?;
    }
    Ok(())
}
