//! DATE, DATETIME, TIMESTAMP and TIME values.

use std::fmt;

use super::InvalidValue;

/// The column type that a [`Time`] belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeKind {
    /// DATE.
    Date,
    /// DATETIME.
    DateTime,
    /// TIMESTAMP, in UTC.
    Timestamp,
}

/// A date with a time of day. The year, month and day can each be zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time {
    kind: TimeKind,
    packed: u64,
    fraction_digits: u8,
}

impl Time {
    /// From TiDB's packed form, which is also MySQL's.
    pub fn from_packed(kind: TimeKind, packed: u64, fraction_digits: u8) -> Self {
        Self { kind, packed, fraction_digits }
    }

    /// From year, month, day, hour, minute, second and microsecond, each within its range.
    pub fn from_fields(kind: TimeKind, fields: [u32; 7], fraction_digits: u8) -> Self {
        let [year, month, day, hour, minute, second, micros] = fields.map(u64::from);
        let date = (year * 13 + month) << 5 | day;
        let clock = hour << 12 | minute << 6 | second;
        Self::from_packed(kind, (date << 17 | clock) << 24 | micros, fraction_digits)
    }

    /// Reads `YYYY-MM-DD[ hh:mm:ss[.ffffff]]`.
    pub fn parse(kind: TimeKind, text: &str, fraction_digits: u8) -> Result<Self, InvalidValue> {
        let fields = || {
            let (date, clock) = text.split_once(' ').unwrap_or((text, "0:0:0"));
            let [year, month, day] = three_numbers(date, '-', [9999, 12, 31])?;
            let ([hour, minute, second], micros) = parse_clock(clock, 23)?;
            Some([year, month, day, hour, minute, second, micros])
        };
        let fields = fields().ok_or_else(|| InvalidValue::new("date", text))?;
        Ok(Self::from_fields(kind, fields, fraction_digits))
    }

    /// The column type.
    pub fn kind(self) -> TimeKind {
        self.kind
    }

    /// The form that rows and keys hold.
    pub fn packed(self) -> u64 {
        self.packed
    }

    /// Year, month, day, hour, minute, second and microsecond.
    pub(super) fn fields(self) -> [u64; 7] {
        let bits = |shift: u32, width: u32| self.packed >> shift & ((1 << width) - 1);
        let months = self.packed >> 46;
        [months / 13, months % 13, bits(41, 5), bits(36, 5), bits(30, 6), bits(24, 6), bits(0, 24)]
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [year, month, day, hour, minute, second, micros] = self.fields();
        write!(f, "{year:04}-{month:02}-{day:02}")?;
        if self.kind == TimeKind::Date {
            return Ok(());
        }
        write!(f, " {hour:02}:{minute:02}:{second:02}")?;
        write_fraction(f, micros, self.fraction_digits)
    }
}

/// A TIME value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Duration {
    /// The signed length.
    pub nanos: i64,
    /// How many digits of the fraction are printed.
    pub fraction_digits: u8,
}

impl Duration {
    /// Reads `[-]h:mm:ss[.ffffff]`.
    pub fn parse(text: &str, fraction_digits: u8) -> Result<Self, InvalidValue> {
        let (sign, clock) = text.strip_prefix('-').map_or((1, text), |clock| (-1, clock));
        let (clock, micros) = parse_clock(clock, 838).ok_or_else(|| InvalidValue::new("time", text))?;
        let seconds = clock.into_iter().fold(0, |sum, part| sum * 60 + i64::from(part));
        Ok(Self { nanos: sign * (seconds * 1_000_000 + i64::from(micros)) * 1000, fraction_digits })
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.nanos < 0 { "-" } else { "" };
        let micros = self.nanos.unsigned_abs() / 1000;
        let seconds = micros / 1_000_000;
        write!(f, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
        write_fraction(f, micros % 1_000_000, self.fraction_digits)
    }
}

fn three_numbers(text: &str, separator: char, limits: [u32; 3]) -> Option<[u32; 3]> {
    let mut parts = text.splitn(3, separator);
    let [a, b, c] = limits.map(|limit| parts.next()?.parse().ok().filter(|part| *part <= limit));
    Some([a?, b?, c?])
}

fn parse_clock(text: &str, max_hour: u32) -> Option<([u32; 3], u32)> {
    let (clock, fraction) = text.split_once('.').unwrap_or((text, ""));
    let micros = format!("{fraction:0<6}").parse().ok().filter(|_| fraction.len() <= 6)?;
    Some((three_numbers(clock, ':', [max_hour, 59, 59])?, micros))
}

fn write_fraction(f: &mut fmt::Formatter<'_>, micros: u64, digits: u8) -> fmt::Result {
    match usize::from(digits) {
        0 => Ok(()),
        digits => write!(f, ".{:.digits$}", format!("{micros:06}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_packs_and_prints() {
        let time = Time::parse(TimeKind::DateTime, "2024-02-29 12:34:56.789", 4).unwrap();
        assert_eq!(time.packed(), 0x19b2_bac8_b80c_0a08);
        assert_eq!(time.to_string(), "2024-02-29 12:34:56.7890");
        assert_eq!(Time::parse(TimeKind::Date, "0000-00-00", 0).unwrap().packed(), 0);
    }

    #[test]
    fn duration_below_an_hour_keeps_its_sign() {
        let duration = Duration::parse("-00:00:01.5", 1).unwrap();
        assert_eq!(duration.nanos, -1_500_000_000);
        assert_eq!(duration.to_string(), "-00:00:01.5");
    }
}
