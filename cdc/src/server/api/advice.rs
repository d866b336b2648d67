//! What to tell an operator about each thing that can hold a checkpoint.

use std::time::Duration;

use serde::Serialize;
use tiderace_common::{Blocker, BlockerKind, Ts};
use tiderace_maintainer::Snapshot;
use tiderace_maintainer::unstable::{RunningError, State};

/// A checkpoint that moves, but is further behind than this, is catching up.
const FAR_BEHIND: Duration = Duration::from_secs(60);
const GC_CODES: [&str; 3] = ["ErrGCTTLExceeded", "ErrSnapshotLostByGC", "ErrStartTsBeforeGC"];

#[derive(Debug, Serialize)]
pub(super) struct Verdict {
    held: bool,
    kind: &'static str,
    cause: String,
    /// Zero if it is not known.
    waited_seconds: f64,
    advice: String,
}

impl Verdict {
    /// For a changefeed whose maintainer has answered.
    pub(super) fn running(blocker: Option<&Blocker>, error: Option<&RunningError>, lag: Duration) -> Self {
        match (blocker, error) {
            (Some(blocker), _) => {
                let (kind, advice) = advice_on(blocker.kind);
                let verdict = Self::held(kind, format!("waiting for {}", blocker.what), advice);
                Self { waited_seconds: blocker.waited.as_secs_f64(), ..verdict }
            }
            (None, Some(error)) => Self::retrying(error),
            (None, None) if lag > FAR_BEHIND => Self::free(
                "none",
                "the checkpoint is behind, but has not stood still",
                "Ask again: the lag should be falling. If it grows, the sink or the node is too slow for the \
                 upstream's writes; look at the slowest table, and give the sink more workers or add a node.",
            ),
            (None, None) => Self::free("none", "the checkpoint keeps up", "Nothing needs doing."),
        }
    }

    /// For a changefeed whose snapshot is getting further.
    pub(super) fn copying(snapshot: &Snapshot) -> Self {
        let Snapshot { tables_done, tables_total, rows, percent, .. } = snapshot;
        Self::held(
            "snapshot",
            format!("a snapshot is being copied: {percent}%, {rows} rows, {tables_done} of {tables_total} tables"),
            "The checkpoint moves once every table is copied. Follow that with `cdc cli changefeed snapshot`.",
        )
    }

    /// For a changefeed that has no maintainer.
    pub(super) fn not_running(state: State, error: Option<&RunningError>, has_owner: bool) -> Self {
        match (state, error) {
            (State::Stopped, _) => Self::held(
                "stopped",
                "the changefeed is paused",
                "Run `cdc cli changefeed resume`. Until then it holds the upstream's GC, for gc-ttl at most.",
            ),
            (State::Failed, error) => Self::failed(error.map_or("the changefeed has failed", |error| &error.message)),
            (State::Finished, _) => Self::free(
                "finished",
                "the changefeed has reached its target ts",
                "Remove it. To replicate further, create one that starts at this checkpoint.",
            ),
            (State::Removed, _) => {
                Self::free("removed", "the changefeed is being removed", "It goes once its nodes have stopped.")
            }
            _ if !has_owner => Self::held(
                "owner",
                "this node knows of no owner, which would start the changefeed",
                "Check that the nodes reach PD, and look in their logs for why they cannot keep a lease.",
            ),
            (_, Some(error)) => Self::retrying(error),
            (_, None) => Self::held(
                "placement",
                "the changefeed has no maintainer: it is being started, or moved to another node",
                "Ask again in a few seconds. After the loss of a node it starts once that node's lease has ended. If \
                 this lasts, check with `cdc cli capture list` that a node is up and not stopping.",
            ),
        }
    }

    pub(super) fn silent_node(cause: String, lease: Duration) -> Self {
        let advice = format!(
            "If that node is down, the changefeed moves when its lease ends, within about {}s. If it is up, check that \
             the nodes reach each other at their advertise-addr, and ask that node itself.",
            lease.as_secs()
        );
        Self::held("node", cause, &advice)
    }

    /// A wait that does not know its age has lasted since the changefeed's error.
    pub(super) fn dated_by(mut self, error: Option<&RunningError>, now: Ts) -> Self {
        if let Some(time) = error.and_then(|error| error.time.parse::<jiff::Timestamp>().ok())
            && let Ok(millis) = u64::try_from(time.as_millisecond())
            && self.waited_seconds == 0.0
        {
            self.waited_seconds = Duration::from_millis(now.physical_ms().saturating_sub(millis)).as_secs_f64();
        }
        self
    }

    fn retrying(error: &RunningError) -> Self {
        let advice = format!(
            "Mend the cause. The changefeed is tried again after pauses that grow from 10 seconds to 10 minutes; pause \
             and resume it to try at once.{}",
            skip_hint(&error.message)
        );
        Self::held("retry", &error.message, &advice)
    }

    fn failed(message: &str) -> Self {
        if GC_CODES.iter().any(|code| message.contains(code)) {
            let advice = "The upstream no longer keeps the changes after the checkpoint. Load the downstream again from \
                          a snapshot, then resume with --overwrite-checkpoint-ts at that snapshot's ts.";
            return Self::held("gc", message, advice);
        }
        let advice = format!(
            "Mend the cause, with `cdc cli changefeed update` if it is a setting, then run `cdc cli changefeed \
             resume`.{} The checkpoint is kept for gc-ttl.",
            skip_hint(message)
        );
        Self::held("failed", message, &advice)
    }

    fn held(kind: &'static str, cause: impl Into<String>, advice: &str) -> Self {
        Self { held: true, kind, cause: cause.into(), waited_seconds: 0.0, advice: advice.to_owned() }
    }

    fn free(kind: &'static str, cause: &str, advice: &str) -> Self {
        Self { held: false, ..Self::held(kind, cause, advice) }
    }
}

fn skip_hint(message: &str) -> &'static str {
    let names_a_ts = ["DDL at ", "committed at ", "committed from ", "DDL job "].iter().any(|it| message.contains(it));
    // Leaving data out is no cure for a downstream that is away.
    if !names_a_ts || ["connection ", "connectionerror"].iter().any(|it| message.to_lowercase().contains(it)) {
        return "";
    }
    " As a last resort, to go on without the DDL or the transaction that the error names, give its commit ts to `cdc cli changefeed skip`."
}

fn advice_on(kind: BlockerKind) -> (&'static str, &'static str) {
    match kind {
        BlockerKind::Pd => ("pd", "Check that PD has a leader, and that this node reaches it."),
        BlockerKind::Region => (
            "region",
            "Check that the region has a leader, and that its TiKV store is up and can be reached from the nodes. A \
             first scan of much data ends by itself.",
        ),
        BlockerKind::Lock => (
            "lock",
            "Wait for the upstream transaction, or find it by its start ts in INFORMATION_SCHEMA.CLUSTER_TIDB_TRX and \
             kill it. The locks of a writer that has crashed are resolved without help.",
        ),
        BlockerKind::Disk => (
            "disk",
            "Free space in the node's data-dir, or mend its disk. Pausing a changefeed that is far behind frees what \
             is kept for it.",
        ),
        BlockerKind::Memory => (
            "memory",
            "Rows arrive faster than the sink or the disk takes them. Speed those up, or raise the changefeed's \
             memory-quota and the node's --memory-budget.",
        ),
        BlockerKind::Startup => (
            "startup",
            "This ends by itself, and takes longer with many tables. If it lasts, read the log of the node that is \
             named, and check that the nodes reach each other at their advertise-addr.",
        ),
        BlockerKind::Backlog => (
            "backlog",
            "Stored changes are being worked off. If the lag does not fall, give the node more cores or add a node.",
        ),
        BlockerKind::Barrier => (
            "barrier",
            "A DDL or a syncpoint waits until every table that it concerns has got there. Look at the slowest table.",
        ),
        BlockerKind::Ddl => (
            "ddl",
            "The downstream is running the statement; look there for its progress or for a lock that it waits for. To \
             go on without it, give its commit ts to `cdc cli changefeed skip --ddl`.",
        ),
        BlockerKind::Sink => (
            "sink",
            "Check that the downstream is up and can be reached, and look there for locks, slow writes or a full disk.",
        ),
        BlockerKind::Metadata => ("metadata", "Check that PD's etcd has a leader and is within its space quota."),
        _ => ("other", "Read the log of the node that has the maintainer."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(message: &str) -> RunningError {
        let mut error = RunningError::default();
        (error.time, error.message) = ("1970-01-01T00:00:10Z".into(), message.into());
        error
    }

    #[test]
    fn each_blocker_has_a_kind_and_advice_of_its_own() {
        use BlockerKind::*;
        let kinds = [Pd, Region, Lock, Disk, Memory, Startup, Backlog, Barrier, Ddl, Sink, Metadata];
        for kind in kinds {
            let verdict = Verdict::running(Some(&Blocker::new(kind, "it", Duration::from_secs(7))), None, FAR_BEHIND);
            assert_eq!((verdict.held, verdict.kind), (true, &*format!("{kind:?}").to_lowercase()));
            assert_eq!(verdict.dated_by(Some(&error("")), Ts::MAX).waited_seconds, 7.0);
        }
        assert_eq!(std::collections::BTreeSet::from(kinds.map(|kind| advice_on(kind).1)).len(), kinds.len());
    }

    #[test]
    fn skip_is_offered_only_for_what_was_rejected() {
        for (message, is_offered) in [
            ("[CDC:ErrExecDDLFailed] DDL at 5 (ALTER TABLE t ADD KEY (a(9))): error 1089", true),
            ("[CDC:ErrMySQLTxnError] rows of `a`.`b`, committed at 5: error 1406", true),
            ("rows of `a`.`b`, committed from 5 to 7: Connection refused", false),
            ("DDL job 3 (rename table) at 5 on `a`.`connections` cannot be replicated", true),
            ("the redo log is not supported", false),
        ] {
            assert_eq!(!skip_hint(message).is_empty(), is_offered, "{message}");
        }
    }

    #[test]
    fn changefeed_without_a_maintainer_is_explained_by_its_state() {
        let (lost, rejected) = (error("[CDC:ErrSnapshotLostByGC]gone"), error("the DDL committed at 5 failed"));
        for (state, error, has_owner, kind, advice) in [
            (State::Stopped, None, true, "stopped", "resume"),
            (State::Failed, Some(&lost), true, "gc", "--overwrite-checkpoint-ts"),
            (State::Failed, Some(&rejected), true, "failed", "changefeed skip"),
            (State::Warning, Some(&rejected), true, "retry", "changefeed skip"),
            (State::Normal, None, true, "placement", "lease"),
            (State::Normal, None, false, "owner", "PD"),
        ] {
            let verdict = Verdict::not_running(state, error, has_owner).dated_by(error, Ts::from_parts(12_500, 0));
            assert!(verdict.held && verdict.kind == kind && verdict.advice.contains(advice), "{verdict:?}");
            assert_eq!(verdict.waited_seconds, if error.is_some() { 2.5 } else { 0.0 });
        }
        assert!(!Verdict::not_running(State::Finished, None, true).held);
    }
}
