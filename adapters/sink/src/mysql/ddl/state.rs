//! The downstream's state of the objects that a DDL acts on, from which its outcome can be told afterwards.

use serde::{Deserialize, Serialize};
use tiderace_common::schema::TableName;

use super::step::{Repeat, Step};
use crate::mysql::failure::{Attempt, code};
use crate::mysql::quote;
use crate::mysql::session::Session;

/// How far a DDL has come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Note {
    /// The steps before this one are done.
    pub(super) step: usize,
    /// The state before this step, if the step may have been sent.
    pub(super) before: Option<State>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct State {
    /// Another version may print the same definition differently.
    version: String,
    /// A digest of the definitions.
    definitions: String,
    /// Shows rows changing places between tables of one definition. Read only for the steps that do that.
    storage: Option<Storage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Storage {
    /// InnoDB's ids mean nothing on another server, such as a promoted replica.
    server: String,
    /// A digest of the ids under which the tables and their partitions are stored.
    ids: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Applied,
    /// Or applied without any effect that running it again would change.
    NotApplied,
    Unknown(&'static str),
}

impl State {
    pub(super) async fn read(session: &mut Session, step: &Step, tidb: bool) -> Attempt<Self> {
        let version = session.value("SELECT VERSION()").await?.unwrap_or_default();
        let mut definitions = Vec::new();
        for object in &step.objects {
            definitions.push(definition(session, object).await?);
        }
        // Looking for ids that do not exist would end at the list that waits for every other DDL.
        let tables = step.objects.iter().zip(&definitions).filter_map(|(table, text)| Some((table, text.as_deref()?)));
        let (tables, texts): (Vec<_>, Vec<_>) = tables.filter(|(_, text)| text.starts_with("CREATE TABLE")).unzip();
        let storage = match step.repeat == Repeat::ShownByDefinition || texts.into_iter().any(has_another_engine) {
            true => None,
            false => storage(session, &tables, step.repeat, tidb).await?,
        };
        let definitions = digest(definitions.iter().map(|text| text.as_deref().unwrap_or("")));
        Ok(Self { version, definitions, storage })
    }

    /// What became of a step that was sent in this state, given that it has ended and left `now`.
    pub(super) fn outcome(&self, now: &Self, repeat: Repeat) -> Outcome {
        if self.definitions != now.definitions {
            return if self.version == now.version {
                Outcome::Applied
            } else {
                Outcome::Unknown("the server's version has changed")
            };
        }
        match (&self.storage, &now.storage) {
            (Some(before), Some(now)) if before == now => Outcome::NotApplied,
            (Some(before), Some(now)) if before.server == now.server => Outcome::Applied,
            _ if repeat != Repeat::Undoes => Outcome::NotApplied,
            (Some(_), Some(_)) => Outcome::Unknown("another server has taken the downstream's place"),
            _ => Outcome::Unknown(
                "the ids of its tables cannot be read, which takes MySQL 8, InnoDB, and a file for each table or the \
                 PROCESS privilege",
            ),
        }
    }
}

/// `None` if the object does not exist.
pub(super) async fn definition(session: &mut Session, object: &TableName) -> Attempt<Option<String>> {
    let sql = if object.table.is_empty() {
        format!("SHOW CREATE DATABASE {}", quote::identifier(&object.schema))
    } else {
        format!("SHOW CREATE TABLE {object}")
    };
    match session.rows(sql).await {
        Ok(rows) => Ok(rows.first().and_then(|row| row.get(1)).map(|text| stable_part(text))),
        Err(failure) if failure.is_missing_object() => Ok(None),
        Err(failure) if failure.code() == Some(code::INVALID_VIEW) => Ok(Some("view".into())),
        Err(failure) => Err(failure),
    }
}

/// Leaves out what changes without a DDL on the table itself: its counters, and the names of its parents.
fn stable_part(definition: &str) -> String {
    let is_counter = |word: &&str| word.starts_with("AUTO_INCREMENT=") || word.starts_with("AUTO_RANDOM_BASE=");
    let stable = |line: &str| match line.split_once(" REFERENCES ") {
        Some((own, _)) if line.starts_with("  CONSTRAINT ") => own.to_owned(),
        _ if line.starts_with(')') => line.split(' ').filter(|word| !is_counter(word)).collect::<Vec<_>>().join(" "),
        _ => line.to_owned(),
    };
    definition.lines().map(stable).collect::<Vec<_>>().join("\n")
}

fn has_another_engine(definition: &str) -> bool {
    definition.lines().filter_map(|line| line.strip_prefix(") ENGINE=")).any(|rest| !rest.starts_with("InnoDB"))
}

/// The ids from the first list that has all of `tables`.
async fn storage(session: &mut Session, tables: &[&TableName], repeat: Repeat, tidb: bool) -> Attempt<Option<Storage>> {
    let lists: &[&(dyn Fn(&TableName) -> String + Sync)] =
        if tidb { &[&tidb_ids] } else { &[&tablespace_ids, &|table| innodb_ids(table, repeat)] };
    for list in lists {
        match ids(session, tables.iter().map(|table| list(table)).collect()).await {
            Ok(Some(ids)) => {
                let server = if tidb { None } else { session.value("SELECT @@server_uuid").await? };
                return Ok(Some(Storage { server: server.unwrap_or_default(), ids }));
            }
            Ok(None) => {}
            Err(failure) if repeat == Repeat::Harmless && failure.code() == Some(code::LOCK_WAIT_TIMEOUT) => {}
            Err(failure) if failure.is_transient() => return Err(failure),
            Err(failure) => tracing::debug!(%failure, "cannot read the ids of tables"),
        }
    }
    Ok(None)
}

/// A digest of what `queries` find. `None` if one finds nothing.
async fn ids(session: &mut Session, queries: Vec<String>) -> Attempt<Option<String>> {
    let mut ids = Vec::new();
    for query in queries {
        let mut rows = session.rows(query).await?;
        if rows.is_empty() {
            return Ok(None);
        }
        rows.sort();
        ids.extend(rows.into_iter().flatten());
    }
    Ok(Some(digest(ids.iter().map(String::as_str))))
}

fn tidb_ids(table: &TableName) -> String {
    let is_table =
        format!("TABLE_SCHEMA={} AND TABLE_NAME={}", quote::string(&table.schema), quote::string(&table.table));
    format!(
        "SELECT TABLE_NAME,TIDB_TABLE_ID FROM information_schema.tables WHERE {is_table} UNION ALL \
         SELECT PARTITION_NAME,TIDB_PARTITION_ID FROM information_schema.partitions WHERE {is_table}"
    )
}

/// Takes no lock and no privilege, but needs MySQL 8 and a file for each table.
fn tablespace_ids(table: &TableName) -> String {
    let name = quote::string(&format!("{}/{}", table.schema, table.table));
    let name = format!("CAST(IF(@@lower_case_table_names,LOWER({name}),{name}) AS BINARY)");
    format!(
        "SELECT NAME,SPACE FROM information_schema.INNODB_TABLESPACES_BRIEF \
         WHERE CAST(NAME AS BINARY)={name} OR LOCATE(CONCAT({name},'#p#'),CAST(NAME AS BINARY))=1"
    )
}

/// Needs the PROCESS privilege. InnoDB makes this list only once it can lock each table, so any DDL delays it.
fn innodb_ids(table: &TableName, repeat: Repeat) -> String {
    let hint = if repeat == Repeat::Harmless { "/*+ SET_VAR(lock_wait_timeout=1) */ " } else { "" };
    let name = quote::string(&format!("{}/{}", file_name(&table.schema), file_name(&table.table)));
    // A partition is listed as `schema/table#p#partition`.
    format!(
        "SELECT {hint}NAME,TABLE_ID FROM information_schema.INNODB_TABLES \
         WHERE CAST(SUBSTRING_INDEX(NAME,'#',1) AS BINARY)=IF(@@lower_case_table_names,LOWER({name}),{name})"
    )
}

/// A name as InnoDB spells it. MySQL has shorter codes for accented and a few other letters, so a table with one
/// of those is not found, and its ids count as unreadable.
fn file_name(name: &str) -> String {
    let spell = |letter: char| match letter {
        'a'..='z' | 'A'..='Z' | '0'..='9' | '_' => letter.to_string(),
        _ => format!("@{:04x}", u32::from(letter)),
    };
    name.chars().map(spell).collect()
}

/// FNV-1a in 128 bits. It is stored downstream, so it must not change between builds.
pub(super) fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    const BASIS: u128 = 0x6c62272e_07bb0142_62b82175_6295c58d;
    const PRIME: u128 = 0x00000000_01000000_00000000_0000013b;
    let bytes = parts.into_iter().flat_map(|part| part.bytes().chain([0xff]));
    format!("{:032x}", bytes.fold(BASIS, |hash, byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mysql::format::tests::sample_rows;
    use crate::mysql::format::{INTENTS, decode_note, encode_note};

    fn state(version: &str, definitions: &str, storage: Option<(&str, &str)>) -> State {
        let storage = storage.map(|(server, ids)| Storage { server: server.into(), ids: ids.into() });
        State { version: version.into(), definitions: definitions.into(), storage }
    }

    #[test]
    fn frozen_notes_are_read_and_written_alike() {
        let of_missing_table = digest([""]);
        let expected = [
            (1, state("9.6.0", &of_missing_table, None)),
            (0, state("9.6.0", &"d".repeat(32), Some(("3e11fa47-71ca-11e1-9e33-c80aa9429562", &"1".repeat(32))))),
        ];
        let texts: Vec<_> = sample_rows(INTENTS).map(|row| row.split_once(',').unwrap().1.trim_matches('\'')).collect();
        assert_eq!(texts.len(), expected.len());
        for (text, (step, before)) in texts.into_iter().zip(expected) {
            let note = decode_note(text).unwrap().unwrap();
            assert_eq!(encode_note(&note).unwrap(), text);
            assert_eq!((note.step, note.before), (step, Some(before)));
        }
    }

    #[test]
    fn step_that_would_undo_itself_is_repeated_only_on_proof() {
        let before = state("9", "d", Some(("a", "1")));
        let outcome = |now| before.outcome(&now, Repeat::Undoes);
        assert_eq!(outcome(state("9", "d", Some(("a", "1")))), Outcome::NotApplied);
        assert_eq!(outcome(state("9", "d", Some(("a", "2")))), Outcome::Applied);
        assert_eq!(outcome(state("9", "e", None)), Outcome::Applied);
        for now in [state("9", "d", Some(("b", "1"))), state("9", "d", None), state("10", "e", None)] {
            assert!(matches!(outcome(now), Outcome::Unknown(_)));
        }
        assert_eq!(before.outcome(&state("9", "d", None), Repeat::Harmless), Outcome::NotApplied);
    }

    #[test]
    fn counter_and_renamed_parent_do_not_pass_for_a_change() {
        let table = |parent: &str, counter: &str| {
            stable_part(&format!(
                "CREATE TABLE `t` (\n  `a` int,\n  CONSTRAINT `f` FOREIGN KEY (`a`) REFERENCES `{parent}` (`a`)\n\
                 ) ENGINE=InnoDB{counter} DEFAULT CHARSET=utf8mb4"
            ))
        };
        assert_eq!(table("p", ""), table("q", " AUTO_INCREMENT=7"));
        assert_ne!(table("p", ""), table("p", " COMMENT='x'"));
    }
}
