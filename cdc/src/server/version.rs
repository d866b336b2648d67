//! What the program says of itself where TiCDC gives its version.

/// The TiCDC release whose interface is followed, with Tiderace's own version as its pre-release part.
///
/// TiCDC's CLI, TiUP, TiDB Operator and Dashboard parse this as a semantic version, and choose their calls by it.
pub const RELEASE: &str = concat!("v8.5.7-tiderace.", env!("CARGO_PKG_VERSION"));

/// What TiCDC gives for a fact that its build did not record.
pub const UNRECORDED: &str = "None";

/// The commit, which the build does not record.
pub const GIT_HASH: &str = UNRECORDED;

/// The time of the build, which is not recorded either: equal sources give equal programs.
pub const BUILD_TIME: &str = UNRECORDED;

/// The kind of TiDB that can be replicated.
pub const KERNEL_TYPE: &str = "Classic";
