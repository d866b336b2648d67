//! The messages of one call of the sink, from queueing them to their acknowledgement.

use std::ops::Range;
use std::sync::Arc;

use tiderace_common::{Error, Result};

use super::large::wire_size;
use super::producer::{Health, Pending, Receipt, receipt};
use super::topics::Topic;
use crate::codec::Message;

/// A call has two groups in flight, of about this many bytes each.
const GROUP_BYTES: usize = 2 << 20;
/// What librdkafka holds for a message, besides its bytes.
const MESSAGE_BYTES: usize = 200;
/// A broker drops the connection on a larger request, unless it is configured otherwise.
const LARGEST_REQUEST: usize = 100 << 20;

pub(super) struct Outbox<'a> {
    health: &'a Health,
    /// Whether Kafka compresses batches, and then applies its limit to the result.
    is_compressed: bool,
    group: (Arc<Receipt>, Pending),
    bytes: usize,
    previous: Option<Pending>,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(health: &'a Health, is_compressed: bool) -> Self {
        Self { health, is_compressed, group: receipt(None), bytes: 0, previous: None }
    }

    /// Queues `record` for each of `partitions`. `subject` names it if it is too large.
    pub(super) async fn send(
        &mut self,
        topic: &Topic,
        partitions: Range<u32>,
        record: &Message,
        subject: impl Fn() -> String,
    ) -> Result<()> {
        let size = wire_size(record.key.len(), record.value.len());
        if size > topic.safe_size {
            return Box::pin(self.send_alone(topic, partitions, record, subject())).await;
        }
        for partition in partitions {
            topic.send(partition, record, &self.group.0)?;
            self.bytes += size + MESSAGE_BYTES;
            if self.bytes >= GROUP_BYTES {
                self.begin_group().await?;
            }
        }
        Ok(())
    }

    /// Returns once everything that was queued is stored.
    pub(super) async fn flush(&mut self) -> Result<()> {
        self.begin_group().await?;
        self.await_previous().await
    }

    /// Where only the broker can tell whether a record fits, it is asked, with nothing else at stake.
    async fn send_alone(&mut self, topic: &Topic, to: Range<u32>, record: &Message, subject: String) -> Result<()> {
        let size = wire_size(record.key.len(), record.value.len());
        let limit = topic.limit.map(|limit| format!(", whose max.message.bytes is {limit}")).unwrap_or_default();
        let subject = format!("{subject} takes {size} bytes in the topic {}{limit}", topic.name);
        self.flush().await?;
        let may_fit = (self.is_compressed || topic.limit.is_none()) && size <= LARGEST_REQUEST;
        if !may_fit && topic.limit.is_none_or(|limit| size > limit) {
            return Err(Error::invalid(format_args!("[CDC:ErrMessageTooLarge] {subject}")));
        }
        for partition in to {
            let (receipt, pending) = receipt(Some(subject.clone()));
            topic.send(partition, record, &receipt)?;
            drop(receipt);
            pending.stored(self.health).await?;
        }
        Ok(())
    }

    async fn begin_group(&mut self) -> Result<()> {
        let (sent, pending) = std::mem::replace(&mut self.group, receipt(None));
        drop(sent);
        self.bytes = 0;
        self.await_previous().await?;
        self.previous = Some(pending);
        Ok(())
    }

    async fn await_previous(&mut self) -> Result<()> {
        match self.previous.take() {
            Some(previous) => previous.stored(self.health).await,
            None => self.health.check(),
        }
    }
}
