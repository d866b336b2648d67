//! What the streams of one changefeed share.

use std::sync::Arc;

use tiderace_common::{Changefeed, MemoryBudget, Position, Ts};

use crate::mounter::Mounter;
use crate::row_filter::RowFilters;

pub(crate) struct ChangefeedStatus {
    pub changefeed: Arc<Changefeed>,
    pub mounter: Mounter,
    pub row_filters: RowFilters,
    /// Covers rows from before their scan until the dispatcher drops them.
    pub quota: MemoryBudget,
}

impl ChangefeedStatus {
    pub(crate) fn new(changefeed: Arc<Changefeed>) -> Self {
        let mounter = Mounter::new(&changefeed);
        Self {
            mounter,
            row_filters: RowFilters::default(),
            quota: MemoryBudget::new(changefeed.memory_quota),
            changefeed,
        }
    }

    /// The first syncpoint past `position`. It depends on nothing else, so every stream derives the same ones.
    pub(crate) fn syncpoint_after(&self, position: Position) -> Option<Position> {
        let interval = u64::try_from(self.changefeed.syncpoint_interval?.as_millis()).ok()?.max(1);
        let at_or_before = position.ts.physical_ms() / interval * interval;
        let candidates = [Some(at_or_before), at_or_before.checked_add(interval)].into_iter().flatten();
        candidates
            .filter(|ms| *ms <= Ts::MAX.physical_ms())
            .map(|ms| Position::syncpoint(Ts::from_parts(ms, 0)))
            .find(|syncpoint| *syncpoint > position)
    }
}
