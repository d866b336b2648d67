//! TiCDC's partition dispatchers.

use std::io::Write;

use crc32fast::Hasher;
use jiff::tz::TimeZone;
use tiderace_common::rows::RowChange;
use tiderace_common::schema::{Column, TableSchema};
use tiderace_common::value::Value;
use tiderace_common::{Error, Result};

use super::invalid;
use crate::settings::DispatchRule;

#[derive(Clone, Debug)]
pub(super) enum PartitionRule {
    Table,
    CommitTs,
    /// The named unique index, or else the key that identifies a row.
    Index(Option<String>),
    Columns(Vec<String>),
}

/// Gives each change of one table version its partition.
#[derive(Clone, Debug)]
pub struct Partitioner {
    /// `None` spreads by commit ts.
    table_hash: Option<u32>,
    /// The position of each hashed column, and a hasher that has read its name.
    columns: Box<[(usize, Hasher)]>,
    zone: TimeZone,
}

impl PartitionRule {
    pub(super) fn parse(rule: &DispatchRule) -> Result<Self> {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let name = match (given(&rule.partition), given(&rule.dispatcher)) {
            (Some(_), Some(_)) => return Err(invalid("a rule has both `partition` and its old name `dispatcher`")),
            (partition, dispatcher) => partition.or(dispatcher).unwrap_or_default(),
        };
        Ok(match name.to_ascii_lowercase().as_str() {
            "" | "default" | "table" => Self::Table,
            "ts" => Self::CommitTs,
            "index-value" | "rowid" => Self::Index(given(&rule.index)),
            "columns" => Self::Columns(rule.columns.clone()),
            _ => {
                tracing::warn!("partition {name:?} is none of table, ts, index-value and columns; using table");
                Self::Table
            }
        })
    }

    pub(super) fn resolve(&self, table: &TableSchema, zone: &TimeZone) -> Result<Partitioner> {
        let name = table.source_name();
        let positions = self.positions(table).map_err(|cause| {
            Error::invalid(format_args!("[CDC:ErrDispatcherFailed] cannot choose partitions for {name}: {cause}"))
        })?;
        let named = |position: usize| {
            let mut hasher = Hasher::new();
            hasher.update(table.columns().get(position)?.name().as_bytes());
            Some((position, hasher))
        };
        let table_hash = crc32fast::hash([&*name.schema, &*name.table].concat().as_bytes());
        Ok(Partitioner {
            table_hash: (!matches!(self, Self::CommitTs)).then_some(table_hash),
            columns: positions.into_iter().filter_map(named).collect(),
            zone: zone.clone(),
        })
    }

    /// The columns that are hashed.
    pub(super) fn positions(&self, table: &TableSchema) -> Result<Vec<usize>, String> {
        let layout = table.layout();
        match self {
            Self::Table | Self::CommitTs => Ok(Vec::new()),
            Self::Index(None) => Ok(layout.identity_key().into_iter().flat_map(|key| key.positions()).collect()),
            Self::Index(Some(name)) => {
                let wanted = name.to_lowercase();
                match layout.indexes().iter().find(|index| index.name().to_lowercase() == wanted) {
                    Some(index) if index.is_unique() => Ok(index.positions().collect()),
                    // An update of its columns is not split, so the row would change partitions unannounced.
                    Some(_) => Err(format!("the index {name:?} is not unique")),
                    None => Err(format!("it has no index {name:?}")),
                }
            }
            Self::Columns(names) => {
                let position = |name: &String| match layout.position_of(name) {
                    Some(position) if table.columns().get(position).is_some_and(Column::is_virtual) => {
                        Err(format!("the column {name:?} is virtual"))
                    }
                    found => found.ok_or_else(|| format!("it has no column {name:?}")),
                };
                names.iter().map(position).collect()
            }
        }
    }
}

impl Partitioner {
    /// The partition of `change`, among `count`. `scratch` saves an allocation.
    pub fn partition(&self, change: RowChange<'_>, count: u32, scratch: &mut Vec<u8>) -> u32 {
        let count = count.max(1);
        let (Some(mut hash), Some(row)) = (self.table_hash, change.after().or(change.before())) else {
            return (change.commit_ts().0 % u64::from(count)) as u32;
        };
        for (position, named) in &self.columns {
            let (value, column) = (row.get(*position), row.layout().columns().get(*position));
            if let Some(column) = column.filter(|_| !value.is_null()) {
                let mut hasher = named.clone();
                hasher.update(self.text(value, column, scratch));
                hash ^= hasher.finalize();
            }
        }
        hash % count
    }

    fn text<'a>(&self, value: Value<'a>, column: &Column, out: &'a mut Vec<u8>) -> &'a [u8] {
        out.clear();
        match value {
            Value::Text(bytes) | Value::Binary(bytes) => return bytes,
            Value::Int(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
            Value::Enum(number) | Value::Set(number) => Value::UInt(number).write_text(column, &self.zone, out),
            // Never with an exponent. Writing to a vector cannot fail.
            Value::Float(number) => drop(write!(out, "{number}")),
            Value::Double(number) => drop(write!(out, "{number}")),
            _ => value.write_text(column, &self.zone, out),
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tiderace_common::schema::{TableBuilder, TableName};

    use super::*;
    use crate::fixtures::write;

    fn table() -> Arc<TableSchema> {
        let columns = ["Id int", "u varchar(9)", "e enum('a','b')", "f double", "at timestamp", "y year"];
        let table = TableBuilder::new(1, "d", "t").columns(&columns).primary_key(&["Id"]);
        Arc::new(table.unique("by_u", &["u"]).index("by_e", &["e"]).build().routed(TableName::new("x", "y")))
    }

    fn partition(rule: PartitionRule, change: &str) -> Result<u32> {
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        let rows = write(&table(), &[change]).rows;
        Ok(rule.resolve(&table(), &zone)?.partition(rows.get(0).unwrap(), 1000, &mut Vec::new()))
    }

    fn expected(parts: &[&str]) -> Result<u32> {
        Ok(parts.iter().fold(0, |hash, part| hash ^ crc32fast::hash(part.as_bytes())) % 1000)
    }

    fn columns(names: &[&str]) -> PartitionRule {
        PartitionRule::Columns(names.iter().map(ToString::to_string).collect())
    }

    const ROW: &str = "7|Key |b|1e21|2020-01-01 23:00:00|0";

    #[test]
    fn hash_covers_the_upstream_name_and_each_column_with_its_text() {
        let insert = format!("4321 +{ROW}");
        assert_eq!(partition(PartitionRule::Table, &insert), expected(&["dt"]));
        assert_eq!(partition(PartitionRule::CommitTs, &insert), Ok(321));
        assert_eq!(partition(PartitionRule::Index(None), &insert), expected(&["dt", "Id7"]));
        assert_eq!(partition(PartitionRule::Index(Some("BY_U".into())), &insert), expected(&["dt", "uKey "]));
        let texts = ["dt", "e2", "f1000000000000000000000", "at2020-01-02 01:00:00", "y0"];
        assert_eq!(partition(columns(&["y", "AT", "f", "e"]), &insert), expected(&texts));
    }

    #[test]
    fn new_image_counts_unless_the_row_is_deleted_and_null_counts_for_nothing() {
        let cleared = "7|NULL|NULL|NULL|NULL|NULL";
        assert_eq!(partition(columns(&["e"]), &format!("1 {ROW}>{cleared}")), expected(&["dt"]));
        assert_eq!(partition(columns(&["e"]), &format!("1 -{ROW}")), expected(&["dt", "e2"]));
    }

    #[test]
    fn rule_that_does_not_fit_names_the_table_and_the_cause() {
        let index = |name: &str| PartitionRule::Index(Some(name.into()));
        for (rule, cause) in [(index("by_e"), "not unique"), (index("z"), "no index"), (columns(&["z"]), "no column")] {
            let error = partition(rule, &format!("1 +{ROW}")).unwrap_err().to_string();
            assert!(error.contains("ErrDispatcherFailed") && error.contains("`d`.`t`") && error.contains(cause));
        }
    }
}
