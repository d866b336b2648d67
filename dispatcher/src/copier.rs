//! Copies key ranges of a snapshot to the sink, each on a task of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tiderace_common::{
    COPIERS_PER_NODE, CopyStatus, CopyTask, DispatcherId, Error, EventService, Result, RowWrite, SnapshotPage,
};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::lane::DRAIN_TIMEOUT;
use crate::manager::Shared;

/// The pages that are read while the sink writes earlier ones.
const READ_AHEAD: usize = 4;
/// The memory of the rows in one call, past which a sink that does not gather gets the rest in the next.
const CALL_BYTES: usize = 4 << 20;
/// Under a rate limit, the pages are so short that all of a node's copiers get a turn twice a second.
const PAGES_PER_SECOND: u64 = 2 * COPIERS_PER_NODE as u64;

pub(crate) struct Copiers {
    shared: Arc<Shared>,
    events: Arc<dyn EventService>,
    pace: Arc<Pace>,
    statuses: BTreeMap<DispatcherId, Arc<Mutex<CopyStatus>>>,
    tasks: JoinSet<()>,
    halt: CancellationToken,
}

/// The rate limit that a node's copiers share.
#[derive(Default)]
struct Pace {
    rows_per_second: AtomicU64,
    /// When the rows that have been read so far are paid for.
    paid_at: Mutex<Option<Instant>>,
}

struct Copier {
    shared: Arc<Shared>,
    events: Arc<dyn EventService>,
    pace: Arc<Pace>,
    halt: CancellationToken,
    task: CopyTask,
    status: Arc<Mutex<CopyStatus>>,
}

impl Copiers {
    pub(crate) fn new(shared: Arc<Shared>, events: Arc<dyn EventService>) -> Self {
        let (pace, statuses, tasks, halt) = Default::default();
        Self { shared, events, pace, statuses, tasks, halt }
    }

    /// Starts the task if it is new, and returns the copier's status in any case.
    pub(crate) fn handle_order(&mut self, copier: DispatcherId, task: CopyTask) -> Result<CopyStatus> {
        while let Some(ended) = self.tasks.try_join_next() {
            ended.map_err(|error| Error::unavailable(format_args!("the copy of a key range ended: {error}")))?;
        }
        let known = self.statuses.get(&copier).map(|status| status.lock().clone());
        if known.as_ref().is_none_or(|known| known.serial <= task.serial) {
            self.pace.rows_per_second.store(task.rate_limit, Ordering::Relaxed);
        }
        if let Some(known) = known.filter(|known| known.serial >= task.serial) {
            return Ok(known);
        }
        let (serial, rest) = (task.serial, Some(task.span.range().start));
        let first = CopyStatus::new(copier, serial, rest, 0);
        let status = Arc::new(Mutex::new(first.clone()));
        self.statuses.insert(copier, status.clone());
        let (shared, events, pace) = (self.shared.clone(), self.events.clone(), self.pace.clone());
        self.tasks.spawn(Copier { shared, events, pace, halt: self.halt.clone(), task, status }.run());
        Ok(first)
    }

    /// No write begins from now on.
    pub(crate) fn halt(&self) {
        self.halt.cancel();
    }

    /// Lets the running writes end, which report how far they got.
    pub(crate) async fn drain(&mut self) {
        let ended = async { while self.tasks.join_next().await.is_some() {} };
        if timeout_at(Instant::now() + DRAIN_TIMEOUT, ended).await.is_err() {
            tracing::warn!(changefeed = %self.shared.changefeed.id, "abandoning a snapshot's writes that did not end");
            self.tasks.shutdown().await;
        }
    }
}

impl Pace {
    fn page_rows(&self) -> usize {
        match self.rows_per_second.load(Ordering::Relaxed) {
            0 => usize::MAX,
            rate => usize::try_from(rate.div_ceil(PAGES_PER_SECOND)).unwrap_or(usize::MAX),
        }
    }

    /// Rows are paid for before they are written, and idle time earns no credit. So there is no burst.
    async fn pay(&self, rows: usize) {
        let rate = self.rows_per_second.load(Ordering::Relaxed);
        if rate == 0 {
            return;
        }
        let due = {
            let (mut paid_at, now) = (self.paid_at.lock(), Instant::now());
            let from = paid_at.map_or(now, |paid_at| paid_at.max(now));
            *paid_at.insert(from + Duration::from_secs_f64(rows as f64 / rate as f64))
        };
        sleep_until(due).await;
    }
}

impl Copier {
    async fn run(self) {
        let (pages, queue) = mpsc::channel(READ_AHEAD);
        // An error waits its turn, so that it cuts no write short.
        let read = async {
            if let Err(error) = self.read(&pages).await {
                _ = pages.send(Err(error)).await;
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            never = read => never,
            written = self.write(queue) => written,
        };
        if let Err(error) = outcome {
            self.shared.fail(error);
        }
    }

    async fn read(&self, pages: &mpsc::Sender<Result<SnapshotPage>>) -> Result<()> {
        let CopyTask { span, ts, .. } = &self.task;
        let mut scan = self.events.read_snapshot(self.shared.changefeed.clone(), span.clone(), *ts).await?;
        while let Ok(room) = pages.reserve().await {
            let page = scan.next(self.pace.page_rows()).await?;
            self.pace.pay(page.read).await;
            let is_last = page.rest.is_none();
            room.send(Ok(page));
            if is_last {
                break;
            }
        }
        Ok(())
    }

    async fn write(&self, mut queue: mpsc::Receiver<Result<SnapshotPage>>) -> Result<()> {
        while let Some(pages) = self.halt.run_until_cancelled(self.gather(&mut queue)).await {
            let pages = pages?;
            let writes = pages.iter().filter(|page| !page.rows.is_empty()).map(|page| {
                let mut write = RowWrite::new(page.rows.clone(), self.task.may_repeat);
                write.span = Some(self.task.span.clone());
                write
            });
            let writes: Vec<_> = writes.collect();
            if !writes.is_empty() {
                self.status.lock().is_writing = true;
                self.shared.sink.write_rows(&writes).await?;
            }
            let rows = writes.iter().map(|write| write.rows.len() as u64).sum();
            self.shared.options.rows_written.fetch_add(rows, Ordering::Relaxed);
            let (rest, rows_left) = pages.last().map(|last| (last.rest.clone(), last.rows_left)).unwrap_or_default();
            let (is_done, mut status) = (rest.is_none(), self.status.lock().clone());
            (status.rest, status.rows_left, status.is_writing) = (rest, rows_left, false);
            status.rows += rows;
            self.status.lock().clone_from(&status);
            self.shared.report(self.shared.reports().with_copies(vec![status])).await;
            if is_done {
                break;
            }
        }
        Ok(())
    }

    /// The pages of one call: those that are there, or for a sink that gathers, those that come in its interval.
    async fn gather(&self, queue: &mut mpsc::Receiver<Result<SnapshotPage>>) -> Result<Vec<SnapshotPage>> {
        let first = queue.recv().await.ok_or_else(|| Error::unavailable("the snapshot's reader has stopped"))??;
        let (wanted, wait) = match self.shared.sink.gathering() {
            // The other half of the quota keeps the reads going.
            Some(it) => (it.bytes.min(first.memory.budget().limit() / 2 / COPIERS_PER_NODE), it.interval),
            None => (CALL_BYTES, Duration::ZERO),
        };
        let (deadline, mut bytes, mut pages) = (Instant::now() + wait, first.memory.bytes(), vec![first]);
        while bytes < wanted && pages.last().is_some_and(|last| last.rest.is_some()) {
            let next = match queue.try_recv().ok() {
                None if !wait.is_zero() => timeout_at(deadline, queue.recv()).await.ok().flatten(),
                next => next,
            };
            let Some(page) = next.transpose()? else { break };
            bytes += page.memory.bytes();
            pages.push(page);
        }
        Ok(pages)
    }
}
