//! The `exactly-once` suite: a testbed in this process -> `cdc` -> a relay -> Apache Kafka -> librdkafka's
//! `read_committed` consumer, which has to see exactly what the testbed has committed.

mod contract;
mod judge;
mod nodes;
mod opening;
mod relay;
mod rig;
mod single;
mod source;

use anyhow::Result;
use futures::future::LocalBoxFuture;

pub(crate) use self::judge::committed_consumer;
use self::relay::Relay;
use self::rig::Ground;
use super::Args;
use super::cases::{Attempt, Sampling, cases, limited, select};
use super::kafka::broker::{Broker, Listener, Options};
use crate::report::Report;

/// What lets a lone broker coordinate transactions.
pub(crate) const ONE_COORDINATOR: &str = "transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1";
const PROMPT_UPKEEP: &str =
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=500\nlog.cleaner.backoff.ms=200";

/// Returns what it has counted.
type Case = for<'a> fn(Ground<'a>) -> LocalBoxFuture<'a, Result<String>>;

/// `--sample N` runs the first N. A case's name is also its topic.
const CASES: &[(&str, Case)] = cases!["":
    single::killed_at_each_step_inside_a_large_transaction,
    single::judge_finds_repeats_without_the_option,
    nodes::frozen_node_wakes_with_a_commit_in_hand,
    opening::predecessor_sleeps_at_each_request_of_its_opening,
    contract::sink_keeps_the_contract,
    single::snapshot_is_killed_and_cut_anew,
    single::commit_goes_unanswered,
    single::frozen_past_the_transaction_timeout,
    single::positions_outlast_compaction,
    single::broker_is_killed_with_a_transaction_open,
    single::brokers_of_three_are_killed_in_turn,
    nodes::frozen_home_and_frozen_guest_at_each_step,
    nodes::table_is_split_merged_and_moved_between_kills,
    nodes::snapshot_loses_a_node_and_a_table_is_copied_again,
];

pub(super) async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let named = CASES.iter().map(|&(topic, case)| (format!("exactly-once/{topic}"), (topic, case)));
    let cases = select(named, Sampling::First, args, report);
    if cases.is_empty() {
        return Ok(());
    }
    let (binaries, relay) = (args.binaries().await?, Relay::start().await?);
    let properties = vec![ONE_COORDINATOR.to_owned(), PROMPT_UPKEEP.to_owned()];
    let mut broker = Broker::start(Options { advertised_port: Some(relay.port), properties, secured: false }).await?;
    for (name, (topic, case)) in cases {
        relay.lead_to(broker.port(Listener::Plain));
        let attempt = Attempt::begin()?;
        let ground = Ground { broker: &mut broker, relay: &relay, cdc: &binaries.cdc, dir: attempt.dir(), topic };
        let outcome = limited(case(ground)).await;
        attempt.record_measured(report, name, outcome);
    }
    Ok(())
}
