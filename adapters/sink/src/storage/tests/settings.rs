use std::time::Duration;

use tiderace_common::ErrorKind;

use super::*;
use crate::storage::expiry::Schedule;

#[test]
fn uri_overrides_the_file_and_limits_are_ticdc_s() {
    let tuning = |query: &str| {
        let storage = json!({ "flush-interval": "1m", "file-size": 2000, "flush-concurrency": 513 });
        let settings = json!({ "protocol": "csv", "file-index-digit": 5, "cloud-storage-config": storage });
        let config = config(&format!("file:///out?{query}"), settings).unwrap();
        assert_eq!((config.names.digits, config.flush_concurrency), (20, 1));
        (config.flush_interval.as_millis(), config.file_size, config.workers)
    };
    assert_eq!(tuning(""), (60_000, 2000, 16));
    assert_eq!(tuning("flush-interval=0&file-size=-1&worker-count=1"), (100, 1024, 1));
    assert_eq!(tuning("flush-interval=1h&file-size=999999999999&worker-count=999"), (600_000, 512 << 20, 512));
}

#[test]
fn bad_value_is_refused_by_name() {
    for (query, settings, name) in [
        ("", json!({}), "protocol"),
        ("protocol=avro", json!({}), "protocol"),
        ("protocol=csv&worker-count=0", json!({}), "worker-count"),
        ("protocol=csv&flush-interval=5", json!({}), "flush-interval"),
        ("protocol=csv&file-size=big", json!({}), "file-size"),
        ("protocol=csv&spool-disk-quota=0", json!({}), "spool-disk-quota"),
        ("protocol=csv&spool-base-dir=here", json!({}), "spool-base-dir"),
        ("protocol=csv", json!({ "date-separator": "week" }), "date-separator"),
        ("protocol=csv", json!({ "delete-only-output-handle-key-columns": true }), "delete-only"),
        ("protocol=csv", json!({ "cloud-storage-config": { "file-cleanup-cron-spec": "daily" } }), "cron-spec"),
    ] {
        let error = config(&format!("file:///out?{query}"), settings).map(drop).unwrap_err();
        let text = error.to_string();
        assert!(error.kind() == ErrorKind::Invalid && text.starts_with("[CDC:Err") && text.contains(name), "{text}");
    }
}

#[test]
fn schedule_starts_with_the_seconds() {
    let now = "2026-01-01T01:00:01+08:00[+08:00]".parse().unwrap();
    for (spec, seconds) in [
        ("0 0 2 * * *", 3599),
        ("0 30 1 * *", 1799),
        ("0/10 * * ? * *", 9),
        ("@midnight", 23 * 3600 - 1),
        ("@every 1m30s", 90),
    ] {
        assert_eq!(Schedule::parse(spec).unwrap().wait_from(&now), Some(Duration::from_secs(seconds)), "{spec}");
    }
}
