//! DECIMAL values.

use std::fmt;
use std::str::FromStr;

use super::InvalidValue;

/// Bytes taken by a group of 0 to 9 digits.
const GROUP_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// A decimal number together with the precision and scale that it is stored under.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal {
    negative: bool,
    /// As many ASCII digits as the precision.
    digits: String,
    scale: u8,
}

impl Decimal {
    /// Reads `text` as a DECIMAL(`precision`, `scale`). Digits that do not fit are an error.
    pub fn new(text: &str, precision: u8, scale: u8) -> Result<Self, InvalidValue> {
        let invalid = || InvalidValue::new("decimal of that precision and scale", text);
        let (negative, whole, fraction) = split(text).ok_or_else(invalid)?;
        let fraction = fraction.trim_end_matches('0');
        let whole_width = usize::from(precision.checked_sub(scale).ok_or_else(invalid)?);
        let fraction_width = usize::from(scale);
        if precision == 0 || whole.len() > whole_width || fraction.len() > fraction_width {
            return Err(invalid());
        }
        Ok(Self {
            negative: negative && !(whole.is_empty() && fraction.is_empty()),
            digits: format!("{whole:0>whole_width$}{fraction:0<fraction_width$}"),
            scale,
        })
    }

    /// Appends the precision, the scale and the body.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.digits.len() as u8, self.scale]);
        self.write_body(out);
    }

    /// Appends the digits alone, in a form that sorts like the number.
    pub fn write_body(&self, out: &mut Vec<u8>) {
        let start = out.len();
        let (whole, fraction) = self.parts();
        for group in whole.as_bytes().rchunks(9).rev().chain(fraction.as_bytes().chunks(9)) {
            let number = group.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
            let number = if self.negative { !number } else { number };
            out.extend(&number.to_be_bytes()[4 - GROUP_BYTES[group.len()]..]);
        }
        out[start] ^= 0x80;
    }

    fn parts(&self) -> (&str, &str) {
        self.digits.split_at(self.digits.len() - usize::from(self.scale))
    }
}

/// The sign, the whole part without leading zeros, and the fraction.
fn split(text: &str) -> Option<(bool, &str, &str)> {
    let magnitude = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
    let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
    (digits.peek().is_some() && digits.all(|digit| digit.is_ascii_digit()))
        .then(|| (text.starts_with('-'), whole.trim_start_matches('0'), fraction))
}

/// Takes the precision and scale from the digits given, as TiDB does for a value that belongs to no column.
impl FromStr for Decimal {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let invalid = || InvalidValue::new("decimal", text);
        let (_, whole, fraction) = split(text).ok_or_else(invalid)?;
        let precision = u8::try_from(whole.len() + fraction.len()).map_err(|_| invalid())?;
        Self::new(text, precision.max(1), fraction.len() as u8)
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (whole, fraction) = self.parts();
        let sign = if self.negative { "-" } else { "" };
        let point = if fraction.is_empty() { "" } else { "." };
        write!(f, "{sign}{:0>1}{point}{fraction}", whole.trim_start_matches('0'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(text: &str, precision: u8, scale: u8) -> String {
        let mut out = Vec::new();
        Decimal::new(text, precision, scale).unwrap().write(&mut out);
        hex::encode(out)
    }

    #[test]
    fn short_groups_sit_at_the_outer_ends() {
        assert_eq!(bytes("1234567890.1234", 14, 4), "0e04810dfb38d204d2");
        assert_eq!(bytes("-1234567890.1234", 14, 4), "0e047ef204c72dfb2d");
    }

    #[test]
    fn zero_has_no_sign() {
        assert_eq!(bytes("-0.00", 4, 2), "04028000");
        assert_eq!(Decimal::new("-0", 2, 2).unwrap().to_string(), "0.00");
    }

    #[test]
    fn digits_that_do_not_fit_are_refused() {
        for text in ["100", "1.234", "", ".", "1e3", "--1"] {
            assert!(Decimal::new(text, 4, 2).is_err(), "{text}");
        }
    }
}
