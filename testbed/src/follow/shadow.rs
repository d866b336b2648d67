//! A second MySQL that is kept at the binlog position being read. It tells what a DDL made of a table and its rows,
//! which the source, being further on, no longer can.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use mysql_async::binlog::events::{Event, QueryEvent, StatusVarVal};
use mysql_async::binlog::{EventType, RowsEventFlags};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Params};
use tiderace_common::sql::quote_identifier;

use super::{Error, Result, value};
use crate::tidb::TableName;

/// The events in one BINLOG statement, well within `max_allowed_packet`.
const BATCH_BYTES: usize = 1 << 20;
/// Most rows are never needed in the shadow, so they wait until a DDL touches their table or there are this many.
const BACKLOG_BYTES: usize = 256 << 20;

/// A logged statement with the session that it ran in.
#[derive(Debug, Default)]
pub(super) struct Logged {
    /// In the client's character set.
    bytes: Vec<u8>,
    /// The same in UTF-8.
    pub text: String,
    pub database: String,
    pub sql_mode: u64,
    /// Assignments that restore the session.
    settings: Vec<String>,
}

pub(super) struct Shadow {
    conn: Conn,
    /// Character sets by collation id.
    charsets: HashMap<u16, String>,
    /// Batches of row events that have not been applied yet.
    backlog: HashMap<TableName, Vec<Vec<u8>>>,
    backlog_bytes: usize,
}

impl Shadow {
    pub(super) async fn new(mut conn: Conn) -> Result<Self> {
        let databases: Vec<String> = conn.query("SHOW DATABASES").await?;
        if let Some(name) = databases.into_iter().find(|name| !super::is_system(name)) {
            return Err(Error::ShadowInUse(name));
        }
        let charsets = "SELECT ID, CHARACTER_SET_NAME FROM information_schema.COLLATIONS";
        let charsets = conn.query(charsets).await?.into_iter().collect();
        let mut shadow = Self { conn, charsets, backlog: HashMap::new(), backlog_bytes: 0 };
        shadow.relax().await?;
        Ok(shadow)
    }

    pub(super) fn logged(&self, event: &Event, query: &QueryEvent<'_>) -> Result<Logged> {
        let mut logged = Logged { database: query.schema().into_owned(), ..Logged::default() };
        let (mut charset, mut micros, mut zone) = ("utf8mb4", 0, "DEFAULT".to_owned());
        for variable in query.status_vars().iter() {
            match variable.get_value() {
                Ok(StatusVarVal::SqlMode(mode)) => logged.sql_mode = mode.0,
                Ok(StatusVarVal::Charset { charset_client, collation_connection, collation_server }) => {
                    charset = self.charsets.get(&charset_client).ok_or(Error::Malformed)?;
                    logged.settings.push(format!(
                        "character_set_client = {charset_client}, \
                         collation_connection = {collation_connection}, collation_server = {collation_server}"
                    ));
                }
                // The shadow need not have the time zone tables just for this one.
                Ok(StatusVarVal::TimeZone(name)) if name.as_bytes() == b"UTC" => zone = "'+00:00'".to_owned(),
                Ok(StatusVarVal::TimeZone(name)) => zone = format!("_ascii x'{}'", hex::encode(name.as_bytes())),
                Ok(StatusVarVal::AutoIncrement { increment, offset }) => logged
                    .settings
                    .push(format!("auto_increment_increment = {increment}, auto_increment_offset = {offset}")),
                Ok(StatusVarVal::ExplicitDefaultsForTimestamp(is_on)) => {
                    logged.settings.push(format!("explicit_defaults_for_timestamp = {is_on}"));
                }
                // The driver expects four bytes of microseconds, and hands back the three that there are.
                Err(&[low, middle, high]) => micros = u32::from_le_bytes([low, middle, high, 0]),
                _ => {}
            }
        }
        let (mode, seconds) = (logged.sql_mode, event.header().timestamp());
        logged.settings.push(format!("sql_mode = {mode}, time_zone = {zone}, timestamp = {seconds}.{micros:06}"));
        // CREATE TABLE ... SELECT is logged as a full definition with this ending, and then its rows.
        let bytes = query.query_raw();
        logged.bytes = bytes.strip_suffix(b" START TRANSACTION").unwrap_or(bytes).to_vec();
        logged.text = String::from_utf8_lossy(&value::to_utf8(charset, &logged.bytes)?).into_owned();
        Ok(logged)
    }

    /// Runs a statement as the source ran it. Its time and time zone stay in force until [`Self::in_utc`].
    pub(super) async fn replay(&mut self, logged: &Logged, has_database: bool) -> Result<()> {
        if has_database {
            self.execute(format!("USE {}", quote_identifier(&logged.database))).await?;
        }
        // The rows that a foreign key would be checked against may still be in the backlog.
        self.execute(format!("SET foreign_key_checks = 0, {}", logged.settings.join(", "))).await?;
        self.conn.query_drop(logged.bytes.as_slice()).await?;
        self.relax().await
    }

    async fn relax(&mut self) -> Result<()> {
        let settings = "SET NAMES utf8mb4, sql_mode = '', explicit_defaults_for_timestamp = ON, \
            auto_increment_increment = 1, auto_increment_offset = 1";
        self.execute(settings).await
    }

    pub(super) async fn in_utc(&mut self) -> Result<()> {
        self.execute("SET time_zone = '+00:00'").await
    }

    pub(super) async fn execute(&mut self, statement: impl AsRef<str>) -> Result<()> {
        Ok(self.conn.query_drop(statement.as_ref()).await?)
    }

    /// The rows of a query, as MySQL prints them.
    pub(super) async fn select(&mut self, query: String) -> Result<Vec<Vec<Option<Vec<u8>>>>> {
        let cells = |row: mysql_async::Row| {
            let cells = row.unwrap().into_iter().map(|cell| match cell {
                mysql_async::Value::Bytes(bytes) => Some(bytes),
                _ => None,
            });
            cells.collect()
        };
        Ok(self.conn.query_map(query, cells).await?)
    }

    /// The rows of a query on `information_schema`.
    pub(super) async fn inspect<T: mysql_async::prelude::FromRow + Send + 'static>(
        &mut self,
        query: &str,
        parameters: impl Into<Params> + Send,
    ) -> Result<Vec<T>> {
        let rows: Vec<mysql_async::Row> = self.conn.exec(query, parameters).await?;
        let rows = rows.into_iter().map(T::from_row_opt).collect::<Result<_, _>>();
        rows.or(Err(Error::untranslatable("the shadow's information_schema has an unknown form")))
    }

    /// Tells the shadow how the events that follow are laid out.
    pub(super) async fn set_format(&mut self, format: &Event) -> Result<()> {
        const CRC32: u8 = 1;
        let mut bytes = Vec::new();
        frame(&mut bytes, format, EventType::FORMAT_DESCRIPTION_EVENT as u8, &[format.data(), &[CRC32]].concat());
        self.apply(&bytes).await?;
        // The event leaves the session expecting GTID events, which it is never sent.
        self.execute("SET gtid_next = 'AUTOMATIC'").await
    }

    /// Queues a row event, with the body of its table map, as a statement of its own.
    pub(super) async fn queue(&mut self, name: &TableName, map: &[u8], rows: &Event) -> Result<()> {
        let mut body = rows.data().to_vec();
        // The rows of a cascade are logged in their own right.
        let flags = RowsEventFlags::STMT_END | RowsEventFlags::NO_FOREIGN_KEY_CHECKS;
        *body.get_mut(6).ok_or(Error::Malformed)? |= flags.bits() as u8;
        let mut bytes = Vec::new();
        frame(&mut bytes, rows, EventType::TABLE_MAP_EVENT as u8, map);
        frame(&mut bytes, rows, rows.header().event_type_raw(), &body);
        self.backlog_bytes += bytes.len();
        let batches = self.backlog.entry(name.clone()).or_default();
        match batches.last_mut() {
            Some(batch) if batch.len() + bytes.len() <= BATCH_BYTES => batch.extend(bytes),
            _ => batches.push(bytes),
        }
        if self.backlog_bytes > BACKLOG_BYTES {
            for name in self.backlog.keys().cloned().collect::<Vec<_>>() {
                self.catch_up(&name).await?;
            }
        }
        Ok(())
    }

    /// Applies the queued rows of a table.
    pub(super) async fn catch_up(&mut self, name: &TableName) -> Result<()> {
        for batch in self.backlog.remove(name).unwrap_or_default() {
            self.backlog_bytes -= batch.len();
            self.execute("BEGIN").await?;
            self.apply(&batch).await?;
            self.execute("COMMIT").await?;
        }
        Ok(())
    }

    /// Forgets the queued rows of tables that are about to lose all their rows.
    pub(super) fn discard(&mut self, is_emptied: impl Fn(&TableName) -> bool) {
        let discarded = self.backlog.extract_if(|name, _| is_emptied(name));
        self.backlog_bytes -= discarded.flat_map(|(_, batches)| batches).map(|batch| batch.len()).sum::<usize>();
    }

    async fn apply(&mut self, events: &[u8]) -> Result<()> {
        self.execute(format!("BINLOG '{}'", BASE64_STANDARD.encode(events))).await
    }
}

/// Appends an event with the time and origin of `like`, and a fresh checksum.
fn frame(out: &mut Vec<u8>, like: &Event, event_type: u8, body: &[u8]) {
    const HEADER_AND_CHECKSUM: usize = 19 + 4;
    let start = out.len();
    out.extend(like.header().timestamp().to_le_bytes());
    out.push(event_type);
    out.extend(like.header().server_id().to_le_bytes());
    out.extend(((HEADER_AND_CHECKSUM + body.len()) as u32).to_le_bytes());
    // No position and no flags.
    out.extend([0; 6]);
    out.extend(body);
    out.extend(crc32fast::hash(&out[start..]).to_le_bytes());
}
