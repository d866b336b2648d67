//! A statement in the spelling that `ignore-sql` patterns written for TiCDC expect.

use tiderace_common::sql::quote_identifier;

use super::statement::Statement;

/// What `ADD`, `DROP` and `ALTER` can act on other than a column.
const NOT_COLUMNS: [&str; 13] = [
    "CONSTRAINT",
    "PRIMARY",
    "UNIQUE",
    "KEY",
    "INDEX",
    "FULLTEXT",
    "SPATIAL",
    "FOREIGN",
    "CHECK",
    "PARTITION",
    "FIRST",
    "LAST",
    "STATISTICS",
];

impl Statement<'_> {
    /// The text with no comments, single spaces, the optional `TABLE` and `COLUMN` written out, `DATABASE` for `SCHEMA`
    /// and `INDEX` for `KEY`, and the names of the table and of its altered columns quoted.
    pub(crate) fn spelled_out(&self) -> String {
        let mut words: Vec<_> = (0..self.len()).filter_map(|at| Some(self.token(at)?.text.to_owned())).collect();
        let quoted = |at| self.name(at).map(|name| quote_identifier(&name));
        let mut set = |at: usize, text: Option<String>| {
            if let (Some(word), Some(text)) = (words.get_mut(at), text) {
                *word = text;
            }
        };
        self.target().into_iter().flat_map(|target| target.tokens).for_each(|at| set(at, quoted(at)));
        if self.is(0, "TRUNCATE") && !self.is(1, "TABLE") {
            set(0, Some("TRUNCATE TABLE".to_owned()));
        } else if self.is_any(1, &["DATABASE", "SCHEMA"]) {
            set(1, Some("DATABASE".to_owned()));
            let name = self.skip(2, &["IF NOT EXISTS", "IF EXISTS"]);
            set(name, quoted(name).filter(|_| !self.is(0, "ALTER")));
        }
        for verb in self.outline().list.iter().map(|item| item.start) {
            if !self.is_any(verb, &["ADD", "DROP", "MODIFY", "CHANGE", "ALTER"]) {
                continue;
            }
            if self.is(verb + 1, "KEY") {
                set(verb + 1, Some("INDEX".to_owned()));
            } else if !self.is_any(verb + 1, &NOT_COLUMNS) && !self.is(verb + 2, "INDEX") {
                let column = self.skip(verb + 1, &["COLUMN", "IF NOT EXISTS", "IF EXISTS"]);
                set(column, quoted(column));
                let verb_text = self.name(verb).filter(|_| !self.is(verb + 1, "COLUMN"));
                set(verb, verb_text.map(|verb| format!("{verb} COLUMN")));
            }
        }

        let (mut text, mut previous_end) = (String::new(), None);
        for (word, token) in words.iter().zip((0..self.len()).filter_map(|at| self.token(at))) {
            if previous_end.is_some_and(|end| end < token.start) {
                text.push(' ');
            }
            text += word;
            previous_end = Some(token.range().end);
        }
        text
    }
}
