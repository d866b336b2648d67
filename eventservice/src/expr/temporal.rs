//! Reads dates and times as leniently as MySQL does, and rounds them. Zero months and days are allowed.

use jiff::SignedDuration;
use jiff::tz::{Offset, TimeZone};
use tiderace_common::value::DateTime;

use super::datum::{split_digits, value_of};
use super::decimal::{Decimal, Rounding};

/// In microseconds.
pub(super) const SECOND: i64 = 1_000_000;
pub(super) const DAY: i64 = 86_400 * SECOND;
/// `838:59:59`.
const MAX_TIME: i64 = (839 * 3600 - 1) * SECOND;

pub(super) struct ReadDate {
    pub value: DateTime,
    /// Its fraction digits, if it has a time of day.
    pub digits: Option<u8>,
    pub offset: Option<Offset>,
    /// Whether nothing else follows it.
    pub is_whole: bool,
}

impl ReadDate {
    pub(super) fn in_zone(&self, zone: &TimeZone) -> Option<DateTime> {
        let Some(offset) = self.offset else { return Some(self.value) };
        DateTime::from_civil(zone.to_datetime(offset.to_timestamp(self.value.to_civil()?).ok()?))
    }
}

pub(super) fn parse_date(text: &[u8]) -> Option<ReadDate> {
    let mut rest = text.trim_ascii();
    let run = rest.iter().take_while(|byte| byte.is_ascii_digit() || **byte == b'T').count();
    let is_compact = matches!(rest.get(run), None | Some(b'.'));
    let (mut parts, mut count, mut year_digits) = ([0; 6], 0, 0);
    while count < 6 && rest.first().is_some_and(u8::is_ascii_digit) {
        let width = match count {
            _ if !is_compact => usize::MAX,
            0 if matches!(run, 4 | 8 | 14..) => 4,
            _ => 2,
        };
        let digits = split_digits(rest).0.len().min(width);
        parts[count] = u32::try_from(value_of(&rest[..digits])).ok()?;
        rest = &rest[digits..];
        count += 1;
        if count == 1 {
            year_digits = digits;
        }
        if count < 6 {
            rest = skip_delimiters(rest, count == 3)?;
        }
    }
    let (micros, digits, rest) = if count == 6 { split_fraction(rest) } else { (0, 0, rest) };
    let [mut year, month, day, hour, minute, second] = parts;
    if year_digits == 2 && parts != [0; 6] {
        year += if year < 70 { 2000 } else { 1900 };
    }
    if count < 3 {
        return None;
    }
    let value = existing((year, month, day), (hour, minute, second), micros)?;
    let offset = if count == 6 { parse_offset(rest) } else { None };
    Some(ReadDate {
        value,
        digits: (count > 3).then_some(digits),
        offset,
        is_whole: rest.is_empty() || offset.is_some(),
    })
}

/// Only the date and the time may be parted by a space or a `T`.
fn skip_delimiters(text: &[u8], before_time: bool) -> Option<&[u8]> {
    if let Some(rest) = text.strip_prefix(b"T").filter(|_| before_time) {
        return Some(rest);
    }
    let length = text.iter().take_while(|byte| byte.is_ascii_punctuation() || byte.is_ascii_whitespace()).count();
    let (delimiters, rest) = text.split_at(length);
    (before_time || !delimiters.iter().any(u8::is_ascii_whitespace)).then_some(rest)
}

/// The rounded microseconds after a point, which may come to a whole second, and how many digits they show.
fn split_fraction(text: &[u8]) -> (i64, u8, &[u8]) {
    let Some((digits, rest)) = text.strip_prefix(b".").map(split_digits) else { return (0, 0, text) };
    let tenths = digits.iter().chain(&[b'0'; 7]).take(7).fold(0, |value, digit| value * 10 + i64::from(digit - b'0'));
    ((tenths + 5) / 10, digits.len().min(6) as u8, rest)
}

fn parse_offset(text: &[u8]) -> Option<Offset> {
    let &[sign @ (b'+' | b'-'), h0, h1, b':', m0, m1] = text else { return None };
    let digits = [h0, h1, m0, m1];
    digits.iter().all(u8::is_ascii_digit).then_some(())?;
    let seconds = (value_of(&digits[..2]) * 3600 + value_of(&digits[2..]) * 60) as i32;
    Offset::from_seconds(if sign == b'-' { -seconds } else { seconds }).ok()
}

fn existing(date: (u32, u32, u32), time: (u32, u32, u32), micros: i64) -> Option<DateTime> {
    let value = DateTime::new(date, time, 0)?;
    if date.1 != 0 && date.2 != 0 {
        value.to_civil()?;
    }
    with_micros(value, micros)
}

/// Replaces the fraction. A whole second is carried.
fn with_micros(time: DateTime, micros: i64) -> Option<DateTime> {
    let date = (time.year(), time.month(), time.day());
    let whole = DateTime::new(date, (time.hour(), time.minute(), time.second()), (micros % SECOND) as u32)?;
    if micros < SECOND { Some(whole) } else { add_micros(whole, SECOND) }
}

pub(super) fn add_micros(time: DateTime, micros: i64) -> Option<DateTime> {
    DateTime::from_civil(time.to_civil()?.checked_add(SignedDuration::from_micros(micros)).ok()?)
}

fn split_number(number: &Decimal) -> (i128, i64) {
    let micros = number.multiply(&Decimal::new(SECOND.into(), 0)).map_or(i128::MAX, |it| it.to_int(Rounding::HalfAway));
    (micros / i128::from(SECOND), (micros % i128::from(SECOND)) as i64)
}

/// Reads `YYMMDD`, `YYYYMMDD`, `YYMMDDhhmmss` or `YYYYMMDDhhmmss`.
pub(super) fn number_date(number: &Decimal) -> Option<ReadDate> {
    let (whole, micros) = split_number(number);
    let (digits, has_time) = match whole {
        _ if micros < 0 => return None,
        0 | 10_000_101..=99_991_231 => (whole * 1_000_000, false),
        101..=691_231 => ((whole + 20_000_000) * 1_000_000, false),
        700_101..=991_231 => ((whole + 19_000_000) * 1_000_000, false),
        991_232..10_000_101 => (whole * 1_000_000, false),
        101_000_000..=691_231_235_959 => (whole + 20_000_000_000_000, true),
        700_101_000_000..=991_231_235_959 => (whole + 19_000_000_000_000, true),
        991_231_235_960..=99_991_231_235_959 => (whole, true),
        _ => return None,
    };
    let pair = |nth: u32| (digits / 100_i128.pow(nth) % 100) as u32;
    let micros = if has_time { micros } else { 0 };
    let value = existing((pair(6) * 100 + pair(5), pair(4), pair(3)), (pair(2), pair(1), pair(0)), micros)?;
    let digits = has_time.then_some(if micros == 0 { 0 } else { 6 });
    Some(ReadDate { value, digits, offset: None, is_whole: true })
}

/// Reads `[-][D ]h:m[:s][.f]`, `[-]hhmmss[.f]` or a date with a time. Gives microseconds and fraction digits.
pub(super) fn parse_time(text: &[u8]) -> Option<(i64, u8)> {
    let text = text.trim_ascii();
    let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest));
    let has_date = text.len() >= 12 && (text.contains(&b' ') || !text.contains(&b':') || text.contains(&b'T'));
    if let Some(ReadDate { value, digits: Some(digits), .. }) = parse_date(text).filter(|_| has_date) {
        return Some((time_of_day(value), digits));
    }
    let (first, mut rest) = split_digits(text);
    if first.is_empty() && !rest.starts_with(b".") {
        return None;
    }
    let first = i64::from(u32::try_from(value_of(first)).ok()?);
    let mut next = |delimiter: u8| {
        let (digits, tail) = Some(split_digits(rest.strip_prefix(&[delimiter])?)).filter(|it| !it.0.is_empty())?;
        rest = tail;
        Some(value_of(digits).min(u32::MAX.into()) as i64)
    };
    let (hours, minutes, seconds) = match (next(b' '), next(b':')) {
        (None, None) => (first / 10_000, first / 100 % 100, first % 100),
        (hours, minutes) => (hours.map_or(first, |it| first * 24 + it), minutes.unwrap_or(0), next(b':').unwrap_or(0)),
    };
    let (micros, digits, _) = split_fraction(rest);
    Some((sign * duration(hours, minutes, seconds, micros)?, digits))
}

pub(super) fn number_time(number: &Decimal) -> Option<i64> {
    let (whole, micros) = split_number(number);
    match i64::try_from(whole.abs()).ok()? {
        10_000_000_000.. => number_date(number).map(|read| time_of_day(read.value)),
        8_385_960.. => None,
        whole => {
            duration(whole / 10_000, whole / 100 % 100, whole % 100, micros.abs()).map(|it| it * number.sign() as i64)
        }
    }
}

fn duration(hours: i64, minutes: i64, seconds: i64, micros: i64) -> Option<i64> {
    let length = ((hours.min(839) * 60 + minutes) * 60 + seconds) * SECOND + micros;
    (minutes < 60 && seconds < 60).then_some(length.min(MAX_TIME))
}

pub(super) fn time_of_day(time: DateTime) -> i64 {
    i64::from((time.hour() * 60 + time.minute()) * 60 + time.second()) * SECOND + i64::from(time.microsecond())
}

pub(super) fn round(time: DateTime, digits: u8) -> Option<DateTime> {
    with_micros(time, round_time(time.microsecond().into(), digits))
}

pub(super) fn round_time(micros: i64, digits: u8) -> i64 {
    let step = 10_i64.pow(6 - u32::from(digits));
    ((micros.abs() + step / 2) / step * step).min(MAX_TIME) * micros.signum()
}

/// `YYYYMMDDhhmmssffffff`.
pub(super) fn date_digits(time: DateTime) -> i128 {
    let date = (time.year() * 100 + time.month()) * 100 + time.day();
    i128::from(date) * 1_000_000_000_000 + time_digits(time_of_day(time))
}

/// `hhmmssffffff`, with the sign.
pub(super) fn time_digits(micros: i64) -> i128 {
    let seconds = micros / SECOND;
    i128::from(seconds / 3600 * 10_000 + seconds / 60 % 60 * 100 + seconds % 60) * i128::from(SECOND)
        + i128::from(micros % SECOND)
}
