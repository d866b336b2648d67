//! One column's value as a `serde` deserializer. [`Row`](super::Row) has the table of what reads as what.

use jiff::tz::TimeZone;
use serde::Deserializer;
use serde::de::value::{Error, SeqDeserializer};
use serde::de::{Error as _, IntoDeserializer, Visitor};
use tiderace_common::schema::Column;
use tiderace_common::value::Value;

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub column: &'a Column,
    pub value: Value<'a>,
}

impl Field<'_> {
    /// As TiDB prints it, but with dates and times as in ISO 8601.
    pub(super) fn text(self) -> String {
        let mut text = Vec::new();
        self.value.write_text(self.column, &TimeZone::UTC, &mut text);
        if let Value::DateTime(_) | Value::Timestamp(_) = self.value {
            text.iter_mut().filter(|byte| **byte == b' ').for_each(|byte| *byte = b'T');
            text.extend(matches!(self.value, Value::Timestamp(_)).then_some(b'Z'));
        }
        String::from_utf8(text).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }
}

/// Methods that leave a JSON document to `serde_json`, and any other value to one of our own.
macro_rules! unless_json {
    ($($method:ident($($name:ident: $type:ty),*) => $other:ident;)*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Error> {
            if !matches!(self.value, Value::Json(_)) {
                return self.$other(visitor);
            }
            let text = self.text();
            serde_json::Deserializer::from_reader(text.as_bytes()).$method($($name,)* visitor).map_err(Error::custom)
        }
    )*};
}

impl<'de> Deserializer<'de> for Field<'de> {
    type Error = Error;

    unless_json! {
        deserialize_any() => natural;
        deserialize_bool() => boolean;
        deserialize_i8() => integer;
        deserialize_i16() => integer;
        deserialize_i32() => integer;
        deserialize_i64() => integer;
        deserialize_i128() => integer;
        deserialize_u8() => integer;
        deserialize_u16() => integer;
        deserialize_u32() => integer;
        deserialize_u64() => integer;
        deserialize_u128() => integer;
        deserialize_f32() => float;
        deserialize_f64() => float;
        deserialize_char() => string;
        deserialize_identifier() => string;
        deserialize_unit() => natural;
        deserialize_unit_struct(name: &'static str) => natural;
        deserialize_newtype_struct(name: &'static str) => newtype;
        deserialize_seq() => sequence;
        deserialize_tuple(len: usize) => sequence;
        deserialize_tuple_struct(name: &'static str, len: usize) => sequence;
        deserialize_map() => natural;
        deserialize_struct(name: &'static str, fields: &'static [&'static str]) => natural;
        deserialize_enum(name: &'static str, variants: &'static [&'static str]) => variant;
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.string(visitor)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.string(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Text(bytes) | Value::Binary(bytes) => visitor.visit_borrowed_bytes(bytes),
            _ => self.string(visitor),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }
}

impl<'de> Field<'de> {
    /// For a type that takes whatever comes. Bytes come as a sequence, since `serde_json::Value` has no other form.
    fn natural<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Int(number) => visitor.visit_i64(number),
            Value::UInt(number) | Value::Bit(number) => visitor.visit_u64(number),
            Value::Float(number) => visitor.visit_f32(number),
            Value::Double(number) => visitor.visit_f64(number),
            Value::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => visitor.visit_borrowed_str(text),
                Err(_) => elements(bytes.iter().copied(), visitor),
            },
            Value::Binary(bytes) => elements(bytes.iter().copied(), visitor),
            Value::Vector(vector) => elements(vector.iter(), visitor),
            _ => visitor.visit_string(self.text()),
        }
    }

    fn string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => visitor.visit_borrowed_str(text),
                Err(_) => visitor.visit_borrowed_bytes(bytes),
            },
            // Strings take bytes that are UTF-8, and a UUID takes its 16 whether or not they are.
            Value::Binary(bytes) => visitor.visit_borrowed_bytes(bytes),
            _ => visitor.visit_string(self.text()),
        }
    }

    fn boolean<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Int(number) => visitor.visit_bool(number != 0),
            Value::UInt(number) | Value::Bit(number) => visitor.visit_bool(number != 0),
            _ => self.natural(visitor),
        }
    }

    fn integer<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Enum(number) | Value::Set(number) => visitor.visit_u64(number),
            Value::Decimal(_) => {
                let text = self.text();
                let whole = text.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
                let whole = whole.map_or(text.as_str(), |(whole, _)| whole);
                // The narrow integers take nothing wider than 64 bits.
                match (whole.parse(), whole.parse(), whole.parse()) {
                    (Ok(number), ..) => visitor.visit_i64(number),
                    (_, Ok(number), _) => visitor.visit_u64(number),
                    (.., Ok(number)) => visitor.visit_i128(number),
                    _ => visitor.visit_string(text),
                }
            }
            _ => self.natural(visitor),
        }
    }

    fn float<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Decimal(_) => visitor.visit_f64(self.text().parse().map_err(Error::custom)?),
            _ => self.natural(visitor),
        }
    }

    fn sequence<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Text(bytes) => elements(bytes.iter().copied(), visitor),
            Value::Set(bits) => {
                let members = (0..u64::BITS).zip(self.column.elements()).filter(|(bit, _)| bits >> bit & 1 == 1);
                elements(members.map(|(_, name)| &**name), visitor)
            }
            _ => self.natural(visitor),
        }
    }

    fn variant<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Text(_) | Value::Enum(_) => visitor.visit_enum(self.text().into_deserializer()),
            _ => self.natural(visitor),
        }
    }

    fn newtype<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }
}

/// Fails if the visitor leaves some over, as an array that is too short would.
fn elements<'de, V: Visitor<'de>>(
    items: impl Iterator<Item = impl IntoDeserializer<'de, Error>>,
    visitor: V,
) -> Result<V::Value, Error> {
    SeqDeserializer::new(items).deserialize_any(visitor)
}
