//! Making a DDL's times mean what they meant upstream, whatever the downstream's clock and time zone.

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use tiderace_common::schema::{Column, ColumnType};
use tiderace_common::sql::{Token, TokenKind};
use tiderace_common::value::{DateTime, Value};
use tiderace_common::{DdlEvent, DdlStatement};

use super::step::Edit;

/// The offsets, in minutes, that every server takes.
const OFFSETS: std::ops::RangeInclusive<i64> = -12 * 60 - 59..=14 * 60;

/// The time zone and the time that a statement runs at.
pub(super) struct Clock {
    offset: Offset,
    /// Set if the statement fills existing rows with the current time.
    now: Option<Timestamp>,
}

impl Clock {
    pub(super) fn new(ddl: &DdlEvent, statement: &DdlStatement, zone: &TimeZone) -> Self {
        // The upstream's rows got these: a TIMESTAMP in UTC, a DATETIME on the wall clock of its session.
        let utc = time_of_filling(statement, ColumnType::Timestamp);
        let local = time_of_filling(statement, ColumnType::DateTime);
        let seconds = match utc.zip(local) {
            Some(((_, utc), (_, local))) => (local.as_second() - utc.as_second() + 450).div_euclid(900) * 900,
            None => {
                let committed = Timestamp::from_millisecond(ddl.commit_ts.physical_ms() as i64);
                zone.to_offset(committed.unwrap_or_default()).seconds().into()
            }
        };
        let minutes = Some(seconds / 60).filter(|minutes| OFFSETS.contains(minutes)).unwrap_or(0);
        let offset = Offset::from_seconds(minutes as i32 * 60).unwrap_or(Offset::UTC);
        let local =
            local.and_then(|(scale, time)| Some((scale, time.checked_sub(offset.duration_since(Offset::UTC)).ok()?)));
        Self { offset, now: utc.max(local).map(|(_, now)| now) }
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.now.is_some()
    }

    /// The session variables that set it.
    pub(super) fn assignments(&self) -> String {
        let minutes = self.offset.seconds().abs() / 60;
        let sign = if self.offset.is_negative() { '-' } else { '+' };
        let now =
            self.now.map_or("DEFAULT".to_owned(), |now| format!("{}.{:06}", now.as_second(), now.subsec_microsecond()));
        format!("time_zone='{sign}{:02}:{:02}', timestamp={now}", minutes / 60, minutes % 60)
    }

    /// Replaces each literal default of a TIMESTAMP column, which was typed in an unknown zone, with the upstream's
    /// stored default as this clock shows it.
    pub(super) fn literal_defaults(&self, statement: &DdlStatement, tokens: &[Token<'_>]) -> Vec<Edit> {
        let is_literal = |token: &&Token<'_>| matches!(token.kind, TokenKind::String | TokenKind::Number);
        let mut edits = Vec::new();
        let mut defined = None;
        for (at, token) in tokens.iter().enumerate().skip(1) {
            let rest = &tokens[at + 1..];
            let sets_default = token.is_keyword("SET") && rest.first().is_some_and(|next| next.is_keyword("DEFAULT"));
            if token.is_symbol(',') {
                defined = None;
            } else if token.is_keyword("DEFAULT") {
                // A word may come first, as in `_utf8mb4'...'` and `TIMESTAMP '...'`.
                let skipped = usize::from(rest.first().is_some_and(|next| next.kind == TokenKind::Word));
                let literal = rest.get(skipped).filter(is_literal);
                if let Some((literal, text)) = literal.zip(defined.take().and_then(|column| self.default_of(column))) {
                    edits.push((rest[0].start..literal.range().end, text));
                }
            } else if token.is_keyword("TIMESTAMP") || sets_default {
                defined = column(statement, &tokens[at - 1]).or(defined);
            }
        }
        edits
    }

    fn default_of(&self, column: &Column) -> Option<String> {
        let stored = column.default().filter(|_| column.column_type() == ColumnType::Timestamp)?;
        let utc = DateTime::parse(str::from_utf8(stored).ok()?)?;
        let mut text = Vec::new();
        Value::Timestamp(utc).write_text(column, &TimeZone::fixed(self.offset), &mut text);
        Some(format!("'{}'", String::from_utf8(text).ok()?))
    }
}

/// The column that `name` names once the statement has run.
pub(super) fn column<'a>(statement: &'a DdlStatement, name: &Token<'_>) -> Option<&'a Column> {
    let table = statement.after.as_ref()?;
    table.columns().get(table.layout().position_of(&name.identifier()?)?)
}

/// What existing rows got in the most precise new column of this type whose default is the current time, read as
/// UTC, with that column's fraction digits.
fn time_of_filling(statement: &DdlStatement, column_type: ColumnType) -> Option<(u8, Timestamp)> {
    let (before, after) = statement.before.as_ref().zip(statement.after.as_ref())?;
    let is_filled = |column: &&Column| {
        column.column_type() == column_type
            && column.default().is_some_and(|text| text.to_ascii_uppercase().starts_with(b"CURRENT_TIMESTAMP"))
            && before.columns().iter().all(|old| old.id() != column.id())
    };
    let filling = |column: &Column| match column.origin_default()? {
        Value::Timestamp(time) | Value::DateTime(time) => {
            Some((column.scale().unwrap_or(0), Offset::UTC.to_timestamp(time.to_civil()?).ok()?))
        }
        _ => None,
    };
    after.columns().iter().filter(is_filled).filter_map(filling).max()
}
