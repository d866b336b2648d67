#![doc = include_str!("../README.md")]
#![deny(missing_docs)]

mod cluster;
mod encode;
#[cfg(feature = "cli")]
mod follow;
mod stand_in;
mod tidb;
mod trace;
mod workload;

pub use stand_in::{Options, Table, Testbed, Transaction, Value};

/// Every part of the testbed, for Tiderace's own tests and benchmarks. It can change in any release.
#[doc(hidden)]
pub mod unstable {
    macro_rules! expose {
        ($($module:ident),*) => {$(
            pub mod $module {
                pub use crate::$module::*;
            }
        )*};
    }

    expose!(cluster, encode, tidb, trace, workload);
    #[cfg(feature = "cli")]
    expose!(follow);
}
