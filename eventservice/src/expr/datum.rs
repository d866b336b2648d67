//! The values of expressions, and MySQL's implicit conversions between them.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use serde_json::Value as Json;
use tiderace_common::schema::Column;
use tiderace_common::value::{DateTime, Time, Value};

use super::decimal::{Decimal, Rounding};
use super::{functions, temporal};

/// Why an expression has no value. NULL is here so that `?` passes it on, as nearly every function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    Null,
    Fault(&'static str),
}

pub(super) type Outcome<T> = Result<T, Stop>;
pub(super) type Bytes<'a> = Cow<'a, [u8]>;

/// `None` for NULL.
pub(super) fn nullable<T>(outcome: Outcome<T>) -> Outcome<Option<T>> {
    match outcome {
        Err(Stop::Null) => Ok(None),
        other => other.map(Some),
    }
}

#[derive(Clone, Debug)]
pub(super) enum Datum<'a> {
    /// Within the range of BIGINT or of BIGINT UNSIGNED.
    Int(i128),
    Decimal(Decimal),
    Float(f32),
    Double(f64),
    Bytes(Bytes<'a>),
    /// A string that is a number where one is wanted: an ENUM, a SET, a BIT, a YEAR or a hexadecimal literal.
    Dual(Bytes<'a>, u64),
    Date(DateTime),
    /// With the fraction digits that it shows.
    DateTime(DateTime, u8),
    /// Microseconds, and the fraction digits that it shows.
    Time(i64, u8),
    Json(Cow<'a, Json>),
}

impl<'a> Datum<'a> {
    pub(super) fn read(value: Value<'a>, column: &'a Column, zone: &TimeZone) -> Outcome<Self> {
        let digits = column.scale().unwrap_or(0).min(6);
        let text = || {
            let mut text = Vec::new();
            value.write_text(column, zone, &mut text);
            text
        };
        Ok(match value {
            Value::Null | Value::Vector(_) => return Err(Stop::Null),
            Value::Int(number) => Self::Int(number.into()),
            Value::UInt(number) => Self::Int(number.into()),
            Value::Float(number) => Self::Float(number),
            Value::Double(number) => Self::Double(number),
            Value::Decimal(_) => Self::Decimal(Decimal::parse(&text())),
            Value::Text(bytes) | Value::Binary(bytes) => Self::Bytes(bytes.into()),
            Value::Date(date) => Self::Date(date),
            Value::DateTime(time) => Self::DateTime(time, digits),
            Value::Timestamp(time) => Self::DateTime(time.in_zone(zone), digits),
            Value::Time(time) => Self::Time(time.nanoseconds / 1000, digits),
            Value::Enum(number) | Value::Set(number) => Self::Dual(text().into(), number),
            Value::Bit(bits) => {
                let length = column.length().unwrap_or(1).div_ceil(8).min(8) as usize;
                Self::Dual(bits.to_be_bytes()[8 - length..].to_vec().into(), bits)
            }
            Value::Json(_) => Self::Json(Cow::Owned(functions::parse_json(&text())?)),
            _ => return Err(Stop::Fault("a column's type is not supported")),
        })
    }

    /// A copy that shares its bytes.
    pub(super) fn borrowed(&self) -> Datum<'_> {
        match self {
            Self::Bytes(bytes) => Datum::Bytes(Cow::Borrowed(bytes)),
            Self::Dual(bytes, number) => Datum::Dual(Cow::Borrowed(bytes), *number),
            Self::Json(json) => Datum::Json(Cow::Borrowed(json)),
            other => other.clone(),
        }
    }

    pub(super) fn into_owned(self) -> Datum<'static> {
        match self {
            Self::Int(number) => Datum::Int(number),
            Self::Decimal(number) => Datum::Decimal(number),
            Self::Float(number) => Datum::Float(number),
            Self::Double(number) => Datum::Double(number),
            Self::Bytes(bytes) => Datum::Bytes(bytes.into_owned().into()),
            Self::Dual(bytes, number) => Datum::Dual(bytes.into_owned().into(), number),
            Self::Date(date) => Datum::Date(date),
            Self::DateTime(time, digits) => Datum::DateTime(time, digits),
            Self::Time(micros, digits) => Datum::Time(micros, digits),
            Self::Json(json) => Datum::Json(Cow::Owned(json.into_owned())),
        }
    }

    /// Saturates at the least BIGINT and the greatest BIGINT UNSIGNED.
    pub(super) fn int(&self) -> i128 {
        let number = match self {
            Self::Int(number) => *number,
            Self::Dual(_, number) => (*number).into(),
            Self::Float(_) | Self::Double(_) => (self.double().round_ties_even() as i64).into(),
            Self::Bytes(text) => NumberText::at_start(text).integer(),
            Self::Json(json) => functions::json_scalar(json).int(),
            Self::DateTime(time, _) => Self::DateTime(temporal::round(*time, 0).unwrap_or(*time), 0).exact_int(),
            Self::Time(micros, _) => Self::Time(temporal::round_time(*micros, 0), 0).exact_int(),
            Self::Decimal(_) | Self::Date(_) => self.exact_int(),
        };
        number.clamp(i64::MIN.into(), u64::MAX.into())
    }

    fn exact_int(&self) -> i128 {
        self.decimal().to_int(Rounding::HalfAway)
    }

    pub(super) fn double(&self) -> f64 {
        match self {
            Self::Int(number) => *number as f64,
            Self::Dual(_, number) => *number as f64,
            Self::Float(number) => (*number).into(),
            Self::Double(number) => *number,
            Self::Bytes(text) => NumberText::at_start(text).double(),
            Self::Json(json) => functions::json_scalar(json).double(),
            Self::Decimal(_) | Self::Date(_) | Self::DateTime(..) | Self::Time(..) => self.decimal().to_double(),
        }
    }

    pub(super) fn decimal(&self) -> Cow<'_, Decimal> {
        let shown = |micros, digits: u8| Decimal::new(micros, 6).rounded(digits.into(), Rounding::TowardZero);
        Cow::Owned(match self {
            Self::Decimal(number) => return Cow::Borrowed(number),
            Self::Int(number) => Decimal::new(*number, 0),
            Self::Dual(_, number) => Decimal::new((*number).into(), 0),
            Self::Float(_) | Self::Double(_) => Decimal::parse(format!("{:e}", self.double()).as_bytes()),
            Self::Bytes(text) => Decimal::parse(text),
            Self::Json(json) => functions::json_scalar(json).decimal().into_owned(),
            Self::Date(date) => Decimal::new(temporal::date_digits(*date) / 1_000_000_000_000, 0),
            Self::DateTime(time, digits) => shown(temporal::date_digits(*time), *digits),
            Self::Time(micros, digits) => shown(temporal::time_digits(*micros), *digits),
        })
    }

    pub(super) fn is_true(&self) -> bool {
        match self {
            Self::Int(number) => *number != 0,
            Self::Decimal(number) => number.sign().is_ne(),
            _ => self.double() != 0.0,
        }
    }

    pub(super) fn text(self) -> Bytes<'a> {
        let mut out = Vec::new();
        match self {
            Self::Bytes(bytes) | Self::Dual(bytes, _) => return bytes,
            Self::Int(number) => out = number.to_string().into(),
            Self::Decimal(number) => out = number.to_string().into(),
            // MySQL shows six digits of a FLOAT.
            Self::Float(number) => write_double(format!("{number:.5e}").parse().unwrap_or_default(), &mut out),
            Self::Double(number) => write_double(number, &mut out),
            Self::Date(date) => date.write_date(&mut out),
            Self::DateTime(time, digits) => time.write_text(digits, &mut out),
            Self::Time(micros, digits) => Time { nanoseconds: micros * 1000 }.write_text(digits, &mut out),
            Self::Json(json) => functions::write_json(&json, &mut out),
        }
        out.into()
    }

    /// The date and time that it stands for, and its fraction digits if it has a time of day.
    pub(super) fn date(&self, zone: &TimeZone) -> Outcome<(DateTime, Option<u8>)> {
        let read = match self {
            Self::Date(date) => return Ok((*date, None)),
            Self::DateTime(time, digits) => return Ok((*time, Some(*digits))),
            Self::Json(json) => json.as_str().and_then(|text| temporal::parse_date(text.as_bytes())),
            Self::Bytes(text) | Self::Dual(text, _) => temporal::parse_date(text),
            Self::Int(_) | Self::Decimal(_) | Self::Float(_) | Self::Double(_) => {
                temporal::number_date(&self.decimal())
            }
            // It would need today's date. Binding refuses that.
            Self::Time(..) => None,
        };
        read.and_then(|read| Some((read.in_zone(zone)?, read.digits))).ok_or(Stop::Null)
    }

    /// The TIME that it stands for, in microseconds.
    pub(super) fn time(&self) -> Outcome<i64> {
        let parse = |text: &[u8]| temporal::parse_time(text).map(|(micros, _)| micros);
        let micros = match self {
            Self::Time(micros, _) => Some(*micros),
            Self::Date(time) | Self::DateTime(time, _) => Some(temporal::time_of_day(*time)),
            Self::Json(json) => json.as_str().and_then(|text| parse(text.as_bytes())),
            Self::Bytes(text) | Self::Dual(text, _) => parse(text),
            Self::Int(_) | Self::Decimal(_) | Self::Float(_) | Self::Double(_) => {
                temporal::number_time(&self.decimal())
            }
        };
        micros.ok_or(Stop::Null)
    }
}

impl From<bool> for Datum<'_> {
    fn from(truth: bool) -> Self {
        Self::Int(truth.into())
    }
}

/// The shortest digits that read back, or as many as fit, with an exponent where MySQL uses one.
pub(super) fn write_double(number: f64, out: &mut Vec<u8>) {
    const WIDTH: usize = 22;
    let (magnitude, plain) = (number.abs(), number.to_string());
    let is_plain =
        plain.len() <= WIDTH && (magnitude == 0.0 || magnitude >= 1e-15 && (magnitude < 1e15 || number.fract() != 0.0));
    let shortest = if is_plain { plain } else { format!("{number:e}") };
    let places = shortest.split_once('.').map_or(0, |(_, rest)| split_digits(rest.as_bytes()).0.len());
    let excess = shortest.len().saturating_sub(WIDTH);
    // Printing again to so many places breaks a tie in the last one as MySQL does, to even.
    let rounded = if is_plain { format!("{number:.places$}") } else { format!("{number:.0$e}", places - excess) };
    let text = match rounded.split_once('e') {
        Some((digits, exponent)) if excess > 0 => {
            format!("{}e{exponent}", digits.trim_end_matches('0').trim_end_matches('.'))
        }
        _ if rounded.parse() == Ok(number) => rounded,
        _ => shortest,
    };
    out.extend(text.bytes());
}

/// The longest prefix of a string that is a number.
pub(super) struct NumberText<'a> {
    pub is_negative: bool,
    pub whole: &'a [u8],
    pub fraction: &'a [u8],
    pub exponent: i32,
    text: &'a [u8],
}

pub(super) fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Saturates.
pub(super) fn value_of(digits: &[u8]) -> u64 {
    digits.iter().fold(0_u64, |value, digit| value.saturating_mul(10).saturating_add((digit - b'0').into()))
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

impl<'a> NumberText<'a> {
    pub(super) fn at_start(text: &'a [u8]) -> Self {
        let text = &text[text.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count()..];
        let (is_negative, rest) = split_sign(text);
        let (whole, rest) = split_digits(rest);
        let (fraction, mut rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let mut exponent = 0;
        if let [b'e' | b'E', tail @ ..] = rest
            && let (is_negative, tail) = split_sign(tail)
            && let (digits @ [_, ..], tail) = split_digits(tail)
        {
            exponent = i32::try_from(value_of(digits)).unwrap_or(i32::MAX) * if is_negative { -1 } else { 1 };
            rest = tail;
        }
        Self { is_negative, whole, fraction, exponent, text: &text[..text.len() - rest.len()] }
    }

    fn integer(&self) -> i128 {
        i128::from(value_of(self.whole)) * if self.is_negative { -1 } else { 1 }
    }

    fn double(&self) -> f64 {
        let number = str::from_utf8(self.text).ok().and_then(|text| text.parse::<f64>().ok());
        number.unwrap_or_default().clamp(f64::MIN, f64::MAX)
    }
}
