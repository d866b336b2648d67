use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Error, KeyRange, PdClient, Result, Ts};

/// The two implementations of service safe points that are in the field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SafePointSemantics {
    /// Up to PD 8.5. The bound is the lowest of all entries, the caller's included, and TiDB's own can run ahead.
    #[default]
    Classic,
    /// Newer PD. The bound is where GC stands, and GC cannot pass an entry.
    Barriers,
}

/// A [`PdClient`] in memory. Its timestamps and the lifetimes of its safe points follow tokio's clock.
#[derive(Clone)]
pub struct FakePd(Arc<Mutex<State>>);

struct State {
    semantics: SafePointSemantics,
    started: Instant,
    last_ts: Ts,
    gc_worker: Ts,
    services: BTreeMap<String, Service>,
    failure: Option<Error>,
}

struct Service {
    safe_point: Ts,
    expires: Option<Instant>,
}

impl FakePd {
    /// A new cluster: GC has never run, and no service holds it.
    pub fn new(semantics: SafePointSemantics) -> Self {
        Self(Arc::new(Mutex::new(State {
            semantics,
            started: Instant::now(),
            last_ts: Ts::ZERO,
            gc_worker: Ts::ZERO,
            services: BTreeMap::new(),
            failure: None,
        })))
    }

    /// Makes every later timestamp exceed `ts`.
    pub fn advance_clock(&self, ts: Ts) {
        let mut state = self.0.lock();
        state.last_ts = state.last_ts.max(ts);
    }

    /// Lets TiDB's GC ask for `target`, and returns how far the services let it go.
    pub fn advance_gc(&self, target: Ts) -> Ts {
        let mut state = self.0.lock();
        state.expire();
        let reached = match state.semantics {
            SafePointSemantics::Classic => target,
            SafePointSemantics::Barriers => state.lowest_with(target),
        };
        state.gc_worker = state.gc_worker.max(reached);
        state.bound()
    }

    /// The timestamp below which GC may have removed versions.
    pub fn gc_bound(&self) -> Ts {
        self.0.lock().bound()
    }

    /// The safe point of each service that has not expired, TiDB's own aside.
    pub fn services(&self) -> BTreeMap<String, Ts> {
        let mut state = self.0.lock();
        state.expire();
        state.services.iter().map(|(id, service)| (id.clone(), service.safe_point)).collect()
    }

    /// Makes every call fail with `failure`, or work again if there is none.
    pub fn set_failure(&self, failure: Option<Error>) {
        self.0.lock().failure = failure;
    }

    pub(super) fn next_ts(&self) -> Ts {
        let mut state = self.0.lock();
        let elapsed = u64::try_from(state.started.elapsed().as_millis()).unwrap_or(u64::MAX);
        state.last_ts = state.last_ts.next().max(Ts::from_parts(elapsed, 0));
        state.last_ts
    }
}

impl Default for FakePd {
    fn default() -> Self {
        Self::new(SafePointSemantics::default())
    }
}

impl State {
    fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn expire(&mut self) {
        let now = Instant::now();
        self.services.retain(|_, service| service.expires.is_none_or(|expires| expires > now));
    }

    fn lowest_with(&self, ts: Ts) -> Ts {
        self.services.values().map(|service| service.safe_point).fold(ts, Ts::min)
    }

    fn bound(&mut self) -> Ts {
        self.expire();
        match self.semantics {
            SafePointSemantics::Classic => self.lowest_with(self.gc_worker),
            SafePointSemantics::Barriers => self.gc_worker,
        }
    }
}

#[async_trait]
impl PdClient for FakePd {
    async fn now(&self) -> Result<Ts> {
        self.0.lock().check()?;
        Ok(self.next_ts())
    }

    async fn update_service_safe_point(&self, service: &str, ttl: Duration, safe_point: Ts) -> Result<Ts> {
        let mut state = self.0.lock();
        state.check()?;
        if ttl.is_zero() {
            state.services.remove(service);
        } else if safe_point >= state.bound() {
            let expires = Instant::now().checked_add(ttl);
            state.services.insert(service.to_owned(), Service { safe_point, expires });
        }
        Ok(state.bound())
    }

    async fn region_ranges(&self, range: KeyRange) -> Result<Vec<KeyRange>> {
        self.0.lock().check()?;
        Ok(vec![range])
    }
}
