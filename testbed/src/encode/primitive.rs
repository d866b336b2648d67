//! The number and byte-string encodings that everything else is built from. Each appends to `out`.

const SIGN: u64 = 1 << 63;

/// Eight bytes that sort like the signed number.
pub fn comparable_int(out: &mut Vec<u8>, value: i64) {
    comparable_uint(out, value.cast_unsigned() ^ SIGN);
}

/// Eight bytes that sort like the unsigned number.
pub fn comparable_uint(out: &mut Vec<u8>, value: u64) {
    out.extend(value.to_be_bytes());
}

/// Eight bytes that sort like the floating-point number. Both zeros are written alike.
pub fn comparable_float(out: &mut Vec<u8>, value: f64) {
    let bits = value.to_bits();
    comparable_uint(out, if value >= 0.0 { bits | SIGN } else { !bits });
}

/// Zero-padded groups of eight bytes, each followed by 255 less its padding. The last group is never full.
pub fn comparable_bytes(out: &mut Vec<u8>, value: &[u8]) {
    let (groups, rest) = value.as_chunks::<8>();
    for group in groups {
        out.extend(group);
        out.push(0xff);
    }
    let padding = 8 - rest.len();
    out.extend(rest);
    out.extend(std::iter::repeat_n(0, padding));
    out.push(0xff - padding as u8);
}

/// The length as a signed varint, then the bytes.
pub fn compact_bytes(out: &mut Vec<u8>, value: &[u8]) {
    varint(out, value.len() as i64);
    out.extend(value);
}

/// LEB128.
pub fn uvarint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Zigzag, then LEB128.
pub fn varint(out: &mut Vec<u8>, value: i64) {
    uvarint(out, ((value << 1) ^ (value >> 63)).cast_unsigned());
}
