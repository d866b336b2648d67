//! The records of the positions topic. `docs/exactly-once.md` lists them.

use bytes::Bytes;
use tiderace_common::{Error, ErrorKind, KeyRange, Result, TableId, Ts};
use uuid::Uuid;

use super::marks::{Kind, Place, Subject};
use crate::kafka::client::Entry;

const VERSION: u32 = 1;
const KINDS: [(Kind, &str); 4] =
    [(Kind::Changes, "changes"), (Kind::Snapshot, "snapshot"), (Kind::Ddl, "ddl"), (Kind::Announced, "announced")];

/// `None` removes what the topic has about its writer or subject.
#[derive(Debug, PartialEq)]
pub(super) enum Note {
    /// A sink that may have a transaction open or begin one, with the epoch of its term.
    Writer(Uuid, Option<u64>),
    Position(Subject, Option<Place>),
    /// Says nothing. A reading starts with one, to learn where the topic ends.
    Reading,
}

impl Note {
    pub(super) fn encode(&self) -> Entry {
        let (key, value) = match self {
            Self::Writer(writer, epoch) => (format!("writer/{}", writer.simple()), epoch.map(|it| it.to_string())),
            Self::Position(Subject { table, kind, ts, range }, place) => {
                let (start, end) = (hex::encode(&range.start), hex::encode(&range.end));
                let show = |Place { commit_ts, start_ts, part, key }: &Place| {
                    format!("{commit_ts}/{start_ts}/{part}/{}", hex::encode(key))
                };
                (format!("{}/{table}/{ts}/{start}/{end}", KINDS[*kind as usize].1), place.as_ref().map(show))
            }
            Self::Reading => ("reading".to_owned(), Some("-".to_owned())),
        };
        (format!("{VERSION}/{key}").into(), value.unwrap_or_default().into())
    }

    /// Passing over a record could repeat rows, so whatever is not understood is an error.
    pub(super) fn decode((key, value): &Entry) -> Result<Self> {
        let (key, value) = (String::from_utf8_lossy(key), String::from_utf8_lossy(value));
        let (version, rest) = key.split_once('/').unwrap_or_default();
        let note = match version.parse::<u32>() {
            Ok(VERSION) => parse(rest, &value),
            Ok(newer) if newer > VERSION => {
                let cause = format_args!("it has format {newer}, from a newer release; this one reads {VERSION}");
                return Err(Error::new(ErrorKind::Unsupported, cause));
            }
            _ => None,
        };
        note.ok_or_else(|| Error::invalid("it holds a record that is not a position"))
    }
}

fn parse(key: &str, value: &str) -> Option<Note> {
    let bytes = |text| hex::decode(text).ok().map(Bytes::from);
    let ts = |text: &str| text.parse().ok().map(Ts);
    Some(match key.splitn(6, '/').collect::<Vec<_>>()[..] {
        ["reading"] => Note::Reading,
        ["writer", writer] if value.is_empty() => Note::Writer(writer.parse().ok()?, None),
        ["writer", writer] => Note::Writer(writer.parse().ok()?, Some(value.parse().ok()?)),
        [kind, table, at, start, end] => {
            let (kind, _) = KINDS.into_iter().find(|(_, name)| *name == kind)?;
            let range = KeyRange::new(bytes(start)?, bytes(end)?);
            let place = match value.splitn(5, '/').collect::<Vec<_>>()[..] {
                [""] => None,
                [commit, start, part, key] => {
                    let (commit_ts, start_ts) = (ts(commit)?, ts(start)?);
                    Some(Place { commit_ts, start_ts, part: part.parse().ok()?, key: bytes(key)? })
                }
                _ => return None,
            };
            Note::Position(Subject { table: TableId(table.parse().ok()?), kind, ts: ts(at)?, range }, place)
        }
        _ => return None,
    })
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::kafka::once) fn frozen_sample() -> Vec<Entry> {
        let lines = include_str!("../../../samples/kafka-positions-v1.txt").lines().filter(|it| !it.starts_with('#'));
        lines.map(|line| line.split_once('=').unwrap()).map(|(key, value)| (key.into(), value.into())).collect()
    }

    #[test]
    fn frozen_records_are_read_and_written_alike() {
        let subject = |table, kind, ts, range| Subject { table: TableId(table), kind, ts: Ts(ts), range };
        let place = |commit, start, key: &'static str| {
            Some(Place { commit_ts: Ts(commit), start_ts: Ts(start), part: 2, key: key.into() })
        };
        let copied = subject(2, Kind::Snapshot, 5, KeyRange::new("a", "bc"));
        let notes = [
            Note::Writer(Uuid::from_u128(30), Some(2)),
            Note::Writer(Uuid::from_u128(31), Some(3)),
            Note::Writer(Uuid::from_u128(30), None),
            Note::Reading,
            Note::Position(subject(2, Kind::Announced, 5, KeyRange::default()), Some(Place::default())),
            Note::Position(copied.clone(), place(5, 5, "b")),
            Note::Position(copied, None),
            Note::Position(subject(1, Kind::Changes, 0, KeyRange::default()), place(8, 7, "key")),
            Note::Position(Subject::ddl(Ts(9)), Some(Place::default())),
        ];
        assert_eq!(frozen_sample().iter().map(|entry| Note::decode(entry).unwrap()).collect::<Vec<_>>(), notes);
        assert_eq!(frozen_sample(), notes.each_ref().map(Note::encode));
    }

    #[test]
    fn newer_or_foreign_record_is_refused() {
        let refusal = |key: &str, value: &str| Note::decode(&(key.into(), value.into())).unwrap_err();
        assert!(refusal("2/reading", "").to_string().contains("newer release"));
        for (key, value) in [
            ("", "{}"),
            ("1/", ""),
            ("1/writer/x", "1"),
            ("1/ddl/0/7//", "1/2"),
            ("1/ddl/0/7/6/", ""),
            ("0/reading", ""),
        ] {
            assert_eq!(refusal(key, value).kind(), ErrorKind::Invalid, "{key}");
        }
    }
}
