//! Sinks: MySQL and TiDB, standard output and blackhole.
