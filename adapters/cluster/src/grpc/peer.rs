//! The queue of one other node, and the task that empties it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tiderace_common::{Error, NodeId, Result};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;
use tonic::transport::Channel;

use super::MAX_ENVELOPE;
use super::refusal::LogPace;
use crate::dial::{Target, cause};
use crate::proto::control::Batch;
use crate::proto::control::control_client::ControlClient;

/// Enough to start a million dispatchers at once.
const QUEUE_BYTES: usize = 64 << 20;
/// The most that an envelope's tag and length add to a batch.
const FRAMING: usize = 5;
const DEADLINE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Dropping it ends the task, and what is queued is lost.
pub(super) struct Peer {
    pub(super) address: String,
    outbox: Arc<Outbox>,
    _sender: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Outbox {
    queue: Mutex<Queue>,
    filled: Notify,
}

#[derive(Default)]
struct Queue {
    envelopes: std::collections::VecDeque<Bytes>,
    bytes: usize,
}

impl Peer {
    pub(super) fn new(node: NodeId, address: String, target: Target) -> Self {
        let outbox = Arc::<Outbox>::default();
        let sender = AbortOnDropHandle::new(tokio::spawn(send_forever(node, target, outbox.clone())));
        Self { address, outbox, _sender: sender }
    }

    /// Queues all of them, or none.
    pub(super) fn push(&self, envelopes: Vec<Bytes>) -> Result<()> {
        let mut queue = self.outbox.queue.lock();
        let bytes = queue.bytes + envelopes.iter().map(Bytes::len).sum::<usize>();
        if bytes > QUEUE_BYTES {
            return Err(Error::unavailable("its queue is full"));
        }
        queue.bytes = bytes;
        queue.envelopes.extend(envelopes);
        self.outbox.filled.notify_one();
        Ok(())
    }
}

impl Queue {
    /// The oldest envelopes, as many as fit one batch.
    fn take_batch(&mut self) -> Vec<Bytes> {
        let sizes = self.envelopes.iter().scan(0, |size, envelope| {
            *size += envelope.len() + FRAMING;
            Some(*size)
        });
        let count = sizes.take_while(|size| *size <= MAX_ENVELOPE + FRAMING).count();
        let batch: Vec<_> = self.envelopes.drain(..count).collect();
        self.bytes -= batch.iter().map(Bytes::len).sum::<usize>();
        batch
    }
}

/// One batch is under way at a time, and the next gathers meanwhile.
async fn send_forever(node: NodeId, target: Target, outbox: Arc<Outbox>) {
    let (mut channel, mut pause, refusals) = (None, None, LogPace::default());
    loop {
        let envelopes = outbox.queue.lock().take_batch();
        if envelopes.is_empty() {
            outbox.filled.notified().await;
            continue;
        }
        match send(&target, channel.take(), Batch { to: node.to_string(), envelopes }).await {
            Ok((working, refusal)) => {
                channel = Some(working);
                if let Some(refusal) = refusal.filter(|_| refusals.is_due()) {
                    tracing::error!(%node, address = %target.uri, %refusal, "a node refuses a message");
                }
                if pause.take().is_some() {
                    tracing::info!(%node, address = %target.uri, "a node can be reached again");
                }
            }
            Err(error) => {
                if pause.is_none() {
                    tracing::warn!(%node, address = %target.uri, %error, "cannot reach a node");
                }
                // What still matters will be sent again, and should not wait behind what no longer does.
                *outbox.queue.lock() = Queue::default();
                let length = pause.map_or(FIRST_PAUSE, |last| LONGEST_PAUSE.min(2 * last));
                sleep(*pause.insert(length)).await;
            }
        }
    }
}

/// Gives the channel back if it works, with the reason if the node took only some of the batch.
async fn send(target: &Target, channel: Option<Channel>, batch: Batch) -> Result<(Channel, Option<String>)> {
    let channel = channel.map_or_else(|| target.channel(), Ok)?;
    match timeout(DEADLINE, ControlClient::new(channel.clone()).deliver(batch)).await {
        Ok(Ok(_)) => Ok((channel, None)),
        Ok(Err(status)) if status.code() == Code::InvalidArgument => Ok((channel, Some(status.message().to_owned()))),
        Ok(Err(status)) => Err(Error::unavailable(cause(&status))),
        Err(_) => Err(Error::unavailable(format_args!("no answer within {DEADLINE:?}"))),
    }
}
