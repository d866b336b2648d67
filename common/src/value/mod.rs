//! The values of columns, and their text forms.

mod cell;
mod decimal;
mod json;
mod owned;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod vector;

use jiff::tz::TimeZone;

pub(crate) use cell::{Cell, Extent};
pub use decimal::Decimal;
pub(crate) use json::Doubles;
pub use json::Json;
pub use owned::OwnedValue;
pub use time::{DateTime, Time};
pub use vector::Vector;

use crate::schema::{Column, ColumnType};

/// The value of one column in one row. It borrows from the batch that holds the row.
///
/// TiDB gains types, and so will this. [`write_text`](Self::write_text) serves for a variant that a `match` does not know.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// SQL NULL. A virtual column reads as this too.
    Null,
    /// A signed integer, or a YEAR.
    Int(i64),
    /// An unsigned integer.
    UInt(u64),
    /// A FLOAT.
    Float(f32),
    /// A DOUBLE.
    Double(f64),
    /// A DECIMAL, at the scale with which it was stored.
    Decimal(Decimal<'a>),
    /// A string with a character set. TiDB does not check latin1, so it need not be valid UTF-8.
    Text(&'a [u8]),
    /// A binary string.
    Binary(&'a [u8]),
    /// A DATE.
    Date(DateTime),
    /// A DATETIME.
    DateTime(DateTime),
    /// A TIMESTAMP, in UTC.
    Timestamp(DateTime),
    /// A TIME.
    Time(Time),
    /// The place of an ENUM's member, from 1. Any number that is no member's stands for the empty string.
    Enum(u64),
    /// One bit for each member of a SET.
    Set(u64),
    /// A BIT.
    Bit(u64),
    /// A JSON document.
    Json(Json<'a>),
    /// A VECTOR.
    Vector(Vector<'a>),
}

impl Value<'_> {
    /// Whether it is SQL NULL.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Appends the value as TiDB prints it, with no quoting, and allocates nothing.
    ///
    /// NULL appends nothing and strings are copied as they are. A TIMESTAMP is converted to `zone`. ENUM and SET
    /// are names, and year 0 is `0000`. Two forms depart from TiDB's: BIT is a decimal number, and FLOAT keeps
    /// every digit that it needs to be read back.
    pub fn write_text(&self, column: &Column, zone: &TimeZone, out: &mut Vec<u8>) {
        let digits = |micros: u32| column.scale().unwrap_or(if micros == 0 { 0 } else { 6 });
        match *self {
            Self::Null => {}
            Self::Int(0) if column.column_type() == ColumnType::Year => out.extend(b"0000"),
            Self::Int(number) => text::integer(number, out),
            Self::UInt(number) | Self::Bit(number) => text::integer(number, out),
            Self::Float(number) => text::float(number, 1e-15..1e15, out),
            Self::Double(number) => text::float(number, 1e-15..1e15, out),
            Self::Decimal(decimal) => decimal.write_text(out),
            Self::Text(bytes) | Self::Binary(bytes) => out.extend_from_slice(bytes),
            Self::Date(date) => date.write_date(out),
            Self::DateTime(time) => time.write_text(digits(time.microsecond()), out),
            Self::Timestamp(time) => time.in_zone(zone).write_text(digits(time.microsecond()), out),
            Self::Time(time) => time.write_text(digits(time.microsecond()), out),
            Self::Enum(place) => {
                let index = usize::try_from(place).ok().and_then(|place| place.checked_sub(1));
                if let Some(name) = index.and_then(|index| column.elements().get(index)) {
                    out.extend_from_slice(name.as_bytes());
                }
            }
            Self::Set(bits) => {
                let members = (0..u64::BITS).zip(column.elements());
                for (nth, (_, name)) in members.filter(|(bit, _)| bits >> bit & 1 == 1).enumerate() {
                    if nth > 0 {
                        out.push(b',');
                    }
                    out.extend_from_slice(name.as_bytes());
                }
            }
            Self::Json(json) => json.write_text(out),
            Self::Vector(vector) => vector.write_text(out),
        }
    }
}
