//! Moves a shard's changes from memory to a segment.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{ChangeKey, SubscriptionId, Ts};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::disk::DiskError;
use crate::held::Run;
use crate::merge::{Merge, Source};
use crate::record::{self, Record};
use crate::shard::Shard;
use crate::shared::Shared;
use crate::writer::SegmentWriter;

const RETRY: Duration = Duration::from_millis(500);
/// How many subscriptions give up their memory under one hold of the lock.
const CHUNK: usize = 256;

/// Spills a shard whenever the budget calls for it.
pub(crate) async fn keep_spilling(shared: Arc<Shared>, index: usize) {
    let shard = &shared.shards[index];
    loop {
        if !shared.should_spill(shard) {
            *shard.spill_error.lock() = None;
            shard.spill_due.notified().await;
            continue;
        }
        let job = shared.clone();
        let error = match spawn_blocking(move || spill(&job, &job.shards[index])).await {
            Ok(Ok(()) | Err(DiskError::Closed)) => {
                *shard.spill_error.lock() = None;
                continue;
            }
            Ok(Err(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        let since = shard.spill_error.lock().as_ref().map(|(since, _)| *since);
        if since.is_none() {
            tracing::warn!(%error, "the event store cannot spill, and keeps trying");
        }
        *shard.spill_error.lock() = Some((since.unwrap_or_else(Instant::now), error));
        sleep(RETRY).await;
    }
}

fn spill(shared: &Shared, shard: &Shard) -> Result<(), DiskError> {
    let ids: Vec<_> =
        shard.with(|state| state.subscriptions().filter(|it| it.held.is_some()).map(|it| it.id).collect());
    let mut memory = shared.budget.force_reserve(0);
    let mut writer = SegmentWriter::new(shared, shared.disk.allowance.for_spills());
    let (mut unsorted, mut runs) = (Vec::new(), Vec::new());
    for &id in &ids {
        let floor = shard.with(|state| {
            state.update(id, |subscription| {
                if let Some(held) = &mut subscription.held {
                    held.start_spill(subscription.floor, &mut unsorted, &mut runs);
                    // Before the segment is listed, or it could be taken for one that nobody needs.
                    subscription.spilled = subscription.last_commit;
                }
                subscription.floor
            })
        });
        if let Some(floor) = floor {
            memory.resize(size_of_val(&ids[..]) + unsorted.capacity());
            let mut records = Record::all(&unsorted).collect();
            record::sort_above(&mut records, floor);
            records.into_iter().try_for_each(|record| writer.push(record))?;
            unsorted.clear();
            write_runs(shared, &mut writer, id, floor, &mut runs)?;
        }
    }
    if let Some(segment) = writer.finish()? {
        shard.with(|state| state.segments.push(Arc::new(segment)));
        shard.segment_added.notify_one();
    }
    // Until this is done a scan finds the changes twice, and drops the repeats.
    for chunk in ids.chunks(CHUNK) {
        shard.with(|state| {
            for &id in chunk {
                state.update(id, |it| it.held.as_mut().map(|held| held.finish_spill()));
            }
        });
    }
    shared.memory_freed.notify_waiters();
    Ok(())
}

/// Writes what `runs` have above `floor`, and empties them.
fn write_runs(
    shared: &Shared,
    writer: &mut SegmentWriter<'_>,
    id: SubscriptionId,
    floor: Ts,
    runs: &mut Vec<Run>,
) -> Result<(), DiskError> {
    if runs.len() > 1 {
        let sources = runs.drain(..).map(Source::Memory).collect();
        let start = record::sort_key(id, &ChangeKey::after_commit(floor));
        Merge::one_subscription(shared, sources, start)
            .run(|record, _| writer.push(record).map(ControlFlow::<()>::Continue))?;
    } else if let Some(run) = runs.pop() {
        let mut needed = run.block.records().filter(|record| record.commit_ts() > floor);
        needed.try_for_each(|record| writer.push(record))?;
    }
    Ok(())
}
