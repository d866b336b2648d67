//! The functions that look for one string in another under a collation.

use regex::bytes::RegexBuilder;
use tiderace_common::Result;

use super::{Function, function};
use crate::expr::collation::Order;

use crate::expr::node::{Call, Node};
use crate::expr::types::Type;
use crate::expr::{refusal, unsupported};

/// The most memory of a compiled regular expression.
const MAX_REGEX_BYTES: usize = 2 << 20;

pub(super) const ALL: &[Function] = &[
    function(&["LIKE"], 2..=3, like),
    function(&["regexp_like"], 2..=3, regexp_like),
    function(&["locate", "position"], 2..=3, |call| locate(call, 0, 1)),
    function(&["instr"], 2..=2, |call| locate(call, 1, 0)),
    function(&["strcmp"], 2..=2, |call| {
        let order = order_of(&call)?;
        call.gives_int(move |args| Ok(order.compare(&args.text(0)?, &args.text(1)?) as i8))
    }),
    function(&["find_in_set"], 2..=2, |call| {
        let order = order_of(&call)?;
        call.gives_int(move |args| {
            let (wanted, list) = (args.text(0)?, args.text(1)?);
            let mut members = list.split(|byte| *byte == b',').filter(|_| !list.is_empty());
            Ok(members.position(|member| order.weights(member).eq(order.weights(&wanted))).map_or(0, |at| at + 1))
        })
    }),
];

fn order_of(call: &Call<'_>) -> Result<Order> {
    Type::collate(call.types().take(2))?.collation.order()
}

fn like(call: Call<'_>) -> Result<Node> {
    let order = order_of(&call)?;
    let escape = if call.args.len() > 2 { call.constant_text(2, "ESCAPE")?.into_owned() } else { b"\\".into() };
    if Order::CodePoints.characters(&escape).count() > 1 {
        return Err(refusal("ESCAPE takes one character"));
    }
    call.gives_bool(move |args| Ok(is_like(&args.text(0)?, &args.text(1)?, &escape, order)))
}

/// Only the last `%` is ever tried again, so this needs no recursion and at most quadratic time.
fn is_like(mut text: &[u8], mut pattern: &[u8], escape: &[u8], order: Order) -> bool {
    let mut retry = None;
    loop {
        let step = match order.split_first(pattern) {
            None if text.is_empty() => return true,
            None => None,
            Some((b"%", rest)) => {
                retry = Some((text, rest));
                Some((text, rest))
            }
            Some((first, rest)) => {
                let escaped = order.split_first(rest).filter(|_| first == escape);
                let (wanted, rest) = escaped.unwrap_or((first, rest));
                let fits = |found| escaped.is_none() && wanted == b"_" || order.weight(found) == order.weight(wanted);
                order.split_first(text).filter(|(found, _)| fits(found)).map(|(_, text)| (text, rest))
            }
        };
        let next = step.or_else(|| {
            retry = retry.and_then(|(text, pattern)| Some((order.split_first(text)?.1, pattern)));
            retry
        });
        let Some(next) = next else { return false };
        (text, pattern) = next;
    }
}

fn regexp_like(call: Call<'_>) -> Result<Node> {
    let collation = Type::collate(call.types().take(2))?.collation;
    if collation.is_binary() {
        return Err(unsupported("REGEXP on a binary string"));
    }
    let pattern = call.constant_text(1, "the pattern of REGEXP")?;
    let mut builder = RegexBuilder::new(&String::from_utf8_lossy(&pattern));
    builder.case_insensitive(collation.ignores_case()).size_limit(MAX_REGEX_BYTES);
    let flags = if call.args.len() > 2 { call.constant_text(2, "the match type")? } else { Default::default() };
    for flag in flags.iter() {
        match flag {
            b'c' | b'i' => builder.case_insensitive(*flag == b'i'),
            b'm' => builder.multi_line(true),
            b'n' | b's' => builder.dot_matches_new_line(true),
            _ => return Err(unsupported(format_args!("the match type `{}`", flag.escape_ascii()))),
        };
    }
    let regex = builder.build().map_err(|error| refusal(format_args!("the pattern of REGEXP: {error}")))?;
    call.gives_bool(move |args| Ok(regex.is_match(&args.text(0)?)))
}

fn locate(call: Call<'_>, needle: usize, haystack: usize) -> Result<Node> {
    let order = order_of(&call)?;
    call.gives_int(move |args| {
        let (needle, haystack) = (args.text(needle)?, args.text(haystack)?);
        let from = if args.len() > 2 { args.int(2)? } else { 1 };
        let (wanted, length) = (order.weights(&needle), order.characters(&needle).count());
        let suffixes = std::iter::successors(Some(&*haystack), |rest| Some(order.split_first(rest)?.1));
        let mut candidates = (1..).zip(suffixes).filter(|(position, _)| (1..=*position).contains(&from));
        Ok(candidates.find(|(_, rest)| order.weights(rest).take(length).eq(wanted.clone())).map_or(0, |(at, _)| at))
    })
}
