//! The numbers of enum variants on the wire. A variant's number is its place in its list, so lists only grow at the end.

use tiderace_common::{BlockerKind, ChangeKind, ErrorKind, Phase, ScanPass};

use super::refusal::Refusal;

pub(super) trait Numbered: Copy + PartialEq + 'static {
    /// What a refusal calls it.
    const NAME: &str;
    const ALL: &[Self];

    /// A variant that is not listed gets a number that [`Self::numbered`] does not know.
    fn number(self) -> u32 {
        (0..).zip(Self::ALL).find(|(_, variant)| **variant == self).map_or(u32::MAX, |(number, _)| number)
    }

    fn numbered(number: u32) -> Result<Self, Refusal> {
        Self::ALL.get(number as usize).copied().ok_or(Refusal::Unknown(Self::NAME))
    }
}

impl Numbered for Phase {
    const NAME: &str = "a phase";
    const ALL: &[Self] = &[Self::Dml, Self::Ddl, Self::Syncpoint];
}

impl Numbered for ChangeKind {
    const NAME: &str = "a kind of change";
    const ALL: &[Self] = &[Self::Delete, Self::Update, Self::Insert];
}

impl Numbered for ScanPass {
    const NAME: &str = "a pass of a scan";
    const ALL: &[Self] = &[Self::First, Self::FirstWithSplits, Self::Second];
}

impl Numbered for ErrorKind {
    const NAME: &str = "a kind of error";
    const ALL: &[Self] =
        &[Self::Unavailable, Self::Invalid, Self::Collected, Self::Corrupt, Self::Unsupported, Self::Fenced];
}

impl Numbered for BlockerKind {
    const NAME: &str = "a kind of blocker";
    const ALL: &[Self] = &[
        Self::Pd,
        Self::Region,
        Self::Lock,
        Self::Disk,
        Self::Memory,
        Self::Startup,
        Self::Backlog,
        Self::Barrier,
        Self::Ddl,
        Self::Sink,
        Self::Metadata,
    ];
}
