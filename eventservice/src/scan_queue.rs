//! A session's scans: those that wait for memory, and those that run.

use std::collections::BTreeMap;
use std::future::Future;
use std::sync::Arc;

use tiderace_common::{Cursor, DispatcherId, Error, Position, Reservation, Result, RowsEvent, StreamEpoch};
use tokio::task::JoinSet;

use crate::broker::Shared;
use crate::scanner::{Scan, Scanned};
use crate::status::ChangefeedStatus;

/// Streams with few rows share a task and a reservation, up to this many.
const STREAMS_PER_JOB: usize = 256;

pub(crate) struct Task {
    pub dispatcher: DispatcherId,
    pub epoch: StreamEpoch,
    pub scan: Scan,
}

pub(crate) enum Outcome {
    Rows(RowsEvent),
    Nothing(Cursor),
    /// The job's size limit was spent on the streams before this one.
    NotReached,
    Failed(Error),
}

pub(crate) struct ScanQueue {
    shared: Arc<Shared>,
    status: Arc<ChangefeedStatus>,
    /// Furthest behind first. A stream is here at most once.
    waiting: BTreeMap<(Position, DispatcherId), Task>,
    running: JoinSet<Vec<(Task, Outcome)>>,
    /// How many streams the last job got through, which spreads busy streams over the workers.
    job_size: usize,
}

impl ScanQueue {
    pub(crate) fn new(shared: Arc<Shared>, status: Arc<ChangefeedStatus>) -> Self {
        Self { shared, status, waiting: BTreeMap::new(), running: JoinSet::new(), job_size: 1 }
    }

    pub(crate) fn push(&mut self, task: Task) {
        self.waiting.insert((task.scan.from.position, task.dispatcher), task);
    }

    /// Takes back a scan that has not started.
    pub(crate) fn cancel(&mut self, from: Position, dispatcher: DispatcherId) {
        self.waiting.remove(&(from, dispatcher));
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        self.status.quota.try_reserve(self.job_memory()).is_none()
    }

    /// Starts jobs as memory allows, and returns when one has ended. Cancel-safe.
    pub(crate) async fn next(&mut self) -> Result<Vec<(Task, Outcome)>> {
        loop {
            let can_start = !self.waiting.is_empty() && self.running.len() < self.shared.options.scan_workers;
            let job_memory = self.job_memory();
            tokio::select! {
                biased;
                memory = self.status.quota.reserve(job_memory), if can_start => {
                    let job = self.job(memory);
                    self.running.spawn(job);
                }
                Some(ended) = self.running.join_next() => {
                    let outcomes = ended.map_err(|error| Error::unavailable(format_args!("a scan ended: {error}")))?;
                    let reached = outcomes.iter().filter(|(_, outcome)| !matches!(outcome, Outcome::NotReached)).count();
                    let size = if reached == outcomes.len() { self.job_size * 2 } else { reached };
                    self.job_size = size.clamp(1, STREAMS_PER_JOB);
                    return Ok(outcomes);
                }
                else => std::future::pending().await,
            }
        }
    }

    /// Decoded rows take about twice their stored size. A small quota still leaves room for several jobs.
    fn job_memory(&self) -> usize {
        self.shared.options.scan_bytes.saturating_mul(2).min(self.status.quota.limit() / 4).max(2)
    }

    fn job(&mut self, mut memory: Reservation) -> impl Future<Output = Vec<(Task, Outcome)>> + use<> {
        let tasks: Vec<_> = std::iter::from_fn(|| self.waiting.pop_first()).take(self.job_size).collect();
        let (shared, status) = (self.shared.clone(), self.status.clone());
        async move {
            let _worker = shared.scan_workers.acquire().await;
            let mut allowance = memory.bytes() / 2;
            // These reads do not depend on each other, so their cache misses overlap.
            std::hint::black_box(tasks.iter().fold(0, |sum, (_, task)| sum ^ task.scan.schema.columns().len()));
            let mut outcomes = Vec::with_capacity(tasks.len());
            for (_, task) in tasks {
                let outcome = if allowance == 0 {
                    Outcome::NotReached
                } else {
                    match task.scan.run(&*shared.store, &status, allowance).await {
                        Ok(Scanned { rows, cursor, bytes_read }) => {
                            allowance = allowance.saturating_sub(bytes_read.max(rows.memory_size() / 4));
                            if rows.is_empty() {
                                Outcome::Nothing(cursor)
                            } else {
                                let memory = memory.split_off(rows.memory_size());
                                Outcome::Rows(RowsEvent::new(Arc::new(rows), cursor, memory))
                            }
                        }
                        Err(error) => Outcome::Failed(error),
                    }
                };
                outcomes.push((task, outcome));
            }
            outcomes
        }
    }
}
