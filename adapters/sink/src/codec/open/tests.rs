use serde_json::{Value as Json, json};
use tiderace_common::Scope;
use tiderace_common::job::ActionType;
use tiderace_common::schema::TableBuilder;

use super::*;
use crate::fixtures::Protocol;

const OPEN: &str = "protocol=open-protocol";

fn texts(message: Message) -> [String; 2] {
    [message.key, message.value].map(|bytes| String::from_utf8(bytes).unwrap())
}

fn value(protocol: &Protocol, table: &TableBuilder, change: &str) -> Json {
    serde_json::from_slice(&protocol.row(table, change, Form::Whole).value).unwrap()
}

fn table() -> TableBuilder {
    TableBuilder::new(1, "d", "t").columns(&["v varchar(9)", "id int", "g int as (id) virtual"]).primary_key(&["id"])
}

#[test]
fn row_events_have_ticdcs_members_in_its_order() {
    let event = |change| texts(Protocol::new(OPEN).row(&table(), change, Form::Whole));
    let image = |v: &str| format!(r#"{{"v":{{"t":15,"f":64,"v":{v}}},"id":{{"t":3,"h":true,"f":11,"v":1}}}}"#);
    let (key, a, null) = (r#"{"ts":5,"scm":"d","tbl":"t","t":1}"#, image(r#""<a>""#), image("null"));
    assert_eq!(event("5 +<a>|1|NULL"), [key, &format!(r#"{{"u":{a}}}"#)]);
    assert_eq!(event("5 -<a>|1|NULL"), [key, &format!(r#"{{"d":{a}}}"#)]);
    let b = image(r#""b""#);
    assert_eq!(event("5 b|1|NULL>NULL|1|NULL"), [key, &format!(r#"{{"u":{null},"p":{b}}}"#)]);
}

#[test]
fn options_trim_old_images() {
    let names = |image: &Json| image.as_object().map(|image| image.keys().cloned().collect::<Vec<_>>().join(" "));
    let only_updated = Protocol::new("protocol=default&only-output-updated-columns=true");
    assert_eq!(
        value(&only_updated, &table(), "5 a|1|NULL>NULL|1|NULL")["p"],
        json!({"v": {"t": 15, "f": 64, "v": "a"}})
    );

    let mut settings = SinkSettings { delete_only_output_handle_key_columns: Some(true), ..Default::default() };
    settings.open.output_old_value = Some(false);
    let trimmed = Protocol::with(OPEN, settings);
    assert_eq!(names(&value(&trimmed, &table(), "5 a|1|NULL>b|1|NULL")).unwrap(), "u");
    assert_eq!(names(&value(&trimmed, &table(), "5 -a|1|NULL")["d"]).unwrap(), "id");
    let selected = Protocol::new(OPEN).selecting(&["id"]);
    assert_eq!(names(&value(&selected, &table(), "5 +a|1|NULL")["u"]).unwrap(), "id");
}

#[test]
fn key_names_the_form_and_the_partition() {
    let event = |form| texts(Protocol::new(OPEN).row(&table().partitions(&[8, 9]), "5 +a|1|NULL", form));
    let key = |form: &str| format!(r#"{{"ts":5,"scm":"d","tbl":"t","t":1,{form},"ptn":9}}"#);
    let handle = r#"{"u":{"id":{"t":3,"h":true,"f":11,"v":1}}}"#;
    assert_eq!(event(Form::HandleOnly), [&key(r#""ohk":true"#), handle]);
    assert_eq!(event(Form::ClaimCheck("s3://x")), [&key(r#""ohk":true,"ohk":false,"ccl":"s3://x""#), handle]);
}

#[test]
fn flags_mark_every_column_of_an_index() {
    let columns = ["a char(1) not null", "b int unsigned not null", "c char(1)", "s char(1) as (c) stored"];
    let table = TableBuilder::new(1, "d", "t").columns(&columns).unique("u", &["a", "b"]).index("i", &["c", "s"]);
    let image = &value(&Protocol::new(OPEN), &table, "5 +a|1|c|c")["u"];
    assert_eq!(
        ["a", "b", "c", "s"].map(|name| &image[name]["f"]),
        [2 + 16 + 32, 1 + 2 + 16 + 32 + 128, 32 + 64, 4 + 64]
    );
}

#[test]
fn each_type_has_its_code_and_value() {
    for (definition, text, code, expected) in [
        ("bigint unsigned", "18446744073709551615", 8, json!(u64::MAX)),
        ("float", "1.1", 4, json!(1.1)),
        ("double", "1e300", 5, json!(1e300)),
        ("decimal(6,3)", "-1.5", 246, json!("-1.500")),
        ("year", "0", 13, json!(0)),
        ("time(1)", "-01:02:03", 11, json!("-01:02:03.0")),
        ("timestamp", "2020-02-20 02:20:20", 7, json!("2020-02-20 02:20:20")),
        ("bit(9)", "257", 16, json!(257)),
        ("enum('a','b')", "b", 247, json!(2)),
        ("set('a','b')", "a,b", 248, json!(3)),
        ("text", "é", 252, json!("w6k=")),
        ("varbinary(9)", "\"é\n", 15, json!(r#"\"é\n"#)),
        ("json", r#"{"k":"v"}"#, 245, json!(r#"{"k": "v"}"#)),
        ("vector", "[1,2]", 225, json!("[1,2]")),
    ] {
        let table = TableBuilder::new(1, "d", "t").column(&format!("c {definition}"));
        let column = &value(&Protocol::new(OPEN), &table, &format!("5 +{text}"))["u"]["c"];
        assert_eq!([&column["t"], &column["v"]], [&json!(code), &expected], "{definition}");
    }
}

#[test]
fn binary_strings_are_escaped_as_go_does() {
    let mut out = Vec::new();
    quote::escape_as_go(b"\x00\x07\x0b\r\x1a\x7f\\'\xff\xe2\x80", &mut out);
    quote::escape_as_go("\u{301}\u{a0}\u{ad}\u{2028}\u{fffd}🌊\u{10ffff}".as_bytes(), &mut out);
    let expected =
        [r"\x00\a\v\r\x1a\x7f\\'\xff\xe2\x80", "\u{301}", r"\u00a0\u00ad\u2028", "\u{fffd}🌊", r"\U0010ffff"];
    assert_eq!(String::from_utf8(out).unwrap(), expected.concat());
}

#[test]
fn latin1_can_be_sent_as_bytes() {
    let table = TableBuilder::new(1, "d", "t").column("c char(1) charset latin1");
    let protocol = Protocol::new("protocol=open-protocol&latin1-handling-mode=bytes");
    assert_eq!(value(&protocol, &table, "5 +\n")["u"]["c"], json!({"t": 254, "f": 65, "v": r"\n"}));
}

#[test]
fn ddl_of_several_tables_is_typed_as_that_of_one() {
    let ddl = DdlEvent::new(Ts(5), ActionType::RENAME_TABLES, Scope::All);
    let event = texts(Protocol::new(OPEN).ddl(&ddl, &DdlStatement::new(TableName::new("d", "u"), "RENAME")));
    assert_eq!(event, [r#"{"ts":5,"scm":"d","tbl":"u","t":2}"#, r#"{"q":"RENAME","t":14}"#]);
    assert_eq!(texts(Protocol::new(OPEN).watermark(Ts(5))), [r#"{"ts":5,"t":3}"#, ""]);
}

#[test]
fn exchange_names_the_plain_table() {
    let mut statement = DdlStatement::new(TableName::new("d", "partitioned"), "ALTER");
    statement.other = Some(TableName::new("e", "plain"));
    let event = Protocol::new(OPEN).ddl(&DdlEvent::new(Ts(5), ActionType::EXCHANGE_PARTITION, Scope::All), &statement);
    assert_eq!(event.key, br#"{"ts":5,"scm":"e","tbl":"plain","t":2}"#);
}

#[test]
fn record_has_one_version_and_a_length_before_each_part() {
    let mut record = Message::default();
    append_event(&mut record, b"k", b"vv");
    append_event(&mut record, b"key", b"");
    assert_eq!(record.key, b"\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x01k\0\0\0\0\0\0\0\x03key");
    assert_eq!(record.value, b"\0\0\0\0\0\0\0\x02vv\0\0\0\0\0\0\0\0");
    assert_eq!(record.key.len() + record.value.len(), RECORD_OVERHEAD + 2 * EVENT_OVERHEAD + 6);
}
