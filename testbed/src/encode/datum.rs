//! One column value, and the three forms it is stored in.

use super::primitive::{
    compact_bytes, comparable_bytes, comparable_float, comparable_int, comparable_uint, uvarint, varint,
};
use super::{Decimal, Duration, Json, Time};

/// A column value.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Datum {
    /// SQL's NULL.
    #[default]
    Null,
    /// A signed integer, or a YEAR.
    Int(i64),
    /// An unsigned integer, a BIT, an ENUM's position or a SET's bits.
    Uint(u64),
    /// A DOUBLE, or a FLOAT after widening.
    Float(f64),
    /// A DECIMAL.
    Decimal(Decimal),
    /// Text, in UTF-8 whatever the column's character set, or binary data.
    Bytes(Vec<u8>),
    /// A DATE, DATETIME or TIMESTAMP.
    Time(Time),
    /// A TIME.
    Duration(Duration),
    /// A JSON document.
    Json(Json),
    /// A VECTOR.
    Vector(Vec<f32>),
}

impl Datum {
    /// Appends a flag and a body that sort like the value, as in handles and index keys.
    pub fn write_comparable(&self, out: &mut Vec<u8>) {
        match self {
            Self::Bytes(bytes) => comparable_bytes(flag(out, 1), bytes),
            Self::Int(value) => comparable_int(flag(out, 3), *value),
            Self::Uint(value) => comparable_uint(flag(out, 4), *value),
            Self::Time(time) => comparable_uint(flag(out, 4), time.packed()),
            Self::Duration(duration) => comparable_int(flag(out, 7), duration.nanos),
            _ => self.write_compact(out),
        }
    }

    /// Appends a flag and a short body, as in row format 1.
    pub fn write_compact(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.push(0),
            Self::Bytes(bytes) => compact_bytes(flag(out, 2), bytes),
            Self::Float(_) => self.write_bare(flag(out, 5)),
            Self::Decimal(_) => self.write_bare(flag(out, 6)),
            Self::Int(value) => varint(flag(out, 8), *value),
            Self::Duration(duration) => varint(flag(out, 8), duration.nanos),
            Self::Uint(value) => uvarint(flag(out, 9), *value),
            Self::Time(time) => uvarint(flag(out, 9), time.packed()),
            Self::Json(_) => self.write_bare(flag(out, 10)),
            Self::Vector(_) => self.write_bare(flag(out, 20)),
        }
    }

    /// Appends the value with no flag and no length, as in row format 2.
    pub fn write_bare(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => {}
            Self::Int(value) => short_int(out, *value),
            Self::Duration(duration) => short_int(out, duration.nanos),
            Self::Uint(value) => short_uint(out, *value),
            Self::Time(time) => short_uint(out, time.packed()),
            Self::Float(value) => comparable_float(out, *value),
            Self::Decimal(decimal) => decimal.write(out),
            Self::Bytes(bytes) => out.extend(bytes),
            Self::Json(json) => json.write(out),
            Self::Vector(items) => {
                out.extend((items.len() as u32).to_le_bytes());
                out.extend(items.iter().flat_map(|item| item.to_le_bytes()));
            }
        }
    }
}

fn flag(out: &mut Vec<u8>, flag: u8) -> &mut Vec<u8> {
    out.push(flag);
    out
}

fn short_int(out: &mut Vec<u8>, value: i64) {
    let fits = |width: &usize| matches!(value >> (8 * width - 1), 0 | -1);
    out.extend(&value.to_le_bytes()[..[1, 2, 4].into_iter().find(fits).unwrap_or(8)]);
}

fn short_uint(out: &mut Vec<u8>, value: u64) {
    let fits = |width: &usize| value >> (8 * width) == 0;
    out.extend(&value.to_le_bytes()[..[1, 2, 4].into_iter().find(fits).unwrap_or(8)]);
}

impl From<i64> for Datum {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl From<&str> for Datum {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bare_integers_take_the_shortest_width_that_keeps_their_sign() {
        for (datum, expected) in [
            (Datum::Int(127), "7f"),
            (Datum::Int(128), "8000"),
            (Datum::Int(-128), "80"),
            (Datum::Int(-32769), "ff7fffff"),
            (Datum::Uint(255), "ff"),
            (Datum::Uint(1 << 32), "0000000001000000"),
        ] {
            let mut out = Vec::new();
            datum.write_bare(&mut out);
            assert_eq!(hex::encode(out), expected, "{datum:?}");
        }
    }
}
