//! What a term does about the changefeed's snapshot before it starts any dispatcher.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tiderace_common::schema::{TableName, TableSchema};
use tiderace_common::{
    Blocker, BlockerKind, Error, ExistingRows, KeyRange, Result, Sink, SnapshotTargets, Span, TableId, Ts,
};
use tokio::time::Instant;

use super::plan::Cuts;
use super::{Plan, Snapshot, SnapshotStage};
use crate::maintainer::Context;

/// PD is asked for the regions of neighbouring tables in one call: of so many, whose ids are at most so far apart.
const TABLES_PER_CALL: usize = 1024;
const NEIGHBOURS: i64 = 4;
const CALLS_AT_ONCE: usize = 8;
/// A consumer drops what is not above its last watermark, which can be the checkpoint. So one table is read this far
/// above that, with room for the [statements](SnapshotTargets::ddl) that go before its rows.
const ABOVE_WATERMARK: u64 = 4;

pub(crate) enum Start {
    Nothing,
    /// A term that begins at this checkpoint or later can copy the table.
    Deferred(Ts),
    /// The sink is prepared, and that is saved.
    Copy(Box<Plan>),
}

impl Context {
    /// `now` is PD's time, and the term `began` then.
    pub(crate) async fn start_snapshot(&self, now: Ts, began: Instant) -> Result<Start> {
        let (id, checkpoint) = (&self.changefeed.id, self.term.checkpoint);
        let Some(document) = self.services.metadata.snapshot(id).await? else { return Ok(Start::Nothing) };
        let mut snapshot = Snapshot::from_document(&document)?;
        self.progress.send_modify(|progress| progress.snapshot = Some(snapshot.clone()));
        let is_new = match snapshot.stage {
            SnapshotStage::Done => return Ok(Start::Nothing),
            SnapshotStage::Requested => true,
            SnapshotStage::Copying if snapshot.ts >= checkpoint => false,
            SnapshotStage::Copying => {
                let ts = snapshot.ts;
                return Err(Error::invalid(format_args!(
                    "the snapshot at {ts} is not complete, and yet the checkpoint is {checkpoint}"
                )));
            }
        };
        let sink = self.sink.as_deref().ok_or_else(|| Error::invalid("a snapshot needs a maintainer with a sink"))?;
        let mut targets = self.services.schemas.snapshot_targets(&self.changefeed.filter, checkpoint).await?;
        (targets.ts, targets.existing) = (if is_new { checkpoint } else { snapshot.ts }, self.options.copying.existing);
        if let Some(name) = snapshot.table_name() {
            let named = targets.tables.iter().filter(|table| is_named(table, &name));
            let named: Vec<_> = named.map(|table| table.id()).collect();
            if named.is_empty() {
                tracing::warn!(changefeed = %id, %checkpoint, "{name} is no longer replicated, so it is not copied");
            }
            targets = targets.only(&named);
            targets.existing = ExistingRows::Replace;
            if is_new {
                let above = Ts(checkpoint.0.saturating_add(ABOVE_WATERMARK));
                targets.ts = above.min(self.changefeed.target_ts.unwrap_or(Ts::MAX)).max(checkpoint);
                if let Some(ts) = self.ddl_in_the_way(sink, &targets, began).await? {
                    tracing::info!(changefeed = %id, "{name} is copied once its DDL at {ts} has been written");
                    return Ok(Start::Deferred(ts));
                }
            }
        }

        let fingerprint = fingerprint(&targets.tables);
        let tables: Vec<_> = targets.tables.iter().filter(|table| snapshot.lacks(table.id())).cloned().collect();
        let has_changed = !is_new && fingerprint != snapshot.fingerprint;
        if has_changed && fingerprint[0] == snapshot.fingerprint[0] {
            return Err(Error::invalid(
                "the routing has changed during the snapshot, and a new target would lack the rows that are copied \
                 already; put it back, or start the snapshot anew",
            ));
        }
        snapshot.keeps_rows |= has_changed || is_new && targets.existing == ExistingRows::Keep;
        (snapshot.ts, snapshot.fingerprint) = (targets.ts, fingerprint);
        let waits_for = |kind, what| move || async move { Blocker::new(kind, what, Duration::ZERO) };
        let cuts = self.explaining(self.cuts(&tables), waits_for(BlockerKind::Pd, "PD to list the regions"), began);
        let mut plan = Plan::new(snapshot, targets.tables.clone(), cuts.await?, self.options.copying.clone(), now)?;

        if !is_new {
            let again = plan.tables().filter(|table| has_changed || plan.starts_anew(table));
            targets = targets.only(&again.map(|table| table.id()).collect::<Vec<_>>());
            targets.existing = if has_changed { ExistingRows::Keep } else { ExistingRows::Replace };
        }
        if has_changed {
            let advice = "a table that was added or routed anew may lack rows, so copy it by itself afterwards";
            tracing::warn!(changefeed = %id, "the filter has changed during the snapshot; {advice}");
        }
        if is_new || !targets.tables.is_empty() {
            let blocker = waits_for(BlockerKind::Sink, "the sink to prepare the snapshot's tables");
            self.explaining(sink.prepare_snapshot(&targets), blocker, began).await?;
        }
        let Snapshot { tables_total: tables, ranges_done, ranges_total: ranges, .. } = *plan.progress();
        let what = if is_new { "begins" } else { "resumes" };
        tracing::info!(changefeed = %id, ts = %targets.ts, tables, ranges, ranges_done, "the snapshot {what}");
        let (snapshot, _) = plan.checkpoint();
        self.save_snapshot(&snapshot).await?;
        Ok(if snapshot.is_done() { Start::Nothing } else { Start::Copy(Box::new(plan)) })
    }

    /// A DDL past the checkpoint that the copy would skip, or that may have changed the downstream's table already.
    async fn ddl_in_the_way(&self, sink: &dyn Sink, targets: &SnapshotTargets, began: Instant) -> Result<Option<Ts>> {
        let (schemas, checkpoint) = (&self.services.schemas, self.term.checkpoint);
        let ids: Vec<_> = targets.tables.iter().flat_map(|table| table.physical_ids()).copied().collect();
        let begun = sink.resume_positions(&ids).await?.into_iter().flatten().map(|position| position.ts);
        // This also makes sure that the ts has passed upstream.
        self.explaining(schemas.wait_resolved_above(targets.ts.prev()), || self.schema_blocker(), began).await?;
        let asked: Vec<_> = ids.iter().map(|id| (*id, checkpoint)).collect();
        let next = schemas.next_ddls(&self.changefeed.filter, &asked).await?.next;
        let skipped = next.into_iter().flatten().map(|ddl| ddl.commit_ts).filter(|ts| *ts <= targets.ts);
        Ok(begun.chain(skipped).max().filter(|ts| *ts > checkpoint))
    }

    async fn cuts(&self, tables: &[Arc<TableSchema>]) -> Result<Cuts> {
        let mut ids: Vec<_> = tables.iter().flat_map(|table| table.physical_ids()).copied().collect();
        ids.sort_unstable();
        let runs = ids.chunk_by(|one, next| next.0 - one.0 <= NEIGHBOURS).flat_map(|run| run.chunks(TABLES_PER_CALL));
        let calls: Vec<_> = runs.map(|run| self.cuts_of_neighbours(run)).collect();
        stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).try_concat().await
    }

    async fn cuts_of_neighbours(&self, ids: &[TableId]) -> Result<Cuts> {
        let (ranges, mut cuts) = (ids.iter().map(|id| Span::whole(*id).range()).collect::<Vec<_>>(), Cuts::default());
        let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else { return Ok(cuts) };
        let regions = self.services.pd.region_ranges(KeyRange::new(first.start.clone(), last.end.clone())).await?;
        for KeyRange { start, .. } in regions {
            let nth = ranges.partition_point(|table| table.end <= start);
            if ranges.get(nth).is_some_and(|table| table.start < start) {
                cuts.entry(ids[nth]).or_default().push(start);
            }
        }
        Ok(cuts)
    }
}

/// Whether `name` is the table's upstream, where case does not count.
fn is_named(table: &TableSchema, name: &TableName) -> bool {
    let (own, same) = (table.source_name(), |one: &str, other: &str| one.to_lowercase() == other.to_lowercase());
    same(&own.table, &name.table) && same(&own.schema, &name.schema)
}

pub(super) fn fingerprint(tables: &[Arc<TableSchema>]) -> [u32; 2] {
    let (mut ids, mut names) = (crc32fast::Hasher::new(), crc32fast::Hasher::new());
    for table in tables {
        ids.update(&table.id().0.to_be_bytes());
        names.update(table.name().to_string().as_bytes());
    }
    [ids.finalize(), names.finalize()]
}
