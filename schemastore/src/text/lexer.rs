//! The tokens that a parser would see, each with the special comment that it stands in.

use tiderace_common::sql::{self, SqlMode, Token, TokenKind};

/// A `/*! */` or `/*T! */` comment, whose content TiDB executes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CodeComment<'a> {
    /// With its version or features, as in `/*T![ttl]`.
    pub(super) opener: Token<'a>,
    pub(super) end: usize,
}

pub(super) fn significant_tokens(source: &str, mode: SqlMode) -> Vec<(Token<'_>, Option<CodeComment<'_>>)> {
    let mut tokens = Vec::new();
    let mut open = None;
    for token in sql::tokenize(source, mode) {
        match token.kind {
            TokenKind::SpecialOpen => open = Some((token, tokens.len())),
            TokenKind::SpecialClose => {
                let Some((opener, first)) = open.take() else { continue };
                for (_, within) in tokens.iter_mut().skip(first) {
                    *within = Some(CodeComment { opener, end: token.range().end });
                }
            }
            _ if token.is_trivia() => {}
            _ => tokens.push((token, None)),
        }
    }
    tokens
}
