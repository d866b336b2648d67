//! Avro's binary encoding of primitive values.

/// Appends a `long` or an `int`, which is also how a union's branch, an enum's symbol and a block's count are written.
pub(crate) fn long(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)).cast_unsigned();
    while zigzag >= 0x80 {
        out.push(zigzag.to_le_bytes()[0] | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag.to_le_bytes()[0]);
}

/// Appends a length or a count.
pub(crate) fn count(out: &mut Vec<u8>, count: usize) {
    long(out, i64::try_from(count).unwrap_or(i64::MAX));
}

/// Appends `bytes`, or the UTF-8 of a `string`.
pub(crate) fn bytes(out: &mut Vec<u8>, value: &[u8]) {
    count(out, value.len());
    out.extend_from_slice(value);
}

/// Appends as `bytes` or a `string` whatever `write` appends.
pub(crate) fn bytes_with<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len();
    let written = write(out);
    let end = out.len();
    count(out, end - start);
    let prefix = out.len() - end;
    out[start..].rotate_right(prefix);
    written
}

/// Appends a `boolean`.
pub(crate) fn boolean(out: &mut Vec<u8>, value: bool) {
    out.push(value.into());
}

/// Appends a `float`.
pub(crate) fn float(out: &mut Vec<u8>, value: f32) {
    out.extend_from_slice(&value.to_le_bytes());
}

/// Appends a `double`.
pub(crate) fn double(out: &mut Vec<u8>, value: f64) {
    out.extend_from_slice(&value.to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longs_are_zigzag_varints() {
        for (value, expected) in
            [(0, "00"), (-1, "01"), (1, "02"), (-64, "7f"), (64, "8001"), (i64::MIN, "ffffffffffffffffff01")]
        {
            let mut out = Vec::new();
            long(&mut out, value);
            assert_eq!(hex::encode(out), expected);
        }
    }

    #[test]
    fn a_length_goes_in_front_of_what_is_written_in_place() {
        for length in [0, 1, 63, 64, 9000] {
            let value: Vec<u8> = (0..=u8::MAX).cycle().take(length).collect();
            let (mut copied, mut in_place) = (vec![7], vec![7]);
            bytes(&mut copied, &value);
            bytes_with(&mut in_place, |out| out.extend_from_slice(&value));
            assert_eq!(in_place, copied);
        }
    }
}
