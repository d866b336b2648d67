//! Every kind of key is read in ranges, and no difference hides at their ends.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::reads::{Read, reads_during};
use super::rig::{AT_REST, LIMIT, Rig, Run, Stage, numbers};
use crate::e2e::process::Deadline;
use crate::e2e::sql::destination::Replica;
use crate::e2e::sql::servers::sessions;

const CLUSTERED: &str = "/*T![clustered_index] CLUSTERED */";
/// Of every four numbers, one row is to be missing, one extra, one altered and one right. So each side has three.
const NUMBERS: usize = 48;
const ROWS: usize = NUMBERS / 4 * 3;
/// It shares no factor with three, so each of those comes first and last in some range.
const RANGE: usize = 5;
const IN_RANGES: &[&str] = &["--wait", "0s", "--range-rows", "5"];

/// A table, its key column's type and the SQL for it from a number `n`, and the rest of its definition.
const KEYS: &[[&str; 4]] = &[
    ["signed", "BIGINT", "(n - 24) * 380000000000000000", "PRIMARY KEY (k))"],
    ["unsigned", "BIGINT UNSIGNED", "CAST(n AS UNSIGNED) * 390000000000000000", "PRIMARY KEY (k))"],
    ["composite", "INT", "n DIV 20 - 1", "PRIMARY KEY (k, n) {clustered})"],
    ["composite_unsigned", "INT UNSIGNED", "n DIV 3", "PRIMARY KEY (k, n) {clustered})"],
    ["descending", "INT", "n DIV 20", "PRIMARY KEY (k DESC, n DESC) {clustered})"],
    ["text_first", "VARCHAR(9)", "n % 3", "PRIMARY KEY (k, n) {clustered})"],
    [
        "collated",
        "VARCHAR(9) COLLATE utf8mb4_general_ci",
        "CONCAT(IF(n % 2, 'a', 'B'), n)",
        "PRIMARY KEY (k) {clustered})",
    ],
    // The first parts are equal to the server, and differ in their bytes.
    [
        "alike",
        "VARCHAR(9) COLLATE utf8mb4_general_ci",
        "ELT(n % 5 + 1, 'e', 'É', 'e ', 'E', 'é')",
        "UNIQUE KEY (k, n))",
    ],
    [
        "padded",
        "VARCHAR(9)",
        r"CONCAT(n DIV 5, ELT(n % 5 + 1, '\0', '\t', '', '''', '\\'))",
        "PRIMARY KEY (k) {clustered})",
    ],
    [
        "unpadded",
        "CHAR(9) COLLATE utf8mb4_0900_ai_ci",
        r"CONCAT(n DIV 3, ELT(n % 3 + 1, '', '\t', '😀'))",
        "UNIQUE KEY (k))",
    ],
    ["latin", "VARCHAR(9) CHARSET latin1", "CONCAT(ELT(n % 3 + 1, '€', 'é', 'z'), n)", "UNIQUE KEY (k))"],
    ["chinese", "VARCHAR(9) CHARSET gbk", "CONCAT(ELT(n % 3 + 1, '中', '啊', '昞'), n)", "UNIQUE KEY (k))"],
    ["prefixed", "VARCHAR(20)", "CONCAT(100 - n, ' and more')", "PRIMARY KEY (k(3)) {clustered})"],
    // These prefixes sort otherwise than their whole values.
    ["expanding", "TEXT COLLATE utf8mb4_unicode_ci", "CONCAT(IF(n % 3, 'ßa', 'ssa'), 99 - n)", "UNIQUE KEY (k(3), n))"],
    [
        "prefix_last",
        "BLOB",
        "CONCAT(CHAR(255 - n % 20), 'rest')",
        "UNIQUE KEY (n DESC, k(1))) PARTITION BY HASH (n) PARTITIONS 3",
    ],
    ["bytes", "VARBINARY(9)", "CONCAT(CHAR(n DIV 3 * 17), REPEAT(CHAR(0), n % 3))", "PRIMARY KEY (k) {clustered})"],
    ["bits", "BIT(64)", "CAST(n AS UNSIGNED) * 390000000000000000", "UNIQUE KEY (k))"],
    ["decimals", "DECIMAL(40,30)", "(20 - n) * 0.000000000000000000000000000001 - 1", "PRIMARY KEY (k) {clustered})"],
    ["floats", "FLOAT", "1 + n / 4000000e0", "UNIQUE KEY (k))"],
    ["rounded", "FLOAT(7,2)", "n / 100 - 0.2", "UNIQUE KEY (k))"],
    ["times", "TIMESTAMP(2)", "IF(n < 12, 0, FROM_UNIXTIME(1636261200 + n * 180.5))", "PRIMARY KEY (k, n))"],
    [
        "dates",
        "DATE",
        "ELT(n DIV 12 + 1, '0000-00-00', '2023-00-00', '2023-02-31', '2023-03-01')",
        "UNIQUE KEY (k, n))",
    ],
    [
        "moments",
        "DATETIME(6)",
        "TIMESTAMP '2024-02-29 00:00:00' + INTERVAL n - 20 MICROSECOND",
        "PRIMARY KEY (k) {clustered})",
    ],
    ["durations", "TIME(1)", "SEC_TO_TIME((n - 24) / 2)", "UNIQUE KEY (k))"],
    ["years", "YEAR", "IF(n < 12, 0, 1990 + n)", "UNIQUE KEY (k, n))"],
    ["members", "ENUM('z','1','','x')", "n % 5", "PRIMARY KEY (k, n))"],
    ["members_last", "ENUM('z','y','x')", "n % 3 + 1", "UNIQUE KEY (n, k DESC))"],
    ["sets", "SET('z','y','é','c','b','a')", "n", "UNIQUE KEY (k))"],
    ["row_id", "INT", "n * 17 % 53", "UNIQUE KEY (k))"],
    ["hashed", "INT", "n", "PRIMARY KEY (k)) PARTITION BY HASH (k) PARTITIONS 3"],
    [
        "ranged",
        "INT",
        "-n",
        "UNIQUE KEY (k)) PARTITION BY RANGE (k) (PARTITION a VALUES LESS THAN (-9), PARTITION b VALUES LESS THAN MAXVALUE)",
    ],
    ["recollated", "VARCHAR(9)", "CONCAT(ELT(n % 3 + 1, 'a', 'B', 'é'), n)", "PRIMARY KEY (k) {clustered})"],
    ["reordered", "ENUM('z','y','x')", "n % 3 + 1", "PRIMARY KEY (k, n))"],
    ["retyped", "INT", "n * 7", "PRIMARY KEY (k))"],
];

/// The downstream gives these tables another order than the upstream's.
const DRIFT: [[&str; 2]; 3] = [
    ["recollated", "MODIFY k VARCHAR(9) CHARSET utf16 COLLATE utf16_unicode_ci NOT NULL"],
    ["reordered", "MODIFY k ENUM('x','z','y') NOT NULL, DROP PRIMARY KEY, ADD PRIMARY KEY (k, n DESC)"],
    ["retyped", "MODIFY k DECIMAL(9,2) NOT NULL, DROP PRIMARY KEY, ADD PRIMARY KEY (k DESC)"],
];

/// Tables that have no ranges: one has no key, and the other will lose it downstream.
const UNCUT: &str = "
    CREATE TABLE d.keyless (n INT); CREATE TABLE d.two_keys (id INT PRIMARY KEY, u INT UNIQUE);
    INSERT INTO d.two_keys VALUES (1, 1), (2, 2), (3, 3);";

const PLANTED: &str = "
    UPDATE d.collated SET k = 'A3' WHERE k = 'a3'; UPDATE d.prefixed SET k = '97 and less' WHERE n = 3;
    ALTER TABLE d.two_keys DROP PRIMARY KEY, MODIFY id INT NULL;
    DELETE FROM d.two_keys WHERE id < 3; INSERT INTO d.two_keys VALUES (1, 2), (2, 1), (3, 9), (NULL, 8);";
const FOUND: [&str; 8] = [
    "missing `d`.`collated` (`k`='a3')",
    "extra `d`.`collated` (`k`='A3')",
    "missing `d`.`prefixed` (`k`='97 and more')",
    "extra `d`.`prefixed` (`k`='97 and less')",
    "altered `d`.`two_keys` (`id`=1): `u`",
    "altered `d`.`two_keys` (`id`=2): `u`",
    "extra `d`.`two_keys` (`id`=3)",
    "extra `d`.`two_keys` (`id`=NULL)",
];

pub(super) async fn every_key(stage: Stage<'_>) -> Result<()> {
    let mut replica = Replica::default();
    let mut rig = Rig::start(stage, &mut replica).await?;
    let insert = |[table, _, key, _]: [&str; 4], condition: &str| {
        format!("INSERT INTO d.`{table}` SELECT {key}, n, n FROM {} WHERE {condition};", numbers(0..=NUMBERS - 1))
    };
    let mut sql = format!("CREATE DATABASE d; {UNCUT} INSERT INTO d.keyless SELECT n FROM {};", numbers(1..=ROWS));
    for &key @ [table, kind, _, rest] in KEYS {
        let rest = rest.replace("{clustered}", CLUSTERED);
        sql += &format!("CREATE TABLE d.`{table}` (k {kind} NOT NULL, n INT NOT NULL, v INT, {rest};");
        sql += &insert(key, "n % 4 <> 1");
    }
    rig.replicate(&sql).await?;
    let drift = |[table, change]: [&str; 2]| {
        format!("CREATE TABLE d.{table}_shape LIKE d.{table}; ALTER TABLE d.{table} {change};")
    };
    rig.downstream(&DRIFT.map(drift).concat()).await?;

    // A row that a range left out or repeated would be a suspect, even if it was then cleared.
    let equal = rig.verify(&["--wait", "0s", "--range-rows", "1"]).await?.expect(0, &[""; 0])?;
    let equal = equal.sums_up(&format!("equal: compared {} rows", ROWS * (KEYS.len() + 1) + 3))?;
    equal.logs("since it has no key")?.never_logs("checking again")?;

    let (mut sql, mut findings) = (PLANTED.to_owned(), FOUND.map(str::to_owned).to_vec());
    for &key @ [table, ..] in KEYS {
        sql += &format!("DELETE FROM d.`{table}` WHERE n % 4 = 0; UPDATE d.`{table}` SET v = 0 WHERE n % 4 = 2;");
        sql += &insert(key, "n % 4 = 1");
        let kinds = ["missing", "extra", "altered"].into_iter().cycle().take(ROWS);
        findings.extend(kinds.map(|kind| format!("{kind} `d`.`{table}` ")));
    }
    rig.downstream(&sql).await?;
    let whole = rig.verify(AT_REST).await?.expect(1, &findings).context("in one range")?;
    let (ended, reads) = reads_during(&rig, rig.verify(IN_RANGES)).await?;
    let ended = ended.expect(1, whole.findings())?.logs("since the downstream has no key to seek in")?;
    expect_ranges(&reads)?;

    rig.pipe(&ended.repair, &rig.pipeline.servers.downstream, &[]).await?;
    let undo = |[table, _]: [&str; 2]| {
        format!(
            "INSERT INTO d.{table}_shape SELECT * FROM d.{table}; DROP TABLE d.{table};
             RENAME TABLE d.{table}_shape TO d.{table};"
        )
    };
    rig.downstream(&format!("{} ALTER TABLE d.two_keys ADD PRIMARY KEY (id)", DRIFT.map(undo).concat())).await?;
    let rows = rig.pipeline.verify().await.context("after the repair")?;
    rig.expect_equal(IN_RANGES, rows).await.context("after the repair")?;
    key_changes_between_ranges(&mut rig).await?;
    rows_change_between_ranges(&mut rig).await
}

fn expect_ranges(reads: &[Read]) -> Result<()> {
    let (uncut, cut): (Vec<_>, Vec<_>) = reads.iter().partition(|read| ["keyless", "two_keys"].contains(&&*read.table));
    ensure!(uncut.iter().any(|read| read.rows >= ROWS && read.is_scan), "the log misses the scan of a whole table");
    // Finding where a range ends takes the first row past it.
    let wrong: Vec<_> = cut.iter().filter(|read| read.rows > RANGE + 1 || read.is_scan).take(10).collect();
    ensure!(wrong.is_empty(), "these read more than a range, or not along an index: {wrong:#?}");
    let tables: BTreeSet<_> = cut.iter().map(|read| &read.table).collect();
    ensure!(tables.len() == KEYS.len(), "the log only has {tables:?}");
    Ok(())
}

/// Starts a run on one table, and returns once its first range waits for a lock of the session.
async fn begin_held(rig: &Rig<'_>, table: &str) -> Result<(Run, Conn)> {
    rig.pipeline.cdc.configure(&format!("[filter]\nrules = ['d.{table}']"))?;
    let mut locker = rig.pipeline.servers.downstream.connect().await?;
    locker.query_drop(format!("LOCK TABLES d.{table} WRITE")).await?;
    let (mut run, deadline) = (rig.spawn(&["--wait", "200ms", "--range-rows", "5"])?, Deadline::after(LIMIT));
    while sessions(&mut locker, "state LIKE 'Waiting for table%' AND info LIKE 'SELECT%'").await?.is_empty() {
        run.process.check_alive()?;
        deadline.tick(|| "the first range to meet the lock".to_owned()).await?;
    }
    Ok((run, locker))
}

/// An ENUM gains a member once the key has been looked at, so the ranges that were planned end short of its row.
async fn key_changes_between_ranges(rig: &mut Rig<'_>) -> Result<()> {
    let (run, mut locker) = begin_held(rig, "reordered").await?;
    locker.query_drop("ALTER TABLE d.reordered MODIFY k ENUM('z','y','x','w') NOT NULL").await?;
    locker.query_drop("INSERT INTO d.reordered VALUES ('w', 0, 0)").await?;
    locker.disconnect().await?;
    run.end().await?.expect(1, &["extra `d`.`reordered` (`k`='w', `n`=0)"]).map(drop)
}

/// The suite stands in for a changefeed that writes every row after the upstream was read, and gets one wrong.
async fn rows_change_between_ranges(rig: &mut Rig<'_>) -> Result<()> {
    rig.pipeline.cdc.stop().await?;
    let (run, mut locker) = begin_held(rig, "row_id").await?;
    let delivered = ["UPDATE d.row_id SET v = v + 1", "UPDATE d.row_id SET k = -k WHERE n % 2"];
    rig.source(&format!("{}; UPDATE d.row_id SET v = v + 100", delivered.join(";"))).await?;
    rig.follow().await?;
    for statement in delivered.into_iter().chain(["UPDATE d.row_id SET v = 0 WHERE n = 2"]) {
        locker.query_drop(statement).await?;
    }
    locker.disconnect().await?;
    let ended = run.end().await?.expect(1, &["altered `d`.`row_id` (`k`=34): `v`"])?.logs("in flight rows=1\n")?;
    let repair = std::fs::read_to_string(ended.repair)?;
    ensure!(repair.contains("VALUES (34,2,103)"), "the repair lacks the latest row:\n{repair}");
    Ok(())
}
