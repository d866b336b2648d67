//! A changefeed's settings, in TiCDC's three forms: the TOML file, the API's JSON and the JSON in etcd.

mod duration;
mod event_filters;
mod file;
mod forms;
mod keys;
mod reader;
mod resolve;
mod rule_files;
mod rules;
mod scheduler;
mod secrets;
mod snapshot;
mod support;
#[cfg(test)]
#[cfg(all(feature = "cli", feature = "kafka"))]
mod tests;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use tiderace_common::{Error, Result};

pub(crate) use self::duration::GoDuration;
pub use self::duration::parse_duration;
pub(crate) use self::file::{read_file, read_toml};
use self::keys::Keys;
use self::reader::ReadError;
pub(crate) use self::resolve::Resolved;
use self::rules::Target;

/// The settings of a changefeed, in the TOML of TiCDC's changefeed file. [Load](Self::load) a file, or parse its text.
///
/// It is checked as it is read. A key that is not acted on is refused or gets a [notice](Self::notices).
///
/// ```
/// let config: tiderace::ChangefeedConfig = r#"
///     [[filter.event-filters]]
///     matcher = ["shop.orders"]
///     ignore-event = ["delete"]
/// "#
/// .parse()?;
/// assert!(config.notices().is_empty());
/// # Ok::<(), tiderace::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ChangefeedConfig {
    keys: Keys,
    /// The keys without effect that a file has, even if with their default.
    written: BTreeSet<&'static str>,
}

impl ChangefeedConfig {
    /// Reads and checks a file. An error names the file and, where there is one, the line.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::default().overlay_file(path.as_ref())
    }

    /// A sentence for each key that has no effect, if it is in a file or differs from its default.
    pub fn notices(&self) -> Vec<String> {
        support::notices(&self.keys, &self.written)
    }
}

/// For the server and the CLI. The two JSON forms are only read, and not checked, so that a changefeed which cannot run
/// here can still be shown and mended.
#[doc(hidden)]
impl ChangefeedConfig {
    /// This config with the keys that a file has, checked. A list is replaced whole, and an empty string unsets a key.
    /// A rule `@path` that it has is replaced with the rules in that file.
    pub fn overlay_file(&self, path: &Path) -> Result<Self> {
        let config = read_file(path).and_then(|text| self.overlay(&text));
        config.map_err(|error| error.context(format_args!("config file {}", path.display())))
    }

    fn overlay(&self, text: &str) -> Result<Self> {
        // By itself first, while its keys still have lines.
        read_toml::<Keys>(text)?;
        let (mut tree, mut file) = (self.keys.tree(), forms::lower_case(&read_toml(text)?));
        let written = self.written.iter().copied().chain(support::inert_keys(&file)).collect();
        rule_files::expand(&mut file)?;
        forms::lay_over(&mut tree, file);
        let keys = Keys::from_tree(tree.clone()).map_err(Error::invalid)?;
        keys.check()?;
        // The files that are still named are those of a stored config, and so a server's.
        rule_files::take(&mut tree)?;
        Keys::from_tree(tree).map_err(Error::invalid)?.table_filter()?;
        Ok(Self { keys, written })
    }

    /// Reads a request's `replica_config`. Unknown fields are ignored, and one that is absent or null has its default.
    pub fn from_api(json: &Value) -> Result<Self> {
        let keys = Keys::from_tree(forms::from_api(json)).map_err(ReadError::with_underscores);
        keys.map(Self::of).map_err(|error| Error::invalid(format_args!("[CDC:ErrAPIInvalidParam] {error}")))
    }

    /// As the API has it, with its defaults and with its secrets: see [`masked`](Self::masked).
    pub fn to_api(&self) -> Value {
        forms::to_api(&self.keys.tree())
    }

    /// Reads the `config` of a changefeed's info in etcd.
    pub fn from_stored(json: &Value) -> Result<Self> {
        let keys = Keys::from_tree(forms::from_stored(json));
        let mut keys = keys.map_err(|error| Error::invalid(format_args!("[CDC:ErrDecodeFailed] {error}")))?;
        keys.scheduler.repair();
        Ok(Self::of(keys))
    }

    /// As it is stored in etcd. For TiCDC to run it, it has to come from [`for_sink`](Self::for_sink).
    pub fn to_stored(&self) -> Value {
        self.keys.tree()
    }

    /// As a file has it, with its defaults and its secrets.
    pub fn to_toml(&self) -> toml::Table {
        self.keys.tree().as_object().map(|tree| forms::to_toml(tree, "")).unwrap_or_default()
    }

    /// Checks it as a server does when a changefeed is created or updated, and returns it with the values that take
    /// effect with this sink.
    pub fn for_sink(&self, sink_uri: &str) -> Result<Self> {
        let (mut config, target) = (self.clone(), Target::new(sink_uri)?);
        self.keys.check()?;
        self.keys.table_filter()?;
        self.sink(sink_uri)?;
        config.keys.admit(&target)?;
        Ok(config)
    }

    /// For a config that came in a request: fails if it names a file of rules that `stored` does not name there.
    #[cfg(feature = "cli")]
    pub(crate) fn refuse_rule_files(&self, stored: &Self) -> Result<()> {
        let known = rule_files::take(&mut stored.keys.tree())?;
        let new = rule_files::take(&mut self.keys.tree())?.into_iter().find(|file| !known.contains(file));
        let Some((key, path)) = new else { return Ok(()) };
        Err(Error::invalid(format_args!(
            "[CDC:ErrFilterRuleInvalid] {key} has `@{path}`, and a server reads no file for a request: \
             send the rules themselves, as `cdc cli` does"
        )))
    }

    /// A copy that may be shown.
    #[must_use]
    pub fn masked(&self) -> Self {
        let mut tree = self.keys.tree();
        secrets::mask(&mut tree);
        // Only strings have changed, so it reads. If it did not, nothing would be shown.
        Self { keys: Keys::from_tree(tree).unwrap_or_default(), written: self.written.clone() }
    }

    /// Puts back each secret of `old` whose mask stands here, as in a config that was read from the API and edited.
    /// Fails if one would go elsewhere, as Kafka's password does if the sink URI `has_new_brokers`.
    pub fn keep_secrets_of(&mut self, old: &Self, has_new_brokers: bool) -> Result<()> {
        let mut tree = self.keys.tree();
        secrets::unmask(&mut tree, &old.keys.tree(), has_new_brokers)?;
        self.keys = Keys::from_tree(tree).map_err(Error::invalid)?;
        Ok(())
    }

    /// Sets `filter.rules`.
    pub(crate) fn set_table_rules(&mut self, rules: Vec<String>) {
        self.keys.filter.rules = rules;
    }

    /// Sets `sink.schema-registry`. An empty `url` unsets it.
    pub fn set_schema_registry(&mut self, url: &str) {
        self.keys.sink.schema_registry = (!url.is_empty()).then(|| url.to_owned().into());
    }

    /// Sets `ignore-ineligible-table`.
    pub fn set_ignore_ineligible_table(&mut self, ignore: bool) {
        self.keys.ignore_ineligible_table = ignore;
    }

    /// How long nothing must have been written for the changefeed to count as synced.
    pub fn synced_check_interval(&self) -> Duration {
        Duration::from_secs(self.keys.synced_status.synced_check_interval.try_into().unwrap_or(0))
    }

    /// How far the checkpoint of a synced changefeed may lag.
    pub fn synced_checkpoint_interval(&self) -> Duration {
        Duration::from_secs(self.keys.synced_status.checkpoint_interval.try_into().unwrap_or(0))
    }

    /// How long a changefeed is retried without progress before it fails.
    pub fn error_stuck_duration(&self) -> Duration {
        self.keys.changefeed_error_stuck_duration.0
    }

    fn of(keys: Keys) -> Self {
        Self { keys, written: BTreeSet::new() }
    }
}

impl Default for ChangefeedConfig {
    fn default() -> Self {
        Self::of(Keys::default().settled())
    }
}

/// Compares the settings, wherever they were read from.
impl PartialEq for ChangefeedConfig {
    fn eq(&self, other: &Self) -> bool {
        self.keys == other.keys
    }
}

impl std::str::FromStr for ChangefeedConfig {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::default().overlay(text)
    }
}
