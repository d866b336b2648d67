//! Expectations that say what they found.

use std::collections::BTreeSet;
use std::panic::Location;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub(super) use crate::e2e::cases::same;

/// Every password and token of the suite holds this.
pub(super) const SECRET: &str = "hunter2";
const WAIT_LIMIT: Duration = Duration::from_secs(150);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[track_caller]
pub(super) fn mentions(text: impl ToString, words: &[&str]) -> Result<()> {
    let text = text.to_string();
    let missing: Vec<_> = words.iter().filter(|word| !text.contains(**word)).collect();
    ensure!(missing.is_empty(), "{}: {missing:?} missing from: {text}", Location::caller());
    Ok(())
}

#[track_caller]
pub(super) fn lacks(text: impl ToString, word: &str) -> Result<()> {
    let text = text.to_string();
    ensure!(!text.contains(word), "{}: {word:?} stands in: {text}", Location::caller());
    Ok(())
}

pub(super) fn keeps_secrets(text: &str) -> Result<()> {
    ensure!(!text.contains(SECRET), "a secret is shown in: {text}");
    Ok(())
}

/// The object has these fields and no others. One that ends in `?` may be missing.
#[track_caller]
pub(super) fn has_fields(object: &Value, names: &str) -> Result<()> {
    let found: BTreeSet<_> = object.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
    let is_expected = |name: &&str| !name.ends_with('?') || found.contains(name.trim_end_matches('?'));
    let expected = names.split_whitespace().filter(is_expected).map(|name| name.trim_end_matches('?'));
    same(&found, &expected.collect::<BTreeSet<_>>()).with_context(|| object.to_string())
}

/// All that `expected` holds is in `found`, at any depth of objects.
#[track_caller]
pub(super) fn includes(found: &Value, expected: Value) -> Result<()> {
    fn holds(found: &Value, expected: &Value) -> bool {
        match expected.as_object() {
            Some(fields) => found.is_object() && fields.iter().all(|(name, field)| holds(&found[name], field)),
            None => found == expected,
        }
    }
    ensure!(holds(found, &expected), "{}: expected {expected} in {found}", Location::caller());
    Ok(())
}

pub(super) fn number(value: &Value) -> Result<u64> {
    value.as_u64().with_context(|| format!("{value} is not a whole number"))
}

pub(super) fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("{value} is not a string"))
}

pub(super) fn array(value: &Value) -> Result<&[Value]> {
    value.as_array().map(Vec::as_slice).with_context(|| format!("{value} is not an array"))
}

/// The items of a `{total, items}`.
pub(super) fn items(list: &Value) -> Result<&[Value]> {
    has_fields(list, "total items")?;
    let items = array(&list["items"])?;
    same(&list["total"], items.len()).map(|()| items)
}

/// `YYYY-MM-DD hh:mm:ss.mmm`. The nodes' zone is UTC.
pub(super) fn wall_clock(ts: u64) -> Result<String> {
    Ok(jiff::Timestamp::from_millisecond((ts >> 18).cast_signed())?.strftime("%F %T%.3f").to_string())
}

/// Reads until `check` passes, and returns what was read. An error of `read` is final.
pub(super) async fn until<T>(
    mut read: impl AsyncFnMut() -> Result<T>,
    mut check: impl FnMut(&T) -> Result<()>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        let found = read().await?;
        match check(&found) {
            Ok(()) => return Ok(found),
            Err(error) if started.elapsed() > WAIT_LIMIT => return Err(error.context(format!("after {WAIT_LIMIT:?}"))),
            Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_are_exact_unless_marked() {
        let object = json!({"a": 1, "b": null});
        assert!(has_fields(&object, "b? a c?").is_ok());
        assert!(has_fields(&object, "a").is_err());
        assert!(has_fields(&object, "a b c").is_err());
    }

    #[test]
    fn inclusion_looks_into_objects_but_not_arrays() {
        let found = json!({"a": {"b": 1, "c": [1, 2]}});
        assert!(includes(&found, json!({"a": {"b": 1}, "d": null})).is_ok());
        assert!(includes(&found, json!({"a": {"b": 2}})).is_err());
        assert!(includes(&found, json!({"a": {"c": [1]}})).is_err());
        assert!(includes(&found, json!({"d": {}})).is_err());
    }
}
