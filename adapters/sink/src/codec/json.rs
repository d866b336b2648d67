//! JSON strings and numbers, byte for byte as TiCDC's JSON library writes them.

pub(crate) fn write_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Appends text in quotes. Each byte that is not UTF-8 becomes U+FFFD.
pub(crate) fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    if is_plain(text) {
        out.extend_from_slice(text);
    } else {
        for chunk in text.utf8_chunks() {
            chunk.valid().chars().for_each(|letter| write_letter(letter, out));
            chunk.invalid().iter().for_each(|_| out.extend_from_slice(br"\ufffd"));
        }
    }
    out.push(b'"');
}

/// Appends bytes in quotes, each as the code point of its number.
pub(crate) fn write_binary(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    bytes.iter().for_each(|&byte| write_letter(byte.into(), out));
    out.push(b'"');
}

/// Has no branch and no early exit, so that it is vectorised.
fn is_plain(text: &[u8]) -> bool {
    let is_special = |byte: u8| {
        ((byte as i8) < 0x20) | (byte == b'"') | (byte == b'&') | (byte == b'<') | (byte == b'>') | (byte == b'\\')
    };
    text.iter().fold(0, |found, &byte| found | u8::from(is_special(byte))) == 0
}

#[inline]
fn write_letter(letter: char, out: &mut Vec<u8>) {
    match letter {
        '"' | '\\' => out.extend_from_slice(&[b'\\', letter as u8]),
        '\t' => out.extend_from_slice(br"\t"),
        '\n' => out.extend_from_slice(br"\n"),
        '\r' => out.extend_from_slice(br"\r"),
        '\0'..' ' | '&' | '<' | '>' | '\u{2028}' | '\u{2029}' => {
            let digit = |shift: u32| b"0123456789abcdef"[(letter as usize >> shift) & 0xf];
            out.extend_from_slice(&[b'\\', b'u', digit(12), digit(8), digit(4), digit(0)]);
        }
        ' '..='\x7f' => out.push(letter as u8),
        _ => out.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes()),
    }
}
