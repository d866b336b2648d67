//! Calls under a deadline, and what is said when one goes wrong.

use std::fmt::Debug;
use std::time::Duration;

use crate::Result;

/// The error says what was seen. The caller knows which clause that breaks.
pub(super) type Verdict<T = ()> = Result<T, String>;

/// How long each call may take.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deadline(pub(super) Duration);

impl Deadline {
    pub(super) async fn ends<T>(self, what: &str, call: impl Future<Output = T>) -> Verdict<T> {
        tokio::time::timeout(self.0, call).await.map_err(|_| format!("{what} did not end within {:?}", self.0))
    }

    pub(super) async fn succeeds<T>(self, what: &str, call: impl Future<Output = Result<T>>) -> Verdict<T> {
        self.ends(what, call).await?.map_err(|error| format!("{what} failed: {error}"))
    }
}

pub(super) fn same<T: PartialEq + Debug>(what: &str, found: T, expected: T) -> Verdict {
    require(found == expected, || format!("{what}: expected {expected:?}, found {found:?}"))
}

pub(super) fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise()) }
}
