//! TiCDC's CSV records.
