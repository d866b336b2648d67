//! The statements that a DDL event becomes on one downstream.

use std::ops::Range;

use jiff::tz::TimeZone;
use tiderace_common::job::ActionType;
use tiderace_common::schema::{ColumnType, TableName};
use tiderace_common::sql::{SqlMode, Token, tokenize};
use tiderace_common::{DdlEvent, DdlStatement};

use super::clock::Clock;
use crate::mysql::failure::Failure;
use crate::mysql::quote;
use crate::mysql::server::SQL_MODE;

/// TiDB's bits of the SQL modes that change how a statement is read.
const SYNTAX_MODES: [(u64, &str); 6] = [
    (1 << 0, ",REAL_AS_FLOAT"),
    (1 << 1, ",PIPES_AS_CONCAT"),
    (1 << 2, ",ANSI_QUOTES"),
    (1 << 3, ",IGNORE_SPACE"),
    (1 << 20, ",NO_BACKSLASH_ESCAPES"),
    (1 << 29, ",HIGH_NOT_PRECEDENCE"),
];

/// The errors that say that a database, table, column, index or partition is already there, or already gone.
const ALREADY_DONE: [u16; 13] = [1007, 1008, 1050, 1051, 1054, 1060, 1061, 1068, 1091, 1176, 1507, 1517, 1831];

pub(super) struct Dialect {
    pub(super) tidb: bool,
    pub(super) vectors_as_text: bool,
    /// Stands in for the zone of the upstream's session, which a job does not carry.
    pub(super) zone: TimeZone,
}

/// One statement, which the downstream applies wholly or not at all.
pub(super) struct Step {
    pub(super) query: String,
    /// Sets the session up for it.
    pub(super) prologue: Vec<String>,
    /// Follows the prologue, and fails on a server that has not loaded the time zone's rules.
    pub(super) named_zone: Option<String>,
    /// The databases and tables that it changes.
    pub(super) objects: Vec<TableName>,
    pub(super) repeat: Repeat,
    pub(super) adds_index: bool,
    is_compound: bool,
}

/// What running a statement twice would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Repeat {
    /// Nothing, unless it changes a definition, which shows that it has run.
    ShownByDefinition,
    /// It empties a table that is still empty, since later rows wait until the DDL is recorded.
    Harmless,
    /// It may swap rows back, with every definition as it was.
    Undoes,
}

impl Step {
    /// Whether `failure` says that the downstream is already as the statement would leave it.
    ///
    /// A statement that moves rows or has several clauses leaves real work undone when it fails.
    pub(super) fn tolerates(&self, failure: &Failure) -> bool {
        !self.is_compound && failure.code().is_some_and(|code| ALREADY_DONE.contains(&code))
    }
}

pub(super) fn steps(ddl: &DdlEvent, dialect: &Dialect) -> Vec<Step> {
    let mut steps = Vec::new();
    for statement in &ddl.statements {
        let tokens: Vec<_> =
            tokenize(&statement.query, SqlMode(ddl.sql_mode)).filter(|token| !token.is_trivia()).collect();
        if !dialect.tidb && only_tidb_runs(ddl.action, &tokens) {
            tracing::warn!(query = statement.query, "skipping a DDL that only TiDB can run");
        } else {
            steps.push(step(ddl, statement, &tokens, dialect));
        }
    }
    let pair = |statement: &DdlStatement| Some(format!("{} TO {}", statement.other.as_ref()?, statement.name));
    let pairs: Option<Vec<_>> = ddl.statements.iter().map(pair).collect();
    if let (ActionType::RENAME_TABLES, Some(pairs), [first, others @ ..]) = (ddl.action, pairs, &mut *steps) {
        first.query = format!("RENAME TABLE {}", pairs.join(", "));
        first.objects.extend(others.iter_mut().flat_map(|step| step.objects.drain(..)));
        first.objects.sort_unstable();
        first.objects.dedup();
        steps.truncate(1);
    }
    steps
}

fn step(ddl: &DdlEvent, statement: &DdlStatement, tokens: &[Token<'_>], dialect: &Dialect) -> Step {
    use ActionType as A;
    let clock = Clock::new(ddl, statement, &dialect.zone);
    let mut edits = clock.literal_defaults(statement, tokens);
    let has_edits = !edits.is_empty();
    if dialect.vectors_as_text {
        edits.extend(vectors_to_text(statement, tokens));
    }
    let modes = SYNTAX_MODES.iter().filter(|(bit, _)| ddl.sql_mode & bit != 0);
    let modes: String = modes.map(|(_, name)| *name).collect();
    let mut prologue = Vec::new();
    // ALTER DATABASE may leave out the name.
    if !matches!(ddl.action, A::CREATE_SCHEMA | A::DROP_SCHEMA) && !statement.name.schema.is_empty() {
        prologue.push(format!("USE {}", quote::identifier(&statement.name.schema)));
    }
    prologue.push(format!("SET sql_mode='{SQL_MODE}{modes}', {}", clock.assignments()));
    let zone_name = dialect.zone.iana_name().filter(|&name| name != "UTC");
    Step {
        query: apply(&statement.query, edits),
        prologue,
        named_zone: zone_name
            .filter(|_| !has_edits && !clock.is_stopped())
            .map(|name| format!("SET time_zone={}", quote::string(name))),
        objects: [&statement.name].into_iter().chain(&statement.other).cloned().collect(),
        repeat: match ddl.action {
            A::EXCHANGE_PARTITION | A::RENAME_TABLES => Repeat::Undoes,
            A::TRUNCATE_TABLE | A::TRUNCATE_PARTITION => Repeat::Harmless,
            _ => Repeat::ShownByDefinition,
        },
        adds_index: ddl.action == A::ADD_INDEX,
        is_compound: matches!(
            ddl.action,
            A::EXCHANGE_PARTITION | A::RENAME_TABLE | A::RENAME_TABLES | A::MULTI_SCHEMA_CHANGE | A::TRUNCATE_PARTITION
        ),
    }
}

fn only_tidb_runs(action: ActionType, tokens: &[Token<'_>]) -> bool {
    let is_special_index = |pair: &[Token<'_>]| {
        let is_kind = ["HYBRID", "COLUMNAR", "VECTOR"].iter().any(|kind| pair[0].is_keyword(kind));
        is_kind && pair[1].is_keyword("INDEX")
    };
    // MySQL has full-text indexes, but not TiDB's parsers.
    let is_tidb_parser = |pair: &[Token<'_>]| {
        pair[0].is_keyword("PARSER") && ["STANDARD", "MULTILINGUAL"].iter().any(|name| pair[1].is_keyword(name))
    };
    match action {
        ActionType::ALTER_TTL | ActionType::REMOVE_TTL | ActionType::ADD_COLUMNAR_INDEX => true,
        ActionType::ADD_INDEX => tokens.windows(2).any(|pair| is_special_index(pair) || is_tidb_parser(pair)),
        // An action that is newer than this program.
        _ if action.name().is_none() => {
            tokens.iter().any(|token| token.is_keyword("FULLTEXT")) || tokens.windows(2).any(is_special_index)
        }
        _ => false,
    }
}

/// Text to put in the place of a range of a statement.
pub(super) type Edit = (Range<usize>, String);

/// Replaces the type and options of each VECTOR column with LONGTEXT.
fn vectors_to_text(statement: &DdlStatement, tokens: &[Token<'_>]) -> Vec<Edit> {
    let is_vector = |name: &Token<'_>| {
        super::clock::column(statement, name).is_some_and(|column| column.column_type() == ColumnType::Vector)
    };
    let edit = |at: usize| {
        let mut depth = 0_u32;
        let definition = tokens[at..].iter().take_while(|token| {
            let ends =
                token.is_symbol(',') || token.is_symbol(')') || token.is_keyword("FIRST") || token.is_keyword("AFTER");
            let goes_on = depth > 0 || !ends;
            depth = (depth + u32::from(token.is_symbol('('))).saturating_sub(token.is_symbol(')').into());
            goes_on
        });
        Some((tokens[at].start..definition.last()?.range().end, "LONGTEXT".to_owned()))
    };
    // Of `vector vector` only the second word is a type.
    let is_type = |&at: &usize| {
        tokens[at].is_keyword("VECTOR")
            && is_vector(&tokens[at - 1])
            && !tokens.get(at + 1).is_some_and(|next| next.is_keyword("VECTOR"))
    };
    (1..tokens.len()).filter(is_type).filter_map(edit).collect()
}

fn apply(query: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(range, _)| range.start);
    let (mut edited, mut copied) = (String::new(), 0);
    for (range, text) in edits {
        if let Some(kept) = query.get(copied..range.start) {
            edited.extend([kept, &text]);
            copied = range.end;
        }
    }
    edited + &query[copied..]
}

#[cfg(test)]
mod tests;
