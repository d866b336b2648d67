//! How a column is declared, and what its values become.

use jiff::civil;
use jiff::tz::TimeZone;
use tiderace_common::schema::{Column, ColumnType};
use tiderace_common::value::{DateTime, Decimal, Value};

use super::connect::{DECIMAL, Schema};
use super::options::{Number, Options};
use super::text::json;
use crate::codec::avro::scalar::{Scalar, allowed, bit_count, decimal_digits, rendered};
use crate::codec::json::write_integer;

const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const EPOCH_TEXT: &str = "1970-01-01T00:00:00Z";
const MICROS_PER_DAY: i64 = 86_400_000_000;
const UNSIGNED_BIGINT_DIGITS: u32 = 20;

pub(super) fn schema(column: &Column, options: &Options) -> Schema {
    let mut schema = column_type(column, options).field(column.name());
    schema.optional = column.is_nullable() || options.is_avro;
    schema.default = default(column, options);
    schema.tidb_type = options.tidb_extension.then(|| {
        let has_sign = !matches!(column.column_type(), ColumnType::Year | ColumnType::Bit | ColumnType::Decimal);
        format!("{}{}", column.type_name(), if has_sign && column.is_unsigned() { " unsigned" } else { "" })
    });
    schema
}

fn column_type(column: &Column, options: &Options) -> Schema {
    use ColumnType as T;
    let debezium = |kind, name: &str| Schema::logical(kind, &format!("io.debezium.{name}"));
    let number = |form, primitive, (precision, scale): (u32, u8)| match form {
        Number::Primitive => Schema::new(primitive),
        Number::Text => Schema::new("string"),
        Number::Precise if options.is_avro => {
            let decimal = Schema::logical("bytes", DECIMAL).parameter("precision", precision);
            decimal.parameter("scale", scale).unversioned()
        }
        Number::Precise => Schema::logical("bytes", DECIMAL)
            .parameter("scale", scale)
            .parameter("connect.decimal.precision", precision),
    };
    match column.column_type() {
        T::BigInt if column.is_unsigned() => number(options.unsigned_bigint, "int64", (UNSIGNED_BIGINT_DIGITS, 0)),
        T::Int if column.is_unsigned() => Schema::new("int64"),
        T::SmallInt if column.is_unsigned() => Schema::new("int32"),
        T::TinyInt | T::SmallInt => Schema::new("int16"),
        T::MediumInt | T::Int => Schema::new("int32"),
        T::BigInt => Schema::new("int64"),
        T::Float if column.scale().is_none() => Schema::new("float"),
        T::Float | T::Double => Schema::new("double"),
        T::Decimal => number(options.decimal, "double", decimal_digits(column)),
        T::Bit if bit_count(column) == 1 => Schema::new("boolean"),
        T::Bit => debezium("bytes", "data.Bits").parameter("length", bit_count(column)),
        T::Enum => debezium("string", "data.Enum").parameter("allowed", allowed(column)),
        T::Set => debezium("string", "data.EnumSet").parameter("allowed", column.elements().join(",")),
        T::Json => debezium("string", "data.Json"),
        T::Vector => debezium("string", "data.TiDBVectorFloat32").unversioned(),
        T::Date | T::DateTime | T::Timestamp if options.dates_as_text => Schema::new("string"),
        T::Date => debezium("int32", "time.Date"),
        T::DateTime if needs_micros(column) => debezium("int64", "time.MicroTimestamp"),
        T::DateTime => debezium("int64", "time.Timestamp"),
        T::Timestamp => debezium("string", "time.ZonedTimestamp"),
        T::Time => debezium("int64", "time.MicroTime"),
        T::Year => debezium("int32", "time.Year"),
        _ if options.declares_bytes && options.latin1.has_binary_values(column) => Schema::new("bytes"),
        _ => Schema::new("string"),
    }
}

fn needs_micros(column: &Column) -> bool {
    column.scale().is_some_and(|digits| digits > 3)
}

/// The default as JSON of the declared type, since Kafka Connect refuses a schema with any other.
fn default(column: &Column, options: &Options) -> Option<Vec<u8>> {
    use ColumnType as T;
    let (text, constant) = (column.default()?, column.default_value());
    let value = constant.as_ref().map(|value| value.as_value());
    let scratch = &mut Vec::new();
    let required = |stand_in| if column.is_nullable() { Scalar::Null } else { stand_in };
    let default = match (column.column_type(), value) {
        (T::Date | T::DateTime | T::Timestamp, None) if options.dates_as_text => Scalar::Null,
        // The clock, or an expression, stands as the start of 1970.
        (T::DateTime, None) => Scalar::Integer(0),
        (T::Date, None) => required(Scalar::Integer(0)),
        (T::Timestamp, None | Some(Value::Timestamp(DateTime::ZERO))) if !options.dates_as_text => {
            required(EPOCH_TEXT.into())
        }
        (T::Year, Some(Value::Int(0))) if options.adjusts_years => Scalar::Integer(2000),
        (T::Enum | T::Set | T::Json | T::Vector, _) => Scalar::Text(text),
        (_, Some(Value::Text(_) | Value::Binary(_))) if !options.declares_bytes => Scalar::Text(text),
        (_, value) => scalar(value?, column, options, scratch),
    };
    (default != Scalar::Null).then(|| json(default))
}

#[inline]
pub(super) fn scalar<'a>(value: Value<'a>, column: &Column, options: &Options, scratch: &'a mut Vec<u8>) -> Scalar<'a> {
    match value {
        Value::Null => Scalar::Null,
        Value::Int(number) => Scalar::Integer(number),
        Value::Text(text) if !options.latin1.has_binary_text(column) => Scalar::Text(text),
        Value::Text(bytes) | Value::Binary(bytes) => Scalar::Bytes(bytes),
        Value::UInt(number) if column.column_type() == ColumnType::BigInt => unsigned(number, options, scratch),
        Value::UInt(number) => Scalar::Integer(number.cast_signed()),
        // JSON has the digits of the 32 bits, whichever type is declared.
        Value::Float(number) if options.is_avro && column.scale().is_some() => Scalar::Double(number.into()),
        Value::Float(number) => Scalar::Float(number),
        Value::Double(number) => Scalar::Double(number),
        Value::Decimal(number) => decimal(number, column, options, scratch),
        Value::Bit(bits) if bit_count(column) == 1 => Scalar::Boolean(bits != 0),
        Value::Bit(bits) => {
            let used = bit_count(column).div_ceil(8);
            Scalar::Bytes(rendered(scratch, |out| out.extend_from_slice(&bits.to_le_bytes()[..used])))
        }
        Value::Time(time) => Scalar::Integer(time.nanoseconds / 1000),
        Value::Date(date) if !options.dates_as_text => since_epoch(date, MICROS_PER_DAY, column, options),
        Value::DateTime(time) if !options.dates_as_text => {
            since_epoch(time, if needs_micros(column) { 1 } else { 1000 }, column, options)
        }
        Value::Timestamp(time) if !options.dates_as_text => zoned(time, column, scratch),
        _ => Scalar::Text(rendered(scratch, |out| value.write_text(column, &TimeZone::UTC, out))),
    }
}

fn unsigned<'a>(number: u64, options: &Options, scratch: &'a mut Vec<u8>) -> Scalar<'a> {
    match options.unsigned_bigint {
        Number::Primitive => Scalar::Integer(number.cast_signed()),
        Number::Text => Scalar::Text(rendered(scratch, |out| write_integer(number, out))),
        Number::Precise => {
            // The leading zeros go, except for the bit that is the sign.
            let wide = u128::from(number);
            let unused = (wide.leading_zeros() as usize - 1) / 8;
            Scalar::Bytes(rendered(scratch, |out| out.extend_from_slice(&wide.to_be_bytes()[unused..])))
        }
    }
}

fn decimal<'a>(number: Decimal<'_>, column: &Column, options: &Options, scratch: &'a mut Vec<u8>) -> Scalar<'a> {
    match options.decimal {
        Number::Precise => Scalar::Bytes(rendered(scratch, |out| number.write_unscaled(decimal_digits(column).1, out))),
        Number::Text => Scalar::Text(rendered(scratch, |out| number.write_text(out))),
        Number::Primitive => {
            let text = str::from_utf8(rendered(scratch, |out| number.write_text(out)));
            Scalar::Double(text.ok().and_then(|text| text.parse().ok()).unwrap_or_default())
        }
    }
}

/// Units of so many microseconds since 1970. A date that no calendar has is null, or 0 if the column has no null.
fn since_epoch(time: DateTime, unit: i64, column: &Column, options: &Options) -> Scalar<'static> {
    let adjusted = |time: civil::DateTime| match time.year() {
        year @ ..70 if options.adjusts_years => time.with().year(year + 2000).build().ok(),
        year @ ..100 if options.adjusts_years => time.with().year(year + 1900).build().ok(),
        _ => Some(time),
    };
    match time.to_civil().and_then(adjusted) {
        Some(time) => Scalar::Integer((time.duration_since(EPOCH).as_micros() as i64).div_euclid(unit)),
        None if column.is_nullable() => Scalar::Null,
        None => Scalar::Integer(0),
    }
}

fn zoned<'a>(time: DateTime, column: &Column, scratch: &'a mut Vec<u8>) -> Scalar<'a> {
    if time.to_civil().is_none_or(|time| time <= EPOCH) {
        return EPOCH_TEXT.into();
    }
    Scalar::Text(rendered(scratch, |out| {
        time.write_text(column.scale().unwrap_or(0), out);
        out["YYYY-MM-DD".len()] = b'T';
        out.push(b'Z');
    }))
}
