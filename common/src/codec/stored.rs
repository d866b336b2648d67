//! The framing of the two row formats: which columns a stored row holds, and where.

use super::datum::Datum;
use super::{DecodeError, Reader};

const MALFORMED: DecodeError = DecodeError::Malformed("row");
const VERSION_2: u8 = 0x80;
const LARGE: u8 = 0x01;
const HAS_CHECKSUM: u8 = 0x02;

/// How a row is stored. One table can hold both formats, and so can the two images of one change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowFormat {
    /// Pairs of datums: a column's id, then its value.
    V1,
    /// A table of ids and offsets, then values that do not name their types.
    V2,
}

impl RowFormat {
    /// The format of a row's value.
    #[inline]
    pub fn of(value: &[u8]) -> Self {
        if value.first() == Some(&VERSION_2) { Self::V2 } else { Self::V1 }
    }
}

/// Visits the columns of a row in format 1.
pub(super) fn each_datum<'a>(
    value: &'a [u8],
    mut visit: impl FnMut(i64, Datum<'a>) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    // TiKV cannot store an empty value, so a row without columns is one NULL.
    if value == [0] {
        return Ok(());
    }
    let mut reader = Reader(value);
    loop {
        let Ok(Datum::Int(id)) = Datum::read(&mut reader) else { return Err(MALFORMED) };
        let visited = Datum::read(&mut reader).and_then(|datum| visit(id, datum));
        visited.map_err(|error| error.in_column(id))?;
        if reader.0.is_empty() {
            return Ok(());
        }
    }
}

/// The parts of a row in format 2.
pub(super) struct RowV2<'a> {
    is_large: bool,
    ids: &'a [u8],
    null_ids: &'a [u8],
    ends: &'a [u8],
    data: &'a [u8],
    /// The checksum's header byte and all that follows it.
    pub(super) trailer: Option<&'a [u8]>,
}

#[inline]
fn little_endian<const N: usize>(bytes: &[u8; N]) -> u32 {
    let mut word = [0; 4];
    word[..N].copy_from_slice(bytes);
    u32::from_le_bytes(word)
}

impl<'a> RowV2<'a> {
    #[inline]
    pub(super) fn new(value: &'a [u8]) -> Result<Self, DecodeError> {
        Self::read(Reader(value)).ok_or(MALFORMED)
    }

    #[inline]
    fn read(mut reader: Reader<'a>) -> Option<Self> {
        let [_, flags, values_low, values_high, nulls_low, nulls_high] = reader.array()?;
        let values = usize::from(u16::from_le_bytes([values_low, values_high]));
        let nulls = usize::from(u16::from_le_bytes([nulls_low, nulls_high]));
        let is_large = flags & LARGE != 0;
        let (id_size, end_size) = if is_large { (4, 4) } else { (1, 2) };
        let ids = reader.take(values * id_size)?;
        let null_ids = reader.take(nulls * id_size)?;
        let ends = reader.take(values * end_size)?;
        let size = if is_large {
            ends.last_chunk::<4>().map(little_endian)
        } else {
            ends.last_chunk::<2>().map(little_endian)
        };
        let data = reader.take(size.unwrap_or(0) as usize)?;
        let trailer = (flags & HAS_CHECKSUM != 0).then_some(reader.0);
        (trailer.is_some() || reader.0.is_empty()).then_some(Self { is_large, ids, null_ids, ends, data, trailer })
    }

    /// Visits the columns, with `None` for a NULL.
    #[inline]
    pub(super) fn each(
        &self,
        visit: impl FnMut(i64, Option<&'a [u8]>) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        if self.is_large { self.each_sized::<4, 4>(visit) } else { self.each_sized::<1, 2>(visit) }
    }

    #[inline]
    fn each_sized<const ID: usize, const END: usize>(
        &self,
        mut visit: impl FnMut(i64, Option<&'a [u8]>) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        let mut start = 0;
        for (id, end) in self.ids.as_chunks::<ID>().0.iter().zip(self.ends.as_chunks::<END>().0) {
            let (id, end) = (little_endian(id).into(), little_endian(end) as usize);
            let bytes = self.data.get(start..end).ok_or(MALFORMED)?;
            visit(id, Some(bytes)).map_err(|error| error.in_column(id))?;
            start = end;
        }
        let null_ids = self.null_ids.as_chunks::<ID>().0;
        null_ids.iter().try_for_each(|id| visit(little_endian(id).into(), None))
    }
}

/// The ids of the columns that a row's value holds, NULLs included.
pub fn stored_column_ids(value: &[u8]) -> Result<Vec<i64>, DecodeError> {
    let mut ids = Vec::new();
    let mut note = |id| {
        ids.push(id);
        Ok(())
    };
    match RowFormat::of(value) {
        RowFormat::V1 => each_datum(value, |id, _| note(id))?,
        RowFormat::V2 => RowV2::new(value)?.each(|id, _| note(id))?,
    }
    Ok(ids)
}

/// The bytes of one string column of a row, read without the table's schema. `None` if it is NULL or not stored.
pub fn stored_bytes(value: &[u8], column_id: i64) -> Result<Option<&[u8]>, DecodeError> {
    let mut found = None;
    match RowFormat::of(value) {
        RowFormat::V1 => each_datum(value, |id, datum| {
            match datum {
                Datum::Bytes(bytes) if id == column_id => found = Some(bytes),
                Datum::Null => {}
                _ if id == column_id => return Err(DecodeError::Malformed("string")),
                _ => {}
            }
            Ok(())
        })?,
        RowFormat::V2 => RowV2::new(value)?.each(|id, bytes| {
            if id == column_id {
                found = bytes;
            }
            Ok(())
        })?,
    }
    Ok(found)
}
