//! TiDB's binary JSON, and the text that TiDB prints for it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::primitive::uvarint;
use super::{Duration, InvalidValue, Time, TimeKind};

const LITERAL: u8 = 0x04;

/// A JSON value, with the scalar types that SQL adds.
#[derive(Clone, Debug, PartialEq)]
pub enum Json {
    /// `null`.
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A signed integer.
    Int(i64),
    /// An unsigned integer.
    Uint(u64),
    /// Any other number.
    Double(f64),
    /// A string.
    String(String),
    /// An array.
    Array(Vec<Json>),
    /// An object. TiDB orders keys bytewise, as the map does.
    Object(BTreeMap<String, Json>),
    /// The bytes of a value of the given column type.
    Opaque(u8, Vec<u8>),
    /// A date, with or without a time of day.
    Time(Time),
    /// A TIME value.
    Duration(Duration),
}

impl Json {
    /// Appends the type byte and the body.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.push(self.type_byte());
        self.write_body(out);
    }

    fn type_byte(&self) -> u8 {
        match self {
            Self::Object(_) => 0x01,
            Self::Array(_) => 0x03,
            Self::Null | Self::Bool(_) => LITERAL,
            Self::Int(_) => 0x09,
            Self::Uint(_) => 0x0a,
            Self::Double(_) => 0x0b,
            Self::String(_) => 0x0c,
            Self::Opaque(..) => 0x0d,
            Self::Time(time) => match time.kind() {
                TimeKind::Date => 0x0e,
                TimeKind::DateTime => 0x0f,
                TimeKind::Timestamp => 0x10,
            },
            Self::Duration(_) => 0x11,
        }
    }

    fn write_body(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.push(0),
            Self::Bool(value) => out.push(if *value { 1 } else { 2 }),
            Self::Int(value) => out.extend(value.to_le_bytes()),
            Self::Uint(value) => out.extend(value.to_le_bytes()),
            Self::Double(value) => out.extend(value.to_le_bytes()),
            Self::String(text) => write_sized(out, text.as_bytes()),
            Self::Opaque(column_type, bytes) => {
                out.push(*column_type);
                write_sized(out, bytes);
            }
            Self::Time(time) => {
                let fields = time.fields().into_iter().zip([50, 46, 41, 36, 30, 24, 4]);
                out.extend(fields.map(|(field, shift)| field << shift).sum::<u64>().to_le_bytes());
            }
            Self::Duration(duration) => {
                out.extend(duration.nanos.to_le_bytes());
                out.extend(u32::from(duration.fraction_digits).to_le_bytes());
            }
            Self::Array(items) => write_container(out, [].iter(), items.iter()),
            Self::Object(members) => write_container(out, members.keys(), members.values()),
        }
    }
}

fn write_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    uvarint(out, bytes.len() as u64);
    out.extend(bytes);
}

fn write_container<'a>(
    out: &mut Vec<u8>,
    keys: impl ExactSizeIterator<Item = &'a String>,
    values: impl ExactSizeIterator<Item = &'a Json>,
) {
    let count = values.len() as u32;
    let header = 8 + 6 * keys.len() + 5 * values.len();
    let (mut entries, mut data) = (Vec::new(), Vec::new());
    for key in keys {
        entries.extend(((header + data.len()) as u32).to_le_bytes());
        entries.extend((key.len() as u16).to_le_bytes());
        data.extend(key.as_bytes());
    }
    for value in values {
        if value.type_byte() == LITERAL {
            value.write(&mut entries);
            entries.extend([0; 3]);
        } else {
            entries.push(value.type_byte());
            entries.extend(((header + data.len()) as u32).to_le_bytes());
            value.write_body(&mut data);
        }
    }
    out.extend(count.to_le_bytes());
    out.extend(((header + data.len()) as u32).to_le_bytes());
    out.extend(entries);
    out.extend(data);
}

impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Self {
        use serde_json::Value;
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(value),
            Value::Number(number) => (number.as_i64().map(Self::Int))
                .or(number.as_u64().map(Self::Uint))
                .or(number.as_f64().map(Self::Double))
                .unwrap_or(Self::Null),
            Value::String(text) => Self::String(text),
            Value::Array(items) => Self::Array(items.into_iter().map(Self::from).collect()),
            Value::Object(members) => {
                Self::Object(members.into_iter().map(|(key, value)| (key, value.into())).collect())
            }
        }
    }
}

impl FromStr for Json {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let value = serde_json::Value::from_str(text);
        value.map(Self::from).map_err(|_| InvalidValue::new("JSON document", text))
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |position: usize| if position == 0 { "" } else { ", " };
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Uint(value) => write!(f, "{value}"),
            Self::Double(value) if *value != 0.0 && !(1e-15..1e15).contains(&value.abs()) => {
                write!(f, "{value:e}")
            }
            Self::Double(value) if value.fract() == 0.0 => write!(f, "{value}.0"),
            Self::Double(value) => write!(f, "{value}"),
            Self::String(text) => f.write_str(&quoted(text)),
            Self::Opaque(column_type, bytes) => {
                write!(f, "\"base64:type{column_type}:{}\"", BASE64_STANDARD.encode(bytes))
            }
            Self::Time(time) => {
                write!(f, "\"{}\"", Time::from_packed(time.kind(), time.packed(), 6))
            }
            Self::Duration(duration) => {
                write!(f, "\"{}\"", Duration { fraction_digits: 6, ..*duration })
            }
            Self::Array(items) => {
                f.write_str("[")?;
                for (position, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", comma(position))?;
                }
                f.write_str("]")
            }
            Self::Object(members) => {
                f.write_str("{")?;
                for (position, (key, value)) in members.iter().enumerate() {
                    write!(f, "{}{}: {value}", comma(position), quoted(key))?;
                }
                f.write_str("}")
            }
        }
    }
}

fn quoted(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted.replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literals_are_inlined_and_offsets_count_from_the_container() {
        let mut out = Vec::new();
        r#"{"a": [true, "x"]}"#.parse::<Json>().unwrap().write(&mut out);
        let object = "01 01000000 28000000 130000000100 0314000000 61";
        let array = "02000000 14000000 0401000000 0c12000000 0178";
        assert_eq!(hex::encode(out), format!("{object}{array}").replace(' ', ""));
    }

    #[test]
    fn text_sorts_keys_and_marks_whole_doubles() {
        let json: Json = r#"{"b":[1,2.0,1e20],"aa":null}"#.parse().unwrap();
        assert_eq!(json.to_string(), r#"{"aa": null, "b": [1, 2.0, 1e20]}"#);
    }
}
