//! Kills `cdc run` and restarts the downstream at moments drawn from a seed.
//!
//! A strike is armed when the script reaches its statement. It falls a little later, during whichever wait the case is
//! in by then, so it also meets a changefeed that is catching up or recovering from the strike before.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::destination::{Destination, Outage};
use super::servers::Servers;
use super::tally::Tally;
use crate::e2e::cdc::Cdc;

/// Per case, at any statement and at a DDL.
const KILLS: usize = 4;
const LONGEST_DELAY_MS: u64 = 150;
const LONGEST_ABSENCE_MS: u64 = 300;
/// Not every DDL of the source's reaches the downstream.
const DDL_PATIENCE: Duration = Duration::from_secs(1);
/// The longer ones make a restart replay rows and DDL that the downstream has.
const CHECKPOINT_INTERVALS: [&str; 3] = ["20ms", "300ms", "1s"];

pub(super) const KILL: &str = "Kill";
/// Starts the names of the outages.
pub(super) const OUTAGE: &str = "Downstream";
const KILL_IN_DDL: &str = "KillInDdl";
const KILL_IN_OUTAGE: &str = "KillWhileDownstreamIsDown";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Strike {
    statement: usize,
    /// `None` waits for the downstream to be in the middle of a DDL.
    delay: Option<Duration>,
    blow: Blow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Blow {
    Kill { absence: Duration },
    Restart { crash: bool, kill: bool },
}

#[derive(Default)]
pub(super) struct Strikes {
    planned: VecDeque<Strike>,
    intervals: Vec<&'static str>,
    /// The statements that the source has run.
    pub(super) statements_run: usize,
    /// MySQL does not recover from a crash inside CREATE or DROP DATABASE unaided. Until the checkpoint has reached
    /// this ts, the downstream is shut down instead.
    pub(super) no_crash_before: u64,
    armed_at: Option<Instant>,
    revive_at: Option<Instant>,
    /// The ts of the last DDL that was struck. Its note stays in the ledger until it has been recovered.
    struck_ddl: Option<String>,
}

impl Strikes {
    /// `is_ddl` has an entry for each statement of the script. `shows_ddl` is the destination's.
    pub(super) fn plan(seed: u64, is_ddl: &[bool], shows_ddl: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let ddls: Vec<_> = (0..is_ddl.len()).filter(|&statement| is_ddl[statement]).collect();
        let mut planned = Vec::new();
        for number in 0..=2 * KILLS {
            let (blow, in_ddl) = if number < 2 * KILLS {
                (Blow::Kill { absence: Duration::from_millis(rng.u64(..LONGEST_ABSENCE_MS)) }, number < KILLS)
            } else {
                (Blow::Restart { crash: rng.u8(..3) > 0, kill: rng.bool() }, rng.bool())
            };
            planned.push(match rng.choice(&ddls).filter(|_| in_ddl) {
                Some(&statement) if shows_ddl => Strike { statement, delay: None, blow },
                ddl => {
                    let delay = Some(Duration::from_millis(rng.u64(..LONGEST_DELAY_MS)));
                    Strike { statement: ddl.copied().unwrap_or_else(|| rng.usize(..is_ddl.len().max(1))), delay, blow }
                }
            });
        }
        planned.sort_by_key(|strike| strike.statement);
        let intervals = planned.iter().filter_map(|_| rng.choice(CHECKPOINT_INTERVALS)).collect();
        Self { planned: planned.into(), intervals, ..Self::default() }
    }

    /// Whether all have fallen and `cdc` runs.
    pub(super) fn are_over(&self) -> bool {
        self.planned.is_empty() && self.revive_at.is_none()
    }

    /// Does what is due. The downstream is up whenever this returns.
    pub(super) async fn poll<D: Destination>(
        &mut self,
        cdc: &mut Cdc,
        servers: &mut Servers,
        destination: &mut D,
        tally: &Tally,
    ) -> Result<()> {
        if self.revive_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.revive(cdc)?;
        }
        let is_armed = |strike: &Strike| strike.statement < self.statements_run && self.revive_at.is_none();
        let Some(Strike { delay, blow, .. }) = self.planned.front().copied().filter(is_armed) else { return Ok(()) };
        let waited = self.armed_at.get_or_insert_with(Instant::now).elapsed();
        let is_due = waited >= delay.unwrap_or(DDL_PATIENCE)
            || delay.is_none() && self.new_ddl(servers, destination).await?.is_some();
        if !is_due {
            return Ok(());
        }
        self.planned.pop_front();
        self.armed_at = None;
        let kills = [(KILL, true), (KILL_IN_DDL, D::SHOWS_DDL), (KILL_IN_OUTAGE, !D::OUTAGES.is_empty())];
        kills.into_iter().filter(|(_, is_possible)| *is_possible).for_each(|(kind, _)| tally.add(kind, 0));
        D::OUTAGES.iter().for_each(|outage| tally.add(&outage_kind(*outage), 0));
        match blow {
            Blow::Kill { absence } => {
                cdc.kill()?;
                self.revive_at = Some(Instant::now() + absence);
                let interrupted = self.new_ddl(servers, destination).await?;
                tally.add(if interrupted.is_some() { KILL_IN_DDL } else { KILL }, 1);
                self.struck_ddl = interrupted.or(self.struck_ddl.take());
            }
            Blow::Restart { crash, kill } => {
                let may_crash = crash && cdc.checkpoint() >= Some(self.no_crash_before);
                let wish = if may_crash { Outage::Crash } else { Outage::Shutdown };
                let Some(outage) = destination.interrupt(servers, wish).await? else { return Ok(()) };
                tally.add(&outage_kind(outage), 1);
                if kill {
                    cdc.kill()?;
                    self.revive(cdc)?;
                    tally.add(KILL_IN_OUTAGE, 1);
                }
                destination.resume(servers).await?;
            }
        }
        Ok(())
    }

    fn revive(&mut self, cdc: &mut Cdc) -> Result<()> {
        cdc.checkpoint_interval = self.intervals.pop().unwrap_or(cdc.checkpoint_interval);
        cdc.start()
    }

    /// The ts of a DDL that has begun, and that has not been struck yet.
    async fn new_ddl(&self, servers: &Servers, destination: &mut impl Destination) -> Result<Option<String>> {
        Ok(destination.begun_ddl(servers).await?.into_iter().find(|ts| Some(ts) != self.struck_ddl.as_ref()))
    }
}

fn outage_kind(outage: Outage) -> String {
    format!("{OUTAGE}{outage:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_fixes_the_plan_and_only_a_ddl_is_lain_in_wait_for() {
        let is_ddl: Vec<_> = (0..50).map(|statement| statement % 10 == 3).collect();
        let plan = |seed| Strikes::plan(seed, &is_ddl, true).planned;
        assert_eq!(plan(1), plan(1));
        assert_ne!(plan(1), plan(2));
        let in_ddl: Vec<_> = plan(1).into_iter().filter(|strike| strike.delay.is_none()).collect();
        assert!(in_ddl.len() >= KILLS && in_ddl.iter().all(|strike| is_ddl[strike.statement]));
        assert!(Strikes::plan(1, &[], true).planned.iter().all(|strike| strike.delay.is_some()));
    }
}
