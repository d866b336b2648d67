//! The `[[filter.event-filters]]` tables of the changefeed file.

use serde::{Deserialize, Serialize};
use tiderace_common::{Error, EventFilter, EventRule, Result, RowImage, TableMatcher, Ts};
use tiderace_eventservice::unstable::Expression;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct EventRuleConfig {
    matcher: Vec<String>,
    ignore_event: Vec<String>,
    ignore_sql: Vec<String>,
    ignore_insert_value_expr: String,
    ignore_update_old_value_expr: String,
    ignore_update_new_value_expr: String,
    ignore_delete_value_expr: String,
    ignore_update_only_columns: Vec<String>,
}

pub(super) fn event_filter(rules: &[EventRuleConfig], start_ts: &[u64], case_sensitive: bool) -> Result<EventFilter> {
    let rules = rules.iter().zip(1..).map(|(rule, number)| {
        rule.build(case_sensitive).map_err(|error| error.context(format_args!("event filter {number}")))
    });
    Ok(EventFilter::new(rules.collect::<Result<_>>()?, start_ts.iter().copied().map(Ts).collect()))
}

impl EventRuleConfig {
    fn build(&self, case_sensitive: bool) -> Result<EventRule> {
        if self.matcher.is_empty() {
            return Err(Error::invalid("it has no matcher, and so would apply to no table"));
        }
        let matcher = TableMatcher::parse(&self.matcher, case_sensitive)?;
        let mut rule = EventRule::new(matcher, &self.ignore_event, &self.ignore_sql)?;
        for (image, text) in [
            (RowImage::Inserted, &self.ignore_insert_value_expr),
            (RowImage::UpdateOld, &self.ignore_update_old_value_expr),
            (RowImage::UpdateNew, &self.ignore_update_new_value_expr),
            (RowImage::Deleted, &self.ignore_delete_value_expr),
        ] {
            if !text.is_empty() {
                Expression::check_syntax(text).map_err(|error| error.context(image.setting()))?;
                rule.expressions.push((image, text.clone()));
            }
        }
        rule.update_only_columns.clone_from(&self.ignore_update_only_columns);
        rule.case_sensitive = case_sensitive;
        Ok(rule)
    }
}
