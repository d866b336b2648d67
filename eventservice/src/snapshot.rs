//! Reads the rows that a span holds at a ts, and mounts them as inserts.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::TableSchema;
use tiderace_common::{
    Error, KeyRange, RawChange, Result, SnapshotPage, SnapshotReader, SnapshotScan, Span, TableId, Ts,
};

use crate::broker::Shared;
use crate::row_filter::RowFilter;
use crate::status::ChangefeedStatus;

/// TiKV limits a read by count alone. So the first page is short, and the later ones follow the rows' size.
const FIRST_PAGE_ROWS: usize = 4;
const PAGE_GROWTH: usize = 8;
/// Rows can grow along the key, so a page's size is looked at after so many.
const ROWS_PER_READ: usize = 256;
/// Each of a node's copiers holds several pages, and the changefeed's streams need room beside them.
const PAGES_PER_QUOTA: usize = 128;
const LEAST_PAGE_BYTES: usize = 16 << 10;
/// A span that has more pages than this is worth the reads that find its last key.
const PAGES_BEFORE_PROBING: usize = 4;
/// The last key is found to within this part of its distance from the first.
const PROBE_PRECISION: u128 = 32;

pub(crate) struct SpanScan {
    reader: Arc<dyn SnapshotReader>,
    status: Arc<ChangefeedStatus>,
    schema: Arc<TableSchema>,
    filter: Option<Arc<RowFilter>>,
    table: TableId,
    ts: Ts,
    /// What the table's keys begin with.
    prefix: Bytes,
    rest: KeyRange,
    scan_bytes: usize,
    page_rows: usize,
    pages: usize,
    rows: u64,
    /// The [places](Self::place) of the span's first key, and of about its last.
    first: Option<u128>,
    last: Option<u128>,
}

impl SpanScan {
    pub(crate) async fn open(
        shared: &Shared,
        reader: Arc<dyn SnapshotReader>,
        status: Arc<ChangefeedStatus>,
        span: &Span,
        ts: Ts,
    ) -> Result<Self> {
        let table = span.table();
        shared.schemas.wait_resolved_above(ts.prev()).await?;
        let schema = shared.schemas.table_schemas(&[(table, ts)]).await?.pop().flatten();
        let schema = schema.ok_or_else(|| Error::invalid(format_args!("table {table} does not exist at {ts}")))?;
        let schema = status.changefeed.filter.routes.apply(schema);
        Ok(Self {
            filter: status.row_filters.of(&status.changefeed, &schema),
            reader,
            status,
            schema,
            table,
            ts,
            prefix: Span::whole(table).range().start,
            rest: span.range(),
            scan_bytes: shared.options.scan_bytes,
            page_rows: FIRST_PAGE_ROWS,
            pages: 0,
            rows: 0,
            first: None,
            last: None,
        })
    }

    async fn read(&self, range: KeyRange, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        let pairs = self.reader.scan(range, self.ts, limit).await;
        pairs.map_err(|error| error.context(format_args!("the snapshot of {}", self.schema.source_name())))
    }

    fn mount(&self, pairs: Vec<(Bytes, Bytes)>, stored_bytes: usize) -> Result<RowBatch> {
        let mut rows = RowBatch::new(self.schema.clone(), self.table);
        rows.mark_snapshot();
        rows.reserve(pairs.len(), pairs.len(), stored_bytes);
        for (key, value) in pairs {
            let row = RawChange::new(self.ts, self.ts, key, value, Bytes::new());
            self.status.mounter.mount_stored(&mut rows, &row, self.filter.as_deref())?;
        }
        if self.filter.is_some() {
            rows.shrink_to_fit();
        }
        Ok(rows)
    }

    /// The start of a key's handle, as a number that sorts as the key does.
    fn place(&self, key: &[u8]) -> u128 {
        let Some(handle) = key.strip_prefix(&self.prefix[..]) else { return u128::MAX };
        u128::from_be_bytes(std::array::from_fn(|at| handle.get(at).copied().unwrap_or(0)))
    }

    /// Takes the keys after `reached` to be as dense as those before it.
    async fn rows_left(&mut self, reached: u128) -> Result<Option<u64>> {
        let Some(first) = self.first.filter(|first| *first < reached && self.pages > PAGES_BEFORE_PROBING) else {
            return Ok(None);
        };
        let last = match self.last {
            Some(last) => last,
            None => first + self.probe_extent(first, reached).await?,
        };
        self.last = Some(last);
        Ok(Some((self.rows as f64 * last.saturating_sub(reached) as f64 / (reached - first) as f64) as u64))
    }

    /// How far the last key lies from the `first`. A table's last region is open at its end, so this bisects the
    /// distance's logarithm, which takes a dozen reads of one row.
    async fn probe_extent(&self, first: u128, reached: u128) -> Result<u128> {
        let (mut least, mut most) = (reached - first, self.place(&self.rest.end).saturating_sub(first));
        while most.saturating_sub(least) > 1 + least / PROBE_PRECISION {
            let middle = (((least as f64).sqrt() * (most as f64).sqrt()) as u128).clamp(least + 1, most - 1);
            let start = [&self.prefix[..], &(first + middle).to_be_bytes()].concat();
            match self.read(KeyRange::new(start, self.rest.end.clone()), 1).await?.first() {
                Some((key, _)) => least = middle.max(self.place(key).saturating_sub(first)),
                None => most = middle,
            }
        }
        Ok(least)
    }
}

#[async_trait]
impl SnapshotScan for SpanScan {
    async fn next(&mut self, limit: usize) -> Result<SnapshotPage> {
        let quota = &self.status.quota;
        let page_bytes = (quota.limit() / PAGES_PER_QUOTA).max(LEAST_PAGE_BYTES).min(self.scan_bytes);
        // Waiters are served in no order, so one that asks for more than the streams' scans do could starve.
        let page_bytes = page_bytes.min(quota.limit() / 8).max(1);
        // For the rows as they are stored, and decoded.
        let mut memory = quota.reserve(2 * page_bytes).await;
        let limit = limit.min(self.page_rows).max(1);
        let (mut pairs, mut stored_bytes, mut rest) = (Vec::new(), 0, Some(self.rest.start.clone()));
        while let Some(start) =
            rest.clone().filter(|_| pairs.is_empty() || pairs.len() < limit && stored_bytes < page_bytes)
        {
            let wanted = ROWS_PER_READ.min(limit - pairs.len());
            let some = self.read(KeyRange::new(start, self.rest.end.clone()), wanted).await?;
            rest = some.last().filter(|_| some.len() >= wanted).map(|(key, _)| Bytes::from([key, &[0][..]].concat()));
            stored_bytes += some.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
            pairs.extend(some);
        }

        let read = pairs.len();
        self.first = self.first.or(pairs.first().map(|(key, _)| self.place(key)));
        let rows = self.mount(pairs, stored_bytes)?;
        memory.resize(rows.memory_size());
        let row_bytes = rows.memory_size().max(stored_bytes).div_ceil(read.max(1));
        self.page_rows = (page_bytes / row_bytes).min(limit.saturating_mul(PAGE_GROWTH));
        (self.pages, self.rows) = (self.pages + 1, self.rows + rows.len() as u64);

        let mut rows_left = Some(0);
        if let Some(rest) = &rest {
            self.rest.start = rest.clone();
            rows_left = self.rows_left(self.place(rest)).await?;
        }
        let mut page = SnapshotPage::new(Arc::new(rows), read, rest, memory);
        page.rows_left = rows_left;
        Ok(page)
    }
}
