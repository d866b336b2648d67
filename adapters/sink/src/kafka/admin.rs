//! Creating topics, and reading their settings and the brokers'.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::RDKafkaErrorCode as Code;
use tiderace_common::{Error, Result};

use super::invalid;
use super::producer::creation_failure;

/// The topics in one request. A description takes a few kilobytes.
const CHUNK: usize = 200;
/// The client reports a topic that a broker has not heard of yet like one that may not be read, so it is asked for
/// once more after this.
const PROPAGATION: Duration = Duration::from_millis(500);

pub(super) struct Admin {
    client: AdminClient<DefaultClientContext>,
    limit: Duration,
}

impl Admin {
    pub(super) fn new(config: &ClientConfig, limit: Duration) -> Result<Self> {
        // The producer logs the same faults.
        let client = config.clone().set_log_level(rdkafka::config::RDKafkaLogLevel::Emerg).create();
        Ok(Self { client: client.map_err(creation_failure)?, limit: limit.min(Duration::from_secs(300)) })
    }

    /// The `max.message.bytes` of each topic. `None` where the user may not read it.
    pub(super) async fn size_limits(&self, topics: &[&str]) -> Result<Vec<Option<usize>>> {
        let (topics, mut limits) =
            (topics.iter().copied().map(ResourceSpecifier::Topic).collect::<Vec<_>>(), Vec::new());
        for chunk in topics.chunks(CHUNK) {
            let mut found = self.numbers(chunk, "max.message.bytes").await?;
            if found.contains(&None) {
                tokio::time::sleep(PROPAGATION).await;
                found = self.numbers(chunk, "max.message.bytes").await?;
            }
            limits.extend(found);
        }
        Ok(limits)
    }

    /// With fewer replicas than have to be in sync, no write would ever be acknowledged.
    pub(super) async fn check_replicas(&self, broker: i32, replicas: i32) -> Result<()> {
        match self.numbers(&[ResourceSpecifier::Broker(broker)], "min.insync.replicas").await?[..] {
            [Some(needed)] if needed > replicas as usize => Err(invalid(format_args!(
                "replication-factor {replicas} is below the broker's min.insync.replicas {needed}"
            ))),
            _ => Ok(()),
        }
    }

    /// A topic that exists already is no error.
    pub(super) async fn create(&self, topics: &[&str], partitions: u32, replicas: i32) -> Result<()> {
        for chunk in topics.chunks(CHUNK) {
            let new = |name| NewTopic::new(name, partitions as i32, TopicReplication::Fixed(replicas));
            let new: Vec<_> = chunk.iter().copied().map(new).collect();
            let created = self.client.create_topics(&new, &self.options()).await;
            for result in created.map_err(|error| Error::unavailable(error).context("cannot create a topic"))? {
                match result {
                    Ok(topic) => tracing::info!(topic, partitions, replicas, "created a Kafka topic"),
                    Err((_, Code::TopicAlreadyExists)) => {}
                    Err((topic, code)) => return Err(creation_refused(&topic, code)),
                }
            }
        }
        Ok(())
    }

    async fn numbers(&self, resources: &[ResourceSpecifier<'_>], name: &str) -> Result<Vec<Option<usize>>> {
        let failed = |cause: String| Error::unavailable(format_args!("cannot read {name}: {cause}"));
        let described = self.client.describe_configs(resources, &self.options());
        let number = |result: rdkafka::admin::ConfigResourceResult| match result {
            Ok(resource) => Ok(resource.get(name).and_then(|entry| entry.value.as_deref()?.parse().ok())),
            Err(Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed) => Ok(None),
            Err(code) => Err(failed(code.to_string())),
        };
        described.await.map_err(|error| failed(error.to_string()))?.into_iter().map(number).collect()
    }

    fn options(&self) -> AdminOptions {
        AdminOptions::new().request_timeout(Some(self.limit)).operation_timeout(Some(self.limit))
    }
}

fn creation_refused(topic: &str, code: Code) -> Error {
    let message = format!("cannot create the topic {topic}: {code}");
    match code {
        Code::TopicAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::InvalidTopic
        | Code::InvalidPartitions
        | Code::PolicyViolation => invalid(message),
        // Too few brokers for the replicas may be an outage.
        _ => Error::unavailable(message),
    }
}
