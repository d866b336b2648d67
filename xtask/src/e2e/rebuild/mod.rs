//! Rebuilds tables in MySQL from what an independent reader makes of a sink's output.
