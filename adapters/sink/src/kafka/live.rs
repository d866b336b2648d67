//! The topics that get watermarks: those with a table in the changefeed.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tiderace_common::Ts;
use tiderace_common::schema::TableName;

#[derive(Default)]
pub(super) struct LiveTopics {
    /// By upstream name.
    tables: BTreeMap<TableName, Arc<str>>,
    topics: FxHashMap<Arc<str>, Users>,
}

#[derive(Default)]
struct Users {
    tables: usize,
    /// When a table last left. Its consumers need one watermark past that.
    left: Ts,
}

impl LiveTopics {
    pub(super) fn add(&mut self, table: &TableName, topic: &str) {
        if !self.tables.contains_key(table) {
            let topic = self.topics.get_key_value(topic).map_or_else(|| topic.into(), |(known, _)| known.clone());
            self.tables.insert(table.clone(), Arc::clone(&topic));
            self.topics.entry(topic).or_default().tables += 1;
        }
    }

    pub(super) fn remove(&mut self, table: &TableName, ts: Ts) {
        if let Some(users) = self.tables.remove(table).and_then(|topic| self.topics.get_mut(&topic)) {
            *users = Users { tables: users.tables.saturating_sub(1), left: ts.max(users.left) };
        }
    }

    pub(super) fn remove_schema(&mut self, schema: &Arc<str>, ts: Ts) {
        let from_first = self.tables.range(TableName::new(schema.clone(), "")..).map(|(name, _)| name);
        let tables: Vec<_> = from_first.take_while(|name| name.schema == *schema).cloned().collect();
        tables.iter().for_each(|table| self.remove(table, ts));
    }

    pub(super) fn topics(&self) -> Vec<Arc<str>> {
        self.topics.keys().cloned().collect()
    }

    /// Removes and returns the topics for which `watermark`, once sent, is the last.
    pub(super) fn retire(&mut self, watermark: Ts) -> Vec<Arc<str>> {
        let is_over = |_: &Arc<str>, users: &mut Users| users.tables == 0 && users.left <= watermark;
        self.topics.extract_if(is_over).map(|(topic, _)| topic).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn topic_gets_one_watermark_past_the_end_of_its_last_table() {
        let mut live = LiveTopics::default();
        for (schema, table, topic) in [("a", "t", "x"), ("a", "t", "x"), ("a", "u", "y"), ("ab", "t", "y")] {
            live.add(&TableName::new(schema, table), topic);
        }
        live.remove_schema(&"a".into(), Ts(10));
        assert!(live.retire(Ts(9)).is_empty() && live.topics().len() == 2);
        assert_eq!(live.retire(Ts(10)), ["x".into()]);
        live.remove(&TableName::new("ab", "t"), Ts(20));
        live.add(&TableName::new("c", "t"), "y");
        assert!(live.retire(Ts(30)).is_empty());
        assert_eq!(live.topics(), ["y".into()]);
    }
}
