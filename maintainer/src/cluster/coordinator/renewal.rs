//! Brings the cluster's service safe points in PD in line with the checkpoints.
//!
//! PD cannot tell a deposed coordinator from its successor, and the deposed one may not know of a changefeed. So a
//! coordinator changes a safe point only just after etcd has confirmed it, and a new one lets that time pass before it
//! takes away a changefeed's own hold.

use std::time::Duration;

use tiderace_common::{Condition, Error, Result, Ts};
use tokio::time::{Instant, timeout};

use super::{Coordinator, LONGEST_WAIT};
use crate::cluster::{Directory, SafePoints};

const RELEASES_PER_TICK: usize = 32;

/// Changes safe points for as long as etcd confirms the election.
struct Mandate<'a> {
    directory: &'a Directory,
    is_elected: &'a Condition,
    /// From before etcd was asked.
    confirmed_at: Option<Instant>,
}

impl Coordinator<'_> {
    pub(super) async fn hold_gc(&mut self) -> Result<()> {
        let (directory @ Directory { pd, keys, .. }, began) = (&self.shared.directory, Instant::now());
        self.board.handle_time(in_time("PD", pd.now()).await?, Instant::now());
        let mut mandate = Mandate { directory, is_elected: &self.is_elected, confirmed_at: None };
        // PD stores nothing below its bound, so the checkpoints that it has passed have to be left out first.
        let safe_points = loop {
            let Some(own) = self.board.lowest_checkpoint().map(Ts::prev) else { break None };
            self.may_hold_gc = true;
            let lowest = mandate.hold(&keys.gc_service, self.shared.options.gc_ttl, own).await?;
            self.board.handle_gc_bound(own, lowest);
            if lowest <= own {
                break Some(SafePoints { own, lowest });
            }
        };
        *self.shared.safe_points.lock() = safe_points;
        if safe_points.is_none() && self.may_hold_gc {
            mandate.release(&keys.gc_service).await?;
            self.may_hold_gc = false;
        }
        // A predecessor may have taken that long to begin a change, and as long again to end it.
        let releases = if began < self.elected_at + 2 * LONGEST_WAIT { 0 } else { RELEASES_PER_TICK };
        let held = self.board.passing_holds().take(releases).map(|(id, runs)| (id.clone(), runs));
        for (changefeed, runs) in held.collect::<Vec<_>>() {
            // One that does not run may be in the middle of a resume, from a ts that nothing else covers.
            let [creating, resuming] = keys.passing_gc_services(&changefeed);
            for service in [runs.then_some(resuming), Some(creating)].into_iter().flatten() {
                mandate.release(&service).await?;
            }
            self.board.handle_released(&changefeed);
            // Scheduling has waited long enough. The rest follow at the next tick.
            if began.elapsed() > LONGEST_WAIT {
                break;
            }
        }
        Ok(())
    }
}

impl Mandate<'_> {
    /// Returns the lowest safe point of all services.
    async fn hold(&mut self, service: &str, ttl: Duration, safe_point: Ts) -> Result<Ts> {
        let Directory { store, pd, .. } = self.directory;
        if !self.is_fresh() {
            let (asked_at, confirm) = (Instant::now(), store.commit(vec![self.is_elected.clone()], Vec::new()));
            self.confirmed_at = in_time("etcd", confirm).await?.map(|_| asked_at);
        }
        if !self.is_fresh() {
            return Err(Error::unavailable("this node may no longer be the coordinator"));
        }
        in_time("PD", pd.update_service_safe_point(service, ttl, safe_point)).await
    }

    async fn release(&mut self, service: &str) -> Result<()> {
        self.hold(service, Duration::ZERO, Ts::ZERO).await.map(drop)
    }

    fn is_fresh(&self) -> bool {
        self.confirmed_at.is_some_and(|at| at.elapsed() <= LONGEST_WAIT)
    }
}

async fn in_time<T>(whom: &str, call: impl Future<Output = Result<T>>) -> Result<T> {
    let too_slow = |_| Error::unavailable(format_args!("{whom} gave no answer within {LONGEST_WAIT:?}"));
    timeout(LONGEST_WAIT, call).await.map_err(too_slow)?
}
