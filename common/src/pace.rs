//! How often idle tables are attended to.

use std::time::Duration;

/// The least time between two visits to each of `tables` that have nothing to do.
///
/// A resolved ts, a resend and a check each cost a little for every table. At a fixed interval, enough tables would
/// fill every core with that; at this pace they take the same share however many they are. It is 5 seconds for a
/// million tables, and below TiKV's own interval up to 200,000.
pub fn idle_pace(tables: usize) -> Duration {
    Duration::from_micros((tables as u64).saturating_mul(5))
}
