//! The functions on dates and times.

use jiff::tz::AmbiguousOffset;
use jiff::{Span, Timestamp, civil};
use tiderace_common::Result;
use tiderace_common::value::DateTime;

use super::cast::cast;
use super::strings::bounded;
use super::{Function, function};
use crate::expr::datum::{Datum, Outcome, Stop};
use crate::expr::decimal::{Decimal, Rounding};
use crate::expr::node::{Args, Call, Node};
use crate::expr::temporal::{self, DAY, SECOND};
use crate::expr::types::{Target, Type, time_as_date};
use crate::expr::unsupported;

/// The last second that MySQL converts to and from a date, in the year 3001.
const MAX_UNIX_SECONDS: i64 = 32_536_771_199;

pub(super) const ALL: &[Function] = &[
    function(&["year"], 1..=1, |call| field(call, |date| Ok(date.year()))),
    function(&["month"], 1..=1, |call| field(call, |date| Ok(date.month()))),
    function(&["day", "dayofmonth"], 1..=1, |call| field(call, |date| Ok(date.day()))),
    function(&["quarter"], 1..=1, |call| field(call, |date| Ok(date.month().div_ceil(3)))),
    function(&["dayofyear"], 1..=1, |call| field(call, |date| Ok(real(date)?.day_of_year() as u32))),
    function(&["dayofweek"], 1..=1, |call| field(call, |date| Ok(real(date)?.weekday().to_sunday_one_offset() as u32))),
    function(&["weekday"], 1..=1, |call| field(call, |date| Ok(real(date)?.weekday().to_monday_zero_offset() as u32))),
    function(&["to_days"], 1..=1, |call| field(call, days)),
    function(&["hour"], 1..=1, |call| call.gives_int(|args| Ok(args.time(0)?.abs() / SECOND / 3600))),
    function(&["minute"], 1..=1, |call| call.gives_int(|args| Ok(args.time(0)?.abs() / SECOND / 60 % 60))),
    function(&["second"], 1..=1, |call| call.gives_int(|args| Ok(args.time(0)?.abs() / SECOND % 60))),
    function(&["microsecond"], 1..=1, |call| call.gives_int(|args| Ok(args.time(0)?.abs() % SECOND))),
    function(&["time_to_sec"], 1..=1, |call| call.gives_int(|args| Ok(args.time(0)? / SECOND))),
    function(&["date"], 1..=1, |call| cast(call, Target::Date)),
    function(&["time"], 1..=1, |call| {
        let digits = digits_of(&call.args[0]);
        cast(call, Target::Time(digits))
    }),
    function(&["last_day"], 1..=1, last_day),
    function(&["datediff"], 2..=2, |call| {
        on_dates(call)?.gives_int(|args| Ok(i64::from(days(args.date(0)?)?) - i64::from(days(args.date(1)?)?)))
    }),
    function(&["timestampdiff"], 3..=3, difference),
    function(&["date_add", "adddate"], 3..=3, |call| add_interval(call, 1)),
    function(&["date_sub", "subdate"], 3..=3, |call| add_interval(call, -1)),
    function(&["unix_timestamp"], 1..=1, unix_timestamp),
    function(&["from_unixtime"], 1..=1, from_unix_time),
    function(&["date_format"], 2..=2, date_format),
];

/// The unit of an interval.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::expr) enum Unit {
    Micros(i64),
    Months(i64),
}

impl Unit {
    pub(in crate::expr) fn named(name: &[u8]) -> Result<Self> {
        Ok(match name {
            b"microsecond" => Self::Micros(1),
            b"second" => Self::Micros(SECOND),
            b"minute" => Self::Micros(60 * SECOND),
            b"hour" => Self::Micros(3600 * SECOND),
            b"day" => Self::Micros(DAY),
            b"week" => Self::Micros(7 * DAY),
            b"month" => Self::Months(1),
            b"quarter" => Self::Months(3),
            b"year" => Self::Months(12),
            _ => return Err(unsupported(format_args!("the unit {}", name.to_ascii_uppercase().escape_ascii()))),
        })
    }
}

fn on_dates(call: Call<'_>) -> Result<Call<'_>> {
    if call.types().any(Type::is_time) { Err(time_as_date()) } else { Ok(call) }
}

/// NULL for a date with a zero month or day.
fn real(date: DateTime) -> Outcome<civil::DateTime> {
    date.to_civil().ok_or(Stop::Null)
}

fn field(call: Call<'_>, read: fn(DateTime) -> Outcome<u32>) -> Result<Node> {
    on_dates(call)?.gives_int(move |args| read(args.date(0)?))
}

/// Since the year 0, which MySQL takes to have 365 days.
fn days(date: DateTime) -> Outcome<u32> {
    let days = real(date)?.date().duration_since(civil::date(0, 1, 1)).as_hours() / 24;
    Ok(days as u32 + u32::from(date.year() == 0 && date.month() <= 2))
}

/// The fraction digits of an argument as a time. A constant string shows its own.
fn digits_of(node: &Node) -> u8 {
    let text = node.value().filter(|_| node.ty.is_string()).map(Datum::text);
    text.and_then(|text| temporal::parse_time(&text)).map_or(node.ty.digits(), |(_, digits)| digits)
}

fn last_day(call: Call<'_>) -> Result<Node> {
    on_dates(call)?.gives(Type::Date, |args| {
        let date = args.date(0)?;
        let first = DateTime::new((date.year(), date.month(), 1), (0, 0, 0), 0).ok_or(Stop::Null)?;
        DateTime::from_civil(real(first)?.last_of_month()).map(Datum::Date).ok_or(Stop::Null)
    })
}

fn difference(call: Call<'_>) -> Result<Node> {
    let unit = Unit::named(&call.constant_text(0, "the unit")?)?;
    on_dates(call)?.gives_int(move |args| {
        let (from, to) = (real(args.date(1)?)?, real(args.date(2)?)?);
        Ok(match unit {
            Unit::Micros(micros) => to.duration_since(from).as_micros() as i64 / micros,
            Unit::Months(months) => {
                let (early, late) = (from.min(to), from.max(to));
                let begun = i64::from(late.year() - early.year()) * 12 + i64::from(late.month() - early.month());
                let is_short = (late.day(), late.time()) < (early.day(), early.time());
                (begun - i64::from(is_short)) / months * to.cmp(&from) as i64
            }
        })
    })
}

fn micros_of(seconds: &Decimal, rounding: Rounding) -> Outcome<i128> {
    Ok(seconds.multiply(&Decimal::new(SECOND.into(), 0)).ok_or(Stop::Null)?.to_int(rounding))
}

fn add_interval(call: Call<'_>, sign: i128) -> Result<Node> {
    let unit = Unit::named(&call.constant_text(2, "the unit")?)?;
    // The fraction digits that the interval brings, if it brings a time of day.
    let brought = match unit {
        Unit::Micros(1) => Some(6),
        Unit::Micros(SECOND) => Some(call.ty(1).digits()),
        Unit::Micros(..DAY) => Some(0),
        _ => None,
    };
    let ty = match (call.ty(0), brought) {
        (Type::Time { .. }, _) => return Err(unsupported("adding an interval to a TIME")),
        (Type::Date, None) => Type::Date,
        (date, _) if date.is_date() => Type::DateTime { digits: date.digits().max(brought.unwrap_or(0)) },
        _ => Type::TEXT,
    };
    call.gives(ty, move |args| {
        let (date, digits) = args.get(0)?.date(args.scope.zone)?;
        let moved = moved(date, args, unit, sign)?;
        Ok(match ty {
            Type::Date => Datum::Date(moved),
            Type::DateTime { digits } => Datum::DateTime(moved, digits),
            _ if digits.or(brought).is_none() => Datum::Bytes(Datum::Date(moved).text()),
            _ => Datum::Bytes(Datum::DateTime(moved, if moved.microsecond() == 0 { 0 } else { 6 }).text()),
        })
    })
}

fn moved(date: DateTime, args: Args<'_>, unit: Unit, sign: i128) -> Outcome<DateTime> {
    let narrow = |amount: i128| i64::try_from(amount * sign).map_err(|_| Stop::Null);
    let moved = match unit {
        Unit::Micros(SECOND) => {
            temporal::add_micros(date, narrow(micros_of(&args.decimal(1)?, Rounding::TowardZero)?)?)
        }
        Unit::Micros(micros) => temporal::add_micros(date, narrow(args.int(1)? * i128::from(micros))?),
        Unit::Months(months) => {
            let (date, span) = (real(date)?, Span::new().try_months(narrow(args.int(1)? * i128::from(months))?));
            span.and_then(|span| date.checked_add(span)).ok().and_then(DateTime::from_civil)
        }
    };
    moved.ok_or(Stop::Null)
}

fn unix_timestamp(call: Call<'_>) -> Result<Node> {
    let digits = digits_of(&call.args[0]);
    let ty = if digits == 0 { Type::INT } else { Type::Decimal { scale: digits.into() } };
    on_dates(call)?.gives(ty, move |args| {
        let zone = args.scope.zone;
        let instant = args.date(0)?.to_civil().and_then(|local| {
            let candidates = zone.to_ambiguous_timestamp(local);
            // A time that the clocks skipped stands for the end of the gap.
            match (candidates.offset(), candidates.earlier().ok()?) {
                (AmbiguousOffset::Gap { .. }, before) => zone.following(before).next().map(|it| it.timestamp()),
                (_, instant) => Some(instant),
            }
        });
        let instant = instant.filter(|it| (1..=MAX_UNIX_SECONDS).contains(&it.as_second()));
        let seconds = Decimal::new(instant.map_or(0, Timestamp::as_microsecond).into(), 6);
        Ok(if digits == 0 { Datum::Int(seconds.to_int(Rounding::TowardZero)) } else { Datum::Decimal(seconds) })
    })
}

fn from_unix_time(call: Call<'_>) -> Result<Node> {
    let digits = call.ty(0).digits();
    call.gives(Type::DateTime { digits }, move |args| {
        let micros = i64::try_from(micros_of(&args.decimal(0)?, Rounding::HalfAway)?).ok();
        let micros = micros.filter(|micros| (0..(MAX_UNIX_SECONDS + 1) * SECOND).contains(micros));
        let instant = micros.and_then(|micros| Timestamp::from_microsecond(micros).ok());
        let local = instant.and_then(|instant| DateTime::from_civil(args.scope.zone.to_datetime(instant)));
        Ok(Datum::DateTime(local.ok_or(Stop::Null)?, digits))
    })
}

fn date_format(call: Call<'_>) -> Result<Node> {
    let format = call.constant_text(1, "the format of DATE_FORMAT")?.into_owned();
    if let Some((_, letter)) = pieces(&format).find(|(is_field, letter)| *is_field && b"DUuVvXx".contains(letter)) {
        return Err(unsupported(format_args!("%{} in DATE_FORMAT", char::from(letter))));
    }
    on_dates(call)?.gives(Type::TEXT, move |args| {
        let (date, mut text) = (args.date(0)?, Vec::new());
        for (is_field, byte) in pieces(&format) {
            match if is_field { format_field(date, byte)? } else { None } {
                Some(field) => text.extend_from_slice(field.as_bytes()),
                None => text.push(byte),
            }
        }
        if bounded(text.len())? == 0 { Err(Stop::Null) } else { Ok(Datum::Bytes(text.into())) }
    })
}

/// Each byte of a format other than the `%` signs, and whether one came before it.
fn pieces(format: &[u8]) -> impl Iterator<Item = (bool, u8)> {
    let mut bytes = format.iter().copied();
    std::iter::from_fn(move || match bytes.next()? {
        b'%' => Some((true, bytes.next().unwrap_or(b'%'))),
        byte => Some((false, byte)),
    })
}

/// `None` for a letter that stands for itself.
fn format_field(date: DateTime, letter: u8) -> Outcome<Option<String>> {
    let (hour, minute, second) = (date.hour(), date.minute(), date.second());
    let (clock_hour, half) = ((hour + 11) % 12 + 1, if hour < 12 { "AM" } else { "PM" });
    let month = || civil::Date::new(2000, date.month() as i8, 1).map_err(|_| Stop::Null);
    Ok(Some(match letter {
        b'Y' => format!("{:04}", date.year()),
        b'y' => format!("{:02}", date.year() % 100),
        b'm' => format!("{:02}", date.month()),
        b'c' => date.month().to_string(),
        b'M' => month()?.strftime("%B").to_string(),
        b'b' => month()?.strftime("%b").to_string(),
        b'd' => format!("{:02}", date.day()),
        b'e' => date.day().to_string(),
        b'j' => real(date)?.strftime("%j").to_string(),
        b'W' => real(date)?.strftime("%A").to_string(),
        b'a' => real(date)?.strftime("%a").to_string(),
        b'w' => real(date)?.strftime("%w").to_string(),
        b'H' => format!("{hour:02}"),
        b'k' => hour.to_string(),
        b'h' | b'I' => format!("{clock_hour:02}"),
        b'l' => clock_hour.to_string(),
        b'i' => format!("{minute:02}"),
        b's' | b'S' => format!("{second:02}"),
        b'f' => format!("{:06}", date.microsecond()),
        b'p' => half.to_owned(),
        b'r' => format!("{clock_hour:02}:{minute:02}:{second:02} {half}"),
        b'T' => format!("{hour:02}:{minute:02}:{second:02}"),
        _ => return Ok(None),
    }))
}
