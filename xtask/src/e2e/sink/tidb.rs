//! What only TiDB does as a downstream.

use anyhow::{Result, ensure};
use tiderace_common::job::ActionType;
use tiderace_common::{DdlEvent, ErrorKind, Ts};
use tiderace_sink::{SinkConfig, SinkSettings};

use super::proxy::Requests;
use super::rig::{EPOCHS, Rig, changes, context, event, fails, open, table, term, until};
use super::scripted::{Reply, ScriptedTidb};
use crate::e2e::cases::same;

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
    let variables = [", tidb_enable_external_ts_read='OFF'", ", tidb_txn_mode='pessimistic', tidb_cdc_write_source=1"];
    same(variables.map(count), [count("SET NAMES") - 1; 2])?;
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

pub(super) async fn writes_carry_the_source_id(_: &mut Rig<'_>) -> Result<()> {
    let tidb = ScriptedTidb::start(|_, _| None).await?;
    let mut context = context()?;
    context.source_id = 7;
    let sink = open(&tidb.uri, context).await?;
    sink.write_rows(&changes(&table(&["a int"]).build(), &[">1"])?).await?;
    sink.write_ddl(&truncate(2)).await?;
    // The session that checks the ledger's format, and those of the ledger, the rows and the DDL.
    same(tidb.requests.count(", tidb_cdc_write_source=7"), 4)
}

pub(super) async fn upstream_is_no_downstream(_: &mut Rig<'_>) -> Result<()> {
    let cases = [
        (Some("42"), Some(""), true),
        (Some("42"), None, true),
        (Some("42"), Some("tenant"), false),
        (Some("43"), Some(""), false),
        (None, None, false),
    ];
    for (id, keyspace, is_refused) in cases {
        let tidb = ScriptedTidb::start(move |query, _| {
            let row = match query {
                _ if query.contains("FROM mysql.tidb") => id.map(|id| vec![id]),
                _ if query.starts_with("SHOW CONFIG") => {
                    keyspace.map(|name| vec!["tidb", "a:1", "keyspace-name", name])
                }
                _ => return None,
            };
            Some(row.map_or(Reply::Error(1142), Reply::Row))
        })
        .await?;
        let mut context = context()?;
        context.upstream_id = Some(42);
        let checked = SinkConfig::parse(&tidb.uri, &SinkSettings::default())?.check(context).await;
        if is_refused {
            fails(checked, ErrorKind::Invalid, "[CDC:ErrSameUpstreamDownstream]")?;
            same(tidb.requests.count("tidb_cdc."), 0)?;
        } else {
            checked?;
        }
    }
    Ok(())
}

/// An optimistic transaction locks nothing, and learns of the revocation as a write conflict.
pub(super) async fn revoked_writer_loses_at_commit(_: &mut Rig<'_>) -> Result<()> {
    let tidb = ScriptedTidb::start(|query, earlier| {
        let is_over = commits(earlier) > 0;
        match query {
            "COMMIT" => Some(Reply::Error(9007)),
            _ if query.starts_with("SELECT epoch") => Some(epoch(1 + u64::from(is_over))),
            _ if query.contains("FOR UPDATE") && !is_over => Some(Reply::Row(vec!["1"])),
            _ => None,
        }
    })
    .await?;
    let sink = open(&tidb.uri, term(1)?).await?;
    fails(sink.write_rows(&changes(&table(&["a int"]).build(), &[">1"])?).await, ErrorKind::Fenced, "is over")?;
    same((tidb.requests.count("FOR UPDATE;INSERT"), commits(&tidb.requests)), (1, 1))
}

pub(super) async fn predecessor_on_another_instance_is_killed(_: &mut Rig<'_>) -> Result<()> {
    const ID: &str = "2199023255955";
    for (host_now, kills) in [("10.0.0.1:5000", 1), ("10.0.0.9:6000", 0)] {
        let tidb = ScriptedTidb::start(move |query, earlier| match query {
            _ if query.starts_with("SELECT epoch") => Some(epoch(2)),
            _ if query.starts_with("SELECT id,revoked") => Some(Reply::Row(vec!["old", "0", ID, "10.0.0.1:5000"])),
            _ if query.contains("cluster_processlist") && earlier.count("KILL") == 0 => {
                Some(Reply::Row(vec![ID, host_now, "Sleep", ""]))
            }
            _ => None,
        })
        .await?;
        open(&tidb.uri, term(2)?).await?;
        let count = |text: &str| tidb.requests.count(text);
        same((count(&format!("KILL {ID}")), count("BEGIN PESSIMISTIC")), (kills, kills + 1))?;
        same(count("DELETE FROM tidb_cdc.fence_v1 WHERE id='old'"), 1)?;
    }
    Ok(())
}

/// The scripted server greets with the id 1.
pub(super) async fn session_behind_a_proxy_is_not_offered_for_killing(_: &mut Rig<'_>) -> Result<()> {
    for (id, place) in [("1", ",1,'a:1',0)"), ("4294967297", ",4294967297,'a:1',0)"), ("7", ",0,'',0)")] {
        let tidb = ScriptedTidb::start(move |query, _| match query {
            _ if query.starts_with("SELECT epoch") => Some(epoch(1)),
            _ if query.ends_with("CONNECTION_ID()") => Some(Reply::Row(vec![id, "a:1"])),
            _ => None,
        })
        .await?;
        open(&tidb.uri, term(1)?).await?;
        same((tidb.requests.count(place), tidb.requests.count("_LOCK")), (1, 0))?;
    }
    Ok(())
}

pub(super) async fn hung_instance_holds_up_no_session(_: &mut Rig<'_>) -> Result<()> {
    for hangs in [true, false] {
        let tidb = ScriptedTidb::start(move |query, earlier| match query {
            _ if query.starts_with("SELECT epoch") => Some(epoch(1)),
            _ if query.ends_with("CONNECTION_ID()") => Some(Reply::Row(vec!["1", "a:1"])),
            _ if query.contains("cluster_processlist") => Some(if hangs { Reply::Silence } else { Reply::Error(1105) }),
            // Each write costs a session.
            _ if query.contains("FOR UPDATE") && earlier.count("FOR UPDATE") % 2 == 0 => Some(Reply::Disconnect),
            _ if query.contains("FOR UPDATE") => Some(Reply::Row(vec!["1"])),
            _ => None,
        })
        .await?;
        let sink = open(&tidb.uri, term(1)?).await?;
        for _ in 0..3 {
            sink.write_rows(&changes(&table(&["a int"]).build(), &[">1"])?).await?;
            until("a look at the process list", || tidb.requests.count("cluster_processlist") > 0).await?;
        }
        // The control session, the first writer, and one for each that was lost.
        same(tidb.requests.count("INSERT INTO tidb_cdc.fence_v1"), 5)?;
    }
    Ok(())
}

fn commits(requests: &Requests) -> usize {
    requests.count("COMMIT") - requests.count("READ-COMMITTED")
}

fn epoch(nth: u64) -> Reply {
    Reply::Number(EPOCHS + nth)
}
