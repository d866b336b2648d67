//! The unfinished rows of one registration, in memory or on disk.
//!
//! Once a registration has spilled, its prewrites, commits and rollbacks are only logged, in order, with no index.
//! Nothing is lost by that wait, since a change is of no use before its resolved ts. When that comes, the log is
//! partitioned by key until each part fits in memory, and each part is replayed through an ordinary [`Matcher`].

use std::hash::BuildHasher;
use std::io;

use rustc_hash::FxBuildHasher;
use tiderace_common::{MemoryBudget, RawChange, Reservation, Ts};

use super::arena::{Arena, Charge};
use super::matcher::{Matcher, Unmatched};
use super::spill::{Log, Spill};
use crate::proto::cdcpb::event::{LogType, Row};

const FAN_OUT_BITS: u32 = 5;
const FAN_OUT: usize = 1 << FAN_OUT_BITS;
/// Enough for a million parts. What is still too large then is one key, of which a matcher keeps one row.
const DEEPEST: u32 = 4;
/// How many emptied tables are kept for reuse, and how large each may be.
const SPARES: usize = 64;
const SPARE_BYTES: usize = 8 << 10;

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Unmatched(#[from] Unmatched),
    #[error(transparent)]
    Disk(#[from] io::Error),
}

/// Where the waiting rows of one stream are kept.
pub(super) struct Storage {
    pub(super) arena: Arena,
    spill: Spill,
    budget: MemoryBudget,
    /// How much of a log is replayed at once.
    part_size: usize,
    /// Emptied a moment ago, so their tables are still in the processor's cache.
    spare: Vec<Pending>,
}

impl Storage {
    pub(super) fn new(budget: MemoryBudget, spill: Spill) -> Self {
        let part_size = (budget.limit() / 8).clamp(256 << 10, 16 << 20);
        Self { arena: Arena::new(budget.clone()), spill, budget, part_size, spare: Vec::new() }
    }

    /// A place for the rows of a registration that has none waiting.
    pub(super) fn pending(&mut self, from: Ts, initialized: bool) -> Pending {
        let Some(mut spare) = self.spare.pop() else { return Pending::new(from, initialized, self) };
        spare.matcher.restart(from, initialized);
        spare
    }

    /// Takes back one that is empty.
    pub(super) fn recycle(&mut self, pending: Pending) {
        if self.spare.len() < SPARES && pending.matcher.overhead() <= SPARE_BYTES {
            self.spare.push(pending);
        }
    }

    /// Lets go of what is only kept for the next rows.
    pub(super) fn trim(&mut self) {
        self.arena.trim();
        self.spare.clear();
    }

    async fn append(&mut self, log: &mut Log, row: Row) -> io::Result<()> {
        log.append(&mut self.spill, row, self.part_size / FAN_OUT).await
    }
}

pub(super) struct Pending {
    /// Once spilled, it is empty and stands where the log begins.
    matcher: Matcher,
    spilled: Option<Box<Spilled>>,
    overhead: Reservation,
}

struct Spilled {
    log: Log,
    /// What comes after the log.
    recent: Vec<(Row, Charge)>,
    /// The lowest start ts of any commit or rollback in either.
    oldest_finished: Ts,
}

impl Spilled {
    fn note(&mut self, row: &Row) {
        if matches!(row.r#type(), LogType::Commit | LogType::Rollback) {
            self.oldest_finished = self.oldest_finished.min(Ts(row.start_ts));
        }
    }
}

impl Pending {
    pub(super) fn new(from: Ts, initialized: bool, storage: &Storage) -> Self {
        let overhead = storage.budget.force_reserve(0);
        Self { matcher: Matcher::new(from, initialized), spilled: None, overhead }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.spilled.is_none() && self.matcher.len() == 0
    }

    pub(super) fn rows_in_memory(&self) -> usize {
        self.matcher.len() + self.spilled.as_ref().map_or(0, |spilled| spilled.recent.len())
    }

    pub(super) fn push(
        &mut self,
        rows: Vec<Row>,
        storage: &mut Storage,
        emit: &mut impl FnMut(RawChange),
    ) -> Result<(), Unmatched> {
        for mut row in rows {
            match &mut self.spilled {
                Some(spilled) if row.r#type() != LogType::Committed => {
                    spilled.note(&row);
                    let charge = storage.arena.keep(&mut row);
                    spilled.recent.push((row, charge));
                }
                _ => self.matcher.push(row, &mut storage.arena, emit)?,
            }
        }
        let recent = self.spilled.as_ref().map_or(0, |spilled| spilled.recent.capacity());
        self.overhead.resize(self.matcher.overhead() + recent * size_of::<(Row, Charge)>());
        Ok(())
    }

    /// Moves all that is in memory to disk.
    pub(super) async fn spill(&mut self, storage: &mut Storage) -> io::Result<()> {
        if self.rows_in_memory() == 0 {
            return Ok(());
        }
        let spilled = self.spilled.get_or_insert_with(|| {
            Box::new(Spilled { log: storage.spill.new_log(), recent: Vec::new(), oldest_finished: Ts::MAX })
        });
        let emptied = self.matcher.emptied();
        for row in std::mem::replace(&mut self.matcher, emptied).into_rows() {
            spilled.note(&row);
            storage.append(&mut spilled.log, row).await?;
        }
        for (row, _charge) in std::mem::take(&mut spilled.recent) {
            storage.append(&mut spilled.log, row).await?;
        }
        self.overhead.resize(0);
        spilled.log.flush(&mut storage.spill).await
    }

    /// Whether the log has to be replayed before `resolved` is passed on. A commit ts lies above its start ts.
    pub(super) fn holds_back(&self, resolved: Ts) -> bool {
        self.spilled.as_ref().is_some_and(|spilled| spilled.oldest_finished < resolved)
    }

    /// Starts to replay the log of a registration that has finished its scan.
    pub(super) async fn replay(mut self, from: Ts, storage: &mut Storage) -> io::Result<Replay> {
        self.spill(storage).await?;
        Ok(Replay {
            parts: self.spilled.map(|spilled| (spilled.log, 0)).into_iter().collect(),
            start: self.matcher,
            left: Self::new(from, true, storage),
        })
    }
}

pub(super) struct Replay {
    /// Logs, and how often their rows have been partitioned.
    parts: Vec<(Log, u32)>,
    start: Matcher,
    /// The prewrites that go on waiting.
    pub(super) left: Pending,
}

impl Replay {
    /// Emits the changes of one part. Returns false once there are no more.
    pub(super) async fn step(
        &mut self,
        storage: &mut Storage,
        emit: &mut impl FnMut(RawChange),
    ) -> Result<bool, Fault> {
        let Some((mut log, depth)) = self.parts.pop() else { return Ok(false) };
        if log.footprint > storage.part_size && depth < DEEPEST {
            let parts = partition(log, depth, storage).await?;
            self.parts.extend(parts.into_iter().filter(|part| part.footprint > 0).map(|part| (part, depth + 1)));
            return Ok(true);
        }
        let mut matcher = self.start.emptied();
        while let Some(rows) = log.next_block().await? {
            rows.into_iter().try_for_each(|row| matcher.push(row, &mut storage.arena, emit))?;
        }
        self.left.push(matcher.into_rows().collect(), storage, emit)?;
        if storage.budget.used() > storage.budget.limit() {
            self.left.spill(storage).await?;
        }
        Ok(true)
    }
}

/// Keeps the order of the rows of each key and transaction, and the end of the scan among them.
async fn partition(mut log: Log, depth: u32, storage: &mut Storage) -> io::Result<Vec<Log>> {
    let mut parts: Vec<_> = (0..FAN_OUT).map(|_| storage.spill.new_log()).collect();
    // Unwritten rows are copied, or each would pin the block that it was read from.
    let mut copies = Arena::new(MemoryBudget::new(0));
    while let Some(rows) = log.next_block().await? {
        for mut row in rows {
            if row.r#type() == LogType::Initialized {
                for part in &mut parts {
                    storage.append(part, row.clone()).await?;
                }
                continue;
            }
            // Mixed again, so that the keys of one part do not collide in the matcher's table.
            let hash = FxBuildHasher.hash_one((row.start_ts, &row.key)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            let index = (hash << (depth * FAN_OUT_BITS)) >> (u64::BITS - FAN_OUT_BITS);
            copies.keep(&mut row);
            storage.append(&mut parts[index as usize], row).await?;
        }
    }
    for part in &mut parts {
        part.flush(&mut storage.spill).await?;
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::matcher::tests::row;

    fn storage(limit: usize, dir: &tempfile::TempDir) -> Storage {
        Storage::new(MemoryBudget::new(limit), Spill::new(dir.path().into()))
    }

    async fn replay(pending: Pending, storage: &mut Storage, emit: &mut impl FnMut(RawChange)) -> Pending {
        let mut replay = pending.replay(Ts(0), storage).await.unwrap();
        while replay.step(storage, emit).await.unwrap() {}
        replay.left
    }

    /// A valid stream: keys flushed twice, then finished, with the scan's rows late. And the changes in it.
    fn history(random: &mut fastrand::Rng) -> (Vec<Row>, Vec<(Vec<u8>, &'static str)>) {
        let (mut timed, mut expected) = (vec![(500, row(LogType::Initialized, ""))], Vec::new());
        for key in (0..60).map(|key| vec![key]) {
            let commits = random.bool();
            let mut times = [(); 3].map(|()| random.u32(..1000));
            times.sort();
            if times[0] < 500 {
                times[0] = random.u32(..500);
            }
            let rows = [
                Row { generation: 1, ..row(LogType::Prewrite, "stale") },
                Row { generation: 2, ..row(LogType::Prewrite, "new") },
                row(if commits { LogType::Commit } else { LogType::Rollback }, ""),
            ];
            timed.extend(times.into_iter().zip(rows.map(|row| Row { key: key.clone().into(), ..row })));
            expected.extend(commits.then_some((key, "new")));
        }
        timed.sort_by_key(|(time, _)| *time);
        (timed.into_iter().map(|(_, row)| row).collect(), expected)
    }

    #[tokio::test]
    async fn changes_are_the_same_wherever_the_stream_is_spilled_and_replayed() {
        let dir = tempfile::tempdir().unwrap();
        for seed in 0..30 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut storage = storage(random.usize(..100_000), &dir);
            storage.part_size = random.usize(1000..40_000);
            let (rows, expected) = history(&mut random);
            let mut changes = Vec::new();
            let mut emit = |change: RawChange| changes.push((change.key.to_vec(), change.value));
            let (mut pending, mut initialized) = (Pending::new(Ts(0), false, &storage), false);
            for row in rows {
                initialized |= row.r#type() == LogType::Initialized;
                pending.push(vec![row], &mut storage, &mut emit).unwrap();
                match random.u8(..40) {
                    0 | 1 => pending.spill(&mut storage).await.unwrap(),
                    2 if initialized => pending = replay(pending, &mut storage, &mut emit).await,
                    _ => {}
                }
            }
            if pending.holds_back(Ts(20)) {
                pending = replay(pending, &mut storage, &mut emit).await;
            }
            assert!(pending.is_empty(), "seed {seed}");
            changes.sort();
            let expected: Vec<_> = expected.into_iter().map(|(key, value)| (key, value.into())).collect();
            assert_eq!(changes, expected, "seed {seed}");
        }
    }

    #[tokio::test]
    async fn transaction_far_larger_than_the_budget_stays_within_it() {
        const ROWS: u32 = 30_000;
        let dir = tempfile::tempdir().unwrap();
        let mut storage = storage(512 << 10, &dir);
        let budget = storage.budget.clone();
        let mut pending = Pending::new(Ts(0), true, &storage);
        let (mut changes, mut peak) = (0, 0);
        let mut emit = |_| (changes, peak) = (changes + 1, peak.max(budget.used()));
        for (kind, value) in [(LogType::Prewrite, vec![1; 500]), (LogType::Commit, Vec::new())] {
            for key in 0..ROWS {
                let (key, value) = (key.to_be_bytes().to_vec().into(), value.clone().into());
                pending.push(vec![Row { key, value, ..row(kind, "") }], &mut storage, &mut emit).unwrap();
                if budget.used() > budget.limit() {
                    pending.spill(&mut storage).await.unwrap();
                }
            }
        }
        assert!(!pending.holds_back(Ts(10)) && pending.holds_back(Ts(20)));
        assert!(replay(pending, &mut storage, &mut emit).await.is_empty());
        storage.arena.trim();
        assert_eq!((changes, budget.used()), (ROWS, 0));
        assert!(peak <= budget.limit(), "{peak}");
    }
}
