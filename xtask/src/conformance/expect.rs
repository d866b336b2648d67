//! Reads the fields of a line, and compares what it expects with what the product made of it.

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use serde_json::Value as Json;
use tiderace_common::schema::Column;
use tiderace_common::value::Value;

pub(super) fn text<'a>(line: &'a Json, field: &str) -> Result<&'a str> {
    line[field].as_str().with_context(|| format!("`{field}` is not a string"))
}

pub(super) fn bytes(line: &Json, field: &str) -> Result<Vec<u8>> {
    hex::decode(text(line, field)?).with_context(|| format!("`{field}` is not hex"))
}

pub(super) fn list<'a>(line: &'a Json, field: &str) -> Result<&'a Vec<Json>> {
    line[field].as_array().with_context(|| format!("`{field}` is not a list"))
}

/// Removes a key that needs a comparison of its own.
pub(super) fn take(expected: &mut Json, key: &str) -> Option<Json> {
    expected.as_object_mut()?.remove(key)
}

/// Requires `observed` to hold all that `expected` does. A key that was not observed is a failure.
pub(super) fn contains(observed: &Json, expected: &Json) -> Result<()> {
    match (observed, expected) {
        (Json::Object(observed), Json::Object(expected)) => {
            for (key, expected) in expected {
                let observed = observed.get(key).with_context(|| format!("cannot check `{key}`"))?;
                contains(observed, expected).with_context(|| key.clone())?;
            }
        }
        (Json::Array(observed), Json::Array(expected)) if observed.len() == expected.len() => {
            for (nth, (observed, expected)) in observed.iter().zip(expected).enumerate() {
                contains(observed, expected).with_context(|| format!("element {nth}"))?;
            }
        }
        // An identifier, in TiDB's two spellings.
        (Json::Object(name), Json::String(_)) if name.get("O") == Some(expected) => {}
        _ => ensure!(observed == expected, "expected {expected}, got {observed}"),
    }
    Ok(())
}

/// Compares the product's text form of `value` with the spelling in a line.
pub(super) fn value(column: &Column, value: Value<'_>, expected: &Json) -> Result<()> {
    let expected = match (expected, value) {
        (Json::Null, Value::Null) => return Ok(()),
        (Json::String(expected), _) if !value.is_null() => expected,
        _ => bail!("expected {expected}, got {value:?}"),
    };
    let mut printed = Vec::new();
    value.write_text(column, &TimeZone::UTC, &mut printed);
    let printed = match value {
        Value::Binary(_) => format!("0x{}", hex::encode(printed)),
        _ => String::from_utf8(printed)?,
    };
    let is_same = match value {
        Value::Int(_) => printed.parse::<i64>()? == expected.parse::<i64>()?,
        Value::Float(_) => printed.parse::<f32>()? == expected.parse::<f32>()?,
        Value::Double(_) => printed.parse::<f64>()? == expected.parse::<f64>()?,
        Value::Json(_) => same_json(&printed.parse()?, &expected.parse()?),
        Value::Vector(_) => serde_json::from_str::<Vec<f32>>(&printed)? == serde_json::from_str::<Vec<f32>>(expected)?,
        Value::DateTime(_) | Value::Timestamp(_) | Value::Time(_) => {
            without_idle_fraction(&printed) == without_idle_fraction(expected)
        }
        _ => printed == *expected,
    };
    ensure!(is_same, "expected {expected:?}, got {printed:?}");
    Ok(())
}

/// Compares a list of values, one for each column.
pub(super) fn values(columns: &[Column], values: &[Value<'_>], expected: &Json) -> Result<()> {
    let expected = expected.as_array().context("the expected values are not a list")?;
    ensure!(expected.len() == values.len(), "expected {expected:?}, got {values:?}");
    let mut cases = columns.iter().zip(values).zip(expected);
    cases.try_for_each(|((column, decoded), expected)| value(column, *decoded, expected))
}

fn without_idle_fraction(time: &str) -> &str {
    if time.contains('.') { time.trim_end_matches('0').trim_end_matches('.') } else { time }
}

/// Numbers are compared by value.
fn same_json(one: &Json, other: &Json) -> bool {
    match (one, other) {
        (Json::Number(a), Json::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_json(a, b)),
        (Json::Object(a), Json::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same_json(a, b)))
        }
        _ => one == other,
    }
}
