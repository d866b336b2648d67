//! Values, objects and arrays as JSON.

use crate::codec::avro::scalar::Scalar;
use crate::codec::json::{write_base64, write_float, write_integer, write_lean_string};

#[inline]
pub(super) fn write_scalar(value: Scalar<'_>, out: &mut Vec<u8>) {
    match value {
        Scalar::Null => out.extend_from_slice(b"null"),
        Scalar::Boolean(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
        Scalar::Integer(number) => write_integer(number, out),
        Scalar::Float(number) => write_float(number, out),
        Scalar::Double(number) => write_float(number, out),
        Scalar::Text(text) => write_lean_string(text, out),
        Scalar::Bytes(bytes) => write_base64(bytes, out),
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
        write_lean_string(name.as_bytes(), &mut self.0);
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
