//! The downstream's own account of what each statement of `cdc verify` has read, from its slow query log.

use std::fs;

use anyhow::{Context, Result};

use super::rig::Rig;

/// One statement that read a table of the database `d`.
pub(super) struct Read {
    pub(super) table: String,
    /// Those that the storage engine handed over, whether or not they met the condition.
    pub(super) rows: usize,
    /// It read without an index, or sorted.
    pub(super) is_scan: bool,
    /// As it was logged.
    entry: String,
}

impl std::fmt::Debug for Read {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.entry)
    }
}

pub(super) async fn reads_during<T>(rig: &Rig<'_>, work: impl Future<Output = Result<T>>) -> Result<(T, Vec<Read>)> {
    // Beside its error log. Entries that the engine passes over by itself would be in no counter.
    let file = rig.pipeline.servers.downstream.log().with_file_name("statements.log");
    rig.downstream(
        "SET GLOBAL optimizer_switch = 'index_condition_pushdown=off', long_query_time = 0, log_slow_extra = ON,
                    slow_query_log_file = '../statements.log', slow_query_log = ON",
    )
    .await?;
    let outcome = work.await?;
    rig.downstream("SET GLOBAL slow_query_log = OFF, optimizer_switch = DEFAULT").await?;

    let (log, mut reads, mut table) = (String::from_utf8_lossy(&fs::read(file)?).into_owned(), Vec::new(), "");
    for entry in log.split("# User@Host: ").filter(|entry| entry.starts_with("reader[")) {
        // A handler's read does not name its table, which the statement that opened it did.
        let named = entry.split_once("`d`.`").and_then(|(_, rest)| rest.split('`').next());
        table = named.unwrap_or(table);
        if entry.contains("\nSELECT ") && named.is_some() || entry.contains("\nHANDLER walked READ") {
            let count = |name: &str| {
                let number = entry.split_once(&format!(" {name}: ")).and_then(|(_, rest)| rest.split(' ').next());
                number.and_then(|number| number.parse::<usize>().ok()).with_context(|| format!("no {name} in {entry}"))
            };
            let scanned = count("Read_rnd_next")?;
            let rows = count("Rows_examined")?.max(count("Read_next")? + count("Read_prev")? + scanned);
            let is_scan = scanned + count("Sort_rows")? > 0;
            reads.push(Read { table: table.to_owned(), rows, is_scan, entry: entry.to_owned() });
        }
    }
    Ok((outcome, reads))
}
