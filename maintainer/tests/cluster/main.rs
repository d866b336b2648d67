//! Members, their coordinator and the directory, through the crate's public interface.

#![allow(clippy::unwrap_used)]

mod formats;
mod gc;
mod inherited;
mod life;
mod nodes;
mod rig;
mod snapshots;
