//! The `[initial-snapshot]` table, which TiCDC does not have.

use serde::{Deserialize, Serialize};
use tiderace_common::{Error, ExistingRows, Result};
use tiderace_maintainer::Copying;

use super::ChangefeedConfig;
use super::rules::{Target, require};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct InitialSnapshot {
    enable: bool,
    existing_rows: String,
    /// In rows per second.
    rate_limit: u64,
}

impl Default for InitialSnapshot {
    fn default() -> Self {
        Self { enable: false, existing_rows: ExistingRows::default().to_string(), rate_limit: 0 }
    }
}

impl InitialSnapshot {
    /// Then it is left out of all three forms, which so stay TiCDC's.
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn check(&self) -> Result<()> {
        let most = i64::MAX.unsigned_abs();
        require(self.rate_limit <= most, format_args!("initial-snapshot.rate-limit must be from 0 to {most}"))?;
        self.existing().map(drop)
    }

    pub(super) fn copying(&self, target: &Target<'_>) -> Result<Copying> {
        let mut copying = Copying::default();
        (copying.existing, copying.rate_limit) = (self.existing()?, self.rate_limit);
        (copying.spreads_tables, copying.empties_keyless) = (!target.is_storage(), target.is_mysql());
        Ok(copying)
    }

    fn existing(&self) -> Result<ExistingRows> {
        let named = |error: Error| error.context("[CDC:ErrInvalidReplicaConfig] initial-snapshot.existing-rows");
        self.existing_rows.parse().map_err(named)
    }
}

#[doc(hidden)]
impl ChangefeedConfig {
    /// Whether a new changefeed first copies the rows that its tables hold.
    pub fn has_initial_snapshot(&self) -> bool {
        self.keys.initial_snapshot.enable
    }

    /// Sets `initial-snapshot.enable`.
    pub fn set_initial_snapshot(&mut self, enable: bool) {
        self.keys.initial_snapshot.enable = enable;
    }

    /// Sets `initial-snapshot.existing-rows`.
    pub fn set_snapshot_existing_rows(&mut self, existing: ExistingRows) {
        self.keys.initial_snapshot.existing_rows = existing.to_string();
    }

    /// Sets `initial-snapshot.rate-limit`, in rows per second. 0 sets no limit.
    pub fn set_snapshot_rate_limit(&mut self, rows_per_second: u64) {
        self.keys.initial_snapshot.rate_limit = rows_per_second;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn table_is_in_each_form_only_if_it_is_used() {
        let config: ChangefeedConfig = "[initial-snapshot]\nenable = true\nrate-limit = 5".parse().unwrap();
        let shown = json!({"enable": true, "existing_rows": "refuse", "rate_limit": 5});
        assert_eq!(config.to_api()["initial_snapshot"], shown);
        assert_eq!(config.to_stored()["initial-snapshot"]["enable"], true);
        assert_eq!(ChangefeedConfig::from_api(&config.to_api()).unwrap(), config);
        assert_eq!(ChangefeedConfig::from_stored(&config.to_stored()).unwrap(), config);
        assert_eq!(ChangefeedConfig::default().to_stored().get("initial-snapshot"), None);
    }

    #[test]
    fn unknown_choice_is_refused_with_the_known_ones() {
        let error = "[initial-snapshot]\nexisting-rows = 'drop'".parse::<ChangefeedConfig>().unwrap_err().to_string();
        assert!(error.contains("existing-rows: it must be refuse, keep or replace, not \"drop\""), "{error}");
    }

    #[test]
    fn sink_decides_how_tables_are_copied() {
        let copying = |uri| InitialSnapshot::default().copying(&Target::new(uri).unwrap()).unwrap();
        let choices =
            ["mysql://m", "kafka://k/t", "s3://b"].map(copying).map(|it| (it.spreads_tables, it.empties_keyless));
        assert_eq!(choices, [(true, true), (true, false), (false, false)]);
    }
}
