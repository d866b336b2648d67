//! Holds the product to bytes and documents that it did not write.

mod configs;
mod documents;
mod encoders;
mod expect;
mod golden;
mod keys;
mod proto;
mod rows;
mod values;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value as Json;

use crate::files::files_in;
use crate::report::Report;

/// What to check.
#[derive(clap::Subcommand)]
pub(crate) enum Suite {
    /// Decode a folder of TiDB's keys, rows, values, schemas and DDL jobs.
    Vectors {
        /// The folder of `.jsonl` files. `../upstream/kvproto-fields.tsv` is checked too, if it is there.
        dir: PathBuf,
    },
    /// Encode the cases in a folder of TiCDC's messages, files, topics and partitions. Starts MySQL.
    Golden {
        /// The folder of `.jsonl` files, each named after its protocol.
        dir: PathBuf,
        /// Run only the cases whose name contains this.
        #[arg(long, value_name = "SUBSTRING")]
        only: Option<String>,
    },
    /// Read a folder of changefeed files, and pass each through the API's form and etcd's.
    Configs {
        /// The folder of `.toml` files.
        dir: PathBuf,
    },
}

impl Suite {
    pub(crate) async fn run(&self, report: &mut Report) -> Result<()> {
        match self {
            Self::Vectors { dir } => vectors(dir, report),
            Self::Golden { dir, only } => golden::run(dir, only.as_deref().unwrap_or_default(), report).await,
            Self::Configs { dir } => configs::run(dir, report),
        }
    }
}

/// Whether the testbed's encoders gave a line's input back. `None` if its expected values leave the bytes open.
type Encoded = Option<Result<()>>;

/// One line of a `.jsonl` file.
struct Line {
    /// The file's name, without its extension.
    format: String,
    /// That, and the line's number.
    place: String,
    json: Json,
}

/// The files in `dir` that have this extension, by name. Fails if there is none.
/// The lines of every `.jsonl` file in `dir`. One that is not JSON is reported as a failure.
fn read_lines(dir: &Path, report: &mut Report) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    for file in files_in(dir, "jsonl")? {
        let text = fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let format = file.file_stem().unwrap_or_default().to_string_lossy();
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
            let place = format!("{format}:{number}");
            match serde_json::from_str(line) {
                Ok(json) => lines.push(Line { format: format.to_string(), place, json }),
                Err(error) => report.fail(place, error),
            }
        }
    }
    Ok(lines)
}

/// Checks every line of every `.jsonl` file in `dir`, and our protocol files.
pub(crate) fn vectors(dir: &Path, report: &mut Report) -> Result<()> {
    for Line { format, place, json } in read_lines(dir, report)? {
        record(&format, &place, &json, report);
    }
    let fields = dir.join("../upstream/kvproto-fields.tsv");
    if fields.exists() {
        proto::check(&fs::read_to_string(fields)?, report)?;
    } else {
        report.skip("protocol files", format_args!("there is no {} to compare them with", fields.display()));
    }
    Ok(())
}

fn record(format: &str, place: &str, line: &Json, report: &mut Report) {
    let name = line["id"].as_str().unwrap_or(place);
    match check(format, line) {
        Ok(encoded) => {
            report.pass(name);
            // Other writers are free to choose other bytes for the same values.
            if let Some(outcome) = encoded.filter(|_| line["writer"] == "tidb") {
                report.record(format_args!("{name} written by the testbed"), outcome);
            }
        }
        Err(error) => report.fail(name, error),
    }
}

/// A file's name starts with its format.
fn check(format: &str, line: &Json) -> Result<Encoded> {
    ensure!(line.get("expected").is_some(), "the line expects nothing");
    let is = |name: &str| format.starts_with(name);
    match () {
        () if is("row") => rows::check(line),
        () if is("key") => keys::check(line),
        () if is("value") => values::check(line),
        () if is("table_info") => documents::table_info(line).map(|()| None),
        () if is("db_info") => documents::db_info(line).map(|()| None),
        () if is("ddl_job") => documents::ddl_job(line).map(|()| None),
        () if is("ddl_args") => documents::ddl_args(line).map(|()| None),
        () => bail!("`{format}` is no known format"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn samples() -> Vec<(&'static str, Json)> {
        let table = r#"{"id":7,"name":"t","cols":[{"id":1,"name":"a","origin_default":"4","type":{"Tp":3}}]}"#;
        vec![
            (
                "row",
                json!({"format": 1, "input": "0804080e", "columns": [{"id": 2, "tp": 3}, {"id": 3, "tp": 3}],
                       "expected": {"values": {"2": "7"}, "absent": [3]}}),
            ),
            (
                "key",
                json!({"form": "raw", "input": "7480000000000000645f728000000000000001",
                       "expected": {"kind": "record", "table_id": 100, "handle": "1"}}),
            ),
            ("value", json!({"type": "decimal", "input": "02018102", "expected": "1.2"})),
            ("db_info", json!({"input": r#"{"id":3,"db_name":"d"}"#, "expected": {"name": "d"}})),
            ("table_info", json!({"input": table, "expected": {"columns": [{"tp": 3}], "fill_values": {"1": "4"}}})),
            ("ddl_job", json!({"input": r#"{"type":4}"#, "expected": {"action": "drop table"}})),
            (
                "ddl_args",
                json!({"type": 13, "version": 1, "stage": "submitted", "input": "[9]",
                       "expected": {"new_base": 9, "force": false}}),
            ),
        ]
    }

    /// Every copy of `value` that has one wrong leaf, or one unknown key.
    fn spoiled(value: &Json) -> Vec<Json> {
        let mut copies = Vec::new();
        match value {
            Json::Object(object) => {
                for (key, inner) in object {
                    for wrong in spoiled(inner) {
                        copies.push(value.clone());
                        copies.last_mut().unwrap()[key] = wrong;
                    }
                }
                copies.push(value.clone());
                copies.last_mut().unwrap()["novel"] = json!(0);
            }
            Json::Array(list) => copies.extend(spoiled(&list[0]).into_iter().map(|it| json!([it]))),
            Json::String(text) => copies.push(json!(format!("{text}1"))),
            Json::Bool(truth) => copies.push(json!(!truth)),
            _ => copies.push(json!(2)),
        }
        copies
    }

    #[test]
    fn wrong_or_unknown_expectation_fails_in_every_format() {
        for (format, mut line) in samples() {
            check(format, &line).unwrap().transpose().unwrap();
            for wrong in spoiled(&line["expected"]) {
                line["expected"] = wrong;
                assert!(check(format, &line).is_err(), "{line}");
            }
        }
    }

    #[test]
    fn unknown_format_or_type_fails() {
        assert!(check("novel", &json!({"input": "00", "expected": "0"})).is_err());
        assert!(check("value", &json!({"type": "novel", "input": "00", "expected": "0"})).is_err());
    }
}
