//! A table with a column of every type, with the same rows in MySQL and in a batch.

use anyhow::{Context, Result};
use fastrand::Rng;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::{Column, ColumnType, TableBuilder};
use tiderace_common::value::OwnedValue;
use tiderace_common::{TableId, Ts};

/// Enough for each value of each column to occur at least twice, in other company.
const ROWS: usize = 40;
const STRINGS: &str = "|a|A|a |a\t|ab|abc|ABC|á|ß|Straße|b,a|a%c|a_c|汉字|😀|12|-3.5|1e2x|2024-02-29";

/// A definition, and the values that the column takes besides NULL.
const COLUMNS: &[(&str, &str)] = &[
    ("ti tinyint", "0|1|-1|2|3|127|-128"),
    ("i int", "0|1|-1|2|7|-7|12|100|20240229|2147483647|-2147483648"),
    ("u int unsigned", "0|1|2|5|255|4294967295"),
    ("bi bigint", "0|1|-1|9007199254740993|9223372036854775807|-9223372036854775808"),
    ("bu bigint unsigned", "0|1|9007199254740992|9223372036854775808|18446744073709551615"),
    ("de decimal(10,2)", "0.00|1.00|-1.50|2.50|0.10|-3.50|12.00|33.35|99999999.99"),
    ("dw decimal(40,20)", "0|1|-0.5|0.00000000000000000001|9007199254740993|12345678901234567890.12345678901234567891"),
    ("f float", "0|1|-1.5|0.1|16777216|1.234567|3e20"),
    ("db double", "0|1|-1|2.5|-3.5|0.1|100|1e15|1.5e-10|123456789.125|9007199254740992"),
    ("s varchar(20)", STRINGS),
    ("ci varchar(20) collate utf8mb4_general_ci", STRINGS),
    ("np varchar(20) collate utf8mb4_0900_bin", STRINGS),
    ("ai varchar(20) collate utf8mb4_0900_ai_ci", STRINGS),
    ("uc varchar(20) collate utf8mb4_unicode_ci", STRINGS),
    ("tx text", STRINGS),
    ("vb varbinary(20)", STRINGS),
    ("ch char(4) charset ascii collate ascii_bin", "|a|A|abc|12"),
    ("e enum('b','a','12','abc')", "a|b|12|abc"),
    ("st set('b','a','c')", "|a|b|b,a|b,a,c"),
    ("bt bit(12)", "0|1|2|97|4095"),
    ("y year", "1901|1999|2000|2024|2155"),
    ("d date", "2024-02-29|2024-01-31|2023-12-31|1999-03-01|1000-01-01|9999-12-31"),
    (
        "dt datetime",
        "2024-02-29 00:00:00|2024-03-10 02:30:00|2024-11-03 01:30:00|1969-12-31 23:59:59|9999-12-31 23:59:59",
    ),
    ("df datetime(3)", "2024-02-29 00:00:00.000|2024-02-29 23:59:59.999|2000-01-01 12:34:56.500"),
    ("ts timestamp null", "1970-01-02 00:00:01|2024-02-29 05:00:00|2024-07-01 03:59:59|2038-01-19 03:14:07"),
    ("z date", "0000-00-00|2024-00-00|2024-02-00|2024-02-29"),
    ("tm time", "00:00:00|12:34:56|-01:30:00|100:00:01|838:59:59"),
    ("tf time(2)", "00:00:00.50|12:34:56.00|-00:00:01.25"),
    (
        "j json",
        r#"null|true|1|2.5|"a"|"12"|[]|[1,"a",[2,3]]|{"a":1,"bb":{"c":[1.0,null]},"c d":"x\ny"}|{"a":"abc","z":false}"#,
    ),
    ("v_int smallint as (de * 3) virtual", ""),
    ("v_dec decimal(12,1) as (de / 4) virtual", ""),
    ("v_str varchar(50) collate utf8mb4_general_ci as (concat(s, '-', ti)) virtual", ""),
    ("v_day date as (df) virtual", ""),
    ("v_key char(30) as (json_unquote(json_extract(j, '$.a'))) virtual", ""),
    ("v_two bigint as (v_int + 1) virtual", ""),
];

/// Creates and fills `d.t`. The session must be in UTC.
pub(super) async fn create(session: &mut Conn) -> Result<RowBatch> {
    let definitions: Vec<_> = COLUMNS.iter().map(|(definition, _)| *definition).collect();
    let create = format!("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, {})", definitions.join(", "));
    session.query_drop(format!("CREATE DATABASE d; USE d; {create}")).await?;
    let schema = definitions.iter().fold(TableBuilder::new(1, "d", "t"), |table, it| with_column(table, it)).build();

    let mut rng = Rng::with_seed(1);
    let shuffled = |(_, values): &(&str, &'static str)| {
        let mut texts: Vec<_> = values.split('|').map(Some).chain([None]).cycle().take(ROWS).collect();
        rng.shuffle(&mut texts);
        texts
    };
    let texts: Vec<_> = COLUMNS.iter().map(shuffled).collect();
    let mut rows = RowBatch::new(schema.clone(), TableId(1));
    for row in 0..ROWS {
        let cells = || {
            schema.columns().iter().zip(&texts).map(|(column, it)| (column, it[row].filter(|_| !column.is_virtual())))
        };
        let literals: Vec<_> = cells().map(|(column, text)| literal(column, text)).collect();
        session.query_drop(format!("INSERT INTO t VALUES (DEFAULT, {})", literals.join(", "))).await?;
        let parse =
            |(column, text): (_, Option<_>)| text.map_or(Some(OwnedValue::null()), |it| OwnedValue::parse(column, it));
        let values = cells().map(parse).collect::<Option<Vec<_>>>().context("a value does not fit its column")?;
        rows.push_values(Ts(2), Ts(1), b"", None, Some(&values.iter().map(OwnedValue::as_value).collect::<Vec<_>>()))?;
    }
    Ok(rows)
}

/// The builder takes only the simplest expressions.
fn with_column(table: TableBuilder, definition: &str) -> TableBuilder {
    let Some((plain, expression)) = definition.split_once(" as ") else { return table.column(definition) };
    let path = format!("cols/{}/generated_expr_string", table.info().columns.len());
    table.column(plain).set(&path, expression.trim_end_matches(" virtual").into())
}

fn literal(column: &Column, text: Option<&str>) -> String {
    match text {
        None => "DEFAULT".to_owned(),
        Some(number) if column.column_type() == ColumnType::Bit => number.to_owned(),
        Some(text) => mysql_async::Value::from(text).as_sql(false),
    }
}
