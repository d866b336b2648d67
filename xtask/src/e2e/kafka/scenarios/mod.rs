//! The Kafka sink against one broker feature or fault at a time.

use anyhow::{Result, ensure};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::broker::{Broker, Options};
use crate::e2e::Args;
use crate::e2e::mysql::Mysql;
use crate::report::Report;

pub(super) async fn run(args: &Args, _: &Mysql, report: &mut Report) -> Result<()> {
    let name = "kafka/scenarios/a_killed_broker_keeps_what_it_acknowledged";
    if args.selects(name) {
        report.record(name, a_killed_broker_keeps_what_it_acknowledged().await);
    }
    Ok(())
}

async fn a_killed_broker_keeps_what_it_acknowledged() -> Result<()> {
    let mut broker = Broker::start(Options { secured: true, ..Options::default() }).await?;
    broker.client().create_topics(&["t"], 1, &[]).await?;
    let producer: BaseProducer = broker.client().config().create()?;
    producer.send(BaseRecord::to("t").key("k").payload("v")).map_err(|(error, _)| error)?;
    producer.flush(std::time::Duration::from_secs(60))?;
    broker.restart().await?;
    let records = broker.client().dump(&["t"]).await?;
    ensure!(records.len() == 1, "the topic holds {records:?}");
    Ok(())
}
