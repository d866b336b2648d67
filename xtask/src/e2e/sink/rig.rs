//! What a case starts from, and events written as text.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use tiderace_common::job::ActionType;
use tiderace_common::rows::RowBatch;
use tiderace_common::schema::{TableBuilder, TableName, TableSchema};
use tiderace_common::value::OwnedValue;
use tiderace_common::{DdlEvent, DdlStatement, ErrorKind, MaintainerEpoch, RowWrite, Scope, Sink, TableId, Ts};
use tiderace_sink::{SinkConfig, SinkContext, SinkSettings};

use super::proxy::Proxy;
use crate::e2e::cases::same;
use crate::e2e::mysql::Server;
use crate::e2e::process::Deadline;

pub(super) const EPOCHS: u64 = 470_000_000_000_000_000;

/// A server with an empty database `d` and no ledger, and a proxy in front of it.
pub(super) struct Rig<'a> {
    pub(super) server: &'a Server,
    pub(super) proxy: Proxy,
    pub(super) conn: Conn,
}

impl<'a> Rig<'a> {
    pub(super) async fn new(server: &'a Server) -> Result<Self> {
        let (proxy, conn) = (Proxy::start(server.port()).await?, server.connect().await?);
        let mut rig = Self { server, proxy, conn };
        rig.reset().await?;
        Ok(rig)
    }

    pub(super) async fn reset(&mut self) -> Result<()> {
        self.run("DROP DATABASE IF EXISTS tidb_cdc; DROP DATABASE IF EXISTS d; CREATE DATABASE d; USE d").await
    }

    /// A sink that reaches the server through the proxy.
    pub(super) async fn sink(&self, params: &str) -> Result<Arc<dyn Sink>> {
        Ok(open(&format!("mysql://127.0.0.1:{}/?{params}", self.proxy.port), context()?).await?)
    }

    pub(super) async fn run(&mut self, sql: &str) -> Result<()> {
        self.conn.query_drop(sql).await.with_context(|| sql.to_owned())
    }

    /// The rows of a query, sorted, each with `|` between its values.
    pub(super) async fn rows(&mut self, sql: &str) -> Result<Vec<String>> {
        let text = |row: Row| {
            let value = |at| match row.get::<Option<Vec<u8>>, _>(at).flatten() {
                Some(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
                None => "NULL".to_owned(),
            };
            (0..row.len()).map(value).collect::<Vec<_>>().join("|")
        };
        let mut rows = self.conn.query_map(sql, text).await.with_context(|| sql.to_owned())?;
        rows.sort();
        Ok(rows)
    }

    pub(super) async fn expect(&mut self, sql: &str, expected: &[&str]) -> Result<()> {
        same(self.rows(sql).await?, expected).with_context(|| sql.to_owned())
    }

    pub(super) async fn await_row(&mut self, sql: &str) -> Result<()> {
        let deadline = Deadline::after(Duration::from_secs(60));
        while self.rows(sql).await?.is_empty() {
            deadline.tick(|| sql.to_owned()).await?;
        }
        Ok(())
    }
}

pub(super) fn context() -> Result<SinkContext> {
    Ok(SinkContext::new("it's", "feed".parse()?))
}

pub(super) fn term(epoch: u64) -> Result<SinkContext> {
    let mut context = context()?;
    // Of the size of a TSO.
    context.epoch = Some(MaintainerEpoch(EPOCHS + epoch));
    Ok(context)
}

pub(super) async fn open(uri: &str, context: SinkContext) -> tiderace_common::Result<Arc<dyn Sink>> {
    SinkConfig::parse(uri, &SinkSettings::default())?.open(context).await
}

pub(super) fn fails<T>(result: tiderace_common::Result<T>, kind: ErrorKind, naming: &str) -> Result<()> {
    let Err(error) = result else { bail!("succeeded, but should fail naming {naming:?}") };
    ensure!(error.kind() == kind && error.to_string().contains(naming), "wrong error: {error:?}");
    Ok(())
}

pub(super) async fn until(what: &str, holds: impl Fn() -> bool) -> Result<()> {
    let deadline = Deadline::after(Duration::from_secs(60));
    while !holds() {
        deadline.tick(|| what.to_owned()).await?;
    }
    Ok(())
}

/// `d.t`, with id 1.
pub(super) fn table(columns: &[&str]) -> TableBuilder {
    TableBuilder::new(1, "d", "t").columns(columns)
}

/// The old and the new image of a row, as the text of their values.
pub(super) type Change<'a> = [Option<Vec<&'a [u8]>>; 2];

pub(super) fn batch<'a>(table: &Arc<TableSchema>, changes: impl IntoIterator<Item = Change<'a>>) -> Result<RowWrite> {
    let mut batch = RowBatch::new(table.clone(), table.id());
    let read = |(column, text): (_, &[u8])| match text {
        b"NULL" => Ok(OwnedValue::null()),
        _ => OwnedValue::parse(column, text).with_context(|| format!("bad value {text:?}")),
    };
    for images in changes {
        let [old, new] =
            images.map(|row| row.map(|row| table.columns().iter().zip(row).map(read).collect::<Result<Vec<_>>>()));
        let images = [old.transpose()?, new.transpose()?];
        let [old, new] = images
            .each_ref()
            .map(|row| row.as_ref().map(|row| row.iter().map(OwnedValue::as_value).collect::<Vec<_>>()));
        let ts = Ts(batch.len() as u64 + 1);
        batch.push_values(ts, ts.prev(), b"", old.as_deref(), new.as_deref())?;
    }
    Ok(RowWrite::new(Arc::new(batch), false))
}

/// Each change is `old>new`, where either side may be empty and `|` separates values.
pub(super) fn changes(table: &Arc<TableSchema>, changes: &[impl AsRef<str>]) -> Result<[RowWrite; 1]> {
    fn change(text: &str) -> Change<'_> {
        let sides: [&str; 2] = text.split_once('>').unwrap_or_default().into();
        sides.map(|side| (!side.is_empty()).then(|| side.split('|').map(str::as_bytes).collect()))
    }
    Ok([batch(table, changes.iter().map(|text| change(text.as_ref())))?])
}

/// A DDL on the table with id 1, of which each statement is the name of a table in `d` and a query.
pub(super) fn event(ts: u64, action: ActionType, statements: &[(&str, &str)]) -> DdlEvent {
    let mut ddl = DdlEvent::new(Ts(ts), action, Scope::of([TableId(1)]));
    let statement = |&(name, query): &(&str, &str)| DdlStatement::new(TableName::new("d", name), query);
    ddl.statements = statements.iter().map(statement).collect();
    ddl
}
