//! The functions that measure, cut and build strings.

use std::borrow::Cow;
use std::ops::Range;

use tiderace_common::Result;

use super::{Function, MANY, function};
use crate::expr::collation::Order;
use crate::expr::datum::{Bytes, Datum, Outcome, Stop, nullable};
use crate::expr::node::{Args, Call, Node};
use crate::expr::types::Type;

/// The most bytes of a string that a function builds.
const MAX_BYTES: usize = 16 << 20;

pub(super) const ALL: &[Function] = &[
    function(&["length", "octet_length"], 1..=1, |call| call.gives_int(|args| Ok(args.text(0)?.len()))),
    function(&["bit_length"], 1..=1, |call| call.gives_int(|args| Ok(args.text(0)?.len() * 8))),
    function(&["char_length", "character_length"], 1..=1, |call| {
        let units = call.ty(0).collated().collation.units();
        call.gives_int(move |args| Ok(units.characters(&args.text(0)?).count()))
    }),
    function(&["ascii"], 1..=1, |call| call.gives_int(|args| Ok(args.text(0)?.first().copied().unwrap_or(0)))),
    function(&["crc32"], 1..=1, |call| {
        call.gives(Type::UNSIGNED, |args| Ok(Datum::Int(crc32fast::hash(&args.text(0)?).into())))
    }),
    function(&["hex"], 1..=1, to_hex),
    function(&["concat"], 1..=MANY, |call| {
        build(call, 0..MANY, |args, _| join((0..args.len()).map(|index| args.text(index)), b""))
    }),
    function(&["concat_ws"], 2..=MANY, |call| {
        build(call, 0..MANY, |args, _| {
            join((1..args.len()).filter_map(|index| nullable(args.text(index)).transpose()), &args.text(0)?)
        })
    }),
    function(&["lower", "lcase"], 1..=1, |call| build(call, [0], |args, units| recase(args, units, lower))),
    function(&["upper", "ucase"], 1..=1, |call| build(call, [0], |args, units| recase(args, units, upper))),
    function(&["left"], 2..=2, |call| build(call, [0], |args, units| Ok(part(args.text(0)?, units, 0, args.int(1)?)))),
    function(&["right"], 2..=2, |call| build(call, [0], right)),
    function(&["substring", "substr", "mid"], 2..=3, |call| build(call, [0], substring)),
    function(&["substring_index"], 3..=3, |call| build(call, [0], substring_index)),
    function(&["trim"], 1..=2, |call| build(call, [0], |args, _| trim(args, true, true))),
    function(&["TRIM LEADING"], 1..=2, |call| build(call, [0], |args, _| trim(args, true, false))),
    function(&["TRIM TRAILING"], 1..=2, |call| build(call, [0], |args, _| trim(args, false, true))),
    function(&["ltrim"], 1..=1, |call| build(call, [0], |args, _| trim(args, true, false))),
    function(&["rtrim"], 1..=1, |call| build(call, [0], |args, _| trim(args, false, true))),
    function(&["replace"], 3..=3, |call| build(call, [0], replace)),
    function(&["reverse"], 1..=1, |call| build(call, [0], reverse)),
    function(&["repeat"], 2..=2, |call| build(call, [0], repeat)),
    function(&["lpad"], 3..=3, |call| build(call, [0], |args, units| pad(args, units, true))),
    function(&["rpad"], 3..=3, |call| build(call, [0], |args, units| pad(args, units, false))),
];

/// A function that gives a string in the collation of the arguments at `collating`.
fn build(
    call: Call<'_>,
    collating: impl IntoIterator<Item = usize>,
    compute: for<'a> fn(Args<'a>, Order) -> Outcome<Bytes<'a>>,
) -> Result<Node> {
    let collated = Type::collate(collating.into_iter().map_while(|index| Some(call.args.get(index)?.ty)))?;
    call.gives(Type::Text(collated), move |args| compute(args, collated.collation.units()).map(Datum::Bytes))
}

pub(super) fn bounded(length: usize) -> Outcome<usize> {
    if length > MAX_BYTES { Err(Stop::Fault("a string would be longer than 16 MiB")) } else { Ok(length) }
}

pub(super) fn slice(text: Bytes<'_>, range: Range<usize>) -> Bytes<'_> {
    match text {
        Cow::Borrowed(text) => text[range].into(),
        Cow::Owned(text) => text[range].to_vec().into(),
    }
}

fn count(number: i128) -> usize {
    number.max(0).try_into().unwrap_or(usize::MAX)
}

fn join<T: AsRef<[u8]>>(parts: impl Iterator<Item = Outcome<T>>, separator: &[u8]) -> Outcome<Bytes<'static>> {
    let mut joined = Vec::new();
    for (nth, part) in parts.enumerate() {
        for bytes in [if nth == 0 { b"" } else { separator }, part?.as_ref()] {
            bounded(joined.len() + bytes.len())?;
            joined.extend_from_slice(bytes);
        }
    }
    Ok(joined.into())
}

fn to_hex(call: Call<'_>) -> Result<Node> {
    let is_number = call.ty(0).is_number();
    call.gives(Type::TEXT, move |args| {
        let digits = if is_number {
            format!("{:X}", args.decimal(0).map(Datum::Decimal)?.int() as u64)
        } else {
            let bytes = args.text(0)?;
            bounded(bytes.len() * 2).map(|_| hex::encode_upper(bytes))?
        };
        Ok(Datum::Bytes(digits.into_bytes().into()))
    })
}

fn lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

/// One character never becomes several, as `ß` would.
fn upper(character: char) -> char {
    Some(character.to_uppercase()).filter(|it| it.len() == 1).and_then(|mut it| it.next()).unwrap_or(character)
}

fn recase(args: Args<'_>, units: Order, map: fn(char) -> char) -> Outcome<Bytes<'_>> {
    let text = args.text(0)?;
    if units == Order::Bytes {
        return Ok(text);
    }
    let mut mapped = Vec::with_capacity(text.len());
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars().map(map) {
            mapped.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
        mapped.extend_from_slice(chunk.invalid());
    }
    Ok(mapped.into())
}

/// At most `length` characters, after the first `skipped`.
fn part(text: Bytes<'_>, units: Order, skipped: i128, length: i128) -> Bytes<'_> {
    let start = units.offset(&text, count(skipped));
    let end = start + units.offset(&text[start..], count(length));
    slice(text, start..end)
}

fn right(args: Args<'_>, units: Order) -> Outcome<Bytes<'_>> {
    let (text, length) = (args.text(0)?, args.int(1)?);
    let skipped = units.characters(&text).count() as i128 - length;
    Ok(part(text, units, skipped, length))
}

fn substring(args: Args<'_>, units: Order) -> Outcome<Bytes<'_>> {
    let (text, position) = (args.text(0)?, args.int(1)?);
    let length = if args.len() > 2 { args.int(2)? } else { i128::MAX };
    let skipped = if position < 0 { units.characters(&text).count() as i128 + position } else { position - 1 };
    Ok(part(text, units, skipped, if skipped < 0 { 0 } else { length }))
}

/// Where `needle`, which is not empty, occurs without overlap, from the left.
fn occurrences(text: &[u8], needle: &[u8]) -> impl Iterator<Item = usize> + Clone {
    let mut from = 0;
    std::iter::from_fn(move || {
        let at = from + text[from..].windows(needle.len()).position(|window| window == needle)?;
        from = at + needle.len();
        Some(at)
    })
}

fn substring_index(args: Args<'_>, _: Order) -> Outcome<Bytes<'_>> {
    let (text, delimiter, wanted) = (args.text(0)?, args.text(1)?, args.int(2)?);
    let range = if delimiter.is_empty() || wanted == 0 {
        0..0
    } else if wanted > 0 {
        0..occurrences(&text, &delimiter).nth(count(wanted - 1)).unwrap_or(text.len())
    } else {
        let mut found = occurrences(&text, &delimiter);
        let nth = found.clone().count().checked_sub(count(-wanted));
        nth.and_then(|nth| found.nth(nth)).map_or(0, |at| at + delimiter.len())..text.len()
    };
    Ok(slice(text, range))
}

fn trim(args: Args<'_>, leading: bool, trailing: bool) -> Outcome<Bytes<'_>> {
    let text = args.text(0)?;
    let unwanted = if args.len() > 1 { args.text(1)? } else { b" ".into() };
    let mut kept = 0..text.len();
    while leading && !unwanted.is_empty() && text[kept.clone()].starts_with(&unwanted) {
        kept.start += unwanted.len();
    }
    while trailing && !unwanted.is_empty() && text[kept.clone()].ends_with(&unwanted) {
        kept.end -= unwanted.len();
    }
    Ok(slice(text, kept))
}

fn replace(args: Args<'_>, _: Order) -> Outcome<Bytes<'_>> {
    let (text, old, new) = (args.text(0)?, args.text(1)?, args.text(2)?);
    if old.is_empty() {
        return Ok(text);
    }
    let ends = occurrences(&text, &old).chain([text.len()]);
    join(ends.scan(0, |start, end| Some(Ok(&text[std::mem::replace(start, end + old.len())..end]))), &new)
}

fn reverse(args: Args<'_>, units: Order) -> Outcome<Bytes<'_>> {
    let text = args.text(0)?;
    let mut reversed: Vec<u8> = units.characters(&text).flat_map(|bytes| bytes.iter().rev()).copied().collect();
    reversed.reverse();
    Ok(reversed.into())
}

fn repeat(args: Args<'_>, _: Order) -> Outcome<Bytes<'_>> {
    let (text, times) = (args.text(0)?, count(args.int(1)?));
    bounded(text.len().saturating_mul(times))?;
    Ok(text.repeat(times).into())
}

fn pad(args: Args<'_>, units: Order, on_left: bool) -> Outcome<Bytes<'_>> {
    let (text, length, filler) = (args.text(0)?, args.int(1)?, args.text(2)?);
    if length < 0 {
        return Err(Stop::Null);
    }
    let text = part(text, units, 0, length);
    let missing = bounded(count(length))? - units.characters(&text).count();
    let padding = units.characters(&filler).cycle().take(missing);
    let (first, last) = if on_left { (None, Some(&*text)) } else { (Some(&*text), None) };
    join(first.into_iter().chain(padding).chain(last).map(Ok), b"")
}
