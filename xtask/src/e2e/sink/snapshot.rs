//! The targets of a snapshot, and its rows.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use mysql_async::prelude::Queryable;
use serde_json::json;
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::{Column, TableBuilder, TableSchema};
use tiderace_common::{Database, ErrorKind, ExistingRows, RowWrite, SnapshotTargets, Ts};

use super::proxy::Cut;
use super::rig::{Rig, changes, context, fails, open, table, term};
use super::scripted::{Reply, ScriptedTidb};
use crate::e2e::cases::same;

const BINARY: &str = "DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin";

fn targets(tables: &[&TableBuilder], existing: ExistingRows) -> SnapshotTargets {
    let mut targets = SnapshotTargets::new(Ts(100));
    targets.databases.push(Database::new("d", "gbk", "gbk_bin"));
    (targets.views, targets.tables) = tables.iter().map(|it| it.build()).partition(|it| it.view_select().is_some());
    targets.existing = existing;
    targets
}

fn keyed(id: i64, name: &str) -> TableBuilder {
    TableBuilder::new(id, "d", name).columns(&["id int auto_increment", "v int"]).primary_key(&["id"])
}

fn child(id: i64, name: &str, parent: &str) -> TableBuilder {
    let key = json!({"fk_name": "fk_1", "ref_table": parent, "cols": ["v"], "ref_cols": ["id"], "on_delete": 2, "version": 1});
    keyed(id, name).index("by_v", &["v"]).set("fk_info", json!([key]))
}

fn copied(table: &Arc<TableSchema>, rows: &[impl AsRef<str>], may_repeat: bool) -> Result<[RowWrite; 1]> {
    let [write] = changes(table, rows)?;
    let mut batch = RowBatch::clone(&write.rows);
    batch.mark_snapshot();
    Ok([RowWrite::new(Arc::new(batch), may_repeat)])
}

fn partitioned(method: u8, by: &str, definitions: serde_json::Value) -> TableBuilder {
    let (expression, columns) = if by.contains('`') { (by, Vec::new()) } else { ("", by.split(',').collect()) };
    let all =
        json!({"type": method, "expr": expression, "columns": columns, "enable": true, "definitions": definitions});
    table(&["a int", "b char(2)"]).set("partition", all)
}

/// Each is a definition as TiDB stores it, and what a user typed after `CREATE TABLE t`, cut where its options go.
fn definitions() -> Vec<(TableBuilder, &'static str, &'static str)> {
    let numbers = table(&["a tinyint(1) default 1", "b int(5) unsigned", "c bigint unsigned not null auto_increment"])
        .columns(&["d decimal(8,2) default '-1.50'", "e float", "f double(9,3) unsigned", "g bit(10)", "h year"])
        .set("cols/1/type/Flag", json!(Column::UNSIGNED | Column::ZEROFILL))
        .set("cols/6/default_bit", json!("Af8="))
        .set("cols/7/type/Flag", json!(Column::UNSIGNED | Column::ZEROFILL))
        .nonclustered_primary_key(&["c"])
        .set("auto_inc_id", json!(1000))
        .set("ShardRowIDBits", json!(4));
    let times = table(&["a timestamp(3) not null default 'CURRENT_TIMESTAMP'", "b timestamp", "c time(2)"])
        .columns(&["d timestamp default '2020-01-02 03:04:05'", "e datetime default '0000-00-00 00:00:00'"])
        .columns(&["f date default 'CURRENT_DATE'", "g char(36) default 'uuid()'", "h json"])
        .set("cols/0/type/Flag", json!(Column::NOT_NULL | Column::ON_UPDATE_NOW))
        .set("cols/6/default_is_expr", json!(true))
        .set("ttl_info", json!({"column": "b", "interval_expr": "1", "interval_time_unit": 5, "enable": true}));
    let strings = table(&[r"`a``b` varchar(9) default 'it''s \\ é'", r"b binary(3) default 'a\0\0'"])
        .columns(&["c mediumtext charset gbk collate gbk_chinese_ci", r"d enum('1','x''\\') default '1'"])
        .columns(&["e set('p','q') collate utf8mb4_general_ci default 'p,q'", "f tinyblob", "g vector(3)"])
        .set("cols/5/comment", json!("*/ ';\n"));
    let check = |name, enforced| json!({"constraint_name": name, "expr_string": "`a` > 0", "enforced": enforced});
    let keys = table(&["a int", "b text", "v int as (a) virtual", "s int as (a) stored", "_V$_e_1 int as (a) hidden"])
        .primary_key(&["a"])
        .unique("u", &["b(5)", "s"])
        .index("e", &["a", "_V$_e_1", "v"])
        .set("cols/2/generated_expr_string", json!("`a` + 1"))
        .set("cols/3/generated_expr_string", json!("`a` * 2"))
        .set("cols/4/generated_expr_string", json!("abs(`a`)"))
        .set("index_info/1/is_invisible", json!(true))
        .set("index_info/1/comment", json!("why"))
        .set("constraint_info", json!([check("on", true), check("off", false)]))
        .set("auto_random_bits", json!(5))
        .set("comment", json!("it's"));
    let bound = |name, values: &[&str]| json!({"id": 2, "name": name, "less_than": values});
    let list = |name, values: &[&[&str]]| json!({"id": 2, "name": name, "in_values": values});
    vec![
        (
            numbers,
            "(a bool DEFAULT 1, b int(5) zerofill, c serial, d decimal(8,2) DEFAULT -1.5, e float, \
             f double(9,3) unsigned, g bit(10) DEFAULT 511, h year, PRIMARY KEY (c)) AUTO_INCREMENT=1000",
            "; ALTER TABLE t DROP INDEX c",
        ),
        (
            times,
            "(a timestamp(3) NOT NULL DEFAULT now(3) ON UPDATE now(3), b timestamp NULL, c time(2), \
             d timestamp NULL DEFAULT '2020-01-02 03:04:05', e datetime DEFAULT 0, f date DEFAULT (curdate()), \
             g char(36) DEFAULT (uuid()), h json)",
            "",
        ),
        (
            strings,
            r"(`a``b` varchar(9) DEFAULT 'it''s \\ é', b binary(3) DEFAULT 'a',
              c mediumtext CHARACTER SET gbk COLLATE gbk_chinese_ci, d enum('1','x''\\') DEFAULT '1',
              e set('p','q') COLLATE utf8mb4_general_ci DEFAULT 'p,q', f tinyblob COMMENT '*/ '';\n', g vector(3))",
            "",
        ),
        (
            keys,
            "(a int PRIMARY KEY, b text, v int AS (a+1), s int AS (a*2) STORED, UNIQUE u (b(5),s), \
             KEY e (a,(abs(a)),v) INVISIBLE COMMENT 'why', CONSTRAINT `on` CHECK (a>0), \
             CONSTRAINT off CHECK (a>0) NOT ENFORCED) COMMENT 'it''s'",
            "",
        ),
        (
            child(1, "t", "absent"),
            "(id int PRIMARY KEY AUTO_INCREMENT, v int, KEY by_v (v), \
             CONSTRAINT fk_1 FOREIGN KEY (v) REFERENCES absent (id) ON DELETE CASCADE)",
            "",
        ),
        (
            partitioned(1, "`a`*2", json!([bound("low", &["-5"]), bound("p`", &["MAXVALUE"])]))
                .set("partition/definitions/0/comment", json!("c")),
            "(a int, b char(2))",
            "PARTITION BY RANGE (a*2) (PARTITION low VALUES LESS THAN (-5) COMMENT 'c', \
             PARTITION `p``` VALUES LESS THAN MAXVALUE)",
        ),
        (
            partitioned(1, "a,b", json!([bound("x", &["1", "'m'"]), bound("y", &["2", "MAXVALUE"])])),
            "(a int, b char(2))",
            "PARTITION BY RANGE COLUMNS (a,b) (PARTITION x VALUES LESS THAN (1,'m'), \
             PARTITION y VALUES LESS THAN (2,MAXVALUE))",
        ),
        (
            partitioned(3, "`a`", json!([list("x", &[&["1"], &["NULL"]])])),
            "(a int, b char(2))",
            "PARTITION BY LIST (a) (PARTITION x VALUES IN (1,NULL))",
        ),
        (
            partitioned(3, "a,b", json!([list("x", &[&["1", "'m'"], &["2", "'n'"]])])),
            "(a int, b char(2))",
            "PARTITION BY LIST COLUMNS (a,b) (PARTITION x VALUES IN ((1,'m'),(2,'n')))",
        ),
        (partitioned(3, "`a`", json!([list("x", &[&["1"]]), list("y", &[&["DEFAULT"]])])), "(a int, b char(2))", ""),
        (
            partitioned(2, "`a`", json!([bound("p0", &[]), bound("p1", &[])])),
            "(a int, b char(2))",
            "PARTITION BY HASH (a) PARTITIONS 2",
        ),
        (
            partitioned(4, "b,a", json!([bound("x", &[]), bound("y", &[])])),
            "(a int, b char(2))",
            "PARTITION BY KEY (b,a) (PARTITION x, PARTITION y)",
        ),
    ]
}

pub(super) async fn tables_are_created_as_they_were_typed(rig: &mut Rig<'_>) -> Result<()> {
    // A default's time has to stay what it is in any zone.
    let sink = rig.sink("time-zone=Asia/Tokyo").await?;
    rig.run("SET foreign_key_checks=0, sql_mode='', time_zone='+00:00'").await?;
    for (definition, head, tail) in definitions() {
        let mut shown = Vec::new();
        rig.run(&format!("CREATE TABLE t {head} {BINARY} {tail}")).await?;
        for is_typed in [true, false] {
            if !is_typed {
                sink.prepare_snapshot(&targets(&[&definition], ExistingRows::Refuse)).await?;
            }
            let row: Option<(String, Vec<u8>)> = rig.conn.query_first("SHOW CREATE TABLE t").await?;
            shown.push(String::from_utf8_lossy(&row.context("no table")?.1).into_owned());
            rig.run("DROP TABLE t").await?;
        }
        same(&shown[1], &shown[0])?;
    }
    Ok(())
}

pub(super) async fn databases_views_and_constraints_of_one_name(rig: &mut Rig<'_>) -> Result<()> {
    rig.run("DROP DATABASE d").await?;
    let view = |id, name, select| TableBuilder::new(id, "d", name).column("n int").view(select);
    let (inner, outer) = (view(4, "w", "SELECT `id` FROM `d`.`t`"), view(5, "v", "SELECT `n` AS `n` FROM `d`.`w`"));
    let stray = view(6, "stray", "SELECT 1 AS `n` FROM `d`.`filtered_out`");
    let (one, other, parent) = (child(1, "a", "t"), child(2, "b", "t"), keyed(3, "t"));
    let targets = targets(&[&one, &other, &parent, &inner, &outer, &stray], ExistingRows::Refuse);
    let sink = rig.sink("").await?;
    // The answer to a statement that has taken effect is lost.
    rig.proxy.cut("CREATE TABLE IF NOT EXISTS `d`.`t`", Cut::Answer);
    for _ in 0..2 {
        sink.prepare_snapshot(&targets).await?;
    }
    sink.write_rows(&copied(&one.build(), &[">1|0"], false)?).await?;
    sink.write_rows(&copied(&parent.build(), &[">0|7"], false)?).await?;
    rig.expect("SHOW TABLES FROM d", &["a", "b", "t", "v", "w"]).await?;
    rig.expect("SELECT n FROM d.v JOIN d.a ON n=a.v", &["0"]).await?;
    rig.expect("SELECT DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA WHERE SCHEMA_NAME='d'", &["gbk_bin"])
        .await?;
    let keys =
        "SELECT LENGTH(CONSTRAINT_NAME) FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA='d'";
    rig.expect(keys, &["4", "6"]).await
}

pub(super) async fn existing_rows_are_refused_kept_or_replaced(rig: &mut Rig<'_>) -> Result<()> {
    let (sink, missing, parent, other) = (rig.sink("").await?, keyed(1, "missing"), keyed(2, "t"), child(3, "c", "t"));
    let prepare = async |existing| sink.prepare_snapshot(&targets(&[&missing, &parent], existing)).await;
    sink.prepare_snapshot(&targets(&[&parent, &other], ExistingRows::Refuse)).await?;
    rig.run("ALTER TABLE t ADD own int DEFAULT 5; INSERT INTO t (id,v) VALUES (1,1),(2,2); INSERT c VALUES (1,1)")
        .await?;

    fails(prepare(ExistingRows::Refuse).await, ErrorKind::Invalid, "rows: `d`.`t`. Set --snapshot-existing-rows")?;
    rig.expect("SHOW TABLES", &["c", "t"]).await?;
    prepare(ExistingRows::Keep).await?;
    sink.write_rows(&copied(&parent.build(), &[">1|9", ">3|9"], true)?).await?;
    rig.expect("SELECT * FROM t", &["1|9|5", "2|2|5", "3|9|5"]).await?;
    prepare(ExistingRows::Replace).await?;
    rig.expect("SELECT own FROM t UNION ALL SELECT id FROM missing UNION ALL SELECT v FROM c", &["1"]).await
}

pub(super) async fn ranges_are_written_at_once_and_again(rig: &mut Rig<'_>) -> Result<()> {
    let (sink, table) = (rig.sink("").await?, keyed(1, "t").unique("u", &["v"]));
    sink.prepare_snapshot(&targets(&[&table], ExistingRows::Refuse)).await?;
    for may_repeat in [false, true] {
        let range = async |first: usize| {
            let rows: Vec<_> = (first..first + 3000).map(|id| format!(">{id}|{id}")).collect();
            anyhow::Ok(sink.write_rows(&copied(&table.build(), &rows, may_repeat)?).await?)
        };
        try_join_all((0..4).map(|nth| range(nth * 3000))).await?;
        rig.expect("SELECT COUNT(*),MIN(id),SUM(id=v) FROM t", &["12000|0|12000"]).await?;
    }
    Ok(())
}

pub(super) async fn earlier_term_empties_nothing(rig: &mut Rig<'_>) -> Result<()> {
    // The heir cannot kill the old sessions, so that only their rows stop them.
    rig.run("CREATE USER IF NOT EXISTS heir; GRANT ALL ON d.* TO heir; GRANT ALL ON tidb_cdc.* TO heir").await?;
    let (old, table) = (open(&rig.server.url(), term(1)?).await?, keyed(1, "t"));
    let targets = targets(&[&table], ExistingRows::Replace);
    old.prepare_snapshot(&targets).await?;
    let new = open(&format!("mysql://heir@127.0.0.1:{}/", rig.server.port()), term(2)?).await?;
    new.write_rows(&copied(&table.build(), &[">1|1"], false)?).await?;
    fails(old.prepare_snapshot(&targets).await, ErrorKind::Fenced, "is over")?;
    fails(old.write_rows(&copied(&table.build(), &[">2|2"], false)?).await, ErrorKind::Fenced, "is over")?;
    rig.expect("SELECT * FROM t", &["1|1"]).await
}

pub(super) async fn tidb_in_bdr_mode_gets_marked_statements(_: &mut Rig<'_>) -> Result<()> {
    let tidb = ScriptedTidb::start(|query, _| query.contains("`d`.`t` LIMIT 1").then_some(Reply::Error(1146))).await?;
    let mut context = context()?;
    (context.bdr_mode, context.source_id) = (true, 7);
    open(&tidb.uri, context).await?.prepare_snapshot(&targets(&[&keyed(1, "t")], ExistingRows::Refuse)).await?;
    let count = |text| tidb.requests.count(text);
    same(count("/*T![clustered_index] CLUSTERED */"), 1)?;
    same(count(", tidb_cdc_write_source=7"), count("SET NAMES") - 1)
}
