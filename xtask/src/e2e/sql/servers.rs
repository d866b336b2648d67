//! The three MySQL servers that cases take turns on.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::contents::{Contents, quote, user_databases};
use super::renaming::Renaming;
use crate::e2e::mysql::{BinlogPosition, Mysql, Options, Server};
use crate::e2e::process::Deadline;

const SESSION_LIMIT: Duration = Duration::from_secs(60);
/// A commit is handed to the operating system before it is confirmed.
const SURVIVES_SIGKILL: [&str; 2] = ["--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=ON"];
/// A table's key is a unique index of stored columns that cannot be NULL.
const KEYLESS_TABLES: &str = "
    SELECT table_schema, table_name FROM information_schema.tables
    WHERE table_type = 'BASE TABLE' AND table_schema NOT IN ('mysql', 'sys', 'performance_schema')
    EXCEPT
    SELECT table_schema, table_name
    FROM information_schema.statistics
    LEFT JOIN information_schema.columns USING (table_schema, table_name, column_name)
    WHERE non_unique = 0 AND table_schema NOT IN ('mysql', 'sys', 'performance_schema')
    GROUP BY table_schema, table_name, index_name
    HAVING COUNT(*) = SUM(is_nullable = 'NO' AND extra NOT LIKE 'VIRTUAL%')";

pub(crate) struct Servers {
    pub(crate) source: Server,
    /// The testbed's scratch copy of the source.
    pub(crate) shadow: Server,
    pub(crate) downstream: Server,
}

impl Servers {
    pub(crate) async fn start(mysql: &Mysql) -> Result<Self> {
        let flags = SURVIVES_SIGKILL.map(str::to_owned).into();
        let (source, shadow, downstream) = tokio::try_join!(
            mysql.start("source", Options { binlog: true, ..Options::default() }),
            mysql.start("shadow", Options::default()),
            mysql.start("downstream", Options { flags, ..Options::default() }),
        )?;
        Ok(Self { source, shadow, downstream })
    }

    /// Removes every user database, and the source's binlog.
    pub(crate) async fn clear(&self) -> Result<()> {
        tokio::try_join!(clear(&self.source), clear(&self.shadow), clear(&self.downstream))?;
        Ok(self.source.connect().await?.query_drop("RESET BINARY LOGS AND GTIDS").await?)
    }

    pub(crate) fn check_alive(&mut self) -> Result<()> {
        self.source.check_alive()?;
        self.shadow.check_alive()?;
        self.downstream.check_alive()
    }

    /// Where the source will log its next commit.
    pub(crate) async fn binlog_end(&self) -> Result<BinlogPosition> {
        self.source.binlog_end().await
    }

    /// Names a table of the source that has nothing to tell its rows apart by, if there is one.
    pub(crate) async fn keyless_table(&self) -> Result<Option<String>> {
        let mut conn = self.source.connect().await?;
        let found: Option<(String, String)> = conn.query_first(KEYLESS_TABLES).await?;
        Ok(found.map(|(database, table)| format!("{}.{}", quote(&database), quote(&table))))
    }

    /// Fails unless the `wanted` databases are equal in the source and the downstream. Returns the
    /// number of table rows compared.
    pub(crate) async fn compare(&self, wanted: impl Fn(&str) -> bool, renaming: Option<&Renaming>) -> Result<usize> {
        self.compare_by(async |server| Contents::read(server, &wanted).await, renaming).await
    }

    /// The same for a downstream whose tables an initial snapshot has made.
    pub(crate) async fn compare_copy(&self, renaming: Option<&Renaming>) -> Result<usize> {
        self.compare_by(async |server| Contents::read(server, |_| true).await?.catalogued(server).await, renaming).await
    }

    async fn compare_by(
        &self,
        read: impl AsyncFn(&Server) -> Result<Contents>,
        renaming: Option<&Renaming>,
    ) -> Result<usize> {
        let (source, downstream) = tokio::join!(read(&self.source), read(&self.downstream));
        let mut source = source.context("cannot read the source")?;
        if let Some(renaming) = renaming {
            source = source.renamed(renaming);
        }
        let differences = source.differences(&downstream.context("cannot read the downstream")?);
        ensure!(differences.is_empty(), "{}", differences.join("\n"));
        Ok(source.table_rows())
    }

    pub(crate) fn copy_logs(&self, dir: &Path) -> Result<()> {
        for (name, server) in [("source", &self.source), ("shadow", &self.shadow), ("downstream", &self.downstream)] {
            fs::copy(server.log(), dir.join(format!("mysqld-{name}.log")))?;
        }
        Ok(())
    }
}

async fn clear(server: &Server) -> Result<()> {
    let mut conn = server.connect().await?;
    // What a killed client had sent may still be running.
    end_sessions(&mut conn, "user = 'root'").await?;
    conn.query_drop("SET foreign_key_checks = 0, lock_wait_timeout = 30").await?;
    for database in user_databases(&mut conn).await? {
        conn.query_drop(format!("DROP DATABASE {}", quote(&database))).await?;
    }
    Ok(())
}

/// The ids of the other sessions whose row in the process list meets `condition`.
pub(crate) async fn sessions(conn: &mut Conn, condition: &str) -> Result<Vec<u64>> {
    let list = "SELECT id FROM information_schema.processlist WHERE id <> CONNECTION_ID()";
    Ok(conn.query(format!("{list} AND {condition}")).await?)
}

/// Ends those sessions and waits until they are gone.
pub(crate) async fn end_sessions(conn: &mut Conn, condition: &str) -> Result<()> {
    let deadline = Deadline::after(SESSION_LIMIT);
    loop {
        let ids = sessions(conn, condition).await?;
        if ids.is_empty() {
            return Ok(());
        }
        for id in &ids {
            // This fails for a session that has just ended by itself.
            let _ = conn.query_drop(format!("KILL {id}")).await;
        }
        deadline.tick(|| format!("the sessions {ids:?} to end")).await?;
    }
}
