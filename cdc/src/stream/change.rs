//! One item of the stream.

use std::fmt;
use std::sync::Arc;

use tiderace_common::rows::{RowBatch, RowChange};
use tiderace_common::schema::TableName;
use tiderace_common::{ActionType, DdlEvent, DdlStatement, Ts};

use super::acks::Acks;
use crate::Row;

/// One row that changed, one row of a snapshot, or one DDL statement.
///
/// It shares its memory with the changes that were decoded beside it, so a clone is cheap. To keep a row for long,
/// [deserialize](Row::deserialize) it and drop the change.
#[derive(Clone)]
pub struct Change {
    pub(super) subject: Subject,
    /// Its place in the stream, from 1.
    pub(super) number: u64,
    pub(super) acks: Arc<Acks>,
}

/// A batch or an event, and the place of a row or a statement in it.
#[derive(Clone)]
pub(super) enum Subject {
    Row(Arc<RowBatch>, usize),
    Statement(Arc<DdlEvent>, usize),
}

/// What a [`Change`] does.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Operation<'a> {
    /// A row that the table held when the [initial snapshot](crate::Options::initial_snapshot) was read.
    Snapshot(Row<'a>),
    /// A new row.
    Insert(Row<'a>),
    /// A changed row. An update that changes a unique key comes as a delete and an insert instead.
    Update {
        /// The row as it was.
        before: Row<'a>,
        /// The row as it became.
        after: Row<'a>,
    },
    /// A removed row, as it was.
    Delete(Row<'a>),
    /// A DDL statement. The rows that it removes or converts, as `TRUNCATE TABLE` does, do not come as changes.
    #[non_exhaustive]
    Ddl {
        /// What kind of statement it is.
        action: ActionType,
        /// Its text, and the table's definition before and after it.
        statement: &'a DdlStatement,
    },
}

impl Change {
    /// What it does.
    pub fn operation(&self) -> Operation<'_> {
        let (batch, change) = match &self.subject {
            Subject::Row(batch, nth) => (batch, row_of(batch, *nth)),
            Subject::Statement(ddl, nth) => {
                return Operation::Ddl { action: ddl.action, statement: &ddl.statements[*nth] };
            }
        };
        match [change.before(), change.after()].map(|row| Some(Row::new(batch.schema(), row?))) {
            [Some(before), Some(after)] => Operation::Update { before, after },
            [Some(row), None] => Operation::Delete(row),
            [None, Some(row)] if batch.is_snapshot() => Operation::Snapshot(row),
            [None, Some(row)] => Operation::Insert(row),
            [None, None] => unreachable!("a batch refuses a change without a row"),
        }
    }

    /// The row as it was, in an update or a delete.
    pub fn before(&self) -> Option<Row<'_>> {
        match self.operation() {
            Operation::Update { before: row, .. } | Operation::Delete(row) => Some(row),
            _ => None,
        }
    }

    /// The row as it became, in a snapshot, an insert or an update.
    pub fn after(&self) -> Option<Row<'_>> {
        match self.operation() {
            Operation::Snapshot(row) | Operation::Insert(row) | Operation::Update { after: row, .. } => Some(row),
            _ => None,
        }
    }

    /// Its table, after routing. For a statement on a database, the name's `table` is empty.
    pub fn table(&self) -> &TableName {
        match &self.subject {
            Subject::Row(batch, _) => batch.schema().name(),
            Subject::Statement(ddl, nth) => &ddl.statements[*nth].name,
        }
    }

    /// When its transaction committed, or its DDL finished. For a snapshot's row, the ts at which that was read.
    pub fn commit_ts(&self) -> Ts {
        match &self.subject {
            Subject::Row(batch, nth) => row_of(batch, *nth).commit_ts(),
            Subject::Statement(ddl, _) => ddl.commit_ts,
        }
    }

    /// Says that this change **and every one before it in the stream** has been dealt with for good, so that the
    /// checkpoint may pass them.
    ///
    /// It does not wait, and can be called on any thread. Once the stream is closed or dropped it may have no effect.
    pub fn ack(&self) {
        self.acks.acknowledge(self.number);
    }
}

fn row_of(batch: &RowBatch, nth: usize) -> RowChange<'_> {
    batch.get(nth).expect("a subject is made only for a row that its batch has")
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Change")
            .field("table", &format_args!("{}", self.table()))
            .field("commit_ts", &self.commit_ts())
            .field("operation", &self.operation())
            .finish()
    }
}
