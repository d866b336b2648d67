//! Splits a file into the statements that `mysql --comments --binary-mode` would send.

use anyhow::{Result, bail, ensure};

/// The session settings that decide where a string ends.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Dialect {
    /// The second byte of a character can look like a backslash or a backtick.
    double_byte: bool,
    no_backslash_escapes: bool,
    ansi_quotes: bool,
}

impl Dialect {
    pub(super) fn new(character_set: &str, sql_mode: &str) -> Self {
        Self {
            double_byte: ["gbk", "gb18030", "big5"].contains(&character_set),
            no_backslash_escapes: sql_mode.contains("NO_BACKSLASH_ESCAPES"),
            ansi_quotes: sql_mode.contains("ANSI_QUOTES"),
        }
    }

    fn char_len(self, first: u8) -> usize {
        if self.double_byte && first > 0x80 { 2 } else { 1 }
    }

    fn escapes_within(self, quote: u8) -> bool {
        !self.no_backslash_escapes && (quote == b'\'' || quote == b'"' && !self.ansi_quotes)
    }
}

#[derive(Debug)]
pub(super) struct Statement {
    /// As typed, with its comments and without its delimiter.
    pub(super) text: Vec<u8>,
    /// The line of its first word.
    pub(super) line: usize,
    /// Its unquoted words in upper case, those in `/*! */` included.
    words: Vec<String>,
}

impl Statement {
    /// Whether it drops or truncates something. Every such statement commits first.
    pub(super) fn destroys(&self) -> bool {
        let destructive = |word: &String| word == "DROP" || word == "TRUNCATE";
        match self.words.as_slice() {
            [first, rest @ ..] if first == "ALTER" => rest.iter().any(destructive),
            // These two leave a transaction open, and are not replicated.
            [first, second, ..] if first == "DROP" => second != "TEMPORARY" && second != "PREPARE",
            words => words.first().is_some_and(destructive),
        }
    }

    pub(super) fn is_ddl(&self) -> bool {
        self.words.first().is_some_and(|word| ["CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE"].contains(&&**word))
    }

    pub(super) fn mentions_time(&self) -> bool {
        self.words.iter().any(|word| word == "NOW" || word.contains("TIME") || word.contains("DATE"))
    }

    pub(super) fn is_about_a_database(&self) -> bool {
        self.words.get(1).is_some_and(|word| word == "DATABASE" || word == "SCHEMA")
    }

    pub(super) fn may_change_dialect(&self) -> bool {
        self.words.first().is_some_and(|word| word == "SET")
    }
}

pub(super) struct Script<'a> {
    text: &'a [u8],
    at: usize,
    line: usize,
    delimiter: &'a [u8],
}

impl<'a> Script<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        Self { text, at: 0, line: 1, delimiter: b";" }
    }

    /// The next statement. `dialect` is the session's once the previous statement has run.
    pub(super) fn next(&mut self, dialect: Dialect) -> Result<Option<Statement>> {
        while self.skip_to_statement()? {
            let statement = self.statement(dialect)?;
            if !statement.words.is_empty() {
                return Ok(Some(statement));
            }
        }
        Ok(None)
    }

    /// Passes blanks, whole-line comments and DELIMITER commands. Returns false at the end.
    fn skip_to_statement(&mut self) -> Result<bool> {
        loop {
            self.take_while(|byte| byte.is_ascii_whitespace());
            // Between statements the client wants no space after the dashes.
            if self.at_line_comment() || self.rest().starts_with(b"--") {
                self.take_line();
            } else if self.rest().get(..10).is_some_and(|word| word.trim_ascii_end().eq_ignore_ascii_case(b"delimiter"))
            {
                let mut words = self.take_line().split(u8::is_ascii_whitespace);
                let Some(delimiter) = words.by_ref().skip(1).find(|word| !word.is_empty()) else {
                    bail!("line {}: DELIMITER without a delimiter", self.line);
                };
                self.delimiter = delimiter;
            } else {
                return Ok(!self.rest().is_empty());
            }
        }
    }

    fn statement(&mut self, dialect: Dialect) -> Result<Statement> {
        let start = self.at;
        let mut statement = Statement { text: Vec::new(), line: self.line, words: Vec::new() };
        while let Some(&byte) = self.rest().first().filter(|_| !self.at_delimiter()) {
            match self.rest() {
                [b'\'' | b'"' | b'`', ..] => self.skip_quoted(byte, dialect)?,
                [b'/', b'*', b'!', ..] => {
                    self.take(3);
                    self.take_while(|byte| byte.is_ascii_digit());
                }
                [b'/', b'*', ..] => self.skip_block_comment()?,
                _ if self.at_line_comment() => {
                    self.take_line();
                }
                _ if is_word_byte(byte) => {
                    if statement.words.is_empty() {
                        statement.line = self.line;
                    }
                    statement.words.push(self.word(dialect));
                }
                _ => {
                    self.take(1);
                }
            }
        }
        statement.text = self.text[start..self.at].to_vec();
        self.take(self.delimiter.len());
        // The client sends a comment that follows the delimiter as part of the statement.
        let gap = self.take_while(|byte| byte == b' ' || byte == b'\t');
        if self.at_line_comment() {
            statement.text.extend([gap, self.take_line()].concat());
        }
        Ok(statement)
    }

    fn word(&mut self, dialect: Dialect) -> String {
        let start = self.at;
        while let Some(&byte) = self.rest().first() {
            if !is_word_byte(byte) || self.at_delimiter() {
                break;
            }
            self.take(dialect.char_len(byte));
        }
        String::from_utf8_lossy(&self.text[start..self.at]).to_ascii_uppercase()
    }

    fn skip_quoted(&mut self, quote: u8, dialect: Dialect) -> Result<()> {
        let line = self.line;
        self.take(1);
        while let Some(&byte) = self.rest().first() {
            let escape = byte == b'\\' && dialect.escapes_within(quote);
            self.take(if escape { 2 } else { dialect.char_len(byte) });
            if byte == quote {
                return Ok(());
            }
        }
        bail!("line {line}: the quote is never closed")
    }

    fn skip_block_comment(&mut self) -> Result<()> {
        let line = self.line;
        self.take(2);
        while !self.rest().starts_with(b"*/") {
            ensure!(!self.take(1).is_empty(), "line {line}: the comment is never closed");
        }
        self.take(2);
        Ok(())
    }

    fn at_delimiter(&self) -> bool {
        self.rest().starts_with(self.delimiter)
    }

    fn at_line_comment(&self) -> bool {
        match self.rest() {
            [b'#', ..] | [b'-', b'-'] => true,
            [b'-', b'-', next, ..] => next.is_ascii_whitespace(),
            _ => false,
        }
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        let taken = self.rest().get(..len).unwrap_or(self.rest());
        self.at += taken.len();
        self.line += taken.iter().filter(|&&byte| byte == b'\n').count();
        taken
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        self.take(self.rest().iter().take_while(|&&byte| wanted(byte)).count())
    }

    fn take_line(&mut self) -> &'a [u8] {
        self.take_while(|byte| byte != b'\n')
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &[u8], dialect: Dialect) -> Vec<Statement> {
        let mut script = Script::new(text);
        std::iter::from_fn(|| script.next(dialect).unwrap()).collect()
    }

    #[track_caller]
    fn check(text: &[u8], dialect: Dialect, expected: &[&[u8]]) {
        let found: Vec<_> = split(text, dialect).into_iter().map(|found| found.text).collect();
        assert_eq!(found, expected);
    }

    #[test]
    fn quotes_and_comments_hide_the_delimiter() {
        check(
            b"-- it's;\na ';', \"\\\";\", `;\\`;; /*T! ; */ b # ;\n1--1; -- tail;\nc\n/* end */",
            Dialect::default(),
            &[b"a ';', \"\\\";\", `;\\`", b"/*T! ; */ b # ;\n1--1 -- tail;", b"c\n/* end */"],
        );
        check(b"/* nothing */; -- at all", Dialect::default(), &[]);
    }

    #[test]
    fn delimiter_changes_until_it_is_changed_back() {
        let text = b"DELIMITER  $$\nbegin a; end$$\ndelimiter ;\nb$$c;";
        check(text, Dialect::default(), &[b"begin a; end", b"b$$c"]);
    }

    #[test]
    fn the_session_decides_what_a_backslash_is() {
        check(b"a '\x95\\';b", Dialect::new("gbk", ""), &[b"a '\x95\\'", b"b"]);
        check(b"a \x95`;b", Dialect::new("gbk", ""), &[b"a \x95`", b"b"]);
        check(b"a '\\';b", Dialect::new("utf8mb4", "NO_BACKSLASH_ESCAPES"), &[b"a '\\'", b"b"]);
        check(b"a \"\\\";b", Dialect::new("utf8mb4", "ANSI_QUOTES"), &[b"a \"\\\"", b"b"]);
    }

    #[test]
    fn unfinished_text_is_an_error_with_its_line() {
        for text in ["\na '\\';", "\na /*/", "\ndelimiter \n"] {
            let error = Script::new(text.as_bytes()).next(Dialect::default()).unwrap_err();
            assert!(error.to_string().starts_with("line 2:"), "{error}");
        }
    }

    #[test]
    fn only_statements_that_drop_or_truncate_destroy() {
        let destroys = |text: &str| split(text.as_bytes(), Dialect::default())[0].destroys();
        assert!(destroys("/* why */ drop table t"));
        assert!(destroys("/*!40000 DROP DATABASE d */"));
        assert!(destroys("TRUNCATE`t`"));
        assert!(destroys("alter table t add a int,\n drop b"));
        assert!(destroys("alter table t truncate partition p"));
        assert!(!destroys("drop temporary table t"));
        assert!(!destroys("drop prepare s"));
        assert!(!destroys("insert into t values (truncate(1.5, 0), 'drop')"));
        assert!(!destroys("alter table `drop` add drop_it int /* drop */"));
    }
}
