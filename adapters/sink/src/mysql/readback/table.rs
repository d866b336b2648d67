//! An upstream table laid over the downstream's table of that name.

use std::sync::Arc;

use tiderace_common::rows::Row;
use tiderace_common::schema::{Column, ColumnType, TableSchema};
use tiderace_common::value::OwnedValue;

use super::catalog::{ShownColumn, ShownPart};
use super::form::Form;
use super::index::{Index, Place};
use super::record::{self, Record};
use crate::mysql::quote::identifier;

/// The characters of a value that [`Target::show_key`] shows.
const SHOWN: usize = 80;
const INTEGER_TYPES: [&str; 5] = ["tinyint", "smallint", "mediumint", "int", "bigint"];
/// Past its limit on memory MySQL would not seek, and the members of a large ENUM can take it there.
const ALWAYS_SEEK: &str = "/*+ SET_VAR(range_optimizer_max_mem_size=0) */";

/// A downstream table, and the columns that it shares with one version of its upstream table.
///
/// Virtual columns are not compared, since rows do not hold them.
pub struct Target {
    pub(super) schema: Arc<TableSchema>,
    pub(super) fields: Vec<Field>,
    /// Places in `fields`.
    key: Option<Vec<usize>>,
    pub(super) index: Option<Index>,
    /// Quoted. See [`Downstream::range_end`](super::Downstream::range_end).
    leading_integer: Option<String>,
    missing: Vec<String>,
    added: Vec<String>,
}

/// A compared column.
pub(super) struct Field {
    position: usize,
    pub(super) quoted: String,
    pub(super) form: Form,
    /// Downstream, where it then refuses writes.
    pub(super) is_generated: bool,
}

impl Target {
    pub(super) fn new(schema: Arc<TableSchema>, found: &[ShownColumn], parts: &[ShownPart], is_tidb: bool) -> Self {
        let (layout, mut added) = (schema.layout(), Vec::new());
        let mut counterparts = vec![None; schema.columns().len()];
        for (place, column) in found.iter().enumerate() {
            match layout.position_of(&column.name) {
                Some(position) => counterparts[position] = Some(place),
                None => added.push(column.name.clone()),
            }
        }
        let (mut fields, mut missing) = (Vec::new(), Vec::new());
        for (position, (column, place)) in schema.columns().iter().zip(&counterparts).enumerate() {
            match place.map(|place| &found[place]) {
                None => missing.push(column.name().to_owned()),
                Some(_) if column.is_virtual() => {}
                Some(shown) => fields.push(Field {
                    position,
                    quoted: identifier(column.name()),
                    form: Form::of(column, &shown.declared, &shown.collation, is_tidb),
                    is_generated: shown.is_generated,
                }),
            }
        }
        let place = |position| fields.iter().position(|field| field.position == position);
        let key = layout.identity_key().and_then(|key| key.positions().map(place).collect());
        // Rows without a key are counted, which takes one view of them all, whatever key the downstream has added.
        let index = layout.identity_key().and_then(|key| {
            let key = key.positions().map(|position| counterparts[position]).collect::<Option<Vec<_>>>()?;
            Index::choose(found, parts, &key, is_tidb)
        });
        let leading_integer = layout.handle_positions().next().and_then(|position| {
            let name = identifier(&found[counterparts[position]?].name);
            let is_integer = INTEGER_TYPES.contains(&schema.columns()[position].type_name());
            (is_integer && index.as_ref()?.leading_integer()? == name).then_some(name)
        });
        Self { schema, fields, key, index, leading_integer, missing, added }
    }

    /// The upstream's definition, routed.
    pub fn schema(&self) -> &Arc<TableSchema> {
        &self.schema
    }

    /// The upstream's columns that it lacks.
    pub fn missing_columns(&self) -> &[String] {
        &self.missing
    }

    /// The columns that only it has.
    pub fn added_columns(&self) -> &[String] {
        &self.added
    }

    /// Whether its rows have a [`key`](Self::key).
    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// Whether it is read in ranges, and not with one statement. That takes a key on both sides.
    pub fn has_ranges(&self) -> bool {
        self.index.is_some()
    }

    /// The record of an upstream row.
    pub fn record(&self, row: Row<'_>) -> Record {
        let (mut record, mut scratch) = (Record::default(), Vec::new());
        for field in &self.fields {
            match row.get(field.position) {
                value if value.is_null() => record.push_null(),
                value => record.push(|out| field.form.spell_upstream(value, self.column(field), &mut scratch, out)),
            }
        }
        record
    }

    pub(super) fn downstream_record(&self, texts: &[Option<Vec<u8>>]) -> Record {
        let mut record = Record::default();
        for (field, text) in self.fields.iter().zip(texts) {
            match text {
                Some(text) => record.push(|out| field.form.spell(text, out)),
                None => record.push_null(),
            }
        }
        record
    }

    /// The exact values that identify the row upstream, whatever their collation.
    pub fn key(&self, record: &Record) -> Option<Vec<u8>> {
        self.key.as_ref().map(|places| record.project(places))
    }

    /// The key's columns and values as one line for a person, or without a key the whole row's.
    pub fn show_key(&self, record: &Record) -> String {
        let show = |(field, value): (&Field, _)| {
            let literal = field.form.literal(value);
            let more = if literal.chars().nth(SHOWN).is_some() { "..." } else { "" };
            format!("{}={literal:.SHOWN$}{more}", field.quoted)
        };
        self.identifying(record).into_iter().map(show).collect::<Vec<_>>().join(", ")
    }

    /// The columns in which two records differ.
    pub fn differing_columns(&self, one: &Record, other: &Record) -> Vec<&Column> {
        let pairs = self.fields.iter().zip(one.fields().zip(other.fields()));
        pairs.filter(|(_, (one, other))| one != other).map(|(field, _)| self.column(field)).collect()
    }

    /// One value for each upstream column. `None` if the record lacks one, or has one that the column cannot hold.
    pub fn values(&self, record: &Record) -> Option<Vec<OwnedValue>> {
        let mut values = vec![OwnedValue::null(); self.schema.columns().len()];
        for (field, text) in self.fields.iter().zip(record.fields()) {
            let (column, Some(text)) = (self.column(field), text) else { continue };
            if field.form == Form::Bits && column.column_type() != ColumnType::Bit {
                return None;
            }
            values[field.position] = OwnedValue::parse(column, text)?;
        }
        self.missing.is_empty().then_some(values)
    }

    /// The fields of the key, or all.
    pub(super) fn identifying<'r>(&self, record: &'r Record) -> Vec<(&Field, Option<&'r [u8]>)> {
        let all: Vec<_> = self.fields.iter().zip(record.fields()).collect();
        match &self.key {
            Some(places) => places.iter().filter_map(|&place| all.get(place).copied()).collect(),
            None => all,
        }
    }

    /// The condition for a range of the leading integer.
    pub(super) fn between(&self, from: Option<i128>, to: Option<i128>) -> String {
        match (&self.leading_integer, from, to) {
            (None, ..) | (_, None, None) => "TRUE".to_owned(),
            (Some(name), None, Some(to)) => format!("{name}<{to}"),
            (Some(name), Some(from), None) => format!("{name}>={from}"),
            (Some(name), Some(from), Some(to)) => format!("{name}>={from} AND {name}<{to}"),
        }
    }

    /// The leading integer that lies `skipped` rows after `from`.
    pub(super) fn select_nth(&self, from: Option<i128>, skipped: usize) -> Option<String> {
        let (name, table) = (self.leading_integer.as_ref()?, self.along(self.index.as_ref()));
        Some(format!("SELECT {name} FROM {table} WHERE {} ORDER BY {name} LIMIT {skipped},1", self.between(from, None)))
    }

    /// The next `rows` rows that meet `condition`, each followed by its place in the index.
    pub(super) fn select_range(&self, index: &Index, condition: &str, after: Option<&Place>, rows: usize) -> String {
        let list = self.selected().chain(index.selected()).collect::<Vec<_>>().join(",");
        let (table, order) = (self.along(Some(index)), index.order(after));
        let after = after.map(|place| format!(" AND {}", index.after(place))).unwrap_or_default();
        format!("SELECT {ALWAYS_SEEK} {list} FROM {table} WHERE {condition}{after} ORDER BY {order} LIMIT {rows}")
    }

    pub(super) fn select_keys(&self, keys: &[&[u8]]) -> String {
        let finds = |key: &&[u8]| {
            let parts = self.key.iter().flatten().map(|&place| &self.fields[place]).zip(record::fields(key));
            let parts: Vec<_> = parts.map(|(field, value)| field.form.finds(&field.quoted, value)).collect();
            format!("({})", parts.join(" AND "))
        };
        let index = self.index.as_ref().filter(|index| index.is_on_key);
        self.select(index, &keys.iter().map(finds).collect::<Vec<_>>().join(" OR "))
    }

    pub(super) fn select(&self, index: Option<&Index>, condition: &str) -> String {
        let list = if self.fields.is_empty() { "1".to_owned() } else { self.selected().collect::<Vec<_>>().join(",") };
        format!("SELECT {list} FROM {} WHERE {condition}", self.along(index))
    }

    fn selected(&self) -> impl Iterator<Item = String> {
        self.fields.iter().map(|field| field.form.select(&field.quoted))
    }

    /// What follows `FROM`.
    fn along(&self, index: Option<&Index>) -> String {
        let hint = index.map(|index| format!(" FORCE INDEX ({})", index.quoted)).unwrap_or_default();
        format!("{}{hint}", self.schema.name())
    }

    fn column(&self, field: &Field) -> &Column {
        &self.schema.columns()[field.position]
    }
}
