//! The protocols whose messages are JSON.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};
use tiderace_common::Ts;
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::TableSchema;
use tiderace_common::value::{OwnedValue, Value};
use tiderace_sink::unstable::{Codec, CodecConfig, Form, Message, Selection};

use super::case::Case;
use super::output::{Output, only};

/// The column that a case about one column means.
pub(super) const COLUMN: &str = "c";

pub(super) async fn observe(protocol: &str, case: &Case, output: &Output) -> Result<Json> {
    let open = |option: Option<&str>| -> Result<Arc<dyn Codec>> {
        let first: Vec<_> = [("protocol", protocol)].into_iter().chain(option.map(|name| (name, "true"))).collect();
        Ok(CodecConfig::parse(&case.query(&first), &case.settings()?)?.open(&case.sink_context()?)?)
    };
    let (codec, now_ms, mut message) = (open(None)?, case.context.now_ms, Message::default());
    let is_written = match case.kind.as_str() {
        "row" => return parsed(&row(&*codec, &output.change(case)?, now_ms).await?),
        "column-type" => return column_type(&*codec, &*open(Some("content-compatible"))?, case, output).await,
        "watermark" if !codec.has_watermarks() => {
            let mut observed = watermark(&*open(Some("enable-tidb-extension"))?, case).await?;
            remove_extension_schema(&mut observed);
            return Ok(observed);
        }
        "watermark" => return watermark(&*codec, case).await,
        "ddl" => {
            let ddl = output.ddl(case)?;
            let [statement] = &ddl.statements[..] else { bail!("there are {} statements", ddl.statements.len()) };
            codec.ddl(&ddl, statement, now_ms, &mut message).await?
        }
        "bootstrap" => {
            codec.table(&Selection::all(output.table(case)?), "topic").await?.bootstrap(now_ms, &mut message)
        }
        _ => return Err(case.unknown_kind()),
    };
    ensure!(is_written, "there is no message");
    parsed(&message)
}

/// The message of the only change in `rows`.
pub(super) async fn row(codec: &dyn Codec, rows: &RowBatch, now_ms: i64) -> Result<Message> {
    let (encoder, mut message) =
        (codec.table(&Selection::all(rows.schema().clone()), "topic").await?, Message::default());
    encoder.row(only(rows)?, Form::Whole, now_ms, &mut message)?;
    Ok(message)
}

async fn watermark(codec: &dyn Codec, case: &Case) -> Result<Json> {
    let (ts, mut message) = (case.context.commit_ts.unwrap_or(Ts(1)), Message::default());
    ensure!(codec.watermark(ts, case.context.now_ms, &mut message).await?, "there is no watermark");
    parsed(&message)
}

/// A sink sends debezium's watermarks only with the extension, while TiCDC's encoder can be asked for one without.
/// All that the extension adds to a watermark is these two declarations in the schema of `source`.
fn remove_extension_schema(message: &mut Json) {
    let envelope = message.pointer_mut("/value/schema/fields").and_then(Json::as_array_mut);
    let source = envelope.and_then(|fields| fields.iter_mut().find(|field| field["field"] == "source"));
    if let Some(fields) = source.and_then(|source| source["fields"].as_array_mut()) {
        fields.retain(|field| field["field"] != "commit_ts" && field["field"] != "cluster_id");
    }
}

fn parsed(message: &Message) -> Result<Json> {
    let parse = |bytes: &[u8]| if bytes.is_empty() { Ok(Json::Null) } else { serde_json::from_slice(bytes) };
    Ok(json!({"key": parse(&message.key)?, "value": parse(&message.value)?}))
}

/// canal-json's names of a type, and its code for each value that the case lists.
async fn column_type(plain: &dyn Codec, compatible: &dyn Codec, case: &Case, output: &Output) -> Result<Json> {
    let table = output.table(case)?;
    let member = async |codec: &dyn Codec, name: &str, value: &Json| -> Result<Json> {
        Ok(parsed(&row(codec, &insert(&table, value.as_str())?, 0).await?)?["value"][name][COLUMN].clone())
    };
    let mut codes = case.expect["sqlType"].as_array().cloned().unwrap_or_default();
    for entry in &mut codes {
        entry["sqlType"] = member(plain, "sqlType", &entry["value"]).await?;
    }
    Ok(json!({
        "mysqlType": member(plain, "mysqlType", &Json::Null).await?,
        "mysqlType_content_compatible": member(compatible, "mysqlType", &Json::Null).await?,
        "sqlType": codes,
    }))
}

/// A row that is NULL, except for `text` in [`COLUMN`].
fn insert(table: &Arc<TableSchema>, text: Option<&str>) -> Result<RowBatch> {
    let position = table.layout().position_of(COLUMN).context("the column is missing")?;
    let parse = |text| OwnedValue::parse(&table.columns()[position], text).context("the value does not fit");
    let (value, mut values) = (text.map_or(Ok(OwnedValue::null()), parse)?, vec![Value::Null; table.columns().len()]);
    values[position] = value.as_value();
    let mut rows = RowBatch::new(table.clone(), table.id());
    rows.push_values(Ts(2), Ts(1), b"", None, Some(&values))?;
    Ok(rows)
}
