//! Timestamps, and the total order of everything that reaches a sink.

use std::fmt;
use std::time::Duration;

use crate::ids::number;

number! {
    /// A timestamp from PD: Unix milliseconds, then an 18-bit logical counter.
    Ts(u64)
}

const LOGICAL_BITS: u32 = 18;

impl Ts {
    /// Before every commit.
    pub const ZERO: Self = Self(0);
    /// After every commit.
    pub const MAX: Self = Self(u64::MAX);

    /// Joins the two parts. Bits that do not fit are dropped.
    pub const fn from_parts(physical_ms: u64, logical: u64) -> Self {
        Self(physical_ms << LOGICAL_BITS | logical & ((1 << LOGICAL_BITS) - 1))
    }

    /// Milliseconds since the Unix epoch.
    pub const fn physical_ms(self) -> u64 {
        self.0 >> LOGICAL_BITS
    }

    /// The counter within the millisecond.
    pub const fn logical(self) -> u64 {
        self.0 & ((1 << LOGICAL_BITS) - 1)
    }

    /// The timestamp just before, stopping at [`Ts::ZERO`].
    #[must_use]
    pub const fn prev(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    /// The timestamp just after, stopping at [`Ts::MAX`].
    #[must_use]
    pub const fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// The time from `earlier` to this timestamp, or zero if it is not earlier.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.physical_ms().saturating_sub(earlier.physical_ms()))
    }
}

/// Declared in the order in which events with one timestamp reach the sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    /// The rows committed at the timestamp.
    Dml,
    /// The DDL committed at it.
    Ddl,
    /// The syncpoint that falls on it.
    Syncpoint,
}

/// A point in a changefeed's order of events. To be *at* a position is to have everything up to and including it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The commit timestamp.
    pub ts: Ts,
    /// How far within that timestamp.
    pub phase: Phase,
}

impl Position {
    /// The rows committed at `ts`.
    pub const fn dml(ts: Ts) -> Self {
        Self { ts, phase: Phase::Dml }
    }

    /// The DDL at `ts`. A resolved ts or a checkpoint of `ts` stands here too.
    pub const fn ddl(ts: Ts) -> Self {
        Self { ts, phase: Phase::Ddl }
    }

    /// The syncpoint at `ts`.
    pub const fn syncpoint(ts: Ts) -> Self {
        Self { ts, phase: Phase::Syncpoint }
    }

    /// The position just before this one.
    #[must_use]
    pub const fn prev(self) -> Self {
        match self.phase {
            Phase::Dml if self.ts.0 == 0 => self,
            Phase::Dml => Self::syncpoint(self.ts.prev()),
            Phase::Ddl => Self::dml(self.ts),
            Phase::Syncpoint => Self::ddl(self.ts),
        }
    }

    /// The highest timestamp whose rows and DDL all lie at or before this position.
    pub const fn checkpoint(self) -> Ts {
        match self.phase {
            Phase::Dml => self.ts.prev(),
            Phase::Ddl | Phase::Syncpoint => self.ts,
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phase = match self.phase {
            Phase::Dml => "rows",
            Phase::Ddl => "DDL",
            Phase::Syncpoint => "syncpoint",
        };
        write!(f, "{phase} at {}", self.ts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stepping_back_visits_every_position_in_order() {
        let steps: Vec<_> =
            std::iter::successors(Some(Position::syncpoint(Ts(7))), |at| Some(at.prev())).take(4).collect();
        let expected =
            [Position::syncpoint(Ts(7)), Position::ddl(Ts(7)), Position::dml(Ts(7)), Position::syncpoint(Ts(6))];
        assert_eq!(steps, expected);
        assert!(steps.is_sorted_by(|later, earlier| later > earlier));
    }

    #[test]
    fn checkpoint_stays_below_a_ddl_that_is_still_to_come() {
        assert_eq!(Position::dml(Ts(7)).checkpoint(), Ts(6));
        assert_eq!(Position::ddl(Ts(7)).checkpoint(), Ts(7));
        assert_eq!(Position::syncpoint(Ts(7)).checkpoint(), Ts(7));
    }
}
