//! The errors and the DDL that this node has seen lately. They are kept only in its memory.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tiderace_common::{ChangefeedId, DdlEvent};
use tiderace_maintainer::unstable::ChangefeedInfo;

use super::api::scrub;

/// Of each kind: those of one changefeed, which is also the most in a reply, and those of all.
const MOST_OF_ONE: usize = 20;
const MOST_IN_ALL: usize = 1000;
const MOST_TEXT_BYTES: usize = 2000;

/// Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Journal(Arc<Mutex<[VecDeque<Event>; 2]>>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(super) struct Event {
    /// In Unix milliseconds. That of a DDL is its commit's.
    time_ms: u64,
    changefeed: String,
    /// That of a DDL.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    schema: String,
    text: String,
}

/// The newest come first.
#[derive(Debug, Default, Deserialize, Serialize)]
pub(super) struct Events {
    errors: Vec<Event>,
    ddls: Vec<Event>,
}

impl Journal {
    pub(super) fn note_errors(&self, id: &ChangefeedId, info: &ChangefeedInfo) {
        for error in info.warning.iter().chain(&info.error) {
            let time = error.time.parse().map_or(0, |time: jiff::Timestamp| time.as_millisecond());
            let event = Event::new(time.try_into().unwrap_or(0), id, "", &scrub(&error.message, &info.sink_uri));
            let [errors, _] = &mut *self.0.lock();
            keep(errors, event);
        }
    }

    pub(super) fn note_ddl(&self, id: &ChangefeedId, ddl: &DdlEvent) {
        for statement in ddl.statements.iter().take(MOST_OF_ONE) {
            let event = Event::new(ddl.commit_ts.physical_ms(), id, &statement.name.schema, &statement.query);
            let [_, ddls] = &mut *self.0.lock();
            keep(ddls, event);
        }
    }

    pub(super) fn recent(&self, changefeed: Option<&str>) -> Events {
        let is_wanted = |event: &&Event| changefeed.is_none_or(|id| id == event.changefeed);
        let kinds = self.0.lock();
        let [errors, ddls] = kinds.each_ref().map(|kept| newest(kept.iter().filter(is_wanted)));
        Events { errors, ddls }
    }
}

impl Event {
    fn new(time_ms: u64, changefeed: &ChangefeedId, schema: &str, text: &str) -> Self {
        let end = text.floor_char_boundary(MOST_TEXT_BYTES);
        let text = format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" });
        Self { time_ms, changefeed: changefeed.to_string(), schema: schema.to_owned(), text }
    }
}

impl Events {
    /// Adds what another node has seen.
    pub(super) fn merge(self, other: Self) -> Self {
        let errors = newest(self.errors.iter().chain(&other.errors));
        Self { errors, ddls: newest(self.ddls.iter().chain(&other.ddls)) }
    }

    /// Differs when the events do.
    pub(super) fn digest(&self) -> u32 {
        crc32fast::hash(&serde_json::to_vec(self).unwrap_or_default())
    }
}

/// One changefeed with many events cannot push out those of the others.
fn keep(kept: &mut VecDeque<Event>, event: Event) {
    if kept.contains(&event) {
        return;
    }
    let own: Vec<_> = (0..kept.len()).filter(|at| kept[*at].changefeed == event.changefeed).collect();
    if own.len() >= MOST_OF_ONE {
        kept.remove(own[0]);
    } else if kept.len() >= MOST_IN_ALL {
        kept.pop_front();
    }
    kept.push_back(event);
}

fn newest<'a>(events: impl Iterator<Item = &'a Event>) -> Vec<Event> {
    let mut events: Vec<_> = events.collect();
    events.sort_unstable();
    events.dedup();
    events.into_iter().rev().take(MOST_OF_ONE).cloned().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tiderace_common::job::ActionType;
    use tiderace_common::schema::TableName;
    use tiderace_common::{DdlStatement, Scope, Ts};

    use super::*;

    fn note(journal: &Journal, id: &str, time_ms: u64, query: &str) {
        let mut ddl = DdlEvent::new(Ts::from_parts(time_ms, 0), ActionType::default(), Scope::All);
        ddl.statements.push(DdlStatement::new(TableName::new("shop", "t"), query));
        journal.note_ddl(&id.parse().unwrap(), &ddl);
    }

    fn times(events: &Events) -> Vec<u64> {
        events.ddls.iter().map(|event| event.time_ms).collect()
    }

    #[test]
    fn it_is_bounded_and_a_busy_changefeed_leaves_room_for_a_quiet_one() {
        let journal = Journal::default();
        note(&journal, "quiet", 1, &"é".repeat(5000));
        (2..=2000).for_each(|time| note(&journal, "busy", time, "DROP TABLE t"));
        assert_eq!(times(&journal.recent(None)), (1981..=2000).rev().collect::<Vec<_>>());
        assert_eq!(journal.recent(Some("quiet")).ddls[0].text, "é".repeat(1000) + "…");
        (0..2000).for_each(|nth| note(&journal, &format!("feed-{nth}"), 1, "DROP TABLE t"));
        assert_eq!(journal.0.lock()[1].len(), MOST_IN_ALL);
    }

    #[test]
    fn what_is_seen_again_or_on_two_nodes_is_listed_once() {
        let [one, other] = [Journal::default(), Journal::default()];
        [3, 1, 1].into_iter().for_each(|time| note(&one, "a", time, "DROP TABLE t"));
        [2, 3].into_iter().for_each(|time| note(&other, "a", time, "DROP TABLE t"));
        assert_ne!(one.recent(None).digest(), other.recent(None).digest());
        assert_eq!(times(&one.recent(None).merge(other.recent(None))), [3, 2, 1]);
    }

    #[test]
    fn error_keeps_no_secret() {
        let (journal, uri) = (Journal::default(), "mysql://me:hunter2@db/");
        let error = json!({"time": "1970-01-01T00:00:07Z", "message": format!("cannot open {uri}")});
        let info = serde_json::from_value(json!({"sink-uri": uri, "error": error, "warning": error})).unwrap();
        journal.note_errors(&"a".parse().unwrap(), &info);
        let expected = json!([{"time_ms": 7000, "changefeed": "a", "text": "cannot open mysql://me:xxxxx@db/"}]);
        assert_eq!(json!(journal.recent(None).errors), expected);
    }
}
