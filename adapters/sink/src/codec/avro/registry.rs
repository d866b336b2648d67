//! What the Avro protocols need of a schema registry.

use std::sync::Arc;

use async_trait::async_trait;
use tiderace_common::{Error, Result};

use super::confluent::{Address, Client};
use crate::SinkSettings;
use crate::codec::{Codec, Opener};
use crate::uri::Params;

/// Gives schemas the ids by which messages refer to them.
#[async_trait]
pub trait SchemaRegistry: Send + Sync {
    /// Checks that it answers.
    async fn check(&self) -> Result<()>;

    /// The id of `schema`, which becomes a version of `subject` unless it is one already.
    async fn register(&self, subject: &str, schema: &str) -> Result<u32>;
}

/// What precedes the datum in Confluent's wire format: a zero and the schema's id.
pub(crate) type Header = [u8; 5];

/// Registers `schema`, and gives the header of its messages.
pub(crate) async fn header(registry: &dyn SchemaRegistry, subject: &str, schema: &serde_json::Value) -> Result<Header> {
    let [a, b, c, d] = registry.register(subject, &schema.to_string()).await?.to_be_bytes();
    Ok([0, a, b, c, d])
}

/// Reads where the registry is. The opener hands a client of it to `codec`.
pub(crate) fn opener(
    params: &mut Params,
    settings: &SinkSettings,
    codec: impl Fn(&crate::SinkContext, Arc<dyn SchemaRegistry>) -> Arc<dyn Codec> + Send + Sync + 'static,
) -> Result<Opener> {
    if settings.kafka_config.glue_schema_registry_config.is_some() {
        return Err(Error::invalid(
            "glue-schema-registry-config: AWS Glue is not supported; set schema-registry to a Confluent registry",
        ));
    }
    let url = configured_url(params, settings).ok_or_else(|| {
        Error::invalid("[CDC:ErrCodecInvalidConfig] the protocols avro and debezium-avro need schema-registry")
    })?;
    let address = Address::parse(&url)?;
    Ok(Arc::new(move |context| Ok(codec(context, Arc::new(Client::new(address.clone())?)))))
}

pub(crate) fn configured_url(params: &mut Params, settings: &SinkSettings) -> Option<String> {
    params.text("schema-registry", settings.schema_registry.as_ref().map(|url| url.expose()))
}
