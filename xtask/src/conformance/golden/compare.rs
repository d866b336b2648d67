//! Compares what the product made of a case with what TiCDC does.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Result, bail, ensure};
use serde_json::Value as Json;

use super::case::{Case, Matching};
use super::messages::COLUMN;
use super::output::{Output, only};
use super::upstream::words;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Same,
    /// All that differs is meant to, for this reason.
    Deliberate(String),
}

struct Difference<'a> {
    path: Vec<String>,
    expected: Option<&'a Json>,
    observed: Option<&'a Json>,
}

pub(super) fn judge(case: &Case, mut observed: Json, output: &Output) -> Result<Verdict> {
    let Some(expected) = case.expect.as_object().filter(|members| !members.is_empty()) else {
        bail!("the case expects nothing");
    };
    if let Some(members) = observed.as_object_mut() {
        members.retain(|name, _| expected.contains_key(name));
    }
    let mut differences = Vec::new();
    compare(case, Vec::new(), Some(&case.expect), Some(&observed), &mut differences);
    let mut reasons = Vec::new();
    for difference in &differences {
        let reason = difference.reason(case, output);
        ensure!(reason.is_some(), "{}", differences.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
        reasons.extend(reason.map(|reason| format!("{reason}; all else matches. {difference}")));
    }
    Ok(if reasons.is_empty() { Verdict::Same } else { Verdict::Deliberate(reasons.join("\n")) })
}

fn compare<'a>(
    case: &Case,
    path: Vec<String>,
    expected: Option<&'a Json>,
    observed: Option<&'a Json>,
    differences: &mut Vec<Difference<'a>>,
) {
    if case.ignore.contains(&path.join(".")) || (expected.is_none() && case.matching == Matching::Subset) {
        return;
    }
    let below = |step: &dyn ToString| [&path[..], &[step.to_string()]].concat();
    match (expected, observed) {
        (Some(Json::Object(expected)), Some(Json::Object(observed))) => {
            for name in expected.keys().chain(observed.keys()).collect::<BTreeSet<_>>() {
                compare(case, below(name), expected.get(name), observed.get(name), differences);
            }
        }
        (Some(Json::Array(expected)), Some(Json::Array(observed))) if expected.len() == observed.len() => {
            for (nth, (expected, observed)) in expected.iter().zip(observed).enumerate() {
                compare(case, below(&nth), Some(expected), Some(observed), differences);
            }
        }
        (Some(Json::Number(a)), Some(Json::Number(b))) if (a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64() => {}
        _ if expected == observed => {}
        _ => differences.push(Difference { path, expected, observed }),
    }
}

impl Difference<'_> {
    /// Which of the two deliberate differences it is.
    fn reason(&self, case: &Case, output: &Output) -> Option<&'static str> {
        let (name, expected) = (self.path.last()?.as_str(), self.expected?);
        match self.observed? {
            Json::Null => {
                self.is_null_despite_default(case, output)?.then_some("a NULL stays NULL whatever the column's default")
            }
            Json::String(text) if case.kind == "ddl" && matches!(name, "sql" | "q" | "ddl") && expected.is_string() => {
                let typed = case.statements().next_back()?;
                is_respelling(text, typed, expected.as_str()?)
                    .then_some("DDL text is rewritten by tokens, not reprinted")
            }
            _ => None,
        }
    }

    /// Whether its column has a default and is NULL, in its image of the message's row. `None` if it is in no image.
    fn is_null_despite_default(&self, case: &Case, output: &Output) -> Option<bool> {
        let rows = output.change(case).ok()?;
        let (change, path) = (only(&rows).ok()?, self.path.iter().map(String::as_str).collect::<Vec<_>>());
        let (image, name) = match path[..] {
            ["datum"] => (change.after(), COLUMN),
            [.., "before" | "old", name] | [.., "old", "0", name] => (change.before(), name),
            [.., "after" | "data", name] => (change.after(), name),
            // canal-json has a deleted row there too.
            [.., "data", "0", name] => (change.after().or(change.before()), name),
            _ => return None,
        };
        let row = image?;
        let (column, value) =
            row.layout().columns().iter().zip(row.iter()).find(|(column, _)| column.name() == name)?;
        Some(column.default().is_some() && value.is_null())
    }
}

/// Whether `text` has the tokens of `typed` in their order, whatever their case and quoting, and no others but those of
/// `expected`. It may lack `IF EXISTS` only if `expected` does.
fn is_respelling(text: &str, typed: &str, expected: &str) -> bool {
    let spellings = |statement| -> Vec<_> {
        let tokens = words(statement).into_iter();
        tokens.map(|token| token.identifier().map_or(token.text.to_owned(), |name| name.to_lowercase())).collect()
    };
    let mut said = spellings(text).into_iter();
    let is_guard = |word: &str| matches!(word, "if" | "exists");
    let guards = |statement| spellings(statement).iter().filter(|word| is_guard(word)).count();
    let is_optional = |word: &str| is_guard(word) || word == ";";
    let known = [spellings(typed), spellings(expected)].concat();
    guards(text) >= guards(expected)
        && spellings(text).iter().all(|word| known.contains(word) || word == ";")
        && spellings(typed).into_iter().all(|word| is_optional(&word) || said.any(|other| other == word))
}

impl fmt::Display for Difference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [expected, observed] =
            [self.expected, self.observed].map(|it| it.map_or("nothing".into(), Json::to_string));
        write!(f, "{}: expected {expected}, got {observed}", self.path.join("."))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;
    use tiderace_common::Ts;
    use tiderace_common::rows::RowBatch;
    use tiderace_common::schema::TableBuilder;
    use tiderace_common::value::Value;

    use super::*;

    /// The case's last change makes `c` NULL, which has a default, and `d`, which has none. An earlier row is all NULL.
    fn verdict(matching: &str, expected: &Json, observed: Json) -> Result<Verdict> {
        let case = json!({
            "kind": "ddl", "ddl": ["drop table if exists d.t"], "match": matching, "ignore": ["value.ts"],
            "expect": {"value": expected},
        });
        let table =
            TableBuilder::new(1, "d", "t").columns(&["c int default '1'", "d int", "e int default '1'"]).build();
        let mut rows = RowBatch::new(table.clone(), table.id());
        let (null, one) = (Value::Null, Value::Int(1));
        rows.push_values(Ts(2), Ts(1), b"", None, Some(&[null; 3])).unwrap();
        rows.push_values(Ts(4), Ts(3), b"", Some(&[one; 3]), Some(&[null, null, one])).unwrap();
        let output = Output { rows: vec![Arc::new(rows)], before_last: Ts(2), ..Output::default() };
        judge(&serde_json::from_value(case).unwrap(), json!({"key": 1, "value": observed}), &output)
    }

    #[test]
    fn only_a_subset_allows_more_members() {
        let expected = json!({"a": [{"b": 1.0}], "ts": 1});
        assert_eq!(verdict("json", &expected, json!({"a": [{"b": 1}], "ts": 2})).unwrap(), Verdict::Same);
        let more = json!({"a": [{"b": 1, "c": 2}]});
        assert_eq!(verdict("subset", &expected, more.clone()).unwrap(), Verdict::Same);
        assert!(verdict("json", &expected, more.clone()).is_err() && verdict("fields", &expected, more).is_err());
        for wrong in [json!({}), json!({"a": [{"b": 2}]}), json!({"a": [{"b": 1}, {"b": 1}]})] {
            assert!(verdict("subset", &expected, wrong).is_err());
        }
        assert!(verdict("json", &json!(u64::MAX), json!(u64::MAX - 1)).is_err());
    }

    #[test]
    fn skip_needs_a_deliberate_difference_and_no_other() {
        let message = |sql: &str, c: Json, d: Json| json!({"sql": sql, "after": {"c": c, "d": d}});
        let expected = message("DROP TABLE d.t", json!(1), json!(1));
        let judged = |sql, c, d| verdict("json", &expected, message(sql, c, d));
        let is_skipped = |verdict| matches!(verdict, Ok(Verdict::Deliberate(_)));
        assert!(is_skipped(judged("DROP TABLE `d`.`t`", json!(1), json!(1))));
        assert!(is_skipped(judged("DROP TABLE d.t", Json::Null, json!(1))));
        assert!(judged("DROP TABLE `d`.`t`, `other`", json!(1), json!(1)).is_err());
        assert!(judged("DROP TABLE `d`.`other`", json!(1), json!(1)).is_err());
        assert!(judged("DROP TABLE `d`.`t`", json!(2), json!(1)).is_err());
        assert!(judged("DROP TABLE d.t", json!(1), Json::Null).is_err());
    }

    #[test]
    fn if_exists_stays_where_ticdc_has_it() {
        let judged = |sql: &str| verdict("json", &json!({"sql": "DROP TABLE IF EXISTS d.t"}), json!({"sql": sql}));
        assert!(judged("drop table if exists `d`.`t`").is_ok());
        assert!(judged("drop table `d`.`t`").is_err());
    }

    #[test]
    fn null_is_excused_only_in_the_row_and_the_image_that_have_it() {
        let is_excused = |image: &str, column: &str, is_listed: bool| {
            let message = |value: Json| {
                let row = json!({column: value});
                json!({image: if is_listed { json!([row]) } else { row }})
            };
            verdict("json", &message(json!(1)), message(Json::Null)).is_ok()
        };
        for (new, old, is_listed) in [("after", "before", false), ("data", "old", false), ("data", "old", true)] {
            assert!(is_excused(new, "c", is_listed));
            assert!(!is_excused(old, "c", is_listed) && !is_excused(new, "e", is_listed));
        }
        assert!(!is_excused("sqlType", "c", false));
    }
}
