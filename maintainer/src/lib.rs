//! The maintainer of a changefeed: its table set, barriers and checkpoint.
