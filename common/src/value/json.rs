//! TiDB's binary JSON: a type byte, then a little-endian body.
//!
//! A container is a count, its size, a table of key entries (objects only), a table of value entries, the keys and
//! the values. Entries hold offsets from the count.

use std::fmt;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;

use super::{DateTime, Time, text};
use crate::codec::{DecodeError, Reader};

const OBJECT: u8 = 0x01;
const ARRAY: u8 = 0x03;
const LITERAL: u8 = 0x04;
const INT: u8 = 0x09;
const UINT: u8 = 0x0a;
const DOUBLE: u8 = 0x0b;
const STRING: u8 = 0x0c;
const OPAQUE: u8 = 0x0d;
const DATE: u8 = 0x0e;
const DATETIME: u8 = 0x0f;
const TIMESTAMP: u8 = 0x10;
const TIME: u8 = 0x11;

const HEADER: usize = 8;
const KEY_ENTRY: usize = 6;
const VALUE_ENTRY: usize = 5;
const MALFORMED: DecodeError = DecodeError::Malformed("JSON document");

/// A valid JSON document in its stored form.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Json<'a>(pub(super) &'a [u8]);

/// The two ways in which releases of TiDB print a double in a document.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Doubles {
    /// `1.0`, `1e15`: a double stays a double when the text is read back.
    Current,
    /// `1`, `1e+21`.
    Legacy,
}

impl<'a> Json<'a> {
    /// How deeply containers may nest. TiDB allows 100 when it parses text.
    pub const MAX_DEPTH: usize = 256;
    /// The text form is at most this many times as long as the stored form, since no two parts may overlap.
    #[doc(hidden)]
    pub const MAX_EXPANSION: usize = 6;

    /// Checks that `bytes` are exactly one document.
    pub fn new(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        Self::from_prefix(bytes).and_then(|it| (it.0.len() == bytes.len()).then_some(it).ok_or(MALFORMED))
    }

    /// The document at the start of `bytes`.
    pub(crate) fn from_prefix(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let (root, size) = Node::root(bytes).ok_or(MALFORMED)?;
        root.check(Self::MAX_DEPTH).ok_or(MALFORMED)?;
        bytes.get(..=size).map(Self).ok_or(MALFORMED)
    }

    /// The stored bytes.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Appends the document as TiDB prints it. The text is valid JSON in UTF-8.
    pub fn write_text(self, out: &mut Vec<u8>) {
        self.write_with(Doubles::Current, out);
    }

    pub(crate) fn write_with(self, doubles: Doubles, out: &mut Vec<u8>) {
        if let Some((root, _)) = Node::root(self.0) {
            root.write(doubles, out);
        }
    }

    /// Appends the stored form of the document that `text` shows.
    pub(super) fn parse(text: &str, out: &mut Vec<u8>) -> Option<()> {
        let start = out.len();
        out.push(0);
        out[start] = encode(&serde_json::from_str(text).ok()?, out)?;
        Some(())
    }
}

enum Node<'a> {
    Literal(&'static str),
    Int(i64),
    UInt(u64),
    Double(f64),
    String(&'a [u8]),
    Opaque(u8, &'a [u8]),
    Date(DateTime),
    DateTime(DateTime),
    Time(Time),
    Container(Container<'a>),
}

#[derive(Clone, Copy)]
struct Container<'a> {
    is_object: bool,
    count: usize,
    bytes: &'a [u8],
}

impl<'a> Node<'a> {
    fn root(document: &'a [u8]) -> Option<(Self, usize)> {
        let (&kind, body) = document.split_first()?;
        Self::read(kind, body)
    }

    /// The node at the start of `bytes`, and its size.
    fn read(kind: u8, bytes: &'a [u8]) -> Option<(Self, usize)> {
        let mut reader = Reader(bytes);
        let node = match kind {
            OBJECT | ARRAY => {
                let (count, size) = (reader.u32_le()? as usize, reader.u32_le()? as usize);
                let bytes = bytes.get(..size).filter(|_| size >= HEADER)?;
                let container = Container { is_object: kind == OBJECT, count, bytes };
                return Some((Self::Container(container), size));
            }
            LITERAL => Self::Literal(["null", "true", "false"].get(usize::from(reader.byte()?))?),
            INT => Self::Int(i64::from_le_bytes(reader.array()?)),
            UINT => Self::UInt(u64::from_le_bytes(reader.array()?)),
            DOUBLE => Self::Double(Some(f64::from_le_bytes(reader.array()?)).filter(|n| n.is_finite())?),
            STRING => Self::String(reader.counted()?),
            OPAQUE => Self::Opaque(reader.byte()?, reader.counted()?),
            DATE => Self::Date(date_time(reader.array()?)?),
            DATETIME | TIMESTAMP => Self::DateTime(date_time(reader.array()?)?),
            TIME => {
                let nanoseconds = i64::from_le_bytes(reader.array()?);
                let _fraction_digits = reader.u32_le()?;
                Self::Time(Time { nanoseconds })
            }
            _ => return None,
        };
        Some((node, bytes.len() - reader.0.len()))
    }

    fn check(&self, depth_left: usize) -> Option<()> {
        let Self::Container(container) = self else { return Some(()) };
        let depth_left = depth_left.checked_sub(1)?;
        container.each(|_, _, value| value.check(depth_left))
    }

    fn write(&self, doubles: Doubles, out: &mut Vec<u8>) {
        let quoted = |out: &mut Vec<u8>, write: &dyn Fn(&mut Vec<u8>)| {
            out.push(b'"');
            write(out);
            out.push(b'"');
        };
        match *self {
            Self::Literal(word) => out.extend_from_slice(word.as_bytes()),
            Self::Int(number) => text::integer(number, out),
            Self::UInt(number) => text::integer(number, out),
            Self::Double(number) => write_double(number, doubles, out),
            Self::String(bytes) => write_string(bytes, out),
            Self::Opaque(code, bytes) => {
                let bytes = Base64Display::new(bytes, &BASE64_STANDARD);
                text::formatted(format_args!("\"base64:type{code}:{bytes}\""), out);
            }
            Self::Date(date) => quoted(out, &|out| date.write_date(out)),
            Self::DateTime(time) => quoted(out, &|out| time.write_text(6, out)),
            Self::Time(time) => quoted(out, &|out| time.write_text(6, out)),
            Self::Container(container) => {
                out.push(if container.is_object { b'{' } else { b'[' });
                container.each(|nth, key, value| {
                    if nth > 0 {
                        out.extend(b", ");
                    }
                    if let Some(key) = key {
                        write_string(key, out);
                        out.extend(b": ");
                    }
                    value.write(doubles, out);
                    Some(())
                });
                out.push(if container.is_object { b'}' } else { b']' });
            }
        }
    }
}

impl<'a> Container<'a> {
    /// Visits the members. Each key and value has to start after the one before, as TiDB writes them: parts that
    /// overlap could make a small document print as an enormous one.
    fn each(self, mut visit: impl FnMut(usize, Option<&'a [u8]>, Node<'a>) -> Option<()>) -> Option<()> {
        let mut tables = Reader(self.bytes.get(HEADER..)?);
        let key_count = if self.is_object { self.count } else { 0 };
        let keys = tables.take(key_count.checked_mul(KEY_ENTRY)?)?.as_chunks::<KEY_ENTRY>().0;
        let values = tables.take(self.count.checked_mul(VALUE_ENTRY)?)?.as_chunks::<VALUE_ENTRY>().0;
        let key_range = |&[a, b, c, d, e, f]: &[u8; KEY_ENTRY]| {
            let start = u32::from_le_bytes([a, b, c, d]) as usize;
            start..start.saturating_add(u16::from_le_bytes([e, f]).into())
        };
        let mut keys_end = self.bytes.len() - tables.0.len();
        let mut values_end = keys.last().map_or(keys_end, |last| key_range(last).end.max(keys_end));
        for (nth, &[kind, ref slot @ ..]) in values.iter().enumerate() {
            let key = match keys.get(nth).map(key_range) {
                Some(range) if range.start < keys_end => return None,
                Some(range) => {
                    keys_end = range.end;
                    Some(self.bytes.get(range)?)
                }
                None => None,
            };
            let value = if kind == LITERAL {
                Node::read(kind, slot)?.0
            } else {
                let start = Some(u32::from_le_bytes(*slot) as usize).filter(|&at| at >= values_end)?;
                let (value, size) = Node::read(kind, self.bytes.get(start..)?)?;
                values_end = start + size;
                value
            };
            visit(nth, key, value)?;
        }
        Some(())
    }
}

/// Documents hold times as bit fields, not in the packed form of columns.
fn date_time(bytes: [u8; 8]) -> Option<DateTime> {
    let field = |shift: u32, bits: u32| (u64::from_le_bytes(bytes) >> shift) as u32 & ((1 << bits) - 1);
    let date = (field(50, 14), field(46, 4), field(41, 5));
    DateTime::new(date, (field(36, 5), field(30, 6), field(24, 6)), field(4, 20))
}

fn write_double(number: f64, doubles: Doubles, out: &mut Vec<u8>) {
    let start = out.len();
    text::float(number, if doubles == Doubles::Current { 1e-15..1e15 } else { 1e-6..1e21 }, out);
    let exponent = out[start..].iter().position(|&byte| byte == b'e');
    match (doubles, exponent) {
        (Doubles::Current, None) if number.fract() == 0.0 => out.extend(b".0"),
        (Doubles::Legacy, Some(at)) if number.abs() > 1.0 => out.insert(start + at + 1, b'+'),
        _ => {}
    }
}

fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for chunk in bytes.utf8_chunks() {
        let mut rest = chunk.valid().as_bytes();
        // 0xe2 starts the two line separators that JavaScript does not allow in a string.
        while let Some(at) = rest.iter().position(|byte| matches!(byte, ..0x20 | b'"' | b'\\' | 0xe2)) {
            out.extend_from_slice(&rest[..at]);
            rest = &rest[at..];
            let (escape, length): (&[u8], _) = match *rest {
                [b'"', ..] => (b"\\\"", 1),
                [b'\\', ..] => (b"\\\\", 1),
                [b'\n', ..] => (b"\\n", 1),
                [b'\r', ..] => (b"\\r", 1),
                [b'\t', ..] => (b"\\t", 1),
                [0x08, ..] => (b"\\b", 1),
                [0x0c, ..] => (b"\\f", 1),
                [0xe2, 0x80, 0xa8, ..] => (b"\\u2028", 3),
                [0xe2, 0x80, 0xa9, ..] => (b"\\u2029", 3),
                [control @ ..0x20, ..] => {
                    text::formatted(format_args!("\\u{control:04x}"), out);
                    (b"", 1)
                }
                _ => (b"\xe2", 1),
            };
            out.extend_from_slice(escape);
            rest = &rest[length..];
        }
        out.extend_from_slice(rest);
        for _ in chunk.invalid() {
            out.extend(b"\\ufffd");
        }
    }
    out.push(b'"');
}

/// Appends the body of `value` and returns its type byte.
fn encode(value: &serde_json::Value, out: &mut Vec<u8>) -> Option<u8> {
    use serde_json::Value;
    let mut put = |kind, body: &[u8]| {
        out.extend_from_slice(body);
        Some(kind)
    };
    match value {
        Value::Null => put(LITERAL, &[0]),
        Value::Bool(truth) => put(LITERAL, &[if *truth { 1 } else { 2 }]),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(signed), _) => put(INT, &signed.to_le_bytes()),
            (None, Some(unsigned)) => put(UINT, &unsigned.to_le_bytes()),
            (None, None) => put(DOUBLE, &number.as_f64()?.to_le_bytes()),
        },
        Value::String(string) => {
            let mut length = string.len();
            while length >= 0x80 {
                out.push(length as u8 | 0x80);
                length >>= 7;
            }
            out.push(length as u8);
            out.extend_from_slice(string.as_bytes());
            Some(STRING)
        }
        Value::Array(values) => encode_container(&[], values.iter().collect(), out).map(|()| ARRAY),
        Value::Object(object) => {
            let mut keys: Vec<_> = object.keys().map(String::as_str).collect();
            keys.sort_unstable();
            encode_container(&keys, keys.iter().map(|&key| &object[key]).collect(), out).map(|()| OBJECT)
        }
    }
}

fn encode_container(keys: &[&str], values: Vec<&serde_json::Value>, out: &mut Vec<u8>) -> Option<()> {
    let word = |number: usize| u32::try_from(number).ok().map(u32::to_le_bytes);
    let tables_size = HEADER + keys.len() * KEY_ENTRY + values.len() * VALUE_ENTRY;
    let (mut tables, mut data) = (Vec::new(), Vec::new());
    for key in keys {
        tables.extend(word(tables_size + data.len())?);
        tables.extend(u16::try_from(key.len()).ok()?.to_le_bytes());
        data.extend_from_slice(key.as_bytes());
    }
    for value in &values {
        let offset = tables_size + data.len();
        let kind = encode(value, &mut data)?;
        tables.push(kind);
        tables.extend(word(if kind == LITERAL { data.pop()?.into() } else { offset })?);
    }
    out.extend([word(values.len())?, word(tables_size + data.len())?].as_flattened());
    out.extend(tables);
    out.extend(data);
    Some(())
}

impl fmt::Debug for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::debug(f, |out| self.write_text(out))
    }
}
