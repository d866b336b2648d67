//! Keys, raw and in the forms that PD and TiKV wrap them in.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};
use tiderace_common::codec::{
    Handle, Key, MetaKey, decode_comparable, decode_comparable_prefix, encode_comparable, record_key,
};

use super::expect::{self, bytes, list, text};
use super::{Encoded, encoders, rows};

/// What a line may expect of a key. `is_unsigned` says how to read an integer handle.
pub(super) fn describe(key: &Key<'_>, is_unsigned: bool) -> Result<Json> {
    let text = String::from_utf8_lossy;
    Ok(match key {
        Key::TablePrefix(table) => json!({"kind": "table_prefix", "table_id": table}),
        Key::RecordPrefix(table) => json!({"kind": "record_prefix", "table_id": table}),
        Key::RecordEnd(table) => json!({"kind": "record_end", "table_id": table}),
        Key::Record(table, Handle::Common(_)) => json!({"kind": "record", "table_id": table}),
        Key::Record(table, Handle::Int(id)) => {
            let handle = if is_unsigned { id.cast_unsigned().to_string() } else { id.to_string() };
            json!({"kind": "record", "table_id": table, "handle": handle})
        }
        Key::Index(table, index) => json!({"kind": "index", "table_id": table, "index_id": index}),
        Key::Meta(MetaKey::String { name }) => json!({"kind": "meta_string", "name": text(name)}),
        Key::Meta(MetaKey::HashPrefix { name }) => {
            json!({"kind": "meta_hash_prefix", "name": text(name)})
        }
        Key::Meta(MetaKey::Hash { name, field }) => {
            json!({"kind": "meta_hash", "name": text(name), "field": text(field)})
        }
        other => bail!("cannot describe {other:?}"),
    })
}

/// The raw key, and the timestamp that TiKV put after it.
fn unwrap(form: &str, input: &[u8]) -> Result<(Vec<u8>, Option<u64>)> {
    Ok(match form {
        "raw" => (input.to_vec(), None),
        "encoded" => {
            let raw = decode_comparable(input)?;
            ensure!(encode_comparable(&raw) == input, "encoding the raw key gives other bytes");
            (raw, None)
        }
        "mvcc" => {
            let (raw, ts) = decode_comparable_prefix(input)?;
            // Inverted, so that the newest version sorts first.
            (raw, Some(!u64::from_be_bytes(ts.try_into().context("no timestamp follows")?)))
        }
        "rocksdb" => unwrap("mvcc", input.strip_prefix(b"z").context("no `z` in front")?)?,
        _ => bail!("`{form}` is no known form of key"),
    })
}

pub(super) fn check(line: &Json) -> Result<Encoded> {
    let (raw, ts) = unwrap(text(line, "form")?, &bytes(line, "input")?)?;
    let key = Key::decode(&raw)?;
    match &key {
        Key::Record(table, handle) => ensure!(raw.ends_with(&record_key(*table, *handle))),
        Key::Meta(meta) => ensure!(raw.ends_with(&meta.encode())),
        _ => {}
    }
    let mut observed = describe(&key, line["columns"][0]["unsigned"] == true)?;
    if let Some(ts) = ts {
        observed["ts"] = json!(ts);
    }
    let mut expected = line["expected"].clone();
    let handle_values = expect::take(&mut expected, "handle_values");
    expect::contains(&observed, &expected)?;
    let Some(handle_values) = handle_values else { return Ok(encoders::key(&expected, &[], &raw)) };

    let columns = list(line, "columns")?;
    let ids: Json = columns.iter().map(|column| column["id"].clone()).collect();
    let kind = if matches!(key, Key::Record(_, Handle::Int(_))) { "int" } else { "common" };
    let schema = rows::table(columns, &json!({"kind": kind, "columns": ids}))?;
    rows::with_row(&schema, &raw, rows::EMPTY_ROW, |row| {
        let values: Vec<_> = row.iter().collect();
        expect::values(schema.columns(), &values, &handle_values)?;
        let cells = encoders::cells(schema.columns(), &values, &handle_values);
        Ok(encoders::key(&expected, if kind == "common" { &cells } else { &[] }, &raw))
    })
}
