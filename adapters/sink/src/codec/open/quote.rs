//! Binary strings as the inside of a Go string literal.

use std::io::Write;

pub(super) fn escape_as_go(bytes: &[u8], out: &mut Vec<u8>) {
    for chunk in bytes.utf8_chunks() {
        chunk.valid().chars().for_each(|letter| escape_letter(letter, out));
        chunk.invalid().iter().for_each(|&byte| escape_byte(byte, out));
    }
}

fn escape_letter(letter: char, out: &mut Vec<u8>) {
    match letter {
        '"' | '\\' => out.extend_from_slice(&[b'\\', letter as u8]),
        '\x07'..='\r' => out.extend_from_slice(&[b'\\', b"abtnvfr"[letter as usize - 7]]),
        ' '..='~' => out.push(letter as u8),
        '\0'..='\x7f' => escape_byte(letter as u8, out),
        _ if is_printable(letter) => out.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes()),
        // Writing to a vector cannot fail.
        ..='\u{ffff}' => drop(write!(out, "\\u{:04x}", u32::from(letter))),
        _ => drop(write!(out, "\\U{:08x}", u32::from(letter))),
    }
}

fn escape_byte(byte: u8, out: &mut Vec<u8>) {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    out.extend_from_slice(&[b'\\', b'x', digit(byte >> 4), digit(byte & 0xf)]);
}

/// Whether it is a letter, mark, number, punctuation or symbol. Rust escapes all else, and a mark that starts a string.
fn is_printable(letter: char) -> bool {
    let mut text = [b' '; 5];
    letter.encode_utf8(&mut text[1..]);
    str::from_utf8(&text).is_ok_and(|text| text.escape_debug().nth(1) == Some(letter))
}
