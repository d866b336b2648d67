//! Reads at a timestamp.

use async_trait::async_trait;
use bytes::Bytes;
use tiderace_common::{Error, KeyRange, Result, SnapshotReader, Ts};

use crate::backoff::retry;
use crate::locks::{Resolver, describe};
use crate::proto::kvrpcpb::ScanRequest;
use crate::region::{after_key, is_empty};
use crate::stores::{Stores, check_key_error};

/// TiKV limits a page by count alone, and a value can be megabytes.
const PAIRS_PER_PAGE: usize = 256;

type Pairs = Vec<(Bytes, Bytes)>;

#[async_trait]
impl SnapshotReader for Stores {
    async fn scan(&self, range: KeyRange, ts: Ts, limit: usize) -> Result<Pairs> {
        let mut pairs = Vec::new();
        let mut rest = Some(range).filter(|range| !is_empty(range));
        while let Some(range) = rest.take().filter(|_| pairs.len() < limit) {
            let wanted = PAIRS_PER_PAGE.min(limit - pairs.len());
            let (page, after) = retry(self.timeouts.read, || read_page(self, &range, ts, wanted))
                .await
                .map_err(|error| error.context(format_args!("reading at {ts}")))?;
            pairs.extend(page);
            rest = after;
        }
        Ok(pairs)
    }
}

/// Reads from the first region of `range`, and returns what remains of the range. A page with a lock is a failure.
async fn read_page(stores: &Stores, range: &KeyRange, ts: Ts, limit: usize) -> Result<(Pairs, Option<KeyRange>)> {
    let (answer, region) = stores
        .call(&range.start, |mut to| async move {
            let KeyRange { start: start_key, end: end_key } = to.region.cut(range).0;
            let (context, limit, version) = (to.context, limit as u32, ts.0);
            let request = ScanRequest { context, start_key, end_key, limit, version, ..Default::default() };
            to.client.kv_scan(request).await
        })
        .await?;

    let mut errors = Vec::from_iter(answer.error);
    let mut pairs = Vec::new();
    for pair in answer.pairs.into_iter().take(limit) {
        match pair.error {
            Some(error) => errors.push(error),
            None => pairs.push((pair.key, pair.value)),
        }
    }
    let mut locks = Vec::new();
    for mut error in errors {
        match error.locked.take() {
            Some(lock) => locks.push(lock),
            None => check_key_error("scan", Some(error))?,
        }
    }
    if let Some(first) = locks.first().cloned() {
        let mut resolver = Resolver::new(stores).await?;
        resolver.resolve(locks).await?;
        let lock = resolver.oldest_alive().unwrap_or(first);
        return Err(Error::unavailable(format_args!("held up by {}", describe(&lock))));
    }

    let rest = match pairs.last() {
        Some((last, _)) if pairs.len() == limit => after_key(range, last),
        _ => region.cut(range).1,
    };
    Ok((pairs, rest))
}
