//! Arithmetic, bit operators and the functions on numbers.

use tiderace_common::Result;

use super::{Function, function};
use crate::expr::datum::{Datum, Outcome, Stop};
use crate::expr::decimal::{Decimal, MAX_SCALE, Rounding};
use crate::expr::node::{Args, Call, Node};
use crate::expr::types::{Numeric, Type};
use crate::expr::unsupported;

/// MySQL's `div_precision_increment`.
const QUOTIENT_DIGITS: u32 = 4;
const INT_OVERFLOW: Stop = Stop::Fault("a BIGINT value is out of range");
const DECIMAL_OVERFLOW: Stop = Stop::Fault("a DECIMAL value is out of range");
const DOUBLE_OVERFLOW: Stop = Stop::Fault("a DOUBLE value is out of range");

pub(super) const ALL: &[Function] = &[
    function(&["+"], 2..=2, |call| operate(call, u32::max, i128::checked_add, |a, b| a.add(&b), |a, b| a + b)),
    function(&["-"], 2..=2, |call| {
        operate(call, u32::max, i128::checked_sub, |a, b| a.add(&b.negated()), |a, b| a - b)
    }),
    function(&["*"], 2..=2, |call| operate(call, |a, b| a + b, i128::checked_mul, |a, b| a.multiply(&b), |a, b| a * b)),
    function(&["/"], 2..=2, divide),
    function(&["DIV"], 2..=2, divide_whole),
    function(&["mod"], 2..=2, remainder),
    function(&["NEGATE"], 1..=1, negate),
    function(&["&"], 2..=2, |call| bitwise(call, |args| Ok(bits(args, 0)? & bits(args, 1)?))),
    function(&["|"], 2..=2, |call| bitwise(call, |args| Ok(bits(args, 0)? | bits(args, 1)?))),
    function(&["^"], 2..=2, |call| bitwise(call, |args| Ok(bits(args, 0)? ^ bits(args, 1)?))),
    function(&["~"], 1..=1, |call| bitwise(call, |args| Ok(!bits(args, 0)?))),
    function(&["<<"], 2..=2, |call| bitwise(call, |args| shift(args, u64::checked_shl))),
    function(&[">>"], 2..=2, |call| bitwise(call, |args| shift(args, u64::checked_shr))),
    function(&["bit_count"], 1..=1, |call| on_numbers(call)?.gives_int(|args| Ok(bits(args, 0)?.count_ones()))),
    function(&["abs"], 1..=1, absolute),
    function(&["sign"], 1..=1, |call| {
        call.gives_int(|args| args.double(0).map(|number| i8::from(number > 0.0) - i8::from(number < 0.0)))
    }),
    function(&["ceil", "ceiling"], 1..=1, |call| round(call, Rounding::Up)),
    function(&["floor"], 1..=1, |call| round(call, Rounding::Down)),
    function(&["round"], 1..=2, |call| round(call, Rounding::HalfAway)),
    function(&["truncate"], 2..=2, |call| round(call, Rounding::TowardZero)),
    function(&["pi"], 0..=0, |call| real(call, |_| Ok(std::f64::consts::PI))),
    function(&["pow", "power"], 2..=2, |call| real(call, |args| Ok(args.double(0)?.powf(args.double(1)?)))),
    function(&["exp"], 1..=1, |call| real(call, |args| Ok(args.double(0)?.exp()))),
    function(&["sqrt"], 1..=1, |call| real(call, |args| Ok(such_that(args.double(0)?, |it| *it >= 0.0)?.sqrt()))),
    function(&["ln"], 1..=1, |call| real(call, logarithm)),
    function(&["log"], 1..=2, |call| real(call, logarithm)),
    function(&["log2"], 1..=1, |call| real(call, |args| Ok(positive(args, 0)?.log2()))),
    function(&["log10"], 1..=1, |call| real(call, |args| Ok(positive(args, 0)?.log10()))),
];

fn such_that<T>(value: T, test: impl FnOnce(&T) -> bool) -> Outcome<T> {
    Some(value).filter(test).ok_or(Stop::Null)
}

fn int(number: Option<i128>, unsigned: bool) -> Outcome<Datum<'static>> {
    let fits = |number: &i128| if unsigned { u64::try_from(*number).is_ok() } else { i64::try_from(*number).is_ok() };
    number.filter(fits).map(Datum::Int).ok_or(INT_OVERFLOW)
}

fn decimal(number: Option<Decimal>) -> Outcome<Datum<'static>> {
    number.map(Datum::Decimal).ok_or(DECIMAL_OVERFLOW)
}

fn real(call: Call<'_>, compute: impl Fn(Args<'_>) -> Outcome<f64> + Send + Sync + 'static) -> Result<Node> {
    call.gives(Type::Double, move |args| {
        Some(compute(args)?).filter(|number| number.is_finite()).map(Datum::Double).ok_or(DOUBLE_OVERFLOW)
    })
}

/// What both arguments are computed as.
fn domain(call: &Call<'_>, scale: fn(u32, u32) -> u32) -> Numeric {
    match (call.ty(0).numeric(), call.ty(1).numeric()) {
        (Numeric::Double, _) | (_, Numeric::Double) => Numeric::Double,
        (Numeric::Int { unsigned: left }, Numeric::Int { unsigned: right }) => Numeric::Int { unsigned: left || right },
        (left, right) => Numeric::Decimal { scale: scale(left.scale(), right.scale()) },
    }
}

fn operate(
    call: Call<'_>,
    scale: fn(u32, u32) -> u32,
    on_ints: fn(i128, i128) -> Option<i128>,
    on_decimals: fn(Decimal, Decimal) -> Option<Decimal>,
    on_doubles: fn(f64, f64) -> f64,
) -> Result<Node> {
    match domain(&call, scale) {
        ty @ Numeric::Int { unsigned } => {
            call.gives(ty.into(), move |args| int(on_ints(args.int(0)?, args.int(1)?), unsigned))
        }
        Numeric::Double => real(call, move |args| Ok(on_doubles(args.double(0)?, args.double(1)?))),
        ty => call.gives(ty.into(), move |args| decimal(on_decimals(args.decimal(0)?, args.decimal(1)?))),
    }
}

/// Division by zero gives NULL.
fn exact_divisor(args: Args<'_>) -> Outcome<Decimal> {
    such_that(args.decimal(1)?, |divisor| divisor.sign().is_ne())
}

fn real_divisor(args: Args<'_>) -> Outcome<f64> {
    such_that(args.double(1)?, |divisor| *divisor != 0.0)
}

fn divide(call: Call<'_>) -> Result<Node> {
    if domain(&call, u32::max) == Numeric::Double {
        return real(call, |args| Ok(args.double(0)? / real_divisor(args)?));
    }
    let scale = (call.ty(0).numeric().scale() + QUOTIENT_DIGITS).min(MAX_SCALE);
    call.gives(Type::Decimal { scale }, move |args| {
        decimal(args.decimal(0)?.divide(&exact_divisor(args)?, scale, Rounding::HalfAway))
    })
}

fn divide_whole(call: Call<'_>) -> Result<Node> {
    let unsigned = call.types().any(|ty| ty.numeric() == Numeric::Int { unsigned: true });
    let are_ints = call.types().all(Type::is_integer);
    call.gives(Type::Int { unsigned }, move |args| {
        if are_ints {
            return int(Some(args.int(0)?.checked_div(args.int(1)?).ok_or(Stop::Null)?), unsigned);
        }
        let quotient = args.decimal(0)?.divide(&exact_divisor(args)?, 0, Rounding::TowardZero);
        int(quotient.map(|quotient| quotient.to_int(Rounding::TowardZero)), unsigned)
    })
}

fn remainder(call: Call<'_>) -> Result<Node> {
    match (domain(&call, u32::max), call.ty(0).numeric()) {
        (Numeric::Int { .. }, dividend) => {
            call.gives(dividend.into(), |args| args.int(0)?.checked_rem(args.int(1)?).map(Datum::Int).ok_or(Stop::Null))
        }
        (Numeric::Double, _) => real(call, |args| Ok(args.double(0)? % real_divisor(args)?)),
        (ty, _) => call.gives(ty.into(), |args| Ok(Datum::Decimal(args.decimal(0)?.remainder(&exact_divisor(args)?)))),
    }
}

fn negate(call: Call<'_>) -> Result<Node> {
    // A constant that is negative, or that cannot be, is negated as a decimal.
    let widens = call.args[0].value().is_some_and(|value| !(0..=1 << 63).contains(&value.int()));
    match call.ty(0).numeric() {
        Numeric::Int { .. } if !widens => call.gives(Type::INT, |args| int(Some(-args.int(0)?), false)),
        Numeric::Double => real(call, |args| Ok(-args.double(0)?)),
        ty => call.gives(Type::Decimal { scale: ty.scale() }, |args| Ok(Datum::Decimal(args.decimal(0)?.negated()))),
    }
}

fn absolute(call: Call<'_>) -> Result<Node> {
    match call.ty(0).numeric() {
        ty @ Numeric::Int { unsigned } => call.gives(ty.into(), move |args| int(Some(args.int(0)?.abs()), unsigned)),
        Numeric::Double => real(call, |args| Ok(args.double(0)?.abs())),
        ty => call.gives(ty.into(), |args| {
            let number = args.decimal(0)?;
            Ok(Datum::Decimal(if number.sign().is_lt() { number.negated() } else { number }))
        }),
    }
}

fn round(call: Call<'_>, rounding: Rounding) -> Result<Node> {
    let places = |args: Args<'_>| Ok(if args.len() > 1 { args.int(1)?.clamp(-400, 400) as i64 } else { 0 });
    match call.ty(0).numeric() {
        ty @ Numeric::Int { unsigned } => call.gives(ty.into(), move |args| {
            int(Some(args.decimal(0)?.rounded(places(args)?.min(0), rounding).to_int(rounding)), unsigned)
        }),
        Numeric::Double => real(call, move |args| Ok(round_double(args.double(0)?, places(args)?, rounding))),
        Numeric::Decimal { scale } => {
            let asked = call.args.get(1).map_or(Some(0), |places| places.value().map(|value| value.int()));
            let scale = asked.map_or(scale, |asked| asked.clamp(0, scale.into()) as u32);
            call.gives(Type::Decimal { scale }, move |args| {
                Ok(Datum::Decimal(args.decimal(0)?.rounded(places(args)?.min(scale.into()), rounding)))
            })
        }
    }
}

fn round_double(number: f64, places: i64, rounding: Rounding) -> f64 {
    let whole = match rounding {
        Rounding::HalfAway => f64::round_ties_even,
        Rounding::TowardZero => f64::trunc,
        Rounding::Down => f64::floor,
        Rounding::Up => f64::ceil,
    };
    // Parsing gives the nearest power of ten, which repeated multiplication does not.
    let factor: f64 = if places == 0 { 1.0 } else { format!("1e{}", places.abs()).parse().unwrap_or(f64::INFINITY) };
    match places {
        ..0 if factor.is_infinite() => 0.0,
        ..0 => whole(number / factor) * factor,
        _ if !(number * factor).is_finite() => number,
        _ => whole(number * factor) / factor,
    }
}

fn positive(args: Args<'_>, index: usize) -> Outcome<f64> {
    such_that(args.double(index)?, |number| *number > 0.0)
}

fn logarithm(args: Args<'_>) -> Outcome<f64> {
    let first = positive(args, 0)?.ln();
    if args.len() == 1 { Ok(first) } else { Ok(positive(args, 1)?.ln() / such_that(first, |base| *base != 0.0)?) }
}

/// MySQL works on the bytes of binary strings, and TiDB on the numbers that they spell.
fn on_numbers(call: Call<'_>) -> Result<Call<'_>> {
    if call.types().any(|ty| matches!(ty, Type::Text(text) if text.collation.is_binary())) {
        return Err(unsupported("a bit operation on a binary string"));
    }
    Ok(call)
}

fn bitwise(call: Call<'_>, compute: fn(Args<'_>) -> Outcome<u64>) -> Result<Node> {
    on_numbers(call)?.gives(Type::UNSIGNED, move |args| Ok(Datum::Int(compute(args)?.into())))
}

fn bits(args: Args<'_>, index: usize) -> Outcome<u64> {
    Ok(match args.get(index)? {
        value @ Datum::Decimal(_) => value.int().min(i64::MAX.into()) as u64,
        value => value.int() as u64,
    })
}

fn shift(args: Args<'_>, by: fn(u64, u32) -> Option<u64>) -> Outcome<u64> {
    let (value, distance) = (bits(args, 0)?, bits(args, 1)?);
    Ok(u32::try_from(distance).ok().and_then(|distance| by(value, distance)).unwrap_or(0))
}
