//! CSV and the schema files of the storage sink.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};
use tiderace_common::Ts;
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::{Column, TableBuilder, TableSchema};
use tiderace_common::sql::quote_identifier;
use tiderace_common::value::Value;
use tiderace_sink::SinkSettings;
use tiderace_sink::unstable::{CsvFormat, SchemaColumn, SchemaFile, Selection};

use super::super::expect::{list, text};
use super::case::Case;
use super::messages::COLUMN;
use super::output::{Output, only};

pub(super) fn csv(case: &Case, output: &Output) -> Result<Json> {
    let (settings, input, mut out) = (case.settings()?, &case.input, Vec::new());
    let format = CsvFormat::parse(&settings)?;
    let encoder = |table: &Arc<TableSchema>| anyhow::Ok(format.table(&Selection::all(table.clone()), case.zone()?));
    match case.kind.as_str() {
        "field" => {
            format.write_string(text(input, "text")?.as_bytes(), &mut out);
            return Ok(json!({"field": String::from_utf8(out)?}));
        }
        "column" => {
            let rows = output.change(case)?;
            ensure!(rows.schema().columns().last().is_some_and(|last| last.name() == COLUMN), "the column is not last");
            encoder(rows.schema())?.row(only(&rows)?, &mut out);
            let record = String::from_utf8(out)?;
            let has_commit_ts = settings.csv.include_commit_ts == Some(true);
            let has_old_value = settings.csv.output_old_value == Some(true);
            let count = 3 + usize::from(has_commit_ts) + usize::from(has_old_value) + rows.schema().columns().len();
            let record = record.strip_suffix(terminator(&settings)).context("the record has no terminator")?;
            return Ok(json!({"field": record.splitn(count, delimiter(&settings)).last()}));
        }
        "file" => {
            let name = text(&case.expect, "table")?;
            for rows in output.rows.iter().filter(|rows| &*rows.schema().name().table == name) {
                let mut encoder = encoder(rows.schema())?;
                rows.iter().for_each(|change| encoder.row(change, &mut out));
            }
            let file = String::from_utf8(out)?;
            let lines = file.split_terminator(terminator(&settings)).map(str::to_owned).collect();
            return Ok(json!({"table": name, "lines": with_expected_commit_ts(lines, case, &settings)?}));
        }
        "header" => {
            let names = list(input, "columns")?.iter().map(|name| quote_identifier(name.as_str().unwrap_or_default()));
            let table = names.fold(TableBuilder::new(1, "d", "t"), |table, name| table.column(&format!("{name} int")));
            encoder(&table.build())?.header(&mut out);
        }
        "record" => {
            let rows = record(case)?;
            encoder(rows.schema())?.row(only(&rows)?, &mut out);
        }
        _ => return Err(case.unknown_kind()),
    }
    Ok(json!({"text": String::from_utf8(out)?}))
}

fn delimiter(settings: &SinkSettings) -> &str {
    settings.csv.delimiter.as_deref().unwrap_or(",")
}

fn terminator(settings: &SinkSettings) -> &str {
    settings.terminator.as_deref().unwrap_or("\r\n")
}

/// Takes the fourth field from the expected lines, if the case leaves the commit ts out of the comparison.
fn with_expected_commit_ts(mut lines: Vec<String>, case: &Case, settings: &SinkSettings) -> Result<Vec<String>> {
    if settings.csv.include_commit_ts == Some(true) && case.ignore.iter().any(|path| path == "commit-ts") {
        for (line, expected) in lines.iter_mut().zip(list(&case.expect, "lines")?) {
            let mut fields: Vec<_> = line.splitn(5, delimiter(settings)).collect();
            let expected = expected.as_str().and_then(|line| line.split(delimiter(settings)).nth(3));
            if let Some((field, expected)) = fields.get_mut(3).zip(expected) {
                ensure!(field.parse::<u64>().is_ok(), "{field} is no commit ts");
                *field = expected;
            }
            *line = fields.join(delimiter(settings));
        }
    }
    Ok(lines)
}

/// The change that the input spells out. An update's old image is the input's other list, or else the same.
fn record(case: &Case) -> Result<RowBatch> {
    fn typed(value: &Json) -> (&'static str, Value<'_>) {
        match (value.as_str(), value.as_i64(), value.as_u64(), value.as_f64()) {
            (Some(text), ..) => ("text", Value::Text(text.as_bytes())),
            (_, Some(number), ..) => ("bigint", Value::Int(number)),
            (_, _, Some(number), _) => ("bigint unsigned", Value::UInt(number)),
            (.., Some(number)) => ("double", Value::Double(number)),
            _ => ("text", Value::Null),
        }
    }
    let input = &case.input;
    let new = list(input, "values")?;
    let members = input.as_object().into_iter().flatten();
    let old = members.filter(|(name, _)| *name != "values").find_map(|(_, member)| member.as_array()).unwrap_or(new);
    let mut table = TableBuilder::new(1, text(input, "schema")?, text(input, "table")?);
    for (nth, value) in new.iter().enumerate() {
        table = table.column(&format!("c{nth} {}", typed(value).0));
    }
    let [old, new] = [old, new].map(|image| image.iter().map(|value| typed(value).1).collect::<Vec<_>>());
    let (table, operation) = (table.build(), text(input, "op")?);
    let (mut rows, ts) = (RowBatch::new(table.clone(), table.id()), case.context.commit_ts.unwrap_or(Ts(1)));
    let (old, new) = ((operation != "insert").then_some(&old[..]), (operation != "delete").then_some(&new[..]));
    rows.push_values(ts, ts.prev(), b"", old, new)?;
    Ok(rows)
}

pub(super) fn schema(case: &Case) -> Result<Json> {
    match case.kind.as_str() {
        "path" => {
            let file: SchemaFile = serde_json::from_value(case.input["schema_file"].clone())?;
            Ok(
                json!({"path": file.path(case.context.table_id.filter(|_| case.option("use-table-id-as-path") == true))}),
            )
        }
        "column-type" => {
            Ok(json!({"column": SchemaColumn::new(&column(&case.input)?, case.option("output-column-id") == true)}))
        }
        _ => Err(case.unknown_kind()),
    }
}

/// MySQL's type codes, by TiDB's names for them.
const TYPE_CODES: [(&str, u8); 25] = [
    ("Tiny", 1),
    ("Short", 2),
    ("Long", 3),
    ("Float", 4),
    ("Double", 5),
    ("Timestamp", 7),
    ("Longlong", 8),
    ("Int24", 9),
    ("Date", 10),
    ("Duration", 11),
    ("Datetime", 12),
    ("Year", 13),
    ("Varchar", 15),
    ("Bit", 16),
    ("TiDBVectorFloat32", 225),
    ("JSON", 245),
    ("NewDecimal", 246),
    ("Enum", 247),
    ("Set", 248),
    ("TinyBlob", 249),
    ("MediumBlob", 250),
    ("LongBlob", 251),
    ("Blob", 252),
    ("VarString", 253),
    ("String", 254),
];

/// A column without a name, of the field type that `input` describes.
fn column(input: &Json) -> Result<Column> {
    let name = text(input, "type")?;
    let (_, code) = TYPE_CODES.iter().find(|(known, _)| *known == name).with_context(|| format!("no type {name}"))?;
    let flag = |key: &str, flag: u32| if input[key] == true { flag } else { 0 };
    let default_charset = if matches!(name, "Varchar" | "VarString" | "String") { "utf8mb4" } else { "binary" };
    let field_type = json!({
        "Tp": code,
        "Flag": flag("unsigned", Column::UNSIGNED) | flag("primary_key", Column::PRIMARY_KEY),
        "Flen": input["flen"].as_i64().unwrap_or(-1),
        "Decimal": input["decimal"].as_i64().unwrap_or(-1),
        "Charset": input["charset"].as_str().unwrap_or(default_charset),
    });
    Ok(Column::new(&serde_json::from_value(json!({"type": field_type}))?))
}
