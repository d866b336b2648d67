//! Row checksums, which TiDB appends to rows of format 2 when `tidb_enable_row_level_checksum` is on.
//!
//! All are CRC-32. Version 0 covers the columns' values, version 1 the stored bytes and the key, and version 2 the
//! stored bytes and the handle.

use std::cell::RefCell;

use crc32fast::Hasher;
use jiff::tz::TimeZone;

use super::key::{handle_bytes, without_keyspace};
use super::stored::RowV2;
use super::{DecodeError, Reader, RowFormat, decode_row};
use crate::Ts;
use crate::rows::Row;
use crate::schema::Layout;
use crate::value::{Cell, Doubles, Value};

const MALFORMED: DecodeError = DecodeError::Malformed("row checksum");
const VERSION_BITS: u8 = 0x07;
const HAS_SECOND: u8 = 0x08;
/// The most that a scratch buffer keeps between rows.
const SCRATCH_BYTES: usize = 64 << 10;

thread_local! {
    static TEXT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static DECODED: RefCell<(Vec<Cell>, Vec<u8>)> = const { RefCell::new((Vec::new(), Vec::new())) };
}

/// What a row's checksum says about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChecksumStatus {
    /// It was written without one.
    Absent,
    /// It is as it was written.
    Valid {
        /// 0, 1 or 2.
        version: u8,
    },
    /// It differs. Version 0 also differs for a sound row that was written before a column was added or dropped,
    /// which an old value may be.
    Mismatch {
        /// 0, 1 or 2.
        version: u8,
    },
}

/// Checks the checksum that is stored in a row's `value`. `key` is its raw record key.
pub fn verify_checksum(layout: &Layout, key: &[u8], value: &[u8]) -> Result<ChecksumStatus, DecodeError> {
    let trailer = match RowFormat::of(value) {
        RowFormat::V1 => None,
        RowFormat::V2 => RowV2::new(value)?.trailer,
    };
    let Some(mut reader) = trailer.map(Reader) else { return Ok(ChecksumStatus::Absent) };
    let header = reader.byte().ok_or(MALFORMED)?;
    let covered = &value[..value.len() - reader.0.len()];
    let first = reader.u32_le().ok_or(MALFORMED)?;
    // During a column change, the second is the checksum under the other schema.
    let second = if header & HAS_SECOND == 0 { first } else { reader.u32_le().ok_or(MALFORMED)? };
    let with_key = |key: &[u8]| {
        let mut hasher = Hasher::new();
        hasher.update(covered);
        hasher.update(key);
        hasher.finalize()
    };
    let version = header & VERSION_BITS;
    let is_valid = match version {
        0 => columns_match(layout, key, value, [first, second])?,
        1 => with_key(without_keyspace(key)) == first,
        2 => with_key(handle_bytes(key)?) == first,
        _ => return Err(DecodeError::ChecksumVersion(version)),
    };
    Ok(if is_valid { ChecksumStatus::Valid { version } } else { ChecksumStatus::Mismatch { version } })
}

fn columns_match(layout: &Layout, key: &[u8], value: &[u8], stored: [u32; 2]) -> Result<bool, DecodeError> {
    DECODED.with_borrow_mut(|(cells, arena)| {
        let matched = decode_row(layout, key, value, Ts::ZERO, cells, arena).map(|()| {
            let row = Row::new(layout, cells, arena);
            // The checksum covers a document's text, and a row does not say which release printed it.
            let mut styles = [Doubles::Legacy, Doubles::Current].into_iter();
            styles.any(|doubles| stored.contains(&checksum_with(row, doubles)))
        });
        cells.clear();
        arena.clear();
        arena.shrink_to(SCRATCH_BYTES);
        matched
    })
}

/// The version 0 checksum of a decoded row: what `TIDB_ROW_CHECKSUM()` gave, and what consumers can recompute.
pub fn column_checksum(row: Row<'_>) -> u32 {
    checksum_with(row, Doubles::Current)
}

fn checksum_with(row: Row<'_>, doubles: Doubles) -> u32 {
    let layout = row.layout();
    let mut hasher = Hasher::new();
    let counted = |hasher: &mut Hasher, bytes: &[u8]| {
        hasher.update(&(bytes.len() as u32).to_le_bytes());
        hasher.update(bytes);
    };
    let float = |number: f64| if number.is_finite() { number } else { 0.0 }.to_le_bytes();
    for slot in layout.slots() {
        match row.get(slot.position) {
            Value::Null => {}
            Value::Int(number) => hasher.update(&number.to_le_bytes()),
            Value::UInt(number) | Value::Enum(number) | Value::Set(number) | Value::Bit(number) => {
                hasher.update(&number.to_le_bytes());
            }
            Value::Float(number) => hasher.update(&float(number.into())),
            Value::Double(number) => hasher.update(&float(number)),
            Value::Text(bytes) | Value::Binary(bytes) => counted(&mut hasher, bytes),
            Value::Vector(vector) => hasher.update(vector.as_bytes()),
            printed => TEXT.with_borrow_mut(|text| {
                match printed {
                    Value::Json(json) => json.write_with(doubles, text),
                    _ => printed.write_text(&layout.columns()[slot.position], &TimeZone::UTC, text),
                }
                counted(&mut hasher, text);
                text.clear();
                text.shrink_to(SCRATCH_BYTES);
            }),
        }
    }
    hasher.finalize()
}
