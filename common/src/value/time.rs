//! Dates and times as MySQL has them, which no calendar type can hold: a month or a day may be 0.

use std::fmt;

use jiff::civil;
use jiff::tz::{Offset, TimeZone};

use super::text::{self, digits};

const MICROS_PER_SECOND: u32 = 1_000_000;
const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// A date with a time of day, packed as TiDB stores it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DateTime(u64);

impl DateTime {
    /// `0000-00-00 00:00:00`.
    pub const ZERO: Self = Self(0);

    /// Joins the parts, if each is in its range. The day need not exist in the month.
    pub fn new(
        (year, month, day): (u32, u32, u32),
        (hour, minute, second): (u32, u32, u32),
        microsecond: u32,
    ) -> Option<Self> {
        let in_range = (year <= 9999 && month <= 12 && day <= 31)
            && (hour < 24 && minute < 60 && second < 60 && microsecond < MICROS_PER_SECOND);
        in_range.then(|| {
            let date = u64::from((year * 13 + month) << 5 | day);
            let time = u64::from(hour << 12 | minute << 6 | second);
            Self((date << 17 | time) << 24 | u64::from(microsecond))
        })
    }

    /// Reads TiDB's packed form, if each part is in its range.
    #[inline]
    pub fn from_packed(packed: u64) -> Option<Self> {
        let it = Self(packed);
        let in_range = it.year() <= 9999
            && (it.hour() < 24 && it.minute() < 60 && it.second() < 60)
            && it.microsecond() < MICROS_PER_SECOND;
        in_range.then_some(it)
    }

    /// The same date and time, if the year is not negative.
    pub fn from_civil(time: civil::DateTime) -> Option<Self> {
        Self::new(
            (time.year().try_into().ok()?, time.month() as u32, time.day() as u32),
            (time.hour() as u32, time.minute() as u32, time.second() as u32),
            time.subsec_nanosecond() as u32 / 1000,
        )
    }

    /// The same date and time, if the day exists.
    pub fn to_civil(self) -> Option<civil::DateTime> {
        let time = civil::DateTime::new(
            self.year() as i16,
            self.month() as i8,
            self.day() as i8,
            self.hour() as i8,
            self.minute() as i8,
            self.second() as i8,
            self.microsecond() as i32 * 1000,
        );
        time.ok()
    }

    /// TiDB's packed form.
    pub fn packed(self) -> u64 {
        self.0
    }

    /// From 0 to 9999.
    pub fn year(self) -> u32 {
        (self.0 >> 46) as u32 / 13
    }

    /// From 0 to 12.
    pub fn month(self) -> u32 {
        (self.0 >> 46) as u32 % 13
    }

    /// From 0 to 31.
    pub fn day(self) -> u32 {
        (self.0 >> 41) as u32 & 31
    }

    /// From 0 to 23.
    pub fn hour(self) -> u32 {
        (self.0 >> 36) as u32 & 31
    }

    /// From 0 to 59.
    pub fn minute(self) -> u32 {
        (self.0 >> 30) as u32 & 63
    }

    /// From 0 to 59.
    pub fn second(self) -> u32 {
        (self.0 >> 24) as u32 & 63
    }

    /// From 0 to 999,999.
    pub fn microsecond(self) -> u32 {
        self.0 as u32 & 0xff_ffff
    }

    /// The start of the same day.
    #[must_use]
    pub fn date(self) -> Self {
        Self(self.0 >> 41 << 41)
    }

    /// What a clock in `zone` shows at this time in UTC. A value that is no instant, such as zero, stays as it is.
    #[must_use]
    pub fn in_zone(self, zone: &TimeZone) -> Self {
        let shifted = || {
            let instant = Offset::UTC.to_timestamp(self.to_civil()?).ok()?;
            Self::from_civil(zone.to_datetime(instant))
        };
        if self == Self::ZERO || *zone == TimeZone::UTC {
            return self;
        }
        shifted().unwrap_or(self)
    }

    /// Appends `YYYY-MM-DD`.
    pub fn write_date(self, out: &mut Vec<u8>) {
        let [y0, y1, y2, y3] = digits(self.year());
        let ([m0, m1], [d0, d1]) = (digits(self.month()), digits(self.day()));
        out.extend([y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1]);
    }

    /// Appends `YYYY-MM-DD hh:mm:ss` and so many fraction digits, at most 6.
    pub fn write_text(self, fraction_digits: u8, out: &mut Vec<u8>) {
        self.write_date(out);
        out.push(b' ');
        out.extend(digits::<2>(self.hour()));
        write_after_hour(self.minute(), self.second(), self.microsecond(), fraction_digits, out);
    }

    /// Reads what [`DateTime::write_date`] or [`DateTime::write_text`] writes.
    pub fn parse(text: &str) -> Option<Self> {
        let (date, time) = text.split_once(' ').unwrap_or((text, "0:0:0"));
        let (time, microsecond) = split_fraction(time)?;
        Self::new(three_numbers(date, '-')?, three_numbers(time, ':')?, microsecond)
    }
}

/// A TIME: a signed duration, which may exceed a day.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    /// Its length.
    pub nanoseconds: i64,
}

impl Time {
    pub(super) fn microsecond(self) -> u32 {
        (self.nanoseconds.unsigned_abs() % NANOS_PER_SECOND / 1000) as u32
    }

    /// Appends `[-]hh:mm:ss` and so many fraction digits, at most 6.
    pub fn write_text(self, fraction_digits: u8, out: &mut Vec<u8>) {
        if self.nanoseconds < 0 {
            out.push(b'-');
        }
        let seconds = self.nanoseconds.unsigned_abs() / NANOS_PER_SECOND;
        let (hours, rest) = (seconds / 3600, (seconds % 3600) as u32);
        if hours < 10 {
            out.push(b'0');
        }
        text::integer(hours, out);
        write_after_hour(rest / 60, rest % 60, self.microsecond(), fraction_digits, out);
    }

    /// Reads what [`Time::write_text`] writes.
    pub fn parse(text: &str) -> Option<Self> {
        let (sign, magnitude) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let (time, microsecond) = split_fraction(magnitude)?;
        let (hour, minute, second) = three_numbers(time, ':')?;
        (hour <= 838 && minute < 60 && second < 60).then(|| {
            let seconds = i64::from((hour * 60 + minute) * 60 + second);
            let micros = seconds * i64::from(MICROS_PER_SECOND) + i64::from(microsecond);
            Self { nanoseconds: sign * micros * 1000 }
        })
    }
}

fn write_after_hour(minute: u32, second: u32, micros: u32, fraction_digits: u8, out: &mut Vec<u8>) {
    let ([m0, m1], [s0, s1]) = (digits(minute), digits(second));
    out.extend([b':', m0, m1, b':', s0, s1]);
    if fraction_digits > 0 {
        out.push(b'.');
        out.extend_from_slice(&digits::<6>(micros)[..usize::from(fraction_digits.min(6))]);
    }
}

fn three_numbers(text: &str, separator: char) -> Option<(u32, u32, u32)> {
    let (first, rest) = text.split_once(separator)?;
    let (second, third) = rest.split_once(separator)?;
    Some((first.parse().ok()?, second.parse().ok()?, third.parse().ok()?))
}

/// The text before the point, and the microseconds after it.
fn split_fraction(text: &str) -> Option<(&str, u32)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let missing = 6_usize.checked_sub(fraction.len())?;
    Some((whole, fraction.parse::<u32>().ok()? * 10_u32.pow(missing as u32)))
}

impl fmt::Debug for DateTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::debug(f, |out| self.write_text(6, out))
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::debug(f, |out| self.write_text(6, out))
    }
}
