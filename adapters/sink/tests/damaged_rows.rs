//! Whatever the row decoder accepts from damaged bytes has to come out as well-formed messages and statements.
#![cfg(feature = "mysql")]

use std::sync::Arc;

use jiff::tz::TimeZone;
use serde_json::Value as Json;
use tiderace_common::codec::{Handle, RowFormat, record_key};
use tiderace_common::mock::{Damage, Sample};
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::{TableBuilder, TableSchema};
use tiderace_common::sql::{SqlMode, TokenKind, tokenize};
use tiderace_common::{RowWrite, Ts};
use tiderace_sink::codec::canal::{CanalEncoder, CanalOptions};
use tiderace_sink::codec::{CodecConfig, Form, Message};
use tiderace_sink::{Selection, SinkContext, SinkSettings, mysql_requests};

/// A batch of one update for each damaged row that decodes.
fn accepted(schema: &Arc<TableSchema>) -> Vec<RowBatch> {
    let key = record_key(Sample::TABLE, Handle::Int(1));
    let sound = [RowFormat::V1, RowFormat::V2].map(|format| Sample::every_type().stored(1, 0, format));
    let decode = |seed: usize| {
        let (row, mut batch) =
            (Damage::new(seed as u64).bytes(&sound[seed % 2]), RowBatch::new(schema.clone(), schema.id()));
        batch.push_encoded(Ts(2), Ts(1), &key, Some(&row), Some(&row)).ok().map(|()| batch)
    };
    let batches: Vec<_> = (0..1500).filter_map(decode).collect();
    assert!(batches.len() > 300, "only {} rows decode", batches.len());
    batches
}

#[test]
fn message_is_json_with_a_string_or_null_for_each_column() {
    let schema = Sample::every_type().schema;
    let mut encoder = CanalEncoder::new(CanalOptions::default(), TimeZone::fixed(jiff::tz::offset(14)));
    for batch in accepted(&schema) {
        let mut out = Vec::new();
        encoder.table(&schema).row(batch.last().unwrap(), 0, &mut out);
        let message: Json = serde_json::from_slice(&out).unwrap();
        let values = message["data"][0].as_object().unwrap().values();
        assert_eq!(values.filter(|value| value.is_string() || value.is_null()).count(), schema.columns().len());
    }
}

#[tokio::test]
async fn debezium_message_is_json_whose_values_have_their_declared_types() {
    let schema = Sample::every_type().schema;
    let (batches, context) = (accepted(&schema), SinkContext::new("c", "feed".parse().unwrap()));
    for modes in ["", "debezium-decimal-handling-mode=precise&debezium-time-precision-mode=string"] {
        let config = CodecConfig::parse(&format!("protocol=debezium&{modes}"), &SinkSettings::default()).unwrap();
        let encoder = config.open(&context).unwrap().table(&Selection::all(schema.clone()), "t").await.unwrap();
        for batch in &batches {
            let mut out = Message::default();
            encoder.row(batch.last().unwrap(), Form::Whole, 0, &mut out).unwrap();
            let message: Json = serde_json::from_slice(&out.value).unwrap();
            let fields = message["schema"]["fields"][1]["fields"].as_array().unwrap();
            assert_eq!(fields.len(), schema.columns().len());
            for field in fields {
                let value = &message["payload"]["after"][field["field"].as_str().unwrap()];
                let has_type = match field["type"].as_str().unwrap() {
                    "string" | "bytes" => value.is_string(),
                    "boolean" => value.is_boolean(),
                    "float" | "double" => value.is_number(),
                    _ => value.is_i64(),
                };
                assert!(has_type || value.is_null(), "{value} in {field}");
            }
        }
    }
}

#[test]
fn no_value_leaves_its_literal() {
    let keyed = Sample::every_type().table;
    let keyless = keyed.clone().set("pk_is_handle", false.into()).set("cols/0/type/Flag", 0.into());
    let known = "INSERT INTO VALUES ON DUPLICATE KEY UPDATE SET WHERE TRUE AND LIMIT NULL \
                 CAST CONVERT USING utf8mb4 AS BINARY JSON _binary STRING_TO_VECTOR";
    for batch in [keyed, keyless].iter().map(TableBuilder::build).flat_map(|schema| accepted(&schema)) {
        let mut sql = String::new();
        mysql_requests(&[RowWrite::new(Arc::new(batch), false)], |request| sql += &String::from_utf8_lossy(request))
            .unwrap();
        assert!(sql.starts_with("INSERT") || sql.starts_with("UPDATE"), "{sql}");
        for token in tokenize(&sql, SqlMode::default()) {
            let is_expected = match token.kind {
                TokenKind::Word => known.split(' ').any(|word| word == token.text),
                TokenKind::Symbol => "(),.=<>-".contains(token.text),
                kind => !matches!(kind, TokenKind::Comment | TokenKind::Unterminated),
            };
            assert!(is_expected, "{token:?} in {sql}");
        }
    }
}
