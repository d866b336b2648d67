//! The form in which values rest: a small cell, and for those of any length a place in an arena of bytes.

use super::{DateTime, Decimal, Json, Time, Value, Vector};
use crate::codec::DecodeError;

/// A run of bytes in an arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Extent {
    start: u32,
    end: u32,
}

impl Extent {
    /// Everything from `start` to the end of `arena`.
    #[inline]
    pub(crate) fn since(start: usize, arena: &[u8]) -> Result<Self, DecodeError> {
        let end = u32::try_from(arena.len()).map_err(|_| DecodeError::BatchFull)?;
        Ok(Self { start: start as u32, end })
    }

    #[inline]
    pub(crate) fn append(bytes: &[u8], arena: &mut Vec<u8>) -> Result<Self, DecodeError> {
        let start = arena.len();
        arena.extend_from_slice(bytes);
        Self::since(start, arena)
    }

    pub(crate) fn start(self) -> usize {
        self.start as usize
    }

    #[inline]
    pub(crate) fn of(self, arena: &[u8]) -> &[u8] {
        &arena[self.start as usize..self.end as usize]
    }
}

/// A [`Value`] that borrows nothing. The bytes of a decimal, a document or a vector have been validated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cell {
    /// Not decoded yet. None is left in a finished row.
    Missing,
    Null,
    Int(i64),
    UInt(u64),
    Float(u32),
    Double(u64),
    Decimal(Extent),
    Text(Extent),
    Binary(Extent),
    Date(DateTime),
    DateTime(DateTime),
    Timestamp(DateTime),
    Time(Time),
    Enum(u64),
    Set(u64),
    Bit(u64),
    Json(Extent),
    Vector(Extent),
}

impl Cell {
    /// Copies `value`, putting its bytes in `arena`.
    #[inline]
    pub(crate) fn store(value: Value<'_>, arena: &mut Vec<u8>) -> Result<Self, DecodeError> {
        Ok(match value {
            Value::Null => Self::Null,
            Value::Int(number) => Self::Int(number),
            Value::UInt(number) => Self::UInt(number),
            Value::Float(number) => Self::Float(number.to_bits()),
            Value::Double(number) => Self::Double(number.to_bits()),
            Value::Decimal(decimal) => Self::Decimal(Extent::append(decimal.as_bytes(), arena)?),
            Value::Text(bytes) => Self::Text(Extent::append(bytes, arena)?),
            Value::Binary(bytes) => Self::Binary(Extent::append(bytes, arena)?),
            Value::Date(date) => Self::Date(date),
            Value::DateTime(time) => Self::DateTime(time),
            Value::Timestamp(time) => Self::Timestamp(time),
            Value::Time(time) => Self::Time(time),
            Value::Enum(place) => Self::Enum(place),
            Value::Set(bits) => Self::Set(bits),
            Value::Bit(bits) => Self::Bit(bits),
            Value::Json(json) => Self::Json(Extent::append(json.as_bytes(), arena)?),
            Value::Vector(vector) => Self::Vector(Extent::append(vector.as_bytes(), arena)?),
        })
    }

    #[inline]
    pub(crate) fn load(self, arena: &[u8]) -> Value<'_> {
        match self {
            Self::Missing | Self::Null => Value::Null,
            Self::Int(number) => Value::Int(number),
            Self::UInt(number) => Value::UInt(number),
            Self::Float(bits) => Value::Float(f32::from_bits(bits)),
            Self::Double(bits) => Value::Double(f64::from_bits(bits)),
            Self::Decimal(extent) => Value::Decimal(Decimal(extent.of(arena))),
            Self::Text(extent) => Value::Text(extent.of(arena)),
            Self::Binary(extent) => Value::Binary(extent.of(arena)),
            Self::Date(date) => Value::Date(date),
            Self::DateTime(time) => Value::DateTime(time),
            Self::Timestamp(time) => Value::Timestamp(time),
            Self::Time(time) => Value::Time(time),
            Self::Enum(place) => Value::Enum(place),
            Self::Set(bits) => Value::Set(bits),
            Self::Bit(bits) => Value::Bit(bits),
            Self::Json(extent) => Value::Json(Json(extent.of(arena))),
            Self::Vector(extent) => Value::Vector(Vector(extent.of(arena))),
        }
    }
}
