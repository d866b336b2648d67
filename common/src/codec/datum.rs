//! Datums: a flag byte and a body. Handles and rows of format 1 are made of them.

use super::comparable::Comparable;
use super::{DecodeError, Reader};
use crate::schema::{Column, Storage};
use crate::value::{Cell, DateTime, Decimal, Extent, Json, OwnedValue, Time, Value, Vector};

const MALFORMED: DecodeError = DecodeError::Malformed("datum");
const WRONG_TYPE: DecodeError = DecodeError::Malformed("value for the column's type");

/// A stored value whose column is not known yet.
#[derive(Clone, Copy)]
pub(super) enum Datum<'a> {
    Null,
    Int(i64),
    UInt(u64),
    Float(f64),
    Bytes(&'a [u8]),
    Comparable(Comparable<'a>),
    Decimal(Decimal<'a>),
    Json(Json<'a>),
    Vector(Vector<'a>),
}

impl<'a> Datum<'a> {
    pub(super) fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let datum = match reader.byte().ok_or(MALFORMED)? {
            0 => Some(Self::Null),
            1 => Comparable::read(reader).map(Self::Comparable),
            2 => {
                let length = reader.varint().and_then(|length| length.try_into().ok());
                length.and_then(|length| reader.take(length)).map(Self::Bytes)
            }
            // 7 is a duration.
            3 | 7 => reader.comparable_int().map(Self::Int),
            4 => reader.array().map(u64::from_be_bytes).map(Self::UInt),
            5 => reader.comparable_float().map(Self::Float),
            6 => {
                let decimal = Decimal::from_prefix(reader.0)?;
                reader.take(decimal.as_bytes().len()).map(|_| Self::Decimal(decimal))
            }
            8 => reader.varint().map(Self::Int),
            9 => reader.uvarint().map(Self::UInt),
            10 => {
                let json = Json::from_prefix(reader.0)?;
                reader.take(json.as_bytes().len()).map(|_| Self::Json(json))
            }
            20 => {
                let vector = Vector::from_prefix(reader.0)?;
                reader.take(vector.as_bytes().len()).map(|_| Self::Vector(vector))
            }
            _ => None,
        };
        datum.ok_or(MALFORMED)
    }

    /// The datum as the value of a column that is stored as `storage`.
    #[inline(always)]
    pub(super) fn into_cell(self, storage: Storage, arena: &mut Vec<u8>) -> Result<Cell, DecodeError> {
        let start = arena.len();
        let unsigned = || match self {
            Self::UInt(number) => Ok(number),
            Self::Int(number) => number.try_into().map_err(|_| WRONG_TYPE),
            _ => Err(WRONG_TYPE),
        };
        let time = || DateTime::from_packed(unsigned()?).ok_or(DecodeError::Malformed("date"));
        Ok(match (storage, self) {
            (_, Self::Null) => Cell::Null,
            // The flag says what the number is. It takes the column's signedness where that keeps it.
            (Storage::Int, Self::Int(number)) => Cell::Int(number),
            (Storage::Int, Self::UInt(number)) => number.try_into().map_or(Cell::UInt(number), Cell::Int),
            (Storage::UInt, Self::UInt(number)) => Cell::UInt(number),
            (Storage::UInt, Self::Int(number)) => number.try_into().map_or(Cell::Int(number), Cell::UInt),
            (Storage::Float, Self::Float(number)) => Cell::Float((number as f32).to_bits()),
            (Storage::Double, Self::Float(number)) => Cell::Double(number.to_bits()),
            (Storage::Decimal { scale: Some(scale) }, Self::Decimal(decimal)) if decimal.scale() > scale => {
                decimal.rescale(scale, arena)?;
                Cell::Decimal(Extent::since(start, arena)?)
            }
            (Storage::Decimal { .. }, Self::Decimal(decimal)) => Cell::store(Value::Decimal(decimal), arena)?,
            (Storage::Text, Self::Bytes(bytes)) => Cell::Text(Extent::append(bytes, arena)?),
            (Storage::Binary, Self::Bytes(bytes)) => Cell::Binary(Extent::append(bytes, arena)?),
            (Storage::Text | Storage::Binary, Self::Comparable(bytes)) => {
                bytes.append_to(arena);
                let extent = Extent::since(start, arena)?;
                if storage == Storage::Text { Cell::Text(extent) } else { Cell::Binary(extent) }
            }
            (Storage::Date, _) => Cell::Date(time()?.date()),
            (Storage::DateTime, _) => Cell::DateTime(time()?),
            (Storage::Timestamp, _) => Cell::Timestamp(time()?),
            (Storage::Time, Self::Int(nanoseconds)) => Cell::Time(Time { nanoseconds }),
            (Storage::Enum, _) => Cell::Enum(unsigned()?),
            (Storage::Set, _) => Cell::Set(unsigned()?),
            (Storage::Bit, _) => Cell::Bit(unsigned()?),
            (Storage::Json, Self::Json(json)) => Cell::store(Value::Json(json), arena)?,
            (Storage::Vector, Self::Vector(vector)) => Cell::store(Value::Vector(vector), arena)?,
            _ => return Err(WRONG_TYPE),
        })
    }
}

/// Reads one datum for each of `columns`, as a common handle holds them. Only zeros may follow.
pub fn decode_datums(columns: &[Column], bytes: &[u8]) -> Result<Vec<OwnedValue>, DecodeError> {
    let mut reader = Reader(bytes);
    let mut values = Vec::new();
    for column in columns {
        let mut arena = Vec::new();
        let cell = Datum::read(&mut reader)
            .and_then(|datum| datum.into_cell(column.storage(), &mut arena))
            .map_err(|error| error.in_column(column.id()))?;
        values.push(OwnedValue::from_cell(cell, arena));
    }
    reader.0.iter().all(|&byte| byte == 0).then_some(values).ok_or(MALFORMED)
}
