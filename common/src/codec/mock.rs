//! Stored rows for tests.

use crate::value::Value;

/// A row in format 2 that holds these values under these column ids.
pub fn encode_row(columns: &[(i64, Value<'_>)]) -> Vec<u8> {
    let mut columns = columns.to_vec();
    columns.sort_by_key(|(id, value)| (value.is_null(), *id));
    let (mut data, mut ends) = (Vec::new(), Vec::new());
    for (_, value) in columns.iter().filter(|(_, value)| !value.is_null()) {
        data.extend(encode_value(*value));
        ends.push(data.len());
    }
    let is_large = data.len() > 0xffff || columns.iter().any(|(id, _)| *id > 0xff);
    let (id_size, end_size) = if is_large { (4, 4) } else { (1, 2) };
    let mut row = vec![0x80, is_large.into()];
    row.extend(&ends.len().to_le_bytes()[..2]);
    row.extend(&(columns.len() - ends.len()).to_le_bytes()[..2]);
    row.extend(columns.iter().flat_map(|(id, _)| id.to_le_bytes().into_iter().take(id_size)));
    row.extend(ends.iter().flat_map(|end| end.to_le_bytes().into_iter().take(end_size)));
    row.extend(data);
    row
}

/// The same row in format 1.
pub fn encode_row_v1(columns: &[(i64, Value<'_>)]) -> Vec<u8> {
    if columns.is_empty() {
        return vec![0];
    }
    columns.iter().flat_map(|&(id, value)| [encode_datum(Value::Int(id)), encode_datum(value)]).flatten().collect()
}

/// A value as rows of format 1 hold it.
pub fn encode_datum(value: Value<'_>) -> Vec<u8> {
    let unsigned = |flag: u8, mut number: u64| {
        let mut datum = vec![flag];
        while number >= 0x80 {
            datum.push(number as u8 | 0x80);
            number >>= 7;
        }
        datum.push(number as u8);
        datum
    };
    let signed = |flag, number: i64| unsigned(flag, (number << 1 ^ number >> 63) as u64);
    let flagged = |flag: u8| [vec![flag], encode_value(value)].concat();
    match value {
        Value::Null => flagged(0),
        Value::Int(number) => signed(8, number),
        Value::Time(time) => signed(8, time.nanoseconds),
        Value::UInt(n) | Value::Enum(n) | Value::Set(n) | Value::Bit(n) => unsigned(9, n),
        Value::Date(time) | Value::DateTime(time) | Value::Timestamp(time) => unsigned(9, time.packed()),
        Value::Text(bytes) | Value::Binary(bytes) => [&signed(2, bytes.len() as i64), bytes].concat(),
        Value::Float(_) | Value::Double(_) => flagged(5),
        Value::Decimal(_) => flagged(6),
        Value::Json(_) => flagged(10),
        Value::Vector(_) => flagged(20),
    }
}

/// `row` with a version 2 checksum. Give another row's `key` to get one that does not match.
pub fn with_checksum(mut row: Vec<u8>, key: &[u8]) -> Vec<u8> {
    row[1] |= 0x02;
    row.push(2);
    let handle = super::key::handle_bytes(key).expect("a record key");
    row.extend(crc32fast::hash(&[&row, handle].concat()).to_le_bytes());
    row
}

fn encode_value(value: Value<'_>) -> Vec<u8> {
    let shortest = |bytes: [u8; 8], bits: u32| bytes[..bits.div_ceil(8).next_power_of_two() as usize].to_vec();
    let unsigned = |number: u64| shortest(number.to_le_bytes(), 64 - number.leading_zeros());
    let signed = |n: i64| shortest(n.to_le_bytes(), 65 - (n ^ n >> 63).leading_zeros());
    let float = |n: f64| (if n >= 0.0 { n.to_bits() | 1 << 63 } else { !n.to_bits() }).to_be_bytes();
    match value {
        Value::Null => Vec::new(),
        Value::Int(number) => signed(number),
        Value::Time(time) => signed(time.nanoseconds),
        Value::UInt(n) | Value::Enum(n) | Value::Set(n) | Value::Bit(n) => unsigned(n),
        Value::Date(time) | Value::DateTime(time) | Value::Timestamp(time) => unsigned(time.packed()),
        Value::Float(number) => float(number.into()).into(),
        Value::Double(number) => float(number).into(),
        Value::Text(bytes) | Value::Binary(bytes) => bytes.into(),
        Value::Decimal(decimal) => decimal.as_bytes().into(),
        Value::Json(json) => json.as_bytes().into(),
        Value::Vector(vector) => vector.as_bytes().into(),
    }
}
