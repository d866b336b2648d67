//! Quoting of names and strings, for sessions in which a backslash escapes.

pub(super) use tiderace_common::sql::quote_identifier as identifier;

/// Like [`identifier`], without allocating.
pub(super) fn write_identifier(out: &mut Vec<u8>, name: &str) {
    out.push(b'`');
    for byte in name.bytes() {
        if byte == b'`' {
            out.push(byte);
        }
        out.push(byte);
    }
    out.push(b'`');
}

pub(super) fn string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// Appends `bytes` in quotes, at most twice their length.
pub(super) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'\'');
    let start = out.len();
    out.extend_from_slice(bytes);
    escape_from(out, start);
    out.push(b'\'');
}

/// Escapes the bytes of `out` from `start` on, in place.
pub(super) fn escape_from(out: &mut Vec<u8>, start: usize) {
    // Without an early exit the scan is vectorised, and few values need escapes.
    if out[start..].iter().fold(0, |found, &byte| found | u8::from(is_special(byte))) == 0 {
        return;
    }
    let mut unread = out.len();
    let mut extra = out[start..].iter().filter(|&&byte| is_special(byte)).count();
    out.resize(unread + extra, 0);
    while extra > 0 {
        unread -= 1;
        let byte = out[unread];
        out[unread + extra] = byte;
        if is_special(byte) {
            extra -= 1;
            out[unread + extra] = byte;
        }
    }
}

/// Each of these is escaped by doubling it.
fn is_special(byte: u8) -> bool {
    (byte == b'\'') | (byte == b'\\')
}
