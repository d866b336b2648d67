//! A DDL takes effect once, wherever its connection or its process is lost.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use mysql_async::prelude::Queryable;
use tiderace_common::job::ActionType;
use tiderace_common::schema::TableName;
use tiderace_common::{DdlEvent, ErrorKind, Position, Sink, TableId, Ts};

use super::proxy::Cut;
use super::rig::{Rig, context, event, fails, open, until};
use crate::e2e::cases::same;

const SETUP: &str = "CREATE TABLE `a-1` (n int); CREATE TABLE b LIKE `a-1`; \
                     CREATE TABLE p (n int) PARTITION BY HASH (n) PARTITIONS 1; \
                     INSERT INTO `a-1` VALUES (1); INSERT INTO b VALUES (2); INSERT INTO p VALUES (3)";
/// Both, so that their definitions stay alike.
const SHARE_TABLESPACE: &str = "ALTER TABLE b TABLESPACE innodb_system; ALTER TABLE `a-1` TABLESPACE innodb_system";
const CONTENTS: &str = "SELECT (SELECT n FROM `a-1`), (SELECT n FROM b), (SELECT n FROM p)";

fn exchange() -> DdlEvent {
    let query = "ALTER TABLE p EXCHANGE PARTITION p0 WITH TABLE b";
    let mut ddl = event(5, ActionType::EXCHANGE_PARTITION, &[("p", query)]);
    ddl.statements[0].other = Some(TableName::new("d", "b"));
    ddl
}

fn swap() -> DdlEvent {
    let mut ddl = event(5, ActionType::RENAME_TABLES, &[("c", ""), ("a-1", ""), ("b", "")]);
    for (statement, from) in ddl.statements.iter_mut().zip(["a-1", "b", "c"]) {
        statement.other = Some(TableName::new("d", from));
    }
    ddl
}

/// Drops the call at the moment of the cut, as the end of its process would.
async fn crash(rig: &Rig<'_>, sink: &dyn Sink, ddl: &DdlEvent) -> Result<()> {
    tokio::select! {
        biased;
        () = rig.proxy.has_cut() => Ok(()),
        ended = sink.write_ddl(ddl) => bail!("ended before the cut: {ended:?}"),
    }
}

pub(super) async fn interrupted_statement_takes_effect_once(rig: &mut Rig<'_>) -> Result<()> {
    let creations = ["CREATE TABLE x (n int)", "CREATE TABLE y (n int)", "CREATE TABLE z (n int)"];
    let create = event(5, ActionType::CREATE_TABLES, &[("x", creations[0]), ("y", creations[1]), ("z", creations[2])]);
    let cases = [
        (exchange(), "EXCHANGE", "1|3|2"),
        (swap(), "RENAME TABLE", "2|1|3"),
        (event(5, ActionType::TRUNCATE_TABLE, &[("b", "TRUNCATE b")]), "TRUNCATE", "1|NULL|3"),
        (event(5, ActionType::ADD_INDEX, &[("b", "ALTER TABLE b ADD INDEX (n)")]), "ADD INDEX", "1|2|3"),
        (create, creations[1], "1|2|3"),
    ];
    let endings = [(true, ""), (false, ""), (false, "enable-ddl-ts=false")];
    for (ddl, text, contents) in &cases {
        for (cut, (crashes, params)) in
            [Cut::Request, Cut::Answer].into_iter().flat_map(|cut| endings.map(|end| (cut, end)))
        {
            let check = async {
                rig.reset().await?;
                rig.run(SETUP).await?;
                let counts = |rig: &Rig<'_>| [*text, creations[0], creations[2]].map(|text| rig.proxy.count(text));
                let (sink, earlier) = (rig.sink(params).await?, counts(rig));
                rig.proxy.cut(text, cut);
                if crashes {
                    crash(rig, &*sink, ddl).await?;
                    let successor = rig.sink(params).await?;
                    same(successor.resume_positions(&[TableId(1)]).await?, [Some(Position::dml(Ts(5)))])?;
                    successor.write_ddl(ddl).await?;
                } else {
                    sink.write_ddl(ddl).await?;
                    rig.proxy.has_cut().await;
                }
                let others = usize::from(ddl.action == ActionType::CREATE_TABLES);
                same(counts(rig), [earlier[0] + 1, earlier[1] + others, earlier[2] + others])?;
                rig.expect(CONTENTS, &[contents]).await
            };
            check.await.with_context(|| format!("{text}, {cut:?} lost, crash {crashes} {params}"))?;
        }
    }
    Ok(())
}

pub(super) async fn running_statement_is_waited_out(rig: &mut Rig<'_>) -> Result<()> {
    rig.run(SETUP).await?;
    let mut reader = rig.server.connect().await?;
    reader.query_drop("BEGIN; SELECT * FROM d.b").await?;
    rig.proxy.cut("EXCHANGE", Cut::Answer);
    let ddl = exchange();
    crash(rig, &*rig.sink("").await?, &ddl).await?;
    let successor = rig.sink("").await?;
    let release = async {
        until("the successor to wait", || rig.proxy.count("GET_LOCK") >= 3).await?;
        anyhow::Ok(reader.query_drop("COMMIT").await?)
    };
    tokio::try_join!(async { Ok(successor.write_ddl(&ddl).await?) }, release)?;
    same(rig.proxy.count("EXCHANGE"), 1)?;
    rig.expect(CONTENTS, &["1|3|2"]).await
}

pub(super) async fn rows_change_places_while_another_table_is_altered(rig: &mut Rig<'_>) -> Result<()> {
    for (ddl, text, contents) in [(exchange(), "EXCHANGE", "1|3|2"), (swap(), "RENAME TABLE", "2|1|3")] {
        rig.reset().await?;
        rig.run(&format!("{SETUP}; CREATE TABLE slow (n int)")).await?;
        let (mut reader, mut altering) = (rig.server.connect().await?, rig.server.connect().await?);
        reader.query_drop("BEGIN; SELECT * FROM d.slow").await?;
        let meanwhile = async {
            let waiting = "SELECT 1 FROM information_schema.processlist WHERE state LIKE '%metadata lock'";
            while reader.query_first::<u8, _>(waiting).await?.is_none() {}
            rig.proxy.cut(text, Cut::Answer);
            blind_sink(rig).await?.write_ddl(&ddl).await?;
            rig.proxy.has_cut().await;
            rig.expect(CONTENTS, &[contents]).await?;
            anyhow::Ok(reader.query_drop("COMMIT").await?)
        };
        tokio::try_join!(async { Ok(altering.query_drop("ALTER TABLE d.slow ADD INDEX (n)").await?) }, meanwhile)?;
    }
    Ok(())
}

/// A sink whose user lacks the PROCESS privilege.
async fn blind_sink(rig: &mut Rig<'_>) -> Result<Arc<dyn Sink>> {
    rig.run("CREATE USER IF NOT EXISTS blind; GRANT ALL ON d.* TO blind; GRANT ALL ON tidb_cdc.* TO blind").await?;
    Ok(open(&format!("mysql://blind@127.0.0.1:{}/", rig.proxy.port), context()?).await?)
}

pub(super) async fn table_without_a_file_of_its_own_is_swapped_once(rig: &mut Rig<'_>) -> Result<()> {
    rig.run(&format!("{SETUP}; {SHARE_TABLESPACE}")).await?;
    rig.proxy.cut("RENAME TABLE", Cut::Answer);
    rig.sink("").await?.write_ddl(&swap()).await?;
    rig.proxy.has_cut().await;
    rig.expect(CONTENTS, &["2|1|3"]).await
}

pub(super) async fn unknown_outcome_stops(rig: &mut Rig<'_>) -> Result<()> {
    rig.run(&format!("{SETUP}; {SHARE_TABLESPACE}")).await?;
    let sink = blind_sink(rig).await?;
    rig.proxy.cut("RENAME TABLE", Cut::Answer);
    fails(sink.write_ddl(&swap()).await, ErrorKind::Unsupported, "RENAME TABLE `d`.`a-1`")?;
    // TiCDC leaves an intent without a note.
    rig.run("DELETE FROM tidb_cdc.ddl_intent_v1").await?;
    fails(rig.sink("").await?.write_ddl(&swap()).await, ErrorKind::Unsupported, "without a note")?;
    rig.run("UPDATE tidb_cdc.ddl_ts_v1 SET finished=1 WHERE ddl_ts=5").await?;
    rig.sink("").await?.write_ddl(&swap()).await?;
    rig.expect(CONTENTS, &["2|1|3"]).await
}
