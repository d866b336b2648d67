//! Sound implementations keep every clause, and for each clause there is one that breaks it.

mod sinks;
mod stores;
