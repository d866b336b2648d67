//! JSON as TiCDC writes it for this protocol, which escapes less than the others do.

use std::fmt::{Display, LowerExp};
use std::io::Write;
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::codec::avro::scalar::Scalar;
use crate::codec::json::write_integer;

#[inline]
pub(super) fn write_scalar(value: Scalar<'_>, out: &mut Vec<u8>) {
    match value {
        Scalar::Null => out.extend_from_slice(b"null"),
        Scalar::Boolean(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
        Scalar::Integer(number) => write_integer(number, out),
        Scalar::Float(number) => write_float(number, 1e-6..1e21, out),
        Scalar::Double(number) => write_float(number, 1e-6..1e21, out),
        Scalar::Text(text) => write_string(text, out),
        Scalar::Bytes(bytes) => write_base64(bytes, out),
    }
}

/// Appends text in quotes. Each byte that is not UTF-8 becomes U+FFFD, since Kafka Connect would refuse it.
#[inline]
pub(super) fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    // Without a branch or an early exit, so that it is vectorised.
    if text.iter().fold(0, |found, &byte| found | u8::from(is_escaped(byte) | !byte.is_ascii())) == 0 {
        out.extend_from_slice(text);
    } else {
        write_escaped(text, out);
    }
    out.push(b'"');
}

fn is_escaped(byte: u8) -> bool {
    (byte < b' ') | (byte == b'"') | (byte == b'\\')
}

fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    for chunk in text.utf8_chunks() {
        for run in chunk.valid().as_bytes().split_inclusive(|&byte| is_escaped(byte)) {
            let Some((&last, plain)) = run.split_last() else { continue };
            out.extend_from_slice(plain);
            match last {
                b'"' | b'\\' => out.extend_from_slice(&[b'\\', last]),
                b'\t' => out.extend_from_slice(br"\t"),
                b'\n' => out.extend_from_slice(br"\n"),
                b'\r' => out.extend_from_slice(br"\r"),
                ..b' ' => {
                    out.extend_from_slice(br"\u00");
                    out.extend([last >> 4, last & 0xf].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
                }
                _ => out.push(last),
            }
        }
        chunk.invalid().iter().for_each(|_| out.extend_from_slice("\u{fffd}".as_bytes()));
    }
}

fn write_base64(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len() + 1;
    out.resize(start + bytes.len().div_ceil(3) * 4 + 1, b'"');
    // Fails only for lack of room.
    let _ = BASE64_STANDARD.encode_slice(bytes, &mut out[start..]);
}

/// The shortest text that reads back as `number`. Outside `plain` it has an exponent, signed and of two digits or
/// more. JSON has no NaN and no infinity, and TiDB prints them as 0.
fn write_float<F: Copy + Display + LowerExp + Into<f64>>(number: F, plain: Range<F>, out: &mut Vec<u8>) {
    let magnitude = number.into().abs();
    // Writing to a vector cannot fail.
    if !magnitude.is_finite() {
        out.push(b'0');
    } else if magnitude == 0.0 || (plain.start.into()..plain.end.into()).contains(&magnitude) {
        let _ = write!(out, "{number}");
    } else {
        let _ = write!(out, "{number:e}");
        let exponent = out.iter().rposition(|&byte| byte == b'e').map_or(0, |at| at + 1);
        match out[exponent..] {
            [b'-', _] => out.insert(exponent + 1, b'0'),
            [b'-', ..] => {}
            _ => out.insert(exponent, b'+'),
        }
    }
}

/// Renders the members of an object, for the parts of messages that are not written for each row.
pub(super) struct Object(Vec<u8>);

impl Object {
    pub(super) fn new() -> Self {
        Self(vec![b'{'])
    }

    /// Adds a member whose value is JSON already.
    pub(super) fn raw(mut self, name: &str, value: &[u8]) -> Self {
        if self.0.len() > 1 {
            self.0.push(b',');
        }
        write_string(name.as_bytes(), &mut self.0);
        self.0.push(b':');
        self.0.extend_from_slice(value);
        self
    }

    pub(super) fn with<'a>(self, name: &str, value: impl Into<Scalar<'a>>) -> Self {
        self.raw(name, &json(value))
    }

    pub(super) fn null(self, name: &str) -> Self {
        self.with(name, Scalar::Null)
    }

    pub(super) fn unended(self) -> Vec<u8> {
        self.0
    }

    pub(super) fn end(mut self) -> Vec<u8> {
        self.0.push(b'}');
        self.0
    }
}

pub(super) fn json<'a>(value: impl Into<Scalar<'a>>) -> Vec<u8> {
    let mut out = Vec::new();
    write_scalar(value.into(), &mut out);
    out
}

pub(super) fn array(items: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    [b"[", &*items.into_iter().collect::<Vec<_>>().join(&b','), b"]"].concat()
}

impl<'a> From<&'a str> for Scalar<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.as_bytes())
    }
}

impl From<bool> for Scalar<'_> {
    fn from(value: bool) -> Self {
        Self::Boolean(value)
    }
}

impl From<i64> for Scalar<'_> {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl<T: Into<Self>> From<Option<T>> for Scalar<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
