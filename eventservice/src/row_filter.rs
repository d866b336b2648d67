//! A changefeed's event filters, as they apply to the rows of one version of a table.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tiderace_common::rows::{Row, RowBatch};
use tiderace_common::schema::{Layout, TableSchema};
use tiderace_common::value::Value;
use tiderace_common::{ChangeKind, Changefeed, EventFilter, EventRule, RawChange, Result, RowImage};

use crate::expr::Expression;

/// Checks that a changefeed's value expressions can be evaluated on the rows of `table`.
///
/// Call it before the changefeed starts. Otherwise an expression that does not fit fails the stream at the first row
/// that needs it.
pub fn check_row_filters(changefeed: &Changefeed, table: &TableSchema) -> Result<()> {
    let filter = RowFilter::new(changefeed, table, &matching_rules(changefeed, table));
    let refusal = filter.expressions.into_iter().find_map(|(_, expression)| expression.err());
    refusal.map_or(Ok(()), |error| Err(error.context(format_args!("the table {}", table.source_name()))))
}

pub(crate) struct RowFilter {
    events: EventFilter,
    ignored_kinds: Vec<ChangeKind>,
    /// One that does not fit the table fails the first row that needs it. A later DDL may mend it before there is one.
    expressions: Vec<(RowImage, Result<Expression>)>,
    /// For each rule with update-only columns, the positions of all other columns.
    watched_columns: Vec<Vec<usize>>,
    /// Keeps the address in its [`Key`] from being reused.
    _layout: Arc<Layout>,
}

/// The filters in use. Tables with the same columns and the same rules share one.
#[derive(Default)]
pub(crate) struct RowFilters(Mutex<HashMap<Key, Weak<RowFilter>>>);

/// The address of a layout, and the indexes of rules.
type Key = (usize, Vec<usize>);

impl RowFilters {
    /// `None` if nothing can drop a row of `table`.
    pub(crate) fn of(&self, changefeed: &Changefeed, table: &TableSchema) -> Option<Arc<RowFilter>> {
        let rules = matching_rules(changefeed, table);
        if rules.is_empty() && !changefeed.filter.events.ignores_transactions() {
            return None;
        }
        let (key, mut shared) = ((Arc::as_ptr(table.layout()).addr(), rules), self.0.lock());
        if let Some(filter) = shared.get(&key).and_then(Weak::upgrade) {
            return Some(filter);
        }
        let filter = Arc::new(RowFilter::new(changefeed, table, &key.1));
        if filter.expressions.iter().all(|(_, it)| it.as_ref().is_ok_and(|it| !it.names_table())) {
            if shared.len() == shared.capacity() {
                shared.retain(|_, filter| filter.strong_count() > 0);
            }
            shared.insert(key, Arc::downgrade(&filter));
        }
        Some(filter)
    }
}

const KINDS: [ChangeKind; 3] = [ChangeKind::Insert, ChangeKind::Update, ChangeKind::Delete];

/// The indexes of the rules that match the table and say anything about rows.
fn matching_rules(changefeed: &Changefeed, table: &TableSchema) -> Vec<usize> {
    let name = table.source_name();
    let applies = |rule: &EventRule| {
        (!rule.expressions.is_empty()
            || !rule.update_only_columns.is_empty()
            || KINDS.iter().any(|it| rule.ignores(*it)))
            && rule.matcher.matches(&name.schema, &name.table)
    };
    changefeed.filter.events.rules().iter().enumerate().filter(|(_, rule)| applies(rule)).map(|(at, _)| at).collect()
}

impl RowFilter {
    fn new(changefeed: &Changefeed, table: &TableSchema, rules: &[usize]) -> Self {
        let events = &changefeed.filter.events;
        let rules = || rules.iter().map(|index| &events.rules()[*index]);
        let bind = |(image, text): &(RowImage, String)| {
            let expression = Expression::new(text, table, &changefeed.time_zone);
            (*image, expression.map_err(|error| error.context(image.setting())))
        };
        Self {
            events: events.clone(),
            ignored_kinds: KINDS.into_iter().filter(|kind| rules().any(|rule| rule.ignores(*kind))).collect(),
            expressions: rules().flat_map(|rule| &rule.expressions).map(bind).collect(),
            watched_columns: rules().filter_map(|rule| watched_columns(rule, table)).collect(),
            _layout: table.layout().clone(),
        }
    }

    /// Whether a change is dropped whatever its values, so that it need not be decoded.
    pub(crate) fn ignores(&self, change: &RawChange) -> bool {
        self.ignored_kinds.contains(&change.kind())
            || self.events.ignores_transaction(change.start_ts)
            || self.events.skips_transaction(change.commit_ts)
    }

    /// Whether the last change of `rows` is dropped. Half of a split update counts as a delete or an insert.
    pub(crate) fn drops_last(&self, rows: &RowBatch) -> Result<bool> {
        let Some(change) = rows.last() else { return Ok(false) };
        let (before, after) = (change.before(), change.after());
        let kind = match (before, after) {
            (Some(before), Some(after)) => {
                let is_unchanged = |watched: &Vec<usize>| watched.iter().all(|at| is_same(before, after, *at));
                if self.watched_columns.iter().any(is_unchanged) && !rows.last_changes_unique_key() {
                    return Ok(true);
                }
                ChangeKind::Update
            }
            (Some(_), None) => ChangeKind::Delete,
            (None, _) => ChangeKind::Insert,
        };
        if self.ignored_kinds.contains(&kind) {
            return Ok(true);
        }
        for (image, expression) in &self.expressions {
            let row = match (image, kind) {
                (RowImage::Inserted, ChangeKind::Insert) | (RowImage::UpdateNew, ChangeKind::Update) => after,
                (RowImage::Deleted, ChangeKind::Delete) | (RowImage::UpdateOld, ChangeKind::Update) => before,
                _ => None,
            };
            let Some(row) = row else { continue };
            if expression.as_ref().map_err(Clone::clone)?.matches(row).map_err(|it| it.context(image.setting()))? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// `None` if the table has none of the rule's update-only columns.
fn watched_columns(rule: &EventRule, table: &TableSchema) -> Option<Vec<usize>> {
    let find = |name: &String| {
        let found = table.layout().position_of(name).filter(|at| {
            let column = &table.columns()[*at];
            !column.is_virtual() && (!rule.case_sensitive || column.name() == name)
        });
        if found.is_none() {
            tracing::warn!("ignore-update-only-columns: {} stores no column `{name}`", table.source_name());
        }
        found
    };
    let ignored: Vec<_> = rule.update_only_columns.iter().filter_map(find).collect();
    (!ignored.is_empty()).then(|| (0..table.columns().len()).filter(|at| !ignored.contains(at)).collect())
}

fn is_same(before: Row<'_>, after: Row<'_>, position: usize) -> bool {
    match (before.get(position), after.get(position)) {
        // A column's default may be held with another precision than a stored value.
        (Value::Decimal(before), Value::Decimal(after)) if before.precision() != after.precision() => {
            let (mut old, mut new) = (Vec::new(), Vec::new());
            before.write_text(&mut old);
            after.write_text(&mut new);
            old == new
        }
        (before, after) => before == after,
    }
}
