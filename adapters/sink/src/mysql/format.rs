//! The tables in the downstream's `tidb_cdc` schema, and their version.
//!
//! The version is the end of each table's name. A release that stores anything differently has to move the
//! changefeed's rows to tables with a higher one, which this release then refuses. A note states it too.

use serde::{Deserialize, Serialize};
use tiderace_common::{Error, ErrorKind, Result};

use super::ddl::Note;
use super::failure::{Attempt, Retry, code};
use super::ledger::Ledger;
use super::server::Server;
use super::session::Session;

const VERSION: u64 = 1;

/// Its name and its columns.
type Table = (&'static str, &'static str);

pub(super) const POSITIONS: Table = (
    "ddl_ts_v1",
    "ticdc_cluster_id varchar(255), changefeed varchar(255), ddl_ts varchar(18), table_id bigint(21), \
     finished bool, is_syncpoint bool, \
     INDEX (ticdc_cluster_id, changefeed, table_id), PRIMARY KEY (ticdc_cluster_id, changefeed, table_id)",
);
pub(super) const INTENTS: Table = (
    "ddl_intent_v1",
    "ticdc_cluster_id varchar(255), changefeed varchar(255), ddl_ts varchar(20), note text NOT NULL, \
     PRIMARY KEY (ticdc_cluster_id, changefeed, ddl_ts)",
);
pub(super) const SYNCPOINTS: Table = (
    "syncpoint_v1",
    "ticdc_cluster_id varchar(255), changefeed varchar(255), primary_ts varchar(18), \
     secondary_ts varchar(18), created_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP, \
     INDEX (created_at), PRIMARY KEY (changefeed, primary_ts)",
);
pub(super) const TERMS: Table = (
    "term_v1",
    "ticdc_cluster_id varchar(255), changefeed varchar(255), upstream_id bigint unsigned, \
     epoch bigint unsigned NOT NULL, PRIMARY KEY (ticdc_cluster_id, changefeed, upstream_id)",
);
pub(super) const SESSIONS: Table = (
    "fence_v1",
    "id char(32) PRIMARY KEY, ticdc_cluster_id varchar(255), changefeed varchar(255), upstream_id bigint unsigned, \
     epoch bigint unsigned NOT NULL, connection_id bigint unsigned NOT NULL, host varchar(300) NOT NULL, \
     revoked bool NOT NULL",
);

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    #[serde(default = "first_version")]
    format: u64,
    #[serde(flatten)]
    content: T,
}

fn first_version() -> u64 {
    1
}

/// Looks first, so that a user who was given the table needs no right to create it.
pub(super) async fn create_table(session: &mut Session, table: Table) -> Attempt<()> {
    match session.run(format!("SELECT 1 FROM tidb_cdc.{} LIMIT 0", table.0)).await {
        Err(failure) if failure.is_missing_object() => {
            let mut retry = Retry::new();
            for statement in ["CREATE DATABASE IF NOT EXISTS tidb_cdc", &creation(table)] {
                // Changefeeds that start together on a fresh server can deadlock on its metadata locks.
                while let Err(failure) = session.run(statement.to_owned()).await {
                    if failure.code() != Some(code::DEADLOCK) {
                        return Err(failure);
                    }
                    retry.after(failure).await?;
                }
            }
            Ok(())
        }
        result => result,
    }
}

/// Changefeed ids that differ only in case are different changefeeds.
fn creation((name, columns): Table) -> String {
    format!("CREATE TABLE IF NOT EXISTS tidb_cdc.{name} ({columns}) COLLATE utf8mb4_bin")
}

/// Fails if a table of a higher version has rows of the changefeed. It only reads.
pub(super) async fn refuse_newer(server: &Server, ledger: &Ledger) -> Attempt<()> {
    let mut session = server.connect().await?;
    let names = match session.rows("SHOW TABLES FROM tidb_cdc").await {
        Err(failure) if failure.is_missing_object() => Vec::new(),
        names => names?,
    };
    for name in names.concat() {
        let Some(version) = newer_version(&name) else { continue };
        match session.value(format!("SELECT 1 FROM tidb_cdc.{name} WHERE {} LIMIT 1", ledger.is_ours())).await {
            Ok(None) => {}
            // Without those columns, any of its rows may be the changefeed's.
            Err(failure) if failure.code() != Some(code::UNKNOWN_COLUMN) => return Err(failure),
            _ => return Err(newer(&format!("the changefeed's record in tidb_cdc.{name}"), version).into()),
        }
    }
    session.close().await;
    Ok(())
}

/// Syncpoints are only written, so their table's version does not matter.
fn newer_version(table: &str) -> Option<u64> {
    let (stem, digits) = table.rsplit_once("_v").filter(|(_, digits)| digits.bytes().all(|it| it.is_ascii_digit()))?;
    let is_read = [POSITIONS, INTENTS, TERMS, SESSIONS].iter().any(|(name, _)| *name == format!("{stem}_v{VERSION}"));
    digits.parse().ok().filter(|version| is_read && *version > VERSION)
}

fn newer(what: &str, version: u64) -> Error {
    let cause = format_args!("{what} has format {version}, from a newer release; this one reads {VERSION}");
    Error::new(ErrorKind::Unsupported, cause)
}

pub(super) fn encode_note(note: &Note) -> Result<String> {
    serde_json::to_string(&Versioned { format: VERSION, content: note }).map_err(Error::invalid)
}

/// A damaged note is as good as none, with which no statement is repeated that could undo itself.
pub(super) fn decode_note(text: &str) -> Result<Option<Note>> {
    match serde_json::from_str::<Versioned<serde_json::Value>>(text) {
        Ok(Versioned { format: VERSION, content }) => Ok(serde_json::from_value(content).ok()),
        Ok(Versioned { format, .. }) if format > VERSION => Err(newer("its note in tidb_cdc.ddl_intent_v1", format)),
        _ => Ok(None),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../samples/mysql-ledger-v1.sql");

    /// The frozen sample's rows of `table`, without the two columns that name the changefeed.
    pub(in crate::mysql) fn sample_rows((table, _): Table) -> impl Iterator<Item = &'static str> {
        let start = format!("INSERT INTO tidb_cdc.{table} VALUES ('default','default/frozen',");
        SAMPLE.lines().filter_map(move |line| line.strip_prefix(&start)?.strip_suffix(");"))
    }

    #[test]
    fn tables_are_created_as_in_the_frozen_sample() {
        let frozen: Vec<_> = SAMPLE.lines().filter(|line| line.starts_with("CREATE TABLE")).collect();
        assert_eq!(frozen, [POSITIONS, INTENTS, SYNCPOINTS, TERMS, SESSIONS].map(|table| creation(table) + ";"));
    }

    #[test]
    fn only_a_higher_version_of_a_table_that_is_read_is_newer() {
        assert_eq!(["ddl_ts_v2", "fence_v10"].map(newer_version), [Some(2), Some(10)]);
        for other in ["ddl_ts_v1", "syncpoint_v2", "my_ddl_ts_v2", "ddl_ts_v2_copy", "ddl_ts_v+2", "ddl_ts_v", "t"] {
            assert_eq!(newer_version(other), None, "{other}");
        }
    }

    #[test]
    fn newer_note_is_refused_and_a_damaged_one_counts_as_none() {
        let error = decode_note(r#"{"format":2,"steps":[]}"#).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().ends_with("has format 2, from a newer release; this one reads 1"), "{error}");
        for damaged in ["", "{}", r#"{"format":1,"step":"x"}"#] {
            assert!(decode_note(damaged).unwrap().is_none(), "{damaged}");
        }
    }
}
