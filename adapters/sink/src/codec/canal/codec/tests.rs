use serde_json::{Value as Json, json};
use tiderace_common::schema::TableBuilder;

use super::*;
use crate::codec::CodecConfig;
use crate::fixtures::Protocol;

fn keyed() -> TableBuilder {
    TableBuilder::new(1, "d", "t").columns(&["id int", "u int", "v char(2) charset latin1"]).primary_key(&["id"])
}

fn message(protocol: &Protocol, table: &TableBuilder, change: &str, form: Form<'_>) -> Json {
    serde_json::from_slice(&protocol.row(table, change, form).value).unwrap()
}

#[test]
fn reduced_forms_hold_the_handle_and_say_so() {
    let protocol = Protocol::new("protocol=canal-json&enable-tidb-extension=true&output-row-key=true");
    let reduced = message(&protocol, &keyed(), "1 1|2|a>1|3|b", Form::HandleOnly);
    assert_eq!(json!([reduced["data"], reduced["old"]]), json!([[{"id": "1"}], [{"id": "1"}]]));
    assert_eq!(json!([reduced["sqlType"], reduced["mysqlType"]]), json!([{"id": 4}, {"id": "int"}]));
    assert_eq!(reduced["_tidb"], json!({"commitTs": 1, "onlyHandleKey": true, "rowkey": "a2V5"}));
    let claim = message(&protocol, &keyed(), "1 +1|2|a", Form::ClaimCheck("s3://b/x"));
    assert_eq!(claim["data"], json!([{"id": "1"}]));
    assert_eq!(claim["_tidb"], json!({"commitTs": 1, "claimCheckLocation": "s3://b/x", "rowkey": "a2V5"}));
}

#[test]
fn row_that_its_handle_would_not_identify_stays_whole_unless_it_is_stored() {
    let settings = SinkSettings { delete_only_output_handle_key_columns: Some(true), ..Default::default() };
    let protocol = Protocol::with("protocol=canal-json&enable-tidb-extension=true", settings);
    let keyless = TableBuilder::new(1, "d", "t").column("c int");
    assert_eq!(message(&protocol, &keyed(), "1 -1|2|a", Form::Whole)["data"], json!([{"id": "1"}]));
    assert_eq!(message(&protocol, &keyed(), "1 +1|2|a", Form::Whole)["data"], json!([{"id": "1", "u": "2", "v": "a"}]));
    for form in [Form::Whole, Form::HandleOnly] {
        let whole = message(&protocol, &keyless, "1 -5", form);
        assert_eq!(json!([whole["data"], whole["_tidb"]]), json!([[{"c": "5"}], {"commitTs": 1}]));
    }
    let claim = message(&protocol, &keyless, "1 +5", Form::ClaimCheck("x"));
    assert_eq!(json!([claim["data"], claim["sqlType"], claim["mysqlType"]]), json!([[{}], null, null]));
}

#[test]
fn selector_leaves_columns_out_but_not_key_names() {
    let protocol = Protocol::new("protocol=canal-json").selecting(&["u"]);
    let selected = message(&protocol, &keyed().unique("u", &["u"]), "1 +1|2|a", Form::Whole);
    let got = json!([selected["pkNames"], selected["mysqlType"], selected["data"]]);
    assert_eq!(got, json!([["id"], {"u": "int"}, [{"u": "2"}]]));
}

#[test]
fn content_compatible_implies_only_updated_columns() {
    let protocol = Protocol::new("protocol=canal-json&content-compatible=true");
    assert_eq!(message(&protocol, &keyed(), "1 1|2|a>1|3|a", Form::Whole)["old"], json!([{"u": "2"}]));
}

#[test]
fn latin1_can_be_sent_as_bytes() {
    let protocol = Protocol::new("protocol=canal-json&latin1-handling-mode=bytes");
    let row = message(&protocol, &keyed(), "1 +1|2|é", Form::Whole);
    assert_eq!(json!([row["mysqlType"]["v"], row["sqlType"]["v"], row["data"][0]["v"]]), json!(["binary", 2004, "Ã©"]));
}

#[test]
fn large_message_handling_needs_the_extension() {
    let mut settings = SinkSettings::default();
    settings.kafka_config.large_message_handle.large_message_handle_option = Some("handle-key-only".into());
    assert!(CodecConfig::parse("protocol=canal-json&enable-tidb-extension=true", &settings).is_ok());
    let error = CodecConfig::parse("protocol=canal-json", &settings).err().unwrap().to_string();
    assert!(error.contains("enable-tidb-extension"), "{error}");
}
