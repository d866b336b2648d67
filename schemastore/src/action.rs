//! How each action type is treated.

use tiderace_common::job::{ActionType as A, Job};

use crate::effect::Reach;
use crate::snapshot::Extent;

/// Where a job's effect is found, and what statements it gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    CreateSchema,
    DropSchema,
    AlterSchema,
    Create,
    Drop,
    Rename,
    Exchange,
    /// One table gets the definition in the job, perhaps with new ids.
    Alter,
    /// The same, with no statement.
    Unreplicated,
    /// The job does not say what changed.
    Reread,
    Unknown,
}

/// TiCDC's own numbers for adding a full-text and a hybrid index.
pub(crate) const ADD_FULLTEXT_INDEX: A = A(230);
pub(crate) const CREATE_HYBRID_INDEX: A = A(231);

pub(crate) fn classify(action: A) -> (Shape, Reach) {
    match action {
        A::CREATE_SCHEMA => (Shape::CreateSchema, Reach::Trigger),
        A::DROP_SCHEMA => (Shape::DropSchema, Reach::Trigger),
        A::MODIFY_SCHEMA_CHARSET => (Shape::AlterSchema, Reach::Trigger),
        A::CREATE_TABLE | A::CREATE_TABLES | A::RECOVER_TABLE => (Shape::Create, Reach::Trigger),
        A::CREATE_VIEW => (Shape::Create, Reach::Everyone),
        A::DROP_TABLE | A::DROP_VIEW => (Shape::Drop, Reach::Trigger),
        A::RENAME_TABLE | A::RENAME_TABLES => (Shape::Rename, Reach::Trigger),
        A::EXCHANGE_PARTITION => (Shape::Exchange, Reach::Trigger),
        A::TRUNCATE_TABLE
        | A::ADD_PARTITION
        | A::DROP_PARTITION
        | A::TRUNCATE_PARTITION
        | A::REORGANIZE_PARTITION
        | A::PARTITION_BY
        | A::REMOVE_PARTITIONING => (Shape::Alter, Reach::Trigger),
        A::ADD_COLUMN
        | A::DROP_COLUMN
        | A::MODIFY_COLUMN
        | A::SET_DEFAULT_VALUE
        | A::ADD_INDEX
        | A::DROP_INDEX
        | A::RENAME_INDEX
        | A::ALTER_INDEX_VISIBILITY
        | A::ADD_PRIMARY_KEY
        | A::DROP_PRIMARY_KEY
        | A::ADD_FOREIGN_KEY
        | A::DROP_FOREIGN_KEY
        | A::REBASE_AUTO_ID
        | A::MODIFY_TABLE_COMMENT
        | A::MODIFY_TABLE_CHARSET
        | A::MULTI_SCHEMA_CHANGE
        | A::ALTER_TTL
        | A::REMOVE_TTL
        | ADD_FULLTEXT_INDEX
        | CREATE_HYBRID_INDEX => (Shape::Alter, Reach::Tables),
        A::FLASHBACK_CLUSTER => (Shape::Reread, Reach::Refused("it takes tables back in time outside the change feed")),
        A::RECOVER_SCHEMA => (Shape::Reread, Reach::Refused("it brings back rows that the change feed does not carry")),
        A::REFRESH_META => (Shape::Reread, Reach::Refused("a restore has changed tables outside the change feed")),
        // Listed by number, so that an action is not harmless merely because it has been given a name.
        A(16 | 27..=31 | 34..=36 | 39 | 40 | 43..=46 | 49..=59 | 68..=70 | 73..=75 | 77) => {
            (Shape::Unreplicated, Reach::Silent)
        }
        _ => (Shape::Unknown, Reach::Refused("this version does not know the action")),
    }
}

/// Whether `job` can have changed anything. One that found nothing to do ends with no schema version. So do a cluster's
/// flashback and a restore's refresh, which never fill in their `binlog`, and so may an action that we do not know.
pub(crate) fn may_have_effect(job: &Job) -> bool {
    job.binlog.schema_version != 0 || matches!(classify(job.action).0, Shape::Reread | Shape::Unknown)
}

/// The part of the catalog that has to be read from the upstream to learn what `job` did.
pub(crate) fn reread(job: &Job) -> Option<Extent> {
    let schema = job.binlog.db_info.as_ref().map(|info| info.id);
    match (classify(job.action).0, job.action) {
        (_, A::FLASHBACK_CLUSTER) => Some(Extent::Cluster),
        (_, A::REFRESH_META) if job.table_id.0 != 0 => Some(Extent::Table(job.schema_id, job.table_id)),
        (Shape::Reread, _) => Some(Extent::Schema(schema.unwrap_or(job.schema_id))),
        (Shape::Unknown, _) if job.table_id.0 == 0 => Some(Extent::Schema(schema.unwrap_or(job.schema_id))),
        _ => None,
    }
}
