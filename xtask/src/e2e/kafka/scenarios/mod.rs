//! The Kafka sink against one broker feature or fault at a time: `cdc run` between a testbed in this process and a
//! broker that the cases share.

mod access;
mod leaders;
mod link;
mod outages;
mod rig;
mod sizes;
mod topics;

use anyhow::Result;
use futures::future::LocalBoxFuture;

use self::link::Link;
use self::rig::Rig;
use super::broker::{Broker, Listener, Options};
use crate::e2e::Args;
use crate::e2e::cases::{Attempt, cases, limited};
use crate::report::Report;

type Case = for<'a, 'b> fn(&'a mut Rig<'b>) -> LocalBoxFuture<'a, Result<()>>;

const CASES: &[(&str, Case)] = cases!["kafka/scenarios/":
    topics::ddl_and_watermarks_reach_each_tables_topic,
    topics::topic_that_comes_back_gets_its_rows,
    topics::key_keeps_its_partition_and_hidden_column_stays_hidden,
    topics::schema_precedes_rows_and_is_repeated,
    topics::what_cannot_work_is_refused_at_creation,
    sizes::row_that_the_broker_takes_is_sent_and_one_byte_more_is_reported,
    sizes::batches_are_sized_with_their_framing,
    sizes::compressed_row_is_measured_by_the_broker,
    sizes::compressed_values_can_be_undone,
    sizes::large_row_is_sent_as_its_key,
    sizes::large_row_is_stored_before_its_claim,
    access::every_listener_can_be_used,
    access::refused_connection_names_its_cause,
    access::login_is_renewed_before_it_runs_out,
    access::missing_rights_are_named_or_done_without,
    outages::order_survives_lost_answers_and_a_cut_link,
    outages::long_outage_restarts_the_changefeed_and_loses_nothing,
    outages::killed_broker_is_named_and_waited_for,
    // Last, since the cluster remembers the brokers that it adds.
    leaders::rows_arrive_once_and_in_order_while_leaders_go,
];

/// Without an entry for a topic, everyone may use it.
const ACCESS_CONTROL: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
allow.everyone.if.no.acl.found=true
super.users=User:ANONYMOUS";

pub(super) async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let cases: Vec<_> = CASES.iter().filter(|(name, _)| args.selects(name)).collect();
    if cases.is_empty() {
        return Ok(());
    }
    let (binaries, link) = (args.binaries().await?, Link::start().await?);
    let options = Options { secured: true, advertised_port: Some(link.port), properties: vec![ACCESS_CONTROL.into()] };
    let mut broker = Broker::start(options).await?;
    link.lead_to(broker.port(Listener::Plain));
    for (number, (name, case)) in cases.into_iter().enumerate() {
        let attempt = Attempt::begin()?;
        let run = async { case(&mut Rig::new(&mut broker, &link, &binaries.cdc, number, attempt.dir()).await?).await };
        let outcome = limited(run).await;
        attempt.record(report, name, outcome);
        link.mend();
    }
    Ok(())
}
