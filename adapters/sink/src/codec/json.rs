//! JSON strings and numbers, byte for byte as TiCDC's JSON libraries write them.

#[cfg(feature = "kafka")]
use std::{fmt::Display, fmt::LowerExp, io::Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// The libraries differ in what they escape beyond what they must.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Escapes {
    /// Nothing more.
    Least,
    /// `<`, `>`, `&`, U+2028 and U+2029.
    Html,
    /// Those, with the short forms `\b` and `\f`.
    Standard,
}

pub(crate) fn write_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Appends the shortest number that reads back as `number`, with an exponent of at least two digits if it is below
/// 1e-6 or from 1e21 on. What is not finite becomes 0, as TiDB prints it.
#[cfg(feature = "kafka")]
pub(crate) fn write_float<F: Copy + Display + LowerExp + Into<f64>>(number: F, out: &mut Vec<u8>) {
    if !number.into().is_finite() {
        return out.push(b'0');
    }
    // Writing to a vector cannot fail. Near the limits only the digits tell, since they are rounded.
    if (1e-5..1e20).contains(&number.into().abs()) {
        return drop(write!(out, "{number}"));
    }
    let start = out.len();
    let _ = write!(out, "{number:e}");
    let mark = out.iter().rposition(|&byte| byte == b'e').unwrap_or(start);
    let exponent: i32 = str::from_utf8(&out[mark + 1..]).ok().and_then(|text| text.parse().ok()).unwrap_or(0);
    let _ = if (-6..21).contains(&exponent) {
        out.truncate(start);
        write!(out, "{number}")
    } else {
        out.truncate(mark);
        write!(out, "e{exponent:+03}")
    };
}

/// Appends text in quotes, as canal-json has it. Here and below, each byte that is not UTF-8 becomes U+FFFD.
pub(crate) fn write_string(text: &[u8], out: &mut Vec<u8>) {
    write_quoted(text, Escapes::Html, out);
}

/// Appends text in quotes, as the open protocol and debezium have it.
#[cfg(feature = "kafka")]
pub(crate) fn write_lean_string(text: &[u8], out: &mut Vec<u8>) {
    write_quoted(text, Escapes::Least, out);
}

/// Appends text in quotes, as Go's standard library has it.
#[cfg(feature = "kafka")]
pub(crate) fn write_standard_string(text: &[u8], out: &mut Vec<u8>) {
    write_quoted(text, Escapes::Standard, out);
}

#[inline]
fn write_quoted(text: &[u8], escapes: Escapes, out: &mut Vec<u8>) {
    out.push(b'"');
    if is_plain(text) {
        out.extend_from_slice(text);
    } else {
        for chunk in text.utf8_chunks() {
            chunk.valid().chars().for_each(|letter| write_letter(letter, escapes, out));
            chunk.invalid().iter().for_each(|_| out.extend_from_slice(br"\ufffd"));
        }
    }
    out.push(b'"');
}

/// Appends bytes in quotes, in base64.
pub(crate) fn write_base64(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    // Fails only for lack of room.
    let _ = BASE64_STANDARD.encode_slice(bytes, &mut out[start..]);
    out.push(b'"');
}

/// Appends bytes in quotes, each as the code point of its number.
pub(crate) fn write_binary(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    bytes.iter().for_each(|&byte| write_letter(byte.into(), Escapes::Html, out));
    out.push(b'"');
}

/// A block has no branch, so that it is vectorised. The last one overlaps the one before it.
fn is_plain(text: &[u8]) -> bool {
    let is_special = |byte: u8| {
        ((byte as i8) < 0x20) | (byte == b'"') | (byte == b'&') | (byte == b'<') | (byte == b'>') | (byte == b'\\')
    };
    let has_special = |block: &[u8]| block.iter().fold(false, |found, &byte| found | is_special(byte));
    let Some(last) = text.last_chunk::<32>() else { return !has_special(text) };
    !(text.as_chunks::<32>().0.iter().any(|block| has_special(block)) || has_special(last))
}

#[inline]
fn write_letter(letter: char, escapes: Escapes, out: &mut Vec<u8>) {
    match letter {
        '"' | '\\' => out.extend_from_slice(&[b'\\', letter as u8]),
        '\t' => out.extend_from_slice(br"\t"),
        '\n' => out.extend_from_slice(br"\n"),
        '\r' => out.extend_from_slice(br"\r"),
        '\x08' if escapes == Escapes::Standard => out.extend_from_slice(br"\b"),
        '\x0c' if escapes == Escapes::Standard => out.extend_from_slice(br"\f"),
        '\0'..' ' => write_code(letter, out),
        '&' | '<' | '>' | '\u{2028}' | '\u{2029}' if escapes != Escapes::Least => write_code(letter, out),
        ' '..='\x7f' => out.push(letter as u8),
        _ => out.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes()),
    }
}

#[inline]
fn write_code(letter: char, out: &mut Vec<u8>) {
    let digit = |shift: u32| b"0123456789abcdef"[(letter as usize >> shift) & 0xf];
    out.extend_from_slice(&[b'\\', b'u', digit(12), digit(8), digit(4), digit(0)]);
}

#[cfg(test)]
#[cfg(feature = "kafka")]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = b"e".to_vec();
        write(&mut out);
        String::from_utf8(out.split_off(1)).unwrap()
    }

    #[test]
    fn each_library_has_its_escapes() {
        let text = b"<&>\"\\\n\x08\xe2\x80\xa8\xe2\x80";
        assert_eq!(written(|out| write_string(text, out)), r#""\u003c\u0026\u003e\"\\\n\u0008\u2028\ufffd\ufffd""#);
        assert_eq!(
            written(|out| write_standard_string(text, out)),
            r#""\u003c\u0026\u003e\"\\\n\b\u2028\ufffd\ufffd""#
        );
        assert_eq!(written(|out| write_lean_string(text, out)), "\"<&>\\\"\\\\\\n\\u0008\u{2028}\\ufffd\\ufffd\"");
    }

    #[test]
    fn special_byte_is_found_wherever_it_stands() {
        for length in 0..70 {
            assert!(is_plain(&vec![b'a'; length]));
            for (place, special) in (0..length).zip(b"\"&<>\\\x1f\x80".iter().cycle()) {
                let mut text = vec![b'a'; length];
                text[place] = *special;
                assert!(!is_plain(&text), "{place} of {length}");
            }
        }
    }

    #[test]
    fn strings_always_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes: Vec<u8> = (0..random.usize(..6)).map(|_| random.u8(..)).collect();
            let read = |write: fn(&[u8], &mut Vec<u8>)| {
                serde_json::from_str::<String>(&written(|out| write(&bytes, out))).unwrap()
            };
            assert!(read(write_binary).chars().eq(bytes.iter().map(|&byte| char::from(byte))));
            assert_eq!(BASE64_STANDARD.decode(read(write_base64)).unwrap(), bytes);
            for text in [write_string, write_lean_string, write_standard_string].map(read) {
                assert!(str::from_utf8(&bytes).map_or(text.contains('\u{fffd}'), |valid| valid == text));
            }
        }
    }

    #[test]
    fn floats_take_an_exponent_only_when_very_large_or_small() {
        for (number, text) in
            [(0.0, "0"), (1e-6, "0.000001"), (-1.5e-7, "-1.5e-07"), (1e20, "100000000000000000000"), (1e21, "1e+21")]
        {
            assert_eq!(written(|out| write_float(number, out)), text);
            assert_eq!(written(|out| write_float(number as f32, out)), text);
        }
        assert_eq!(written(|out| write_float(f64::NAN, out)), "0");
    }
}
