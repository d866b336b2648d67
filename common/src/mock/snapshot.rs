use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::{Error, KeyRange, Result, SnapshotReader, Ts};

/// A [`SnapshotReader`] over versions of keys in memory.
#[derive(Clone, Default)]
pub struct FakeSnapshot(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    keys: BTreeMap<Bytes, BTreeMap<Ts, Option<Bytes>>>,
    failure: Option<Error>,
}

impl FakeSnapshot {
    /// Gives `key` a value from `commit_ts` on.
    pub fn put(&self, key: impl Into<Bytes>, value: impl Into<Bytes>, commit_ts: Ts) {
        self.0.lock().keys.entry(key.into()).or_default().insert(commit_ts, Some(value.into()));
    }

    /// Removes `key` from `commit_ts` on.
    pub fn delete(&self, key: impl Into<Bytes>, commit_ts: Ts) {
        self.0.lock().keys.entry(key.into()).or_default().insert(commit_ts, None);
    }

    /// Makes every scan fail with `failure`, or work again if there is none.
    pub fn set_failure(&self, failure: Option<Error>) {
        self.0.lock().failure = failure;
    }
}

#[async_trait]
impl SnapshotReader for FakeSnapshot {
    async fn scan(&self, range: KeyRange, ts: Ts, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        let state = self.0.lock();
        if let Some(failure) = &state.failure {
            return Err(failure.clone());
        }
        let keys = state.keys.range(range.start.clone()..).take_while(|(key, _)| range.contains(key));
        let visible = keys.filter_map(|(key, versions)| {
            let (_, value) = versions.range(..=ts).next_back()?;
            Some((key.clone(), value.clone()?))
        });
        Ok(visible.take(limit).collect())
    }
}
