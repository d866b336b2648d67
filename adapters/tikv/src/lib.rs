//! PD and TiKV clients: change feed, snapshot reads and lock resolution.

#[doc(hidden)]
pub mod proto;
