//! PD and TiKV clients: change feed, snapshot reads and lock resolution.
