//! Feeds the stand-in from a real MySQL's binlog, so that any SQL client can drive it and that MySQL can judge
//! the result.
//!
//! The source needs full row images and all of its binlog. Use MySQL 9.6 or later: earlier releases do not log the
//! rows that a foreign key cascades to. A second, empty MySQL, the *shadow*, replays each DDL and tells what it did.

mod describe;
mod rows;
mod shadow;
mod statement;
mod translate;
mod value;
mod widths;

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use mysql_async::binlog::EventType;
use mysql_async::binlog::events::{Event, QueryEvent, RotateEvent, TableMapEvent};
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, Opts, OptsBuilder};
use tiderace_common::Ts;
use tiderace_common::sql::SqlMode;
use tokio::sync::watch;

use self::rows::Layout;
use self::shadow::{Logged, Shadow};
use self::value::Reader;
use crate::encode::InvalidValue;
use crate::tidb::{self, Statement, TableName, Tidb, Transaction};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The SQL modes that MySQL and TiDB number alike.
const SHARED_SQL_MODES: u64 = 0xffff_ffff;

/// Why following ended.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A server could not be reached. The first field says which.
    #[error("cannot connect to the {0} MySQL")]
    Connect(&'static str, #[source] Box<dyn std::error::Error + Send + Sync>),
    /// The shadow holds a database already.
    #[error("the shadow must start empty, but it has the database {0:?}")]
    ShadowInUse(String),
    /// The source went away.
    #[error("the source closed its binlog stream")]
    Ended,
    /// A statement could not be followed.
    #[error("cannot follow the statement: {0}")]
    Statement(String, #[source] Box<Error>),
    /// A table's rows could not be followed.
    #[error("cannot follow the rows of {0}")]
    Rows(TableName, #[source] Box<Error>),
    /// TiDB has nothing like it.
    #[error("{0}")]
    Untranslatable(String),
    /// An event is cut short or holds an impossible value.
    #[error("malformed binlog event")]
    Malformed,
    /// The driver could not read an event.
    #[error("unreadable binlog event")]
    Unreadable(#[from] std::io::Error),
    /// A value does not fit its column.
    #[error(transparent)]
    Value(#[from] InvalidValue),
    /// The source or the shadow failed.
    #[error(transparent)]
    Mysql(#[from] mysql_async::Error),
    /// The stand-in refused.
    #[error(transparent)]
    Tidb(#[from] tidb::Error),
}

impl Error {
    fn untranslatable(reason: impl fmt::Display) -> Self {
        Self::Untranslatable(reason.to_string())
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// How far the source has been followed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The binlog file.
    pub file: String,
    /// The offset in it, as `SHOW BINARY LOG STATUS` counts.
    pub position: u64,
    /// At or above the commit ts of everything before that offset.
    pub ts: Ts,
}

/// Reads a binlog from its first event.
pub struct Follower {
    events: BinlogStream,
    shadow: Shadow,
    /// By MySQL's table id, each with the body of its latest table map. System tables have no layout.
    tables: HashMap<u64, (Option<Layout>, Vec<u8>)>,
    transaction: Transaction,
    progress: Progress,
    clusters_by_default: bool,
}

impl Follower {
    /// Connects to both servers, given as `mysql://` URLs.
    pub async fn connect(source_url: &str, shadow_url: &str) -> Result<Self> {
        let shadow = Shadow::new(connect("shadow", shadow_url).await?).await?;
        let source = connect("source", source_url).await?;
        // A source drops the older of two readers that share a server id.
        let request = BinlogStreamRequest::new(source.id() | 1 << 31);
        Ok(Self {
            events: source.get_binlog_stream(request).await?,
            shadow,
            tables: HashMap::new(),
            transaction: Transaction::default(),
            progress: Progress::default(),
            clusters_by_default: false,
        })
    }

    /// Clusters every primary key that does not say otherwise, as TiDB does by default. Without this, only a key of
    /// one integer is clustered, so that both kinds of table are common.
    #[must_use]
    pub fn clustering_by_default(self) -> Self {
        Self { clusters_by_default: true, ..self }
    }

    /// Writes what the source does into `tidb`, and reports to `progress` whenever it has nothing left to read.
    ///
    /// It skips only the system databases and the statements that TiDB files no job for. Whatever else it cannot
    /// translate ends it, and nothing but an error does.
    pub async fn run(mut self, tidb: &Tidb, progress: &watch::Sender<Progress>) -> Error {
        loop {
            let mut next = self.events.next();
            let event = match (&mut next).now_or_never() {
                Some(event) => event,
                None => {
                    if self.transaction.is_empty() && !self.progress.file.is_empty() {
                        progress.send_replace(Progress { ts: tidb.cluster().now(), ..self.progress.clone() });
                    }
                    next.await
                }
            };
            let handled = match event {
                Some(Ok(event)) => self.handle(tidb, &event).await,
                Some(Err(error)) => Err(error.into()),
                None => Err(Error::Ended),
            };
            if let Err(error) = handled {
                return error;
            }
        }
    }

    async fn handle(&mut self, tidb: &Tidb, event: &Event) -> Result<()> {
        use EventType::*;
        let unknown = || {
            let number = event.header().event_type_raw();
            Error::untranslatable(format_args!("binlog events of type {number} are not supported"))
        };
        match event.header().event_type().map_err(|_| unknown())? {
            ROTATE_EVENT => {
                let rotate: RotateEvent<'_> = event.read_event()?;
                self.progress.file = rotate.name().into_owned();
                self.progress.position = rotate.position();
                return Ok(());
            }
            FORMAT_DESCRIPTION_EVENT => {
                // A restarted source numbers its tables afresh.
                self.tables.clear();
                self.shadow.set_format(event).await?;
            }
            QUERY_EVENT => self.query(tidb, event).await?,
            TABLE_MAP_EVENT => self.table_map(tidb, event).await?,
            kind @ (WRITE_ROWS_EVENT | UPDATE_ROWS_EVENT | DELETE_ROWS_EVENT) => {
                let id = Reader(event.data()).little(6)?;
                if let (Some(layout), map) = self.tables.get(&id).ok_or(Error::Malformed)? {
                    let read = layout.read(kind, event.data(), &mut self.transaction);
                    read.map_err(|error| Error::Rows(layout.name.clone(), error.into()))?;
                    self.shadow.queue(&layout.name, map, event).await?;
                }
            }
            XID_EVENT => self.commit(tidb).await?,
            GTID_EVENT | ANONYMOUS_GTID_EVENT | PREVIOUS_GTIDS_EVENT | ROWS_QUERY_EVENT | HEARTBEAT_EVENT
            | STOP_EVENT => {}
            _ => return Err(unknown()),
        }
        self.progress.position = self.progress.position.max(event.header().log_pos().into());
        Ok(())
    }

    async fn commit(&mut self, tidb: &Tidb) -> Result<()> {
        tidb.commit(&std::mem::take(&mut self.transaction)).await?;
        Ok(())
    }

    async fn table_map(&mut self, tidb: &Tidb, event: &Event) -> Result<()> {
        let id = Reader(event.data()).little(6)?;
        if self.tables.get(&id).is_some_and(|(_, map)| map == event.data()) {
            return Ok(());
        }
        let map: TableMapEvent<'_> = event.read_event()?;
        let name = TableName::new(map.database_name(), map.table_name());
        let mut layout = None;
        if !is_system(&name.database) {
            let table = tidb.table(&name).await?;
            let subpartitions = match table.partitioning {
                Some(_) => self.shadow.subpartitions(&name).await?,
                None => 0,
            };
            let made = Layout::new(name.clone(), table, &map, subpartitions);
            layout = Some(made.map_err(|error| Error::Rows(name, error.into()))?);
        }
        self.tables.insert(id, (layout, event.data().to_vec()));
        Ok(())
    }

    async fn query(&mut self, tidb: &Tidb, event: &Event) -> Result<()> {
        let query: QueryEvent<'_> = event.read_event()?;
        match query.query_raw() {
            b"BEGIN" => return Ok(()),
            b"COMMIT" => return self.commit(tidb).await,
            // The rows that were rolled back to it never reach the log.
            text if text.starts_with(b"SAVEPOINT ") => return Ok(()),
            _ => {}
        }
        let failed = |text: &str, error: Error| Error::Statement(text.to_owned(), error.into());
        let logged = self.shadow.logged(event, &query).map_err(|error| failed(&query.query(), error))?;
        self.ddl(tidb, &logged).await.map_err(|error| failed(&logged.text, error))
    }

    async fn ddl(&mut self, tidb: &Tidb, logged: &Logged) -> Result<()> {
        let sql_mode = logged.sql_mode & SHARED_SQL_MODES;
        let mut request = statement::parse(&logged.text, SqlMode(sql_mode), &logged.database)?;
        if let statement::Request::CreateTable { clustered, .. } = &mut request {
            *clustered = clustered.or(self.clusters_by_default.then_some(true));
        }
        if request == statement::Request::NoJob {
            // Its text may hold a password hash.
            tracing::info!(position = self.progress.position, "TiDB files no job for this statement");
            return Ok(());
        }
        self.tables.clear();
        let jobs = translate::jobs(tidb, &mut self.shadow, logged, request).await?;
        tracing::info!(jobs = jobs.len(), statement = logged.text, "following a DDL");
        for job in jobs {
            tidb.execute(Statement { query: logged.text.clone(), sql_mode }, job).await?;
        }
        Ok(())
    }
}

async fn connect(role: &'static str, url: &str) -> Result<Conn> {
    let options = Opts::from_url(url).map_err(|error| Error::Connect(role, error.into()))?;
    let options = OptsBuilder::from_opts(options).prefer_socket(false);
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, Conn::new(options)).await;
    let connected = connected.map_err(|error| Error::Connect(role, error.into()))?;
    connected.map_err(|error| Error::Connect(role, error.into()))
}

fn is_system(database: &str) -> bool {
    matches!(database, "mysql" | "sys" | "information_schema" | "performance_schema")
}
