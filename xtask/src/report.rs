//! One line per result on stdout, and a closing count.

use std::fmt::{self, Display};
use std::process::ExitCode;

/// The results of one command, printed as they arrive.
#[derive(Debug, Default)]
pub(crate) struct Report {
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl Report {
    pub(crate) fn pass(&mut self, name: impl Display) {
        self.passed += 1;
        println!("ok   {name}");
    }

    /// For results that are too many to list.
    pub(crate) fn pass_quietly(&mut self) {
        self.passed += 1;
    }

    /// An `anyhow` error is printed with its causes.
    pub(crate) fn fail(&mut self, name: impl Display, why: impl Display) {
        self.failed += 1;
        println!("FAIL {name}: {}", indented(why));
    }

    pub(crate) fn skip(&mut self, name: impl Display, why: impl Display) {
        self.skipped += 1;
        println!("skip {name}: {}", indented(why));
    }

    /// Passes or fails `name` according to `outcome`.
    pub(crate) fn record(&mut self, name: impl Display, outcome: Result<(), impl Display>) {
        match outcome {
            Ok(()) => self.pass(name),
            Err(why) => self.fail(name, why),
        }
    }

    /// Prints the closing line. A run that checked nothing has failed.
    pub(crate) fn finish(self) -> ExitCode {
        if self.passed + self.failed == 0 {
            eprintln!("error: nothing was checked");
        }
        println!("{self}");
        if self.succeeded() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }

    fn succeeded(&self) -> bool {
        self.failed == 0 && self.passed > 0
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }
}

/// Keeps quoted logs from being read as results.
fn indented(text: impl Display) -> String {
    format!("{text:#}").trim_end().replace('\n', "\n     ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn success_needs_a_pass_and_no_failure() {
        let mut report = Report::default();
        assert!(!report.succeeded());
        report.skip("a", "not here");
        assert!(!report.succeeded());
        report.pass("b");
        report.record("c", Ok::<(), &str>(()));
        assert!(report.succeeded());
        report.record("d", Err("planted"));
        assert!(!report.succeeded());
        assert_eq!(report.to_string(), "2 passed, 1 failed, 1 skipped");
    }
}
