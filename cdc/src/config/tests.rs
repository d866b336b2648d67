use std::time::Duration;

use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tiderace_common::{Changefeed, ErrorKind, Integrity};

use super::{ChangefeedConfig, Resolved};

const FILE: &str = "force-replicate = true\nenable-sync-point = true\nsync-point-interval = \"1m30s\"\n\
    [filter]\nrules = ['shop.*', '!shop.log']\n\
    [[filter.event-filters]]\nmatcher = ['a.b']\nignore-sql = ['''drop\ntable''']\n\
    [integrity]\nintegrity-check-level = \"correctness\"\ncorruption-handle-level = \"error\"\n";
const KAFKA: &str = "kafka://a:1,b:2/t?protocol=simple";

fn file(text: &str) -> ChangefeedConfig {
    text.parse().unwrap()
}

fn refusal(text: &str) -> String {
    text.parse::<ChangefeedConfig>().unwrap_err().to_string()
}

fn stored(json: Value) -> ChangefeedConfig {
    ChangefeedConfig::from_stored(&json).unwrap()
}

fn resolve(config: &ChangefeedConfig, uri: &str) -> tiderace_common::Result<Resolved> {
    config.resolve("feed".parse().unwrap(), uri, &TimeZone::UTC, usize::MAX)
}

fn changefeed(text: &str) -> Changefeed {
    resolve(&file(text), "blackhole://").unwrap().changefeed
}

#[test]
fn keys_reach_the_changefeed() {
    let feed = changefeed(FILE);
    assert!(feed.filter.force_replicate && feed.filter.selects_name("SHOP", "orders"));
    assert!(!feed.filter.selects_name("shop", "log"));
    assert_eq!((feed.integrity, feed.syncpoint_interval), (Integrity::Error, Some(Duration::from_secs(90))));
    assert_eq!(changefeed(""), Changefeed::new(feed.id));
    assert_eq!(file("memory-quota = 0\nfilter.rules = []"), ChangefeedConfig::default());
}

#[test]
fn routing_rules_heed_case_only_if_the_sink_does() {
    let target = |settings: &str| {
        let rules = "[[sink.dispatchers]]\nmatcher = ['*.*']\ntopic = 'all'\n\
            [[sink.dispatchers]]\nmatcher = ['shop.*']\ntarget-schema = 'copy'";
        let name = tiderace_common::schema::TableName::new("SHOP", "t");
        changefeed(&format!("{settings}\n{rules}")).filter.routes.target(&name).to_string()
    };
    assert_eq!(target("case-sensitive = true"), "`copy`.`t`");
    assert_eq!(target("[sink]\ncase-sensitive = true"), "`SHOP`.`t`");
}

#[test]
fn file_reads_the_same_from_windows_and_in_any_case() {
    assert_eq!(file(&format!("\u{feff}{}", FILE.replace('\n', "\r\n"))), file(FILE));
    assert_eq!(file(&FILE.replace("[filter]\nrules", "[filter]\nRules")), file(FILE));
    assert!(refusal("\u{feff}\r\n\r\nbdr = true").starts_with("line 3: "));
}

#[test]
fn error_names_the_line_and_the_cause() {
    for (text, cause) in [
        ("\nforce-replicat = true", "line 2: unknown key `force-replicat`; did you mean `force-replicate`?"),
        ("[sink]\n[sink.kafka_config]", "line 2: unknown key `sink.kafka_config`; did you mean `kafka-config`?"),
        ("[[sink.dispatchers]]\n[[sink.dispatchers]]\ntopci = 'a'", "line 3: unknown key `sink.dispatchers.topci`; d"),
        ("sink.dispatchers = [\n{topic = 'a'},\n{colums = []}]", "line 3: unknown key `sink.dispatchers.colums`; did"),
        ("[filter]\nbdr-mode = true", "line 2: unknown key `filter.bdr-mode`; it belongs at the top"),
        ("[sink.csv]\nprotocol = 'csv'", "line 2: unknown key `sink.csv.protocol`; it belongs directly under [sink]"),
        ("[filter]\n\nrules = 'a.b'", "line 3: `filter.rules`: expected a list"),
        ("[[filter]]", "line 1: `filter`: expected a table"),
        ("\nmemory-quota = -1", "line 2: `memory-quota`: expected a whole number of at least 0"),
        ("scheduler.min-traffic-percentage = nan", "line 1: `scheduler.min-traffic-percentage`: expected a number"),
        ("bdr-mode = true\nbdr-mode = true", "line 2: duplicate key"),
        ("[filter]\nrules = ['shop']", "filter rule `shop`"),
        ("[[filter.event-filters]]\nignore-event = ['insert']", "event filter 1: it has no matcher"),
        ("[[filter.event-filters]]\nmatcher = ['a.b']\nignore-event = ['upsert']", "\"upsert\" names no event"),
        ("[[sink.dispatchers]]\nmatcher = ['a.*']\ntarget-table = '{name}'", "ErrInvalidTableRoutingRule"),
        ("[[sink.dispatchers]]\nmatcher = ['a']\ntarget-table = 'b'", "ErrInvalidTableRoutingRule"),
        ("sync-point-interval = '5 parsecs'", "not a duration"),
        ("sync-point-interval = '9999999h'", "at most 292 years"),
    ] {
        assert!(refusal(text).contains(cause), "{}", refusal(text));
    }
    assert_eq!(refusal("zebra = 1"), "line 1: unknown key `zebra`");
}

#[test]
fn value_out_of_range_is_refused_with_its_key() {
    for (table, key, value) in [
        ("enable-sync-point = true", "sync-point-interval", "'29s'"),
        ("enable-sync-point = true", "sync-point-retention", "'59m'"),
        ("", "performance-mode", "'fast'"),
        ("", "event-collector-batch-count", "8193"),
        ("", "event-collector-batch-bytes", "-1"),
        ("", "active-active-progress-interval", "'0'"),
        ("[consistent]", "level", "'eventul'"),
        ("[integrity]", "integrity-check-level", "'all'"),
        ("[sink.kafka-config]", "replication-factor", "32768"),
        ("[scheduler]\nenable-table-across-nodes = true", "region-count-per-span", "0"),
        ("[scheduler]\nenable-table-across-nodes = true", "max-traffic-percentage", "1"),
    ] {
        let error = refusal(&format!("{table}\n{key} = {value}"));
        assert!(error.starts_with("[CDC:ErrInvalidReplicaConfig]") && error.contains(key), "{error}");
    }
}

#[test]
fn secret_is_not_quoted_however_it_is_mistyped() {
    for value in ["31337", "[31337]", "x31337", "'31337", "\"31337\\q\"", "{ a = 31337 }", "31337.5"] {
        for key in ["sasl-password", "partition-num.x", "codec-config"] {
            let error = refusal(&format!("[sink.kafka-config]\n{key} = {value}"));
            assert!(error.starts_with("line 2: ") && !error.contains("31337"), "{error}");
        }
    }
    let error = ChangefeedConfig::from_api(&json!({"sink": {"kafka_config": "hunter2"}})).unwrap_err();
    assert_eq!(error.to_string(), "[CDC:ErrAPIInvalidParam] `sink.kafka_config`: expected a table");
}

#[test]
fn api_has_its_own_names_and_ignores_what_it_does_not_know() {
    let given = json!({
        "sync_point_interval": "1m", "sync_point_retention": 7.2e12, "memory_quota": null, "novel": {"a": [1]},
        "filter": {"rules": null, "ignore_txn_start_ts": [u64::MAX]},
        "sink": {
            "file_index_width": 8, "mysql_config": {"max_multi_update_row_count": 3}, "csv": {"quote": ""},
            "dispatchers": [null, {"matcher": ["a.*"], "target-schema": "b", "topic": "", "novel": 1}],
            "pulsar_config": {"tls-certificate-path": "k", "oauth2": {"oauth2-scope": "s"}},
        },
    });
    let config = ChangefeedConfig::from_api(&given).unwrap();
    let (api, stored) = (config.to_api(), config.to_stored());
    for (in_api, in_store, value) in [
        ("/sync_point_interval", "/sync-point-interval", json!(60_000_000_000_u64)),
        ("/sync_point_retention", "/sync-point-retention", json!(7_200_000_000_000_u64)),
        ("/memory_quota", "/memory-quota", json!(1 << 30)),
        ("/filter/rules", "/filter/rules", json!(["*.*"])),
        ("/filter/ignore_txn_start_ts", "/filter/ignore-txn-start-ts", json!([u64::MAX])),
        ("/sink/file_index_width", "/sink/file-index-digit", json!(8)),
        ("/sink/mysql_config/max_multi_update_row_count", "/sink/mysql-config/max-multi-update-row", json!(3)),
        ("/sink/csv/quote", "/sink/csv/quote", json!("")),
        ("/sink/csv/null", "/sink/csv/null", json!("\\N")),
        ("/sink/dispatchers", "/sink/dispatchers", json!([{"matcher": ["a.*"], "target-schema": "b"}])),
        ("/sink/pulsar_config/tls-certificate-path", "/sink/pulsar-config/tls-key-file-path", json!("k")),
        ("/sink/pulsar_config/oauth2/oauth2-scope", "/sink/pulsar-config/oauth2/oauth2-scope", json!("s")),
    ] {
        assert_eq!((api.pointer(in_api), stored.pointer(in_store)), (Some(&value), Some(&value)), "{in_api}");
    }
    assert_eq!(ChangefeedConfig::from_api(&api).unwrap(), config);
    assert_eq!(ChangefeedConfig::from_stored(&stored).unwrap(), config);
    assert_eq!(config.to_toml()["filter"]["ignore-txn-start-ts"][0].as_str(), Some("18446744073709551615"));
    assert_eq!(ChangefeedConfig::from_api(&Value::Null).unwrap(), ChangefeedConfig::default());
}

#[test]
fn toml_spells_durations_and_reads_back() {
    let config = file(&format!("{FILE}[[sink.dispatchers]]\nmatcher = ['a.*']\ndispatcher = 'ts'"));
    let table = config.to_toml();
    assert_eq!(table["sync-point-interval"].as_str(), Some("1m30s"));
    assert_eq!(table["sink"]["dispatchers"][0]["partition"].as_str(), Some("ts"));
    assert!(!table.to_string().contains("000000000"), "{table}");
    assert_eq!(file(&table.to_string()), config);
}

#[test]
fn what_go_stores_for_unset_keys_asks_for_nothing() {
    let config = stored(json!({
        "enable-table-monitor": null, "enable-old-value": true, "sql-mode": "", "enable-active-active": false,
        "filter": {"rules": ["*.*"], "ignore-txn-start-ts": [], "event-filters": null},
        "consistent": {"level": "none", "max-log-size": 64, "storage": "", "use-file-backend": false},
        "scheduler": {"enable-table-across-nodes": false, "region-count-per-span": 0, "force-split": null},
        "sink": {
            "integrity": null, "pulsar-config": {}, "enable-kafka-sink-v2": false,
            "kafka-config": {"glue-schema-registry-config": null, "codec-config": {"avro-enable-watermark": null},
                             "sasl-gssapi-disable-pafxfast": false},
        },
    }));
    assert_eq!(resolve(&config, KAFKA).unwrap().notices, [""; 0]);
    let split = stored(json!({"scheduler": {"enable-table-across-nodes": true, "region-count-per-span": 0}}));
    assert_eq!(resolve(&split, KAFKA).unwrap().options.splitting.unwrap().regions_per_span, 100);
}

#[test]
fn inherited_storage_sink_keeps_its_paths() {
    let sink = |json| stored(json!({"sink": json})).to_stored()["sink"].take();
    let old = sink(json!({"file-index-digit": 20}));
    assert_eq!((&old["date-separator"], &old["enable-partition-separator"]), (&json!("none"), &json!(false)));
    assert_eq!(sink(json!({}))["date-separator"], "day");
}

#[test]
fn missing_feature_can_be_read_and_is_refused_by_name() {
    for (text, feature) in [
        ("consistent.level = 'eventual'", "redo log"),
        ("enable-active-active = true", "active-active"),
        ("sink.pulsar-config.oauth2.oauth2-scope = 's'", "Pulsar"),
        ("sink.kafka-config.glue-schema-registry-config.region = 'r'", "Glue"),
        ("sink.kafka-config.sasl-mechanism = 'GSSAPI'", "GSSAPI"),
        ("sink.kafka-config.sasl-gssapi-user = 'u'", "GSSAPI"),
        ("sink.kafka-config.sasl-oauth-scopes = ['s']", "OAuth"),
    ] {
        let inherited = stored(toml::from_str(text).unwrap());
        assert_eq!(ChangefeedConfig::from_api(&inherited.to_api()).unwrap(), inherited);
        let errors = [text.parse::<ChangefeedConfig>().err(), resolve(&inherited, KAFKA).err()];
        for error in errors.map(Option::unwrap) {
            assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(feature), "{error}");
        }
    }
    for (uri, feature) in [("pulsar+ssl://p/t", "Pulsar"), (&format!("{KAFKA}&sasl-mechanism=oauthbearer"), "OAuth")] {
        let error = file("").for_sink(uri).unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(feature), "{error}");
    }
}

#[test]
fn key_without_effect_gets_a_notice_if_it_is_written_or_changed() {
    let named = |config: ChangefeedConfig| -> Vec<_> {
        config.notices().iter().map(|notice| notice.split(' ').next().unwrap().to_owned()).collect()
    };
    let config = file("performance-mode = 'throughput'\nmounter.worker-num = 4\nconsistent.storage = 's3://b'");
    assert_eq!(named(stored(config.to_stored())), ["mounter.worker-num", "consistent"]);
    assert_eq!(named(config), ["performance-mode", "mounter.worker-num", "consistent"]);
    assert_eq!(named(file(FILE)), [""; 0]);
}

#[test]
fn file_is_laid_over_a_config() {
    let old = stored(json!({
        "bdr-mode": true, "consistent": {"level": "eventual"}, "filter": {"rules": ["a.*", "b.*"]},
        "sink": {"protocol": "csv", "csv": {"quote": "'"}},
    }));
    let new = old.overlay("consistent.level = 'none'\nfilter.rules = ['c.*']\nsink.protocol = ''\nsink.CSV.null = ''");
    assert_eq!(new.unwrap(), file("bdr-mode = true\nfilter.rules = ['c.*']\nsink.csv = {quote = \"'\", null = ''}"));
    assert_eq!(old.overlay("").unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn secrets_are_masked_and_put_back() {
    let config = stored(json!({
        "consistent": {"storage": "s3://b/p?secret-access-key=hunter2"},
        "sink": {
            "schema-registry": "https://me:hunter2@registry",
            "mysql-config": {"ssl-key": "-----BEGIN hunter2"},
            "pulsar-config": {"authentication-token": "hunter2", "basic-password": "hunter2",
                              "oauth2": {"oauth2-private-key": "hunter2"}},
            "kafka-config": {
                "key": "hunter2", "sasl-user": "me", "sasl-password": "hunter2", "sasl-gssapi-password": "hunter2",
                "sasl-oauth-client-secret": "hunter2", "sasl-oauth-token-url": "http://me:12/hunter2@idp",
                "glue-schema-registry-config": {"access-key": "hunter2", "secret-access-key": "hunter2", "token": "hunter2"},
                "large-message-handle": {"claim-check-storage-uri": "azblob://b?account-key=hunter2"},
            },
        },
    }));
    let mut shown = config.masked().to_api();
    assert!(!shown.to_string().contains("hunter2"), "{shown}");
    assert_eq!(shown["sink"]["schema_registry"], "https://me:xxxxx@registry/");
    assert_eq!(shown["sink"]["kafka_config"]["sasl_password"], "******");
    let returned = |json: &Value, old| {
        let mut new = ChangefeedConfig::from_api(json).unwrap();
        new.keep_secrets_of(old, false).map(|()| new)
    };
    assert_eq!(returned(&shown, &config).unwrap(), config);

    let claim_check = "/sink/kafka_config/large_message_handle/claim_check_storage_uri";
    for (field, edited, named) in [
        ("/sink/schema_registry", "https://me:xxxxx@elsewhere/", "schema-registry"),
        (claim_check, "azblob://other?account-key=xxxxx", "claim-check-storage-uri"),
    ] {
        let mut shown = shown.clone();
        *shown.pointer_mut(field).unwrap() = edited.into();
        let refusal = returned(&shown, &config).unwrap_err().to_string();
        assert!(refusal.contains(named) && refusal.contains("give it again"), "{refusal}");
    }

    shown["sink"]["schema_registry"] = "https://me:new@elsewhere/".into();
    shown["sink"]["kafka_config"]["sasl_password"] = "new".into();
    let sink = returned(&shown, &config).unwrap().to_api()["sink"].take();
    assert_eq!(sink["schema_registry"], "https://me:new@elsewhere/");
    assert_eq!(sink["kafka_config"]["sasl_password"], "new");

    let (unset, default) = (json!({"sink": {"kafka_config": {"key": "******"}}}), ChangefeedConfig::default());
    assert_eq!(returned(&unset, &default).unwrap(), default);
    // TiCDC stores a mask that comes back, and that is no secret.
    let stored_mask = stored(json!({"sink": {"kafka-config": {"sasl-password": "******"}}}));
    assert_eq!(stored_mask.masked().keep_secrets_of(&stored_mask, true), Ok(()));
    let plain = file("sink.schema-registry = 'http://registry:8081'");
    assert_eq!(plain.masked(), plain);
}

#[test]
fn server_has_rules_of_its_own_and_stores_what_the_uri_says() {
    for (text, key) in [
        ("enable-sync-point = true", "enable-sync-point"),
        ("changefeed-error-stuck-duration = '29m'", "changefeed-error-stuck-duration"),
    ] {
        let error = file(text).for_sink(KAFKA).unwrap_err().to_string();
        assert!(error.starts_with("[CDC:ErrInvalidReplicaConfig]") && error.contains(key), "{error}");
        resolve(&file(text), KAFKA).unwrap();
    }
    file("enable-sync-point = true").for_sink("tidb+ssl://db/").unwrap();
    assert!(file("").for_sink("kafka://k/t").unwrap_err().to_string().starts_with("[CDC:Err"));

    let config = file("sink.protocol = 'canal-json'").for_sink("file:///d?protocol=csv&transaction-atomicity=none");
    let expected = "sink = {protocol = 'csv', transaction-atomicity = 'none', file-index-digit = 20}";
    assert_eq!(config.unwrap(), file(expected));
}

#[test]
fn scheduler_reaches_the_maintainer_unless_tables_stay_whole() {
    let config = file(
        "[scheduler]\nenable-table-across-nodes = true\nregion-threshold = 7\nwrite-key-threshold = 2000\n\
         force-split = true\nbalance-score-threshold = 5\nmax-traffic-percentage = 2",
    );
    let options = resolve(&config, "mysql://db/").unwrap().options;
    let (splitting, balancing) = (options.splitting.unwrap(), options.balancing);
    assert_eq!((splitting.region_threshold, splitting.regions_per_span), (7, 7));
    assert_eq!((splitting.write_threshold, splitting.is_forced), (10 << 20, true));
    assert_eq!((balancing.window, balancing.min_share, balancing.max_share), (Duration::from_secs(5), 0.8, 2.0));

    for uri in ["file:///d?protocol=csv", "mysql://db/?transaction-atomicity=table"] {
        let whole = resolve(&config, uri).unwrap();
        assert!(whole.options.splitting.is_none() && whole.notices[0].contains("enable-table-across-nodes"));
    }
    assert_eq!(resolve(&file(""), "mysql://db/").unwrap().options.splitting, None);
}

/// `stored.json` is a changefeed's config as the first release puts it in etcd. It must never be edited.
#[test]
fn frozen_stored_config_is_read_key_by_key() {
    let frozen: Value = serde_json::from_str(include_str!("stored.json")).unwrap();
    let config = stored(frozen.clone());
    let written = file(&format!("{FILE}[initial-snapshot]\nenable = true\nexisting-rows = 'keep'\nrate-limit = 5"));
    assert_eq!(config, written.for_sink("mysql://db/").unwrap());
    // A later release may add keys, and has to keep these.
    let mut rewritten = config.to_stored();
    super::forms::lay_over(&mut rewritten, frozen);
    assert_eq!(rewritten, config.to_stored());
}
