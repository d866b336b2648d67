//! TiCDC's server config file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tiderace_common::{Error, ErrorKind, Result, Ts};

use super::options::invalid;
use super::{LogControl, Security, ServerOptions, parse_time_zone};
use crate::config::{GoDuration, read_file, read_toml};

const LEAST_SESSION_TTL: i64 = 5;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Keys {
    newarch: Option<bool>,
    addr: Option<String>,
    advertise_addr: String,
    cluster_id: Option<String>,
    data_dir: String,
    gc_ttl: Option<u64>,
    tz: String,
    capture_session_ttl: Option<i64>,
    memory_limit_percentage: Option<f64>,
    log_file: String,
    log_level: String,
    log: LogKeys,
    security: SecurityKeys,
    encryption: Encryption,
    debug: Value,
    sorter: Sorter,
    kv_client: KvClient,
    enable_legacy_safepoint: Option<bool>,
    owner_flush_interval: Option<GoDuration>,
    processor_flush_interval: Option<GoDuration>,
    gc_tuner_memory_threshold: Option<u64>,
    per_table_memory_quota: Option<u64>,
    max_memory_percentage: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct LogKeys {
    error_output: Option<String>,
    file: LogFileKeys,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct LogFileKeys {
    max_size: u32,
    max_days: u32,
    max_backups: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct SecurityKeys {
    ca_path: String,
    cert_path: String,
    key_path: String,
    cert_allowed_cn: Vec<String>,
    mtls: bool,
    client_user_required: bool,
    client_allowed_user: Vec<String>,
    redact_info_log: Value,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
struct Encryption {
    enable_encryption: Option<bool>,
    meta_refresh_interval: Option<GoDuration>,
    meta_cache_ttl: Option<GoDuration>,
    allow_degrade_on_error: Option<bool>,
    kms: Value,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
struct Sorter {
    sort_dir: Option<String>,
    cache_size_in_mb: Option<u64>,
    max_memory_percentage: Option<i64>,
    max_memory_consumption: Option<u64>,
    num_workerpool_goroutine: Option<i64>,
    num_concurrent_worker: Option<i64>,
    chunk_size_limit: Option<u64>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
struct KvClient {
    enable_multiplexing: Option<bool>,
    worker_concurrent: Option<u64>,
    grpc_stream_concurrent: Option<u64>,
    advance_interval_in_ms: Option<u64>,
    frontier_concurrent: Option<u64>,
    worker_pool_size: Option<i64>,
    region_scan_limit: Option<i64>,
    region_retry_duration: Option<GoDuration>,
}

impl ServerOptions {
    /// Reads TiCDC's server config file. An error names the file, and the line of a key that is not known.
    pub fn load(path: &Path) -> Result<Self> {
        let options = read_file(path).and_then(|text| Self::parse(&text));
        options.map_err(|error| error.context(format_args!("config file {}", path.display())))
    }

    fn parse(text: &str) -> Result<Self> {
        let (mut keys, mut options) = (read_toml::<Keys>(text)?, Self::default());
        if keys.encryption.enable_encryption == Some(true) {
            let refusal = invalid("encryption is not supported, and encryption.enable-encryption asks for it");
            return Err(Error::new(ErrorKind::Unsupported, refusal));
        }
        if keys.sorter.cache_size_in_mb.is_some_and(|size| size < 8) {
            return Err(invalid("sorter.cache-size-in-mb must be at least 8"));
        }
        if let Some(listed) = keys.debug.pointer_mut("/schema-store/ignore-ddl-commit-ts").map(Value::take) {
            let malformed = |_| invalid("debug.schema-store.ignore-ddl-commit-ts must be a list of timestamps");
            options.ignored_ddls = Vec::<Ts>::deserialize(listed).map_err(malformed)?;
        }
        options.notices = keys.notices();
        options.notices.extend(options.ignored_ddls.iter().map(|ts| {
            format!("by ignore-ddl-commit-ts, no changefeed writes the DDL at {ts}; it still changes the schema")
        }));
        match keys.capture_session_ttl {
            Some(seconds @ LEAST_SESSION_TTL..) => options.lease = Duration::from_secs(seconds.unsigned_abs()),
            Some(_) => options.notices.push("a capture-session-ttl under 5 is taken as 10".into()),
            None => {}
        }

        let path = |text: String| (!text.is_empty()).then(|| PathBuf::from(text));
        options.addr = keys.addr.unwrap_or(options.addr);
        options.advertise_addr = Some(keys.advertise_addr).filter(|address| !address.is_empty());
        options.cluster_id = keys.cluster_id.unwrap_or(options.cluster_id);
        options.data_dir = path(keys.data_dir);
        options.gc_ttl = keys.gc_ttl.map_or(options.gc_ttl, Duration::from_secs);
        options.time_zone = parse_time_zone(&keys.tz).map_err(|error| error.context("tz"))?;
        options.memory_fraction = keys.memory_limit_percentage.unwrap_or(options.memory_fraction);

        let (log, rotation, security) = (&mut options.log, keys.log.file, keys.security);
        log.file = path(keys.log_file);
        log.control.set_level(LogControl::parse_level(&keys.log_level).map_err(|error| error.context("log-level"))?);
        if rotation.max_size > 0 {
            log.max_size = u64::from(rotation.max_size) << 20;
        }
        log.max_age = (rotation.max_days > 0).then(|| Duration::from_secs(u64::from(rotation.max_days) * 24 * 3600));
        log.max_backups = Some(rotation.max_backups).filter(|count| *count > 0);
        let redaction = match security.redact_info_log {
            Value::Null => String::new(),
            Value::String(text) => text,
            other => other.to_string(),
        };
        log.control.tighten(redaction.parse().map_err(|error: Error| error.context("security.redact-info-log"))?);
        options.security = Security {
            ca: path(security.ca_path),
            cert: path(security.cert_path),
            key: path(security.key_path),
            mtls: security.mtls,
            allowed_common_names: security.cert_allowed_cn,
            user_required: security.client_user_required,
            allowed_users: security.client_allowed_user,
        };
        Ok(options)
    }

    /// The settings that take effect, under the file's keys. None of them is a secret.
    pub(super) fn shown(&self) -> Value {
        let (log, security) = (&self.log, &self.security);
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string()).unwrap_or_default();
        json!({
            "newarch": true,
            "addr": self.addr,
            "advertise-addr": self.advertise_addr,
            "cluster-id": self.cluster_id,
            "data-dir": path(&self.data_dir),
            "gc-ttl": self.gc_ttl.as_secs(),
            "tz": self.time_zone.iana_name().unwrap_or("System"),
            "capture-session-ttl": self.lease.as_secs(),
            "memory-limit-percentage": self.memory_fraction,
            "memory-budget": self.memory_budget.map(|bytes| bytes >> 20),
            "log-file": path(&log.file),
            "log-level": log.control.level().as_str().to_ascii_lowercase(),
            "log": {"file": {
                "max-size": log.max_size >> 20,
                "max-days": log.max_age.map_or(0, |age| age.as_secs() / (24 * 3600)),
                "max-backups": log.max_backups.unwrap_or(0),
            }},
            "security": {
                "ca-path": path(&security.ca),
                "cert-path": path(&security.cert),
                "key-path": path(&security.key),
                "cert-allowed-cn": security.allowed_common_names,
                "mtls": security.mtls,
                "client-user-required": security.user_required,
                "client-allowed-user": security.allowed_users,
                "redact-info-log": log.control.redaction().to_string(),
            },
        })
    }
}

impl Keys {
    fn notices(&self) -> Vec<String> {
        let inert = json!({
            "enable-legacy-safepoint": self.enable_legacy_safepoint,
            "owner-flush-interval": self.owner_flush_interval,
            "processor-flush-interval": self.processor_flush_interval,
            "gc-tuner-memory-threshold": self.gc_tuner_memory_threshold,
            "per-table-memory-quota": self.per_table_memory_quota,
            "max-memory-percentage": self.max_memory_percentage,
            "log": {"error-output": self.log.error_output},
            "sorter": self.sorter,
            "kv-client": self.kv_client,
            "encryption": self.encryption,
            "debug": self.debug,
        });
        let mut notices = Vec::new();
        note_keys(&inert, "", &mut notices);
        if self.newarch == Some(false) {
            notices.push("newarch = false has no effect: there is only the new architecture".into());
        }
        notices
    }
}

fn note_keys(value: &Value, path: &str, notices: &mut Vec<String>) {
    match value {
        Value::Null => {}
        Value::Object(table) => table.iter().for_each(|(key, it)| note_keys(it, &format!("{path}{key}."), notices)),
        _ => notices.push(format!("{} has no effect: it only tunes TiCDC's internals", path.trim_end_matches('.'))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::Redaction;

    const FILE: &str = "addr = '0.0.0.0:8301'\nadvertise-addr = 'cdc-0:8301'\ngc-ttl = 600\ntz = 'UTC'\n\
        log-level = 'warning'\ncapture-session-ttl = 3\nowner-flush-interval = '50ms'\nmemory-limit-percentage = 1\n\
        [log.file]\nmax-size = 2\nmax-backups = 3\n\
        [security]\nredact-info-log = true\nclient-user-required = true\nclient-allowed-user = ['ops']\n\
        [kv-client]\nworker-concurrent = 8\n[encryption.kms.aws]\nsecret-access-key = 'hunter2'\n\
        [debug.anything]\nat-all = 1\n[debug.schema-store]\nignore-ddl-commit-ts = [7]\n";

    #[test]
    fn keys_take_effect_or_get_a_notice() {
        let options = ServerOptions::parse(FILE).unwrap();
        options.check().unwrap();
        assert_eq!((options.gc_ttl.as_secs(), options.lease.as_secs(), options.log.max_size), (600, 10, 2 << 20));
        assert_eq!(options.log.control.level(), tracing::Level::WARN);
        assert_eq!((options.log.control.redaction(), &options.ignored_ddls[..]), (Redaction::On, &[Ts(7)][..]));
        let notices = options.notices.join("\n");
        for key in ["owner-flush-interval", "kv-client.worker-concurrent", "debug.anything.at-all", "session-ttl"] {
            assert!(notices.contains(key), "{notices}");
        }
        assert!(!format!("{notices}{}", options.shown()).contains("hunter2"));
        assert!(ServerOptions::parse("").unwrap().notices.is_empty());
    }

    #[test]
    fn file_from_windows_reads_the_same() {
        let saved = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        assert_eq!(ServerOptions::parse(&saved).unwrap().shown(), ServerOptions::parse(FILE).unwrap().shown());
    }

    #[test]
    fn refusals_name_their_key() {
        for (text, named) in [
            ("\ngc-tll = 1", "line 2: unknown key `gc-tll`; did you mean `gc-ttl`?"),
            ("[sorter]\ncache = 1", "sorter.cache"),
            ("[sorter]\ncache-size-in-mb = 7", "at least 8"),
            ("[encryption]\nenable-encryption = true", "encryption is not supported"),
            ("[security]\nredact-info-log = 'maybe'", "redact-info-log"),
            ("log-level = 'loud'", "log-level"),
            ("tz = 'Mars/Olympus'", "not a time zone"),
        ] {
            let error = ServerOptions::parse(text).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
    }
}
