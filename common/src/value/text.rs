//! Numbers as text.

use std::fmt::{self, Display, LowerExp};
use std::io::Write;
use std::ops::Range;

pub(super) fn formatted(text: fmt::Arguments<'_>, out: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    let _ = out.write_fmt(text);
}

pub(super) fn integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The last `N` decimal digits of `number`.
pub(super) fn digits<const N: usize>(mut number: u32) -> [u8; N] {
    let mut digits = [b'0'; N];
    for digit in digits.iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    digits
}

/// The shortest text that reads back as `number`, with an exponent if its magnitude is outside `plain`.
/// SQL has no NaN and no infinity, and TiDB prints them as 0.
pub(super) fn float<F>(number: F, plain: Range<F>, out: &mut Vec<u8>)
where
    F: Copy + Display + LowerExp + Into<f64>,
{
    let magnitude = number.into().abs();
    if !magnitude.is_finite() {
        out.push(b'0');
    } else if magnitude == 0.0 || (plain.start.into()..plain.end.into()).contains(&magnitude) {
        formatted(format_args!("{number}"), out);
    } else {
        formatted(format_args!("{number:e}"), out);
    }
}

/// Shows a value by its text form.
pub(super) fn debug(f: &mut fmt::Formatter<'_>, write: impl FnOnce(&mut Vec<u8>)) -> fmt::Result {
    let mut text = Vec::new();
    write(&mut text);
    f.write_str(&String::from_utf8_lossy(&text))
}
