//! Takes the SQL mode out of quotations and types, since no message format tells its reader the mode.

use std::borrow::Cow;

use tiderace_common::sql::{SqlMode, TokenKind, quote_identifier, tokenize};

const RESPELLED: u64 = SqlMode::ANSI_QUOTES.0 | SqlMode::NO_BACKSLASH_ESCAPES.0 | SqlMode::REAL_AS_FLOAT.0;

/// `text` with the same names, strings and types under the default mode, and the modes that still apply to it.
pub(crate) fn for_default_mode(text: &str, mode: SqlMode) -> (Cow<'_, str>, SqlMode) {
    let remaining = SqlMode(mode.0 & !RESPELLED);
    if remaining == mode {
        return (text.into(), mode);
    }
    let mut respelled = String::with_capacity(text.len());
    for token in tokenize(text, mode) {
        match (token.kind, token.identifier()) {
            (TokenKind::QuotedIdentifier, Some(name)) => {
                // Or two names that touch would become one.
                if respelled.ends_with('`') {
                    respelled.push(' ');
                }
                respelled += &quote_identifier(&name);
            }
            (TokenKind::String, _) if mode.contains(SqlMode::NO_BACKSLASH_ESCAPES) => {
                respelled += &token.text.replace('\\', r"\\");
            }
            // The word is reserved, so it is a name only next to a dot or in a variable.
            _ if mode.contains(SqlMode::REAL_AS_FLOAT)
                && token.is_keyword("REAL")
                && !respelled.ends_with(['.', '@'])
                && !text.get(token.range().end..).is_some_and(|rest| rest.starts_with('.')) =>
            {
                respelled += "FLOAT";
            }
            _ => respelled += token.text,
        }
    }
    (respelled.into(), remaining)
}
