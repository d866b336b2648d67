//! A value that owns its bytes, and how one is read from text.

use std::fmt;

use super::{Cell, DateTime, Decimal, Json, Time, Value, Vector};
use crate::schema::{Column, ColumnType, Storage};

/// The longest BINARY column.
const MAX_PADDED_LENGTH: u32 = 255;

/// A [`Value`] that stands alone, for defaults, constants and tests. Rows do not use it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct OwnedValue {
    cell: Cell,
    arena: Box<[u8]>,
}

impl OwnedValue {
    /// SQL NULL.
    pub fn null() -> Self {
        Self::from_cell(Cell::Null, Vec::new())
    }

    pub(crate) fn from_cell(cell: Cell, arena: Vec<u8>) -> Self {
        Self { cell, arena: arena.into() }
    }

    fn copy(value: Value<'_>) -> Option<Self> {
        let mut arena = Vec::new();
        Some(Self::from_cell(Cell::store(value, &mut arena).ok()?, arena))
    }

    /// The value, borrowed.
    pub fn as_value(&self) -> Value<'_> {
        self.cell.load(&self.arena)
    }

    /// Reads what [`Value::write_text`] writes for `column` in UTC. `None` if `text` is no value of that type.
    pub fn parse(column: &Column, text: impl AsRef<[u8]>) -> Option<Self> {
        let bytes = text.as_ref();
        let text = || str::from_utf8(bytes).ok();
        let place = |name: &str| column.elements().iter().position(|member| **member == *name);
        let mut stored = Vec::new();
        Self::copy(match column.storage() {
            Storage::Int => Value::Int(text()?.parse().ok()?),
            Storage::UInt => Value::UInt(text()?.parse().ok()?),
            Storage::Bit => Value::Bit(text()?.parse().ok()?),
            Storage::Float => Value::Float(text()?.parse().ok()?),
            Storage::Double => Value::Double(text()?.parse().ok()?),
            Storage::Text => Value::Text(bytes),
            Storage::Binary => Value::Binary(bytes),
            Storage::Date => Value::Date(DateTime::parse(text()?)?.date()),
            Storage::DateTime => Value::DateTime(DateTime::parse(text()?)?),
            Storage::Timestamp => Value::Timestamp(DateTime::parse(text()?)?),
            Storage::Time => Value::Time(Time::parse(text()?)?),
            Storage::Enum => match place(text()?) {
                Some(index) => Value::Enum(index as u64 + 1),
                None if bytes.is_empty() => Value::Enum(0),
                None => return None,
            },
            Storage::Set if bytes.is_empty() => Value::Set(0),
            Storage::Set => Value::Set(
                text()?
                    .split(',')
                    .try_fold(0, |bits, name| Some(bits | 1_u64.checked_shl(place(name)?.try_into().ok()?)?))?,
            ),
            Storage::Decimal { scale } => {
                Decimal::parse(text()?, scale, &mut stored)?;
                Value::Decimal(Decimal::new(&stored).ok()?)
            }
            Storage::Json => {
                Json::parse(text()?, &mut stored)?;
                Value::Json(Json::new(&stored).ok()?)
            }
            Storage::Vector => {
                Vector::parse(text()?, &mut stored)?;
                Value::Vector(Vector::new(&stored).ok()?)
            }
            Storage::Unknown => return None,
        })
    }

    /// Converts a default, which TiDB keeps much as the user wrote it, to the column's type.
    pub(crate) fn from_default(column: &Column, default: &[u8]) -> Option<Self> {
        let text = || str::from_utf8(default).ok().map(str::trim);
        match column.storage() {
            Storage::Bit => Self::copy(Value::Bit(match default {
                b"0" | b"1" if column.length() == Some(1) => u64::from(default == b"1"),
                _ => default.iter().try_fold(0_u64, |bits, &byte| Some(bits.checked_mul(256)? | u64::from(byte)))?,
            })),
            Storage::Binary if column.column_type() == ColumnType::Char => {
                let length = column.length().unwrap_or(0).min(MAX_PADDED_LENGTH) as usize;
                let mut padded = default.to_vec();
                padded.resize(length.max(default.len()), 0);
                Self::parse(column, padded)
            }
            Storage::Text if column.column_type() == ColumnType::Char => {
                let spaces = default.iter().rev().take_while(|&&byte| byte == b' ').count();
                Self::parse(column, &default[..default.len() - spaces])
            }
            Storage::Text | Storage::Binary | Storage::Enum | Storage::Set => Self::parse(column, default),
            _ if default.is_empty() => Self::zero(column),
            Storage::Int if column.column_type() == ColumnType::Year => {
                let year = text()?.parse().ok()?;
                Self::copy(Value::Int(match year {
                    1..70 => 2000 + year,
                    70..100 => 1900 + year,
                    _ => year,
                }))
            }
            Storage::Int | Storage::UInt => {
                let (mut stored, mut whole) = (Vec::new(), Vec::new());
                Decimal::parse(text()?, Some(0), &mut stored)?;
                Decimal::new(&stored).ok()?.write_text(&mut whole);
                Self::parse(column, whole)
            }
            Storage::Date | Storage::DateTime | Storage::Timestamp | Storage::Time if default == b"0" => {
                Self::zero(column)
            }
            _ => Self::parse(column, text()?),
        }
    }

    /// What a NOT NULL column without a default holds in a row that lacks it.
    pub(crate) fn zero(column: &Column) -> Option<Self> {
        match column.storage() {
            Storage::Text | Storage::Binary | Storage::Set => Self::from_default(column, b""),
            Storage::Date | Storage::DateTime | Storage::Timestamp => Self::parse(column, "0000-00-00"),
            Storage::Time => Self::parse(column, "00:00:00"),
            Storage::Enum => Self::copy(Value::Enum(1)),
            Storage::Json => Self::parse(column, "null"),
            Storage::Vector => Self::parse(column, "[]"),
            _ => Self::parse(column, "0"),
        }
    }
}

impl fmt::Debug for OwnedValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_value().fmt(f)
    }
}
