//! An effect as one filter sees it.

use std::collections::BTreeSet;
use std::sync::Arc;

use tiderace_common::schema::TableName;
use tiderace_common::sql::SqlMode;
use tiderace_common::{DdlEvent, Error, ErrorKind, Scope, TableFilter, TableId};

use crate::catalog::Table;
use crate::effect::{Candidate, Change, Effect, Reach, Subject};
use crate::filters::{Interned, replicates, selects};
use crate::history::History;
use crate::routing::{Objection, route_statements};
use crate::text::Statement;

/// How many tables a refusal names.
const NAMED: usize = 10;

/// The first few of `names`, for a message.
pub(crate) fn list(names: &BTreeSet<String>) -> String {
    let more = (names.len() > NAMED).then(|| format!("and {} more", names.len() - NAMED));
    names.iter().take(NAMED).cloned().chain(more).collect::<Vec<_>>().join(", ")
}

fn replicated_ids<'a>(filter: &TableFilter, tables: impl Iterator<Item = &'a Table>) -> BTreeSet<TableId> {
    let replicated = tables.filter(|table| replicates(filter, table));
    replicated.flat_map(|table| table.physical_ids().iter().copied()).collect()
}

impl Effect {
    /// The event, unless the job means nothing under `filter`.
    pub(crate) fn event(&self, filter: &Arc<Interned>, history: &History) -> Option<Arc<DdlEvent>> {
        let mut events = self.events.lock();
        if let Some((_, event)) = events.iter().find(|(known, _)| Arc::ptr_eq(known, filter)) {
            return event.clone();
        }
        let event = self.derive(filter, history).map(Arc::new);
        events.push((filter.clone(), event.clone()));
        event
    }

    /// The statements that reach the sink.
    pub(crate) fn passed(&self, filter: &TableFilter) -> impl Iterator<Item = &Candidate> {
        self.statements.iter().filter(|each| each.passes(filter) && !self.withholds(filter, each))
    }

    fn withholds(&self, filter: &TableFilter, candidate: &Candidate) -> bool {
        if filter.events.is_empty() {
            return false;
        }
        if filter.events.skips_ddl(self.commit_ts) {
            return true;
        }
        let statement = &candidate.statement;
        let old_name = statement.other.as_ref().filter(|_| matches!(candidate.subject, Subject::Rename { .. }));
        let name = old_name.unwrap_or(&statement.name);
        let hits = |text: &str| filter.events.withholds(self.action, name, text, self.start_ts);
        hits(&statement.query)
            || Statement::split(&statement.query, SqlMode(self.sql_mode)).iter().any(|text| hits(&text.spelled_out()))
    }

    fn derive(&self, interned: &Interned, history: &History) -> Option<DdlEvent> {
        let filter = &interned.filter;
        let before = replicated_ids(filter, self.changes.iter().flat_map(|change| &change.before));
        let after = replicated_ids(filter, self.changes.iter().flat_map(|change| &change.after));
        let passed: Vec<_> = self.passed(filter).collect();
        let routed = interned.conflicts.check(filter, history, self);
        let routed = routed.and_then(|()| route_statements(filter, self, &passed));
        let mut refusal = self.refusal(filter, &passed);
        if filter.events.skips_ddl(self.commit_ts) {
            let lifted = refusal.take().map(tracing::field::display);
            tracing::warn!(job = self.job_id, commit_ts = %self.commit_ts, lifted, "skipping a DDL job, as asked");
        }
        // Without statements, routing objects only to two tables that share a target from here on. No skip mends that.
        let refusal = refusal.or_else(|| self.refuse_routing(routed.as_ref().err()?));
        if refusal.is_none() {
            self.warn(filter);
        }

        let needs_trigger = before != after || refusal.is_some();
        let relaid = |change: &Change| match (&change.before, &change.after) {
            (Some(old), Some(new)) => replicates(filter, old) && old.layout() != new.layout(),
            _ => false,
        };
        let redefines = !before.is_empty() && (self.reach != Reach::Silent || self.changes.iter().any(relaid));
        if passed.is_empty() && !needs_trigger && !redefines {
            return None;
        }

        let scope = if self.reach == Reach::Everyone && !passed.is_empty() {
            Scope::All
        } else {
            let trigger = needs_trigger || before.is_empty() || self.reach == Reach::Trigger;
            let witnesses = replicated_ids(filter, self.witnesses.iter());
            Scope::of(before.iter().copied().chain(witnesses).chain(trigger.then_some(TableId::TRIGGER)))
        };
        let mut event = DdlEvent::new(self.commit_ts, self.action, scope);
        event.start_ts = self.start_ts;
        event.job_id = self.job_id;
        event.added = after.difference(&before).copied().collect();
        event.dropped = before.difference(&after).copied().collect();
        event.new_names = self.changes.iter().filter_map(|change| change.new_name(filter)).collect();
        event.statements = routed.unwrap_or_default();
        event.statements.retain(|statement| !statement.query.is_empty());
        event.sql_mode = self.sql_mode;
        event.from_bdr_primary = self.from_bdr_primary;
        event.refusal = refusal;
        Some(event)
    }

    fn refusal(&self, filter: &TableFilter, passed: &[&Candidate]) -> Option<Error> {
        let touched = self.changes.iter().filter_map(|change| change.sides().find(|table| replicates(filter, table)));
        if let Reach::Refused(reason) = self.reach {
            return self.refuse(touched.map(|table| table.name().to_string()), reason);
        }
        let renamed_in = self.statements.iter().filter_map(|each| match &each.subject {
            Subject::Rename { first, last } if !replicates(filter, first) && replicates(filter, last) => {
                Some(format!("{} to {}", first.name(), last.name()))
            }
            _ => None,
        });
        let keyless = self.changes.iter().filter_map(|change| change.lost_key(filter));
        let keyless = keyless.filter(|_| !filter.ignore_ineligible).map(|table| table.name().to_string());
        let textless = passed.iter().map(|each| &each.statement).filter(|statement| statement.query.is_empty());

        let into_filter = "it renames a table into the filter, and the downstream lacks the table's rows; leave \
                           the table out of the filter, or copy it as of that ts and skip the job";
        let no_key = "it leaves no primary key or not-null unique key; set force-replicate to keep the table, \
                      or ignore-ineligible-table to leave it out";
        self.refuse(renamed_in, into_filter)
            .map(|refusal| refusal.with_code("ErrSyncRenameTableFailed"))
            .or_else(|| self.refuse(keyless, no_key))
            .or_else(|| self.refuse(textless.map(|each| each.name.to_string()), "the job lacks the statement's text"))
    }

    fn refuse_routing(&self, objection: &Objection) -> Option<Error> {
        let refusal = self.refuse(std::iter::once(objection.subject.clone()), &objection.reason)?;
        Some(refusal.with_code(objection.code))
    }

    /// A refusal, if there are any `tables`.
    fn refuse(&self, tables: impl Iterator<Item = String>, reason: &str) -> Option<Error> {
        let tables: BTreeSet<_> = tables.collect();
        let message = format_args!(
            "DDL job {} ({}) at {} on {} cannot be replicated: {reason}",
            self.job_id,
            self.action,
            self.commit_ts,
            list(&tables)
        );
        (!tables.is_empty()).then(|| Error::new(ErrorKind::Unsupported, message))
    }

    fn warn(&self, filter: &TableFilter) {
        let warn = |table: &Table, what: &str| tracing::warn!(job = self.job_id, table = %table.name(), "{what}");
        for change in &self.changes {
            let Some(after) = change.after.as_ref().filter(|table| selects(filter, table)) else {
                continue;
            };
            let before = change.before.as_ref().filter(|table| selects(filter, table));
            match (before.map(|table| replicates(filter, table)), replicates(filter, after)) {
                (None, false) => warn(after, "the table has no key and is skipped; force-replicate would admit it"),
                (Some(true), false) => warn(after, "the table lost its last key and is no longer replicated"),
                (Some(false), true) => {
                    warn(after, "the table gained a key and is replicated from here on; its earlier rows were not");
                }
                _ => {}
            }
        }
        for each in &self.statements {
            if let (Subject::Exchange(plain), Some(partitioned)) = (&each.subject, &each.statement.after)
                && replicates(filter, plain) != replicates(filter, partitioned)
            {
                warn(partitioned, "only one side of a partition exchange is replicated; the other's rows were not");
            }
        }
    }
}

impl Change {
    fn new_name(&self, filter: &TableFilter) -> Option<TableName> {
        let has_rows = |table: &&Table| replicates(filter, table) && !table.physical_ids().is_empty();
        let [before, after] = [&self.before, &self.after].map(|side| Some(side.as_ref().filter(has_rows)?.name()));
        after.filter(|_| after != before).cloned()
    }

    fn lost_key(&self, filter: &TableFilter) -> Option<&Table> {
        self.before.as_ref().filter(|table| replicates(filter, table))?;
        self.after.as_ref().filter(|table| selects(filter, table) && !replicates(filter, table))
    }
}

impl Candidate {
    fn passes(&self, filter: &TableFilter) -> bool {
        let mut sides = self.statement.before.iter().chain(&self.statement.after);
        match &self.subject {
            Subject::Schema => filter.selects_schema(&self.statement.name.schema),
            Subject::Table => sides.any(|table| replicates(filter, table)),
            Subject::Rename { first, .. } => replicates(filter, first),
            Subject::Exchange(plain) => sides.chain([plain]).any(|table| replicates(filter, table)),
        }
    }
}
