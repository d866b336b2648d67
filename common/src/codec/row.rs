//! Turns a stored row and its key into one cell for each column of a layout.

use jiff::tz::Offset;

use super::datum::Datum;
use super::key::handle_bytes;
use super::stored::{RowV2, each_datum};
use super::{DecodeError, Reader, RowFormat};
use crate::Ts;
use crate::schema::{Column, Fill, HandleKind, Layout, Slot, Storage};
use crate::value::{Cell, DateTime, Decimal, Json, Vector};

/// Appends the row's cells to `cells` and their bytes to `arena`. After an error the caller cuts both back.
///
/// The value comes before the key, because a key may hold only a prefix or a collation's weights, and then TiDB
/// stores the column in the value too. Ids that the layout lacks belong to columns dropped or not yet public.
pub(crate) fn decode_row(
    layout: &Layout,
    key: &[u8],
    value: &[u8],
    commit_ts: Ts,
    cells: &mut Vec<Cell>,
    arena: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    let handle = handle_bytes(key)?;
    let start = cells.len();
    cells.resize(start + layout.columns().len(), Cell::Missing);
    let row = &mut cells[start..];

    match RowFormat::of(value) {
        RowFormat::V2 => RowV2::new(value)?.each(|id, bytes| {
            if let Some(slot) = layout.slot(id) {
                row[slot.position] = match bytes {
                    Some(bytes) => untagged(slot.storage, bytes, arena)?,
                    None => Cell::Null,
                };
            }
            Ok(())
        })?,
        RowFormat::V1 => each_datum(value, |id, datum| {
            if let Some(slot) = layout.slot(id) {
                row[slot.position] = datum.into_cell(slot.storage, arena)?;
            }
            Ok(())
        })?,
    }
    read_handle(layout, handle, row, arena)?;
    for (cell, column) in row.iter_mut().zip(layout.columns()) {
        if matches!(cell, Cell::Missing) {
            *cell = fill(column, commit_ts, arena).map_err(|error| error.in_column(column.id()))?;
        }
    }
    Ok(())
}

/// Reads a value of format 2, where only the column's type says what the bytes mean.
#[inline(always)]
fn untagged(storage: Storage, bytes: &[u8], arena: &mut Vec<u8>) -> Result<Cell, DecodeError> {
    let datum = match storage {
        Storage::Text | Storage::Binary => Datum::Bytes(bytes),
        Storage::Int | Storage::Time => {
            let unused = u64::BITS - 8 * bytes.len().min(8) as u32;
            Datum::Int((unsigned(bytes)? << unused) as i64 >> unused)
        }
        Storage::UInt
        | Storage::Date
        | Storage::DateTime
        | Storage::Timestamp
        | Storage::Enum
        | Storage::Set
        | Storage::Bit => Datum::UInt(unsigned(bytes)?),
        Storage::Float | Storage::Double => {
            let number = Reader(bytes).comparable_float().filter(|_| bytes.len() == 8);
            Datum::Float(number.ok_or(DecodeError::Malformed("floating-point number"))?)
        }
        Storage::Decimal { .. } => Datum::Decimal(Decimal::new(bytes)?),
        Storage::Json => Datum::Json(Json::new(bytes)?),
        Storage::Vector => Datum::Vector(Vector::new(bytes)?),
        Storage::Unknown => return Err(DecodeError::Malformed("value of an unknown type")),
    };
    datum.into_cell(storage, arena)
}

#[inline]
fn unsigned(bytes: &[u8]) -> Result<u64, DecodeError> {
    match *bytes {
        [a] => Ok(a.into()),
        [a, b] => Ok(u16::from_le_bytes([a, b]).into()),
        [a, b, c, d] => Ok(u32::from_le_bytes([a, b, c, d]).into()),
        _ => bytes.try_into().map(u64::from_le_bytes).map_err(|_| DecodeError::Malformed("integer")),
    }
}

#[inline]
fn read_handle(layout: &Layout, handle: &[u8], row: &mut [Cell], arena: &mut Vec<u8>) -> Result<(), DecodeError> {
    const MISMATCH: DecodeError = DecodeError::Malformed("handle for the table's primary key");
    let is_wanted = |cell: Cell| matches!(cell, Cell::Missing | Cell::Null);
    let mut reader = Reader(handle);
    match (layout.handle_kind(), layout.handle()) {
        (HandleKind::RowId, _) => {}
        (HandleKind::Int, &[Slot { position, storage, .. }]) if handle.len() == 8 => {
            let number = reader.comparable_int().ok_or(MISMATCH)?;
            if is_wanted(row[position]) {
                let is_unsigned = storage == Storage::UInt;
                row[position] = if is_unsigned { Cell::UInt(number as u64) } else { Cell::Int(number) };
            }
        }
        (HandleKind::Common, slots @ [_, ..]) if handle.len() > 8 => {
            for slot in slots {
                let in_column = |error: DecodeError| error.in_column(slot.id);
                match Datum::read(&mut reader).map_err(in_column)? {
                    Datum::Null => return Err(MISMATCH),
                    datum if is_wanted(row[slot.position]) => {
                        row[slot.position] = datum.into_cell(slot.storage, arena).map_err(in_column)?;
                    }
                    _ => {}
                }
            }
        }
        _ => return Err(MISMATCH),
    }
    Ok(())
}

fn fill(column: &Column, commit_ts: Ts, arena: &mut Vec<u8>) -> Result<Cell, DecodeError> {
    const UNREADABLE: DecodeError = DecodeError::Malformed("origin default");
    match column.fill() {
        Fill::Value(value) => Cell::store(value.as_value(), arena),
        Fill::Unreadable => Err(UNREADABLE),
        // The commit time is the nearest thing to what the writer read that is the same on every replay.
        Fill::Clock => {
            let instant = jiff::Timestamp::from_second((commit_ts.physical_ms() / 1000) as i64).ok();
            let now = instant.and_then(|at| DateTime::from_civil(Offset::UTC.to_datetime(at)));
            Datum::UInt(now.ok_or(UNREADABLE)?.packed()).into_cell(column.storage(), arena)
        }
    }
}
