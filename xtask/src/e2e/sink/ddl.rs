//! DDL that nothing interrupts, and the ledger.

use anyhow::Result;
use mysql_async::prelude::Queryable;
use tiderace_common::job::ActionType;
use tiderace_common::schema::{TableBuilder, TableName};
use tiderace_common::{ErrorKind, Position, Scope, TableId, Ts};

use super::rig::{Rig, changes, event, fails, table, until};
use crate::e2e::cases::same;

pub(super) async fn ledger_and_syncpoints(rig: &mut Rig<'_>) -> Result<()> {
    let sink = rig.sink("").await?;
    let tables: Vec<_> = (0..=3000).map(TableId).collect();
    let mut create = event(10, ActionType::CREATE_TABLE, &[("t", "CREATE TABLE t (a int)")]);
    (create.scope, create.added) = (Scope::of([TableId::TRIGGER]), tables[1..3000].to_vec());
    let mut drop = event(20, ActionType::DROP_TABLE, &[("t", "DROP TABLE t")]);
    (drop.scope, drop.dropped) = (Scope::of([TableId::TRIGGER, TableId(1)]), vec![TableId(1)]);
    for ddl in [&create, &drop, &create, &drop] {
        sink.write_ddl(ddl).await?;
    }
    same((rig.proxy.count("CREATE TABLE t "), rig.proxy.count("DROP TABLE t")), (1, 1))?;
    let at = |ts| Some(Position::ddl(Ts(ts)));
    let positions = sink.resume_positions(&tables).await?;
    same([0, 1, 2999, 3000].map(|table| positions[table]), [at(20), at(20), at(10), None])?;

    let rows = "SELECT * FROM tidb_cdc.ddl_ts_v1 WHERE table_id=1";
    sink.write_checkpoint(Ts(19)).await?;
    rig.expect(rows, &["it's|default/feed|20|1|1|0"]).await?;
    sink.write_checkpoint(Ts(20)).await?;
    rig.expect(rows, &[]).await?;

    let mut view = event(30, ActionType::CREATE_VIEW, &[("v", "CREATE VIEW v AS SELECT 1")]);
    view.scope = Scope::All;
    sink.write_ddl(&view).await?;
    same(sink.resume_positions(&tables[2999..]).await?, [at(30); 2])?;
    sink.write_syncpoint(Ts(30)).await?;
    rig.run("UPDATE tidb_cdc.syncpoint_v1 SET created_at=NOW() - INTERVAL 2 DAY").await?;
    sink.write_syncpoint(Ts(40)).await?;
    sink.write_syncpoint(Ts(30)).await?;
    rig.expect("SELECT primary_ts, secondary_ts FROM tidb_cdc.syncpoint_v1", &["40|0"]).await?;
    same(sink.resume_positions(&tables[..1]).await?, [Some(Position::syncpoint(Ts(40)))])?;
    rig.expect("SELECT * FROM tidb_cdc.ddl_intent_v1", &[]).await
}

pub(super) async fn upstream_times_and_syntax(rig: &mut Rig<'_>) -> Result<()> {
    for params in ["", "time-zone=America/New_York", "time-zone=Asia/Tokyo"] {
        rig.reset().await?;
        rig.run("CREATE TABLE t (id int); INSERT INTO t VALUES (1)").await?;
        // Typed eight hours east of UTC.
        let query = r#"ALTER TABLE "t" ADD a TIMESTAMP DEFAULT NOW(), ADD b DATETIME(3) DEFAULT NOW(3),
            ADD c TIMESTAMP DEFAULT '2020-06-01 08:00:00', ADD s CHAR(2) DEFAULT 'x\'"#;
        let mut ddl = event(1, ActionType::MULTI_SCHEMA_CHANGE, &[("t", query)]);
        ddl.sql_mode = 1 << 2 | 1 << 20;
        ddl.statements[0].before = Some(table(&["id int"]).build());
        let columns = [
            "id int",
            "a timestamp default 'CURRENT_TIMESTAMP'",
            "b datetime(3) default 'CURRENT_TIMESTAMP'",
            "c timestamp default '2020-06-01 00:00:00'",
        ];
        let after = table(&columns)
            .set("cols/1/origin_default", "2021-01-01 00:00:00".into())
            .set("cols/2/origin_default", "2021-01-01 08:00:00.125".into());
        ddl.statements[0].after = Some(after.build());
        let sink = rig.sink(params).await?;
        sink.write_ddl(&ddl).await?;
        let expected = r"1|2021-01-01 00:00:00|2021-01-01 08:00:00.125|2020-06-01 00:00:00|x\";
        rig.expect("SELECT * FROM t", &[expected]).await?;

        let mut ddl = event(
            2,
            ActionType::SET_DEFAULT_VALUE,
            &[("t", "ALTER TABLE t ALTER c SET DEFAULT '2022-02-02 08:00:00'")],
        );
        ddl.statements[0].after = Some(table(&["c timestamp default '2022-02-02 00:00:00'"]).build());
        sink.write_ddl(&ddl).await?;
        sink.write_ddl(&event(3, ActionType::ADD_COLUMN, &[("t", r#"ALTER TABLE t ADD e CHAR DEFAULT "\'""#)])).await?;
        rig.run("INSERT INTO t (id) VALUES (2)").await?;
        rig.expect("SELECT c, e FROM t WHERE id=2", &["2022-02-02 00:00:00|'"]).await?;
    }
    Ok(())
}

pub(super) async fn refused_and_tolerated(rig: &mut Rig<'_>) -> Result<()> {
    rig.run("CREATE TABLE t (a int, b int)").await?;
    let sink = rig.sink("").await?;
    sink.write_ddl(&event(1, ActionType::ADD_COLUMN, &[("t", "ALTER TABLE t ADD b int")])).await?;
    let both = event(2, ActionType::MULTI_SCHEMA_CHANGE, &[("t", "ALTER TABLE t ADD b int, ADD c int")]);
    fails(sink.write_ddl(&both).await, ErrorKind::Unsupported, "ADD b int, ADD c int")?;
    same(sink.resume_positions(&[TableId(1)]).await?, [Some(Position::dml(Ts(2)))])?;
    // The repair changes the definition, which must not pass for the DDL's effect.
    rig.run("ALTER TABLE t DROP b").await?;
    rig.sink("").await?.write_ddl(&both).await?;
    rig.expect("SELECT a, b, c FROM t", &[]).await
}

pub(super) async fn long_statement_runs_once_and_alone(rig: &mut Rig<'_>) -> Result<()> {
    rig.run("CREATE TABLE t (a int); CREATE VIEW v AS SELECT 1; CREATE TABLE m (a int) ENGINE=MyISAM").await?;
    let sink = rig.sink("read-timeout=1s&worker-count=1").await?;
    let mut reader = rig.server.connect().await?;
    reader.query_drop("BEGIN; SELECT * FROM d.t").await?;
    let long = event(1, ActionType::ADD_INDEX, &[("t", "ALTER TABLE t ADD INDEX (a)")]);
    let meanwhile = async {
        until("three read timeouts", || rig.proxy.count("processlist") >= 3).await?;
        let mut other = event(2, ActionType::CREATE_TABLE, &[("u", "CREATE TABLE u (a int)")]);
        other.scope = Scope::of([TableId(2)]);
        sink.write_ddl(&other).await?;
        sink.write_rows(&changes(&TableBuilder::new(2, "d", "u").column("a int").build(), &[">1"])?).await?;
        // InnoDB has no ids for a view or for another engine's table.
        for (ts, names) in [(3, [("u", "u2"), ("v", "v2")]), (4, [("u2", "u3"), ("m", "m2")])] {
            let mut rename = event(ts, ActionType::RENAME_TABLES, &names.map(|(_, to)| (to, "RENAME TABLE")));
            rename.scope = Scope::of([TableId(2)]);
            for (statement, (from, _)) in rename.statements.iter_mut().zip(names) {
                statement.other = Some(TableName::new("d", from));
            }
            sink.write_ddl(&rename).await?;
        }
        rig.expect("SELECT * FROM u3, v2 LEFT JOIN m2 ON TRUE", &["1|1|NULL"]).await?;
        anyhow::Ok(reader.query_drop("COMMIT").await?)
    };
    tokio::try_join!(async { Ok(sink.write_ddl(&long).await?) }, meanwhile)?;
    same(rig.proxy.count("ADD INDEX"), 1)?;
    rig.expect("SELECT COUNT(*) FROM information_schema.statistics WHERE table_schema='d'", &["1"]).await
}
