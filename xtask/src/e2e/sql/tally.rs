//! How often each kind of fault struck, over all cases of a run.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};

use super::strikes::{KILL, OUTAGE};

#[derive(Default)]
pub(crate) struct Tally(RefCell<BTreeMap<String, u64>>);

impl Tally {
    /// A count of zero makes the kind one that is expected.
    pub(crate) fn add(&self, kind: &str, count: u64) {
        *self.0.borrow_mut().entry(kind.to_owned()).or_default() += count;
    }

    /// Fails unless `cdc` was killed and, if it can be, the destination was taken down.
    pub(crate) fn check_kills(&self) -> Result<()> {
        let counts = self.0.borrow();
        let most = |prefix| counts.iter().filter(|(kind, _)| kind.starts_with(prefix)).map(|(_, count)| *count).max();
        ensure!(most(KILL) > Some(0), "cdc was never killed");
        ensure!(most(OUTAGE) != Some(0), "the destination was never taken down");
        Ok(())
    }

    pub(crate) fn check_complete(&self) -> Result<()> {
        let counts = self.0.borrow();
        ensure!(!counts.is_empty(), "no case got as far as counting its faults");
        let missing: Vec<_> = counts.iter().filter(|(_, count)| **count == 0).map(|(kind, _)| kind.as_str()).collect();
        ensure!(missing.is_empty(), "these never happened: {}", missing.join(", "));
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("faults")?;
        self.0.borrow().iter().try_for_each(|(kind, count)| write!(f, " {kind}={count}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_complete_once_every_known_kind_has_struck() {
        let tally = Tally::default();
        assert!(tally.check_complete().is_err());
        [("Split", 2), ("Merge", 0), ("Split", 1)].into_iter().for_each(|(kind, count)| tally.add(kind, count));
        assert_eq!(tally.to_string(), "faults Merge=0 Split=3");
        assert_eq!(tally.check_complete().unwrap_err().to_string(), "these never happened: Merge");
        tally.add("Merge", 1);
        tally.check_complete().unwrap();
    }
}
