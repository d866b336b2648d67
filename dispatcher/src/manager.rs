//! The entry point: routes a maintainer's orders to the lanes, and reports the first failure.
//!
//! A dispatcher is a state machine with no task of its own. Dispatchers are spread over a few *lanes*, and each lane
//! is one task with one connection to the event service. The key ranges of a snapshot are written by *copiers*.

use std::fmt;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tiderace_common::{
    Changefeed, Error, EventService, MaintainerEpoch, NodeId, Order, Orders, Reports, Result, Sink, Transport, Ts,
};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::copier::Copiers;
use crate::lane::{Lane, LaneOrders};
use crate::monitor::{Census, DispatcherMonitor};

const FAILURE_RESEND_INTERVAL: Duration = Duration::from_secs(1);
const LANE_QUEUE_DEPTH: usize = 16;

/// Tuning for a [`DispatcherManager`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DispatcherOptions {
    /// The tasks that the dispatchers are spread over: from 1 to 1,024, and 2 by default. One per core is enough.
    pub lanes: usize,
    /// Counts the row changes that the sink has confirmed. Keep a clone to read it.
    #[doc(hidden)]
    pub rows_written: Arc<AtomicU64>,
    /// The same for DDL statements.
    #[doc(hidden)]
    pub ddls_written: Arc<AtomicU64>,
}

impl Default for DispatcherOptions {
    fn default() -> Self {
        Self { lanes: 2, rows_written: Arc::default(), ddls_written: Arc::default() }
    }
}

impl DispatcherOptions {
    /// Sets [`lanes`](Self::lanes).
    #[must_use]
    pub fn with_lanes(self, lanes: usize) -> Self {
        Self { lanes, ..self }
    }
}

/// Runs one changefeed's dispatchers on this node, for one maintainer.
pub struct DispatcherManager {
    shared: Arc<Shared>,
    events: Arc<dyn EventService>,
    orders: mpsc::Receiver<Orders>,
    copiers: Copiers,
}

pub(crate) struct Shared {
    pub changefeed: Arc<Changefeed>,
    pub epoch: MaintainerEpoch,
    pub sink: Arc<dyn Sink>,
    pub options: DispatcherOptions,
    maintainer: NodeId,
    transport: Arc<dyn Transport>,
    /// By lane, the ts up to which all of its dispatchers have received their streams.
    pub received: Vec<AtomicU64>,
    /// By lane.
    pub censuses: Mutex<Vec<Census>>,
    pub last_commit: AtomicU64,
    failure: OnceLock<Error>,
    failed: CancellationToken,
}

impl DispatcherManager {
    /// Starts listening for the orders of the maintainer that has `epoch` and runs on the node `maintainer`.
    /// They wait until [`run`](Self::run), and those of any other epoch are ignored.
    pub fn new(
        changefeed: Arc<Changefeed>,
        (maintainer, epoch): (NodeId, MaintainerEpoch),
        events: Arc<dyn EventService>,
        sink: Arc<dyn Sink>,
        transport: Arc<dyn Transport>,
        options: DispatcherOptions,
    ) -> Self {
        let orders = transport.listen_for_orders(&changefeed.id);
        let (failure, failed) = (OnceLock::new(), CancellationToken::new());
        let lanes = options.lanes.clamp(1, 1024);
        let (received, last_commit) = ((0..lanes).map(|_| 0.into()).collect(), 0.into());
        let censuses = Mutex::new(vec![Census::default(); lanes]);
        let shared = Shared {
            changefeed,
            epoch,
            sink,
            options,
            maintainer,
            transport,
            received,
            censuses,
            last_commit,
            failure,
            failed,
        };
        let shared = Arc::new(shared);
        Self { copiers: Copiers::new(shared.clone(), events.clone()), shared, events, orders }
    }

    /// What it replicates.
    #[doc(hidden)]
    pub fn changefeed(&self) -> &Changefeed {
        &self.shared.changefeed
    }

    /// Tells how far the dispatchers have got while it runs.
    #[doc(hidden)]
    pub fn monitor(&self) -> DispatcherMonitor {
        DispatcherMonitor(Arc::downgrade(&self.shared))
    }

    /// Runs until `stop` completes. Running writes, and rows that were gathering, then get ten seconds to end, and the
    /// maintainer is told how far they got. Dropping the future instead ends them at once, which counts as a crash.
    ///
    /// After a failure no new write begins, and the failure is reported to the maintainer until `stop`.
    /// The caller closes the sink afterwards.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        let (shared, mut stop, mut is_stopped) = (self.shared.clone(), pin!(stop), false);
        let mut lanes = JoinSet::new();
        tokio::select! {
            biased;
            () = &mut stop => is_stopped = true,
            () = shared.failed.cancelled() => {}
            error = self.serve(&mut lanes) => shared.fail(error),
        }
        self.copiers.halt();
        loop {
            if let Some(failure) = shared.failure.get().cloned() {
                let mut reports = shared.reports();
                reports.failure = Some(failure);
                shared.report(reports).await;
            }
            if is_stopped || timeout(FAILURE_RESEND_INTERVAL, &mut stop).await.is_ok() {
                break;
            }
        }
        self.copiers.drain().await;
        while lanes.join_next().await.is_some() {}
    }

    /// The lanes stop when this is dropped, which closes their queues.
    async fn serve(&mut self, lanes: &mut JoinSet<()>) -> Error {
        let shared = self.shared.clone();
        let mut queues = Vec::new();
        for number in 0..shared.received.len() {
            let connection = match self.events.connect(shared.changefeed.clone()).await {
                Ok(connection) => connection,
                Err(error) => return error,
            };
            let (queue, orders) = mpsc::channel(LANE_QUEUE_DEPTH);
            lanes.spawn(Lane::new(shared.clone(), number).run(orders, connection));
            queues.push(queue);
        }
        let (checkpoint, checkpoints) = watch::channel(Ts::ZERO);
        let ended = tokio::select! {
            biased;
            ended = self.route(&queues, checkpoint) => ended,
            ended = write_checkpoints(&*shared.sink, checkpoints) => ended,
            Some(Err(error)) = lanes.join_next() => Err(Error::unavailable(format_args!("a lane ended: {error}"))),
        };
        ended.err().unwrap_or_else(|| Error::unavailable("the mailbox for the maintainer's orders was closed"))
    }

    async fn route(&mut self, lanes: &[mpsc::Sender<LaneOrders>], checkpoint: watch::Sender<Ts>) -> Result<()> {
        while let Some(batch) = self.orders.recv().await {
            if batch.epoch != self.shared.epoch {
                continue;
            }
            if batch.checkpoint > *checkpoint.borrow() {
                checkpoint.send_replace(batch.checkpoint);
            }
            let (mut shares, mut copies) = (vec![Vec::new(); lanes.len()], Vec::new());
            for (id, order) in batch.orders {
                match order {
                    Order::Copy(task) => copies.push(self.copiers.handle_order(id, *task)?),
                    order => shares[(id.0 % lanes.len() as u64) as usize].push((id, order)),
                }
            }
            if !copies.is_empty() {
                self.shared.report(self.shared.reports().with_copies(copies)).await;
            }
            for (lane, share) in lanes.iter().zip(shares).filter(|(_, share)| !share.is_empty()) {
                // A lane waits for nothing that can hang, so its queue empties. It is closed only after a failure.
                lane.send((batch.start_floor, share)).await.map_err(|_| Error::unavailable("a lane has stopped"))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for DispatcherManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DispatcherManager")
            .field("changefeed", &self.shared.changefeed.id)
            .field("epoch", &self.shared.epoch)
            .finish_non_exhaustive()
    }
}

async fn write_checkpoints(sink: &dyn Sink, mut checkpoints: watch::Receiver<Ts>) -> Result<()> {
    while checkpoints.changed().await.is_ok() {
        let checkpoint = *checkpoints.borrow_and_update();
        sink.write_checkpoint(checkpoint).await?;
    }
    Ok(())
}

impl Shared {
    /// Stops every lane. The first failure is the one reported.
    pub(crate) fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.failed.cancel();
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed.is_cancelled()
    }

    pub(crate) fn reports(&self) -> Reports {
        let read = |ts: &AtomicU64| Ts(ts.load(Ordering::Relaxed));
        let mut reports = Reports::new(self.transport.node(), self.epoch);
        reports.received = self.received.iter().map(read).min().unwrap_or_default();
        reports.last_commit = read(&self.last_commit);
        reports
    }

    pub(crate) async fn report(&self, reports: Reports) {
        if let Err(error) = self.transport.send_reports(&self.maintainer, &self.changefeed.id, reports).await {
            tracing::debug!(changefeed = %self.changefeed.id, %error, "a report was not sent");
        }
    }
}
