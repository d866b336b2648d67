//! What a verification reports.

use std::fmt::{self, Display, Write};

use tiderace_common::schema::TableName;
use tiderace_common::sql::quote_identifier;

/// One thing to know about a table or a row. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What it is.
    pub kind: FindingKind,
    /// The table, by its name downstream.
    pub table: TableName,
    /// The row's key, or without one its values, as `` `id`=7 ``. Long values are cut short.
    pub key: Option<String>,
    /// The columns that differ or are missing.
    pub columns: Vec<String>,
    /// How many rows it stands for.
    pub rows: u64,
    /// Why it cannot be told whether this is a fault, if so.
    pub doubt: Option<String>,
}

/// The kinds of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FindingKind {
    /// Only the upstream has the row.
    Missing,
    /// Only the downstream has it, or has it more often.
    Extra,
    /// Both have it, with different values.
    Altered,
    /// The downstream lacks the table.
    MissingTable,
    /// The downstream lacks columns, and so the table's rows were not compared.
    MissingColumns,
    /// The table could not be compared. It always has a doubt.
    Unchecked,
    /// Rows differ in the way that an event filter asks for. That is no fault.
    Filtered,
    /// The table has no key and is not replicated. That is no fault.
    Skipped,
}

/// The totals of a verification.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The tables that were compared.
    pub tables: u64,
    /// Their rows upstream.
    pub rows: u64,
    /// The findings that are faults.
    pub differences: u64,
    /// Those of them whose rows changed upstream while they were watched, as when the changefeed is stopped.
    pub left_behind: u64,
    /// The findings with a doubt.
    pub undecided: u64,
    /// The rows that differ as event filters ask.
    pub filtered: u64,
    /// The tables that were left out for lack of a key.
    pub skipped: u64,
}

/// The outcome of a verification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The downstream holds what the settings ask for.
    Equal,
    /// It does not.
    Different,
    /// No fault is certain, and something could not be judged.
    Undecided,
}

impl Finding {
    /// One about a whole table, with no doubt.
    pub(super) fn new(kind: FindingKind, table: &TableName) -> Self {
        Self { kind, table: table.clone(), key: None, columns: Vec::new(), rows: 0, doubt: None }
    }

    fn write(&self, line: &mut String) -> fmt::Result {
        let kind = match self.kind {
            FindingKind::Missing => "missing",
            FindingKind::Extra => "extra",
            FindingKind::Altered => "altered",
            FindingKind::MissingTable => "missing table",
            FindingKind::MissingColumns => "missing columns",
            FindingKind::Unchecked => "table",
            FindingKind::Filtered => "filtered",
            FindingKind::Skipped => "skipped",
        };
        write!(line, "{}{kind} {}", if self.doubt.is_some() { "undecided: " } else { "" }, self.table)?;
        if let Some(key) = &self.key {
            write!(line, " ({key})")?;
            if self.rows > 1 {
                write!(line, " {} times", self.rows)?;
            }
        }
        for (nth, column) in self.columns.iter().enumerate() {
            write!(line, "{} {}", if nth == 0 { ':' } else { ',' }, quote_identifier(column))?;
        }
        match (self.kind, &self.doubt) {
            (_, Some(doubt)) => write!(line, "; {doubt}"),
            (FindingKind::Filtered, _) => write!(line, ": {} that the event filters leave different", rows(self.rows)),
            (FindingKind::Skipped, _) => line.write_str(": it has no key, and force-replicate is not set"),
            _ => Ok(()),
        }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = String::new();
        self.write(&mut line)?;
        // A name or a key could otherwise forge a line, or drive the terminal.
        line.chars().try_for_each(|it| if it.is_control() { it.escape_default().fmt(f) } else { f.write_char(it) })
    }
}

impl Summary {
    /// What the totals come to.
    pub fn verdict(&self) -> Verdict {
        match (self.differences, self.undecided) {
            (0, 0) => Verdict::Equal,
            (0, _) => Verdict::Undecided,
            _ => Verdict::Different,
        }
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict() {
            Verdict::Equal if self.filtered > 0 => "equal apart from the filters",
            Verdict::Equal => "equal",
            Verdict::Different => "different",
            Verdict::Undecided => "undecided",
        };
        write!(f, "{verdict}: compared {} in {}", rows(self.rows), counted(self.tables, "table"))?;
        for (count, text) in [
            (self.differences, counted(self.differences, "difference")),
            (self.undecided, format!("{} undecided", self.undecided)),
            (self.filtered, format!("{} filtered", rows(self.filtered))),
            (self.skipped, format!("{} skipped", counted(self.skipped, "table"))),
        ] {
            if count > 0 {
                write!(f, ", {text}")?;
            }
        }
        Ok(())
    }
}

fn rows(count: u64) -> String {
    counted(count, "row")
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finding_is_one_line_whatever_the_names() {
        let mut finding = Finding::new(FindingKind::Altered, &TableName::new("d", "t\nequal"));
        (finding.key, finding.columns) = (Some("`k`='\x1b'".into()), vec!["a`".into(), "b".into()]);
        assert_eq!(finding.to_string(), r"altered `d`.`t\nequal` (`k`='\u{1b}'): `a```, `b`");
    }

    #[test]
    fn doubt_is_never_equal_and_never_hides_a_difference() {
        let shown = |differences, undecided, filtered| {
            Summary { tables: 1, rows: 2, differences, undecided, filtered, ..Summary::default() }.to_string()
        };
        assert_eq!(shown(0, 0, 0), "equal: compared 2 rows in 1 table");
        assert_eq!(shown(0, 0, 1), "equal apart from the filters: compared 2 rows in 1 table, 1 row filtered");
        assert_eq!(shown(0, 3, 0), "undecided: compared 2 rows in 1 table, 3 undecided");
        assert_eq!(shown(1, 3, 0), "different: compared 2 rows in 1 table, 1 difference, 3 undecided");
    }
}
