//! The protocols that the SQL cases are sent in.

pub(super) struct Protocol {
    /// For `--protocol`.
    pub(super) name: &'static str,
    /// The query of the sink URI. `{registry}` stands for the URL of the schema registry.
    pub(super) parameters: &'static str,
    /// A module in `xtask/readers/protocols`. Its options are the `parameters`, and `connect-class-path`.
    pub(super) decoder: &'static str,
    pub(super) tables: Tables,
}

/// Protocols that agree on this share a changefeed file, and so a run of each case.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tables {
    All,
    /// For a protocol that refuses `force-replicate`.
    WithKey,
}

pub(super) const PROTOCOLS: &[Protocol] = &[Protocol {
    name: "canal-json",
    parameters: "protocol=canal-json&enable-tidb-extension=true",
    decoder: "canal_json",
    tables: Tables::All,
}];
