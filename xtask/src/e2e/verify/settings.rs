//! Definitions that differ, the changefeed's file, and errors.

use anyhow::Result;
use rustix::process::Signal;

use super::rig::{AT_REST, PASSWORD, Rig, Stage};
use crate::e2e::sql::destination::Replica;

const ROUTED: &str = "
[filter]
rules = ['d.*', '!d.private']
[[sink.dispatchers]]
matcher = ['d.*']
target-schema = 'to-{schema}'
target-table = '{table} `2'
";

const FILTERS: &str = "
[[filter.event-filters]]
matcher = ['d.archive']
ignore-event = ['delete']
[[filter.event-filters]]
matcher = ['d.orders']
ignore-insert-value-expr = \"state = 'draft'\"
[[filter.event-filters]]
matcher = ['d.stock']
ignore-delete-value-expr = 'n > 100'
[[filter.event-filters]]
matcher = ['d.seen']
ignore-update-only-columns = ['at']
[[filter.event-filters]]
matcher = ['d.kept']
ignore-event = ['truncate table']
";

pub(super) async fn definitions(stage: Stage<'_>) -> Result<()> {
    let mut replica = Replica::configured(format!("ignore-ineligible-table = true{ROUTED}"), Box::new(|_| None));
    let mut rig = Rig::start(stage, &mut replica).await?;
    let mut sql = "CREATE DATABASE d; CREATE TABLE d.keyless (id INT); CREATE VIEW d.v AS SELECT 1 AS one;".to_owned();
    for table in ["lost", "narrow", "wide", "private"] {
        sql += &format!(
            "CREATE TABLE d.{table} (id INT PRIMARY KEY, a VARCHAR(5) NOT NULL DEFAULT 'x', b INT AS (id + 1));
             INSERT INTO d.{table} (id, a) VALUES (1, 'é'), (2, 'x');"
        );
    }
    rig.replicate(&sql).await?;
    let skipped = "skipped `to-d`.`keyless ``2`: it has no key, and force-replicate is not set";
    let equal = "equal: compared 6 rows in 3 tables, 1 table skipped";
    rig.verify(AT_REST).await?.expect(0, &[skipped])?.sums_up(equal)?;

    rig.downstream(
        "USE `to-d`; DROP TABLE `lost ``2`; ALTER TABLE `narrow ``2` DROP a, DROP b; INSERT INTO `narrow ``2` VALUES (3);
         ALTER TABLE `wide ``2` ADD note INT DEFAULT 7 FIRST, MODIFY id DECIMAL(9,2), CHANGE a A TEXT;
         UPDATE `wide ``2` SET A = 'y' WHERE id = 2",
    )
    .await?;
    let findings = [
        skipped,
        "missing table `to-d`.`lost ``2`",
        "missing columns `to-d`.`narrow ``2`: `a`, `b`",
        "altered `to-d`.`wide ``2` (`id`=2): `a`",
    ];
    let ended = rig.verify(AT_REST).await?.expect(1, &findings)?;
    rig.pipe(&ended.repair, &rig.pipeline.servers.downstream, &[]).await?;
    rig.verify(AT_REST).await?.expect(0, &[skipped])?.sums_up(equal)?;

    rig.downstream("DROP DATABASE `to-d`").await?;
    let ended = rig.verify(AT_REST).await?.sums_up("different: compared 0 rows in 0 tables, 3 differences")?;
    rig.pipe(&ended.repair, &rig.pipeline.servers.downstream, &[]).await?;
    rig.verify(AT_REST).await?.expect(0, &[skipped])?.sums_up(equal).map(drop)
}

pub(super) async fn filters(stage: Stage<'_>) -> Result<()> {
    let mut replica = Replica::configured(FILTERS, Box::new(|_| None));
    let mut rig = Rig::start(stage, &mut replica).await?;
    let mut sql = "CREATE DATABASE d; USE d;".to_owned();
    for table in ["archive", "orders", "stock", "seen", "kept"] {
        sql += &format!(
            "CREATE TABLE {table} (id INT PRIMARY KEY, state ENUM('draft', 'paid'), n INT, at INT);
             INSERT INTO {table} VALUES (1, 'draft', 500, 0), (2, 'paid', 5, 0), (3, 'paid', 5, 0);"
        );
    }
    sql += "DELETE FROM archive WHERE id < 3; DELETE FROM stock WHERE id < 3; UPDATE seen SET at = 1";
    rig.replicate(&sql).await?;
    let filtered = [("archive", "2 rows"), ("orders", "1 row"), ("stock", "1 row"), ("seen", "3 rows")];
    let filtered = filtered.map(|(table, rows)| format!("filtered `d`.`{table}`: {rows} "));
    let with = |more: &[&str]| filtered.iter().cloned().chain(more.iter().map(ToString::to_string)).collect::<Vec<_>>();
    rig.verify(AT_REST).await?.expect(0, &filtered)?.sums_up("equal apart from the filters")?;

    rig.downstream(
        "USE d; DELETE FROM archive WHERE id = 3; DELETE FROM orders WHERE id = 2;
         INSERT INTO stock VALUES (2, 'paid', 5, 0); INSERT INTO seen VALUES (4, 'paid', 5, 0)",
    )
    .await?;
    let faults = [
        "missing `d`.`archive` (`id`=3)",
        "missing `d`.`orders` (`id`=2)",
        "extra `d`.`stock` (`id`=2)",
        "extra `d`.`seen` (`id`=4)",
    ];
    let ended = rig.verify(AT_REST).await?.expect(1, &with(&faults))?;
    // The repair has to leave what the filters ask for.
    rig.pipe(&ended.repair, &rig.pipeline.servers.downstream, &[]).await?;
    rig.replicate("DELETE FROM d.kept WHERE id > 1; TRUNCATE d.kept").await?;
    let doubt = "undecided: extra `d`.`kept` (`id`=1); an event filter may have withheld the DDL";
    rig.verify(AT_REST).await?.expect(2, &with(&[doubt]))?.sums_up("undecided").map(drop)
}

pub(super) async fn errors(stage: Stage<'_>) -> Result<()> {
    let mut replica = Replica::default();
    let mut rig = Rig::start(stage, &mut replica).await?;
    rig.replicate("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY); INSERT INTO d.t VALUES (1)").await?;
    let uri = rig.sink_uri.clone();
    for (flags, words) in [
        (&["--no-such-flag"][..], "--no-such-flag"),
        (&[&uri], "unexpected argument"),
        (&["--wait", "soon"], "not a duration"),
        (&["--max-wait", "25h"], "at most 24h"),
        (&["--range-rows", "0"], "--range-rows"),
        (&["--repair-sql", "/dev/null/repair.sql"], "cannot write the repair SQL"),
        (&["--temp-dir", "/dev/null/temp"], "/dev/null/temp"),
    ] {
        rig.verify(flags).await?.fails_with(words)?;
    }

    rig.downstream(&format!("CREATE USER IF NOT EXISTS stranger IDENTIFIED BY '{PASSWORD}'")).await?;
    for (sink_uri, words) in [
        ("blackhole://".to_owned(), "only a mysql:// or tidb:// downstream"),
        (uri.replace(PASSWORD, &PASSWORD.repeat(2)), "Access denied"),
        // A table that the user cannot see is not missing.
        (uri.replacen("reader", "stranger", 1), "denied"),
    ] {
        rig.sink_uri = sink_uri;
        rig.verify(AT_REST).await?.fails_with(words)?;
    }

    rig.sink_uri = uri;
    rig.downstream("DELETE FROM d.t").await?;
    let mut run = rig.spawn(&["--wait", "1h"])?;
    run.await_recheck().await?;
    run.process.signal(Signal::TERM)?;
    run.end().await?.fails_with("stopped before everything was compared")?;
    rig.pipeline.cdc.configure("[filter]\nrules = ['typo.*']")?;
    rig.verify(AT_REST).await?.fails_with("nothing to compare")?;
    rig.pipeline.cdc.configure("[filter]\nrules = 7")?;
    rig.verify(AT_REST).await?.fails_with("rules")
}
