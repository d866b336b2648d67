//! The primitive values that Avro and Kafka Connect share, and what their mappings of columns have in common.

use tiderace_common::schema::Column;
use tiderace_common::{Error, ErrorKind, Result};

use super::binary;

/// A column's value after a protocol's mapping.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
}

/// Whether an Avro field is a union with null, and in which order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nulls {
    Never,
    First,
    Last,
}

impl Scalar<'_> {
    /// Appends it as the Avro field of `column`.
    #[inline]
    pub(crate) fn write_avro(self, nulls: Nulls, column: &Column, out: &mut Vec<u8>) -> Result<()> {
        let is_null = matches!(self, Self::Null);
        match nulls {
            Nulls::Never if is_null => {
                let message = format!("the column {:?} is NOT NULL, and holds NULL", column.name());
                return Err(Error::new(ErrorKind::Corrupt, message));
            }
            Nulls::Never => {}
            Nulls::First => binary::long(out, (!is_null).into()),
            Nulls::Last => binary::long(out, is_null.into()),
        }
        match self {
            Self::Null => {}
            Self::Boolean(value) => binary::boolean(out, value),
            Self::Integer(value) => binary::long(out, value),
            Self::Float(value) => binary::float(out, value),
            Self::Double(value) => binary::double(out, value),
            Self::Text(bytes) | Self::Bytes(bytes) => binary::bytes(out, bytes),
        }
        Ok(())
    }
}

/// What `write` puts in the emptied `scratch`.
#[inline]
pub(crate) fn rendered(scratch: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> &[u8] {
    scratch.clear();
    write(scratch);
    scratch
}

/// The width of a BIT column.
pub(crate) fn bit_count(column: &Column) -> usize {
    column.length().unwrap_or(1).clamp(1, u64::BITS) as usize
}

/// The precision and the scale of a DECIMAL column.
pub(crate) fn decimal_digits(column: &Column) -> (u32, u8) {
    (column.length().unwrap_or(10), column.scale().unwrap_or(0))
}

/// The members of an ENUM or a SET, as Debezium lists them in the parameter `allowed`.
pub(crate) fn allowed(column: &Column) -> String {
    let escape = |member: &str| member.replace(',', "\\,").replace("\\'", "'").replace("''", "'");
    column.elements().iter().map(|member| escape(member)).collect::<Vec<_>>().join(",")
}
