use serde_json::{Value as Json, json};
use tiderace_common::Scope;
use tiderace_common::schema::TableBuilder;

use super::*;
use crate::fixtures::write;

fn encode(options: CanalOptions, zone: TimeZone, table: &TableBuilder, change: &str) -> String {
    let (table, mut out) = (table.build(), Vec::new());
    let rows = write(&table, &[change]).rows;
    CanalEncoder::new(options, zone).table(&table).row(rows.get(0).unwrap(), 7, &mut out);
    String::from_utf8(out).unwrap()
}

#[test]
fn row_messages_have_ticdcs_fields_in_its_order() {
    let table = TableBuilder::new(1, "d", "t")
        .columns(&["g int as (id) virtual", "id int unsigned", "v varchar(9)"])
        .primary_key(&["id"]);
    let message = |options, change| encode(options, TimeZone::UTC, &table, change);
    let expected = |kind: &str, rest: &str| {
        format!(
            r#"{{"id":0,"database":"d","table":"t","pkNames":["id"],"isDdl":false,"type":"{kind}","es":2,"ts":7,"sql":"","sqlType":{{"id":4,"v":12}},"mysqlType":{{"id":"int unsigned","v":"varchar"}},{rest}}}"#
        )
    };
    let plain = CanalOptions::default();
    let rest = r#""old":null,"data":[{"id":"1","v":null}]"#;
    assert_eq!(message(plain, "524288 +NULL|1|NULL"), expected("INSERT", rest));
    assert_eq!(message(plain, "524288 -NULL|1|NULL"), expected("DELETE", rest));
    let update = "524288 NULL|1|a>NULL|1|b";
    let rest = r#""old":[{"id":"1","v":"a"}],"data":[{"id":"1","v":"b"}]"#;
    assert_eq!(message(plain, update), expected("UPDATE", rest));
    let options = CanalOptions { tidb_extension: true, only_updated_columns: true, ..plain };
    let rest = r#""old":[{"v":"a"}],"data":[{"id":"1","v":"b"}],"_tidb":{"commitTs":524288}"#;
    assert_eq!(message(options, update), expected("UPDATE", rest));
}

#[test]
fn each_type_has_its_name_code_and_text() {
    for (definition, full_name, value, code, text) in [
        ("tinyint", "tinyint(4)", "-128", -6, "-128"),
        ("tinyint unsigned", "tinyint(3) unsigned", "127", -6, "127"),
        ("tinyint unsigned", "tinyint(3) unsigned", "128", 5, "128"),
        ("smallint unsigned", "smallint(5) unsigned", "32768", 4, "32768"),
        ("mediumint unsigned", "mediumint(8) unsigned", "8388608", 4, "8388608"),
        ("int unsigned", "int(10) unsigned", "2147483648", -5, "2147483648"),
        ("bigint unsigned", "bigint(20) unsigned", "9223372036854775808", 3, "9223372036854775808"),
        ("float", "float", "3.14", 7, "3.14"),
        ("float", "float(10,3)", "1.5", 7, "1.5"),
        ("double", "double", "1e21", 8, "1000000000000000000000"),
        ("decimal", "decimal(10,4)", "123.456", 3, "123.4560"),
        ("char", "char(16)", "测试", 1, "测试"),
        ("text", "text", "a", 2005, "a"),
        ("varbinary", "varbinary(9)", "é", 2004, "Ã©"),
        ("longblob", "longblob", "a", 2004, "a"),
        ("date", "date", "0000-00-00", 91, "0000-00-00"),
        ("time", "time(3)", "-02:20:20.5", 92, "-02:20:20.500"),
        ("datetime", "datetime", "2020-02-20 02:20:20", 93, "2020-02-20 02:20:20"),
        ("timestamp", "timestamp(1)", "2020-02-20 02:20:20", 93, "2020-02-20 10:20:20.0"),
        ("year", "year(4)", "0", 12, "0"),
        ("enum", "enum('a','b''c')", "b'c", 4, "2"),
        ("set", "set('a','b','c')", "a,c", -7, "5"),
        ("bit", "bit(10)", "65", -7, "65"),
        ("json", "json", r#"{"k":"v"}"#, 12, r#"{"k": "v"}"#),
        ("vector", "vector(2)", "[1,2]", 12, "[1,2]"),
    ] {
        let table = TableBuilder::new(1, "d", "t").column(&format!("c {full_name}"));
        for (content_compatible, name) in [(false, definition), (true, full_name)] {
            let options = CanalOptions { content_compatible, ..Default::default() };
            let zone = TimeZone::fixed(jiff::tz::offset(8));
            let message: Json = serde_json::from_str(&encode(options, zone, &table, &format!("1 +{value}"))).unwrap();
            let got = json!([message["mysqlType"]["c"], message["sqlType"]["c"], message["data"][0]["c"]]);
            assert_eq!(got, json!([name, code, text]));
            assert_eq!(message["pkNames"], json!([]));
        }
    }
}

#[test]
fn ddl_and_watermark_put_data_before_old() {
    let options = CanalOptions { tidb_extension: true, ..Default::default() };
    let (encoder, mut out) = (CanalEncoder::new(options, TimeZone::UTC), Vec::new());
    let ddl = DdlEvent::new(Ts(524288), ActionType::DROP_TABLE, Scope::All);
    encoder.ddl(&ddl, &DdlStatement::new(TableName::new("d", "t"), "DROP TABLE t"), 7, &mut out);
    assert!(encoder.watermark(Ts(524289), 7, &mut out));
    assert!(!CanalEncoder::new(CanalOptions::default(), TimeZone::UTC).watermark(Ts(1), 7, &mut out));
    let expected = concat!(
        r#"{"id":0,"database":"d","table":"t","pkNames":null,"isDdl":true,"type":"ERASE","es":2,"ts":7,"#,
        r#""sql":"DROP TABLE t","sqlType":null,"mysqlType":null,"data":null,"old":null,"_tidb":{"commitTs":524288}}"#,
        r#"{"id":0,"database":"","table":"","pkNames":null,"isDdl":false,"type":"TIDB_WATERMARK","es":2,"ts":7,"#,
        r#""sql":"","sqlType":null,"mysqlType":null,"data":null,"old":null,"_tidb":{"watermarkTs":524289}}"#,
    );
    assert_eq!(String::from_utf8(out).unwrap(), expected);
}

#[test]
fn cache_is_bounded_and_shared_by_tables_of_one_layout() {
    let mut encoder = CanalEncoder::new(CanalOptions::default(), TimeZone::UTC);
    let builder = TableBuilder::new(1, "d", "t").column(&format!("{} int", "c".repeat(50_000)));
    let table = builder.build();
    encoder.table(&table);
    let renamed = table.renamed(table.schema_id(), TableName::new("d", "u"), Ts(2));
    assert!(str::from_utf8(encoder.table(&renamed).head).unwrap().contains(r#""table":"u""#));
    assert_eq!(encoder.layouts.len(), 1);
    for _ in 0..50 {
        encoder.table(&builder.build());
    }
    assert!(encoder.layouts.len() < 50);
}
