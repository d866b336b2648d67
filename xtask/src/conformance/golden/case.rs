//! One line of a golden file.

use anyhow::{Context as _, Result, anyhow};
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use tiderace_common::{TableId, Ts};
use tiderace_sink::{SinkContext, SinkSettings};

#[derive(Debug, Deserialize)]
pub(super) struct Case {
    pub(super) kind: String,
    /// URI parameters, and keys of the changefeed file by their dotted paths.
    #[serde(default)]
    pub(super) options: Map<String, Json>,
    #[serde(default)]
    ddl: Vec<String>,
    #[serde(default)]
    sql: Vec<String>,
    #[serde(default)]
    pub(super) input: Json,
    #[serde(default)]
    pub(super) context: Context,
    #[serde(rename = "match")]
    pub(super) matching: Matching,
    pub(super) expect: Json,
    #[serde(default)]
    pub(super) ignore: Vec<String>,
}

/// What a real run would draw from clocks and counters.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Context {
    pub(super) commit_ts: Option<Ts>,
    pub(super) start_ts: Option<Ts>,
    pub(super) now_ms: i64,
    cluster_id: Option<String>,
    pub(super) table_id: Option<TableId>,
    pub(super) tz: Option<String>,
    pub(super) schema_version: Option<Ts>,
    pub(super) previous_schema_version: Option<Ts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Matching {
    Json,
    Subset,
    Bytes,
    Lines,
    Fields,
}

impl Case {
    pub(super) fn statements(&self) -> impl DoubleEndedIterator<Item = &String> {
        self.ddl.iter().chain(&self.sql)
    }

    pub(super) fn unknown_kind(&self) -> anyhow::Error {
        anyhow!("`{}` is no known kind for this format", self.kind)
    }

    /// The option `name`, in whichever table of the changefeed file.
    pub(super) fn option(&self, name: &str) -> &Json {
        let found = self.options.iter().find(|(path, _)| path.rsplit('.').next() == Some(name));
        found.map_or(&Json::Null, |(_, value)| value)
    }

    pub(super) fn keeps_updates_whole(&self) -> bool {
        self.option("output-raw-change-event") == true
    }

    /// The query of the sink URI. What is in `first` overrides the options.
    pub(super) fn query(&self, first: &[(&str, &str)]) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(first);
        for (name, value) in self.options.iter().filter(|(name, _)| !name.contains('.')) {
            query.append_pair(name, &value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        }
        query.finish()
    }

    pub(super) fn settings(&self) -> Result<SinkSettings> {
        let mut sink = json!({});
        for (path, value) in &self.options {
            if let Some(path) = path.strip_prefix("sink.") {
                *path.split('.').fold(&mut sink, |table, key| &mut table[key]) = value.clone();
            }
        }
        serde_json::from_value(sink).context("the options")
    }

    pub(super) fn zone(&self) -> Result<TimeZone> {
        Ok(self.context.tz.as_deref().map_or(Ok(TimeZone::UTC), TimeZone::get)?)
    }

    pub(super) fn sink_context(&self) -> Result<SinkContext> {
        let mut context = SinkContext::new(self.context.cluster_id.as_deref().unwrap_or("default"), "golden".parse()?);
        context.time_zone = self.zone()?;
        Ok(context)
    }
}
