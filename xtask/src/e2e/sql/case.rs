//! Runs one file of SQL on the source, and compares wherever evidence is about to be destroyed.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::pipeline::{Pipeline, Setup};
use super::script::{Dialect, Script, Statement};
use super::servers::Servers;

const STATEMENT_LIMIT: Duration = Duration::from_secs(120);
/// On a file's first line, gives the time zone that `cdc` runs in.
const ZONE_DIRECTIVE: &str = "-- cdc time zone: ";

pub(super) async fn run(file: &Path, servers: &mut Servers, setup: Setup<'_>) -> Result<()> {
    let text = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut pipeline = Pipeline::start(servers, Setup { zone: zone(&text), ..setup }).await?;
    let mut session = pipeline.servers.source.connect().await?;
    let mut script = Script::new(&text);
    let mut dialect = Dialect::default();
    let mut rows_compared = 0;
    let mut compared_at = pipeline.servers.binlog_end().await?;

    while let Some(statement) = script.next(dialect)? {
        if statement.destroys() {
            // The statement would commit too, but then these rows would never be seen.
            session.query_drop("COMMIT AND NO CHAIN NO RELEASE").await?;
            let end = pipeline.servers.binlog_end().await?;
            if end != compared_at {
                let verified = pipeline.verify().await;
                rows_compared += verified.with_context(|| format!("before line {}", statement.line))?;
                compared_at = end;
            }
        }
        let executed = execute(&mut session, &statement).await;
        pipeline.check()?;
        executed.with_context(|| format!("the source refused line {}", statement.line))?;
        if statement.may_change_dialect() {
            dialect = read_dialect(&mut session).await?;
        }
    }
    // As when the client exits, an open transaction is rolled back.
    session.disconnect().await?;
    rows_compared += pipeline.verify().await.context("at the end")?;
    ensure!(rows_compared > 0, "no row was compared");
    pipeline.stop().await
}

fn zone(text: &[u8]) -> Option<&str> {
    let first_line = text.split(|&byte| byte == b'\n').next()?;
    str::from_utf8(first_line).ok()?.strip_prefix(ZONE_DIRECTIVE).map(str::trim)
}

async fn execute(session: &mut Conn, statement: &Statement) -> Result<()> {
    Ok(tokio::time::timeout(STATEMENT_LIMIT, session.query_drop(&statement.text)).await??)
}

async fn read_dialect(session: &mut Conn) -> Result<Dialect> {
    let query = "SELECT BINARY @@character_set_client, BINARY @@sql_mode LIMIT 1";
    let (character_set, sql_mode): (String, String) =
        session.query_first(query).await?.context("the source has no session variables")?;
    Ok(Dialect::new(&character_set, &sql_mode))
}
