//! TiDB's DDL jobs, which run on when the session that started them has gone.

use tiderace_common::schema::TableName;

use crate::mysql::failure::Attempt;
use crate::mysql::quote;
use crate::mysql::session::Session;

/// A job that has not ended.
pub(super) struct Job {
    pub(super) id: String,
    pub(super) state: String,
}

impl Job {
    /// Whether it is on its way to success, rather than being cancelled or rolled back.
    pub(super) fn is_advancing(&self) -> bool {
        matches!(self.state.as_str(), "running" | "queueing")
    }
}

/// A job on one of `objects` that has not ended, on a TiDB of this `version`.
pub(super) async fn unfinished(
    session: &mut Session,
    version: (u32, u32),
    objects: &[TableName],
) -> Attempt<Option<Job>> {
    let is_on = |object: &TableName| {
        let schema = format!("LOWER(DB_NAME)=LOWER({})", quote::string(&object.schema));
        if object.table.is_empty() {
            return format!("({schema} AND TABLE_NAME='')");
        }
        format!("({schema} AND LOWER(TABLE_NAME)=LOWER({}))", quote::string(&object.table))
    };
    let condition = format!(
        "STATE IN ('none','queueing','running','rollingback','cancelling','pausing','paused') AND ({})",
        objects.iter().map(is_on).collect::<Vec<_>>().join(" OR ")
    );
    // Before 8.5 a query of the table reads the whole history of jobs.
    let sql = if version >= (8, 5) {
        format!("SELECT JOB_ID,STATE FROM information_schema.ddl_jobs WHERE {condition} LIMIT 1")
    } else {
        format!("ADMIN SHOW DDL JOBS 1 WHERE {condition}")
    };
    let rows = session.rows(sql).await?;
    // ADMIN SHOW DDL JOBS has the state in its twelfth column, or in its last if it has fewer.
    let job = |row: &Vec<String>| Some(Job { id: row.first()?.clone(), state: row.get(11).or(row.last())?.clone() });
    Ok(rows.first().and_then(job))
}
