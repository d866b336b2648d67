//! Checks the judge: the comparison must notice each of a list of small differences.

use anyhow::{Result, ensure};
use mysql_async::prelude::Queryable;

use super::contents::Contents;
use super::servers::Servers;

const ORIGINAL: &str = "
    DROP DATABASE IF EXISTS d;
    DROP DATABASE IF EXISTS extra;
    CREATE DATABASE d;
    USE d;
    SET sql_mode = '';
    CREATE TABLE t (
        id INT AUTO_INCREMENT PRIMARY KEY, f FLOAT, d DOUBLE, n DECIMAL(65, 30),
        s VARCHAR(9) COLLATE utf8mb4_general_ci, b BLOB, at TIMESTAMP(6) NULL, span TIME(6),
        e ENUM('', 'a'), j JSON, hidden INT INVISIBLE
    );
    INSERT INTO t VALUES (1, 1, 0, 1, 'a', '', '2020-01-01', '00:00:00.5', '', '[1]');
    CREATE TABLE keyless (a INT);
    INSERT INTO keyless VALUES (1), (1), (2);
    CREATE VIEW v AS SELECT a FROM keyless WHERE a < 5";

const HARMLESS: &str = "ALTER TABLE t AUTO_INCREMENT = 99; CREATE DATABASE tidb_cdc";

const PLANTED: [&str; 21] = [
    "UPDATE t SET f = 1.0000001",
    "UPDATE t SET d = 5e-324",
    "UPDATE t SET n = n + 0.000000000000000000000000000001",
    "UPDATE t SET s = 'A'",
    "UPDATE t SET s = 'a '",
    "UPDATE t SET b = NULL",
    "UPDATE t SET b = x'00'",
    "UPDATE t SET at = at + INTERVAL 1 MICROSECOND",
    "UPDATE t SET span = '-00:00:00.5'",
    "UPDATE t SET e = 0",
    "UPDATE t SET j = '[1.0]'",
    "UPDATE t SET hidden = 1",
    "UPDATE keyless SET a = 2 WHERE a = 1 LIMIT 1",
    "DELETE FROM t",
    "ALTER TABLE t ADD INDEX (f)",
    "ALTER TABLE t ALTER f SET DEFAULT 1",
    "ALTER VIEW v AS SELECT a FROM keyless WHERE a < 6",
    "ALTER DATABASE d COLLATE utf8mb4_general_ci",
    "DROP TABLE keyless",
    "CREATE TABLE extra (a INT)",
    "CREATE DATABASE extra",
];

pub(super) async fn run(servers: &Servers) -> Result<()> {
    servers.source.connect().await?.query_drop(ORIGINAL).await?;
    let source = Contents::read(&servers.source, |_| true).await?;
    ensure!(source.table_rows() == 4, "{} rows were read instead of 4", source.table_rows());

    let mut session = servers.downstream.connect().await?;
    let mut differences_after = async |change: &str| -> Result<_> {
        session.query_drop(ORIGINAL).await?;
        session.query_drop(change).await?;
        Ok(source.differences(&Contents::read(&servers.downstream, |_| true).await?))
    };
    let differences = differences_after(HARMLESS).await?;
    ensure!(differences.is_empty(), "equal servers differ: {}", differences.join("\n"));
    for change in PLANTED {
        ensure!(!differences_after(change).await?.is_empty(), "unnoticed: {change}");
    }
    Ok(())
}
