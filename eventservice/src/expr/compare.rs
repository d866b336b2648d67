//! Which kind of value two operands are compared as.

use std::cmp::Ordering;

use jiff::tz::TimeZone;
use tiderace_common::Result;
use tiderace_common::value::DateTime;

use super::ascii_forms::Uca;
use super::collation::Order;
use super::datum::{Datum, Stop};
use super::decimal::{Decimal, Rounding};
use super::node::{Call, Node};
use super::types::{Target, Type, time_as_date};
use super::{functions, refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Int,
    Decimal,
    Double,
    Text(Order),
    /// Strings that differ count as less.
    AsciiEquality(Uca),
    Date,
    Time,
    Json,
}

impl Comparison {
    /// The one way in which all of `types` are compared with each other. `collating` are all strings that take part.
    pub(super) fn of(types: &[Type], collating: impl IntoIterator<Item = Type>) -> Result<Self> {
        let types = || types.iter().copied().filter(|ty| *ty != Type::Null);
        Ok(if types().any(|ty| ty == Type::Json) {
            Self::Json
        } else if types().count() < 2 || types().all(Type::is_integer) {
            Self::Int
        } else if types().all(Type::is_exact) {
            Self::Decimal
        } else if types().any(Type::is_number) {
            Self::Double
        } else if types().any(Type::is_date) {
            if types().any(Type::is_time) { Err(time_as_date())? } else { Self::Date }
        } else if types().all(Type::is_time) {
            Self::Time
        } else {
            Self::Text(Type::collate(collating)?.collation.order()?)
        })
    }

    /// How the first argument is tested for equality with each of `others`, whose constants are converted to suit it.
    pub(super) fn equalities(call: &mut Call<'_>, others: impl Iterator<Item = usize> + Clone) -> Result<Vec<Self>> {
        others.clone().try_for_each(|other| adapt(call, 0, other))?;
        let is_string = |index: &usize| call.ty(*index).is_string();
        let is_ascii = |index: usize| call.args[index].value().is_some_and(|value| value.text().is_ascii());
        let strings = others.clone().chain([0]).filter(|_| is_string(&0)).filter(is_string);
        let collated = Type::collate(strings.map(|index| call.ty(index)))?;
        let equality = |other| match collated.collation.uca() {
            Some(uca) if is_string(&other) && (is_ascii(0) || is_ascii(other)) => Ok(Self::AsciiEquality(uca)),
            _ => Self::of(&[call.ty(0), call.ty(other)], [Type::Text(collated)]),
        };
        others.map(equality).collect()
    }

    /// How the two arguments are compared.
    pub(super) fn of_pair(call: &mut Call<'_>, needs_order: bool) -> Result<Self> {
        adapt(call, 1, 0)?;
        if !needs_order {
            return Ok(Self::equalities(call, 1..2)?[0]);
        }
        adapt(call, 0, 1)?;
        Self::of(&[call.ty(0), call.ty(1)], call.types())
    }

    pub(super) fn order(self, left: &Datum<'_>, right: &Datum<'_>, zone: &TimeZone) -> Ordering {
        // A string that is no date compares as the zero date.
        let date = |value: &Datum<'_>| value.date(zone).map_or(DateTime::ZERO, |(date, _)| date);
        match self {
            Self::Int => left.int().cmp(&right.int()),
            Self::Decimal => left.decimal().compare(&right.decimal()),
            Self::Double => left.double().partial_cmp(&right.double()).unwrap_or(Ordering::Equal),
            Self::Text(order) => order.compare(&left.borrowed().text(), &right.borrowed().text()),
            Self::AsciiEquality(uca) => uca.are_equal(&left.borrowed().text(), &right.borrowed().text()).cmp(&true),
            Self::Date => date(left).cmp(&date(right)),
            Self::Time => left.time().ok().cmp(&right.time().ok()),
            Self::Json => functions::compare_json(left, right),
        }
    }
}

/// Converts the argument at `constant`, if it is one or a truth value, to the type of `other` where MySQL does.
pub(super) fn adapt(call: &mut Call<'_>, other: usize, constant: usize) -> Result<()> {
    if call.ty(other) == Type::Json && call.ty(constant) == Type::Bool {
        let truth = std::mem::replace(&mut call.args[constant], Node::constant(Type::Null, Err(Stop::Null)));
        call.args[constant] = functions::cast(Call { args: vec![truth], zone: call.zone }, Target::Json)?;
    }
    let (other, ty) = (&call.args[other], call.ty(constant));
    let Some(value) = call.args[constant].value() else { return Ok(()) };
    let refuse = |kind| {
        let text = String::from_utf8_lossy(&value.borrowed().text()).into_owned();
        refusal(format_args!("'{text:.40}' is compared with a {kind} but is none"))
    };
    let as_date = || value.date(call.zone).map(|(date, _)| (Type::DateTime { digits: 6 }, Datum::DateTime(date, 6)));
    let as_time = || value.time().map(|micros| (Type::Time { digits: 6 }, Datum::Time(micros, 6)));
    let converted = match other.ty {
        Type::Date | Type::DateTime { .. } if ty.is_string() => Some(as_date().map_err(|_| refuse("date"))?),
        Type::Decimal { .. } if ty.is_string() => Some((other.ty, Datum::Decimal(value.decimal().into_owned()))),
        _ if !other.is_column() || !ty.is_string() && !ty.is_number() => None,
        Type::Date | Type::DateTime { .. } => as_date().ok(),
        Type::Time { .. } if ty.is_string() => Some(as_time().map_err(|_| refuse("TIME"))?),
        Type::Time { .. } => as_time().ok(),
        Type::Year => whole_number(&value).map(|year| match year {
            1..70 => (Type::INT, Datum::Int(year + 2000)),
            70..100 => (Type::INT, Datum::Int(year + 1900)),
            _ => (Type::INT, Datum::Int(year)),
        }),
        // A double cannot tell large integers apart.
        Type::Int { .. } | Type::Bit => whole_number(&value).map(|number| (Type::INT, Datum::Int(number))),
        _ => None,
    };
    if let Some((ty, value)) = converted {
        call.args[constant] = Node::constant(ty, Ok(value));
    }
    Ok(())
}

fn whole_number(value: &Datum<'_>) -> Option<i128> {
    let number = value.decimal();
    let whole = match value {
        Datum::Double(number) => *number as i128,
        _ => number.to_int(Rounding::TowardZero),
    };
    let is_whole = number.remainder(&Decimal::new(1, 0)).sign().is_eq();
    (is_whole && (i64::MIN.into()..=u64::MAX.into()).contains(&whole)).then_some(whole)
}
