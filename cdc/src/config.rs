//! The changefeed file, in TiCDC's TOML format.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Deserializer};
use tiderace_common::{Changefeed, ChangefeedId, Error, EventFilter, Integrity, Result, Routes, TableMatcher};
use tiderace_sink::SinkSettings;

use crate::event_filters::{EventRuleConfig, event_filter};

const MIN_SYNC_POINT_INTERVAL: Duration = Duration::from_secs(30);
const MIN_SYNC_POINT_RETENTION: Duration = Duration::from_secs(3600);

/// The settings of a changefeed file. A key that is not acted on is refused, never ignored.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ChangefeedConfig {
    memory_quota: usize,
    case_sensitive: bool,
    force_replicate: bool,
    ignore_ineligible_table: bool,
    bdr_mode: bool,
    enable_sync_point: bool,
    #[serde(deserialize_with = "duration")]
    sync_point_interval: Duration,
    #[serde(deserialize_with = "duration")]
    pub(crate) sync_point_retention: Duration,
    #[serde(deserialize_with = "duration")]
    pub(crate) changefeed_error_stuck_duration: Duration,
    filter: Filter,
    integrity: IntegrityLevels,
    pub(crate) sink: SinkSettings,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Filter {
    rules: Vec<String>,
    ignore_txn_start_ts: Vec<u64>,
    event_filters: Vec<EventRuleConfig>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct IntegrityLevels {
    integrity_check_level: CheckLevel,
    corruption_handle_level: CorruptionLevel,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum CheckLevel {
    #[default]
    None,
    Correctness,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum CorruptionLevel {
    #[default]
    Warn,
    Error,
}

impl Default for ChangefeedConfig {
    fn default() -> Self {
        Self {
            memory_quota: 0,
            case_sensitive: false,
            force_replicate: false,
            ignore_ineligible_table: false,
            bdr_mode: false,
            enable_sync_point: false,
            sync_point_interval: Duration::from_secs(600),
            sync_point_retention: Duration::from_secs(24 * 3600),
            changefeed_error_stuck_duration: Duration::from_secs(1800),
            filter: Filter::default(),
            integrity: IntegrityLevels::default(),
            sink: SinkSettings::default(),
        }
    }
}

impl ChangefeedConfig {
    /// Reads and checks a file. An error names the file and, where there is one, the line.
    pub fn load(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(Error::invalid);
        text.and_then(|text| text.parse())
            .map_err(|error| error.context(format_args!("config file {}", path.display())))
    }

    pub(crate) fn changefeed(&self, id: ChangefeedId) -> Result<Changefeed> {
        let mut changefeed = Changefeed::new(id);
        changefeed.filter.rules = self.rules()?;
        changefeed.filter.events = self.events()?;
        changefeed.filter.routes = self.routes()?;
        changefeed.filter.force_replicate = self.force_replicate;
        changefeed.filter.ignore_ineligible = self.ignore_ineligible_table;
        changefeed.integrity = match (self.integrity.integrity_check_level, self.integrity.corruption_handle_level) {
            (CheckLevel::None, _) => Integrity::Off,
            (CheckLevel::Correctness, CorruptionLevel::Warn) => Integrity::Warn,
            (CheckLevel::Correctness, CorruptionLevel::Error) => Integrity::Error,
        };
        changefeed.syncpoint_interval = self.enable_sync_point.then_some(self.sync_point_interval);
        changefeed.bdr_mode = self.bdr_mode;
        if self.memory_quota > 0 {
            changefeed.memory_quota = self.memory_quota;
        }
        Ok(changefeed)
    }

    pub(crate) fn sets_memory_quota(&self) -> bool {
        self.memory_quota > 0
    }

    fn events(&self) -> Result<EventFilter> {
        event_filter(&self.filter.event_filters, &self.filter.ignore_txn_start_ts, self.case_sensitive)
    }

    fn routes(&self) -> Result<Routes> {
        let mut routes = Routes::default();
        for rule in &self.sink.dispatchers {
            let [schema, table] = [&rule.target_schema, &rule.target_table].map(|name| name.as_deref().unwrap_or(""));
            if !schema.is_empty() || !table.is_empty() {
                let matcher = TableMatcher::parse(&rule.matcher, self.sink.case_sensitive);
                let matcher =
                    matcher.map_err(|error| Error::invalid(format_args!("[CDC:ErrInvalidTableRoutingRule] {error}")));
                routes.add(matcher?, schema, table)?;
            }
        }
        Ok(routes)
    }

    fn rules(&self) -> Result<TableMatcher> {
        match self.filter.rules.as_slice() {
            [] => Ok(TableMatcher::default()),
            rules => TableMatcher::parse(rules, self.case_sensitive),
        }
    }
}

impl std::str::FromStr for ChangefeedConfig {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The parser's own rendering quotes the line, which could hold a secret.
        let mut config: Self = toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            Error::invalid(format_args!("line {}: {}", before.matches('\n').count() + 1, error.message()))
        })?;
        config.rules()?;
        config.events()?;
        config.routes()?;
        config.sink.row_checksums = matches!(config.integrity.integrity_check_level, CheckLevel::Correctness);
        if config.enable_sync_point && config.sync_point_interval < MIN_SYNC_POINT_INTERVAL {
            return Err(Error::invalid("sync-point-interval must be at least 30s"));
        }
        if config.enable_sync_point && config.sync_point_retention < MIN_SYNC_POINT_RETENTION {
            return Err(Error::invalid("sync-point-retention must be at least 1h"));
        }
        Ok(config)
    }
}

/// Reads a duration such as `500ms`, `10m` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let duration = text.parse::<jiff::SignedDuration>().and_then(Duration::try_from);
    duration.map_err(|_| Error::invalid(format_args!("{text:?} is not a duration such as 500ms, 10m or 1h30m")))
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "force-replicate = true\nenable-sync-point = true\nsync-point-interval = \"1m30s\"\n\
        [filter]\nrules = ['shop.*', '!shop.log']\n\
        [integrity]\nintegrity-check-level = \"correctness\"\ncorruption-handle-level = \"error\"\n";

    fn changefeed(text: &str) -> Changefeed {
        text.parse::<ChangefeedConfig>().unwrap().changefeed("feed".parse().unwrap()).unwrap()
    }

    #[test]
    fn keys_reach_the_changefeed() {
        let feed = changefeed(FILE);
        assert!(feed.filter.force_replicate && feed.filter.selects_name("SHOP", "orders"));
        assert!(!feed.filter.selects_name("shop", "log"));
        assert_eq!((feed.integrity, feed.syncpoint_interval), (Integrity::Error, Some(Duration::from_secs(90))));
        assert_eq!(changefeed(""), Changefeed::new(feed.id));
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
    fn file_saved_on_windows_reads_the_same() {
        assert_eq!(changefeed(&format!("\u{feff}{}", FILE.replace('\n', "\r\n"))), changefeed(FILE));
    }

    #[test]
    fn secret_of_the_wrong_type_is_not_quoted() {
        let error = "[sink.kafka-config]\nsasl-password = 31337".parse::<ChangefeedConfig>().unwrap_err().to_string();
        assert!(error.contains("line 2: expected a string") && !error.contains("31337"), "{error}");
    }

    #[test]
    fn error_names_the_line_and_the_cause() {
        for (text, cause) in [
            ("\nforce-replicat = true", "line 2: unknown field `force-replicat`"),
            ("[filter]\n\nrules = 'a.b'", "line 3: invalid type"),
            ("[filter]\nrules = ['shop']", "filter rule `shop`"),
            ("[[filter.event-filters]]\nignore-event = ['insert']", "event filter 1: it has no matcher"),
            ("[[filter.event-filters]]\nmatcher = ['a.b']\nignore-event = ['upsert']", "\"upsert\" names no event"),
            ("[[sink.dispatchers]]\nmatcher = ['a.*']\ntarget-table = '{name}'", "ErrInvalidTableRoutingRule"),
            ("[[sink.dispatchers]]\nmatcher = ['a']\ntarget-table = 'b'", "ErrInvalidTableRoutingRule"),
            ("sync-point-interval = '5 parsecs'", "not a duration"),
            ("enable-sync-point = true\nsync-point-interval = '1s'", "at least 30s"),
        ] {
            let error = text.parse::<ChangefeedConfig>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
