//! Missing, extra and altered rows of every type, and in large numbers.

use anyhow::Result;

use super::rig::{AT_REST, Rig, Stage, numbers};
use crate::e2e::sql::destination::Replica;

/// A column's type, a value, and the nearest other value.
const TYPES: [[&str; 3]; 41] = [
    ["TINYINT", "-128", "-127"],
    ["SMALLINT UNSIGNED", "65535", "65534"],
    ["MEDIUMINT", "0", "NULL"],
    ["INT(6) ZEROFILL", "42", "420"],
    ["BIGINT", "-9223372036854775808", "-9223372036854775807"],
    ["BIGINT UNSIGNED", "18446744073709551615", "18446744073709551614"],
    ["YEAR", "0", "2000"],
    ["FLOAT", "1.0000001", "1.0000002"],
    ["FLOAT(7,2)", "12345.67", "12345.68"],
    ["DOUBLE", "0.30000000000000004e0", "0.3e0"],
    ["DOUBLE", "-1.7976931348623157e308", "-1.7976931348623155e308"],
    ["DECIMAL(65,30)", "-1.000000000000000000000000000001", "-1"],
    ["DECIMAL(4,0)", "100", "10"],
    ["BIT(1)", "0", "1"],
    ["BIT(64)", "0xffffffffffffffff", "0xfffffffffffffffe"],
    ["DATE", "'0000-00-00'", "NULL"],
    ["DATE", "'2023-02-31'", "'2023-03-03'"],
    ["DATETIME(6)", "'2024-02-29 00:00:00.000001'", "'2024-02-29'"],
    ["TIMESTAMP(3) NULL", "'2021-11-07 05:30:00.100'", "'2021-11-07 06:30:00.100'"],
    ["TIMESTAMP NULL", "'0000-00-00 00:00:00'", "'1970-01-01 00:00:01'"],
    ["TIME(2)", "'-00:00:00.01'", "'00:00:00.01'"],
    ["TIME", "'838:59:59'", "'838:59:58'"],
    ["CHAR(8) COLLATE utf8mb4_general_ci", "'pad  '", "'PAD'"],
    ["VARCHAR(8)", "'a '", "'a'"],
    ["VARCHAR(8)", "''", "NULL"],
    ["VARCHAR(8)", "NULL", "'NULL'"],
    ["VARCHAR(8) CHARSET latin1", "'é€'", "'e€'"],
    ["VARCHAR(8) CHARSET gbk", "'测试'", "'测式'"],
    ["TEXT COLLATE utf8mb4_general_ci", r"'😀\0\r\n\\'';\Z\\g'", r"'😁\0\r\n\\'';\Z\\g'"],
    ["LONGTEXT", "REPEAT('x', 70000)", "CONCAT(REPEAT('x', 69999), 'y')"],
    ["BINARY(4)", "'a'", "'a '"],
    ["VARBINARY(4)", "0xff00", "0xff"],
    ["BLOB", "''", "0x00"],
    ["ENUM('1','0')", "'0'", "'1'"],
    ["ENUM('a','b')", "0", "'a'"],
    ["ENUM('a','')", "2", "0"],
    ["SET('a','b','c')", "'a,c'", "'a,b,c'"],
    [
        "JSON",
        r#"'{"bb": [1, 2.0, "é\\n"], "c": null, "a": 1e100}'"#,
        r#"'{"bb": [1, 2, "é\\n"], "c": null, "a": 1e100}'"#,
    ],
    ["JSON", "'null'", "NULL"],
    ["JSON", "JSON_ARRAY(DATE '2024-01-02')", "JSON_ARRAY(DATE '2024-01-03')"],
    ["VECTOR(2)", "STRING_TO_VECTOR('[0.1,-2]')", "STRING_TO_VECTOR('[0.10000001,-2]')"],
];

pub(super) async fn every_type(stage: Stage<'_>) -> Result<()> {
    let mut replica = Replica::default();
    let mut rig = Rig::start(stage, &mut replica).await?;
    let list = |part: &dyn Fn(usize, [&str; 3]) -> String| {
        TYPES.into_iter().enumerate().map(|(at, column)| part(at, column)).collect::<Vec<_>>().join(", ")
    };
    let columns = list(&|at, [kind, ..]| format!("c{at} {kind}"));
    let generated = "stored_sum INT AS (c0 + 1) STORED, virtual_sum INT AS (c0 + 2)";
    let insert = |table: &str, rows, value: usize| {
        let (names, values) = (list(&|at, _| format!("c{at}")), list(&|_, column| column[value].to_owned()));
        format!("INSERT INTO d.{table} (id, {names}) SELECT n, {values} FROM {};", numbers(rows))
    };
    let mut sql = format!(
        "CREATE DATABASE d; CREATE TABLE d.keyed (id INT PRIMARY KEY, {columns}, {generated});
         CREATE TABLE d.keyless (id INT, {columns}, {generated});"
    );
    sql += &[insert("keyed", 0..=50, 1), insert("keyless", 0..=50, 1), insert("keyless", 48..=50, 1)].concat();
    rig.replicate(&sql).await?;
    // The server's own zone and modes must not matter.
    rig.downstream("SET GLOBAL time_zone = 'America/New_York', GLOBAL sql_mode = 'ANSI,PAD_CHAR_TO_FULL_LENGTH,NO_BACKSLASH_ESCAPES,TRADITIONAL'").await?;
    let equal = rig.expect_equal(AT_REST, 105).await;
    rig.downstream("SET GLOBAL time_zone = '+00:00', GLOBAL sql_mode = DEFAULT").await?;
    equal?;

    let (mut sql, mut findings) = (String::new(), Vec::new());
    for (at, [_, _, other]) in TYPES.into_iter().enumerate() {
        sql.extend(["keyed", "keyless"].map(|table| format!("UPDATE d.{table} SET c{at} = {other} WHERE id = {at};")));
        findings
            .push(format!("altered `d`.`keyed` (`id`={at}): `c{at}`{}", if at == 0 { ", `stored_sum`" } else { "" }));
        findings.extend(["missing", "extra"].map(|kind| format!("{kind} `d`.`keyless` (`id`={at}, ")));
    }
    for table in ["keyed", "keyless"] {
        sql += &format!("DELETE FROM d.{table} WHERE id = 50 LIMIT 1;");
        sql += &[insert(table, 60..=60, 1), insert(table, 61..=61, 2)].concat();
        let end = if table == "keyed" { ")" } else { ", " };
        let rows = [("missing", 50), ("extra", 60), ("extra", 61)];
        findings.extend(rows.map(|(kind, id)| format!("{kind} `d`.`{table}` (`id`={id}{end}")));
    }
    sql += &insert("keyless", 49..=49, 1);
    findings.push("extra `d`.`keyless` (`id`=49, ".to_owned());
    rig.downstream(&sql).await?;
    let ended = rig.verify(AT_REST).await?.expect(1, &findings)?;
    rig.expect_repair(&ended).await
}

/// More keys than are sorted in memory, and more differences than are checked again at once.
pub(super) async fn large(stage: Stage<'_>) -> Result<()> {
    const ROWS: usize = 120_000;
    let mut replica = Replica::default();
    let mut rig = Rig::start(stage, &mut replica).await?;
    rig.source("CREATE DATABASE d; CREATE TABLE d.t (k VARCHAR(200) NOT NULL UNIQUE, n INT)").await?;
    for first in (0..ROWS).step_by(1000) {
        let rows = numbers(first..=first + 999);
        rig.replicate(&format!("INSERT INTO d.t SELECT REPEAT(SHA2(n, 256), 3), n FROM {rows}")).await?;
    }
    rig.expect_equal(AT_REST, ROWS).await?;
    rig.downstream("UPDATE d.t SET n = -n WHERE n % 2; INSERT INTO d.t VALUES ('8', 8)").await?;
    let summary = format!("different: compared {ROWS} rows in 1 table, {} differences", ROWS / 2 + 1);
    let ended = rig.verify(AT_REST).await?.exits_with(1)?.sums_up(&summary)?;
    rig.expect_repair(&ended).await
}
