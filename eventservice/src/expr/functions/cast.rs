//! Explicit conversions, and the one that a virtual column applies to its expression.

use std::borrow::Cow;

use tiderace_common::Result;
use tiderace_common::schema::{Column, ColumnType};

use super::json::{parse_json, to_json};
use super::strings::{bounded, slice};
use crate::expr::collation::{Coercibility, Collated, Collation};
use crate::expr::datum::{Bytes, Datum, Outcome, Stop};
use crate::expr::decimal::Rounding;
use crate::expr::node::{Call, Node};
use crate::expr::types::{Target, Type, time_as_date};
use crate::expr::{temporal, unsupported};

pub(in crate::expr) fn cast(call: Call<'_>, target: Target) -> Result<Node> {
    let source = call.ty(0);
    match target {
        Target::Int { unsigned } => call.gives(Type::Int { unsigned }, move |args| {
            let number = match args.get(0)? {
                value @ Datum::Decimal(_) if !unsigned => value.int().min(i64::MAX.into()),
                value => value.int(),
            };
            Ok(Datum::Int(if unsigned { (number as u64).into() } else { (number as i64).into() }))
        }),
        Target::Decimal { precision, scale } => call
            .gives(Type::Decimal { scale }, move |args| Ok(Datum::Decimal(args.decimal(0)?.clamped(precision, scale)))),
        Target::Float => call.gives(Type::Float, |args| {
            let number = Some(args.double(0)? as f32).filter(|number| number.is_finite());
            number.map(Datum::Float).ok_or(Stop::Fault("a FLOAT value is out of range"))
        }),
        Target::Double => call.gives(Type::Double, |args| args.double(0).map(Datum::Double)),
        Target::Char(_, collation) if !collation.holds_any_text() => {
            Err(unsupported("a conversion to a character set other than utf8mb4 and binary"))
        }
        Target::Char(length, collation) => call.gives(Type::Text(Collated::implicit(collation)), move |args| {
            let text = args.text(0)?;
            str::from_utf8(&text).map_err(|_| Stop::Null)?;
            Ok(Datum::Bytes(shortened(text, length, collation)))
        }),
        Target::Binary(length) => call.gives(Type::Text(Collated::implicit(Collation::BINARY)), move |args| {
            padded(args.text(0)?, length).map(Datum::Bytes)
        }),
        Target::Collate(collation) => {
            collation.check_fits(source.collated().collation)?;
            let ty = Type::Text(Collated { collation, coercibility: Coercibility::Explicit });
            call.gives(ty, |args| args.text(0).map(Datum::Bytes))
        }
        Target::Date | Target::DateTime(_) if source.is_time() => Err(time_as_date()),
        Target::Date => call.gives(Type::Date, |args| Ok(Datum::Date(args.date(0)?.date()))),
        Target::DateTime(digits) => call.gives(Type::DateTime { digits }, move |args| {
            Ok(Datum::DateTime(temporal::round(args.date(0)?, digits).ok_or(Stop::Null)?, digits))
        }),
        Target::Time(digits) => call.gives(Type::Time { digits }, move |args| {
            Ok(Datum::Time(temporal::round_time(args.time(0)?, digits), digits))
        }),
        Target::Json if source.is_date() || source.is_time() || source.collated().collation.is_binary() => {
            Err(unsupported("a cast of a time or a binary string to JSON"))
        }
        Target::Json if source == Type::Bool => {
            call.gives(Type::Json, |args| Ok(Datum::Json(Cow::Owned(args.get(0)?.is_true().into()))))
        }
        Target::Json => call.gives(Type::Json, move |args| {
            Ok(Datum::Json(if source.is_string() {
                Cow::Owned(parse_json(&args.text(0)?)?)
            } else {
                to_json(args.get(0)?)
            }))
        }),
    }
}

fn shortened(text: Bytes<'_>, length: Option<u32>, collation: Collation) -> Bytes<'_> {
    let end = length.map_or(text.len(), |length| collation.units().offset(&text, length as usize));
    slice(text, 0..end)
}

fn padded(mut bytes: Bytes<'_>, length: Option<u32>) -> Outcome<Bytes<'_>> {
    if let Some(length) = length {
        bytes.to_mut().resize(bounded(length as usize)?, 0);
    }
    Ok(bytes)
}

/// The value that `column`, of type `ty`, holds for the argument.
pub(in crate::expr) fn store(call: Call<'_>, column: &Column, ty: Type) -> Result<Node> {
    let (column_type, length) = (column.column_type(), column.length());
    match (Target::of(column, ty), ty) {
        (Some(target), _) => cast(call, target),
        // Unlike a cast, storing rounds the time of day first.
        (_, Type::Date) => {
            let zone = call.zone;
            cast(Call { args: vec![cast(call, Target::DateTime(0))?], zone }, Target::Date)
        }
        (_, Type::Int { unsigned }) => {
            let widths = [
                (ColumnType::TinyInt, 8),
                (ColumnType::SmallInt, 16),
                (ColumnType::MediumInt, 24),
                (ColumnType::Int, 32),
            ];
            let values = 1_i128 << widths.iter().find(|(it, _)| *it == column_type).map_or(64, |(_, bits)| *bits);
            let least = if unsigned { 0 } else { -values / 2 };
            call.gives(ty, move |args| {
                let number = match args.get(0)? {
                    // Unlike a cast, storing rounds a string's fraction.
                    text @ Datum::Bytes(_) => text.decimal().to_int(Rounding::HalfAway),
                    value => value.int(),
                };
                Ok(Datum::Int(number.clamp(least, least + values - 1)))
            })
        }
        (_, Type::Text(Collated { collation, .. })) => call.gives(ty, move |args| {
            let text = args.text(0)?;
            Ok(Datum::Bytes(match column_type {
                ColumnType::Char if collation.is_binary() => padded(text, length)?,
                ColumnType::Char => {
                    let text = shortened(text, length, collation);
                    let end = text.len() - text.iter().rev().take_while(|byte| **byte == b' ').count();
                    slice(text, 0..end)
                }
                ColumnType::VarChar => shortened(text, length, collation),
                _ => text,
            }))
        }),
        _ => Err(unsupported(format_args!("a virtual column of type {}", format!("{column_type:?}").to_uppercase()))),
    }
}
