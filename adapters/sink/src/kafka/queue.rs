//! The messages of one partition on their way to librdkafka.
//!
//! Its idempotent producer has one request in flight for a partition, and its thread spins for as long as messages wait
//! behind that request. So it is given one batch at a time, and the others wait here. Their number is bounded by the
//! [outboxes](super::outbox) that wait for them.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use tiderace_common::{Error, Result};
use tokio::time::timeout;

use super::large::wire_size;
use super::producer::{LINGER, Pending, Producer, Receipt, Record, receipt};
use crate::codec::Message;

pub(super) struct Queue {
    topic: Arc<str>,
    partition: u32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The last batch that the producer was given, for as long as [`Queue::watch`] runs.
    flight: Option<Flight>,
    held: VecDeque<Batch>,
}

struct Flight {
    /// Gone once every message has been answered.
    receipt: Weak<Receipt>,
    began: Instant,
    size: usize,
}

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    /// The lengths of each key and value in `bytes`.
    messages: Vec<(usize, usize, Arc<Receipt>)>,
    size: usize,
}

impl State {
    fn begin_flight(&mut self, size: usize) -> (Arc<Receipt>, Pending) {
        let (receipt, answered) = receipt(None);
        self.flight = Some(Flight { receipt: Arc::downgrade(&receipt), began: Instant::now(), size });
        (receipt, answered)
    }
}

impl Queue {
    pub(super) fn new(topic: Arc<str>, partition: u32) -> Arc<Self> {
        Arc::new(Self { topic, partition, state: Mutex::default() })
    }

    /// Queues a copy of `message`, after all that came before it.
    pub(super) fn push(self: &Arc<Self>, producer: &Arc<Producer>, message: &Message, of: &Arc<Receipt>) -> Result<()> {
        let Message { key, value, .. } = message;
        let (size, state) = (wire_size(key.len(), value.len()), &mut *self.state.lock());
        let fits = |used: usize| used + size <= producer.batch_bytes();
        match &mut state.flight {
            None => {
                producer.health().check()?;
                let (batch, answered) = state.begin_flight(size);
                tokio::spawn(self.clone().watch(producer, answered));
                return producer.send(self.record(key, value), of.clone(), batch);
            }
            Some(flight) if state.held.is_empty() && fits(flight.size) && flight.began.elapsed() < LINGER => {
                if let Some(batch) = flight.receipt.upgrade() {
                    flight.size += size;
                    return producer.send(self.record(key, value), of.clone(), batch);
                }
            }
            Some(_) => {}
        }
        // A batch that follows a full one is likely to fill too.
        let room = if state.held.is_empty() { 0 } else { producer.batch_bytes() };
        let batch = state.held.pop_back_if(|batch| fits(batch.size));
        let mut batch = batch.unwrap_or_else(|| Batch { bytes: Vec::with_capacity(room), ..Batch::default() });
        batch.bytes.extend_from_slice(key);
        batch.bytes.extend_from_slice(value);
        batch.messages.push((key.len(), value.len(), of.clone()));
        batch.size += size;
        state.held.push_back(batch);
        Ok(())
    }

    /// Gives each batch its deadline, and sends the next once it is stored. A failure leaves the queue busy for good,
    /// so nothing follows a gap.
    fn watch(self: Arc<Self>, producer: &Arc<Producer>, first: Pending) -> impl Future<Output = ()> + use<> {
        let (health, patience, producer) = (producer.health().clone(), producer.patience(), Arc::downgrade(producer));
        async move {
            let sending = async {
                let mut previous = Some(first);
                while let Some(answered) = previous {
                    let late = |_| health.unavailable(format_args!("Kafka has acknowledged nothing for {patience:?}"));
                    timeout(patience, answered.stored(&health)).await.map_err(late)??;
                    let producer = producer.upgrade().ok_or_else(|| Error::unavailable("the sink is closed"))?;
                    previous = producer.unless_failed(|| self.send_held(&producer))?;
                }
                Ok(())
            };
            if let Err(error) = sending.await {
                health.fail(error);
            }
        }
    }

    /// `None` if there is no batch to send.
    fn send_held(&self, producer: &Producer) -> Result<Option<Pending>> {
        let state = &mut *self.state.lock();
        let Some(size) = state.held.front().map(|batch| batch.size) else {
            state.flight = None;
            return Ok(None);
        };
        let (batch, answered) = state.begin_flight(size);
        let Batch { bytes, messages, .. } = &state.held[0];
        let mut rest = &bytes[..];
        for (key_length, value_length, of) in messages {
            let (key, value);
            (key, rest) = rest.split_at(*key_length);
            (value, rest) = rest.split_at(*value_length);
            producer.send(self.record(key, value), of.clone(), batch.clone())?;
        }
        // Only now, since a receipt that is dropped before the sink has failed says that its messages are stored.
        state.held.pop_front();
        Ok(Some(answered))
    }

    fn record<'a>(&'a self, key: &'a [u8], value: &'a [u8]) -> Record<'a> {
        Record { topic: &self.topic, partition: self.partition, key, value }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rdkafka::consumer::{BaseConsumer, Consumer};
    use rdkafka::mocking::MockCluster;
    use rdkafka::producer::DefaultProducerContext;
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
    use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};

    use super::*;
    use crate::kafka::config::Producing;
    use crate::kafka::producer::Health;

    const LIMIT: Duration = Duration::from_secs(60);
    const BATCH_BYTES: usize = 1000;

    struct Rig {
        producer: Arc<Producer>,
        queue: Arc<Queue>,
        client: ClientConfig,
        broker: MockCluster<'static, DefaultProducerContext>,
    }

    impl Rig {
        fn new(is_idempotent: bool) -> Self {
            let (broker, mut client) = (MockCluster::new(1).unwrap(), ClientConfig::new());
            broker.create_topic("t", 1, 1).unwrap();
            client.set("bootstrap.servers", broker.bootstrap_servers());
            let (batch_bytes, delivery_timeout) = (BATCH_BYTES, LIMIT);
            let options = Producing { acks: -1, is_idempotent, compression: None, batch_bytes, delivery_timeout };
            let health = Arc::new(Health::new("feed".parse().unwrap()));
            let producer = Arc::new(Producer::new(client.clone(), &options, batch_bytes, health).unwrap());
            Self { producer, queue: Queue::new("t".into(), 0), client, broker }
        }

        /// The even numbers are keys, and the odd ones values.
        fn push(&self, numbers: std::ops::Range<usize>) -> Pending {
            let (group, pending) = receipt(None);
            for number in numbers {
                let mut message = Message::default();
                *[&mut message.key, &mut message.value][number % 2] = number.to_string().into();
                self.queue.push(&self.producer, &message, &group).unwrap();
            }
            pending
        }

        fn expect_numbers_below(&self, end: usize) {
            let consumer: BaseConsumer = self.client.clone().set("group.id", "g").create().unwrap();
            assert_eq!(consumer.fetch_watermarks("t", 0, LIMIT).unwrap(), (0, end as i64));
            let mut partitions = TopicPartitionList::new();
            partitions.add_partition_offset("t", 0, Offset::Beginning).unwrap();
            consumer.assign(&partitions).unwrap();
            for number in 0..end {
                let (message, text) = (consumer.poll(LIMIT).unwrap().unwrap(), number.to_string());
                let mut expected = [None; 2];
                expected[number % 2] = Some(text.as_bytes());
                assert_eq!([message.key(), message.payload()], expected);
            }
        }

        fn held(&self) -> usize {
            self.queue.state.lock().held.iter().map(|batch| batch.messages.len()).sum()
        }
    }

    #[tokio::test]
    async fn producer_gets_one_batch_at_a_time_and_all_in_order() {
        let rig = Rig::new(true);
        rig.broker.broker_down(1).unwrap();
        let first = rig.push(0..100);
        assert!(100 - rig.held() <= BATCH_BYTES / wire_size(1, 0));
        rig.broker.broker_up(1).unwrap();
        for start in (100..300).step_by(50) {
            let (_, last) = (rig.push(start..start + 30), rig.push(start + 30..start + 50));
            last.stored(rig.producer.health()).await.unwrap();
        }
        first.stored(rig.producer.health()).await.unwrap();
        rig.expect_numbers_below(300);
    }

    #[tokio::test]
    async fn nothing_follows_a_refused_batch() {
        for (is_idempotent, end) in [(true, 100), (false, 100), (false, 31)] {
            let rig = Rig::new(is_idempotent);
            rig.push(0..30).stored(rig.producer.health()).await.unwrap();
            rig.broker.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_RECORD]);
            rig.broker.broker_down(1).unwrap();
            let refused = rig.push(30..end);
            rig.broker.broker_up(1).unwrap();
            refused.stored(rig.producer.health()).await.unwrap_err();
            let held = rig.held();
            rig.push(end..end + 1).stored(rig.producer.health()).await.unwrap_err();
            assert_eq!(rig.held(), held + 1);
            rig.expect_numbers_below(30);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn batch_that_is_not_answered_fails_those_behind_it() {
        let rig = Rig::new(true);
        rig.broker.broker_down(1).unwrap();
        let (_first, last) = (rig.push(0..100), rig.push(100..101));
        let error = last.stored(rig.producer.health()).await.unwrap_err();
        assert!(error.is_retryable() && error.to_string().contains("acknowledged nothing for 60s"), "{error}");
    }
}
