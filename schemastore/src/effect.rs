//! What a job did, before any changefeed's filter is applied.

use std::sync::Arc;

use parking_lot::Mutex;
use tiderace_common::job::ActionType;
use tiderace_common::{DdlEvent, DdlStatement, SchemaId, TableId, Ts};

use crate::catalog::Table;
use crate::filters::Interned;

pub(crate) struct Effect {
    pub(crate) commit_ts: Ts,
    pub(crate) start_ts: Ts,
    pub(crate) job_id: i64,
    pub(crate) action: ActionType,
    pub(crate) sql_mode: u64,
    pub(crate) from_bdr_primary: bool,
    pub(crate) reach: Reach,
    /// Schemas that appear under a name, or vanish.
    pub(crate) schemas: Vec<(SchemaId, Option<Arc<str>>)>,
    /// At most one per table.
    pub(crate) changes: Vec<Change>,
    /// Tables that stay as they are, but that the statements depend on.
    pub(crate) witnesses: Vec<Table>,
    pub(crate) statements: Vec<Candidate>,
    /// Each filter's event is derived once, so that its participants share it and it warns once.
    pub(crate) events: Mutex<Vec<Derived>>,
}

pub(crate) type Derived = (Arc<Interned>, Option<Arc<DdlEvent>>);

/// One table or view before and after a job.
pub(crate) struct Change {
    pub(crate) before: Option<Table>,
    pub(crate) after: Option<Table>,
}

/// Who takes part in a job, given that its tables are replicated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Nobody, unless it changes how rows are read or which tables there are.
    Silent,
    /// Its tables.
    Tables,
    /// Its tables and the trigger.
    Trigger,
    /// Every table and the trigger.
    Everyone,
    /// Its tables and the trigger, which stop there for this reason.
    Refused(&'static str),
}

/// A statement that a filter may let through. Its query is empty if the job lacks the text.
pub(crate) struct Candidate {
    pub(crate) statement: DdlStatement,
    pub(crate) subject: Subject,
}

/// What a filter judges a statement by.
pub(crate) enum Subject {
    Schema,
    /// The table before or after the statement.
    Table,
    /// The table before and after the whole job, so that a swap may pass through a name outside the filter.
    Rename {
        first: Table,
        last: Table,
    },
    /// The partitioned table, or this plain one.
    Exchange(Table),
}

impl Effect {
    /// The physical ids that it changes or depends on, perhaps repeated.
    pub(crate) fn involved(&self) -> impl Iterator<Item = TableId> {
        let changed = self.changes.iter().flat_map(Change::sides);
        changed.chain(&self.witnesses).flat_map(|table| table.physical_ids().iter().copied())
    }
}

impl Change {
    pub(crate) fn sides(&self) -> impl Iterator<Item = &Table> {
        self.before.iter().chain(&self.after)
    }
}
