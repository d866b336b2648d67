//! Decides which spans move, and which tables are split or merged. It has no I/O and no clock.

mod balance;

use std::collections::VecDeque;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use tiderace_common::{DispatcherId, KeyRange, TableId};

use crate::options::Balancing;
use crate::spans::Spans;
use crate::{MaintainerOptions, Splitting};

/// Each of a table's statuses is looked up among its parts.
const MOST_PARTS: usize = 256;

/// Bytes by dispatcher.
type Traffic = FxHashMap<DispatcherId, u64>;

pub(crate) struct Scheduler {
    pub splitting: Option<Splitting>,
    balancing: Balancing,
    /// Tables that an operator has placed, split or merged. Only a node that closes undoes that.
    pub pinned: FxHashSet<TableId>,
    window: Window,
    last_traffic: Traffic,
    /// The tables whose traffic in the last window calls for parts, and the split ones whose traffic is far from that.
    hot: FxHashSet<TableId>,
    cool: FxHashSet<TableId>,
    /// The tables whose regions are to be counted.
    surveys: VecDeque<TableId>,
    ticks_to_refresh: u64,
}

#[derive(Default)]
struct Window {
    traffic: Traffic,
    ticks: u64,
    /// [`Spans::handovers`] when it began.
    handovers: u64,
}

impl Scheduler {
    pub(crate) fn new(options: &MaintainerOptions) -> Self {
        let (splitting, balancing) = (options.splitting.clone(), options.balancing.clone());
        let (pinned, window, last_traffic, hot, cool, surveys) = Default::default();
        Self { splitting, balancing, pinned, window, last_traffic, hot, cool, surveys, ticks_to_refresh: 0 }
    }

    pub(crate) fn handle_traffic(&mut self, traffic: &[(DispatcherId, u64)]) {
        for (id, bytes) in traffic {
            let sum = self.window.traffic.entry(*id).or_default();
            *sum = sum.saturating_add(*bytes);
        }
    }

    /// A tick is a second.
    pub(crate) fn handle_tick(&mut self, spans: &mut Spans) {
        self.level_counts(spans);
        self.window.ticks += 1;
        if self.window.ticks >= self.balancing.window.as_secs() {
            let Window { traffic, ticks, handovers } = std::mem::take(&mut self.window);
            self.pinned.retain(|table| !spans.of(*table).is_empty());
            // A span that has changed hands would look quieter than it is.
            self.window.handovers = spans.handovers();
            if handovers == self.window.handovers {
                self.last_traffic = traffic;
                self.take_temperatures(spans, ticks);
                self.level_traffic(spans, ticks);
            }
        }
        self.ticks_to_refresh = self.ticks_to_refresh.saturating_sub(self.surveys.is_empty().into());
        // A table that is still starting could not be split.
        if let Some(splitting) = &self.splitting
            && self.ticks_to_refresh == 0
            && self.surveys.is_empty()
            && spans.in_flight() == 0
        {
            self.ticks_to_refresh = splitting.refresh_interval.as_secs();
            self.surveys.extend(spans.tables());
        }
    }

    /// The next table whose regions [`handle_regions`](Self::handle_regions) is to be given, if it may be split.
    pub(crate) fn poll_survey(&mut self) -> Option<TableId> {
        self.surveys.pop_front()
    }

    pub(crate) fn handle_regions(&mut self, spans: &mut Spans, table: TableId, regions: &[KeyRange]) {
        let Some(splitting) = self.splitting.as_ref().filter(|_| !self.pinned.contains(&table)) else { return };
        let exceeds = |limit: usize| splitting.region_threshold > 0 && regions.len() > limit;
        let by_size = exceeds(splitting.region_threshold).then(|| splitting.parts_for(regions.len()));
        let by_heat = self.hot.contains(&table).then(|| 2 * spans.nodes.iter().filter(|(_, it)| it.is_open).count());
        let (cuts, parts) = (cuts(regions, by_size.max(by_heat).unwrap_or(1)), spans.of(table).len());
        // Each way takes a factor of two, so that a table near a threshold does not go back and forth.
        let has_shrunk = self.cool.contains(&table) && !exceeds(splitting.region_threshold / 2);
        if (cuts.len() + 1 >= 2 * parts || has_shrunk && parts > 1) && spans.regroup(table, cuts) {
            self.cool.remove(&table);
        }
    }

    fn take_temperatures(&mut self, spans: &Spans, seconds: u64) {
        let Some(splitting) = &self.splitting else { return };
        let threshold = splitting.write_threshold.checked_mul(seconds).filter(|bytes| *bytes > 0).unwrap_or(u64::MAX);
        let mut tables = FxHashMap::<_, u64>::default();
        for (id, bytes) in &self.last_traffic {
            if let Some((table, _)) = spans.locate(*id) {
                let sum = tables.entry(table).or_default();
                *sum = sum.saturating_add(*bytes);
            }
        }
        let is_cool = |table: &TableId| tables.get(table).is_none_or(|bytes| *bytes < threshold / 2);
        self.cool = spans.split_tables().map(|(table, _)| table).filter(is_cool).collect();
        let hot = tables.iter().filter(|(_, bytes)| **bytes > threshold).map(|(table, _)| *table).collect();
        let known = std::mem::replace(&mut self.hot, hot);
        self.hot.difference(&known).for_each(|table| self.surveys.push_front(*table));
    }
}

impl Splitting {
    pub(crate) fn parts_for(&self, regions: usize) -> usize {
        regions.div_ceil(self.regions_per_span.max(1)).max(2)
    }
}

/// The keys at which up to `parts` spans meet, if each has as many of `regions` as the others.
pub(crate) fn cuts(regions: &[KeyRange], parts: usize) -> Vec<Bytes> {
    let parts = parts.min(regions.len()).min(MOST_PARTS);
    (1..parts).map(|nth| regions[nth * regions.len() / parts].start.clone()).collect()
}
