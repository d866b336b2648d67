//! TiDB's binary DECIMAL: precision, scale, then the digits in big-endian groups of nine.

use std::fmt;

use super::text;
use crate::codec::DecodeError;

const GROUP: usize = 9;
/// The bytes that a group of so many digits takes.
const GROUP_BYTES: [usize; GROUP + 1] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
const MALFORMED: DecodeError = DecodeError::Malformed("decimal");

/// A valid DECIMAL in its stored form. Two are equal if they also have the same precision and scale.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Decimal<'a>(pub(super) &'a [u8]);

/// The number of digits in each group. The short ones lie farthest from the point.
fn group_widths(whole: usize, fraction: usize) -> impl Iterator<Item = usize> {
    let full = std::iter::repeat_n(GROUP, whole / GROUP + fraction / GROUP);
    [whole % GROUP].into_iter().chain(full).chain([fraction % GROUP]).filter(|&width| width > 0)
}

impl<'a> Decimal<'a> {
    /// The most digits that TiDB's decimal type can hold. A column has at most 65.
    pub const MAX_PRECISION: usize = 81;

    /// Checks that `bytes` are exactly one decimal.
    pub fn new(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        Self::from_prefix(bytes).and_then(|it| (it.0.len() == bytes.len()).then_some(it).ok_or(MALFORMED))
    }

    /// The decimal at the start of `bytes`.
    pub(crate) fn from_prefix(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let &[precision, scale, ..] = bytes else { return Err(MALFORMED) };
        let (precision, scale) = (usize::from(precision), usize::from(scale));
        if precision == 0 || precision > Self::MAX_PRECISION || scale > precision {
            return Err(MALFORMED);
        }
        let size: usize = group_widths(precision - scale, scale).map(|n| GROUP_BYTES[n]).sum();
        let decimal = Self(bytes.get(..2 + size).ok_or(MALFORMED)?);
        let fits = decimal.groups().all(|(width, group)| group < 10_u32.pow(width as u32));
        fits.then_some(decimal).ok_or(MALFORMED)
    }

    /// The stored bytes.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// How many digits were stored.
    pub fn precision(self) -> u8 {
        self.0[0]
    }

    /// How many of them follow the point.
    pub fn scale(self) -> u8 {
        self.0[1]
    }

    fn has_minus(self) -> bool {
        self.0[2] & 0x80 == 0
    }

    /// The width and the value of each group.
    fn groups(self) -> impl Iterator<Item = (usize, u32)> {
        let invert = if self.has_minus() { 0xff } else { 0 };
        let mut sign_bit = 0x80;
        let mut bytes = self.0[2..].iter().map(move |b| b ^ invert ^ std::mem::take(&mut sign_bit));
        let (precision, scale) = (usize::from(self.precision()), usize::from(self.scale()));
        group_widths(precision - scale, scale).map(move |width| {
            let group = bytes.by_ref().take(GROUP_BYTES[width]);
            (width, group.fold(0, |value, byte| value << 8 | u32::from(byte)))
        })
    }

    /// Calls `with` on the ASCII digits before the point, without leading zeros, and on those after it.
    fn with_digits<T>(self, with: impl FnOnce(&[u8], &[u8]) -> T) -> T {
        let mut digits = [0; Decimal::MAX_PRECISION];
        let mut length = 0;
        for (width, group) in self.groups() {
            let group = text::digits::<GROUP>(group);
            digits[length..length + width].copy_from_slice(&group[GROUP - width..]);
            length += width;
        }
        let (whole, fraction) = digits[..length].split_at(length - usize::from(self.scale()));
        with(without_leading_zeros(whole), fraction)
    }

    /// Appends the number with all of its stored fraction digits.
    pub fn write_text(self, out: &mut Vec<u8>) {
        self.with_digits(|whole, fraction| {
            if self.has_minus() && whole.iter().chain(fraction).any(|&digit| digit != b'0') {
                out.push(b'-');
            }
            out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
            if !fraction.is_empty() {
                out.push(b'.');
                out.extend_from_slice(fraction);
            }
        });
    }

    /// Appends the number times ten to the `scale`, as the fewest big-endian bytes of two's complement.
    /// It is exact at a scale from the stored one to MySQL's limit of 30.
    pub fn write_unscaled(self, scale: u8, out: &mut Vec<u8>) {
        // Least significant first. 111 digits and a sign take 370 bits.
        let mut limbs = [0_u64; 6];
        let mut multiply_add = |factor: u64, addend: u64, invert: u64| {
            limbs.iter_mut().fold(u128::from(addend), |carry, limb| {
                let sum = u128::from(*limb ^ invert) * u128::from(factor) + carry;
                *limb = sum as u64;
                sum >> 64
            });
        };
        self.with_digits(|whole, fraction| {
            let fraction = fraction.iter().chain(std::iter::repeat(&b'0')).take(scale.into());
            let mut digits = whole.iter().chain(fraction).peekable();
            while digits.peek().is_some() {
                let append = |(factor, number), digit: &u8| (factor * 10, number * 10 + u64::from(digit - b'0'));
                let (factor, number) = digits.by_ref().take(2 * GROUP).fold((1, 0), append);
                multiply_add(factor, number, 0);
            }
        });
        if self.has_minus() {
            multiply_add(1, 1, u64::MAX);
        }
        limbs.reverse();
        let bytes = limbs.map(u64::to_be_bytes);
        let bytes = bytes.as_flattened();
        let sign_only = bytes.windows(2).take_while(|pair| matches!(pair, [0, 0..=0x7f] | [0xff, 0x80..=0xff])).count();
        out.extend_from_slice(&bytes[sign_only..]);
    }

    /// Appends the stored form of this number at another scale.
    pub(crate) fn rescale(self, scale: u8, out: &mut Vec<u8>) -> Result<(), DecodeError> {
        self.with_digits(|whole, fraction| encode(self.has_minus(), whole, fraction, scale, out))
    }

    /// Appends the stored form of a number such as `-12.50`, at `scale` or else with the digits that it has.
    pub(super) fn parse(text: &str, scale: Option<u8>, out: &mut Vec<u8>) -> Option<()> {
        let magnitude = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
        let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
        digits.peek()?;
        digits.all(|digit| digit.is_ascii_digit()).then_some(())?;
        let scale = scale.or(fraction.len().try_into().ok())?;
        encode(text.starts_with('-'), whole.as_bytes(), fraction.as_bytes(), scale, out).ok()
    }
}

fn without_leading_zeros(digits: &[u8]) -> &[u8] {
    &digits[digits.iter().take_while(|&&digit| digit == b'0').count()..]
}

/// Rounds half away from zero.
fn encode(minus: bool, whole: &[u8], fraction: &[u8], scale: u8, out: &mut Vec<u8>) -> Result<(), DecodeError> {
    let (whole, scale) = (without_leading_zeros(whole), usize::from(scale));
    // The first place is for a carry.
    let mut buffer = [b'0'; Decimal::MAX_PRECISION];
    let digits = buffer.get_mut(..1 + whole.len() + scale).ok_or(MALFORMED)?;
    for (place, digit) in digits[1..].iter_mut().zip(whole.iter().chain(fraction)) {
        *place = *digit;
    }
    if fraction.get(scale).is_some_and(|&next| next >= b'5') {
        for digit in digits.iter_mut().rev() {
            *digit = if *digit == b'9' { b'0' } else { *digit + 1 };
            if *digit != b'0' {
                break;
            }
        }
    }
    let digits = match &*digits {
        [b'0', rest @ ..] if !rest.is_empty() => rest,
        all => all,
    };
    let invert = if minus && digits.iter().any(|&digit| digit != b'0') { u32::MAX } else { 0 };
    out.extend([digits.len() as u8, scale as u8]);
    let first = out.len();
    let mut rest = digits.iter();
    for width in group_widths(digits.len() - scale, scale) {
        let group = rest.by_ref().take(width).fold(0, |n, digit| n * 10 + u32::from(digit - b'0'));
        out.extend_from_slice(&(group ^ invert).to_be_bytes()[4 - GROUP_BYTES[width]..]);
    }
    out[first] ^= 0x80;
    Ok(())
}

impl fmt::Debug for Decimal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::debug(f, |out| self.write_text(out))
    }
}
