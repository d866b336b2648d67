//! Whatever the row decoder accepts from damaged bytes has to come out as well-formed messages and statements.

use std::sync::Arc;

use futures::FutureExt;
use jiff::tz::TimeZone;
use serde_json::Value as Json;
use tiderace_common::codec::{Handle, RowFormat, record_key};
use tiderace_common::mock::{Damage, Sample};
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::{TableBuilder, TableSchema};
use tiderace_common::sql::{SqlMode, TokenKind, tokenize};
use tiderace_common::{RowWrite, Ts};
use tiderace_sink::unstable::{CodecConfig, CsvFormat, Form, Message, Selection, mysql_requests};
use tiderace_sink::{SinkContext, SinkSettings};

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

fn zone() -> TimeZone {
    TimeZone::fixed(jiff::tz::offset(14))
}

/// Gives `check` the value of each accepted row's message, and the number of columns.
fn each_message(query: &str, check: impl Fn(&[u8], usize)) {
    let schema = Sample::every_type().schema;
    let mut context = SinkContext::new("default", "damaged".parse().expect("a name"));
    context.time_zone = zone();
    let codec = CodecConfig::parse(query, &SinkSettings::default()).and_then(|config| config.open(&context));
    let encoder = codec.expect("a codec").table(&Selection::all(schema.clone()), "topic").now_or_never();
    let encoder = encoder.expect("no registry").expect("an encoder");
    for batch in accepted(&schema) {
        let mut message = Message::default();
        encoder.row(batch.last().expect("a row"), Form::Whole, 0, &mut message).expect(query);
        check(&message.value, schema.columns().len());
    }
}

#[test]
fn message_is_json_with_a_value_for_each_column() {
    let is_text: fn(&Json) -> bool = |value| value.is_string() || value.is_null();
    for (query, image, is_value) in [
        ("protocol=canal-json", "/data/0", is_text),
        ("protocol=open-protocol", "/u", |column| column.get("v").is_some_and(|v| !v.is_object())),
        ("protocol=simple", "/data", |value| value.is_string() || value.is_null() || value["value"].is_string()),
    ] {
        each_message(query, |value, columns| {
            let message: Json = serde_json::from_slice(value).expect(query);
            let values = message.pointer(image).and_then(Json::as_object).expect(query).values();
            assert_eq!(values.filter(|value| is_value(value)).count(), columns, "{message}");
        });
    }
}

/// Passes over Avro's binary encoding, and panics where it is cut short or a string is not UTF-8.
struct Avro<'a>(&'a [u8]);

impl Avro<'_> {
    fn take(&mut self, length: usize) -> &[u8] {
        self.0.split_off(..length).expect("more bytes")
    }

    /// Exact if it is not negative.
    fn long(&mut self) -> usize {
        let length = 1 + self.0.iter().take_while(|&&byte| byte >= 0x80).count();
        self.take(length).iter().rev().fold(0, |number, &byte| number << 7 | usize::from(byte & 0x7f)) / 2
    }

    /// Each letter is a type: long, float, double, bytes or string.
    fn pass(&mut self, types: &str) {
        for letter in types.chars() {
            let length = match letter {
                'f' => 4,
                'd' => 8,
                _ => self.long(),
            };
            if letter != 'l' {
                assert!(str::from_utf8(self.take(length)).is_ok() || letter != 's');
            }
        }
    }
}

#[test]
fn simple_avro_has_a_sound_branch_for_each_column() {
    each_message("protocol=simple&encoding-format=avro", |value, columns| {
        let mut avro = Avro(value);
        avro.pass("llllssllllllll");
        for _image in 0..2 {
            assert_eq!([avro.long(), avro.long()], [1, columns]);
            for _ in 0..columns {
                avro.pass("s");
                let branch = avro.long();
                avro.pass(["", "l", "f", "d", "s", "b", "ss", "l"][branch]);
            }
            assert_eq!(avro.long(), 0);
        }
        assert!(avro.0.is_empty());
    });
}

#[test]
fn csv_record_has_a_field_for_each_column() {
    let schema = Sample::every_type().schema;
    let mut encoder =
        CsvFormat::parse(&SinkSettings::default()).unwrap().table(&Selection::all(schema.clone()), zone());
    for batch in accepted(&schema) {
        let mut record = Vec::new();
        encoder.row(batch.last().unwrap(), &mut record);
        let unquoted = record.split(|&byte| byte == b'"').step_by(2).flatten();
        let separators: Vec<_> = unquoted.copied().filter(|byte| b",\r\n".contains(byte)).collect();
        assert_eq!(separators, [&b",".repeat(2 + schema.columns().len())[..], b"\r\n"].concat());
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
