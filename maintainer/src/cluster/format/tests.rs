//! The samples are what format 1 looks like. They never change: a new format gets new ones.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::json;
use tiderace_common::{ChangefeedId, MaintainerEpoch, Revision, Ts};

use super::*;
use crate::cluster::roster::{Ending, Seat};
use crate::cluster::{ChangefeedInfo, Liveness, NodeInfo, Record, RunningError, State};

const START: u64 = 449_530_430_827_331_584;

/// Also checks that it would be written back as it is.
fn read<T: DeserializeOwned + Serialize>(sample: &str) -> T {
    let value = serde_json::from_str(sample).unwrap();
    assert_eq!(json!(value), sample.parse::<Value>().unwrap());
    value
}

fn info() -> ChangefeedInfo {
    read(include_str!("../../../tests/cluster/samples/info.json"))
}

#[test]
fn info_of_format_1_is_read() {
    let info = info();
    assert_eq!((info.upstream_id, &*info.sink_uri, &*info.creator_version), (7, "blackhole://", "v0.1.0"));
    assert_eq!((info.start_ts, info.target_ts, info.epoch), (Ts(START), Ts(START + 100), MaintainerEpoch(START + 3)));
    assert_eq!((&*info.create_time, info.state, info.admin_job_type), ("2026-01-01T00:00:00Z", State::Failed, 1));
    let error = |code, cause| RunningError::new(Ts::from_parts(1_767_323_045_000, 0), "10.0.0.1:8300", code, cause);
    assert_eq!(info.error, Some(error("CDC:ErrChangefeedUnretryable", "given up")));
    assert_eq!(info.warning, Some(error("CDC:ErrChangefeedRetryable", "tried again")));
    assert_eq!(info.patience(), Duration::from_secs(60));
    assert_eq!(json!(info.first_status())["tiderace-snapshot"]["stage"], "requested");
    assert!(info.other.keys().eq(["id"]) && info.other["id"]["id"]["high"] == u64::MAX);

    let states = read::<[State; 6]>(r#"["normal", "warning", "stopped", "failed", "finished", "removed"]"#);
    assert_eq!(states, [State::Normal, State::Warning, State::Stopped, State::Failed, State::Finished, State::Removed]);
}

#[test]
fn status_of_format_1_is_read() {
    let (sample, id) = (include_str!("../../../tests/cluster/samples/status.json"), "shop".parse::<ChangefeedId>());
    let record = Record::new(&(&id.unwrap()).into(), (Ok(info()), Revision(1)), Some((Ok(read(sample)), Revision(2))));
    assert_eq!([record.checkpoint, record.last_commit, record.resolved], [10, 20, 30].map(|above| Ts(START + above)));
    assert!(record.is_fresh && record.snapshot().unwrap().unwrap().is_done());
    assert_eq!(record.copied_at(), Ts(START + 9));
    assert_eq!(json!(record.status()), sample.parse::<Value>().unwrap());
}

#[test]
fn node_of_format_1_is_read() {
    let mut node = NodeInfo::new("node-a".into(), "10.0.0.1:8300");
    (node.version, node.git_hash, node.deploy_path) = ("v0.1.0".into(), "0123abc".into(), "/usr/local/bin".into());
    (node.start_timestamp, node.liveness) = (1_767_225_600, Some(Liveness::Draining));
    assert_eq!(read::<NodeInfo>(include_str!("../../../tests/cluster/samples/node.json")), node);
    assert_eq!(read::<[Liveness; 2]>(r#"["alive", "stopping"]"#), [Liveness::Alive, Liveness::Stopping]);
}

#[test]
fn seats_of_format_1_are_read() {
    let seat = Seat { epoch: MaintainerEpoch(8), ..Seat::default() };
    let stall = Some((Ts(10), "a lock".into()));
    let mut expected = vec![Seat { must_leave: true, stall, stalled_copy: Ts(9), ..seat.clone() }];
    let failures = [Ending::Interrupted, Ending::Retryable, Ending::Collected, Ending::Fatal];
    let endings = [Ending::Left, Ending::Finished].into_iter().chain(failures.map(|ending| ending("why".into())));
    expected.extend(endings.map(|ending| Seat { is_home: true, ending: Some(ending), ..seat.clone() }));
    let samples = include_str!("../../../tests/cluster/samples/seats.jsonl");
    assert_eq!(samples.lines().map(read).collect::<Vec<Seat>>(), expected);
}

#[test]
fn version_that_is_no_known_number_is_not_taken_for_this_one() {
    for version in [json!(0), json!(2), json!("1"), json!(null)] {
        assert!(ChangefeedInfo::deserialize(json!({"tiderace-format": version})).is_err(), "{version}");
    }
}
