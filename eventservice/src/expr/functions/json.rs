//! The functions on JSON documents, and how documents compare and print.
//!
//! The parser refuses documents that nest more than 128 deep, which bounds the recursions here.

use std::borrow::Cow;
use std::cmp::Ordering;

use serde_json::{Map, Value as Json};
use tiderace_common::Result;

use super::json_path::Path;
use super::{Function, function};
use crate::expr::collation::{Collated, Collation};
use crate::expr::datum::{Datum, Outcome, Stop, write_double};
use crate::expr::node::{Args, Call, Node};
use crate::expr::refusal;
use crate::expr::types::Type;

/// Each path may copy the whole document.
const MAX_PATHS: usize = 16;
/// The longest text of a document that is built from several paths.
const MAX_BUILT_BYTES: usize = 16 << 20;

pub(super) const ALL: &[Function] = &[
    function(&["json_extract"], 2..=1 + MAX_PATHS, extract),
    function(&["json_unquote"], 1..=1, unquote),
    function(&["json_type"], 1..=1, |call| {
        on_documents(call, 1)?
            .gives(Type::TEXT, |args| Ok(Datum::Bytes(type_name(&*document(args, 0)?).as_bytes().into())))
    }),
    function(&["json_valid"], 1..=1, |call| {
        let is_text = call.ty(0).is_string();
        call.gives_bool(move |args| match args.get(0)? {
            Datum::Json(_) => Ok(true),
            other => Ok(is_text && parse_json(&other.text()).is_ok()),
        })
    }),
    function(&["json_length"], 1..=2, |call| {
        inspect(call, 1, Type::INT, |_, found| {
            Ok(found.as_array().map(Vec::len).or(found.as_object().map(Map::len)).unwrap_or(1))
        })
    }),
    function(&["json_contains"], 2..=3, |call| {
        inspect(call, 2, Type::Bool, |args, found| Ok(contains(found, &*document(args, 1)?).into()))
    }),
];

pub(in crate::expr) fn parse_json(text: &[u8]) -> Outcome<Json> {
    serde_json::from_slice(text).map_err(|_| Stop::Fault("a JSON text is invalid or nests too deeply"))
}

/// Checks that the first `count` arguments are documents or their text.
fn on_documents(call: Call<'_>, count: usize) -> Result<Call<'_>> {
    let fits =
        |ty: Type| matches!(ty, Type::Json | Type::Null) || ty.is_string() && !ty.collated().collation.is_binary();
    if call.types().take(count).all(fits) { Ok(call) } else { Err(refusal("a JSON function needs JSON or text")) }
}

fn document(args: Args<'_>, index: usize) -> Outcome<Cow<'_, Json>> {
    match args.get(index)? {
        Datum::Json(json) => Ok(json),
        text => parse_json(&text.text()).map(Cow::Owned),
    }
}

fn paths(call: &Call<'_>, first: usize) -> Result<Vec<Path>> {
    (first..call.args.len()).map(|index| Path::parse(&call.constant_text(index, "a JSON path")?)).collect()
}

fn extract(call: Call<'_>) -> Result<Node> {
    let paths = paths(&call, 1)?;
    let gives_array = paths.len() > 1 || paths.iter().any(Path::has_wildcard);
    on_documents(call, 1)?.gives(Type::Json, move |args| {
        let document = document(args, 0)?;
        let found: Vec<_> = paths.iter().flat_map(|path| path.find(&document)).collect();
        if paths.len() > 1 && found.iter().map(|it| it.to_string().len()).sum::<usize>() > MAX_BUILT_BYTES {
            return Err(Stop::Fault("a JSON document would be longer than 16 MiB"));
        }
        let first = *found.first().ok_or(Stop::Null)?;
        Ok(Datum::Json(Cow::Owned(if gives_array { found.into_iter().cloned().collect() } else { first.clone() })))
    })
}

/// A function of `documents` documents, the first of which may be narrowed by a path that follows them.
fn inspect(call: Call<'_>, documents: usize, ty: Type, compute: fn(Args<'_>, &Json) -> Outcome<usize>) -> Result<Node> {
    let path = paths(&call, documents)?.pop();
    if path.as_ref().is_some_and(Path::has_wildcard) {
        return Err(refusal("only JSON_EXTRACT takes a path with a wildcard"));
    }
    on_documents(call, documents)?.gives(ty, move |args| {
        let document = document(args, 0)?;
        let found = path.as_ref().map_or(Some(&*document), |path| path.find(&document).pop());
        Ok(Datum::Int(compute(args, found.ok_or(Stop::Null)?)? as i128))
    })
}

fn unquote(call: Call<'_>) -> Result<Node> {
    on_documents(call, 1)?.gives(Type::Text(Collated::literal(Collation::DEFAULT)), |args| {
        let json = match args.get(0)? {
            Datum::Json(json) => json,
            other => match other.text() {
                text if matches!(*text, [b'"', .., b'"']) => Cow::Owned(parse_json(&text)?),
                text => return Ok(Datum::Bytes(text)),
            },
        };
        Ok(Datum::Bytes(match json.into_owned() {
            Json::String(text) => text.into_bytes().into(),
            other => Datum::Json(Cow::Owned(other)).text(),
        }))
    })
}

fn type_name(json: &Json) -> &'static str {
    match json {
        Json::Null => "NULL",
        Json::Bool(_) => "BOOLEAN",
        Json::Number(number) if number.is_i64() => "INTEGER",
        Json::Number(number) if number.is_u64() => "UNSIGNED INTEGER",
        Json::Number(_) => "DOUBLE",
        Json::String(_) => "STRING",
        Json::Array(_) => "ARRAY",
        Json::Object(_) => "OBJECT",
    }
}

fn contains(target: &Json, candidate: &Json) -> bool {
    match (target, candidate) {
        (Json::Object(target), Json::Object(candidate)) => {
            candidate.iter().all(|(key, wanted)| target.get(key).is_some_and(|found| contains(found, wanted)))
        }
        (Json::Array(elements), Json::Array(wanted)) => {
            wanted.iter().all(|wanted| elements.iter().any(|element| contains(element, wanted)))
        }
        (Json::Array(elements), _) => elements.iter().any(|element| contains(element, candidate)),
        _ => order(target, candidate).is_eq(),
    }
}

/// What a document is where a number is wanted.
pub(in crate::expr) fn json_scalar(json: &Json) -> Datum<'_> {
    match json {
        Json::Bool(truth) => (*truth).into(),
        Json::Number(number) => {
            number.as_i128().map_or_else(|| Datum::Double(number.as_f64().unwrap_or(0.0)), Datum::Int)
        }
        Json::String(text) => Datum::Bytes(text.as_bytes().into()),
        Json::Null | Json::Array(_) | Json::Object(_) => Datum::Int(0),
    }
}

/// A string becomes a JSON string, and is not parsed.
pub(super) fn to_json(value: Datum<'_>) -> Cow<'_, Json> {
    Cow::Owned(match value {
        Datum::Json(json) => return json,
        Datum::Int(number) => serde_json::Number::from_i128(number).map_or(Json::Null, Json::Number),
        Datum::Decimal(_) | Datum::Float(_) | Datum::Double(_) => value.double().into(),
        other => String::from_utf8_lossy(&other.text()).into(),
    })
}

pub(in crate::expr) fn compare_json(left: &Datum<'_>, right: &Datum<'_>) -> Ordering {
    order(&to_json(left.borrowed()), &to_json(right.borrowed()))
}

fn order(left: &Json, right: &Json) -> Ordering {
    let rank = |json: &Json| match json {
        Json::Null => 0,
        Json::Number(_) => 1,
        Json::String(_) => 2,
        Json::Object(_) => 3,
        Json::Array(_) => 4,
        Json::Bool(truth) => 5 + u8::from(*truth),
    };
    match (left, right) {
        (Json::Number(_), Json::Number(_)) => match (json_scalar(left), json_scalar(right)) {
            (Datum::Double(left), Datum::Double(right)) => left.partial_cmp(&right).unwrap_or(Ordering::Equal),
            (left, right) => left.decimal().compare(&right.decimal()),
        },
        (Json::String(left), Json::String(right)) => left.cmp(right),
        (Json::Array(left), Json::Array(right)) => {
            let mut orders = left.iter().zip(right).map(|(left, right)| order(left, right));
            orders.find(|order| order.is_ne()).unwrap_or(left.len().cmp(&right.len()))
        }
        (Json::Object(left), Json::Object(right)) => left.len().cmp(&right.len()).then_with(|| {
            let pairs = members(left).into_iter().zip(members(right));
            let mut orders = pairs.map(|(left, right)| left.0.cmp(right.0).then_with(|| order(left.1, right.1)));
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        }),
        _ => rank(left).cmp(&rank(right)),
    }
}

/// In MySQL's order: shorter keys first.
pub(super) fn members(object: &Map<String, Json>) -> Vec<(&String, &Json)> {
    let mut members: Vec<_> = object.iter().collect();
    members.sort_unstable_by_key(|(key, _)| (key.len(), *key));
    members
}

pub(in crate::expr) fn write_json(json: &Json, out: &mut Vec<u8>) {
    let separator = |nth: usize| if nth == 0 { &b""[..] } else { b", " };
    match json {
        Json::Array(elements) => {
            out.push(b'[');
            for (nth, element) in elements.iter().enumerate() {
                out.extend(separator(nth));
                write_json(element, out);
            }
            out.push(b']');
        }
        Json::Object(object) => {
            out.push(b'{');
            for (nth, (key, value)) in members(object).into_iter().enumerate() {
                out.extend(separator(nth));
                write_json(&key.as_str().into(), out);
                out.extend(b": ");
                write_json(value, out);
            }
            out.push(b'}');
        }
        Json::Number(number) if number.is_f64() => {
            let start = out.len();
            write_double(number.as_f64().unwrap_or(0.0), out);
            if !out[start..].iter().any(|byte| b".e".contains(byte)) {
                out.extend(b".0");
            }
        }
        scalar => out.extend(scalar.to_string().bytes()),
    }
}
