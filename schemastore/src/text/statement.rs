//! One statement as tokens, the edits made to them, and the text that results.

use std::borrow::Cow;
use std::ops::Range;

use tiderace_common::sql::{SqlMode, Token, TokenKind};

use super::lexer::{CodeComment, significant_tokens};

/// What becomes of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Kept,
    /// Goes into a comment that only a TiDB with this feature executes. An empty feature means any TiDB.
    Hidden(&'static str),
    Removed,
}

#[derive(Clone)]
struct Slot<'a> {
    token: Token<'a>,
    within: Option<CodeComment<'a>>,
    fate: Fate,
    text: Cow<'a, str>,
}

/// Tokens are addressed by position. A position past the end matches nothing, and editing it does nothing.
#[derive(Clone, Default)]
pub(crate) struct Statement<'a> {
    source: &'a str,
    start: usize,
    slots: Vec<Slot<'a>>,
}

/// A table's name as it was typed.
pub(crate) struct TypedName {
    pub(crate) schema: Option<String>,
    pub(crate) table: String,
    pub(super) tokens: Range<usize>,
}

impl Slot<'_> {
    fn is_for_tidb_only(&self) -> bool {
        self.within.is_some_and(|comment| comment.opener.opens_tidb_comment())
    }
}

impl<'a> Statement<'a> {
    /// The statements of `source`, without the empty ones.
    pub(crate) fn split(source: &'a str, sql_mode: SqlMode) -> Vec<Self> {
        let mut statements = Vec::new();
        let mut current = Self { source, start: 0, slots: Vec::new() };
        for (token, within) in significant_tokens(source, sql_mode) {
            if token.text == ";" {
                let start = within.map_or(token.range().end, |comment| comment.end);
                statements.push(std::mem::replace(&mut current, Self { source, start, slots: Vec::new() }));
            } else {
                current.slots.push(Slot { token, within, fate: Fate::Kept, text: token.text.into() });
            }
        }
        statements.push(current);
        statements.retain(|statement| !statement.slots.is_empty());
        statements
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn token(&self, at: usize) -> Option<&Token<'a>> {
        self.slots.get(at).map(|slot| &slot.token)
    }

    /// Whether the token is this keyword or symbol. A word next to a dot is a name, however it is spelt.
    pub(super) fn is(&self, at: usize, word: &str) -> bool {
        let is_dot = |at| self.token(at).is_some_and(|token| token.text == ".");
        self.token(at).is_some_and(|token| {
            token.text.eq_ignore_ascii_case(word)
                && (token.kind == TokenKind::Symbol || !at.checked_sub(1).is_some_and(is_dot))
        })
    }

    pub(super) fn is_any(&self, at: usize, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(at, word))
    }

    /// Whether one of `words` comes just before `at`.
    pub(super) fn follows(&self, at: usize, words: &[&str]) -> bool {
        at.checked_sub(1).is_some_and(|before| self.is_any(before, words))
    }

    /// The position after `phrase`, if it stands at `at`.
    pub(super) fn after(&self, at: usize, phrase: &str) -> Option<usize> {
        phrase.split(' ').try_fold(at, |at, word| self.is(at, word).then_some(at + 1))
    }

    /// Steps over each of the optional `phrases` in turn.
    pub(super) fn skip(&self, at: usize, phrases: &[&str]) -> usize {
        phrases.iter().fold(at, |at, phrase| self.after(at, phrase).unwrap_or(at))
    }

    /// The position after the token, or after the whole group if the token opens one.
    pub(super) fn step(&self, at: usize) -> usize {
        let mut depth = 0_usize;
        for at in at..self.len() {
            if self.is(at, "(") {
                depth += 1;
            } else if self.is(at, ")") {
                depth = depth.saturating_sub(1);
            }
            if depth == 0 {
                return at + 1;
            }
        }
        self.len().max(at + 1)
    }

    /// The positions in `range` that are not inside parentheses.
    pub(super) fn outermost(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(range.start), |at| Some(self.step(*at))).take_while(move |at| *at < range.end)
    }

    /// The position of the first `phrase` outside parentheses.
    pub(super) fn find(&self, range: Range<usize>, phrase: &str) -> Option<usize> {
        self.outermost(range).find(|at| self.after(*at, phrase).is_some())
    }

    /// The comma-separated items of `range`.
    pub(super) fn items(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let commas = self.outermost(range.clone()).filter(|at| self.is(*at, ","));
        let mut start = range.start;
        commas.chain([range.end]).map(|end| std::mem::replace(&mut start, end + 1)..end).collect()
    }

    /// The items of the group that opens at `at`.
    pub(super) fn group_items(&self, at: usize) -> Vec<Range<usize>> {
        self.items(at + 1..self.step(at) - 1)
    }

    /// The position of the parenthesis that closes the group in which `at` stands, or the end.
    pub(super) fn group_end(&self, at: usize) -> usize {
        self.outermost(at..self.len()).find(|at| self.is(*at, ")")).unwrap_or(self.len())
    }

    pub(super) fn name(&self, at: usize) -> Option<Cow<'a, str>> {
        self.token(at)?.identifier()
    }

    pub(super) fn table_name(&self, at: usize) -> Option<TypedName> {
        let first = self.name(at)?.into_owned();
        Some(if self.is(at + 1, ".") {
            TypedName { schema: Some(first), table: self.name(at + 2)?.into_owned(), tokens: at..at + 3 }
        } else {
            TypedName { schema: None, table: first, tokens: at..at + 1 }
        })
    }

    pub(super) fn fate(&self, at: usize) -> Fate {
        match self.slots.get(at) {
            Some(slot) if slot.fate == Fate::Kept && slot.is_for_tidb_only() => Fate::Hidden(""),
            Some(slot) => slot.fate,
            None => Fate::Removed,
        }
    }

    pub(super) fn set_fate(&mut self, range: Range<usize>, fate: Fate) {
        let slots = || self.slots.iter().take(range.end).skip(range.start);
        // MySQL would end the comment at a quoted `*/`, and run what follows.
        let fate = if slots().any(|slot| slot.text.contains("*/")) { Fate::Removed } else { fate };
        for slot in self.slots.iter_mut().take(range.end).skip(range.start) {
            if fate == Fate::Removed || !slot.is_for_tidb_only() {
                slot.fate = fate;
            }
        }
    }

    /// Changes the text of a token.
    pub(super) fn edit(&mut self, at: usize, change: impl FnOnce(&str) -> String) {
        if let Some(slot) = self.slots.get_mut(at) {
            slot.text = change(&slot.text).into();
        }
    }

    /// The statement with its edits. Everything else, comments included, is as it was typed.
    pub(crate) fn render(&self) -> String {
        let mut out = String::new();
        let mut copied = self.start;
        let typed = |range: Range<usize>| self.source.get(range).unwrap_or_default();
        let is_blank = |range| typed(range).trim().is_empty();
        let runs = self.slots.chunk_by(|a, b| a.fate == b.fate && a.within == b.within);
        for run in runs {
            let (Some(first), Some(last)) = (run.first(), run.last()) else { continue };
            let within = first.within;
            let (mut start, mut end) = (first.token.start, last.token.range().end);
            if let Some(comment) = within.filter(|_| first.fate == Fate::Removed)
                && is_blank(comment.opener.range().end..start)
                && is_blank(end..comment.end - 2)
            {
                (start, end) = (comment.opener.start, comment.end);
            }
            out += typed(copied..start);
            copied = end;
            match (first.fate, within) {
                (Fate::Kept, _) => self.write_run(run, &mut out),
                // Keeps the neighbours apart, and leaves a line comment its line break.
                (Fate::Removed, _) if !typed(end..self.source.len()).starts_with([' ', ',', ')']) => out += " ",
                (Fate::Removed, _) => out.truncate(out.trim_end_matches(' ').len()),
                (Fate::Hidden(feature), None) => self.write_hidden(run, feature, &mut out),
                // Comments do not nest.
                (Fate::Hidden(feature), Some(comment)) => {
                    out += "*/ ";
                    self.write_hidden(run, feature, &mut out);
                    if is_blank(end..comment.end - 2) {
                        copied = comment.end;
                    } else {
                        out.extend([" ", comment.opener.text, " "]);
                    }
                }
            }
        }
        if let Some(comment) = self.slots.last().and_then(|slot| slot.within)
            && copied < comment.end
        {
            out += " */";
        }
        out.trim().to_owned()
    }

    fn write_run(&self, run: &[Slot<'_>], out: &mut String) {
        let mut previous_end = None;
        for slot in run {
            let gap = previous_end.and_then(|end| self.source.get(end..slot.token.start)).unwrap_or_default();
            *out += if slot.fate == Fate::Kept || gap.trim().is_empty() { gap } else { " " };
            *out += &slot.text;
            previous_end = Some(slot.token.range().end);
        }
    }

    fn write_hidden(&self, run: &[Slot<'_>], feature: &str, out: &mut String) {
        *out += "/*T!";
        if !feature.is_empty() {
            out.extend(["[", feature, "]"]);
        }
        *out += " ";
        self.write_run(run, out);
        *out += " */";
    }
}
