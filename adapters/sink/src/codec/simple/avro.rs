//! The messages as Avro, under the one schema that the protocol's consumers are built with.

use tiderace_common::Ts;
use tiderace_common::rows::Row;
use tiderace_common::schema::{ColumnType, TableSchema};
use tiderace_common::value::Value;

use super::definition::{ColumnDefinition, Definition, IndexDefinition};
use super::{DdlMessage, Encoding, Field, RowMessage};
use crate::codec::Form;
use crate::codec::avro::binary::{boolean, bytes, bytes_with, count, double, float, long};
use crate::codec::canal::shape::write_scalar;

/// The schema is a union of all its records, and this is the place of the one that wraps each message.
const ENVELOPE: i64 = 11;
const VERSION: i64 = 1;

/// The envelope's symbols, and in the same order the branches of its payload.
#[derive(Clone, Copy)]
enum Payload {
    Watermark,
    Bootstrap,
    Ddl,
    Row,
}

/// The branches of a column's value.
#[derive(Clone, Copy)]
enum Branch {
    Null,
    Long,
    Float,
    Double,
    String,
    Bytes,
    Timestamp,
    UnsignedBigint,
}

pub(super) struct Avro;

impl Encoding for Avro {
    fn string(text: &str, out: &mut Vec<u8>) {
        bytes(out, text.as_bytes());
    }

    fn head(table: &TableSchema, out: &mut Vec<u8>) {
        start(Payload::Row, out);
        write_names(table, out);
    }

    fn row(row: &RowMessage<'_>, _scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
        let change = row.change;
        long(out, change.table().0);
        long(out, row.row_type() as i64);
        write_times(change.commit_ts(), row.now_ms, out);
        long(out, row.schema_version.0.cast_signed());
        let location = if let Form::ClaimCheck(location) = row.form { Some(location) } else { None };
        optional(out, location, |out, location| Self::string(location, out));
        optional(out, (row.form != Form::Whole).then_some(true), boolean);
        optional(out, change.checksums(), |out, checksums| {
            long(out, checksums.version.into());
            boolean(out, change.is_corrupt());
            long(out, checksums.current.into());
            long(out, checksums.previous.into());
        });
        for image in [change.after(), change.before()] {
            optional(out, image, |out, image| {
                blocks(out, row.fields, |field, out| write_field(row, image, field, out))
            });
        }
    }

    fn ddl(ddl: &DdlMessage<'_>, out: &mut Vec<u8>) {
        start(Payload::Ddl, out);
        long(out, ddl.ddl_type as i64);
        Self::string(ddl.sql, out);
        write_times(ddl.commit_ts, ddl.now_ms, out);
        optional(out, ddl.table.as_ref(), write_table);
        optional(out, ddl.previous.as_ref(), write_table);
    }

    fn bootstrap(table: &Definition<'_>, now_ms: i64, out: &mut Vec<u8>) {
        start(Payload::Bootstrap, out);
        long(out, now_ms);
        write_table(out, table);
    }

    fn watermark(ts: Ts, now_ms: i64, out: &mut Vec<u8>) {
        start(Payload::Watermark, out);
        write_times(ts, now_ms, out);
    }
}

fn start(payload: Payload, out: &mut Vec<u8>) {
    for number in [ENVELOPE, payload as i64, payload as i64, VERSION] {
        long(out, number);
    }
}

fn write_names(table: &TableSchema, out: &mut Vec<u8>) {
    Avro::string(&table.name().schema, out);
    Avro::string(&table.name().table, out);
}

fn write_times(commit_ts: Ts, now_ms: i64, out: &mut Vec<u8>) {
    long(out, commit_ts.0.cast_signed());
    long(out, now_ms);
}

fn write_field(message: &RowMessage<'_>, row: Row<'_>, field: &Field, out: &mut Vec<u8>) {
    let value = row.get(field.position);
    let is_bigint =
        || row.layout().columns().get(field.position).is_some_and(|c| c.column_type() == ColumnType::BigInt);
    let branch = match value {
        Value::Null => Branch::Null,
        Value::UInt(_) if is_bigint() => Branch::UnsignedBigint,
        Value::Int(_) | Value::UInt(_) | Value::Enum(_) | Value::Set(_) => Branch::Long,
        Value::Float(_) => Branch::Float,
        Value::Double(_) => Branch::Double,
        // An Avro string has to be UTF-8, and latin1 text need not be.
        Value::Text(text) if field.is_binary || str::from_utf8(text).is_err() => Branch::Bytes,
        Value::Binary(_) => Branch::Bytes,
        Value::Timestamp(_) => Branch::Timestamp,
        _ => Branch::String,
    };
    out.extend_from_slice(&field.name);
    long(out, branch as i64);
    if let Branch::Timestamp = branch {
        out.extend_from_slice(message.location);
    }
    match value {
        Value::Null => {}
        Value::Int(number) => long(out, number),
        Value::UInt(number) | Value::Enum(number) | Value::Set(number) => long(out, number.cast_signed()),
        Value::Float(number) => float(out, number),
        Value::Double(number) => double(out, number),
        Value::Text(text) | Value::Binary(text) => bytes(out, text),
        _ => bytes_with(out, |out| write_scalar(value, row.layout(), field.position, message.zone, out)),
    }
}

fn write_table(out: &mut Vec<u8>, definition: &Definition<'_>) {
    write_names(definition.table, out);
    long(out, definition.table.id().0);
    long(out, definition.table.updated_at().0.cast_signed());
    blocks(out, &definition.columns, write_column);
    blocks(out, &definition.indexes, write_index);
}

fn write_column(definition: &ColumnDefinition<'_>, out: &mut Vec<u8>) {
    use ColumnType as T;
    let (column, column_type) = (definition.column, definition.column.column_type());
    for text in [column.name(), definition.type_name, definition.charset, definition.collation] {
        Avro::string(text, out);
    }
    long(out, definition.length);
    let has_scale = match column_type {
        T::Decimal | T::Timestamp => true,
        // A consumer that is told of no fraction rounds it away.
        T::DateTime | T::Time => definition.scale > 0,
        _ => false,
    };
    optional(out, has_scale.then_some(definition.scale), long);
    let elements = matches!(column_type, T::Enum | T::Set).then(|| column.elements());
    optional(out, elements, |out, elements| blocks(out, elements, |element, out| Avro::string(element, out)));
    let is_integer = matches!(column_type, T::TinyInt | T::SmallInt | T::MediumInt | T::Int | T::BigInt);
    let is_number = is_integer || matches!(column_type, T::Float | T::Double | T::Decimal | T::Bit | T::Year);
    optional(out, is_number.then_some(column.is_unsigned()), boolean);
    optional(out, is_number.then_some(definition.is_zerofill), boolean);
    boolean(out, column.is_nullable());
    optional(out, column.default(), |out, default| Avro::string(&String::from_utf8_lossy(default), out));
}

fn write_index(index: &IndexDefinition<'_>, out: &mut Vec<u8>) {
    Avro::string(index.name, out);
    for flag in [index.is_unique, index.is_primary, index.is_nullable] {
        boolean(out, flag);
    }
    blocks(out, &index.columns, |name, out| Avro::string(name, out));
}

/// Appends a union of null and one other type.
fn optional<T>(out: &mut Vec<u8>, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
    long(out, value.is_some().into());
    if let Some(value) = value {
        write(out, value);
    }
}

/// Appends an array, or a map if `write` puts a key before each value.
fn blocks<T>(out: &mut Vec<u8>, items: &[T], write: impl Fn(&T, &mut Vec<u8>)) {
    if !items.is_empty() {
        count(out, items.len());
        items.iter().for_each(|item| write(item, out));
    }
    count(out, 0);
}
