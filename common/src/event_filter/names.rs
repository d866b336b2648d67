//! The names that `ignore-event` accepts.

use crate::job::ActionType as A;
use crate::{ChangeKind, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EventName {
    AllRows,
    Rows(ChangeKind),
    AllDdl,
    AlterTable,
    Ddl(&'static [A]),
}

/// The kinds of statement that `alter table` stands for.
const ALTERATIONS: &[(&str, &[A])] = &[
    ("rename table", &[A::RENAME_TABLE, A::RENAME_TABLES]),
    ("modify table comment", &[A::MODIFY_TABLE_COMMENT]),
    ("modify table charset and collate", &[A::MODIFY_TABLE_CHARSET]),
    ("rebase auto id", &[A::REBASE_AUTO_ID]),
    ("alter ttl info", &[A::ALTER_TTL]),
    ("alter ttl remove", &[A::REMOVE_TTL]),
    ("multi schema change", &[A::MULTI_SCHEMA_CHANGE]),
    ("add column", &[A::ADD_COLUMN]),
    ("drop column", &[A::DROP_COLUMN]),
    ("modify column", &[A::MODIFY_COLUMN]),
    ("set default value", &[A::SET_DEFAULT_VALUE]),
    ("create index", &[A::ADD_INDEX]),
    ("drop index", &[A::DROP_INDEX]),
    ("rename index", &[A::RENAME_INDEX]),
    ("alter index visibility", &[A::ALTER_INDEX_VISIBILITY]),
    ("add primary key", &[A::ADD_PRIMARY_KEY]),
    ("drop primary key", &[A::DROP_PRIMARY_KEY]),
    ("add table partition", &[A::ADD_PARTITION]),
    ("drop table partition", &[A::DROP_PARTITION]),
    ("truncate table partition", &[A::TRUNCATE_PARTITION]),
    ("exchange table partition", &[A::EXCHANGE_PARTITION]),
    ("reorganize table partition", &[A::REORGANIZE_PARTITION]),
    ("alter table partitioning", &[A::PARTITION_BY]),
    ("remove table partitioning", &[A::REMOVE_PARTITIONING]),
];

const OTHER_STATEMENTS: &[(&str, &[A])] = &[
    ("create database", &[A::CREATE_SCHEMA]),
    ("create schema", &[A::CREATE_SCHEMA]),
    ("drop database", &[A::DROP_SCHEMA]),
    ("drop schema", &[A::DROP_SCHEMA]),
    ("modify schema charset and collate", &[A::MODIFY_SCHEMA_CHARSET]),
    ("create table", &[A::CREATE_TABLE, A::CREATE_TABLES]),
    ("drop table", &[A::DROP_TABLE]),
    ("truncate table", &[A::TRUNCATE_TABLE]),
    ("recover table", &[A::RECOVER_TABLE]),
    ("create view", &[A::CREATE_VIEW]),
    ("drop view", &[A::DROP_VIEW]),
    ("add foreign key", &[A::ADD_FOREIGN_KEY]),
    ("drop foreign key", &[A::DROP_FOREIGN_KEY]),
    // TiCDC's own numbers: TiDB has no actions for these.
    ("add fulltext index", &[A(230)]),
    ("create hybrid index", &[A(231)]),
];

impl EventName {
    pub(super) fn parse(name: &str) -> Result<Self> {
        Ok(match name {
            "all dml" => Self::AllRows,
            "insert" => Self::Rows(ChangeKind::Insert),
            "update" => Self::Rows(ChangeKind::Update),
            "delete" => Self::Rows(ChangeKind::Delete),
            "all ddl" => Self::AllDdl,
            "alter table" => Self::AlterTable,
            _ => match ALTERATIONS.iter().chain(OTHER_STATEMENTS).find(|(known, _)| *known == name) {
                Some((_, actions)) => Self::Ddl(actions),
                None => {
                    let advice = r#"Names are in lower case, such as "insert", "drop table" or "all ddl""#;
                    let message = format_args!("ignore-event: {name:?} names no event. {advice}");
                    return Err(Error::invalid(message).with_code("ErrInvalidIgnoreEventType"));
                }
            },
        })
    }

    pub(super) fn covers_rows(self, kind: ChangeKind) -> bool {
        self == Self::AllRows || self == Self::Rows(kind)
    }

    pub(super) fn covers_ddl(self, action: A) -> bool {
        match self {
            Self::AllRows | Self::Rows(_) => false,
            Self::AllDdl => true,
            Self::AlterTable => ALTERATIONS.iter().any(|(_, actions)| actions.contains(&action)),
            Self::Ddl(actions) => actions.contains(&action),
        }
    }
}
