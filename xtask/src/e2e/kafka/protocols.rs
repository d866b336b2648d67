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
    /// For a protocol whose deletes name no row of a keyless table.
    WithKey,
    /// The same, with `integrity-check-level = "correctness"`.
    WithChecksums,
}

pub(super) const PROTOCOLS: &[Protocol] = &[
    Protocol {
        name: "canal-json",
        parameters: "protocol=canal-json&enable-tidb-extension=true",
        decoder: "canal_json",
        tables: Tables::All,
    },
    Protocol {
        name: "open-protocol",
        parameters: "protocol=open-protocol",
        decoder: "open_protocol",
        tables: Tables::All,
    },
    Protocol { name: "simple", parameters: "protocol=simple", decoder: "simple", tables: Tables::All },
    Protocol {
        name: "simple-avro",
        parameters: "protocol=simple&encoding-format=avro",
        decoder: "simple_avro",
        tables: Tables::All,
    },
    Protocol {
        name: "simple-checksums",
        parameters: "protocol=simple&encoding-format=avro",
        decoder: "simple_checksums",
        tables: Tables::WithChecksums,
    },
    Protocol {
        name: "debezium",
        parameters: "protocol=debezium&enable-tidb-extension=true",
        decoder: "debezium",
        tables: Tables::All,
    },
    Protocol {
        name: "debezium-exact",
        parameters: "protocol=debezium&enable-tidb-extension=true&debezium-decimal-handling-mode=precise&\
                     debezium-bigint-unsigned-handling-mode=precise&debezium-binary-handling-mode=bytes&\
                     debezium-time-precision-mode=string",
        decoder: "debezium",
        tables: Tables::All,
    },
    Protocol {
        name: "debezium-avro",
        parameters: "protocol=debezium-avro&schema-registry={registry}&enable-tidb-extension=true&\
                     avro-enable-watermark=true&avro-bigint-unsigned-handling-mode=string",
        decoder: "debezium_avro",
        tables: Tables::WithKey,
    },
    Protocol {
        name: "avro",
        parameters: "protocol=avro&schema-registry={registry}&enable-tidb-extension=true&avro-enable-watermark=true",
        decoder: "flat_avro",
        tables: Tables::WithKey,
    },
    Protocol {
        name: "avro-checksums",
        parameters: "protocol=avro&schema-registry={registry}&enable-tidb-extension=true&avro-enable-watermark=true&\
                     avro-include-before-value=true&avro-decimal-handling-mode=string&\
                     avro-bigint-unsigned-handling-mode=string",
        decoder: "flat_avro",
        tables: Tables::WithChecksums,
    },
];
