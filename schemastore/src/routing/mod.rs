//! What a changefeed's routing rules make of DDL.

mod conflicts;
mod statements;

use tiderace_common::schema::TableName;
use tiderace_common::sql::quote_identifier;

pub(crate) use self::conflicts::{Conflicts, check_targets};
pub(crate) use self::statements::route_statements;
use crate::effect::Effect;

/// Why a job cannot be routed.
#[derive(Clone)]
pub(crate) struct Objection {
    /// TiCDC's name for the error.
    pub(crate) code: &'static str,
    /// The schema or table that the job acts on.
    pub(crate) subject: String,
    pub(crate) reason: String,
}

impl Objection {
    /// An objection to a statement, which an event filter can get past.
    fn to_statement(effect: &Effect, name: &TableName, cause: &str) -> Self {
        let reason = format!(
            "{cause}. To go on, withhold it with an event filter or with ignore-txn-start-ts = [{}], and change the \
             downstream by hand",
            effect.start_ts
        );
        let subject = if name.table.is_empty() { quote_identifier(&name.schema) } else { name.to_string() };
        Self { code: "ErrTableRoutingFailed", subject, reason }
    }
}
