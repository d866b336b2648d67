//! PD's bookkeeping of garbage collection.

use std::collections::BTreeMap;

use tiderace_common::Ts;

/// The service id of TiDB's own entry.
const GC_WORKER: &str = "gc_worker";

/// The two implementations of `UpdateServiceGCSafePoint` that are in the field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GcSemantics {
    /// PD v7.5 to v8.5. The answer is the lowest entry, the caller's included, and `gc_worker` can run ahead of others.
    #[default]
    Classic,
    /// Later PD. The answer is always `gc_worker`'s entry, which cannot pass any other.
    Barrier,
}

/// One service's hold on garbage collection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceSafePoint {
    /// The holder.
    pub service_id: String,
    /// Snapshots at or above this stay readable.
    pub safe_point: Ts,
    /// When the entry lapses, in Unix seconds on PD's clock. `i64::MAX` means never.
    pub expires_at: i64,
}

pub(super) struct SafePoints {
    semantics: GcSemantics,
    worker: ServiceSafePoint,
    services: BTreeMap<String, ServiceSafePoint>,
    /// The point that garbage collection is using.
    collected: u64,
}

impl SafePoints {
    pub(super) fn new(semantics: GcSemantics) -> Self {
        let worker = ServiceSafePoint { service_id: GC_WORKER.into(), safe_point: Ts::ZERO, expires_at: i64::MAX };
        Self { semantics, worker, services: BTreeMap::new(), collected: 0 }
    }

    /// Returns the minimum holder. A safe point below it is dropped without an error.
    pub(super) fn update(
        &mut self,
        id: &str,
        ttl: i64,
        safe_point: Ts,
        now: i64,
    ) -> Result<ServiceSafePoint, &'static str> {
        if id == GC_WORKER {
            return match ttl {
                i64::MAX => Ok(self.advance_worker(safe_point, now)),
                _ => Err("TTL of gc_worker's service safe point must be infinity"),
            };
        }
        if self.semantics == GcSemantics::Classic {
            self.expire(now);
        }
        if ttl <= 0 {
            self.services.remove(id);
        } else if id.is_empty() {
            return Err("service id of service safepoint cannot be empty");
        } else if safe_point >= self.minimum().safe_point {
            let entry = ServiceSafePoint { service_id: id.into(), safe_point, expires_at: now.saturating_add(ttl) };
            self.services.insert(id.into(), entry);
        }
        Ok(self.minimum().clone())
    }

    /// Moves TiDB's own entry towards `target` and returns the minimum holder.
    pub(super) fn advance_worker(&mut self, target: Ts, now: i64) -> ServiceSafePoint {
        self.expire(now);
        match self.semantics {
            GcSemantics::Classic if target < self.minimum().safe_point => {}
            GcSemantics::Classic => self.worker.safe_point = target,
            GcSemantics::Barrier => {
                let allowed = self.services.values().map(|entry| entry.safe_point).fold(target, Ts::min);
                self.worker.safe_point = self.worker.safe_point.max(allowed);
            }
        }
        self.minimum().clone()
    }

    fn expire(&mut self, now: i64) {
        self.services.retain(|_, entry| entry.expires_at >= now);
    }

    fn minimum(&self) -> &ServiceSafePoint {
        let lowest = self.entries().min_by_key(|&entry| (entry.safe_point, &entry.service_id));
        lowest.filter(|_| self.semantics == GcSemantics::Classic).unwrap_or(&self.worker)
    }

    /// `gc_worker` first, then the others by id.
    pub(super) fn entries(&self) -> impl Iterator<Item = &ServiceSafePoint> {
        std::iter::once(&self.worker).chain(self.services.values())
    }

    pub(super) fn collected(&self) -> u64 {
        self.collected
    }

    /// Raises the point in use, which never moves back, and returns it.
    pub(super) fn raise_collected(&mut self, safe_point: u64) -> Result<u64, &'static str> {
        if self.semantics == GcSemantics::Barrier && safe_point > self.worker.safe_point.0 {
            return Err("trying to update GC safe point to a value that exceeds the txn safe point");
        }
        self.collected = self.collected.max(safe_point);
        Ok(self.collected)
    }
}
