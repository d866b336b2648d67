//! Sorts, holds and spills the changes pulled from TiKV.
