//! Row values in both formats, and their checksums.

use super::Datum;

/// How a row's value is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowFormat {
    /// Pairs of column id and value.
    V1,
    /// A directory of column ids and offsets, then the values.
    V2,
}

/// The checksum that ends a row of format 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum<'a> {
    /// Version 0: a [`column_checksum`], and during a column change a second one for the previous schema.
    Columns(u32, Option<u32>),
    /// Version 1: of the value's bytes and this record key.
    WithKey(&'a [u8]),
    /// Version 2: of the value's bytes and this handle.
    WithHandle(&'a [u8]),
}

/// The value of a row that stores `columns`, given by id. Format 1 has no place for a checksum.
pub fn row_value(format: RowFormat, columns: &[(i64, &Datum)], checksum: Option<Checksum<'_>>) -> Vec<u8> {
    match format {
        RowFormat::V1 => format_1(columns),
        RowFormat::V2 => format_2(columns, checksum),
    }
}

fn format_1(columns: &[(i64, &Datum)]) -> Vec<u8> {
    if columns.is_empty() {
        return vec![0];
    }
    let mut out = Vec::new();
    for (id, datum) in columns {
        Datum::Int(*id).write_compact(&mut out);
        datum.write_compact(&mut out);
    }
    out
}

fn format_2(columns: &[(i64, &Datum)], checksum: Option<Checksum<'_>>) -> Vec<u8> {
    let mut columns = columns.to_vec();
    columns.sort_unstable_by_key(|(id, datum)| (**datum == Datum::Null, *id));
    let (mut data, mut ends) = (Vec::new(), Vec::with_capacity(columns.len()));
    for (_, datum) in columns.iter().filter(|(_, datum)| **datum != Datum::Null) {
        datum.write_bare(&mut data);
        ends.push(data.len());
    }
    let large = data.len() > 0xffff || columns.iter().any(|(id, _)| *id > 0xff);
    let (id_width, end_width) = if large { (4, 4) } else { (1, 2) };

    let mut out = Vec::with_capacity(15 + columns.len() * (id_width + end_width) + data.len());
    out.extend([0x80, u8::from(large) | u8::from(checksum.is_some()) << 1]);
    out.extend((ends.len() as u16).to_le_bytes());
    out.extend(((columns.len() - ends.len()) as u16).to_le_bytes());
    columns.iter().for_each(|(id, _)| out.extend(&id.to_le_bytes()[..id_width]));
    ends.iter().for_each(|end| out.extend(&end.to_le_bytes()[..end_width]));
    out.extend(data);
    match checksum {
        None => {}
        Some(Checksum::Columns(first, second)) => {
            out.push(u8::from(second.is_some()) << 3);
            out.extend([first].into_iter().chain(second).flat_map(u32::to_le_bytes));
        }
        Some(Checksum::WithKey(key)) => append_byte_checksum(&mut out, 1, key),
        Some(Checksum::WithHandle(handle)) => append_byte_checksum(&mut out, 2, handle),
    }
    out
}

fn append_byte_checksum(out: &mut Vec<u8>, version: u8, suffix: &[u8]) {
    out.push(version);
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(out);
    hasher.update(suffix);
    out.extend(hasher.finalize().to_le_bytes());
}

/// The checksum of a row's values, handle columns included, that `TIDB_ROW_CHECKSUM()` returns.
pub fn column_checksum(columns: &[(i64, &Datum)]) -> u32 {
    let mut columns = columns.to_vec();
    columns.sort_unstable_by_key(|(id, _)| *id);
    let sized = |out: &mut Vec<u8>, bytes: &[u8]| {
        out.extend((bytes.len() as u32).to_le_bytes());
        out.extend(bytes);
    };
    let mut out = Vec::new();
    for (_, datum) in columns {
        match datum {
            Datum::Null => {}
            Datum::Int(value) => out.extend(value.to_le_bytes()),
            Datum::Uint(value) => out.extend(value.to_le_bytes()),
            Datum::Float(value) if value.is_finite() => out.extend(value.to_le_bytes()),
            Datum::Float(_) => out.extend([0; 8]),
            Datum::Bytes(bytes) => sized(&mut out, bytes),
            Datum::Decimal(value) => sized(&mut out, value.to_string().as_bytes()),
            Datum::Time(value) => sized(&mut out, value.to_string().as_bytes()),
            Datum::Duration(value) => sized(&mut out, value.to_string().as_bytes()),
            Datum::Json(value) => sized(&mut out, value.to_string().as_bytes()),
            Datum::Vector(_) => datum.write_bare(&mut out),
        }
    }
    crc32fast::hash(&out)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encode::Handle;

    #[test]
    fn format_1_is_pairs_or_a_single_zero() {
        let value = row_value(RowFormat::V1, &[(2, &7.into()), (3, &"hi".into())], None);
        assert_eq!(hex::encode(value), "0804080e080602046869");
        assert_eq!(row_value(RowFormat::V1, &[], None), [0]);
    }

    #[test]
    fn format_2_lists_nulls_last_and_ends_in_its_checksum() {
        let handle = Handle::int(1);
        let columns = [(4, &Datum::Null), (3, &"hi".into()), (2, &7.into())];
        let checksum = Checksum::WithHandle(handle.as_bytes());
        let value = row_value(RowFormat::V2, &columns, Some(checksum));
        assert_eq!(hex::encode(value), "8002020001000203040100030007686902d0c71669");
    }

    #[test]
    fn high_column_id_or_long_data_makes_a_large_row() {
        let value = row_value(RowFormat::V2, &[(256, &1.into())], None);
        assert_eq!(hex::encode(value), "800101000000000100000100000001");
        let flags = |length| row_value(RowFormat::V2, &[(1, &Datum::Bytes(vec![0; length]))], None)[1];
        assert_eq!((flags(65535), flags(65536)), (0, 1));
    }

    #[test]
    fn column_checksum_is_tidbs() {
        let columns = [(3, &"a".into()), (1, &1.into()), (2, &10.into())];
        assert_eq!(column_checksum(&columns), 3_813_955_661);
    }
}
