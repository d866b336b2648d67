//! Exact decimal numbers.

use std::cmp::Ordering;
use std::fmt;

use num_bigint::{BigInt, Sign};

use super::datum::NumberText;

/// MySQL's limits for a DECIMAL.
pub(super) const MAX_DIGITS: u32 = 65;
pub(super) const MAX_SCALE: u32 = 30;
/// The digits that an intermediate result may have, on either side of the point.
const WORKING_DIGITS: u32 = 81;

/// `units / 10^scale`. Equal numbers are equal whatever their scales.
#[derive(Clone, Debug, Default)]
pub(super) struct Decimal {
    units: BigInt,
    scale: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rounding {
    HalfAway,
    TowardZero,
    Down,
    Up,
}

fn power(exponent: u32) -> BigInt {
    BigInt::from(10).pow(exponent)
}

impl Decimal {
    pub(super) fn new(units: i128, scale: u32) -> Self {
        Self { units: units.into(), scale }
    }

    /// The number at the start of `text`, or 0. One that is too large becomes the largest there is.
    pub(super) fn parse(text: &[u8]) -> Self {
        let number = NumberText::at_start(text);
        let digits = || number.whole.iter().chain(number.fraction).map(|digit| digit - b'0');
        let zeros = digits().take_while(|digit| *digit == 0).count();
        let length = (number.whole.len() + number.fraction.len() - zeros) as i64;
        let point = number.whole.len() as i64 - zeros as i64 + i64::from(number.exponent);
        let sign = if number.is_negative { Sign::Minus } else { Sign::Plus };
        if length > 0 && point > WORKING_DIGITS.into() {
            return Self::largest(MAX_DIGITS, 0, sign);
        }
        let scale = (length - point).clamp(0, WORKING_DIGITS.into());
        let kept = if length == 0 { 0 } else { (point + scale).max(0) as usize };
        let digits: Vec<_> = digits().skip(zeros).chain(std::iter::repeat(0)).take(kept).collect();
        Self { units: BigInt::from_radix_be(sign, &digits, 10).unwrap_or_default(), scale: scale as u32 }
    }

    fn largest(precision: u32, scale: u32, sign: Sign) -> Self {
        let units: BigInt = power(precision) - 1;
        Self { units: if sign == Sign::Minus { -units } else { units }, scale }
    }

    /// The nearest value of a `DECIMAL(precision, scale)`.
    pub(super) fn clamped(&self, precision: u32, scale: u32) -> Self {
        let rounded = self.rounded(scale.into(), Rounding::HalfAway);
        let largest = Self::largest(precision, scale, self.units.sign());
        if rounded.units.magnitude() > largest.units.magnitude() { largest } else { rounded }
    }

    /// With exactly `places` digits after the point. A negative number of them zeroes digits before it.
    pub(super) fn rounded(&self, places: i64, rounding: Rounding) -> Self {
        let places = places.clamp(-i64::from(WORKING_DIGITS) - 1, WORKING_DIGITS.into());
        let scale = places.max(0) as u32;
        let units = match u32::try_from(i64::from(self.scale) - places) {
            Ok(dropped) => divide(&self.units, &power(dropped), rounding) * power((-places).max(0) as u32),
            Err(_) => self.units_at(scale),
        };
        Self { units, scale }
    }

    fn units_at(&self, scale: u32) -> BigInt {
        &self.units * power(scale - self.scale)
    }

    fn aligned(&self, other: &Self) -> (BigInt, BigInt, u32) {
        let scale = self.scale.max(other.scale);
        (self.units_at(scale), other.units_at(scale), scale)
    }

    /// `None` if the whole part has too many digits.
    fn checked(self) -> Option<Self> {
        let it =
            if self.scale > WORKING_DIGITS { self.rounded(WORKING_DIGITS.into(), Rounding::TowardZero) } else { self };
        (it.units.bits() < 128 || it.units.magnitude() < power(MAX_DIGITS + it.scale).magnitude()).then_some(it)
    }

    pub(super) fn add(&self, other: &Self) -> Option<Self> {
        let (left, right, scale) = self.aligned(other);
        Self { units: left + right, scale }.checked()
    }

    pub(super) fn multiply(&self, other: &Self) -> Option<Self> {
        Self { units: &self.units * &other.units, scale: self.scale + other.scale }.checked()
    }

    /// `other` is not zero.
    pub(super) fn divide(&self, other: &Self, scale: u32, rounding: Rounding) -> Option<Self> {
        let (left, right, _) = self.aligned(other);
        Self { units: divide(&(left * power(scale)), &right, rounding), scale }.checked()
    }

    /// `other` is not zero.
    pub(super) fn remainder(&self, other: &Self) -> Self {
        let (left, right, scale) = self.aligned(other);
        Self { units: left % right, scale }
    }

    pub(super) fn negated(self) -> Self {
        Self { units: -self.units, ..self }
    }

    /// How it compares with zero.
    pub(super) fn sign(&self) -> Ordering {
        self.units.sign().cmp(&Sign::NoSign)
    }

    /// Saturates.
    pub(super) fn to_int(&self, rounding: Rounding) -> i128 {
        let limit = if self.sign().is_lt() { -i128::MAX } else { i128::MAX };
        i128::try_from(self.rounded(0, rounding).units).unwrap_or(limit)
    }

    pub(super) fn to_double(&self) -> f64 {
        format!("{}e-{}", self.units, self.scale).parse().unwrap_or_default()
    }

    pub(super) fn compare(&self, other: &Self) -> Ordering {
        let (left, right, _) = self.aligned(other);
        left.cmp(&right)
    }
}

fn divide(dividend: &BigInt, divisor: &BigInt, rounding: Rounding) -> BigInt {
    let (quotient, rest) = (dividend / divisor, dividend % divisor);
    let sign = rest.sign() * divisor.sign();
    let steps_away = match rounding {
        Rounding::HalfAway => rest.magnitude() * 2_u8 >= *divisor.magnitude(),
        Rounding::TowardZero => false,
        Rounding::Down => sign == Sign::Minus,
        Rounding::Up => sign == Sign::Plus,
    };
    quotient + BigInt::from_biguint(sign, u8::from(steps_away).into())
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = self.scale as usize;
        let digits = format!("{:0>1$}", self.units.magnitude().to_string(), scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let (minus, point) = (if self.sign().is_lt() { "-" } else { "" }, if scale > 0 { "." } else { "" });
        write!(f, "{minus}{whole}{point}{fraction}")
    }
}
