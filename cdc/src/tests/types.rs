use jiff::{SignedDuration, Timestamp, civil};
use serde::Deserialize;
use serde_json::json;
use tiderace_testbed::Value;

use super::*;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Colour {
    Red,
    Blue,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Details {
    sizes: Vec<u8>,
}

/// Gives the struct `Every`, its columns with the text of one value each, and that row as it should be read.
macro_rules! every {
    ($($name:ident $sql:literal $text:literal => $type:ty = $value:expr;)*) => {
        #[derive(Debug, Default, PartialEq, Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Every {
            id: i64,
            $($name: Option<$type>,)*
        }

        const COLUMNS: &[(&str, &str, &str)] = &[$((stringify!($name), $sql, $text),)*];

        fn full() -> Every {
            Every { id: 1, $($name: Some($value),)* }
        }
    };
}

every! {
    flag "tinyint(1)" "1" => bool = true;
    tiny "tinyint" "-128" => i8 = i8::MIN;
    small "smallint unsigned" "65535" => u16 = u16::MAX;
    medium "mediumint" "-8388608" => i32 = -8_388_608;
    int "int" "2147483647" => i32 = i32::MAX;
    big "bigint" "-9223372036854775808" => i64 = i64::MIN;
    huge "bigint unsigned" "18446744073709551615" => u64 = u64::MAX;
    year "year" "2155" => u16 = 2155;
    bits "bit(12)" "2049" => u16 = 2049;
    float "float" "0.1" => f32 = 0.1;
    double "double" "-1e300" => f64 = -1e300;
    exact "decimal(30,10)" "-12345678901234567890.0123456789" => String = "-12345678901234567890.0123456789".into();
    date "date" "2026-01-02" => civil::Date = civil::date(2026, 1, 2);
    local "datetime(3)" "2026-01-02 03:04:05.678" => civil::DateTime = civil::datetime(2026, 1, 2, 3, 4, 5, 678_000_000);
    instant "timestamp" "1970-01-02 00:00:01" => Timestamp = Timestamp::from_second(86_401).unwrap();
    span "time(1)" "-838:59:58.5" => SignedDuration = SignedDuration::from_millis(-3_020_398_500);
    char "char(2)" "芳" => char = '芳';
    varchar "varchar(9)" "a \"b\"" => String = "a \"b\"".into();
    tiny_text "tinytext" "" => String = String::new();
    text "text" "red" => Colour = Colour::Red;
    medium_text "mediumtext" "m" => String = "m".into();
    long_text "longtext" "l" => String = "l".into();
    binary "binary(2)" "ab" => [u8; 2] = *b"ab";
    varbinary "varbinary(9)" "\0é" => Vec<u8> = vec![0, 0xc3, 0xa9];
    tiny_blob "tinyblob" "" => Vec<u8> = Vec::new();
    blob "blob" "b" => Vec<u8> = vec![b'b'];
    medium_blob "mediumblob" "m" => Vec<u8> = vec![b'm'];
    long_blob "longblob" "l" => Vec<u8> = vec![b'l'];
    one "enum('red','blue')" "blue" => Colour = Colour::Blue;
    some "set('red','green','blue')" "red,blue" => Vec<Colour> = vec![Colour::Red, Colour::Blue];
    details "json" r#"{"sizes": [1, 2]}"# => Details = Details { sizes: vec![1, 2] };
    document "json" r#"[null, "é", 1.5]"# => serde_json::Value = json!([null, "é", 1.5]);
    vector "vector(2)" "[1,0.5]" => Vec<f32> = vec![1.0, 0.5];
}

#[tokio::test]
async fn every_type_and_null_deserialize_from_a_snapshot_and_from_changes() {
    let rig = Rig::start().await;
    let every = Table::new("shop", "every").with_column("id", "bigint").with_primary_key(["id"]);
    let every = COLUMNS.iter().fold(every, |table, (name, sql, _)| table.with_column(*name, *sql));
    let values = || [1.into()].into_iter().chain(COLUMNS.iter().map(|(.., text)| Value::from(*text)));
    let nulls = || [1.into()].into_iter().chain(COLUMNS.iter().map(|_| Value::NULL));
    rig.testbed.create_table(&every).await.unwrap();
    rig.testbed.commit(Transaction::new().insert(&every, values())).await.unwrap();
    let zone = jiff::tz::TimeZone::fixed(jiff::tz::offset(8));
    let options = rig.options().with_tables(["shop.every"]).with_initial_snapshot(true).with_time_zone(zone);
    let mut changes = Changes::start(options).await.unwrap();
    // The testbed takes turns among three row formats.
    for _ in 0..3 {
        rig.testbed.commit(Transaction::new().update(&every, values(), nulls())).await.unwrap();
        rig.testbed.commit(Transaction::new().update(&every, nulls(), values())).await.unwrap();
    }

    let taken = take(&mut changes, 9).await;
    for (nth, change) in taken[2..].iter().enumerate() {
        let expected = if nth % 2 == 0 { full() } else { Every { id: 1, ..Every::default() } };
        assert_eq!(change.after().unwrap().deserialize(), Ok(expected));
    }
    let row = taken[2].after().unwrap();
    assert_eq!(row.deserialize::<serde_json::Value>().unwrap()["instant"], "1970-01-02T00:00:01Z");
    assert_eq!(row.deserialize::<Vec<String>>().unwrap().len(), COLUMNS.len() + 1);
}

#[tokio::test]
async fn bytes_that_are_no_text_are_refused_as_a_string_by_table_and_column() {
    let rig = Rig::start().await;
    let mut changes = rig.changes().await;
    rig.testbed.commit(Transaction::new().insert(&rig.item, [1.into(), vec![0xff_u8].into()])).await.unwrap();
    let taken = take(&mut changes, 1).await;
    let row = taken[0].after().unwrap();
    assert_eq!(row.get("state"), Ok(vec![0xff_u8]));
    let error = row.deserialize::<(i64, String)>().unwrap_err().to_string();
    assert!(error.starts_with("cannot read a row of `shop`.`item`: column `state` (text): "), "{error}");
}
