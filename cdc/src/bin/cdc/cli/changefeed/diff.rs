//! What an update would change.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::terminal::plain;

/// A document, and the same with its secrets masked. Changes are found in one, and quoted from the other.
pub(super) struct Version {
    pub real: Value,
    pub masked: Value,
}

/// One line for each value that differs.
pub(super) fn changes(old: &Version, new: &Version) -> Vec<String> {
    let mut lines = Vec::new();
    compare(&mut Vec::new(), [&old.real, &new.real], [&old.masked, &new.masked], &mut lines);
    lines
}

fn compare(path: &mut Vec<String>, real: [&Value; 2], masked: [&Value; 2], lines: &mut Vec<String>) {
    let names: BTreeSet<_> = real.iter().filter_map(|side| side.as_object()).flat_map(|fields| fields.keys()).collect();
    let length = real.iter().filter_map(|side| side.as_array()).map(Vec::len).max().unwrap_or(0);
    for name in &names {
        path.push((*name).clone());
        compare(path, real.map(|side| &side[name]), masked.map(|side| &side[name]), lines);
        path.pop();
    }
    for index in 0..length {
        path.push(index.to_string());
        compare(path, real.map(|side| &side[index]), masked.map(|side| &side[index]), lines);
        path.pop();
    }
    if names.is_empty() && length == 0 && real[0] != real[1] {
        let kind = match real {
            [Value::Null, _] => "create",
            [_, Value::Null] => "delete",
            _ => "update",
        };
        let [from, to] = masked.map(|value| match value {
            Value::Null => "<nil>".to_owned(),
            Value::String(text) => plain(text),
            other => other.to_string(),
        });
        lines.push(format!("{{Type:{kind} Path:[{}] From:{from} To:{to}}}", path.join(" ")));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn open(value: Value) -> Version {
        Version { real: value.clone(), masked: value }
    }

    #[test]
    fn names_each_value_that_comes_goes_or_changes() {
        let old = open(json!({"rules": ["a.*", "b.*"], "ts": u64::MAX - 1, "same": true}));
        let new = open(json!({"rules": ["a.*"], "ts": u64::MAX, "same": true, "csv": {"quote": "\n"}}));
        assert_eq!(
            changes(&old, &new),
            [
                "{Type:create Path:[csv quote] From:<nil> To:\\n}",
                "{Type:delete Path:[rules 1] From:b.* To:<nil>}",
                "{Type:update Path:[ts] From:18446744073709551614 To:18446744073709551615}",
            ]
        );
        assert!(changes(&new, &new).is_empty());
    }

    #[test]
    fn a_new_secret_is_a_change_but_is_not_shown() {
        let old = open(json!({"password": "***"}));
        let new = Version { real: json!({"password": "hunter2"}), masked: old.masked.clone() };
        assert_eq!(changes(&old, &new), ["{Type:update Path:[password] From:*** To:***}"]);
    }
}
