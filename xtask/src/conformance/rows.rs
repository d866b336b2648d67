//! Stored rows, decoded as the mounter decodes them.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};
use tiderace_common::codec::{
    ChecksumStatus, Handle, Key, RowFormat, decode_comparable_prefix, record_key, stored_column_ids, verify_checksum,
};
use tiderace_common::rows::{Row, RowBatch};
use tiderace_common::schema::{Column, LayoutCache, TableInfo, TableSchema};
use tiderace_common::{SchemaId, TableId, Ts};

use super::expect::{self, bytes, list, text};
use super::{Encoded, encoders, keys};

/// A stored row without columns.
pub(super) const EMPTY_ROW: &[u8] = &[0];

/// For a table whose key holds no column.
pub(super) fn any_key() -> Vec<u8> {
    record_key(TableId(1), Handle::Int(1))
}

pub(super) fn schema_of(info: &TableInfo) -> Result<Arc<TableSchema>> {
    Ok(Arc::new(TableSchema::new(SchemaId(1), "test", info, Ts::ZERO, &mut LayoutCache::new())?))
}

/// A table with a line's `columns`. `handle` has the `kind` of its keys and the ids of the `columns` in them.
pub(super) fn table(columns: &[Json], handle: &Json) -> Result<Arc<TableSchema>> {
    let kind = handle["kind"].as_str().unwrap_or("rowid");
    ensure!(matches!(kind, "int" | "common" | "rowid"), "`{kind}` is no known kind of handle");
    let key_ids = handle["columns"].as_array().map_or(&[][..], Vec::as_slice);
    let name = |id: &Json| format!("c{id}");
    let column = |column: &Json| {
        let flag = |is_set: bool, flag: u32| if is_set { flag } else { 0 };
        let given = |field: &str, otherwise: Json| column.get(field).cloned().unwrap_or(otherwise);
        let is_text = matches!(column["tp"].as_u64(), Some(15 | 247 | 248 | 253 | 254));
        json!({"id": column["id"], "name": name(&column["id"]), "type": {
            "Tp": column["tp"],
            "Flag": flag(column["unsigned"] == true, Column::UNSIGNED)
                | flag(key_ids.contains(&column["id"]), Column::PRIMARY_KEY),
            "Flen": given("flen", json!(-1)),
            "Decimal": given("decimal", json!(-1)),
            "Charset": given("charset", json!(if is_text { "utf8mb4" } else { "binary" })),
            "Elems": column["elems"],
        }})
    };
    let parts: Json = key_ids.iter().map(|id| json!({"name": name(id), "offset": -1})).collect();
    schema_of(&serde_json::from_value(json!({
        "id": 1, "name": "t", "cols": columns.iter().map(column).collect::<Json>(),
        "pk_is_handle": kind == "int", "is_common_handle": kind == "common",
        "index_info": (kind == "common").then(|| json!([{"is_primary": true, "idx_cols": parts}])),
    }))?)
}

/// Decodes an insert and hands its row to `inspect`.
pub(super) fn with_row<T>(
    schema: &Arc<TableSchema>,
    key: &[u8],
    value: &[u8],
    inspect: impl FnOnce(Row<'_>) -> Result<T>,
) -> Result<T> {
    let mut batch = RowBatch::new(Arc::clone(schema), schema.id());
    batch.push_encoded(Ts(2), Ts(1), key, None, Some(value))?;
    inspect(batch.last().and_then(|change| change.after()).context("the batch has no row")?)
}

pub(super) fn check(line: &Json) -> Result<Encoded> {
    let value = bytes(line, "input")?;
    let format = match line["format"].as_u64() {
        Some(1) => RowFormat::V1,
        Some(2) => RowFormat::V2,
        _ => bail!("{} is no known row format", line["format"]),
    };
    ensure!(RowFormat::of(&value) == format, "the row was not read as {format:?}");
    let has_key = text(line, "key").is_ok();
    let key = if has_key { bytes(line, "key")? } else { any_key() };
    if has_key && line.get("mvcc_key").is_some() {
        let unwrapped = decode_comparable_prefix(&bytes(line, "mvcc_key")?)?.0;
        ensure!(unwrapped == key, "`mvcc_key` does not hold `key`");
    }
    let schema = table(list(line, "columns")?, if has_key { &line["handle"] } else { &Json::Null })?;
    let checksum = verify_checksum(schema.layout(), &key, &value)?;
    ensure!(!matches!(checksum, ChecksumStatus::Mismatch { .. }), "{checksum:?}");

    let mut expected = line["expected"].clone();
    let stored = stored_column_ids(&value)?;
    if let Some(absent) = expect::take(&mut expected, "absent") {
        for id in serde_json::from_value::<Vec<i64>>(absent)? {
            ensure!(!stored.contains(&id), "the row holds column {id}");
        }
    }
    let values = expect::take(&mut expected, "values").unwrap_or_else(|| json!({}));
    let is_unsigned = schema.layout().handle_positions().any(|at| schema.columns()[at].is_unsigned());
    let of_key = if has_key { keys::describe(&Key::decode(&key)?, is_unsigned)? } else { json!({}) };
    expect::contains(&of_key, &expected)?;

    with_row(&schema, &key, &value, |row| {
        let columns = schema.columns();
        let position = |id: i64| columns.iter().position(|column| column.id() == id);
        for (id, expected) in values.as_object().context("`values` is not an object")? {
            let at = position(id.parse()?).with_context(|| format!("no column {id}"))?;
            expect::value(&columns[at], row.get(at), expected).with_context(|| format!("column {id}"))?;
        }
        let cell = |&id: &i64| {
            let at = position(id)?;
            Some(encoders::Cell { column: &columns[at], spelled: values.get(id.to_string())?, decoded: row.get(at) })
        };
        let cells = stored.iter().map(cell).collect::<Option<Vec<_>>>();
        let cells = cells.filter(|_| checksum == ChecksumStatus::Absent);
        Ok(cells.and_then(|cells| encoders::row(format, &cells, &value)))
    })
}
