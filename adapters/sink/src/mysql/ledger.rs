//! The sink's records in the downstream's `tidb_cdc` schema.
//!
//! `ddl_ts_v1` and `syncpoint_v1` have TiCDC's columns. `ddl_intent_v1` is ours: it holds the [`Note`] of a DDL for
//! as long as that may be running.

use std::time::Duration;

use rustc_hash::FxHashMap;
use tiderace_common::{DdlEvent, Error, Phase, Position, Scope, TableId, Ts};

use super::ddl::Note;
use super::failure::{Attempt, code};
use super::format::{INTENTS, POSITIONS, SYNCPOINTS, create_table, decode_note, encode_note};
use super::quote;
use super::session::Session;
use crate::SinkContext;

/// The row that stands for every table.
const EVERY_TABLE: TableId = TableId(-1);

/// Rows per statement.
const CHUNK: usize = 1000;
/// Rows per transaction when the ledger is cleared, since TiDB limits a transaction's size.
const CLEARED_AT_ONCE: usize = 10_000;

/// What the ledger says about one DDL.
pub(super) enum Progress {
    New,
    /// The note is missing if TiCDC began the DDL.
    Begun(Option<Note>),
    Finished,
}

/// One changefeed's records. With `enable-ddl-ts=false` it keeps only `syncpoint_v1`.
pub(super) struct Ledger {
    enabled: bool,
    /// The two values that name the changefeed, as they start a row.
    owner: String,
    /// The condition that selects the changefeed's rows.
    is_ours: String,
}

impl Ledger {
    pub(super) fn new(context: &SinkContext, enabled: bool) -> Self {
        let cluster = quote::string(&context.ledger_id);
        let changefeed = quote::string(&format!("default/{}", context.changefeed));
        Self {
            enabled,
            owner: format!("{cluster},{changefeed}"),
            is_ours: format!("ticdc_cluster_id={cluster} AND changefeed={changefeed}"),
        }
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.enabled
    }

    /// Text that no other changefeed has.
    pub(super) fn owner(&self) -> &str {
        &self.owner
    }

    /// The condition that selects the changefeed's rows.
    pub(super) fn is_ours(&self) -> &str {
        &self.is_ours
    }

    pub(super) async fn create(&self, session: &mut Session) -> Attempt<()> {
        if self.enabled {
            create_table(session, POSITIONS).await?;
            create_table(session, INTENTS).await?;
        }
        Ok(())
    }

    /// Forgets every DDL. The syncpoints stay, since they still say what the downstream held at the time.
    pub(super) async fn clear(&self, session: &mut Session) -> Attempt<()> {
        if !self.enabled {
            return Ok(());
        }
        for (table, _) in [POSITIONS, INTENTS] {
            let rows = format!("FROM tidb_cdc.{table} WHERE {}", self.is_ours);
            while session.value(format!("SELECT 1 {rows} LIMIT 1")).await?.is_some() {
                session.write(format!("DELETE {rows} LIMIT {CLEARED_AT_ONCE}")).await?;
            }
        }
        Ok(())
    }

    /// The lowest position that each of `tables` may start from.
    pub(super) async fn positions(&self, session: &mut Session, tables: &[TableId]) -> Attempt<Vec<Option<Position>>> {
        if !self.enabled {
            return Ok(vec![None; tables.len()]);
        }
        let mut positions = Vec::with_capacity(tables.len());
        for chunk in tables.chunks(CHUNK) {
            let sql = format!(
                "SELECT table_id,ddl_ts,finished,is_syncpoint FROM tidb_cdc.ddl_ts_v1 \
                 WHERE {} AND table_id IN ({EVERY_TABLE},{})",
                self.is_ours,
                list(chunk, TableId::to_string)
            );
            let rows = session.rows(sql).await?;
            let found: FxHashMap<_, _> = rows.iter().map(|row| read_position(row)).collect::<Result<_, _>>()?;
            let of_all = found.get(&EVERY_TABLE);
            positions.extend(chunk.iter().map(|table| found.get(table).max(of_all).copied()));
        }
        Ok(positions)
    }

    pub(super) async fn progress(&self, session: &mut Session, ddl: &DdlEvent) -> Attempt<Progress> {
        // A DDL's rows change together, so one of them tells.
        let table = rows_of(ddl).first().copied().unwrap_or(EVERY_TABLE);
        let position = self.positions(session, &[table]).await?.pop().flatten();
        if position >= Some(ddl.position()) {
            return Ok(Progress::Finished);
        }
        if position < Some(ddl.position().prev()) {
            return Ok(Progress::New);
        }
        let sql = format!("SELECT note FROM tidb_cdc.ddl_intent_v1 WHERE {}", self.at(ddl.commit_ts));
        let note = session.value(sql).await?;
        Ok(Progress::Begun(note.map_or(Ok(None), |note| decode_note(&note))?))
    }

    /// Records that `ddl` has begun and got as far as `note`, or that it is finished.
    pub(super) async fn record(&self, session: &mut Session, ddl: &DdlEvent, note: Option<&Note>) -> Attempt<()> {
        if !self.enabled {
            return Ok(());
        }
        session.begin().await?;
        self.upsert(session, &rows_of(ddl), ddl.position(), note.is_none()).await?;
        match note {
            Some(note) => session.run(self.noting(ddl.commit_ts, note)?).await?,
            None => {
                let at = self.at(ddl.commit_ts);
                session.run(format!("DELETE FROM tidb_cdc.ddl_intent_v1 WHERE {at}")).await?;
            }
        }
        session.run("COMMIT").await
    }

    /// Replaces the note of a DDL that has begun.
    pub(super) async fn amend(&self, session: &mut Session, ts: Ts, note: &Note) -> Attempt<()> {
        if !self.enabled {
            return Ok(());
        }
        session.write(self.noting(ts, note)?).await
    }

    fn noting(&self, ts: Ts, note: &Note) -> Attempt<String> {
        let note = quote::string(&encode_note(note)?);
        Ok(format!("REPLACE INTO tidb_cdc.ddl_intent_v1 VALUES ({},'{ts}',{note})", self.owner))
    }

    /// Deletes the rows that the DDL at `ts` left for the tables it dropped, unless those have come back since.
    pub(super) async fn forget(&self, session: &mut Session, ts: Ts, tables: &[TableId]) -> Attempt<()> {
        for chunk in tables.chunks(CHUNK) {
            let (at, ids) = (self.at(ts), list(chunk, TableId::to_string));
            session.write(format!("DELETE FROM tidb_cdc.ddl_ts_v1 WHERE {at} AND table_id IN ({ids})")).await?;
        }
        Ok(())
    }

    /// Writes the syncpoint and its ledger row in one transaction, so there is no state in between.
    pub(super) async fn syncpoint(&self, session: &mut Session, ts: Ts, tidb: bool) -> Attempt<()> {
        let position = Position::syncpoint(ts);
        if self.positions(session, &[EVERY_TABLE]).await?.pop().flatten() >= Some(position) {
            return Ok(());
        }
        create_table(session, SYNCPOINTS).await?;
        session.begin().await?;
        let mut secondary = 0_u64;
        if tidb {
            let now = session.value("SELECT @@tidb_current_ts").await?;
            secondary = now
                .and_then(|ts| ts.parse().ok())
                .ok_or_else(|| Error::unavailable("tidb_current_ts is not a timestamp"))?;
            match session.run(format!("SET GLOBAL tidb_external_ts={secondary}")).await {
                Err(failure) if failure.code() == Some(code::UNKNOWN_VARIABLE) => {}
                result => result?,
            }
        }
        let insert = format!(
            "INSERT IGNORE INTO tidb_cdc.syncpoint_v1 (ticdc_cluster_id,changefeed,primary_ts,secondary_ts) \
             VALUES ({},'{ts}','{secondary}')",
            self.owner
        );
        session.run(insert).await?;
        if self.enabled {
            self.upsert(session, &[EVERY_TABLE], position, true).await?;
        }
        session.run("COMMIT").await
    }

    pub(super) async fn expire_syncpoints(&self, session: &mut Session, age: Duration) -> Attempt<()> {
        let sql = format!(
            "DELETE FROM tidb_cdc.syncpoint_v1 WHERE {} AND created_at < NOW() - INTERVAL {} SECOND",
            self.is_ours,
            age.as_secs()
        );
        session.write(sql).await
    }

    async fn upsert(
        &self,
        session: &mut Session,
        tables: &[TableId],
        Position { ts, phase }: Position,
        finished: bool,
    ) -> Attempt<()> {
        let (finished, syncpoint) = (u8::from(finished), u8::from(phase == Phase::Syncpoint));
        for chunk in tables.chunks(CHUNK) {
            let row = |table: &_| format!("({},'{ts}',{table},{finished},{syncpoint})", self.owner);
            let sql = format!(
                "INSERT INTO tidb_cdc.ddl_ts_v1 (ticdc_cluster_id,changefeed,ddl_ts,table_id,finished,is_syncpoint) \
                 VALUES {} ON DUPLICATE KEY UPDATE ddl_ts='{ts}',finished={finished},is_syncpoint={syncpoint}",
                list(chunk, row)
            );
            session.run(sql).await?;
        }
        Ok(())
    }

    fn at(&self, ts: Ts) -> String {
        format!("{} AND ddl_ts='{ts}'", self.is_ours)
    }
}

fn rows_of(ddl: &DdlEvent) -> Vec<TableId> {
    match &ddl.scope {
        Scope::Tables(tables) => tables.iter().chain(&ddl.added).copied().collect(),
        Scope::All => vec![EVERY_TABLE],
    }
}

fn read_position(row: &[String]) -> Result<(TableId, Position), Error> {
    let read = || {
        let [table, ts, finished, syncpoint] = row else { return None };
        let ts = Ts(ts.parse().ok()?);
        let event = if syncpoint == "1" { Position::syncpoint(ts) } else { Position::ddl(ts) };
        Some((TableId(table.parse().ok()?), if finished == "1" { event } else { event.prev() }))
    };
    read().ok_or_else(|| Error::invalid(format_args!("tidb_cdc.ddl_ts_v1 has a malformed row {row:?}")))
}

fn list(tables: &[TableId], item: impl Fn(&TableId) -> String) -> String {
    tables.iter().map(item).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mysql::format::tests::sample_rows;

    #[test]
    fn frozen_rows_are_read() {
        let read = |row: &str| {
            let [ts, table, finished, syncpoint] = row.split(',').collect::<Vec<_>>()[..] else { panic!("{row}") };
            read_position(&[table, ts.trim_matches('\''), finished, syncpoint].map(str::to_owned)).unwrap()
        };
        let ts = |last: u64| Ts(470_000_000_000_000_000 + last);
        let expected = [
            (EVERY_TABLE, Position::syncpoint(ts(10))),
            (TableId::TRIGGER, Position::dml(ts(30))),
            (TableId(101), Position::ddl(ts(20))),
            (TableId(102), Position::dml(ts(40))),
        ];
        assert_eq!(sample_rows(POSITIONS).map(read).collect::<Vec<_>>(), expected);
    }
}
