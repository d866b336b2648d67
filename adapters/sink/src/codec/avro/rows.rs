//! The records of one table: their schemas and their rows.

use std::sync::Arc;

use jiff::tz::TimeZone;
use serde_json::{Value as Json, json};
use tiderace_common::rows::{Row, RowChange};
use tiderace_common::schema::{Column, TableSchema};
use tiderace_common::{KEYSPACE, Result};

use super::names::{check_distinct, namespace, sanitize_name};
use super::options::Options;
use super::registry::{Header, SchemaRegistry, header};
use super::scalar::Nulls;
use super::{DELETE_MARK, binary, field};
use crate::Selection;
use crate::codec::{Form, Message, RowEncoder};

pub(super) struct Rows {
    table: Arc<TableSchema>,
    options: Options,
    zone: TimeZone,
    /// Absent without a primary key.
    key: Option<Record>,
    value: Record,
}

struct Record {
    header: Header,
    fields: Vec<(usize, Nulls)>,
}

impl Rows {
    pub(super) async fn register(
        selection: &Selection,
        topic: &str,
        options: Options,
        zone: TimeZone,
        registry: &dyn SchemaRegistry,
    ) -> Result<Self> {
        let table = selection.schema().clone();
        let name = sanitize_name(&table.name().table);
        let record = |name: &str, fields: &[Json]| {
            let namespace = namespace(KEYSPACE, &table.name().schema);
            json!({ "type": "record", "name": name, "namespace": namespace, "fields": fields })
        };
        let describe = |&(position, column): &(usize, &Column)| {
            let (field, nulls) = field::describe(column, options.shared.modes);
            (field, (position, nulls))
        };

        let mut columns: Vec<_> = selection.columns().collect();
        let primary = columns.iter().filter(|(_, column)| column.flags() & Column::PRIMARY_KEY != 0);
        let (key_schemas, key_fields): (Vec<_>, Vec<_>) = primary.map(describe).unzip();
        if options.checksums {
            columns.sort_by_key(|(_, column)| column.id());
        }
        let (mut schemas, fields): (Vec<_>, Vec<_>) = columns.iter().map(describe).unzip();
        let additions = additions(options, record(&format!("{name}_before"), &schemas));
        let names = columns.iter().map(|(_, column)| column.name());
        check_distinct(names.chain(additions.iter().filter_map(|field| field["name"].as_str())))
            .map_err(|error| error.context(format_args!("table {}", table.name())))?;
        schemas.extend(additions);

        let topic = topic.replace('.', "_");
        let mut key = None;
        if table.layout().primary_key().is_some() {
            let header = header(registry, &format!("{topic}-key"), &record(&name, &key_schemas)).await?;
            key = Some(Record { header, fields: key_fields });
        }
        let header = header(registry, &format!("{topic}-value"), &record(&name, &schemas)).await?;
        Ok(Self { table, options, zone, key, value: Record { header, fields } })
    }

    fn write_fields(&self, record: &Record, row: Row<'_>, scratch: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<()> {
        record.fields.iter().try_for_each(|&(position, nulls)| {
            let column = &self.table.columns()[position];
            field::scalar(row.get(position), column, self.options.shared.modes, &self.zone, scratch)
                .write_avro(nulls, column, out)
        })
    }

    /// Writes the fields that [`additions`] declares.
    fn write_additions(&self, change: RowChange<'_>, scratch: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<()> {
        let Options { shared, before_value, checksums } = self.options;
        if before_value {
            binary::long(out, change.before().is_some().into());
            change.before().map_or(Ok(()), |before| self.write_fields(&self.value, before, scratch, out))?;
        }
        if before_value || shared.tidb_extension {
            binary::bytes(out, &[operation(change)]);
        }
        if shared.tidb_extension {
            binary::long(out, change.commit_ts().0.cast_signed());
            binary::long(out, change.commit_ts().physical_ms().cast_signed());
        }
        if checksums {
            let mut digits = itoa::Buffer::new();
            let sums = change.checksums();
            let sum = sums.map(|sums| if change.after().is_some() { sums.current } else { sums.previous });
            binary::bytes(out, sum.map_or("", |sum| digits.format(sum)).as_bytes());
            binary::boolean(out, change.is_corrupt());
            binary::long(out, sums.map_or(0, |sums| sums.version.into()));
        }
        Ok(())
    }
}

/// The fields that follow the columns.
fn additions(options: Options, before: Json) -> Vec<Json> {
    let Options { shared, before_value, checksums } = options;
    let all = [
        (before_value, "_ticdc_before", json!(["null", before]), Json::Null),
        (before_value || shared.tidb_extension, "_tidb_op", "string".into(), "".into()),
        (shared.tidb_extension, "_tidb_commit_ts", "long".into(), 0.into()),
        (shared.tidb_extension, "_tidb_commit_physical_time", "long".into(), 0.into()),
        (checksums, "_tidb_row_level_checksum", "string".into(), "".into()),
        (checksums, "_tidb_corrupted", "boolean".into(), false.into()),
        (checksums, "_tidb_checksum_version", "int".into(), 0.into()),
    ];
    let wanted = all.into_iter().filter(|(is_wanted, ..)| *is_wanted);
    wanted.map(|(_, name, kind, default)| json!({ "name": name, "type": kind, "default": default })).collect()
}

/// Debezium's letter for the kind of change.
pub(crate) fn operation(change: RowChange<'_>) -> u8 {
    match (change.before(), change.after()) {
        (None, _) => b'c',
        (_, None) => b'd',
        _ => b'u',
    }
}

impl RowEncoder for Rows {
    fn row(&self, change: RowChange<'_>, _: Form<'_>, _: i64, out: &mut Message) -> Result<()> {
        let Some(row) = change.after().or(change.before()) else { return Ok(()) };
        if let Some(key) = &self.key {
            out.key.extend_from_slice(&key.header);
            self.write_fields(key, row, &mut out.scratch, &mut out.key)?;
        }
        if change.after().is_some() || self.options.before_value {
            out.value.extend_from_slice(&self.value.header);
            self.write_fields(&self.value, row, &mut out.scratch, &mut out.value)?;
            self.write_additions(change, &mut out.scratch, &mut out.value)?;
        } else if self.options.shared.control_messages {
            super::write_marked_ts(DELETE_MARK, change.commit_ts(), &mut out.value);
        }
        Ok(())
    }

    fn memory_size(&self) -> usize {
        size_of::<Self>() + 2 * size_of_val(&*self.value.fields)
    }
}
