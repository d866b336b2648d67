//! Which statements and rows of a changefeed's tables are left out.

mod names;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use regex::{RegexSet, RegexSetBuilder};

use self::names::EventName;
use crate::job::ActionType;
use crate::schema::TableName;
use crate::{ChangeKind, Error, Result, TableMatcher, Ts};

/// A changefeed's event filters. Every rule that matches a table applies to it, and any hit drops the event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventFilter {
    rules: Arc<[EventRule]>,
    /// Sorted.
    start_timestamps: Arc<[Ts]>,
    /// The commit timestamps that an operator has named. A job and a transaction can share one.
    skipped_jobs: Arc<[Ts]>,
    skipped_transactions: Arc<[Ts]>,
}

/// What to leave out of some tables. Start from [`EventRule::new`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventRule {
    /// Its tables, by their names upstream.
    pub matcher: TableMatcher,
    /// SQL expressions that drop the rows for which they give 1.
    pub expressions: Vec<(RowImage, String)>,
    /// An update that changes no other column, and no unique key, is dropped.
    pub update_only_columns: Vec<String>,
    /// Whether `update_only_columns` have to be spelled as the table spells them.
    pub case_sensitive: bool,
    events: Vec<EventName>,
    sql: SqlPatterns,
}

/// The row that a value expression is evaluated on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowImage {
    /// The row of an insert.
    Inserted,
    /// The row before an update.
    UpdateOld,
    /// The row after an update.
    UpdateNew,
    /// The row of a delete.
    Deleted,
}

#[derive(Clone, Debug, Default)]
struct SqlPatterns(RegexSet);

impl EventFilter {
    /// Applies `rules`, and leaves out the transactions and DDL jobs that started at `start_timestamps`.
    pub fn new(rules: Vec<EventRule>, mut start_timestamps: Vec<Ts>) -> Self {
        start_timestamps.sort_unstable();
        Self { rules: rules.into(), start_timestamps: start_timestamps.into(), ..Self::default() }
    }

    /// Withholds the statements of the DDL job that committed at `commit_ts`, and lifts a refusal of it. The job still
    /// changes the schema and the table set.
    pub fn skip_ddl(&mut self, commit_ts: Ts) {
        self.skipped_jobs = self.skipped_jobs.iter().copied().chain([commit_ts]).collect();
    }

    /// Leaves out the rows that were committed at `commit_ts`.
    pub fn skip_transaction(&mut self, commit_ts: Ts) {
        self.skipped_transactions = self.skipped_transactions.iter().copied().chain([commit_ts]).collect();
    }

    /// Whether [`skip_ddl`](Self::skip_ddl) has named `commit_ts`.
    pub fn skips_ddl(&self, commit_ts: Ts) -> bool {
        self.skipped_jobs.contains(&commit_ts)
    }

    /// Whether [`skip_transaction`](Self::skip_transaction) has named `commit_ts`.
    pub fn skips_transaction(&self, commit_ts: Ts) -> bool {
        self.skipped_transactions.contains(&commit_ts)
    }

    /// Whether it lets everything through.
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.skipped_jobs.is_empty() && !self.ignores_transactions()
    }

    /// Whether any transaction is left out, by its start ts or its commit ts.
    pub fn ignores_transactions(&self) -> bool {
        !self.start_timestamps.is_empty() || !self.skipped_transactions.is_empty()
    }

    /// Whether whatever started at `start_ts` is left out.
    pub fn ignores_transaction(&self, start_ts: Ts) -> bool {
        self.start_timestamps.binary_search(&start_ts).is_ok()
    }

    /// All of its rules.
    pub fn rules(&self) -> &[EventRule] {
        &self.rules
    }

    /// Whether a DDL statement is kept from the sink. It still changes the schema and the table set.
    ///
    /// `name` is the upstream's, with an empty `table` for a statement on a schema.
    pub fn withholds(&self, action: ActionType, name: &TableName, query: &str, start_ts: Ts) -> bool {
        let hits = |rule: &EventRule| {
            let matches = match &*name.table {
                "" => rule.matcher.matches_schema(&name.schema),
                table => rule.matcher.matches(&name.schema, table),
            };
            matches && (rule.events.iter().any(|event| event.covers_ddl(action)) || rule.sql.0.is_match(query))
        };
        self.ignores_transaction(start_ts) || self.rules.iter().any(hits)
    }
}

impl EventRule {
    /// A rule that drops the `events` so named, and the DDL whose text matches one of the regular expressions `sql`.
    pub fn new<S: AsRef<str>>(matcher: TableMatcher, events: &[S], sql: &[S]) -> Result<Self> {
        Ok(Self {
            matcher,
            expressions: Vec::new(),
            update_only_columns: Vec::new(),
            case_sensitive: false,
            events: events.iter().map(|name| EventName::parse(name.as_ref())).collect::<Result<_>>()?,
            sql: SqlPatterns::parse(sql)?,
        })
    }

    /// Whether it drops every row change of this kind.
    pub fn ignores(&self, kind: ChangeKind) -> bool {
        self.events.iter().any(|event| event.covers_rows(kind))
    }
}

impl RowImage {
    /// The key of the changefeed file that sets its expression.
    #[doc(hidden)]
    pub fn setting(self) -> &'static str {
        match self {
            Self::Inserted => "ignore-insert-value-expr",
            Self::UpdateOld => "ignore-update-old-value-expr",
            Self::UpdateNew => "ignore-update-new-value-expr",
            Self::Deleted => "ignore-delete-value-expr",
        }
    }
}

impl SqlPatterns {
    fn parse<S: AsRef<str>>(patterns: &[S]) -> Result<Self> {
        let set = RegexSetBuilder::new(patterns).case_insensitive(true).build();
        set.map(Self).map_err(|error| Error::invalid(error).context("ignore-sql").with_code("ErrFilterRuleInvalid"))
    }
}

impl PartialEq for SqlPatterns {
    fn eq(&self, other: &Self) -> bool {
        self.0.patterns() == other.0.patterns()
    }
}

impl Eq for SqlPatterns {}
