//! Reads a MySQL or TiDB downstream back, to compare it with the upstream.
//!
//! A row of either side becomes a [`Record`], which is the same bytes wherever the values are equal. Nothing here
//! writes: repairs are returned as text.

mod catalog;
mod form;
mod index;
mod record;
mod repair;
mod table;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::HashSet;
use std::sync::Arc;

use tiderace_common::schema::TableSchema;
use tiderace_common::{Error, Result};

use self::catalog::{ShownColumn, ShownPart};
pub use self::record::Record;
pub use self::repair::repair_preamble;
pub use self::table::Target;
use super::config::MysqlConfig;
use super::failure::{Attempt, Failure, retry};
use super::server::{Access, Server};
use super::session::Pool;
use crate::SinkContext;

const KEYS_PER_QUERY: usize = 256;
const KEY_BYTES_PER_QUERY: usize = 256 << 10;

/// A connection that only reads. [`SinkConfig::read_back`](crate::SinkConfig::read_back) opens it.
///
/// A table that no longer fits its [`Target`] gives an error of kind `Unsupported`.
pub struct Downstream {
    sessions: Pool,
    is_tidb: bool,
    range_rows: usize,
}

/// Which rows of a table to read.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Rows<'a> {
    /// Those whose leading integer is at least the one and less than the other, where [`Downstream::range_end`] has
    /// given them.
    Between(Option<i128>, Option<i128>),
    /// Those with exactly these [keys](Target::key).
    WithKeys(&'a [&'a [u8]]),
}

impl Rows<'_> {
    /// The whole table.
    pub const ALL: Self = Self::Between(None, None);
}

impl Downstream {
    pub(crate) async fn open(config: &MysqlConfig, context: &SinkContext) -> Result<Self> {
        let address = config.address();
        let refused =
            |failure: Failure| failure.into_error().context(format_args!("cannot connect to the downstream {address}"));
        let server = Server::probe(config, context, Access::Read).await.map_err(refused)?;
        if server.is_upstream {
            return Err(Error::invalid(format_args!("the downstream {address} is the upstream cluster itself")));
        }
        Ok(Self { is_tidb: server.tidb.is_some(), sessions: Pool::new(Arc::new(server), 1), range_rows: usize::MAX })
    }

    /// Has one statement read at most so many rows of a table that [has ranges](Target::has_ranges).
    #[must_use]
    pub fn with_range_rows(self, rows: usize) -> Self {
        Self { range_rows: rows.max(1), ..self }
    }

    /// What the downstream has under the routed name of `schema`, if anything.
    pub async fn target(&self, schema: &Arc<TableSchema>) -> Result<Option<Target>> {
        let [columns, parts] = ["FULL COLUMNS", "INDEX"].map(|what| format!("SHOW {what} FROM {}", schema.name()));
        let describe = || async {
            match async { Ok::<_, Failure>((self.query(&columns).await?, self.query(&parts).await?)) }.await {
                Err(failure) if failure.is_missing_object() => Ok(None),
                shown => shown.map(Some),
            }
        };
        let Some((columns, parts)) = retry(describe).await? else { return Ok(None) };
        let columns: Vec<_> = columns.iter().map(|row| ShownColumn::new(row)).collect();
        let parts: Vec<_> = parts.iter().map(|row| ShownPart::new(row)).collect();
        Ok(Some(Target::new(schema.clone(), &columns, &parts, self.is_tidb)))
    }

    /// What it would have once [its definition](Target::definition_statements) was repaired.
    pub fn as_created(&self, schema: Arc<TableSchema>) -> Target {
        let columns: Vec<_> = schema.columns().iter().map(ShownColumn::like).collect();
        Target::new(schema, &columns, &[], self.is_tidb)
    }

    /// Where a range of the leading integer that starts at `from` has to end. `None` if it takes all the rest.
    ///
    /// That is the first column of the upstream's record keys and of the downstream's index, if it is an integer in
    /// both. They then order it alike, so the upstream can be cut at the same values.
    pub async fn range_end(&self, target: &Target, from: Option<i128>) -> Result<Option<i128>> {
        let Some(sql) = target.select_nth(from, self.range_rows) else { return Ok(None) };
        let found = self.query(&sql).await.map_err(Failure::into_error)?;
        let end = found.iter().flatten().next().and_then(|number| number.parse::<i128>().ok());
        Ok(end.map(|end| from.map_or(end, |from| end.max(from.saturating_add(1)))))
    }

    /// Passes `take` each of `rows` as it arrives, in no order. It is not retried.
    pub async fn read(
        &self,
        target: &Target,
        rows: Rows<'_>,
        mut take: impl AsyncFnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let mut keys = match rows {
            Rows::Between(from, to) => {
                return match &target.index {
                    Some(index) => self.walk(target, index, &target.between(from, to), take).await,
                    None => self.stream(target, target.select(None, "TRUE"), take).await,
                };
            }
            Rows::WithKeys(keys) => keys,
        };
        while !keys.is_empty() {
            let mut bytes = 0;
            let fitting = keys.iter().take(self.keys_per_query()).take_while(|key| {
                bytes += key.len();
                bytes <= KEY_BYTES_PER_QUERY
            });
            let (some, rest) = keys.split_at(fitting.count().max(1));
            // The server also finds keys that are equal only under its collation.
            let wanted: HashSet<&[u8]> = some.iter().copied().collect();
            let exact = async |record: Record| match target.key(&record) {
                Some(key) if wanted.contains(key.as_slice()) => take(record).await,
                _ => Ok(()),
            };
            self.stream(target, target.select_keys(some), exact).await?;
            keys = rest;
        }
        Ok(())
    }

    /// The text of each DDL statement that has been running for a second or more, as far as the user may see them.
    pub async fn running_ddl(&self) -> Result<Vec<String>> {
        const SQL: &str = "SELECT info FROM information_schema.processlist WHERE command = 'Query' AND time >= 1 \
                           AND UPPER(info) REGEXP '^[[:space:]]*(/[*].*[*]/[[:space:]]*)?(ALTER|CREATE|DROP|RENAME|TRUNCATE)'";
        Ok(retry(|| self.query(SQL)).await?.into_iter().flatten().collect())
    }

    /// Ends its session.
    pub async fn close(&self) {
        self.sessions.close().await;
    }

    fn keys_per_query(&self) -> usize {
        KEYS_PER_QUERY.min(self.range_rows)
    }

    async fn query(&self, sql: &str) -> Attempt<Vec<Vec<String>>> {
        let mut session = self.sessions.lease().await?;
        let rows = session.rows(sql).await;
        if rows.as_ref().err().is_none_or(Failure::is_missing_object) {
            session.release();
        }
        rows
    }

    async fn stream(
        &self,
        target: &Target,
        sql: String,
        mut take: impl AsyncFnMut(Record) -> Result<()>,
    ) -> Result<()> {
        self.each_row(&sql, async |fields| take(target.downstream_record(&fields)).await).await
    }

    async fn each_row(&self, sql: &str, take: impl AsyncFnMut(Vec<Option<Vec<u8>>>) -> Result<()>) -> Result<()> {
        let streamed = async {
            let mut session = self.sessions.lease().await?;
            session.each_row(sql.as_bytes(), take).await?;
            session.release();
            Ok(())
        };
        streamed.await.map_err(Failure::into_error)
    }
}
