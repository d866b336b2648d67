use tiderace_common::schema::TableBuilder;

use super::*;
use crate::fixtures::write;

fn format(csv: serde_json::Value) -> Result<CsvFormat> {
    CsvFormat::parse(&serde_json::from_value(serde_json::json!({ "terminator": "\n", "csv": csv })).unwrap())
}

fn file(csv: serde_json::Value, columns: &[&str], changes: &[&str]) -> String {
    let table = TableBuilder::new(1, "d", "t").columns(columns).build();
    let zone = TimeZone::fixed(jiff::tz::offset(8));
    let (mut encoder, mut out) = (format(csv).unwrap().table(&Selection::all(table.clone()), zone), Vec::new());
    encoder.header(&mut out);
    write(&table, changes).rows.iter().for_each(|change| encoder.row(change, &mut out));
    String::from_utf8(out).unwrap()
}

#[test]
fn numbers_and_null_are_bare_and_all_else_is_quoted() {
    let columns = ["a int", "b year", "c decimal(5,2)", "d varchar(9)", "e blob", "f timestamp", "g enum('x','y')"];
    let changes = [r#"1 +-1|0|1.50|a"\N|hi|2020-01-01 20:00:00|y"#, "2 -NULL|NULL|NULL|||NULL|NULL"];
    let expected = r#""I","t","d",-1,0,"1.50","a""\N","aGk=","2020-01-02 04:00:00","y"
"D","t","d",\N,\N,\N,"","",\N,\N
"#;
    assert_eq!(file(serde_json::json!({}), &columns, &changes), expected);
}

#[test]
fn options_add_fields_and_split_an_update() {
    let options = serde_json::json!({
        "quote": "", "delimiter": ";", "null": "", "binary-encoding-method": "hex",
        "include-commit-ts": true, "output-old-value": true, "output-field-header": true,
    });
    let expected = "ticdc-meta$operation;ticdc-meta$table;ticdc-meta$schema;ticdc-meta$commit-ts;\
        ticdc-meta$is-update;id;b\nI;t;d;7;false;1;\nD;t;d;8;true;1;\nI;t;d;8;true;1;6a\n";
    assert_eq!(file(options, &["id int", "b blob"], &["7 +1|NULL", "8 1|NULL>1|j"]), expected);
}

#[test]
fn without_a_quote_only_a_whole_delimiter_is_escaped() {
    let (format, mut out) = (format(serde_json::json!({ "quote": "", "delimiter": "||" })).unwrap(), Vec::new());
    format.write_string(b"a|b|||\\\r\n\"", &mut out);
    assert_eq!(out, br#"a|b\|\||\\\r\n""#);
}

#[test]
fn float_takes_an_exponent_where_go_does() {
    for (number, expected) in [
        (0.0, "0"),
        (999999.5, "999999.5"),
        (1e6, "1e+06"),
        (-1234567.0, "-1.234567e+06"),
        (0.0001, "0.0001"),
        (0.00001, "1e-05"),
        (f64::MAX, "1.7976931348623157e+308"),
    ] {
        let mut out = Vec::new();
        write_float(number, &mut Vec::new(), &mut out);
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}

#[test]
fn format_that_cannot_be_read_back_is_refused_by_key() {
    for (key, value) in [
        ("quote", "''"),
        ("quote", "\n"),
        ("delimiter", ""),
        ("delimiter", "abcd"),
        ("delimiter", "\r"),
        ("delimiter", ",\""),
        ("binary-encoding-method", "raw"),
    ] {
        let error = format(serde_json::json!({ key: value })).unwrap_err().to_string();
        assert!(error.contains(&format!("sink.csv.{key} must")), "{error}");
    }
}
