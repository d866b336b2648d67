//! Changefeeds as the coordinator and their maintainers see them.

use tiderace_common::{BlockerKind, ChangefeedId, Ts};
use tiderace_maintainer::unstable::{Record, SafePoints, State};
use tiderace_maintainer::{Progress, SnapshotStage};
use tiderace_sink::mask_uri;

use super::page::{Labels, Page};
use super::{KEYSPACE_ID, labels_of};
use crate::server::Redaction;
use crate::server::api::scrub;

/// In bytes.
const MESSAGE_LIMIT: usize = 256;
const CODE_LIMIT: usize = 64;
const ELLIPSIS: &str = "...";

pub(super) fn describe_record(page: &mut Page, record: &Record, now: Ts) {
    let (info, feed) = (&record.info, [("namespace", &*record.keyspace), ("changefeed", record.id.as_str())]);
    let keyed = [&feed[..], &[KEYSPACE_ID]].concat();
    let (status, is_due) = match info.state {
        State::Normal => (0, true),
        State::Failed => (2, true),
        State::Stopped => (3, false),
        State::Finished => (4, false),
        State::Removed => (5, false),
        _ => (6, true),
    };
    let help = "0 normal, 2 failed, 3 stopped, 4 finished, 5 removed, 6 warning.";
    page.gauge("ticdc_owner_status", help, &keyed, status);
    // A changefeed that cannot be read has no checkpoint.
    if is_due && record.checkpoint > Ts::ZERO {
        let (checkpoint, resolved) = (record.checkpoint, record.resolved);
        let help = "The saved checkpoint, in Unix milliseconds.";
        page.gauge("ticdc_owner_checkpoint_ts", help, &feed, checkpoint.physical_ms());
        let help = "Seconds by which the saved checkpoint is behind PD's clock.";
        page.lag("ticdc_owner_checkpoint_ts_lag", help, &keyed, Some(checkpoint), now);
        let help = "How far the dispatchers had been given their changes at the last save, in Unix milliseconds.";
        page.gauge("ticdc_owner_resolved_ts", help, &feed, resolved.physical_ms());
        let help = "Seconds by which the saved resolved ts is behind PD's clock.";
        page.lag("ticdc_owner_resolved_ts_lag", help, &feed, Some(resolved), now);
    }
    let error = info.error.as_ref().or(info.warning.as_ref());
    if let Some(error) = error.filter(|_| matches!(info.state, State::Failed | State::Warning)) {
        let time = error.time.parse().map(|time: jiff::Timestamp| format!("{time:.0}")).unwrap_or_default();
        let message = publishable(&scrub(&error.message, &info.sink_uri), MESSAGE_LIMIT);
        let (state, code) = (info.state.to_string(), publishable(&error.code, CODE_LIMIT));
        let cause: &Labels<'_> = &[("state", &state), ("error_time", &time), ("code", &code), ("message", &message)];
        let help = "Always 1. The labels say why the changefeed has failed or has a warning.";
        page.gauge("ticdc_owner_changefeed_error_info", help, &[&feed, cause].concat(), 1);
    }
}

pub(super) fn describe_safe_points(page: &mut Page, safe_points: SafePoints) {
    let help = "Where this cluster holds the upstream's GC, in Unix milliseconds.";
    page.gauge("ticdc_gc_cdc_gc_safepoint", help, &[], safe_points.own.physical_ms());
    let help = "Where the service that is furthest behind holds the upstream's GC, in Unix milliseconds.";
    page.gauge("ticdc_gc_min_service_gc_safepoint", help, &[], safe_points.lowest.physical_ms());
}

pub(super) fn describe_maintainer(page: &mut Page, id: &ChangefeedId, progress: &Progress, now: Ts) {
    let feed = labels_of(id);
    if let Some(blocker) = &progress.blocker {
        let labels = [&feed[..], &[("kind", label_of(blocker.kind))]].concat();
        let help = "How long the checkpoint has waited, and on what.";
        page.gauge("tiderace_changefeed_blocked_seconds", help, &labels, blocker.waited.as_secs_f64());
    } else if progress.snapshot.as_ref().is_some_and(|snapshot| snapshot.stage == SnapshotStage::Copying) {
        let help = "Always 1. A snapshot is getting further, and the checkpoint waits for it.";
        page.gauge("tiderace_changefeed_copying", help, &feed, 1);
    }
    // Until then its sink is being opened.
    if progress.flushed > Ts::ZERO {
        let labels = [&feed[..], &[("mode", "default")]].concat();
        page.gauge("ticdc_scheduler_table_count", "Physical tables that are replicated.", &labels, progress.tables);
        let help = "Seconds by which the sink is behind PD's clock.";
        page.lag("ticdc_maintainer_checkpoint_ts_lag", help, &feed, Some(progress.flushed), now);
        let help = "Seconds by which the changes given to the dispatchers are behind PD's clock.";
        page.lag("ticdc_maintainer_resolved_ts_lag", help, &feed, Some(progress.resolved.max(progress.flushed)), now);
    }
}

/// Users' rules and dashboards select on these.
fn label_of(kind: BlockerKind) -> &'static str {
    match kind {
        BlockerKind::Pd => "pd",
        BlockerKind::Region => "region",
        BlockerKind::Lock => "lock",
        BlockerKind::Disk => "disk",
        BlockerKind::Memory => "memory",
        BlockerKind::Startup => "startup",
        BlockerKind::Backlog => "backlog",
        BlockerKind::Barrier => "barrier",
        BlockerKind::Ddl => "ddl",
        BlockerKind::Sink => "sink",
        BlockerKind::Metadata => "metadata",
        _ => "other",
    }
}

/// One short line without secrets or users' data, since anyone who can scrape may read it, and TiCDC may have written it.
fn publishable(text: &str, limit: usize) -> String {
    let masked = |word: &str| match word.find("://") {
        Some(at) => {
            let before = word[..at].trim_end_matches(|it: char| it.is_ascii_alphanumeric() || it == '+');
            format!("{before}{}", mask_uri(&word[before.len()..]))
        }
        None => word.to_owned(),
    };
    let mut line = Redaction::On.apply(text).split_whitespace().map(masked).collect::<Vec<_>>().join(" ");
    if line.len() > limit {
        line.truncate(line.floor_char_boundary(limit - ELLIPSIS.len()));
        line.push_str(ELLIPSIS);
    }
    line
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use serde_json::json;
    use tiderace_common::mock::FakePd;
    use tiderace_common::{Blocker, MemoryKeyValue};
    use tiderace_maintainer::Snapshot;
    use tiderace_maintainer::unstable::{ChangefeedInfo, Directory};

    use super::*;

    async fn samples(state: State, message: &str) -> Vec<String> {
        let (id, mut info) = ("feed".parse().unwrap(), ChangefeedInfo::default());
        let directory = Directory::new(Arc::new(MemoryKeyValue::default()), Arc::new(FakePd::default()), "default", 1);
        info.start_ts = Ts::from_parts(1_000, 7);
        directory.create(&id, info, async { Ok(()) }).await.unwrap();
        let mut record = directory.changefeed(&id).await.unwrap();
        let error = json!({"time": "2026-01-02T11:04:05.678+08:00", "code": "CDC:ErrX", "message": message});
        (record.info.state, record.info.warning) = (state, serde_json::from_value(error).unwrap());
        record.resolved = Ts::from_parts(3_000, 0);
        let mut page = Page::default();
        describe_record(&mut page, &record, Ts::from_parts(3_500, 0));
        let shorten = |line: &str| line.replace(r#"namespace="default",changefeed="feed""#, "cf");
        page.finish().lines().filter_map(|line| line.strip_prefix("ticdc_owner_")).map(shorten).collect()
    }

    #[tokio::test]
    async fn each_state_has_ticdc_s_number_and_only_those_that_are_due_have_a_lag() {
        let expected = [
            r#"changefeed_error_info{cf,state="failed",error_time="2026-01-02T03:04:05Z",code="CDC:ErrX",message="m"} 1"#,
            "checkpoint_ts{cf} 1000",
            r#"checkpoint_ts_lag{cf,keyspace_id="0"} 2.5"#,
            "resolved_ts{cf} 3000",
            "resolved_ts_lag{cf} 0.5",
            r#"status{cf,keyspace_id="0"} 2"#,
        ];
        assert_eq!(samples(State::Failed, "m").await, expected);
        let others = [
            (State::Normal, 0, 5),
            (State::Stopped, 3, 1),
            (State::Finished, 4, 1),
            (State::Removed, 5, 1),
            (State::Warning, 6, 6),
        ];
        for (state, number, count) in others {
            let samples = samples(state, "m").await;
            assert_eq!(samples[count - 1..], [format!(r#"status{{cf,keyspace_id="0"}} {number}"#)]);
        }
    }

    #[test]
    fn changefeed_is_copying_only_while_its_snapshot_gets_further() {
        let samples = |stage, blocker| {
            let (mut page, mut progress, mut snapshot) = (Page::default(), Progress::default(), Snapshot::default());
            snapshot.stage = stage;
            (progress.snapshot, progress.blocker) = (Some(snapshot), blocker);
            describe_maintainer(&mut page, &"feed".parse().unwrap(), &progress, Ts::ZERO);
            let text = page.finish().replace(r#"namespace="default",changefeed="feed""#, "cf");
            text.lines().filter_map(|line| line.strip_prefix("tiderace_changefeed_")).collect::<Vec<_>>().join("\n")
        };
        assert_eq!(samples(SnapshotStage::Copying, None), "copying{cf} 1");
        let blocker = Blocker::new(BlockerKind::Sink, "the sink", Duration::from_millis(7_500));
        assert_eq!(samples(SnapshotStage::Copying, Some(blocker)), r#"blocked_seconds{cf,kind="sink"} 7.5"#);
        assert_eq!(samples(SnapshotStage::Requested, None), "");
        assert_eq!(samples(SnapshotStage::Done, None), "");
    }

    #[test]
    fn message_is_one_short_line_without_secrets_or_data() {
        let shown = |text: &str| publishable(text, MESSAGE_LIMIT);
        assert_eq!(shown("key ‹a›› b› of\n\tt, and ‹never closed"), "key ? of t, and ?");
        for text in [
            "uri=mysql://root:hunter2@db:3306/ is down",
            "\"mysql+ssl://root:hunter2@db/\",",
            "(s3://bucket/?secret-access-key=hunter2)",
            "kafka://a:1,b:2/topic?sasl-password=hunter2",
            "mysql://root:hunter2",
        ] {
            assert!(!shown(text).contains("hunter2") && shown(text).contains("://"), "{}", shown(text));
        }
        assert_eq!(shown(&"é".repeat(1_000)), "é".repeat(126) + "...");
    }
}
