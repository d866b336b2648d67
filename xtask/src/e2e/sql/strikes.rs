//! Kills `cdc run` and restarts the downstream at moments drawn from a seed.
//!
//! A strike is armed when the script reaches its statement. It falls a little later, during whichever wait the case is
//! in by then, so it also meets a changefeed that is catching up or recovering from the strike before.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::tally::Tally;
use crate::e2e::cdc::Cdc;
use crate::e2e::mysql::Server;

/// Per case, at any statement and at a DDL.
const KILLS: usize = 4;
const LONGEST_DELAY_MS: u64 = 150;
const LONGEST_ABSENCE_MS: u64 = 300;
/// Not every DDL of the source's reaches the downstream.
const DDL_PATIENCE: Duration = Duration::from_secs(1);
/// The longer ones make a restart replay rows and DDL that the downstream has.
const CHECKPOINT_INTERVALS: [&str; 3] = ["20ms", "300ms", "1s"];

const KILL: &str = "Kill";
const KILL_IN_DDL: &str = "KillInDdl";
const KILL_IN_OUTAGE: &str = "KillWhileDownstreamIsDown";
const SHUTDOWN: &str = "DownstreamShutdown";
const CRASH: &str = "DownstreamCrash";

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
    observer: Option<Conn>,
    /// The ts of the last DDL that was struck. Its note stays in the ledger until it has been recovered.
    struck_ddl: Option<String>,
}

impl Strikes {
    /// `is_ddl` has an entry for each statement of the script.
    pub(super) fn plan(seed: u64, is_ddl: &[bool]) -> Self {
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
                Some(&statement) => Strike { statement, delay: None, blow },
                None => {
                    let delay = Some(Duration::from_millis(rng.u64(..LONGEST_DELAY_MS)));
                    Strike { statement: rng.usize(..is_ddl.len().max(1)), delay, blow }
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
    pub(super) async fn poll(&mut self, cdc: &mut Cdc, downstream: &mut Server, tally: &Tally) -> Result<()> {
        if self.revive_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.revive(cdc)?;
        }
        let is_armed = |strike: &Strike| strike.statement < self.statements_run && self.revive_at.is_none();
        let Some(Strike { delay, blow, .. }) = self.planned.front().copied().filter(is_armed) else { return Ok(()) };
        let waited = self.armed_at.get_or_insert_with(Instant::now).elapsed();
        let is_due =
            waited >= delay.unwrap_or(DDL_PATIENCE) || delay.is_none() && self.new_ddl(downstream).await?.is_some();
        if !is_due {
            return Ok(());
        }
        self.planned.pop_front();
        self.armed_at = None;
        [KILL, KILL_IN_DDL, KILL_IN_OUTAGE, SHUTDOWN, CRASH].into_iter().for_each(|kind| tally.add(kind, 0));
        match blow {
            Blow::Kill { absence } => {
                cdc.kill()?;
                self.revive_at = Some(Instant::now() + absence);
                let interrupted = self.new_ddl(downstream).await?;
                tally.add(if interrupted.is_some() { KILL_IN_DDL } else { KILL }, 1);
                self.struck_ddl = interrupted.or(self.struck_ddl.take());
            }
            Blow::Restart { crash, kill } => {
                self.observer = None;
                if crash && cdc.checkpoint() >= Some(self.no_crash_before) {
                    downstream.crash().await?;
                    tally.add(CRASH, 1);
                } else {
                    downstream.stop().await?;
                    tally.add(SHUTDOWN, 1);
                }
                if kill {
                    cdc.kill()?;
                    self.revive(cdc)?;
                    tally.add(KILL_IN_OUTAGE, 1);
                }
                downstream.restart().await?;
            }
        }
        Ok(())
    }

    fn revive(&mut self, cdc: &mut Cdc) -> Result<()> {
        cdc.checkpoint_interval = self.intervals.pop().unwrap_or(cdc.checkpoint_interval);
        cdc.start()
    }

    /// The ts of a DDL that the ledger shows as begun, and that has not been struck yet.
    async fn new_ddl(&mut self, downstream: &Server) -> Result<Option<String>> {
        let observer = match &mut self.observer {
            Some(observer) => observer,
            none => none.insert(downstream.connect().await?),
        };
        let begun: Vec<String> = observer.query("SELECT ddl_ts FROM tidb_cdc.ddl_intent_v1").await?;
        Ok(begun.into_iter().find(|ts| Some(ts) != self.struck_ddl.as_ref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_fixes_the_plan_and_only_a_ddl_is_lain_in_wait_for() {
        let is_ddl: Vec<_> = (0..50).map(|statement| statement % 10 == 3).collect();
        let plan = |seed| Strikes::plan(seed, &is_ddl).planned;
        assert_eq!(plan(1), plan(1));
        assert_ne!(plan(1), plan(2));
        let in_ddl: Vec<_> = plan(1).into_iter().filter(|strike| strike.delay.is_none()).collect();
        assert!(in_ddl.len() >= KILLS && in_ddl.iter().all(|strike| is_ddl[strike.statement]));
        assert!(Strikes::plan(1, &[]).planned.iter().all(|strike| strike.delay.is_some()));
    }
}
