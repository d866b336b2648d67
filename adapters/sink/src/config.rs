//! From a URI and settings to an open sink.

use std::fmt;
use std::sync::Arc;

use tiderace_common::schema::TableSchema;
use tiderace_common::{Atomicity, Error, Result, Sink};
use url::Url;

use crate::blackhole::Blackhole;
use crate::kind::SinkKind;
use crate::uri::{self, Params};
use crate::{SinkContext, SinkSettings};

/// The schemes of each cargo feature's sink.
const SCHEMES: [(&str, &[&str]); 4] = [
    ("kafka", &["kafka", "kafka+ssl"]),
    ("mysql", &["mysql", "mysql+ssl", "tidb", "tidb+ssl"]),
    ("stdout", &["stdout"]),
    ("storage", &["file", "s3", "gcs", "gs", "azblob", "azure", "noop"]),
];

/// A checked sink URI with its settings. `Display` and `Debug` show the URI with its secrets masked.
///
/// The changefeed that writes to it has to take over its [`atomicity`](Self::atomicity) and
/// [`splits_updates`](Self::splits_updates).
#[derive(Clone)]
pub struct SinkConfig {
    masked_uri: String,
    atomicity: Atomicity,
    has_table_rules: bool,
    unknown_params: Vec<String>,
    kind: Arc<dyn SinkKind>,
}

impl SinkConfig {
    /// Checks `uri` and `settings` without using the network. Every error is of kind `Invalid`, and has one of TiCDC's
    /// [codes](Error::code). A sink that this build lacks is refused by the name of its cargo feature.
    pub fn parse(uri: &str, settings: &SinkSettings) -> Result<Self> {
        let code = match uri::family(uri).as_str() {
            "pulsar" => return Err(uri::invalid("Pulsar is not supported: there is no pulsar:// sink")),
            "mysql" | "tidb" => "ErrMySQLInvalidConfig",
            "kafka" => "ErrKafkaInvalidConfig",
            _ => uri::INVALID,
        };
        let (uri, brokers) = uri::split_brokers(uri);
        let url = uri::parse(&uri).map_err(uri::invalid)?;
        Self::read(&url, brokers, settings).map_err(|error| error.or_code(code))
    }

    fn read(url: &Url, brokers: Option<&str>, settings: &SinkSettings) -> Result<Self> {
        let mut params = Params::new(url);
        let atomicity = params.read(
            "transaction-atomicity",
            settings.transaction_atomicity.as_ref(),
            "none or table",
            |value| match value {
                "none" => Some(Atomicity::None),
                "table" => Some(Atomicity::Table),
                _ => None,
            },
        )?;
        let atomicity = atomicity.unwrap_or_default();
        let kind: Arc<dyn SinkKind> = match feature_of(url.scheme()) {
            None if url.scheme() == "blackhole" => Arc::new(Blackhole),
            #[cfg(feature = "kafka")]
            Some("kafka") => {
                let brokers = brokers.ok_or_else(|| Error::invalid("the sink URI names no broker"))?;
                Arc::new(crate::kafka::KafkaConfig::parse(url, brokers, &mut params, settings, atomicity)?)
            }
            #[cfg(feature = "mysql")]
            Some("mysql") => Arc::new(crate::mysql::MysqlConfig::parse(url, &mut params, settings, atomicity)?),
            #[cfg(feature = "stdout")]
            Some("stdout") => Arc::new(crate::stdout::StdoutConfig::parse(&mut params, settings)?),
            #[cfg(feature = "storage")]
            Some("storage") => Arc::new(crate::storage::StorageConfig::parse(url, &mut params, settings)?),
            _ => return Err(no_sink(url.scheme())),
        };
        // The Kafka sink has taken it. Elsewhere a warning would be too little for a promise that is not kept.
        if params.flag("exactly-once", None)? == Some(true) {
            return Err(Error::invalid("only a Kafka sink takes exactly-once"));
        }
        let unknown_params = params.into_unread();
        let has_table_rules = !settings.dispatchers.is_empty()
            || !settings.column_selectors.is_empty()
            || settings.delete_only_output_handle_key_columns == Some(true);
        let masked_uri = uri::masked(url, brokers);
        Ok(Self { masked_uri, atomicity, has_table_rules, unknown_params, kind })
    }

    /// Connects to the downstream, once. One that is unreachable or refuses fails within the URI's `timeout`.
    ///
    /// With an epoch, a MySQL sink also ends the sessions of earlier terms, or waits up to 90 seconds for them to end.
    /// A Kafka sink with `exactly-once` fences their transactions, and without an epoch those of every other writer.
    /// Each fails as [`Fenced`](tiderace_common::ErrorKind::Fenced) if a later term has begun, and as
    /// [`Unsupported`](tiderace_common::ErrorKind::Unsupported) if a newer release keeps the changefeed's ledger.
    pub async fn open(&self, context: SinkContext) -> Result<Arc<dyn Sink>> {
        for name in &self.unknown_params {
            tracing::warn!(changefeed = %context.changefeed, name, "ignoring a sink URI parameter");
        }
        self.kind.open(context).await
    }

    /// Checks that the sink can be opened, without disturbing a changefeed of the same name that is running.
    ///
    /// It creates what is missing of the ledger's tables or topic, the default topic or the directory. It writes no
    /// rows, DDL or positions.
    pub async fn check(&self, context: SinkContext) -> Result<()> {
        self.kind.check(context).await
    }

    /// Checks that the rules for partitions and columns fit `table`, without using the network.
    pub fn check_table(&self, table: &Arc<TableSchema>) -> Result<()> {
        self.kind.check_table(table)
    }

    /// Names where the output goes, whatever the credentials and tuning. A dry run has a name of its own.
    pub fn destination(&self) -> String {
        self.kind.destination()
    }

    /// How much of an upstream transaction the sink has to be given at once.
    pub fn atomicity(&self) -> Atomicity {
        self.atomicity
    }

    /// Whether an update that changes a unique key has to arrive as a delete and an insert.
    pub fn splits_updates(&self) -> bool {
        self.kind.splits_updates()
    }

    /// Whether the spans of one table may be written apart. Object storage orders a table's rows by file.
    pub fn can_split_tables(&self) -> bool {
        self.kind.can_split_tables()
    }

    /// The most memory of decoded rows that this sink gains anything from having on their way to it.
    #[doc(hidden)]
    pub fn useful_memory(&self) -> usize {
        self.kind.useful_memory()
    }

    /// Whether it has rules for partitions or columns, which a table may not fit.
    #[doc(hidden)]
    pub fn has_table_rules(&self) -> bool {
        self.has_table_rules
    }
}

#[cfg(feature = "mysql")]
impl SinkConfig {
    /// Checks that what this sink writes can be [read back](Self::read_back), without using the network.
    #[doc(hidden)]
    pub fn check_read_back(&self) -> Result<()> {
        self.mysql().map(drop)
    }

    /// Connects to a MySQL or TiDB downstream, only to read it.
    #[doc(hidden)]
    pub async fn read_back(&self, context: &SinkContext) -> Result<crate::mysql::readback::Downstream> {
        crate::mysql::readback::Downstream::open(self.mysql()?, context).await
    }

    fn mysql(&self) -> Result<&crate::mysql::MysqlConfig> {
        let refusal = || Error::invalid(format_args!("only a mysql:// or tidb:// downstream can be read, not {self}"));
        self.kind.as_mysql().ok_or_else(refusal)
    }
}

fn feature_of(scheme: &str) -> Option<&'static str> {
    SCHEMES.into_iter().find(|(_, schemes)| schemes.contains(&scheme)).map(|(feature, _)| feature)
}

fn no_sink(scheme: &str) -> Error {
    uri::invalid(match feature_of(scheme) {
        Some(feature) => format!("this build has no sink for {scheme}://: it needs the cargo feature `{feature}`"),
        None => format!(
            "this build has no sink for the URI scheme {scheme:?}; \
             the sinks are mysql, tidb, kafka, s3, gcs, azblob, file, stdout and blackhole"
        ),
    })
}

impl fmt::Display for SinkConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.masked_uri.fmt(f)
    }
}

impl fmt::Debug for SinkConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SinkConfig").field(&self.masked_uri).finish()
    }
}

#[cfg(all(test, feature = "kafka", feature = "mysql", feature = "stdout"))]
mod tests;

#[cfg(test)]
mod feature_tests {
    use super::*;

    #[test]
    fn sink_is_there_or_else_refused_by_the_name_of_its_feature() {
        for (uri, feature, is_built) in [
            ("kafka+ssl://k/t?protocol=simple", "kafka", cfg!(feature = "kafka")),
            ("tidb://db/", "mysql", cfg!(feature = "mysql")),
            ("stdout://", "stdout", cfg!(feature = "stdout")),
            ("s3://bucket/p?protocol=csv", "storage", cfg!(feature = "storage")),
        ] {
            let refusal = no_sink(uri.split_once(':').unwrap().0);
            assert!(refusal.to_string().ends_with(&format!("it needs the cargo feature `{feature}`")), "{refusal}");
            assert_eq!(SinkConfig::parse(uri, &SinkSettings::default()).err(), (!is_built).then_some(refusal));
        }
    }
}
