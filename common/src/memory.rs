//! Accounting for buffered bytes.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

/// A limit on buffered bytes, shared by its clones.
///
/// A process cuts its memory into one budget per stage, so that a full stage can never starve the stage that
/// would drain it. The budget only counts: past the limit, its user spills or waits.
#[derive(Clone, Debug)]
pub struct MemoryBudget(Arc<Account>);

#[derive(Debug)]
struct Account {
    limit: AtomicUsize,
    used: AtomicUsize,
    released: Notify,
}

/// Bytes counted against a [`MemoryBudget`] until this is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: MemoryBudget,
    bytes: usize,
}

impl MemoryBudget {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Account { limit: limit.into(), used: 0.into(), released: Notify::new() }))
    }

    /// The limit, in bytes.
    pub fn limit(&self) -> usize {
        self.0.limit.load(Ordering::SeqCst)
    }

    /// Changes the limit. What is reserved stays so, even if it no longer fits.
    pub fn set_limit(&self, limit: usize) {
        if self.0.limit.swap(limit, Ordering::SeqCst) < limit {
            self.0.released.notify_waiters();
        }
    }

    /// The bytes reserved now. Can exceed the limit.
    pub fn used(&self) -> usize {
        self.0.used.load(Ordering::SeqCst)
    }

    /// Reserves `bytes` if they fit. More than the whole limit fits when nothing else is reserved.
    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let add = |used| self.fits(used, bytes).then(|| used + bytes);
        self.0.used.fetch_update(Ordering::SeqCst, Ordering::SeqCst, add).ok()?;
        Some(Reservation { budget: self.clone(), bytes })
    }

    /// Counts `bytes` that are in memory already, whether or not they fit.
    pub fn force_reserve(&self, bytes: usize) -> Reservation {
        self.0.used.fetch_add(bytes, Ordering::SeqCst);
        Reservation { budget: self.clone(), bytes }
    }

    /// Waits until `bytes` fit, and reserves them. Cancel-safe.
    ///
    /// Waiters are served in no order. Each release wakes them all, and any that fits goes ahead, as does a newcomer. So
    /// a large request waits for as long as smaller ones keep the budget too full for it; callers that need turns
    /// queue in front of the budget.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        loop {
            let mut released = pin!(self.0.released.notified());
            released.as_mut().enable();
            if let Some(reservation) = self.try_reserve(bytes) {
                return reservation;
            }
            released.await;
        }
    }

    fn fits(&self, used: usize, bytes: usize) -> bool {
        used == 0 || used.checked_add(bytes).is_some_and(|total| total <= self.limit())
    }
}

impl Reservation {
    /// The bytes counted.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The budget that counts them.
    pub fn budget(&self) -> &MemoryBudget {
        &self.budget
    }

    /// Counts `bytes` instead, whether or not they fit.
    pub fn resize(&mut self, bytes: usize) {
        let account = &self.budget.0;
        if bytes > self.bytes {
            account.used.fetch_add(bytes - self.bytes, Ordering::SeqCst);
        } else if bytes < self.bytes {
            account.used.fetch_sub(self.bytes - bytes, Ordering::SeqCst);
            account.released.notify_waiters();
        }
        self.bytes = bytes;
    }

    /// Moves `bytes` into a reservation of their own. What this one lacks is counted whether or not it fits.
    pub fn split_off(&mut self, bytes: usize) -> Reservation {
        self.resize(self.bytes.max(bytes));
        self.bytes -= bytes;
        Reservation { budget: self.budget.clone(), bytes }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn oversized_reservation_passes_only_alone() {
        let budget = MemoryBudget::new(10);
        let small = budget.try_reserve(1).unwrap();
        assert!(budget.try_reserve(10).is_none());
        drop(small);
        let large = budget.try_reserve(100).unwrap();
        assert!(budget.try_reserve(1).is_none());
        drop(large);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn split_keeps_the_total_until_a_part_is_dropped() {
        let budget = MemoryBudget::new(10);
        let mut whole = budget.force_reserve(8);
        let (first, second) = (whole.split_off(5), whole.split_off(5));
        assert_eq!((whole.bytes(), budget.used()), (0, 10));
        drop(first);
        assert_eq!(budget.used(), second.bytes());
    }

    #[test]
    fn higher_limit_wakes_a_waiter() {
        let budget = MemoryBudget::new(10);
        let _held = budget.force_reserve(10);
        let (mut waiter, mut context) =
            (pin!(budget.reserve(5)), std::task::Context::from_waker(std::task::Waker::noop()));
        assert!(waiter.as_mut().poll(&mut context).is_pending());
        budget.set_limit(15);
        assert!(waiter.poll(&mut context).is_ready());
    }

    #[tokio::test]
    async fn release_wakes_a_waiter() {
        let budget = MemoryBudget::new(10);
        let held = budget.force_reserve(10);
        let (reserved, ()) = tokio::join!(budget.reserve(4), async { drop(held) });
        assert_eq!((reserved.bytes(), budget.used()), (4, 4));
    }
}
