//! One column as a field of the avro protocol's records.

use jiff::tz::TimeZone;
use serde_json::{Value as Json, json};
use tiderace_common::schema::{Column, ColumnType};
use tiderace_common::value::Value;

use super::names::sanitize_name;
use super::options::Modes;
use super::scalar::{Nulls, Scalar, allowed, bit_count, decimal_digits, rendered};
use crate::codec::json::write_integer;

/// The field's entry in a record's schema, and where null stands in its type.
pub(super) fn describe(column: &Column, modes: Modes) -> (Json, Nulls) {
    let kind = field_type(column, modes);
    let default = default(column, &kind, modes);
    // A union's default has to be of its first branch. Rows do not store a virtual column, so it is always null.
    let (kind, nulls) = match (column.is_nullable() || column.is_virtual(), &default) {
        (false, _) => (kind, Nulls::Never),
        (true, None) => (json!(["null", kind]), Nulls::First),
        (true, Some(_)) => (json!([kind, "null"]), Nulls::Last),
    };
    let mut field = json!({ "name": sanitize_name(column.name()), "type": kind });
    if default.is_some() || nulls != Nulls::Never {
        field["default"] = default.unwrap_or_default();
    }
    (field, nulls)
}

fn field_type(column: &Column, modes: Modes) -> Json {
    use ColumnType as T;
    let is_unsigned = column.is_unsigned();
    let (avro, tidb) = match column.column_type() {
        T::Int if is_unsigned => ("long", "INT UNSIGNED"),
        T::TinyInt | T::SmallInt | T::MediumInt if is_unsigned => ("int", "INT UNSIGNED"),
        T::TinyInt | T::SmallInt | T::MediumInt | T::Int => ("int", "INT"),
        T::BigInt if is_unsigned => (if modes.unsigned_as_string { "string" } else { "long" }, "BIGINT UNSIGNED"),
        T::BigInt => ("long", "BIGINT"),
        T::Year => ("int", "YEAR"),
        T::Float => ("float", "FLOAT"),
        T::Double => ("double", "DOUBLE"),
        T::Decimal => (if modes.decimal_as_string { "string" } else { "bytes" }, "DECIMAL"),
        T::Bit => ("bytes", "BIT"),
        T::Enum => ("string", "ENUM"),
        T::Set => ("string", "SET"),
        T::Json => ("string", "JSON"),
        T::Date => ("string", "DATE"),
        T::DateTime => ("string", "DATETIME"),
        T::Timestamp => ("string", "TIMESTAMP"),
        T::Time => ("string", "TIME"),
        T::Vector => ("string", "TiDBVECTORFloat32"),
        _ if modes.latin1.has_binary_values(column) => ("bytes", "BLOB"),
        _ => ("string", "TEXT"),
    };
    let mut kind = json!({ "type": avro, "connect.parameters": { "tidb_type": tidb } });
    match column.column_type() {
        T::Bit => kind["connect.parameters"]["length"] = bit_count(column).to_string().into(),
        T::Enum | T::Set => kind["connect.parameters"]["allowed"] = allowed(column).into(),
        T::Decimal if !modes.decimal_as_string => {
            let (precision, scale) = decimal_digits(column);
            kind["logicalType"] = "decimal".into();
            kind["precision"] = precision.into();
            kind["scale"] = scale.into();
        }
        _ => {}
    }
    kind
}

fn default(column: &Column, kind: &Json, modes: Modes) -> Option<Json> {
    if kind["type"] == "string" {
        return Some(String::from_utf8_lossy(column.default()?).into());
    }
    let value = column.default_value().filter(|_| column.column_type() != ColumnType::Decimal)?;
    match scalar(value.as_value(), column, modes, &TimeZone::UTC, &mut Vec::new()) {
        Scalar::Integer(number) => Some(number.into()),
        Scalar::Float(number) if number.is_finite() => Some(f64::from(number).into()),
        Scalar::Double(number) if number.is_finite() => Some(number.into()),
        // Avro's JSON has a code point for each byte.
        Scalar::Text(bytes) | Scalar::Bytes(bytes) => {
            Some(bytes.iter().copied().map(char::from).collect::<String>().into())
        }
        _ => None,
    }
}

#[inline]
pub(super) fn scalar<'a>(
    value: Value<'a>,
    column: &Column,
    modes: Modes,
    zone: &TimeZone,
    scratch: &'a mut Vec<u8>,
) -> Scalar<'a> {
    match value {
        Value::Null => Scalar::Null,
        Value::Int(number) => Scalar::Integer(number),
        Value::UInt(number) if modes.unsigned_as_string && column.column_type() == ColumnType::BigInt => {
            Scalar::Text(rendered(scratch, |out| write_integer(number, out)))
        }
        Value::UInt(number) => Scalar::Integer(number.cast_signed()),
        Value::Float(number) => Scalar::Float(number),
        Value::Double(number) => Scalar::Double(number),
        Value::Text(text) => Scalar::Text(text),
        Value::Binary(bytes) => Scalar::Bytes(bytes),
        Value::Decimal(number) if !modes.decimal_as_string => {
            Scalar::Bytes(rendered(scratch, |out| number.write_unscaled(decimal_digits(column).1, out)))
        }
        Value::Bit(bits) => {
            let unused = size_of::<u64>() - bit_count(column).div_ceil(8);
            Scalar::Bytes(rendered(scratch, |out| out.extend_from_slice(&bits.to_be_bytes()[unused..])))
        }
        _ => Scalar::Text(rendered(scratch, |out| value.write_text(column, zone, out))),
    }
}
