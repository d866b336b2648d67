//! Three-valued logic, comparisons, and the functions that choose among their arguments.

use std::cmp::Ordering;

use tiderace_common::Result;

use super::{Function, MANY, function};
use crate::expr::compare::{Comparison, adapt};
use crate::expr::datum::{Datum, Outcome, Stop, nullable};
use crate::expr::node::{Args, Call, Node};
use crate::expr::types::Type;
use crate::expr::unsupported;

pub(super) const ALL: &[Function] = &[
    function(&["AND"], 2..=MANY, |call| {
        call.gives_bool(|args| decide(false, (0..args.len()).map(|it| args.truth(it))))
    }),
    function(&["OR"], 2..=MANY, |call| call.gives_bool(|args| decide(true, (0..args.len()).map(|it| args.truth(it))))),
    function(&["XOR"], 2..=2, |call| call.gives_bool(|args| Ok(args.get(0)?.is_true() != args.get(1)?.is_true()))),
    function(&["NOT"], 1..=1, |call| call.gives_bool(|args| Ok(!args.get(0)?.is_true()))),
    function(&["IS TRUE"], 1..=1, |call| call.gives_bool(|args| Ok(args.truth(0)? == Some(true)))),
    function(&["IS FALSE"], 1..=1, |call| call.gives_bool(|args| Ok(args.truth(0)? == Some(false)))),
    function(&["isnull"], 1..=1, |call| call.gives_bool(|args| Ok(nullable(args.get(0))?.is_none()))),
    function(&["="], 2..=2, |call| compare(call, Ordering::is_eq)),
    function(&["<>"], 2..=2, |call| compare(call, Ordering::is_ne)),
    function(&["<"], 2..=2, |call| compare(call, Ordering::is_lt)),
    function(&["<="], 2..=2, |call| compare(call, Ordering::is_le)),
    function(&[">"], 2..=2, |call| compare(call, Ordering::is_gt)),
    function(&[">="], 2..=2, |call| compare(call, Ordering::is_ge)),
    function(&["<=>"], 2..=2, null_safe_equal),
    function(&["IN"], 2..=MANY, is_in),
    function(&["BETWEEN"], 3..=3, between),
    function(&["CASE"], 3..=MANY, case),
    function(&["if"], 3..=3, case),
    function(&["CASE OF"], 4..=MANY, case_of),
    function(&["coalesce"], 1..=MANY, coalesce),
    function(&["ifnull"], 2..=2, coalesce),
    function(&["nullif"], 2..=2, null_if),
    function(&["greatest"], 2..=MANY, |call| extreme(call, Ordering::Greater)),
    function(&["least"], 2..=MANY, |call| extreme(call, Ordering::Less)),
];

/// `decisive` if any operand is, else NULL if any is, else the opposite.
fn decide(decisive: bool, operands: impl Iterator<Item = Outcome<Option<bool>>>) -> Outcome<bool> {
    let mut outcome = Ok(!decisive);
    for operand in operands {
        match operand? {
            Some(truth) if truth == decisive => return Ok(decisive),
            Some(_) => {}
            None => outcome = Err(Stop::Null),
        }
    }
    outcome
}

/// How `left` compares with an argument. `None` if that is NULL.
fn against(args: Args<'_>, left: &Datum<'_>, index: usize, comparison: Comparison) -> Outcome<Option<Ordering>> {
    Ok(nullable(args.get(index))?.map(|right| comparison.order(left, &right, args.scope.zone)))
}

fn compare(mut call: Call<'_>, test: fn(Ordering) -> bool) -> Result<Node> {
    let comparison = Comparison::of_pair(&mut call, test(Ordering::Less) != test(Ordering::Greater))?;
    call.gives_bool(move |args| against(args, &args.get(0)?, 1, comparison)?.map(test).ok_or(Stop::Null))
}

fn null_safe_equal(mut call: Call<'_>) -> Result<Node> {
    let comparison = Comparison::of_pair(&mut call, false)?;
    call.gives_bool(move |args| match nullable(args.get(0))? {
        Some(left) => Ok(against(args, &left, 1, comparison)? == Some(Ordering::Equal)),
        None => Ok(nullable(args.get(1))?.is_none()),
    })
}

fn is_in(mut call: Call<'_>) -> Result<Node> {
    let count = call.args.len();
    let comparisons = Comparison::equalities(&mut call, 1..count)?;
    call.gives_bool(move |args| {
        let left = args.get(0)?;
        let is_equal = |(index, comparison)| Ok(against(args, &left, index, comparison)?.map(Ordering::is_eq));
        decide(true, (1..).zip(comparisons.iter().copied()).map(is_equal))
    })
}

fn between(mut call: Call<'_>) -> Result<Node> {
    adapt(&mut call, 0, 1)?;
    adapt(&mut call, 0, 2)?;
    let comparison = ordering_of(&call, "BETWEEN")?;
    call.gives_bool(move |args| {
        let value = args.get(0)?;
        let bounds = [(1, Ordering::Less), (2, Ordering::Greater)].into_iter();
        decide(
            false,
            bounds.map(|(index, outside)| Ok(against(args, &value, index, comparison)?.map(|it| it != outside))),
        )
    })
}

/// The one way in which all arguments are compared.
fn ordering_of(call: &Call<'_>, name: &str) -> Result<Comparison> {
    match Comparison::of(&call.types().collect::<Vec<_>>(), call.types())? {
        Comparison::Json => Err(unsupported(format_args!("{name} on JSON"))),
        comparison => Ok(comparison),
    }
}

/// Pairs of a condition and a result, then the result if none holds.
fn case(call: Call<'_>) -> Result<Node> {
    let last = call.args.len() - 1;
    let ty = Type::common((1..last).step_by(2).chain([last]).map(|index| call.ty(index)))?;
    call.gives(ty, move |args| {
        for condition in (0..last).step_by(2) {
            if args.truth(condition)? == Some(true) {
                return args.widened(condition + 1, ty);
            }
        }
        args.widened(last, ty)
    })
}

/// A value, pairs of a candidate and a result, then the result if none is equal.
fn case_of(mut call: Call<'_>) -> Result<Node> {
    let last = call.args.len() - 1;
    let comparisons = Comparison::equalities(&mut call, (1..last).step_by(2))?;
    let ty = Type::common((2..last).step_by(2).chain([last]).map(|index| call.ty(index)))?;
    call.gives(ty, move |args| {
        if let Some(value) = nullable(args.get(0))? {
            for (candidate, comparison) in (1..).step_by(2).zip(&comparisons) {
                if against(args, &value, candidate, *comparison)? == Some(Ordering::Equal) {
                    return args.widened(candidate + 1, ty);
                }
            }
        }
        args.widened(last, ty)
    })
}

fn coalesce(call: Call<'_>) -> Result<Node> {
    let ty = Type::common(call.types())?;
    call.gives(ty, move |args| {
        let mut values = (0..args.len()).map(|index| args.widened(index, ty));
        values.find(|value| !matches!(value, Err(Stop::Null))).unwrap_or(Err(Stop::Null))
    })
}

fn null_if(mut call: Call<'_>) -> Result<Node> {
    let comparison = Comparison::equalities(&mut call, 1..2)?[0];
    let ty = Type::common([call.ty(0)])?;
    call.gives(ty, move |args| match args.get(0)? {
        value if against(args, &value, 1, comparison)? == Some(Ordering::Equal) => Err(Stop::Null),
        value if ty.is_string() => Ok(Datum::Bytes(value.text())),
        value => Ok(value),
    })
}

fn extreme(call: Call<'_>, wanted: Ordering) -> Result<Node> {
    let ty = Type::common(call.types())?;
    if ty.is_string() && call.types().any(|ty| ty.is_date() || ty.is_time()) {
        return Err(unsupported("GREATEST or LEAST of times and other types"));
    }
    ordering_of(&call, "GREATEST or LEAST")?;
    let comparison = Comparison::of(&[ty, ty], [ty])?;
    call.gives(ty, move |args| {
        (1..args.len()).try_fold(args.widened(0, ty)?, |best, index| {
            let next = args.widened(index, ty)?;
            // Of equal strings, the last is the greatest.
            Ok(if comparison.order(&next, &best, args.scope.zone).then(Ordering::Greater) == wanted {
                next
            } else {
                best
            })
        })
    })
}
