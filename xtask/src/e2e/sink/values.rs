//! No value changes on its way to the server, and each finds its own row again.

use anyhow::{Context, Result, ensure};
use tiderace_common::{ErrorKind, RowWrite};

use super::MAX_PACKET;
use super::rig::{Change, Rig, batch, changes, fails, table};
use crate::e2e::cases::same;

/// A column's type, whether all of the values can share a primary key, and pairs of a value and the SQL for it.
type Case = (&'static str, bool, &'static [(&'static [u8], &'static str)]);

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("bigint", true, &[(b"-9223372036854775808", "-9223372036854775808"), (b"0", "0")]),
    ("bigint unsigned", true, &[(b"18446744073709551615", "~0"), (b"18446744073709551614", "~1")]),
    ("float", true, &[(b"0.1", "0.1"), (b"0.10000001", "0.10000001"), (b"3.4028235e38", "3.4028234663852886e38"), (b"1e-45", "1e-45")]),
    ("float(7,3)", true, &[(b"1.1", "1.1"), (b"1.101", "1.101")]),
    ("double", true, &[(b"0.30000000000000004", "0.1e0+0.2e0"), (b"0.3", "0.3"), (b"5e-324", "5e-324")]),
    ("decimal(40,20)", true, &[(b"-12345678901234567890.00000000000000000001", "-12345678901234567890.00000000000000000001"), (b"-12345678901234567890", "-12345678901234567890")]),
    ("bit(64)", true, &[(b"18446744073709551615", "x'ffffffffffffffff'"), (b"48", "b'110000'"), (b"0", "b'0'")]),
    ("enum('2','1')", true, &[(b"", "'neither'"), (b"1", "'1'"), (b"2", "'2'")]),
    ("set('2','1')", true, &[(b"", "''"), (b"1", "'1'"), (b"2,1", "'1,2'")]),
    ("year", true, &[(b"0", "'0000'"), (b"2000", "2000")]),
    ("date not null", true, &[(b"0000-00-00", "0"), (b"2020-00-00", "'2020-00-00'"), (b"2021-02-31", "'2021-02-31'")]),
    ("datetime(6)", true, &[(b"0000-00-00 00:00:00", "0"), (b"9999-12-31 23:59:59.999999", "99991231235959.999999")]),
    ("timestamp(3)", true, &[(b"0000-00-00 00:00:00", "0"), (b"2001-09-09 01:46:40.5", "FROM_UNIXTIME(1000000000.5)")]),
    ("time(2)", true, &[(b"-838:59:59", "-8385959"), (b"-00:00:00.01", "-0.01")]),
    ("varchar(9) collate utf8mb4_0900_ai_ci", false, &[(b"a", "'a'"), (b"A", "'A'"), (b"\xc3\xa1", "'á'"), (b"NULL", "NULL")]),
    ("varchar(9)", false, &[(b"a", "'a'"), (b"a ", "'a '"), (b"'\\\0\x1a;\xf0\x9f\x98\x80", "x'275c001a3bf09f9880'")]),
    ("varchar(9) charset gbk", true, &[(b"\xe6\xb5\x8b", "x'b2e2'"), (b"\xe8\xaa\xa0'", "x'd55c27'")]),
    ("varchar(9) charset latin1", true, &[(b"\xc3\xa9\xe2\x82\xac", "x'e980'"), (b"\xff\\", "x'ff5c'"), (b"\xe6\xb5\x8b", "x'e6b58b'")]),
    ("varbinary(9)", true, &[(b"", "''"), (b"\0", "x'00'"), (b"\xbf'\xe6\\\xff", "x'bf27e65cff'")]),
    ("json", false, &[(b"[1]", "JSON_ARRAY(1)"), (b"[1.0]", "JSON_ARRAY(1e0)"), (b"null", "'null'"), (b"NULL", "NULL"),
        (br#"{"bb": 0.9210526315789473, "c": "'\"\\"}"#, r#"JSON_OBJECT('c', '''"\\', 'bb', 35e0/38e0)"#)]),
    ("vector(2)", false, &[(b"[1.5,2]", "TO_VECTOR('[1.5,2]')"), (b"[0.1,2]", "TO_VECTOR('[0.1,2]')")]),
];

pub(super) async fn every_type_is_written_and_found_exactly(rig: &mut Rig<'_>) -> Result<()> {
    rig.run("SET sql_mode='ALLOW_INVALID_DATES', time_zone='+00:00'; SET GLOBAL time_zone='+08:00'").await?;
    let mut failures = Vec::new();
    for &(definition, is_key, values) in CASES {
        for key in [None, Some("n"), Some("c")].into_iter().filter(|&key| is_key || key != Some("c")) {
            if let Err(error) = check_type(rig, definition, key, values).await {
                failures.push(format!("{definition} with key {key:?}: {error:#}"));
            }
        }
    }
    rig.run("SET GLOBAL time_zone='+00:00'").await?;
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// Makes the same changes to `t` through the sink and to `judge` in SQL.
async fn check_type(rig: &mut Rig<'_>, definition: &str, key: Option<&str>, values: &[(&[u8], &str)]) -> Result<()> {
    let column = format!("c {definition}");
    let primary = key.map(|key| format!(", PRIMARY KEY ({key})")).unwrap_or_default();
    rig.run(&format!(
        "DROP TABLE IF EXISTS t, judge; CREATE TABLE t (n int, {column}{primary}); CREATE TABLE judge (n int, {column}, nth int)"
    ))
    .await?;
    let schema = key.iter().fold(table(&["n int", &column]), |table, key| table.primary_key(&[key])).build();
    let sink = rig.sink("enable-ddl-ts=false").await?;
    let step = async |rig: &mut Rig<'_>, changes: Vec<Change<'_>>, sql: String| {
        sink.write_rows(&[batch(&schema, changes)?]).await?;
        rig.run(&sql).await?;
        let exact = if definition.starts_with("float") { "c+0e0" } else { "HEX(CAST(c AS BINARY))" };
        let judged = rig.rows(&format!("SELECT n, {exact} FROM judge")).await?;
        same(rig.rows(&format!("SELECT n, {exact} FROM t")).await?, judged).context(sql)
    };
    // Unless `n` is the key, the rows differ only in `c`.
    let n = |nth: usize| ["0", "1", "2", "3", "4"][if key == Some("n") { nth } else { 0 }];
    let row = |nth: usize| Some(vec![n(nth).as_bytes(), values[nth].0]);
    let all = || 0..values.len();
    let inserted: Vec<_> = all().map(|nth| format!("({},{},{nth})", n(nth), values[nth].1)).collect();
    let insert = format!("INSERT INTO judge VALUES {}", inserted.join(","));
    step(rig, all().map(|nth| [None, row(nth)]).collect(), insert.clone()).await?;
    step(rig, all().map(|nth| [row(nth), None]).collect(), "DELETE FROM judge".into()).await?;
    step(rig, all().map(|nth| [None, row(nth)]).collect(), insert).await?;
    // From the last, so that a loose match would hit an earlier row.
    for nth in all().rev() {
        let (new, assignment) = match key {
            Some("n") => (vec![n(nth).as_bytes(), values[0].0], format!("c={}", values[0].1)),
            _ => (vec![b"9", values[nth].0], "n=9".to_owned()),
        };
        let update = format!("UPDATE judge SET {assignment} WHERE nth={nth}");
        step(rig, vec![[row(nth), Some(new.clone())]], update).await?;
        step(rig, vec![[Some(new), None]], format!("DELETE FROM judge WHERE nth={nth}")).await?;
    }
    Ok(())
}

pub(super) async fn row_larger_than_a_packet(rig: &mut Rig<'_>) -> Result<()> {
    let columns = ["a longblob", "b longtext", "c json"];
    rig.run(&format!("CREATE TABLE t ({})", columns.join(","))).await?;
    let (schema, sink) = (table(&columns).build(), rig.sink("").await?);
    let row =
        |letter: &str| format!("{}|{}|[\"{}\"]", "'".repeat(MAX_PACKET), letter.repeat(20_000), "x".repeat(50_000));
    let written = [format!(">{}", row("测")), format!(">{}", row("试")), format!("{}>{}", row("试"), row("é"))];
    sink.write_rows(&changes(&schema, &written)?).await?;
    let intact = format!("a=REPEAT('''',{MAX_PACKET}) AND c->>'$[0]'=REPEAT('x',50000)");
    rig.expect(&format!("SELECT LEFT(b,1) FROM t WHERE {intact} AND b=REPEAT(LEFT(b,1),20000)"), &["é", "测"]).await?;

    let many: Vec<_> = (0..500).map(|_| format!(">{}|b|1", "\\".repeat(999))).collect();
    sink.write_rows(&changes(&schema, &many)?).await?;
    rig.expect("SELECT COUNT(*) FROM t WHERE LENGTH(a)=999", &["500"]).await?;

    let too_large: [RowWrite; 1] = changes(&schema, &[format!(">{}|b|1", "x".repeat(MAX_PACKET + 1))])?;
    fails(sink.write_rows(&too_large).await, ErrorKind::Unsupported, "max_allowed_packet")
}

pub(super) async fn json_number_changes_only_its_type(rig: &mut Rig<'_>) -> Result<()> {
    let keyless = table(&["id int", "c json"]);
    for (key, schema) in [("PRIMARY KEY", keyless.clone().primary_key(&["id"])), ("", keyless)] {
        rig.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id int {key}, c json)")).await?;
        let (sink, schema) = (rig.sink("").await?, schema.build());
        for (change, document) in [(">1|[1]", "[1]"), ("1|[1]>1|[1.0]", "[1.0]"), ("1|[1.0]>1|[1]", "[1]")] {
            sink.write_rows(&changes(&schema, &[change])?).await?;
            rig.expect("SELECT c FROM t", &[document]).await?;
        }
    }
    Ok(())
}
