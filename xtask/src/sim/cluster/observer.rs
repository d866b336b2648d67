//! Judges what the cluster stores in etcd, read as an outside tool would read it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tiderace_common::{ChangefeedId, Ts, Write};
use tokio::time::Instant;

use crate::sim::feed::{Feed, State};
use crate::sim::judge::{Verdict, check};
use crate::sim::totals::Seen;
use crate::sim::world::World;

/// Once the faults have ended, a checkpoint that stands still for this long must not read as normal.
const LONGEST_SILENCE: Duration = Duration::from_secs(40);
/// What the errors say that fence a term: the maintainer's, and those of the models of etcd and the sink.
const INTERRUPTIONS: [&str; 5] = [
    " was lost",
    "this node's lease has run out",
    "this node's seat has been taken from it",
    "the lease has ended",
    "a later term has opened the sink",
];

pub(super) struct Observer {
    world: Arc<World>,
    /// The changefeeds that read as normal, and since when without progress.
    normal: Mutex<BTreeMap<ChangefeedId, Instant>>,
}

impl Observer {
    pub(super) fn new(world: Arc<World>) -> Self {
        Self { world, normal: Mutex::default() }
    }

    pub(super) fn see(&self, write: &Write) {
        let Write::Put(key, value, _) = write else {
            return self.world.chaos.trace(format_args!("etcd {write:?}"));
        };
        self.world.chaos.trace(format_args!("etcd puts {key} {}", String::from_utf8_lossy(value)));
        let parts: Vec<_> = key.split('/').collect();
        let ([.., "changefeed", kind, id] | [.., kind @ "seat", id, _]) = parts[..] else {
            return;
        };
        let Some(feed) = id.parse().ok().and_then(|id| self.world.feeds.get(&id)) else {
            return;
        };
        let document: Value = serde_json::from_slice(value).unwrap_or_default();
        feed.judge(|state| match kind {
            "status" => self.check_status(feed, state, Ts(document["checkpoint-ts"].as_u64().unwrap_or(0))),
            "info" => self.check_info(feed, state, &document),
            _ => {
                let is_interrupted = document["ending"]["interrupted"].is_string();
                feed.chaos.count(|totals| _ = is_interrupted.then(|| totals.saw(Seen::TermInterrupted)));
                Ok(())
            }
        });
    }

    pub(super) fn check_states(&self) {
        for (id, since) in self.normal.lock().iter().filter(|(id, _)| !self.world.feeds[*id].is_complete()) {
            if self.world.chaos.calm_at.max(*since).elapsed() > LONGEST_SILENCE {
                self.world.chaos.violate("silent stall", format_args!("{id} is stuck, and reads as normal"));
            }
        }
    }

    fn check_status(&self, feed: &Feed, state: &mut State, checkpoint: Ts) -> Verdict {
        let before = std::mem::replace(&mut state.saved.checkpoint, checkpoint);
        check!("checkpoint", checkpoint >= before, "it fell from {before} to {checkpoint}");
        if checkpoint == before {
            return Ok(());
        }
        self.normal.lock().entry(feed.plan.changefeed.id.clone()).and_modify(|since| *since = Instant::now());
        state.judge.check_checkpoint(checkpoint)
    }

    fn check_info(&self, feed: &Feed, state: &mut State, info: &Value) -> Verdict {
        let (id, cause) = (&feed.plan.changefeed.id, info["error"]["message"].as_str().unwrap_or(""));
        let saw = |seen| feed.chaos.count(|totals| totals.saw(seen));
        if info["state"] == "normal" {
            self.normal.lock().entry(id.clone()).or_insert_with(Instant::now);
            return Ok(());
        }
        self.normal.lock().remove(id);
        match info["state"].as_str() {
            Some("warning") if info["error"]["code"] == "CDC:ErrChangefeedStuck" => saw(Seen::StuckWarning),
            // Several terms in a row have lost a node.
            Some("warning") if INTERRUPTIONS.iter().any(|it| cause.contains(it)) => {}
            Some("warning") => {
                saw(Seen::RetryWarning);
                feed.check_failure(state, true, cause)?;
            }
            Some("failed") => feed.check_failure(state, false, cause)?,
            Some("finished") => {
                let checkpoint = state.saved.checkpoint;
                check!("failure", Some(checkpoint) == feed.plan.changefeed.target_ts, "it finished at {checkpoint}");
                state.has_ended = true;
                saw(Seen::TargetReached);
            }
            _ => {}
        }
        Ok(())
    }
}
