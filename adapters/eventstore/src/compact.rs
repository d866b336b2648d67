//! Gives disk space back, and keeps down the number of segments that a scan visits.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{ChangeKey, Error, SubscriptionId, Ts};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};

use crate::disk::DiskError;
use crate::merge::Merge;
use crate::record;
use crate::segment::Segment;
use crate::shard::{Shard, State};
use crate::shared::Shared;
use crate::writer::SegmentWriter;

/// How often a shard that has segments looks for released ones.
const SWEEP: Duration = Duration::from_millis(250);
/// How long a half-released segment is left alone. A reader that is catching up will free it whole, at no cost.
const GRACE: Duration = Duration::from_secs(10);
/// The pause after a failed merge or rewrite.
const RETRY: Duration = Duration::from_secs(5);
/// This many overlapping segments of similar size are merged. Sizes within this factor are similar.
const MIN_FAN_IN: usize = 8;
const MAX_FAN_IN: usize = 32;
/// After this many released records in a row, seeking is cheaper than reading on.
const SKIP_AFTER: usize = 1024;

/// Looks after a shard's segments.
pub(crate) async fn keep_compacting(shared: Arc<Shared>, index: usize) {
    let shard = &shared.shards[index];
    let mut compactor = Compactor::default();
    loop {
        if shard.with(|state| state.segments.is_empty()) {
            shard.segment_added.notified().await;
        }
        let (job, now) = (shared.clone(), Instant::now());
        let round = spawn_blocking(move || {
            let merged = compactor.round(&job, &job.shards[index], now);
            (compactor, merged)
        });
        let merged;
        (compactor, merged) = round.await.unwrap_or_default();
        if !merged {
            timeout(SWEEP, shard.segment_added.notified()).await.ok();
        }
    }
}

#[derive(Default)]
struct Compactor {
    /// When each half-released segment is to be rewritten, by file.
    rewrite_at: BTreeMap<u64, Instant>,
    /// When each segment that could not be merged or rewritten may be tried again, by file.
    retry_at: BTreeMap<u64, Instant>,
}

impl Compactor {
    /// Reclaims what it can, then merges once. True if there may be more to merge.
    fn round(&mut self, shared: &Shared, shard: &Shard, now: Instant) -> bool {
        self.retry_at.retain(|_, at| *at > now);
        let is_disk_full = shared.spill_error().is_some();
        let mut wasteful = shard.with(|state| wasteful_segments(state));
        if !wasteful.is_empty() {
            let unneeded = shard.with(take_unneeded);
            wasteful.retain(|(it, _)| !unneeded.iter().any(|gone| Arc::ptr_eq(gone, it)));
        }
        // The emptiest first: they need the least space to free the most.
        wasteful.sort_by_key(|(_, needed)| *needed);
        let earlier = std::mem::take(&mut self.rewrite_at);
        for (segment, needed) in wasteful {
            let file = segment.file.id;
            let due = earlier.get(&file).copied().unwrap_or(now + GRACE);
            self.rewrite_at.insert(file, due);
            if needed == 0 || (!self.retry_at.contains_key(&file) && (is_disk_full || due <= now)) {
                self.replace(shared, shard, &[segment], now);
            }
        }
        // A merge takes space before it gives any back.
        if is_disk_full {
            return false;
        }
        let mut segments = shard.with(|state| state.segments.clone());
        segments.retain(|segment| !self.retry_at.contains_key(&segment.file.id));
        overlapping(segments).map(|inputs| self.replace(shared, shard, &inputs, now)).is_some()
    }

    /// Replaces `inputs` with one segment of what is still needed from them.
    fn replace(&mut self, shared: &Shared, shard: &Shard, inputs: &[Arc<Segment>], now: Instant) {
        let error = match rewrite(shared, shard, inputs) {
            Ok(output) => {
                return shard.with(|state| {
                    unlist(state, inputs);
                    state.segments.extend(output.map(Arc::new));
                });
            }
            Err(error) => error,
        };
        if let Some(lost) = inputs.iter().find(|it| Some(it.file.id) == error.lost_file()) {
            return abandon(shard, lost, &error);
        }
        tracing::debug!(%error, "cannot compact the event store for now");
        self.retry_at.extend(inputs.iter().map(|segment| (segment.file.id, now + RETRY)));
    }
}

/// The segments that are at least half released, each with the number of its samples that are not.
fn wasteful_segments(state: &State) -> Vec<(Arc<Segment>, usize)> {
    let is_needed = |(id, ts): &&(SubscriptionId, Ts)| state.floor(*id).is_some_and(|it| *ts > it);
    let wasteful = state.segments.iter().filter_map(|segment| {
        let needed = segment.samples.iter().filter(is_needed).count();
        (2 * needed <= segment.samples.len()).then(|| (segment.clone(), needed))
    });
    wasteful.collect()
}

/// Unlists the segments that lie below every reader, which takes no reading.
fn take_unneeded(state: &mut State) -> Vec<Arc<Segment>> {
    let oldest = state.subscriptions().filter_map(|it| Some(it.needs_from_disk()?.min)).min();
    state.segments.extract_if(.., |it| oldest.is_none_or(|ts| it.commits.max < ts)).collect()
}

/// The caller's references keep the files from being removed under the lock.
fn unlist(state: &mut State, segments: &[Arc<Segment>]) {
    state.segments.retain(|listed| !segments.iter().any(|segment| Arc::ptr_eq(listed, segment)));
}

/// Fails every subscription that may need a damaged segment, and only then lets scans go without it.
fn abandon(shard: &Shard, segment: &Arc<Segment>, cause: &DiskError) {
    tracing::warn!(error = %cause, "the event store lost a segment");
    let concerned: Vec<_> = shard.with(|state| {
        (state.subscriptions())
            .filter(|it| it.needs_from_disk().is_some_and(|needs| segment.may_hold(it.id, needs)))
            .map(|it| it.id)
            .collect()
    });
    let error = Error::unavailable(cause).context("the event store lost changes");
    for id in concerned {
        shard.fail(id, &error);
    }
    shard.with(|state| unlist(state, std::slice::from_ref(segment)));
}

/// Segments of similar size that one page of a scan could have to visit, if there are enough to merge.
///
/// A backlog of busy tables that arrived in order is never merged, since each page lies in a segment or two.
fn overlapping(segments: Vec<Arc<Segment>>) -> Option<Vec<Arc<Segment>>> {
    let reach = |segment: &Segment| match segment.sparse {
        true => Ts::ZERO..=Ts::MAX,
        false => segment.commits.min..=segment.commits.max,
    };
    let mut tiers = BTreeMap::<_, Vec<_>>::new();
    for segment in segments {
        tiers.entry(segment.file.size.checked_ilog(MIN_FAN_IN as u64)).or_default().push(segment);
    }
    tiers.into_values().find_map(|mut tier| {
        tier.sort_by_key(|segment| *reach(segment).start());
        let mut open: Vec<Arc<Segment>> = Vec::new();
        for segment in tier {
            let start = *reach(&segment).start();
            let still_open = |earlier: &Arc<Segment>| reach(earlier).contains(&start);
            if open.len() == MAX_FAN_IN || (open.len() >= MIN_FAN_IN && !open.iter().all(still_open)) {
                break;
            }
            open.retain(still_open);
            open.push(segment);
        }
        (open.len() >= MIN_FAN_IN).then_some(open)
    })
}

fn rewrite(shared: &Shared, shard: &Shard, inputs: &[Arc<Segment>]) -> Result<Option<Segment>, DiskError> {
    let mut writer = SegmentWriter::new(shared, shared.disk.allowance.for_merges());
    let mut resume = Some(Vec::new());
    while let Some(position) = resume {
        let (mut current, mut floor, mut skipped) = (None, None, 0);
        resume = Merge::all(shared, inputs, position)?.run(|record, _| {
            let id = record.subscription();
            if current != Some(id) {
                (current, floor, skipped) = (Some(id), shard.with(|state| state.floor(id)), 0);
            }
            if floor.is_some_and(|floor| record.commit_ts() > floor) {
                return writer.push(record).map(ControlFlow::Continue);
            }
            skipped += 1;
            if skipped < SKIP_AFTER {
                return Ok(ControlFlow::Continue(()));
            }
            Ok(ControlFlow::Break(match floor.filter(|floor| *floor < Ts::MAX) {
                Some(floor) => record::sort_key(id, &ChangeKey::after_commit(floor)),
                None => (id.0 + 1).to_be_bytes().to_vec(),
            }))
        })?;
    }
    writer.finish()
}
