//! The contract suite of `tiderace-common`, on a broker that aborts the transaction of a writer that is fenced.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message};
use tiderace_common::contract::{Clause, Contract, Durable, Record, SinkHarness};
use tiderace_common::schema::TableName;
use tiderace_common::{Error, MaintainerEpoch, Result, Sink};
use tokio::task::spawn_blocking;

use super::judge::{committed_consumer, is_settled};
use super::opening::open;
use super::rig::Ground;
use crate::e2e::kafka::client::Client;
use crate::e2e::process::Deadline;

const LIMIT: Duration = Duration::from_secs(60);

struct Harness {
    uri: String,
    client: Client,
    /// It has one partition.
    topic: String,
}

#[async_trait]
impl SinkHarness for Harness {
    async fn open(&self, epoch: MaintainerEpoch) -> Result<Arc<dyn Sink>> {
        open(self.uri.clone(), "contract", epoch.0).await
    }

    async fn durable(&self, table: &TableName) -> Result<Durable> {
        let read = async {
            // The broker marks a transaction as committed only after it has answered.
            let deadline = Deadline::after(LIMIT);
            while !is_settled(&self.client, &self.topic, 1).await {
                deadline.tick(|| "every transaction to end".to_owned()).await?;
            }
            let (config, topic, table) = (self.client.config(), self.topic.clone(), table.clone());
            spawn_blocking(move || committed(config, &topic, &table)).await?
        };
        read.await.map(Durable::Log).map_err(|error| Error::invalid(format_args!("{error:#}")))
    }
}

fn committed(mut config: ClientConfig, topic: &str, table: &TableName) -> anyhow::Result<Vec<Record>> {
    config.set("enable.partition.eof", "true");
    let (consumer, mut values) = (committed_consumer(config, topic, 1)?, Vec::new());
    loop {
        match consumer.poll(LIMIT).context("the topic has no end")? {
            Err(KafkaError::PartitionEOF(_)) => break,
            message => values.push(message?.payload().unwrap_or_default().to_vec()),
        }
    }
    Record::from_canal_json(values, table).context("a message is not canal-json")
}

pub(super) async fn sink_keeps_the_contract(ground: Ground<'_>) -> anyhow::Result<String> {
    let harness = Harness { uri: ground.uri(""), client: ground.broker.client(), topic: ground.topic.to_owned() };
    harness.client.create_topics(&[ground.topic], 1, &[]).await?;
    let kept = Contract::new().with(Clause::ExactlyOnce).with_deadline(LIMIT).check_sink(&harness).await?;
    Ok(format!("{kept:?}"))
}
