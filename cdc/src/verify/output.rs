//! Where findings and repairs go, and their totals.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tiderace_common::schema::TableName;
use tiderace_common::{Error, Result};
use tiderace_sink::unstable::readback::repair_preamble;

use super::{Finding, FindingKind, Summary};

/// A transaction of the repair file ends with the first row that takes it past this many bytes.
const TRANSACTION_BYTES: usize = 256 << 10;

type Report<'a> = &'a mut (dyn FnMut(&Finding) -> io::Result<()> + Send);

pub(super) struct Output<'a> {
    report: Report<'a>,
    repairs: Option<Repairs>,
    summary: Summary,
    /// Kept apart, since a table's comparison can start over.
    tallies: BTreeMap<TableName, Tally>,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) rows: u64,
    pub(super) filtered: u64,
}

struct Repairs {
    file: BufWriter<File>,
    uncommitted: usize,
    /// The open transaction has emptied a table, and may commit only once it has all of its rows.
    is_refilling: bool,
}

impl<'a> Output<'a> {
    pub(super) fn new(report: Report<'a>, repair_sql: Option<&Path>) -> Result<Self> {
        let create = |path: &Path| -> Result<Repairs> {
            let file = File::create(path).map_err(unwritable)?;
            if file.metadata().map_err(unwritable)?.is_file() {
                // It holds rows, so it is its owner's alone.
                file.set_permissions(Permissions::from_mode(0o600)).map_err(unwritable)?;
            }
            let mut repairs = Repairs { file: BufWriter::new(file), uncommitted: 0, is_refilling: false };
            repairs.file.write_all(repair_preamble().as_bytes()).map_err(unwritable)?;
            Ok(repairs)
        };
        let repairs = repair_sql.map(create).transpose()?;
        Ok(Self { report, repairs, summary: Summary::default(), tallies: BTreeMap::new() })
    }

    pub(super) fn tally(&mut self, table: &TableName) -> &mut Tally {
        self.tallies.entry(table.clone()).or_default()
    }

    pub(super) fn has_tally(&self, table: &TableName) -> bool {
        self.tallies.contains_key(table)
    }

    pub(super) fn forget_tally(&mut self, table: &TableName) {
        self.tallies.remove(table);
    }

    pub(super) fn report(&mut self, finding: &Finding) -> Result<()> {
        match finding.kind {
            _ if finding.doubt.is_some() => self.summary.undecided += 1,
            FindingKind::Filtered => self.summary.filtered += finding.rows,
            FindingKind::Skipped => self.summary.skipped += 1,
            _ => self.summary.differences += 1,
        }
        (self.report)(finding).map_err(|error| Error::invalid(format_args!("cannot report a finding: {error}")))
    }

    /// The row that was last reported had changed upstream while it was watched.
    pub(super) fn note_left_behind(&mut self) {
        self.summary.left_behind += 1;
    }

    pub(super) fn wants_repairs(&self) -> bool {
        self.repairs.is_some()
    }

    /// Adds statements on rows, which go into one transaction.
    pub(super) fn repair_rows<S: AsRef<str>>(&mut self, statements: impl IntoIterator<Item = S>) -> Result<()> {
        let Some(repairs) = &mut self.repairs else { return Ok(()) };
        for statement in statements {
            let begin = if repairs.uncommitted == 0 { "BEGIN;\n" } else { "" };
            write!(repairs.file, "{begin}{}", statement.as_ref()).map_err(unwritable)?;
            repairs.uncommitted += statement.as_ref().len();
        }
        if repairs.uncommitted > TRANSACTION_BYTES && !repairs.is_refilling { repairs.commit() } else { Ok(()) }
    }

    /// Keeps the statements from a call with `true` to one with `false` in one transaction.
    pub(super) fn set_refilling(&mut self, is_refilling: bool) {
        self.repairs.iter_mut().for_each(|repairs| repairs.is_refilling = is_refilling);
    }

    /// Adds DDL, which no transaction can hold.
    pub(super) fn repair_definition(&mut self, statements: &str) -> Result<()> {
        let Some(repairs) = &mut self.repairs else { return Ok(()) };
        repairs.commit()?;
        repairs.file.write_all(statements.as_bytes()).map_err(unwritable)
    }

    /// Completes the repair file, which after a failure still mends the rows that were reported.
    pub(super) fn finish(mut self) -> Result<Summary> {
        if let Some(repairs) = &mut self.repairs {
            repairs.commit()?;
            repairs.file.flush().map_err(unwritable)?;
        }
        for (table, Tally { rows, filtered }) in std::mem::take(&mut self.tallies) {
            self.summary.tables += 1;
            self.summary.rows += rows;
            if filtered > 0 {
                self.report(&Finding { rows: filtered, ..Finding::new(FindingKind::Filtered, &table) })?;
            }
        }
        Ok(self.summary)
    }
}

impl Repairs {
    fn commit(&mut self) -> Result<()> {
        if std::mem::take(&mut self.uncommitted) == 0 {
            return Ok(());
        }
        self.file.write_all(if self.is_refilling { b"ROLLBACK;\n" } else { b"COMMIT;\n" }).map_err(unwritable)
    }
}

fn unwritable(error: io::Error) -> Error {
    Error::invalid(format_args!("cannot write the repair SQL: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refill_commits_whole_or_not_at_all() {
        for (is_complete, end) in [(true, "COMMIT;"), (false, "ROLLBACK;")] {
            let (file, mut report) = (tempfile::NamedTempFile::new().unwrap(), |_: &Finding| Ok(()));
            file.as_file().set_permissions(Permissions::from_mode(0o644)).unwrap();
            let mut output = Output::new(&mut report, Some(file.path())).unwrap();
            let long = format!("{}\n", "-".repeat(TRANSACTION_BYTES));
            output.repair_rows(["row\n"]).unwrap();
            output.repair_definition("DDL\n").unwrap();
            output.set_refilling(true);
            ["empty\n", &long, &long].into_iter().for_each(|statement| output.repair_rows([statement]).unwrap());
            output.set_refilling(!is_complete);
            output.finish().unwrap();
            let text = std::fs::read_to_string(file.path()).unwrap().replace(&long, "");
            assert_eq!(
                text.lines().skip(1).collect::<Vec<_>>(),
                ["BEGIN;", "row", "COMMIT;", "DDL", "BEGIN;", "empty", end]
            );
            assert_eq!(file.as_file().metadata().unwrap().permissions().mode() & 0o777, 0o600);
        }
    }
}
