//! A later term shuts out the writers of earlier ones. Those go through the proxy, which can freeze them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use mysql_async::prelude::Queryable;
use tiderace_common::job::ActionType;
use tiderace_common::{DdlEvent, ErrorKind, RowWrite, Sink, TableId, Ts};
use tiderace_sink::{SinkConfig, SinkSettings};
use tokio::time::timeout;

use super::proxy::Cut;
use super::rig::{Rig, changes, event, fails, open, table, term};
use crate::e2e::cases::same;

const SETUP: &str = "CREATE TABLE t (id int PRIMARY KEY, v int)";
const ADD_COLUMN: &str = "ALTER TABLE t ADD c int";
const COLUMNS: &str = "SELECT COLUMN_NAME FROM information_schema.columns WHERE TABLE_SCHEMA='d'";
const SESSIONS: &str = "SELECT COUNT(*) FROM tidb_cdc.fence_v1";
/// Well below the minute after which the server ends a frozen session by itself.
const PROMPTLY: Duration = Duration::from_secs(30);

fn rows(texts: &[&str]) -> Result<[RowWrite; 1]> {
    changes(&table(&["id int", "v int"]).primary_key(&["id"]).build(), texts)
}

fn add_column() -> DdlEvent {
    event(5, ActionType::ADD_COLUMN, &[("t", ADD_COLUMN)])
}

async fn proxied(rig: &Rig<'_>, epoch: u64, params: &str) -> Result<Arc<dyn Sink>> {
    Ok(open(&format!("mysql://127.0.0.1:{}/?{params}", rig.proxy.port), term(epoch)?).await?)
}

async fn direct(rig: &Rig<'_>, epoch: u64) -> Result<Arc<dyn Sink>> {
    Ok(timeout(PROMPTLY, open(&rig.server.url(), term(epoch)?)).await.context("the predecessor blocks")??)
}

/// A user who neither sees nor can kill the sessions of `root`.
async fn stranger(rig: &mut Rig<'_>) -> Result<String> {
    rig.run("CREATE USER IF NOT EXISTS heir; GRANT ALL ON d.* TO heir; GRANT ALL ON tidb_cdc.* TO heir").await?;
    Ok(format!("mysql://heir@127.0.0.1:{}/", rig.server.port()))
}

fn is_fenced<T>(result: tiderace_common::Result<T>) -> Result<()> {
    fails(result, ErrorKind::Fenced, "is over")
}

/// Runs `call` until the proxy has frozen it.
async fn until_frozen(rig: &Rig<'_>, call: impl Future<Output = tiderace_common::Result<()>>) -> Result<()> {
    tokio::select! {
        () = rig.proxy.has_cut() => Ok(()),
        ended = call => bail!("ended before it was frozen: {ended:?}"),
    }
}

pub(super) async fn earlier_term_writes_nothing(rig: &mut Rig<'_>) -> Result<()> {
    let (root, heir) = (rig.server.url(), stranger(rig).await?);
    // The heir leaves the old sessions open, so that only their rows stop them.
    for (successor, params) in [(&root, ""), (&heir, ""), (&heir, "multi-stmt-enable=false")] {
        for call in ["rows", "missing table", "ddl", "syncpoint", "clear", "forget"] {
            rig.reset().await?;
            rig.run(SETUP).await?;
            let old = proxied(rig, 1, params).await?;
            let mut drop = event(2, ActionType::DROP_TABLE, &[]);
            drop.dropped.push(TableId(1));
            old.write_rows(&rows(&[">1|1"])?).await?;
            old.write_ddl(&drop).await?;
            old.write_syncpoint(Ts(3)).await?;

            open(successor, term(2)?).await?;
            let outcome = match call {
                "rows" => is_fenced(old.write_rows(&rows(&["1|1>1|2"])?).await),
                "missing table" => is_fenced(old.write_rows(&changes(&table(&["gone int"]).build(), &[">1"])?).await),
                "ddl" => is_fenced(old.write_ddl(&add_column()).await),
                "syncpoint" => is_fenced(old.write_syncpoint(Ts(9)).await),
                "clear" => is_fenced(old.clear_ledger().await),
                _ => Ok(old.write_checkpoint(Ts(9)).await?),
            };
            outcome.with_context(|| format!("{call}, {successor} {params}"))?;
            rig.expect("SELECT * FROM t", &["1|1"]).await?;
            rig.expect("SELECT table_id,ddl_ts FROM tidb_cdc.ddl_ts_v1", &["-1|3", "1|2"]).await?;
            rig.expect("SELECT primary_ts FROM tidb_cdc.syncpoint_v1", &["3"]).await?;
        }
    }
    is_fenced(open(&root, term(1)?).await)
}

pub(super) async fn frozen_writer_neither_lands_nor_blocks(rig: &mut Rig<'_>) -> Result<()> {
    let (late_rows, ddl) = (rows(&[">1|1", ">2|1"])?, add_column());
    // While it is admitted, with rows locked, with its ledger rows locked, and between a DDL's record and statement.
    let places = [("INSERT INTO tidb_cdc.fence_v1", false), ("SELECT epoch", false), ("COMMIT", false)];
    for (request, is_ddl) in places.into_iter().chain([("COMMIT", true), (ADD_COLUMN, true)]) {
        let check = async {
            rig.reset().await?;
            rig.run(SETUP).await?;
            let old = proxied(rig, 1, "timeout=1m").await?;
            rig.proxy.cut(request, Cut::Freeze);
            let mut call = if is_ddl { old.write_ddl(&ddl) } else { old.write_rows(&late_rows) };
            until_frozen(rig, &mut call).await?;

            let new = direct(rig, 2).await?;
            timeout(PROMPTLY, new.write_rows(&rows(&[">1|2"])?)).await??;
            rig.proxy.thaw();
            is_fenced(call.await)?;
            rig.expect("SELECT * FROM t", &["1|2"]).await?;
            timeout(PROMPTLY, new.write_ddl(&ddl)).await??;
            rig.expect(COLUMNS, &["c", "id", "v"]).await
        };
        check.await.with_context(|| format!("frozen at {request}, in a DDL: {is_ddl}"))?;
    }
    Ok(())
}

/// Its open transaction commits before the successor has opened, or never.
pub(super) async fn writer_that_cannot_be_killed_is_revoked(rig: &mut Rig<'_>) -> Result<()> {
    rig.run(SETUP).await?;
    let (heir, old, first) = (stranger(rig).await?, proxied(rig, 1, "").await?, rows(&[">1|1"])?);
    rig.proxy.cut("COMMIT", Cut::Freeze);
    let mut call = old.write_rows(&first);
    until_frozen(rig, &mut call).await?;
    let lock_waits = "SHOW GLOBAL STATUS WHERE Variable_name='Innodb_row_lock_waits'";
    let before = rig.rows(lock_waits).await?.concat().replace("Innodb_row_lock_waits|", "");
    let has_tried_again = format!("{lock_waits} AND Value>={before}+2");
    let mut opening = Box::pin(open(&heir, term(2)?));
    tokio::select! {
        waiting = rig.await_row(&has_tried_again) => waiting?,
        _ = &mut opening => bail!("the sink opened past a transaction that can still commit"),
    }
    rig.proxy.thaw();
    call.await?;
    opening.await?;
    is_fenced(old.write_rows(&rows(&[">2|1"])?).await)?;
    rig.expect("SELECT * FROM t", &["1|1"]).await
}

pub(super) async fn running_ddl_is_left_to_finish(rig: &mut Rig<'_>) -> Result<()> {
    rig.run(SETUP).await?;
    let mut reader = rig.server.connect().await?;
    reader.query_drop("BEGIN; SELECT * FROM d.t").await?;
    let (old, ddl) = (proxied(rig, 1, "").await?, add_column());
    // From here on it is not polled, so it keeps the DDL's lock after the statement has ended.
    let mut call = old.write_ddl(&ddl);
    let waiting = "SELECT 1 FROM information_schema.processlist WHERE state LIKE '%metadata lock'";
    tokio::select! {
        waiting = rig.await_row(waiting) => waiting?,
        ended = &mut call => bail!("the DDL did not wait: {ended:?}"),
    }
    let new = direct(rig, 2).await?;
    reader.query_drop("COMMIT").await?;
    rig.await_row(&format!("{COLUMNS} AND COLUMN_NAME='c'")).await?;
    timeout(PROMPTLY, new.write_ddl(&ddl)).await??;
    rig.expect("SELECT ddl_ts,finished FROM tidb_cdc.ddl_ts_v1", &["5|1"]).await?;
    is_fenced(call.await)
}

pub(super) async fn nodes_of_a_term_write_side_by_side(rig: &mut Rig<'_>) -> Result<()> {
    rig.run(SETUP).await?;
    let (home, first) = (proxied(rig, 1, "").await?, rows(&[">1|1"])?);
    rig.proxy.cut("COMMIT", Cut::Freeze);
    let mut call = home.write_rows(&first);
    until_frozen(rig, &mut call).await?;
    // Neither another node nor another worker waits for the open transaction, or ends it.
    let guest = direct(rig, 1).await?;
    timeout(PROMPTLY, guest.write_rows(&rows(&[">2|1"])?)).await??;
    timeout(PROMPTLY, home.write_rows(&rows(&[">3|1"])?)).await??;
    rig.proxy.thaw();
    call.await?;
    same(rig.proxy.count("INSERT INTO `d`"), 2)?;

    let before = rig.proxy.count("");
    home.write_rows(&rows(&[">4|1"])?).await?;
    same(rig.proxy.count("") - before, 2).context("the requests of one transaction")?;
    rig.expect("SELECT id FROM t", &["1", "2", "3", "4"]).await
}

pub(super) async fn rows_of_ended_sessions_go(rig: &mut Rig<'_>) -> Result<()> {
    rig.run(SETUP).await?;
    let sink = proxied(rig, 1, "").await?;
    for id in 0..20 {
        rig.proxy.cut("BEGIN", Cut::Request);
        sink.write_rows(&rows(&[&format!(">{id}|1")])?).await?;
    }
    // Two are in use, and the server may not have noticed the end of the last few others.
    rig.await_row(&format!("{SESSIONS} HAVING COUNT(*)<=5")).await?;
    // A row that goes for any other reason costs only the session.
    rig.run("DELETE FROM tidb_cdc.fence_v1").await?;
    sink.write_rows(&rows(&[">20|1"])?).await?;

    let last = direct(rig, 2).await?;
    rig.expect(SESSIONS, &["1"]).await?;
    last.close().await;
    rig.expect(SESSIONS, &["0"]).await?;
    rig.expect("SELECT COUNT(*) FROM tidb_cdc.term_v1", &["1"]).await
}

/// The pool may have handed it to anyone.
pub(super) async fn pooled_connection_is_no_longer_ours(rig: &mut Rig<'_>) -> Result<()> {
    rig.run(SETUP).await?;
    let sink = proxied(rig, 1, "").await?;
    for id in 0..3 {
        rig.proxy.cut("BEGIN", Cut::Pool);
        sink.write_rows(&rows(&[&format!(">{id}|1")])?).await?;
        rig.proxy.has_cut().await;
    }
    rig.await_row(&format!("{SESSIONS} HAVING COUNT(*)=2")).await?;

    let writer = rig.rows("SELECT MAX(connection_id) FROM tidb_cdc.fence_v1").await?.concat();
    rig.proxy.cut("BEGIN", Cut::Pool);
    until_frozen(rig, sink.write_rows(&rows(&[">3|1"])?)).await?;
    drop(sink);
    let _successor = direct(rig, 2).await?;
    rig.expect(&format!("SELECT COMMAND FROM information_schema.processlist WHERE ID={writer}"), &["Sleep"]).await?;
    rig.expect(SESSIONS, &["1"]).await
}

pub(super) async fn what_leaves_a_term_alone(rig: &mut Rig<'_>) -> Result<()> {
    rig.run(SETUP).await?;
    let url = rig.server.url();
    rig.sink("").await?.write_rows(&rows(&[">1|1"])?).await?;
    proxied(rig, 9, "enable-ddl-ts=false").await?.write_rows(&rows(&[">2|1"])?).await?;
    same(rig.proxy.count("fence_v1") + rig.proxy.count("term_v1"), 0)?;

    let running = proxied(rig, 1, "").await?;
    running.write_rows(&rows(&[">3|1"])?).await?;
    let logins = rig.proxy.count("SET NAMES");
    SinkConfig::parse(&url, &SinkSettings::default())?.check(term(9)?).await?;
    let (mut other_name, mut other_upstream) = (term(9)?, term(9)?);
    (other_name.changefeed, other_upstream.upstream_id) = ("Feed".parse()?, Some(7));
    open(&url, other_name).await?;
    open(&url, other_upstream).await?;
    running.write_rows(&rows(&[">4|1"])?).await?;
    same(rig.proxy.count("SET NAMES"), logins)
}
