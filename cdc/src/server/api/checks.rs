//! The checks that a changefeed's settings pass before they are stored.

use std::time::Duration;

use tiderace_common::{ChangefeedId, Error, ErrorKind, Result, SchemaStore, Ts};
use tokio::time::timeout;

use super::error::coded;
use crate::ChangefeedConfig;
use crate::config::Resolved;
use crate::create::check_tables;
use crate::server::Joined;

const SCHEMA_TIMEOUT: Duration = Duration::from_secs(120);
const SINK_TIMEOUT: Duration = Duration::from_secs(120);
/// TiCDC reports any other fault of a sink as one of its URI.
const OWN_SINK_CODES: [&str; 4] =
    ["ErrSinkURIInvalid", "ErrMySQLConnectionError", "ErrMySQLInvalidConfig", "ErrSameUpstreamDownstream"];

impl Joined {
    pub(super) async fn now(&self) -> Result<Ts> {
        self.host.upstream.pd().now().await.map_err(|error| coded("ErrPDEtcdAPIError", error))
    }

    /// `given`, or else now.
    pub(super) async fn past_ts(&self, name: &str, given: Option<Ts>) -> Result<Ts> {
        match (given, self.now().await?) {
            (Some(ts), now) if ts > now => {
                Err(coded("ErrAPIInvalidParam", format_args!("invalid {name} {ts}, larger than current tso {now}")))
            }
            (given, now) => Ok(given.unwrap_or(now)),
        }
    }

    /// All that needs no network. Returns the config as it is to be stored.
    pub(super) fn admit(
        &self,
        id: &ChangefeedId,
        sink_uri: &str,
        config: &ChangefeedConfig,
    ) -> Result<(ChangefeedConfig, Resolved)> {
        let admitted = config.for_sink(sink_uri).and_then(|config| {
            let resolved = self.host.resolve(id, sink_uri, &config, &[])?;
            Ok((config, resolved))
        });
        admitted.map_err(|error| match error.code() {
            Some("ErrKafkaInvalidConfig" | "ErrStorageSinkInvalidConfig") => coded("ErrSinkURIInvalid", error),
            Some(_) => error,
            None => coded("ErrInvalidReplicaConfig", error),
        })
    }

    pub(super) async fn check_tables(&self, resolved: &Resolved, at: Ts) -> Result<()> {
        self.with_schema(check_tables(&self.host.stores, &resolved.changefeed, &resolved.sink, at)).await
    }

    /// Gives a question to the schema store its deadline and its codes.
    pub(super) async fn with_schema<T>(&self, question: impl Future<Output = Result<T>>) -> Result<T> {
        match timeout(SCHEMA_TIMEOUT, question).await {
            Ok(Err(error)) if error.kind() == ErrorKind::Collected => {
                Err(Error::new(ErrorKind::Collected, coded("ErrStartTsBeforeGC", error)))
            }
            Ok(Err(error)) if !error.is_retryable() && error.code().is_none() => {
                Err(coded("ErrAPIInvalidParam", error))
            }
            Ok(answer) => answer,
            Err(_) => {
                let blocker = self.host.stores.schemas.blocker().await;
                let cause = blocker.map_or_else(|| "the DDL history is still being read".into(), |it| it.to_string());
                Err(Error::unavailable(format_args!("the schema at that ts is not known yet: {cause}")))
            }
        }
    }

    pub(super) async fn check_sink(&self, resolved: &Resolved) -> Result<()> {
        let checked = timeout(SINK_TIMEOUT, resolved.sink.check(self.host.sink_context(resolved).await?)).await;
        checked.unwrap_or_else(|_| Err(Error::unavailable("it does not answer"))).map_err(|error| {
            let is_own = error.code().is_some_and(|code| OWN_SINK_CODES.contains(&code));
            let error = error.context(format_args!("sink {}", resolved.sink));
            if is_own { error } else { coded("ErrSinkURIInvalid", error) }
        })
    }
}
