//! What only TiDB does as a downstream.

use anyhow::{Result, ensure};
use tiderace_common::job::ActionType;
use tiderace_common::{DdlEvent, Ts};

use super::rig::{Rig, changes, context, event, open, same, table};
use super::scripted::{Reply, ScriptedTidb};

const ADD_INDEX: &str = "ALTER TABLE t ADD INDEX i (a)";
const TRUNCATE: &str = "TRUNCATE TABLE t";

fn truncate(ts: u64) -> DdlEvent {
    event(ts, ActionType::TRUNCATE_TABLE, &[("t", TRUNCATE)])
}

pub(super) async fn session_and_syncpoint(_: &mut Rig<'_>) -> Result<()> {
    let tidb = ScriptedTidb::start(|query, earlier| match query {
        "SELECT @@tidb_current_ts" => Some(Reply::Row(vec!["4242"])),
        _ if query.starts_with("SET tidb_placement_mode") => Some(Reply::Error(1193)),
        // An optimistic transaction meets its conflict, and then its duplicate, only when it commits.
        "COMMIT" => [9007, 1062].get(earlier.count("BEGIN") - 1).map(|&code| Reply::Error(code)),
        _ => None,
    })
    .await?;
    let sink = open(&format!("{}?tidb-txn-mode=pessimistic", tidb.uri), context()?).await?;
    sink.write_rows(&changes(&table(&["a int"]).primary_key(&["a"]).build(), &[">1"])?).await?;
    let count = |text| tidb.requests.count(text);
    same((count("BEGIN;INSERT"), count("BEGIN;REPLACE")), (2, 1))?;
    let variables = ", tidb_txn_mode='pessimistic', tidb_enable_external_ts_read='OFF', tidb_cdc_write_source=1";
    same(count(variables), count("SET NAMES") - 1)?;
    sink.write_syncpoint(Ts(7)).await?;
    same((count("SET GLOBAL tidb_external_ts=4242"), count("'7','4242')")), (1, 1))
}

pub(super) async fn index_is_built_in_the_background(_: &mut Rig<'_>) -> Result<()> {
    for (release, poll) in [("Release Version: v8.5.0", "ddl_jobs"), ("Release Version: v7.5.3", "ADMIN SHOW")] {
        let tidb = ScriptedTidb::start(move |query, earlier| match query {
            "SELECT tidb_version()" => Some(Reply::Row(vec![release])),
            ADD_INDEX => Some(Reply::Silence),
            TRUNCATE if earlier.count(poll) < 5 => Some(Reply::Error(1064)),
            _ if query.contains(poll) && (1..4).contains(&earlier.count(poll)) => {
                Some(Reply::Row(vec!["9", "running"]))
            }
            _ => None,
        })
        .await?;
        let sink = open(&format!("{}?async-ddl-timeout=100ms", tidb.uri), context()?).await?;
        sink.write_ddl(&event(1, ActionType::ADD_INDEX, &[("t", ADD_INDEX)])).await?;
        same(tidb.requests.count(poll), 2)?;
        // The script refuses it unless the sink has seen the job end.
        sink.write_ddl(&truncate(2)).await?;
        same(tidb.requests.count(ADD_INDEX), 1)?;
    }
    Ok(())
}

pub(super) async fn job_outlives_its_connection(_: &mut Rig<'_>) -> Result<()> {
    for (id_afterwards, executions) in [("101", 1), ("100", 2)] {
        let tidb = ScriptedTidb::start(move |query, earlier| {
            let polls = earlier.count("ddl_jobs");
            match query {
                TRUNCATE if earlier.count(TRUNCATE) == 0 => Some(Reply::Disconnect),
                _ if query.contains("ddl_jobs") && (1..3).contains(&polls) => Some(Reply::Row(vec!["9", "running"])),
                _ if query.starts_with("SHOW CREATE") => Some(Reply::Row(vec!["t", "CREATE TABLE t"])),
                _ if query.contains("TIDB_TABLE_ID") => {
                    Some(Reply::Row(vec!["t", if polls > 3 { id_afterwards } else { "100" }]))
                }
                _ => None,
            }
        })
        .await?;
        open(&tidb.uri, context()?).await?.write_ddl(&truncate(1)).await?;
        same(tidb.requests.count(TRUNCATE), executions)?;
    }
    Ok(())
}

pub(super) async fn bdr_runs_only_the_primarys_ddl(_: &mut Rig<'_>) -> Result<()> {
    let tidb = ScriptedTidb::start(|_, _| None).await?;
    let mut context = context()?;
    context.bdr_mode = true;
    let sink = open(&tidb.uri, context).await?;
    sink.write_ddl(&truncate(1)).await?;
    ensure!(tidb.requests.count(TRUNCATE) == 0, "a secondary's DDL was executed");
    let mut ddl = truncate(2);
    ddl.from_bdr_primary = true;
    sink.write_ddl(&ddl).await?;
    same(tidb.requests.count(TRUNCATE), 1)
}
