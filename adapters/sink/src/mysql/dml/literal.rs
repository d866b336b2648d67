//! Values as SQL text that the downstream reads back exactly.

use std::io::Write;

use jiff::tz::TimeZone;
use tiderace_common::schema::Column;
use tiderace_common::value::Value;

use crate::mysql::quote;

/// What MySQL's latin1 has at 0x80 and the following bytes.
pub(in crate::mysql) const LATIN1_EXTRAS: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

/// How the downstream takes a VECTOR.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Vectors {
    /// TiDB does, and so does a column that `has-vector-type` made LONGTEXT.
    AsText,
    /// MySQL's own type, from version 9, has to be given the result of a function.
    Converted,
}

/// Returns false if a UTF-8 column holds other bytes, which TiDB allows if its checks are switched off.
pub(super) fn write(value: Value<'_>, column: &Column, vectors: Vectors, out: &mut Vec<u8>) -> bool {
    let mut digits = itoa::Buffer::new();
    match value {
        Value::Null => out.extend_from_slice(b"NULL"),
        Value::Int(number) => out.extend_from_slice(digits.format(number).as_bytes()),
        Value::UInt(number) | Value::Enum(number) | Value::Set(number) | Value::Bit(number) => {
            out.extend_from_slice(digits.format(number).as_bytes());
        }
        // The server reads and compares a FLOAT as a double, so it gets the double that the FLOAT is.
        Value::Float(number) => write_double(number.into(), out),
        Value::Double(number) => write_double(number, out),
        Value::Decimal(number) => number.write_text(out),
        Value::Text(text) if is_characters(text, column) => quote::write_bytes(out, text),
        Value::Text(bytes) | Value::Binary(bytes) => {
            out.extend_from_slice(b"_binary");
            quote::write_bytes(out, bytes);
            return !column.charset().starts_with("utf8");
        }
        Value::Vector(vector) if vectors == Vectors::Converted => {
            out.extend_from_slice(b"/*!90000 STRING_TO_VECTOR*/('");
            vector.write_text(out);
            out.extend_from_slice(b"')");
        }
        Value::Date(_) | Value::DateTime(_) | Value::Timestamp(_) | Value::Time(_) | Value::Vector(_) => {
            out.push(b'\'');
            value.write_text(column, &TimeZone::UTC, out);
            out.push(b'\'');
        }
        // JSON, and any type that is added later. Rendered in place, since most documents need no escapes.
        _ => {
            out.push(b'\'');
            let start = out.len();
            value.write_text(column, &TimeZone::UTC, out);
            quote::escape_from(out, start);
            out.push(b'\'');
        }
    }
    true
}

/// The exponent makes it a double; without one the server would read a DECIMAL.
fn write_double(number: f64, out: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    let _ = write!(out, "{:e}", if number.is_finite() { number } else { 0.0 });
}

/// Whether `text` is characters that the server can convert to the column's character set.
///
/// TiDB keeps any bytes in a latin1 column. Those that MySQL would turn into `?` are sent as bytes.
pub(in crate::mysql) fn is_characters(text: &[u8], column: &Column) -> bool {
    let is_latin1 = |letter| matches!(letter, '\0'..='\x7f' | '\u{a0}'..='\u{ff}') || LATIN1_EXTRAS.contains(letter);
    text.is_ascii()
        || str::from_utf8(text).is_ok_and(|text| column.charset() != "latin1" || text.chars().all(is_latin1))
}
