//! The avro protocol: a column's schema and datum, and names.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use bytes::Buf;
use parking_lot::Mutex;
use serde_json::{Map, Value as Json, json};
use tiderace_sink::unstable::{SchemaRegistry, Selection, namespace, sanitize_name, with_registry};

use super::super::expect::{list, text};
use super::case::Case;
use super::messages::{COLUMN, row};
use super::output::Output;

pub(super) async fn observe(case: &Case, output: &Output) -> Result<Json> {
    let input = &case.input;
    match case.kind.as_str() {
        "name" if input["name"].is_string() => Ok(json!({"name": sanitize_name(text(input, "name")?)})),
        "name" => Ok(json!({"namespace": namespace(text(input, "keyspace")?, text(input, "schema")?)})),
        "column" => column(case, output).await,
        _ => Err(case.unknown_kind()),
    }
}

async fn column(case: &Case, output: &Output) -> Result<Json> {
    let registry = Arc::new(ValueSchema::default());
    let codec = with_registry(&case.query(&[]), &case.settings()?, &case.sink_context()?, registry.clone())?;
    codec.table(&Selection::all(output.table(case)?), "topic").await?;
    let schema: Json = serde_json::from_str(&registry.0.lock())?;
    let field =
        list(&schema, "fields")?.iter().find(|field| field["name"] == COLUMN).context("the field is missing")?;
    let mut observed = json!({"field_type": field["type"]});
    if !output.rows.is_empty() {
        let message = row(&*codec, &output.change(case)?, case.context.now_ms).await?;
        let mut bytes = message.value.strip_prefix(&[0, 0, 0, 0, SCHEMA_ID]).context("the header is wrong")?;
        observed["datum"] = read(&schema, &mut bytes)?[COLUMN].take();
        ensure!(bytes.is_empty(), "{} bytes follow the record", bytes.len());
    }
    Ok(observed)
}

const SCHEMA_ID: u8 = 7;

/// A registry that keeps the latest schema of values.
#[derive(Default)]
struct ValueSchema(Mutex<String>);

#[async_trait]
impl SchemaRegistry for ValueSchema {
    async fn check(&self) -> tiderace_common::Result<()> {
        Ok(())
    }

    async fn register(&self, subject: &str, schema: &str) -> tiderace_common::Result<u32> {
        if !subject.ends_with("-value") {
            return Ok(0);
        }
        schema.clone_into(&mut self.0.lock());
        Ok(SCHEMA_ID.into())
    }
}

/// Decodes one datum of the types that rows use. Bytes come as `{"hex": ...}`.
fn read(schema: &Json, bytes: &mut &[u8]) -> Result<Json> {
    if let Json::Array(branches) = schema {
        return read(branches.get(usize::try_from(long(bytes)?)?).context("no such branch")?, bytes);
    }
    Ok(match schema.as_str().or(schema["type"].as_str()) {
        Some("null") => Json::Null,
        Some("boolean") => json!(bytes.try_get_u8()? != 0),
        Some("int") => json!(i32::try_from(long(bytes)?)?),
        Some("long") => json!(long(bytes)?),
        Some("float") => json!(bytes.try_get_f32_le()?.to_string().parse::<f64>()?),
        Some("double") => json!(bytes.try_get_f64_le()?),
        Some("string") => json!(str::from_utf8(counted(bytes)?)?),
        Some("bytes") => json!({"hex": hex::encode(counted(bytes)?)}),
        Some("record") => {
            let field = |field: &Json| Ok((text(field, "name")?.to_owned(), read(&field["type"], bytes)?));
            list(schema, "fields")?.iter().map(field).collect::<Result<Map<_, _>>>()?.into()
        }
        _ => bail!("cannot read a value of {schema}"),
    })
}

fn long(bytes: &mut &[u8]) -> Result<i64> {
    let zigzag = prost::encoding::decode_varint(bytes)?;
    Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

fn counted<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = usize::try_from(long(bytes)?)?;
    bytes.split_off(..length).context("the datum is cut short")
}
