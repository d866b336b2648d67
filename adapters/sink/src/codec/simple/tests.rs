use serde_json::{Value as Json, json};
use tiderace_common::Scope;
use tiderace_common::rows::{RowBatch, RowChecksums};
use tiderace_common::schema::{TableBuilder, TableName};

use super::*;
use crate::codec::CodecConfig;
use crate::fixtures::{Protocol, write};

const JSON: &str = "protocol=simple";
const AVRO: &str = "protocol=simple&encoding-format=avro";

fn table() -> TableBuilder {
    let table = TableBuilder::new(1, "d", "t").columns(&["v char(1)", "id int"]).primary_key(&["id"]);
    table.set("update_timestamp", json!(3)).version(Ts(4))
}

fn parsed(message: &Message) -> Json {
    serde_json::from_slice(&message.value).unwrap()
}

fn bootstrap(protocol: &Protocol, table: &TableBuilder) -> Message {
    let mut out = Message::default();
    assert!(protocol.table(&table.build()).bootstrap(7, &mut out));
    out
}

/// Avro's encoding of a list of small numbers and short strings.
fn avro(items: Json) -> Vec<u8> {
    let encode = |item: &Json| match item {
        Json::String(text) => [&[2 * text.len() as u8], text.as_bytes()].concat(),
        Json::Bool(flag) => vec![u8::from(*flag)],
        number => vec![number.as_i64().map(|n| (n << 1 ^ n >> 63) as u8).unwrap()],
    };
    items.as_array().unwrap().iter().flat_map(encode).collect()
}

#[test]
fn row_has_its_partitions_id_and_columns_by_name() {
    let text =
        |change| String::from_utf8(Protocol::new(JSON).row(&table().partitions(&[8, 9]), change, Form::Whole).value);
    let expected = |kind: &str, images: &str| {
        Ok(format!(
            r#"{{"version":1,"database":"d","table":"t","tableID":9,"type":"{kind}","commitTs":5,"buildTs":7,"schemaVersion":3,{images}}}"#
        ))
    };
    assert_eq!(text("5 +a|1"), expected("INSERT", r#""data":{"id":"1","v":"a"}"#));
    assert_eq!(text("5 -a|1"), expected("DELETE", r#""old":{"id":"1","v":"a"}"#));
    assert_eq!(text("5 a|1>NULL|1"), expected("UPDATE", r#""data":{"id":"1","v":null},"old":{"id":"1","v":"a"}"#));
    let delete = json!([11, 3, 3, 1, "d", "t", 1, 2, 5, 7, 3, 0, 0, 0, 0, 1, 2, "id", 1, 1, "v", 4, "a", 0]);
    assert_eq!(Protocol::new(AVRO).row(&table(), "5 -a|1", Form::Whole).value, avro(delete));
}

#[test]
fn claim_check_and_checksums_come_before_the_handle() {
    let schema = table().build();
    let mut rows = RowBatch::clone(&write(&schema, &["5 +a|1"]).rows);
    rows.mark_last(Some(RowChecksums::new(2, 8, 9)), true);
    let encode = |query| {
        let mut out = Message::default();
        Protocol::new(query).table(&schema).row(rows.get(0).unwrap(), Form::ClaimCheck("x"), 7, &mut out).unwrap();
        out.value
    };
    let end = r#""claimCheckLocation":"x","handleKeyOnly":true,"checksum":{"version":2,"corrupted":true,"current":9,"previous":8},"data":{"id":"1"}}"#;
    assert!(encode(JSON).ends_with(end.as_bytes()));
    assert!(encode(AVRO).ends_with(&avro(json!([3, 1, "x", 1, true, 1, 2, true, 9, 8, 1, 1, "id", 1, 1, 0, 0]))));
}

#[test]
fn each_type_has_its_text_and_branch() {
    let stamp = "2020-02-20 02:20:20";
    for (definition, text, in_json, in_avro) in [
        ("int unsigned", "9", json!("9"), json!([1, 9])),
        ("bigint unsigned", "18446744073709551615", json!("18446744073709551615"), json!([7, -1])),
        ("year", "0", json!("0"), json!([1, 0])),
        ("float", "0", json!("0"), json!([2, 0, 0, 0, 0])),
        ("double", "0", json!("0"), json!([3, 0, 0, 0, 0, 0, 0, 0, 0])),
        ("decimal(4,2)", "1.5", json!("1.50"), json!([4, "1.50"])),
        ("timestamp", stamp, json!({"location": "UTC", "value": stamp}), json!([6, "UTC", stamp])),
        ("enum('a','b')", "b", json!("2"), json!([1, 2])),
        ("bit(9)", "257", json!("257"), json!([4, "257"])),
        ("text", "é", json!("é"), json!([4, "é"])),
        ("blob", "é", json!("w6k="), json!([5, "é"])),
        ("json", r#"["<"]"#, json!(r#"["<"]"#), json!([4, r#"["<"]"#])),
    ] {
        let table = TableBuilder::new(1, "d", "t").column(&format!("c {definition}"));
        let message = |query| Protocol::new(query).row(&table, &format!("5 +{text}"), Form::Whole);
        assert_eq!(parsed(&message(JSON))["data"]["c"], in_json);
        assert!(
            message(AVRO).value.ends_with(&[avro(json!(["c"])), avro(in_avro), vec![0, 0]].concat()),
            "{definition}"
        );
    }
}

#[test]
fn bootstrap_describes_columns_and_indexes() {
    let columns =
        ["n decimal(4,2) unsigned default '1.00'", "b bit(9) default 'ab'", "e enum('x')", "h int as (n) hidden"];
    let table = table().columns(&columns).unique("u", &["v", "id"]).unique("partly_computed", &["id", "h"]);
    let message = parsed(&bootstrap(&Protocol::new(JSON), &table));
    let schema = &message["tableSchema"];
    assert_eq!(json!([message["commitTs"], schema["tableID"], schema["version"]]), json!([0, 1, 3]));
    let data_type = json!({"mysqlType": "decimal", "charset": "binary", "collate": "binary", "length": 4, "decimal": 2, "unsigned": true});
    assert_eq!(schema["columns"][2], json!({"name": "n", "dataType": data_type, "nullable": true, "default": "1.00"}));
    assert_eq!(schema["columns"][3]["default"], 0x6162);
    assert_eq!(schema["columns"][4]["dataType"]["elements"], json!(["x"]));
    let indexes = json!([
        {"name": "u", "unique": true, "primary": false, "nullable": true, "columns": ["v", "id"]},
        {"name": "primary", "unique": true, "primary": true, "nullable": false, "columns": ["id"]},
    ]);
    assert_eq!(schema["indexes"], indexes);
}

#[test]
fn avro_bootstrap_keeps_the_fraction_of_a_time() {
    let table = TableBuilder::new(1, "d", "t").column("c time(3) default 'x'").index("i", &["c"]);
    let column = json!(["c", "time", "binary", "binary", 10, 1, 3, 0, 0, 0, true, 1, "x"]);
    let indexes = json!([0, 1, "i", false, false, true, 1, "c", 0, 0]);
    let expected = [json!([11, 1, 1, 1, 7, "d", "t", 1, 0, 1]), column, indexes].map(avro).concat();
    assert_eq!(bootstrap(&Protocol::new(AVRO), &table).value, expected);
}

#[test]
fn row_finds_the_definition_that_was_sent_before_a_restart() {
    let protocol = Protocol::new(JSON);
    let mut create = DdlStatement::new(TableName::new("d", "t"), "CREATE");
    create.after = Some(table().build());
    let sent = parsed(&protocol.ddl(&DdlEvent::new(Ts(4), ActionType::CREATE_TABLE, Scope::All), &create));
    let row = parsed(&protocol.row(&table().version(Ts(90)), "95 +a|1", Form::Whole));
    assert_eq!(row["schemaVersion"], sent["tableSchema"]["version"]);
    assert_eq!(sent.get("preTableSchema"), None);
}

#[test]
fn drop_names_its_table_and_exchange_is_an_alter() {
    let mut statement = DdlStatement::new(TableName::new("d", "t"), "q");
    let encode = |query, action, statement: &DdlStatement| {
        Protocol::new(query).ddl(&DdlEvent::new(Ts(5), action, Scope::All), statement)
    };
    let exchange = encode(AVRO, ActionType::EXCHANGE_PARTITION, &statement);
    assert_eq!(exchange.value, avro(json!([11, 2, 2, 1, 1, "q", 5, 7, 0, 0])));
    statement.before = Some(table().build());
    let drop = parsed(&encode(JSON, ActionType::DROP_TABLE, &statement));
    assert_eq!([&drop["type"], &drop["tableSchema"]["table"], &drop["preTableSchema"]["table"]], ["ERASE", "t", "t"]);
}

#[test]
fn altered_database_is_always_named() {
    let ddl = DdlEvent::new(Ts(5), ActionType::MODIFY_SCHEMA_CHARSET, Scope::All);
    for (database, query, sent) in [
        ("d", "alter schema collate x", "alter schema `d` collate x"),
        ("d", "ALTER DATABASE d CHARSET x", "ALTER DATABASE d CHARSET x"),
        ("charset", "ALTER DATABASE charset CHARSET x", "ALTER DATABASE charset CHARSET x"),
    ] {
        let statement = DdlStatement::new(TableName::new(database, ""), query);
        assert_eq!(parsed(&Protocol::new(JSON).ddl(&ddl, &statement))["sql"], sent);
    }
}

#[test]
fn with_checksums_columns_are_listed_as_they_are_summed() {
    for (row_checksums, first) in [(false, "v"), (true, "id")] {
        let protocol = Protocol::with(JSON, SinkSettings { row_checksums, ..Default::default() });
        let message = parsed(&bootstrap(&protocol, &table().set("cols/0/id", json!(3))));
        assert_eq!(message["tableSchema"]["columns"][0]["name"], first);
    }
}

#[test]
fn watermark_has_only_its_times() {
    assert_eq!(
        Protocol::new(JSON).watermark(Ts(5)).value,
        br#"{"version":1,"type":"WATERMARK","commitTs":5,"buildTs":7}"#
    );
    assert_eq!(Protocol::new(AVRO).watermark(Ts(5)).value, avro(json!([11, 0, 0, 1, 5, 7])));
}

#[test]
fn latin1_as_bytes_is_declared_binary() {
    let table = TableBuilder::new(1, "d", "t").column("c text charset latin1");
    let protocol = Protocol::new("protocol=simple&latin1-handling-mode=bytes");
    let data_type = &parsed(&bootstrap(&protocol, &table))["tableSchema"]["columns"][0]["dataType"];
    assert_eq!([&data_type["mysqlType"], &data_type["charset"]], ["blob", "binary"]);
    assert_eq!(parsed(&protocol.row(&table, "5 +é", Form::Whole))["data"]["c"], "w6k=");
}

#[test]
fn zone_without_a_name_is_called_by_its_offset() {
    assert_eq!(zone_name(&TimeZone::fixed(jiff::tz::Offset::from_seconds(-12_600).unwrap())), "-03:30");
}

#[test]
fn unknown_encoding_is_refused() {
    let error = CodecConfig::parse("protocol=simple&encoding-format=xml", &SinkSettings::default()).err().unwrap();
    assert!(error.to_string().contains("json or avro"), "{error}");
}
