//! The differences that a changefeed's event filters bring about in one table.
//!
//! A filter drops events, and only their outcome is seen here. Where that proves nothing, there is a doubt.

use std::sync::Arc;

use tiderace_common::job::ActionType;
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::{Column, HandleKind, TableSchema};
use tiderace_common::sql::quote_identifier;
use tiderace_common::value::OwnedValue;
use tiderace_common::{ChangeKind, Changefeed, Result, RowImage, Ts};
use tiderace_eventservice::unstable::Expression;

use super::FindingKind;

const BY_ROW_FILTER: &str = "an event filter may have dropped the change";
const BY_STATEMENT: &str = "an event filter may have withheld the DDL";
const BY_START_TS: &str = "ignore-txn-start-ts may have dropped the change";

pub(super) struct Allowance {
    table: Arc<TableSchema>,
    inserts: Drops,
    /// Its expressions are those on the new row.
    updates: Drops,
    deletes: Drops,
    has_old_value_expression: bool,
    update_only_columns: Vec<String>,
    ignores_transactions: bool,
    withheld: Withheld,
}

/// What is dropped of one kind of change.
#[derive(Default)]
struct Drops {
    all: bool,
    matching: Vec<Expression>,
}

/// Whether a filter withholds DDL that would have done this downstream.
struct Withheld {
    removed_rows: bool,
    added_rows: bool,
    added_table: bool,
    added_column: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Judgement {
    Wrong,
    /// It is what the filters ask for.
    Filtered,
    /// With the reason.
    Doubtful(&'static str),
}

impl Allowance {
    pub(super) fn new(changefeed: &Changefeed, table: &Arc<TableSchema>) -> Result<Self> {
        let (events, name) = (&changefeed.filter.events, table.source_name());
        let mut allowance = Self {
            table: table.clone(),
            inserts: Drops::default(),
            updates: Drops::default(),
            deletes: Drops::default(),
            has_old_value_expression: false,
            update_only_columns: Vec::new(),
            ignores_transactions: events.ignores_transactions(),
            withheld: Withheld::new(changefeed, table),
        };
        for rule in events.rules().iter().filter(|rule| rule.matcher.matches(&name.schema, &name.table)) {
            allowance.inserts.all |= rule.ignores(ChangeKind::Insert);
            allowance.updates.all |= rule.ignores(ChangeKind::Update);
            allowance.deletes.all |= rule.ignores(ChangeKind::Delete);
            for (image, text) in &rule.expressions {
                let expression = Expression::new(text, table, &changefeed.time_zone);
                let expression = expression.map_err(|error| error.context(image.setting()))?;
                match image {
                    RowImage::Inserted => allowance.inserts.matching.push(expression),
                    RowImage::UpdateNew => allowance.updates.matching.push(expression),
                    RowImage::Deleted => allowance.deletes.matching.push(expression),
                    RowImage::UpdateOld => allowance.has_old_value_expression = true,
                }
            }
            let column = |name: &String| {
                let found = table.columns()[table.layout().position_of(name)?].name();
                (!rule.case_sensitive || found == name).then(|| found.to_owned())
            };
            allowance.update_only_columns.extend(rule.update_only_columns.iter().filter_map(column));
        }
        Ok(allowance)
    }

    /// Whether every such difference is what the filters ask for, whatever the row.
    pub(super) fn expects(&self, kind: FindingKind) -> bool {
        self.drops(kind).is_some_and(|drops| drops.all)
    }

    /// Whether the downstream may rightly have other rows than the upstream.
    pub(super) fn keeps_rows_apart(&self) -> bool {
        self.inserts.any() || self.deletes.any() || self.drops_updates() || self.withheld.removed_rows
    }

    /// Judges a difference in `columns`. `row` gives the downstream's values for an extra row, and else the upstream's.
    pub(super) fn judge(
        &self,
        kind: FindingKind,
        columns: &[&Column],
        row: impl FnOnce() -> Option<Vec<OwnedValue>>,
    ) -> Judgement {
        let is_ignored = |column: &&Column| self.update_only_columns.iter().any(|name| name == column.name());
        let is_dropped = match self.drops(kind) {
            Some(drops) if drops.all => Some(true),
            _ if !columns.is_empty() && columns.iter().all(is_ignored) => Some(true),
            Some(drops) if !drops.matching.is_empty() => row().and_then(|row| self.matches(&drops.matching, &row)),
            _ => Some(false),
        };
        match is_dropped {
            Some(true) => Judgement::Filtered,
            None => Judgement::Doubtful(BY_ROW_FILTER),
            Some(false) => self.doubt(kind).map_or(Judgement::Wrong, Judgement::Doubtful),
        }
    }

    /// How the filters could have brought about a difference that the row as it stands does not explain.
    fn doubt(&self, kind: FindingKind) -> Option<&'static str> {
        // The old row stayed, and the one that took its key was left out.
        let keeps_replaced = self.inserts.any() && (self.deletes.any() || self.withheld.removed_rows);
        // The row may then have had other values when an expression saw it.
        let may_be_stale = self.drops_updates() || keeps_replaced;
        let (by_row_filter, by_statement) = match kind {
            FindingKind::Missing => {
                (self.inserts.any() && may_be_stale || self.loses_track(), self.withheld.added_rows)
            }
            FindingKind::Extra => {
                (self.deletes.any() && may_be_stale || self.loses_track(), self.withheld.removed_rows)
            }
            FindingKind::Altered => {
                let has_both = self.updates.any() && !self.update_only_columns.is_empty();
                (self.has_old_value_expression || keeps_replaced || has_both, self.withheld.added_rows)
            }
            FindingKind::MissingTable => (false, self.withheld.added_table),
            _ => (false, self.withheld.added_column),
        };
        let doubts =
            [(by_row_filter, BY_ROW_FILTER), (by_statement, BY_STATEMENT), (self.ignores_transactions, BY_START_TS)];
        doubts.into_iter().find_map(|(holds, doubt)| holds.then_some(doubt))
    }

    /// Whether a dropped update can leave a row under another key downstream, or in the way of another row.
    fn loses_track(&self) -> bool {
        let layout = self.table.layout();
        let Some(key) = layout.identity_key() else { return self.drops_updates() };
        // A change of a clustered key is a delete and an insert, unless its collation or its prefix hides the change.
        let is_exact = |position: usize| self.table.columns()[position].is_binary();
        let is_fixed = layout.handle_kind() != HandleKind::RowId
            && key.parts().iter().all(|part| part.prefix.is_none() && is_exact(part.position));
        self.updates.all && (!is_fixed || layout.unique_keys().count() > 1)
    }

    fn drops_updates(&self) -> bool {
        self.updates.any() || self.has_old_value_expression || !self.update_only_columns.is_empty()
    }

    /// Those of the change whose loss shows as `kind`.
    fn drops(&self, kind: FindingKind) -> Option<&Drops> {
        match kind {
            FindingKind::Missing => Some(&self.inserts),
            FindingKind::Altered => Some(&self.updates),
            FindingKind::Extra => Some(&self.deletes),
            _ => None,
        }
    }

    fn matches(&self, expressions: &[Expression], row: &[OwnedValue]) -> Option<bool> {
        let values: Vec<_> = row.iter().map(OwnedValue::as_value).collect();
        let mut rows = RowBatch::new(self.table.clone(), self.table.id());
        rows.push_values(Ts::ZERO, Ts::ZERO, &[], None, Some(&values)).ok()?;
        let row = rows.last()?.after()?;
        expressions.iter().try_fold(false, |found, expression| Some(found || expression.matches(row).ok()?))
    }
}

impl Drops {
    fn any(&self) -> bool {
        self.all || !self.matching.is_empty()
    }
}

impl Withheld {
    /// `ignore-sql` is tried on the spelled-out form of each kind of statement.
    fn new(changefeed: &Changefeed, table: &TableSchema) -> Self {
        let name = table.source_name();
        let (short, schema) = (quote_identifier(&name.table), quote_identifier(&name.schema));
        let withholds = |action, query: String| changefeed.filter.events.withholds(action, name, &query, Ts::ZERO);
        let alters = |action, clause: &str| withholds(action, format!("ALTER TABLE {short} {clause}"));
        let exchanges = alters(ActionType::EXCHANGE_PARTITION, "EXCHANGE PARTITION ");
        let renames = withholds(ActionType::RENAME_TABLE, format!("RENAME TABLE {name} TO "));
        let loses_partitions = table.is_partitioned()
            && (alters(ActionType::DROP_PARTITION, "DROP PARTITION ")
                || alters(ActionType::TRUNCATE_PARTITION, "TRUNCATE PARTITION "));
        Self {
            removed_rows: exchanges
                || renames
                || loses_partitions
                || withholds(ActionType::TRUNCATE_TABLE, format!("TRUNCATE TABLE {short}"))
                || withholds(ActionType::DROP_TABLE, format!("DROP TABLE {name}"))
                || withholds(ActionType::DROP_SCHEMA, format!("DROP DATABASE {schema}")),
            added_rows: exchanges || renames,
            added_table: renames || withholds(ActionType::CREATE_TABLE, format!("CREATE TABLE {short} (")),
            added_column: alters(ActionType::ADD_COLUMN, "ADD COLUMN "),
        }
    }
}

#[cfg(test)]
mod tests {
    use tiderace_common::schema::TableBuilder;

    use super::*;
    use crate::ChangefeedConfig;

    /// The judgements of a missing, an extra and an altered row with `n` = 1, as Wrong, Filtered or Doubtful.
    fn judged(key: &[&str], filter: &str) -> String {
        let table = TableBuilder::new(1, "d", "t").columns(&["id int", "n int", "s varchar(9)"]);
        let table = if key.is_empty() { table.build() } else { table.primary_key(key).build() };
        let config: ChangefeedConfig = filter.parse().unwrap();
        let allowance = Allowance::new(&config.changefeed("f".parse().unwrap()).unwrap(), &table).unwrap();
        let row = || table.columns().iter().map(|column| OwnedValue::parse(column, "1")).collect();
        let n = [&table.columns()[1]];
        let kinds = [(FindingKind::Missing, &[][..]), (FindingKind::Extra, &[]), (FindingKind::Altered, &n)];
        kinds.iter().map(|(kind, columns)| format!("{:?}", allowance.judge(*kind, columns, row)).remove(0)).collect()
    }

    #[test]
    fn filter_excuses_only_what_it_can_cause() {
        for (key, rule, expected) in [
            (&["id"][..], "ignore-event = ['create index']", "WWW"),
            (&["id"], "ignore-event = ['insert']", "FWW"),
            (&["id"], "ignore-event = ['delete']", "WFW"),
            (&["id"], "ignore-event = ['update']", "WWF"),
            (&["s"], "ignore-event = ['update']", "DDF"),
            (&["id"], "ignore-event = ['insert', 'delete']", "FFD"),
            (&["id"], "ignore-insert-value-expr = 'n = 1'", "FWW"),
            (&["id"], "ignore-insert-value-expr = 'n = 2'", "WWW"),
            (&["id"], "ignore-delete-value-expr = 'n = 1'", "WFW"),
            (&["id"], "ignore-update-new-value-expr = 'n = 1'", "WWF"),
            (&["id"], "ignore-update-new-value-expr = 'n = 2'\nignore-delete-value-expr = 'n = 2'", "WDW"),
            (&["id"], "ignore-update-old-value-expr = 'n = 2'", "WWD"),
            (&["id"], "ignore-update-only-columns = ['N']", "WWF"),
            (&["id"], "ignore-update-only-columns = ['s']", "WWW"),
            (&[], "ignore-update-only-columns = ['s']", "DDW"),
            (&["id"], "ignore-event = ['truncate table']", "WDW"),
            (&["id"], "ignore-sql = ['^drop table']", "WDW"),
        ] {
            let filter = |table| format!("[[filter.event-filters]]\nmatcher = ['d.{table}']\n{rule}");
            assert_eq!(judged(key, &filter("t")), expected, "{key:?} {rule}");
            assert_eq!(judged(key, &filter("other")), "WWW", "{key:?} {rule}");
        }
        assert_eq!(judged(&["id"], "[filter]\nignore-txn-start-ts = [7]"), "DDD");
    }
}
