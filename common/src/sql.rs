//! A lossless lexer for MySQL and TiDB statements, so that a statement can be changed in one place and kept as
//! typed everywhere else.

use std::borrow::Cow;
use std::ops::Range;

/// TiDB's `sql_mode` bits. Two of them change how text is cut into tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
pub struct SqlMode(pub u64);

impl SqlMode {
    /// The type REAL is FLOAT, not DOUBLE.
    pub const REAL_AS_FLOAT: Self = Self(1);
    /// Double quotes enclose identifiers, not strings.
    pub const ANSI_QUOTES: Self = Self(1 << 2);
    /// A backslash in a string is an ordinary character.
    pub const NO_BACKSLASH_ESCAPES: Self = Self(1 << 20);

    /// Whether every bit of `other` is set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// What a [`Token`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A run of white space.
    Whitespace,
    /// A comment whose contents no server runs. A line comment includes its line break.
    Comment,
    /// The start of a comment whose contents are SQL: `/*!`, `/*!50100`, `/*T!` or `/*T![feature]`.
    SpecialOpen,
    /// The `*/` that ends such a comment.
    SpecialClose,
    /// A keyword or a bare identifier. The `x` of `x'00'` and the `_utf8` of `_utf8'a'` are words too.
    Word,
    /// An identifier in back-quotes, or in double quotes under [`SqlMode::ANSI_QUOTES`].
    QuotedIdentifier,
    /// A string literal.
    String,
    /// A number without its sign.
    Number,
    /// Any other character. An operator such as `<=` is several symbols.
    Symbol,
    /// A quotation or a comment that runs to the end of the text.
    Unterminated,
}

/// A piece of a statement. The tokens of a text, joined, are that text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    /// What it is.
    pub kind: TokenKind,
    /// Its text, with any quotes.
    pub text: &'a str,
    /// The byte offset at which it starts.
    pub start: usize,
}

impl<'a> Token<'a> {
    /// The bytes of the statement that it covers.
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    /// Whether a parser passes over it: white space, a comment, or either end of a special comment.
    pub fn is_trivia(&self) -> bool {
        use TokenKind::{Comment, SpecialClose, SpecialOpen, Whitespace};
        matches!(self.kind, Whitespace | Comment | SpecialOpen | SpecialClose)
    }

    /// Whether it is the bare word `keyword`, in any case.
    pub fn is_keyword(&self, keyword: &str) -> bool {
        self.kind == TokenKind::Word && self.text.eq_ignore_ascii_case(keyword)
    }

    /// Whether it is the character `symbol`.
    pub fn is_symbol(&self, symbol: char) -> bool {
        self.kind == TokenKind::Symbol && self.text.starts_with(symbol)
    }

    /// Whether it opens a comment that TiDB runs and MySQL ignores.
    pub fn opens_tidb_comment(&self) -> bool {
        self.kind == TokenKind::SpecialOpen && self.text.starts_with("/*T!")
    }

    /// The comma-separated features that a `/*T![...]` asks for.
    pub fn features(&self) -> Option<&'a str> {
        let features = self.text.strip_prefix("/*T![")?.strip_suffix(']');
        features.filter(|_| self.kind == TokenKind::SpecialOpen)
    }

    /// The name that a word or a quoted identifier stands for.
    pub fn identifier(&self) -> Option<Cow<'a, str>> {
        match self.kind {
            TokenKind::Word => Some(self.text.into()),
            TokenKind::QuotedIdentifier => unquote(self.text, false),
            _ => None,
        }
    }

    /// The value of a string literal.
    pub fn string(&self, mode: SqlMode) -> Option<Cow<'a, str>> {
        let escapes = !mode.contains(SqlMode::NO_BACKSLASH_ESCAPES);
        (self.kind == TokenKind::String).then(|| unquote(self.text, escapes))?
    }
}

fn unquote(quoted: &str, escapes: bool) -> Option<Cow<'_, str>> {
    let quote = quoted.chars().next()?;
    let inner = quoted.strip_prefix(quote)?.strip_suffix(quote)?;
    if !inner.contains([quote, '\\']) {
        return Some(inner.into());
    }
    let mut value = String::with_capacity(inner.len());
    let mut letters = inner.chars();
    while let Some(letter) = letters.next() {
        let letter = match letter {
            '\\' if escapes => match letters.next()? {
                '0' => '\0',
                'b' => '\x08',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'Z' => '\x1a',
                // These keep their backslash, for LIKE.
                wildcard @ ('%' | '_') => {
                    value.push('\\');
                    wildcard
                }
                other => other,
            },
            _ if letter == quote => letters.next()?,
            _ => letter,
        };
        value.push(letter);
    }
    Some(value.into())
}

/// `name` in back-quotes, which is an identifier under every SQL mode.
pub fn quote_identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Cuts `text` into tokens. It cannot fail: see [`TokenKind::Unterminated`].
pub fn tokenize(text: &str, mode: SqlMode) -> Lexer<'_> {
    Lexer { text, at: 0, mode, in_special: false, previous: Previous::Other }
}

/// The iterator that [`tokenize`] returns.
#[derive(Clone, Debug)]
pub struct Lexer<'a> {
    text: &'a str,
    at: usize,
    mode: SqlMode,
    in_special: bool,
    previous: Previous,
}

/// In `db.1e3` the dot starts no number, and what follows it is a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Previous {
    Name,
    Qualifier,
    Other,
}

fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// Where the run of bytes that pass `test` ends, when it starts at `from`.
fn run_end(text: &[u8], from: usize, test: impl Fn(&u8) -> bool) -> usize {
    from + text.iter().skip(from).take_while(|byte| test(byte)).count()
}

fn quoted(text: &[u8], kind: TokenKind, escapes: bool) -> (TokenKind, usize) {
    let quote = text.first();
    let mut at = 1;
    while let Some(byte) = text.get(at) {
        let is_quote = Some(byte) == quote;
        if is_quote && text.get(at + 1) != quote {
            return (kind, at + 1);
        }
        at += if is_quote || (escapes && *byte == b'\\') { 2 } else { 1 };
    }
    (TokenKind::Unterminated, text.len())
}

/// A word may start with digits, so this reads a number and then sees whether a word goes on.
fn number_or_word(text: &[u8]) -> (TokenKind, usize) {
    let word = run_end(text, 0, is_word_byte);
    let whole = match text {
        [b'0', b'x', digit, ..] if digit.is_ascii_hexdigit() => run_end(text, 2, u8::is_ascii_hexdigit),
        [b'0', b'b', b'0' | b'1', ..] => run_end(text, 2, |digit| matches!(digit, b'0' | b'1')),
        _ => {
            let mut end = run_end(text, 0, u8::is_ascii_digit);
            if text.get(end) == Some(&b'.') {
                end = run_end(text, end + 1, u8::is_ascii_digit);
            }
            match text.get(end..) {
                Some([b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..]) => {
                    return (TokenKind::Number, run_end(text, end + 2, u8::is_ascii_digit));
                }
                _ => end,
            }
        }
    };
    if word > whole { (TokenKind::Word, word) } else { (TokenKind::Number, whole) }
}

fn block_comment(text: &[u8]) -> (TokenKind, usize) {
    match text {
        [_, _, b'!', ..] => {
            // A version has five digits, or six if a space follows.
            let end = run_end(text, 3, u8::is_ascii_digit);
            let length = match end - 3 {
                0..=4 => 3,
                6 if text.get(end).is_some_and(is_space) => end,
                _ => 8,
            };
            (TokenKind::SpecialOpen, length)
        }
        [_, _, b'T', b'!', rest @ ..] => {
            let end = run_end(text, 5, |byte| is_word_byte(byte) || *byte == b',');
            let has_features = rest.starts_with(b"[") && text.get(end) == Some(&b']');
            (TokenKind::SpecialOpen, if has_features { end + 1 } else { 4 })
        }
        _ => match text.windows(2).skip(2).position(|pair| pair == b"*/") {
            Some(inside) => (TokenKind::Comment, inside + 4),
            None => (TokenKind::Unterminated, text.len()),
        },
    }
}

impl Lexer<'_> {
    /// The kind and the length of the token at the start of `text`.
    fn first_token(&self, text: &[u8]) -> Option<(TokenKind, usize)> {
        let escapes = !self.mode.contains(SqlMode::NO_BACKSLASH_ESCAPES);
        let line = || (run_end(text, 0, |byte| *byte != b'\n') + 1).min(text.len());
        Some(match text {
            [] => return None,
            [first, ..] if is_space(first) => (TokenKind::Whitespace, run_end(text, 0, is_space)),
            [b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ', ..] => (TokenKind::Comment, line()),
            [b'/', b'*', ..] => block_comment(text),
            [b'*', b'/', ..] if self.in_special => (TokenKind::SpecialClose, 2),
            [b'`', ..] => quoted(text, TokenKind::QuotedIdentifier, false),
            [b'"', ..] if self.mode.contains(SqlMode::ANSI_QUOTES) => quoted(text, TokenKind::QuotedIdentifier, false),
            [b'"' | b'\'', ..] => quoted(text, TokenKind::String, escapes),
            [b'0'..=b'9', ..] if self.previous != Previous::Qualifier => number_or_word(text),
            [b'.', b'0'..=b'9', ..] if self.previous != Previous::Name => number_or_word(text),
            [first, ..] if is_word_byte(first) => (TokenKind::Word, run_end(text, 0, is_word_byte)),
            _ => (TokenKind::Symbol, 1),
        })
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let rest = self.text.get(self.at..)?;
        let (kind, length) = self.first_token(rest.as_bytes())?;
        // Tokens end at ASCII bytes or at the end of the text, never inside a character.
        let token = Token { kind, text: rest.get(..length)?, start: self.at };
        self.at += length;
        match kind {
            TokenKind::SpecialOpen => self.in_special = true,
            TokenKind::SpecialClose => self.in_special = false,
            _ => {}
        }
        self.previous = match kind {
            TokenKind::Word | TokenKind::QuotedIdentifier => Previous::Name,
            _ if token.is_symbol('.') && self.previous == Previous::Name => Previous::Qualifier,
            _ => Previous::Other,
        };
        Some(token)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::TokenKind::*;
    use super::{SqlMode, TokenKind, quote_identifier, tokenize};

    fn lex(text: &str, mode: SqlMode) -> Vec<(TokenKind, &str)> {
        let tokens = tokenize(text, mode).filter(|token| token.kind != Whitespace);
        tokens.map(|token| (token.kind, token.text)).collect()
    }

    #[test]
    fn special_comments_hold_tokens_and_plain_ones_do_not() {
        let text = "/*!50100 a '*/'*/ /*T![ttl,x] b */ /*/ ' */ 2*/3 --x -- y\n# z";
        let expected = [
            (SpecialOpen, "/*!50100"),
            (Word, "a"),
            (String, "'*/'"),
            (SpecialClose, "*/"),
            (SpecialOpen, "/*T![ttl,x]"),
            (Word, "b"),
            (SpecialClose, "*/"),
            (Comment, "/*/ ' */"),
            (Number, "2"),
            (Symbol, "*"),
            (Symbol, "/"),
            (Number, "3"),
            (Symbol, "-"),
            (Symbol, "-"),
            (Word, "x"),
            (Comment, "-- y\n"),
            (Comment, "# z"),
        ];
        assert_eq!(lex(text, SqlMode::default()), expected);
        let open = tokenize("/*T![ttl,x] */", SqlMode::default()).next().unwrap();
        assert_eq!((open.opens_tidb_comment(), open.features()), (true, Some("ttl,x")));
    }

    #[test]
    fn modes_change_where_a_quotation_ends() {
        let text = r#""a\" b""#;
        assert_eq!(lex(text, SqlMode::default()), [(String, text)]);
        let rest = [(Word, "b"), (Unterminated, "\"")];
        assert_eq!(lex(text, SqlMode::ANSI_QUOTES), [(QuotedIdentifier, r#""a\""#), rest[0], rest[1]]);
        assert_eq!(lex(text, SqlMode::NO_BACKSLASH_ESCAPES), [(String, r#""a\""#), rest[0], rest[1]]);
    }

    #[test]
    fn names_may_start_with_digits() {
        for number in ["1", "1.5", "1.", ".5", "1e5", "1.5E-3", "0x1F", "0b10"] {
            assert_eq!(lex(number, SqlMode::default()), [(Number, number)]);
        }
        for word in ["1a", "1e", "0x1G", "0b2", "$é_1"] {
            assert_eq!(lex(word, SqlMode::default()), [(Word, word)]);
        }
        assert_eq!(lex("d.1e3", SqlMode::default()), [(Word, "d"), (Symbol, "."), (Word, "1e3")]);
    }

    #[test]
    fn string_escapes_are_mysqls() {
        let value = |mode| tokenize(r"'a''\n\%\q\0'", mode).next().unwrap().string(mode).unwrap();
        assert_eq!(value(SqlMode::default()), "a'\n\\%q\0");
        assert_eq!(value(SqlMode::NO_BACKSLASH_ESCAPES), r"a'\n\%\q\0");
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(1000))]

        #[test]
        fn tokens_cover_any_text(text in r#"([-/*!T\[\]'"`\\#. \nex01aé]|/\*|\*/){0,24}"#, mode: u64) {
            let mut end = 0;
            for token in tokenize(&text, SqlMode(mode)) {
                prop_assert_eq!((token.start, &text[token.range()]), (end, token.text));
                prop_assert_eq!(token.string(SqlMode(mode)).is_some(), token.kind == String);
                end = token.range().end;
            }
            prop_assert_eq!(end, text.len());
        }

        #[test]
        fn quoted_name_is_one_token_that_reads_back(name in r#"[`\\"'a é;]{0,8}"#, mode: u64) {
            let quoted = quote_identifier(&name);
            let names: Vec<_> = tokenize(&quoted, SqlMode(mode)).map(|token| token.identifier()).collect();
            prop_assert_eq!(names, [Some(name.as_str().into())]);
        }
    }
}
