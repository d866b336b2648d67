//! From a config and a sink URI to what the other crates take.

use std::time::Duration;

use jiff::tz::TimeZone;
use tiderace_common::{
    Atomicity, Changefeed, ChangefeedId, Error, Integrity, Result, Routes, TableFilter, TableMatcher,
};
use tiderace_maintainer::MaintainerOptions;
use tiderace_sink::{SinkConfig, SinkContext};

use super::ChangefeedConfig;
use super::event_filters::event_filter;
use super::keys::{DEFAULT_MEMORY_QUOTA, Keys};
use super::rules::Target;

/// A changefeed that has passed every check that needs no network.
pub(crate) struct Resolved {
    /// Without a target ts.
    pub(crate) changefeed: Changefeed,
    pub(crate) sink: SinkConfig,
    pub(crate) options: MaintainerOptions,
    /// The settings that have no effect, with this sink or with any.
    pub(crate) notices: Vec<String>,
    syncpoint_retention: Duration,
}

impl Resolved {
    pub(crate) fn sink_context(&self, cluster_id: &str) -> SinkContext {
        let mut context = SinkContext::new(cluster_id, self.changefeed.id.clone());
        (context.time_zone, context.bdr_mode) = (self.changefeed.time_zone.clone(), self.changefeed.bdr_mode);
        context.syncpoint_retention = self.syncpoint_retention;
        context
    }
}

impl ChangefeedConfig {
    /// `memory_share` is the most that the changefeed's quota can be.
    pub(crate) fn resolve(
        &self,
        id: ChangefeedId,
        sink_uri: &str,
        time_zone: &TimeZone,
        memory_share: usize,
    ) -> Result<Resolved> {
        let (keys, target) = (&self.keys, Target::new(sink_uri)?);
        let (mut changefeed, sink) = (self.changefeed(id)?, self.sink(sink_uri)?);
        (changefeed.atomicity, changefeed.split_updates) = (sink.atomicity(), sink.splits_updates());
        changefeed.time_zone = time_zone.clone();
        // The API and etcd spell the default out, so it cannot be told from a quota that was asked for.
        let useful = if keys.memory_quota == DEFAULT_MEMORY_QUOTA { sink.useful_memory() } else { usize::MAX };
        changefeed.memory_quota = changefeed.memory_quota.min(memory_share).min(useful);

        let (mut options, mut notices) = (MaintainerOptions::default(), self.notices());
        let scheduler = keys.scheduler.adjusted(target.is_mysql());
        (options.splitting, options.balancing) = (scheduler.splitting(), scheduler.balancing());
        options.copying = keys.initial_snapshot.copying(&target)?;
        if options.splitting.take_if(|_| !sink.can_split_tables()).is_some() {
            let notice = "scheduler.enable-table-across-nodes has no effect: a table's files have one writer";
            notices.push(notice.into());
        }
        if options.splitting.take_if(|_| changefeed.atomicity == Atomicity::Table).is_some() {
            notices.push("scheduler.enable-table-across-nodes has no effect with transaction-atomicity=table".into());
        }
        if keys.enable_sync_point && !target.is_mysql() {
            notices.push("enable-sync-point records nothing in this sink, though tables wait for each other".into());
        }
        Ok(Resolved { changefeed, sink, options, notices, syncpoint_retention: keys.sync_point_retention.0 })
    }

    /// The part that does not depend on the sink.
    pub(crate) fn changefeed(&self, id: ChangefeedId) -> Result<Changefeed> {
        let keys = &self.keys;
        keys.check()?;
        let mut changefeed = Changefeed::new(id);
        changefeed.filter = keys.table_filter()?;
        changefeed.integrity = keys.integrity();
        changefeed.syncpoint_interval = keys.enable_sync_point.then_some(keys.sync_point_interval.0);
        changefeed.bdr_mode = keys.bdr_mode;
        changefeed.memory_quota = keys.memory_quota.try_into().unwrap_or(usize::MAX);
        Ok(changefeed)
    }

    pub(crate) fn sink(&self, uri: &str) -> Result<SinkConfig> {
        Target::new(uri)?;
        let mut settings = self.keys.sink.clone();
        settings.row_checksums = self.keys.integrity() != Integrity::Off;
        if settings.content_compatible == Some(true) {
            settings.only_output_updated_columns = Some(true);
        }
        SinkConfig::parse(uri, &settings).map_err(|error| error.or_code("ErrSinkURIInvalid"))
    }
}

impl Keys {
    fn integrity(&self) -> Integrity {
        match (self.integrity.integrity_check_level.as_str(), self.integrity.corruption_handle_level.as_str()) {
            ("none", _) => Integrity::Off,
            (_, "warn") => Integrity::Warn,
            _ => Integrity::Error,
        }
    }

    pub(super) fn table_filter(&self) -> Result<TableFilter> {
        let (given, mut filter) = (&self.filter, TableFilter::default());
        let invalid = |error: Error| error.or_code("ErrFilterRuleInvalid");
        filter.rules = TableMatcher::parse(&given.rules, self.case_sensitive).map_err(invalid)?;
        filter.events =
            event_filter(&given.event_filters, &given.ignore_txn_start_ts, self.case_sensitive).map_err(invalid)?;
        filter.routes = self.routes()?;
        (filter.force_replicate, filter.ignore_ineligible) = (self.force_replicate, self.ignore_ineligible_table);
        Ok(filter)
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
}
