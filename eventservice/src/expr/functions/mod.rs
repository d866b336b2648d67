//! Operators and functions. Each decides its type when it is bound, and gives a closure that computes its value.

mod arithmetic;
mod cast;
mod dates;
mod json;
mod json_path;
mod logic;
mod patterns;
mod strings;

use std::ops::RangeInclusive;

use tiderace_common::Result;

pub(super) use self::cast::{cast, store};
pub(super) use self::dates::Unit;
pub(super) use self::json::{compare_json, json_scalar, parse_json, write_json};
use super::node::{Call, Node};
use super::{refusal, unsupported};

pub(super) struct Function {
    pub names: &'static [&'static str],
    pub arity: RangeInclusive<usize>,
    pub bind: fn(Call<'_>) -> Result<Node>,
}

const MANY: usize = usize::MAX;

/// Those that read the clock and may be written without brackets.
const BARE: [&str; 8] = [
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
    "utc_date",
    "utc_time",
    "utc_timestamp",
];
const UNSTABLE: [&str; 6] = ["now", "sysdate", "curdate", "curtime", "rand", "uuid"];

const fn function(
    names: &'static [&'static str],
    arity: RangeInclusive<usize>,
    bind: fn(Call<'_>) -> Result<Node>,
) -> Function {
    Function { names, arity, bind }
}

pub(super) fn is_bare(word: &str) -> bool {
    BARE.iter().any(|name| name.eq_ignore_ascii_case(word))
}

pub(super) fn all() -> impl Iterator<Item = &'static Function> {
    [logic::ALL, arithmetic::ALL, patterns::ALL, strings::ALL, dates::ALL, json::ALL].into_iter().flatten()
}

pub(super) fn find(name: &str) -> Result<&'static Function> {
    all().find(|function| function.names.contains(&name)).ok_or_else(|| {
        let what = format!("the function {:.64}", name.to_uppercase());
        if is_bare(name) || UNSTABLE.contains(&name) {
            refusal(format_args!("{what} is not supported: a row that is read again could get another answer"))
        } else {
            unsupported(what)
        }
    })
}
