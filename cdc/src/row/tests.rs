use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tiderace_common::mock::{row_batch, row_change};
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::TableBuilder;
use tiderace_common::{ErrorKind, Ts};

use super::*;

/// One row of `d`.`t`, which has `id` and these columns.
fn batch(columns: &[(&str, &str)]) -> RowBatch {
    let table = TableBuilder::new(1, "d", "t").column("id int");
    let table = columns.iter().fold(table, |table, (column, _)| table.column(column)).primary_key(&["id"]).build();
    let texts: Vec<_> = ["1"].into_iter().chain(columns.iter().map(|(_, text)| *text)).collect();
    row_batch(&table, &[row_change(&table, Ts(9), None, Some(&texts))])
}

fn row(batch: &RowBatch) -> Row<'_> {
    Row::new(batch.schema(), batch.get(0).unwrap().after().unwrap())
}

fn read<T: DeserializeOwned>(sql_type: &str, text: &str) -> Result<T> {
    row(&batch(&[(&format!("c {sql_type}"), text)])).get("C")
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Colour {
    Red,
    Blue,
}

#[test]
fn column_reads_as_each_of_its_other_types() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Id(u8);
    assert_eq!((read("int", "7"), read("int", "7"), read("int", "7")), (Ok(Id(7)), Ok(7.0), Ok("7".to_owned())));
    assert_eq!((read("tinyint(1)", "2"), read("bit(1)", "0")), (Ok(true), Ok(false)));
    assert_eq!((read("decimal(5,2)", "-1.50"), read("decimal(5,2)", "-100.00")), (Ok(-1.5), Ok(-100_i8)));
    assert_eq!(read("decimal(20,0)", "18446744073709551615"), Ok(u64::MAX));
    assert_eq!(read("decimal(30,0)", "-18446744073709551616"), Ok(-1_i128 << 64));
    assert_eq!(
        (read("text", "red"), read("text", "é"), read("text", "a")),
        (Ok(Colour::Red), Ok('é'), Ok(vec![97_u8]))
    );
    assert_eq!((read("binary(2)", "ab"), read("blob", "ab")), (Ok(*b"ab"), Ok("ab".to_owned())));
    assert_eq!((read("enum('red','blue')", "blue"), read("set('red','x','blue')", "red,blue")), (Ok(2), Ok(5)));
    assert_eq!(read("set('red','x','blue')", "red,blue"), Ok(vec![Colour::Red, Colour::Blue]));
    assert_eq!(read("set('red')", ""), Ok(Vec::<String>::new()));
    assert_eq!((read("json", r#""red""#), read("json", "[1, 2]")), (Ok(Colour::Red), Ok("[1, 2]".to_owned())));
    assert_eq!(read::<Box<serde_json::value::RawValue>>("json", "[1, 2]").unwrap().get(), "[1, 2]");
    assert_eq!((read("json", "null"), read("json", "NULL")), (Ok(Some(json!(null))), Ok(None::<bool>)));
    assert_eq!(read("vector", "[1.5,2]"), Ok([1.5_f32, 2.0]));
    assert_eq!(read("time", "03:04:05"), Ok(jiff::civil::time(3, 4, 5, 0)));
    assert_eq!(read("datetime", "0000-00-00"), Ok("0000-00-00T00:00:00".to_owned()));
}

#[test]
fn value_that_does_not_fit_is_refused_by_table_and_column() {
    for (error, cause) in [
        (read::<u8>("int", "256").err(), "(int): ‹invalid value: integer `256`, expected u8›"),
        (read::<String>("text", "NULL").err(), "(text) is NULL, which only an Option can hold"),
        (read::<i64>("decimal(5,2)", "1.50").err(), "(decimal): ‹invalid type: string \"1.50\", expected i64›"),
        (read::<i64>("double", "1.5").err(), "(double): ‹invalid type: floating point"),
        (read::<Colour>("enum('green')", "green").err(), "(enum): ‹unknown variant `green`"),
        (read::<[u8; 1]>("blob", "ab").err(), "(blob): ‹invalid length 2"),
        (read::<[u8; 1]>("json", "[1, 2]").err(), "(json): ‹trailing characters"),
        (read::<Option<jiff::civil::Date>>("date", "0000-00-00").err(), "(date): ‹"),
    ] {
        let (error, start) = (error.unwrap(), format!("cannot read a row of `d`.`t`: column `c` {cause}"));
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().starts_with(&start), "{error}");
    }
}

#[test]
fn struct_outlives_added_and_dropped_columns_and_borrows_strings() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Item<'a> {
        name: &'a str,
        code: &'a [u8],
        dropped: Option<u8>,
    }
    let batch = batch(&[("NAME text", "paddle"), ("code blob", "x"), ("added json", "{}"), ("note text", "NULL")]);
    let row = row(&batch);
    assert_eq!(row.deserialize(), Ok(Item { name: "paddle", code: b"x", dropped: None }));
    assert_eq!(row.deserialize(), Ok((1, "paddle")));
    assert_eq!(row.deserialize(), Ok(json!({"id": 1, "NAME": "paddle", "code": [120], "added": {}, "note": null})));
    assert_eq!(row.deserialize::<BTreeMap<&str, Option<String>>>().unwrap()["id"].as_deref(), Some("1"));
    assert_eq!(format!("{row:?}"), r#"{"id": "1", "NAME": "paddle", "code": "x", "added": "{}", "note": NULL}"#);
}

#[test]
fn missing_column_is_named_with_its_table() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Item {
        price: u8,
    }
    let (batch, refused) = (batch(&[]), |cause| Error::invalid(format_args!("cannot read a row of `d`.`t`: {cause}")));
    assert_eq!(row(&batch).deserialize::<Item>(), Err(refused("missing field `price`")));
    assert_eq!(row(&batch).get::<u8>("price"), Err(refused("it has no column `price`")));
}
